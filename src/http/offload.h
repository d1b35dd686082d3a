/*
 * offload.h
 *	  Handing long requests to workers of their own.
 */
#ifndef ERRAND_HTTP_OFFLOAD_H
#define ERRAND_HTTP_OFFLOAD_H

#include "http/exchange.h"

/* Moves bytes to and from the workers, and starts new ones.  Never waits. */
extern void offload_advance(void);

/* When to call that again, if the latch is not set before. */
extern MonoTime offload_next_due(void);

/* Whether so many of a credential's requests have, or wait for, a worker. */
extern bool offload_has_at_least(uint64 credential, int count);

/* Ends our part in the request.  Its worker may still be running. */
extern void offload_detach(struct Offload *offload);

/* Before exiting: ends the workers, and answers their requests. */
extern void offload_stop(void);

#endif /* ERRAND_HTTP_OFFLOAD_H */
