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

Datum
errand_enqueue(PG_FUNCTION_ARGS)
{
	const char *queue = required_text_arg(fcinfo, "queue");
	JobSpec spec = job_spec_args(fcinfo);

	queue_enqueue(queue, &spec, 1);
	if (spec.id == 0)
		PG_RETURN_NULL();
	PG_RETURN_INT64(spec.id);
}

Datum
errand_schedule(PG_FUNCTION_ARGS)
{
	(void) required_arg(fcinfo, "payload");
	(void) required_arg(fcinfo, "run_at");
	return errand_enqueue(fcinfo);
}

Datum
errand_enqueue_many(PG_FUNCTION_ARGS)
{
	const char *queue = required_text_arg(fcinfo, "queue");
	Jsonb *jobs = jsonb_arg(fcinfo, "jobs");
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
	int64 id = DatumGetInt64(required_arg(fcinfo, "id"));
	Datum value = 0;
	bool has_run_at = optional_arg(fcinfo, "run_at", &value);
	TimestampTz run_at = DatumGetTimestampTz(value);
	bool has_priority = optional_arg(fcinfo, "priority", &value);
	int64 priority = DatumGetInt64(value);

	PG_RETURN_BOOL(queue_reschedule(id, has_run_at ? &run_at : NULL,
									has_priority ? &priority : NULL) ==
				   OUTCOME_DONE);
}

Datum
errand_cancel(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(queue_cancel(DatumGetInt64(required_arg(fcinfo, "id"))) ==
				   OUTCOME_DONE);
}

Datum
errand_cancel_by_key(PG_FUNCTION_ARGS)
{
	const char *queue = required_text_arg(fcinfo, "queue");

	PG_RETURN_INT64(
		queue_cancel_by_key(queue, required_text_arg(fcinfo, "unique_key")));
}
