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

/*
 * What a task remembers from one step of a pass to the next.  A pass begins
 * with this zeroed, and at POSITION_MIN.
 */
typedef struct TaskProgress
{
	bool midway; /* through a pass that takes several steps */
	int stage;
	int held; /* rows that it could not act on */
	Position position;
	char queue[QUEUE_NAME_SIZE];
	TimestampTz earliest;
	int64 usecs_spent;
} TaskProgress;

/* What has happened since a task's pass began. */
typedef struct PassRecord
{
	MonoTime posted; /* the earliest time that has been posted for the task */
	bool met_held_rows;
	bool failed;
	int64 idle_usecs; /* in steps that wrote nothing, since the last retry */
} PassRecord;

typedef struct AgendaItem
{
	SchedulerTask task; /* hash key */
	pairingheap_node node;
	MonoTime when;
	MonoTime rest_until;   /* nothing brings it forward beyond this */
	int retries;		   /* passes in a row that failed or met held rows */
	dlist_node retry_link; /* in use while retries is not 0 */
	bool failing;
	MonoTime locked_out_at; /* since when each step has met a lock, or 0 */
	TaskProgress progress;
	PassRecord pass;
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
