/*-------------------------------------------------------------------------
 *
 * metrics.c
 *	  errand.metrics, errand.history, and the counts of errand.queues.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "api/sql/queue_listing.h"
#include "miscadmin.h"
#include "admin/listing.h"
#include "metrics/depths.h"
#include "metrics/oldest.h"
#include "policy/access.h"
#include "util/check.h"
#include "metrics/history.h"
#include "metrics/metrics.h"
#include "metrics/recount.h"
#include "util/scratch.h"
#include "util/shmem.h"
#include "api/sql/args.h"

#define METRICS_COLUMNS 5
#define DEPTHS_COLUMNS 5
#define HISTORY_VIEW_COLUMNS 12

/* The argument only spares it work: see planner/listings.c. */
SQL_FUNCTION(errand_metrics)
{
	Metrics *metrics;
	Store store;

	store_open(&store, NULL);
	metrics = PG_ARGISNULL(0) ? metrics_read(true)
							  : metrics_read_among(readable_queues(
									&store, listed_names(PG_GETARG_DATUM(0))));
	store_close(&store);
	result_begin(fcinfo, METRICS_COLUMNS);
	foreach_ptr (const Sample, sample, metrics ? metrics_samples(metrics) : NIL)
	{
		bool nulls[METRICS_COLUMNS] = {[3] = sample->le == 0};
		Datum values[METRICS_COLUMNS] = {
			CStringGetTextDatum(
				psprintf("%s%s", sample->family->name, sample->suffix)),
			text_or_null(sample->queue, &nulls[1]),
			text_or_null(sample->state, &nulls[2]), Float8GetDatum(sample->le),
			Float8GetDatum(sample->value)};

		result_add(fcinfo, values, nulls);
	}
	return (Datum) 0;
}

/* NULL for a negative length. */
static Datum
interval_or_null(int64 usecs, bool *isnull)
{
	Interval *interval = palloc0(sizeof(Interval));

	interval->time = usecs;
	*isnull = usecs < 0;
	return IntervalPGetDatum(interval);
}

static void
add_period(FunctionCallInfo fcinfo, const char *queue, const Tally *tally)
{
	const Totals *totals = &tally->totals;
	const Spread *waits = &tally->durations.waits;
	const Spread *runs = &tally->durations.runs;
	bool nulls[HISTORY_VIEW_COLUMNS] = {[7] = totals->most_ready ==
											  UNKNOWN_DEPTH};
	Datum values[HISTORY_VIEW_COLUMNS] = {
		CStringGetTextDatum(queue),
		TimestampTzGetDatum(tally->at),
		interval_or_null(tally->period, &nulls[2]),
		Int64GetDatum(totals->counts[TALLY_ENQUEUED]),
		Int64GetDatum(totals->counts[TALLY_COMPLETED]),
		Int64GetDatum(totals->counts[TALLY_FAILED]),
		Int64GetDatum(totals->counts[TALLY_DIED]),
		Int64GetDatum(totals->most_ready),
		interval_or_null(spread_percentile(waits, 50), &nulls[8]),
		interval_or_null(spread_percentile(waits, 99), &nulls[9]),
		interval_or_null(spread_percentile(runs, 50), &nulls[10]),
		interval_or_null(spread_percentile(runs, 99), &nulls[11])};

	result_add(fcinfo, values, nulls);
}

/* The arguments only spare it work: see planner/listings.c. */
SQL_FUNCTION(errand_history)
{
	TimestampTz since;
	TimestampTz until;
	Store store;
	List *names;

	store_open(&store, NULL);
	since = PG_ARGISNULL(1) ? AT_ONCE : PG_GETARG_TIMESTAMPTZ(1);
	until = PG_ARGISNULL(2) ? NEVER : PG_GETARG_TIMESTAMPTZ(2);
	result_begin(fcinfo, HISTORY_VIEW_COLUMNS);
	names = readable_queues(&store, PG_ARGISNULL(0)
										? history_queues(&store)
										: listed_names(PG_GETARG_DATUM(0)));
	if (names != NIL)
		recount_if_unknown(&store);
	foreach_ptr (const char, queue, names)
	{
		MemoryContext scratch = scratch_begin();

		CHECK_FOR_INTERRUPTS();
		foreach_ptr (const Tally, tally,
					 history_read(&store, queue, since, until))
			add_period(fcinfo, queue, tally);
		scratch_end(scratch);
	}
	store_close(&store);
	return (Datum) 0;
}

/* Needs read access.  Returns false if the jobs must be counted. */
static bool
open_depths(FunctionCallInfo fcinfo, Store *store, QueueStats *stats)
{
	const char *queue = required_text_arg(fcinfo, "queue");

	store_open(store, NULL);
	check_queue_name("queue", queue);
	access_check(store, queue, ACCESS_READ);
	return depths_read(store, queue, stats);
}

/* The columns are the first of depth_states. */
SQL_FUNCTION(errand_depths)
{
	Datum values[DEPTHS_COLUMNS];
	bool nulls[DEPTHS_COLUMNS];
	QueueStats stats = {0};
	Store store;
	bool known = open_depths(fcinfo, &store, &stats);

	store_close(&store);
	for (int i = 0; i < DEPTHS_COLUMNS; i++)
	{
		values[i] = Int64GetDatum(stats.depths[i]);
		nulls[i] = !known;
	}
	return result_row(fcinfo, DEPTHS_COLUMNS, values, nulls);
}

SQL_FUNCTION(errand_oldest_ready_at)
{
	QueueStats stats;
	Store store;
	bool known = open_depths(fcinfo, &store, &stats);
	TimestampTz oldest = known ? oldest_ready_at(&store, &stats) : NO_TIME;

	store_close(&store);
	RETURN_TIME(oldest);
}

/* A trigger: no constraint sees a DELETE or TRUNCATE by hand. */
SQL_FUNCTION(errand_jobs_removed)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("errand._jobs_removed() must be called as a trigger"));
	if (errand_preloaded)
		stats_note_external_write();
	return PointerGetDatum(NULL);
}
