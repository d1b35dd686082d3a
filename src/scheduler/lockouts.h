/*
 * lockouts.h
 *	  Showing in errand.workers that a lock keeps the scheduler from a task.
 */
#ifndef ERRAND_LOCKOUTS_H
#define ERRAND_LOCKOUTS_H

#include "scheduler/agenda.h"

extern void lockouts_init(void);

/* Call around each step.  "timed_out" says that it gave up on a lock. */
extern void lockouts_begin_step(const AgendaItem *item);
extern void lockouts_end_step(AgendaItem *item, bool timed_out);

/* Call when the agenda is cleared. */
extern void lockouts_clear(void);

#endif /* ERRAND_LOCKOUTS_H */
