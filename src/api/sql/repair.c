/*
 * repair.c
 *	  The SQL functions that repair jobs after an incident.
 */
#include "postgres.h"

#include "admin/repair.h"
#include "api/sql/args.h"

PG_FUNCTION_INFO_V1(errand_update_job);
PG_FUNCTION_INFO_V1(errand_move_job);
PG_FUNCTION_INFO_V1(errand_redrive);
PG_FUNCTION_INFO_V1(errand_delete_job);
PG_FUNCTION_INFO_V1(errand_fail_job);
PG_FUNCTION_INFO_V1(errand_fast_forward);

static int64
id_arg(FunctionCallInfo fcinfo)
{
	return DatumGetInt64(required_arg(fcinfo, "id"));
}

Datum
errand_update_job(PG_FUNCTION_ARGS)
{
	Datum value;
	bool is_given = optional_arg(fcinfo, "max_attempts", &value);
	int32 max_attempts = is_given ? DatumGetInt32(value) : 0;
	Outcome outcome = queue_update_job(
		id_arg(fcinfo), jsonb_arg(fcinfo, "payload"),
		jsonb_arg(fcinfo, "metadata"), is_given ? &max_attempts : NULL);

	PG_RETURN_BOOL(outcome == OUTCOME_DONE);
}

Datum
errand_move_job(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(queue_move_job(id_arg(fcinfo), text_arg(fcinfo, "queue")) ==
				   OUTCOME_DONE);
}

Datum
errand_redrive(PG_FUNCTION_ARGS)
{
	Datum value;
	bool is_given = optional_arg(fcinfo, "max_jobs", &value);
	int64 max_jobs = is_given ? DatumGetInt64(value) : 0;

	PG_RETURN_INT64(queue_redrive(required_text_arg(fcinfo, "queue"),
								  is_given ? &max_jobs : NULL));
}

Datum
errand_delete_job(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(queue_delete_job(id_arg(fcinfo)) == OUTCOME_DONE);
}

Datum
errand_fail_job(PG_FUNCTION_ARGS)
{
	JobState state;
	Outcome outcome =
		queue_fail_job(id_arg(fcinfo), text_arg(fcinfo, "error"),
					   bool_arg(fcinfo, "permanent", false), &state);

	return text_or_null(outcome == OUTCOME_DONE ? state_name(state) : NULL,
						&fcinfo->isnull);
}

Datum
errand_fast_forward(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(queue_fast_forward(required_text_arg(fcinfo, "queue"),
									   interval_arg(fcinfo, "ahead")));
}
