/*
 * follow_ups.h
 *	  The duties of workflows: follow-ups, and waits that have reached their
 *time.
 */
#ifndef ERRAND_FOLLOW_UPS_H
#define ERRAND_FOLLOW_UPS_H

#include "scheduler/step.h"

extern StepFunction do_follow_ups;
extern StepFunction wake_waiting_jobs;

#endif /* ERRAND_FOLLOW_UPS_H */
