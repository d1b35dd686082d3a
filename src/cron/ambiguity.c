/*
 * ambiguity.c
 *	  Finding the specs that other schedulers read differently.
 *
 * Such a spec has one meaning here, but may have been copied from a scheduler
 * where it has another.  Each warning names both, and a way to write the other.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "compat.h"
#include "cron/ambiguity.h"
#include "cron/field.h"

#define EVERY_WEEKDAY (CRON_BIT(CRON_WEEKDAYS) - 1)

void
cron_add_warning(CronSchedule *schedule, const char *message, const char *hint)
{
	CronWarning *warning = palloc(sizeof(CronWarning));

	warning->message = message;
	warning->hint = hint;
	schedule->warnings = lappend(schedule->warnings, warning);
}

void
cron_report_warnings(const CronSchedule *schedule)
{
	foreach_ptr (const CronWarning, warning, schedule->warnings)
		ereport(WARNING, errcode(ERRCODE_WARNING),
				errmsg("%s", warning->message), errhint("%s", warning->hint));
}

char *
cron_spec_with_days(const CronFields *fields, const char *day,
					const char *weekday)
{
	const char *const *text = fields->text;
	const char *second =
		fields->has_second ? psprintf("%s ", text[CRON_SECOND]) : "";

	return psprintf("%s%s%s %s %s %s %s", fields->prefix, second,
					text[CRON_MINUTE], text[CRON_HOUR], day, text[CRON_MONTH],
					weekday);
}

/*
 * A valid day of week field with names in place of its days' numbers.  NULL if
 * one of them is no day in this numbering.
 */
static char *
name_weekdays(const char *field, WeekNumbering numbering)
{
	const char *next = field;
	StringInfoData named;

	initStringInfo(&named);
	while (*next != '\0')
	{
		bool is_day = next == field || strchr("+,-", next[-1]) != NULL;
		char *end;
		int weekday;

		if (!is_day || !isdigit((unsigned char) *next))
		{
			appendStringInfoChar(&named, *next++);
			continue;
		}
		weekday = (int) strtol(next, &end, 10) - (int) numbering;
		if (weekday < 0)
			return NULL;
		appendStringInfoString(&named,
							   cron_weekday_name(weekday % CRON_WEEKDAYS));
		next = end;
	}
	return named.data;
}

char *
cron_numbering_hint(const CronFields *fields, const CronSchedule *schedule)
{
	const char *day = fields->text[CRON_DAY];
	const char *weekday = fields->text[CRON_WEEKDAY];
	const char *in_quartz = name_weekdays(weekday, SUNDAY_IS_1);

	if (in_quartz == NULL || strcmp(in_quartz, weekday) == 0 ||
		schedule->values[CRON_WEEKDAY] == EVERY_WEEKDAY)
		return NULL;
	return psprintf(
		"Use names: \"%s\" if 1 is Sunday, or \"%s\" if 1 is Monday.",
		cron_spec_with_days(fields, day, in_quartz),
		cron_spec_with_days(fields, day, name_weekdays(weekday, SUNDAY_IS_0)));
}

/* Quartz and AWS need a "?" beside a day of week, so it is a sign of them. */
static void
check_numbering(const CronFields *fields, CronSchedule *schedule)
{
	const char *hint;

	if (strcmp(fields->text[CRON_DAY], "?") != 0)
		return;
	hint = cron_numbering_hint(fields, schedule);
	if (hint != NULL)
		cron_add_warning(
			schedule,
			psprintf(
				"day of week \"%s\" in cron spec counts Monday as 1, but Quartz and AWS count Sunday as 1",
				fields->text[CRON_WEEKDAY]),
			hint);
}

/* A spec for the days that match both day fields, with "#" if that will do. */
static char *
spec_for_both_days(const CronFields *fields, const CronSchedule *schedule)
{
	const char *day = fields->text[CRON_DAY];
	int place = strcmp(day, "1-7") == 0		? 1
				: strcmp(day, "8-14") == 0	? 2
				: strcmp(day, "15-21") == 0 ? 3
				: strcmp(day, "22-28") == 0 ? 4
											: 0;
	StringInfoData places;

	if (place == 0 || strpbrk(fields->text[CRON_WEEKDAY], "#Ll") != NULL)
		return cron_spec_with_days(fields, day,
								   psprintf("+%s", fields->text[CRON_WEEKDAY]));

	initStringInfo(&places);
	for (int weekday = 0; weekday < CRON_WEEKDAYS; weekday++)
	{
		if ((schedule->values[CRON_WEEKDAY] & CRON_BIT(weekday)) != 0)
			appendStringInfo(&places, "%s%s#%d", places.len > 0 ? "," : "",
							 cron_weekday_name(weekday), place);
	}
	return cron_spec_with_days(fields, "*", places.data);
}

/* In Debian's cron, both day fields must match if either starts with "*". */
static void
check_starred_day(const CronFields *fields, CronSchedule *schedule)
{
	const char *day = fields->text[CRON_DAY];
	const char *weekday = fields->text[CRON_WEEKDAY];

	if (schedule->either_day && (*day == '*' || *weekday == '*'))
		cron_add_warning(
			schedule,
			psprintf(
				"cron spec runs when either day of month \"%s\" or day of week \"%s\" matches, "
				"but Debian's cron and pg_cron run it only when both do",
				day, weekday),
			psprintf("To run only when both match, write \"%s\".",
					 spec_for_both_days(fields, schedule)));
}

/* A step from 7 could begin the week or end it. */
static void
check_step_from_seven(const CronFields *fields, CronSchedule *schedule)
{
	const char *weekday = fields->text[CRON_WEEKDAY];

	if (strncmp(weekday, "7/", 2) == 0 || strstr(weekday, ",7/") != NULL)
		cron_add_warning(
			schedule,
			psprintf(
				"day of week \"%s\" in cron spec steps from Sunday through the whole week",
				weekday),
			"Start the step from \"sun\" to say so, or leave it out for Sundays only.");
}

void
cron_find_ambiguities(const CronFields *fields, CronSchedule *schedule)
{
	check_numbering(fields, schedule);
	check_starred_day(fields, schedule);
	check_step_from_seven(fields, schedule);
}
