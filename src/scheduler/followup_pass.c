/*
 * followup_pass.c
 *	  The scheduler's pass through a list of follow-ups.
 *
 * A pass goes through the list from its front, a step at a time.  A follow-up
 * that must wait for an open transaction brings another pass.
 *
 * One idle transaction can hold up any number of them, and they must cost
 * neither each pass nor each retry.  So a pass leaves only a few in place, and
 * moves the others to a list for the transaction that is in their way.  They
 * nearly always become free together, so a retry of that list tries only some.
 * The next retry goes on from there, in case a savepoint has freed others.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "policy/followups.h"
#include "scheduler/step.h"
#include "store/verdict.h"

/* Most transactions end within moments, so a few are not worth moving. */
#define LEFT_IN_PLACE 4

/* After so many that can be neither done nor moved, the pass rests. */
#define TRIED_PER_RETRY 32

/*
 * A large fan-out keeps adding to its list.  After so many steps that got work
 * done, the pass starts again, for the sake of what it has had to pass over.
 */
#define STEPS_PER_PASS 10

/*
 * Moves the pass on, and reads the follow-up that it comes to.  Returns false
 * if it came to none, whether or not the list has ended.
 */
static bool
next_followup(TaskStep *step, Store *store, Row *row)
{
	TaskProgress *progress = step->progress;
	QueueScan scan;
	bool found;

	scan_begin(&scan, store, INDEX_FOLLOWUPS, step->task->queue,
			   progress->position);
	scan.only_free = true;
	scan.budget = ENTRIES_PER_STEP;
	found = scan_next(&scan);
	if (found)
		scan_row(&scan, row);
	progress->position = found ? position_after(scan.position) : scan.resume;
	progress->midway = position_before(progress->position, POSITION_MAX);
	step->met_held_rows |= scan.in_doubt;
	scan_end(&scan);
	return found;
}

static bool
do_or_set_aside(Store *store, Row *row, JobBatch *batch)
{
	last_holder = InvalidTransactionId;
	return maintenance_follow_up(store, row, batch) ||
		   followup_set_aside(store, row, last_holder);
}

void
pass_through_followups(TaskStep *step, Store *store)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "errand follow-up", ALLOCSET_DEFAULT_SIZES);
	TaskProgress *progress = step->progress;
	int held_before = progress->held;
	Row row;

	do
	{
		/* The message of a careful step's failure must outlast this call. */
		MemoryContext old = MemoryContextSwitchTo(
			step->careful ? CurrentMemoryContext : scratch);
		Maintenance *action = progress->held < LEFT_IN_PLACE
								  ? maintenance_follow_up
								  : do_or_set_aside;

		if (next_followup(step, store, &row) &&
			!step_act(step, store, action, &row, NULL))
			progress->held++;
		MemoryContextSwitchTo(old);
		MemoryContextReset(scratch);
	} while (progress->midway && progress->held < TRIED_PER_RETRY &&
			 !step_is_over(step));
	MemoryContextDelete(scratch);

	if (progress->held == TRIED_PER_RETRY)
	{
		/* Having rested, it goes on to the end: it was slow to get this far. */
		progress->held = 0;
		progress->stage = STEPS_PER_PASS;
	}
	else if (progress->midway)
	{
		step->next = AT_ONCE;
		if (step->rows_done > progress->held - held_before)
			progress->midway = ++progress->stage != STEPS_PER_PASS;
	}
}
