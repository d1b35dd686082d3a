/*
 * admin.c
 *	  Pausing, purging and dropping a whole queue.
 */
#include "postgres.h"

#include "admin/admin.h"
#include "metrics/stats.h"
#include "miscadmin.h"
#include "policy/access.h"
#include "policy/keys/keys.h"
#include "policy/limits/rate_cache.h"
#include "queue/edit.h"
#include "queue/lifecycle.h"
#include "queue/queue.h"
#include "queue/selection.h"
#include "store/queue_parts.h"
#include "util/check.h"
#include "utils/builtins.h"
#include "wakeup/pending_wakeups.h"

static void
open_queue(Store *store, const char *function, const char *queue)
{
	store_open(store, function);
	check_queue_name("queue", queue);
	access_check(store, queue, ACCESS_ADMIN);
}

void
queue_set_paused(const char *queue, bool paused)
{
	SettingsChange change = {0};
	Store store;
	bool stored;

	open_queue(&store, paused ? "pause_queue" : "resume_queue", queue);
	stored = settings_get(&store, queue)->stored;
	if (!stored && !queue_has_rows(&store, queue, PART_LISTED))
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

typedef struct RetryDead
{
	Store store;
	const char *queue;
	int64 retried;
	int64 passed_over;
} RetryDead;

static void
retry_if_dead(Row *row, void *arg)
{
	RetryDead *call = arg;
	Selection dead = {.queue = call->queue, .states = STATE_BIT(JOB_DEAD)};
	int64 holder;
	Job job;

	/* A job whose key is held has to stay. */
	job_from_row(&job, row);
	if (!job_own(&call->store, &job, &dead, job.unique_key == NULL))
		return;
	if (edit_retry_job(&call->store, &job, &holder))
		call->retried++;
	else
		key_warn_held(call->queue, &job, holder, ++call->passed_over);
}

int64
queue_retry_dead(const char *queue)
{
	RetryDead call = {.queue = queue};

	open_queue(&call.store, "retry_dead", queue);
	selection_visit(&call.store, queue, STATE_BIT(JOB_DEAD), retry_if_dead,
					&call);
	key_warn_total(call.passed_over);
	store_close(&call.store);
	return call.retried;
}

int64
queue_purge(const char *queue, const JobState *states, int count)
{
	StateSet set = 0;
	Store store;
	int64 removed;

	open_queue(&store, "purge_queue", queue);
	for (int i = 0; i < count; i++)
		set |= STATE_BIT(states[i]);
	removed = selection_apply(&store, queue, set, job_remove);
	store_close(&store);
	return removed;
}

/* Raises if dropping the queue would lose a job, or the source of some. */
static void
require_unused(Store *store, const char *queue)
{
	const char *in_use = NULL;

	if (selection_exists(store, queue, UNFINISHED_STATES))
		in_use = "unfinished jobs";
	for_each_part (part)
		if (in_use == NULL && part->rank == PART_ACTIVE)
			in_use = part_describe(store, part, queue);
	if (in_use)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("queue \"%s\" has %s", queue, in_use),
				errhint("Pass force => true to drop it all the same."));
}

bool
queue_drop(const char *queue, bool force)
{
	Store store;
	int64 removed = 0;

	open_queue(&store, "drop_queue", queue);

	/* It may only look empty, and dropping its settings would end the hold. */
	if (settings_get(&store, queue)->moving && !(force && access_is_owner()))
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("queue \"%s\" is in the middle of a move", queue),
				errhint("Let errand.move_queue() finish on the router."));
	if (!force)
		require_unused(&store, queue);

	/*
	 * What makes jobs goes before they do.  Unless it is forced, this spares a
	 * job or an active part that is added while it runs.
	 */
	for_each_part (part)
		if (force && part->rank == PART_ACTIVE)
			removed += part_remove(&store, part, queue);
	removed += selection_apply(&store, queue, force ? ALL_STATES : FINAL_STATES,
							   job_remove);
	for_each_part (part)
		if (part->rank < PART_ACTIVE)
			removed += part_remove(&store, part, queue);
	rate_cache_forget(MyDatabaseId, queue);
	stats_drop_queue(queue);
	pending_wake_consumer(queue); /* it may have been paused */
	store_close(&store);
	return removed > 0;
}

void
queue_forget_keys(const char *queue)
{
	Datum key = CStringGetTextDatum(queue);
	Store store;

	open_queue(&store, "purge_queue", queue);
	rows_delete(&store, INDEX_KEY_EXPIRY, 1, &key, NULL, NULL);
	store_close(&store);
}
