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
#include "wakeup/pending_wakeups.h"
#include "store/key_lock.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/*
 * Takes the key's brief lock and finds its row.  If there is none, this returns
 * false, with *row ready to be inserted.
 */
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
set_held_until(Store *store, const KeyRequest *request, Row *row)
{
	TimestampTz until;

	row->nulls[KEY_HELD_UNTIL] = true;
	if (request->hold_for == NULL)
		return;
	until = check_time_after("unique_for", store->now, request->hold_for);
	row_set(row, KEY_HELD_UNTIL, TimestampTzGetDatum(until));
	pending_duty(request->queue, DUTY_PRUNE_KEYS, until);
}

static bool
is_unclaimed(const Job *job, const char *queue)
{
	return job->started_at == NO_TIME && !state_is_final(job->state) &&
		   strcmp(job->queue, queue) == 0;
}

static bool
lock_holder(Store *store, Job *holder, bool changes)
{
	bool locked =
		job_lock(store, holder, changes ? LockTupleExclusive : LockTupleShare,
				 LockWaitBlock);

	store->now = GetCurrentTimestamp();

	/* Whoever passes the job over meanwhile must be woken when we commit. */
	if (holder->state == JOB_READY)
		pending_wake_consumer(holder->queue);
	else if (holder->state == JOB_SCHEDULED)
		pending_duty(holder->queue, DUTY_PROMOTE, holder->run_at);
	else if (holder->group_key)
		pending_admission(holder->queue, group_hash(holder->group_key), false);
	return locked;
}

KeyOutcome
key_acquire(Store *store, const KeyRequest *request, Job *holder)
{
	for (;;)
	{
		KeyLock lock;
		Row row;
		int64 id;
		bool timed;

		CHECK_FOR_INTERRUPTS();
		if (!lock_and_find(store, &lock, request->queue, request->key, &row))
		{
			row_set(&row, KEY_ID, Int64GetDatum(request->id));
			set_held_until(store, request, &row);
			rows_insert(store, TABLE_KEY, &row, 1);
		}
		key_unlock(&lock);

		id = DatumGetInt64(row.values[KEY_ID]);
		if (id == request->id)
			return KEY_WON;

		timed = !row.nulls[KEY_HELD_UNTIL];
		if (!timed ||
			DatumGetTimestampTz(row.values[KEY_HELD_UNTIL]) > store->now)
		{
			if (job_find(store, id, holder) &&
				is_unclaimed(holder, request->queue))
			{
				if (lock_holder(store, holder, request->changes_holder))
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
key_renew(Store *store, const KeyRequest *request, const Job *holder)
{
	KeyLock lock;
	Row row;

	if (lock_and_find(store, &lock, holder->queue, request->key, &row) &&
		DatumGetInt64(row.values[KEY_ID]) == holder->id &&
		(request->hold_for || !row.nulls[KEY_HELD_UNTIL]))
	{
		/* This fails only if its time ran out and it is being pruned. */
		set_held_until(store, request, &row);
		row_update(store, TABLE_KEY, &row);
	}
	key_unlock(&lock);
}

void
key_release(Store *store, const Job *job)
{
	Datum keys[2];
	Row row;

	if (job->unique_key == NULL || job->started_at != NO_TIME)
		return;
	keys[0] = CStringGetTextDatum(job->queue);
	keys[1] = CStringGetTextDatum(job->unique_key);

	/* If this fails, key_acquire() sees that the holder has moved on. */
	if (row_find(store, INDEX_KEY, 2, keys, &row) &&
		DatumGetInt64(row.values[KEY_ID]) == job->id &&
		row.nulls[KEY_HELD_UNTIL])
		row_delete(store, TABLE_KEY, &row.tid, LockWaitSkip);
}

static List *
add_jobs_with_key(List *jobs, Store *store, IndexId index, Snapshot snapshot,
				  const Datum *keys)
{
	Lookup lookup;
	Row row;

	lookup_begin(&lookup, store, index, snapshot, 2, keys);
	while (lookup_next(&lookup, &row))
	{
		jobs = lappend(jobs, palloc(sizeof(Job)));
		job_from_row(llast(jobs), &row);
	}
	lookup_end(&lookup);
	return jobs;
}

List *
key_jobs(Store *store, const char *queue, const char *key, bool only_waiting)
{
	Datum keys[2] = {CStringGetTextDatum(queue), CStringGetTextDatum(key)};
	Snapshot latest;
	List *jobs;

	if (only_waiting)
		return add_jobs_with_key(NIL, store, INDEX_WAITING_KEYS, SnapshotSelf,
								 keys);

	/* One snapshot for both tables sees a job that moves between them. */
	latest = RegisterSnapshot(GetLatestSnapshot());
	jobs = add_jobs_with_key(NIL, store, INDEX_WAITING_KEYS, latest, keys);
	jobs = add_jobs_with_key(jobs, store, INDEX_ACTIVE_KEYS, latest, keys);
	UnregisterSnapshot(latest);
	return jobs;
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
