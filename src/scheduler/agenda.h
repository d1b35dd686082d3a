/*
 * agenda.h
 *	  The scheduler's errands, in order of time.
 */
#ifndef ERRAND_AGENDA_H
#define ERRAND_AGENDA_H

#include "lib/pairingheap.h"
#include "scheduler/duties.h"

typedef struct AgendaItem
{
	Errand errand; /* hash key */
	pairingheap_node node;
	TimestampTz when;
	TimestampTz posted; /* the earliest mail since its pass began */
	int retries;		/* steps in a row that failed or were in doubt */
	bool failing;
	struct Cursor cursor;
} AgendaItem;

extern void agenda_clear(void);
extern void agenda_add(const Errand *errand, TimestampTz when);
extern AgendaItem *agenda_first(void); /* NULL if it is empty */

/* NEVER removes the item. */
extern void agenda_move(AgendaItem *item, TimestampTz when);

/* Brings forward every item that waits to be retried. */
extern void agenda_retry_now(void);

#endif /* ERRAND_AGENDA_H */
