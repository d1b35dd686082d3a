/*
 * verify.c
 *	  Checking the invariants.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "compat.h"
#include "policy/access.h"
#include "policy/groups.h"
#include "queue/queue.h"
#include "store/external_writes.h"
#include "store/spi.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* The scheduler admits what a race leaves blocked: give it this long. */
#define ADMIT_PATIENCE (5 * USECS_PER_SEC)
#define ADMIT_POLL_MSECS 10

static void
verify_tables(FaultReporter report, void *arg)
{
	SpiSession session;
	uint64 count;

	spi_begin(&session, NULL);
	count = spi_run("SELECT * FROM errand._faults", 0, NULL, NULL, NULL);
	for (uint64 i = 0; i < count; i++)
	{
		HeapTuple tuple = SPI_tuptable->vals[i];
		TupleDesc desc = SPI_tuptable->tupdesc;
		bool isnull;

		report(SPI_getvalue(tuple, desc, 1), SPI_getvalue(tuple, desc, 2),
			   DatumGetInt64(SPI_getbinval(tuple, desc, 3, &isnull)), arg);
	}
	spi_end(&session);
}

static void
verify_spent_ranges(Store *store, IndexId index, const char *queue,
					FaultReporter report, void *arg)
{
	List *hidden = scan_hidden_rows(store, index, queue);
	int id = index == INDEX_KEY_EXPIRY ? KEY_ID : COL_ID;
	ListCell *cell;

	foreach (cell, hidden)
		report("a spent range holds no row", queue,
			   DatumGetInt64(((Row *) lfirst(cell))->values[id]), arg);
}

static void
verify_groups(Store *store, const char *queue, FaultReporter report, void *arg)
{
	TimestampTz patience = GetCurrentTimestamp() + ADMIT_PATIENCE;

	for (int64 hash = PG_INT64_MIN; group_next_blocked(store, queue, &hash);
		 hash++)
	{
		int64 id;

		while ((id = group_stranded_job(store, queue, hash)) != 0 &&
			   GetCurrentTimestamp() < patience)
		{
			(void) WaitLatch(MyLatch,
							 WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
							 ADMIT_POLL_MSECS, PG_WAIT_EXTENSION);
			ResetLatch(MyLatch);
			CHECK_FOR_INTERRUPTS();
		}
		if (id != 0)
			report("a group with a free slot has no blocked job", queue, id,
				   arg);
		if (hash == PG_INT64_MAX)
			break;
	}
}

void
queue_verify(FaultReporter report, void *arg)
{
	Store store;

	store_open(&store, NULL);
	access_require_owner("verify the queues");
	verify_tables(report, arg);

	/* Both are up to the primary's workers and shared memory. */
	for (int index = 0; index < NUM_HINTED_INDEXES && !RecoveryInProgress() &&
						external_writer() == NULL;
		 index++)
		for (char *queue = "";
			 (queue = index_next_queue(&store, index, SnapshotAny, queue));)
		{
			verify_spent_ranges(&store, index, queue, report, arg);
			if (index == INDEX_BLOCKED)
				verify_groups(&store, queue, report, arg);
		}
	store_close(&store);
}
