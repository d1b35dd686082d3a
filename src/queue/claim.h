/*
 * claim.h
 *	  Claiming on behalf of others.
 */
#ifndef ERRAND_CLAIM_H
#define ERRAND_CLAIM_H

#include "queue/queue.h"

/*
 * Stands for claim->max_jobs claims of one job each, by these workers in turn.
 * The jobs part ways, so group_batch does not apply.
 */
extern void queue_claim_for_each(Claim *claim, const char **workers);

/*
 * Whether the claim may count against the rate limit of a queue or a tenant.
 * A rollback does not undo that, so such a claim should not be made twice.
 */
extern bool claim_may_use_rate(const Claim *claim);

#endif /* ERRAND_CLAIM_H */
