/*
 * shared_stats.h
 *	  The committed statistics of every queue, in shared memory.
 */
#ifndef ERRAND_SHARED_STATS_H
#define ERRAND_SHARED_STATS_H

#include "access/transam.h"
#include "metrics/stats.h"
#include "utils/snapshot.h"

#define NUM_DEPTHS 7
#define NUM_BUCKETS 14

/* The state that each depth counts. */
extern const JobState depth_states[NUM_DEPTHS];

/* Inclusive, in microseconds.  The last bucket has no limit. */
extern const int64 bucket_limits[NUM_BUCKETS - 1];

typedef struct Histogram
{
	int64 buckets[NUM_BUCKETS]; /* not cumulative */
	double usecs;
} Histogram;

typedef struct Counters
{
	int64 events[NUM_STATS_EVENTS];
	Histogram wait;
} Counters;

/* A queue's figures, or one transaction's change to them. */
typedef struct QueueStats
{
	char queue[QUEUE_NAME_SIZE];
	bool dropped; /* in a change: the counters start again */
	int64 depths[NUM_DEPTHS];
	Counters counters;
} QueueStats;

/* A copy of what shared memory knows about this database. */
typedef struct StatsReading
{
	QueueStats *stats; /* in no order */
	int count;
	bool depths_known;
	bool counting; /* a recount is under way */
	bool crowded;  /* a queue has lately found no slot */
	Histogram lateness;
} StatsReading;

extern int depth_index(JobState state); /* -1 if it has none */
extern void histogram_add(Histogram *histogram, int64 usecs);
extern void stats_add(QueueStats *sum, const QueueStats *change);

/* For a transaction that is ending.  Only shared_stats_prepare() can raise. */
extern void shared_stats_announce(TransactionId xid);
extern void shared_stats_commit(const QueueStats *(*next)(void) );
extern void shared_stats_prepare(const QueueStats *(*next)(void), int count,
								 bool outside);

extern void shared_stats_read(StatsReading *reading);

/*
 * A recount counts the rows that its snapshot sees, with the tables already
 * locked.  It must end even after an error, then with NULL.  Beginning returns
 * a registered snapshot, or NULL if another recount is under way.
 */
extern Snapshot shared_stats_begin_recount(void);
extern void shared_stats_end_recount(const QueueStats *counts, int count);

#endif /* ERRAND_SHARED_STATS_H */
