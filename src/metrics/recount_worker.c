/*-------------------------------------------------------------------------
 *
 * recount_worker.c
 *	  The worker that counts a large database's jobs, once.
 *
 * Counting millions of rows takes seconds, which neither the HTTP worker nor
 * the scheduler can spare.  This one is too short-lived for the roster.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"

#include "metrics/recount.h"
#include "metrics/recount_worker.h"
#include "workers/worker.h"

/* A count may be in vain: during a restore, or with too many queues. */
#define RETRY (5 * USECS_PER_SEC)
#define CROWDED_RETRY USECS_PER_MINUTE

bool
recount_launch(bool crowded)
{
	static MonoTime launched_at = AT_ONCE;
	MonoTime now = monotonic_now();

	if (launched_at > now - (crowded ? CROWDED_RETRY : RETRY))
		return true;
	if (!worker_launch_transient("errand recount", "errand_recount_main",
								 ObjectIdGetDatum(MyDatabaseId), NULL))
		return false;
	launched_at = now;
	return true;
}

void
errand_recount_main(Datum arg)
{
	StatsReading reading;
	Store store;
	int count;

	worker_prepare();
	worker_connect_transient(DatumGetObjectId(arg));

	worker_begin();
	store_open(&store, NULL);
	shared_stats_read(&reading);
	if (!reading.depths_known && !reading.counting)
		recount_jobs(&store, &count);
	store_close(&store);
	worker_commit();
}
