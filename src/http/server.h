/*
 * server.h
 *	  The HTTP server's two kinds of process.
 *
 * The server knows no route.  Each main function is given the front ends that
 * answer requests, as an array that ends in NULL and lasts for the life of the
 * process.  A request goes to the first one that accepts it, so the last must
 * accept them all.  Neither function returns.
 */
#ifndef ERRAND_HTTP_SERVER_H
#define ERRAND_HTTP_SERVER_H

#include "http/request.h"
#include "workers/launcher.h"

/* server.c.  Which HTTP workers the launcher should keep running. */
extern WorkerPlanner http_plan_workers;

/* The HTTP worker, which the launcher starts. */
extern void http_server_main(Datum arg, const FrontEnd *const *front_ends);

/*
 * offload_worker.c.  The process that runs one long request.  The HTTP worker
 * starts it by the name of the exported function that calls this one.
 */
#define OFFLOAD_WORKER_FUNCTION "errand_http_offload_main"

extern void http_offload_main(Datum arg, const FrontEnd *const *front_ends);

#endif /* ERRAND_HTTP_SERVER_H */
