/*
 * worker_plan.h
 *	  Which HTTP workers the launcher should keep running.
 */
#ifndef ERRAND_HTTP_WORKER_PLAN_H
#define ERRAND_HTTP_WORKER_PLAN_H

#include "workers/launcher.h"

extern WorkerPlanner http_plan_workers;

#endif /* ERRAND_HTTP_WORKER_PLAN_H */
