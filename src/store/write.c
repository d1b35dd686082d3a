/*
 * write.c
 *	  Inserting, updating, deleting and locking rows, with their indexes.
 *
 * This does what the executor would, less triggers, constraints and defaults.
 * Every entry put in an index that has spent ranges is cut out of them here.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "compat.h"
#include "executor/executor.h"
#include "shmem/spent.h"
#include "storage/bufmgr.h"
#include "store/store.h"
#include "utils/builtins.h"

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

static bool
index_holds(const IndexDefinition *index, const Row *row)
{
	switch (index->filter)
	{
		case FILTER_STATE_IS:
			return DatumGetChar(row->values[COL_STATE]) == index->state;
		case FILTER_STATE_IS_NOT:
			return DatumGetChar(row->values[COL_STATE]) != index->state;
		case FILTER_NOT_NULL:
			return !row->nulls[index->columns[index->ncolumns - 1]];
		case FILTER_NONE:
			break;
	}
	return true;
}

static IndexUniqueCheck
unique_check(Relation index)
{
	return index->rd_index->indisunique ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO;
}

/* Entries inserted in one index and not yet cut out of its spent ranges. */
typedef struct Cut
{
	Datum queue; /* 0 if there are none */
	Position from;
	Position to;
} Cut;

static void
apply_cut(IndexId index, const Cut *cut)
{
	char queue[QUEUE_NAME_SIZE];

	if (cut->queue == 0)
		return;
	text_to_cstring_buffer((text *) DatumGetPointer(cut->queue), queue,
						   sizeof(queue));
	spent_cut(index, queue, cut->from, cut->to);
}

/* New rows come in rising turns, so one cut can cover a run of them. */
static void
extend_cut(IndexId index, Cut *cut, const Datum *key, bool is_new)
{
	bool has_minor = index_definitions[index].ncolumns == 3;
	Position position = {DatumGetInt64(key[1]),
						 has_minor ? DatumGetInt64(key[2]) : 0};

	if (cut->queue == key[0] && !position_before(position, cut->from) &&
		position_before(position, cut->to))
		return;
	apply_cut(index, cut);
	cut->queue = key[0];
	cut->from = position;
	cut->to = position_after(position);
	if (is_new)
		cut->to.minor = PG_INT64_MAX;
}

static void
fill_own_index(Store *store, IndexId id, Row *rows, int count, bool is_new)
{
	const IndexDefinition *definition = &index_definitions[id];
	bool nulls[MAX_INDEX_COLUMNS] = {0};
	Cut cut = {0};

	for (Row *row = rows; row < rows + count; row++)
	{
		Datum key[MAX_INDEX_COLUMNS] = {0};
		Relation index;

		if (!index_holds(definition, row))
			continue;
		for (int i = 0; i < definition->ncolumns; i++)
			key[i] = row->values[definition->columns[i]];
		index = store_index(store, id);

		/* An update keeps its unique key.  A B-tree needs no IndexInfo. */
		index_insert(
			index, key, nulls, &row->tid, store->tables[definition->table],
			is_new ? unique_check(index) : UNIQUE_CHECK_NO, false, NULL);
		if (id < NUM_HINTED_INDEXES)
			extend_cut(id, &cut, key, is_new);
	}
	apply_cut(id, &cut);
}

/* An administrator's index, or the twin that REINDEX CONCURRENTLY builds. */
static void
fill_other_index(Relation table, Oid oid, Row *rows, int count, bool summarize)
{
	Relation index = index_open(oid, RowExclusiveLock);
	IndexInfo *info = BuildIndexInfo(index);
	EState *estate = CreateExecutorState();
	ExprContext *econtext = GetPerTupleExprContext(estate);
	ExprState *predicate = ExecPrepareQual(info->ii_Predicate, estate);
	TupleDesc desc = RelationGetDescr(table);
	TupleTableSlot *slot = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
	bool wanted =
		info->ii_ReadyForInserts && (!summarize || index_is_summarizing(index));

	econtext->ecxt_scantuple = slot;
	for (Row *row = rows; wanted && row < rows + count; row++)
	{
		Datum key[INDEX_MAX_KEYS];
		bool nulls[INDEX_MAX_KEYS];

		ExecClearTuple(slot);
		memcpy(slot->tts_values, row->values, desc->natts * sizeof(Datum));
		memcpy(slot->tts_isnull, row->nulls, desc->natts * sizeof(bool));
		ExecStoreVirtualTuple(slot);
		if (!ExecQual(predicate, econtext))
			continue;
		FormIndexDatum(info, slot, estate, key, nulls);
		index_insert(index, key, nulls, &row->tid, table, unique_check(index),
					 false, info);
	}
	index_insert_cleanup(index, info);
	ExecDropSingleTupleTableSlot(slot);
	FreeExecutorState(estate);
	index_close(index, NoLock);
}

static void
fill_other_indexes(Store *store, TableId table, Row *rows, int count,
				   bool summarize)
{
	List *others = catalog_other_indexes(table);
	ListCell *cell;

	foreach (cell, others)
		fill_other_index(store->tables[table], lfirst_oid(cell), rows, count,
						 summarize);
}

static void
fill_indexes(Store *store, TableId table, Row *rows, int count, bool is_new)
{
	for (int id = 0; id < NUM_INDEXES; id++)
		if (index_definitions[id].table == table)
			fill_own_index(store, id, rows, count, is_new);
	fill_other_indexes(store, table, rows, count, false);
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
	fill_indexes(store, table, rows, count, true);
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
			fill_indexes(store, table, row, 1, false);
		else if (summarize)
			fill_other_indexes(store, table, row, 1, true);
		CommandCounterIncrement();
	}
	heap_freetuple(tuple);
	return succeeded(store, table, result);
}

bool
row_delete(Store *store, TableId table, ItemPointer tid, bool locked)
{
	Relation rel = store_table(store, table);
	CommandId cid = GetCurrentCommandId(true);
	TM_FailureData failure;
	TM_Result result =
		heap_delete(rel, tid, cid, InvalidSnapshot, locked, &failure, false);

	if (lock_after(result, store, table, tid))
		result =
			heap_delete(rel, tid, cid, InvalidSnapshot, true, &failure, false);
	CommandCounterIncrement();
	return succeeded(store, table, result);
}
