/*
 * job_row.c
 *	  Converting between a Job and a Row, as job_columns.h lays down.
 */
#include "postgres.h"

#include "store/job.h"
#include "util/text.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

/* The same as the generated columns' hashtextextended(). */
int64
group_hash(const char *group_key)
{
	return (int64) text_hash(group_key, 0);
}

/*
 * What a tenant's ready jobs of one priority are indexed by.  It is the same as
 * SQL's hashtextextended(tenant, priority).
 */
int64
tenant_line(const char *tenant, int64 priority)
{
	return (int64) text_hash(tenant, priority);
}

int64
tenant_hash(const char *tenant)
{
	return tenant_line(tenant, 0);
}

/* Some jobs are stored with another letter, to be in another partial index. */
JobState
state_from_stored(char stored)
{
	if (stored == STORED_AWAITING)
		return JOB_BLOCKED;
	return stored == STORED_TENANT_READY ? JOB_READY : (JobState) stored;
}

/* What a NULL in these two columns stands for. */
static TimestampTz
implied_first_due_at(const Job *job)
{
	return job->state == JOB_SCHEDULED || job->state == JOB_NONE ? NO_TIME
																 : job->run_at;
}

static int64
implied_lease(const Job *job)
{
	return job->lease_until == NO_TIME || job->started_at == NO_TIME
			   ? 0
			   : job->lease_until - job->started_at;
}

#define SET_ABSENT(constant, name, kind, absent) job->name = (absent);

/* Makes a job that has no row yet, and whose nullable columns are all NULL. */
void
job_init(Job *job, const char *queue)
{
	memset(job, 0, sizeof(*job));
	job->queue = queue;
	JOB_COLUMNS(SKIP_COLUMN, SET_ABSENT, SKIP_COLUMN)
}

/* Records that the job has just been read from the row, or written to it. */
void
job_mark_stored(Job *job, const Row *row)
{
	job->stored.state = job->state;
	job->stored.queue = job->queue;
	job->stored.tenant = job->tenant;
	job->stored.tid = row->tid;
	job->stored.locked = false;
	job->stored.deleted = false;
}

#define READ_REQUIRED(constant, name, kind) \
	job->name = KIND_##kind(FROM_DATUM)(row->values[constant]);
#define READ_NULLABLE(constant, name, kind, absent) \
	job->name = row->nulls[constant] \
					? (absent) \
					: KIND_##kind(FROM_DATUM)(row->values[constant]);

/* The job's Datums point into the row's memory. */
void
job_from_row(Job *job, const Row *row)
{
	JOB_COLUMNS(READ_REQUIRED, READ_NULLABLE, SKIP_COLUMN)
	job->state = state_from_stored((char) job->state);
	if (job->wake_at != NO_TIME)
		job->first_due_at = NO_TIME;
	job->stored.xmin = row->xmin;
	job_mark_stored(job, row);
}

void
job_from_scan(Job *job, QueueScan *scan)
{
	Row row;

	scan_row(scan, &row);
	job_from_row(job, &row);
}

#define WRITE_IF(constant, name, kind, present, value) \
	row->nulls[constant] = !(present); \
	row->values[constant] = \
		row->nulls[constant] ? 0 : KIND_##kind(TO_DATUM)(value);
#define WRITE_REQUIRED(constant, name, kind) \
	row_set(row, constant, KIND_##kind(TO_DATUM)(job->name));
#define WRITE_NULLABLE(constant, name, kind, absent) \
	WRITE_IF(constant, name, kind, job->name != (absent), job->name)

/* Makes the row that is to be inserted, or to replace the job's stored one. */
void
job_to_row(const Job *job, Row *row)
{
	JOB_COLUMNS(WRITE_REQUIRED, WRITE_NULLABLE, WRITE_IF)
	if (job->state == JOB_READY && job->tenant)
		row_set(row, COL_STATE, CharGetDatum(STORED_TENANT_READY));
	if (job->wake_at != NO_TIME)
		row->values[COL_STATE] = CharGetDatum(STORED_AWAITING);

	/* A finished job has no due time, and a lease ends with its receipt. */
	row->nulls[COL_FIRST_DUE_AT] |= job->first_due_at == NO_TIME;
	row->nulls[COL_LEASE] |= job->token == 0;

	row->tid = job->stored.tid;
	row->locked = job->stored.locked;
}
