/*
 * duties.c
 *	  The scheduler's work, in steps of bounded size.
 *
 * Most duties take the rows whose time has come from the front of an index on
 * (queue, time), and say when the next one's will.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/async.h"
#include "util/check.h"
#include "scheduler/duties.h"
#include "policy/groups.h"
#include "cron/crons.h"
#include "queue/maintenance.h"
#include "store/settings.h"
#include "queue/queue.h"
#include "metrics/stats.h"
#include "wakeup/waiters.h"
#include "storage/procarray.h"
#include "util/subxact.h"
#include "utils/fmgroids.h"

#define BATCH_SIZE 500

/* More subtransactions would overflow every snapshot in the cluster. */
#define CAREFUL_BATCH_SIZE 60

/*
 * Most leases belong to jobs long completed.  Looking this far past now skips
 * them in bulk, and still finds the next live one to the microsecond.
 */
#define LOOK_AHEAD (100 * USECS_PER_MSEC)

/* Pruning need not be punctual, and is cheaper in bulk. */
#define PRUNE_INTERVAL (250 * USECS_PER_MSEC)

/* Notifications within this time are merged. */
#define QUIET_INTERVAL (5 * USECS_PER_MSEC)

typedef struct Act
{
	Step *step;
	Row *row;
	RowAction action;
} Act;

static void
act_on_one(void *argument)
{
	const Act *act = argument;
	Store store;

	store_open(&store, "scheduler");
	act->action(&store, act->row, 1, act->step);
	store_close(&store);
}

static bool
act_carefully(Step *step, Row *row, RowAction action)
{
	const ErrorData *error =
		try_in_subxact(act_on_one, &(Act){step, row, action});

	if (error)
		step->failure = error->message;
	return error == NULL;
}

void
step_add(Step *step, Duty duty, const char *queue, int64 arg)
{
	Errand errand;

	errand_init(&errand, duty, queue, arg);
	step->add_errand(&errand, AT_ONCE);
}

void
step_act(Step *step, Store *store, Row *rows, int count, RowAction action)
{
	int done = 0;

	if (!step->careful)
	{
		action(store, rows, count, step);
		return;
	}
	for (int i = 0; i < count && done < CAREFUL_BATCH_SIZE; i++)
		done += act_carefully(step, &rows[i], action);
	if (done == CAREFUL_BATCH_SIZE)
		step->next = AT_ONCE;
	else if (done == 0 && step->failure && !step->cursor->midway &&
			 step->next == AT_ONCE)
		step->next = NEVER; /* the failure is retried after a pause */
}

/* Acts on the rows whose time in the index, plus the delay, has come. */
static void
take_due(Step *step, Store *store, IndexId index, int64 delay, RowAction action)
{
	TimestampTz limit = store->now - delay;
	TimestampTz first_later;
	Row *rows = NULL;
	int count = 0;
	bool found;
	QueueScan scan;

	scan_begin(&scan, store, index, step->errand->queue, POSITION_MIN);
	scan.to = (Position){limit + LOOK_AHEAD, PG_INT64_MIN};
	scan.only_free = true;
	while ((found = scan_next(&scan)) && scan.position.major <= limit &&
		   count < BATCH_SIZE)
	{
		if (rows == NULL)
			rows = palloc(BATCH_SIZE * sizeof(Row));
		scan_row(&scan, &rows[count++]);
	}
	first_later = found ? scan.position.major : scan.resume.major;
	step->in_doubt = scan.in_doubt;
	scan_end(&scan);

	if (first_later <= limit)
		step->next = AT_ONCE;
	else if (first_later < END_TIMESTAMP - delay)
		step->next = first_later + delay;
	if (count > 0)
		step_act(step, store, rows, count, action);
}

static void
promote(Store *store, Row *rows, int count, Step *step)
{
	step->in_doubt |= !maintenance_promote(store, rows, count);
	if (count == BATCH_SIZE)
		store_write_back(store, TABLE_ACTIVE);
}

static void
reap(Store *store, Row *rows, int count, Step *step)
{
	step->in_doubt |= !maintenance_reap(store, rows, count);
}

static void
prune_jobs(Store *store, Row *rows, int count, Step *step)
{
	step->in_doubt |= !maintenance_prune_jobs(store, rows, count);
}

static void
prune_keys(Store *store, Row *rows, int count, Step *step)
{
	step->in_doubt |= !maintenance_prune_keys(store, rows, count);
}

static void
prune(Step *step, Store *store, IndexId index, const Interval *keep,
	  RowAction action)
{
	take_due(step, store, index, keep ? Max(duration_usecs(keep), 0) : 0,
			 action);
	if (step->next != AT_ONCE)
		step->next = Max(step->next, store->now + PRUNE_INTERVAL);
}

static void
announce(Step *step, Store *store)
{
	if (!mailbox_has_listeners())
		return;
	step->next = queue_peek(step->errand->queue, NULL);
	if (step->next != AT_ONCE)
		return;

	/* A NOTIFY queue that was full stays so until someone asks how full. */
	if (step->careful)
		(void) OidFunctionCall0(F_PG_NOTIFICATION_QUEUE_USAGE);
	Async_Notify("errand", step->errand->queue);
	mailbox_quiet_until(store->now + QUIET_INTERVAL);
	step->next = NEVER;
}

static void
admit(Step *step, Store *store)
{
	const char *queue = step->errand->queue;
	int64 hash = step->errand->arg;
	Admission admission;

	/* With no job blocked there is nothing to be in doubt about. */
	if (!group_next_blocked(store, queue, &hash) || hash != step->errand->arg)
		return;
	admission = maintenance_admit(store, queue, hash);
	step->in_doubt = admission == ADMIT_IN_DOUBT;
	if (admission == ADMIT_MORE)
		step->next = AT_ONCE;
}

/* Does what a prepared transaction's commit would have done. */
static void
await_transaction(Step *step)
{
	const char *queue = step->errand->queue;
	int64 duties = step->errand->arg >> 32;

	step->in_doubt =
		TransactionIdIsInProgress((TransactionId) step->errand->arg);
	if (step->in_doubt)
		return;
	for (int duty = 0; duty <= DUTY_SWEEP; duty++)
		if (duties & (1 << duty))
			step_add(step, duty, queue, 0);
	if (duties & (1 << DUTY_SWEEP))
		waiters_wake_database(false);
	if (duties & (1 << DUTY_ANNOUNCE))
		waiters_wake(queue, WAIT_FOR_WORK, AT_ONCE);
	waiters_wake(queue, WAIT_FOR_FINISH, AT_ONCE);
}

void
duty_step(Step *step)
{
	const char *queue = step->errand->queue;
	Store store;

	store_open(&store, "scheduler");
	switch ((Duty) step->errand->duty)
	{
		case DUTY_PROMOTE:
			take_due(step, &store, INDEX_DUE, 0, promote);
			break;
		case DUTY_REAP:
			take_due(step, &store, INDEX_LEASES, 0, reap);
			break;
		case DUTY_PRUNE_DONE:
			prune(step, &store, INDEX_DONE,
				  &settings_get(&store, queue)->keep_completed, prune_jobs);
			break;
		case DUTY_PRUNE_DEAD:
			prune(step, &store, INDEX_DEAD,
				  &settings_get(&store, queue)->keep_dead, prune_jobs);
			break;
		case DUTY_PRUNE_KEYS:
			prune(step, &store, INDEX_KEY_EXPIRY, NULL, prune_keys);
			break;
		case DUTY_EXPIRE:
			sweep_for_expired(step, &store);
			break;
		case DUTY_ADMIT_ALL:
			sweep_for_groups(step, &store);
			break;
		case DUTY_ANNOUNCE:
			announce(step, &store);
			break;
		case DUTY_CRON:
			step->next = crons_fire(store.now);
			break;
		case DUTY_ADMIT:
			admit(step, &store);
			break;
		case DUTY_AWAIT_XACT:
			await_transaction(step);
			break;
		case DUTY_SWEEP:
			sweep_for_duties(step, &store);
			break;
		case DUTY_SQS_MOVE:
			elog(ERROR, "message-move tasks belong to the SQS front end");
	}
	store_close(&store);
}
