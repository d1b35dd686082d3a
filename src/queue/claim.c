/*
 * claim.c
 *	  Handing out jobs.
 */
#include "postgres.h"

#include "access/xact.h"
#include "compat.h"
#include "policy/access.h"
#include "util/check.h"
#include "policy/groups.h"
#include "queue/lifecycle.h"
#include "policy/limits.h"
#include "queue/queue.h"
#include "queue/receipt.h"
#include "wakeup/mailbox.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

/* Turns that hold a claim's jobs, and those that other claims are taking. */
#define LEAST_WINDOW 16
#define WINDOW_PER_JOB 8

/* One claim's walk along one queue's line. */
typedef struct Pass
{
	Store *store;
	Claim *claim;
	int capacity; /* of claim->jobs */
	int64 bytes_left;
	Datum worker;
	Snapshot snapshot; /* jobs must be visible to it, if there is one */
	bool too_new;	   /* it met a job that was not */
	Limits limits;
	QueueScan scan;
} Pass;

static Jsonb *
fetch_json(Pass *pass, Datum value)
{
	Jsonb *json = value == 0 ? NULL : DatumGetJsonbP(value);

	if (json)
		pass->bytes_left -= VARSIZE(json);
	return json;
}

static void
hand_out(Pass *pass, const Job *job)
{
	Claim *claim = pass->claim;
	ClaimedJob *claimed;

	if (claim->njobs == pass->capacity)
	{
		pass->capacity = Min(claim->max_jobs, Max(pass->capacity * 4, 128));
		claim->jobs =
			claim->jobs
				? repalloc(claim->jobs, pass->capacity * sizeof(ClaimedJob))
				: palloc(pass->capacity * sizeof(ClaimedJob));
	}
	claimed = &claim->jobs[claim->njobs++];
	claimed->job = *job;
	claimed->job.max_attempts = job_max_attempts(pass->store, job);
	receipt_format(job, claimed->receipt);
	claimed->payload =
		fetch_json(pass, JsonbPGetDatum(job_payload(pass->store, job)));
	claimed->metadata = fetch_json(pass, job->metadata);
	claimed->progress = fetch_json(pass, job->progress);
}

static bool
wants_more(const Pass *pass)
{
	return pass->claim->njobs < pass->claim->max_jobs && pass->bytes_left > 0;
}

static bool
may_take(Pass *pass)
{
	return wants_more(pass) &&
		   limits_restraint(&pass->limits) == RESTRAINT_NONE;
}

static bool
is_expired(Store *store, const Job *job)
{
	return limits_expiry(store, job) <= store->now;
}

/* Returns false if another transaction has the job. */
static bool
take(Pass *pass, Job *job)
{
	Store *store = pass->store;
	const Interval *lease = pass->claim->lease;
	TimestampTz lease_until;

	lease_until = check_time_after(
		"lease", store->now, lease ? lease : &pass->limits.settings->lease);
	if (!job_lock(store, job, LockTupleExclusive, LockWaitSkip))
		return false;
	job_start(store, job, lease_until, pass->worker);
	limits_use(&pass->limits);
	hand_out(pass, job);
	return true;
}

/* With group_batch, the jobs that follow in its group come along. */
static bool
take_with_followers(Pass *pass, Job *job)
{
	Job last = *job;

	if (!take(pass, job))
		return false;
	while (last.group_key && pass->limits.settings->group_batch &&
		   may_take(pass))
	{
		Job follower;

		if (!group_take_follower(pass->store, &last, pass->snapshot, &follower))
			break;
		last = follower;
		if (is_expired(pass->store, &follower))
		{
			job_expire(pass->store, &follower);
			break;
		}
		take(pass, &follower);
	}
	return true;
}

static bool
is_too_new(Pass *pass, const Job *job)
{
	Datum id = Int64GetDatum(job->id);
	Row row;

	return pass->snapshot &&
		   !(row_find_in(pass->store, INDEX_ACTIVE_ID, pass->snapshot, 1, &id,
						 &row) &&
			 ItemPointerEquals(&row.tid, (ItemPointer) &job->stored.tid));
}

/*
 * The line goes by priority, but a group's jobs start in their own order.
 * Returns false if one that must start before this job has not.
 */
static bool
take_predecessors(Pass *pass, const Job *job)
{
	List *earlier = group_unstarted_before(pass->store, job);
	ListCell *cell;

	foreach (cell, earlier)
	{
		Job *other = lfirst(cell);

		if (is_expired(pass->store, other))
			continue;
		if (is_too_new(pass, other))
		{
			pass->too_new = true;
			return false;
		}

		/* One that is held has started, unless it is held for its key. */
		if (!may_take(pass) || (!take(pass, other) && other->unique_key))
			return false;
	}
	return true;
}

static void
begin_line(QueueScan *scan, Store *store, const char *queue)
{
	scan_begin(scan, store, INDEX_LINE, queue, POSITION_MIN);
	scan->only_free = true;
}

/* Passes over jobs past max_age, which the scheduler has yet to come to. */
static bool
next_in_line(QueueScan *scan, Store *store, const Settings *settings)
{
	MemoryContext scratch;
	bool expired = true;
	int passed = 0;

	if (!settings->has_max_age)
		return scan_next(scan);

	scratch = AllocSetContextCreate(CurrentMemoryContext, "errand max_age",
									ALLOCSET_SMALL_SIZES);
	while (expired && scan_next(scan))
	{
		MemoryContext old = MemoryContextSwitchTo(scratch);
		Job job;

		job_from_scan(&job, scan);
		expired = is_expired(store, &job);
		passed += expired;
		MemoryContextSwitchTo(old);
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
	if (passed > 0)
		mailbox_post(DUTY_EXPIRE, settings->queue, 0, AT_ONCE);
	return !expired;
}

static TimestampTz
after_empty_line(const Store *store, const QueueScan *scan)
{
	return scan->in_doubt ? store->now + DOUBT_USECS : NEVER;
}

/*
 * Takes jobs until the claim or the queue has no more room.  Returns when to
 * look again; once the claim is full, that is right only if it was asked for.
 */
static TimestampTz
walk_line(Pass *pass)
{
	QueueScan *scan = &pass->scan;

	while ((wants_more(pass) || pass->claim->look_again) &&
		   next_in_line(scan, pass->store, pass->limits.settings))
	{
		Job job;

		if (limits_restraint(&pass->limits) != RESTRAINT_NONE)
			return pass->limits.lifts;
		if (!wants_more(pass))
			return AT_ONCE;
		if (!scan->visible)
		{
			pass->too_new = true;
			continue;
		}

		job_from_scan(&job, scan);
		if (job.group_key)
		{
			bool is_next = take_predecessors(pass, &job);

			if (!may_take(pass))
				return AT_ONCE;
			if (!is_next)
			{
				scan->in_doubt = true;
				continue;
			}
		}
		if (!take_with_followers(pass, &job))
			scan->in_doubt = true;
	}
	return pass->too_new ? AT_ONCE : after_empty_line(pass->store, scan);
}

static TimestampTz
claim_from(Pass *pass, const char *queue)
{
	TimestampTz again = NEVER;

	limits_begin(&pass->limits, pass->store, queue, true);
	if (!pass->limits.settings->paused)
	{
		begin_line(&pass->scan, pass->store, queue);
		pass->scan.snapshot = pass->snapshot;
		pass->scan.window =
			LEAST_WINDOW + WINDOW_PER_JOB * pass->claim->max_jobs;
		again = walk_line(pass);
		scan_end(&pass->scan);
	}
	limits_end(&pass->limits);

	/* A listener that came up short now sleeps until it is notified. */
	if (again != NEVER && again != AT_ONCE && wants_more(pass) &&
		mailbox_has_listeners())
		mailbox_post(DUTY_ANNOUNCE, queue, 0, again);
	return again;
}

static void
check_claim(Store *store, const Claim *claim)
{
	check_queue_names(claim->queues, claim->nqueues);
	if (claim->max_jobs < 1 || claim->max_jobs > MAX_CLAIM_JOBS)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("max_jobs must be 1 to %d, not %d", MAX_CLAIM_JOBS,
					   claim->max_jobs));
	if (claim->lease)
		check_duration("lease", claim->lease);
	if (claim->worker && claim->worker[0] != '\0')
		check_key("worker", claim->worker);
	for (int i = 0; i < claim->nqueues; i++)
		access_check(store, claim->queues[i], ACCESS_CONSUME);
}

void
queue_claim(Claim *claim)
{
	const char *worker = claim->worker ? claim->worker : application_name;
	Store store;
	Pass pass;

	store_open(&store, "claim");
	check_claim(&store, claim);
	claim->jobs = NULL;
	claim->njobs = 0;

	pass.store = &store;
	pass.claim = claim;
	pass.capacity = 0;
	pass.bytes_left = claim->max_bytes > 0 ? claim->max_bytes : MAX_CLAIM_BYTES;
	pass.worker = worker && worker[0] != '\0' ? CStringGetTextDatum(worker) : 0;
	pass.too_new = false;

	/* Its caller could not see what was committed along with a newer job. */
	pass.snapshot = IsolationUsesXactSnapshot() && IsTransactionBlock()
						? GetTransactionSnapshot()
						: NULL;

	for (int i = 0; i < claim->nqueues; i++)
	{
		if (claim->look_again)
			claim->look_again[i] = claim_from(&pass, claim->queues[i]);
		else if (wants_more(&pass))
			claim_from(&pass, claim->queues[i]);
	}
	store_close(&store);

	if (claim->njobs == 0 && pass.too_new)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not serialize access due to newer jobs"),
				errdetail("The only ready jobs were committed after this "
						  "transaction's snapshot was taken."),
				errhint("The transaction might succeed if retried."));
}

TimestampTz
queue_peek(const char *queue, bool *several)
{
	TimestampTz again;
	Limits limits;
	Store store;
	QueueScan scan;

	store_open(&store, NULL);
	check_queue_name("queue", queue);
	access_check(&store, queue, ACCESS_CONSUME);
	limits_begin(&limits, &store, queue, false);
	begin_line(&scan, &store, queue);
	if (!next_in_line(&scan, &store, limits.settings))
		again = after_empty_line(&store, &scan);
	else if (limits_restraint(&limits) != RESTRAINT_NONE)
		again = limits.lifts;
	else
		again = AT_ONCE;
	if (several)
		*several =
			again == AT_ONCE && next_in_line(&scan, &store, limits.settings);
	scan_end(&scan);
	limits_end(&limits);
	store_close(&store);
	return again;
}
