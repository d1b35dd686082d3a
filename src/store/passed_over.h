/*
 * passed_over.h
 *	  The jobs with a unique key that could not move because they were held.
 */
#ifndef ERRAND_PASSED_OVER_H
#define ERRAND_PASSED_OVER_H

#include "store/job.h"

/* Someone wanted the scan's current row, but another transaction holds it. */
extern void passed_over_note(const QueueScan *scan);
extern void passed_over_note_job(const Job *job);

extern bool was_passed_over(const Job *job);

extern void passed_over_shmem_request(void);
extern void passed_over_shmem_init(void);

#endif /* ERRAND_PASSED_OVER_H */
