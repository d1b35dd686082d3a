/*
 * rate_log.h
 *	  A log of recent claims, from which a rate limit is judged.
 */
#ifndef ERRAND_RATE_LOG_H
#define ERRAND_RATE_LOG_H

#include "util/clock.h"

#define BUCKETS_PER_PERIOD 32
#define MAX_BUCKETS (BUCKETS_PER_PERIOD + 2)

typedef struct RateBucket
{
	MonoTime last_claim;
	int64 claims;
} RateBucket;

typedef struct RateLog
{
	int64 period; /* in microseconds */
	MonoTime newest_began;
	int nbuckets;
	RateBucket buckets[MAX_BUCKETS]; /* oldest first */
} RateLog;

extern MonoTime rate_log_as_of(TimestampTz now);
extern int64 rate_log_count(RateLog *log, MonoTime now);
extern int64 rate_log_wait(RateLog *log, int limit, MonoTime now);
extern void rate_log_add(RateLog *log, int64 claims);

#endif /* ERRAND_RATE_LOG_H */
