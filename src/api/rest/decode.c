/*-------------------------------------------------------------------------
 *
 * decode.c
 *	  Reading the arguments of errand's own routes.
 *
 * PostgreSQL parses the JSON.  A pass before it bounds what that will cost,
 * and names the faults that its messages would leave obscure.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/timestamp.h"

#include "api/rest/json.h"
#include "http/settings.h"
#include "util/check.h"
#include "util/form.h"

#define MAX_DEPTH 256
#define MAX_CONTAINERS 250000
#define MAX_VALUES 1000000
#define MAX_WAIT_SECONDS 300

#define UTF8_BOM "\xEF\xBB\xBF"
#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

static void
check_limit(int64 count, int64 most, const char *what)
{
	if (count > most)
		ereport(
			ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("request has more than %lld %s", (long long) most, what));
}

/* What Python writes for a number that JSON lacks, or NULL. */
static const char *
nonfinite_number(const char *text)
{
	static const char *const words[] = {"NaN", "Infinity", "-Infinity"};

	for (size_t i = 0; i < lengthof(words); i++)
	{
		if (text[0] == words[i][0] &&
			strncmp(text, words[i], strlen(words[i])) == 0)
			return words[i];
	}
	return NULL;
}

/*
 * A report of work is worth more than its exact bytes: it may quote binary
 * output, be cut inside a character, or have been pasted between quotes.  A
 * number that is not finite becomes a string, as it does in to_jsonb().
 */
static char *
repair_json(const char *text, int *length)
{
	const char *end = text + *length;
	bool in_string = false;
	StringInfoData out;

	initStringInfo(&out);
	while (text < end)
	{
		int unit = json_escaped_unit(text);
		int size = pg_encoding_verifymbchar(PG_UTF8, text, end - text);
		bool bad = size < 0;
		const char *number = in_string ? NULL : nonfinite_number(text);

		if (number != NULL)
		{
			escape_json(&out, number);
			text += strlen(number);
			continue;
		}
		if (unit >= 0)
		{
			size = 6;
			if (is_utf16_surrogate_first(unit) &&
				is_utf16_surrogate_second(json_escaped_unit(text + 6)))
				size = 12;
			else
				bad = unit == 0 || is_utf16_surrogate_first(unit) ||
					  is_utf16_surrogate_second(unit);
		}
		else if (text[0] == '\\' && (text[1] == '\\' || text[1] == '"'))
			size = 2;
		else if (text[0] == '"')
			in_string = !in_string;

		if (bad && in_string)
			appendStringInfoString(&out, REPLACEMENT_CHARACTER);
		else if (in_string && (unsigned char) text[0] < ' ')
			appendStringInfo(&out, "\\u%04x", text[0]);
		else
			appendBinaryStringInfo(&out, text, Max(size, 1));
		text += Max(size, 1);
	}
	*length = out.len;
	return out.data;
}

static void
check_encoding(const char *text, int length, int offset)
{
	int valid = pg_encoding_verifymbstr(PG_UTF8, text, length);
	bool utf16 = length >= 2 && (text[0] == '\0' || text[1] == '\0' ||
								 (unsigned char) text[0] >= 0xFE);

	if (valid < length)
		ereport(ERROR, errcode(ERRCODE_CHARACTER_NOT_IN_REPERTOIRE),
				errmsg("request body is not valid UTF-8"),
				errdetail("The byte at offset %d is 0x%02x.", offset + valid,
						  (unsigned char) text[valid]),
				utf16 ? errhint("It looks like UTF-16.  Send it as UTF-8.")
					  : 0);
}

/* Returns the closing quote, or the end of the text. */
static const char *
skip_string(const char *text)
{
	for (;;)
	{
		text += strcspn(text, "\"\\");
		if (text[0] != '\\' || text[1] == '\0')
			return text;
		if (strncmp(text, "\\u0000", 6) == 0)
			ereport(ERROR, errcode(ERRCODE_UNTRANSLATABLE_CHARACTER),
					errmsg("request has \\u0000 in a string"),
					errdetail("PostgreSQL cannot store that character."),
					errhint("Encode binary data, for instance in base64."));
		text += 2;
	}
}

/* jsonb prints numbers in full, so "1e99999" costs as much as its digits. */
static void
check_cost(const char *text)
{
	int64 depth = 0;
	int64 containers = 0;
	int64 commas = 0;
	int64 digits = 0;

	for (const char *c = text; *c != '\0'; c++)
	{
		if (*c == '"')
		{
			c = skip_string(c + 1);
			if (*c == '\0')
				break;
		}
		else if (*c == '{' || *c == '[')
		{
			check_limit(++depth, MAX_DEPTH, "levels of JSON nesting");
			check_limit(++containers, MAX_CONTAINERS,
						"JSON objects and arrays");
		}
		else if (*c == '}' || *c == ']')
			depth--;
		else if (*c == ',')
			check_limit(++commas + 1, MAX_VALUES, "JSON values");
		else if ((*c == 'e' || *c == 'E') && c > text &&
				 isdigit((unsigned char) c[-1]))
		{
			long exponent = strtol(c + 1, NULL, 10);

			/* PostgreSQL refuses a larger one by itself. */
			if (exponent > -PG_INT16_MAX * 8L && exponent < PG_INT16_MAX * 8L)
				digits += labs(exponent);
			check_limit(digits, (int64) http_max_body_size * 1024,
						"digits once its numbers are written out");
		}
	}
}

static Jsonb *
parse_json(const char *text)
{
	check_cost(text);
	return DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(text)));
}

/* Refuses a compressed body.  Returns the offset past any byte order mark. */
static int
body_start(const Request *request)
{
	const char *coding = request_header(request, "Content-Encoding");

	if (coding != NULL && pg_strcasecmp(coding, "identity") != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("Content-Encoding \"%s\" is not supported", coding),
				errhint("Send the body uncompressed."));
	return strncmp(request->body.data, UTF8_BOM, 3) == 0 ? 3 : 0;
}

Jsonb *
body_json(const Request *request, bool repair)
{
	const char *text = request->body.data;
	int offset = body_start(request);
	int length;

	offset += (int) strspn(text + offset, " \t\r\n");
	text += offset;
	length = request->body.len - offset;
	if (length == 0)
		text = "{}";
	else if (repair)
		text = repair_json(text, &length);
	check_encoding(text, length, offset);
	return parse_json(text);
}

Jsonb *
body_as_string(const Request *request)
{
	int offset = body_start(request);
	JsonbValue string = {.type = jbvString};

	string.val.string.val = request->body.data + offset;
	string.val.string.len = request->body.len - offset;
	check_encoding(string.val.string.val, string.val.string.len, offset);
	return JsonbValueToJsonb(&string);
}

JsonbContainer *
body_object(const Request *request, bool repair)
{
	Jsonb *body = body_json(request, repair);

	if (!JB_ROOT_IS_OBJECT(body))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("request body must be a JSON object"),
			errhint(
				"Its members are the call's arguments, as in {\"payload\": [1, 2]}."));
	return &body->root;
}

static char *
join_names(const char *const *names, int count)
{
	StringInfoData list;

	initStringInfo(&list);
	for (int i = 0; i < count; i++)
		appendStringInfo(&list, "%s%s", i > 0 ? ", " : "", names[i]);
	return list.data;
}

void
query_read(const Request *request, const char *const *names, int count,
		   const char **values)
{
	ListCell *cell;

	for (int i = 0; i < count; i++)
		values[i] = NULL;
	foreach (cell, form_parse_text(request->query))
	{
		const FormField *parameter = lfirst(cell);
		int i = 0;

		while (i < count && strcmp(names[i], parameter->name.data) != 0)
			i++;
		if (i == count)
			ereport(
				ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("unknown query parameter \"%s\"",
					   excerpt(parameter->name.data)),
				count == 0
					? errhint("This route takes any arguments in a JSON body.")
					: errhint("The parameters are: %s.",
							  join_names(names, count)));
		if (values[i] != NULL)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("query parameter \"%s\" is given twice", names[i]));
		if (parameter->value.length > 0)
			values[i] = parameter->value.data;
	}
}

int64
text_to_int64(const char *name, const char *text)
{
	char *end;
	int64 value;

	errno = 0;
	value = strtoi64(text, &end, 10);
	if (errno != 0 || end == text || *end != '\0')
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must be a 64-bit integer, not \"%s\"", name,
					   excerpt(text)));
	return value;
}

static void
name_parameter(void *name)
{
	errcontext("query parameter \"%s\"", (const char *) name);
}

Jsonb *
text_to_jsonb(const char *name, const char *text)
{
	ErrorContextCallback callback = {error_context_stack, name_parameter,
									 unconstify(char *, name)};
	Jsonb *value;

	error_context_stack = &callback;
	value = parse_json(text);
	error_context_stack = callback.previous;
	return value;
}

/*
 * A "+" that is not escaped arrives as a space.  Between a time of day and
 * digits, it can only have been the sign of an offset.
 */
static void
restore_offset_sign(char *time)
{
	const char *colon = strchr(time, ':');
	char *space = colon != NULL ? strrchr(colon, ' ') : NULL;

	if (space != NULL && isdigit((unsigned char) space[1]))
		*space = '+';
}

JsonbValue
query_value(const char *name, Oid type, const char *text)
{
	JsonbValue value = {.type = jbvNull};

	if (text == NULL)
		return value;
	if (type == INT4OID || type == INT8OID)
	{
		value.type = jbvNumeric;
		value.val.numeric = int64_to_numeric(text_to_int64(name, text));
	}
	else if (type == BOOLOID && parse_bool(text, &value.val.boolean))
		value.type = jbvBool;
	else
	{
		value.type = jbvString;
		value.val.string.val = pstrdup(text);
		value.val.string.len = (int) strlen(text);
		if (type == TIMESTAMPTZOID)
			restore_offset_sign(value.val.string.val);
	}
	return value;
}

char *
optional_text(const char *name, const JsonbValue *value)
{
	return is_given(value) ? field_text(name, value) : NULL;
}

Interval *
optional_duration(const char *name, const JsonbValue *value)
{
	return is_given(value) ? field_duration(name, value) : NULL;
}

Jsonb *
optional_jsonb(JsonbValue *value)
{
	return is_given(value) ? JsonbValueToJsonb(value) : NULL;
}

const char **
optional_texts(const char *name, const JsonbValue *value, int *count)
{
	const char **texts;

	*count = 0;
	if (!is_given(value))
		return NULL;
	if (value->type != jbvBinary ||
		!JsonContainerIsArray(value->val.binary.data))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must be an array of strings", name));
	*count = JsonContainerSize(value->val.binary.data);
	texts = palloc(*count * sizeof(char *));
	for (int i = 0; i < *count; i++)
	{
		JsonbValue *element =
			getIthJsonbValueFromContainer(value->val.binary.data, i);

		if (element->type != jbvString)
			ereport(ERROR,
					errcode(is_given(element) ? ERRCODE_INVALID_PARAMETER_VALUE
											  : ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("%s[%d] must be a string", name, i));
		texts[i] = field_text(name, element);
	}
	return texts;
}

void
require_field(const char *name, const JsonbValue *value)
{
	if (!is_given(value))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("field \"%s\" is required", name));
}

TimestampTz
wait_deadline(const Request *request, const Interval *wait)
{
	if (wait == NULL)
		return AT_ONCE;
	check_duration("wait", wait);
	if (duration_usecs(wait) > MAX_WAIT_SECONDS * USECS_PER_SEC)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("wait must be at most %d seconds, not %g",
					   MAX_WAIT_SECONDS,
					   (double) duration_usecs(wait) / USECS_PER_SEC));
	return request->arrived_at + duration_usecs(wait);
}

JobState
text_to_state(const char *name, const char *text)
{
	JobState state = state_from_name(text);

	if (state == JOB_NONE)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("%s has the unknown state \"%s\"", name, excerpt(text)),
			errhint(
				"The states are scheduled, blocked, ready, running, completed, dead and cancelled."));
	return state;
}
