/*
 * ui.h
 *	  The handlers of the dashboard's routes.
 */
#ifndef ERRAND_DASHBOARD_UI_H
#define ERRAND_DASHBOARD_UI_H

#include "api/rest/api.h"

/* ui.c */
extern RouteHandler route_ui_redirect;
extern RouteHandler route_ui_file;

/* ui_data.c */
extern RouteHandler route_ui_overview;
extern RouteHandler route_ui_queue;

#endif /* ERRAND_DASHBOARD_UI_H */
