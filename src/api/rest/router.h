/*
 * router.h
 *	  The parts of a FrontEnd that serves a table of routes, with bearer tokens
 *	  and errors in JSON.
 */
#ifndef ERRAND_ROUTER_H
#define ERRAND_ROUTER_H

#include "api/rest/api.h"

/* A route's flags. */
#define PUBLIC 1 /* needs no token */
#define QUERY 2	 /* its handler reads the query; otherwise one is refused */
#define BODY 4	 /* likewise for the body, which may otherwise only be {} */

#define MAX_ROUTE_ARGS 3

typedef struct Route
{
	const char *method;
	const char *pattern;
	RouteHandler *handler;
	int flags;
} Route;

/*
 * "routes" ends with a row of zeros, and the first that matches is taken.  A
 * request that matches none needs a token, and then gets 404 or 405.
 */
extern Oid router_authenticate(const Route *routes, Request *request);
extern void router_handle(const Route *routes, Request *request);
extern void router_render_error(Request *request, const ErrorData *error,
								int status);

/* The request's route, or NULL.  It does not raise or allocate. */
extern const Route *router_find(const Route *routes, const Request *request);

/*
 * For an authenticated request that has a route: sets its handler's "args", and
 * refuses a query that the route does not take.
 */
extern void router_read_target(const Request *request, const char **args);

#endif /* ERRAND_ROUTER_H */
