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
 *
 * A child that has no row can be waited for as long as its parent exists.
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
	const JobIds *after;
	int64 round;
	char allowed[QUEUE_NAME_SIZE]; /* the last queue whose access was checked */
	bool has_asked_for_marks;
	Edge *failed;
	MemoryContext context; /* the caller's, for "failed" */
} Adding;

static void
refuse_absent(const JobIds *after, int64 id)
{
	for (int i = 0; after->names && i < after->count; i++)
		if (after->names[i] && after->ids[i] == id)
			raise_invalid(
				errmsg("after names entry \"%s\", whose job %lld has ended and "
					   "is no longer kept",
					   excerpt(after->names[i]), (long long) id),
				errdetail("That job still holds the entry's unique_key, so no "
						  "new one was made."),
				errhint("Give every entry of the graph a key with the same "
						"unique_for."));
	raise_invalid(
		errmsg("after names job %lld, which does not exist", (long long) id),
		errdetail("A finished job exists only for as long as its queue keeps "
				  "it."),
		errhint("To wait for a job however long ago it ended, make it with "
				"errand.spawn()."));
}

/*
 * Raises unless the user may wait for a job of that queue, which is NULL if the
 * job does not exist.
 */
static void
check_prerequisite(Adding *adding, int64 id, const char *queue)
{
	if (queue == NULL)
		refuse_absent(adding->after, id);
	else if (strcmp(queue, adding->allowed) != 0)
	{
		if (!access_allowed(adding->store, queue, ACCESS_PRODUCE) &&
			!access_allowed(adding->store, queue, ACCESS_READ))
			ereport(
				ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to wait for job %lld",
					   (long long) id),
				errdetail("That needs produce or read access to its queue."));
		strlcpy(adding->allowed, queue, QUEUE_NAME_SIZE);
	}
}

void
prerequisites_check(Store *store, const JobIds *after)
{
	Adding adding = {.store = store, .after = after};
	MemoryContext scratch = scratch_begin();

	for (int i = 0; i < after->count; i++)
	{
		int64 id = after->ids[i];
		Job job;

		CHECK_FOR_INTERRUPTS();
		if (after->names == NULL || after->names[i] == NULL)
			check_prerequisite(&adding, id,
							   job_find(store, id, &job)
								   ? job.queue
								   : outcome_queue(store, id));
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
 * Looks at a prerequisite whose edge has been inserted.  On return, if it has a
 * row, whoever changes that next will find the edge.
 */
static void
sight_prerequisite(Adding *adding, int64 id, Sighting *sighting)
{
	Store *store = adding->store;

	for (;;)
	{
		CHECK_FOR_INTERRUPTS();
		job_sight(store, id, sighting);

		/* A child has had an edge from its parent all its life. */
		if (!sighting->exists || sighting->job.parent == adding->job->id)
			return;
		if (adding->round != CHILD_ROUND)
			check_prerequisite(adding, id, sighting->job.queue);

		if (sighting->vanishes)
		{
			/*
			 * It is being removed, perhaps with no outcome kept for us, so it
			 * may exist only if that is rolled back.
			 */
			XactLockTableWait(sighting->writer, NULL, NULL, XLTW_None);
			store->now = GetCurrentTimestamp();
		}
		else if ((sighting->job.workflow & HAS_DEPENDENTS) ||
				 adding->has_asked_for_marks ||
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
	Ending ending = NOT_ENDED;

	if (id == job->id)
		raise_invalid(
			errmsg("job %lld cannot wait for itself: that would be a cycle",
				   (long long) id));
	sight_prerequisite(adding, id, &sighting);
	if (TransactionIdIsValid(sighting.writer))
		dependent_tell_later(adding->store, job->queue, &edge);

	if (sighting.exists)
		ending = job_ending(adding->store, &sighting.job);
	else
		check_prerequisite(adding, id,
						   outcome_hold(adding->store, id, &ending));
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
		ereport(
			ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("job %lld has already been given prerequisites %lld times",
				   (long long) job->id, (long long) MAX_ROUND),
			errhint("Enqueue a new job to carry on the work."));
	return round + 1;
}

Edge *
prerequisites_add(Store *store, Job *job, const JobIds *after)
{
	Adding adding = {.store = store,
					 .job = job,
					 .after = after,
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

/* A holder that is gone already has no outcome to keep. */
static void
keep_holder(Adding *adding, int64 id)
{
	Store *store = adding->store;
	int64 parent = adding->job->id;
	Sighting sighting;
	Ending ending;
	Row row;

	if (id == parent || edge_find(store, parent, id, CHILD_ROUND, NULL))
		return;
	edges_insert(store, parent, CHILD_ROUND, &id, 1);
	sight_prerequisite(adding, id, &sighting);
	if (!sighting.exists && outcome_hold(store, id, &ending) == NULL &&
		edge_find(store, parent, id, CHILD_ROUND, &row))
		row_delete(store, TABLE_EDGE, &row.tid, LockWaitBlock);
}

void
prerequisites_keep_holders(Store *store, Job *parent, const JobIds *holders)
{
	Adding adding = {.store = store, .job = parent, .round = CHILD_ROUND};
	MemoryContext scratch = scratch_begin();

	for (int i = 0; i < holders->count; i++)
	{
		keep_holder(&adding, holders->ids[i]);
		MemoryContextReset(scratch);
	}
	scratch_end(scratch);
}
