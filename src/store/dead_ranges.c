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
 * README has the whole argument.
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

/* What is known of one queue in one index.  Its bucket's lock protects it. */
typedef struct Hint
{
	int bucket;
	Oid database;
	int index;
	char queue[QUEUE_NAME_SIZE];
	Oid file;		   /* the index's, which REINDEX and TRUNCATE change */
	uint32 generation; /* the database's, when the ranges were last reset */
	uint64 surveyor;   /* the token of the scan that may publish, or 0 */
	RangeSet dead;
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

typedef struct SharedHints
{
	pg_atomic_uint32 generations[NUM_GENERATIONS];
	Bucket buckets[FLEXIBLE_ARRAY_MEMBER];
} SharedHints;

static SharedHints *shared;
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
	return add_size(offsetof(SharedHints, buckets),
					mul_size(num_buckets(), sizeof(Bucket)));
}

void
dead_ranges_shmem_request(void)
{
	RequestAddinShmemSpace(shared_size());
	RequestNamedLWLockTranche("errand dead ranges", NUM_LOCKS);
}

void
dead_ranges_shmem_init(void)
{
	bool found;

	shared = shmem_zeroed("errand dead ranges", shared_size(), &found);
	locks = GetNamedLWLockTranche("errand dead ranges");
	for (int i = 0; !found && i < NUM_GENERATIONS; i++)
		pg_atomic_init_u32(&shared->generations[i], 0);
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

/*
 * Finds the queue's hint, or with "create" takes over the one in its bucket
 * that was used longest ago.  Returns with *lock held, even if there is no
 * hint.
 */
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
	hint->surveyor = 0;
	return hint;
}

static pg_atomic_uint32 *
generation_of(Oid database)
{
	return &shared->generations[database % NUM_GENERATIONS];
}

/*
 * Copies the known ranges for a scan that is about to begin, and makes that
 * scan the surveyor if there is none.  "file" is the index's file number.
 */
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
		hint->dead.count = 0;
		hint->held = (HeldRange){0};
	}
	survey->held = hint->held;
	range_set_replace(&survey->known, 0, 0, hint->dead.ranges,
					  hint->dead.count);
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
	range_set_add(&survey->found, range);
	range_set_trim(&survey->found, MAX_DEAD_RANGES);
}

/* Adds what the surveyor found, less what writers have cut since it began. */
static void
publish(Hint *hint, Survey *survey)
{
	RangeSet *found = &survey->found;

	Assert(LWLockHeldByMe(&locks[hint->bucket % NUM_LOCKS].lock));
	hint->held = survey->held;
	for (int i = 0; i < hint->fresh.count; i++)
	{
		const Range *cut = &hint->fresh.ranges[i];

		range_set_cut(found, cut->from, cut->to, MAX_DEAD_RANGES);
		held_cut(&hint->held, cut->from, cut->to);
	}
	for (int i = 0; i < found->count; i++)
	{
		Range range = found->ranges[i];

		/* One with no entries is worth having only to save a seek. */
		if (range.dead == 0 && !range_set_has_range_from(&hint->dead, range.to))
			continue;
		range_set_add(&hint->dead, range);
		range_set_trim(&hint->dead, errand_spent_ranges);
	}
}

/*
 * Gives up the token, first publishing the survey if one is given.  If the hint
 * was reset or evicted meanwhile, the token no longer matches and nothing is
 * done.
 */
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
		range_set_cut(&hint->dead, from, to, MAX_DEAD_RANGES);
		held_cut(&hint->held, from, to);
	}
	if (hint && hint->surveyor != 0)
	{
		RangeSet *fresh = &hint->fresh;

		/* This set may be widened, but must lose nothing. */
		range_set_add(fresh, (Range){from, to, 0});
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
