/*
 * departure.c
 *	  Taking out the rows of a queue that moves to another shard.
 *
 * A job that leaves in this way has not ended, and its state does not change.
 * So nothing follows: its group admits no other, and no dependent is told.  Its
 * payload, key, slot and steps leave with it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "metrics/stats.h"
#include "moves/moves.h"
#include "policy/workflows/edges.h"
#include "policy/workflows/steps.h"
#include "queue/selection.h"
#include "wakeup/pending_wakeups.h"

/* Between them, these hold every job of a queue. */
static const IndexId job_indexes[] = {
	INDEX_LEASES, INDEX_LINE,	  INDEX_TENANT_LINES, INDEX_BLOCKED,
	INDEX_DUE,	  INDEX_AWAITING, INDEX_DEAD,		  INDEX_DONE};

typedef struct Departure
{
	Store store;
	const char *queue;
	LineReader *read;
	void *arg;
} Departure;

static void
pass_on(Departure *call, TableId table, Row *row, int64 id)
{
	TupleDesc columns = RelationGetDescr(store_table(&call->store, table));
	HeapTuple tuple = heap_form_tuple(columns, row->values, row->nulls);
	char *record = OidOutputFunctionCall(
		F_RECORD_OUT, heap_copy_tuple_as_datum(tuple, columns));

	call->read(psprintf("%s%s", table_definitions[table].name, record), id,
			   call->arg);
}

typedef struct RowTaking
{
	Departure *call;
	TableId table;
	bool met_change;
} RowTaking;

static void
take_row(Row *row, void *arg)
{
	RowTaking *taking = arg;

	if (row_delete(&taking->call->store, taking->table, &row->tid,
				   LockWaitBlock))
		pass_on(taking->call, taking->table, row, 0);
	else
		taking->met_change = true;
}

/* Takes the rows whose leading columns in the index equal the keys. */
static void
take_rows(Departure *call, IndexId index, int nkeys, const Datum *keys)
{
	RowTaking taking = {call, index_definitions[index].table, false};

	do
	{
		Snapshot latest = RegisterSnapshot(GetLatestSnapshot());

		taking.met_change = false;
		selection_visit_index(&call->store, index, latest, nkeys, keys,
							  take_row, &taking);
		UnregisterSnapshot(latest);
	} while (taking.met_change);
}

/* Follow-ups stay behind, so the job gets any marks that they still owe it. */
static void
add_owed_marks(Store *store, Job *job)
{
	EdgeScan scan;
	Edge edge;

	edges_of_prerequisite(&scan, store, job->id, 0, PG_INT64_MAX);
	if (edges_next(&scan, &edge))
		job->workflow |= HAS_DEPENDENTS;
	edges_end(&scan);
	if (steps_exist(store, job->id))
		job->workflow |= HAS_STEPS;
}

static void
take_job(Departure *call, Job *job, bool waits)
{
	Store *store = &call->store;
	Datum id = Int64GetDatum(job->id);
	Row row;

	/*
	 * A job that changed between two scans was found twice, and we may have
	 * taken it already.  A lock notices that, but a delete raises an error.
	 */
	while (waits && !job_lock_or_refresh(store, job))
		if (!selection_has(job, call->queue, ALL_STATES))
			return;
	if (!job_take(store, job))
		return;
	add_owed_marks(store, job);
	job_to_row(job, &row);
	pass_on(call, job_table(job->state), &row, job->id);
	stats_count_depth(job->queue, job->state, -1);

	if (job->payload == 0)
		take_rows(call, INDEX_PAYLOAD_ID, 1, &id);
	if (job->group_key)
		take_rows(call, INDEX_SLOT_ID, 1, &id);
	if (job->workflow & HAS_STEPS)
		take_rows(call, INDEX_STEP, 1, &id);
	if (job->unique_key)
		take_rows(call, INDEX_KEY, 3,
				  (Datum[]){CStringGetTextDatum(job->queue),
							CStringGetTextDatum(job->unique_key), id});
}

/* Finds up to max_jobs jobs in the index, and returns how many. */
static int
find_jobs(Departure *call, IndexId index, bool all, Job *jobs, int max_jobs)
{
	QueueScan scan;
	int count = 0;

	scan_begin(&scan, &call->store, index, call->queue, POSITION_MIN);
	scan.only_committed = true;
	scan.only_free = !all;
	while (count < max_jobs && scan_next(&scan))
		job_from_scan(&jobs[count++], &scan);
	scan_end(&scan);
	return count;
}

/*
 * Takes up to max_jobs of the queue's jobs.  Unless "all" is set, it leaves
 * those that are running, and those that another transaction holds.  It can
 * miss a job that changes state meanwhile.
 */
void
departure_take_jobs(const char *queue, int max_jobs, bool all, LineReader *read,
					void *arg)
{
	Departure call = {.queue = queue, .read = read, .arg = arg};
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "errand departure", ALLOCSET_DEFAULT_SIZES);
	Job *jobs = palloc(max_jobs * sizeof(Job));
	int count = 0;

	store_open(&call.store, "move_queue");
	for (size_t i = 0; i < lengthof(job_indexes) && count < max_jobs; i++)
		if (all || job_indexes[i] != INDEX_LEASES)
			count += find_jobs(&call, job_indexes[i], all, jobs + count,
							   max_jobs - count);

	for (int i = 0; i < count; i++)
	{
		MemoryContext old = MemoryContextSwitchTo(scratch);

		CHECK_FOR_INTERRUPTS();
		take_job(&call, &jobs[i], all);
		MemoryContextSwitchTo(old);
		MemoryContextReset(scratch);
	}
	pending_wake_watchers(queue);
	store_close(&call.store);
	MemoryContextDelete(scratch);
}

/* Takes the crons, the tenants' settings, and the keys that outlast a job. */
void
departure_take_rest(const char *queue, LineReader *read, void *arg)
{
	Departure call = {.queue = queue, .read = read, .arg = arg};
	Datum key = CStringGetTextDatum(queue);

	store_open(&call.store, "move_queue");
	take_rows(&call, INDEX_CRON_QUEUE, 1, &key);
	take_rows(&call, INDEX_TENANT, 1, &key);
	take_rows(&call, INDEX_KEY_EXPIRY, 1, &key);
	store_close(&call.store);
}
