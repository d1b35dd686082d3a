/*
 * admin.c
 *	  The SQL functions for administrators.
 */
#include "postgres.h"

#include "policy/access.h"
#include "util/check.h"
#include "queue/queue.h"
#include "util/shmem.h"
#include "api/sql/args.h"
#include "store/external_writes.h"
#include "utils/builtins.h"

PG_FUNCTION_INFO_V1(errand_configure_queue);
PG_FUNCTION_INFO_V1(errand_pause_queue);
PG_FUNCTION_INFO_V1(errand_resume_queue);
PG_FUNCTION_INFO_V1(errand_retry);
PG_FUNCTION_INFO_V1(errand_retry_dead);
PG_FUNCTION_INFO_V1(errand_purge_queue);
PG_FUNCTION_INFO_V1(errand_drop_queue);
PG_FUNCTION_INFO_V1(errand_grant_access);
PG_FUNCTION_INFO_V1(errand_revoke_access);
PG_FUNCTION_INFO_V1(errand_verify);
PG_FUNCTION_INFO_V1(errand_written);

Datum
errand_configure_queue(PG_FUNCTION_ARGS)
{
	const char *queue = arg_text(fcinfo, 0, "queue");
	SettingsChange change = {0};
	const char **reset;
	int nreset;
	int n = 1;

	for (int setting = SETTING_LEASE; setting <= SETTING_MAX_AGE;
		 setting++, n++)
	{
		change.set[setting] = !PG_ARGISNULL(n);
		change.values[setting] = PG_GETARG_DATUM(n);
	}
	reset = opt_texts(fcinfo, n, "reset", &nreset);
	for (int i = 0; i < nreset; i++)
		change.reset[setting_from_name(reset[i])] = true;
	queue_configure(queue, &change);
	PG_RETURN_VOID();
}

Datum
errand_pause_queue(PG_FUNCTION_ARGS)
{
	queue_set_paused(arg_text(fcinfo, 0, "queue"), true);
	PG_RETURN_VOID();
}

Datum
errand_resume_queue(PG_FUNCTION_ARGS)
{
	queue_set_paused(arg_text(fcinfo, 0, "queue"), false);
	PG_RETURN_VOID();
}

Datum
errand_retry(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(queue_retry(DatumGetInt64(arg_required(fcinfo, 0, "id"))) ==
				   OUTCOME_DONE);
}

Datum
errand_retry_dead(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(queue_retry_dead(arg_text(fcinfo, 0, "queue")));
}

Datum
errand_purge_queue(PG_FUNCTION_ARGS)
{
	const char *queue = arg_text(fcinfo, 0, "queue");
	const JobState ready = JOB_READY;
	int count;
	const char **names = opt_texts(fcinfo, 1, "states", &count);
	JobState *states = palloc(count * sizeof(JobState));

	if (PG_ARGISNULL(1))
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
	PG_RETURN_BOOL(
		queue_drop(arg_text(fcinfo, 0, "queue"), opt_bool(fcinfo, 1)));
}

static Datum
change_access(FunctionCallInfo fcinfo, bool grant)
{
	Name role = DatumGetName(arg_required(fcinfo, 0, "role"));

	access_grant(NameStr(*role), arg_text(fcinfo, 1, "access"),
				 PG_ARGISNULL(2) ? "*" : opt_text(fcinfo, 2), grant);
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
