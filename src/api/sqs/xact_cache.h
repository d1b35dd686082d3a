/*
 * xact_cache.h
 *	  A cache by name, shared by the requests of one transaction.
 */
#ifndef ERRAND_SQS_XACT_CACHE_H
#define ERRAND_SQS_XACT_CACHE_H

#include "nodes/pg_list.h"

/* A zeroed one is empty, and it empties itself for each new transaction. */
typedef struct XactCache
{
	uint64 generation; /* the cache_generation() of its entries */
	bool suspended;
	List *entries;
} XactCache;

extern void *xact_cache_find(XactCache *cache, const char *name); /* or NULL */

/* Adds a zeroed value.  The caller must fill it in before anything can fail. */
extern void *xact_cache_add(XactCache *cache, const char *name, Size size);

/*
 * Makes every search miss for the rest of the transaction.  Call it before a
 * change to what is cached, since that change may yet be rolled back.
 */
extern void xact_cache_suspend(XactCache *cache);

#endif /* ERRAND_SQS_XACT_CACHE_H */
