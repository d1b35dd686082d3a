/*-------------------------------------------------------------------------
 *
 * dashboard.c
 *	  The front end for the dashboard, and its table of routes.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "api/dashboard/dashboard.h"
#include "api/rest/bearer.h"
#include "api/dashboard/ui.h"
#include "api/rest/router.h"

static const Route routes[] = {
	ROUTE("GET", "/", route_ui_redirect, PUBLIC),
	ROUTE("GET", "/ui", route_ui_redirect, PUBLIC),
	ROUTE("GET", "/ui/data/overview", route_ui_overview, 0),
	ROUTE("GET", "/ui/data/queues/{queue}", route_ui_queue, 0),
	ROUTE("GET", "/ui/data/queues/{queue}/{state}", route_ui_jobs, QUERY),
	ROUTE("GET", "/ui/data/losses/{queue}", route_ui_losses, QUERY),
	ROUTE("GET", "/ui/data/jobs/{id}", route_ui_job, 0),
	ROUTE("GET", "/ui/{file*}", route_ui_file, PUBLIC),
	{0},
};

static bool
accepts(const Request *request)
{
	const char *path = request->path;

	return strcmp(path, "/") == 0 || strcmp(path, "/ui") == 0 ||
		   strncmp(path, "/ui/", strlen("/ui/")) == 0;
}

const FrontEnd dashboard_front_end = {
	.accepts = accepts,
	.identify = bearer_identify,
	.authenticate = router_authenticate,
	.handle = router_handle,
	.render_error = router_render_error,
	.routes = routes,
};
