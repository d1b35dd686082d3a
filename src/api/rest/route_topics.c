/*
 * route_topics.c
 *	  The routes that publish to topics, and that manage subscriptions.
 */
#include "postgres.h"

#include "utils/fmgrprotos.h"

#include "api/rest/json.h"
#include "api/rest/routes.h"
#include "topics/topics.h"
#include "util/check.h"
#include "util/subxact.h"

void
route_publish(Request *request, const char *const *args)
{
	JobSpec spec;
	List *copies;
	ListCell *cell;
	StringInfo out;

	spec_from_json(&spec, body_object(request, false));
	copies = topics_publish(args[0], &spec);

	out = reply_object(request, 201);
	put_raw(out, "jobs", "[");
	foreach (cell, copies)
	{
		const PublishedJob *copy = lfirst(cell);

		put_raw(out, NULL, "{");
		put_text(out, "queue", copy->queue);
		put_id(out, "id", copy->id);
		appendStringInfoChar(out, '}');
	}
	appendStringInfoString(out, "]}");
}

void
route_list_subscriptions(Request *request, const char *const *args)
{
	reply_view(request, "subscriptions",
			   "SELECT queue, topic, filter::pg_catalog.text"
			   " FROM errand.subscriptions ORDER BY queue, topic");
}

/* Replaces the text in the Datum with the path that it spells. */
static void
parse_path(void *datum)
{
	*(Datum *) datum = DirectFunctionCall1(jsonpath_in, *(Datum *) datum);
}

/* The server's code for a syntax error would pass for a fault in our SQL. */
static JsonPath *
filter_from_text(const char *text)
{
	Datum datum = CStringGetDatum(text);
	ErrorData *error = try_in_subxact(parse_path, &datum);

	if (error != NULL && error_is_passing(error->sqlerrcode))
		ReThrowError(error);
	if (error != NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("filter must be a JSON path, not \"%s\"", excerpt(text)),
				errdetail_internal("%s", error->message),
				errhint("Write, for example, $.total > 100."));
	return DatumGetJsonPathP(datum);
}

void
route_subscribe(Request *request, const char *const *args)
{
	static const char *const names[] = {"filter"};
	JsonbValue value;
	const char *filter;

	body_fields(request, names, &value);
	filter = optional_text(names[0], &value);
	topics_subscribe(args[0], args[1],
					 filter != NULL ? filter_from_text(filter) : NULL);
	reply_flag(request, "subscribed", true);
}

void
route_unsubscribe(Request *request, const char *const *args)
{
	if (!topics_unsubscribe(args[0], args[1]))
		not_found("queue \"%s\" has no subscription to \"%s\"", args[0],
				  args[1]);
	reply_flag(request, "subscribed", false);
}
