/*
 * admin.c
 *	  Pausing, purging and dropping a whole queue.
 */
#include "postgres.h"

#include "admin/admin.h"
#include "metrics/stats.h"
#include "policy/access.h"
#include "policy/keys/keys.h"
#include "queue/edit.h"
#include "queue/lifecycle.h"
#include "queue/queue.h"
#include "queue/selection.h"
#include "store/tenant_settings.h"
#include "util/check.h"
#include "wakeup/pending_wakeups.h"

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

void
queue_set_paused(const char *queue, bool paused)
{
	SettingsChange change = {0};
	Store store;
	bool stored;

	open_queue(&store, paused ? "pause_queue" : "resume_queue", queue);
	stored = settings_get(&store, queue)->stored;
	if (!stored && !selection_exists(&store, queue, ALL_STATES) &&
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
	int64 holder;
	Job job;

	job_from_row(&job, row);
	if (!selection_own(&call->store, &job, call->queue, STATE_BIT(JOB_DEAD)))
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
	if (!force && (selection_exists(&store, queue, UNFINISHED_STATES) ||
				   is_used_from_above(queue)))
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("queue \"%s\" has crons or unfinished jobs", queue),
				errhint("Pass force => true to remove them as well."));

	for (int i = 0; i < num_attachments; i++)
		removed += attachments[i].drop(queue);

	/* Unless it is forced, it spares a job that is enqueued while it runs. */
	removed += selection_apply(&store, queue, force ? ALL_STATES : FINAL_STATES,
							   job_remove);
	removed += keys_forget(&store, queue);
	removed += tenant_settings_delete_all(&store, queue);
	removed += settings_delete(&store, queue);
	pending_duty(queue, DUTY_UNPARK_ALL, AT_ONCE);
	stats_drop_queue(queue);
	pending_wake_consumer(queue); /* it may have been paused */
	store_close(&store);
	return removed > 0;
}

void
queue_forget_keys(const char *queue)
{
	Store store;

	open_queue(&store, "purge_queue", queue);
	keys_forget(&store, queue);
	store_close(&store);
}
