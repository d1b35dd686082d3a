/*
 * inspect.c
 *	  Which queues there are, and why one is not moving.
 */
#include "postgres.h"

#include "access/subtrans.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "policy/access.h"
#include "policy/groups.h"
#include "policy/limits.h"
#include "queue/queue.h"
#include "policy/rate.h"
#include "workers/roster.h"
#include "wakeup/waiters.h"
#include "storage/procarray.h"
#include "store/external_writes.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

static int
compare_names(const ListCell *a, const ListCell *b)
{
	return strcmp(lfirst(a), lfirst(b));
}

List *
queue_names(void)
{
	static const IndexId indexes[] = {INDEX_QUEUE,	INDEX_LINE, INDEX_LEASES,
									  INDEX_DUE,	INDEX_DONE, INDEX_DEAD,
									  INDEX_BLOCKED};
	List *found;
	List *names = NIL;
	const char *previous = "";
	ListCell *cell;
	Store store;

	store_open(&store, NULL);
	found = waiters_queues();
	for (size_t i = 0; i < lengthof(indexes); i++)
		for (char *name = "";
			 (name = index_next_queue(&store, indexes[i], GetActiveSnapshot(),
									  name)) != NULL;)
			found = lappend(found, name);

	list_sort(found, compare_names);
	foreach (cell, found)
	{
		char *name = lfirst(cell);

		if (strcmp(name, previous) != 0 &&
			access_allowed(&store, name, ACCESS_READ))
			names = lappend(names, name);
		previous = name;
	}
	store_close(&store);
	return names;
}

static char *
held_by(TransactionId xid)
{
	int pid = 0;

	if (TransactionIdIsInProgress(xid))
		pid = BackendXidGetPid(SubTransGetTopmostTransaction(xid));
	return pid != 0 ? psprintf("held by an open transaction (pid %d)", pid)
					: psprintf("held by an open transaction (prepared, xid %u)",
							   xid);
}

/* Whether a committed job is due in the index, and who holds all such. */
static bool
has_due(Store *store, IndexId index, const char *queue, TransactionId *holder)
{
	bool found = false;
	QueueScan scan;

	*holder = InvalidTransactionId;
	scan_begin(&scan, store, index, queue, POSITION_MIN);
	if (index != INDEX_LINE)
		scan.to = (Position){store->now, PG_INT64_MAX};
	while (scan_next(&scan))
	{
		if (scan.verdict == ROW_ARRIVING)
			continue;
		found = true;
		*holder = scan_is_free(&scan) ? InvalidTransactionId : scan.holder;
		if (!TransactionIdIsValid(*holder))
			break;
	}
	scan_end(&scan);
	return found;
}

static char *
scheduler_trouble(void)
{
	const char *closed = external_writer();
	RosterEntry entry;

	if (closed)
		return psprintf("scheduler not running: %s", closed);
	if (!roster_find(WORKER_SCHEDULER, MyDatabaseId, &entry))
		return "scheduler not running: see errand.workers";
	if (entry.state != WORKER_RUNNING)
		return psprintf("scheduler not running: %s",
						entry.detail[0] ? entry.detail : "it is starting");
	return NULL;
}

static bool
has_running(Store *store, const char *queue)
{
	bool found;
	QueueScan scan;

	scan_begin(&scan, store, INDEX_LEASES, queue, (Position){store->now, 0});
	found = scan_next(&scan);
	scan_end(&scan);
	return found;
}

static char *
restraint_reason(Store *store, const char *queue)
{
	const Settings *settings = settings_get(store, queue);
	Restraint restraint;
	Limits limits;

	limits_begin(&limits, store, queue, false);
	restraint = limits_restraint(&limits);
	limits_end(&limits);
	if (restraint == RESTRAINT_FULL)
		return psprintf("at max_running (%d)", settings->max_running);
	if (restraint == RESTRAINT_RATE && !rate_is_logged(queue))
		return "rate limited, with no room to count: raise errand.max_queues";
	if (restraint == RESTRAINT_RATE)
		return psprintf(
			"rate limited (%d in %s)", settings->rate_limit,
			DatumGetCString(DirectFunctionCall1(
				interval_out,
				IntervalPGetDatum((Interval *) &settings->rate_period))));
	return NULL;
}

/* Why a group with no leader has not admitted its next job. */
static char *
admission_reason(Store *store, const char *queue, int64 hash)
{
	char *reason = NULL;
	QueueScan scan;

	scan_begin(&scan, store, INDEX_BLOCKED, queue, (Position){hash, 0});
	scan.to = (Position){hash, PG_INT64_MAX};
	while (scan_next(&scan))
		if (scan.verdict != ROW_ARRIVING)
		{
			reason = scan_is_free(&scan) ? scheduler_trouble()
										 : held_by(scan.holder);
			break;
		}
	scan_end(&scan);
	return reason;
}

static char *
group_reason(Store *store, const char *queue, int64 hash)
{
	TransactionId holder;
	int64 leader = group_leader(store, queue, hash, &holder);

	if (leader == 0)
		return admission_reason(store, queue, hash);
	return psprintf("blocked behind job %lld of its group%s%s",
					(long long) leader,
					TransactionIdIsValid(holder) ? ", which is " : "",
					TransactionIdIsValid(holder) ? held_by(holder) : "");
}

static char *
stall_reason(Store *store, const char *queue)
{
	TransactionId holder;
	TransactionId late_holder;
	int64 hash = PG_INT64_MIN;
	bool ready = has_due(store, INDEX_LINE, queue, &holder);
	bool late = has_due(store, INDEX_DUE, queue, &late_holder) ||
				has_due(store, INDEX_LEASES, queue, &late_holder);
	bool blocked = group_next_blocked(store, queue, &hash);
	char *reason = NULL;

	if (!ready && !late && !blocked)
		return NULL;
	if (settings_get(store, queue)->paused)
		return "paused";
	if (late)
		reason = scheduler_trouble();
	if (reason == NULL && ready)
		reason = TransactionIdIsValid(holder) ? held_by(holder)
											  : restraint_reason(store, queue);
	if (reason == NULL && late && TransactionIdIsValid(late_holder))
		reason = held_by(late_holder);
	if (reason == NULL && ready && waiters_count(queue) == 0 &&
		!has_running(store, queue))
		reason = "no consumers";
	if (reason == NULL && !ready && blocked)
		reason = group_reason(store, queue, hash);
	return reason;
}

/* NULL if nothing is due, or what is due is moving. */
char *
queue_stall_reason(const char *queue)
{
	char *reason = NULL;
	Store store;

	store_open(&store, NULL);
	access_check(&store, queue, ACCESS_READ);

	/* A standby cannot tell. */
	if (!RecoveryInProgress())
		reason = stall_reason(&store, queue);
	store_close(&store);
	return reason;
}
