/*
 * mailbox.c
 *	  Deadlines on their way from backends to a database's scheduler.
 *
 * A mailbox is a small hash table that keeps the earliest time posted for
 * each errand, so a busy queue fills one entry and wakes nobody.  Mail may be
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
#include "storage/shmem.h"

#define NUM_CELLS 2048
#define MAX_LETTERS 1024
#define WAKE_AT_LETTERS 256
#define NUM_LISTENER_FLAGS 1024

typedef struct Letter
{
	Errand errand;
	TimestampTz when;
} Letter;

/* All of it is under its lock, but database may be read without. */
typedef struct Mailbox
{
	Oid database; /* InvalidOid if no scheduler has it */
	Latch *latch;
	TimestampTz sleep_until; /* AT_ONCE while the scheduler is awake */
	TimestampTz quiet_until; /* no NOTIFY is sent before then */
	TimestampTz earliest;
	bool overflowed;
	bool retry_holes;
	int count;
	uint16 cells[NUM_CELLS]; /* a letter's number from 1, or 0 */
	Letter letters[MAX_LETTERS];
} Mailbox;

typedef struct MailShared
{
	/* By database; set for good by the first LISTEN errand. */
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
mailbox_shmem_request(void)
{
	RequestAddinShmemSpace(shared_size());
	RequestNamedLWLockTranche("errand mailbox", num_boxes());
}

void
mailbox_shmem_init(void)
{
	bool found;

	shared = shmem_zeroed("errand mailbox", shared_size(), &found);
	locks = GetNamedLWLockTranche("errand mailbox");
}

void
errand_init(Errand *errand, Duty duty, const char *queue, int64 arg)
{
	memset(errand, 0, sizeof(*errand));
	errand->arg = arg;
	errand->duty = duty;
	strlcpy(errand->queue, queue, QUEUE_NAME_SIZE);
}

static Mailbox *
lock_box(int number)
{
	LWLockAcquire(&locks[number].lock, LW_EXCLUSIVE);
	return &shared->boxes[number];
}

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
	/* A scheduler that this misses sweeps after our commit. */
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

/* Returns NULL if the box is full. */
static Letter *
find_letter(Mailbox *box, const Errand *errand, uint32 hash)
{
	Letter *letter;
	uint32 cell;

	for (cell = hash % NUM_CELLS; box->cells[cell] != 0;
		 cell = (cell + 1) % NUM_CELLS)
	{
		letter = &box->letters[box->cells[cell] - 1];
		if (memcmp(&letter->errand, errand, sizeof(Errand)) == 0)
			return letter;
	}
	if (box->count == MAX_LETTERS)
		return NULL;
	letter = &box->letters[box->count++];
	box->cells[cell] = box->count;
	letter->errand = *errand;
	letter->when = NEVER;
	return letter;
}

void
mailbox_post(Duty duty, const char *queue, int64 arg, TimestampTz when)
{
	uint32 hash = queue_hash(duty, queue) ^ murmurhash32((uint32) arg);
	Errand errand;
	Mailbox *box;
	Letter *letter;

	errand_init(&errand, duty, queue, arg);
	box = lock_box_of(MyDatabaseId);
	if (box == NULL)
		return;

	if (duty == DUTY_ANNOUNCE)
		when = Max(when, box->quiet_until);
	letter = find_letter(box, &errand, hash);
	if (letter)
		letter->when = Min(letter->when, when);
	else
		box->overflowed = true;
	if (box->count >= WAKE_AT_LETTERS)
		when = AT_ONCE;
	box->earliest = Min(box->earliest, when);
	unlock_box(box, when < box->sleep_until);
}

/* A transaction that may have held rows has ended without posting. */
void
mailbox_retry_holes(void)
{
	Mailbox *box = lock_box_of(MyDatabaseId);

	if (box == NULL)
		return;
	box->retry_holes = true;
	box->earliest = AT_ONCE;
	unlock_box(box, true);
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
		memset(box->cells, 0, sizeof(box->cells));
	box->count = 0;
	box->overflowed = false;
	box->retry_holes = false;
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

/* Hands over the mail.  Returns whether mailbox_retry_holes() was called. */
bool
mailbox_collect(MailReader reader)
{
	static Letter letters[MAX_LETTERS + 1];
	Mailbox *box = lock_box(own_box);
	int count = box->count;
	bool retry_holes = box->retry_holes;

	memcpy(letters, box->letters, count * sizeof(Letter));
	if (box->overflowed)
	{
		errand_init(&letters[count].errand, DUTY_SWEEP, "", 0);
		letters[count++].when = AT_ONCE;
	}
	empty_box(box);
	unlock_box(box, false);

	for (int i = 0; i < count; i++)
		reader(&letters[i].errand, letters[i].when);
	return retry_holes;
}

/* Returns false, and asks for no wake-up, if earlier mail has come. */
bool
mailbox_sleep_until(TimestampTz when)
{
	Mailbox *box = lock_box(own_box);
	bool may_sleep = box->earliest >= when;

	if (may_sleep)
		box->sleep_until = when;
	unlock_box(box, false);
	return may_sleep;
}

void
mailbox_quiet_until(TimestampTz when)
{
	Mailbox *box = lock_box(own_box);

	box->quiet_until = when;
	unlock_box(box, false);
}
