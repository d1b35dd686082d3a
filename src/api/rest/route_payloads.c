/*-------------------------------------------------------------------------
 *
 * route_payloads.c
 *	  The route whose whole body is a job's payload.
 *
 * It is for senders that cannot wrap what they send: webhooks, and files piped
 * to curl.  The job's options are in the query.  They are taken from the table
 * of options, so a new one needs no edit here.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "utils/lsyscache.h"

#include "api/rest/json.h"
#include "api/rest/routes.h"

/* fields_read() has a bit for each option, so there are no more than this. */
#define MAX_OPTIONS 32

static bool
ends_with(const char *text, size_t length, const char *suffix)
{
	size_t size = strlen(suffix);

	return length >= size &&
		   pg_strncasecmp(text + length - size, suffix, size) == 0;
}

/* application/json, and such types as application/cloudevents+json. */
static bool
says_json(const char *content_type)
{
	size_t length = content_type != NULL ? strcspn(content_type, "; \t") : 0;

	return ends_with(content_type, length, "/json") ||
		   ends_with(content_type, length, "+json");
}

/* Elsewhere an empty body means {}.  Here it is more likely a failed export. */
static Jsonb *
json_payload(const Request *request)
{
	if (request->body.len == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("request body is empty, which is not JSON"),
				errhint("Send {} for a job that needs no payload."));
	return body_json(request, false);
}

static void
read_options(const Request *request, JobSpec *spec)
{
	const char *names[MAX_OPTIONS];
	const char *texts[MAX_OPTIONS];
	Oid types[MAX_OPTIONS];
	const char *name;
	Oid type;
	int count = 0;

	for (int i = 0; spec_describe_option(i, &name, &type); i++)
	{
		if (type == JSONBOID || type_is_array(type))
			continue;
		Assert(count < MAX_OPTIONS);
		names[count] = name;
		types[count++] = type;
	}

	query_read(request, names, count, texts);
	for (int i = 0; i < count; i++)
	{
		JsonbValue value = query_value(names[i], types[i], texts[i]);

		if (is_given(&value))
			spec_set_option(spec, names[i],
							field_datum(names[i], types[i], &value));
	}
}

void
route_enqueue_payload(Request *request, const char *const *args)
{
	JobSpec spec = {0};

	read_options(request, &spec);
	if (says_json(request_header(request, "Content-Type")))
		spec.payload = json_payload(request);
	else
		spec.payload = body_as_string(request);
	queue_enqueue(args[0], &spec, 1);
	reply_enqueued(request, &spec);
}
