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

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "store/spi.h"
#include "store/store.h"
#include "store/token.h"

/* Dropping a token invalidates the table's relcache entry, which we watch. */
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
	SpiParams params = {0};
	SpiRows *inserted;

	if (!pg_strong_random(random, sizeof(random)))
		ereport(ERROR, (errcode(ERRCODE_INTERNAL_ERROR),
						errmsg("could not generate a random token")));
	strlcpy(token, TOKEN_PREFIX, TOKEN_LENGTH);
	hex_encode(random, sizeof(random), token + strlen(TOKEN_PREFIX));

	spi_add(&params, BYTEAOID, token_hash(token));
	spi_add(&params, REGROLEOID, ObjectIdGetDatum(role));
	spi_add_text(&params, name);
	inserted = spi_query("create_token",
						 "INSERT INTO errand._token VALUES ($1, $2, $3, now()) "
						 "ON CONFLICT (name) DO NOTHING",
						 &params);
	return inserted->count > 0 ? token : NULL;
}

bool
token_drop(const char *name)
{
	SpiRows *deleted =
		spi_query("drop_token", "DELETE FROM errand._token WHERE name = $1",
				  spi_texts(name));

	/* Sent at commit, to the HTTP workers that have polls parked with it. */
	if (deleted->count > 0)
		CacheInvalidateRelcacheByRelid(catalog_table(TABLE_TOKEN));
	return deleted->count > 0;
}

Oid
token_find(const char *token, char **name)
{
	static bool watching;
	Datum hash = token_hash(token);
	Oid role = InvalidOid;
	Store store;
	Row row;

	if (!watching)
	{
		CacheRegisterRelcacheCallback(on_invalidation, 0);
		watching = true;

		/* A drop that this snapshot misses may have been announced already. */
		invalidated = true;
	}

	store_open(&store, NULL);
	watched_table = catalog_table(TABLE_TOKEN);
	if (row_find_in(&store, INDEX_TOKEN, GetActiveSnapshot(), 1, &hash, &row))
	{
		*name = TextDatumGetCString(row.values[TOKEN_NAME]);
		role = DatumGetObjectId(row.values[TOKEN_ROLE]);
	}
	store_close(&store);
	return role;
}
