/*
 * last_claim.c
 *	  When a consumer last asked each queue for jobs.
 *
 * Every claim comes here, an empty one too, so this writes no row and takes no
 * lock.  A queue is known by a 64-bit hash of its database and name, which also
 * picks a small set of entries in shared memory.  If the set is full, the queue
 * takes the entry whose claim is the oldest.  Two queues can race for one
 * entry; the loser then takes another at its next claim.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/ipc.h"
#include "storage/shmem.h"

#include "metrics/last_claim.h"
#include "util/shmem.h"
#include "util/text.h"

/* With a set for every two queues, a full one is very rare. */
#define SET_SIZE 16
#define QUEUES_PER_SET 2

typedef struct Entry
{
	pg_atomic_uint64 key;
	pg_atomic_uint64 time; /* 0 if the entry is unused */
} Entry;

static Entry *entries;

static Size
num_sets(void)
{
	return errand_max_queues / QUEUES_PER_SET + 1;
}

static Size
shared_size(void)
{
	return mul_size(num_sets(), SET_SIZE * sizeof(Entry));
}

void
last_claim_shmem_init(void)
{
	bool found;

	entries = shmem_zeroed("errand last claims", shared_size(), &found);
	for (Size i = 0; !found && i < num_sets() * SET_SIZE; i++)
	{
		pg_atomic_init_u64(&entries[i].key, 0);
		pg_atomic_init_u64(&entries[i].time, 0);
	}
}

/* The entry with that key, or else the one of its set to replace. */
static Entry *
entry_for(uint64 key)
{
	Entry *set = &entries[key % num_sets() * SET_SIZE];
	Entry *oldest = set;

	for (Entry *entry = set; entry < set + SET_SIZE; entry++)
	{
		if (pg_atomic_read_u64(&entry->key) == key)
			return entry;
		if (pg_atomic_read_u64(&entry->time) <
			pg_atomic_read_u64(&oldest->time))
			oldest = entry;
	}
	return oldest;
}

void
last_claim_note(const char *queue, TimestampTz now)
{
	uint64 key = text_hash(queue, MyDatabaseId);
	Entry *entry = entry_for(key);

	/* The time goes first, so that no reader pairs our key with an old one. */
	pg_atomic_write_u64(&entry->time, (uint64) now);
	pg_write_barrier();
	pg_atomic_write_u64(&entry->key, key);
}

TimestampTz
last_claim_time(const char *queue)
{
	uint64 key = text_hash(queue, MyDatabaseId);
	Entry *entry = entry_for(key);

	if (pg_atomic_read_u64(&entry->key) != key)
		return NO_TIME;
	pg_read_barrier();
	return (TimestampTz) pg_atomic_read_u64(&entry->time);
}
