/*
 * tenant_duties.h
 *	  The duties that look after tenants' turns.
 */
#ifndef ERRAND_TENANT_DUTIES_H
#define ERRAND_TENANT_DUTIES_H

#include "scheduler/step.h"

extern StepFunction unpark_tenant;
extern StepFunction unpark_all_tenants;
extern StepFunction tidy_turns;
extern StepFunction restore_turns;

#endif /* ERRAND_TENANT_DUTIES_H */
