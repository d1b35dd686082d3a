/*
 * endings.c
 *	  How jobs that no longer have a row ended.
 *
 * A queue that keeps no finished jobs deletes each one as it ends, so whoever
 * waits for a job would wake up to find nothing.  While a queue has such a
 * waiter, its jobs' final states are noted in a fixed array in shared memory.
 * A job's slot follows from its id, and a later job may overwrite it.
 *
 * An entry is written at once, with the id of the subtransaction that deleted
 * the row, and counts only if that has committed.  So a rollback, a savepoint
 * and a prepared transaction need no callback.  A row is deleted for good only
 * once, so an entry that counts is never out of date.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "common/hashfn.h"
#include "storage/lwlock.h"
#include "storage/spin.h"

#include "compat.h"
#include "queue/endings.h"
#include "queue/queue.h"
#include "util/shmem.h"
#include "wakeup/waiters.h"

/* More than the jobs of the largest claim, which may all end at once. */
#define NUM_ENDINGS 16384

typedef struct EndedJob
{
	int64 id;
	FullTransactionId xid;
	Oid database;
	JobState state;
} EndedJob;

typedef struct EndingsShared
{
	slock_t lock;
	EndedJob endings[NUM_ENDINGS];
} EndingsShared;

static EndingsShared *shared;

void
endings_shmem_init(void)
{
	bool found;

	shared = shmem_zeroed("errand endings", sizeof(EndingsShared), &found);
	if (!found)
		SpinLockInit(&shared->lock);
}

/* Ids are not hashed, so that jobs of about the same age never collide. */
static EndedJob *
slot_of(int64 id)
{
	uint64 position = (uint64) id + murmurhash32(MyDatabaseId);

	return &shared->endings[position % NUM_ENDINGS];
}

void
endings_record(const char *queue, int64 id, JobState state)
{
	EndedJob ending = {.id = id, .database = MyDatabaseId, .state = state};
	EndedJob *slot;

	Assert(state_is_final(state));
	if (!waiters_may_watch(queue))
		return;
	ending.xid = GetCurrentFullTransactionId();
	slot = slot_of(id);
	SpinLockAcquire(&shared->lock);
	*slot = ending;
	SpinLockRelease(&shared->lock);
}

/*
 * Whether the transaction has committed, or is a live part of our own.  An
 * entry can outlast the commit log's record of it, so this guards against
 * truncation in the way that pg_xact_status() does.
 */
static bool
has_taken_effect(FullTransactionId full_xid)
{
	TransactionId xid = XidFromFullTransactionId(full_xid);
	uint64 age = U64FromFullTransactionId(ReadNextFullTransactionId()) -
				 U64FromFullTransactionId(full_xid);
	bool committed;

	if (age > PG_INT32_MAX)
		return false;
	if (TransactionIdIsCurrentTransactionId(xid))
		return true;
	LWLockAcquire(XactTruncationLock, LW_SHARED);
	committed = !TransactionIdPrecedes(xid, TransamVariables->oldestClogXid) &&
				TransactionIdDidCommit(xid);
	LWLockRelease(XactTruncationLock);
	return committed;
}

JobState
queue_recent_ending(int64 id)
{
	const EndedJob *slot = slot_of(id);
	EndedJob ending;

	SpinLockAcquire(&shared->lock);
	ending = *slot;
	SpinLockRelease(&shared->lock);
	if (ending.id != id || ending.database != MyDatabaseId ||
		!has_taken_effect(ending.xid))
		return JOB_NONE;
	return ending.state;
}
