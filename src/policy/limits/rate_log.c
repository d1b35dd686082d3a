/*
 * rate_log.c
 *	  A log of recent claims, from which a rate limit is judged.
 *
 * A limit must hold in every window, so claims are logged.  To bound the log's
 * size, claims that are close together share a bucket, which counts until one
 * period after the last of them.  That errs on the safe side, by 1/32 of a
 * period at most.
 *
 * The caller must hold whichever lock protects the log.
 */
#include "postgres.h"

#include "policy/limits/rate_log.h"

/*
 * The moment as of which to judge a log, for a job that will be stamped with
 * "now", which is a moment ago.  Since rate_log_add() records the later true
 * time, the limit is exact by those stamps too.
 */
MonoTime
rate_log_as_of(TimestampTz now)
{
	MonoTime stamped = monotonic_from_wall(now);
	MonoTime actual = monotonic_now();

	return Min(stamped, actual);
}

/* Drops the claims that no longer count, and returns how many are left. */
int64
rate_log_count(RateLog *log, MonoTime now)
{
	int64 claims = 0;
	int old = 0;

	while (old < log->nbuckets &&
		   now - log->buckets[old].last_claim > log->period)
		old++;
	log->nbuckets -= old;
	memmove(log->buckets, log->buckets + old,
			log->nbuckets * sizeof(RateBucket));
	for (int i = 0; i < log->nbuckets; i++)
		claims += log->buckets[i].claims;
	return claims;
}

/* How long it is until the log allows another claim; 0 if it does now. */
int64
rate_log_wait(RateLog *log, int limit, MonoTime now)
{
	int64 claims = rate_log_count(log, now);
	int64 wait = 0;

	for (int i = 0; claims >= limit; i++)
	{
		claims -= log->buckets[i].claims;
		wait = log->buckets[i].last_claim - now + log->period + 1;
	}
	return wait;
}

/* Records claims made now.  It uses at most one more bucket. */
void
rate_log_add(RateLog *log, int64 claims)
{
	MonoTime now = monotonic_now();
	RateBucket *newest;

	if (log->nbuckets == 0 ||
		(log->nbuckets < MAX_BUCKETS &&
		 now - log->newest_began >= log->period / BUCKETS_PER_PERIOD))
	{
		log->buckets[log->nbuckets++].claims = 0;
		log->newest_began = now;
	}
	newest = &log->buckets[log->nbuckets - 1];
	newest->last_claim = now;
	newest->claims += claims;
}
