/*
 * last_claim.h
 *	  When a consumer last asked each queue for jobs.
 */
#ifndef ERRAND_LAST_CLAIM_H
#define ERRAND_LAST_CLAIM_H

#include "errand.h"

/* It counts at once, whatever becomes of the transaction. */
extern void last_claim_note(const char *queue, TimestampTz now);

/* NO_TIME if none is remembered.  This checks no access. */
extern TimestampTz last_claim_time(const char *queue);

extern void last_claim_shmem_init(void);

#endif /* ERRAND_LAST_CLAIM_H */
