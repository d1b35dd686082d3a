/*
 * ticks.c
 *	  Finding the ticks of a schedule.
 *
 * Two kinds of time appear here, both in seconds since 1970: an instant, and a
 * wall time, which is what the zone's clocks show.  The fields choose wall
 * times.  Within a span of constant offset the two differ by that offset, so
 * the search goes one span at a time.
 *
 * A schedule that runs in every hour ticks whenever the clocks show one of its
 * wall times, and so keeps its pace through a clock change.  Any other ticks
 * when the clocks first reach or pass one: at the end of a gap, and only the
 * first time round in an overlap.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/datetime.h"
#include "utils/timestamp.h"

#include "cron/cron.h"

#define EVERY_HOUR (CRON_BIT(HOURS_PER_DAY) - 1)

/* No clock has gone back by more than a day. */
#define LONGEST_OVERLAP ((int64) 2 * SECS_PER_DAY)

/* PostgreSQL's epoch, in seconds since 1970. */
#define TIMESTAMP_EPOCH \
	((int64) (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * SECS_PER_DAY)

/* The instants from "start" up to "end", over which an offset holds. */
typedef struct Span
{
	pg_time_t start;
	pg_time_t end;
	long offset;
} Span;

static int64
floor_divide(int64 dividend, int64 divisor)
{
	return dividend / divisor - (dividend % divisor < 0 ? 1 : 0);
}

/* The span from that instant to the zone's next change of offset, if any. */
static Span
span_from(const pg_tz *zone, pg_time_t start)
{
	Span span = {start, 0, 0};
	pg_time_t probe = start;
	long next_offset;
	int is_dst;
	int found;

	found = pg_next_dst_boundary(&probe, &span.offset, &is_dst, &span.end,
								 &next_offset, &is_dst, zone);
	if (found == 0)
	{
		/* Exactly at its last stored change, a zone's rule is missed. */
		probe++;
		found = pg_next_dst_boundary(&probe, &span.offset, &is_dst, &span.end,
									 &next_offset, &is_dst, zone);
	}
	if (found < 0)
		ereport(
			ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
			errmsg("could not find the time zone's offset for a cron tick"));
	if (found == 0)
		span.end = PG_INT64_MAX;
	return span;
}

/* The field's first value at or after "from", or -1. */
static int
first_value(const CronSchedule *schedule, CronField field, int from)
{
	uint64 rest = schedule->values[field] >> from;

	return rest == 0 ? -1 : from + pg_rightmost_one_pos64(rest);
}

/* The first matching second of a day at or after second "from", or -1. */
static int
first_time_of_day(const CronSchedule *schedule, int from)
{
	while (from < SECS_PER_DAY)
	{
		int hour = from / SECS_PER_HOUR;
		int minute = from / SECS_PER_MINUTE % MINS_PER_HOUR;
		int second = first_value(schedule, CRON_SECOND, from % SECS_PER_MINUTE);
		int next_minute = first_value(schedule, CRON_MINUTE, minute);

		if (first_value(schedule, CRON_HOUR, hour) != hour || next_minute < 0)
			from = (hour + 1) * SECS_PER_HOUR;
		else if (next_minute == minute && second >= 0)
			return hour * SECS_PER_HOUR + minute * SECS_PER_MINUTE + second;
		else
			from = hour * SECS_PER_HOUR +
				   Max(next_minute, minute + 1) * SECS_PER_MINUTE;
	}
	return -1;
}

/* The first matching wall time at or after wall time "from". */
static int64
first_wall_time(const CronSchedule *schedule, int64 from)
{
	int64 day = floor_divide(from, SECS_PER_DAY);
	int today = (int) day + UNIX_EPOCH_JDATE;
	int second = first_time_of_day(schedule, (int) (from - day * SECS_PER_DAY));
	int date = cron_first_date(schedule, second < 0 ? today + 1 : today);

	if (date != today)
		second = first_time_of_day(schedule, 0);
	return (int64) (date - UNIX_EPOCH_JDATE) * SECS_PER_DAY + second;
}

/* The first instant at or after "from" when the clocks show a match. */
static pg_time_t
first_paced_tick(const CronSchedule *schedule, pg_time_t from)
{
	for (;;)
	{
		Span span = span_from(schedule->zone, from);
		pg_time_t tick =
			first_wall_time(schedule, from + span.offset) - span.offset;

		if (tick < span.end)
			return tick;
		from = span.end;
	}
}

/* The first instant at or after "from" when the clocks newly reach a match. */
static pg_time_t
first_fixed_tick(const CronSchedule *schedule, pg_time_t from)
{
	Span span = span_from(schedule->zone, from - LONGEST_OVERLAP);
	int64 unreached = PG_INT64_MIN;
	int64 wall;

	/* Find the first wall time beyond all that were shown before "from". */
	for (; span.end < from; span = span_from(schedule->zone, span.end))
		unreached = Max(unreached, span.end + span.offset);
	wall = first_wall_time(schedule, Max(unreached, from + span.offset));

	while (wall - span.offset >= span.end)
		span = span_from(schedule->zone, span.end);
	return Max(wall - span.offset, span.start);
}

/*
 * Finds the first tick strictly after a finite time.  False if it would lie
 * past the end of timestamptz.
 */
bool
cron_next_tick(const CronSchedule *schedule, TimestampTz after,
			   TimestampTz *tick)
{
	pg_time_t from = floor_divide(after, USECS_PER_SEC) + TIMESTAMP_EPOCH + 1;
	pg_time_t found;

	if (schedule->period > 0)
		found =
			(floor_divide(from - 1, schedule->period) + 1) * schedule->period;
	else if (schedule->values[CRON_HOUR] == EVERY_HOUR)
		found = first_paced_tick(schedule, from);
	else
		found = first_fixed_tick(schedule, from);

	if (found - TIMESTAMP_EPOCH >= END_TIMESTAMP / USECS_PER_SEC)
		return false;
	*tick = time_t_to_timestamptz(found);
	return true;
}

/*
 * Stores the first "limit" ticks in (after, until].  Returns how many there
 * are, or limit + 1 if there are more.
 */
static int
earliest_ticks(const CronSchedule *schedule, TimestampTz after,
			   TimestampTz until, int limit, TimestampTz *ticks)
{
	int count = 0;

	CHECK_FOR_INTERRUPTS();
	while (cron_next_tick(schedule, after, &after) && after <= until)
	{
		if (count == limit)
			return limit + 1;
		ticks[count++] = after;
	}
	return count;
}

/*
 * Stores the last "limit" ticks in (after, until], oldest first, and returns
 * how many there are.  The search runs only forwards, so this bisects for the
 * place to start: its cost does not depend on how many ticks it passes over.
 */
int
cron_latest_ticks(const CronSchedule *schedule, TimestampTz after,
				  TimestampTz until, int limit, TimestampTz *ticks)
{
	int count = earliest_ticks(schedule, after, until, limit, ticks);
	TimestampTz too_early = after;
	TimestampTz late_enough = until;

	if (count <= limit)
		return count;

	/* Ticks are at least a second apart, so that is close enough. */
	while (too_early + USECS_PER_SEC < late_enough)
	{
		TimestampTz middle = too_early / 2 + late_enough / 2;

		if (earliest_ticks(schedule, middle, until, limit, ticks) > limit)
			too_early = middle;
		else
			late_enough = middle;
	}
	return earliest_ticks(schedule, late_enough, until, limit, ticks);
}
