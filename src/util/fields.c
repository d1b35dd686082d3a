/*
 * fields.c
 *	  Arguments that arrive as members of a JSON object.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type_d.h"
#include "util/check.h"
#include "util/fields.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#define DIGITS "0123456789"

static void
refuse(const char *name, const JsonbValue *value, const char *allowed)
{
	Jsonb *json = JsonbValueToJsonb((JsonbValue *) value);

	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("%s must be %s, not %s", name, allowed,
				   excerpt(JsonbToCString(NULL, &json->root, 0))));
}

static void
refuse_unknown(const JsonbValue *key, const char *const *names, int count)
{
	StringInfoData known;

	initStringInfo(&known);
	for (int i = 0; i < count; i++)
		appendStringInfo(&known, "%s%s", i > 0 ? ", " : "", names[i]);
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("unknown field \"%s\"", excerpt(field_text("field", key))),
			count > 0 ? errhint("The fields are: %s.", known.data)
					  : errhint("This takes no fields."));
}

uint32
fields_read(JsonbContainer *object, const char *const *names, int count,
			JsonbValue *values)
{
	JsonbIterator *iterator = JsonbIteratorInit(object);
	uint32 present = 0;
	JsonbValue key;

	if (JsonbIteratorNext(&iterator, &key, true) != WJB_BEGIN_OBJECT)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("expected a JSON object, not %s",
					   excerpt(JsonbToCString(NULL, object, 0))));

	for (int i = 0; i < count; i++)
		values[i].type = jbvNull;
	while (JsonbIteratorNext(&iterator, &key, true) == WJB_KEY)
	{
		size_t length = key.val.string.len;
		int i = 0;

		while (i < count && (strlen(names[i]) != length ||
							 memcmp(names[i], key.val.string.val, length) != 0))
			i++;
		if (i == count)
			refuse_unknown(&key, names, count);
		else
		{
			JsonbIteratorNext(&iterator, &values[i], true);
			present |= 1U << i;
		}
	}
	return present;
}

static int64
field_integer(const char *name, const JsonbValue *value, int64 least,
			  int64 most)
{
	if (value->type == jbvNumeric)
	{
		char *digits = numeric_normalize(value->val.numeric);
		char *end;
		int64 result;

		errno = 0;
		result = strtoi64(digits, &end, 10);
		if (errno == 0 && *end == '\0' && result >= least && result <= most)
			return result;
	}
	refuse(name, value,
		   psprintf("an integer from %lld to %lld", (long long) least,
					(long long) most));
	return 0;
}

int64
field_int64(const char *name, const JsonbValue *value)
{
	return field_integer(name, value, PG_INT64_MIN, PG_INT64_MAX);
}

int32
field_int32(const char *name, const JsonbValue *value)
{
	return (int32) field_integer(name, value, PG_INT32_MIN, PG_INT32_MAX);
}

bool
field_bool(const char *name, const JsonbValue *value)
{
	if (value->type != jbvBool)
		refuse(name, value, "true or false");
	return value->val.boolean;
}

char *
field_text(const char *name, const JsonbValue *value)
{
	if (value->type != jbvString)
		refuse(name, value, "a string");
	return pnstrdup(value->val.string.val, value->val.string.len);
}

/* Runs a type's input function, and puts its complaint in our words. */
static Datum
parse_text(PGFunction input, const char *name, const JsonbValue *value,
		   const char *allowed)
{
	MemoryContext context = CurrentMemoryContext;
	char *text = field_text(name, value);
	volatile Datum result = 0;

	PG_TRY();
	{
		result = DirectFunctionCall3(input, CStringGetDatum(text),
									 ObjectIdGetDatum(InvalidOid),
									 Int32GetDatum(-1));
	}
	PG_CATCH();
	{
		if (ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_DATA_EXCEPTION)
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		FlushErrorState();
		refuse(name, value, allowed);
	}
	PG_END_TRY();
	return result;
}

Interval *
field_duration(const char *name, const JsonbValue *value)
{
	const char *allowed = "a number of seconds or an interval such as \"20s\"";
	Interval *duration;
	double usecs;

	if (value->type == jbvString)
		return DatumGetIntervalP(parse_text(interval_in, name, value, allowed));
	if (value->type != jbvNumeric)
		refuse(name, value, allowed);

	usecs = rint(USECS_PER_SEC * DatumGetFloat8(DirectFunctionCall1(
									 numeric_float8_no_overflow,
									 NumericGetDatum(value->val.numeric))));
	if (!FLOAT8_FITS_IN_INT64(usecs))
		refuse(name, value, "under 146,000 years");
	duration = palloc0(sizeof(Interval));
	duration->time = (int64) usecs;
	return duration;
}

/* Returns what follows the pattern, in which 0 stands for any digit. */
static const char *
skip_pattern(const char *text, const char *pattern)
{
	for (; text && *pattern; text++, pattern++)
		if (*pattern == '0' ? !isdigit((unsigned char) *text)
							: *text != *pattern)
			return NULL;
	return text;
}

/* timestamptz_in() would take far more, and guess at a missing offset. */
static bool
is_rfc3339(const char *text)
{
	text = skip_pattern(text, "0000-00-00");
	if (text == NULL || *text == '\0' || !strchr("Tt ", *text))
		return false;
	text = skip_pattern(text + 1, "00:00:00");
	if (text == NULL)
		return false;
	if (skip_pattern(text, ".0"))
		text += 1 + strspn(text + 1, DIGITS);
	if (*text == 'Z' || *text == 'z')
		return text[1] == '\0';
	if (*text != '+' && *text != '-')
		return false;

	/* PostgreSQL itself leaves out an offset's minutes when they are zero. */
	text = skip_pattern(text + 1, "00");
	return text && strspn(text, ":" DIGITS) == strlen(text);
}

TimestampTz
field_time(const char *name, const JsonbValue *value)
{
	const char *allowed = "an RFC 3339 time with an offset, such as "
						  "\"2031-05-01T09:00:00Z\"";

	if (value->type != jbvString || !is_rfc3339(field_text(name, value)))
		refuse(name, value, allowed);
	return DatumGetTimestampTz(
		parse_text(timestamptz_in, name, value, allowed));
}

Datum
field_datum(const char *name, Oid type, const JsonbValue *value)
{
	switch (type)
	{
		case BOOLOID:
			return BoolGetDatum(field_bool(name, value));
		case INT4OID:
			return Int32GetDatum(field_int32(name, value));
		case INT8OID:
			return Int64GetDatum(field_int64(name, value));
		case INTERVALOID:
			return IntervalPGetDatum(field_duration(name, value));
		case JSONBOID:
			return JsonbPGetDatum(JsonbValueToJsonb((JsonbValue *) value));
		case TEXTOID:
			return CStringGetTextDatum(field_text(name, value));
		case TIMESTAMPTZOID:
			return TimestampTzGetDatum(field_time(name, value));
		default:
			elog(ERROR, "field \"%s\" has the unsupported type %u", name, type);
	}
}

int
choice_from_text(const char *name, const char *text, const char *const *choices)
{
	StringInfoData list;

	for (int i = 0; choices[i]; i++)
		if (strcmp(choices[i], text) == 0)
			return i;

	initStringInfo(&list);
	for (int i = 0; choices[i]; i++)
		appendStringInfo(&list, "%s%s",
						 i == 0			  ? ""
						 : choices[i + 1] ? ", "
										  : " or ",
						 choices[i]);
	ereport(
		ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		errmsg("%s must be %s, not \"%s\"", name, list.data, excerpt(text)));
}
