/*
 * hmac.c
 *	  Signing bytes with a key.
 */
#include "postgres.h"

#include "common/hmac.h"

#include "util/hmac.h"

void
hmac_sha256(Bytes key, Bytes bytes, uint8 result[PG_SHA256_DIGEST_LENGTH])
{
	pg_hmac_ctx *hmac = pg_hmac_create(PG_SHA256);

	if (pg_hmac_init(hmac, (const uint8 *) key.data, key.length) < 0 ||
		pg_hmac_update(hmac, (const uint8 *) bytes.data, bytes.length) < 0 ||
		pg_hmac_final(hmac, result, PG_SHA256_DIGEST_LENGTH) < 0)
		elog(ERROR, "could not compute an HMAC: %s", pg_hmac_error(hmac));
	pg_hmac_free(hmac);
}
