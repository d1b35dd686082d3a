/*
 * sweeps.c
 *	  The duties that walk a whole queue or database, a little at each step.
 */
#include "postgres.h"

#include "access/twophase.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "util/check.h"
#include "scheduler/duties.h"
#include "policy/groups.h"
#include "queue/maintenance.h"
#include "store/settings.h"
#include "store/spi.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#define QUEUES_PER_STEP 200
#define GROUPS_PER_STEP 200
#define JOBS_PER_STEP 1000
#define CAREFUL_JOBS_PER_STEP 50

/* The sweep for max_age rests for this many times as long as it worked. */
#define REST_FACTOR 10
#define LEAST_REST (50 * USECS_PER_MSEC)

/* Those prepared before this scheduler started posted to an earlier one. */
static void
await_old_transactions(Step *step)
{
	Oid type = TIMESTAMPTZOID;
	Datum started = TimestampTzGetDatum(MyStartTimestamp);
	SpiSession session;
	uint64 count;

	if (max_prepared_xacts == 0)
		return;
	spi_begin(&session, NULL);
	count = spi_run("SELECT transaction FROM pg_prepared_xacts "
					"WHERE database = current_database() "
					"AND prepared < $1 + interval '1 s'",
					1, &type, &started, NULL);
	for (uint64 i = 0; i < count; i++)
	{
		bool isnull;
		TransactionId xid = DatumGetTransactionId(SPI_getbinval(
			SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 1, &isnull));

		step_add(step, DUTY_AWAIT_XACT, "",
				 INT64CONST(1) << (32 + DUTY_SWEEP) | xid);
	}
	spi_end(&session);
}

static void
go_on(Step *step, bool midway)
{
	step->cursor->midway = midway;
	if (midway)
		step->next = AT_ONCE;
}

/* Gives each queue that is in an index the duty that goes with that index. */
void
sweep_for_duties(Step *step, Store *store)
{
	static const struct
	{
		IndexId index;
		Duty duty;
	} stages[] = {
		{INDEX_DUE, DUTY_PROMOTE},		 {INDEX_LEASES, DUTY_REAP},
		{INDEX_BLOCKED, DUTY_ADMIT_ALL}, {INDEX_LINE, DUTY_ANNOUNCE},
		{INDEX_QUEUE, DUTY_EXPIRE},		 {INDEX_KEY_EXPIRY, DUTY_PRUNE_KEYS},
		{INDEX_DONE, DUTY_PRUNE_DONE},	 {INDEX_DEAD, DUTY_PRUNE_DEAD}};
	struct Cursor *cursor = step->cursor;
	int64 stage = step->errand->arg - 1;
	char *queue = cursor->midway ? cursor->queue : "";

	/* An errand for each index, so that a locked table holds up no other. */
	if (stage < 0)
	{
		await_old_transactions(step);
		step_add(step, DUTY_CRON, "", 0);
		step_add(step, DUTY_SQS_MOVE, "", 0);
		for (size_t i = 0; i < lengthof(stages); i++)
			step_add(step, DUTY_SWEEP, "", (int64) i + 1);
		return;
	}

	for (int i = 0; i < QUEUES_PER_STEP && queue; i++)
	{
		queue =
			index_next_queue(store, stages[stage].index, SnapshotAny, queue);
		if (queue)
			step_add(step, stages[stage].duty, queue, 0);
	}
	strlcpy(cursor->queue, queue ? queue : "", sizeof(cursor->queue));
	go_on(step, queue != NULL);
}

void
sweep_for_groups(Step *step, Store *store)
{
	const char *queue = step->errand->queue;
	int64 hash =
		step->cursor->midway ? step->cursor->position.major : PG_INT64_MIN;
	bool more = true;

	for (int i = 0; i < GROUPS_PER_STEP && more; i++)
	{
		more = group_next_blocked(store, queue, &hash);
		if (!more)
			break;

		/* A group that gives trouble gets an errand of its own. */
		if (step->careful ||
			maintenance_admit(store, queue, hash) != ADMIT_DONE)
			step_add(step, DUTY_ADMIT, queue, hash);
		more = hash < PG_INT64_MAX;
		hash += more;
	}
	step->cursor->position.major = hash;
	go_on(step, more);
}

static void
expire(Store *store, Row *rows, int count, Step *step)
{
	if (!maintenance_expire(store, rows, count))
		step->cursor->earliest = store->now;
}

/* Returns where to go on in the index. */
static Position
expire_some(Step *step, Store *store, IndexId index)
{
	struct Cursor *cursor = step->cursor;
	List *expired = NIL;
	ListCell *cell;
	QueueScan scan;

	scan_begin(&scan, store, index, step->errand->queue, cursor->position);
	scan.budget = step->careful ? CAREFUL_JOBS_PER_STEP : JOBS_PER_STEP;
	while (scan_next(&scan))
	{
		Row *row = palloc(sizeof(Row));
		TimestampTz expires_at;

		scan_row(&scan, row);
		expires_at = maintenance_expires_at(store, row);
		if (expires_at <= store->now && scan_is_free(&scan))
			expired = lappend(expired, row);
		else
			cursor->earliest = Min(cursor->earliest, expires_at);
	}
	scan_end(&scan);

	foreach (cell, expired)
		step_act(step, store, lfirst(cell), 1, expire);
	return scan.resume;
}

/*
 * No index orders jobs by age, as every queue would pay for it.  Instead this
 * visits all the queue's unfinished jobs, and learns when the next will
 * expire.  A claim checks the age too, so a late sweep delivers nothing late.
 */
void
sweep_for_expired(Step *step, Store *store)
{
	static const IndexId stages[] = {INDEX_BLOCKED, INDEX_LINE, INDEX_LEASES,
									 INDEX_DUE};
	const Settings *settings = settings_get(store, step->errand->queue);
	struct Cursor *cursor = step->cursor;
	TimestampTz began = store->now;
	TimestampTz ended;

	if (!settings->has_max_age)
	{
		cursor->midway = false;
		return;
	}
	if (!cursor->midway)
	{
		step->next = cursor->rest_until;
		if (began < cursor->rest_until)
			return;
		cursor->stage = 0;
		cursor->position = POSITION_MIN;
		cursor->usecs_spent = 0;

		/* A job that is enqueued from now on expires no sooner. */
		cursor->earliest = time_after(began, &settings->max_age);
	}

	cursor->position = expire_some(step, store, stages[cursor->stage]);
	if (!position_before(cursor->position, POSITION_MAX))
	{
		cursor->stage++;
		cursor->position = POSITION_MIN;
	}

	ended = GetCurrentTimestamp();
	cursor->usecs_spent += ended - began;
	cursor->rest_until =
		ended + Max(cursor->usecs_spent * REST_FACTOR, LEAST_REST);
	step->next = Max(cursor->earliest, cursor->rest_until);
	go_on(step, cursor->stage < (int) lengthof(stages));
}
