/*
 * fast_forward.c
 *	  Doing now what the scheduler would do to a queue's jobs later.
 *
 * This is for applications' tests.  Those often run in a transaction that
 * never commits, so the scheduler never sees their jobs.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "admin/repair.h"
#include "compat.h"
#include "policy/access.h"
#include "policy/followups.h"
#include "queue/lifecycle.h"
#include "queue/selection.h"
#include "queue/maintenance.h"
#include "util/check.h"
#include "util/scratch.h"
#include "wakeup/pending_wakeups.h"

/* The jobs that one scan reads, and whose memory is then reused. */
#define BATCH_SIZE 500

typedef struct FastForward
{
	Store store;
	const char *queue;
	TimestampTz until;
	int64 count;
} FastForward;

/* A kind of time that jobs wait for, in an index that is ordered by it. */
typedef struct Timer
{
	IndexId index;
	bool (*is_up)(const Job *job, const void *until);
	void (*act)(Store *store, Job *job);
} Timer;

static bool
lease_is_up(const Job *job, const void *until)
{
	return job->state == JOB_RUNNING &&
		   job->lease_until <= *(const TimestampTz *) until;
}

static bool
delay_is_up(const Job *job, const void *until)
{
	return job->state == JOB_SCHEDULED &&
		   job->run_at <= *(const TimestampTz *) until;
}

static bool
wait_is_up(const Job *job, const void *until)
{
	return job->state == JOB_BLOCKED && job->wake_at != NO_TIME &&
		   job->wake_at <= *(const TimestampTz *) until;
}

/* The lease ends as it would have, which may be by the attempt's timeout. */
static void
end_lease(Store *store, Job *job)
{
	job_end_lease(store, job, job->lease_until);
}

/* Its run_at is brought forward, since no job is handed out before that. */
static void
end_delay(Store *store, Job *job)
{
	job_place(store, job, Min(job->run_at, store->now), NULL);
}

/* The time is a suspension's timeout, or else the run_at of a dependent. */
static void
end_wait(Store *store, Job *job)
{
	job->wake_at = Min(job->wake_at, store->now);
	job->run_at = Min(job->run_at, store->now);
	job_save(store, job);
}

/* Leases come first, since an attempt that times out schedules a retry. */
static const Timer timers[] = {
	{INDEX_LEASES, lease_is_up, end_lease},
	{INDEX_DUE, delay_is_up, end_delay},
	{INDEX_AWAITING, wait_is_up, end_wait},
};

/* Reads and counts the next jobs whose time is up, and moves *from on. */
static int
read_batch(FastForward *state, const Timer *timer, Position *from, Job *jobs)
{
	int count = 0;
	QueueScan scan;

	scan_begin(&scan, &state->store, timer->index, state->queue, *from);
	scan.to = (Position){state->until, PG_INT64_MAX};
	scan.only_committed = true;
	while (count < BATCH_SIZE && scan_next(&scan))
	{
		*from = scan.position;
		job_from_scan(&jobs[count++], &scan);
	}
	scan_end(&scan);
	return count;
}

static void
advance_job(FastForward *state, const Timer *timer, Job *job)
{
	Selection due = {state->queue, UNFINISHED_STATES, timer->is_up,
					 &state->until};

	if (!job_own(&state->store, job, &due, false))
		return;
	timer->act(&state->store, job);

	/* A retry that is due in time is counted when we come to it. */
	if (!delay_is_up(job, &state->until))
		state->count++;
}

static void
advance_all(FastForward *state, const Timer *timer)
{
	MemoryContext scratch = scratch_begin();
	Position from = POSITION_MIN;
	int count;

	do
	{
		Job *jobs = palloc(BATCH_SIZE * sizeof(Job));

		count = read_batch(state, timer, &from, jobs);
		for (int i = 0; i < count; i++)
			advance_job(state, timer, &jobs[i]);
		MemoryContextReset(scratch);
	} while (count == BATCH_SIZE);
	scratch_end(scratch);
}

/*
 * Does the follow-ups in one list that this transaction has left, and that can
 * move a job.  Returns whether it did any.
 */
static bool
follow_up_own(Store *store, const char *list)
{
	List *rows = NIL;
	bool did_any = false;
	QueueScan scan;
	Row row;

	scan_begin(&scan, store, INDEX_FOLLOWUPS, list, POSITION_MIN);
	while (scan_next(&scan))
	{
		FollowUpKind kind;

		if (!TransactionIdIsCurrentTransactionId(scan.holder))
			continue;
		scan_row(&scan, &row);
		kind = followup_from_row(&row).kind;
		if (kind == FOLLOW_TELL || kind == FOLLOW_CHECK ||
			kind == FOLLOW_REVIEW)
			rows =
				lappend(rows, memcpy(palloc(sizeof(Row)), &row, sizeof(Row)));
	}
	scan_end(&scan);

	foreach_ptr (Row, followup, rows)
		did_any |= maintenance_follow_up(store, followup, NULL);
	return did_any;
}

/* A workflow may span queues, so this does not keep to one. */
static void
follow_up_all_own(Store *store)
{
	MemoryContext scratch = scratch_begin();
	bool did_any;

	do
	{
		did_any = false;
		foreach_ptr (char, list, pending_duty_queues(DUTY_FOLLOW_UP))
			did_any |= follow_up_own(store, list);
		MemoryContextReset(scratch);
	} while (did_any);
	scratch_end(scratch);
}

int64
queue_fast_forward(const char *queue, const Interval *ahead)
{
	FastForward state = {.queue = queue};
	Store *store = &state.store;

	store_open(store, "fast_forward");
	check_queue_name("queue", queue);
	state.until =
		ahead ? check_time_after("ahead", store->now, ahead) : store->now;
	access_check(store, queue, ACCESS_ADMIN);
	follow_up_all_own(store);
	for (size_t i = 0; i < lengthof(timers); i++)
		advance_all(&state, &timers[i]);
	follow_up_all_own(store);
	store_close(store);
	return state.count;
}
