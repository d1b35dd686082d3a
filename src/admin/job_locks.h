/*
 * job_locks.h
 *	  Locking a list of jobs before changing them.
 */
#ifndef ERRAND_JOB_LOCKS_H
#define ERRAND_JOB_LOCKS_H

#include "policy/access.h"

/* Where the caller takes a job to be.  What is zeroed may be anything. */
typedef struct JobCondition
{
	const char *queue;
	JobState state;
} JobCondition;

/*
 * Sorts the ids, removes repeats, and returns how many are left.  It locks each
 * job that meets the condition, which needs that access to its queue and can
 * wait, and sets reasons[i] to NULL.  For any other, the reason is "absent",
 * "other_queue" or "other_state".  "function" names the change, for errors.
 */
extern int queue_lock_jobs(const char *function, int64 *ids, int count,
						   Access access, const JobCondition *condition,
						   const char **reasons);

#endif /* ERRAND_JOB_LOCKS_H */
