/*
 * filters.c
 *	  The JSON paths with which subscriptions choose payloads.
 *
 * A filter is one role's, and runs in another's transaction.  So nothing that
 * is wrong with it may fail that transaction.
 */
#include "postgres.h"

#include "utils/fmgrprotos.h"
#include "utils/memutils.h"

#include "topics/filters.h"
#include "topics/subscriptions.h"
#include "util/subxact.h"

#define MAX_FILTER_LENGTH 8192

/* The server prints a variable as $"name", and quotes every string and key. */
static bool
has_variable(const char *printed)
{
	bool quoted = false;

	for (const char *c = printed; *c != '\0'; c++)
	{
		if (*c == '"')
			quoted = !quoted;
		else if (quoted && *c == '\\')
			c++;
		else if (!quoted && c[0] == '$' && c[1] == '"')
			return true;
	}
	return false;
}

void
filter_check(JsonPath *filter)
{
	const char *printed = DatumGetCString(
		DirectFunctionCall1(jsonpath_out, PointerGetDatum(filter)));

	if (strlen(printed) > MAX_FILTER_LENGTH)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("filter is %zu bytes, but at most %d are allowed",
					   strlen(printed), MAX_FILTER_LENGTH));
	if (has_variable(printed))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("filter must not use a variable"),
				errhint("Write a key of the payload as $.key, not as $key."));
}

/*
 * Whether the whole path is a condition.  Such a path always finds something,
 * its own truth value, so asking whether it does would let everything through.
 */
static bool
is_predicate(JsonPath *filter)
{
	JsonPathItem item;

	jspInit(&item, filter);
	switch (item.type)
	{
		case jpiBool:
		case jpiAnd:
		case jpiOr:
		case jpiNot:
		case jpiIsUnknown:
		case jpiEqual:
		case jpiNotEqual:
		case jpiLess:
		case jpiGreater:
		case jpiLessOrEqual:
		case jpiGreaterOrEqual:
		case jpiExists:
		case jpiStartsWith:
		case jpiLikeRegex:
			return !jspHasNext(&item);
		default:
			return false;
	}
}

/*
 * As the operators @@ and @? do, except that a time with a zone can be compared
 * with one without.  Their NULL, for a payload of another shape, is false.
 */
static bool
filter_accepts(JsonPath *filter, Jsonb *payload, Jsonb *variables)
{
	LOCAL_FCINFO(fcinfo, 4);
	Datum result;

	InitFunctionCallInfoData(*fcinfo, NULL, 4, InvalidOid, NULL, NULL);
	fcinfo->args[0] = (NullableDatum){JsonbPGetDatum(payload), false};
	fcinfo->args[1] = (NullableDatum){PointerGetDatum(filter), false};
	fcinfo->args[2] = (NullableDatum){JsonbPGetDatum(variables), false};
	fcinfo->args[3] = (NullableDatum){BoolGetDatum(true), false}; /* silent */
	result = is_predicate(filter) ? jsonb_path_match_tz(fcinfo)
								  : jsonb_path_exists_tz(fcinfo);
	return !fcinfo->isnull && DatumGetBool(result);
}

typedef struct Filtering
{
	List *subscriptions; /* each has a filter */
	int next;			 /* the first that has not been tried */
	Jsonb *payload;
	MemoryContext scratch; /* for one filter's work */
	List *accepted;
} Filtering;

static void
run_filters(void *argument)
{
	Filtering *work = argument;
	Jsonb *no_variables = JsonbValueToJsonb(&(JsonbValue){.type = jbvObject});

	for (; work->next < list_length(work->subscriptions); work->next++)
	{
		Subscription *subscription = list_nth(work->subscriptions, work->next);
		MemoryContext old = MemoryContextSwitchTo(work->scratch);
		bool accepts =
			filter_accepts(subscription->filter, work->payload, no_variables);

		MemoryContextSwitchTo(old);
		MemoryContextReset(work->scratch);
		if (accepts)
			work->accepted = lappend(work->accepted, subscription);
	}
}

/*
 * Even a silent path raises some errors, as for a bad template of datetime(),
 * or a payload that is nested too deeply for it.  So the filters run in a
 * subtransaction, and after an error the rest of them run in another.
 */
static void
run_filters_safely(Filtering *work)
{
	ErrorData *error;

	while ((error = try_in_subxact(run_filters, work)) != NULL)
	{
		const Subscription *failed;

		/* A cancel or a lack of memory says nothing about the payload. */
		if (error_is_passing(error->sqlerrcode) ||
			work->next == list_length(work->subscriptions))
			ReThrowError(error);
		failed = list_nth(work->subscriptions, work->next++);
		ereport(LOG, errcode(error->sqlerrcode),
				errmsg("errand could not apply the filter of queue \"%s\" on "
					   "topic \"%s\": %s",
					   failed->queue, failed->pattern, error->message),
				errdetail("The subscription got no copy."), errhidestmt(true));
	}
}

List *
filters_apply(List *subscriptions, Jsonb *payload)
{
	Filtering work = {.payload = payload};
	ListCell *cell;

	foreach (cell, subscriptions)
	{
		Subscription *subscription = lfirst(cell);

		if (subscription->filter == NULL)
			work.accepted = lappend(work.accepted, subscription);
		else
			work.subscriptions = lappend(work.subscriptions, subscription);
	}
	if (work.subscriptions == NIL)
		return work.accepted;

	work.scratch = AllocSetContextCreate(CurrentMemoryContext, "errand filter",
										 ALLOCSET_DEFAULT_SIZES);
	run_filters_safely(&work);
	MemoryContextDelete(work.scratch);
	return work.accepted;
}
