/*-------------------------------------------------------------------------
 *
 * route_metrics.c
 *	  The route that Prometheus scrapes.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "api/rest/routes.h"
#include "metrics/prometheus.h"
#include "metrics/recount_worker.h"

Metrics *
readable_metrics(void)
{
	Metrics *metrics = metrics_read(recount_launch);

	if (metrics == NULL)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to read any queue"),
				errhint("Grant it with errand.grant_access(role, 'read')."));
	return metrics;
}

void
route_prometheus(Request *request, const char *const *args)
{
	Metrics *metrics = readable_metrics();

	prometheus_write(reply_begin(request, 200, PROMETHEUS_CONTENT_TYPE),
					 metrics);
}
