/*
 * mailbox.h
 *	  Deadlines on their way from backends to a database's scheduler.
 */
#ifndef ERRAND_MAILBOX_H
#define ERRAND_MAILBOX_H

#include "errand.h"

typedef enum Duty
{
	DUTY_PROMOTE,	 /* scheduled jobs that are due */
	DUTY_REAP,		 /* lapsed leases */
	DUTY_PRUNE_DONE, /* completed and cancelled jobs past keep_completed */
	DUTY_PRUNE_DEAD, /* dead jobs past keep_dead */
	DUTY_PRUNE_KEYS, /* keys past unique_for */
	DUTY_EXPIRE,	 /* jobs past max_age */
	DUTY_ADMIT_ALL,	 /* blocked jobs of every group */
	DUTY_ANNOUNCE,	 /* NOTIFY, if there is claimable work */
	DUTY_CRON,		 /* due crons; the queue is "" */
	DUTY_FRONT_END,	 /* a front end's own work; the queue is "" */
	DUTY_ADMIT,		 /* blocked jobs of the group whose hash is arg */
	DUTY_AWAIT_XACT, /* arg is a bit for each duty to do, over a prepared xid */
	DUTY_SWEEP		 /* find every queue's duties; the queue is "" */
} Duty;

#define DUTY_SQS_MOVE DUTY_FRONT_END

/* The duties before DUTY_ADMIT take no argument. */
#define NUM_PLAIN_DUTIES DUTY_ADMIT

/* Zero-padded, so that it can be hashed and compared as bytes. */
typedef struct Errand
{
	int64 arg;
	uint8 duty;
	char queue[QUEUE_NAME_SIZE + 6];
} Errand;

extern void errand_init(Errand *errand, Duty duty, const char *queue,
						int64 arg);

/* For any backend.  These never fail, so commit and abort may call them. */
extern void mailbox_post(Duty duty, const char *queue, int64 arg,
						 TimestampTz when);
extern void mailbox_retry_holes(void);
extern void mailbox_note_listener(void);
extern bool mailbox_has_listeners(void);

/* For the scheduler. */
typedef void (*MailReader)(const Errand *errand, TimestampTz when);

extern void mailbox_attach(void);
extern bool mailbox_collect(MailReader reader);
extern bool mailbox_sleep_until(TimestampTz when);
extern void mailbox_quiet_until(TimestampTz when);

extern void mailbox_shmem_request(void);
extern void mailbox_shmem_init(void);

#endif /* ERRAND_MAILBOX_H */
