/*
 * stats.h
 *	  The counters behind errand.metrics.
 */
#ifndef ERRAND_STATS_H
#define ERRAND_STATS_H

#include "access/xact.h"
#include "errand.h"

typedef enum StatsEvent
{
	EVENT_ENQUEUED,
	EVENT_CLAIMED,
	EVENT_COMPLETED,
	EVENT_FAILED,
	EVENT_LAPSED
} StatsEvent;

#define NUM_STATS_EVENTS (EVENT_LAPSED + 1)

/* These count when, and only if, the current (sub)transaction commits. */
extern void stats_count_depth(const char *queue, JobState state, int delta);
extern void stats_count_event(const char *queue, StatsEvent event);
extern void stats_count_wait(const char *queue,
							 int64 usecs); /* before a claim */
extern void stats_drop_queue(const char *queue);

/* Rows are being written from outside: count them again once that commits. */
extern void stats_note_external_write(void);

/* These act at once and never fail, so commit callbacks may call them. */
extern void stats_count_lateness(int64 usecs); /* of a scheduler batch */
extern void stats_distrust_depths(void); /* rows were written from outside */
extern void stats_reset(Oid database); /* it or its extension is new, or gone */

extern void stats_shmem_init(void);
extern void stats_at_xact(XactEvent event);
extern void stats_at_subxact(SubXactEvent event);

#endif /* ERRAND_STATS_H */
