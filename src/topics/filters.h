/*
 * filters.h
 *	  The JSON paths with which subscriptions choose payloads.
 */
#ifndef ERRAND_FILTERS_H
#define ERRAND_FILTERS_H

#include "utils/jsonpath.h"

/* Raises if the filter is too large, or is one that publish could not run. */
extern void filter_check(JsonPath *filter);

/*
 * Those of a list of Subscriptions that want the payload.  A filter that fails
 * on it does not want it, and raises no error.
 */
extern List *filters_apply(List *subscriptions, Jsonb *payload);

#endif /* ERRAND_FILTERS_H */
