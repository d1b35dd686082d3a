/*
 * tenant_rates.c
 *	  The recent claims of each tenant that has a rate limit.
 *
 * Like a queue's, these are kept in shared memory, so that a claim counts even
 * if it rolls back.  But nothing bounds the number of tenants, and a log cannot
 * be evicted without exceeding its limit.  So they are in dynamic shared
 * memory, which is first allocated when a tenant's rate is, and the scheduler
 * frees each log once a period has passed since its last claim.
 *
 * A log is known by hashes of the two names.  Their seed is random, so nobody
 * can choose a name that would use up another tenant's rate.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "common/pg_prng.h"
#include "lib/dshash.h"
#include "miscadmin.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/memutils.h"

#include "compat.h"
#include "policy/limits/rate_log.h"
#include "policy/limits/tenant_rates.h"
#include "util/shmem.h"
#include "wakeup/mailbox.h"

#define NAME "errand tenant rates"

/* Most tenants claim little, so a log begins with room for only this many. */
#define FEW_BUCKETS 2

/* So many logs fit in the memory that the table begins with. */
#define FEW_TENANTS 4096

typedef struct SharedRates
{
	int tranche;
	uint64 seed;

	/* The lock protects these, and is held for any use of the table. */
	bool exists;
	uint64 generation; /* how many tables have been thrown away */
	dsa_handle area;
	dshash_table_handle table;

	bool has_grown; /* beyond FEW_TENANTS; only a hint, so any holder may set it
					 */
} SharedRates;

/* It has no padding, so it can be hashed as bytes. */
typedef struct RateKey
{
	uint64 database;
	uint64 queue;
	uint64 tenant;
} RateKey;

typedef struct RateEntry
{
	RateKey key;
	dsa_pointer log; /* a RateLog, cut short after "capacity" buckets */
	int capacity;
} RateEntry;

static SharedRates *shared;
static LWLock *lock;

/* NULL until this process has attached. */
static dsa_area *area = NULL;
static dshash_table *table = NULL;
static uint64 attached_generation = 0;

void
tenant_rates_shmem_request(void)
{
	RequestAddinShmemSpace(sizeof(SharedRates));
	RequestNamedLWLockTranche(NAME, 1);
}

void
tenant_rates_shmem_init(void)
{
	bool found;

	shared = shmem_zeroed(NAME, sizeof(SharedRates), &found);
	lock = &GetNamedLWLockTranche(NAME)->lock;
	if (!found)
		shared->tranche = LWLockNewTrancheId();
}

static void
detach(void)
{
	if (table == NULL)
		return;
	dshash_detach(table);
	dsa_detach(area);
	table = NULL;
}

/* Attaches to the table, creating it if there is none.  Needs the lock. */
static void
attach(void)
{
	dshash_parameters parameters = {.key_size = sizeof(RateKey),
									.entry_size = sizeof(RateEntry),
									.compare_function = dshash_memcmp,
									.hash_function = dshash_memhash,
									.tranche_id = shared->tranche};
	MemoryContext old = MemoryContextSwitchTo(TopMemoryContext);

	dshash_copy_keys_as_bytes(&parameters);
	LWLockRegisterTranche(shared->tranche, NAME);

	/* Until the mapping is pinned, an error undoes all of this. */
	if (shared->exists)
	{
		area = dsa_attach(shared->area);
		table = dshash_attach(area, &parameters, shared->table, NULL);
	}
	else
	{
		Assert(LWLockHeldByMeInMode(lock, LW_EXCLUSIVE));
		area = dsa_create(shared->tranche);
		table = dshash_create(area, &parameters, NULL);
		dsa_pin(area);
		shared->area = dsa_get_handle(area);
		shared->table = dshash_get_hash_table_handle(table);
		shared->seed = pg_prng_uint64(&pg_global_prng_state);
		shared->exists = true;
		shared->has_grown = false;
	}
	dsa_pin_mapping(area);
	attached_generation = shared->generation;
	MemoryContextSwitchTo(old);
}

/*
 * Takes the lock, and returns true with the table attached.  If there is no
 * table it creates one in LW_EXCLUSIVE mode, and otherwise returns false with
 * the lock released.
 */
static bool
open_table(LWLockMode mode)
{
	LWLockAcquire(lock, mode);
	if (attached_generation != shared->generation)
		detach();
	if (!shared->exists && mode == LW_SHARED)
	{
		LWLockRelease(lock);
		return false;
	}
	if (table == NULL)
		attach();
	return true;
}

static uint64
hash_name(const char *name)
{
	return hash_bytes_extended((const unsigned char *) name, (int) strlen(name),
							   shared->seed);
}

static RateKey
key_of(const TenantRate *rate)
{
	return (RateKey){MyDatabaseId, hash_name(rate->queue),
					 hash_name(rate->tenant)};
}

/* NULL if there was no memory for the entry's first log. */
static RateLog *
log_of(const RateEntry *entry)
{
	return dsa_get_address(area, entry->log);
}

/*
 * How many more jobs the tenant may be handed at "now".  If none, *lifts is
 * when that changes.
 */
int64
tenant_rate_room(const TenantRate *rate, TimestampTz now, TimestampTz *lifts)
{
	MonoTime as_of = rate_log_as_of(now);
	int64 room = rate->limit;
	RateEntry *entry;
	RateLog *log;
	RateKey key;

	if (!open_table(LW_SHARED))
		return room;
	key = key_of(rate);
	entry = dshash_find(table, &key, true);
	log = entry ? log_of(entry) : NULL;
	if (log != NULL)
	{
		log->period = rate->period;
		room -= rate_log_count(log, as_of);
		if (room <= 0)
			*lifts = now + rate_log_wait(log, rate->limit, as_of);
	}
	if (entry)
		dshash_release_lock(table, entry);
	LWLockRelease(lock);
	return Max(room, 0);
}

static Size
log_size(int nbuckets)
{
	return offsetof(RateLog, buckets) + nbuckets * sizeof(RateBucket);
}

/* The entry's log, with room for another bucket unless it has them all. */
static RateLog *
log_with_room(RateEntry *entry)
{
	RateLog *old = log_of(entry);
	int capacity = old ? MAX_BUCKETS : FEW_BUCKETS;
	dsa_pointer larger;

	if (old && (old->nbuckets < entry->capacity || entry->capacity == capacity))
		return old;
	larger = dsa_allocate0(area, log_size(capacity));
	if (old)
	{
		memcpy(dsa_get_address(area, larger), old, log_size(old->nbuckets));
		dsa_free(area, entry->log);
	}
	entry->log = larger;
	entry->capacity = capacity;
	return log_of(entry);
}

/*
 * Records claims that tenant_rate_room() has allowed.  The caller must hold the
 * queue's lock from one call to the other.
 */
void
tenant_rate_take(const TenantRate *rate, int64 claims)
{
	RateEntry *entry;
	RateLog *log;
	RateKey key;
	bool found;

	if (!open_table(LW_SHARED))
		open_table(LW_EXCLUSIVE);
	key = key_of(rate);
	entry = dshash_find_or_insert(table, &key, &found);
	if (!found)
		entry->log = InvalidDsaPointer;
	log = log_with_room(entry);
	log->period = rate->period;
	rate_log_add(log, claims);
	dshash_release_lock(table, entry);
	LWLockRelease(lock);

	if (!found)
		mailbox_post(DUTY_PRUNE_RATES, "", 0,
					 monotonic_to_wall(monotonic_now() + rate->period));
}

/*
 * Frees the logs that have run empty, in any database, as theirs may have been
 * dropped.  Returns how many are left, and sets *next to when the first of this
 * database's can go.
 */
static int64
remove_empty_logs(MonoTime *next)
{
	MonoTime now = monotonic_now();
	int64 seen = 0;
	int64 left = 0;
	dshash_seq_status status;
	RateEntry *entry;

	*next = NEVER;
	dshash_seq_init(&status, table, true);
	while ((entry = dshash_seq_next(&status)) != NULL)
	{
		RateLog *log = log_of(entry);
		MonoTime free_at = AT_ONCE;

		/* A claim under way may judge the log as of a moment ago. */
		if (log && log->nbuckets > 0)
			free_at = log->buckets[log->nbuckets - 1].last_claim + log->period +
					  USECS_PER_SEC;
		seen++;
		if (free_at < now)
		{
			if (log)
				dsa_free(area, entry->log);
			dshash_delete_current(&status);
			continue;
		}
		left++;
		if (entry->key.database == MyDatabaseId)
			*next = Min(*next, free_at);
	}
	dshash_seq_term(&status);
	if (seen > FEW_TENANTS)
		shared->has_grown = true;
	return left;
}

/* Frees what is no longer needed, and returns when to do so again, or NEVER. */
TimestampTz
tenant_rates_prune(void)
{
	MonoTime next;
	bool is_wasteful;

	if (!open_table(LW_SHARED))
		return NEVER;
	is_wasteful = remove_empty_logs(&next) == 0 && shared->has_grown;
	dsa_trim(area);
	LWLockRelease(lock);

	/*
	 * A hash table never shrinks, so one that was large is thrown away.  Other
	 * processes let go of it when they next use a rate, or exit.
	 */
	if (is_wasteful && open_table(LW_EXCLUSIVE))
	{
		if (remove_empty_logs(&next) == 0)
		{
			dsa_unpin(area);
			detach();
			shared->exists = false;
			shared->generation++;
		}
		LWLockRelease(lock);
	}
	return monotonic_to_wall(next);
}
