/*
 * topics.c
 *	  The SQL functions for topics.
 */
#include "postgres.h"

#include "parser/parse_func.h"
#include "utils/builtins.h"

#include "api/sql/args.h"
#include "compat.h"
#include "topics/filter_text.h"
#include "topics/filters.h"
#include "topics/topics.h"

SQL_FUNCTION(errand_subscribe)
{
	const char *queue = required_text_arg(fcinfo, "queue");
	const char *pattern = required_text_arg(fcinfo, "topic");
	Datum filter;

	topics_subscribe(queue, pattern,
					 optional_arg(fcinfo, "filter", &filter)
						 ? DatumGetJsonPathP(filter)
						 : NULL);
	PG_RETURN_VOID();
}

SQL_FUNCTION(errand_unsubscribe)
{
	const char *queue = required_text_arg(fcinfo, "queue");

	PG_RETURN_BOOL(
		topics_unsubscribe(queue, required_text_arg(fcinfo, "topic")));
}

static Datum
publish(FunctionCallInfo fcinfo, const PublishPart *part)
{
	const char *topic = required_text_arg(fcinfo, "topic");
	JobSpec spec = job_spec_args(fcinfo);
	List *copies;

	spec.payload = jsonb_arg(fcinfo, "payload");
	result_begin(fcinfo, 2);
	copies = topics_publish(topic, &spec, part);
	foreach_ptr (const PublishedJob, copy, copies)
	{
		Datum values[] = {CStringGetTextDatum(copy->queue),
						  Int64GetDatum(copy->id)};
		bool nulls[] = {false, copy->id == 0};

		result_add(fcinfo, values, nulls);
	}
	return (Datum) 0;
}

SQL_FUNCTION(errand_publish)
{
	return publish(fcinfo, NULL);
}

/* It is open to all, so it must not be a way around a REVOKE on publish. */
SQL_FUNCTION(errand_publish_part)
{
	Oid whole =
		LookupFuncName(list_make2(makeString("errand"), makeString("publish")),
					   -1, NULL, false);

	if (!DatumGetBool(DirectFunctionCall2(has_function_privilege_id,
										  ObjectIdGetDatum(whole),
										  CStringGetTextDatum("EXECUTE"))))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FUNCTION, "publish");
	return publish(fcinfo, &(PublishPart){0});
}

SQL_FUNCTION(errand_subscription_problem)
{
	RETURN_TEXT(topics_problem(required_text_arg(fcinfo, "queue"),
							   required_text_arg(fcinfo, "topic")));
}

SQL_FUNCTION(errand_filter_text)
{
	return CStringGetTextDatum(filter_to_text(PG_GETARG_JSONPATH_P(0)));
}

SQL_FUNCTION(errand_filter_path)
{
	JsonPath *path = filter_read(TextDatumGetCString(PG_GETARG_DATUM(0))).path;

	fcinfo->isnull = path == NULL;
	return PointerGetDatum(path);
}

SQL_FUNCTION(errand_filter_flaw)
{
	RETURN_TEXT(filter_read(TextDatumGetCString(PG_GETARG_DATUM(0))).flaw);
}
