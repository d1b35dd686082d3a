/*
 * batch.h
 *	  Running the requests that arrived together in one transaction.
 */
#ifndef ERRAND_HTTP_BATCH_H
#define ERRAND_HTTP_BATCH_H

#include "util/clock.h"

extern void batch_init(void);

/* When batch_run() next has something to run, as things stand. */
extern MonoTime batch_next_due(void);

/* Runs and commits one batch.  Returns false if there was nothing to run. */
extern bool batch_run(void);

#endif /* ERRAND_HTTP_BATCH_H */
