/*
 * budget.c
 *	  How much one step of the scheduler may do.
 *
 * While a step runs, all the scheduler's other work waits.  A count of rows
 * cannot bound that, since one job may be a thousand times the size of another,
 * or release many others.  So every loop that a step can enter, in whichever
 * layer, also stops when the step's time or bytes are spent.  Time alone would
 * not do, because a batch takes all its jobs before it writes any.
 */
#include "postgres.h"

#include "util/budget.h"
#include "util/clock.h"

#define BUDGET_USECS (10 * USECS_PER_MSEC)

bool budget_applies = false;
static MonoTime deadline;
static int64 bytes_left;

void
budget_begin(void)
{
	budget_applies = true;
	deadline = monotonic_now() + BUDGET_USECS;
	bytes_left = BUDGET_BYTES;
}

void
budget_spend(int64 bytes)
{
	bytes_left -= bytes;
}

bool
budget_is_spent(void)
{
	return budget_applies && (bytes_left <= 0 || monotonic_now() >= deadline);
}
