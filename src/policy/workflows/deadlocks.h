/*
 * deadlocks.h
 *	  Finding jobs that wait for each other.
 */
#ifndef ERRAND_DEADLOCKS_H
#define ERRAND_DEADLOCKS_H

#include "store/job.h"

typedef struct DeadlockSearch DeadlockSearch;

typedef struct Deadlock
{
	int64 victim;		/* the job whose end would break it */
	TransactionId xmin; /* of the victim's row, as it was read */
	char *description;	/* who waits for whom */
} Deadlock;

/* For a transaction that has changed what an owned job waits for. */
extern void deadlock_refuse(Store *store, const Job *job);
extern void deadlock_check_later(Store *store, const Job *job);

extern bool job_may_be_deadlocked(Store *store, const Job *job);
extern bool job_has_later_prerequisites(const Job *job);

/* A search has a memory context of its own, and can outlast a transaction. */
extern DeadlockSearch *deadlock_search_create(MemoryContext parent);
extern void deadlock_search_add(DeadlockSearch *search, int64 id);
extern bool deadlock_search_advance(DeadlockSearch *search, Store *store);
extern bool deadlock_search_next(DeadlockSearch *search, Deadlock *deadlock);
extern List *deadlock_search_stuck_jobs(DeadlockSearch *search);
extern List *deadlock_search_changed_jobs(DeadlockSearch *search);
extern void deadlock_search_free(DeadlockSearch *search);

#endif /* ERRAND_DEADLOCKS_H */
