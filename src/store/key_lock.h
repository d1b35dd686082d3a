/*
 * key_lock.h
 *	  Brief locks on a queue or one of its keys.
 *
 * They make a count or a search and the write that follows it one step.  A
 * holder never waits for a transaction, so taking one is never a long wait.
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

typedef LOCKTAG KeyLock;

extern void key_lock(KeyLock *lock, KeyLockKind kind, const char *queue,
					 int64 key_hash);
extern void key_unlock(KeyLock *lock);
extern bool key_lock_held(void);

/* read.c */
extern bool key_find(Store *store, KeyLock *lock, IndexId index, int nkeys,
					 const Datum *keys, Row *row, bool *found);

#endif /* ERRAND_KEY_LOCK_H */
