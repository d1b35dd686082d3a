/*
 * sweeps.h
 *	  The duties that walk a whole queue or index, a little at each step.
 */
#ifndef ERRAND_SWEEPS_H
#define ERRAND_SWEEPS_H

#include "scheduler/step.h"

extern StepFunction sweep_for_expired;
extern StepFunction sweep_for_groups;
extern StepFunction unpark_all_tenants;
extern StepFunction restore_tickets;

/* Gives the duty to each queue that has an entry in the index. */
extern void sweep_index(TaskStep *step, Store *store, IndexId index, Duty duty);

#endif /* ERRAND_SWEEPS_H */
