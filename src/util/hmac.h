/*
 * hmac.h
 *	  Signing bytes with a key.
 */
#ifndef ERRAND_HMAC_H
#define ERRAND_HMAC_H

#include "common/sha2.h"

#include "util/bytes.h"

extern void hmac_sha256(Bytes key, Bytes bytes,
						uint8 result[PG_SHA256_DIGEST_LENGTH]);

#endif /* ERRAND_HMAC_H */
