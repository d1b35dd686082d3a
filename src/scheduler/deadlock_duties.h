/*
 * deadlock_duties.h
 *	  Breaking the cycles in which jobs wait for each other.
 */
#ifndef ERRAND_DEADLOCK_DUTIES_H
#define ERRAND_DEADLOCK_DUTIES_H

#include "scheduler/step.h"

extern StepFunction check_wait;
extern StepFunction check_waits;
extern StepFunction break_deadlocks;

#endif /* ERRAND_DEADLOCK_DUTIES_H */
