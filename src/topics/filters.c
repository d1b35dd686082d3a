/*
 * filters.c
 *	  The JSON paths with which subscriptions choose payloads.
 *
 * A filter is one role's, and runs in another's transaction.  So nothing that
 * is wrong with it may fail that transaction, or make it slow.  A filter that
 * is too costly to run lets the copy through, since a consumer can discard a
 * job but could not recover one.
 */
#include "postgres.h"

#include "utils/datum.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "compat.h"
#include "topics/filter_cost.h"
#include "topics/filter_text.h"
#include "topics/filters.h"
#include "topics/subscriptions.h"
#include "util/subxact.h"

#define MAX_FILTER_LENGTH 8192

static JsonPath *
parse(const char *text)
{
	return DatumGetJsonPathP(
		DirectFunctionCall1(jsonpath_in, CStringGetDatum(text)));
}

char *
filter_check(JsonPath *filter)
{
	char *text = filter_to_text(filter);

	if (strlen(text) > MAX_FILTER_LENGTH)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("filter is %zu bytes, but at most %d are allowed",
					   strlen(text), MAX_FILTER_LENGTH));
	if (!datumIsEqual(PointerGetDatum(parse(text)), PointerGetDatum(filter),
					  false, -1))
		elog(ERROR, "filter %s would not survive a dump", text);
	filter_check_cost(filter);
	return text;
}

static void
parse_and_check(void *argument)
{
	StoredFilter *filter = argument;

	filter->path = parse(filter->text);
	filter_check_cost(filter->path);
}

StoredFilter
filter_read(const char *text)
{
	StoredFilter filter = {.text = text};
	ErrorData *error = try_in_subxact(parse_and_check, &filter);

	if (error != NULL && error_is_passing(error->sqlerrcode))
		ReThrowError(error);
	filter.flaw = error != NULL ? error->message : NULL;
	return filter;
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
	return item_is_condition(&item) && !jspHasNext(&item);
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

static bool
wants_copy(const Subscription *subscription, Jsonb *payload, Jsonb *variables)
{
	if (filter_is_affordable(subscription->filter, payload))
		return filter_accepts(subscription->filter, payload, variables);
	ereport(LOG, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("errand skipped the filter of queue \"%s\" on topic \"%s\", "
				   "which is too costly for this payload",
				   subscription->queue, subscription->pattern),
			errdetail("The subscription got a copy."), errhidestmt(true));
	return true;
}

/* Takes a Filtering.  After an error, "next" is the filter that raised it. */
static void
run_filters(void *argument)
{
	Filtering *work = argument;
	int level = NewGUCNestLevel();
	Jsonb *no_variables = JsonbValueToJsonb(&(JsonbValue){.type = jbvObject});

	/* What a filter means must not depend on who publishes. */
	(void) set_config_option("TimeZone", "UTC", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	for (; work->next < list_length(work->subscriptions); work->next++)
	{
		Subscription *subscription = list_nth(work->subscriptions, work->next);
		MemoryContext old = MemoryContextSwitchTo(work->scratch);
		bool accepts = wants_copy(subscription, work->payload, no_variables);

		MemoryContextSwitchTo(old);
		MemoryContextReset(work->scratch);
		if (accepts)
			work->accepted = lappend(work->accepted, subscription);
	}
	AtEOXact_GUC(true, level);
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

	foreach_ptr (Subscription, subscription, subscriptions)
	{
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
