/*
 * spec.c
 *	  Jobs to enqueue, described in JSON.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "util/check.h"
#include "util/fields.h"
#include "queue/queue.h"
#include "utils/memutils.h"

enum
{
	PAYLOAD,
	PRIORITY,
	DELAY,
	RUN_AT,
	MAX_ATTEMPTS,
	UNIQUE_KEY,
	ON_CONFLICT,
	UNIQUE_FOR,
	GROUP_KEY,
	METADATA,
	NUM_FIELDS
};

static const char *const names[NUM_FIELDS] = {
	"payload",	  "priority",	 "delay",	   "run_at",	"max_attempts",
	"unique_key", "on_conflict", "unique_for", "group_key", "metadata"};

OnConflict
on_conflict_from_name(const char *name)
{
	static const char *const modes[] = {[CONFLICT_KEEP] = "keep",
										[CONFLICT_SKIP] = "skip",
										[CONFLICT_REPLACE] = "replace",
										[CONFLICT_UPDATE] = "update",
										[CONFLICT_ERROR] = "error"};

	for (size_t i = 0; i < lengthof(modes); i++)
		if (strcmp(modes[i], name) == 0)
			return (OnConflict) i;
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("on_conflict must be keep, skip, replace, update or error, "
				   "not \"%s\"",
				   excerpt(name)));
}

void
spec_from_json(JobSpec *spec, JsonbContainer *object)
{
	JsonbValue v[NUM_FIELDS];
	uint32 present = fields_read(object, names, NUM_FIELDS, v);

	memset(spec, 0, sizeof(*spec));

	/* Anywhere else null means the default, but it is a payload too. */
	if (present & (1 << PAYLOAD))
		spec->payload = JsonbValueToJsonb(&v[PAYLOAD]);
	if (v[PRIORITY].type != jbvNull)
		spec->priority = field_int64(names[PRIORITY], &v[PRIORITY]);
	if (v[DELAY].type != jbvNull)
		spec->delay = field_duration(names[DELAY], &v[DELAY]);
	spec->has_run_at = v[RUN_AT].type != jbvNull;
	if (spec->has_run_at)
		spec->run_at = field_time(names[RUN_AT], &v[RUN_AT]);
	spec->has_max_attempts = v[MAX_ATTEMPTS].type != jbvNull;
	if (spec->has_max_attempts)
		spec->max_attempts = field_int32(names[MAX_ATTEMPTS], &v[MAX_ATTEMPTS]);
	if (v[UNIQUE_KEY].type != jbvNull)
		spec->unique_key = field_text(names[UNIQUE_KEY], &v[UNIQUE_KEY]);
	if (v[ON_CONFLICT].type != jbvNull)
		spec->on_conflict = on_conflict_from_name(
			field_text(names[ON_CONFLICT], &v[ON_CONFLICT]));
	if (v[UNIQUE_FOR].type != jbvNull)
		spec->unique_for = field_duration(names[UNIQUE_FOR], &v[UNIQUE_FOR]);
	if (v[GROUP_KEY].type != jbvNull)
		spec->group_key = field_text(names[GROUP_KEY], &v[GROUP_KEY]);
	if (v[METADATA].type != jbvNull)
		spec->metadata = JsonbValueToJsonb(&v[METADATA]);
}

static void
name_element(void *index)
{
	errcontext("jobs[%d]", *(int *) index);
}

JobSpec *
specs_from_json(JsonbContainer *array, int *count)
{
	ErrorContextCallback callback = {error_context_stack, name_element, count};
	JsonbIterator *iterator;
	JsonbValue element;
	JobSpec *specs;

	if (!JsonContainerIsArray(array) || JsonContainerIsScalar(array))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("jobs must be an array of objects, not %s",
					   excerpt(JsonbToCString(NULL, array, 0))));

	specs = MemoryContextAllocHuge(
		CurrentMemoryContext, (JsonContainerSize(array) + 1) * sizeof(JobSpec));
	iterator = JsonbIteratorInit(array);
	JsonbIteratorNext(&iterator, &element, true);
	error_context_stack = &callback;
	for (*count = 0; JsonbIteratorNext(&iterator, &element, true) == WJB_ELEM;
		 (*count)++)
	{
		CHECK_FOR_INTERRUPTS();
		if (element.type == jbvNull)
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("jobs must not contain null"));
		spec_from_json(&specs[*count],
					   element.type == jbvBinary
						   ? element.val.binary.data
						   : &JsonbValueToJsonb(&element)->root);
	}
	error_context_stack = callback.previous;
	return specs;
}
