/*
 * trust.h
 *	  Whether a handler may run as its role.  These need a transaction.
 */
#ifndef ERRAND_TRUST_H
#define ERRAND_TRUST_H

#include "store/handler_row.h"

/* The signature that shows that set_handler() wrote this row, here. */
extern bytea *trust_sign(const Handler *handler);

/* Why the handler must not run, or NULL if it may. */
extern char *trust_refusal(const Handler *handler);

#endif /* ERRAND_TRUST_H */
