/*-------------------------------------------------------------------------
 *
 * tables.c
 *	  The endpoint's own tables.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "api/sqs/tables.h"
#include "store/catalog.h"
#include "store/spi.h"

/* A table whose primary key is its first column, and the columns we read. */
typedef struct Layout
{
	const char *table;
	const char *index;
	int ncolumns;
	Oid types[3];
} Layout;

static const Layout key_layout = {
	"_sqs_key", "_sqs_key_pkey", 3, {TEXTOID, TEXTOID, REGROLEOID}};
static const Layout queue_layout = {
	"_sqs_queue", "_sqs_queue_pkey", 2, {TEXTOID, JSONBOID}};

static void
expect_layout(const Layout *layout, bool as_expected)
{
	if (!as_expected)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table errand.%s is not as the library expects it",
					   layout->table));
}

/* The values are detoasted copies. */
static bool
find_row(const Layout *layout, const char *key, Datum *values)
{
	Oid schema, table, index;
	Relation rel;
	Snapshot snapshot;
	ScanKeyData scan_key;
	SysScanDesc scan;
	HeapTuple tuple;

	catalog_require();
	schema = get_rel_namespace(catalog_table(TABLE_QUEUE));
	table = get_relname_relid(layout->table, schema);
	expect_layout(layout, OidIsValid(table));
	rel = table_open(table, AccessShareLock);
	index = get_relname_relid(layout->index, schema);
	expect_layout(layout,
				  OidIsValid(index) && rel->rd_att->natts >= layout->ncolumns);
	for (int i = 0; i < layout->ncolumns; i++)
		expect_layout(layout, TupleDescAttr(rel->rd_att, i)->atttypid ==
								  layout->types[i]);

	ScanKeyInit(&scan_key, 1, BTEqualStrategyNumber, F_TEXTEQ,
				CStringGetTextDatum(key));
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	scan = systable_beginscan(rel, index, true, snapshot, 1, &scan_key);
	tuple = systable_getnext(scan);
	for (int i = 1; tuple != NULL && i < layout->ncolumns; i++)
	{
		bool null;

		values[i] = heap_getattr(tuple, i + 1, rel->rd_att, &null);
		expect_layout(layout, !null);
		if (!TupleDescAttr(rel->rd_att, i)->attbyval)
			values[i] = PointerGetDatum(PG_DETOAST_DATUM_COPY(values[i]));
	}
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(rel, AccessShareLock);
	return tuple != NULL;
}

bool
table_find_key(const char *access_key_id, char **secret, Oid *role)
{
	Datum values[3] = {0};

	if (!find_row(&key_layout, access_key_id, values))
		return false;
	*secret = TextDatumGetCString(values[1]);
	*role = DatumGetObjectId(values[2]);
	return true;
}

Jsonb *
table_find_attributes(const char *queue)
{
	Datum values[3] = {0};

	return find_row(&queue_layout, queue, values) ? DatumGetJsonbP(values[1])
												  : NULL;
}

List *
table_query_array(const char *writer, const char *sql, const char **args,
				  int nargs)
{
	MemoryContext context = CurrentMemoryContext;
	Oid *types = palloc(nargs * sizeof(Oid));
	Datum *values = palloc(nargs * sizeof(Datum));
	char *nulls = palloc(nargs);
	List *rows = NIL;
	SpiSession session;
	uint64 count;

	for (int i = 0; i < nargs; i++)
	{
		types[i] = TEXTOID;
		values[i] = args[i] == NULL ? 0 : CStringGetTextDatum(args[i]);
		nulls[i] = args[i] == NULL ? 'n' : ' ';
	}
	spi_begin(&session, writer);
	count = spi_run(sql, nargs, types, values, nulls);
	MemoryContextSwitchTo(context);
	for (uint64 i = 0; SPI_tuptable != NULL && i < count; i++)
	{
		TupleDesc columns = SPI_tuptable->tupdesc;
		char **row = palloc(columns->natts * sizeof(char *));

		for (int column = 0; column < columns->natts; column++)
			row[column] =
				SPI_getvalue(SPI_tuptable->vals[i], columns, column + 1);
		rows = lappend(rows, row);
	}
	spi_end(&session);
	return rows;
}
