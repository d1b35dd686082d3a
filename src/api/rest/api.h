/*
 * api.h
 *	  The front end for errand's own routes, which api.c lists.
 */
#ifndef ERRAND_API_H
#define ERRAND_API_H

#include "http/request.h"

#define JSON_TYPE "application/json"

/*
 * A route's handler; request.h says how it is run.  "args" has the decoded
 * text of each "*" in the route's pattern.  A "*" is one segment of the path,
 * and a final "**" is all the rest, which may be empty.  HEAD is run as GET.
 */
typedef void RouteHandler(Request *request, const char *const *args);

/* The same for requests with one path and query: see FrontEnd.handle_bundle. */
typedef bool BundleHandler(Request **requests, int count,
						   const char *const *args);

extern const FrontEnd api_front_end;

/* Raises the error that is a 404. */
#define not_found(...) \
	ereport(ERROR, (errcode(ERRCODE_NO_DATA_FOUND), errmsg(__VA_ARGS__)))

#endif /* ERRAND_API_H */
