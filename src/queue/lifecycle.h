/*
 * lifecycle.h
 *	  Every change of a job's state.
 *
 * Front ends and the scheduler all come here.  But for job_start(), the job
 * must be new or owned (job_lock, job_take), and none of these waits.
 */
#ifndef ERRAND_LIFECYCLE_H
#define ERRAND_LIFECYCLE_H

#include "store/job.h"
#include "store/settings.h"

/* Writes the job as it stands, and tells whoever that concerns. */
extern void job_save(Store *store, Job *job);

/* New or taken jobs, to write together.  A function may be given NULL. */
typedef struct JobBatch
{
	Job *jobs;
	int count;
} JobBatch;

/*
 * Schedules the job, or if run_at has come puts it at the back of its line or
 * group.  With a batch, a new or taken job that has no group is only added.
 */
extern void job_place(Store *store, Job *job, TimestampTz run_at,
					  JobBatch *batch);
extern void job_batch_save(Store *store, JobBatch *batch);

/* The same, but a job that was due and still is keeps its place. */
extern void job_reschedule(Store *store, Job *job, TimestampTz run_at);
extern void job_regroup(Store *store, Job *job, const char *group_key,
						TimestampTz run_at);

/* False if another transaction has the job. */
extern bool job_start(Store *store, Job *job, TimestampTz lease_until,
					  Datum worker);

extern void job_extend(Store *store, Job *job, TimestampTz lease_until);
extern void job_complete(Store *store, Job *job, JobBatch *batch);
extern void job_fail(Store *store, Job *job, const char *error,
					 TimestampTz retry_at, bool permanent);
extern void job_release(Store *store, Job *job, TimestampTz run_at);
extern void job_lapse(Store *store, Job *job);
extern void job_expire(Store *store, Job *job);
extern void job_cancel(Store *store, Job *job);
extern void job_retry(Store *store, Job *job);
extern void job_remove(Store *store, Job *job);

/* Starts the job afresh in another queue, with its id. */
extern void job_move(Store *store, Job *job, const char *queue,
					 const char *source_queue);

extern int32 job_max_attempts(Store *store, const Job *job);
extern TimestampTz job_expires_at(Store *store, const Job *job); /* or NEVER */

#endif /* ERRAND_LIFECYCLE_H */
