/*-------------------------------------------------------------------------
 *
 * ui_jobs.c
 *	  What the dashboard's pages of one queue and of one job poll.
 *
 * Unlike /v1, the listing has short summaries, in the order that jobs will run.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "admin/admin.h"
#include "utils/builtins.h"

#include "admin/job_context.h"
#include "admin/job_listing.h"
#include "admin/listing.h"
#include "api/dashboard/ui.h"
#include "api/rest/json.h"
#include "api/rest/routes.h"
#include "queue/lookup.h"
#include "util/check.h"

#define PAGE_JOBS 50
#define MAX_NEIGHBOURS 12

static const char *const restraint_names[] = {
	[RESTRAINT_NONE] = NULL,
	[RESTRAINT_PAUSED] = "paused",
	[RESTRAINT_FULL] = "at max_running",
	[RESTRAINT_RATE] = "rate limited",
};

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
 * count, so each comes with its SQL type.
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
		put_raw(out, info->name, "{");
		put_text(out, "type", format_type_be(info->type));
		if (null)
			put_raw(out, "value", "null");
		else
			put_datum(out, "value", info->type, value);
		appendStringInfoChar(out, '}');
	}
	appendStringInfoChar(out, '}');
}

static void
read_search(const Request *request, JobPage *page)
{
	enum
	{
		ERROR_TEXT,
		PAYLOAD,
		WORKER,
		GROUP_KEY,
		TENANT,
		AFTER,
		LIMIT
	};
	static const char *const names[] = {
		"error", "payload", "worker", "group_key", "tenant", "after", "limit"};
	const char *values[lengthof(names)];

	query_read(request, names, lengthof(names), values);
	page->filter.error = values[ERROR_TEXT];
	page->filter.worker = values[WORKER];
	page->filter.group_key = values[GROUP_KEY];
	page->filter.tenant = values[TENANT];
	if (values[PAYLOAD] != NULL)
		page->filter.payload = text_to_jsonb("payload", values[PAYLOAD]);
	if (values[AFTER] != NULL)
		page->after = read_cursor(values[AFTER]);
	page->limit = values[LIMIT] != NULL ? page_limit(values[LIMIT]) : PAGE_JOBS;
}

/* Whether a queue exists, and its settings. */
void
route_ui_queue(Request *request, const char *const *args)
{
	const Settings *settings;
	StringInfo out;

	check_queue_name("queue", args[0]);
	settings = queue_get_settings(args[0]);
	out = reply_object(request, 200);
	put_bool(out, "exists",
			 queue_names_among(list_make1(pstrdup(args[0]))) != NIL);
	put_settings(out, settings);
	appendStringInfoChar(out, '}');
}

/* A page of a queue's jobs in one state, or with "all" the newest first. */
void
route_ui_jobs(Request *request, const char *const *args)
{
	JobPage page = {
		.filter.queue = args[0],
		.order = ORDER_BY_ID_DESC,
		.summaries = true,
	};
	StringInfo out;

	if (strcmp(args[1], "all") != 0)
	{
		page.filter.state = text_to_state("state", args[1]);
		page.order = ORDER_OF_STATE;
	}
	read_search(request, &page);
	queue_list_jobs(&page);

	out = reply_object(request, 200);
	put_text(out, "next", page.more ? cursor_text(page.next) : NULL);
	put_rows(out, "jobs", page.jobs, PG_INT64_MAX);
	appendStringInfoChar(out, '}');
}

static void
put_neighbours(StringInfo out, const char *name, const Neighbours *neighbours)
{
	put_raw(out, name, "{");
	put_bool(out, "more", neighbours->more);
	put_rows(out, "jobs", neighbours->jobs, PG_INT64_MAX);
	appendStringInfoChar(out, '}');
}

/* A job's row of errand.jobs, and what is around it. */
void
route_ui_job(Request *request, const char *const *args)
{
	int64 id = text_to_int64("id", args[0]);
	const Job *job = queue_read_job(id);
	const SpiRows *row = job != NULL ? queue_read_job_row(id) : NULL;
	const JobContext *context;
	StringInfo out;

	if (row == NULL)
		not_found("job %lld does not exist, or is no longer kept",
				  (long long) id);
	context = queue_job_context(job, MAX_NEIGHBOURS);

	out = reply_object(request, 200);
	put_columns(out, row, 0);
	put_neighbours(out, "prerequisites", &context->prerequisites);
	put_neighbours(out, "dependents", &context->dependents);
	put_id(out, "awaited", context->awaited);
	put_jsonb(out, "suspension", context->suspension);
	put_time(out, "wake_at", context->wake_at);
	put_id(out, "group_leader", context->group_leader);
	put_text(out, "tenant_restraint",
			 restraint_names[context->tenant_restraint]);
	put_bool(out, "lease_renewed", context->lease_renewed);
	put_settings(out, queue_get_settings(job->queue));
	appendStringInfoChar(out, '}');
}
