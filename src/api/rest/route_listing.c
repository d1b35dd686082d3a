/*-------------------------------------------------------------------------
 *
 * route_listing.c
 *	  The route that lists a queue's jobs, in order of id.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "admin/job_listing.h"
#include "api/rest/json.h"
#include "api/rest/routes.h"
#include "util/check.h"

#define DEFAULT_PAGE 100
#define MAX_PAGE 1000
#define MAX_PAGE_BYTES ((int64) 16 * 1024 * 1024)

static JobOrder
read_order(const char *text)
{
	if (text == NULL || strcmp(text, "asc") == 0)
		return ORDER_BY_ID;
	if (strcmp(text, "desc") != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("order must be \"asc\" or \"desc\", not \"%s\"",
					   excerpt(text)));
	return ORDER_BY_ID_DESC;
}

int
page_limit(const char *text)
{
	int64 limit = text != NULL ? text_to_int64("limit", text) : DEFAULT_PAGE;

	if (limit < 1 || limit > MAX_PAGE)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("limit must be 1 to %d, not %lld", MAX_PAGE,
					   (long long) limit));
	return (int) limit;
}

int64
page_room(void)
{
	return Min(reply_room(), MAX_PAGE_BYTES);
}

static void
reply_page(Request *request, const JobPage *page)
{
	StringInfo out = reply_object(request, 200);
	int64 shown = put_rows(out, "jobs", page->jobs, page_room());

	/* If large jobs filled the reply, the next page starts with the rest. */
	if (shown < page->jobs->count)
		put_id(out, "next", spi_int64(page->jobs, shown - 1, 0));
	else
		put_id(out, "next", page->more ? page->next.major : 0);
	appendStringInfoChar(out, '}');
}

void
route_list_jobs(Request *request, const char *const *args)
{
	enum
	{
		STATE,
		UNIQUE_KEY,
		GROUP_KEY,
		TENANT,
		WORKER,
		ERROR_TEXT,
		PAYLOAD,
		AFTER,
		LIMIT,
		ORDER
	};
	static const char *const names[] = {
		"state", "unique_key", "group_key", "tenant", "worker",
		"error", "payload",	   "after",		"limit",  "order"};
	const char *values[lengthof(names)];
	JobPage page = {.filter.queue = args[0]};
	JobCursor after = {0};

	query_read(request, names, lengthof(names), values);
	if (values[STATE] != NULL)
		page.filter.state = text_to_state("state", values[STATE]);
	page.filter.unique_key = values[UNIQUE_KEY];
	page.filter.tenant = values[TENANT];
	page.filter.group_key = values[GROUP_KEY];
	page.filter.worker = values[WORKER];
	page.filter.error = values[ERROR_TEXT];
	if (values[PAYLOAD] != NULL)
		page.filter.payload = text_to_jsonb("payload", values[PAYLOAD]);
	page.order = read_order(values[ORDER]);
	if (values[AFTER] != NULL)
	{
		after.major = text_to_int64("after", values[AFTER]);
		page.after = &after;
	}
	page.limit = page_limit(values[LIMIT]);

	queue_list_jobs(&page);
	reply_page(request, &page);
}
