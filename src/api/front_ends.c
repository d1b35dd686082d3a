/*-------------------------------------------------------------------------
 *
 * front_ends.c
 *	  The table of front ends, and the HTTP processes' entry points.
 *
 * The HTTP server knows no route, so it is handed this table.  A new
 * protocol is one more row in it.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "api/dashboard/dashboard.h"
#include "api/rest/api.h"
#include "api/sqs/endpoint.h"
#include "http/server.h"

/* The postmaster finds these by name. */
extern PGDLLEXPORT void errand_http_main(Datum arg);
extern PGDLLEXPORT void errand_http_offload_main(Datum arg);

/* In the order in which they are asked.  The last accepts every request. */
static const FrontEnd *const front_ends[] = {
	&sqs_front_end,
	&dashboard_front_end,
	&api_front_end,
	NULL,
};

void
errand_http_main(Datum arg)
{
	http_server_main(arg, front_ends);
}

void
errand_http_offload_main(Datum arg)
{
	http_offload_main(arg, front_ends);
}
