/*
 * admin.c
 *	  The SQL functions for administrators.
 */
#include "postgres.h"

#include "admin/admin.h"
#include "api/sql/args.h"
#include "policy/access.h"
#include "queue/queue.h"
#include "store/external_writes.h"
#include "util/check.h"
#include "util/shmem.h"
#include "utils/builtins.h"

PG_FUNCTION_INFO_V1(errand_retry);
PG_FUNCTION_INFO_V1(errand_retry_dead);
PG_FUNCTION_INFO_V1(errand_purge_queue);
PG_FUNCTION_INFO_V1(errand_drop_queue);
PG_FUNCTION_INFO_V1(errand_grant_access);
PG_FUNCTION_INFO_V1(errand_revoke_access);
PG_FUNCTION_INFO_V1(errand_verify);
PG_FUNCTION_INFO_V1(errand_written);

Datum
errand_retry(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(queue_retry(DatumGetInt64(required_arg(fcinfo, "id"))) ==
				   OUTCOME_DONE);
}

Datum
errand_retry_dead(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(queue_retry_dead(required_text_arg(fcinfo, "queue")));
}

Datum
errand_purge_queue(PG_FUNCTION_ARGS)
{
	const char *queue = required_text_arg(fcinfo, "queue");
	const JobState ready = JOB_READY;
	int count;
	const char **names = texts_arg(fcinfo, "states", &count);
	JobState *states = palloc(count * sizeof(JobState));

	if (names == NULL)
		PG_RETURN_INT64(queue_purge(queue, &ready, 1));
	for (int i = 0; i < count; i++)
	{
		states[i] = state_from_name(names[i]);
		if (states[i] == JOB_NONE)
			ereport(
				ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("unknown state \"%s\" in states", excerpt(names[i])),
				errhint("The states are scheduled, blocked, ready, running, "
						"completed, dead and cancelled."));
	}
	PG_RETURN_INT64(queue_purge(queue, states, count));
}

Datum
errand_drop_queue(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(queue_drop(required_text_arg(fcinfo, "queue"),
							  bool_arg(fcinfo, "force", false)));
}

static Datum
change_access(FunctionCallInfo fcinfo, bool grant)
{
	Name role = DatumGetName(required_arg(fcinfo, "role"));
	const char *queue = text_arg(fcinfo, "queue");

	access_grant(NameStr(*role), required_text_arg(fcinfo, "access"),
				 queue ? queue : "*", grant);
	PG_RETURN_VOID();
}

Datum
errand_grant_access(PG_FUNCTION_ARGS)
{
	return change_access(fcinfo, true);
}

Datum
errand_revoke_access(PG_FUNCTION_ARGS)
{
	return change_access(fcinfo, false);
}

static void
add_fault(const char *invariant, const char *queue, int64 id, void *fcinfo)
{
	bool nulls[3] = {0};
	Datum values[3] = {CStringGetTextDatum(invariant),
					   text_or_null(queue, &nulls[1]), Int64GetDatum(id)};

	result_add(fcinfo, values, nulls);
}

Datum
errand_verify(PG_FUNCTION_ARGS)
{
	result_begin(fcinfo, 3);
	queue_verify(add_fault, fcinfo);
	return 0;
}

Datum
errand_written(PG_FUNCTION_ARGS)
{
	/* A dump can be restored before the library is preloaded. */
	if (errand_preloaded)
		external_writes_note(PG_ARGISNULL(0) ? 0 : PG_GETARG_INT64(0));
	PG_RETURN_BOOL(true);
}
