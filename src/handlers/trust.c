/*
 * trust.c
 *	  Whether a handler may run as its role.
 *
 * A handler's row proves nothing: the database's owner can insert one, since
 * that is how a dump is restored.  So the role must be one that the owner could
 * SET ROLE to anyway, and this is checked again with every claim.
 *
 * That is not enough where the owner is a superuser.  The row may come from
 * someone else's dump, from an earlier owner, or from pg_write_all_data.  So a
 * role that can get a superuser's powers also needs the signature that
 * set_handler() stores.  It is an HMAC of the row and of the table's identity.
 * Its key is the random value in the cluster's control file, which physical
 * standbys share, and which neither SQL nor a dump shows.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xlog.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_control.h"
#include "common/sha2.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "compat.h"
#include "handlers/trust.h"
#include "util/hmac.h"
#include "util/secret.h"

static uint64 role_changes = 1;

/* With the queue's length, no two rows have the same text. */
static char *
text_to_sign(const Handler *handler)
{
	return psprintf("errand handler %u %u %u %zu %s%s", MyDatabaseId,
					handler_table(), handler->role, strlen(handler->queue),
					handler->queue, handler->command);
}

/* A worker checks the same row with every claim, so the last answer is kept. */
bytea *
trust_sign(const Handler *handler)
{
	static char *last_text = NULL;
	static uint8 last_digest[PG_SHA256_DIGEST_LENGTH];
	Bytes key = {GetMockAuthenticationNonce(), MOCK_AUTH_NONCE_LEN};
	bytea *signature = palloc(VARHDRSZ + PG_SHA256_DIGEST_LENGTH);
	char *text = text_to_sign(handler);

	if (last_text == NULL || strcmp(text, last_text) != 0)
	{
		if (last_text)
			pfree(last_text);
		last_text = NULL; /* in case of an error */
		hmac_sha256(key, bytes_of(text), last_digest);
		last_text = MemoryContextStrdup(TopMemoryContext, text);
	}
	SET_VARSIZE(signature, VARHDRSZ + PG_SHA256_DIGEST_LENGTH);
	memcpy(VARDATA(signature), last_digest, sizeof(last_digest));
	return signature;
}

static bool
is_signed(const Handler *handler)
{
	const bytea *expected = trust_sign(handler);

	return VARSIZE(handler->signature) == VARSIZE(expected) &&
		   secret_equal(handler->signature, expected, VARSIZE(expected));
}

/*
 * Access to the server's files or programs leads to all that a superuser has.
 * Before version 16, CREATEROLE is enough to grant oneself that access.
 */
static bool
is_powerful(Form_pg_authid role)
{
	return role->rolsuper || role->rolcreaterole ||
		   role->oid == ROLE_PG_READ_SERVER_FILES ||
		   role->oid == ROLE_PG_WRITE_SERVER_FILES ||
		   role->oid == ROLE_PG_EXECUTE_SERVER_PROGRAM;
}

/* Any membership counts, since one without SET may inherit or be granted on. */
static bool
can_become_superuser(Oid role)
{
	Relation rel = table_open(AuthIdRelationId, AccessShareLock);
	SysScanDesc scan =
		systable_beginscan(rel, InvalidOid, false, NULL, 0, NULL);
	bool can = false;
	HeapTuple tuple;

	while (!can && HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_authid other = (Form_pg_authid) GETSTRUCT(tuple);

		can = is_powerful(other) && is_member_of_role(role, other->oid);
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return can;
}

static void
count_role_change(Datum arg, int cache, uint32 hash)
{
	role_changes++;
}

/* Remembers the last answer, so that a claim need not read every role. */
static bool
is_ordinary(Oid role)
{
	static Oid checked_role = InvalidOid;
	static uint64 checked_at;
	static bool ordinary;
	uint64 started_at = role_changes;

	if (!OidIsValid(checked_role))
	{
		CacheRegisterSyscacheCallback(AUTHOID, count_role_change, 0);
		CacheRegisterSyscacheCallback(AUTHMEMROLEMEM, count_role_change, 0);
	}
	if (role != checked_role || checked_at != role_changes)
	{
		checked_role = role;
		checked_at = 0; /* in case of an error */
		ordinary = !can_become_superuser(role);
		checked_at = started_at;
	}
	return ordinary;
}

static Oid
database_owner(void)
{
	HeapTuple tuple =
		SearchSysCache1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));
	Oid owner;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for database %u", MyDatabaseId);
	owner = ((Form_pg_database) GETSTRUCT(tuple))->datdba;
	ReleaseSysCache(tuple);
	return owner;
}

char *
trust_refusal(const Handler *handler)
{
	const char *role = GetUserNameFromId(handler->role, true);
	Oid owner = database_owner();

	if (role == NULL)
		return pstrdup("its role was dropped");
	if (!member_can_set_role(owner, handler->role))
		return psprintf("the database's owner, \"%s\", cannot SET ROLE to "
						"\"%s\"",
						GetUserNameFromId(owner, false), role);
	if (!may_connect(MyDatabaseId, handler->role))
		return psprintf("role \"%s\" lacks CONNECT on the database", role);
	if (!is_ordinary(handler->role) && !is_signed(handler))
		return psprintf("role \"%s\" can get a superuser's powers, and the "
						"handler was restored or written by hand; check its "
						"command and call set_handler() again",
						role);
	return NULL;
}
