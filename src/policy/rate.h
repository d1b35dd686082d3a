/*
 * rate.h
 *	  The recent claims of each queue that has a rate limit.
 */
#ifndef ERRAND_RATE_H
#define ERRAND_RATE_H

#include "errand.h"

/* Both return AT_ONCE if a job may be handed out, or else when one may. */
extern TimestampTz rate_peek(const char *queue, int limit, int64 period,
							 TimestampTz now);
extern TimestampTz rate_take(const char *queue, int limit, int64 period,
							 TimestampTz now);
extern void rate_forget(Oid database);

/* False if the queue has no log, for want of room if it has been peeked at. */
extern bool rate_is_logged(const char *queue);

extern void rate_shmem_request(void);
extern void rate_shmem_init(void);

#endif /* ERRAND_RATE_H */
