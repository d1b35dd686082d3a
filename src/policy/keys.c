/*
 * keys.c
 *	  Unique keys.
 *
 * A row of errand._key says which job holds a key.  Rows are inserted under a
 * brief lock, after a search that waits out open transactions, so the unique
 * index never objects.  A caller that finds a holder locks that job's row
 * until it commits, which makes claims pass the job over meanwhile.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "util/check.h"
#include "policy/keys.h"
#include "queue/lifecycle.h"
#include "wakeup/pending_wakeups.h"
#include "store/key_lock.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* Leaves the key locked, and *row ready to insert if it returns false. */
static bool
lock_and_find(Store *store, KeyLock *lock, const char *queue, const char *key,
			  Row *row)
{
	Datum keys[2] = {CStringGetTextDatum(queue), CStringGetTextDatum(key)};
	bool found;

	do
		key_lock(lock, LOCK_UNIQUE_KEY, queue, group_hash(key));
	while (!key_find(store, lock, INDEX_KEY, 2, keys, row, &found));
	if (!found)
	{
		row_clear(row);
		row_set(row, KEY_QUEUE, keys[0]);
		row_set(row, KEY_NAME, keys[1]);
	}
	return found;
}

static void
set_held_until(Store *store, const char *queue, const JobSpec *spec, Row *row)
{
	TimestampTz until;

	row->nulls[KEY_HELD_UNTIL] = true;
	if (spec->unique_for == NULL)
		return;
	until = check_time_after("unique_for", store->now, spec->unique_for);
	row_set(row, KEY_HELD_UNTIL, TimestampTzGetDatum(until));
	pending_duty(queue, DUTY_PRUNE_KEYS, until);
}

static bool
is_unclaimed(const Job *job, const char *queue)
{
	return job->started_at == NO_TIME && !state_is_final(job->state) &&
		   strcmp(job->queue, queue) == 0;
}

static bool
lock_holder(Store *store, Job *holder, OnConflict mode)
{
	bool changes = mode == CONFLICT_REPLACE || mode == CONFLICT_UPDATE;
	bool locked =
		job_lock(store, holder, changes ? LockTupleExclusive : LockTupleShare,
				 LockWaitBlock);

	store->now = GetCurrentTimestamp();

	/* Whoever passes the job over must hear when we let go of it. */
	if (holder->state == JOB_READY)
		pending_wake_consumer(holder->queue);
	else if (holder->state == JOB_SCHEDULED)
		pending_duty(holder->queue, DUTY_PROMOTE, holder->run_at);
	else if (holder->group_key)
		pending_admission(holder->queue, group_hash(holder->group_key), false);
	return locked;
}

KeyClaim
key_claim(Store *store, const char *queue, const JobSpec *spec, Job *holder)
{
	for (;;)
	{
		KeyLock lock;
		Row row;
		int64 id;
		bool timed;

		CHECK_FOR_INTERRUPTS();
		if (!lock_and_find(store, &lock, queue, spec->unique_key, &row))
		{
			row_set(&row, KEY_ID, Int64GetDatum(spec->id));
			set_held_until(store, queue, spec, &row);
			rows_insert(store, TABLE_KEY, &row, 1);
		}
		key_unlock(&lock);

		id = DatumGetInt64(row.values[KEY_ID]);
		if (id == spec->id)
			return KEY_WON;

		timed = !row.nulls[KEY_HELD_UNTIL];
		if (!timed ||
			DatumGetTimestampTz(row.values[KEY_HELD_UNTIL]) > store->now)
		{
			if (job_find(store, id, holder) && is_unclaimed(holder, queue))
			{
				if (lock_holder(store, holder, spec->on_conflict))
					return KEY_FOUND;
				continue;
			}
			holder->id = id;
			if (timed)
				return KEY_RETAINED;
		}

		/* Its time is up, or its job was claimed as we looked. */
		row_delete(store, TABLE_KEY, &row.tid, LockWaitBlock);
	}
}

void
key_renew(Store *store, const Job *holder, const JobSpec *spec)
{
	KeyLock lock;
	Row row;

	if (lock_and_find(store, &lock, holder->queue, spec->unique_key, &row) &&
		DatumGetInt64(row.values[KEY_ID]) == holder->id &&
		(spec->unique_for || !row.nulls[KEY_HELD_UNTIL]))
	{
		/* This fails only if its time ran out and it is being pruned. */
		set_held_until(store, holder->queue, spec, &row);
		row_update(store, TABLE_KEY, &row);
	}
	key_unlock(&lock);
}

void
key_release(Store *store, const Job *job)
{
	Datum keys[2];
	Row row;

	if (job->unique_key == NULL)
		return;
	keys[0] = CStringGetTextDatum(job->queue);
	keys[1] = CStringGetTextDatum(job->unique_key);

	/* If this fails, key_claim() sees that the holder has moved on. */
	if (row_find(store, INDEX_KEY, 2, keys, &row) &&
		DatumGetInt64(row.values[KEY_ID]) == job->id &&
		row.nulls[KEY_HELD_UNTIL])
		row_delete(store, TABLE_KEY, &row.tid, LockWaitSkip);
}

static bool
should_cancel(const Job *job, const char *queue, bool only_retries)
{
	if (state_is_final(job->state) || strcmp(job->queue, queue) != 0)
		return false;
	return !only_retries ||
		   (job->state == JOB_SCHEDULED && job->started_at != NO_TIME);
}

int64
key_cancel_jobs(Store *store, const char *queue, const char *key,
				bool only_retries)
{
	static const IndexId indexes[] = {INDEX_WAITING_KEYS, INDEX_ACTIVE_KEYS};
	Datum keys[2] = {CStringGetTextDatum(queue), CStringGetTextDatum(key)};

	/* A retry waits in one table.  A job that moves needs one snapshot. */
	Snapshot snapshot =
		only_retries ? SnapshotSelf : RegisterSnapshot(GetLatestSnapshot());
	int64 cancelled = 0;

	for (int i = 0; i < (only_retries ? 1 : 2); i++)
	{
		Lookup lookup;
		Row row;

		lookup_begin(&lookup, store, indexes[i], snapshot, 2, keys);
		while (lookup_next(&lookup, &row))
		{
			Job job;
			bool wanted;

			job_from_row(&job, &row);
			wanted = should_cancel(&job, queue, only_retries);
			while (wanted && !job_lock_or_refresh(store, &job))
				wanted = job.state != JOB_NONE &&
						 should_cancel(&job, queue, only_retries);
			if (wanted)
			{
				job_cancel(store, &job);
				cancelled++;
			}
		}
		lookup_end(&lookup);
	}
	if (!only_retries)
		UnregisterSnapshot(snapshot);
	return cancelled;
}

int64
keys_forget(Store *store, const char *queue)
{
	Datum key = CStringGetTextDatum(queue);
	int64 count = 0;
	Lookup lookup;
	Row row;

	lookup_begin(&lookup, store, INDEX_KEY_EXPIRY, SnapshotSelf, 1, &key);
	while (lookup_next(&lookup, &row))
		count += row_delete(store, TABLE_KEY, &row.tid, LockWaitBlock);
	lookup_end(&lookup);
	return count;
}
