/*-------------------------------------------------------------------------
 *
 * forget.c
 *	  Ending a queue's idempotency keys early.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "queue/access.h"
#include "queue/forget.h"

void
queue_forget_keys(const char *queue)
{
	Datum name = CStringGetTextDatum(queue);
	Snapshot snapshot;
	Lookup lookup;
	Store store;
	Row row;

	store_open(&store, "purge_queue()");
	access_check(&store, queue, ACCESS_ADMIN);
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	lookup_begin(&lookup, &store, INDEX_KEY, snapshot, 1, &name);
	while (lookup_next(&lookup, &row))
	{
		if (!row.nulls[KEY_HELD_UNTIL] &&
			row_lock(&store, TABLE_KEY, &row.tid, LockTupleExclusive,
					 LockWaitBlock))
			row_delete(&store, TABLE_KEY, &row.tid, true);
	}
	lookup_end(&lookup);
	UnregisterSnapshot(snapshot);
	store_close(&store);
}
