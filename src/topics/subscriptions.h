/*
 * subscriptions.h
 *	  Which queues get a copy of what is published to a topic.
 */
#ifndef ERRAND_SUBSCRIPTIONS_H
#define ERRAND_SUBSCRIPTIONS_H

#include "store/store.h"
#include "utils/jsonpath.h"

typedef struct Subscription
{
	const char *queue;
	const char *pattern;
	JsonPath *filter; /* or NULL */
} Subscription;

/*
 * The subscriptions whose patterns match the topic, in no order.  Like settings
 * and grants, they are the newest committed ones at every isolation level.
 */
extern List *subscriptions_matching(Store *store, const char *topic);

#endif /* ERRAND_SUBSCRIPTIONS_H */
