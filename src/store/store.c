/*
 * store.c
 *	  Opening and closing the relations that one operation uses.
 */
#include "postgres.h"

#include "access/table.h"
#include "commands/sequence.h"
#include "compat.h"
#include "storage/bufmgr.h"
#include "storage/smgr.h"
#include "store/entries.h"
#include "store/external_writes.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

/* More than one step of the scheduler adds. */
#define TAIL_BLOCKS 512

void
store_open(Store *store, const char *writer)
{
	catalog_require();
	if (writer)
		check_writable(writer);
	external_writes_settle();

	memset(store, 0, sizeof(*store));
	store->now = GetCurrentTimestamp();
	store->lockmode = writer ? RowExclusiveLock : AccessShareLock;
	store->context = CurrentMemoryContext;
}

/* Only a table that was written stays locked, so a sleeper holds nothing. */
void
store_close(Store *store)
{
	for (int i = 0; i < NUM_INDEXES; i++)
		if (store->indexes[i])
			index_close(store->indexes[i],
						store->keep_lock[index_definitions[i].table]
							? NoLock
							: store->lockmode);
	for (int i = 0; i < NUM_TABLES; i++)
		if (store->tables[i])
			table_close(store->tables[i],
						store->keep_lock[i] ? NoLock : store->lockmode);
}

Relation
store_table(Store *store, TableId table)
{
	Relation rel = store->tables[table];

	if (rel)
		return rel;
	rel = try_table_open(catalog_table(table), store->lockmode);
	if (rel == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("extension \"errand\" was dropped"));
	catalog_inspect(table, rel);
	store->tables[table] = rel;
	return rel;
}

Relation
store_index(Store *store, IndexId index)
{
	if (store->ndeferred > 0 && index_definitions[index].table == TABLE_ACTIVE)
		entries_catch_up(store);
	if (store->indexes[index] == NULL)
	{
		store_table(store, index_definitions[index].table);
		store->indexes[index] =
			index_open(catalog_index(index), store->lockmode);
	}
	return store->indexes[index];
}

static void
write_back_tail(Relation rel)
{
	BlockNumber size = RelationGetNumberOfBlocks(rel);
	BlockNumber count = Min(size, TAIL_BLOCKS);

	smgrwriteback(RelationGetSmgr(rel), MAIN_FORKNUM, size - count, count);
}

/*
 * Has the kernel start writing the pages that the open table and its indexes
 * have just gained.  Left to pile up, they would all go to the disk at once,
 * and every commit would wait behind them.
 */
void
store_write_back(Store *store, TableId table)
{
	if (store->tables[table] == NULL || bypasses_kernel_cache())
		return;
	write_back_tail(store->tables[table]);
	for (int i = 0; i < NUM_INDEXES; i++)
		if (store->indexes[i] && index_definitions[i].table == table)
			write_back_tail(store->indexes[i]);
}

/* A job's id, or its turn in a line. */
int64
store_next_id(void)
{
	return nextval_internal(catalog_sequence(), false);
}
