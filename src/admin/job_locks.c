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

#include "lib/qunique.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "admin/job_locks.h"
#include "store/job.h"

static int
compare_ids(const void *a, const void *b)
{
	int64 left = *(const int64 *) a;
	int64 right = *(const int64 *) b;

	return (left > right) - (left < right);
}

static void
lock_if_present(Store *store, int64 id, Access access)
{
	Job job;

	if (!job_find(store, id, &job))
		return;
	do
		access_check_job(store, job.queue, access);
	while (!job_lock_or_refresh(store, &job) && job.state != JOB_NONE);
}

int
queue_lock_jobs(const char *function, int64 *ids, int count, Access access)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "errand lock jobs", ALLOCSET_DEFAULT_SIZES);
	Store store;

	qsort(ids, count, sizeof(int64), compare_ids);
	count = (int) qunique(ids, count, sizeof(int64), compare_ids);

	store_open(&store, function);
	access_check_job(&store, NULL, access);
	for (int i = 0; i < count; i++)
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);

		CHECK_FOR_INTERRUPTS();
		lock_if_present(&store, ids[i], access);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	store_close(&store);
	MemoryContextDelete(scratch);
	return count;
}
