/*
 * job_context.h
 *	  What one job waits for, and which jobs are next to it in a workflow.
 */
#ifndef ERRAND_JOB_CONTEXT_H
#define ERRAND_JOB_CONTEXT_H

#include "policy/limits/limits.h"
#include "store/spi.h"

/* Some of a job's prerequisites or dependents: those that the user may read. */
typedef struct Neighbours
{
	SpiRows *jobs; /* id, queue and state, in order of id */
	bool more;	   /* the limit has left some out */
} Neighbours;

/* Members that do not apply to the job are zero, or NO_TIME. */
typedef struct JobContext
{
	Neighbours prerequisites; /* these include the awaited one */
	Neighbours dependents;

	int64 awaited;		 /* the prerequisite that it waits for now */
	Jsonb *suspension;	 /* an array: its step, and then the signals */
	TimestampTz wake_at; /* when it stops waiting for these anyway */
	int64 group_leader;	 /* the job that it is blocked behind */
	Restraint tenant_restraint;
	bool lease_renewed; /* it is running, and this attempt has called extend */
} JobContext;

/*
 * For a job that the current user may read.  It visits about "limit" edges on
 * each side, however many there are.
 */
extern JobContext *queue_job_context(const Job *job, int limit);

#endif /* ERRAND_JOB_CONTEXT_H */
