/*
 * framing.h
 *	  Checking that a request's head says plainly where the request ends.
 */
#ifndef ERRAND_HTTP_FRAMING_H
#define ERRAND_HTTP_FRAMING_H

#include "http/exchange.h"

typedef struct Framing
{
	bool too_large;		 /* the head exceeds a limit */
	const char *problem; /* a hint on what is unclear, or NULL */
	bool must_close;	 /* what follows might be part of this request */
	bool chunked;
	uint64 length;		 /* the Content-Length, or 0 */
	int length_fields;	 /* how many fields say where the body ends */
	size_t record_bytes; /* what the library needs for the fields */
} Framing;

/*
 * For the library's callback that follows the first line, with its own pointer
 * to the target.  Returns where the head ends, or NULL.
 */
extern const char *framing_find_end(struct MHD_Connection *handle,
									const char *target);

/*
 * "method" and "version" must be the very pointers that the library gave.
 * "came_whole" says that it has read nothing since framing_find_end().
 */
extern Framing framing_read(const Exchange *exchange, const char *method,
							const char *version, bool came_whole);

/* Whether a chunked body, now whole, was followed by trailer fields. */
extern bool framing_has_trailers(const Exchange *exchange);

#endif /* ERRAND_HTTP_FRAMING_H */
