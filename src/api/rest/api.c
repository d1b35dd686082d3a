/*-------------------------------------------------------------------------
 *
 * api.c
 *	  The front end for errand's own API, and its table of routes.
 *
 * openapi.json describes the routes, and a test compares it with this table.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "api/rest/bearer.h"
#include "api/rest/embedded.h"
#include "api/rest/json.h"
#include "api/rest/router.h"
#include "api/rest/routes.h"
#include "http/health.h"

static RouteHandler route_health;
static RouteHandler route_openapi;

/* The busiest come first. */
static const Route routes[] = {
	{"POST", "/v1/queues/*/jobs", route_enqueue, BODY},
	{"POST", "/v1/queues/*/claim", route_claim, QUERY | BODY},
	{"POST", "/v1/claim", route_claim_any, QUERY | BODY},
	{"POST", "/v1/receipts/*/complete", route_complete, BODY},
	{"POST", "/v1/receipts/complete", route_complete_many, BODY},
	{"POST", "/v1/receipts/*/extend", route_extend, BODY},
	{"POST", "/v1/receipts/*/fail", route_fail, BODY},
	{"POST", "/v1/receipts/*/release", route_release, BODY},
	{"POST", "/v1/queues/*/payloads", route_enqueue_payload, QUERY | BODY},
	{"POST", "/v1/receipts/*/checkpoint", route_checkpoint, BODY},
	{"POST", "/v1/receipts/*/suspend", route_suspend, BODY},
	{"POST", "/v1/jobs/*/signals/*", route_signal, BODY},
	{"POST", "/v1/queues/*/keys/*/signals/*", route_signal_by_key, BODY},
	{"GET", "/v1/jobs/*/inputs", route_inputs, QUERY},
	{"GET", "/v1/jobs/*/steps", route_steps, QUERY},
	{"GET", "/v1/jobs/*", route_get_job, QUERY},
	{"PATCH", "/v1/jobs/*", route_change_job, BODY},
	{"DELETE", "/v1/jobs/*", route_cancel, 0},
	{"POST", "/v1/jobs/*/retry", route_retry, 0},
	{"POST", "/v1/jobs/retry", route_retry_jobs, BODY},
	{"POST", "/v1/jobs/cancel", route_cancel_jobs, BODY},
	{"POST", "/v1/jobs/delete", route_delete_jobs, BODY},
	{"POST", "/v1/jobs/move", route_move_jobs, BODY},
	{"POST", "/v1/jobs/fail", route_fail_jobs, BODY},
	{"GET", "/v1/queues/*/jobs", route_list_jobs, QUERY},
	{"DELETE", "/v1/queues/*/keys/*", route_cancel_by_key, 0},
	{"GET", "/v1/queues", route_list_queues, 0},
	{"GET", "/v1/queues/*", route_get_queue, 0},
	{"PATCH", "/v1/queues/*", route_configure_queue, BODY},
	{"DELETE", "/v1/queues/*", route_drop_queue, QUERY | BODY},
	{"POST", "/v1/queues/*/pause", route_pause_queue, 0},
	{"POST", "/v1/queues/*/resume", route_resume_queue, 0},
	{"POST", "/v1/queues/*/purge", route_purge_queue, BODY},
	{"POST", "/v1/queues/*/retry-dead", route_retry_dead, 0},
	{"POST", "/v1/queues/*/redrive", route_redrive, BODY},
	{"GET", "/v1/queues/*/tenants", route_list_tenants, QUERY},
	{"PATCH", "/v1/queues/*/tenants/*", route_configure_tenant, BODY},
	{"POST", "/v1/queues/*/tenants/*/purge", route_purge_tenant, 0},
	{"POST", "/v1/topics/*/jobs", route_publish, BODY},
	{"GET", "/v1/subscriptions", route_list_subscriptions, 0},
	{"PUT", "/v1/queues/*/subscriptions/*", route_subscribe, BODY},
	{"DELETE", "/v1/queues/*/subscriptions/*", route_unsubscribe, 0},
	{"GET", "/v1/crons", route_list_crons, 0},
	{"PUT", "/v1/crons/*", route_set_cron, BODY},
	{"DELETE", "/v1/crons/*", route_drop_cron, 0},
	{"POST", "/v1/crons/*/pause", route_pause_cron, 0},
	{"POST", "/v1/crons/*/resume", route_resume_cron, 0},
	{"POST", "/v1/crons/*/run", route_run_cron, 0},
	{"GET", "/v1/handlers", route_list_handlers, 0},
	{"GET", "/v1/workers", route_list_workers, 0},
	{"GET", "/healthz", route_health, PUBLIC | QUERY},
	{"GET", "/openapi.json", route_openapi, PUBLIC | QUERY},
	{"GET", "/metrics", route_prometheus, QUERY},
	{0},
};

static void
route_health(Request *request, const char *const *args)
{
	health_check();
	appendStringInfoString(reply_object(request, 200), "\"status\": \"ok\"}");
}

static void
route_openapi(Request *request, const char *const *args)
{
	const EmbeddedFile *file = embedded_file("openapi.json");

	appendBinaryStringInfo(reply_begin(request, 200, JSON_TYPE), file->data,
						   file->size);
}

static Oid
authenticate(Request *request)
{
	return router_authenticate(routes, request);
}

static void
handle(Request *request)
{
	router_handle(routes, request);
}

/* NULL for a route whose requests always run alone. */
static BundleHandler *
bundle_handler(const Route *route)
{
	if (route != NULL && route->handler == route_enqueue)
		return route_enqueue_bundle;
	if (route != NULL && route->handler == route_claim)
		return route_claim_bundle;
	return NULL;
}

static bool
can_bundle(const Request *first, const Request *other)
{
	return strcmp(first->path, other->path) == 0 &&
		   strcmp(first->method, other->method) == 0 &&
		   strcmp(first->query, other->query) == 0 &&
		   bundle_handler(router_find(routes, first)) != NULL &&
		   bearer_is_same(first, other);
}

static bool
handle_bundle(Request **requests, int count)
{
	const char *args[MAX_ROUTE_ARGS] = {0};

	router_read_target(requests[0], args);
	return bundle_handler(requests[0]->state)(requests, count, args);
}

const FrontEnd api_front_end = {
	.identify = bearer_identify,
	.authenticate = authenticate,
	.handle = handle,
	.can_bundle = can_bundle,
	.handle_bundle = handle_bundle,
	.render_error = router_render_error,
};
