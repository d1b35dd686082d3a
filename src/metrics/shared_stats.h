/*
 * shared_stats.h
 *	  The committed tallies of every queue, in shared memory.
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

/* A copy of what the board knows about this database. */
typedef struct BoardReading
{
	QueueStats *tallies; /* in no order */
	int count;
	bool depths_known;
	bool counting; /* a census is under way */
	bool crowded;  /* a queue has lately found no slot */
	Histogram lateness;
} BoardReading;

extern int depth_index(JobState state); /* -1 if it has none */
extern void histogram_add(Histogram *histogram, int64 usecs);
extern void stats_add(QueueStats *sum, const QueueStats *change);

/* For a transaction that is ending.  Only board_stash() can raise. */
extern void board_announce(TransactionId xid);
extern void board_commit(const QueueStats *(*next)(void) );
extern void board_stash(const QueueStats *(*next)(void), int count,
						bool outside);

extern void board_read(BoardReading *reading);

/*
 * A census counts the rows that its snapshot sees, with the tables already
 * locked.  It must end even after an error, then with NULL.  Beginning returns
 * a registered snapshot, or NULL if another census is under way.
 */
extern Snapshot board_begin_census(void);
extern void board_end_census(const QueueStats *counts, int count);

#endif /* ERRAND_SHARED_STATS_H */
