/*
 * consume.c
 *	  The SQL functions that take jobs and report on them.
 */
#include "postgres.h"

#include "access/xact.h"
#include "metrics/last_claim.h"
#include "nodes/parsenodes.h"
#include "queue/queue.h"
#include "api/sql/args.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#define CLAIMED_JOB_COLUMNS 13

static void
add_claimed(FunctionCallInfo fcinfo, const ClaimedJob *claimed)
{
	const Job *job = &claimed->job;
	bool nulls[CLAIMED_JOB_COLUMNS] = {
		[11] = claimed->metadata == NULL, [12] = claimed->progress == NULL};
	Datum values[CLAIMED_JOB_COLUMNS] = {
		Int64GetDatum(job->id),
		CStringGetTextDatum(claimed->receipt),
		CStringGetTextDatum(job->queue),
		JsonbPGetDatum(claimed->payload),
		Int32GetDatum(job->attempt),
		Int32GetDatum(job->max_attempts),
		Int64GetDatum(job->priority),
		TimestampTzGetDatum(job->run_at),
		TimestampTzGetDatum(job->enqueued_at),
		TimestampTzGetDatum(job->lease_until),
		text_or_null(job->group_key, &nulls[10]),
		PointerGetDatum(claimed->metadata),
		PointerGetDatum(claimed->progress)};

	result_add(fcinfo, values, nulls);
}

/* Returns how many jobs it has added to the result. */
static int
claim_from(FunctionCallInfo fcinfo, const char **queues, int nqueues)
{
	Claim claim = {.queues = queues,
				   .nqueues = nqueues,
				   .max_jobs = int32_arg(fcinfo, "max_jobs"),
				   .lease = interval_arg(fcinfo, "lease"),
				   .worker = text_arg(fcinfo, "worker")};

	result_begin(fcinfo, CLAIMED_JOB_COLUMNS);
	queue_claim_waiting(&claim, interval_arg(fcinfo, "wait"));
	for (int i = 0; i < claim.njobs; i++)
		add_claimed(fcinfo, &claim.jobs[i]);
	return claim.njobs;
}

static const char **
arg_queues(FunctionCallInfo fcinfo, int *count)
{
	required_arg(fcinfo, "queues");
	return texts_arg(fcinfo, "queues", count);
}

SQL_FUNCTION(errand_claim)
{
	const char *queue = required_text_arg(fcinfo, "queue");

	(void) claim_from(fcinfo, &queue, 1);
	return 0;
}

SQL_FUNCTION(errand_claim_any)
{
	int count;
	const char **queues = arg_queues(fcinfo, &count);

	(void) claim_from(fcinfo, queues, count);
	return 0;
}

/* Adds a row that has only a queue: the first of these that has work. */
static void
add_first_with_work(FunctionCallInfo fcinfo, const char **queues, int count)
{
	for (int i = 0; i < count; i++)
	{
		TimestampTz again = queue_peek(queues[i], NULL);

		last_claim_note(queues[i], GetCurrentStatementStartTimestamp());
		if (again == AT_ONCE)
		{
			Datum values[CLAIMED_JOB_COLUMNS] = {
				[2] = CStringGetTextDatum(queues[i])};
			bool nulls[CLAIMED_JOB_COLUMNS];

			for (int column = 0; column < CLAIMED_JOB_COLUMNS; column++)
				nulls[column] = values[column] == 0;
			result_add(fcinfo, values, nulls);
			return;
		}
	}
}

/*
 * claim_any() as a router calls it.  The "later" queues come after those of
 * another shard in the caller's list, so they are only looked at.
 */
SQL_FUNCTION(errand_claim_for_router)
{
	int count;
	const char **queues = arg_queues(fcinfo, &count);

	/*
	 * If this server was frozen, the router has given up on the call.  The
	 * claim is then rolled back, so that its jobs lose no attempt.
	 */
	if (claim_from(fcinfo, queues, count) > 0)
		queue_check_client();
	else
	{
		queues = texts_arg(fcinfo, "later", &count);
		add_first_with_work(fcinfo, queues, count);
	}
	return 0;
}

/* Whether the procedure was called where it may not commit. */
static bool
is_atomic(FunctionCallInfo fcinfo)
{
	return fcinfo->context == NULL || !IsA(fcinfo->context, CallContext) ||
		   castNode(CallContext, fcinfo->context)->atomic;
}

SQL_FUNCTION(errand_wait)
{
	int count;
	const char **queues = arg_queues(fcinfo, &count);
	Interval *timeout = DatumGetIntervalP(required_arg(fcinfo, "timeout"));
	bool isnull;
	Datum found = text_or_null(
		queue_wait(queues, count, timeout, is_atomic(fcinfo)), &isnull);

	return result_row(fcinfo, 1, &found, &isnull);
}

SQL_FUNCTION(errand_wait_for)
{
	int64 id = int64_arg(fcinfo, "id");
	Interval *timeout = DatumGetIntervalP(required_arg(fcinfo, "timeout"));
	Jsonb *result;
	JobState state = queue_wait_for(id, timeout, is_atomic(fcinfo), &result);
	bool nulls[2] = {[1] = result == NULL};
	Datum values[2] = {
		text_or_null(state == JOB_NONE ? NULL : state_name(state), &nulls[0]),
		PointerGetDatum(result)};

	return result_row(fcinfo, 2, values, nulls);
}

/* Passes on the job of a receipt, which is NULL if that had ended. */
static const Job *
reported(FunctionCallInfo fcinfo, const Job *job)
{
	return call_report(fcinfo)->job = job;
}

SQL_FUNCTION(errand_complete)
{
	const Job *job = queue_complete(required_text_arg(fcinfo, "receipt"),
									jsonb_arg(fcinfo, "result"),
									bool_arg(fcinfo, "lost_ok"));

	PG_RETURN_BOOL(reported(fcinfo, job) != NULL);
}

SQL_FUNCTION(errand_complete_many)
{
	int count;
	const char **receipts = texts_arg(fcinfo, "receipts", &count);
	int64 *ids = palloc(count * sizeof(int64));

	result_begin(fcinfo, 1);
	queue_complete_many(receipts, count, bool_arg(fcinfo, "lost_ok"), ids);
	for (int i = 0; i < count; i++)
		if (ids[i] != 0)
			result_add_id(fcinfo, ids[i]);
	return 0;
}

SQL_FUNCTION(errand_fail)
{
	const Job *job =
		queue_fail(required_text_arg(fcinfo, "receipt"),
				   text_arg(fcinfo, "error"), interval_arg(fcinfo, "retry_in"),
				   bool_arg(fcinfo, "permanent"), bool_arg(fcinfo, "lost_ok"));

	RETURN_TEXT(reported(fcinfo, job) ? state_name(job->state) : NULL);
}

SQL_FUNCTION(errand_release)
{
	const Job *job = queue_release(required_text_arg(fcinfo, "receipt"),
								   interval_arg(fcinfo, "delay"),
								   bool_arg(fcinfo, "lost_ok"));

	PG_RETURN_BOOL(reported(fcinfo, job) != NULL);
}

SQL_FUNCTION(errand_extend)
{
	const Job *job = queue_extend(
		required_text_arg(fcinfo, "receipt"), interval_arg(fcinfo, "lease"),
		jsonb_arg(fcinfo, "progress"), bool_arg(fcinfo, "lost_ok"));

	RETURN_TIME(reported(fcinfo, job) ? job->lease_until : NO_TIME);
}
