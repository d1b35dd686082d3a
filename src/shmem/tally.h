/*
 * tally.h
 *	  The counters behind errand.metrics.
 */
#ifndef ERRAND_TALLY_H
#define ERRAND_TALLY_H

#include "errand.h"

typedef enum TallyEvent
{
	TALLY_ENQUEUED,
	TALLY_CLAIMED,
	TALLY_COMPLETED,
	TALLY_FAILED,
	TALLY_LAPSED
} TallyEvent;

#define NUM_TALLY_EVENTS (TALLY_LAPSED + 1)

/* These count when, and only if, the current (sub)transaction commits. */
extern void tally_depth(const char *queue, JobState state, int delta);
extern void tally_event(const char *queue, TallyEvent event);
extern void tally_wait(const char *queue, int64 usecs); /* before a claim */
extern void tally_drop(const char *queue);

/* Rows are being written from outside: count them again once that commits. */
extern void tally_outside_write(void);

/* These act at once and never fail, so commit callbacks may call them. */
extern void tally_lateness(int64 usecs); /* of the scheduler, for one batch */
extern void tally_distrust_depths(void); /* rows were written from outside */
extern void tally_reset(Oid database); /* it or its extension is new, or gone */

extern void tally_shmem_request(void);
extern void tally_shmem_init(void);
extern void tally_install_hooks(void);

#endif /* ERRAND_TALLY_H */
