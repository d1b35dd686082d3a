/*
 * rate_cache.h
 *	  The logs of the rates that were used last, in shared memory.
 */
#ifndef ERRAND_RATE_CACHE_H
#define ERRAND_RATE_CACHE_H

#include "policy/limits/rate_log.h"

/* It has no padding, so it can be compared as bytes. */
typedef struct RateKey
{
	uint64 database; /* 0 in an unused entry */
	uint64 queue;
	uint64 tenant;
} RateKey;

/* None of these can fail. */
extern RateKey rate_key(const char *queue, const char *tenant);
extern void rate_cache_get(const RateKey *key, RateLog *log);
extern void rate_cache_put(const RateKey *key, const RateLog *log);
extern void rate_cache_give_back(const RateKey *key, MonoTime since,
								 int64 claims);
extern void rate_cache_forget(Oid database, const char *queue);

extern void rate_cache_shmem_init(void);

#endif /* ERRAND_RATE_CACHE_H */
