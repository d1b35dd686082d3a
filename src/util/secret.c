/*
 * secret.c
 *	  Signing with a secret, and comparing secrets.
 *
 * The server has timingsafe_bcmp(), but before version 18 only in late minor
 * releases, and a library that called it would not load into the others.
 */
#include "postgres.h"

#include "common/hmac.h"

#include "util/secret.h"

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

bool
secret_equal(const void *a, const void *b, size_t length)
{
	const unsigned char *left = a;
	const unsigned char *right = b;

	/* Volatile, so that the compiler cannot stop at the first difference. */
	volatile unsigned char difference = 0;

	for (size_t i = 0; i < length; i++)
		difference |= left[i] ^ right[i];
	return difference == 0;
}
