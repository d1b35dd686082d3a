/*
 * follow_ups.c
 *	  The duties of workflows: follow-ups, and waits whose time is up.
 *
 * A pass goes through the queue's list once, in as many steps as it takes.
 * Follow-ups differ greatly in size, so a step is bounded by time.  Those that
 * must wait for a transaction stay listed, and bring another pass.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "scheduler/follow_ups.h"

#define STEP_USECS (10 * USECS_PER_MSEC)

/* Each has a subtransaction in a careful step, so these must be few. */
#define CAREFUL_FOLLOW_UPS 50

/* In TaskProgress.stage: this pass has left something for the next. */
#define PASS_LEFT_WORK 1

/* Reads the next follow-up of the pass, and moves the pass beyond it. */
static bool
next_follow_up(TaskStep *step, Store *store, Row *row)
{
	QueueScan scan;
	bool found;

	scan_begin(&scan, store, INDEX_FOLLOWUPS, step->task->queue,
			   step->progress->position);
	scan.only_free = true;
	found = scan_next(&scan);
	if (found)
	{
		scan_row(&scan, row);
		step->progress->position = position_after(scan.position);
	}
	step->met_held_rows |= scan.in_doubt;
	scan_end(&scan);
	return found;
}

void
do_follow_ups(TaskStep *step, Store *store)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "errand follow-up", ALLOCSET_DEFAULT_SIZES);
	TaskProgress *progress = step->progress;
	MonoTime until = monotonic_now() + STEP_USECS;
	int done = 0;
	Row row;

	if (!progress->midway)
	{
		progress->position = POSITION_MIN;
		progress->stage = 0;
	}
	do
	{
		/* The message of a careful step's failure must outlast this call. */
		MemoryContext old = MemoryContextSwitchTo(
			step->careful ? CurrentMemoryContext : scratch);

		progress->midway = next_follow_up(step, store, &row);
		if (progress->midway)
			step_act(step, store, &row, 1, maintenance_follow_up);
		MemoryContextSwitchTo(old);
		MemoryContextReset(scratch);
	} while (progress->midway && monotonic_now() < until &&
			 (!step->careful || ++done < CAREFUL_FOLLOW_UPS));
	MemoryContextDelete(scratch);

	if (step->met_held_rows)
		progress->stage = PASS_LEFT_WORK;
	step->met_held_rows =
		!progress->midway && progress->stage == PASS_LEFT_WORK;
	step->next = progress->midway ? AT_ONCE : NEVER;
}

void
wake_waiting_jobs(TaskStep *step, Store *store)
{
	step_take_due(step, store, INDEX_AWAITING, 0, maintenance_wake);
}
