/*
 * turns.c
 *	  The order in which a queue's tenants are served.
 *
 * A tenant's ready jobs of one priority are its "line".  They are not in the
 * queue's own line, but in an index of their own.  Each line that has a job has
 * a turn, which is a row of errand._turn.  A claim takes a job from the line
 * whose turn is first, and moves that turn to the back.  So a tenant's backlog
 * has no bearing on when another is served, and nothing is kept about a tenant
 * that has no work.  The jobs that have no tenant share one turn, which exists
 * only while they compete with a tenant.
 *
 * No job may be left without a turn.  Two rules ensure that, with no lock:
 *
 * - Whoever puts a job in a line looks for a turn afterwards, and inserts one
 *	 unless it finds one that is committed and is not being deleted.
 * - Whoever deletes a turn reads the line afterwards, and inserts another if it
 *	 finds any job, even one that an open transaction is adding or taking.
 *
 * Each writes before it reads, so at least one of them sees the other.  Both
 * writes belong to the caller's transaction, so a rollback or a crash needs no
 * repair.  Producers never wait for each other, and the price is that a line
 * can have several turns.  turn_scan.c says which of them count.
 *
 * A line is known by a hash, but two tenants with one hash are told apart by
 * their names.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "policy/limits/limits.h"
#include "policy/tenants/turns.h"
#include "wakeup/pending_wakeups.h"

/* Makes a turn that has no row yet. */
void
turn_init(Turn *turn, const char *queue, const char *tenant, int64 priority)
{
	turn->queue = queue;
	strlcpy(turn->tenant, tenant, sizeof(turn->tenant));
	turn->priority = priority;
	turn->line = tenant_line(tenant, priority);
	turn->is_free = false;
}

static void
read_tenant(QueueScan *scan, int column, char *tenant)
{
	text_to_cstring_buffer((text *) DatumGetPointer(scan_value(scan, column)),
						   tenant, MAX_KEY_LENGTH + 1);
}

/* Reads the current entry of a scan of errand._turn.  It allocates nothing. */
void
turn_from_scan(Turn *turn, const char *queue, QueueScan *scan)
{
	turn->queue = queue;
	read_tenant(scan, TURN_TENANT, turn->tenant);
	turn->priority = DatumGetInt64(scan_value(scan, TURN_PRIORITY));
	turn->line = DatumGetInt64(scan_value(scan, TURN_LINE));
	turn->number = DatumGetInt64(scan_value(scan, TURN_NUMBER));
	turn->tid = scan->tuple.t_self;
	turn->state = DatumGetChar(scan_value(scan, TURN_STATE));
	turn->is_free = scan_is_free(scan);
}

/* Gives the line another turn, behind all the others of its priority. */
void
turn_insert(Store *store, Turn *turn, TurnState state)
{
	Row row;

	turn->number = store_next_id();
	row_clear(&row);
	row_set(&row, TURN_LINE, Int64GetDatum(turn->line));
	row_set(&row, TURN_PRIORITY, Int64GetDatum(turn->priority));
	row_set(&row, TURN_NUMBER, Int64GetDatum(turn->number));
	row_set(&row, TURN_TENANT_HASH, Int64GetDatum(tenant_hash(turn->tenant)));
	row_set(&row, TURN_QUEUE, CStringGetTextDatum(turn->queue));
	row_set(&row, TURN_TENANT, CStringGetTextDatum(turn->tenant));
	row_set(&row, TURN_STATE, CharGetDatum(state));
	rows_insert(store, TABLE_TURN, &row, 1);
	turn->tid = row.tid;
	turn->state = state;
	turn->is_free = true;
}

/*
 * Returns false if another transaction has the row.  Otherwise the caller must
 * see to it that the line has another turn, or call turn_retire() instead.
 */
bool
turn_delete(Store *store, Turn *turn)
{
	bool deleted = turn->is_free &&
				   row_delete(store, TABLE_TURN, &turn->tid, LockWaitSkip);

	turn->is_free = false;
	return deleted;
}

/* Whether the scan's entry, a job or a turn, is of this turn's tenant. */
bool
turn_owns_entry(const Turn *turn, QueueScan *scan)
{
	char tenant[MAX_KEY_LENGTH + 1];
	bool is_turn = index_definitions[scan->hint_key.index].table == TABLE_TURN;

	read_tenant(scan, is_turn ? TURN_TENANT : COL_TENANT, tenant);
	return strcmp(tenant, turn->tenant) == 0;
}

/*
 * Whether the line has a turn that stays: one that is committed or our own, and
 * that nobody is deleting.  The shared turn is needed only for fairness, so one
 * that an open claim has moved will do.
 */
bool
turn_exists(Store *store, const Turn *turn, bool parked_counts)
{
	bool found = false;
	QueueScan scan;

	scan_begin_group(&scan, store, INDEX_TURN_LINES, turn->queue,
					 Int64GetDatum(turn->line), 0);
	scan.only_committed = !turn_is_shared(turn);
	while (!found && scan_next(&scan))
		found = scan.verdict != ROW_LEAVING && turn_owns_entry(turn, &scan) &&
				(parked_counts ||
				 DatumGetChar(scan_value(&scan, TURN_STATE)) != TURN_PARKED);
	scan_end(&scan);
	return found;
}

/* Call this after the row of a tenant's ready job has been written. */
void
turn_ensure(Store *store, const Job *job)
{
	Turn turn;

	Assert(job->stored.state == JOB_READY && job->tenant != NULL);
	turn_init(&turn, job->queue, job->tenant, job->priority);
	if (!turn_exists(store, &turn, true))
		turn_insert(store, &turn, TURN_NEW);
}

/*
 * Begins a scan of the line's jobs that a claim could take, from the one whose
 * own turn is "from".  End it with limits_end_line().
 */
void
turn_scan_jobs(QueueScan *scan, Store *store, const Turn *turn, int64 from)
{
	bool is_shared = turn_is_shared(turn);
	int64 major = is_shared ? turn->priority : turn->line;

	limits_begin_line(scan, store, is_shared ? INDEX_LINE : INDEX_TENANT_LINES,
					  turn->queue, (Position){major, from});
	scan->to = (Position){major, PG_INT64_MAX};
}

/* How many jobs of the line a claim could take, up to "most". */
int
turn_count_jobs(Store *store, const Turn *turn, int most)
{
	int count = 0;
	QueueScan scan;

	turn_scan_jobs(&scan, store, turn, PG_INT64_MIN);
	while (count < most && scan_next(&scan))
		count += turn_is_shared(turn) || turn_owns_entry(turn, &scan);
	limits_end_line(&scan);
	return count;
}

/* Begins a scan of a tenant's line, with its held and expired jobs. */
static void
scan_committed_jobs(QueueScan *scan, Store *store, const Turn *turn)
{
	scan_begin_group(scan, store, INDEX_TENANT_LINES, turn->queue,
					 Int64GetDatum(turn->line), PG_INT64_MIN);
	scan->only_committed = true;
}

/*
 * Reads the first committed job of a tenant's line.  If "holder" is given, it
 * is set to the open transaction that has that job, if any.
 */
bool
turn_first_job(Store *store, const Turn *turn, Job *job, TransactionId *holder)
{
	bool found = false;
	QueueScan scan;

	scan_committed_jobs(&scan, store, turn);
	while (!found && scan_next(&scan))
		found = turn_owns_entry(turn, &scan);
	if (found)
		job_from_scan(job, &scan);
	if (found && holder)
		*holder = scan_is_free(&scan) ? InvalidTransactionId : scan.holder;
	scan_end(&scan);
	return found;
}

/*
 * Whether the line has no job, not even one that an open transaction is
 * writing.  A tenant's jobs count even if they have expired.
 */
bool
turn_line_is_empty(Store *store, const Turn *turn)
{
	bool found = false;
	QueueScan scan;

	if (turn_is_shared(turn))
		turn_scan_jobs(&scan, store, turn, PG_INT64_MIN);
	else
		scan_committed_jobs(&scan, store, turn);
	while (!found && !scan.in_doubt && scan_next(&scan))
		found = turn_is_shared(turn) || turn_owns_entry(turn, &scan);
	scan_end(&scan);
	return !found && !scan.in_doubt;
}

/*
 * Deletes a turn whose line seems to be empty, and replaces it if it is not.
 * One that another transaction has is superseded instead, or the line's next
 * jobs would be served from its old place for as long as that stays open.
 */
void
turn_retire(Store *store, Turn *turn)
{
	if (turn_delete(store, turn) && turn_line_is_empty(store, turn))
		return;
	turn_insert(store, turn, TURN_MOVED);

	/* What is there may be on its way out, and no claim may come again. */
	pending_duty(turn->queue, DUTY_TIDY_TURNS, store->now + USECS_PER_SEC);
}
