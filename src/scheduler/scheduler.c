/*
 * scheduler.c
 *	  The worker that does a database's timed work.
 *
 * It keeps an agenda of errands, each a duty for one queue, and sleeps until
 * the first is due or a backend posts an earlier one.  Each step is a short
 * transaction of its own.  The agenda is only a cache: a sweep of the tables
 * rebuilds it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "api/sqs/moves.h"
#include "storage/ipc.h"
#include "store/external_writes.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "scheduler/agenda.h"
#include "workers/worker.h"

/* A step that meets a lock or an error is tried again, ever less often. */
#define FIRST_RETRY (4 * USECS_PER_MSEC)
#define LAST_RETRY USECS_PER_SEC

static const char *const duty_names[] = {
	[DUTY_PROMOTE] = "promote due jobs",
	[DUTY_REAP] = "reap lapsed leases",
	[DUTY_PRUNE_DONE] = "prune completed jobs",
	[DUTY_PRUNE_DEAD] = "prune dead jobs",
	[DUTY_PRUNE_KEYS] = "prune unique keys",
	[DUTY_EXPIRE] = "apply max_age",
	[DUTY_ADMIT_ALL] = "admit blocked jobs",
	[DUTY_ANNOUNCE] = "notify listeners",
	[DUTY_CRON] = "fire crons",
	[DUTY_SQS_MOVE] = "move messages",
	[DUTY_ADMIT] = "admit blocked jobs",
	[DUTY_AWAIT_XACT] = "await a prepared transaction",
	[DUTY_SWEEP] = "find its work"};

static MemoryContext step_context;
static int num_failing = 0;
static char last_failure[WORKER_DETAIL_SIZE];
static bool stood_down = false;

static void
report_working(void)
{
	if (!errand_scheduler)
		roster_report(WORKER_OFF, "errand.scheduler is off");
	else
		roster_report(WORKER_RUNNING, num_failing > 0 ? last_failure : NULL);
}

static void
start_afresh(TimestampTz when)
{
	Errand sweep;

	agenda_clear();
	num_failing = 0;
	errand_init(&sweep, DUTY_SWEEP, "", 0);
	agenda_add(&sweep, when);
}

/* Waiters and listeners depend on the others, so those are never off. */
static bool
is_turned_off(Duty duty)
{
	return !errand_scheduler && duty != DUTY_ADMIT_ALL && duty != DUTY_ADMIT &&
		   duty != DUTY_ANNOUNCE && duty != DUTY_AWAIT_XACT &&
		   duty != DUTY_SWEEP;
}

static void
do_step(Step *step)
{
	Duty duty = step->errand->duty;
	Oid user;
	int security;

	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(user, security | SECURITY_RESTRICTED_OPERATION);
	if (duty == DUTY_SQS_MOVE)
		step->next = sqs_move_step(GetCurrentTimestamp());
	else
		duty_step(step);
	SetUserIdAndSecContext(user, security);

	/*
	 * Other steps are simply done again if a crash loses them, and whatever
	 * depends on one flushes it.  These make jobs, so they flush at once.
	 */
	if (duty == DUTY_CRON || duty == DUTY_SQS_MOVE)
		ForceSyncCommit();
}

/* Returns why nothing may be done now, or NULL. */
static const char *
attempt(Step *step, volatile bool *began)
{
	const char *closed;

	worker_begin();
	MemoryContextSwitchTo(step_context);
	if (!catalog_installed())
	{
		roster_report(WORKER_UNNEEDED, NULL);
		proc_exit(0);
	}
	closed = external_writer();
	*began = true;
	if (closed == NULL && !is_turned_off(step->errand->duty))
		do_step(step);

	/* A restore may have begun, and its first rows have been seen. */
	if (closed == NULL)
		closed = external_writer();
	if (closed)
		AbortCurrentTransaction();
	else
		worker_commit();
	return closed;
}

/* The same, but an error goes in the step's results. */
static const char *
attempt_and_recover(Step *step)
{
	const char *volatile closed = NULL;
	volatile bool began = false;

	PG_TRY();
	{
		closed = attempt(step, &began);
	}
	PG_CATCH();
	{
		ErrorData *error;

		HOLD_INTERRUPTS();
		MemoryContextSwitchTo(step_context);
		error = CopyErrorData();
		FlushErrorState();
		AbortOutOfAnyTransaction();
		RESUME_INTERRUPTS();

		step->next = NEVER;
		step->cursor = NULL;
		if (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
			error->sqlerrcode == ERRCODE_QUERY_CANCELED)
			step->in_doubt = true;
		else if (!began)
			closed = error->message;
		else
			step->failure = error->message;
	}
	PG_END_TRY();
	MemoryContextSwitchTo(TopMemoryContext);
	return closed;
}

/* Logs once for each run of failures, and shows it in errand.workers. */
static void
set_failing(AgendaItem *item, const char *failure)
{
	const Errand *errand = &item->errand;

	if (item->failing == (failure != NULL))
		return;
	item->failing = failure != NULL;
	num_failing += item->failing ? 1 : -1;
	if (failure)
	{
		snprintf(last_failure, sizeof(last_failure), "could not %s%s%s%s: %s",
				 duty_names[errand->duty],
				 errand->queue[0] ? " in queue \"" : "", errand->queue,
				 errand->queue[0] ? "\"" : "", failure);
		ereport(WARNING, errcode(ERRCODE_WARNING),
				errmsg("errand scheduler %s", last_failure),
				errdetail("It goes on with its other work, and keeps trying."));
	}
	report_working();
}

static void
run(AgendaItem *item)
{
	struct Cursor cursor = item->cursor;
	Step step = {.errand = &item->errand,
				 .add_errand = agenda_add,
				 .careful = item->failing,
				 .cursor = &cursor,
				 .next = NEVER};
	const char *closed;

	if (!cursor.midway)
		item->posted = NEVER;
	closed = attempt_and_recover(&step);
	if (closed)
	{
		roster_report(WORKER_WAITING, closed);
		stood_down = true;
		start_afresh(GetCurrentTimestamp() + LAST_RETRY);
		return;
	}
	if (stood_down)
	{
		stood_down = false;
		report_working();
	}

	/* A step that was rolled back has made no progress. */
	if (step.cursor)
	{
		item->cursor = cursor;
		if (!cursor.midway)
			step.next = Min(step.next, item->posted);
	}
	if (step.failure || (step.cursor && !cursor.midway))
		set_failing(item, step.failure);

	if (step.in_doubt || item->failing)
	{
		int64 pause = Min(FIRST_RETRY << Min(item->retries, 10), LAST_RETRY);

		step.next = Min(step.next, GetCurrentTimestamp() + pause);
		item->retries += item->retries < INT_MAX;
	}
	else
		item->retries = 0;
	agenda_move(item, step.next);
}

static void
reload(void)
{
	static bool was_on = true;

	if (errand_scheduler && !was_on)
		start_afresh(AT_ONCE);
	was_on = errand_scheduler;
	if (!stood_down)
		report_working();
}

void
errand_scheduler_main(Datum arg)
{
	RosterEntry entry;

	worker_start(arg, &entry);
	SetConfigOption("synchronous_commit", "off", PGC_SUSET, PGC_S_OVERRIDE);

	/* A table that is locked, by VACUUM FULL say, must not stop the rest. */
	SetConfigOption("lock_timeout", "20ms", PGC_SUSET, PGC_S_OVERRIDE);

	/* The pages that a burst evicts must not pile up in the kernel. */
	SetConfigOption("backend_flush_after", "256kB", PGC_SUSET, PGC_S_OVERRIDE);
	step_context = AllocSetContextCreate(TopMemoryContext, "errand step",
										 ALLOCSET_DEFAULT_SIZES);

	/* First the mailbox and then the sweep, so that nothing falls between. */
	mailbox_attach();
	stood_down = true;
	start_afresh(AT_ONCE);
	reload();

	for (;;)
	{
		TimestampTz until;
		AgendaItem *item;

		if (worker_handle_signals())
			reload();
		if (mailbox_collect(agenda_add))
			agenda_retry_now();

		item = agenda_first();
		until = item ? item->when : NEVER;
		if (item && until <= GetCurrentTimestamp())
		{
			run(item);
			MemoryContextReset(step_context);
			worker_flush_stats();
			continue;
		}
		if (mailbox_sleep_until(until))
		{
			TimestampTz flush_at = worker_flush_stats();

			worker_sleep(Min(until, flush_at));
		}
	}
}
