/*
 * job_locks.h
 *	  Locking a list of jobs before changing them.
 */
#ifndef ERRAND_JOB_LOCKS_H
#define ERRAND_JOB_LOCKS_H

#include "policy/access.h"

/*
 * Sorts the ids, removes repeats, and locks those jobs that exist.  Returns how
 * many ids are left.  It needs that access to each job's queue, and can wait.
 * "function" names the change, for errors.
 */
extern int queue_lock_jobs(const char *function, int64 *ids, int count,
						   Access access);

#endif /* ERRAND_JOB_LOCKS_H */
