/*
 * ledger.h
 *	  Whom this transaction must wake when it ends.
 */
#ifndef ERRAND_LEDGER_H
#define ERRAND_LEDGER_H

#include "shmem/mailbox.h"

/* A row of the queue is about to be taken: wake a waiter after a rollback. */
extern void ledger_hold(const char *queue);

/* The queue may gain claimable work at commit. */
extern void ledger_wake(const char *queue);

/* A job of the queue is finished or removed at commit. */
extern void ledger_finish(const char *queue);

/* The scheduler has a plain duty at that time. */
extern void ledger_post(const char *queue, Duty duty, TimestampTz when);

/*
 * The scheduler should see whether the group has a job to admit.  Unless that
 * is needed, it would have looked within a second anyway.
 */
extern void ledger_post_group(const char *queue, int64 group_hash, bool needed);

extern void ledger_install_hooks(void);

#endif /* ERRAND_LEDGER_H */
