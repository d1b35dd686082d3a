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
	JsonPath *filter; /* NULL if it has none that can be used */
	const char *flaw; /* why its filter cannot be, or NULL */
	bool has_role;
	Oid role; /* that subscribed; it may have been dropped */
} Subscription;

/*
 * Like settings and grants, these are the newest committed subscriptions at
 * every isolation level.  They are in no order.  With needs_all, the first
 * raises EQ002 if one has moved to another shard.
 */
extern List *subscriptions_matching(Store *store, const char *topic,
									bool needs_all);
extern List *subscriptions_all(Store *store);
extern Subscription *subscription_find(Store *store, const char *queue,
									   const char *pattern);

/* subscribers.c.  Those of a list of Subscriptions that have not stopped. */
extern List *subscriptions_delivering(Store *store, List *subscriptions);

#endif /* ERRAND_SUBSCRIPTIONS_H */
