/*
 * time_text.c
 *	  Reading a time: RFC 3339, and the near forms that client libraries write.
 *
 * timestamptz_in() would take far more, and would guess at a missing offset and
 * at the order of day and month from the session's settings.
 */
#include "postgres.h"

#include <math.h>

#include "utils/datetime.h"
#include "utils/timestamp.h"

#include "util/text.h"
#include "util/time_text.h"

#define SPACES " \t\r\n"

/* A time as it is written, not yet checked against the calendar. */
typedef struct WrittenTime
{
	int year;
	int month;
	int day;
	int hour;
	int minute;
	int second;
	double fraction;
	int offset; /* seconds east of UTC */
} WrittenTime;

/* Reads exactly this many digits, or leaves *next and *value alone. */
static bool
read_digits(const char **next, size_t count, int *value)
{
	if (strspn(*next, DIGITS) < count)
		return false;
	for (*value = 0; count > 0; count--)
		*value = *value * 10 + *(*next)++ - '0';
	return true;
}

/* Reads "2031-05-01T09:00", and the seconds if there are any. */
static bool
read_date_and_time(const char **next, WrittenTime *time)
{
	size_t length;

	if (!(read_digits(next, 4, &time->year) && skip_one_of(next, "-") &&
		  read_digits(next, 2, &time->month) && skip_one_of(next, "-") &&
		  read_digits(next, 2, &time->day) && skip_one_of(next, "Tt ") &&
		  read_digits(next, 2, &time->hour) && skip_one_of(next, ":") &&
		  read_digits(next, 2, &time->minute)))
		return false;
	if (!skip_one_of(next, ":"))
		return true;
	if (!read_digits(next, 2, &time->second))
		return false;
	if (!skip_one_of(next, ".,"))
		return true;

	length = strspn(*next, DIGITS);
	time->fraction = strtod(psprintf("0.%.*s", (int) length, *next), NULL);
	*next += length;
	return length > 0;
}

/* Reads "Z", "UTC", "+02", "+0200", "+02:00" or "+02:00:00". */
static bool
read_offset(const char **next, int *offset)
{
	int sign = **next == '-' ? -1 : 1;
	int hours;
	int minutes = 0;
	int seconds = 0;

	if (strncmp(*next, "UTC", 3) == 0)
	{
		*next += 3;
		return true;
	}
	if (skip_one_of(next, "Zz"))
		return true;
	if (!skip_one_of(next, "+-") || !read_digits(next, 2, &hours))
		return false;

	if (!skip_one_of(next, ":"))
		(void) read_digits(next, 2, &minutes);
	else if (!(read_digits(next, 2, &minutes) ||
			   read_digits(next, 1, &minutes)) ||
			 (skip_one_of(next, ":") && !read_digits(next, 2, &seconds)))
		return false;

	*offset =
		sign * (hours * SECS_PER_HOUR + minutes * SECS_PER_MINUTE + seconds);
	return hours < HOURS_PER_DAY && minutes < MINS_PER_HOUR &&
		   seconds < SECS_PER_MINUTE;
}

/*
 * Steps over suffixes such as Java's "[Europe/Paris]".  The offset has fixed
 * the instant, and RFC 9557 lets a reader ignore those not marked with "!".
 */
static void
skip_suffixes(const char **next)
{
	while (**next == '[' && (*next)[1] != '!' && strchr(*next, ']') != NULL)
		*next = strchr(*next, ']') + 1;
}

/* Second 60 is a leap second, and 24:00:00 is the end of the day. */
static bool
is_on_calendar(const WrittenTime *time)
{
	bool end_of_day = time->hour == HOURS_PER_DAY && time->minute == 0 &&
					  time->second == 0 && time->fraction == 0;

	return time->year >= 1 && time->month >= 1 &&
		   time->month <= MONTHS_PER_YEAR && time->day >= 1 &&
		   time->day <= day_tab[isleap(time->year)][time->month - 1] &&
		   (time->hour < HOURS_PER_DAY || end_of_day) &&
		   time->minute < MINS_PER_HOUR && time->second <= SECS_PER_MINUTE;
}

/* The instant, without its fraction of a second. */
static TimestampTz
whole_seconds(const WrittenTime *time)
{
	int days =
		date2j(time->year, time->month, time->day) - POSTGRES_EPOCH_JDATE;
	int seconds = time->hour * SECS_PER_HOUR + time->minute * SECS_PER_MINUTE +
				  time->second - time->offset;

	return days * USECS_PER_DAY + seconds * USECS_PER_SEC;
}

bool
time_from_text(const char *text, TimestampTz *time, const char **cause)
{
	WrittenTime written = {0};

	*cause = NULL;
	text += strspn(text, SPACES);
	if (!read_date_and_time(&text, &written))
		return false;
	if (skip_one_of(&text, " ") && isdigit((unsigned char) *text))
		*cause =
			"The offset has no sign. In a URL, \"+\" means a space: write it as \"%2B\".";
	if (!read_offset(&text, &written.offset))
		return false;
	skip_suffixes(&text);
	if (text[strspn(text, SPACES)] != '\0')
		return false;

	if (!is_on_calendar(&written))
	{
		*cause = "There is no such date or time of day.";
		return false;
	}
	*time = whole_seconds(&written);
	if (*time > LAST_RFC3339_TIME)
	{
		*cause = "In UTC it is in the year 10000, which RFC 3339 cannot write.";
		return false;
	}

	/* Rounding must not carry .NET's DateTime.MaxValue into the year 10000. */
	*time += (int64) rint(written.fraction * USECS_PER_SEC);
	*time = Min(*time, LAST_RFC3339_TIME);
	return true;
}
