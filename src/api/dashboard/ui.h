/*
 * ui.h
 *	  The handlers of the dashboard's routes, which are no public interface.
 */
#ifndef ERRAND_DASHBOARD_UI_H
#define ERRAND_DASHBOARD_UI_H

#include "api/rest/api.h"

/* ui.c */
extern RouteHandler route_ui_redirect;
extern RouteHandler route_ui_file;

/* ui_overview.c */
extern RouteHandler route_ui_overview;

/* ui_jobs.c */
extern RouteHandler route_ui_queue;
extern RouteHandler route_ui_losses;
extern RouteHandler route_ui_jobs;
extern RouteHandler route_ui_job;

#endif /* ERRAND_DASHBOARD_UI_H */
