/*
 * sweeps.c
 *	  The duties that walk a whole queue or index, a little at each step.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "scheduler/sweeps.h"
#include "store/settings.h"
#include "util/check.h"

#define QUEUES_PER_STEP 200
#define GROUPS_PER_STEP 200
#define JOBS_PER_STEP 1000
#define CAREFUL_JOBS_PER_STEP 50

/* The sweep for max_age rests for this many times as long as it worked. */
#define REST_FACTOR 10
#define LEAST_REST (50 * USECS_PER_MSEC)

static void
set_midway(TaskStep *step, bool midway)
{
	step->progress->midway = midway;
	if (midway)
		step->next = AT_ONCE;
}

void
sweep_index(TaskStep *step, Store *store, IndexId index, Duty duty)
{
	TaskProgress *progress = step->progress;
	char *queue = progress->midway ? progress->queue : "";

	for (int i = 0; i < QUEUES_PER_STEP && queue; i++)
	{
		queue = index_next_queue(store, index, SnapshotAny, queue);
		if (queue)
			task_add(duty, queue, 0);
	}
	strlcpy(progress->queue, queue ? queue : "", sizeof(progress->queue));
	set_midway(step, queue != NULL);
}

/* Admits the blocked jobs of each of a queue's groups, in order of hash. */
void
sweep_for_groups(TaskStep *step, Store *store)
{
	const char *queue = step->task->queue;
	int64 hash =
		step->progress->midway ? step->progress->position.major : PG_INT64_MIN;
	bool more = true;

	/* This duty stands for every DUTY_ADMIT, so for those of tenants too. */
	if (!step->progress->midway)
		task_add(DUTY_UNPARK_ALL, queue, 0);
	for (int i = 0; i < GROUPS_PER_STEP && more; i++)
	{
		more = group_next_blocked(store, queue, &hash);
		if (!more)
			break;

		/* A group that gives trouble gets a task of its own. */
		if (step->careful ||
			maintenance_admit(store, queue, hash) != ADMIT_DONE)
			task_add(DUTY_ADMIT, queue, hash);
		more = hash < PG_INT64_MAX;
		hash += more;
	}
	step->progress->position.major = hash;
	set_midway(step, more);
}

/* Expires a batch of jobs, and returns where to go on in the index. */
static Position
expire_some(TaskStep *step, Store *store, IndexId index)
{
	TaskProgress *progress = step->progress;
	List *expired = NIL;
	ListCell *cell;
	QueueScan scan;

	scan_begin(&scan, store, index, step->task->queue, progress->position);
	scan.budget = step->careful ? CAREFUL_JOBS_PER_STEP : JOBS_PER_STEP;
	while (scan_next(&scan))
	{
		Row *row = palloc(sizeof(Row));
		TimestampTz expires_at;

		scan_row(&scan, row);
		expires_at = maintenance_expires_at(store, row);
		if (expires_at <= store->now && scan_is_free(&scan))
			expired = lappend(expired, row);
		else
			progress->earliest = Min(progress->earliest, expires_at);
	}
	scan_end(&scan);

	foreach (cell, expired)
		step_act(step, store, lfirst(cell), 1, maintenance_expire);

	/* Held jobs are left to the next pass, since each pass walks the queue. */
	if (step->met_held_rows)
		progress->earliest = store->now;
	step->met_held_rows = false;
	return scan.resume;
}

/*
 * No index orders jobs by age, as every queue would pay for it.  Instead this
 * visits all the queue's unfinished jobs, and learns when the next will
 * expire.  A claim checks the age too, so a late sweep delivers nothing late.
 */
void
sweep_for_expired(TaskStep *step, Store *store)
{
	const Settings *settings = settings_get(store, step->task->queue);
	TaskProgress *progress = step->progress;
	MonoTime began = monotonic_now();
	MonoTime ended;

	if (!setting_is_set(settings, SETTING_MAX_AGE))
	{
		progress->midway = false;
		return;
	}
	if (!progress->midway)
	{
		if (began < progress->rest_until)
		{
			step->next = AT_ONCE;
			step->rest_until = progress->rest_until;
			return;
		}
		progress->stage = job_index_from(0, UNFINISHED_STATES);
		progress->position = POSITION_MIN;
		progress->usecs_spent = 0;

		/* A job that is enqueued from now on expires no sooner. */
		progress->earliest = time_after(store->now, &settings->max_age);
	}

	progress->position = expire_some(step, store, progress->stage);
	if (!position_before(progress->position, POSITION_MAX))
	{
		/* A job does not age while it waits for jobs or signals. */
		do
			progress->stage =
				job_index_from(progress->stage + 1, UNFINISHED_STATES);
		while (progress->stage == INDEX_AWAITING);
		progress->position = POSITION_MIN;
	}

	ended = monotonic_now();
	progress->usecs_spent += ended - began;
	progress->rest_until =
		ended + Max(progress->usecs_spent * REST_FACTOR, LEAST_REST);
	step->next = progress->earliest;
	set_midway(step, progress->stage < NUM_INDEXES);
	if (!progress->midway)
		step->rest_until = progress->rest_until;
}
