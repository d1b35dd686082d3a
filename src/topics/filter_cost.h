/*
 * filter_cost.h
 *	  Keeping a filter's cost in proportion to the payload.
 */
#ifndef ERRAND_FILTER_COST_H
#define ERRAND_FILTER_COST_H

#include "utils/jsonpath.h"

/* Raises 22023 for a filter that uses a variable, or is costly by design. */
extern void filter_check_cost(JsonPath *filter);

/* Whether running it on this payload costs in proportion to the payload. */
extern bool filter_is_affordable(JsonPath *filter, Jsonb *payload);

#endif /* ERRAND_FILTER_COST_H */
