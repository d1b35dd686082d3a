/*
 * selection.c
 *	  Acting on all of a queue's jobs that are in some states.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "queue/lifecycle.h"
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

int64
selection_visit_index(Store *store, IndexId index, Snapshot snapshot, int nkeys,
					  const Datum *keys, RowVisitor *visit, void *arg)
{
	int64 count = 0;
	MemoryContext scratch;
	Lookup lookup;
	Row row;

	lookup_begin(&lookup, store, index, snapshot, nkeys, keys);
	scratch = scratch_begin();
	for (; lookup_next(&lookup, &row); MemoryContextReset(scratch))
		count += visit(store, &row, arg);
	scratch_end(scratch);
	lookup_end(&lookup);
	return count;
}

int64
selection_visit(Store *store, const char *queue, StateSet states,
				RowVisitor *visit, void *arg)
{
	Datum key = CStringGetTextDatum(queue);

	/* One snapshot finds each job once, however it moves meanwhile. */
	Snapshot latest = RegisterSnapshot(GetLatestSnapshot());
	int64 count = 0;

	store->bulk_queue = queue;

	for_each_job_index (index, states)
		count +=
			selection_visit_index(store, index, latest, 1, &key, visit, arg);
	UnregisterSnapshot(latest);
	return count;
}

int64
selection_scan(Store *store, const char *queue, StateSet states,
			   RowVisitor *visit, void *arg)
{
	int64 count = 0;

	for_each_job_index (index, states)
	{
		QueueScan scan;

		scan_begin(&scan, store, index, queue, POSITION_MIN);
		scan.only_committed = true;
		while (scan_next(&scan))
		{
			MemoryContext scratch = scratch_begin();
			Row row;

			scan_row(&scan, &row);
			count += visit(store, &row, arg);
			scratch_end(scratch);
		}
		scan_end(&scan);
	}
	return count;
}

bool
selection_remove_row(Store *store, Row *row, void *selection)
{
	Job job;

	job_from_row(&job, row);
	if (!job_own(store, &job, selection, true))
		return false;
	job_remove(store, &job);
	return true;
}

int64
selection_remove(Store *store, const char *queue, StateSet states)
{
	return selection_visit(store, queue, states, selection_remove_row,
						   &(Selection){.queue = queue, .states = states});
}
