/*
 * selection.c
 *	  Acting on all of a queue's jobs that are in some states.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "queue/selection.h"

/*
 * The indexes that find jobs by queue and state.  Blocked jobs come first,
 * because removing a job that has a slot would make one of them ready, in a
 * row that our snapshot does not see.
 */
static const struct
{
	IndexId index;
	StateSet states;
} state_indexes[] = {
	{INDEX_BLOCKED, STATE_BIT(JOB_BLOCKED)},
	{INDEX_AWAITING, STATE_BIT(JOB_BLOCKED)},
	{INDEX_DUE, STATE_BIT(JOB_SCHEDULED)},
	{INDEX_LINE, STATE_BIT(JOB_READY)},
	{INDEX_TENANT_LINES, STATE_BIT(JOB_READY)},
	{INDEX_LEASES, STATE_BIT(JOB_RUNNING)},
	{INDEX_DONE, STATE_BIT(JOB_COMPLETED) | STATE_BIT(JOB_CANCELLED)},
	{INDEX_DEAD, STATE_BIT(JOB_DEAD)}};

bool
selection_has(const Job *job, const char *queue, StateSet states)
{
	return job->state != JOB_NONE && (states & STATE_BIT(job->state)) != 0 &&
		   strcmp(job->queue, queue) == 0;
}

bool
selection_exists(Store *store, const char *queue, StateSet states)
{
	Snapshot latest = RegisterSnapshot(GetLatestSnapshot());
	Datum key = CStringGetTextDatum(queue);
	bool found = false;
	Row row;

	for (size_t i = 0; i < lengthof(state_indexes) && !found; i++)
	{
		StateSet wanted = states & state_indexes[i].states;

		Assert(wanted == 0 || wanted == state_indexes[i].states);
		found = wanted != 0 && row_find_in(store, state_indexes[i].index,
										   latest, 1, &key, &row);
	}
	UnregisterSnapshot(latest);
	return found;
}

bool
selection_own(Store *store, Job *job, const char *queue, StateSet states)
{
	while (selection_has(job, queue, states))
	{
		/*
		 * Taking the row is cheaper than locking it.  But acting on one job of
		 * a group moves others, and only a lock notices that we have moved
		 * this one ourselves.  And a job whose key is held may have to stay.
		 */
		if ((job->group_key == NULL && job->unique_key == NULL &&
			 job_take(store, job)) ||
			job_lock_or_refresh(store, job))
			return true;
	}
	return false;
}

void
selection_visit_index(Store *store, IndexId index, Snapshot snapshot, int nkeys,
					  const Datum *keys, void (*visit)(Row *row, void *arg),
					  void *arg)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "errand selection", ALLOCSET_DEFAULT_SIZES);
	MemoryContext old;
	Lookup lookup;
	Row row;

	lookup_begin(&lookup, store, index, snapshot, nkeys, keys);
	old = MemoryContextSwitchTo(scratch);
	for (; lookup_next(&lookup, &row); MemoryContextReset(scratch))
		visit(&row, arg);
	MemoryContextSwitchTo(old);
	lookup_end(&lookup);
	MemoryContextDelete(scratch);
}

void
selection_visit(Store *store, const char *queue, StateSet states,
				void (*visit)(Row *row, void *arg), void *arg)
{
	Datum key = CStringGetTextDatum(queue);

	/* One snapshot finds each job once, however it moves meanwhile. */
	Snapshot latest = RegisterSnapshot(GetLatestSnapshot());

	store->bulk_queue = queue;

	for (size_t i = 0; i < lengthof(state_indexes); i++)
		if ((states & state_indexes[i].states) != 0)
			selection_visit_index(store, state_indexes[i].index, latest, 1,
								  &key, visit, arg);
	UnregisterSnapshot(latest);
}

void
selection_scan(Store *store, const char *queue, StateSet states,
			   void (*visit)(Row *row, void *arg), void *arg)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "errand selection", ALLOCSET_DEFAULT_SIZES);

	for (size_t i = 0; i < lengthof(state_indexes); i++)
	{
		QueueScan scan;

		if ((states & state_indexes[i].states) == 0)
			continue;
		scan_begin(&scan, store, state_indexes[i].index, queue, POSITION_MIN);
		scan.only_committed = true;
		while (scan_next(&scan))
		{
			MemoryContext old = MemoryContextSwitchTo(scratch);
			Row row;

			scan_row(&scan, &row);
			visit(&row, arg);
			MemoryContextSwitchTo(old);
			MemoryContextReset(scratch);
		}
		scan_end(&scan);
	}
	MemoryContextDelete(scratch);
}

typedef struct Application
{
	Store *store;
	const char *queue;
	StateSet states;
	void (*act)(Store *store, Job *job);
	int64 count;
} Application;

static void
apply_to_row(Row *row, void *arg)
{
	Application *call = arg;
	Job job;

	job_from_row(&job, row);
	if (selection_own(call->store, &job, call->queue, call->states))
	{
		call->act(call->store, &job);
		call->count++;
	}
}

int64
selection_apply(Store *store, const char *queue, StateSet states,
				void (*act)(Store *store, Job *job))
{
	Application call = {store, queue, states, act, 0};

	selection_visit(store, queue, states, apply_to_row, &call);
	return call.count;
}
