/*
 * bundle.h
 *	  Finding the queued requests that can be handled as one.
 */
#ifndef ERRAND_HTTP_BUNDLE_H
#define ERRAND_HTTP_BUNDLE_H

#include "http/exchange.h"

/*
 * Fills "members" with the first queued exchange, and the later ones that can
 * be bundled with it, in order.  Returns how many: 1 to MAX_BUNDLE.
 */
extern int bundle_collect(Exchange **members);

#endif /* ERRAND_HTTP_BUNDLE_H */
