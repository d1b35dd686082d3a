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

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "api/rest/json.h"
#include "api/dashboard/ui.h"
#include "api/rest/routes.h"
#include "queue/job_listing.h"

#define PAGE_JOBS 50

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
	const QueueStats *stats = &queue->stats;

	put_raw(out, NULL, "{");
	put_text(out, "queue", stats->queue);
	put_bool(out, "paused", queue->paused);
	put_int(out, "waiters", queue->waiters);
	put_seconds(out, "oldest_ready_age", queue->oldest_ready_age);
	put_text(out, "stall_reason", queue_stall_reason(stats->queue));
	for (int i = 0; depths_known && i < NUM_DEPTHS; i++)
		put_int(out, state_name(depth_states[i]), stats->depths[i]);
	if (queue->has_counters)
	{
		for (int i = 0; i < NUM_STATS_EVENTS; i++)
			put_int(out, psprintf("%s_total", event_names[i]),
					stats->counters.events[i]);
		put_histogram(out, "wait", &stats->counters.wait);
	}
	appendStringInfoChar(out, '}');
}

void
route_ui_overview(Request *request, const char *const *args)
{
	Metrics *metrics = readable_metrics();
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

/* In the address and the reply, a cursor is the text "MAJOR,MINOR". */
static JobCursor *
read_cursor(const char *text)
{
	JobCursor *cursor = palloc(sizeof(JobCursor));
	size_t comma = strcspn(text, ",");

	cursor->major = text_to_int64("after", pnstrdup(text, comma));
	cursor->minor =
		text_to_int64("after", text + comma + (text[comma] != '\0'));
	return cursor;
}

static char *
cursor_text(JobCursor cursor)
{
	return psprintf(INT64_FORMAT "," INT64_FORMAT, cursor.major, cursor.minor);
}

/*
 * The settings that configure_queue() takes.  JSON cannot tell seconds from a
 * count, so "durations" names those that the page should show as a time.
 */
static void
put_settings(StringInfo out, const Settings *settings)
{
	put_raw(out, "settings", "{");
	for (int setting = FIRST_SETTING; setting < NUM_SETTINGS; setting++)
	{
		const SettingInfo *info = &setting_info[setting];
		bool null;
		Datum value = setting_datum(settings, setting, &null);

		if (info->flags & SETTING_NO_ARGUMENT)
			continue;
		if (null)
			put_raw(out, info->name, "null");
		else
			put_datum(out, info->name, info->type, value);
	}
	appendStringInfoChar(out, '}');

	put_raw(out, "durations", "[");
	for (int setting = FIRST_SETTING; setting < NUM_SETTINGS; setting++)
	{
		if (setting_info[setting].type == INTERVALOID)
			put_text(out, NULL, setting_info[setting].name);
	}
	appendStringInfoChar(out, ']');
}

/* A queue's settings, and a page of its jobs in one state. */
void
route_ui_queue(Request *request, const char *const *args)
{
	static const char *const parameters[] = {"after"};
	JobPage page = {
		.filter = {.queue = args[0], .state = text_to_state("state", args[1])},
		.order = ORDER_OF_STATE,
		.limit = PAGE_JOBS,
		.summaries = true,
	};
	const char *after;
	StringInfo out;

	query_read(request, parameters, lengthof(parameters), &after);
	if (after != NULL)
		page.after = read_cursor(after);
	queue_list_jobs(&page);

	out = reply_object(request, 200);
	put_settings(out, queue_get_settings(args[0]));
	put_text(out, "next", page.more ? cursor_text(page.next) : NULL);
	put_rows(out, "jobs", page.jobs, PG_INT64_MAX);
	appendStringInfoChar(out, '}');
}
