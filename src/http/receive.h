/*
 * receive.h
 *	  Taking in a request, or refusing it before it is whole.
 */
#ifndef ERRAND_HTTP_RECEIVE_H
#define ERRAND_HTTP_RECEIVE_H

#include "http/exchange.h"

/*
 * These are called for an exchange in EXCHANGE_RECEIVING, outside any
 * transaction.  After a refusal it is in EXCHANGE_REPLYING or EXCHANGE_CUT_OFF.
 */

/*
 * The arguments are those of framing_read().  Returns true for a refusal that
 * must be sent now, rather than when the body has been discarded.
 */
extern bool receive_head(Exchange *exchange, const char *method,
						 const char *version, bool came_whole);
extern void receive_body(Exchange *exchange, const char *data, size_t size);

/* The request is whole, and joins the queue for a batch. */
extern void receive_end(Exchange *exchange);

/* The client has run out of time, and is about to be disconnected. */
extern void receive_time_out(Exchange *exchange);

#endif /* ERRAND_HTTP_RECEIVE_H */
