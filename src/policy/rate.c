/*
 * rate.c
 *	  The recent claims of each queue that has a rate limit.
 *
 * The limit holds in any window, so this is a log of claims, in bounded
 * space: claims close together share a step, which counts until a period
 * after its last one.  That errs on the safe side, by 1/32 of a period at most.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "policy/rate.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/hsearch.h"

#define STEPS_PER_PERIOD 32
#define MAX_STEPS (STEPS_PER_PERIOD + 2)

typedef struct RateKey
{
	Oid database;
	char queue[QUEUE_NAME_SIZE + 3];
} RateKey;

typedef struct Step
{
	TimestampTz last;
	int64 claims;
} Step;

/* All of it is under the one lock. */
typedef struct RateLog
{
	RateKey key;
	int64 period;
	TimestampTz step_began;
	int count;
	Step steps[MAX_STEPS]; /* oldest first */
} RateLog;

static HTAB *logs;
static LWLock *lock;

void
rate_shmem_request(void)
{
	RequestAddinShmemSpace(
		hash_estimate_size(errand_max_queues, sizeof(RateLog)));
	RequestNamedLWLockTranche("errand rate limits", 1);
}

void
rate_shmem_init(void)
{
	HASHCTL info = {.keysize = sizeof(RateKey), .entrysize = sizeof(RateLog)};

	logs = ShmemInitHash("errand rate limits", errand_max_queues,
						 errand_max_queues, &info, HASH_ELEM | HASH_BLOBS);
	lock = &GetNamedLWLockTranche("errand rate limits")->lock;
}

static RateLog *
find_log(const char *queue, HASHACTION action)
{
	RateKey key = {.database = MyDatabaseId};

	strlcpy(key.queue, queue, QUEUE_NAME_SIZE);
	return hash_search(logs, &key, action, NULL);
}

static void
drop_old_steps(RateLog *log, TimestampTz now)
{
	int old = 0;

	while (old < log->count && now - log->steps[old].last > log->period)
		old++;
	log->count -= old;
	memmove(log->steps, log->steps + old, log->count * sizeof(Step));
}

/* A log with claims in it is never evicted, or its limit would be passed. */
static bool
make_room(TimestampTz now)
{
	HASH_SEQ_STATUS status;
	RateLog *log;

	if (hash_get_num_entries(logs) < errand_max_queues)
		return true;
	hash_seq_init(&status, logs);
	while ((log = hash_seq_search(&status)) != NULL)
	{
		drop_old_steps(log, now);
		if (log->count == 0)
			hash_search(logs, &log->key, HASH_REMOVE, NULL);
	}
	return hash_get_num_entries(logs) < errand_max_queues;
}

static TimestampTz
next_opening(RateLog *log, int limit, int64 period, TimestampTz now)
{
	int64 claims = 0;

	log->period = period;
	drop_old_steps(log, now);
	for (int i = log->count - 1; i >= 0; i--)
	{
		claims += log->steps[i].claims;
		if (claims >= limit)
			return log->steps[i].last + period + 1;
	}
	return AT_ONCE;
}

static void
record_claim(RateLog *log, TimestampTz now)
{
	Step *step;

	if (log->count == 0 ||
		(log->count < MAX_STEPS &&
		 now - log->step_began >= log->period / STEPS_PER_PERIOD))
	{
		log->steps[log->count++] = (Step){now, 0};
		log->step_began = now;
	}
	step = &log->steps[log->count - 1];
	step->last = Max(step->last, now);
	step->claims++;
}

static TimestampTz
consult(const char *queue, int limit, int64 period, TimestampTz now, bool take)
{
	TimestampTz opening = now + USECS_PER_SEC;
	RateLog *log;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	log = find_log(queue, HASH_FIND);
	if (log == NULL && make_room(now))
	{
		log = find_log(queue, HASH_ENTER_NULL);
		if (log)
			log->count = 0;
	}
	if (log)
		opening = next_opening(log, limit, period, now);
	if (log && take && opening == AT_ONCE)
		record_claim(log, now);
	LWLockRelease(lock);
	return opening;
}

TimestampTz
rate_peek(const char *queue, int limit, int64 period, TimestampTz now)
{
	return consult(queue, limit, period, now, false);
}

TimestampTz
rate_take(const char *queue, int limit, int64 period, TimestampTz now)
{
	return consult(queue, limit, period, now, true);
}

bool
rate_is_logged(const char *queue)
{
	bool logged;

	LWLockAcquire(lock, LW_SHARED);
	logged = find_log(queue, HASH_FIND) != NULL;
	LWLockRelease(lock);
	return logged;
}

void
rate_forget(Oid database)
{
	HASH_SEQ_STATUS status;
	RateLog *log;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	hash_seq_init(&status, logs);
	while ((log = hash_seq_search(&status)) != NULL)
		if (log->key.database == database)
			hash_search(logs, &log->key, HASH_REMOVE, NULL);
	LWLockRelease(lock);
}
