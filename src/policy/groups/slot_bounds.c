/*
 * slot_bounds.c
 *	  Upper bounds on the slots in use in wide groups.
 *
 * A job that joins a group needs to know only that a slot is free.  Counting
 * the slots for each job would be quadratic in a group with a high
 * group_concurrency.  So a count is remembered here, raised for each slot that
 * is given, and never lowered.  It stays an upper bound whatever commits or
 * rolls back, and while it is below the limit nobody needs to count.
 *
 * Groups overwrite each other's bounds, which costs only another count.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/spin.h"

#include "compat.h"
#include "policy/groups/slot_bounds.h"
#include "store/dead_ranges.h"
#include "util/shmem.h"
#include "util/text.h"

#define NUM_BOUNDS 1024

typedef struct SlotBound
{
	slock_t mutex;
	uint64 group; /* a hash of its database, queue and key */
	uint64 epoch; /* a bound is void once slots are written from outside */
	int64 bound;
} SlotBound;

static SlotBound *bounds;

static TransactionId freeing_xid = InvalidTransactionId;
static int64 freed = 0;

void
slot_bounds_shmem_init(void)
{
	bool found;

	bounds = shmem_zeroed("errand slot bounds", NUM_BOUNDS * sizeof(SlotBound),
						  &found);
	for (int i = 0; !found && i < NUM_BOUNDS; i++)
		SpinLockInit(&bounds[i].mutex);
}

static uint64
identify(const char *queue, int64 hash)
{
	return text_hash(queue, hash_combine64(hash, MyDatabaseId));
}

static uint64
current_epoch(Store *store)
{
	return dead_ranges_epoch(
		RelationFileNumber(store_index(store, INDEX_SLOT_GROUPS)));
}

int64
slot_bound_get(Store *store, const char *queue, int64 hash)
{
	uint64 group = identify(queue, hash);
	uint64 epoch = current_epoch(store);
	SlotBound *entry = &bounds[group % NUM_BOUNDS];
	int64 bound;

	SpinLockAcquire(&entry->mutex);
	bound = entry->group == group && entry->epoch == epoch ? entry->bound
														   : PG_INT64_MAX;
	SpinLockRelease(&entry->mutex);
	return bound;
}

void
slot_bound_set(Store *store, const char *queue, int64 hash, int64 bound)
{
	uint64 group = identify(queue, hash);
	uint64 epoch = current_epoch(store);
	SlotBound *entry = &bounds[group % NUM_BOUNDS];

	SpinLockAcquire(&entry->mutex);
	entry->group = group;
	entry->epoch = epoch;
	entry->bound = bound;
	SpinLockRelease(&entry->mutex);
}

void
slot_bound_add_one(const char *queue, int64 hash)
{
	uint64 group = identify(queue, hash);
	SlotBound *entry = &bounds[group % NUM_BOUNDS];

	SpinLockAcquire(&entry->mutex);
	if (entry->group == group)
		entry->bound++;
	SpinLockRelease(&entry->mutex);
}

void
slots_note_freed(void)
{
	freed = slots_freed() + 1;
	freeing_xid = GetTopTransactionId();
}

int64
slots_freed(void)
{
	return freeing_xid == GetTopTransactionIdIfAny() ? freed : 0;
}
