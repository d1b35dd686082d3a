/*-------------------------------------------------------------------------
 *
 * shared_stats.c
 *	  The committed tallies of every queue, in shared memory.
 *
 * A transaction adds its changes just after it commits.  That is all that the
 * counters need.  Depths also need a starting point, from a census: a count of
 * the rows that one snapshot sees.  The census takes its snapshot and zeroes
 * the depths under the exclusive lock, so every change added earlier is in
 * the count.  One added later may be in it too, if its transaction had
 * committed but not yet come here.  So each transaction announces its id
 * before it commits, the census withdraws the ids that its snapshot sees as
 * finished, and such a transaction adds only its counters.  Neither side ever
 * waits for the other's transaction.
 *
 * COMMIT PREPARED runs no callback, so prepared changes wait in a stash until
 * a reader finds out what became of them.  A prepared transaction may have no
 * stash: it is from before a restart, or there was no room.  The census then
 * notes how many transactions that old are unfinished, and holds only as long
 * as that number does.
 *
 * A queue with no slot has depths of zero, unless it was refused one, which
 * voids the census.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/twophase.h"
#include "access/xact.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "storage/spin.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/xid8.h"

#include "compat.h"
#include "util/shmem.h"
#include "metrics/shared_stats.h"

#define TRANCHE "errand_tally"
#define SWEEP_INTERVAL_MS 1000
#define CROWDED_FOR_MS 60000

/* The key of a slot is its database and the start of its QueueStats. */
typedef struct Slot
{
	int64 database;
	QueueStats tally;
	slock_t mutex; /* for the tally, under the shared lock */
} Slot;

#define SLOT_KEY_SIZE (offsetof(Slot, tally.queue) + QUEUE_NAME_SIZE)

/* What is kept for a database.  Without one, its depths are unknown. */
typedef struct Sheet
{
	Oid database;
	bool depths_known;
	int census_pid;		   /* 0 if none is under way, or it is void */
	bool unstashed;		   /* the next census must set a horizon */
	TransactionId horizon; /* unstashed transactions are before it */
	int64 unfinished;	   /* before the horizon, at the census */
	TimestampTz refused_at;
	Histogram lateness;
} Sheet;

typedef struct Stash
{
	FullTransactionId xid;
	Oid database;
	QueueStats change;
} Stash;

/* All of it, and both hash tables, are protected by the lock. */
typedef struct Board
{
	TimestampTz swept_at;
	int nstashes;
	Stash stashes[FLEXIBLE_ARRAY_MEMBER];
} Board;

static LWLock *lock;
static Board *board;
static HTAB *slots;
static HTAB *sheets;
static pg_atomic_uint32 *announced; /* a transaction id for each backend */

static int
max_stashes(void)
{
	return max_prepared_xacts > 0 ? 4 * max_prepared_xacts + 64 : 0;
}

static Size
board_size(void)
{
	return offsetof(Board, stashes) + mul_size(max_stashes(), sizeof(Stash));
}

static uint32
hash_slot(const void *key, Size size)
{
	const Slot *slot = key;

	return queue_hash((Oid) slot->database, slot->tally.queue);
}

static int
compare_slots(const void *key1, const void *key2, Size size)
{
	const Slot *a = key1;
	const Slot *b = key2;

	return a->database != b->database ||
		   strcmp(a->tally.queue, b->tally.queue) != 0;
}

void
stats_shmem_request(void)
{
	RequestAddinShmemSpace(board_size());
	RequestAddinShmemSpace(MaxBackends * sizeof(pg_atomic_uint32));
	RequestAddinShmemSpace(hash_estimate_size(errand_max_queues, sizeof(Slot)));
	RequestAddinShmemSpace(
		hash_estimate_size(errand_max_queues, sizeof(Sheet)));
	RequestNamedLWLockTranche(TRANCHE, 1);
}

void
stats_shmem_init(void)
{
	HASHCTL slot_control = {.keysize = SLOT_KEY_SIZE,
							.entrysize = sizeof(Slot),
							.hash = hash_slot,
							.match = compare_slots};
	HASHCTL sheet_control = {.keysize = sizeof(Oid),
							 .entrysize = sizeof(Sheet)};
	bool found;

	lock = &GetNamedLWLockTranche(TRANCHE)->lock;
	board = shmem_zeroed("errand tally board", board_size(), &found);
	announced = shmem_zeroed("errand tally commits",
							 MaxBackends * sizeof(pg_atomic_uint32), &found);
	for (int i = 0; !found && i < MaxBackends; i++)
		pg_atomic_init_u32(&announced[i], InvalidTransactionId);
	slots = ShmemInitHash("errand tally slots", errand_max_queues,
						  errand_max_queues, &slot_control,
						  HASH_ELEM | HASH_FUNCTION | HASH_COMPARE |
							  HASH_FIXED_SIZE);
	sheets = ShmemInitHash("errand tally sheets", errand_max_queues,
						   errand_max_queues, &sheet_control,
						   HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE);
}

/* NULL if there is no room. */
static Sheet *
make_sheet(Oid database)
{
	bool found;
	Sheet *sheet = hash_search(sheets, &database, HASH_ENTER_NULL, &found);

	if (sheet != NULL && !found)
		*sheet = (Sheet){.database = database,
						 .unstashed = max_prepared_xacts > 0,
						 .refused_at = NO_TIME};
	return sheet;
}

static Sheet *
void_census(Oid database)
{
	Sheet *sheet = make_sheet(database);

	if (sheet != NULL)
	{
		sheet->depths_known = false;
		sheet->census_pid = 0;
	}
	return sheet;
}

static Slot *
search_slots(Oid database, const char *queue, HASHACTION action)
{
	Slot key;

	key.database = database;
	memcpy(key.tally.queue, queue, QUEUE_NAME_SIZE);
	return hash_search(slots, &key, action, NULL);
}

/* The slot's memory stays, so own_slot() must be able to tell. */
static void
remove_slot(Slot *slot)
{
	hash_search(slots, slot, HASH_REMOVE, NULL);
	slot->database = InvalidOid;
}

/* The slot of a queue in this database, or NULL. */
static Slot *
own_slot(const char *queue)
{
	static Slot *last = NULL;

	if (last == NULL || last->database != MyDatabaseId ||
		strcmp(last->tally.queue, queue) != 0)
		last = search_slots(MyDatabaseId, queue, HASH_FIND);
	return last;
}

static bool
is_empty(const QueueStats *tally)
{
	for (int i = 0; i < NUM_DEPTHS; i++)
	{
		if (tally->depths[i] != 0)
			return false;
	}
	return true;
}

/* Makes room by forgetting the counters of queues that have no jobs. */
static void
sweep_slots(void)
{
	TimestampTz now = GetCurrentTimestamp();
	HASH_SEQ_STATUS scan;
	Slot *slot;

	if (now >= board->swept_at &&
		!TimestampDifferenceExceeds(board->swept_at, now, SWEEP_INTERVAL_MS))
		return;
	board->swept_at = now;
	hash_seq_init(&scan, slots);
	while ((slot = hash_seq_search(&scan)) != NULL)
	{
		if (is_empty(&slot->tally))
			remove_slot(slot);
	}
}

static Slot *
make_slot(Oid database, const char *queue)
{
	Slot *slot = search_slots(database, queue, HASH_FIND);

	if (slot != NULL)
		return slot;
	if (hash_get_num_entries(slots) >= errand_max_queues)
		sweep_slots();
	if (hash_get_num_entries(slots) < errand_max_queues)
		slot = search_slots(database, queue, HASH_ENTER_NULL);
	if (slot != NULL)
	{
		memset((char *) slot + SLOT_KEY_SIZE, 0, sizeof(Slot) - SLOT_KEY_SIZE);
		SpinLockInit(&slot->mutex);
	}
	return slot;
}

/* Needs the exclusive lock. */
static void
add_change(Oid database, const QueueStats *change)
{
	Slot *slot = make_slot(database, change->queue);
	Counters none = {0};
	Sheet *sheet;

	if (slot != NULL)
	{
		stats_add(&slot->tally, change);
		if (change->dropped && is_empty(&slot->tally) &&
			memcmp(slot->tally.counters.events, none.events,
				   sizeof(none.events)) == 0)
			remove_slot(slot);
	}
	else if (!is_empty(change) && (sheet = void_census(database)) != NULL)
		sheet->refused_at = GetCurrentTimestamp();
}

void
board_announce(TransactionId xid)
{
	pg_atomic_write_u32(&announced[MyProcNumber], xid);
}

/* The change, without its depths if a census has counted them. */
static const QueueStats *
uncounted_part(const QueueStats *change, QueueStats *buffer)
{
	if (TransactionIdIsValid(pg_atomic_read_u32(&announced[MyProcNumber])))
		return change;
	*buffer = *change;
	memset(buffer->depths, 0, sizeof(buffer->depths));
	return buffer;
}

void
board_commit(const QueueStats *(*next)(void) )
{
	const QueueStats *change;
	QueueStats buffer;

	LWLockAcquire(lock, LW_SHARED);
	while ((change = next()) != NULL)
	{
		Slot *slot = own_slot(change->queue);

		if (slot == NULL || change->dropped)
			break;
		change = uncounted_part(change, &buffer);
		SpinLockAcquire(&slot->mutex);
		stats_add(&slot->tally, change);
		SpinLockRelease(&slot->mutex);
	}
	LWLockRelease(lock);
	if (change == NULL)
		return;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	for (; change != NULL; change = next())
		add_change(MyDatabaseId, uncounted_part(change, &buffer));
	LWLockRelease(lock);
}

/* "committed", "aborted", "in progress", or "" if it is too old to tell. */
static const char *
transaction_status(FullTransactionId xid)
{
	LOCAL_FCINFO(call, 1);
	Datum status;

	InitFunctionCallInfoData(*call, NULL, 1, InvalidOid, NULL, NULL);
	call->args[0] = (NullableDatum){.value = FullTransactionIdGetDatum(xid)};
	status = pg_xact_status(call);
	return call->isnull ? "" : TextDatumGetCString(status);
}

/* Adds or discards finished stashes.  Needs the exclusive lock. */
static void
settle_stashes(void)
{
	for (int i = board->nstashes - 1; i >= 0; i--)
	{
		Stash *stash = &board->stashes[i];
		const char *status = transaction_status(stash->xid);

		if (strcmp(status, "in progress") == 0)
			continue;
		if (strcmp(status, "committed") == 0)
			add_change(stash->database, &stash->change);
		else if (strcmp(status, "aborted") != 0)
			void_census(stash->database);
		*stash = board->stashes[--board->nstashes];
	}
}

void
board_stash(const QueueStats *(*next)(void), int count, bool outside)
{
	FullTransactionId xid = GetTopFullTransactionId();
	const QueueStats *change;
	Sheet *sheet;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	if (board->nstashes + count > max_stashes())
		settle_stashes();
	while ((change = next()) != NULL && board->nstashes < max_stashes())
		board->stashes[board->nstashes++] = (Stash){xid, MyDatabaseId, *change};
	if ((change != NULL || outside) &&
		(sheet = void_census(MyDatabaseId)) != NULL)
		sheet->unstashed = true;
	LWLockRelease(lock);
}

/* How many transactions before the horizon the snapshot sees as unfinished. */
static int64
count_unfinished(Snapshot snapshot, TransactionId horizon)
{
	int64 count = 0;

	/* One in the future has wrapped around, long after they all ended. */
	if (!TransactionIdIsValid(horizon) ||
		TransactionIdFollows(horizon, ReadNextTransactionId()))
		return 0;
	if (TransactionIdFollows(horizon, snapshot->xmax))
		count = horizon - snapshot->xmax;
	for (uint32 i = 0; i < snapshot->xcnt; i++)
		count += TransactionIdPrecedes(snapshot->xip[i], horizon);
	return count;
}

void
board_read(BoardReading *reading)
{
	HASH_SEQ_STATUS scan;
	Sheet *sheet;
	Slot *slot;

	*reading = (BoardReading){0};
	LWLockAcquire(lock, LW_EXCLUSIVE);
	settle_stashes();
	sheet = hash_search(sheets, &MyDatabaseId, HASH_FIND, NULL);
	if (sheet != NULL)
	{
		if (sheet->unfinished > 0 &&
			sheet->unfinished !=
				count_unfinished(GetLatestSnapshot(), sheet->horizon))
			sheet->depths_known = false;
		reading->depths_known = sheet->depths_known;
		reading->counting = sheet->census_pid != 0;
		reading->crowded =
			sheet->refused_at >
			TimestampTzPlusMilliseconds(GetCurrentTimestamp(), -CROWDED_FOR_MS);
		reading->lateness = sheet->lateness;
	}

	reading->tallies = palloc_extended(
		hash_get_num_entries(slots) * sizeof(QueueStats), MCXT_ALLOC_HUGE);
	hash_seq_init(&scan, slots);
	while ((slot = hash_seq_search(&scan)) != NULL)
	{
		if (slot->database == MyDatabaseId)
			reading->tallies[reading->count++] = slot->tally;
	}
	LWLockRelease(lock);
}

static bool
sees_as_finished(Snapshot snapshot, TransactionId xid)
{
	for (uint32 i = 0; i < snapshot->xcnt; i++)
	{
		if (snapshot->xip[i] == xid)
			return false;
	}
	return TransactionIdPrecedes(xid, snapshot->xmax);
}

/* Zeroes the depths, and keeps out the changes that the snapshot sees. */
static void
start_depths_from(Snapshot snapshot)
{
	HASH_SEQ_STATUS scan;
	Slot *slot;

	hash_seq_init(&scan, slots);
	while ((slot = hash_seq_search(&scan)) != NULL)
	{
		if (slot->database == MyDatabaseId)
			memset(slot->tally.depths, 0, sizeof(slot->tally.depths));
	}
	for (int i = 0; i < board->nstashes; i++)
	{
		Stash *stash = &board->stashes[i];

		if (stash->database == MyDatabaseId &&
			sees_as_finished(snapshot, XidFromFullTransactionId(stash->xid)))
			memset(stash->change.depths, 0, sizeof(stash->change.depths));
	}
	for (int i = 0; i < MaxBackends; i++)
	{
		uint32 xid = pg_atomic_read_u32(&announced[i]);

		if (GetPGProcByNumber(i)->databaseId == MyDatabaseId &&
			sees_as_finished(snapshot, xid))
			pg_atomic_compare_exchange_u32(&announced[i], &xid,
										   InvalidTransactionId);
	}
}

Snapshot
board_begin_census(void)
{
	Snapshot snapshot = NULL;
	Sheet *sheet;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	sheet = make_sheet(MyDatabaseId);
	if (sheet != NULL && sheet->census_pid == 0)
	{
		snapshot = RegisterSnapshot(GetLatestSnapshot());
		sheet->depths_known = false;
		start_depths_from(snapshot);
		if (sheet->unstashed)
			sheet->horizon = ReadNextTransactionId();
		sheet->unstashed = false;
		sheet->unfinished = count_unfinished(snapshot, sheet->horizon);
		if (sheet->unfinished == 0)
			sheet->horizon = InvalidTransactionId;
		sheet->census_pid = MyProcPid;
	}
	LWLockRelease(lock);
	return snapshot;
}

void
board_end_census(const QueueStats *counts, int count)
{
	Sheet *sheet;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	sheet = hash_search(sheets, &MyDatabaseId, HASH_FIND, NULL);
	if (sheet != NULL && sheet->census_pid == MyProcPid)
	{
		sheet->census_pid = 0;
		sheet->depths_known = counts != NULL;
		for (int i = 0; counts != NULL && i < count; i++)
			add_change(MyDatabaseId, &counts[i]);
		if (sheet->depths_known)
			sheet->refused_at = NO_TIME;
	}
	LWLockRelease(lock);
}

void
stats_count_lateness(int64 usecs)
{
	Sheet *sheet;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	if ((sheet = make_sheet(MyDatabaseId)) != NULL)
		histogram_add(&sheet->lateness, usecs);
	LWLockRelease(lock);
}

void
stats_distrust_depths(void)
{
	LWLockAcquire(lock, LW_EXCLUSIVE);
	void_census(MyDatabaseId);
	LWLockRelease(lock);
}

void
stats_reset(Oid database)
{
	HASH_SEQ_STATUS scan;
	Slot *slot;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	hash_search(sheets, &database, HASH_REMOVE, NULL);
	hash_seq_init(&scan, slots);
	while ((slot = hash_seq_search(&scan)) != NULL)
	{
		if (slot->database == database)
			remove_slot(slot);
	}
	for (int i = board->nstashes - 1; i >= 0; i--)
	{
		if (board->stashes[i].database == database)
			board->stashes[i] = board->stashes[--board->nstashes];
	}
	LWLockRelease(lock);
}
