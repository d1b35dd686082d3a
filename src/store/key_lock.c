/*
 * key_lock.c
 *	  Brief locks on a queue or one of its keys.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "util/shmem.h"
#include "storage/lmgr.h"
#include "store/key_lock.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* SQL's advisory locks have 1 or 2 here, so no user can take one of ours. */
#define FIRST_LOCK_CLASS 0x4552

void
key_lock(KeyLock *lock, KeyLockKind kind, const char *queue, int64 key_hash)
{
	SET_LOCKTAG_ADVISORY(*lock, MyDatabaseId, queue_hash(0, queue),
						 (uint32) key_hash, FIRST_LOCK_CLASS + kind);
	(void) LockAcquire(lock, ExclusiveLock, false, false);
}

void
key_unlock(KeyLock *lock)
{
	LockRelease(lock, ExclusiveLock, false);
}

/*
 * Searches a unique index whose inserts are all made under the lock.  If an
 * open transaction is writing the row, this gives up the lock, waits for that
 * transaction and returns false: start again.
 */
bool
key_find(Store *store, KeyLock *lock, IndexId index, int nkeys,
		 const Datum *keys, Row *row, bool *found)
{
	SnapshotData dirty;
	TransactionId writer;

	InitDirtySnapshot(dirty);
	*found = row_find_in(store, index, &dirty, nkeys, keys, row);
	if (!*found)
		return true;
	writer = TransactionIdIsValid(dirty.xmin) ? dirty.xmin : dirty.xmax;
	if (!TransactionIdIsValid(writer))
		return true;

	key_unlock(lock);
	XactLockTableWait(writer, NULL, NULL, XLTW_None);
	store->now = GetCurrentTimestamp();
	return false;
}
