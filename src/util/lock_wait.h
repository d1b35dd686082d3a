/*
 * lock_wait.h
 *	  Which lock a process waits for, and who is in its way.
 */
#ifndef ERRAND_LOCK_WAIT_H
#define ERRAND_LOCK_WAIT_H

#include "storage/lock.h"

typedef struct LockWait
{
	LOCKTAG tag;
	LOCKMODE mode; /* NoLock if there is no wait */
} LockWait;

/* What that process has been waiting for since before the given time. */
extern LockWait lock_wait_of(int pid, TimestampTz before);

/* Names the lock and who keeps it from that process.  NULL if no one does. */
extern char *lock_wait_describe(const LockWait *wait, int pid);

#endif /* ERRAND_LOCK_WAIT_H */
