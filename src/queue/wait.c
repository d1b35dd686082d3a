/*
 * wait.c
 *	  A backend that sleeps until there is work.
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

typedef struct Vigil
{
	const char **queues;
	int nqueues;
	TimestampTz deadline;
	bool commits; /* it may end the transaction, to sleep with no snapshot */

	/* Looks at every queue, sets again[], and returns whether it is done. */
	bool (*look)(struct Vigil *vigil);
	TimestampTz *again;
	Claim *claim;
	const char *found;
} Vigil;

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
sleep_until(TimestampTz now, TimestampTz until)
{
	long timeout = (long) Min(
		(until - now + USECS_PER_MSEC - 1) / USECS_PER_MSEC, INT_MAX);
	WaitEvent event = {0};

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

static bool
look(Vigil *vigil, Waiter **waiters, MemoryContext scratch)
{
	MemoryContext old = MemoryContextSwitchTo(scratch);
	bool done;

	check_client();
	for (int i = 0; i < vigil->nqueues; i++)
		waiter_begin_look(waiters[i]);
	done = vigil->look(vigil);
	for (int i = 0; i < vigil->nqueues; i++)
		waiter_end_look(waiters[i], vigil->again[i]);
	MemoryContextSwitchTo(old);
	if (done)
		return true;

	MemoryContextReset(scratch);
	if (vigil->commits)
	{
		SPI_commit();
		InvalidateCatalogSnapshot();
	}
	for (int i = 0; i < vigil->nqueues; i++)
		waiter_set_sleepers(waiters[i], 1);
	return false;
}

static void
watch(Vigil *vigil, Waiter **waiters)
{
	/* What the last look allocates is the result, so this is left to live. */
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "errand wait", ALLOCSET_DEFAULT_SIZES);

	for (;;)
	{
		TimestampTz now = GetCurrentTimestamp();
		TimestampTz due = NEVER;

		for (int i = 0; i < vigil->nqueues; i++)
			due = Min(due, waiter_due(waiters[i]));
		if (due <= now && look(vigil, waiters, scratch))
			return;
		if (now >= vigil->deadline)
			return;
		if (due > now && !sleep_until(now, Min(due, vigil->deadline)))
			check_client();
	}
}

static void
keep_vigil(Vigil *vigil)
{
	Waiter **waiters = palloc0(vigil->nqueues * sizeof(Waiter *));

	vigil->again = palloc(vigil->nqueues * sizeof(TimestampTz));
	PG_TRY();
	{
		for (int i = 0; i < vigil->nqueues; i++)
			waiters[i] = waiter_add(vigil->queues[i], WAIT_FOR_WORK);
		watch(vigil, waiters);
	}
	PG_FINALLY();
	{
		for (int i = 0; i < vigil->nqueues && waiters[i]; i++)
			waiter_remove(waiters[i]);
	}
	PG_END_TRY();
}

static bool
look_to_claim(Vigil *vigil)
{
	vigil->claim->look_again = vigil->again;
	queue_claim(vigil->claim);
	return vigil->claim->njobs > 0;
}

void
queue_claim_waiting(Claim *claim, const Interval *wait)
{
	Vigil vigil = {.queues = claim->queues,
				   .nqueues = claim->nqueues,
				   .look = look_to_claim,
				   .claim = claim};
	bool waits =
		wait && (wait->time != 0 || wait->day != 0 || wait->month != 0);

	if (waits)
		vigil.deadline = check_time_after("wait", GetCurrentTimestamp(), wait);

	/* A busy queue's consumers never need to be listed as waiters. */
	queue_claim(claim);
	if (claim->njobs == 0 && waits)
		keep_vigil(&vigil);
}

static bool
look_to_report(Vigil *vigil)
{
	for (int i = 0; i < vigil->nqueues; i++)
	{
		bool several;

		vigil->again[i] = queue_peek(vigil->queues[i], &several);
		if (vigil->again[i] != AT_ONCE || vigil->found)
			continue;
		vigil->found = vigil->queues[i];

		/* Our caller may never claim it, so another should look in a while. */
		if (!several)
			vigil->again[i] = GetCurrentTimestamp() + DOUBT_USECS;
	}
	return vigil->found != NULL;
}

const char *
queue_wait(const char **queues, int nqueues, const Interval *timeout,
		   bool atomic)
{
	Vigil vigil = {
		.queues = queues, .nqueues = nqueues, .look = look_to_report};

	require_preloaded();
	PreventCommandDuringRecovery("errand.wait()");
	check_queue_names(queues, nqueues);
	for (int i = 0; i < nqueues; i++)
		access_require(queues[i], ACCESS_CONSUME);
	vigil.deadline =
		check_time_after("timeout", GetCurrentTimestamp(), timeout);

	/* A commit must not take with it what the caller has written. */
	vigil.commits = !atomic && !IsSubTransaction() &&
					!TransactionIdIsValid(GetTopTransactionIdIfAny());
	if (vigil.commits)
		SPI_connect_ext(SPI_OPT_NONATOMIC);
	keep_vigil(&vigil);
	if (vigil.commits)
		SPI_finish();
	return vigil.found;
}
