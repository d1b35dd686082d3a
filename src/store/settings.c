/*
 * settings.c
 *	  A queue's settings.
 *
 * They are read for each operation and cached no longer, so a change holds
 * for everyone from the moment that it commits.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "util/shmem.h"
#include "store/key_lock.h"
#include "store/settings.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

/* Enough for a batch over a few queues, without a long search. */
#define MAX_CACHED 16

#define NUM_PLACES 256

/* errand._jobs repeats the default of max_attempts. */
static const Settings defaults = {
	.lease = {.time = 30 * USECS_PER_SEC},
	.max_attempts = 20,
	.backoff = {.time = USECS_PER_SEC},
	.max_backoff = {.time = USECS_PER_HOUR},
	.keep_completed = {.day = 1},
	.keep_dead = {.day = 30},
	.rate_period = {.time = USECS_PER_SEC},
	.group_concurrency = 1,
};

static void
read_interval(const Row *row, Setting setting, Interval *value)
{
	if (!row->nulls[setting])
		*value = *DatumGetIntervalP(row->values[setting]);
}

static void
read_int(const Row *row, Setting setting, int32 *value)
{
	if (!row->nulls[setting])
		*value = DatumGetInt32(row->values[setting]);
}

static bool
read_bool(const Row *row, Setting setting)
{
	return !row->nulls[setting] && DatumGetBool(row->values[setting]);
}

static void
read_row(const Row *row, Settings *settings)
{
	settings->stored = true;
	settings->paused = read_bool(row, SETTING_PAUSED);
	read_interval(row, SETTING_LEASE, &settings->lease);
	read_int(row, SETTING_MAX_ATTEMPTS, &settings->max_attempts);
	read_interval(row, SETTING_BACKOFF, &settings->backoff);
	read_interval(row, SETTING_MAX_BACKOFF, &settings->max_backoff);
	read_interval(row, SETTING_KEEP_COMPLETED, &settings->keep_completed);
	read_interval(row, SETTING_KEEP_DEAD, &settings->keep_dead);
	read_int(row, SETTING_MAX_RUNNING, &settings->max_running);
	read_int(row, SETTING_RATE_LIMIT, &settings->rate_limit);
	read_interval(row, SETTING_RATE_PERIOD, &settings->rate_period);
	read_int(row, SETTING_GROUP_CONCURRENCY, &settings->group_concurrency);
	settings->group_batch = read_bool(row, SETTING_GROUP_BATCH);
	if (!row->nulls[SETTING_DEAD_LETTER_QUEUE])
		settings->dead_letter_queue =
			TextDatumGetCString(row->values[SETTING_DEAD_LETTER_QUEUE]);
	settings->has_max_age = !row->nulls[SETTING_MAX_AGE];
	read_interval(row, SETTING_MAX_AGE, &settings->max_age);
	settings->expire_in_place = read_bool(row, SETTING_EXPIRE_IN_PLACE);
}

/* Looks first where the row was the last time, which spares the index. */
static bool
find_row(Store *store, const char *queue, Row *row)
{
	static ItemPointerData places[NUM_PLACES];
	ItemPointer place = &places[queue_hash(InvalidOid, queue) % NUM_PLACES];
	Datum key = CStringGetTextDatum(queue);

	if (row_fetch(store, TABLE_QUEUE, place, row) &&
		strcmp(TextDatumGetCString(row->values[0]), queue) == 0)
		return true;
	if (!row_find(store, INDEX_QUEUE, 1, &key, row))
		return false;
	*place = row->tid;
	return true;
}

const Settings *
settings_get(Store *store, const char *queue)
{
	Settings *settings;
	MemoryContext old;
	ListCell *cell;
	Row row;

	foreach (cell, store->settings)
	{
		settings = lfirst(cell);
		if (strcmp(settings->queue, queue) == 0)
			return settings;
	}

	old = MemoryContextSwitchTo(store->context);
	settings = palloc(sizeof(Settings));
	*settings = defaults;
	settings->queue = pstrdup(queue);
	if (find_row(store, queue, &row))
		read_row(&row, settings);
	store->settings =
		lcons(settings, list_truncate(store->settings, MAX_CACHED - 1));
	MemoryContextSwitchTo(old);
	return settings;
}

/* Changes nothing if the row must be waited for, and then returns false. */
static bool
try_write(Store *store, const char *queue, const SettingsChange *change)
{
	Datum key = CStringGetTextDatum(queue);
	KeyLock lock;
	Row row;
	bool found;

	key_lock(&lock, LOCK_SETTINGS, queue, 0);
	if (!key_find(store, &lock, INDEX_QUEUE, 1, &key, &row, &found))
		return false;
	if (!found)
	{
		row_clear(&row);
		row_set(&row, 0, key);
	}
	for (int i = SETTING_PAUSED; i < NUM_SETTINGS; i++)
	{
		if (change->set[i])
			row_set(&row, i, change->values[i]);
		else if (change->reset[i])
			row.nulls[i] = true;
	}

	if (!found)
		rows_insert(store, TABLE_QUEUE, &row, 1);
	else if (!row_update(store, TABLE_QUEUE, &row))
	{
		key_unlock(&lock);
		row_lock(store, TABLE_QUEUE, &row.tid, LockTupleExclusive,
				 LockWaitBlock);
		return false;
	}
	key_unlock(&lock);
	return true;
}

void
settings_write(Store *store, const char *queue, const SettingsChange *change)
{
	while (!try_write(store, queue, change))
		CHECK_FOR_INTERRUPTS();
	store->settings = NIL;
}

bool
settings_delete(Store *store, const char *queue)
{
	Row row;

	store->settings = NIL;
	while (find_row(store, queue, &row))
		if (row_delete(store, TABLE_QUEUE, &row.tid, LockWaitBlock))
			return true;
	return false;
}
