/*
 * selection.c
 *	  Acting on all of a queue's jobs that are in some states.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "queue/selection.h"
#include "util/scratch.h"

static bool
is_selected(const Job *job, const Selection *selection)
{
	return job->state != JOB_NONE &&
		   (selection->states & STATE_BIT(job->state)) != 0 &&
		   strcmp(job->queue, selection->queue) == 0 &&
		   (selection->also == NULL || selection->also(job, selection->arg));
}

bool
selection_exists(Store *store, const char *queue, StateSet states)
{
	Snapshot latest = RegisterSnapshot(GetLatestSnapshot());
	Datum key = CStringGetTextDatum(queue);
	bool found = false;

	for_each_job_index (index, states)
	{
		Assert((index_definitions[index].states & ~states) == 0);
		found = found || row_find_in(store, index, latest, 1, &key, NULL);
	}
	UnregisterSnapshot(latest);
	return found;
}

bool
job_own(Store *store, Job *job, const Selection *selection, bool moves)
{
	while (is_selected(job, selection))
		if ((moves && job_take(store, job)) || job_lock_or_refresh(store, job))
			return true;
	return false;
}

void
selection_visit_index(Store *store, IndexId index, Snapshot snapshot, int nkeys,
					  const Datum *keys, void (*visit)(Row *row, void *arg),
					  void *arg)
{
	MemoryContext scratch;
	Lookup lookup;
	Row row;

	lookup_begin(&lookup, store, index, snapshot, nkeys, keys);
	scratch = scratch_begin();
	for (; lookup_next(&lookup, &row); MemoryContextReset(scratch))
		visit(&row, arg);
	scratch_end(scratch);
	lookup_end(&lookup);
}

void
selection_visit(Store *store, const char *queue, StateSet states,
				void (*visit)(Row *row, void *arg), void *arg)
{
	Datum key = CStringGetTextDatum(queue);

	/* One snapshot finds each job once, however it moves meanwhile. */
	Snapshot latest = RegisterSnapshot(GetLatestSnapshot());

	store->bulk_queue = queue;

	for_each_job_index (index, states)
		selection_visit_index(store, index, latest, 1, &key, visit, arg);
	UnregisterSnapshot(latest);
}

void
selection_scan(Store *store, const char *queue, StateSet states,
			   void (*visit)(Row *row, void *arg), void *arg)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "errand selection", ALLOCSET_DEFAULT_SIZES);

	for_each_job_index (index, states)
	{
		QueueScan scan;

		scan_begin(&scan, store, index, queue, POSITION_MIN);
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
	Selection selection;
	void (*act)(Store *store, Job *job);
	int64 count;
} Application;

static void
apply_to_row(Row *row, void *arg)
{
	Application *call = arg;
	Job job;

	job_from_row(&job, row);
	if (job_own(call->store, &job, &call->selection, true))
	{
		call->act(call->store, &job);
		call->count++;
	}
}

int64
selection_apply(Store *store, const char *queue, StateSet states,
				void (*act)(Store *store, Job *job))
{
	Application call = {store, {.queue = queue, .states = states}, act, 0};

	selection_visit(store, queue, states, apply_to_row, &call);
	return call.count;
}
