/*
 * topics.c
 *	  The SQL functions for topics.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "api/sql/args.h"
#include "topics/topics.h"

PG_FUNCTION_INFO_V1(errand_subscribe);
PG_FUNCTION_INFO_V1(errand_unsubscribe);
PG_FUNCTION_INFO_V1(errand_publish);

Datum
errand_subscribe(PG_FUNCTION_ARGS)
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

Datum
errand_unsubscribe(PG_FUNCTION_ARGS)
{
	const char *queue = required_text_arg(fcinfo, "queue");

	PG_RETURN_BOOL(
		topics_unsubscribe(queue, required_text_arg(fcinfo, "topic")));
}

Datum
errand_publish(PG_FUNCTION_ARGS)
{
	const char *topic = required_text_arg(fcinfo, "topic");
	JobSpec spec = job_spec_args(fcinfo);
	List *copies;
	ListCell *cell;

	result_begin(fcinfo, 2);
	copies = topics_publish(topic, &spec);
	foreach (cell, copies)
	{
		const PublishedJob *copy = lfirst(cell);
		Datum values[] = {CStringGetTextDatum(copy->queue),
						  Int64GetDatum(copy->id)};
		bool nulls[] = {false, copy->id == 0};

		result_add(fcinfo, values, nulls);
	}
	return (Datum) 0;
}
