/*
 * rate_log.c
 *	  A log of recent claims, from which a rate limit is judged.
 *
 * A limit must hold in every window, so claims are logged.  To bound the log's
 * size, claims that are close together share a bucket, which counts until one
 * period after the last of them.  That errs on the safe side, by 1/32 of a
 * period at most.
 */
#include "postgres.h"

#include "policy/limits/rate_log.h"

/* Drops the claims that no longer count, and returns how many are left. */
int64
rate_log_count(RateLog *log, int64 period, MonoTime now)
{
	int64 claims = 0;
	int old = 0;

	while (old < log->nbuckets && log->buckets[old].last_claim < now - period)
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
rate_log_wait(RateLog *log, int64 period, int limit, MonoTime now)
{
	int64 claims = rate_log_count(log, period, now);
	int64 wait = 0;

	for (int i = 0; claims >= limit; i++)
	{
		claims -= log->buckets[i].claims;
		wait = log->buckets[i].last_claim - now + period + 1;
	}
	return wait;
}

/* Records claims that were made at that time, after all the others. */
void
rate_log_add(RateLog *log, int64 period, MonoTime when, int64 claims)
{
	int64 width = Max(period / BUCKETS_PER_PERIOD, 1);
	RateBucket *newest;

	if (log->nbuckets == 0 ||
		(log->nbuckets < MAX_BUCKETS &&
		 when / width > log->buckets[log->nbuckets - 1].last_claim / width))
		log->buckets[log->nbuckets++] = (RateBucket){when, 0};
	newest = &log->buckets[log->nbuckets - 1];
	newest->last_claim = Max(newest->last_claim, when);
	newest->claims += claims;
}

/* Takes back claims that were recorded at or after that time. */
void
rate_log_remove(RateLog *log, MonoTime since, int64 claims)
{
	for (RateBucket *bucket = log->buckets;
		 bucket < log->buckets + log->nbuckets; bucket++)
	{
		int64 here =
			bucket->last_claim >= since ? Min(claims, bucket->claims) : 0;

		bucket->claims -= here;
		claims -= here;
	}
}
