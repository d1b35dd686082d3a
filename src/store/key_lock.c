/*
 * key_lock.c
 *	  Brief locks on a queue or one of its keys.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "store/key_lock.h"
#include "util/shmem.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* SQL's advisory locks have 1 or 2 here, so no user can take one of ours. */
#define FIRST_LOCK_CLASS 0x4552

/* What the holder of each kind of lock may use.  See also key_lock_row(). */
static const TableSet tables_under[NUM_KEY_LOCK_KINDS] = {
	[LOCK_RUNNING] = TABLE_BIT(TABLE_ACTIVE) | TABLE_BIT(TABLE_QUEUE) |
					 TABLE_BIT(TABLE_TICKET) | TABLE_BIT(TABLE_TENANT) |
					 TABLE_BIT(TABLE_RATE),
	[LOCK_UNIQUE_KEY] = TABLE_BIT(TABLE_KEY),
	[LOCK_STEPS] = TABLE_BIT(TABLE_STEP),
	[LOCK_GROUP] = TABLE_BIT(TABLE_WAITING) | TABLE_BIT(TABLE_SLOT) |
				   TABLE_BIT(TABLE_QUEUE)};

/*
 * Waits for the lock.  The hashes of different keys may collide, which only
 * makes them share it.  key_hash is 0 for a lock on the whole queue.
 */
void
key_lock(Store *store, KeyLock *lock, KeyLockKind kind, const char *queue,
		 int64 key_hash)
{
	store_open_tables(store, tables_under[kind]);
	SET_LOCKTAG_ADVISORY(lock->tag, MyDatabaseId, queue_hash(0, queue),
						 (uint32) key_hash, FIRST_LOCK_CLASS + kind);
	(void) LockAcquire(&lock->tag, ExclusiveLock, false, false);
	lock->store = store;
	if (kind != LOCK_DEAD_LETTERS)
		store->key_locks++;
}

void
key_unlock(KeyLock *lock)
{
	LockRelease(&lock->tag, ExclusiveLock, false);
	lock->store->key_locks--;
}

bool
key_lock_row(Store *store, KeyLock *lock, KeyLockKind kind, const char *queue,
			 int64 key_hash, IndexId index, const Datum *keys, Row *row)
{
	store_index(store, index);
	for (;;)
	{
		SnapshotData dirty;

		InitDirtySnapshot(dirty);
		key_lock(store, lock, kind, queue, key_hash);
		if (!row_find_in(store, index, &dirty,
						 index_definitions[index].ncolumns, keys, row))
			return false;
		if (!TransactionIdIsValid(dirty_writer(&dirty)))
			return true;
		key_wait(lock, dirty_writer(&dirty));
	}
}

void
key_wait(KeyLock *lock, TransactionId writer)
{
	key_unlock(lock);
	Assert(lock->store->key_locks == 0);
	XactLockTableWait(writer, NULL, NULL, XLTW_None);
	CHECK_FOR_INTERRUPTS();
	lock->store->now = GetCurrentTimestamp();
}
