/*
 * pool.c
 *	  Sharing errand.max_handler_workers among the cluster's queues.
 *
 * A worker serves one queue, since it is connected to one database as one role.
 * A scheduler requests a worker for a queue that has unclaimed work, one at a
 * time.  The launcher grants requests up to the limit: first to the queue that
 * has the fewest workers, and among those to the one that has waited longest.
 *
 * Queues take turns because workers leave.  While another queue waits, an idle
 * worker leaves at once.  A busy one leaves at the end of its turn, if the
 * waiting queue has fewer workers than its own.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"

#include "handlers/pool.h"
#include "util/shmem.h"
#include "wakeup/mailbox.h"

/* Further queues are not lost: their schedulers ask again. */
#define MAX_REQUESTS 1024

/* How long a queue waits for another worker, if one failed as it started. */
#define RESTART_DELAY USECS_PER_SEC

/* One lock protects it all. */
typedef struct Pool
{
	int last_number;
	WorkerRequest requests[MAX_REQUESTS];
} Pool;

/* The requests that are in use, for one round of the launcher. */
typedef struct Requests
{
	int count;
	WorkerRequest *all[MAX_REQUESTS]; /* oldest first */
	int workers[MAX_REQUESTS];		  /* how many each one's queue has */
} Requests;

static Pool *pool;
static LWLock *lock;
static WorkerRequest *own = NULL;

void
pool_shmem_request(void)
{
	RequestAddinShmemSpace(sizeof(Pool));
	RequestNamedLWLockTranche("errand handlers", 1);
}

void
pool_shmem_init(void)
{
	bool found;

	pool = shmem_zeroed("errand handlers", sizeof(Pool), &found);
	lock = &GetNamedLWLockTranche("errand handlers")->lock;
}

static bool
is_for(const WorkerRequest *request, Oid database, const char *queue)
{
	return request->number != 0 && request->database == database &&
		   strcmp(request->queue, queue) == 0;
}

/* With 0, finds a free entry. */
static WorkerRequest *
find_request(int number)
{
	Assert(LWLockHeldByMe(lock));
	for (int i = 0; i < MAX_REQUESTS; i++)
		if (pool->requests[i].number == number)
			return &pool->requests[i];
	return NULL;
}

/* What the roster says of a worker that the launcher cannot start, or NULL. */
static const char *
launch_trouble(int number)
{
	int count;
	const RosterEntry *entries = roster_copy(&count);

	for (int i = 0; i < count; i++)
		if (entries[i].kind == WORKER_HANDLER && entries[i].number == number &&
			entries[i].state == WORKER_WAITING)
			return entries[i].detail;
	return NULL;
}

PoolUsage
pool_usage(const char *queue)
{
	PoolUsage usage = {0};
	WorkerRequest waiting = {0};

	LWLockAcquire(lock, LW_SHARED);
	for (int i = 0; i < MAX_REQUESTS; i++)
	{
		const WorkerRequest *request = &pool->requests[i];

		if (!is_for(request, MyDatabaseId, queue))
			continue;
		usage.requests++;
		usage.starting += !request->has_looked;
		usage.running += request->busy;
		if (request->latch == NULL)
			waiting = *request;
	}
	LWLockRelease(lock);

	if (waiting.granted)
		usage.why_waiting = launch_trouble(waiting.number);
	else if (waiting.number != 0)
		usage.why_waiting = psprintf("at errand.max_handler_workers (%d)",
									 errand_max_handler_workers);
	return usage;
}

bool
pool_request(const char *queue, Oid role)
{
	WorkerRequest *request;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	request = find_request(0);
	if (request)
	{
		/* A number is not used again soon, or the launcher would see a restart.
		 */
		pool->last_number = pool->last_number % PG_INT32_MAX + 1;
		*request = (WorkerRequest){.number = pool->last_number,
								   .database = MyDatabaseId,
								   .role = role,
								   .made_at = monotonic_now()};
		strlcpy(request->queue, queue, sizeof(request->queue));
	}
	LWLockRelease(lock);
	roster_wake_launcher();
	return request != NULL;
}

/* Forgets the queue's requests whose workers have not started. */
void
pool_withdraw(const char *queue)
{
	bool any = false;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	for (int i = 0; i < MAX_REQUESTS; i++)
	{
		WorkerRequest *request = &pool->requests[i];

		if (is_for(request, MyDatabaseId, queue) && request->latch == NULL)
		{
			request->number = 0;
			any = true;
		}
	}
	LWLockRelease(lock);
	if (any)
		roster_wake_launcher();
}

static bool
is_served(const WorkerPlan *plan, Oid oid)
{
	ListCell *cell;

	foreach (cell, plan->databases)
	{
		const LauncherDatabase *database = lfirst(cell);

		if (database->oid == oid)
			return !database->lacks_extension;
	}
	return false;
}

static int
compare_ages(const void *a, const void *b)
{
	MonoTime left = (*(WorkerRequest *const *) a)->made_at;
	MonoTime right = (*(WorkerRequest *const *) b)->made_at;

	return (left > right) - (left < right);
}

static bool
same_queue(const WorkerRequest *a, const WorkerRequest *b)
{
	return is_for(a, b->database, b->queue);
}

/* Lists the requests, and forgets those of databases that are gone. */
static void
collect_requests(const WorkerPlan *plan, Requests *requests)
{
	for (int i = 0; i < MAX_REQUESTS; i++)
	{
		WorkerRequest *request = &pool->requests[i];

		if (request->number == 0)
			continue;
		if (request->latch || is_served(plan, request->database))
			requests->all[requests->count++] = request;
		else
			request->number = 0;
	}
	qsort(requests->all, requests->count, sizeof(WorkerRequest *),
		  compare_ages);

	for (int i = 0; i < requests->count; i++)
		if (requests->all[i]->latch)
			for (int j = 0; j < requests->count; j++)
				requests->workers[j] +=
					same_queue(requests->all[i], requests->all[j]);
}

/* Grants the request that comes next.  Returns false if none is waiting. */
static bool
grant_next(Requests *requests)
{
	int best = -1;

	for (int i = 0; i < requests->count; i++)
		if (!requests->all[i]->granted &&
			(best < 0 || requests->workers[i] < requests->workers[best]))
			best = i;
	if (best >= 0)
		requests->all[best]->granted = true;
	return best >= 0;
}

/*
 * Tells a worker whether it is in the way.  A request that was granted counts
 * as waiting too once it is old, for then the server has no worker slot free.
 */
static void
advise_worker(const Requests *requests, int index, bool over_limit)
{
	WorkerRequest *worker = requests->all[index];
	MonoTime old = monotonic_now() - RESTART_DELAY / 2;
	bool others_wait = over_limit;
	bool must_yield = over_limit;

	for (int i = 0; i < requests->count; i++)
	{
		const WorkerRequest *other = requests->all[i];

		if (other->latch || (other->granted && other->made_at > old) ||
			same_queue(other, worker))
			continue;
		others_wait = true;
		must_yield |= requests->workers[i] < requests->workers[index];
	}
	if (others_wait && !worker->others_wait)
		SetLatch(worker->latch);
	worker->others_wait = others_wait;
	worker->must_yield = must_yield;
}

void
pool_plan_workers(WorkerPlan *plan)
{
	Requests *requests = palloc0(sizeof(Requests));
	int granted = 0;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	collect_requests(plan, requests);

	/* A grant is decided afresh in each round, until its worker has started. */
	for (int i = 0; i < requests->count; i++)
	{
		requests->all[i]->granted = requests->all[i]->latch != NULL;
		granted += requests->all[i]->granted;
	}
	while (granted < errand_max_handler_workers && grant_next(requests))
		granted++;

	for (int i = 0; i < requests->count; i++)
	{
		const WorkerRequest *request = requests->all[i];

		if (request->latch)
			advise_worker(requests, i, granted > errand_max_handler_workers);
		if (request->granted)
			plan_worker(plan, WORKER_HANDLER, request->database,
						request->number, NULL);
	}
	LWLockRelease(lock);
}

/* The scheduler then decides whether the queue needs another worker. */
static void
detach(int code, Datum arg)
{
	WorkerRequest request = *own;

	LWLockReleaseAll();
	LWLockAcquire(lock, LW_EXCLUSIVE);
	own->number = 0;
	LWLockRelease(lock);

	/* The worker may have failed before it was connected. */
	mailbox_post_to(request.database, DUTY_DISPATCH, request.queue, 0,
					request.has_looked
						? AT_ONCE
						: monotonic_to_wall(monotonic_now() + RESTART_DELAY));
}

volatile WorkerRequest *
pool_attach(int number)
{
	WorkerRequest *request;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	request = find_request(number);
	if (request && request->granted)
	{
		own = request;
		own->latch = MyLatch;
	}
	LWLockRelease(lock);
	if (own)
		on_shmem_exit(detach, 0);
	return own;
}

/* Call after each claim.  After the first, the queue may get another worker. */
void
pool_report(bool busy)
{
	bool is_first = !own->has_looked;

	if (!is_first && own->busy == busy)
		return;
	LWLockAcquire(lock, LW_EXCLUSIVE);
	own->has_looked = true;
	own->busy = busy;
	LWLockRelease(lock);
	if (is_first)
	{
		mailbox_post(DUTY_DISPATCH, own->queue, 0, AT_ONCE);
		roster_report(WORKER_RUNNING, NULL);
	}
}
