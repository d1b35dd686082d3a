/*
 * rate.c
 *	  The recent claims of each queue that has a rate limit.
 *
 * Each such queue has a log of its claims: see rate_log.c.
 *
 * A log that has claims in it is never evicted, since its queue could then
 * exceed the limit.  A queue that cannot get a log hands out nothing.  So that
 * no one can do that to others, each log is charged to the role that made the
 * first claim, and a role gets another log in a database only while it has
 * fewer there than are free.  The table has twice errand.max_queues entries:
 * one role can use errand.max_queues, the next half as many, and so on.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "policy/limits/rate.h"
#include "policy/limits/rate_log.h"
#include "util/clock.h"
#include "util/shmem.h"

/* How often a crowded table is searched for logs that have run empty. */
#define RECLAIM_INTERVAL (250 * USECS_PER_MSEC)

/* When a queue that found no room for its log asks again. */
#define NO_ROOM_RETRY USECS_PER_SEC

typedef struct RoleKey
{
	Oid database;
	Oid role;
} RoleKey;

typedef struct RoleUsage
{
	RoleKey key;
	int nlogs; /* never 0 */
} RoleUsage;

/* It has no padding, so it can be hashed as bytes. */
typedef struct RateKey
{
	Oid database;
	char queue[QUEUE_NAME_SIZE + 3];
} RateKey;

typedef struct QueueLog
{
	RateKey key;
	RoleUsage *charged_to;
	RateLog recent;
} QueueLog;

/* A queue that this transaction has dropped. */
typedef struct DroppedQueue
{
	struct DroppedQueue *earlier;
	SubTransactionId subxact;
	char queue[QUEUE_NAME_SIZE];
} DroppedQueue;

/* The lock protects all three. */
static LWLock *lock;
static HTAB *logs;
static HTAB *usages;
static MonoTime *next_reclaim;

static DroppedQueue *last_dropped = NULL; /* in TopTransactionContext */

static int
logs_to_share(void)
{
	return 2 * errand_max_queues;
}

/*
 * The room that rate_peek() saw may be gone by the time of rate_take(), which
 * must not fail.  So there is a spare entry for each backend.
 */
static int
table_size(void)
{
	return logs_to_share() + MaxBackends;
}

void
rate_shmem_request(void)
{
	RequestAddinShmemSpace(sizeof(MonoTime));
	RequestAddinShmemSpace(hash_estimate_size(table_size(), sizeof(QueueLog)));
	RequestAddinShmemSpace(hash_estimate_size(table_size(), sizeof(RoleUsage)));
	RequestNamedLWLockTranche("errand rate limits", 1);
}

static HTAB *
make_table(const char *name, Size key_size, Size entry_size)
{
	HASHCTL info = {.keysize = key_size, .entrysize = entry_size};

	return ShmemInitHash(name, table_size(), table_size(), &info,
						 HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE);
}

void
rate_shmem_init(void)
{
	bool found;

	logs = make_table("errand rate limits", sizeof(RateKey), sizeof(QueueLog));
	usages =
		make_table("errand rate roles", sizeof(RoleKey), sizeof(RoleUsage));
	next_reclaim =
		shmem_zeroed("errand rate reclaim", sizeof(MonoTime), &found);
	lock = &GetNamedLWLockTranche("errand rate limits")->lock;
}

static QueueLog *
search_logs(const char *queue, HASHACTION action)
{
	RateKey key = {.database = MyDatabaseId};

	Assert(LWLockHeldByMe(lock));
	strlcpy(key.queue, queue, QUEUE_NAME_SIZE);
	return hash_search(logs, &key, action, NULL);
}

static RoleUsage *
search_usages(HASHACTION action, bool *found)
{
	RoleKey key = {MyDatabaseId, GetUserId()};

	Assert(LWLockHeldByMe(lock));
	return hash_search(usages, &key, action, found);
}

static QueueLog *
add_log(const char *queue)
{
	QueueLog *log = search_logs(queue, HASH_ENTER);
	bool found;

	Assert(LWLockHeldByMeInMode(lock, LW_EXCLUSIVE));
	log->recent.nbuckets = 0;
	log->charged_to = search_usages(HASH_ENTER, &found);
	log->charged_to->nlogs = found ? log->charged_to->nlogs + 1 : 1;
	return log;
}

static void
remove_log(QueueLog *log)
{
	Assert(LWLockHeldByMeInMode(lock, LW_EXCLUSIVE));
	if (--log->charged_to->nlogs == 0)
		hash_search(usages, &log->charged_to->key, HASH_REMOVE, NULL);
	hash_search(logs, &log->key, HASH_REMOVE, NULL);
}

static bool
role_has_room(void)
{
	const RoleUsage *usage = search_usages(HASH_FIND, NULL);

	return (usage ? usage->nlogs : 0) <
		   logs_to_share() - hash_get_num_entries(logs);
}

/* Whether this role may add a log, once the empty ones have been freed. */
static bool
make_room(MonoTime now)
{
	HASH_SEQ_STATUS status;
	QueueLog *log;

	if (role_has_room())
		return true;
	if (now < *next_reclaim)
		return false;
	*next_reclaim = now + RECLAIM_INTERVAL;
	hash_seq_init(&status, logs);
	while ((log = hash_seq_search(&status)) != NULL)
	{
		if (rate_log_count(&log->recent, now) == 0)
			remove_log(log);
	}
	return role_has_room();
}

TimestampTz
rate_peek(const char *queue, int limit, int64 period, TimestampTz now)
{
	MonoTime as_of = rate_log_as_of(now);
	QueueLog *log;
	int64 wait;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	log = search_logs(queue, HASH_FIND);
	if (log != NULL)
	{
		log->recent.period = period;
		wait = rate_log_wait(&log->recent, limit, as_of);
	}
	else
		wait = make_room(as_of) ? 0 : NO_ROOM_RETRY;
	LWLockRelease(lock);
	return wait == 0 ? AT_ONCE : now + wait;
}

void
rate_take(const char *queue, int64 period)
{
	QueueLog *log;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	log = search_logs(queue, HASH_FIND);
	if (log == NULL)
		log = add_log(queue);
	log->recent.period = period;
	rate_log_add(&log->recent, 1);
	LWLockRelease(lock);
}

bool
rate_is_logged(const char *queue)
{
	bool logged;

	LWLockAcquire(lock, LW_SHARED);
	logged = search_logs(queue, HASH_FIND) != NULL;
	LWLockRelease(lock);
	return logged;
}

void
rate_forget(Oid database)
{
	HASH_SEQ_STATUS status;
	QueueLog *log;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	hash_seq_init(&status, logs);
	while ((log = hash_seq_search(&status)) != NULL)
		if (log->key.database == database)
			remove_log(log);
	LWLockRelease(lock);
}

void
rate_drop_queue(const char *queue)
{
	DroppedQueue *dropped =
		MemoryContextAlloc(TopTransactionContext, sizeof(DroppedQueue));

	dropped->earlier = last_dropped;
	dropped->subxact = GetCurrentSubTransactionId();
	strlcpy(dropped->queue, queue, sizeof(dropped->queue));
	last_dropped = dropped;
}

static void
remove_dropped_logs(void)
{
	LWLockAcquire(lock, LW_EXCLUSIVE);
	for (; last_dropped != NULL; last_dropped = last_dropped->earlier)
	{
		QueueLog *log = search_logs(last_dropped->queue, HASH_FIND);

		if (log != NULL)
			remove_log(log);
	}
	LWLockRelease(lock);
}

/* A prepared drop may yet roll back, so its log is left to run empty. */
void
rate_at_xact(XactEvent event)
{
	if (last_dropped != NULL && event == XACT_EVENT_COMMIT)
		remove_dropped_logs();
	else if (event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
		last_dropped = NULL;
}

/* The subtransaction and its children have the highest ids so far. */
void
rate_at_subxact(SubXactEvent event, SubTransactionId id)
{
	while (event == SUBXACT_EVENT_ABORT_SUB && last_dropped != NULL &&
		   last_dropped->subxact >= id)
		last_dropped = last_dropped->earlier;
}
