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
#include "util/budget.h"
#include "util/subxact.h"

/* More subtransactions would overflow every snapshot in the cluster. */
#define CAREFUL_ROWS_PER_STEP 60

/*
 * Most entries in the index of leases belong to jobs that were completed long
 * before their lease ended.  Scanning this far past now skips them in bulk,
 * instead of waking for each, and still finds the next live one exactly.
 */
#define LOOK_AHEAD (100 * USECS_PER_MSEC)

typedef struct RowWork
{
	Maintenance *action;
	Row *row;
	bool done;
} RowWork;

void
task_add(Duty duty, const char *queue, int64 arg)
{
	SchedulerTask task;

	scheduler_task_init(&task, duty, queue, arg);
	agenda_add(&task, AT_ONCE);
}

/* Whether to leave the rest to the next step.  Ask only after some work. */
bool
step_is_over(const TaskStep *step)
{
	return budget_is_spent() ||
		   (step->careful && step->rows_done >= CAREFUL_ROWS_PER_STEP);
}

/* What a Store opens belongs to the subtransaction, so this has its own. */
static void
act_carefully(void *argument)
{
	RowWork *work = argument;
	Store store;

	store_open(&store, "scheduler");
	work->done = work->action(&store, work->row, NULL);
	store_close(&store);
}

/*
 * Applies the action to the row.  Returns false if another transaction is in
 * the way.  A careful step catches an error, and keeps it in step->failure.
 */
bool
step_act(TaskStep *step, Store *store, Maintenance *action, Row *row,
		 JobBatch *batch)
{
	RowWork work = {action, row, true};
	const ErrorData *error = NULL;

	if (step->careful)
		error = try_in_subxact(act_carefully, &work);
	else
		work.done = action(store, row, batch);
	if (error)
		step->failure = error->message;
	else
		step->rows_done++;
	step->met_held_rows |= !work.done;
	return work.done;
}

/*
 * Applies the action to as many of the rows as the step has room for.  If that
 * is not all of them, the pass goes back to the first that is left.
 */
void
step_act_on_rows(TaskStep *step, Store *store, Maintenance *action,
				 ScannedRow *rows, int count)
{
	JobBatch batch = {palloc(count * sizeof(Job)), 0};
	int tried = 0;

	while (tried < count && (step->rows_done == 0 || !step_is_over(step)))
		step_act(step, store, action, &rows[tried++].row, &batch);
	job_batch_save(store, &batch);
	if (tried < count)
		step->progress->position = rows[tried].position;
}

/*
 * Applies the action to some of the rows whose time in the index, plus the
 * delay, has come, and sets step->next to when the next one's will.  Returns
 * the time of the first of them, or NEVER if there was none.
 */
TimestampTz
step_take_due(TaskStep *step, Store *store, IndexId index, int64 delay,
			  Maintenance *action)
{
	TaskProgress *progress = step->progress;
	TimestampTz limit = store->now - delay;
	ScannedRow *due = NULL;
	int count = 0;
	bool found;
	QueueScan scan;

	scan_begin(&scan, store, index, step->task->queue, progress->position);
	scan.to = (Position){limit + LOOK_AHEAD, PG_INT64_MIN};
	scan.only_free = true;
	scan.budget = ENTRIES_PER_STEP;
	while ((found = scan_next(&scan)) && scan.position.major <= limit &&
		   count < ROWS_PER_STEP)
	{
		if (due == NULL)
			due = palloc(ROWS_PER_STEP * sizeof(ScannedRow));
		due[count].position = scan.position;
		scan_row(&scan, &due[count++].row);
	}
	progress->position = found ? scan.position : scan.resume;
	step->met_held_rows = scan.in_doubt;
	scan_end(&scan);

	step_act_on_rows(step, store, action, due, count);

	/* If every row has failed, only the retry after a pause is to follow. */
	if (step->failure && step->rows_done == 0)
		step->next = NEVER;
	else if (progress->position.major <= limit)
		step->next = AT_ONCE;
	else if (progress->position.major < END_TIMESTAMP - delay)
		step->next = progress->position.major + delay;

	/*
	 * A step that starts from the front turns the last one's rows into a dead
	 * range, for everyone.  But it must not walk what that one passed over.
	 */
	progress->midway = step->next == AT_ONCE &&
					   (progress->midway || step->met_held_rows || count == 0);
	return count > 0 ? due[0].position.major : NEVER;
}
