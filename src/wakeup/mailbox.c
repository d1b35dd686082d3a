/*
 * mailbox.c
 *	  Deadlines on their way from backends to a database's scheduler.
 *
 * A mailbox is a small hash table that keeps the earliest time posted for
 * each task, so a busy queue fills one entry and wakes nobody.  Mail may be
 * dropped if the scheduler then sweeps the tables for its duties, as it does
 * when it starts and after an overflow.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "wakeup/mailbox.h"
#include "util/shmem.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/lwlock.h"

#define NUM_BUCKETS 2048
#define MAX_MESSAGES 1024
#define WAKE_AT_MESSAGES 256
#define NUM_LISTENER_FLAGS 1024

/*
 * Every commit in a group has the scheduler look at the group, and the look
 * finds work only after a race.  So under load the looks are made together,
 * this far apart, rather than each waking the scheduler.
 */
#define ADMIT_INTERVAL (2 * USECS_PER_MSEC)

typedef struct Message
{
	SchedulerTask task;
	MonoTime when;
} Message;

/* Each has a lock, which protects all of it; "database" may be read without. */
typedef struct Mailbox
{
	Oid database; /* InvalidOid if no scheduler has it */
	Latch *latch;
	MonoTime sleep_until; /* AT_ONCE while the scheduler is awake */
	MonoTime quiet_until; /* no NOTIFY is sent before then */
	MonoTime admit_at;	  /* when the latest DUTY_ADMIT is due */
	MonoTime earliest;
	bool overflowed;
	int count;
	uint16 buckets[NUM_BUCKETS]; /* a message's number from 1, or 0 */
	Message messages[MAX_MESSAGES];
} Mailbox;

typedef struct MailShared
{
	/*
	 * Set for good by a database's first LISTEN errand.  Databases may share a
	 * flag, which only costs them notifications that nobody hears.
	 */
	bool listeners[NUM_LISTENER_FLAGS];
	Mailbox boxes[FLEXIBLE_ARRAY_MEMBER];
} MailShared;

static MailShared *shared;
static LWLockPadded *locks;
static int own_box = -1;

static int
num_boxes(void)
{
	return Max(1, max_worker_processes);
}

static Size
shared_size(void)
{
	return add_size(offsetof(MailShared, boxes),
					mul_size(num_boxes(), sizeof(Mailbox)));
}

void
mailbox_shmem_init(void)
{
	bool found;

	shared = shmem_zeroed("errand mailbox", shared_size(), &found);
	locks = shmem_locks("errand mailbox", num_boxes());
}

void
scheduler_task_init(SchedulerTask *task, Duty duty, const char *queue,
					int64 arg)
{
	memset(task, 0, sizeof(*task));
	task->arg = arg;
	task->duty = duty;
	strlcpy(task->queue, queue, QUEUE_NAME_SIZE);
}

static Mailbox *
lock_box(int number)
{
	LWLockAcquire(&locks[number].lock, LW_EXCLUSIVE);
	return &shared->boxes[number];
}

/* A scheduler that is awake is not woken: it collects before it sleeps. */
static void
unlock_box(Mailbox *box, bool wake)
{
	Latch *latch = box->latch;

	wake = wake && box->sleep_until != AT_ONCE;
	if (wake)
		box->sleep_until = AT_ONCE;
	LWLockRelease(&locks[box - shared->boxes].lock);
	if (wake)
		SetLatch(latch);
}

/* Locks and returns a box with that owner, if there is one. */
static Mailbox *
lock_box_of(Oid database)
{
	/*
	 * If this misses a scheduler that is just starting, the barrier ensures
	 * that its first sweep sees what we have committed.
	 */
	pg_memory_barrier();
	for (int i = 0; i < num_boxes(); i++)
	{
		if (shared->boxes[i].database != database)
			continue;
		if (lock_box(i)->database == database)
			return &shared->boxes[i];
		unlock_box(&shared->boxes[i], false);
	}
	return NULL;
}

/* Finds or adds the task's message.  Returns NULL if the box is full. */
static Message *
find_message(Mailbox *box, const SchedulerTask *task, uint32 hash)
{
	Message *message;
	uint32 bucket;

	Assert(LWLockHeldByMe(&locks[box - shared->boxes].lock));
	for (bucket = hash % NUM_BUCKETS; box->buckets[bucket] != 0;
		 bucket = (bucket + 1) % NUM_BUCKETS)
	{
		message = &box->messages[box->buckets[bucket] - 1];
		if (memcmp(&message->task, task, sizeof(SchedulerTask)) == 0)
			return message;
	}
	if (box->count == MAX_MESSAGES)
		return NULL;
	message = &box->messages[box->count++];
	box->buckets[bucket] = box->count;
	message->task = *task;
	message->when = NEVER;
	return message;
}

static MonoTime
next_admission(Mailbox *box)
{
	MonoTime now = monotonic_now();

	if (box->admit_at < now)
		box->admit_at = Max(now, box->admit_at + ADMIT_INTERVAL);
	return box->admit_at;
}

void
mailbox_post(Duty duty, const char *queue, int64 arg, TimestampTz deadline)
{
	mailbox_post_to(MyDatabaseId, duty, queue, arg, deadline);
}

void
mailbox_post_to(Oid database, Duty duty, const char *queue, int64 arg,
				TimestampTz deadline)
{
	MonoTime when = monotonic_from_wall(deadline);
	uint32 hash = queue_hash(duty, queue) ^ murmurhash32((uint32) arg);
	SchedulerTask task;
	Mailbox *box;
	Message *message;

	scheduler_task_init(&task, duty, queue, arg);
	box = lock_box_of(database);
	if (box == NULL)
		return;

	if (duty == DUTY_ANNOUNCE)
		when = Max(when, box->quiet_until);
	if (duty == DUTY_ADMIT || duty == DUTY_UNPARK)
		when = Max(when, next_admission(box));
	message = find_message(box, &task, hash);
	if (message)
		message->when = Min(message->when, when);
	else
		box->overflowed = true;
	if (box->count >= WAKE_AT_MESSAGES)
		when = AT_ONCE;
	box->earliest = Min(box->earliest, when);
	unlock_box(box, when < box->sleep_until);
}

/* Has the scheduler of every database do a duty whose queue is "", at once. */
void
mailbox_post_everywhere(Duty duty)
{
	pg_memory_barrier(); /* as in lock_box_of() */
	for (int i = 0; i < num_boxes(); i++)
	{
		Oid database = shared->boxes[i].database;

		if (OidIsValid(database))
			mailbox_post_to(database, duty, "", 0, AT_ONCE);
	}
}

void
mailbox_note_listener(void)
{
	shared->listeners[MyDatabaseId % NUM_LISTENER_FLAGS] = true;
	pg_memory_barrier();
}

bool
mailbox_has_listeners(void)
{
	pg_memory_barrier();
	return shared->listeners[MyDatabaseId % NUM_LISTENER_FLAGS];
}

static void
empty_box(Mailbox *box)
{
	if (box->count > 0)
		memset(box->buckets, 0, sizeof(box->buckets));
	box->count = 0;
	box->overflowed = false;
	box->earliest = NEVER;
	box->sleep_until = AT_ONCE;
}

static void
detach(int code, Datum arg)
{
	Mailbox *box;

	LWLockReleaseAll();
	box = lock_box(own_box);
	box->database = InvalidOid;
	unlock_box(box, false);
}

/* Takes a box for this database's scheduler, until the process exits. */
void
mailbox_attach(void)
{
	/* There is one for every process that could be a scheduler. */
	Mailbox *box = lock_box_of(InvalidOid);

	if (box == NULL)
		elog(ERROR, "no free errand mailbox");
	empty_box(box);
	box->database = MyDatabaseId;
	box->latch = MyLatch;
	box->quiet_until = AT_ONCE;
	own_box = (int) (box - shared->boxes);
	unlock_box(box, false);
	on_shmem_exit(detach, 0);
}

/*
 * Empties the box, and passes each message to the reader with no lock held.
 * Returns false if some mail was dropped, so that a sweep is needed.
 */
bool
mailbox_collect(MailReader reader)
{
	static Message messages[MAX_MESSAGES];
	Mailbox *box = lock_box(own_box);
	int count = box->count;
	bool overflowed = box->overflowed;

	memcpy(messages, box->messages, count * sizeof(Message));
	empty_box(box);
	unlock_box(box, false);

	for (int i = 0; i < count; i++)
		reader(&messages[i].task, messages[i].when);
	return !overflowed;
}

/*
 * Asks to be woken by any mail that is due before that time.  Returns false if
 * some has come already, and the scheduler must collect it instead of sleeping.
 */
bool
mailbox_sleep_until(MonoTime when)
{
	Mailbox *box = lock_box(own_box);
	bool may_sleep = box->earliest >= when;

	if (may_sleep)
		box->sleep_until = when;
	unlock_box(box, false);
	return may_sleep;
}

/* Puts off any DUTY_ANNOUNCE that is posted before that time. */
void
mailbox_quiet_until(MonoTime when)
{
	Mailbox *box = lock_box(own_box);

	box->quiet_until = when;
	unlock_box(box, false);
}
