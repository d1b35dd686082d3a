/*
 * pending_wakeups.c
 *	  Whom this transaction must wake when it ends.
 *
 * The transaction notes what it does to each queue, and its commit or abort
 * callback wakes the waiters and posts to the scheduler.  By then others can
 * see the outcome.  A needless wake-up is harmless, so rolling back to a
 * savepoint takes no note back.  The callbacks must neither fail nor allocate.
 */
#include "postgres.h"

#include "access/xact.h"
#include "lib/ilist.h"

#include "util/local_table.h"
#include "wakeup/pending_wakeups.h"
#include "wakeup/waiters.h"

/* Several transactions' tasks must fit in the mailbox together. */
#define MAX_TASKS 256

typedef struct PendingQueue
{
	char queue[QUEUE_NAME_SIZE];
	bool touched; /* by this transaction; if not, the rest is stale */
	slist_node touched_link;

	/* The last subtransaction to take a row, or InvalidSubTransactionId. */
	SubTransactionId held_by;
	dlist_node held_link;

	bool gains_work;
	bool finishes_job;
	TimestampTz deadlines[NUM_PLAIN_DUTIES];
} PendingQueue;

typedef struct PendingTask
{
	const PendingQueue *queue;
	Duty duty;
	int64 arg;
} PendingTask;

static LocalTable queues = {.name = "errand pending wake-ups",
							.entry_size = sizeof(PendingQueue)};
static slist_head touched_queues = SLIST_STATIC_INIT(touched_queues);

/* The queues in which rows were taken, the most recent first. */
static dlist_head held_queues = DLIST_STATIC_INIT(held_queues);

static PendingTask tasks[MAX_TASKS];
static int num_tasks = 0;

static TransactionId prepared_xid;

/* The queue's entry, which is cleared on its first use in a transaction. */
static PendingQueue *
touch(const char *queue)
{
	PendingQueue *pending = local_table_enter_queue(&queues, queue);

	if (!pending->touched)
	{
		pending->touched = true;
		pending->held_by = InvalidSubTransactionId;
		pending->gains_work = pending->finishes_job = false;
		for (int duty = 0; duty < NUM_PLAIN_DUTIES; duty++)
			pending->deadlines[duty] = NEVER;
		slist_push_head(&touched_queues, &pending->touched_link);
	}
	return pending;
}

void
pending_wake_on_abort(const char *queue)
{
	PendingQueue *pending = touch(queue);

	if (pending->held_by == InvalidSubTransactionId)
		dlist_push_head(&held_queues, &pending->held_link);
	else
		dlist_move_head(&held_queues, &pending->held_link);
	pending->held_by = GetCurrentSubTransactionId();
}

void
pending_wake_consumer(const char *queue)
{
	touch(queue)->gains_work = true;
}

void
pending_wake_watchers(const char *queue)
{
	touch(queue)->finishes_job = true;
}

void
pending_duty(const char *queue, Duty duty, TimestampTz when)
{
	PendingQueue *pending = touch(queue);

	Assert(duty < NUM_PLAIN_DUTIES);
	pending->deadlines[duty] = Min(pending->deadlines[duty], when);
}

bool
pending_task(const char *queue, Duty duty, int64 arg)
{
	const PendingQueue *pending = touch(queue);

	for (int i = num_tasks - 1; i >= 0; i--)
		if (tasks[i].arg == arg && tasks[i].duty == duty &&
			tasks[i].queue == pending)
			return true;
	if (num_tasks == MAX_TASKS)
		return false;
	tasks[num_tasks++] = (PendingTask){pending, duty, arg};
	return true;
}

List *
pending_duty_queues(Duty duty)
{
	List *names = NIL;
	slist_iter iter;

	slist_foreach (iter, &touched_queues)
	{
		PendingQueue *pending =
			slist_container(PendingQueue, touched_link, iter.cur);

		if (pending->deadlines[duty] != NEVER)
			names = lappend(names, pending->queue);
	}
	return names;
}

static void
offer_work(const char *queue)
{
	waiters_wake(queue, WAIT_FOR_WORK);
	if (mailbox_has_listeners())
		mailbox_post(DUTY_ANNOUNCE, queue, 0, AT_ONCE);
}

static void
send_wakeups(const PendingQueue *pending, XactEvent event)
{
	bool may_free_work =
		pending->gains_work || pending->held_by != InvalidSubTransactionId;
	uint32 duties = may_free_work ? DUTY_BIT(DUTY_ANNOUNCE) : 0;

	if (event == XACT_EVENT_COMMIT ? pending->gains_work : may_free_work)
		offer_work(pending->queue);
	if (event != XACT_EVENT_ABORT && pending->finishes_job)
		waiters_wake(pending->queue, WAIT_FOR_FINISH);

	for (int duty = 0; duty < NUM_PLAIN_DUTIES; duty++)
	{
		if (pending->deadlines[duty] == NEVER)
			continue;
		mailbox_post(duty, pending->queue, 0, pending->deadlines[duty]);
		duties |= DUTY_BIT(duty);
	}

	/*
	 * No callback runs when a prepared transaction ends.  The waiter woken
	 * above finds rows of an unfinished transaction and so keeps looking, and
	 * the scheduler repeats these duties once the transaction has ended.
	 */
	if (event == XACT_EVENT_PREPARE)
		mailbox_post(DUTY_AWAIT_XACT, pending->queue,
					 await_xact_arg(prepared_xid, duties), AT_ONCE);
}

void
pending_wakeups_at_xact(XactEvent event)
{
	if (slist_is_empty(&touched_queues))
		return;
	if (event == XACT_EVENT_PRE_PREPARE)
		prepared_xid = GetTopTransactionId();
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT &&
		event != XACT_EVENT_PREPARE)
		return;

	for (const PendingTask *task = tasks; task < tasks + num_tasks; task++)
		mailbox_post(task->duty, task->queue->queue, task->arg, AT_ONCE);
	num_tasks = 0;
	while (!slist_is_empty(&touched_queues))
	{
		PendingQueue *pending = slist_container(
			PendingQueue, touched_link, slist_pop_head_node(&touched_queues));

		send_wakeups(pending, event);
		pending->touched = false;
	}
	dlist_init(&held_queues);
	local_table_trim(&queues);
}

/*
 * A rollback frees the rows that the subtransaction and its children took.
 * Their ids are the highest so far, so their queues are at the head of the
 * list, and what the transaction did earlier is not walked.
 */
void
pending_wakeups_at_subxact(SubXactEvent event, SubTransactionId id)
{
	dlist_iter iter;

	if (event != SUBXACT_EVENT_ABORT_SUB)
		return;
	dlist_foreach (iter, &held_queues)
	{
		const PendingQueue *pending =
			dlist_container(PendingQueue, held_link, iter.cur);

		if (pending->held_by < id)
			break;
		offer_work(pending->queue);
	}
}
