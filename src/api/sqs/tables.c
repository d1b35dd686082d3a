/*-------------------------------------------------------------------------
 *
 * tables.c
 *	  Finding the rows of the endpoint's own tables that every request needs.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "api/sqs/tables.h"
#include "store/store.h"

bool
table_find_key(const char *access_key_id, char **secret, Oid *role)
{
	Datum key = CStringGetTextDatum(access_key_id);
	Store store;
	Row row;
	bool found;

	store_open(&store, NULL);
	found = row_find(&store, INDEX_SQS_KEY, 1, &key, &row);
	if (found)
	{
		*secret = TextDatumGetCString(row.values[SQS_KEY_SECRET]);
		*role = DatumGetObjectId(row.values[SQS_KEY_ROLE]);
	}
	store_close(&store);
	return found;
}

Jsonb *
table_find_attributes(const char *queue)
{
	Datum key = CStringGetTextDatum(queue);
	Jsonb *attributes = NULL;
	Store store;
	Row row;

	store_open(&store, NULL);
	if (row_find(&store, INDEX_SQS_QUEUE, 1, &key, &row))
		attributes = DatumGetJsonbP(row.values[SQS_QUEUE_ATTRIBUTES]);
	store_close(&store);
	return attributes;
}
