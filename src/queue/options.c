/*
 * options.c
 *	  What a producer can say about a job.
 *
 * One table lists the options.  The arguments of enqueue() and schedule(), the
 * members of a job in JSON, and the checks of their values all follow from it.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "queue/options.h"
#include "util/check.h"
#include "util/fields.h"
#include "util/trace.h"

typedef struct JobOption
{
	const char *name;
	Oid type;
	size_t member;				/* its offset in JobSpec */
	size_t given;				/* that of a bool to set with it, or 0 */
	const char *const *choices; /* for text that is stored as its index here */
} JobOption;

static const char *const conflict_modes[] = {
	[CONFLICT_KEEP] = "keep",		[CONFLICT_SKIP] = "skip",
	[CONFLICT_REPLACE] = "replace", [CONFLICT_UPDATE] = "update",
	[CONFLICT_ERROR] = "error",		NULL};

static const char *const key_lifetimes[] = {
	[UNTIL_CLAIMED] = "claimed", [UNTIL_FINISHED] = "finished", NULL};

static const char *const failure_modes[] = {
	[FAILURE_DIE] = "die", [FAILURE_RUN] = "run", NULL};

#define OPTION(option, oid) \
	.name = #option, .type = (oid), .member = offsetof(JobSpec, option)

static const JobOption job_options[] = {
	{OPTION(payload, JSONBOID)},
	{OPTION(priority, INT8OID)},
	{OPTION(delay, INTERVALOID)},
	{OPTION(run_at, TIMESTAMPTZOID), .given = offsetof(JobSpec, has_run_at)},
	{OPTION(max_attempts, INT4OID),
	 .given = offsetof(JobSpec, has_max_attempts)},
	{OPTION(unique_key, TEXTOID)},
	{OPTION(on_conflict, TEXTOID), .choices = conflict_modes},
	{OPTION(unique_for, INTERVALOID)},
	{OPTION(group_key, TEXTOID)},
	{OPTION(metadata, JSONBOID)},
	{OPTION(timeout, INTERVALOID)},
	{OPTION(unique_until, TEXTOID), .choices = key_lifetimes},
	{OPTION(tenant, TEXTOID)},
	{OPTION(after, INT8ARRAYOID)},
	{OPTION(on_failure, TEXTOID), .choices = failure_modes},

	/* Only for the entries of a batch. */
	{OPTION(name, TEXTOID)},
	{OPTION(queue, TEXTOID)},
};

#define NUM_ENTRY_OPTIONS ((int) lengthof(job_options))
#define NUM_OPTIONS (NUM_ENTRY_OPTIONS - 2)

static const char *reserved_key = NULL;
static const char *reserved_for = NULL;

static void
set_option(JobSpec *spec, const JobOption *option, Datum value)
{
	void *member = (char *) spec + option->member;

	if (option->given != 0)
		*(bool *) ((char *) spec + option->given) = true;
	switch (option->type)
	{
		case JSONBOID:
			*(Jsonb **) member = DatumGetJsonbP(value);
			break;
		case INT8OID:
		case TIMESTAMPTZOID:
			*(int64 *) member = DatumGetInt64(value);
			break;
		case INT4OID:
			*(int32 *) member = DatumGetInt32(value);
			break;
		case INTERVALOID:
			*(const Interval **) member = DatumGetIntervalP(value);
			break;
		case INT8ARRAYOID:
			*(JobIds **) member = job_ids_from_array(value);
			break;
		default:
			Assert(option->type == TEXTOID);
			if (option->choices)
				*(int *) member = choice_from_text(
					option->name, TextDatumGetCString(value), option->choices);
			else
				*(const char **) member = TextDatumGetCString(value);
	}
}

bool
spec_describe_option(int index, const char **name, Oid *type)
{
	if (index >= NUM_OPTIONS)
		return false;
	*name = job_options[index].name;
	*type = job_options[index].type;
	return true;
}

void
spec_set_option(JobSpec *spec, const char *name, Datum value)
{
	for (int i = 0; i < NUM_OPTIONS; i++)
		if (strcmp(job_options[i].name, name) == 0)
		{
			set_option(spec, &job_options[i], value);
			return;
		}
	elog(ERROR, "unrecognized job option \"%s\"", name);
}

/* Sets the options that are given.  Only an entry has a name or a queue. */
static void
read_spec(JobSpec *spec, JsonbContainer *object, bool is_entry)
{
	static const char *names[NUM_ENTRY_OPTIONS];
	JsonbValue values[NUM_ENTRY_OPTIONS];
	int count = is_entry ? NUM_ENTRY_OPTIONS : NUM_OPTIONS;
	uint32 present;

	if (names[0] == NULL)
		for (int i = 0; i < NUM_ENTRY_OPTIONS; i++)
			names[i] = job_options[i].name;
	present = fields_read(object, names, count, values);

	for (int i = 0; i < count; i++)
	{
		const JobOption *option = &job_options[i];

		if (option->member == offsetof(JobSpec, name) &&
			values[i].type == jbvNumeric)
			raise_invalid(errmsg("name must be a string, not a number"),
						  errdetail("In after, a number is the id of a job."));
		if (option->type == INT8ARRAYOID && values[i].type != jbvNull)
			spec->after = job_ids_from_json(&values[i], is_entry);

		/* Anywhere else null means the default, but it is a payload too. */
		else if (option->member == offsetof(JobSpec, payload)
					 ? (present & (1U << i)) != 0
					 : values[i].type != jbvNull)
			set_option(spec, option,
					   field_datum(option->name, option->type, &values[i]));
	}
}

void
spec_from_json(JobSpec *spec, JsonbContainer *object)
{
	*spec = (JobSpec){0};
	read_spec(spec, object, false);
}

void
spec_name_entry(void *current)
{
	const JobSpec *spec = *(const JobSpec **) current;

	if (spec != NULL && spec->ordinal > 0)
		errcontext("jobs[%d]", spec->ordinal - 1);
}

void
spec_reader_begin(SpecReader *reader, JsonbContainer *array)
{
	JsonbIterator *iterator;
	JsonbValue start;

	if (!JsonContainerIsArray(array) || JsonContainerIsScalar(array))
		raise_invalid(errmsg("jobs must be an array of objects, not %s",
							 json_excerpt(array)));
	iterator = JsonbIteratorInit(array);
	JsonbIteratorNext(&iterator, &start, true);
	*reader = (SpecReader){.iterator = *iterator,
						   .total = (int) JsonContainerSize(array)};
}

JobSpec *
spec_reader_next(SpecReader *reader, int most, int *count)
{
	JobSpec *spec = NULL;
	ErrorContextCallback callback = {error_context_stack, spec_name_entry,
									 &spec};
	int wanted = Min(most, reader->total - reader->done);

	/* It stays as it is, since we enter no element and never read the end. */
	JsonbIterator *iterator = &reader->iterator;
	JobSpec *specs = MemoryContextAllocHuge(CurrentMemoryContext,
											(wanted + 1) * sizeof(JobSpec));

	error_context_stack = &callback;
	for (*count = 0; *count < wanted; (*count)++, reader->done++)
	{
		JsonbValue element;

		spec = &specs[*count];
		*spec =
			(JobSpec){.ordinal = reader->done + 1, .parent = reader->parent};
		CHECK_FOR_INTERRUPTS();
		JsonbIteratorNext(&iterator, &element, true);
		if (element.type == jbvNull)
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("jobs must not contain null"));
		read_spec(spec,
				  element.type == jbvBinary
					  ? element.val.binary.data
					  : &JsonbValueToJsonb(&element)->root,
				  true);
		if (reader->trace != NULL)
			spec->metadata = trace_add(spec->metadata, reader->trace);
	}
	error_context_stack = callback.previous;
	return specs;
}

JobSpec *
specs_from_json(JsonbContainer *array, int *count)
{
	SpecReader reader;

	spec_reader_begin(&reader, array);
	return spec_reader_next(&reader, reader.total, count);
}

/* The check that follows from an option's type. */
static void
check_option(const JobSpec *spec, const JobOption *option)
{
	const void *member = (const char *) spec + option->member;

	if (option->given != 0 &&
		!*(const bool *) ((const char *) spec + option->given))
		return;
	switch (option->type)
	{
		case JSONBOID:
			check_size(option->name, *(Jsonb *const *) member);
			break;
		case TIMESTAMPTZOID:
			check_time(option->name, *(const TimestampTz *) member);
			break;
		case INT4OID:
			check_at_least(option->name, *(const int32 *) member, 0);
			break;
		case INTERVALOID:
			if (*(const Interval *const *) member)
				check_duration(option->name, *(const Interval *const *) member);
			break;
		case TEXTOID:
			if (option->choices == NULL && *(const char *const *) member)
				check_key(option->name, *(const char *const *) member);
			break;
		default:
			break;
	}
}

/*
 * An object with nothing but the metadata's reserved key, or NULL without it.
 */
static Jsonb *
reserved_part(Jsonb *metadata)
{
	JsonbParseState *state = NULL;
	JsonbValue key = {.type = jbvString};
	JsonbValue value;

	if (metadata == NULL || reserved_key == NULL ||
		!JB_ROOT_IS_OBJECT(metadata))
		return NULL;
	key.val.string.val = (char *) reserved_key;
	key.val.string.len = (int) strlen(reserved_key);
	if (!getKeyJsonValueFromContainer(&metadata->root, reserved_key,
									  key.val.string.len, &value))
		return NULL;
	pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	pushJsonbValue(&state, WJB_KEY, &key);
	pushJsonbValue(&state, WJB_VALUE, &value);
	return JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL));
}

static void
check_metadata(Jsonb *metadata, bool reserved_ok)
{
	if (!JB_ROOT_IS_OBJECT(metadata))
		raise_invalid(errmsg("metadata must be a JSON object, not %s",
							 json_excerpt(&metadata->root)));
	if (!reserved_ok && reserved_part(metadata))
		raise_invalid(
			errmsg("metadata must not have the key \"%s\"", reserved_key),
			errdetail("That key is reserved for %s.", reserved_for));
}

Jsonb *
metadata_replace(Jsonb *stored, Jsonb *given)
{
	Jsonb *kept = reserved_part(stored);
	Jsonb *repeated = reserved_part(given);

	/* "metadata || ..." repeats the reserved key, and should just work. */
	check_metadata(
		given, kept && repeated &&
				   compareJsonbContainers(&kept->root, &repeated->root) == 0);
	if (kept == NULL)
		return given;
	return DatumGetJsonbP(DirectFunctionCall2(
		jsonb_concat, JsonbPGetDatum(given), JsonbPGetDatum(kept)));
}

void
spec_check(const JobSpec *spec)
{
	if (spec->delay && spec->has_run_at)
		raise_invalid(errmsg("a job may have delay or run_at, but not both"));
	if (spec->unique_for && spec->unique_key == NULL)
		raise_invalid(errmsg("unique_for needs a unique_key"));
	if (spec->unique_until == UNTIL_FINISHED && spec->unique_key == NULL)
		raise_invalid(errmsg("unique_until \"finished\" needs a unique_key"));
	if (spec->unique_until == UNTIL_FINISHED && spec->unique_for)
		raise_invalid(
			errmsg("a job may have unique_for or unique_until \"finished\", "
				   "but not both"));
	if (spec->timeout)
		check_positive_duration("timeout", spec->timeout);
	if (spec->tenant && spec->group_key)
		raise_invalid(
			errmsg("a job may have tenant or group_key, but not both"),
			errhint("Groups already take turns."));
	for (int i = 0; i < NUM_OPTIONS; i++)
		check_option(spec, &job_options[i]);
	if (spec->name)
		check_key("name", spec->name);
	if (spec->metadata)
		check_metadata(spec->metadata, spec->reserved_metadata_ok);
}

void
spec_reserve_metadata_key(const char *key, const char *owner)
{
	reserved_key = key;
	reserved_for = owner;
}
