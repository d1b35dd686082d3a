/*
 * key_search.c
 *	  Finding the jobs that were enqueued with a unique key.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "policy/keys/keys.h"
#include "store/entries.h"
#include "util/integers.h"

/* Adds the rows that are not gone, as Jobs.  A job that is moving has two. */
static List *
add_jobs(List *jobs, QueueScan *scan)
{
	while (scan_next(scan))
	{
		jobs = lappend(jobs, palloc(sizeof(Job)));
		job_from_scan(llast(jobs), scan);
	}
	scan_end(scan);
	return jobs;
}

static List *
add_visible_jobs(List *jobs, Store *store, IndexId index, Snapshot snapshot,
				 const Datum *keys)
{
	Lookup lookup;
	Row row;

	lookup_begin(&lookup, store, index, snapshot, 2, keys);
	while (lookup_next(&lookup, &row))
	{
		jobs = lappend(jobs, palloc(sizeof(Job)));
		job_from_row(llast(jobs), &row);
	}
	lookup_end(&lookup);
	return jobs;
}

static int
compare_ids(const ListCell *a, const ListCell *b)
{
	return compare_int64(&((Job *) lfirst(a))->id, &((Job *) lfirst(b))->id);
}

/* Reads each job once more, as it now is, and keeps the unfinished ones. */
static List *
refresh_jobs(Store *store, List *jobs)
{
	int64 previous = 0;
	ListCell *cell;

	list_sort(jobs, compare_ids);
	foreach (cell, jobs)
	{
		Job *job = lfirst(cell);
		bool is_repeat = job->id == previous;

		previous = job->id;
		if (is_repeat || !job_find(store, job->id, job) ||
			state_is_final(job->state))
			jobs = foreach_delete_current(jobs, cell);
	}
	return jobs;
}

/*
 * Scans skip the key's dead entries, but have no snapshot, so they could miss a
 * job that moves while they run.  Any move adds an index entry for the key.  If
 * one has been added, the search is made again under one snapshot for both
 * tables, which is sure but visits every entry.
 */
List *
key_jobs(Store *store, const char *queue, const char *key)
{
	Datum keys[2] = {CStringGetTextDatum(queue), CStringGetTextDatum(key)};
	int64 major = entry_major(INDEX_ACTIVE_KEYS, keys[1]);
	uint32 entries = dead_ranges_group_cuts(major);
	Snapshot latest;
	QueueScan scan;
	List *jobs;

	scan_begin_group(&scan, store, INDEX_WAITING_KEYS, queue, keys[1], 0);
	jobs = add_jobs(NIL, &scan);
	scan_begin_group(&scan, store, INDEX_ACTIVE_KEYS, queue, keys[1], 0);
	jobs = add_jobs(jobs, &scan);
	if (dead_ranges_group_cuts(major) == entries)
		return refresh_jobs(store, jobs);

	latest = RegisterSnapshot(GetLatestSnapshot());
	jobs = add_visible_jobs(NIL, store, INDEX_WAITING_KEYS, latest, keys);
	jobs = add_visible_jobs(jobs, store, INDEX_ACTIVE_KEYS, latest, keys);
	UnregisterSnapshot(latest);
	return jobs;
}

static List *
add_waiting_jobs(List *jobs, Store *store, const KeyRequest *request,
				 int64 from_id, int64 to_id)
{
	QueueScan scan;

	scan_begin_group(&scan, store, INDEX_WAITING_KEYS, request->queue,
					 CStringGetTextDatum(request->key), from_id);
	scan.to.minor = to_id;
	scan.only_committed = true;
	return add_jobs(jobs, &scan);
}

/* The holder is left out, as one that is often replaced has many versions. */
List *
key_other_waiting_jobs(Store *store, const KeyRequest *request, int64 holder)
{
	List *jobs = add_waiting_jobs(NIL, store, request, 0, holder);
	ListCell *cell;

	jobs = add_waiting_jobs(jobs, store, request, holder + 1, PG_INT64_MAX);
	foreach (cell, jobs)
		if (!key_request_covers(request, ((Job *) lfirst(cell))->topic))
			jobs = foreach_delete_current(jobs, cell);
	return jobs;
}
