/*
 * limits.c
 *	  What keeps a queue from handing out its ready jobs.
 *
 * max_running is exact with no counter to keep: under a brief lock, a claim
 * counts the queue's leases, those of open transactions included.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "lib/qunique.h"
#include "util/check.h"
#include "policy/limits.h"
#include "policy/rate.h"
#include "store/scan.h"
#include "utils/timestamp.h"

/* A lease counts until it lapses, which it cannot while its claim is open. */
static bool
lease_counts(const Store *store, const QueueScan *scan)
{
	return scan->position.major > store->now || scan->verdict == ROW_ARRIVING ||
		   TransactionIdIsCurrentTransactionId(
			   HeapTupleHeaderGetXmin(scan->tuple.t_data));
}

static int
compare_ids(const void *a, const void *b)
{
	int64 left = *(const int64 *) a;
	int64 right = *(const int64 *) b;

	return (left > right) - (left < right);
}

static int64
count_running(Store *store, const char *queue, int64 enough)
{
	size_t capacity = 16;
	size_t nchanging = 0;
	int64 *changing = palloc(capacity * sizeof(int64));
	int64 count = 0;
	QueueScan scan;
	Row row;

	scan_begin(&scan, store, INDEX_LEASES, queue, POSITION_MIN);
	while (count < enough && scan_next(&scan))
	{
		if (!lease_counts(store, &scan))
			continue;
		if (scan.verdict == ROW_LIVE)
		{
			count++;
			continue;
		}

		/* A lease that is being extended has two entries, so count by id. */
		if (nchanging == capacity)
		{
			capacity *= 2;
			changing = repalloc(changing, capacity * sizeof(int64));
		}
		scan_row(&scan, &row);
		changing[nchanging++] = DatumGetInt64(row.values[COL_ID]);
	}
	scan_end(&scan);

	qsort(changing, nchanging, sizeof(int64), compare_ids);
	return count +
		   (int64) qunique(changing, nchanging, sizeof(int64), compare_ids);
}

void
limits_begin(Limits *limits, Store *store, const char *queue, bool lock)
{
	const Settings *settings = settings_get(store, queue);

	limits->store = store;
	limits->settings = settings;
	limits->room = PG_INT64_MAX;
	limits->locked =
		lock && (settings->max_running > 0 || settings->rate_limit > 0);
	if (limits->locked)
	{
		/* Opening the table can wait, which must not happen under the lock. */
		store_table(store, TABLE_ACTIVE);
		key_lock(&limits->lock, LOCK_RUNNING, queue, 0);
		store->now = GetCurrentTimestamp();
	}
}

Restraint
limits_restraint(Limits *limits)
{
	const Settings *settings = limits->settings;
	TimestampTz now = limits->store->now;

	limits->lifts = NEVER;
	if (settings->paused)
		return RESTRAINT_PAUSED;

	if (settings->max_running > 0 && limits->room == PG_INT64_MAX)
		limits->room = settings->max_running -
					   count_running(limits->store, settings->queue,
									 settings->max_running);
	if (limits->room <= 0)
	{
		limits->lifts = now + DOUBT_USECS;
		return RESTRAINT_FULL;
	}

	if (settings->rate_limit <= 0)
		return RESTRAINT_NONE;
	limits->lifts = rate_peek(settings->queue, settings->rate_limit,
							  duration_usecs(&settings->rate_period), now);
	return limits->lifts == AT_ONCE ? RESTRAINT_NONE : RESTRAINT_RATE;
}

void
limits_use(Limits *limits)
{
	const Settings *settings = limits->settings;

	if (settings->max_running > 0)
		limits->room--;
	if (settings->rate_limit > 0)
		rate_take(settings->queue, duration_usecs(&settings->rate_period));
}

void
limits_end(Limits *limits)
{
	if (limits->locked)
		key_unlock(&limits->lock);
}

TimestampTz
limits_expiry(Store *store, const Job *job)
{
	const Settings *settings = settings_get(store, job->queue);

	return setting_is_set(settings, SETTING_MAX_AGE) &&
				   job->first_due_at != NO_TIME
			   ? time_after(job->first_due_at, &settings->max_age)
			   : NEVER;
}
