/*
 * pool.h
 *	  Sharing errand.max_handler_workers among the cluster's queues.
 */
#ifndef ERRAND_POOL_H
#define ERRAND_POOL_H

#include "workers/launcher.h"

/* A request for one worker, which lasts until that worker exits. */
typedef struct WorkerRequest
{
	int number; /* the worker's in the roster; 0 if the entry is free */
	Oid database;
	Oid role;
	char queue[QUEUE_NAME_SIZE];
	MonoTime made_at;
	bool granted;	 /* it counts against the limit */
	Latch *latch;	 /* the worker's, once it has started */
	bool has_looked; /* the worker has tried its first claim */
	bool busy;		 /* the worker has a job */

	/* Set by the launcher, for the worker. */
	bool others_wait; /* it should not stay if it is idle */
	bool must_yield;  /* it should not stay beyond its turn */
} WorkerRequest;

/* One queue's requests, in this database. */
typedef struct PoolUsage
{
	int requests;
	int starting;			 /* of those, how many have yet to try a claim */
	int running;			 /* and how many have a job */
	const char *why_waiting; /* of one that has no process, or NULL */
} PoolUsage;

extern PoolUsage pool_usage(const char *queue);

/* For the scheduler.  pool_request() returns false if there is no room. */
extern bool pool_request(const char *queue, Oid role);
extern void pool_withdraw(const char *queue);

/* For the launcher. */
extern WorkerPlanner pool_plan_workers;

/*
 * For a worker.  pool_attach() returns NULL if the request was withdrawn.  The
 * launcher sets the worker's latch when it changes the entry.
 */
extern volatile WorkerRequest *pool_attach(int number);
extern void pool_report(bool busy);

extern void pool_shmem_request(void);
extern void pool_shmem_init(void);

#endif /* ERRAND_POOL_H */
