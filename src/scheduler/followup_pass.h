/*
 * followup_pass.h
 *	  The scheduler's pass through a list of follow-ups.
 */
#ifndef ERRAND_FOLLOWUP_PASS_H
#define ERRAND_FOLLOWUP_PASS_H

#include "scheduler/step.h"

/* The task's queue is the name of the list. */
extern StepFunction pass_through_followups;

#endif /* ERRAND_FOLLOWUP_PASS_H */
