/*
 * waiters.c
 *	  Processes that sleep until a queue has something for them.
 *
 * A waiter is listed before it looks, and its due time is cleared before each
 * look, so a commit that the look misses finds it and makes it due again.
 * A commit wakes one waiter.  If a waiter leaves with a look still to do, or
 * in the middle of one, it makes another waiter of the queue due instead.
 *
 * The waiters are in a hash table by queue, whose chains share a few locks.
 * When it is full, further waiters stay in local memory, and poll.
 */
#include "postgres.h"

#include "compat.h"
#include "lib/ilist.h"
#include "util/shmem.h"
#include "wakeup/mailbox.h"
#include "wakeup/waiters.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "storage/spin.h"
#include "utils/memutils.h"

#define NUM_CHAINS 4096
#define NUM_LOCKS 32

/* How often a waiter looks if shared memory had no room to list it. */
#define POLL_USECS (100 * USECS_PER_MSEC)

struct Waiter
{
	/* Constant while it is listed. */
	Oid database;
	WaitFor what;
	char queue[QUEUE_NAME_SIZE];
	int chain; /* -1 if it is not in shared memory */
	Latch *latch;
	pg_atomic_uint32 *wakeups; /* its process's */

	/* Under its chain's lock. */
	dlist_node link;
	MonoTime due;
	dlist_node deferred_link; /* in use while is_deferred(due) */
	int sleepers;

	/* Its owner's alone. */
	dlist_node own_link;
	bool looking;
};

typedef struct WaitersShared
{
	slock_t free_lock;
	dlist_head free;
	dlist_head chains[NUM_CHAINS];
	pg_atomic_uint32 watchers[NUM_CHAINS]; /* its WAIT_FOR_FINISH waiters */
	dlist_head deferred[NUM_LOCKS]; /* those that will look at a set time */
	Waiter waiters[FLEXIBLE_ARRAY_MEMBER];
} WaitersShared;

static WaitersShared *shared;
static pg_atomic_uint32 *wakeups; /* for each process */
static LWLockPadded *locks;
static dlist_head own_waiters = DLIST_STATIC_INIT(own_waiters);

static void wake_by(const char *queue, WaitFor what, MonoTime when);

static Size
shared_size(void)
{
	return add_size(offsetof(WaitersShared, waiters),
					mul_size(errand_max_waiters, sizeof(Waiter)));
}

void
waiters_shmem_init(void)
{
	bool found;

	shared = shmem_zeroed("errand waiters", shared_size(), &found);
	wakeups =
		shmem_zeroed("errand wakeups", MaxBackends * sizeof(*wakeups), &found);
	locks = shmem_locks("errand waiters", NUM_LOCKS);
	if (found)
		return;
	for (int i = 0; i < MaxBackends; i++)
		pg_atomic_init_u32(&wakeups[i], 0);
	SpinLockInit(&shared->free_lock);
	dlist_init(&shared->free);
	for (int i = 0; i < NUM_CHAINS; i++)
	{
		dlist_init(&shared->chains[i]);
		pg_atomic_init_u32(&shared->watchers[i], 0);
	}
	for (int i = 0; i < NUM_LOCKS; i++)
		dlist_init(&shared->deferred[i]);
	for (int i = 0; i < errand_max_waiters; i++)
		dlist_push_tail(&shared->free, &shared->waiters[i].link);
}

static int
chain_of(const char *queue)
{
	return (int) (queue_hash(MyDatabaseId, queue) % NUM_CHAINS);
}

static void
lock_chain(int chain)
{
	if (chain >= 0)
		LWLockAcquire(&locks[chain % NUM_LOCKS].lock, LW_EXCLUSIVE);
}

static void
unlock_chain(int chain)
{
	if (chain >= 0)
		LWLockRelease(&locks[chain % NUM_LOCKS].lock);
}

static bool
is_deferred(MonoTime due)
{
	return due != AT_ONCE && due != NEVER;
}

/* Also keeps the list of deferred waiters.  Hold the chain's lock. */
static void
set_due(Waiter *waiter, MonoTime due)
{
	if (waiter->chain >= 0)
	{
		int lock = waiter->chain % NUM_LOCKS;

		Assert(LWLockHeldByMeInMode(&locks[lock].lock, LW_EXCLUSIVE));
		if (is_deferred(waiter->due))
			dlist_delete(&waiter->deferred_link);
		if (is_deferred(due))
			dlist_push_tail(&shared->deferred[lock], &waiter->deferred_link);
	}
	waiter->due = due;
}

static bool
waits_on(const Waiter *waiter, const char *queue, WaitFor what)
{
	return waiter->database == MyDatabaseId && waiter->what == what &&
		   strcmp(waiter->queue, queue) == 0;
}

static void
remove_own_waiters(int code, Datum arg)
{
	LWLockReleaseAll();
	while (!dlist_is_empty(&own_waiters))
		waiter_remove(dlist_head_element(Waiter, own_link, &own_waiters));
}

Waiter *
waiter_add(const char *queue, WaitFor what)
{
	static bool exit_hook_set = false;
	Waiter *waiter = NULL;
	int chain = chain_of(queue);

	if (!exit_hook_set)
		on_shmem_exit(remove_own_waiters, 0);
	exit_hook_set = true;

	SpinLockAcquire(&shared->free_lock);
	if (!dlist_is_empty(&shared->free))
		waiter =
			dlist_container(Waiter, link, dlist_pop_head_node(&shared->free));
	SpinLockRelease(&shared->free_lock);
	if (waiter == NULL)
	{
		waiter = MemoryContextAlloc(TopMemoryContext, sizeof(Waiter));
		chain = -1;
	}

	waiter->database = MyDatabaseId;
	waiter->what = what;
	strlcpy(waiter->queue, queue, sizeof(waiter->queue));
	waiter->chain = chain;
	waiter->latch = MyLatch;
	waiter->wakeups = &wakeups[MyProcNumber];
	waiter->due = AT_ONCE;
	waiter->sleepers = 0;
	waiter->looking = false;
	dlist_push_tail(&own_waiters, &waiter->own_link);
	if (what == WAIT_FOR_FINISH)
		pg_atomic_fetch_add_u32(&shared->watchers[chain_of(queue)], 1);
	if (chain >= 0)
	{
		lock_chain(chain);
		dlist_push_tail(&shared->chains[chain], &waiter->link);
		unlock_chain(chain);
	}
	return waiter;
}

/* Frees the waiter.  A look that it still owes passes to another. */
void
waiter_remove(Waiter *waiter)
{
	MonoTime owed;

	dlist_delete(&waiter->own_link);
	if (waiter->what == WAIT_FOR_FINISH)
		pg_atomic_fetch_sub_u32(&shared->watchers[chain_of(waiter->queue)], 1);
	if (waiter->chain < 0)
	{
		pfree(waiter);
		return;
	}

	lock_chain(waiter->chain);
	dlist_delete(&waiter->link);
	owed = waiter->looking ? AT_ONCE : waiter->due;
	set_due(waiter, NEVER);
	unlock_chain(waiter->chain);
	if (owed != NEVER && waiter->what == WAIT_FOR_WORK)
		wake_by(waiter->queue, WAIT_FOR_WORK, owed);

	SpinLockAcquire(&shared->free_lock);
	dlist_push_head(&shared->free, &waiter->link);
	SpinLockRelease(&shared->free_lock);
}

bool
waiters_may_watch(const char *queue)
{
	return pg_atomic_read_u32(&shared->watchers[chain_of(queue)]) > 0;
}

MonoTime
waiter_next_look(Waiter *waiter)
{
	/* Whoever changes it sets the latch afterwards, so no lock is needed. */
	return *(volatile MonoTime *) &waiter->due;
}

uint32
waiters_wakeups(void)
{
	return pg_atomic_fetch_add_u32(&wakeups[MyProcNumber], 0);
}

static void
make_due(Waiter *waiter, MonoTime when)
{
	set_due(waiter, when);
	pg_atomic_fetch_add_u32(waiter->wakeups, 1);
}

void
waiter_begin_look(Waiter *waiter)
{
	lock_chain(waiter->chain);
	set_due(waiter, NEVER);
	unlock_chain(waiter->chain);
	waiter->looking = true;
}

void
waiter_end_look(Waiter *waiter, TimestampTz look_again)
{
	MonoTime again = monotonic_from_wall(look_again);

	if (waiter->chain < 0)
		again = Min(again, monotonic_now() + POLL_USECS);
	waiter->looking = false;
	if (again == NEVER)
		return;
	lock_chain(waiter->chain);
	set_due(waiter, Min(waiter->due, again));
	unlock_chain(waiter->chain);
}

void
waiter_set_sleepers(Waiter *waiter, int sleepers)
{
	lock_chain(waiter->chain);
	waiter->sleepers = sleepers;
	unlock_chain(waiter->chain);
}

/* Makes one waiter for work, or every other kind, due by that time. */
static void
wake_by(const char *queue, WaitFor what, MonoTime when)
{
	int chain = chain_of(queue);
	Latch *latch = NULL;
	Waiter *last_resort = NULL;
	bool covered = what != WAIT_FOR_WORK;
	dlist_iter iter;

	lock_chain(chain);
	dlist_foreach (iter, &shared->chains[chain])
	{
		Waiter *waiter = dlist_container(Waiter, link, iter.cur);

		if (waiter->due > when && waits_on(waiter, queue, WAIT_AS_LAST_RESORT))
			last_resort = waiter;
		if (!waits_on(waiter, queue, what))
			continue;
		if (waiter->due > when)
		{
			make_due(waiter, when);
			if (what == WAIT_FOR_WORK)
			{
				latch = waiter->latch;
				break;
			}
			SetLatch(waiter->latch);
		}
		else if (when != AT_ONCE && waiter->due != AT_ONCE)
		{
			covered = true; /* this one will look by then anyway */
			break;
		}
	}
	if (latch || covered)
		last_resort = NULL;
	if (last_resort)
		set_due(last_resort, when);
	unlock_chain(chain);

	/* Set after the unlock, since the woken process needs the lock at once. */
	if (latch)
		SetLatch(latch);
	if (last_resort)
		mailbox_post(DUTY_DISPATCH, queue, 0, monotonic_to_wall(when));
}

/* Makes one waiter for work due at once, or every waiter of another kind. */
void
waiters_wake(const char *queue, WaitFor what)
{
	wake_by(queue, what, AT_ONCE);
}

/* Each waiter is visited with its chain's lock held. */
static void
visit_database(void (*visit)(Waiter *waiter, void *arg), void *arg)
{
	for (int lock = 0; lock < NUM_LOCKS; lock++)
	{
		lock_chain(lock);
		for (int chain = lock; chain < NUM_CHAINS; chain += NUM_LOCKS)
		{
			dlist_iter iter;

			dlist_foreach (iter, &shared->chains[chain])
			{
				Waiter *waiter = dlist_container(Waiter, link, iter.cur);

				if (waiter->database == MyDatabaseId)
					visit(waiter, arg);
			}
		}
		unlock_chain(lock);
	}
}

static void
wake_now(Waiter *waiter, void *arg)
{
	/* The scheduler learns of such changes by a sweep, or by its own mail. */
	if (waiter->what == WAIT_AS_LAST_RESORT)
		return;
	make_due(waiter, AT_ONCE);
	SetLatch(waiter->latch);
}

/* Each COMMIT PREPARED comes here, so it must not walk the idle waiters. */
static void
wake_deferred(void)
{
	for (int lock = 0; lock < NUM_LOCKS; lock++)
	{
		dlist_mutable_iter iter;

		lock_chain(lock);
		dlist_foreach_modify (iter, &shared->deferred[lock])
		{
			Waiter *waiter = dlist_container(Waiter, deferred_link, iter.cur);

			if (waiter->database == MyDatabaseId)
				wake_now(waiter, NULL);
		}
		unlock_chain(lock);
	}
}

/* Wakes every waiter, or only those that have put a look off until later. */
void
waiters_wake_database(bool only_deferred)
{
	if (only_deferred)
		wake_deferred();
	else
		visit_database(wake_now, NULL);
}

static void
list_queue(Waiter *waiter, void *arg)
{
	List **names = arg;

	if (waiter->what == WAIT_FOR_WORK && waiter->sleepers > 0)
		*names = lappend(*names, pstrdup(waiter->queue));
}

List *
waiters_queues(void)
{
	List *names = NIL;

	visit_database(list_queue, &names);
	return names;
}

int
waiters_count(const char *queue)
{
	int chain = chain_of(queue);
	int count = 0;
	dlist_iter iter;

	lock_chain(chain);
	dlist_foreach (iter, &shared->chains[chain])
	{
		const Waiter *waiter = dlist_container(Waiter, link, iter.cur);

		if (waits_on(waiter, queue, WAIT_FOR_WORK))
			count += waiter->sleepers;
	}
	unlock_chain(chain);
	return count;
}
