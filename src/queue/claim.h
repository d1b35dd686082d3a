/*
 * claim.h
 *	  Claiming for several consumers at once.
 */
#ifndef ERRAND_CLAIM_H
#define ERRAND_CLAIM_H

#include "queue/queue.h"

/*
 * Stands for claim->max_jobs claims of one job each, by these workers in turn.
 * The jobs part ways, so group_batch does not apply.
 */
extern void queue_claim_for_each(Claim *claim, const char **workers);

#endif /* ERRAND_CLAIM_H */
