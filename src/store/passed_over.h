/*
 * passed_over.h
 *	  The jobs with a unique key that could not move because they were held.
 */
#ifndef ERRAND_PASSED_OVER_H
#define ERRAND_PASSED_OVER_H

#include "store/job.h"

/* What has happened to a job, in this order, since it entered its state. */
typedef enum PassedOver
{
	NOT_PASSED_OVER,
	PASSED_OVER_ONCE,
	PASSED_OVER_RELOCKED, /* and then another producer has locked it */
	PASSED_OVER_AGAIN
} PassedOver;

/* Someone wanted the scan's current row, but another transaction holds it. */
extern void passed_over_note(const QueueScan *scan);
extern void passed_over_note_job(const Job *job);

/* A producer has locked the job. */
extern void passed_over_note_lock(const Job *job);

extern PassedOver passed_over_status(const Job *job);

extern void passed_over_shmem_init(void);

#endif /* ERRAND_PASSED_OVER_H */
