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

#include "util/queue_table.h"
#include "wakeup/pending_wakeups.h"
#include "wakeup/waiters.h"

/* Past this many groups, the scheduler looks at all of a queue's groups. */
#define MAX_GROUPS 512
#define GROUP_BUCKETS 1024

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

typedef struct PendingGroup
{
	PendingQueue *queue;
	int64 hash;
	struct PendingGroup *next; /* in its bucket */
} PendingGroup;

static QueueTable queues = {.name = "errand pending wake-ups",
							.entry_size = sizeof(PendingQueue)};
static slist_head touched_queues = SLIST_STATIC_INIT(touched_queues);

/* The queues in which rows were taken, the most recent first. */
static dlist_head held_queues = DLIST_STATIC_INIT(held_queues);

static PendingGroup groups[MAX_GROUPS];
static PendingGroup *group_buckets[GROUP_BUCKETS];
static int num_groups = 0;

static TransactionId prepared_xid;

static PendingQueue *
touch(const char *queue)
{
	PendingQueue *pending = queue_table_enter(&queues, queue);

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

static PendingGroup **
bucket_of(int64 group_hash)
{
	return &group_buckets[(uint64) group_hash % GROUP_BUCKETS];
}

void
pending_admission(const char *queue, int64 group_hash, bool needed)
{
	PendingQueue *pending = touch(queue);
	PendingGroup **bucket = bucket_of(group_hash);

	/* Optional notes may use only a quarter of the room. */
	if (pending->deadlines[DUTY_ADMIT_ALL] == AT_ONCE ||
		(!needed && num_groups >= MAX_GROUPS / 4))
		return;
	for (const PendingGroup *group = *bucket; group; group = group->next)
		if (group->hash == group_hash && group->queue == pending)
			return;
	if (num_groups == MAX_GROUPS)
	{
		pending->deadlines[DUTY_ADMIT_ALL] = AT_ONCE;
		return;
	}
	groups[num_groups] = (PendingGroup){pending, group_hash, *bucket};
	*bucket = &groups[num_groups++];
}

static void
offer_work(const char *queue)
{
	waiters_wake(queue, WAIT_FOR_WORK, AT_ONCE);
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
		waiters_wake(pending->queue, WAIT_FOR_FINISH, AT_ONCE);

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

	for (int i = 0; i < num_groups; i++)
	{
		mailbox_post(DUTY_ADMIT, groups[i].queue->queue, groups[i].hash,
					 AT_ONCE);
		*bucket_of(groups[i].hash) = NULL;
	}
	num_groups = 0;
	while (!slist_is_empty(&touched_queues))
	{
		PendingQueue *pending = slist_container(
			PendingQueue, touched_link, slist_pop_head_node(&touched_queues));

		send_wakeups(pending, event);
		pending->touched = false;
	}
	dlist_init(&held_queues);
	queue_table_trim(&queues);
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
