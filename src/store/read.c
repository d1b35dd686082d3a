/*
 * read.c
 *	  Finding rows by key.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relscan.h"
#include "access/tableam.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "compat.h"
#include "storage/bufmgr.h"
#include "storage/smgr.h"
#include "store/store.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

void
row_from_tuple(Row *row, Relation rel, HeapTuple tuple)
{
	heap_deform_tuple(heap_copytuple(tuple), RelationGetDescr(rel), row->values,
					  row->nulls);
	row->tid = tuple->t_self;
	row->locked = false;
	row->xmin = HeapTupleHeaderGetXmin(tuple->t_data);
}

static RegProcedure
equality_for(Oid type)
{
	switch (type)
	{
		case INT8OID:
			return F_INT8EQ;
		case TEXTOID:
			return F_TEXTEQ;
		case BOOLOID:
			return F_BOOLEQ;
		default:
			return F_OIDEQ;
	}
}

void
lookup_begin(Lookup *lookup, Store *store, IndexId id, Snapshot snapshot,
			 int nkeys, const Datum *keys)
{
	Relation index = store_index(store, id);
	Relation table = store_table(store, index_definitions[id].table);
	ScanKeyData scankeys[MAX_INDEX_COLUMNS];

	for (int i = 0; i < nkeys; i++)
		ScanKeyInit(&scankeys[i], (AttrNumber) (i + 1), BTEqualStrategyNumber,
					equality_for(index->rd_opcintype[i]), keys[i]);
	lookup->scan = begin_index_scan(table, index, snapshot, nkeys);
	lookup->slot = NULL;
	lookup->context = CurrentMemoryContext;
	index_rescan(lookup->scan, scankeys, nkeys, NULL, 0);
}

/* Sets lookup->slot once the index has any entry, visible or not. */
static bool
advance(Lookup *lookup)
{
	IndexScanDesc scan = lookup->scan;

	while (index_getnext_tid(scan, ForwardScanDirection))
	{
		CHECK_FOR_INTERRUPTS();
		if (lookup->slot == NULL)
			lookup->slot = table_slot_create(scan->heapRelation, NULL);
		if (index_fetch_heap(scan, lookup->slot))
		{
			/* One version of a row is enough, whatever the snapshot. */
			scan->xs_heap_continue = false;
			return true;
		}
	}
	return false;
}

bool
lookup_next(Lookup *lookup, Row *row)
{
	MemoryContext old = MemoryContextSwitchTo(lookup->context);
	bool found = advance(lookup);

	MemoryContextSwitchTo(old);
	if (found)
		row_from_tuple(row, lookup->scan->heapRelation,
					   ExecFetchSlotHeapTuple(lookup->slot, false, NULL));
	return found;
}

void
lookup_end(Lookup *lookup)
{
	if (lookup->slot)
		ExecDropSingleTupleTableSlot(lookup->slot);
	index_endscan(lookup->scan);
}

bool
row_find_in(Store *store, IndexId index, Snapshot snapshot, int nkeys,
			const Datum *keys, Row *row)
{
	Lookup lookup;
	bool found;

	lookup_begin(&lookup, store, index, snapshot, nkeys, keys);
	found = lookup_next(&lookup, row);
	lookup_end(&lookup);
	return found;
}

/*
 * Finds the newest committed row, or our own.  SnapshotSelf takes no
 * predicate locks, but misses a row whose update commits during the scan, so
 * a miss among dead entries is confirmed with a snapshot.
 */
bool
row_find(Store *store, IndexId index, int nkeys, const Datum *keys, Row *row)
{
	Lookup lookup;
	Snapshot latest;
	bool found;
	bool sure;

	lookup_begin(&lookup, store, index, SnapshotSelf, nkeys, keys);
	found = lookup_next(&lookup, row);
	sure = found || lookup.slot == NULL;
	lookup_end(&lookup);
	if (sure)
		return found;

	latest = RegisterSnapshot(GetLatestSnapshot());
	found = row_find_in(store, index, latest, nkeys, keys, row);
	UnregisterSnapshot(latest);
	return found;
}

/* The size last seen spares a system call: a truncation would have reset it. */
static bool
has_block(Relation rel, BlockNumber block)
{
	BlockNumber seen = RelationGetSmgr(rel)->smgr_cached_nblocks[MAIN_FORKNUM];

	return (seen != InvalidBlockNumber && block < seen) ||
		   block < RelationGetNumberOfBlocks(rel);
}

/* The current row at a place that is only a guess, if there is one. */
bool
row_fetch(Store *store, TableId table, ItemPointer tid, Row *row)
{
	Relation rel = store_table(store, table);
	HeapTupleData tuple = {.t_self = *tid};
	Buffer buffer;

	if (!ItemPointerIsValid(tid) ||
		!has_block(rel, ItemPointerGetBlockNumber(tid)) ||
		!heap_fetch(rel, SnapshotSelf, &tuple, &buffer, false))
		return false;
	row_from_tuple(row, rel, &tuple);
	ReleaseBuffer(buffer);
	return true;
}

/*
 * The least queue name in the index that is after the given one, or NULL.
 * With SnapshotAny, dead entries count and the table is not read.
 */
char *
index_next_queue(Store *store, IndexId id, Snapshot snapshot, const char *after)
{
	Relation index = store_index(store, id);
	Relation table = store_table(store, index_definitions[id].table);
	Lookup lookup = {begin_index_scan(table, index, snapshot, 1), NULL,
					 CurrentMemoryContext};
	char *name = NULL;
	ScanKeyData key;
	bool isnull;

	ScanKeyInit(&key, 1, BTGreaterStrategyNumber, F_TEXT_GT,
				CStringGetTextDatum(after));
	lookup.scan->xs_want_itup = true;
	index_rescan(lookup.scan, &key, 1, NULL, 0);
	if (snapshot == SnapshotAny
			? index_getnext_tid(lookup.scan, ForwardScanDirection) != NULL
			: advance(&lookup))
		name = TextDatumGetCString(index_getattr(
			lookup.scan->xs_itup, 1, lookup.scan->xs_itupdesc, &isnull));
	lookup_end(&lookup);
	return name;
}
