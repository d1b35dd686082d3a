/*
 * follow_up.c
 *	  Doing the work that transactions leave to the scheduler.
 *
 * Most follow-ups cover a range of edges.  One call does a batch of them, and
 * replaces the follow-up with another for the rest, at the back of the list.
 * If an open transaction is in the way of an edge, that edge gets a follow-up
 * of its own, which stays where it is until it can be done.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "policy/followups.h"
#include "policy/keys/keys.h"
#include "policy/workflows/steps.h"
#include "queue/lifecycle.h"
#include "queue/maintenance.h"
#include "queue/prerequisites.h"
#include "store/passed_over.h"

#define EDGES_PER_BATCH 250
#define STEPS_PER_BATCH 1000

/* Returns false if the edge must be tried again later. */
typedef bool EdgeAction(Store *store, const char *queue, const Edge *edge);

static bool
tell(Store *store, const char *queue, const Edge *edge, Ending ending)
{
	return job_tell_dependent(store, &(EdgeChange){*edge, ending, queue});
}

static bool
mark_prerequisite(Store *store, const char *queue, const Edge *edge)
{
	Job job;

	return !job_find(store, edge->after_id, &job) ||
		   (job.workflow & HAS_DEPENDENTS) || prerequisite_mark(store, &job);
}

static bool
check_prerequisite(Store *store, const char *queue, const Edge *edge)
{
	bool in_doubt;
	Ending ending = ending_of(store, edge->after_id, &in_doubt);

	return !in_doubt &&
		   (ending != ENDED_BADLY || tell(store, queue, edge, ending));
}

/*
 * For a prerequisite whose edge from that dependent has gone.  Returns false if
 * another transaction is changing it: that may be removing it, and keeping an
 * outcome for the edge which we cannot see yet.
 */
static bool
forget_outcome(Store *store, int64 id, int64 dependent)
{
	Sighting sighting;

	job_sight(store, id, &sighting);
	if (TransactionIdIsValid(sighting.writer))
		return false;
	if (!sighting.exists)
		outcome_forget(store, id, dependent);
	return true;
}

static bool
forget_edge(Store *store, const char *queue, const Edge *edge)
{
	ItemPointerData tid = edge->tid;

	if (!row_delete(store, TABLE_EDGE, &tid, LockWaitSkip))
		return false;
	if (!forget_outcome(store, edge->after_id, edge->id))
		dependent_tell_later(store, queue, edge);
	return true;
}

/* What the range of a follow-up is a range of. */
static int64
position_of(const FollowUp *work, const Edge *edge)
{
	return work->kind == FOLLOW_TELL ? edge->id : edge->rank;
}

/* Returns a batch of Edges, and leaves a follow-up for any that are left. */
static List *
next_edges(Store *store, const char *queue, const FollowUp *work)
{
	List *edges = NIL;
	int64 previous = 0;
	EdgeScan scan;
	Edge edge;

	if (work->kind == FOLLOW_TELL)
		edges_of_prerequisite(&scan, store, work->id, work->first, work->last);
	else
		edges_of_dependent(&scan, store, work->id, work->first, work->last);
	while (edges_next(&scan, &edge))
	{
		int64 position = position_of(work, &edge);

		if (list_length(edges) >= EDGES_PER_BATCH && position != previous)
		{
			followup_add(
				store, queue,
				(FollowUp){work->kind, work->id, position, work->last});
			break;
		}
		edges =
			lappend(edges, memcpy(palloc(sizeof(Edge)), &edge, sizeof(Edge)));
		previous = position;
	}
	edges_end(&scan);
	return edges;
}

/* For an edge that cannot be done now.  False if the follow-up must stay. */
static bool
put_off(Store *store, const char *queue, const FollowUp *work, const Edge *edge)
{
	int64 position = position_of(work, edge);

	if (work->first == work->last)
		return false;
	followup_add(store, queue,
				 (FollowUp){work->kind, work->id, position, position});
	return true;
}

static bool
for_each_edge(Store *store, const char *queue, const FollowUp *work,
			  EdgeAction *action)
{
	List *edges = next_edges(store, queue, work);
	bool done = true;
	ListCell *cell;

	foreach (cell, edges)
		if (!action(store, queue, lfirst(cell)))
			done &= put_off(store, queue, work, lfirst(cell));
	return done;
}

static bool
tell_dependents(Store *store, const char *queue, const FollowUp *work)
{
	bool in_doubt;
	Ending ending = ending_of(store, work->id, &in_doubt);
	bool done = true;
	ListCell *cell;
	List *edges;

	if (in_doubt)
		return false;
	edges = next_edges(store, queue, work);
	if (edges == NIL)
		return forget_outcome(store, work->id, work->first);
	foreach (cell, edges)
		if (!tell(store, queue, lfirst(cell), ending))
			done &= put_off(store, queue, work, lfirst(cell));
	return done;
}

static bool
forget_job(Store *store, const char *queue, const FollowUp *work)
{
	if (steps_forget(store, work->id, STEPS_PER_BATCH))
		return for_each_edge(store, queue, work, forget_edge);
	followup_add(store, queue, *work);
	return true;
}

static bool
review_job(Store *store, const char *queue, int64 id)
{
	Sighting sighting;
	Job *job = &sighting.job;
	int32 marks;
	bool may_move;

	job_sight(store, id, &sighting);
	if (TransactionIdIsValid(sighting.writer))
		return false;
	if (!sighting.exists)
		return forget_job(store, queue,
						  &(FollowUp){FOLLOW_FORGET, id, 0, PG_INT64_MAX});

	/* A signal's sender may have left the job unmarked. */
	marks =
		!(job->workflow & HAS_STEPS) && steps_exist(store, id) ? HAS_STEPS : 0;
	may_move =
		job->wake_at != NO_TIME && ((job->workflow & AWAITS_JOBS) ||
									suspension_signal(store, job) != NULL);
	if (marks == 0 && !may_move)
		return true;
	if (!job_lock(store, job, LockTupleExclusive, LockWaitSkip))
	{
		if (may_move)
			passed_over_note_job(job);
		return false;
	}
	job->workflow |= marks;
	if (may_move)
		job_save(store, job);
	else
		job_add_marks(store, job, marks);
	return true;
}

static bool
free_key(Store *store, const char *queue, const FollowUp *work)
{
	ItemPointerData tid;

	ItemPointerSet(&tid, work->first, work->last);
	return key_delete_leftover(store, queue, work->id, &tid);
}

/* Returns false if the follow-up has to stay. */
static bool
do_follow_up(Store *store, const char *queue, const FollowUp *work)
{
	switch (work->kind)
	{
		case FOLLOW_TELL:
			return tell_dependents(store, queue, work);
		case FOLLOW_MARK:
			return for_each_edge(store, queue, work, mark_prerequisite);
		case FOLLOW_CHECK:
			return for_each_edge(store, queue, work, check_prerequisite);
		case FOLLOW_FORGET:
			return forget_job(store, queue, work);
		case FOLLOW_FREE_KEY:
			return free_key(store, queue, work);
		case FOLLOW_REVIEW:
			break;
	}
	return review_job(store, queue, work->id);
}

bool
maintenance_follow_up(Store *store, Row *rows, int count)
{
	bool all = true;

	for (Row *row = rows; row < rows + count; row++)
	{
		FollowUp work = followup_from_row(row);
		char *queue = TextDatumGetCString(row->values[FOLLOWUP_QUEUE]);

		/* It is deleted last, for the sake of followups_may_mark(). */
		all &= do_follow_up(store, queue, &work) &&
			   row_delete(store, TABLE_FOLLOWUP, &row->tid, LockWaitSkip);
	}
	return all;
}

bool
maintenance_wake(Store *store, Row *rows, int count)
{
	bool all = true;

	for (int i = 0; i < count; i++)
	{
		Job job;

		/* Only a lock notices that waking one job has moved another. */
		job_from_row(&job, &rows[i]);
		if (job_lock(store, &job, LockTupleExclusive, LockWaitSkip))
			job_save(store, &job);
		else
			all = false;
	}
	return all;
}
