/*
 * subscriber.h
 *	  A database whose tables a logical replication subscription fills.
 */
#ifndef ERRAND_SUBSCRIBER_H
#define ERRAND_SUBSCRIBER_H

#include "nodes/parsenodes.h"

/*
 * Whether a subscription, enabled or not, has any of the tables; and if so, a
 * phrase that says so and names what it lacks.  These follow catalog_require().
 */
extern bool subscriber_is_active(void);
extern const char *subscriber_explain(void);

extern void subscriber_take_over(const DropSubscriptionStmt *command);

#endif /* ERRAND_SUBSCRIBER_H */
