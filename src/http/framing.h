/*
 * framing.h
 *	  Checking that a request's head says plainly where the request ends.
 */
#ifndef ERRAND_HTTP_FRAMING_H
#define ERRAND_HTTP_FRAMING_H

#include "http/exchange.h"

typedef struct Framing
{
	bool too_large;		 /* the head is */
	const char *problem; /* a hint on what is unclear, or NULL */
	bool chunked;
	uint64 length; /* the Content-Length, or 0 */
} Framing;

/* "method" and "version" must be the very pointers that the library gave. */
extern Framing framing_read(const Exchange *exchange, const char *method,
							const char *version);

/* Whether a chunked body, now whole, was followed by trailer fields. */
extern bool framing_has_trailers(const Exchange *exchange);

#endif /* ERRAND_HTTP_FRAMING_H */
