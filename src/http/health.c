/*-------------------------------------------------------------------------
 *
 * health.c
 *	  Whether jobs can be served, for /healthz and errand.workers.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "http/errors.h"
#include "http/health.h"
#include "http/run.h"
#include "store/external_writes.h"

void
health_check(void)
{
	const char *reason;

	require_utf8_database();
	catalog_require();
	reason = external_writer();
	if (reason != NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("%s", reason));
}

void
health_report(WorkerState state, const char *detail)
{
	static char last[WORKER_DETAIL_SIZE];

	if (strncmp(last, detail, sizeof(last) - 1) == 0)
		return;
	strlcpy(last, detail, sizeof(last));
	roster_report(state, detail);
	ereport(LOG, errmsg("errand HTTP worker: %s", detail));
}

static void
check(void *unused)
{
	health_check();
}

void
health_update(const char *listening)
{
	ErrorData *error = run_alone(check, NULL);

	if (error == NULL)
		health_report(WORKER_RUNNING, listening);
	else if (!error_is_conflict(error))
		health_report(WORKER_WAITING,
					  psprintf("%s, but %s", listening, error->message));
}
