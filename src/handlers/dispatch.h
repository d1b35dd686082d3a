/*
 * dispatch.h
 *	  What the scheduler does for handlers.
 *
 * None of these waits for a row.  Those that return a time say when to call
 * them again: AT_ONCE, a time or NEVER.
 */
#ifndef ERRAND_DISPATCH_H
#define ERRAND_DISPATCH_H

#include "queue/maintenance.h"

/* dispatch.c.  Requests a worker, if the queue's handler needs another. */
extern TimestampTz dispatch_queue(const char *queue);

/* watch.c.  Renews the leases of running commands, or stops them. */
extern TimestampTz watch_commands(Store *store);

/* maintenance_reap(), but renews the lease of a job whose command runs. */
extern Maintenance watch_reap;

/* When the lease of a job whose command is running should be renewed. */
extern TimestampTz watch_renewal_time(const Job *job);

#endif /* ERRAND_DISPATCH_H */
