/*
 * keyed_table.c
 *	  Finding one row of a small table by its key, without SQL.
 *
 * Every HTTP request looks up its credentials, and an index scan costs far
 * less than starting the executor, even with a kept plan.  The price is that
 * the column types must be checked here, as the planner would have done.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "catalog/pg_type.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "store/catalog.h"
#include "store/keyed_table.h"

static Oid
find_relation(const char *name)
{
	return get_relname_relid(name,
							 get_rel_namespace(catalog_table(TABLE_QUEUE)));
}

Oid
keyed_table_oid(const KeyedTable *table)
{
	catalog_require();
	return find_relation(table->name);
}

static void
report_altered(const KeyedTable *table)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("table \"errand.%s\" is missing or has been altered",
				   table->name));
}

static bool
has_expected_columns(const KeyedTable *table, TupleDesc columns)
{
	for (int i = 0; i < table->ncolumns; i++)
	{
		if (i >= columns->natts ||
			!layout_type_matches(TupleDescAttr(columns, i)->atttypid,
								 table->types[i]))
			return false;
	}
	return true;
}

static void
copy_values(const KeyedTable *table, HeapTuple tuple, TupleDesc columns,
			Datum *values)
{
	for (int i = 0; i < table->ncolumns; i++)
	{
		bool null;

		values[i] = heap_getattr(tuple, i + 1, columns, &null);
		if (null)
			report_altered(table);
		if (!TupleDescAttr(columns, i)->attbyval)
			values[i] = PointerGetDatum(PG_DETOAST_DATUM_COPY(values[i]));
	}
}

bool
keyed_table_find(const KeyedTable *table, Datum key, Snapshot snapshot,
				 Datum *values)
{
	Relation rel = try_table_open(keyed_table_oid(table), AccessShareLock);
	Oid index = find_relation(table->index);
	ScanKeyData scan_key;
	SysScanDesc scan;
	HeapTuple tuple;

	Assert(table->types[0] == TEXTOID || table->types[0] == BYTEAOID);
	if (rel == NULL || !has_expected_columns(table, RelationGetDescr(rel)))
		report_altered(table);

	ScanKeyInit(&scan_key, 1, BTEqualStrategyNumber,
				table->types[0] == TEXTOID ? F_TEXTEQ : F_BYTEAEQ, key);
	scan = systable_beginscan(rel, index, OidIsValid(index), snapshot, 1,
							  &scan_key);
	tuple = systable_getnext(scan);
	if (tuple != NULL)
		copy_values(table, tuple, RelationGetDescr(rel), values);
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return tuple != NULL;
}
