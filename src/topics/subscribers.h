/*
 * subscribers.h
 *	  A subscription delivers only while the role that made it may consume.
 */
#ifndef ERRAND_SUBSCRIBERS_H
#define ERRAND_SUBSCRIBERS_H

#include "topics/subscriptions.h"

/* Those of a list of Subscriptions that have not stopped. */
extern List *subscriptions_delivering(Store *store, List *subscriptions);

#endif /* ERRAND_SUBSCRIBERS_H */
