/*-------------------------------------------------------------------------
 *
 * health.c
 *	  Whether jobs can be served, for /healthz and errand.workers.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "http/server.h"
#include "store/external_writes.h"
#include "workers/worker.h"

void
health_require_utf8(void)
{
	if (GetDatabaseEncoding() != PG_UTF8)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("the database's encoding is %s, but HTTP needs UTF8",
						GetDatabaseEncodingName())));
}

void
health_check(void)
{
	const char *reason;

	health_require_utf8();
	catalog_require();
	reason = external_writer();
	if (reason != NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("%s", reason)));
}

/* Logs only what differs from the last report. */
void
health_report(WorkerState state, const char *detail)
{
	static char last[WORKER_DETAIL_SIZE];

	if (strncmp(last, detail, sizeof(last) - 1) == 0)
		return;
	strlcpy(last, detail, sizeof(last));
	roster_report(state, detail);
	ereport(LOG, (errmsg("errand HTTP worker: %s", detail)));
}

static void
check(void *unused)
{
	health_check();
}

void
health_update(const Endpoint *endpoint)
{
	MemoryContext context = CurrentMemoryContext;
	char *listening = endpoint_describe(endpoint);
	ErrorData *error;

	worker_begin();
	MemoryContextSwitchTo(context);
	error = run_guarded(check, NULL);
	worker_commit();
	MemoryContextSwitchTo(context);

	if (error == NULL)
		health_report(WORKER_RUNNING, listening);
	else if (!error_is_transient(error))
		health_report(WORKER_WAITING,
					  psprintf("%s, but %s", listening, error->message));
}
