/*
 * rate_cache.c
 *	  The logs of the rates that were used last, in shared memory.
 *
 * Any log may be evicted, since errand._rate covers every claim that committed.
 * So however many queues and tenants have a rate limit, none waits for room.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "policy/limits/rate_cache.h"
#include "util/shmem.h"
#include "util/text.h"

#define NAME "errand rates"
#define LOGS_PER_QUEUE 4

/* A key has this many places to choose from. */
#define WAYS 8

typedef struct CacheSet
{
	RateKey keys[WAYS];
	MonoTime put_at[WAYS]; /* 0 in an unused entry */
	RateLog logs[WAYS];
} CacheSet;

static CacheSet *sets;
static LWLockPadded *lock;

static int
num_sets(void)
{
	return errand_max_queues * LOGS_PER_QUEUE / WAYS;
}

void
rate_cache_shmem_init(void)
{
	bool found;

	sets = shmem_zeroed(NAME, mul_size(num_sets(), sizeof(CacheSet)), &found);
	lock = shmem_locks(NAME, 1);
}

/* The seed keeps anyone from choosing a name that shares another's rate. */
static uint64
hash_name(const char *name)
{
	return text_hash(name, PgStartTime);
}

RateKey
rate_key(const char *queue, const char *tenant)
{
	return (RateKey){MyDatabaseId, hash_name(queue), hash_name(tenant)};
}

/*
 * Takes the lock, and returns whether the key has an entry.  If not, *way is
 * the one that has gone longest without a claim.
 */
static bool
lock_entry(const RateKey *key, LWLockMode mode, CacheSet **set, int *way)
{
	*set = &sets[hash_bytes((const unsigned char *) key, sizeof(RateKey)) %
				 num_sets()];
	*way = 0;
	LWLockAcquire(&lock->lock, mode);
	for (int i = 0; i < WAYS; i++)
	{
		bool matches = memcmp(&(*set)->keys[i], key, sizeof(RateKey)) == 0;

		if (matches || (*set)->put_at[i] < (*set)->put_at[*way])
			*way = i;
		if (matches)
			return true;
	}
	return false;
}

/* Leaves *log as it is if the key has none. */
void
rate_cache_get(const RateKey *key, RateLog *log)
{
	CacheSet *set;
	int way;

	if (lock_entry(key, LW_SHARED, &set, &way))
		*log = set->logs[way];
	LWLockRelease(&lock->lock);
}

/* This may evict another key's log. */
void
rate_cache_put(const RateKey *key, const RateLog *log)
{
	MonoTime now = monotonic_now();
	CacheSet *set;
	int way;

	lock_entry(key, LW_EXCLUSIVE, &set, &way);
	set->keys[way] = *key;
	set->put_at[way] = now;
	set->logs[way] = *log;
	LWLockRelease(&lock->lock);
}

/* rate_log_remove() for the key's log, if it is here. */
void
rate_cache_give_back(const RateKey *key, MonoTime since, int64 claims)
{
	CacheSet *set;
	int way;

	if (lock_entry(key, LW_EXCLUSIVE, &set, &way))
		rate_log_remove(&set->logs[way], since, claims);
	LWLockRelease(&lock->lock);
}

/* Evicts the logs of a queue and its tenants, or with NULL of every queue. */
void
rate_cache_forget(Oid database, const char *queue)
{
	uint64 hash = queue ? hash_name(queue) : 0;

	LWLockAcquire(&lock->lock, LW_EXCLUSIVE);
	for (CacheSet *set = sets; set < sets + num_sets(); set++)
	{
		for (int i = 0; i < WAYS; i++)
		{
			if (set->keys[i].database != database ||
				(queue && set->keys[i].queue != hash))
				continue;
			set->keys[i].database = 0;
			set->put_at[i] = 0;
		}
	}
	LWLockRelease(&lock->lock);
}
