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
#include "postmaster/bgworker.h"
#include "utils/timestamp.h"

#include "metrics/recount.h"
#include "metrics/recount_worker.h"
#include "workers/worker.h"

/* A count may be in vain: during a restore, or with too many queues. */
#define RETRY_MS 5000
#define CROWDED_RETRY_MS 60000

bool
recount_launch(bool crowded)
{
	static TimestampTz launched_at;
	TimestampTz now = GetCurrentTimestamp();
	BackgroundWorker worker = {.bgw_name = "errand census",
							   .bgw_type = "errand census",
							   .bgw_flags =
								   BGWORKER_SHMEM_ACCESS |
								   BGWORKER_BACKEND_DATABASE_CONNECTION,
							   .bgw_start_time = BgWorkerStart_RecoveryFinished,
							   .bgw_restart_time = BGW_NEVER_RESTART,
							   .bgw_library_name = "errand",
							   .bgw_function_name = "errand_census_main",
							   .bgw_main_arg = ObjectIdGetDatum(MyDatabaseId)};

	if (now >= launched_at &&
		!TimestampDifferenceExceeds(launched_at, now,
									crowded ? CROWDED_RETRY_MS : RETRY_MS))
		return true;
	if (!RegisterDynamicBackgroundWorker(&worker, NULL))
		return false;
	launched_at = now;
	return true;
}

void
errand_census_main(Datum arg)
{
	BoardReading board;
	Store store;
	int count;

	worker_prepare();
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(arg), InvalidOid,
											  0);

	worker_begin();
	store_open(&store, NULL);
	board_read(&board);
	if (!board.depths_known && !board.counting)
		recount_jobs(&store, &count);
	store_close(&store);
	worker_commit();
}
