/*
 * step.c
 *	  What the duties' step functions have in common.
 *
 * Most duties take the rows whose time has come from the front of an index on
 * (queue, time).  After an error, the step is done again "carefully", with a
 * subtransaction for each row, so that a bad row stops only itself.
 */
#include "postgres.h"

#include "scheduler/step.h"
#include "util/subxact.h"

/* More subtransactions would overflow every snapshot in the cluster. */
#define CAREFUL_BATCH_SIZE 60

/*
 * Most entries in the index of leases belong to jobs that were completed long
 * before their lease ended.  Scanning this far past now skips them in bulk,
 * instead of waking for each, and still finds the next live one exactly.
 */
#define LOOK_AHEAD (100 * USECS_PER_MSEC)

typedef struct RowWork
{
	TaskStep *step;
	Row *row;
	Maintenance *action;
} RowWork;

void
task_add(Duty duty, const char *queue, int64 arg)
{
	SchedulerTask task;

	scheduler_task_init(&task, duty, queue, arg);
	agenda_add(&task, AT_ONCE);
}

/* What a Store opens belongs to the subtransaction, so this has its own. */
static void
act_on_one(void *argument)
{
	const RowWork *work = argument;
	Store store;

	store_open(&store, "scheduler");
	work->step->met_held_rows |= !work->action(&store, work->row, 1);
	store_close(&store);
}

void
step_act(TaskStep *step, Store *store, Row *rows, int count,
		 Maintenance *action)
{
	int done = 0;

	if (!step->careful)
	{
		step->met_held_rows |= !action(store, rows, count);
		return;
	}
	for (int i = 0; i < count && done < CAREFUL_BATCH_SIZE; i++)
	{
		const ErrorData *error =
			try_in_subxact(act_on_one, &(RowWork){step, &rows[i], action});

		if (error)
			step->failure = error->message;
		else
			done++;
	}
	if (done == CAREFUL_BATCH_SIZE)
		step->next = AT_ONCE;
	else if (done == 0 && step->failure && !step->progress->midway &&
			 step->next == AT_ONCE)
		step->next = NEVER; /* the failure is retried after a pause */
}

void
step_take_due(TaskStep *step, Store *store, IndexId index, int64 delay,
			  Maintenance *action)
{
	TimestampTz limit = store->now - delay;
	TimestampTz first_later;
	Row *rows = NULL;
	int count = 0;
	bool found;
	QueueScan scan;

	scan_begin(&scan, store, index, step->task->queue, POSITION_MIN);
	scan.to = (Position){limit + LOOK_AHEAD, PG_INT64_MIN};
	scan.only_free = true;
	while ((found = scan_next(&scan)) && scan.position.major <= limit &&
		   count < STEP_BATCH_SIZE)
	{
		if (rows == NULL)
			rows = palloc(STEP_BATCH_SIZE * sizeof(Row));
		scan_row(&scan, &rows[count++]);
	}
	first_later = found ? scan.position.major : scan.resume.major;
	step->met_held_rows = scan.in_doubt;
	scan_end(&scan);

	if (first_later <= limit)
		step->next = AT_ONCE;
	else if (first_later < END_TIMESTAMP - delay)
		step->next = first_later + delay;
	if (count > 0)
		step_act(step, store, rows, count, action);
}
