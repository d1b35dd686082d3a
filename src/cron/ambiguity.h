/*
 * ambiguity.h
 *	  Finding the specs that other schedulers read differently.
 */
#ifndef ERRAND_CRON_AMBIGUITY_H
#define ERRAND_CRON_AMBIGUITY_H

#include "cron/cron.h"

/* A spec's fields as they were written. */
typedef struct CronFields
{
	const char *prefix; /* what comes before them, such as "TZ=UTC " */
	const char *text[CRON_FIELDS];
	bool has_second;
} CronFields;

extern void cron_add_warning(CronSchedule *schedule, const char *message,
							 const char *hint);

/* These two need the schedule that the fields gave, with Sunday as 0. */
extern void cron_find_ambiguities(const CronFields *fields,
								  CronSchedule *schedule);

/*
 * If the day of week has numbers that would be other days in Quartz, returns a
 * hint that spells out both readings.  Otherwise returns NULL.
 */
extern char *cron_numbering_hint(const CronFields *fields,
								 const CronSchedule *schedule);

/* The prefix and the fields, with these in place of the two day fields. */
extern char *cron_spec_with_days(const CronFields *fields, const char *day,
								 const char *weekday);

#endif /* ERRAND_CRON_AMBIGUITY_H */
