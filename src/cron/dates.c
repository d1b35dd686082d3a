/*
 * dates.c
 *	  Finding the dates on which a schedule runs.
 */
#include "postgres.h"

#include "utils/datetime.h"

#include "cron/cron.h"

#define SUNDAY 0
#define MONDAY 1
#define FRIDAY 5
#define SATURDAY 6

/* Among these 28 years, a leap year and another start on each weekday. */
#define CYCLE_START POSTGRES_EPOCH_JDATE
#define CYCLE_DAYS (28 * 365 + 7)

typedef struct DayInMonth
{
	int day;
	int last_day;
	int weekday;
} DayInMonth;

static bool
has_bit(uint64 set, int value)
{
	return (set & CRON_BIT(value)) != 0;
}

/*
 * Is this the day from Monday to Friday that is nearest to one of the days
 * marked with W?  The search for the nearest never leaves the month.
 */
static bool
is_nearest_workday(uint64 marked, const DayInMonth *date)
{
	int day = date->day;

	if (marked == 0 || date->weekday == SATURDAY || date->weekday == SUNDAY)
		return false;
	if ((marked & CRON_LAST) != 0)
		marked |= CRON_BIT(date->last_day);
	marked &= (CRON_BIT(date->last_day + 1) - 1) & ~CRON_LAST;

	if (has_bit(marked, day))
		return true;
	if (date->weekday == FRIDAY)
		return has_bit(marked, day + 1) ||
			   (day + 2 == date->last_day && has_bit(marked, date->last_day));
	if (date->weekday == MONDAY)
		return has_bit(marked, day - 1) || (day == 3 && has_bit(marked, 1));
	return false;
}

static bool
matches_day_of_month(const CronSchedule *schedule, const DayInMonth *date)
{
	return has_bit(schedule->values[CRON_DAY], date->day) ||
		   has_bit(schedule->days_before_last, date->last_day - date->day) ||
		   is_nearest_workday(schedule->nearest_workdays, date);
}

static bool
matches_day_of_week(const CronSchedule *schedule, const DayInMonth *date)
{
	uint64 places = schedule->places[date->weekday];

	return has_bit(schedule->values[CRON_WEEKDAY], date->weekday) ||
		   has_bit(places, (date->day - 1) / CRON_WEEKDAYS + 1) ||
		   ((places & CRON_LAST) != 0 &&
			date->day + CRON_WEEKDAYS > date->last_day);
}

/* The first matching Julian day from "julian" on and before "end", or "end". */
static int
first_date_before(const CronSchedule *schedule, int julian, int end)
{
	while (julian < end)
	{
		DayInMonth date = {.weekday = j2day(julian)};
		int year;
		int month;
		bool by_day;
		bool by_weekday;

		j2date(julian, &year, &month, &date.day);
		date.last_day = day_tab[isleap(year)][month - 1];
		if (!has_bit(schedule->values[CRON_MONTH], month))
		{
			julian += date.last_day - date.day + 1;
			continue;
		}

		by_day = matches_day_of_month(schedule, &date);
		by_weekday = matches_day_of_week(schedule, &date);
		if (schedule->either_day ? by_day || by_weekday : by_day && by_weekday)
			return julian;
		julian++;
	}
	return end;
}

/* Does the schedule ever run?  If it does once, it does again and again. */
bool
cron_has_date(const CronSchedule *schedule)
{
	int end = CYCLE_START + CYCLE_DAYS;

	return first_date_before(schedule, CYCLE_START, end) < end;
}

/* The first matching Julian day from this one on.  Needs cron_has_date(). */
int
cron_first_date(const CronSchedule *schedule, int julian)
{
	return first_date_before(schedule, julian, PG_INT32_MAX);
}
