/*
 * worker_plan.c
 *	  Which HTTP workers the launcher should keep running.
 */
#include "postgres.h"

#include "compat.h"
#include "http/worker_plan.h"

void
http_plan_workers(WorkerPlan *plan)
{
	Oid served = InvalidOid;
	const char *obstacle = NULL;

	if (errand_http_listen[0] == '\0')
		return;
	foreach_ptr (const LauncherDatabase, database, plan->databases)
	{
		if (strcmp(NameStr(database->name), errand_http_database) == 0)
			served = database->oid;
	}
	if (plan->standby)
		obstacle = "the server is a standby";
	else if (!OidIsValid(served))
		obstacle = psprintf("database \"%s\" does not exist, is a template "
							"or allows no connections",
							errand_http_database);
	for (int number = 0; number < errand_http_workers; number++)
		plan_worker(plan, WORKER_HTTP, served, number, obstacle);
}
