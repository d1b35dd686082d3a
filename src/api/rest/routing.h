/*
 * routing.h
 *	  The parts of a FrontEnd that serves a table of routes, with bearer tokens
 *	  and errors in JSON.
 */
#ifndef ERRAND_ROUTING_H
#define ERRAND_ROUTING_H

#include "api/rest/api.h"

/*
 * Its routes end with a row of zeros, and the first that matches is taken.  A
 * request that matches none needs a token, and then gets 404 or 405.
 */
extern Oid routing_authenticate(Request *request);
extern void routing_handle(Request *request);
extern void routing_render_error(Request *request, const ErrorData *error,
								 int status);

/* The request's route, or NULL.  It does not raise or allocate. */
extern const Route *routing_find(const Request *request);

/* Decodes the address of an authenticated request that has a route. */
extern Call routing_begin_call(Request *request);

#endif /* ERRAND_ROUTING_H */
