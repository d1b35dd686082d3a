/*
 * claim.c
 *	  Handing out jobs.
 *
 * A claim walks its queue's line, which is the index of ready jobs in order of
 * priority and turn.  It passes over any row that another transaction holds,
 * so it never waits for one.  Whatever cannot be claimed yet is kept out of the
 * line, so the walk is as long as the claim is large.
 */
#include "postgres.h"

#include "access/xact.h"
#include "compat.h"
#include "metrics/last_claim.h"
#include "policy/access.h"
#include "util/check.h"
#include "policy/groups.h"
#include "queue/lifecycle.h"
#include "policy/limits.h"
#include "queue/queue.h"
#include "queue/receipt.h"
#include "store/passed_over.h"
#include "wakeup/mailbox.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

/*
 * How many turns of the line a claim expects to read: enough for its own jobs,
 * and for those that other claims are taking.  A poor guess costs one seek.
 */
#define LEAST_WINDOW 16
#define WINDOW_PER_JOB 8

/* A claim under way.  The limits and the scan are those of one queue. */
typedef struct ClaimState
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
} ClaimState;

static Jsonb *
fetch_json(ClaimState *state, Datum value)
{
	Jsonb *json = value == 0 ? NULL : DatumGetJsonbP(value);

	if (json)
		state->bytes_left -= VARSIZE(json);
	return json;
}

static void
hand_out(ClaimState *state, const Job *job)
{
	Claim *claim = state->claim;
	ClaimedJob *claimed;

	if (claim->njobs == state->capacity)
	{
		state->capacity = Min(claim->max_jobs, Max(state->capacity * 4, 128));
		claim->jobs =
			claim->jobs
				? repalloc(claim->jobs, state->capacity * sizeof(ClaimedJob))
				: palloc(state->capacity * sizeof(ClaimedJob));
	}
	claimed = &claim->jobs[claim->njobs++];
	claimed->job = *job;
	claimed->job.max_attempts = job_max_attempts(state->store, job);
	receipt_format(job, claimed->receipt);
	claimed->payload =
		fetch_json(state, JsonbPGetDatum(job_payload(state->store, job)));
	claimed->metadata = fetch_json(state, job->metadata);
	claimed->progress = fetch_json(state, job->progress);
}

static bool
wants_more(const ClaimState *state)
{
	return state->claim->njobs < state->claim->max_jobs &&
		   state->bytes_left > 0;
}

static bool
may_take(ClaimState *state)
{
	return wants_more(state) &&
		   limits_restraint(&state->limits) == RESTRAINT_NONE;
}

static bool
is_expired(Store *store, const Job *job)
{
	return limits_expiry(store, job) <= store->now;
}

/* Returns false if another transaction has the job. */
static bool
take(ClaimState *state, Job *job)
{
	Store *store = state->store;
	const Interval *lease = state->claim->lease;
	TimestampTz lease_until;

	lease_until = check_time_after(
		"lease", store->now, lease ? lease : &state->limits.settings->lease);
	if (!job_lock(store, job, LockTupleExclusive, LockWaitSkip))
	{
		passed_over_note_job(job);
		return false;
	}
	job_start(store, job, lease_until, state->worker);
	limits_use(&state->limits);
	hand_out(state, job);
	return true;
}

/* With group_batch, the jobs that follow in its group come along. */
static bool
take_with_followers(ClaimState *state, Job *job)
{
	Job last = *job;

	if (!take(state, job))
		return false;
	while (last.group_key && state->limits.settings->group_batch &&
		   may_take(state))
	{
		Job follower;

		if (!group_take_follower(state->store, &last, state->snapshot,
								 &follower))
			break;
		last = follower;
		if (is_expired(state->store, &follower))
		{
			job_expire(state->store, &follower);
			break;
		}
		take(state, &follower);
	}
	return true;
}

/* Whether the claim has a snapshot that does not see this version of the job.
 */
static bool
is_too_new(ClaimState *state, const Job *job)
{
	Datum id = Int64GetDatum(job->id);
	Row row;

	return state->snapshot &&
		   !(row_find_in(state->store, INDEX_ACTIVE_ID, state->snapshot, 1, &id,
						 &row) &&
			 ItemPointerEquals(&row.tid, (ItemPointer) &job->stored.tid));
}

/*
 * The line goes by priority, but a group's jobs start in their own order.
 * Returns false if one that must start before this job has not.
 */
static bool
take_predecessors(ClaimState *state, const Job *job)
{
	const Claim *claim = state->claim;
	List *earlier = group_unstarted_before(
		state->store, job,
		claim->njobs > 0 ? &claim->jobs[claim->njobs - 1].job : NULL);
	ListCell *cell;

	foreach (cell, earlier)
	{
		Job *other = lfirst(cell);

		if (is_expired(state->store, other))
			continue;
		if (is_too_new(state, other))
		{
			state->too_new = true;
			return false;
		}

		/*
		 * If another transaction has the earlier job, that is a claim, and the
		 * job has started.  But one with a key may be locked by a producer.
		 */
		if (!may_take(state) || (!take(state, other) && other->unique_key))
			return false;
	}
	return true;
}

/* A ScanFilter.  The scheduler may take a while to remove such jobs. */
static bool
rejects_expired(QueueScan *scan, void *store)
{
	static MemoryContext scratch = NULL;
	MemoryContext old;
	bool expired;
	Job job;

	if (scratch == NULL)
		scratch = AllocSetContextCreate(TopMemoryContext, "errand max_age",
										ALLOCSET_DEFAULT_SIZES);
	old = MemoryContextSwitchTo(scratch);
	job_from_scan(&job, scan);
	expired = is_expired(store, &job);
	MemoryContextSwitchTo(old);
	MemoryContextReset(scratch);
	return expired;
}

static void
begin_line(QueueScan *scan, Store *store, const Settings *settings)
{
	ScanFilter filter = {rejects_expired, store,
						 Max(duration_usecs(&settings->max_age), 1)};

	if (setting_is_set(settings, SETTING_MAX_AGE))
		scan_begin_filtered(scan, store, INDEX_LINE, settings->queue, &filter);
	else
		scan_begin(scan, store, INDEX_LINE, settings->queue, POSITION_MIN);
	scan->only_free = true;
}

static void
end_line(QueueScan *scan, const char *queue)
{
	if (scan->rejected > 0)
		mailbox_post(DUTY_EXPIRE, queue, 0, AT_ONCE);
	scan_end(scan);
}

/* A row that was held may be freed with no wake-up, so look again soon. */
static TimestampTz
after_empty_line(const Store *store, const QueueScan *scan)
{
	return scan->in_doubt ? store->now + DOUBT_USECS : NEVER;
}

/*
 * Takes jobs until the claim is full, or the queue has no more to give.
 *
 * Returns when the queue is next worth a look.  A waiting caller needs that to
 * wake the next waiter, so for it a full claim reads one entry further.  For
 * any other caller the result of a full claim means nothing.
 */
static TimestampTz
walk_line(ClaimState *state)
{
	QueueScan *scan = &state->scan;

	while ((wants_more(state) || state->claim->look_again) && scan_next(scan))
	{
		Job job;

		if (limits_restraint(&state->limits) != RESTRAINT_NONE)
			return state->limits.lifts;
		if (!wants_more(state))
			return AT_ONCE;
		if (!scan->visible)
		{
			state->too_new = true;
			continue;
		}

		job_from_scan(&job, scan);
		if (job.group_key)
		{
			bool is_next = take_predecessors(state, &job);

			if (!may_take(state))
				return AT_ONCE;
			if (!is_next)
			{
				scan->in_doubt = true;
				continue;
			}
		}
		if (!take_with_followers(state, &job))
			scan->in_doubt = true;
	}
	return state->too_new ? AT_ONCE : after_empty_line(state->store, scan);
}

static TimestampTz
claim_from(ClaimState *state, const char *queue)
{
	TimestampTz again = NEVER;

	limits_begin(&state->limits, state->store, queue, true);
	if (!state->limits.settings->paused)
	{
		begin_line(&state->scan, state->store, state->limits.settings);
		state->scan.snapshot = state->snapshot;
		state->scan.window =
			LEAST_WINDOW + WINDOW_PER_JOB * state->claim->max_jobs;
		again = walk_line(state);
		end_line(&state->scan, queue);
	}
	limits_end(&state->limits);

	/*
	 * A consumer that uses LISTEN and got less than it asked for now sleeps
	 * until it is notified, so the scheduler must take the later look for it.
	 */
	if (again != NEVER && again != AT_ONCE && wants_more(state) &&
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
	ClaimState state;

	store_open(&store, "claim");
	check_claim(&store, claim);
	claim->jobs = NULL;
	claim->njobs = 0;

	state.store = &store;
	state.claim = claim;
	state.capacity = 0;
	state.bytes_left =
		claim->max_bytes > 0 ? claim->max_bytes : MAX_CLAIM_BYTES;
	state.worker =
		worker && worker[0] != '\0' ? CStringGetTextDatum(worker) : 0;
	state.too_new = false;

	/*
	 * In a REPEATABLE READ block, a job newer than the snapshot must be left:
	 * its consumer could not see the data that was committed along with it.
	 */
	state.snapshot = IsolationUsesXactSnapshot() && IsTransactionBlock()
						 ? GetTransactionSnapshot()
						 : NULL;

	for (int i = 0; i < claim->nqueues; i++)
	{
		last_claim_note(claim->queues[i], store.now);
		if (claim->look_again)
			claim->look_again[i] = claim_from(&state, claim->queues[i]);
		else if (wants_more(&state))
			claim_from(&state, claim->queues[i]);
	}
	store_close(&store);

	if (claim->njobs == 0 && state.too_new)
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
	begin_line(&scan, &store, limits.settings);
	if (!scan_next(&scan))
		again = after_empty_line(&store, &scan);
	else if (limits_restraint(&limits) != RESTRAINT_NONE)
		again = limits.lifts;
	else
		again = AT_ONCE;
	if (several)
		*several = again == AT_ONCE && scan_next(&scan);
	end_line(&scan, queue);
	limits_end(&limits);
	store_close(&store);
	return again;
}
