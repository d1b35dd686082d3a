/*
 * groups.c
 *	  Jobs that start in order, a few at a time.
 *
 * Only jobs that hold a slot are in the line; the rest are blocked, in an
 * index that no claim reads.  Slots are counted and given under a brief lock,
 * and those of open transactions count, so there are never too many.
 *
 * Whoever frees a slot admits the next job, but cannot see an enqueue that
 * has yet to commit.  So a transaction that blocks a job has the scheduler
 * look at the group afterwards, and the scheduler keeps looking while any
 * open transaction is in the way.  So no job stays blocked behind a free slot.
 *
 * A group is known by the hash of its key.  Two keys with one 64-bit hash
 * would share their slots, which keeps every promise about each.
 */
#include "postgres.h"

#include "policy/groups/groups.h"
#include "policy/groups/slot_bounds.h"
#include "store/key_lock.h"
#include "store/passed_over.h"
#include "store/settings.h"
#include "util/budget.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "util/text.h"
#include "wakeup/pending_wakeups.h"

#define ADMIT_BATCH 500

/* Fewer slots than this are counted each time. */
#define MIN_BOUNDED_SLOTS 8

/* With more overdue jobs than this, any group may have one. */
#define MAX_OVERDUE_SEARCH 100

/*
 * Whether the job has been claimed since it joined its group.  A retry by hand
 * or a move to another queue makes it join afresh.
 */
static bool
has_started(const Job *job)
{
	return job->first_due_at != NO_TIME && job->started_at >= job->first_due_at;
}

static void
scan_group(QueueScan *scan, Store *store, IndexId index, const char *queue,
		   int64 hash, int64 from_turn)
{
	scan_begin_group(scan, store, index, queue, Int64GetDatum(hash), from_turn);
}

/* Passes over uncommitted enqueues, which have no place in the order yet. */
static void
scan_blocked(QueueScan *scan, Store *store, const char *queue, int64 hash)
{
	scan_group(scan, store, INDEX_BLOCKED, queue, hash, 0);
	scan->only_committed = true;
}

/* While a queue moves, the jobs ahead in a group may be on another shard. */
static int64
slots_per_group(Store *store, const char *queue)
{
	const Settings *settings = settings_get(store, queue);

	return settings->moving ? 0 : settings->group_concurrency;
}

/*
 * Counts the group's free slots, and sets *in_doubt if an open transaction may
 * yet free one.  The count holds while the caller has the group's lock.
 */
static int64
free_slots(Store *store, const char *queue, int64 hash, bool *in_doubt)
{
	int64 concurrency = slots_per_group(store, queue);
	int64 used = 0;
	QueueScan scan;

	*in_doubt = false;
	scan_group(&scan, store, INDEX_SLOT_GROUPS, queue, hash, 0);
	while (used < concurrency && scan_next(&scan))
	{
		*in_doubt |= scan.verdict != ROW_LIVE;
		used++;
	}
	scan_end(&scan);
	return concurrency - used;
}

/*
 * Whether a job could have a slot.  A wide group is counted once, and after
 * that only when its bound reaches group_concurrency.  The caller holds its
 * lock.
 */
static bool
has_free_slot(Store *store, const char *queue, int64 hash)
{
	int64 concurrency = slots_per_group(store, queue);
	int64 used;
	bool in_doubt;

	if (concurrency > MIN_BOUNDED_SLOTS &&
		slot_bound_get(store, queue, hash) < concurrency)
		return true;
	used = concurrency - free_slots(store, queue, hash, &in_doubt);

	/* The count leaves out the slots that we have freed, but may roll back. */
	if (used >= MIN_BOUNDED_SLOTS && used < concurrency)
		slot_bound_set(store, queue, hash, used + slots_freed());
	return used < concurrency;
}

static bool
take_blocked(Store *store, QueueScan *scan, Job *job)
{
	if (!scan_is_free(scan))
		passed_over_note(scan);
	if (!scan_is_free(scan) || !scan->visible)
		return false;
	job_from_scan(job, scan);
	return job_take(store, job);
}

static bool
find_slot(Store *store, const Job *job, Row *slot)
{
	Datum id = Int64GetDatum(job->id);

	/* Slots are never updated, so this snapshot misses none. */
	return job->stored.state != JOB_NONE &&
		   row_find_in(store, INDEX_SLOT_ID, SnapshotSelf, 1, &id, slot);
}

bool
group_has_slot(Store *store, const Job *job)
{
	Row slot;

	return find_slot(store, job, &slot);
}

/*
 * For a transaction that may be in the way of the group's next job: has the
 * scheduler look at the group as soon as it ends.  The scheduler would keep
 * retrying anyway, so this only saves time, and may be dropped.
 */
void
group_note_held(const char *queue, int64 hash)
{
	(void) pending_task(queue, DUTY_ADMIT, hash);
}

/* The caller holds the group's lock. */
static void
give_slot(Store *store, const Job *job, int64 hash, bool follower)
{
	Row slot;

	row_clear(&slot);
	row_set(&slot, SLOT_ID, Int64GetDatum(job->id));
	row_set(&slot, SLOT_TURN, Int64GetDatum(job->turn));
	row_set(&slot, SLOT_QUEUE, CStringGetTextDatum(job->queue));
	row_set(&slot, SLOT_GROUP_KEY, CStringGetTextDatum(job->group_key));
	row_set(&slot, SLOT_GROUP_HASH, Int64GetDatum(hash));
	row_set(&slot, SLOT_FOLLOWER, BoolGetDatum(follower));
	slot_bound_add_one(job->queue, hash);
	rows_insert(store, TABLE_SLOT, &slot, 1);
	group_note_held(job->queue, hash);
}

static void
free_slot(Store *store, Row *slot)
{
	row_delete(store, TABLE_SLOT, &slot->tid, LockWaitBlock);
	slots_note_freed();
}

bool
group_has_blocked(Store *store, const char *queue, int64 hash)
{
	QueueScan scan;
	bool found;

	scan_blocked(&scan, store, queue, hash);
	found = scan_next(&scan) || scan.in_doubt;
	scan_end(&scan);
	return found;
}

JobState
group_join(Store *store, Job *job, bool *freed_slot)
{
	int64 hash = group_hash(job->group_key);
	KeyLock lock;
	Row slot;
	QueueScan scan;
	bool admitted;

	if (find_slot(store, job, &slot))
	{
		if (!DatumGetBool(slot.values[SLOT_FOLLOWER]))
			return JOB_READY;

		/* Its batch is over: back to its old place in the group. */
		free_slot(store, &slot);
		job->turn = DatumGetInt64(slot.values[SLOT_TURN]);
		*freed_slot = true;
		return JOB_BLOCKED;
	}

	key_lock(store, &lock, LOCK_GROUP, job->queue, hash);
	scan_blocked(&scan, store, job->queue, hash);
	admitted = !scan_next(&scan);
	scan_end(&scan);
	admitted = admitted && has_free_slot(store, job->queue, hash);
	if (admitted)
		give_slot(store, job, hash, false);
	key_unlock(&lock);
	return admitted ? JOB_READY : JOB_BLOCKED;
}

bool
group_has_overdue(Store *store, const Job *job)
{
	bool found = false;
	QueueScan scan;
	Job other;

	/* While the queue moves, that job may be on another shard. */
	if (settings_get(store, job->queue)->moving)
		return true;

	scan_begin(&scan, store, INDEX_DUE, job->queue, POSITION_MIN);
	scan.to = (Position){store->now, PG_INT64_MAX};
	for (int seen = 0; !found && scan_next(&scan); seen++)
	{
		job_from_scan(&other, &scan);
		found = seen == MAX_OVERDUE_SEARCH ||
				(scan.verdict != ROW_ARRIVING && !has_started(&other) &&
				 same_text(other.group_key, job->group_key));
	}
	scan_end(&scan);
	return found;
}

Admission
group_admit(Store *store, const char *queue, int64 hash, List **admitted)
{
	KeyLock lock;
	QueueScan scan;
	int64 free = 0;
	bool in_doubt = false;
	bool more;
	bool cut_short = false;

	*admitted = NIL;
	key_lock(store, &lock, LOCK_GROUP, queue, hash);
	scan_blocked(&scan, store, queue, hash);

	/* Slots are counted only if a job is waiting for one. */
	more = scan_next(&scan);
	if (more)
		free = free_slots(store, queue, hash, &in_doubt);
	while (more && free > 0 && !cut_short)
	{
		Job *job = palloc(sizeof(Job));

		if (!take_blocked(store, &scan, job))
		{
			in_doubt = true;
			break;
		}
		give_slot(store, job, hash, false);
		*admitted = lappend(*admitted, job);
		more = --free > 0 && scan_next(&scan);
		cut_short = more && (list_length(*admitted) == ADMIT_BATCH ||
							 budget_is_spent());
	}
	in_doubt |= scan.in_doubt;
	scan_end(&scan);
	key_unlock(&lock);

	if (cut_short)
		return ADMIT_MORE;
	return in_doubt ? ADMIT_IN_DOUBT : ADMIT_DONE;
}

bool
group_leave(Store *store, const Job *job)
{
	Row slot;

	if (job->group_key == NULL)
		return false;
	if (find_slot(store, job, &slot))
	{
		free_slot(store, &slot);
		return true;
	}

	/* A blocked job that we held may have been in the way of the next. */
	group_note_held(job->queue, group_hash(job->group_key));
	return false;
}

/* Of a slot or a job: the id is the first column of both. */
static int64
row_id(QueueScan *scan)
{
	return DatumGetInt64(scan_value(scan, COL_ID));
}

List *
group_unstarted_before(Store *store, const Job *job, const Job *started)
{
	List *ids = NIL;
	List *unstarted = NIL;
	int64 from_turn = 0;
	int64 to_turn;
	Row slot;
	QueueScan scan;

	if (has_started(job) ||
		settings_get(store, job->queue)->group_concurrency == 1 ||
		!find_slot(store, job, &slot))
		return NIL;

	to_turn = DatumGetInt64(slot.values[SLOT_TURN]);
	if (started && same_text(started->group_key, job->group_key) &&
		strcmp(started->queue, job->queue) == 0 &&
		find_slot(store, started, &slot))
		from_turn = DatumGetInt64(slot.values[SLOT_TURN]);

	scan_group(&scan, store, INDEX_SLOT_GROUPS, job->queue,
			   group_hash(job->group_key), from_turn);
	scan.to.minor = to_turn;
	while (scan_next(&scan))
		if (scan.verdict == ROW_LIVE)
		{
			ids = lappend(ids, palloc(sizeof(int64)));
			*(int64 *) llast(ids) = row_id(&scan);
		}
	scan_end(&scan);

	/* They start in order, so all before a started one have started. */
	for (int i = list_length(ids) - 1; i >= 0; i--)
	{
		Job *earlier = palloc(sizeof(Job));

		if (!job_find(store, *(int64 *) list_nth(ids, i), earlier) ||
			has_started(earlier))
			break;
		if (earlier->state == JOB_READY)
			unstarted = lcons(earlier, unstarted);
	}
	return unstarted;
}

bool
group_take_follower(Store *store, const Job *job, Snapshot snapshot,
					Job *follower)
{
	int64 hash = group_hash(job->group_key);
	Position next_holder = {hash, PG_INT64_MAX};
	bool taken;
	KeyLock lock;
	Row slot;
	QueueScan scan;

	if (!find_slot(store, job, &slot))
		return false;

	/* A batch must not reach past a job that is out elsewhere. */
	key_lock(store, &lock, LOCK_GROUP, job->queue, hash);
	scan_group(&scan, store, INDEX_SLOT_GROUPS, job->queue, hash,
			   DatumGetInt64(slot.values[SLOT_TURN]) + 1);
	if (scan_next(&scan))
		next_holder = scan.position;
	scan_end(&scan);

	scan_blocked(&scan, store, job->queue, hash);
	scan.to = next_holder;
	scan.snapshot = snapshot;
	taken = scan_next(&scan) && take_blocked(store, &scan, follower);
	scan_end(&scan);
	if (taken)
		give_slot(store, follower, hash, true);
	key_unlock(&lock);
	return taken;
}

int64
group_leader(Store *store, const char *queue, int64 hash, TransactionId *holder)
{
	int64 id = 0;
	QueueScan scan;

	*holder = InvalidTransactionId;
	scan_group(&scan, store, INDEX_SLOT_GROUPS, queue, hash, 0);
	if (scan_next(&scan))
	{
		id = row_id(&scan);
		if (scan.verdict != ROW_LIVE)
			*holder = scan.holder;
	}
	scan_end(&scan);
	return id;
}

int64
group_stranded_job(Store *store, const char *queue, int64 hash)
{
	bool in_doubt;
	int64 id = 0;
	QueueScan scan;

	if (free_slots(store, queue, hash, &in_doubt) <= 0)
		return 0;
	scan_blocked(&scan, store, queue, hash);
	if (scan_next(&scan) && !TransactionIdIsValid(scan.holder))
		id = row_id(&scan);
	scan_end(&scan);
	return id;
}
