/*
 * job.h
 *	  A job in memory, and its row in whichever table its state calls for.
 */
#ifndef ERRAND_JOB_H
#define ERRAND_JOB_H

#include "store/scan.h"
#include "utils/jsonb.h"

#define QUEUE_MAX_ATTEMPTS (-1) /* the job follows its queue's setting */

/* Times may be NO_TIME and pointers NULL.  A Datum is 0, or may be toasted. */
typedef struct Job
{
	int64 id;
	const char *queue;
	JobState state;
	int64 priority;
	int64 turn;
	Datum payload; /* read it with job_payload() */
	Datum metadata;
	Datum progress;
	Datum errors;
	Datum result;
	Datum worker;
	int32 attempt;
	int32 earlier_attempts; /* in the queues that it came from */
	int32 max_attempts;
	int64 token; /* of its live receipt, or 0 */
	int64 lease; /* the length it was claimed with, in microseconds */
	TimestampTz run_at;
	TimestampTz enqueued_at;
	TimestampTz first_due_at;
	TimestampTz first_started_at;
	TimestampTz started_at;
	TimestampTz lease_until;
	TimestampTz finished_at;
	const char *unique_key;
	const char *group_key;
	const char *source_queue;

	/* The row that it was read from or last written to. */
	struct
	{
		JobState state; /* JOB_NONE if there is none */
		const char *queue;
		ItemPointerData tid;
		TransactionId xmin; /* as it was read */
		bool locked;
		bool deleted; /* by job_take() */
	} stored;
} Job;

static inline bool
state_is_final(JobState state)
{
	return state == JOB_COMPLETED || state == JOB_CANCELLED ||
		   state == JOB_DEAD;
}

extern const char *state_name(JobState state);
extern JobState state_from_name(const char *name); /* JOB_NONE if unknown */
extern int64 group_hash(const char *group_key);

extern void job_init(Job *job, const char *queue);
extern void job_from_row(Job *job, const Row *row);
extern void job_from_scan(Job *job, QueueScan *scan);
extern bool job_find(Store *store, int64 id, Job *job);
extern Jsonb *job_payload(Store *store, const Job *job);
extern void job_set_payload(Store *store, Job *job, Jsonb *payload);

/* Owning the row: false means that another transaction has or had it. */
extern bool job_lock(Store *store, Job *job, LockTupleMode mode,
					 LockWaitPolicy wait);
extern bool job_lock_or_refresh(Store *store, Job *job);
extern bool job_take(Store *store, Job *job);

/* These never wait, and fail only for a row that is not owned yet. */
extern bool job_write(Store *store, Job *job);
extern void jobs_insert(Store *store, Job *jobs, int count);
extern bool job_delete(Store *store, Job *job);

#endif /* ERRAND_JOB_H */
