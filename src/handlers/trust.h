/*
 * trust.h
 *	  Whether a handler may run as its role.  These need a transaction.
 */
#ifndef ERRAND_TRUST_H
#define ERRAND_TRUST_H

#include "store/handler_row.h"

/* For set_handler().  Fills in the signature and all that follows it. */
extern void trust_vouch(Handler *handler);

/* For the scheduler, if the row is not vetted.  False if it is held. */
extern bool trust_vet(Handler *handler);

/* Why the handler must not run, or NULL if it may. */
extern char *trust_refusal(const Handler *handler);

#endif /* ERRAND_TRUST_H */
