/*
 * sweeps.h
 *	  The duties that walk a whole queue or index, a little at each step.
 */
#ifndef ERRAND_SWEEPS_H
#define ERRAND_SWEEPS_H

#include "scheduler/step.h"

extern StepFunction sweep_for_expired;
extern StepFunction sweep_for_groups;

/*
 * Moves on to the first of the queue's groups or tenants whose hash is at least
 * the one given, and sees to it.  Returns false if there is none.
 */
typedef bool HashVisitor(TaskStep *step, Store *store, int64 *hash);

/* Visits some more of them, in order. */
extern void sweep_hashes(TaskStep *step, Store *store, HashVisitor *visit);

/* Gives the duty to each queue that has an entry in the index. */
extern void sweep_index(TaskStep *step, Store *store, IndexId index, Duty duty);

#endif /* ERRAND_SWEEPS_H */
