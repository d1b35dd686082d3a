/*
 * parse.c
 *	  The grammar of cron specs.
 *
 *	  spec  = [second] minute hour day month weekday | "@" name | "@every"
 *length field = item {"," item} item  = ("*" | "?" | value ["-" value]) ["/"
 *step] | "L" | "$"
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "parser/scansup.h"
#include "utils/datetime.h"
#include "utils/timestamp.h"

#include "cron/cron.h"

/* Leaves room to list every value of every field. */
#define MAX_SPEC_BYTES 1024

#define MAX_PERIOD_DAYS 36500
#define DAYS_IN_WEEK 7
#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

typedef struct FieldRules
{
	const char *name;
	int min;
	int max;				  /* where "*" ends */
	const char *const *names; /* of the values from min on, or NULL */
	const char *allowed;
} FieldRules;

static const char *const month_names[] = {
	"january", "february", "march",		"april",   "may",	   "june",
	"july",	   "august",   "september", "october", "november", "december"};

static const char *const weekday_names[] = {"sunday",	 "monday",	 "tuesday",
											"wednesday", "thursday", "friday",
											"saturday"};

static const FieldRules field_rules[CRON_FIELDS] = {
	[CRON_SECOND] = {"second", 0, 59, NULL, "0 to 59"},
	[CRON_MINUTE] = {"minute", 0, 59, NULL, "0 to 59"},
	[CRON_HOUR] = {"hour", 0, 23, NULL, "0 to 23"},
	[CRON_DAY] = {"day of month", 1, 31, NULL,
				  "1 to 31, or L for the last day"},
	[CRON_MONTH] = {"month", 1, 12, month_names, "1 to 12, or JAN to DEC"},
	[CRON_WEEKDAY] = {"day of week", 0, 6, weekday_names,
					  "0 to 7, or SUN to SAT"},
};

static const struct
{
	const char *name;
	const char *fields;
} shorthands[] = {
	{"@yearly", "0 0 1 1 *"},  {"@annually", "0 0 1 1 *"},
	{"@monthly", "0 0 1 * *"}, {"@weekly", "0 0 * * 0"},
	{"@daily", "0 0 * * *"},   {"@midnight", "0 0 * * *"},
	{"@hourly", "0 * * * *"},  {"@minutely", "* * * * *"},
};

/* A position in one field of a spec. */
typedef struct FieldReader
{
	CronField field;
	const FieldRules *rules;
	const char *text; /* the whole field */
	const char *next;
} FieldReader;

/* Raises for the field being read; the arguments format the cause. */
#define field_error(reader, ...) \
	ereport( \
		ERROR, \
		(errcode(ERRCODE_INVALID_PARAMETER_VALUE), \
		 errmsg("invalid %s field \"%s\" in cron spec: %s", \
				(reader)->rules->name, (reader)->text, psprintf(__VA_ARGS__)), \
		 errhint( \
			 "The %s field takes %s; also \"*\", lists, ranges and steps, without spaces.", \
			 (reader)->rules->name, (reader)->rules->allowed)))

/* Raises for the spec as a whole. */
#define spec_error(spec, hint, ...) \
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), \
					errmsg("invalid cron spec \"%s\": %s", (spec), \
						   psprintf(__VA_ARGS__)), \
					errhint("%s", (hint))))

/* The length of the white space character that "text" starts with, or 0. */
static size_t
space_length(const char *text)
{
	/* What web pages and editors add: no-break and zero-width spaces, a BOM. */
	static const char *const pasted[] = {"\xC2\xA0", "\xE2\x80\xAF",
										 "\xE2\x80\x8B", "\xEF\xBB\xBF"};

	if (scanner_isspace(*text) || *text == '\v')
		return 1;
	if (GetDatabaseEncoding() != PG_UTF8)
		return 0;
	for (size_t i = 0; i < lengthof(pasted); i++)
	{
		if (strncmp(text, pasted[i], strlen(pasted[i])) == 0)
			return strlen(pasted[i]);
	}
	return 0;
}

/* A copy of "spec" with one space between words and none around them. */
static char *
squeeze_spaces(const char *spec)
{
	StringInfoData words;
	bool after_space = false;

	initStringInfo(&words);
	while (*spec != '\0')
	{
		size_t space = space_length(spec);

		if (space > 0)
			spec += space;
		else
		{
			if (after_space && words.len > 0)
				appendStringInfoChar(&words, ' ');
			appendStringInfoChar(&words, *spec++);
		}
		after_space = space > 0;
	}
	return words.data;
}

/* Steps over the next character if it is one of these. */
static bool
skip_one_of(FieldReader *reader, const char *characters)
{
	if (*reader->next == '\0' || strchr(characters, *reader->next) == NULL)
		return false;
	reader->next++;
	return true;
}

/* Reads a number from min to max; "what" names it in errors. */
static int
read_number(FieldReader *reader, const char *what, int min, int max)
{
	const char *digits = reader->next;
	int length = (int) strspn(digits, DIGITS);
	long number = strtol(digits, NULL, 10); /* saturates */

	if (length == 0 && (*digits == '\0' || *digits == ','))
		field_error(reader, "a %s is missing", what);
	if (length == 0)
		field_error(reader, "expected a %s at \"%s\"", what, digits);
	if (number < min || number > max)
		field_error(reader, "%s %.*s is out of range (%d to %d)", what, length,
					digits, min, max);
	reader->next += length;
	return (int) number;
}

/* Reads a number, or a name cut to no fewer than three letters. */
static int
read_value(FieldReader *reader)
{
	const FieldRules *rules = reader->rules;
	size_t length = strspn(reader->next, LETTERS);

	if (length == 0 || rules->names == NULL)
		return read_number(reader, "value", rules->min,
						   reader->field == CRON_WEEKDAY ? DAYS_IN_WEEK
														 : rules->max);

	for (int value = rules->min; length >= 3 && value <= rules->max; value++)
	{
		if (pg_strncasecmp(reader->next, rules->names[value - rules->min],
						   length) == 0)
		{
			reader->next += length;
			return value;
		}
	}
	field_error(reader, "unknown name \"%.*s\"", (int) length, reader->next);
}

/* Reads "value" or "value-value".  Before a step, "value" runs to the end. */
static void
read_range(FieldReader *reader, int *first, int *last)
{
	bool weekdays = reader->field == CRON_WEEKDAY;

	*first = read_value(reader);
	if (weekdays)
		*first %= DAYS_IN_WEEK;

	if (!skip_one_of(reader, "-"))
	{
		*last = *reader->next == '/' ? reader->rules->max : *first;
		return;
	}

	*last = read_value(reader);
	if (weekdays && *last == 0 && *first > 0)
		*last = DAYS_IN_WEEK; /* FRI-SUN */
	if (*last < *first)
		field_error(
			reader,
			"the range runs backwards (write \"%d-%d,%d-%d\" to wrap around)",
			*first, reader->rules->max, reader->rules->min, *last);
}

/* Reads one item of a list, and returns its values. */
static uint64
read_item(FieldReader *reader)
{
	const FieldRules *rules = reader->rules;
	bool weekdays = reader->field == CRON_WEEKDAY;
	int first = rules->min;
	int last = rules->max;
	int step = 1;
	uint64 values = 0;

	if (reader->field == CRON_DAY && skip_one_of(reader, "Ll$"))
		return CRON_LAST_DAY;

	if (*reader->next == '?' && reader->field != CRON_DAY && !weekdays)
		field_error(reader, "only the two day fields take \"?\"");
	if (!skip_one_of(reader, "*?"))
		read_range(reader, &first, &last);
	if (skip_one_of(reader, "/"))
		step = read_number(reader, "step", 1, rules->max - rules->min + 1);

	for (int value = first; value <= last; value += step)
		values |= CRON_BIT(weekdays ? value % DAYS_IN_WEEK : value);
	return values;
}

static uint64
parse_field(CronField field, const char *text)
{
	FieldReader reader = {field, &field_rules[field], text, text};
	uint64 values = 0;

	do
		values |= read_item(&reader);
	while (skip_one_of(&reader, ","));

	if (*reader.next != '\0')
		field_error(&reader, "unexpected \"%s\"", reader.next);
	return values;
}

static bool
restricts_days(const char *field)
{
	return strcmp(field, "*") != 0 && strcmp(field, "?") != 0 &&
		   strcmp(field, "*/1") != 0;
}

/* Does one of the schedule's months, in a leap year, have one of its days? */
static bool
date_occurs(const CronSchedule *schedule)
{
	for (int month = 1; month <= MONTHS_PER_YEAR; month++)
	{
		uint64 days_in_month = CRON_BIT(day_tab[1][month - 1] + 1) - 1;

		if ((schedule->values[CRON_MONTH] & CRON_BIT(month)) != 0 &&
			(schedule->values[CRON_DAY] & days_in_month) != 0)
			return true;
	}
	return false;
}

static void
parse_fields(const char *spec, CronSchedule *schedule)
{
	char *fields[CRON_FIELDS];
	char *rest;
	int count = *spec == '\0' ? 0 : 1;

	for (const char *c = spec; *c != '\0'; c++)
		count += *c == ' ';
	if (count != CRON_FIELDS && count != CRON_FIELDS - 1)
		spec_error(
			spec,
			"The fields are minute, hour, day of month, month and day of week. "
			"A sixth, for the second, goes first.",
			"expected 5 or 6 fields, found %d", count);

	rest = count == CRON_FIELDS ? pstrdup(spec) : psprintf("0 %s", spec);
	for (int field = 0; field < CRON_FIELDS; field++)
	{
		fields[field] = rest;
		rest += strcspn(rest, " ");
		*rest++ = '\0';
		schedule->values[field] = parse_field((CronField) field, fields[field]);
	}

	schedule->either_day = restricts_days(fields[CRON_DAY]) &&
						   restricts_days(fields[CRON_WEEKDAY]);
	if (!schedule->either_day && !date_occurs(schedule))
		spec_error(spec, "Write L for the last day of a month.",
				   "day of month \"%s\" never occurs in month \"%s\"",
				   fields[CRON_DAY], fields[CRON_MONTH]);
}

/* The seconds in an @every spec's length, which is read as an interval is. */
static int64
parse_period(const char *spec, const char *length)
{
	const char *hint =
		"Write a length such as \"@every 90s\", \"@every 1h30m\" or \"@every 2 days\".";
	char buffer[MAX_SPEC_BYTES + MAXDATEFIELDS];
	char *parts[MAXDATEFIELDS];
	int types[MAXDATEFIELDS];
	int count;
	int type;
	struct pg_itm_in interval;
	int64 seconds;

	/* Unlike interval_in, these two return their errors, on every version. */
	if (ParseDateTime(length, buffer, sizeof(buffer), parts, types,
					  MAXDATEFIELDS, &count) != 0 ||
		DecodeInterval(parts, types, count, INTERVAL_FULL_RANGE, &type,
					   &interval) != 0 ||
		type != DTK_DELTA)
		spec_error(spec, hint, "@every needs a length of time");
	if (interval.tm_year != 0 || interval.tm_mon != 0)
		spec_error(spec, "Use @monthly, @yearly or a step in the month field.",
				   "@every cannot count months or years, whose length varies");

	/* What a minus sign applies to depends on IntervalStyle, so allow none. */
	seconds = (int64) interval.tm_mday * SECS_PER_DAY +
			  interval.tm_usec / USECS_PER_SEC;
	if (strchr(length, '-') != NULL || interval.tm_usec % USECS_PER_SEC != 0 ||
		seconds < 1 || seconds > (int64) MAX_PERIOD_DAYS * SECS_PER_DAY)
		spec_error(spec, hint,
				   "@every takes whole seconds, from 1 second to %d days",
				   MAX_PERIOD_DAYS);
	return seconds;
}

static const char *
expand_shorthand(const char *spec)
{
	for (size_t i = 0; i < lengthof(shorthands); i++)
	{
		if (pg_strcasecmp(spec, shorthands[i].name) == 0)
			return shorthands[i].fields;
	}
	spec_error(
		spec,
		"The shorthands are @yearly, @annually, @monthly, @weekly, @daily, @midnight, "
		"@hourly, @minutely, and @every with a length.",
		"unknown shorthand");
}

/* Fills *schedule, or raises 22023 with the field at fault and the cause. */
void
cron_parse(const char *spec, const char *zone, CronSchedule *schedule)
{
	const size_t every = strlen("@every");

	if (strlen(spec) > MAX_SPEC_BYTES)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg(
				 "invalid cron spec: it has %zu bytes, and at most %d are allowed",
				 strlen(spec), MAX_SPEC_BYTES)));

	memset(schedule, 0, sizeof(*schedule));
	spec = squeeze_spaces(spec);
	if (pg_strncasecmp(spec, "@every", every) == 0)
		schedule->period = parse_period(spec, spec + every);
	else
		parse_fields(*spec == '@' ? expand_shorthand(spec) : spec, schedule);
	schedule->zone = cron_find_zone(zone);
}
