/*
 * rate.h
 *	  The recent claims of each queue that has a rate limit.
 */
#ifndef ERRAND_RATE_H
#define ERRAND_RATE_H

#include "access/xact.h"

#include "errand.h"

/*
 * Returns AT_ONCE if a job may be handed out at "now", or else when to ask
 * again.  The period is in microseconds.
 */
extern TimestampTz rate_peek(const char *queue, int limit, int64 period,
							 TimestampTz now);

/*
 * Records a claim that rate_peek() has just allowed.  The caller must hold the
 * queue's lock from one call to the other, and peek at no other queue between.
 */
extern void rate_take(const char *queue, int64 period);

/* If not, and rate_peek() refuses, it is because there is no room for a log. */
extern bool rate_is_logged(const char *queue);

/* Frees the queue's log if this transaction commits. */
extern void rate_drop_queue(const char *queue);

/* Frees a database's logs at once.  It cannot fail. */
extern void rate_forget(Oid database);

extern void rate_shmem_request(void);
extern void rate_shmem_init(void);
extern void rate_at_xact(XactEvent event);
extern void rate_at_subxact(SubXactEvent event, SubTransactionId id);

#endif /* ERRAND_RATE_H */
