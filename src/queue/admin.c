/*
 * admin.c
 *	  Changing a whole queue.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/value.h"
#include "policy/access.h"
#include "util/check.h"
#include "policy/keys.h"
#include "queue/lifecycle.h"
#include "wakeup/pending_wakeups.h"
#include "metrics/stats.h"
#include "store/key_lock.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

static const struct
{
	const char *name;
	Oid type;
	int least;
	Duty duty; /* that a change may bring forward */
} settings_info[NUM_SETTINGS] = {
	[SETTING_LEASE] = {"lease", INTERVALOID, 0, DUTY_ANNOUNCE},
	[SETTING_MAX_ATTEMPTS] = {"max_attempts", INT4OID, 0, DUTY_ANNOUNCE},
	[SETTING_BACKOFF] = {"backoff", INTERVALOID, 0, DUTY_ANNOUNCE},
	[SETTING_MAX_BACKOFF] = {"max_backoff", INTERVALOID, 0, DUTY_ANNOUNCE},
	[SETTING_KEEP_COMPLETED] = {"keep_completed", INTERVALOID, 0,
								DUTY_PRUNE_DONE},
	[SETTING_KEEP_DEAD] = {"keep_dead", INTERVALOID, 0, DUTY_PRUNE_DEAD},
	[SETTING_MAX_RUNNING] = {"max_running", INT4OID, 0, DUTY_ANNOUNCE},
	[SETTING_RATE_LIMIT] = {"rate_limit", INT4OID, 0, DUTY_ANNOUNCE},
	[SETTING_RATE_PERIOD] = {"rate_period", INTERVALOID, 1, DUTY_ANNOUNCE},
	[SETTING_GROUP_CONCURRENCY] = {"group_concurrency", INT4OID, 1,
								   DUTY_ADMIT_ALL},
	[SETTING_GROUP_BATCH] = {"group_batch", BOOLOID, 0, DUTY_ANNOUNCE},
	[SETTING_DEAD_LETTER_QUEUE] = {"dead_letter_queue", TEXTOID, 0,
								   DUTY_ANNOUNCE},
	[SETTING_MAX_AGE] = {"max_age", INTERVALOID, 1, DUTY_EXPIRE},
};

/* Blocked jobs first, or freeing a slot would move one out of reach. */
static const struct
{
	JobState state;
	IndexId index;
} state_indexes[] = {{JOB_BLOCKED, INDEX_BLOCKED}, {JOB_SCHEDULED, INDEX_DUE},
					 {JOB_READY, INDEX_LINE},	   {JOB_RUNNING, INDEX_LEASES},
					 {JOB_COMPLETED, INDEX_DONE},  {JOB_CANCELLED, INDEX_DONE},
					 {JOB_DEAD, INDEX_DEAD}};

#define NUM_UNFINISHED_STATES 4

static const QueueAttachment *attachments = NULL;
static int num_attachments = 0;

void
queue_set_attachments(const QueueAttachment *table, int count)
{
	attachments = table;
	num_attachments = count;
}

static bool
is_used_from_above(const char *queue)
{
	for (int i = 0; i < num_attachments; i++)
		if (attachments[i].uses && attachments[i].uses(queue))
			return true;
	return false;
}

static void
open_queue(Store *store, const char *function, const char *queue)
{
	store_open(store, function);
	check_queue_name("queue", queue);
	access_check(store, queue, ACCESS_ADMIN);
}

Setting
setting_from_name(const char *name)
{
	for (int i = SETTING_LEASE; i <= SETTING_MAX_AGE; i++)
		if (strcmp(settings_info[i].name, name) == 0)
			return (Setting) i;
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("unknown setting \"%s\" in reset", excerpt(name)),
			errhint("The settings are the other arguments of "
					"errand.configure_queue()."));
}

static void
check_dead_letter_queue(Store *store, const char *queue, const char *target)
{
	List *seen = NIL;
	KeyLock lock;

	check_queue_name("dead_letter_queue", target);
	access_check(store, target, ACCESS_PRODUCE);

	/* Held to the end, so that two changes cannot each make half a cycle. */
	key_lock(&lock, LOCK_DEAD_LETTERS, "", 0);
	store->settings = NIL;
	for (const char *next = target;
		 next && !list_member(seen, makeString((char *) next));
		 next = settings_get(store, next)->dead_letter_queue)
	{
		if (strcmp(next, queue) == 0)
			ereport(
				ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("dead_letter_queue \"%s\" would make a cycle", target),
				errdetail("Its dead jobs would come back to queue \"%s\".",
						  queue));
		seen = lappend(seen, makeString((char *) next));
	}
}

static void
check_setting(Store *store, const char *queue, Setting setting, Datum value)
{
	const char *name = settings_info[setting].name;
	int least = settings_info[setting].least;

	switch (settings_info[setting].type)
	{
		case INT4OID:
			check_at_least(name, DatumGetInt32(value), least);
			break;
		case INTERVALOID:
			check_duration(name, DatumGetIntervalP(value));
			if (duration_usecs(DatumGetIntervalP(value)) < least)
				ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("%s must be more than zero, not zero", name));
			break;
		case TEXTOID:
			check_dead_letter_queue(store, queue, TextDatumGetCString(value));
			break;
		default:
			break;
	}
}

void
queue_configure(const char *queue, const SettingsChange *change)
{
	Store store;

	open_queue(&store, "configure_queue", queue);
	for (int i = SETTING_LEASE; i <= SETTING_MAX_AGE; i++)
	{
		if (change->set[i] && change->reset[i])
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("%s cannot be both set and reset",
						   settings_info[i].name));
		if (change->set[i])
			check_setting(&store, queue, i, change->values[i]);
		if (change->set[i] || change->reset[i])
			pending_duty(queue, settings_info[i].duty, AT_ONCE);
	}
	settings_write(&store, queue, change);
	pending_wake_consumer(queue); /* a limit may have been raised */
	store_close(&store);
}

static bool
has_jobs(Store *store, const char *queue, size_t nstates)
{
	Snapshot latest = RegisterSnapshot(GetLatestSnapshot());
	Datum key = CStringGetTextDatum(queue);
	bool found = false;
	Row row;

	for (size_t i = 0; i < nstates && !found; i++)
		found =
			row_find_in(store, state_indexes[i].index, latest, 1, &key, &row);
	UnregisterSnapshot(latest);
	return found;
}

void
queue_set_paused(const char *queue, bool paused)
{
	SettingsChange change = {0};
	Store store;
	bool stored;

	open_queue(&store, paused ? "pause_queue" : "resume_queue", queue);
	stored = settings_get(&store, queue)->stored;
	if (!stored && !has_jobs(&store, queue, lengthof(state_indexes)) &&
		!is_used_from_above(queue))
		ereport(WARNING, errcode(ERRCODE_WARNING),
				errmsg("queue \"%s\" has no jobs or settings", queue),
				errhint("Check the name: queue names are case-sensitive."));

	change.set[SETTING_PAUSED] = true;
	change.values[SETTING_PAUSED] = BoolGetDatum(paused);
	if (paused || stored)
		settings_write(&store, queue, &change);
	if (!paused)
		pending_wake_consumer(queue);
	store_close(&store);
}

/* A queue's jobs in some states, and what to do with each. */
typedef struct Selection
{
	const char *queue;
	const JobState *states;
	int nstates;
	void (*act)(Store *store, Job *job);
} Selection;

static bool
has_state(const Selection *selection, JobState state)
{
	for (int i = 0; i < selection->nstates; i++)
		if (selection->states[i] == state)
			return true;
	return false;
}

static bool
act_on_row(Store *store, const Selection *selection, const Row *row)
{
	Job job;

	job_from_row(&job, row);

	/* Acting on one job of a group moves others, which only a lock notices. */
	while ((job.group_key || !job_take(store, &job)) &&
		   !job_lock_or_refresh(store, &job))
		if (!has_state(selection, job.state) ||
			strcmp(job.queue, selection->queue) != 0)
			return false;
	selection->act(store, &job);
	return true;
}

/* One snapshot finds each job once, however it moves meanwhile. */
static int64
act_on_selection(Store *store, const Selection *selection)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "errand selection", ALLOCSET_DEFAULT_SIZES);
	Snapshot latest = RegisterSnapshot(GetLatestSnapshot());
	Datum key = CStringGetTextDatum(selection->queue);
	int64 count = 0;

	for (size_t i = 0; i < lengthof(state_indexes); i++)
	{
		JobState state = state_indexes[i].state;
		MemoryContext old;
		Lookup lookup;
		Row row;

		if (!has_state(selection, state))
			continue;
		lookup_begin(&lookup, store, state_indexes[i].index, latest, 1, &key);
		old = MemoryContextSwitchTo(scratch);
		for (; lookup_next(&lookup, &row); MemoryContextReset(scratch))
			if (DatumGetChar(row.values[COL_STATE]) == (char) state)
				count += act_on_row(store, selection, &row);
		MemoryContextSwitchTo(old);
		lookup_end(&lookup);
	}
	UnregisterSnapshot(latest);
	MemoryContextDelete(scratch);
	return count;
}

int64
queue_retry_dead(const char *queue)
{
	const JobState dead = JOB_DEAD;
	Store store;
	int64 count;

	open_queue(&store, "retry_dead", queue);
	count = act_on_selection(&store, &(Selection){queue, &dead, 1, job_retry});
	store_close(&store);
	return count;
}

int64
queue_purge(const char *queue, const JobState *states, int count)
{
	Store store;
	int64 removed;

	open_queue(&store, "purge_queue", queue);
	removed = act_on_selection(&store,
							   &(Selection){queue, states, count, job_remove});
	store_close(&store);
	return removed;
}

bool
queue_drop(const char *queue, bool force)
{
	JobState states[lengthof(state_indexes)];
	Selection jobs = {queue, states, 0, job_remove};
	Store store;
	int64 removed;

	/* Unforced, it spares a job that is enqueued while it runs. */
	for (size_t i = force ? 0 : NUM_UNFINISHED_STATES; i < lengthof(states);
		 i++)
		states[jobs.nstates++] = state_indexes[i].state;

	open_queue(&store, "drop_queue", queue);
	if (!force && (has_jobs(&store, queue, NUM_UNFINISHED_STATES) ||
				   is_used_from_above(queue)))
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("queue \"%s\" has crons or unfinished jobs", queue),
				errhint("Pass force => true to remove them as well."));

	removed = 0;
	for (int i = 0; i < num_attachments; i++)
		removed += attachments[i].drop(queue);
	removed += act_on_selection(&store, &jobs);
	removed += keys_forget(&store, queue);
	removed += settings_delete(&store, queue);
	stats_drop_queue(queue);
	pending_wake_consumer(queue); /* it may have been paused */
	store_close(&store);
	return removed > 0;
}
