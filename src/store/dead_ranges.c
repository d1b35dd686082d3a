/*
 * dead_ranges.c
 *	  Stretches of an index in which every entry's row is gone for good.
 *
 * Scans seek past these ranges, so dead entries that vacuum cannot remove
 * cost nothing.  A range must never hold a row that could be committed, and
 * writers keep that true: after an index insert, and before its commit, they
 * cut the key out.  One scan at a time, the surveyor, may add the stretches
 * that it found empty, less those cut since it began.
 *
 * Forgetting a range is always safe, so the hints are a cache of fixed size.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "port/atomics.h"
#include "util/shmem.h"
#include "store/dead_ranges.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"

#define WAYS 8
#define NUM_LOCKS 64
#define NUM_GENERATIONS 64
#define MAX_OPEN_SURVEYS 8

/* All of it is under its bucket's lock. */
typedef struct Hint
{
	int bucket;
	Oid database;
	int index;
	char queue[QUEUE_NAME_SIZE];
	Oid file;		   /* the heap's, which TRUNCATE and the like change */
	uint32 generation; /* the database's, when the ranges were last reset */
	uint64 surveyor;   /* the token of the scan that may publish, or 0 */
	RangeSet spent;
	HeldRange held;
	RangeSet fresh; /* cut since the surveyor began */
} Hint;

typedef struct Bucket
{
	uint64 clock; /* gives tokens, and times of use */
	uint32 hashes[WAYS];
	uint64 used[WAYS]; /* 0 if the way is empty */
	Hint hints[WAYS];
} Bucket;

typedef struct SpentShared
{
	pg_atomic_uint32 generations[NUM_GENERATIONS];
	Bucket buckets[FLEXIBLE_ARRAY_MEMBER];
} SpentShared;

static SpentShared *shared;
static LWLockPadded *locks;

/* Tokens that an abort must give up, innermost last. */
static struct
{
	Hint *hint;
	uint64 token;
} open_surveys[MAX_OPEN_SURVEYS];
static int num_open_surveys = 0;

/* A busy queue uses three indexes: its line, leases and history. */
static int
num_buckets(void)
{
	return Max(1, errand_max_queues * 3 / WAYS);
}

static Size
shared_size(void)
{
	return add_size(offsetof(SpentShared, buckets),
					mul_size(num_buckets(), sizeof(Bucket)));
}

void
dead_ranges_shmem_request(void)
{
	RequestAddinShmemSpace(shared_size());
	RequestNamedLWLockTranche("errand spent ranges", NUM_LOCKS);
}

void
dead_ranges_shmem_init(void)
{
	bool found;

	shared = shmem_zeroed("errand spent ranges", shared_size(), &found);
	locks = GetNamedLWLockTranche("errand spent ranges");
	for (int i = 0; !found && i < NUM_GENERATIONS; i++)
		pg_atomic_init_u32(&shared->generations[i], 0);
}

static void
set_replace(RangeSet *set, int first, int removed, const Range *added,
			int nadded)
{
	memmove(&set->ranges[first + nadded], &set->ranges[first + removed],
			(set->count - first - removed) * sizeof(Range));
	for (int i = 0; i < nadded; i++)
		set->ranges[first + i] = added[i];
	set->count += nadded - removed;
}

/*
 * Drops the ranges that save least.  The rest lose as much weight, so that
 * one whose entries were vacuumed long ago gives way in the end.
 */
static void
set_trim(RangeSet *set, int limit)
{
	while (set->count > limit)
	{
		int lightest = 0;
		int64 weight;

		for (int i = 1; i < set->count; i++)
			if (set->ranges[i].dead < set->ranges[lightest].dead)
				lightest = i;
		weight = set->ranges[lightest].dead;
		set_replace(set, lightest, 1, NULL, 0);
		for (int i = 0; i < set->count; i++)
			if (set->ranges[i].dead > weight * 2)
				set->ranges[i].dead -= weight;
	}
}

/* Joins the range to those that it overlaps or touches.  May use the spare. */
static void
set_add(RangeSet *set, Range range)
{
	int first = 0;
	int end;

	while (first < set->count &&
		   position_before(set->ranges[first].to, range.from))
		first++;
	for (end = first;
		 end < set->count && !position_before(range.to, set->ranges[end].from);
		 end++)
	{
		const Range *other = &set->ranges[end];

		if (position_before(other->from, range.from))
			range.from = other->from;
		if (position_before(range.to, other->to))
			range.to = other->to;
		range.dead += other->dead;
	}
	set_replace(set, first, end - first, &range, 1);
}

static void
set_cut(RangeSet *set, Position from, Position to, int limit)
{
	for (int i = set->count - 1; i >= 0; i--)
	{
		Range range = set->ranges[i];
		Range parts[2];
		int nparts = 0;

		if (!position_before(from, range.to))
			break;
		if (!position_before(range.from, to))
			continue;
		if (position_before(range.from, from))
			parts[nparts++] = (Range){range.from, from, range.dead};
		if (position_before(to, range.to))
			parts[nparts++] = (Range){to, range.to, range.dead};
		if (nparts == 2)
			parts[0].dead = parts[1].dead = (range.dead + 1) / 2;
		set_replace(set, i, 1, parts, nparts);
	}
	set_trim(set, limit);
}

static bool
set_has_range_from(const RangeSet *set, Position from)
{
	for (int i = 0; i < set->count; i++)
		if (!position_before(set->ranges[i].from, from))
			return !position_before(from, set->ranges[i].from);
	return false;
}

/* Keeps the part before the cut if there is one, or else the part after. */
static void
held_cut(HeldRange *held, Position from, Position to)
{
	Range *range = &held->range;

	if (!position_before(from, range->to) || !position_before(range->from, to))
		return;
	if (position_before(range->from, from))
		range->to = from;
	else if (position_before(to, range->to))
		range->from = to;
	else
		held->xid = InvalidTransactionId;
	range->dead /= 2;
}

static LWLock *
lock_bucket(int bucket)
{
	LWLock *lock = &locks[bucket % NUM_LOCKS].lock;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	return lock;
}

/* Returns with *lock held, even if there is no hint. */
static Hint *
find_hint(int index, const char *queue, bool create, LWLock **lock)
{
	uint32 hash = queue_hash(MyDatabaseId, queue) ^ murmurhash32(~index);
	int number = (int) (hash % num_buckets());
	Bucket *bucket = &shared->buckets[number];
	int oldest = 0;
	Hint *hint;

	*lock = lock_bucket(number);
	for (int way = 0; way < WAYS; way++)
	{
		hint = &bucket->hints[way];
		if (bucket->hashes[way] == hash && hint->database == MyDatabaseId &&
			hint->index == index && strcmp(hint->queue, queue) == 0)
		{
			bucket->used[way] = ++bucket->clock;
			return hint;
		}
		if (bucket->used[way] < bucket->used[oldest])
			oldest = way;
	}
	if (!create)
		return NULL;

	bucket->hashes[oldest] = hash;
	bucket->used[oldest] = ++bucket->clock;
	hint = &bucket->hints[oldest];
	hint->bucket = number;
	hint->database = MyDatabaseId;
	hint->index = index;
	strlcpy(hint->queue, queue, sizeof(hint->queue));
	hint->file = InvalidOid;
	return hint;
}

static pg_atomic_uint32 *
generation_of(Oid database)
{
	return &shared->generations[database % NUM_GENERATIONS];
}

void
survey_begin(Survey *survey, int index, const char *queue, Oid file)
{
	LWLock *lock;
	Hint *hint;
	uint32 generation;

	survey->known.count = 0;
	survey->found.count = 0;
	survey->held = (HeldRange){0};
	survey->token = 0;

	/* Replay cuts nothing out. */
	if (RecoveryInProgress())
		return;

	hint = find_hint(index, queue, true, &lock);
	generation = pg_atomic_read_u32(generation_of(MyDatabaseId));
	if (hint->file != file || hint->generation != generation)
	{
		hint->file = file;
		hint->generation = generation;
		hint->surveyor = 0;
		hint->spent.count = 0;
		hint->held = (HeldRange){0};
	}
	survey->held = hint->held;
	set_replace(&survey->known, 0, 0, hint->spent.ranges, hint->spent.count);
	if (hint->surveyor == 0 && num_open_surveys < MAX_OPEN_SURVEYS)
	{
		hint->surveyor = ++shared->buckets[hint->bucket].clock;
		hint->fresh.count = 0;
		survey->hint = hint;
		survey->token = hint->surveyor;
		open_surveys[num_open_surveys].hint = hint;
		open_surveys[num_open_surveys++].token = survey->token;
	}
	LWLockRelease(lock);
}

/* Records a stretch that the scan saw to hold nothing but gone rows. */
void
survey_add(Survey *survey, Range range)
{
	if (survey->token == 0 || !position_before(range.from, range.to))
		return;
	set_add(&survey->found, range);
	set_trim(&survey->found, MAX_DEAD_RANGES);
}

static void
publish(Hint *hint, Survey *survey)
{
	RangeSet *found = &survey->found;

	hint->held = survey->held;
	for (int i = 0; i < hint->fresh.count; i++)
	{
		const Range *cut = &hint->fresh.ranges[i];

		set_cut(found, cut->from, cut->to, MAX_DEAD_RANGES);
		held_cut(&hint->held, cut->from, cut->to);
	}
	for (int i = 0; i < found->count; i++)
	{
		Range range = found->ranges[i];

		/* One with no entries is worth having only to save a seek. */
		if (range.dead == 0 && !set_has_range_from(&hint->spent, range.to))
			continue;
		set_add(&hint->spent, range);
		set_trim(&hint->spent, errand_spent_ranges);
	}
}

static void
close_survey(Hint *hint, uint64 token, Survey *survey)
{
	LWLock *lock = lock_bucket(hint->bucket);

	if (hint->surveyor == token)
	{
		if (survey)
			publish(hint, survey);
		hint->surveyor = 0;
	}
	LWLockRelease(lock);
}

void
survey_end(Survey *survey)
{
	if (survey->token == 0)
		return;
	close_survey(survey->hint, survey->token, survey);
	if (num_open_surveys > 0)
		num_open_surveys--;
}

/* Call after inserting index entries in [from, to). */
void
dead_ranges_cut(int index, const char *queue, Position from, Position to)
{
	LWLock *lock;
	Hint *hint = find_hint(index, queue, false, &lock);

	if (hint)
	{
		set_cut(&hint->spent, from, to, MAX_DEAD_RANGES);
		held_cut(&hint->held, from, to);
	}
	if (hint && hint->surveyor != 0)
	{
		RangeSet *fresh = &hint->fresh;

		/* This set may be widened, but must lose nothing. */
		set_add(fresh, (Range){from, to, 0});
		if (fresh->count > MAX_DEAD_RANGES)
		{
			fresh->count--;
			fresh->ranges[fresh->count - 1].to = fresh->ranges[fresh->count].to;
		}
	}
	LWLockRelease(lock);
}

/* Voids a database's ranges, and what any scan under way would publish. */
void
dead_ranges_forget(Oid database)
{
	pg_atomic_fetch_add_u32(generation_of(database), 1);
}

static void
abandon_surveys(void)
{
	while (num_open_surveys > 0)
	{
		num_open_surveys--;
		close_survey(open_surveys[num_open_surveys].hint,
					 open_surveys[num_open_surveys].token, NULL);
	}
}

void
dead_ranges_at_xact(XactEvent event)
{
	if (event == XACT_EVENT_ABORT)
		abandon_surveys();
}

void
dead_ranges_at_subxact(SubXactEvent event)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		abandon_surveys();
}
