/*
 * write.c
 *	  Inserting, updating, deleting and locking rows, with their indexes.
 *
 * This does what the executor would, less triggers, constraints and defaults.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "compat.h"
#include "storage/bufmgr.h"
#include "store/entries.h"

void
row_clear(Row *row)
{
	memset(row->nulls, true, sizeof(row->nulls));
	row->locked = false;
}

static bool
succeeded(Store *store, TableId table, TM_Result result)
{
	store->keep_lock[table] |= result == TM_Ok;
	return result == TM_Ok;
}

static HeapTuple
form_tuple(Relation rel, TableId table, Row *row)
{
	int n = RelationGetNumberOfAttributes(rel);

	while (row->nulls[n - 1])
		n--;
	return heap_form_tuple(catalog_leading_columns(table, rel, n), row->values,
						   row->nulls);
}

/* One WAL record for each page, not for each row. */
static void
insert_many(Relation rel, TableId table, Row *rows, int count, CommandId cid)
{
	TupleTableSlot **slots = palloc(count * sizeof(TupleTableSlot *));
	TupleDesc desc = catalog_leading_columns(table, rel, 1);

	/* The slots only carry the tuples, so their descriptor is immaterial. */
	for (int i = 0; i < count; i++)
	{
		slots[i] = MakeSingleTupleTableSlot(desc, &TTSOpsHeapTuple);
		ExecStoreHeapTuple(form_tuple(rel, table, &rows[i]), slots[i], true);
	}
	heap_multi_insert(rel, slots, count, cid, 0, NULL);
	for (int i = 0; i < count; i++)
	{
		rows[i].tid = slots[i]->tts_tid;
		ExecDropSingleTupleTableSlot(slots[i]);
	}
	pfree(slots);
}

void
rows_insert(Store *store, TableId table, Row *rows, int count)
{
	Relation rel = store_table(store, table);
	CommandId cid = GetCurrentCommandId(true);

	if (count == 1)
	{
		HeapTuple tuple = form_tuple(rel, table, rows);

		heap_insert(rel, tuple, cid, 0, NULL);
		rows->tid = tuple->t_self;
		heap_freetuple(tuple);
	}
	else
		insert_many(rel, table, rows, count, cid);
	store->keep_lock[table] = true;
	entries_for_inserts(store, table, rows, count);
	CommandCounterIncrement();
}

bool
row_lock(Store *store, TableId table, ItemPointer tid, LockTupleMode mode,
		 LockWaitPolicy wait)
{
	Relation rel = store_table(store, table);
	HeapTupleData tuple = {.t_self = *tid};
	TM_FailureData failure;
	Buffer buffer;
	TM_Result result = heap_lock_tuple(rel, &tuple, GetCurrentCommandId(true),
									   mode, wait, false, &buffer, &failure);

	ReleaseBuffer(buffer);
	return succeeded(store, table, result);
}

/*
 * Locking a row first would cost a WAL record, so a write is tried without.
 * That fails on any lock, even our own: only then is the lock taken, after
 * which the write has nobody to wait for.
 */
static bool
lock_after(TM_Result result, Store *store, TableId table, ItemPointer tid)
{
	return result == TM_BeingModified &&
		   row_lock(store, table, tid, LockTupleExclusive, LockWaitSkip);
}

/* Replaces the row at row->tid, and sets that to the new version. */
bool
row_update(Store *store, TableId table, Row *row)
{
	Relation rel = store_table(store, table);
	HeapTuple tuple = form_tuple(rel, table, row);
	CommandId cid = GetCurrentCommandId(true);
	bool summarize;
	TM_Result result =
		try_heap_update(rel, &row->tid, tuple, cid, row->locked, &summarize);

	if (lock_after(result, store, table, &row->tid))
		result = try_heap_update(rel, &row->tid, tuple, cid, true, &summarize);
	if (result == TM_Ok)
	{
		row->tid = tuple->t_self;
		if (!HeapTupleIsHeapOnly(tuple))
			entries_for_update(store, table, row);
		else if (summarize)
			entries_for_summaries(store, table, row);
		CommandCounterIncrement();
	}
	heap_freetuple(tuple);
	return succeeded(store, table, result);
}

bool
row_delete(Store *store, TableId table, ItemPointer tid, LockWaitPolicy wait)
{
	Relation rel = store_table(store, table);
	CommandId cid = GetCurrentCommandId(true);
	TM_FailureData failure;
	TM_Result result = heap_delete(rel, tid, cid, InvalidSnapshot,
								   wait == LockWaitBlock, &failure, false);

	if (lock_after(result, store, table, tid))
		result =
			heap_delete(rel, tid, cid, InvalidSnapshot, true, &failure, false);
	CommandCounterIncrement();
	return succeeded(store, table, result);
}
