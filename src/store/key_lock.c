/*
 * key_lock.c
 *	  Brief locks on a queue or one of its keys.
 */
#include "postgres.h"

#include "compat.h"
#include "miscadmin.h"
#include "util/shmem.h"
#include "store/key_lock.h"

/* SQL's advisory locks have 1 or 2 here, so no user can take one of ours. */
#define FIRST_LOCK_CLASS 0x4552

/* The lock of each kind that was last taken, for key_lock_held(). */
static KeyLock last_taken[NUM_KEY_LOCK_KINDS];

void
key_lock(KeyLock *lock, KeyLockKind kind, const char *queue, int64 key_hash)
{
	SET_LOCKTAG_ADVISORY(*lock, MyDatabaseId, queue_hash(0, queue),
						 (uint32) key_hash, FIRST_LOCK_CLASS + kind);
	(void) LockAcquire(lock, ExclusiveLock, false, false);
	last_taken[kind] = *lock;
}

void
key_unlock(KeyLock *lock)
{
	LockRelease(lock, ExclusiveLock, false);
}

/* Whether this backend holds a brief lock.  For assertions. */
bool
key_lock_held(void)
{
	for (int kind = 0; kind < NUM_KEY_LOCK_KINDS; kind++)
		if (kind != LOCK_DEAD_LETTERS &&
			last_taken[kind].locktag_lockmethodid != 0 &&
			lock_held_by_me(&last_taken[kind], ExclusiveLock))
			return true;
	return false;
}
