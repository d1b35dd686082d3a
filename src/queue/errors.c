/*
 * errors.c
 *	  A job's record of its last failures.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "queue/errors.h"
#include "queue/queue.h"
#include "util/check.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/timestamp.h"

#define MAX_ERRORS 10

static JsonbValue
json_string(const char *text, int length)
{
	return (JsonbValue){.type = jbvString,
						.val.string = {.len = length, .val = (char *) text}};
}

static void
push_member(JsonbParseState **state, const char *name, JsonbValue value)
{
	JsonbValue key = json_string(name, (int) strlen(name));

	pushJsonbValue(state, WJB_KEY, &key);
	pushJsonbValue(state, WJB_VALUE, &value);
}

static JsonbValue
receipt_holder(const Job *job)
{
	const char *worker;

	if (job->token == 0 || job->worker == 0)
		return (JsonbValue){.type = jbvNull};
	worker = TextDatumGetCString(job->worker);
	return json_string(worker, (int) strlen(worker));
}

void
errors_append(Job *job, const char *error, TimestampTz at)
{
	JsonbParseState *state = NULL;
	JsonbValue message = {.type = jbvNull};
	int utc = 0;
	char *time =
		JsonEncodeDateTime(NULL, TimestampTzGetDatum(at), TIMESTAMPTZOID, &utc);

	pushJsonbValue(&state, WJB_BEGIN_ARRAY, NULL);
	if (job->errors != 0)
	{
		JsonbContainer *earlier = &DatumGetJsonbP(job->errors)->root;
		int count = (int) JsonContainerSize(earlier);

		for (int i = Max(count - (MAX_ERRORS - 1), 0); i < count; i++)
			pushJsonbValue(&state, WJB_ELEM,
						   getIthJsonbValueFromContainer(earlier, i));
	}

	if (error)
		message = json_string(error, clipped_length(error, MAX_ERROR_LENGTH));
	pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	push_member(&state, "attempt",
				(JsonbValue){.type = jbvNumeric,
							 .val.numeric = int64_to_numeric(job->attempt)});
	push_member(&state, "at", json_string(time, (int) strlen(time)));
	push_member(&state, "error", message);
	push_member(&state, "worker", receipt_holder(job));
	pushJsonbValue(&state, WJB_END_OBJECT, NULL);
	job->errors = JsonbPGetDatum(
		JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_ARRAY, NULL)));
}
