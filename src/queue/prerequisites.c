/*
 * prerequisites.c
 *	  Giving a job the jobs that it is to wait for.
 *
 * A prerequisite's row is marked HAS_DEPENDENTS, so that other jobs can end
 * without a search for edges.  But marking a row holds it until we commit.  If
 * the job has a receipt out, its consumer would then wait for us, and two
 * consumers that each add a dependent of the other's job would deadlock.  So
 * such a row, and any that another transaction holds, is left for the scheduler
 * to mark.  So is a row that the caller may only read, and has no right to hold
 * up.  Until it is marked, followups_may_mark() makes every job search.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "policy/access.h"
#include "policy/followups.h"
#include "queue/lifecycle.h"
#include "queue/prerequisites.h"
#include "util/check.h"
#include "util/integers.h"
#include "util/scratch.h"

/* The edges that are inserted together, and whose memory is then reused. */
#define BATCH_SIZE 500

/* One call of prerequisites_add(). */
typedef struct Adding
{
	Store *store;
	Job *job;
	int64 round;
	char allowed[QUEUE_NAME_SIZE]; /* the last queue whose access was checked */
	bool has_asked_for_marks;
	Edge *failed;
	MemoryContext context; /* the caller's, for "failed" */
} Adding;

/*
 * Raises unless the job exists and the user may wait for it.  "allowed" is the
 * last queue whose access was checked.
 */
static void
check_prerequisite(Store *store, int64 id, const Sighting *sighting,
				   char *allowed)
{
	const char *queue = sighting->job.queue;

	if (!sighting->exists)
		raise_invalid(
			errmsg("after names job %lld, which does not exist",
				   (long long) id),
			errdetail("A finished job exists only for as long as its queue "
					  "keeps it."));
	if (strcmp(queue, allowed) == 0)
		return;
	if (!access_allowed(store, queue, ACCESS_PRODUCE) &&
		!access_allowed(store, queue, ACCESS_READ))
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("permission denied to wait for job %lld", (long long) id),
			errdetail("That needs produce or read access to its queue."));
	strlcpy(allowed, queue, QUEUE_NAME_SIZE);
}

void
prerequisites_check(Store *store, const JobIds *after)
{
	MemoryContext scratch = scratch_begin();
	char allowed[QUEUE_NAME_SIZE] = "";

	for (int i = 0; i < after->count; i++)
	{
		Sighting sighting;

		CHECK_FOR_INTERRUPTS();
		job_sight(store, after->ids[i], &sighting);
		check_prerequisite(store, after->ids[i], &sighting, allowed);
		MemoryContextReset(scratch);
	}
	scratch_end(scratch);
}

bool
prerequisite_mark(Store *store, Job *job)
{
	if (!job_lock(store, job, LockTupleExclusive, LockWaitSkip))
		return false;
	job_add_marks(store, job,
				  HAS_DEPENDENTS |
					  (job_is_dead_letter(store, job) ? IS_DEAD_LETTER : 0));
	return true;
}

/* False if it is for the scheduler to mark: see the top of this file. */
static bool
try_to_mark(Store *store, Job *job)
{
	return job->token == 0 &&
		   access_allowed(store, job->queue, ACCESS_PRODUCE) &&
		   prerequisite_mark(store, job);
}

/*
 * Looks at a prerequisite whose edge has been inserted.  On return, whoever
 * changes it next will find that edge.
 */
static void
sight_prerequisite(Adding *adding, int64 id, Sighting *sighting)
{
	Store *store = adding->store;

	for (;;)
	{
		bool is_marked;

		CHECK_FOR_INTERRUPTS();
		job_sight(store, id, sighting);
		check_prerequisite(store, id, sighting, adding->allowed);
		is_marked = (sighting->job.workflow & HAS_DEPENDENTS) != 0;

		if (sighting->vanishes)
		{
			/*
			 * It is being removed, perhaps with no outcome kept for us, so it
			 * exists only if that is rolled back.  This is our only wait.
			 */
			XactLockTableWait(sighting->writer, NULL, NULL, XLTW_None);
			store->now = GetCurrentTimestamp();
		}
		else if (is_marked || adding->has_asked_for_marks ||
				 try_to_mark(store, &sighting->job))
			return;
		else
		{
			followup_add(store, NULL,
						 (FollowUp){FOLLOW_MARK, adding->job->id,
									ROUND_START(adding->round),
									ROUND_END(adding->round)});
			adding->has_asked_for_marks = true;
		}
	}
}

/* Takes account of one prerequisite, whose edge has been inserted. */
static void
add_one(Adding *adding, int64 id)
{
	Job *job = adding->job;
	Edge edge = {.id = job->id,
				 .after_id = id,
				 .rank = edge_rank(job->id, id, adding->round)};
	Sighting sighting;
	Ending ending;

	if (id == job->id)
		raise_invalid(
			errmsg("job %lld cannot wait for itself: that would be a cycle",
				   (long long) id));
	sight_prerequisite(adding, id, &sighting);
	if (TransactionIdIsValid(sighting.writer))
		dependent_tell_later(adding->store, job->queue, &edge);

	ending = job_ending(adding->store, &sighting.job);
	if (ending == NOT_ENDED)
		job->awaited_rank = Min(job->awaited_rank, edge.rank);
	else if (ending == ENDED_BADLY && adding->failed == NULL)
	{
		adding->failed = MemoryContextAlloc(adding->context, sizeof(Edge));
		*adding->failed = edge;
	}
}

/* Round 0 is that of enqueue(), which alone cannot close a cycle. */
static int64
next_round(const Job *job)
{
	int64 round = RANK_ROUND(job->awaited_rank);

	if (job->stored.state == JOB_NONE)
		return 0;
	if (round >= MAX_ROUND)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("job %lld has been given prerequisites too many times",
					   (long long) job->id));
	return round + 1;
}

Edge *
prerequisites_add(Store *store, Job *job, const JobIds *after)
{
	Adding adding = {.store = store,
					 .job = job,
					 .round = next_round(job),
					 .context = CurrentMemoryContext};
	int64 *ids = palloc(after->count * sizeof(int64));
	MemoryContext scratch;
	int count;

	memcpy(ids, after->ids, after->count * sizeof(int64));
	count = sort_unique(ids, after->count);

	job->workflow |= HAS_PREREQUISITES | AWAITS_JOBS;
	job->awaited_rank = ROUND_END(adding.round);
	scratch = scratch_begin();
	for (int first = 0; first < count; first += BATCH_SIZE)
	{
		int end = Min(first + BATCH_SIZE, count);

		edges_insert(store, job->id, adding.round, ids + first, end - first);
		for (int i = first; i < end; i++)
			add_one(&adding, ids[i]);
		MemoryContextReset(scratch);
	}
	scratch_end(scratch);
	pfree(ids);
	return adding.failed;
}
