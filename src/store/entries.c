/*
 * entries.c
 *	  Index entries for the rows that are written.
 *
 * Every entry put in an index that has spent ranges is cut out of them here.
 */
#include "postgres.h"

#include "catalog/index.h"
#include "compat.h"
#include "executor/executor.h"
#include "store/dead_ranges.h"
#include "store/entries.h"
#include "store/leaf.h"
#include "utils/builtins.h"
#include "utils/datum.h"

/* Entries are made this many at a time: about half a page of them. */
#define MAX_RUN 128

/* Our own indexes hold no NULLs. */
static bool no_nulls[MAX_INDEX_COLUMNS];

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
	dead_ranges_cut(index, queue, cut->from, cut->to);
}

/* New rows come in rising turns, so one cut can cover a run of them. */
static void
extend_cut(IndexId index, Cut *cut, const Datum *key, bool is_new)
{
	bool has_minor = index_definitions[index].ncolumns == 3;
	Position position = {DatumGetInt64(key[1]),
						 has_minor ? DatumGetInt64(key[2]) : 0};

	if (cut->queue != 0 && !position_before(position, cut->from) &&
		position_before(position, cut->to) &&
		datumIsEqual(cut->queue, key[0], false, -1))
		return;
	apply_cut(index, cut);
	cut->queue = key[0];
	cut->from = position;
	cut->to = position_after(position);
	if (is_new)
		cut->to.minor = PG_INT64_MAX;
}

static void
key_of(IndexId id, const Row *row, Datum *key)
{
	for (int i = 0; i < index_definitions[id].ncolumns; i++)
		key[i] = row->values[index_definitions[id].columns[i]];
}

/* A B-tree needs no IndexInfo. */
static void
add_one(Store *store, IndexId id, Row *row, IndexUniqueCheck check)
{
	Datum key[MAX_INDEX_COLUMNS] = {0};

	key_of(id, row, key);
	index_insert(store->indexes[id], key, no_nulls, &row->tid,
				 store->tables[index_definitions[id].table], check, false,
				 NULL);
}

static void
add_many(Store *store, IndexId id, Row **rows, int count,
		 IndexUniqueCheck check)
{
	Relation index = store->indexes[id];
	Relation table = store->tables[index_definitions[id].table];
	IndexTuple entries[MAX_RUN];
	Datum key[MAX_INDEX_COLUMNS] = {0};

	for (int i = 0; i < count; i++)
	{
		key_of(id, rows[i], key);
		entries[i] = index_form_tuple(RelationGetDescr(index), key, no_nulls);
		entries[i]->t_tid = rows[i]->tid;
	}
	for (int done = 0; done < count;)
	{
		int added =
			leaf_add_run(index, table, entries + done, count - done, check);

		done += added;
		if (added == 0)
			add_one(store, id, rows[done++], check);
	}
	for (int i = 0; i < count; i++)
		pfree(entries[i]);
}

static void
add_entries(Store *store, IndexId id, Row **rows, int count, bool is_new)
{
	Relation index = store_index(store, id);

	/* An update keeps its unique key. */
	IndexUniqueCheck check = is_new ? unique_check(index) : UNIQUE_CHECK_NO;

	if (count > 1)
		add_many(store, id, rows, count, check);
	else
		add_one(store, id, rows[0], check);
}

static void
cut_entries(IndexId id, Row **rows, int count, bool is_new)
{
	Datum key[MAX_INDEX_COLUMNS] = {0};
	Cut cut = {0};

	for (int i = 0; i < count; i++)
	{
		key_of(id, rows[i], key);
		extend_cut(id, &cut, key, is_new);
	}
	apply_cut(id, &cut);
}

static void
fill_own_index(Store *store, IndexId id, Row *rows, int count, bool is_new)
{
	for (Row *row = rows; row < rows + count;)
	{
		Row *run[MAX_RUN];
		int length = 0;

		for (; row < rows + count && length < MAX_RUN; row++)
			if (index_holds(&index_definitions[id], row))
				run[length++] = row;
		if (length == 0)
			return;
		add_entries(store, id, run, length, is_new);
		if (id < NUM_HINTED_INDEXES)
			cut_entries(id, run, length, is_new);
	}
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

void
entries_for_inserts(Store *store, TableId table, Row *rows, int count)
{
	fill_indexes(store, table, rows, count, true);
}

void
entries_for_update(Store *store, TableId table, Row *row)
{
	if (table != TABLE_ACTIVE || !store->defers_entries)
	{
		fill_indexes(store, table, row, 1, false);
		return;
	}
	if (store->deferred == NULL)
		store->deferred =
			MemoryContextAlloc(store->context, MAX_RUN * sizeof(Row));
	store->deferred[store->ndeferred++] = *row;
	if (store->ndeferred == MAX_RUN)
		entries_catch_up(store);
}

/* A heap-only update needs no entries, but may widen a summary of its page. */
void
entries_for_summaries(Store *store, TableId table, Row *row)
{
	fill_other_indexes(store, table, row, 1, true);
}

/*
 * Lets updates of TABLE_ACTIVE wait for their entries, to add them together.
 * They get them when this is turned off, or before one of that table's indexes
 * is next used, and the values that were written must last until then.
 */
void
entries_defer(Store *store, bool defer)
{
	store->defers_entries = defer;
	entries_catch_up(store);
}

void
entries_catch_up(Store *store)
{
	int count = store->ndeferred;

	store->ndeferred = 0;
	if (count > 0)
		fill_indexes(store, TABLE_ACTIVE, store->deferred, count, false);
}
