/*
 * job.c
 *	  A job in memory, and its row in whichever table its state calls for.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "compat.h"
#include "wakeup/pending_wakeups.h"
#include "store/job.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* Larger payloads go in their own table, before TOAST would take them. */
#define MAX_INLINE_PAYLOAD 1600

static const struct
{
	JobState state;
	const char *name;
} states[] = {{JOB_SCHEDULED, "scheduled"},
			  {JOB_BLOCKED, "blocked"},
			  {JOB_READY, "ready"},
			  {JOB_RUNNING, "running"},
			  {JOB_COMPLETED, "completed"},
			  {JOB_CANCELLED, "cancelled"},
			  {JOB_DEAD, "dead"}};

const char *
state_name(JobState state)
{
	for (size_t i = 0; i < lengthof(states); i++)
		if (states[i].state == state)
			return states[i].name;
	return "removed";
}

JobState
state_from_name(const char *name)
{
	for (size_t i = 0; i < lengthof(states); i++)
		if (strcmp(states[i].name, name) == 0)
			return states[i].state;
	return JOB_NONE;
}

static TableId
table_for(JobState state)
{
	if (state == JOB_READY || state == JOB_RUNNING)
		return TABLE_ACTIVE;
	return state_is_final(state) ? TABLE_FINISHED : TABLE_WAITING;
}

/* The same as the generated columns' hashtextextended(). */
int64
group_hash(const char *group_key)
{
	return (int64) hash_bytes_extended((const unsigned char *) group_key,
									   (int) strlen(group_key), 0);
}

void
job_init(Job *job, const char *queue)
{
	memset(job, 0, sizeof(*job));
	job->queue = queue;
	job->max_attempts = QUEUE_MAX_ATTEMPTS;
	job->first_due_at = job->first_started_at = NO_TIME;
	job->started_at = job->lease_until = job->finished_at = NO_TIME;
}

static Datum
datum_or(const Row *row, int column, Datum absent)
{
	return row->nulls[column] ? absent : row->values[column];
}

static int64
int64_or(const Row *row, int column, int64 absent)
{
	return row->nulls[column] ? absent : DatumGetInt64(row->values[column]);
}

static int32
int32_or(const Row *row, int column, int32 absent)
{
	return row->nulls[column] ? absent : DatumGetInt32(row->values[column]);
}

static const char *
text_or_null(const Row *row, int column)
{
	return row->nulls[column] ? NULL : TextDatumGetCString(row->values[column]);
}

/* What a NULL in these two columns stands for. */
static TimestampTz
implied_first_due_at(const Job *job)
{
	return job->state == JOB_SCHEDULED ? NO_TIME : job->run_at;
}

static int64
implied_lease(const Job *job)
{
	return job->lease_until == NO_TIME || job->started_at == NO_TIME
			   ? 0
			   : job->lease_until - job->started_at;
}

static void
mark_stored(Job *job, const Row *row)
{
	job->stored.state = job->state;
	job->stored.queue = job->queue;
	job->stored.tid = row->tid;
	job->stored.locked = false;
	job->stored.deleted = false;
}

void
job_from_row(Job *job, const Row *row)
{
	job->id = int64_or(row, COL_ID, 0);
	job->queue = text_or_null(row, COL_QUEUE);
	job->state = DatumGetChar(row->values[COL_STATE]);
	job->priority = int64_or(row, COL_PRIORITY, 0);
	job->turn = int64_or(row, COL_TURN, 0);
	job->payload = datum_or(row, COL_PAYLOAD, 0);
	job->metadata = datum_or(row, COL_METADATA, 0);
	job->progress = datum_or(row, COL_PROGRESS, 0);
	job->errors = datum_or(row, COL_ERRORS, 0);
	job->result = datum_or(row, COL_RESULT, 0);
	job->worker = datum_or(row, COL_WORKER, 0);
	job->attempt = int32_or(row, COL_ATTEMPT, 0);
	job->earlier_attempts = int32_or(row, COL_EARLIER_ATTEMPTS, 0);
	job->max_attempts = int32_or(row, COL_MAX_ATTEMPTS, QUEUE_MAX_ATTEMPTS);
	job->token = int64_or(row, COL_TOKEN, 0);
	job->run_at = int64_or(row, COL_RUN_AT, 0);
	job->started_at = int64_or(row, COL_STARTED_AT, NO_TIME);
	job->lease_until = int64_or(row, COL_LEASE_UNTIL, NO_TIME);
	job->finished_at = int64_or(row, COL_FINISHED_AT, NO_TIME);
	job->enqueued_at = int64_or(row, COL_ENQUEUED_AT, job->run_at);
	job->first_due_at =
		int64_or(row, COL_FIRST_DUE_AT, implied_first_due_at(job));
	job->first_started_at =
		int64_or(row, COL_FIRST_STARTED_AT, job->started_at);
	job->lease = int64_or(row, COL_LEASE, implied_lease(job));
	job->unique_key = text_or_null(row, COL_UNIQUE_KEY);
	job->group_key = text_or_null(row, COL_GROUP_KEY);
	job->source_queue = text_or_null(row, COL_SOURCE_QUEUE);
	job->stored.xmin = row->xmin;
	mark_stored(job, row);
}

void
job_from_scan(Job *job, QueueScan *scan)
{
	Row row;

	scan_row(scan, &row);
	job_from_row(job, &row);
}

static void
set_unless(Row *row, int column, Datum value, bool absent)
{
	row->values[column] = value;
	row->nulls[column] = absent;
}

static void
set_int64(Row *row, int column, int64 value, int64 absent)
{
	set_unless(row, column, Int64GetDatum(value), value == absent);
}

static void
set_int32(Row *row, int column, int32 value, int32 absent)
{
	set_unless(row, column, Int32GetDatum(value), value == absent);
}

static void
set_datum(Row *row, int column, Datum value)
{
	set_unless(row, column, value, value == 0);
}

static void
set_text(Row *row, int column, const char *value)
{
	set_datum(row, column, value ? CStringGetTextDatum(value) : 0);
}

static void
job_to_row(const Job *job, Datum queue, Row *row)
{
	row_set(row, COL_ID, Int64GetDatum(job->id));
	row_set(row, COL_PRIORITY, Int64GetDatum(job->priority));
	row_set(row, COL_TURN, Int64GetDatum(job->turn));
	row_set(row, COL_RUN_AT, TimestampTzGetDatum(job->run_at));
	row_set(row, COL_QUEUE, queue);
	set_datum(row, COL_PAYLOAD, job->payload);
	row_set(row, COL_STATE, CharGetDatum(job->state));
	set_int32(row, COL_ATTEMPT, job->attempt, 0);
	set_int64(row, COL_LEASE_UNTIL, job->lease_until, NO_TIME);
	set_int64(row, COL_TOKEN, job->token, 0);
	set_int64(row, COL_STARTED_AT, job->started_at, NO_TIME);
	set_datum(row, COL_WORKER, job->worker);
	set_int64(row, COL_FINISHED_AT, job->finished_at, NO_TIME);
	set_int64(row, COL_ENQUEUED_AT, job->enqueued_at, job->run_at);
	set_unless(row, COL_FIRST_DUE_AT, TimestampTzGetDatum(job->first_due_at),
			   job->first_due_at == implied_first_due_at(job) ||
				   job->first_due_at == NO_TIME);
	set_unless(row, COL_LEASE, Int64GetDatum(job->lease),
			   job->token == 0 || job->lease == implied_lease(job));
	set_int32(row, COL_MAX_ATTEMPTS, job->max_attempts, QUEUE_MAX_ATTEMPTS);
	set_text(row, COL_UNIQUE_KEY, job->unique_key);
	set_text(row, COL_GROUP_KEY, job->group_key);
	set_unless(row, COL_GROUP_HASH,
			   Int64GetDatum(job->group_key ? group_hash(job->group_key) : 0),
			   job->group_key == NULL);
	set_datum(row, COL_METADATA, job->metadata);
	set_datum(row, COL_PROGRESS, job->progress);
	set_datum(row, COL_ERRORS, job->errors);
	set_datum(row, COL_RESULT, job->result);
	set_text(row, COL_SOURCE_QUEUE, job->source_queue);
	set_int32(row, COL_EARLIER_ATTEMPTS, job->earlier_attempts, 0);
	set_int64(row, COL_FIRST_STARTED_AT, job->first_started_at,
			  job->started_at);
	row->tid = job->stored.tid;
	row->locked = job->stored.locked;
}

static bool
find_row(Store *store, int64 id, Snapshot snapshot, Row *row)
{
	Datum key = Int64GetDatum(id);

	return row_find_in(store, INDEX_ACTIVE_ID, snapshot, 1, &key, row) ||
		   row_find_in(store, INDEX_WAITING_ID, snapshot, 1, &key, row) ||
		   row_find_in(store, INDEX_FINISHED_ID, snapshot, 1, &key, row);
}

/* The newest committed version of the job, or our own. */
bool
job_find(Store *store, int64 id, Job *job)
{
	Row row;
	bool found = find_row(store, id, SnapshotSelf, &row);

	/* It may have moved as we looked; one snapshot sees it somewhere. */
	if (!found)
	{
		Snapshot latest = RegisterSnapshot(GetLatestSnapshot());

		found = find_row(store, id, latest, &row);
		UnregisterSnapshot(latest);
	}
	if (found)
		job_from_row(job, &row);
	return found;
}

static bool
find_payload(Store *store, int64 id, Row *row)
{
	Datum key = Int64GetDatum(id);

	return row_find(store, INDEX_PAYLOAD_ID, 1, &key, row);
}

/* For a job that this transaction owns. */
Jsonb *
job_payload(Store *store, const Job *job)
{
	Row row;

	if (job->payload != 0)
		return DatumGetJsonbP(job->payload);
	if (find_payload(store, job->id, &row))
		return DatumGetJsonbP(row.values[PAYLOAD_VALUE]);

	/* An error here would stop the job's whole queue. */
	ereport(WARNING, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("job %lld has no payload", (long long) job->id));
	return JsonbValueToJsonb(&(JsonbValue){.type = jbvNull});
}

static void
delete_payload(Store *store, const Job *job)
{
	Row row;

	if (job->payload == 0 && job->stored.state != JOB_NONE &&
		find_payload(store, job->id, &row))
		row_delete(store, TABLE_PAYLOAD, &row.tid, LockWaitBlock);
}

/* The job must have its id, and be new or owned. */
void
job_set_payload(Store *store, Job *job, Jsonb *payload)
{
	Row row;

	delete_payload(store, job);
	job->payload = JsonbPGetDatum(payload);
	if (VARSIZE(payload) <= MAX_INLINE_PAYLOAD)
		return;

	row_clear(&row);
	row_set(&row, PAYLOAD_ID, Int64GetDatum(job->id));
	row_set(&row, PAYLOAD_VALUE, job->payload);
	rows_insert(store, TABLE_PAYLOAD, &row, 1);
	job->payload = 0;
}

/* Others skip a row that we own, and must hear if we then roll back. */
static TableId
table_to_own(const Job *job)
{
	if (!state_is_final(job->stored.state))
		pending_wake_on_abort(job->stored.queue);
	return table_for(job->stored.state);
}

bool
job_lock(Store *store, Job *job, LockTupleMode mode, LockWaitPolicy wait)
{
	if (job->stored.locked || job->stored.deleted)
		return true;
	if (!row_lock(store, table_to_own(job), &job->stored.tid, mode, wait))
		return false;
	job->stored.locked = mode == LockTupleExclusive;
	return true;
}

/*
 * Waits for the job's lock.  If it has changed meanwhile, this reads it again
 * (JOB_NONE if it is gone) and returns false, for the caller to think again.
 */
bool
job_lock_or_refresh(Store *store, Job *job)
{
	bool locked = job_lock(store, job, LockTupleExclusive, LockWaitBlock);

	CHECK_FOR_INTERRUPTS();
	if (!locked && !job_find(store, job->id, job))
		job->state = JOB_NONE;
	store->now = GetCurrentTimestamp();
	return locked;
}

/* Owns the job by deleting its row: cheaper than a lock, if it is to move. */
bool
job_take(Store *store, Job *job)
{
	if (!job->stored.deleted)
		job->stored.deleted =
			row_delete(store, table_to_own(job), &job->stored.tid,
					   job->stored.locked ? LockWaitBlock : LockWaitSkip);
	return job->stored.deleted;
}

bool
job_write(Store *store, Job *job)
{
	TableId table = table_for(job->state);
	bool stays = job->stored.state != JOB_NONE && !job->stored.deleted &&
				 table_for(job->stored.state) == table;
	Row row;

	job_to_row(job, CStringGetTextDatum(job->queue), &row);
	if (stays)
	{
		if (!row_update(store, table_to_own(job), &row))
			return false;
	}
	else
	{
		if (job->stored.state != JOB_NONE && !job_take(store, job))
			return false;
		rows_insert(store, table, &row, 1);
	}
	mark_stored(job, &row);
	return true;
}

/* job_write() for jobs of one queue and table that are new or taken. */
void
jobs_insert(Store *store, Job *jobs, int count)
{
	Datum queue = CStringGetTextDatum(jobs[0].queue);
	Row *rows = palloc(count * sizeof(Row));

	for (int i = 0; i < count; i++)
		job_to_row(&jobs[i], queue, &rows[i]);
	rows_insert(store, table_for(jobs[0].state), rows, count);
	for (int i = 0; i < count; i++)
		mark_stored(&jobs[i], &rows[i]);
	pfree(rows);
}

bool
job_delete(Store *store, Job *job)
{
	if (!job_take(store, job))
		return false;
	delete_payload(store, job);
	job->stored.state = JOB_NONE;
	return true;
}
