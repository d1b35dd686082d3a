/*-------------------------------------------------------------------------
 *
 * ui_data.c
 *	  What the dashboard polls.  It is not part of the public interface.
 *
 * /v1/queues counts every job, and lists them by id.  These routes cost the
 * same whatever the backlog, and list jobs in the order that they will run.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "api/rest/json.h"
#include "api/rest/monitor.h"
#include "policy/access.h"
#include "util/check.h"
#include "store/spi.h"

#define PAGE_JOBS 50

/* Cancelled jobs share an index with completed ones, so may lie far apart. */
#define PAGE_ENTRIES 20000

/* How the jobs of a state are listed: in the order of its index. */
typedef struct Listing
{
	JobState state;
	const char *table;
	const char *filter;
	const char *major;
	Oid major_type;
	const char *minor;
	bool backward;
} Listing;

static const Listing listings[] = {
	{JOB_SCHEDULED, "_waiting", "= 's'", "run_at", TIMESTAMPTZOID, "id", false},
	{JOB_BLOCKED, "_waiting", "= 'b'", "group_hash", INT8OID, "turn", false},
	{JOB_READY, "_active", "= 'r'", "priority", INT8OID, "turn", false},
	{JOB_RUNNING, "_active", "= 'n'", "lease_until", TIMESTAMPTZOID, "id",
	 false},
	{JOB_DEAD, "_finished", "= 'd'", "finished_at", TIMESTAMPTZOID, "id", true},
	{JOB_COMPLETED, "_finished", "<> 'd'", "finished_at", TIMESTAMPTZOID, "id",
	 true},
	{JOB_CANCELLED, "_finished", "<> 'd'", "finished_at", TIMESTAMPTZOID, "id",
	 true}};

/* A large payload is in another table, and is left there. */
#define SUMMARIES_SQL \
	"SELECT id, priority, coalesce(attempt, 0) AS attempt, run_at," \
	"  lease_until, finished_at, left(worker, 200) AS worker, group_key," \
	"  left(payload::text, 200) AS payload," \
	"  left(errors -> -1 ->> 'error', 200) AS last_error," \
	"  CASE WHEN pg_column_size(progress) < 500" \
	"    THEN left(progress::text, 200) END AS progress " \
	"FROM errand.%s WHERE id = ANY ($1) ORDER BY array_position($1, id)"

static void
put_seconds(StringInfo out, const char *name, double seconds)
{
	put_raw(out, name, psprintf("%.6f", seconds));
}

static void
put_histogram(StringInfo out, const char *name, const Histogram *histogram)
{
	int64 count = 0;

	for (int i = 0; i < NUM_BUCKETS; i++)
		count += histogram->buckets[i];
	put_raw(out, name, "{");
	put_int(out, "count", count);
	put_seconds(out, "sum", histogram->usecs / USECS_PER_SEC);
	appendStringInfoChar(out, '}');
}

static void
put_queue(StringInfo out, const QueueMetrics *queue, bool depths_known)
{
	const QueueStats *tally = &queue->tally;

	put_raw(out, NULL, "{");
	put_text(out, "queue", tally->queue);
	put_bool(out, "paused", queue->paused);
	put_int(out, "waiters", queue->waiters);
	put_seconds(out, "oldest_ready_age", queue->oldest_ready_age);
	put_text(out, "stall_reason", queue_stall_reason(tally->queue));
	for (int i = 0; depths_known && i < NUM_DEPTHS; i++)
		put_int(out, state_name(depth_states[i]), tally->depths[i]);
	if (queue->has_counters)
	{
		for (int i = 0; i < NUM_STATS_EVENTS; i++)
			put_int(out, psprintf("%s_total", event_names[i]),
					tally->counters.events[i]);
		put_histogram(out, "wait", &tally->counters.wait);
	}
	appendStringInfoChar(out, '}');
}

void
route_ui_overview(Request *request, const char *const *args)
{
	Metrics *metrics = require_metrics();
	StringInfo out = reply_object(request, 200);
	ListCell *cell;

	put_time(out, "now", GetCurrentTimestamp());
	put_text(out, "database", errand_http_database);
	put_text(out, "role", GetUserNameFromId(GetUserId(), false));
	put_bool(out, "depths_known", metrics->depths_known);
	put_bool(out, "crowded", metrics->crowded);
	put_bool(out, "scheduler_running", metrics->scheduler_running);
	put_seconds(out, "oldest_snapshot_age", metrics->snapshot_seconds);
	put_histogram(out, "lateness", &metrics->lateness);
	put_raw(out, "queues", "[");
	foreach (cell, metrics->queues)
		put_queue(out, lfirst(cell), metrics->depths_known);
	appendStringInfoString(out, "]}");
}

static const Listing *
find_listing(JobState state)
{
	const Listing *listing = listings;

	while (listing->state != state)
		listing++;
	return listing;
}

/* A page's cursor is "MAJOR,MINOR" of the last entry before it. */
static Portal
open_listing(const Listing *listing, Datum queue, const char *after)
{
	Oid types[] = {TEXTOID, listing->major_type, INT8OID};
	Datum values[] = {queue, 0, 0};
	const char *direction = listing->backward ? "DESC" : "";
	const char *start = "true";

	if (after != NULL)
	{
		int major = (int) strcspn(after, ",");

		values[1] =
			Int64GetDatum(text_to_int64("after", pnstrdup(after, major)));
		values[2] = Int64GetDatum(
			text_to_int64("after", after + major + (after[major] != '\0')));
		start = psprintf("(%s, %s) %c ($2, $3)", listing->major, listing->minor,
						 listing->backward ? '<' : '>');
	}

	/* Stale statistics must not make it sort a whole queue. */
	set_config_option("enable_sort", "off", PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	set_config_option("jit", "off", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
					  true, 0, false);
	return SPI_cursor_open_with_args(
		NULL,
		psprintf("SELECT id, state, %s, %s FROM errand.%s"
				 " WHERE queue = $1 AND state %s AND %s ORDER BY 3 %s, 4 %s",
				 listing->major, listing->minor, listing->table,
				 listing->filter, start, direction, direction),
		lengthof(types), types, values, NULL, true,
		CURSOR_OPT_FAST_PLAN | CURSOR_OPT_NO_SCROLL);
}

static void
put_page(StringInfo out, const Listing *listing, Portal portal)
{
	Datum ids[PAGE_JOBS];
	Datum entry[4] = {0};
	bool nulls[4];
	Oid type = INT8ARRAYOID;
	Datum array;
	int count = 0;
	bool more;

	for (int seen = 0;; seen++)
	{
		SPI_cursor_fetch(portal, true, 1);
		more = SPI_processed > 0;
		if (!more || count == PAGE_JOBS || seen == PAGE_ENTRIES)
			break;
		heap_deform_tuple(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, entry,
						  nulls);
		if (DatumGetChar(entry[1]) == (char) listing->state)
			ids[count++] = entry[0];
		SPI_freetuptable(SPI_tuptable);
	}
	SPI_cursor_close(portal);

	put_text(out, "next",
			 more ? psprintf(INT64_FORMAT "," INT64_FORMAT,
							 DatumGetInt64(entry[2]), DatumGetInt64(entry[3]))
				  : NULL);
	array = PointerGetDatum(construct_array(ids, count, INT8OID, sizeof(int64),
											FLOAT8PASSBYVAL, TYPALIGN_DOUBLE));
	put_rows(out, "jobs",
			 spi_run(psprintf(SUMMARIES_SQL, listing->table), 1, &type, &array,
					 NULL),
			 PG_INT64_MAX);
}

/* A queue's settings, and a page of its jobs in one state. */
void
route_ui_queue(Request *request, const char *const *args)
{
	static const char *const parameters[] = {"after"};
	const Listing *listing = find_listing(text_to_state("state", args[1]));
	Datum queue = CStringGetTextDatum(args[0]);
	Oid type = TEXTOID;
	const char *after;
	SpiSession session;
	StringInfo out;

	query_read(request, parameters, lengthof(parameters), &after);
	check_queue_name("queue", args[0]);
	access_require(args[0], ACCESS_READ);

	out = reply_object(request, 200);
	spi_begin(&session, NULL);
	spi_run("SELECT * FROM errand._settings($1)", 1, &type, &queue, NULL);
	put_raw(out, "settings", "{");
	put_columns(out, 0);
	appendStringInfoChar(out, '}');
	put_page(out, listing, open_listing(listing, queue, after));
	spi_end(&session);
	appendStringInfoChar(out, '}');
}
