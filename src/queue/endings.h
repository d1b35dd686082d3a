/*
 * endings.h
 *	  How jobs that no longer have a row ended.  queue.h has the reader.
 */
#ifndef ERRAND_ENDINGS_H
#define ERRAND_ENDINGS_H

#include "errand.h"

/*
 * The current subtransaction has deleted the row of a job in that final state.
 * This does nothing unless somebody waits for a job of the queue to finish.
 */
extern void endings_record(const char *queue, int64 id, JobState state);

extern void endings_shmem_init(void);

#endif /* ERRAND_ENDINGS_H */
