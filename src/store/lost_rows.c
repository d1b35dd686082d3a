/*
 * lost_rows.c
 *	  Finding rows that a search would miss, for errand.verify().
 */
#include "postgres.h"

#include "access/tableam.h"
#include "catalog/index.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "compat.h"
#include "store/entries.h"
#include "store/lost_rows.h"
#include "store/scan.h"
#include "utils/snapmgr.h"
#include "utils/tuplesort.h"

/*
 * Scans each of the queue's dead ranges for rows that the active snapshot sees.
 * Such a row was committed, and so cut out, before we read the ranges.
 */
List *
rows_in_dead_ranges(Store *store, IndexId index, const char *queue)
{
	List *rows = NIL;
	RangeSet dead;
	QueueScan scan;

	scan_begin(&scan, store, index, queue, POSITION_MIN);
	dead = scan.survey.known;
	scan_end(&scan);

	for (int i = 0; i < dead.count; i++)
	{
		scan_begin(&scan, store, index, queue, dead.ranges[i].from);

		/* This scan must neither skip the known ranges nor publish any. */
		survey_end(&scan.survey);
		scan.survey.token = 0;
		scan.survey.known.count = 0;
		scan.to = dead.ranges[i].to;
		scan.snapshot = GetActiveSnapshot();
		while (scan_next(&scan))
		{
			if (scan.verdict != ROW_LIVE || !scan.visible)
				continue;
			rows = lappend(rows, palloc(sizeof(Row)));
			scan_row(&scan, llast(rows));
		}
		scan_end(&scan);
	}
	return rows;
}

/* The TIDs of the visible rows that the index's live entries lead to. */
static Tuplesortstate *
sort_indexed_tids(Store *store, IndexId index)
{
	Tuplesortstate *sort =
		tuplesort_begin_datum(INT8OID, Int8LessOperator, InvalidOid, false,
							  maintenance_work_mem, NULL, TUPLESORT_NONE);
	Lookup lookup;

	lookup_begin(&lookup, store, index, GetActiveSnapshot(), 0, NULL);
	while (lookup_next(&lookup, NULL))
		tuplesort_putdatum(
			sort, Int64GetDatum(itemptr_encode(&lookup.slot->tts_tid)), false);
	lookup_end(&lookup);
	tuplesort_performsort(sort);
	return sort;
}

/*
 * Finds the rows that the active snapshot sees and that belong in the index,
 * but whose entry is missing or has been killed.  The table is read in the
 * order of its TIDs, and merged with the sorted TIDs from the index.
 */
List *
rows_without_entry(Store *store, IndexId index)
{
	Relation table = store_table(store, index_definitions[index].table);
	Tuplesortstate *sort = sort_indexed_tids(store, index);
	TableScanDesc scan =
		table_beginscan_strat(table, GetActiveSnapshot(), 0, NULL, true, false);
	int64 indexed = -1;
	List *rows = NIL;
	HeapTuple tuple;

	while ((tuple = heap_getnext(scan, ForwardScanDirection)))
	{
		int64 tid = itemptr_encode(&tuple->t_self);
		Datum next;
		bool isnull;
		Row row;

		CHECK_FOR_INTERRUPTS();
		while (indexed < tid)
			indexed = next_sorted_datum(sort, &next, &isnull)
						  ? DatumGetInt64(next)
						  : PG_INT64_MAX;
		if (indexed == tid)
			continue;

		heap_deform_tuple(tuple, RelationGetDescr(table), row.values,
						  row.nulls);
		if (index_holds(&index_definitions[index], &row))
		{
			rows = lappend(rows, palloc(sizeof(Row)));
			row_from_tuple(llast(rows), index_definitions[index].table, table,
						   tuple);
		}
	}
	table_endscan(scan);
	tuplesort_end(sort);
	return rows;
}
