/*
 * key_lock.h
 *	  Brief locks on a queue or one of its keys.
 *
 * They make a count or a search and the write that follows it one step.  A
 * holder never waits for a transaction, so taking one is never a long wait.
 *
 * Opening a table can wait too.  So each kind of lock first opens the tables
 * that its holders use, and store_table() asserts that they open no other.  For
 * a table that few of them need, there is store_try_tables().
 */
#ifndef ERRAND_KEY_LOCK_H
#define ERRAND_KEY_LOCK_H

#include "storage/lock.h"
#include "store/store.h"

/* In the order that they may be nested. */
typedef enum KeyLockKind
{
	LOCK_DEAD_LETTERS, /* the one that is held until the transaction ends */
	LOCK_SETTINGS,
	LOCK_RUNNING,
	LOCK_UNIQUE_KEY,
	LOCK_STEPS,
	LOCK_GROUP
} KeyLockKind;

#define NUM_KEY_LOCK_KINDS (LOCK_GROUP + 1)

typedef struct KeyLock
{
	LOCKTAG tag;
	Store *store;
} KeyLock;

extern void key_lock(Store *store, KeyLock *lock, KeyLockKind kind,
					 const char *queue, int64 key_hash);
extern void key_unlock(KeyLock *lock);

/* Gives up the lock, and waits for that transaction to end. */
extern void key_wait(KeyLock *lock, TransactionId writer);

/*
 * key_lock() for one row of a unique index, whose inserts are all made under
 * this lock.  It first waits out any transaction that is writing the row.
 * Returns whether the row exists, and holds the lock either way.
 */
extern bool key_lock_row(Store *store, KeyLock *lock, KeyLockKind kind,
						 const char *queue, int64 key_hash, IndexId index,
						 const Datum *keys, Row *row);

#endif /* ERRAND_KEY_LOCK_H */
