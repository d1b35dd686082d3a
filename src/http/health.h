/*
 * health.h
 *	  Whether jobs can be served, for /healthz and errand.workers.
 */
#ifndef ERRAND_HTTP_HEALTH_H
#define ERRAND_HTTP_HEALTH_H

#include "workers/roster.h"

/* Raises the reason why no job can be served now, if any.  Needs a snapshot. */
extern void health_check(void);

/* Shows this in errand.workers, and logs it, unless it is there already. */
extern void health_report(WorkerState state, const char *detail);

/* Checks in a transaction of its own, and reports.  "listening" says where. */
extern void health_update(const char *listening);

#endif /* ERRAND_HTTP_HEALTH_H */
