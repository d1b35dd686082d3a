/*
 * lifecycle.c
 *	  Every change of a job's state.
 */
#include "postgres.h"

#include <math.h>

#include "common/pg_prng.h"
#include "util/check.h"
#include "queue/errors.h"
#include "policy/groups.h"
#include "policy/keys.h"
#include "queue/lifecycle.h"
#include "wakeup/pending_wakeups.h"
#include "metrics/stats.h"

int32
job_max_attempts(Store *store, const Job *job)
{
	return job->max_attempts == QUEUE_MAX_ATTEMPTS
			   ? settings_get(store, job->queue)->max_attempts
			   : job->max_attempts;
}

static bool
out_of_attempts(Store *store, const Job *job)
{
	int32 most = job_max_attempts(store, job);

	return most > 0 && job->attempt >= most;
}

TimestampTz
job_expires_at(Store *store, const Job *job)
{
	const Settings *settings = settings_get(store, job->queue);

	return settings->has_max_age && job->first_due_at != NO_TIME
			   ? time_after(job->first_due_at, &settings->max_age)
			   : NEVER;
}

/* Call before the job's row is replaced or removed. */
static void
note_departure(Store *store, const Job *job)
{
	if (job->stored.state != JOB_NONE)
		stats_count_depth(job->stored.queue, job->stored.state, -1);
	if (job->stored.state == JOB_RUNNING && job->state != JOB_RUNNING &&
		settings_get(store, job->stored.queue)->max_running > 0)
		pending_wake_consumer(job->stored.queue);
}

static void
note_arrival(Store *store, const Job *job, bool is_new)
{
	stats_count_depth(job->queue, job->state, 1);
	if (job->state == JOB_READY)
		pending_wake_consumer(job->queue);
	else if (job->state == JOB_SCHEDULED)
		pending_duty(job->queue, DUTY_PROMOTE, job->run_at);
	else if (job->state == JOB_RUNNING)
		pending_duty(job->queue, DUTY_REAP, job->lease_until);
	else if (job->state == JOB_BLOCKED)
		pending_admission(job->queue, group_hash(job->group_key), true);

	/*
	 * The sweep for max_age finds a new job in time, so an enqueue reads no
	 * settings.  It can miss one that moves while it runs.
	 */
	if (!is_new && !state_is_final(job->state))
		pending_duty(job->queue, DUTY_EXPIRE, job_expires_at(store, job));
}

void
job_save(Store *store, Job *job)
{
	bool is_new = job->stored.state == JOB_NONE;

	if (job->state != JOB_RUNNING)
		job->lease_until = NO_TIME;
	note_departure(store, job);
	if (!job_write(store, job))
		elog(ERROR, "job %lld was changed while locked", (long long) job->id);
	note_arrival(store, job, is_new);
}

void
job_batch_save(Store *store, JobBatch *batch)
{
	int end;

	for (int first = 0; first < batch->count; first = end)
	{
		Job *jobs = batch->jobs;
		bool is_new = jobs[first].stored.state == JOB_NONE;

		end = first + 1;
		while (end < batch->count && jobs[end].state == jobs[first].state &&
			   strcmp(jobs[end].queue, jobs[first].queue) == 0)
			end++;
		for (int i = first; i < end; i++)
			note_departure(store, &jobs[i]);
		jobs_insert(store, &jobs[first], end - first);
		for (int i = first; i < end; i++)
			note_arrival(store, &jobs[i], is_new);
	}
	batch->count = 0;
}

/* Saves a job that is due, behind its group if it must wait for that. */
static void
save_due(Store *store, Job *job)
{
	job->state = job->group_key ? group_join(store, job) : JOB_READY;
	job_save(store, job);

	/* A follower gives up its slot on the way, and may be next for it. */
	if (job->state == JOB_BLOCKED && job->started_at != NO_TIME)
	{
		group_admit(store, job->queue, group_hash(job->group_key));
		job_find(store, job->id, job);
	}
}

void
job_place(Store *store, Job *job, TimestampTz run_at, JobBatch *batch)
{
	job->run_at = run_at;
	job->state = run_at > store->now ? JOB_SCHEDULED : JOB_READY;

	/* It must not overtake one that waits for the scheduler: it waits too. */
	if (job->state == JOB_READY && job->group_key &&
		job->stored.state == JOB_NONE && group_has_overdue(store, job))
		job->state = JOB_SCHEDULED;

	if (job->state == JOB_READY)
	{
		job->turn = job->stored.state == JOB_NONE ? job->id : store_next_id();
		if (job->first_due_at == NO_TIME)
			job->first_due_at = run_at;
	}

	if (batch && job->group_key == NULL)
		batch->jobs[batch->count++] = *job;
	else if (job->state == JOB_READY)
		save_due(store, job);
	else
		job_save(store, job);
}

void
job_reschedule(Store *store, Job *job, TimestampTz run_at)
{
	if (job->state != JOB_SCHEDULED && run_at <= store->now)
	{
		job->run_at = run_at;
		job_save(store, job);
		return;
	}

	/* max_age should not take a job that was put off before it ever ran. */
	if (job->started_at == NO_TIME)
		job->first_due_at = NO_TIME;
	job_place(store, job, run_at, NULL);
}

void
job_regroup(Store *store, Job *job, const char *group_key, TimestampTz run_at)
{
	group_leave(store, job);
	job->group_key = group_key;
	job->state = JOB_SCHEDULED;
	job_reschedule(store, job, run_at);
}

/* Never 0, and never repeated: not even a failover replays random bits. */
static int64
new_token(void)
{
	static uint64 pool[128];
	static size_t left = 0;

	if (left == 0)
	{
		if (!pg_strong_random(pool, sizeof(pool)))
			ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR),
					errmsg("could not generate a random receipt"));
		left = lengthof(pool);
	}
	return (int64) (pool[--left] | 1);
}

bool
job_start(Store *store, Job *job, TimestampTz lease_until, Datum worker)
{
	bool is_first = job->started_at == NO_TIME;
	JobState from = job->stored.state;

	job->state = JOB_RUNNING;
	job->attempt += job->attempt < PG_INT32_MAX;
	job->token = new_token();
	job->worker = worker;
	job->started_at = store->now;
	job->lease_until = lease_until;
	job->lease = lease_until - store->now;
	if (is_first)
		job->first_started_at = store->now;
	if (!job_write(store, job))
		return false;

	stats_count_depth(job->queue, from, -1);
	if (is_first)
		key_release(store, job);
	note_arrival(store, job, false);
	stats_count_event(job->queue, EVENT_CLAIMED);
	stats_count_wait(job->queue, store->now - job->run_at);
	return true;
}

void
job_extend(Store *store, Job *job, TimestampTz lease_until)
{
	job->state = JOB_RUNNING;
	job->lease_until = lease_until;
	job_save(store, job);
}

/* Ends the job's receipt, and its hold on a key and on its group. */
static void
let_go(Store *store, Job *job)
{
	job->token = 0;
	if (state_is_final(job->stored.state))
		return;
	if (job->started_at == NO_TIME)
		key_release(store, job);
	group_leave(store, job);
}

static void
delete_job(Store *store, Job *job)
{
	note_departure(store, job);
	if (!job_delete(store, job))
		elog(ERROR, "job %lld was changed while locked", (long long) job->id);
}

void
job_remove(Store *store, Job *job)
{
	if (!state_is_final(job->state))
		pending_wake_watchers(job->queue);
	let_go(store, job);
	job->state = JOB_NONE;
	delete_job(store, job);
}

static void
finish(Store *store, Job *job, JobState state, JobBatch *batch)
{
	const Settings *settings = settings_get(store, job->queue);
	bool dead = state == JOB_DEAD;
	TimestampTz keep_until = time_after(
		store->now, dead ? &settings->keep_dead : &settings->keep_completed);

	let_go(store, job);
	job->state = state;
	job->finished_at = store->now;
	job->lease_until = job->first_due_at = NO_TIME;
	pending_wake_watchers(job->queue);
	if (keep_until == store->now)
	{
		delete_job(store, job);
		return;
	}
	if (batch && job->stored.deleted)
		batch->jobs[batch->count++] = *job;
	else
		job_save(store, job);
	pending_duty(job->queue, dead ? DUTY_PRUNE_DEAD : DUTY_PRUNE_DONE,
				 keep_until);
}

void
job_complete(Store *store, Job *job, JobBatch *batch)
{
	stats_count_event(job->queue, EVENT_COMPLETED);
	finish(store, job, JOB_COMPLETED, batch);
}

void
job_cancel(Store *store, Job *job)
{
	finish(store, job, JOB_CANCELLED, NULL);
}

static void
start_afresh(Store *store, Job *job, TimestampTz run_at)
{
	job->attempt = 0;
	job->finished_at = job->first_due_at = NO_TIME;
	job_place(store, job, run_at, NULL);
}

void
job_retry(Store *store, Job *job)
{
	let_go(store, job);
	start_afresh(store, job, Max(job->run_at, store->now));
}

void
job_move(Store *store, Job *job, const char *queue, const char *source_queue)
{
	let_go(store, job);
	pending_wake_watchers(job->queue);
	job->queue = queue;
	job->source_queue = source_queue;
	job->earlier_attempts =
		(int32) Min((int64) job->earlier_attempts + job->attempt, PG_INT32_MAX);
	start_afresh(store, job, store->now);
}

static void
give_up(Store *store, Job *job)
{
	const char *target = settings_get(store, job->queue)->dead_letter_queue;

	if (target)
		job_move(store, job, target, job->queue);
	else
		finish(store, job, JOB_DEAD, NULL);
}

void
job_expire(Store *store, Job *job)
{
	errors_append(job, "max_age has passed", store->now);
	if (settings_get(store, job->queue)->expire_in_place)
		finish(store, job, JOB_DEAD, NULL);
	else
		give_up(store, job);
}

static TimestampTz
after_backoff(Store *store, const Job *job)
{
	const Settings *settings = settings_get(store, job->queue);
	double doubled = ldexp((double) duration_usecs(&settings->backoff),
						   Min(Max(job->attempt - 1, 0), 100));
	double usecs = Min(doubled, duration_usecs(&settings->max_backoff));
	double jitter = pg_prng_double(&pg_global_prng_state) / 4;

	return store->now + (int64) Max(usecs * (1 - jitter), 0);
}

/* With NO_TIME, the retry follows the queue's backoff. */
void
job_fail(Store *store, Job *job, const char *error, TimestampTz retry_at,
		 bool permanent)
{
	stats_count_event(job->queue, EVENT_FAILED);
	errors_append(job, error, store->now);
	job->token = 0;
	if (permanent || out_of_attempts(store, job))
		give_up(store, job);
	else
		job_place(store, job,
				  retry_at == NO_TIME ? after_backoff(store, job) : retry_at,
				  NULL);
}

void
job_release(Store *store, Job *job, TimestampTz run_at)
{
	job->token = 0;
	job->attempt -= job->attempt > 0;
	if (run_at > store->now)
		job_place(store, job, run_at, NULL);
	else if (job->state == JOB_RUNNING)
		save_due(store, job);
	else
		job_save(store, job); /* its lease had lapsed: it has its place */
}

/* The receipt lives on, so a slow holder can still finish the job. */
void
job_lapse(Store *store, Job *job)
{
	stats_count_event(job->queue, EVENT_LAPSED);
	errors_append(job, "the lease lapsed", store->now);
	if (out_of_attempts(store, job))
		give_up(store, job);
	else
		save_due(store, job);
}
