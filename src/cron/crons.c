/*
 * crons.c
 *	  Recurring jobs: saving them, and turning their ticks into jobs.
 *
 * A cron's row holds its first tick that has not been dealt with.  The
 * scheduler locks the row, enqueues and advances it in one transaction, so each
 * tick is dealt with exactly once.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "cron/cron.h"
#include "policy/access.h"
#include "util/check.h"
#include "cron/crons.h"
#include "queue/queue.h"
#include "wakeup/pending_wakeups.h"
#include "cron/cron_row.h"
#include "util/subxact.h"

/* A tick more than this late is missed. */
#define GRACE_SECS 60
#define MAX_MISSED_TICKS 1000
#define MAX_DUE_TICKS (MAX_MISSED_TICKS + GRACE_SECS + 1)

/*
 * Where a batch ends.  Each cron is a subtransaction, and more than 64 would
 * slow every snapshot in the cluster.
 */
#define BATCH_CRONS 32
#define BATCH_JOBS 1000
#define BATCH_BYTES ((int64) 16 * 1024 * 1024)

/* How far an update of the zone database is taken to move a tick. */
#define ZONE_SHIFT_USECS (3 * USECS_PER_HOUR)

#define RETRY_BROKEN_USECS USECS_PER_MINUTE
#define RETRY_LOCKED_USECS (250 * USECS_PER_MSEC)

/* How many of its latest missed ticks a cron runs. */
static int
missed_ticks_to_run(const char *missed)
{
	if (strcmp(missed, "once") == 0)
		return 1;
	if (strcmp(missed, "all") == 0)
		return MAX_MISSED_TICKS;
	if (strcmp(missed, "skip") == 0)
		return 0;
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("missed must be \"once\", \"all\" or \"skip\", "
						   "not \"%s\"",
						   excerpt(missed))));
}

static void
check_cron_name(const char *name)
{
	size_t length = strlen(name);
	bool sound = length >= 1 && length <= MAX_CRON_NAME;

	for (size_t i = 0; sound && i < length; i++)
		sound = (unsigned char) name[i] >= ' ' && name[i] != '\x7F';
	if (!sound)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("invalid cron name \"%s\"", excerpt(name)),
			 errdetail("A name is 1 to %d bytes, with no control characters.",
					   MAX_CRON_NAME)));
}

/* The queue, which is NULL if there is no such cron, is not disclosed. */
static void
check_cron_access(const char *name, const char *queue)
{
	Store store;

	store_open(&store, NULL);
	if (!access_allowed(&store, queue, ACCESS_ADMIN))
		ereport(
			ERROR,
			(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			 errmsg("permission denied for cron \"%s\"", name),
			 errdetail("Changing a cron takes admin access to its queue.")));
	store_close(&store);
}

/* Finds a cron that the caller may change. */
static bool
find_own(const char *name, bool lock, Cron *cron)
{
	bool found = cron_find(name, lock, cron);

	check_cron_access(name, found ? cron->queue : NULL);
	return found;
}

/* The same, locked.  A role without access never gets as far as the lock. */
static bool
lock_own(const char *name, Cron *cron)
{
	check_cron_name(name);
	return find_own(name, false, cron) && find_own(name, true, cron);
}

static TimestampTz
tick_after(const CronSchedule *schedule, TimestampTz after)
{
	TimestampTz tick;

	if (!cron_next_tick(schedule, after, &tick))
		ereport(ERROR, (errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
						errmsg("the cron's next run is out of range")));
	return tick;
}

/* Sets a cron going from now: or from its last run, if the clock went back. */
static void
start(Cron *cron)
{
	CronSchedule schedule;
	TimestampTz now = GetCurrentTimestamp();

	cron_parse(cron->spec, cron->timezone, &schedule);
	cron->next_run_at = tick_after(&schedule, Max(now, cron->last_run_at));
}

static void
clear_error(Cron *cron)
{
	cron->last_error = NULL;
	cron->retry_at = NO_TIME;
}

/* Returns the cron's next run, having told the scheduler of it. */
static TimestampTz
announce(const Cron *cron)
{
	if (cron->next_run_at != NO_TIME)
		pending_duty("", DUTY_CRON, cron->next_run_at);
	return cron->next_run_at;
}

/* A cron that has never run, checked and with the defaults filled in. */
static Cron
cron_from_spec(const CronSpec *spec)
{
	CronSchedule schedule;
	Cron cron = {
		.name = spec->name,
		.spec = spec->spec,
		.queue = spec->queue,
		.payload = spec->payload,
		.priority = spec->priority,
		.missed = spec->missed ? spec->missed : "once",
		.overlap = !spec->no_overlap,
		.has_max_attempts = spec->has_max_attempts,
		.max_attempts = spec->max_attempts,
		.last_run_at = NO_TIME,
		.retry_at = NO_TIME,
	};

	check_cron_name(cron.name);
	check_queue_name("queue", cron.queue);
	access_require(cron.queue, ACCESS_ADMIN);
	cron_parse(cron.spec, spec->timezone ? spec->timezone : DEFAULT_CRON_ZONE,
			   &schedule);
	cron.timezone = pg_get_timezone_name(schedule.zone);
	if (cron.payload == NULL)
		cron.payload = DatumGetJsonbP(
			DirectFunctionCall1(jsonb_in, CStringGetDatum("{}")));
	check_size("payload", cron.payload);
	(void) missed_ticks_to_run(cron.missed);
	if (cron.has_max_attempts)
		check_at_least("max_attempts", cron.max_attempts, 0);
	return cron;
}

static bool
same_ticks(const Cron *a, const Cron *b)
{
	return strcmp(a->spec, b->spec) == 0 &&
		   strcmp(a->timezone, b->timezone) == 0;
}

static bool
same_definition(const Cron *a, const Cron *b)
{
	return same_ticks(a, b) && strcmp(a->queue, b->queue) == 0 &&
		   VARSIZE(a->payload) == VARSIZE(b->payload) &&
		   memcmp(a->payload, b->payload, VARSIZE(a->payload)) == 0 &&
		   a->priority == b->priority && strcmp(a->missed, b->missed) == 0 &&
		   a->overlap == b->overlap &&
		   a->has_max_attempts == b->has_max_attempts &&
		   (!a->has_max_attempts || a->max_attempts == b->max_attempts);
}

/* Gives a locked cron a new definition.  A tick that is due stays due. */
static TimestampTz
replace(Cron *old, const Cron *new)
{
	if (old->next_run_at != NO_TIME && !same_ticks(old, new))
	{
		old->spec = new->spec;
		old->timezone = new->timezone;
		start(old);
	}
	clear_error(old);
	cron_write_definition(new);
	cron_write_progress(old);
	return announce(old);
}

TimestampTz
crons_set(const CronSpec *spec)
{
	Cron cron = cron_from_spec(spec);
	Cron old;

	/* Go round again if another transaction creates or drops it meanwhile. */
	for (;;)
	{
		if (!find_own(cron.name, false, &old))
		{
			start(&cron);
			if (cron_insert(&cron))
				return announce(&cron);
		}
		else if (same_definition(&old, &cron) && old.last_error == NULL)
			return old.next_run_at;
		else if (find_own(cron.name, true, &old))
			return replace(&old, &cron);
		CHECK_FOR_INTERRUPTS();
	}
}

bool
crons_drop(const char *name)
{
	Cron cron;

	if (!lock_own(name, &cron))
		return false;
	cron_delete(&cron);
	return true;
}

bool
crons_set_paused(const char *name, bool paused)
{
	Cron cron;

	if (!lock_own(name, &cron))
		return false;
	if (paused == (cron.next_run_at == NO_TIME))
		return true;

	if (paused)
		cron.next_run_at = NO_TIME;
	else
		start(&cron);
	clear_error(&cron);
	cron_write_progress(&cron);
	announce(&cron);
	return true;
}

bool
crons_use_queue(const char *queue)
{
	return cron_count_of_queue(queue) > 0;
}

int64
crons_drop_queue(const char *queue)
{
	return cron_delete_of_queue(queue);
}

static bool
last_job_unfinished(const Cron *cron)
{
	Store store;
	Job job;
	bool unfinished;

	if (cron->last_job_id == 0)
		return false;
	store_open(&store, NULL);

	/* One in a dead-letter queue has died, as far as its cron goes. */
	unfinished = job_find(&store, cron->last_job_id, &job) &&
				 !state_is_final(job.state) && job.source_queue == NULL;
	store_close(&store);
	return unfinished;
}

/*
 * The time up to which ticks have been dealt with.  If the saved tick is a tick
 * no longer, its zone's rules have changed, and may have moved it earlier.
 */
static TimestampTz
dealt_with_until(const Cron *cron, const CronSchedule *schedule)
{
	if (tick_after(schedule, cron->next_run_at - 1) == cron->next_run_at)
		return cron->next_run_at - 1;
	return Max(cron->next_run_at - ZONE_SHIFT_USECS - 1, cron->last_run_at);
}

/* Stores the ticks up to now that get a job, oldest first; returns how many. */
static int
due_ticks(const Cron *cron, const CronSchedule *schedule, TimestampTz now,
		  TimestampTz *ticks)
{
	TimestampTz dealt_with = dealt_with_until(cron, schedule);
	TimestampTz last_missed = now - GRACE_SECS * USECS_PER_SEC - 1;
	int count;

	if (!cron->overlap && last_job_unfinished(cron))
		return 0;
	count = cron_latest_ticks(schedule, dealt_with, last_missed,
							  missed_ticks_to_run(cron->missed), ticks);
	count += cron_latest_ticks(schedule, Max(dealt_with, last_missed), now,
							   GRACE_SECS + 1, ticks + count);
	return cron->overlap ? count : Min(count, 1);
}

/* Enqueues a locked cron's due ticks and advances it.  Returns the jobs made.
 */
static int
fire(Cron *cron, TimestampTz now)
{
	TimestampTz ticks[MAX_DUE_TICKS];
	CronSchedule schedule;
	int due;
	int count;

	cron_parse(cron->spec, cron->timezone, &schedule);
	due = due_ticks(cron, &schedule, now, ticks);
	count = (int) Min(due, BATCH_BYTES / VARSIZE(cron->payload) + 1);

	if (count > 0)
	{
		JobSpec *jobs = palloc(count * sizeof(JobSpec));

		for (int i = 0; i < count; i++)
			jobs[i] = (JobSpec){
				.payload = cron->payload,
				.priority = cron->priority,
				.has_run_at = true,
				.run_at = ticks[i],
				.keep_run_at = true,
				.has_max_attempts = cron->has_max_attempts,
				.max_attempts = cron->max_attempts,
			};
		queue_enqueue(cron->queue, jobs, count);
		cron->last_run_at = ticks[count - 1];
		cron->last_job_id = jobs[count - 1].id;
	}
	cron->next_run_at = count < due ? ticks[count] : tick_after(&schedule, now);
	clear_error(cron);
	cron_write_progress(cron);
	return count;
}

/* An error that comes of the server's state, and would meet any cron. */
static bool
error_is_passing(int sqlerrcode)
{
	int category = ERRCODE_TO_CATEGORY(sqlerrcode);

	return category == ERRCODE_TRANSACTION_ROLLBACK ||
		   category == ERRCODE_INSUFFICIENT_RESOURCES ||
		   category == ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE ||
		   category == ERRCODE_OPERATOR_INTERVENTION;
}

/* Leaves a cron that cannot fire for later, with its ticks still due. */
static void
set_aside(Cron *cron, const ErrorData *error, TimestampTz now)
{
	if (cron->last_error == NULL ||
		strcmp(cron->last_error, error->message) != 0)
		ereport(WARNING, (errcode(error->sqlerrcode),
						  errmsg("errand could not fire cron \"%s\": %s",
								 cron->name, error->message)));
	cron->last_error = error->message;
	cron->retry_at = now + RETRY_BROKEN_USECS;
	cron_write_progress(cron);
}

typedef struct Firing
{
	Cron cron;
	TimestampTz now;
	int jobs;
} Firing;

static void
run_firing(void *argument)
{
	Firing *firing = argument;

	firing->jobs = fire(&firing->cron, firing->now);
}

/* In a subtransaction, so that one broken cron does not stop the rest. */
static int
try_to_fire(Cron *cron, TimestampTz now)
{
	Firing firing = {*cron, now, 0};
	ErrorData *error = try_in_subxact(run_firing, &firing);

	if (error != NULL && error_is_passing(error->sqlerrcode))
		ReThrowError(error);
	if (error != NULL)
		set_aside(cron, error, now);
	return firing.jobs;
}

TimestampTz
crons_fire(TimestampTz now)
{
	Cron cron;
	int crons = 0;
	int64 jobs = 0;
	int64 bytes = 0;
	TimestampTz next;

	while (cron_take_due(now, &cron))
	{
		int made = try_to_fire(&cron, now);

		jobs += made;
		bytes += (int64) Max(made, 1) * VARSIZE(cron.payload);
		if (++crons == BATCH_CRONS || jobs >= BATCH_JOBS ||
			bytes >= BATCH_BYTES)
			return AT_ONCE;
	}

	/* One that is still due is locked, and a rollback would wake no one. */
	next = cron_first_due(NO_TIME);
	if (next > now)
		return next;
	next = cron_first_due(now);
	return Min(next, now + RETRY_LOCKED_USECS);
}
