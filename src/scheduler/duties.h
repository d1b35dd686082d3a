/*
 * duties.h
 *	  The scheduler's work, in steps of bounded size.
 */
#ifndef ERRAND_DUTIES_H
#define ERRAND_DUTIES_H

#include "wakeup/mailbox.h"
#include "store/scan.h"

/* One step of one errand. */
typedef struct Step
{
	const Errand *errand;
	MailReader add_errand;
	bool careful; /* the last step failed: give each row a subtransaction */

	/* Kept from step to step; zeroed at first. */
	struct Cursor
	{
		bool midway;
		int stage;
		Position position;
		char queue[QUEUE_NAME_SIZE];
		TimestampTz earliest;
		int64 usecs_spent;
		TimestampTz rest_until;
	} * cursor;

	/* Results. */
	TimestampTz next; /* AT_ONCE, a time or NEVER */
	bool in_doubt;	  /* it passed over rows that others hold */
	char *failure;	  /* why a careful step passed over a row */
} Step;

/* Needs a transaction with a snapshot.  Never waits for a row. */
extern void duty_step(Step *step);

/* For duties.c and sweeps.c. */
typedef void (*RowAction)(Store *store, Row *rows, int count, Step *step);

extern void step_add(Step *step, Duty duty, const char *queue, int64 arg);
extern void step_act(Step *step, Store *store, Row *rows, int count,
					 RowAction action);
extern void sweep_for_duties(Step *step, Store *store);
extern void sweep_for_expired(Step *step, Store *store);
extern void sweep_for_groups(Step *step, Store *store);

#endif /* ERRAND_DUTIES_H */
