/*
 * cron.h
 *	  Cron specs: parsing them, and finding their ticks in a time zone.
 *
 * Nothing here reads a table or the clock.  Ticks fall on whole seconds.
 */
#ifndef ERRAND_CRON_H
#define ERRAND_CRON_H

#include "datatype/timestamp.h"
#include "pgtime.h"

typedef enum CronField
{
	CRON_SECOND,
	CRON_MINUTE,
	CRON_HOUR,
	CRON_DAY,
	CRON_MONTH,
	CRON_WEEKDAY
} CronField;

#define CRON_FIELDS (CRON_WEEKDAY + 1)

#define CRON_BIT(value) (UINT64CONST(1) << (value))

/* Months have no day 0, so that bit stands for the last day. */
#define CRON_LAST_DAY CRON_BIT(0)

typedef struct CronSchedule
{
	int64 period;				/* seconds, for @every; otherwise 0 */
	uint64 values[CRON_FIELDS]; /* CRON_BITs; Sunday is 0 */
	bool either_day;			/* both day fields are restricted */
	pg_tz *zone;
} CronSchedule;

/* parse.c */
extern void cron_parse(const char *spec, const char *zone,
					   CronSchedule *schedule);

/* zone.c */
extern pg_tz *cron_find_zone(const char *name);

/* ticks.c */
extern bool cron_next_tick(const CronSchedule *schedule, TimestampTz after,
						   TimestampTz *tick);
extern int cron_latest_ticks(const CronSchedule *schedule, TimestampTz after,
							 TimestampTz until, int limit, TimestampTz *ticks);

#endif /* ERRAND_CRON_H */
