/*
 * wait.c
 *	  A backend that sleeps until there is work, or until a job has ended.
 *
 * claim(wait => ...), CALL wait() and CALL wait_for() share one loop.  It
 * lists the backend as a waiter on each queue, looks at the queues whenever
 * one of the waiters is due, and sleeps in between.  Only what a look does
 * differs.
 */
#include "postgres.h"

#include "access/xact.h"
#include "compat.h"
#include "executor/spi.h"
#include "policy/access.h"
#include "policy/limits/limits.h"
#include "queue/lookup.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "util/check.h"
#include "util/shmem.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "wakeup/waiters.h"

/* A thousand years; it keeps a deadline from overflowing. */
#define LONGEST_WAIT (365000 * USECS_PER_DAY)

typedef struct QueueWait
{
	const char **queues;
	int nqueues;
	WaitFor what;
	MonoTime deadline;
	bool commits; /* it may end the transaction, to sleep with no snapshot */

	/* Looks at every queue, sets again[], and returns whether it is done. */
	bool (*look)(struct QueueWait *state);
	TimestampTz *again;
	Claim *claim;
	const char *found;
	struct AwaitedJob *job;
} QueueWait;

/* What wait_for() has last seen of its job. */
typedef struct AwaitedJob
{
	int64 id;
	JobState state;
	char queue[QUEUE_NAME_SIZE];
	Jsonb *result;
	MemoryContext context; /* for the result; it outlives the commits */
} AwaitedJob;

static bool
has_client(void)
{
	return whereToSendOutput == DestRemote && FeBeWaitSet != NULL;
}

/* A client that has gone must take no job. */
void
queue_check_client(void)
{
	if (has_client() && !pq_check_connection())
	{
		ClientConnectionLost = true;
		InterruptPending = true;
	}
	CHECK_FOR_INTERRUPTS();
}

/* Returns false if the client's socket has closed. */
static bool
sleep_until(MonoTime until)
{
	long timeout = monotonic_timeout(until);
	WaitEvent event = {0};

	Assert(until != NEVER);
	CHECK_FOR_INTERRUPTS();
	if (has_client())
	{
		ModifyWaitEvent(FeBeWaitSet, FeBeWaitSetSocketPos, WL_SOCKET_CLOSED,
						NULL);
		WaitEventSetWait(FeBeWaitSet, timeout, &event, 1, PG_WAIT_EXTENSION);
	}
	else
		(void) WaitLatch(MyLatch,
						 WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 timeout, PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	if (event.events & WL_POSTMASTER_DEATH)
		ereport(FATAL, errcode(ERRCODE_ADMIN_SHUTDOWN),
				errmsg("terminating connection due to unexpected postmaster "
					   "exit"));
	return !(event.events & WL_SOCKET_CLOSED);
}

/* Looks once, and returns whether the wait is over. */
static bool
look(QueueWait *state, Waiter **waiters, MemoryContext scratch)
{
	MemoryContext old = MemoryContextSwitchTo(scratch);
	bool needs_snapshot = !ActiveSnapshotSet();
	bool done;

	queue_check_client();
	for (int i = 0; i < state->nqueues; i++)
		waiter_begin_look(waiters[i]);

	/* A commit leaves no snapshot, and reading a TOASTed value needs one. */
	if (needs_snapshot)
		PushActiveSnapshot(GetTransactionSnapshot());
	done = state->look(state);
	if (needs_snapshot)
		PopActiveSnapshot();
	for (int i = 0; i < state->nqueues; i++)
		waiter_end_look(waiters[i], state->again[i]);
	MemoryContextSwitchTo(old);
	if (done)
		return true;

	MemoryContextReset(scratch);
	if (state->commits)
	{
		/* With no snapshot of any kind, the sleep holds back no vacuum. */
		SPI_commit();
		InvalidateCatalogSnapshot();
	}
	for (int i = 0; i < state->nqueues; i++)
		waiter_set_sleepers(waiters[i], 1);
	return false;
}

static void
look_until_done(QueueWait *state, Waiter **waiters)
{
	/* The last look allocates the result here, so this is not deleted. */
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "errand wait", ALLOCSET_DEFAULT_SIZES);

	for (;;)
	{
		MonoTime now = monotonic_now();
		MonoTime due = NEVER;

		for (int i = 0; i < state->nqueues; i++)
			due = Min(due, waiter_next_look(waiters[i]));
		if (due <= now && look(state, waiters, scratch))
			return;
		if (now >= state->deadline)
			return;
		if (due > now && !sleep_until(Min(due, state->deadline)))
			queue_check_client();
	}
}

/* Returns when a look says that it is done, or at the deadline. */
static void
wait_on_queues(QueueWait *state)
{
	Waiter **waiters = palloc0(state->nqueues * sizeof(Waiter *));

	state->again = palloc(state->nqueues * sizeof(TimestampTz));
	PG_TRY();
	{
		for (int i = 0; i < state->nqueues; i++)
			waiters[i] = waiter_add(state->queues[i], state->what);
		look_until_done(state, waiters);
	}
	PG_FINALLY();
	{
		for (int i = 0; i < state->nqueues && waiters[i]; i++)
			waiter_remove(waiters[i]);
	}
	PG_END_TRY();
}

/* Raises an error that names the argument if the span is negative or huge. */
static MonoTime
deadline_after(const char *argument, const Interval *span)
{
	TimestampTz now = GetCurrentTimestamp();
	int64 usecs = check_time_after(argument, now, span) - now;

	return monotonic_now() + Min(usecs, LONGEST_WAIT);
}

static bool
look_to_claim(QueueWait *state)
{
	state->claim->look_again = state->again;
	queue_claim(state->claim);
	return state->claim->njobs > 0;
}

void
queue_claim_waiting(Claim *claim, const Interval *wait)
{
	QueueWait state = {.queues = claim->queues,
					   .nqueues = claim->nqueues,
					   .what = WAIT_FOR_WORK,
					   .look = look_to_claim,
					   .claim = claim};
	bool waits =
		wait && (wait->time != 0 || wait->day != 0 || wait->month != 0);

	if (waits)
		state.deadline = deadline_after("wait", wait);

	/* A busy queue's consumers never need to be listed as waiters. */
	queue_claim(claim);
	if (claim->njobs == 0 && waits)
		wait_on_queues(&state);
}

/*
 * Whether a procedure may commit before it sleeps.  It must not if that would
 * commit what its caller has written.
 */
static bool
may_commit(bool atomic)
{
	return !atomic && !IsSubTransaction() &&
		   !TransactionIdIsValid(GetTopTransactionIdIfAny());
}

/* Sets state->found to the first queue in which a claim could succeed. */
static bool
look_to_report(QueueWait *state)
{
	for (int i = 0; i < state->nqueues; i++)
	{
		bool several;

		state->again[i] = queue_peek(state->queues[i], &several);
		if (state->again[i] != AT_ONCE || state->found)
			continue;
		state->found = state->queues[i];

		/* Our caller may never claim it, so another should look in a while. */
		if (!several)
			state->again[i] = GetCurrentTimestamp() + DOUBT_USECS;
	}
	return state->found != NULL;
}

const char *
queue_wait(const char **queues, int nqueues, const Interval *timeout,
		   bool atomic)
{
	QueueWait state = {.queues = queues,
					   .nqueues = nqueues,
					   .what = WAIT_FOR_WORK,
					   .look = look_to_report};

	require_preloaded();
	PreventCommandDuringRecovery("errand.wait()");
	check_queue_names(queues, nqueues);
	for (int i = 0; i < nqueues; i++)
		access_require(queues[i], ACCESS_CONSUME);
	state.deadline = deadline_after("timeout", timeout);

	state.commits = may_commit(atomic);
	if (state.commits)
		SPI_connect_ext(SPI_OPT_NONATOMIC);
	wait_on_queues(&state);
	if (state.commits)
		SPI_finish();
	return state.found;
}

static bool
has_ended(const AwaitedJob *awaited)
{
	return awaited->state == JOB_NONE || state_is_final(awaited->state);
}

/* Needs read access to the queue that the job is in now. */
static void
read_awaited(AwaitedJob *awaited)
{
	const Job *job = queue_read_job(awaited->id);
	MemoryContext old;

	if (job == NULL)
	{
		/* A job that we saw may have ended in a queue that keeps nothing. */
		if (awaited->state != JOB_NONE)
			awaited->state = queue_recent_ending(awaited->id);
		return;
	}
	awaited->state = job->state;
	strlcpy(awaited->queue, job->queue, sizeof(awaited->queue));
	old = MemoryContextSwitchTo(awaited->context);
	if (job->result != 0 && has_ended(awaited))
		awaited->result = DatumGetJsonbPCopy(job->result);
	MemoryContextSwitchTo(old);
}

/* The wait on a queue is also over when the job has moved to another. */
static bool
look_at_job(QueueWait *state)
{
	read_awaited(state->job);
	state->again[0] = NEVER;
	return has_ended(state->job) ||
		   strcmp(state->job->queue, state->queues[0]) != 0;
}

JobState
queue_wait_for(int64 id, const Interval *timeout, bool atomic, Jsonb **result)
{
	AwaitedJob awaited = {.id = id, .context = CurrentMemoryContext};
	const char *queue = NULL;
	QueueWait state = {.queues = &queue,
					   .nqueues = 1,
					   .what = WAIT_FOR_FINISH,
					   .look = look_at_job,
					   .job = &awaited};

	require_preloaded();
	PreventCommandDuringRecovery("errand.wait_for()");
	state.deadline = deadline_after("timeout", timeout);
	state.commits = may_commit(atomic);
	read_awaited(&awaited);

	if (state.commits)
		SPI_connect_ext(SPI_OPT_NONATOMIC);
	while (!has_ended(&awaited) && monotonic_now() < state.deadline)
	{
		queue = pstrdup(awaited.queue);
		wait_on_queues(&state);
	}
	if (state.commits)
		SPI_finish();

	/* Nothing wakes us when the job only goes from ready to running, say. */
	if (!has_ended(&awaited))
	{
		PushActiveSnapshot(GetTransactionSnapshot());
		read_awaited(&awaited);
		PopActiveSnapshot();
	}
	*result = awaited.result;
	return awaited.state;
}
