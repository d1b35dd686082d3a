/*
 * job_locks.c
 *	  Locking a list of jobs before changing them.
 *
 * Changing the jobs in order of id would not be enough to keep two lists from
 * deadlocking, since a change can take other rows too, such as the next job of
 * a group.  It never waits for those.  So once a transaction has locked its
 * whole list, in order, it waits for no more jobs.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "admin/job_locks.h"
#include "store/job.h"
#include "util/integers.h"
#include "util/scratch.h"

/* A job that changes while we wait for its row is judged again. */
static const char *
lock_if_wanted(Store *store, int64 id, Access access,
			   const JobCondition *condition)
{
	Job job;

	if (!job_find(store, id, &job))
		return "absent";
	while (job.state != JOB_NONE)
	{
		if (condition->queue && strcmp(job.queue, condition->queue) != 0)
			return "other_queue";
		access_check_job(store, job.queue, access);
		if (condition->state != JOB_NONE && job.state != condition->state)
			return "other_state";
		if (job_lock_or_refresh(store, &job))
			return NULL;
	}
	return "absent";
}

int
queue_lock_jobs(const char *function, int64 *ids, int count, Access access,
				const JobCondition *condition, const char **reasons)
{
	Store store;

	count = sort_unique(ids, count);

	store_open(&store, function);
	access_check_job(&store, NULL, access);
	for (int i = 0; i < count; i++)
	{
		MemoryContext scratch = scratch_begin();

		CHECK_FOR_INTERRUPTS();
		reasons[i] = lock_if_wanted(&store, ids[i], access, condition);
		scratch_end(scratch);
	}
	store_close(&store);
	return count;
}
