/*
 * pending_wakeups.h
 *	  Whom this transaction must wake when it ends.
 */
#ifndef ERRAND_PENDING_WAKEUPS_H
#define ERRAND_PENDING_WAKEUPS_H

#include "access/xact.h"
#include "nodes/pg_list.h"
#include "wakeup/mailbox.h"

/* A row of the queue is about to be taken: wake a waiter after a rollback. */
extern void pending_wake_on_abort(const char *queue);

/* The queue may gain claimable work at commit. */
extern void pending_wake_consumer(const char *queue);

/* A job of the queue is finished or removed at commit. */
extern void pending_wake_watchers(const char *queue);

/* The scheduler has a duty that takes no argument, at that time. */
extern void pending_duty(const char *queue, Duty duty, TimestampTz when);

/*
 * It has a duty for one group, tenant or job, at once.  Returns false if the
 * transaction has noted too many of these, and this one is dropped.
 */
extern bool pending_task(const char *queue, Duty duty, int64 arg);

/* The queues for which this transaction has called pending_duty(). */
extern List *pending_duty_queues(Duty duty);

extern void pending_wakeups_at_xact(XactEvent event);
extern void pending_wakeups_at_subxact(SubXactEvent event, SubTransactionId id);

#endif /* ERRAND_PENDING_WAKEUPS_H */
