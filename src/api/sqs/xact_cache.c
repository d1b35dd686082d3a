/*-------------------------------------------------------------------------
 *
 * xact_cache.c
 *	  A cache by name, shared by the requests of one transaction.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "compat.h"
#include "http/request.h"
#include "api/sqs/xact_cache.h"

typedef struct CacheEntry
{
	const char *name;
	void *value;
} CacheEntry;

/* An earlier batch's entries went with its transaction's memory. */
static void
refresh(XactCache *cache)
{
	if (cache->generation != cache_generation())
		*cache = (XactCache){.generation = cache_generation()};
}

void *
xact_cache_find(XactCache *cache, const char *name)
{
	refresh(cache);
	foreach_ptr (const CacheEntry, entry,
				 cache->suspended ? NIL : cache->entries)
	{
		if (strcmp(entry->name, name) == 0)
			return entry->value;
	}
	return NULL;
}

void *
xact_cache_add(XactCache *cache, const char *name, Size size)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	CacheEntry *entry = palloc(sizeof(CacheEntry));

	refresh(cache);
	entry->name = pstrdup(name);
	entry->value = palloc0(size);
	cache->entries = lappend(cache->entries, entry);
	MemoryContextSwitchTo(caller);
	return entry->value;
}

void
xact_cache_suspend(XactCache *cache)
{
	refresh(cache);
	cache->suspended = true;
}
