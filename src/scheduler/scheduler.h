/*
 * scheduler.h
 *	  The worker that does a database's timed work.
 */
#ifndef ERRAND_SCHEDULER_H
#define ERRAND_SCHEDULER_H

#include "workers/launcher.h"

extern WorkerPlanner scheduler_plan_workers;
extern PGDLLEXPORT void errand_scheduler_main(Datum arg);

#endif /* ERRAND_SCHEDULER_H */
