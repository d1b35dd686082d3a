/*
 * dashboard.h
 *	  The front end for the dashboard.
 */
#ifndef ERRAND_DASHBOARD_H
#define ERRAND_DASHBOARD_H

#include "http/request.h"

extern const FrontEnd dashboard_front_end;

#endif /* ERRAND_DASHBOARD_H */
