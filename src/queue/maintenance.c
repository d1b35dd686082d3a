/*
 * maintenance.c
 *	  What the scheduler does to the jobs whose time has come.
 */
#include "postgres.h"

#include "metrics/stats.h"
#include "policy/limits/limits.h"
#include "queue/lifecycle.h"
#include "queue/maintenance.h"

bool
maintenance_promote(Store *store, Row *rows, int count)
{
	JobBatch batch = {palloc(count * sizeof(Job)), 0};
	bool all = true;

	for (int i = 0; i < count; i++)
	{
		Job job;

		job_from_row(&job, &rows[i]);
		if (i == 0)
			stats_count_lateness(store->now - job.run_at);
		if (job_take(store, &job))
			job_place(store, &job, job.run_at, &batch);
		else
			all = false;
	}
	job_batch_save(store, &batch);
	return all;
}

/*
 * Taking a row is cheaper than locking it.  But acting on an unfinished job can
 * move a later one of the batch, and only a lock notices that.
 */
static bool
act_on_each(Store *store, Row *rows, int count,
			void (*act)(Store *store, Job *job))
{
	bool all = true;

	for (int i = 0; i < count; i++)
	{
		Job job;

		job_from_row(&job, &rows[i]);
		if (state_is_final(job.state)
				? job_take(store, &job)
				: job_lock(store, &job, LockTupleExclusive, LockWaitSkip))
			act(store, &job);
		else
			all = false;
	}
	return all;
}

bool
maintenance_reap(Store *store, Row *rows, int count)
{
	return act_on_each(store, rows, count, job_lapse);
}

bool
maintenance_expire(Store *store, Row *rows, int count)
{
	return act_on_each(store, rows, count, job_expire);
}

bool
maintenance_prune_jobs(Store *store, Row *rows, int count)
{
	return act_on_each(store, rows, count, job_remove);
}

bool
maintenance_prune_keys(Store *store, Row *rows, int count)
{
	bool all = true;

	for (int i = 0; i < count; i++)
		all &= row_delete(store, TABLE_KEY, &rows[i].tid, LockWaitSkip);
	return all;
}

TimestampTz
maintenance_expires_at(Store *store, const Row *row)
{
	Job job;

	job_from_row(&job, row);
	return limits_expiry(store, &job);
}

Admission
maintenance_admit(Store *store, const char *queue, int64 hash)
{
	return job_admit_group(store, queue, hash);
}
