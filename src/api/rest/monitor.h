/*
 * monitor.h
 *	  The routes for watching errand: /metrics and the dashboard.
 */
#ifndef ERRAND_MONITOR_H
#define ERRAND_MONITOR_H

#include "api/rest/api.h"
#include "metrics/metrics.h"

/* metrics.c */
extern RouteHandler route_metrics;
extern Metrics *require_metrics(void); /* raises if no queue is readable */

/* ui.c */
extern RouteHandler route_ui_redirect;
extern RouteHandler route_ui_file;

/* ui_data.c */
extern RouteHandler route_ui_overview;
extern RouteHandler route_ui_queue;

#endif /* ERRAND_MONITOR_H */
