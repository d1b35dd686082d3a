/*
 * agenda.h
 *	  The scheduler's tasks, in order of time.
 */
#ifndef ERRAND_AGENDA_H
#define ERRAND_AGENDA_H

#include "lib/ilist.h"
#include "lib/pairingheap.h"

#include "wakeup/mailbox.h"
#include "store/scan.h"

/* What a task remembers from one step to the next.  It is zeroed at first. */
typedef struct TaskProgress
{
	bool midway; /* through a pass that takes several steps */
	int stage;
	Position position;
	char queue[QUEUE_NAME_SIZE];
	TimestampTz earliest;
	int64 usecs_spent;
	MonoTime rest_until;
} TaskProgress;

typedef struct AgendaItem
{
	SchedulerTask task; /* hash key */
	pairingheap_node node;
	MonoTime when;
	MonoTime posted;	   /* the earliest time posted since its pass began */
	int retries;		   /* steps in a row that failed or met held rows */
	dlist_node retry_link; /* in use while retries is not 0 */
	bool failing;
	MonoTime locked_out_at; /* since when each step has met a lock, or 0 */
	TaskProgress progress;
} AgendaItem;

extern void agenda_clear(void);

/* Adds the task, or brings it forward if it is listed for a later time. */
extern void agenda_add(const SchedulerTask *task, MonoTime when);
extern AgendaItem *agenda_first(void); /* NULL if it is empty */

/* NEVER removes the item, and frees it. */
extern void agenda_move(AgendaItem *item, MonoTime when);

extern void agenda_set_retries(AgendaItem *item, int retries);

/* Brings forward every item that waits for rows that others held. */
extern void agenda_retry_now(void);

#endif /* ERRAND_AGENDA_H */
