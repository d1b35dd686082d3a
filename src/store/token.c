/*-------------------------------------------------------------------------
 *
 * token.c
 *	  The table of bearer tokens.
 *
 * A token is 192 random bits, so a plain hash of it cannot be searched, and
 * the time that a lookup of the hash takes says nothing about the token.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "store/catalog.h"
#include "store/spi.h"
#include "store/token.h"

enum
{
	TOKEN_HASH,
	TOKEN_ROLE,
	TOKEN_NAME,
	TOKEN_COLUMNS_READ
};

static Oid watched_table;
static bool invalidated;

static void
on_invalidation(Datum unused, Oid table)
{
	invalidated |= table == watched_table || !OidIsValid(table);
}

bool
token_may_have_ended(void)
{
	bool result = invalidated;

	invalidated = false;
	return result;
}

static Oid
find_relation(const char *name)
{
	return get_relname_relid(name,
							 get_rel_namespace(catalog_table(TABLE_QUEUE)));
}

static Datum
token_hash(const char *token)
{
	return DirectFunctionCall1(sha256_bytea, CStringGetTextDatum(token));
}

char *
token_create(const char *name, Oid role)
{
	char random[TOKEN_RANDOM_BYTES];
	char *token = palloc0(TOKEN_LENGTH + 1);
	Oid types[] = {BYTEAOID, REGROLEOID, TEXTOID};
	Datum values[lengthof(types)];
	SpiSession session;
	uint64 inserted;

	if (!pg_strong_random(random, sizeof(random)))
		ereport(ERROR, (errcode(ERRCODE_INTERNAL_ERROR),
						errmsg("could not generate a random token")));
	strlcpy(token, TOKEN_PREFIX, TOKEN_LENGTH);
	hex_encode(random, sizeof(random), token + strlen(TOKEN_PREFIX));

	values[TOKEN_HASH] = token_hash(token);
	values[TOKEN_ROLE] = ObjectIdGetDatum(role);
	values[TOKEN_NAME] = CStringGetTextDatum(name);

	spi_begin(&session, "create_token");
	inserted = spi_run("INSERT INTO errand._token VALUES ($1, $2, $3, now()) "
					   "ON CONFLICT (name) DO NOTHING",
					   lengthof(types), types, values, NULL);
	spi_end(&session);
	return inserted > 0 ? token : NULL;
}

bool
token_drop(const char *name)
{
	Oid type = TEXTOID;
	Datum value = CStringGetTextDatum(name);
	SpiSession session;
	uint64 deleted;

	spi_begin(&session, "drop_token");
	deleted = spi_run("DELETE FROM errand._token WHERE name = $1", 1, &type,
					  &value, NULL);
	spi_end(&session);

	/* Sent at commit, to the HTTP workers that have polls parked with it. */
	if (deleted > 0)
		CacheInvalidateRelcacheByRelid(find_relation("_token"));
	return deleted > 0;
}

static bool
has_expected_columns(TupleDesc columns)
{
	static const Oid types[] = {BYTEAOID, REGROLEOID, TEXTOID};

	for (int i = 0; i < TOKEN_COLUMNS_READ; i++)
	{
		if (i >= columns->natts ||
			TupleDescAttr(columns, i)->atttypid != types[i] ||
			!TupleDescAttr(columns, i)->attnotnull)
			return false;
	}
	return true;
}

Oid
token_find(const char *token, char **name)
{
	Oid role = InvalidOid;
	Oid index;
	Relation table;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	catalog_require();
	table = try_table_open(find_relation("_token"), AccessShareLock);
	if (table == NULL || !has_expected_columns(RelationGetDescr(table)))
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("table \"errand._token\" is missing or has been altered")));

	if (!OidIsValid(watched_table))
	{
		CacheRegisterRelcacheCallback(on_invalidation, 0);

		/* A drop that this snapshot misses may have been announced already. */
		invalidated = true;
	}
	watched_table = RelationGetRelid(table);

	index = find_relation("_token_hash");
	ScanKeyInit(&key, TOKEN_HASH + 1, BTEqualStrategyNumber, F_BYTEAEQ,
				token_hash(token));
	scan = systable_beginscan(table, index, OidIsValid(index),
							  GetActiveSnapshot(), 1, &key);
	tuple = systable_getnext(scan);
	if (tuple != NULL)
	{
		TupleDesc columns = RelationGetDescr(table);
		bool null;

		role = DatumGetObjectId(
			heap_getattr(tuple, TOKEN_ROLE + 1, columns, &null));
		*name = TextDatumGetCString(
			heap_getattr(tuple, TOKEN_NAME + 1, columns, &null));
	}
	systable_endscan(scan);
	table_close(table, AccessShareLock);
	return role;
}
