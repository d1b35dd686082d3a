/*
 * secret.h
 *	  Signing with a secret, and comparing secrets.
 */
#ifndef ERRAND_SECRET_H
#define ERRAND_SECRET_H

#include "common/sha2.h"

#include "util/bytes.h"

extern void hmac_sha256(Bytes key, Bytes bytes,
						uint8 result[PG_SHA256_DIGEST_LENGTH]);

/* Whether the bytes are equal, in a time that depends only on the length. */
extern bool secret_equal(const void *a, const void *b, size_t length);

#endif /* ERRAND_SECRET_H */
