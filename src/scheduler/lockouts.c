/*
 * lockouts.c
 *	  Showing in errand.workers that a lock keeps the scheduler from a task.
 *
 * The scheduler gives up on a lock within moments, and tries again later, so
 * pg_locks hardly ever shows it waiting.  Nor does the error say which lock it
 * was.  So while a task that has timed out is tried again, a timer notes what
 * the process is waiting for.  If the task stays locked out, the roster gets
 * that lock, and each reader works out who holds it by then.
 */
#include "postgres.h"

#include "storage/proc.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "scheduler/lockouts.h"
#include "workers/roster.h"

/* Well within the scheduler's lock_timeout. */
#define SAMPLE_INTERVAL_MS 5

static TimeoutId sample_timeout;
static volatile LockWait sampled;
static int num_locked_out = 0;

/*
 * Runs in the handler of SIGALRM.  A lock lasts as long as we wait for it.  If
 * the process exits during a step, the timer goes on after MyProc is given up.
 */
static void
sample(void)
{
	const LOCK *lock = MyProc != NULL ? MyProc->waitLock : NULL;

	if (lock)
		sampled = (LockWait){lock->tag, MyProc->waitLockMode};
}

void
lockouts_init(void)
{
	sample_timeout = RegisterTimeout(USER_TIMEOUT, sample);
}

void
lockouts_begin_step(const AgendaItem *item)
{
	if (item->locked_out_at == 0)
		return;
	sampled.mode = NoLock;
	enable_timeout_every(sample_timeout, GetCurrentTimestamp(),
						 SAMPLE_INTERVAL_MS);
}

/* "timed_out" says that the step gave up on a lock. */
void
lockouts_end_step(AgendaItem *item, bool timed_out)
{
	LockWait wait;

	if (item->locked_out_at == 0)
	{
		item->locked_out_at = timed_out ? monotonic_now() : 0;
		num_locked_out += timed_out;
		return;
	}

	disable_timeout(sample_timeout, false);
	wait = sampled;
	if (!timed_out)
	{
		item->locked_out_at = 0;
		if (--num_locked_out == 0)
			lockouts_clear();
	}
	else if (wait.mode != NoLock &&
			 monotonic_now() - item->locked_out_at >= HELD_UP_AFTER)
		roster_report_lockout(&wait);
}

void
lockouts_clear(void)
{
	num_locked_out = 0;
	roster_report_lockout(&(LockWait){.mode = NoLock});
}
