/*-------------------------------------------------------------------------
 *
 * recount.c
 *	  Counting the jobs in the tables, to start the depths from.
 *
 * tally_board.c explains how the count is paired with concurrent commits.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xlog.h"
#include "storage/bufmgr.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "metrics/recount.h"

#define QUICK_BLOCKS 2048

static const TableId job_tables[] = {TABLE_ACTIVE, TABLE_WAITING,
									 TABLE_FINISHED};

bool
recount_can_last(void)
{
	return !RecoveryInProgress() && !catalog_subscribed();
}

bool
recount_is_quick(Store *store)
{
	uint64 blocks = 0;

	for (size_t i = 0; i < lengthof(job_tables); i++)
		blocks += RelationGetNumberOfBlocks(store_table(store, job_tables[i]));
	return blocks <= QUICK_BLOCKS;
}

static void
count_table(Relation table, Snapshot snapshot, HTAB *tallies)
{
	TableScanDesc scan = table_beginscan(table, snapshot, 0, NULL);
	TupleDesc columns = RelationGetDescr(table);
	QueueStats *tally = NULL;
	HeapTuple row;

	while ((row = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		char queue[QUEUE_NAME_SIZE];
		bool no_queue;
		bool no_state;
		Datum name = heap_getattr(row, COL_QUEUE + 1, columns, &no_queue);
		Datum state = heap_getattr(row, COL_STATE + 1, columns, &no_state);
		int depth = depth_index((JobState) DatumGetChar(state));

		CHECK_FOR_INTERRUPTS();
		if (no_queue || no_state || depth < 0)
			continue;
		text_to_cstring_buffer((text *) DatumGetPointer(name), queue,
							   sizeof(queue));
		if (tally == NULL || strcmp(tally->queue, queue) != 0)
		{
			bool found;

			tally = hash_search(tallies, queue, HASH_ENTER, &found);
			if (!found)
				memset((char *) tally + QUEUE_NAME_SIZE, 0,
					   sizeof(QueueStats) - QUEUE_NAME_SIZE);
		}
		tally->depths[depth]++;
	}
	table_endscan(scan);
}

/* Unregisters the snapshot. */
static QueueStats *
count_tables(Store *store, Snapshot snapshot, int *count)
{
	HASHCTL control = {.keysize = QUEUE_NAME_SIZE,
					   .entrysize = sizeof(QueueStats),
					   .hcxt = CurrentMemoryContext};
	HTAB *tallies = hash_create("errand census", 64, &control,
								HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
	HASH_SEQ_STATUS scan;
	QueueStats *tally;
	QueueStats *all;

	/* Our own writes have not committed. */
	snapshot->curcid = FirstCommandId;
	for (size_t i = 0; i < lengthof(job_tables); i++)
		count_table(store_table(store, job_tables[i]), snapshot, tallies);
	UnregisterSnapshot(snapshot);

	all = palloc_extended(hash_get_num_entries(tallies) * sizeof(QueueStats),
						  MCXT_ALLOC_HUGE);
	*count = 0;
	hash_seq_init(&scan, tallies);
	while ((tally = hash_seq_search(&scan)) != NULL)
		all[(*count)++] = *tally;
	hash_destroy(tallies);
	return all;
}

static void
abandon_census(int code, Datum arg)
{
	board_end_census(NULL, 0);
}

QueueStats *
recount_jobs(Store *store, int *count)
{
	bool can_last = recount_can_last();
	Snapshot snapshot;
	QueueStats *volatile tallies = NULL;

	/* No snapshot looks past a TRUNCATE of our own, which may roll back. */
	for (size_t i = 0; i < lengthof(job_tables); i++)
	{
		if (CheckRelationLockedByMe(store_table(store, job_tables[i]),
									AccessExclusiveLock, false))
			can_last = false;
	}
	if (!can_last || (snapshot = board_begin_census()) == NULL)
		return count_tables(store, RegisterSnapshot(GetLatestSnapshot()),
							count);

	PG_ENSURE_ERROR_CLEANUP(abandon_census, 0);
	{
		tallies = count_tables(store, snapshot, count);
	}
	PG_END_ENSURE_ERROR_CLEANUP(abandon_census, 0);
	board_end_census(tallies, *count);
	return tallies;
}
