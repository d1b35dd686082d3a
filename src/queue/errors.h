/*
 * errors.h
 *	  A job's record of its last failures.
 */
#ifndef ERRAND_ERRORS_H
#define ERRAND_ERRORS_H

#include "store/job.h"

/* Adds {"attempt", "at", "error"}.  The error may be NULL. */
extern void errors_append(Job *job, const char *error, TimestampTz at);

#endif /* ERRAND_ERRORS_H */
