/*
 * errors.h
 *	  A job's record of its last failures.
 */
#ifndef ERRAND_ERRORS_H
#define ERRAND_ERRORS_H

#include "store/job.h"

/*
 * Adds {"attempt", "at", "error", "worker"}.  The error may be NULL.  The
 * worker is the holder of the job's receipt, so call this before that ends.
 */
extern void errors_append(Job *job, const char *error, TimestampTz at);

#endif /* ERRAND_ERRORS_H */
