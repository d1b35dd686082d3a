/*
 * cycles.c
 *	  Refusing a wait that could never end.
 *
 * A new job cannot close a cycle, as nothing waits for it yet.  One that is
 * given prerequisites later can, so this searches all that they wait for.
 *
 * The caller has inserted its edges, and the search includes those of open
 * transactions.  So if two close a cycle together, at least one sees it.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "policy/groups/groups.h"
#include "policy/workflows/edges.h"
#include "store/settings.h"

/* Twice as many as one list of prerequisites may have. */
#define MAX_SEARCHED_JOBS 2000000

typedef struct Reached
{
	int64 id;	 /* hash key */
	int64 named; /* the prerequisite through which it was reached */
	struct Reached *next;
} Reached;

typedef struct Search
{
	Store *store;
	const Job *job;
	bool holds_slot;
	bool will_wait; /* not all of its prerequisites have ended */
	HTAB *reached;
	Reached *unvisited;
} Search;

static void
reach(Search *search, int64 id, int64 named)
{
	Reached *entry;
	bool found;

	if (id == search->job->id)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("job %lld cannot wait for job %lld: that would be a cycle",
				   (long long) id, (long long) named));

	entry = hash_search(search->reached, &id, HASH_ENTER, &found);
	if (found)
		return;
	if (hash_get_num_entries(search->reached) > MAX_SEARCHED_JOBS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("job %lld would wait for more than %d jobs in all",
					   (long long) search->job->id, MAX_SEARCHED_JOBS));
	entry->named = named;
	entry->next = search->unvisited;
	search->unvisited = entry;
}

/* A "named" of 0 stands for each prerequisite itself. */
static void
reach_prerequisites(Search *search, int64 id, int64 first_round, int64 named)
{
	EdgeScan scan;
	Edge edge;

	edges_of_dependent(&scan, search->store, id, ROUND_START(first_round),
					   PG_INT64_MAX);
	while (edges_next(&scan, &edge))
		reach(search, edge.after_id, named != 0 ? named : edge.after_id);
	edges_end(&scan);
}

/*
 * A job of a group that has no slot waits for those that have one.  So would
 * one that has failed, if it were retried or redriven before our wait is over.
 */
static void
visit_group(Search *search, const Job *other, int64 named)
{
	const Job *job = search->job;
	bool is_dead_letter = job_is_dead_letter(search->store, other);
	bool has_failed = is_dead_letter || state_is_final(other->state);
	const char *queue = is_dead_letter ? other->source_queue : other->queue;
	TransactionId holder;
	int64 leader;

	if (has_failed ? !search->will_wait : group_has_slot(search->store, other))
		return;
	if (search->holds_slot && strcmp(queue, job->queue) == 0 &&
		strcmp(other->group_key, job->group_key) == 0)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			has_failed
				? errmsg("job %lld cannot wait for job %lld: job %lld would be "
						 "behind it in its group if it were retried",
						 (long long) job->id, (long long) named,
						 (long long) other->id)
				: errmsg(
					  "job %lld cannot wait for job %lld: job %lld is behind "
					  "it in its group",
					  (long long) job->id, (long long) named,
					  (long long) other->id),
			errdetail("A suspended job keeps its group's slot."));

	if (settings_get(search->store, queue)->group_concurrency > 1)
		return;
	leader = group_leader(search->store, queue, group_hash(other->group_key),
						  &holder);
	if (leader != 0)
		reach(search, leader, named);
}

static void
visit(Search *search, const Reached *entry)
{
	int64 round;
	Job other;

	if (!job_find(search->store, entry->id, &other) ||
		other.state == JOB_COMPLETED)
		return;

	/*
	 * A dead or cancelled job that never started would wait again if it were
	 * retried.  Edges of a later round are from a suspend() that is still open.
	 */
	round = RANK_ROUND(other.awaited_rank);
	reach_prerequisites(search, other.id,
						(other.workflow & AWAITS_JOBS) ? round : round + 1,
						entry->named);
	if (other.group_key)
		visit_group(search, &other, entry->named);
}

/* Raises 22023 if the edges of the job's current round lead back to it. */
void
refuse_cycle(Store *store, const Job *job)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "errand cycle search", ALLOCSET_DEFAULT_SIZES);
	HASHCTL control = {.keysize = sizeof(int64),
					   .entrysize = sizeof(Reached),
					   .hcxt = CurrentMemoryContext};
	Search search = {.store = store, .job = job};
	MemoryContext old;

	search.reached = hash_create("errand reached jobs", 64, &control,
								 HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	search.holds_slot =
		job->suspension != 0 && job->group_key && group_has_slot(store, job);
	search.will_wait =
		job->awaited_rank != ROUND_END(RANK_ROUND(job->awaited_rank));

	old = MemoryContextSwitchTo(scratch);
	reach_prerequisites(&search, job->id, RANK_ROUND(job->awaited_rank), 0);
	while (search.unvisited)
	{
		const Reached *entry = search.unvisited;

		search.unvisited = entry->next;
		visit(&search, entry);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(old);
	MemoryContextDelete(scratch);
	hash_destroy(search.reached);
}

/*
 * For a job that has just been put in another group or queue.  Raises 22023 if
 * the first job of that group is suspended, and now waits for one behind it.
 */
void
refuse_cycle_in_group(Store *store, const Job *job)
{
	TransactionId holder;
	Job leader;
	int64 id;

	if (job->group_key == NULL || !(job->workflow & HAS_DEPENDENTS))
		return;
	id = group_leader(store, job->queue, group_hash(job->group_key), &holder);
	if (id != 0 && job_find(store, id, &leader) &&
		(leader.workflow & AWAITS_JOBS))
		refuse_cycle(store, &leader);
}
