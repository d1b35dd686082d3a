/*
 * wait.c
 *	  A backend that sleeps until there is work.
 *
 * claim(wait => ...) and CALL errand.wait() share one loop.  It lists the
 * backend as a waiter on each queue, looks at the queues whenever one of the
 * waiters is due, and sleeps in between.  Only what a look does differs.
 */
#include "postgres.h"

#include "access/xact.h"
#include "compat.h"
#include "executor/spi.h"
#include "policy/access.h"
#include "util/check.h"
#include "policy/limits.h"
#include "queue/queue.h"
#include "util/shmem.h"
#include "wakeup/waiters.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* A thousand years; it keeps a deadline from overflowing. */
#define LONGEST_WAIT (365000 * USECS_PER_DAY)

typedef struct QueueWait
{
	const char **queues;
	int nqueues;
	MonoTime deadline;
	bool commits; /* it may end the transaction, to sleep with no snapshot */

	/* Looks at every queue, sets again[], and returns whether it is done. */
	bool (*look)(struct QueueWait *state);
	TimestampTz *again;
	Claim *claim;
	const char *found;
} QueueWait;

static bool
has_client(void)
{
	return whereToSendOutput == DestRemote && FeBeWaitSet != NULL;
}

/* A client that has gone must take no job. */
static void
check_client(void)
{
	if (has_client() && !pq_check_connection())
	{
		ClientConnectionLost = true;
		InterruptPending = true;
	}
	CHECK_FOR_INTERRUPTS();
}

/* Returns false if the client's socket has closed. */
static bool
sleep_until(MonoTime until)
{
	long timeout = monotonic_timeout(until);
	WaitEvent event = {0};

	Assert(until != NEVER);
	CHECK_FOR_INTERRUPTS();
	if (has_client())
	{
		ModifyWaitEvent(FeBeWaitSet, FeBeWaitSetSocketPos, WL_SOCKET_CLOSED,
						NULL);
		WaitEventSetWait(FeBeWaitSet, timeout, &event, 1, PG_WAIT_EXTENSION);
	}
	else
		(void) WaitLatch(MyLatch,
						 WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 timeout, PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	if (event.events & WL_POSTMASTER_DEATH)
		ereport(FATAL, errcode(ERRCODE_ADMIN_SHUTDOWN),
				errmsg("terminating connection due to unexpected postmaster "
					   "exit"));
	return !(event.events & WL_SOCKET_CLOSED);
}

/* Looks once, and returns whether the wait is over. */
static bool
look(QueueWait *state, Waiter **waiters, MemoryContext scratch)
{
	MemoryContext old = MemoryContextSwitchTo(scratch);
	bool needs_snapshot = !ActiveSnapshotSet();
	bool done;

	check_client();
	for (int i = 0; i < state->nqueues; i++)
		waiter_begin_look(waiters[i]);

	/* A commit leaves no snapshot, and reading a TOASTed value needs one. */
	if (needs_snapshot)
		PushActiveSnapshot(GetTransactionSnapshot());
	done = state->look(state);
	if (needs_snapshot)
		PopActiveSnapshot();
	for (int i = 0; i < state->nqueues; i++)
		waiter_end_look(waiters[i], state->again[i]);
	MemoryContextSwitchTo(old);
	if (done)
		return true;

	MemoryContextReset(scratch);
	if (state->commits)
	{
		/* With no snapshot of any kind, the sleep holds back no vacuum. */
		SPI_commit();
		InvalidateCatalogSnapshot();
	}
	for (int i = 0; i < state->nqueues; i++)
		waiter_set_sleepers(waiters[i], 1);
	return false;
}

static void
look_until_done(QueueWait *state, Waiter **waiters)
{
	/* The last look allocates the result here, so this is not deleted. */
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "errand wait", ALLOCSET_DEFAULT_SIZES);

	for (;;)
	{
		MonoTime now = monotonic_now();
		MonoTime due = NEVER;

		for (int i = 0; i < state->nqueues; i++)
			due = Min(due, waiter_next_look(waiters[i]));
		if (due <= now && look(state, waiters, scratch))
			return;
		if (now >= state->deadline)
			return;
		if (due > now && !sleep_until(Min(due, state->deadline)))
			check_client();
	}
}

static void
wait_on_queues(QueueWait *state)
{
	Waiter **waiters = palloc0(state->nqueues * sizeof(Waiter *));

	state->again = palloc(state->nqueues * sizeof(TimestampTz));
	PG_TRY();
	{
		for (int i = 0; i < state->nqueues; i++)
			waiters[i] = waiter_add(state->queues[i], WAIT_FOR_WORK);
		look_until_done(state, waiters);
	}
	PG_FINALLY();
	{
		for (int i = 0; i < state->nqueues && waiters[i]; i++)
			waiter_remove(waiters[i]);
	}
	PG_END_TRY();
}

/* Raises an error that names the argument if the span is negative or huge. */
static MonoTime
deadline_after(const char *argument, const Interval *span)
{
	TimestampTz now = GetCurrentTimestamp();
	int64 usecs = check_time_after(argument, now, span) - now;

	return monotonic_now() + Min(usecs, LONGEST_WAIT);
}

static bool
look_to_claim(QueueWait *state)
{
	state->claim->look_again = state->again;
	queue_claim(state->claim);
	return state->claim->njobs > 0;
}

void
queue_claim_waiting(Claim *claim, const Interval *wait)
{
	QueueWait state = {.queues = claim->queues,
					   .nqueues = claim->nqueues,
					   .look = look_to_claim,
					   .claim = claim};
	bool waits =
		wait && (wait->time != 0 || wait->day != 0 || wait->month != 0);

	if (waits)
		state.deadline = deadline_after("wait", wait);

	/* A busy queue's consumers never need to be listed as waiters. */
	queue_claim(claim);
	if (claim->njobs == 0 && waits)
		wait_on_queues(&state);
}

static bool
look_to_report(QueueWait *state)
{
	for (int i = 0; i < state->nqueues; i++)
	{
		bool several;

		state->again[i] = queue_peek(state->queues[i], &several);
		if (state->again[i] != AT_ONCE || state->found)
			continue;
		state->found = state->queues[i];

		/* Our caller may never claim it, so another should look in a while. */
		if (!several)
			state->again[i] = GetCurrentTimestamp() + DOUBT_USECS;
	}
	return state->found != NULL;
}

const char *
queue_wait(const char **queues, int nqueues, const Interval *timeout,
		   bool atomic)
{
	QueueWait state = {
		.queues = queues, .nqueues = nqueues, .look = look_to_report};

	require_preloaded();
	PreventCommandDuringRecovery("errand.wait()");
	check_queue_names(queues, nqueues);
	for (int i = 0; i < nqueues; i++)
		access_require(queues[i], ACCESS_CONSUME);
	state.deadline = deadline_after("timeout", timeout);

	/* A commit must not take with it what the caller has written. */
	state.commits = !atomic && !IsSubTransaction() &&
					!TransactionIdIsValid(GetTopTransactionIdIfAny());
	if (state.commits)
		SPI_connect_ext(SPI_OPT_NONATOMIC);
	wait_on_queues(&state);
	if (state.commits)
		SPI_finish();
	return state.found;
}
