/*
 * store.c
 *	  Opening and closing the relations that one operation uses.
 */
#include "postgres.h"

#include "access/table.h"
#include "compat.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "storage/smgr.h"
#include "store/external_writes.h"
#include "store/triggers.h"
#include "util/lock_wait.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* More than one step of the scheduler adds. */
#define TAIL_BLOCKS 512

void
store_open(Store *store, const char *writer)
{
	/* It keeps vacuum from the TOAST data of the rows that we read. */
	Assert(ActiveSnapshotSet());

	catalog_require();
	if (writer)
		check_writable(writer);
	external_writes_settle();

	memset(store, 0, sizeof(*store));
	store->now = GetCurrentTimestamp();
	store->lockmode = writer ? RowExclusiveLock : AccessShareLock;
	store->context = CurrentMemoryContext;
}

/*
 * Fires the triggers for what was written, and closes the relations.  A writer
 * must have ended its scans and released its key locks.
 *
 * A table stays locked only if a row of it was written or locked, so that a
 * consumer that goes on to sleep blocks no DDL.  Therefore detoast what was
 * only read before calling this.
 */
void
store_close(Store *store)
{
	Assert(store->key_locks == 0);
	if (unlikely(store->changes != NIL))
		triggers_fire(store);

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

static void
open_table(Store *store, TableId table, LOCKMODE lockmode)
{
	Relation rel = try_table_open(catalog_table(table), lockmode);

	if (rel == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("extension \"errand\" was dropped"));
	store->additions[table] = catalog_inspect(table, rel);
	store->tables[table] = rel;
}

/* Opens and locks the table, and checks its layout, on first use. */
Relation
store_table(Store *store, TableId table)
{
	if (store->tables[table] == NULL)
	{
		Assert(store->key_locks == 0);
		open_table(store, table, store->lockmode);
	}
	return store->tables[table];
}

void
store_open_tables(Store *store, TableSet tables)
{
	for (int i = 0; i < NUM_TABLES; i++)
		if (tables & TABLE_BIT(i))
			store_table(store, i);
}

/* The same, but it returns false rather than wait for one of them. */
bool
store_try_tables(Store *store, TableSet tables)
{
	for (int i = 0; i < NUM_TABLES; i++)
	{
		if (!(tables & TABLE_BIT(i)) || store->tables[i])
			continue;
		if (!ConditionalLockRelationOid(catalog_table(i), store->lockmode))
			return false;
		open_table(store, i, NoLock);
	}
	return true;
}

/* Opens the index, and its table, on first use. */
Relation
store_index(Store *store, IndexId index)
{
	if (store->indexes[index] == NULL)
	{
		store_table(store, index_definitions[index].table);
		store->indexes[index] =
			index_open(catalog_index(index), store->lockmode);
	}
	return store->indexes[index];
}

static char *
relation_locked_by(Oid relation)
{
	LockWait wait = {.mode = AccessShareLock};

	if (ConditionalLockRelationOid(relation, wait.mode))
	{
		UnlockRelationOid(relation, wait.mode);
		return NULL;
	}
	SET_LOCKTAG_RELATION(wait.tag, MyDatabaseId, relation);
	return lock_wait_describe(&wait, MyProcPid);
}

/*
 * The lock that a reader of the table or its indexes would wait for, or NULL.
 * This is for reports on errand's health, which are needed most just then.
 */
char *
store_locked_by(TableId table)
{
	char *lock = relation_locked_by(catalog_table(table));

	for (int i = 0; i < NUM_INDEXES && lock == NULL; i++)
		if (index_definitions[i].table == table)
			lock = relation_locked_by(catalog_index(i));
	return lock;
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
