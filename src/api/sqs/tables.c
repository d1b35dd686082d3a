/*-------------------------------------------------------------------------
 *
 * tables.c
 *	  Finding the rows of the endpoint's own tables that every request needs.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "api/sqs/tables.h"
#include "store/keyed_table.h"

static const KeyedTable key_table = {
	"_sqs_key", "_sqs_key_pkey", 3, {TEXTOID, TEXTOID, REGROLEOID}};
static const KeyedTable queue_table = {
	"_sqs_queue", "_sqs_queue_pkey", 2, {TEXTOID, JSONBOID}};

static bool
find_newest(const KeyedTable *table, const char *key, Datum *values)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	bool found =
		keyed_table_find(table, CStringGetTextDatum(key), snapshot, values);

	UnregisterSnapshot(snapshot);
	return found;
}

bool
table_find_key(const char *access_key_id, char **secret, Oid *role)
{
	Datum values[MAX_KEYED_COLUMNS];

	if (!find_newest(&key_table, access_key_id, values))
		return false;
	*secret = TextDatumGetCString(values[1]);
	*role = DatumGetObjectId(values[2]);
	return true;
}

Jsonb *
table_find_attributes(const char *queue)
{
	Datum values[MAX_KEYED_COLUMNS];

	return find_newest(&queue_table, queue, values) ? DatumGetJsonbP(values[1])
													: NULL;
}
