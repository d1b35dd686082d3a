/*
 * limits.h
 *	  What keeps a queue from handing out its ready jobs.
 */
#ifndef ERRAND_LIMITS_H
#define ERRAND_LIMITS_H

#include "policy/limits/rate.h"
#include "store/job.h"
#include "store/key_lock.h"
#include "store/settings.h"

/* How soon to look again where no wake-up can be counted on. */
#define DOUBT_USECS USECS_PER_SEC

typedef enum Restraint
{
	RESTRAINT_NONE,
	RESTRAINT_PAUSED,
	RESTRAINT_FULL,
	RESTRAINT_RATE
} Restraint;

typedef struct Limits
{
	Store *store;
	const Settings *settings;
	bool locked;
	KeyLock lock;
	int64 room; /* under max_running */
	Rate rate;	/* if has_rate */
	bool has_rate;
	TimestampTz lifts; /* when to ask again about the last restraint */

	/* For rate_save().  A caller that will hand out jobs must set it. */
	List **rates_used;
} Limits;

/* With "lock", the answers hold until limits_end(). */
extern void limits_begin(Limits *limits, Store *store, const char *queue,
						 bool lock);
extern void limits_lock(Limits *limits);
extern Restraint limits_restraint(Limits *limits);
extern void limits_use(Limits *limits);
extern void limits_end(Limits *limits); /* saves the rate that was used */

extern int64 limits_count_running(Store *store, const char *queue,
								  const char *tenant, int64 enough,
								  bool *in_doubt);

/* A scan of the ready jobs that are free, and are not past max_age. */
extern void limits_begin_line(QueueScan *scan, Store *store, IndexId index,
							  const char *queue, Position from);
extern void limits_end_line(QueueScan *scan);

/* When the job passes its queue's max_age, or NEVER. */
extern TimestampTz limits_expiry(Store *store, const Job *job);

#endif /* ERRAND_LIMITS_H */
