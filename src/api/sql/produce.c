/*
 * produce.c
 *	  The SQL functions that add and change jobs.
 */
#include "postgres.h"

#include "queue/queue.h"
#include "api/sql/args.h"
#include "utils/timestamp.h"

PG_FUNCTION_INFO_V1(errand_enqueue);
PG_FUNCTION_INFO_V1(errand_schedule);
PG_FUNCTION_INFO_V1(errand_enqueue_many);
PG_FUNCTION_INFO_V1(errand_reschedule);
PG_FUNCTION_INFO_V1(errand_cancel);
PG_FUNCTION_INFO_V1(errand_cancel_by_key);

/* The queue and payload come first, and the options from argument n on. */
static Datum
enqueue_one(FunctionCallInfo fcinfo, JobSpec *spec, int priority, int n)
{
	const char *queue = arg_text(fcinfo, 0, "queue");

	spec->payload = opt_jsonb(fcinfo, 1);
	spec->priority = PG_ARGISNULL(priority) ? 0 : PG_GETARG_INT64(priority);
	spec->has_max_attempts = !PG_ARGISNULL(n);
	spec->max_attempts = PG_GETARG_INT32(n);
	spec->unique_key = opt_text(fcinfo, n + 1);
	if (!PG_ARGISNULL(n + 2))
		spec->on_conflict = on_conflict_from_name(opt_text(fcinfo, n + 2));
	spec->unique_for = opt_interval(fcinfo, n + 3);
	spec->group_key = opt_text(fcinfo, n + 4);
	spec->metadata = opt_jsonb(fcinfo, n + 5);

	queue_enqueue(queue, spec, 1);
	if (spec->id == 0)
		PG_RETURN_NULL();
	PG_RETURN_INT64(spec->id);
}

Datum
errand_enqueue(PG_FUNCTION_ARGS)
{
	JobSpec spec = {.delay = opt_interval(fcinfo, 3),
					.has_run_at = !PG_ARGISNULL(4),
					.run_at = PG_GETARG_TIMESTAMPTZ(4)};

	return enqueue_one(fcinfo, &spec, 2, 5);
}

Datum
errand_schedule(PG_FUNCTION_ARGS)
{
	JobSpec spec = {.has_run_at = true};

	arg_required(fcinfo, 1, "payload");
	spec.run_at = DatumGetTimestampTz(arg_required(fcinfo, 2, "run_at"));
	return enqueue_one(fcinfo, &spec, 3, 4);
}

Datum
errand_enqueue_many(PG_FUNCTION_ARGS)
{
	const char *queue = arg_text(fcinfo, 0, "queue");
	Jsonb *jobs = opt_jsonb(fcinfo, 1);
	int count = 0;
	JobSpec *specs = jobs ? specs_from_json(&jobs->root, &count) : NULL;

	result_begin(fcinfo, 1);
	queue_enqueue(queue, specs, count);
	for (int i = 0; i < count; i++)
		result_add_id(fcinfo, specs[i].id);
	return 0;
}

Datum
errand_reschedule(PG_FUNCTION_ARGS)
{
	int64 id = DatumGetInt64(arg_required(fcinfo, 0, "id"));
	TimestampTz run_at = PG_GETARG_TIMESTAMPTZ(1);
	int64 priority = PG_GETARG_INT64(2);

	PG_RETURN_BOOL(queue_reschedule(id, PG_ARGISNULL(1) ? NULL : &run_at,
									PG_ARGISNULL(2) ? NULL : &priority) ==
				   OUTCOME_DONE);
}

Datum
errand_cancel(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(queue_cancel(DatumGetInt64(arg_required(fcinfo, 0, "id"))) ==
				   OUTCOME_DONE);
}

Datum
errand_cancel_by_key(PG_FUNCTION_ARGS)
{
	const char *queue = arg_text(fcinfo, 0, "queue");

	PG_RETURN_INT64(
		queue_cancel_by_key(queue, arg_text(fcinfo, 1, "unique_key")));
}
