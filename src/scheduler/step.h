/*
 * step.h
 *	  One step of a task: what a duty's function is given, and gives back.
 */
#ifndef ERRAND_STEP_H
#define ERRAND_STEP_H

#include "queue/maintenance.h"
#include "scheduler/agenda.h"

typedef struct TaskStep
{
	const SchedulerTask *task;
	bool careful; /* the last step failed: give each row a subtransaction */
	TaskProgress *progress; /* kept only if the step commits */

	/* Results.  The next step comes when both of these times have passed. */
	TimestampTz next;	 /* AT_ONCE, a stored time, or NEVER (at first) */
	MonoTime rest_until; /* AT_ONCE at first */
	bool met_held_rows;	 /* if so, it is tried again within a second anyway */
	char *failure;		 /* why a careful step passed over a row */
} TaskStep;

/* Does a bounded amount of work, with a snapshot, and waits for no row. */
typedef void StepFunction(TaskStep *step, Store *store);

/* Puts a task on the agenda, due at once. */
extern void task_add(Duty duty, const char *queue, int64 arg);

/* Applies the action to the rows; in a careful step, to one at a time. */
extern void step_act(TaskStep *step, Store *store, Row *rows, int count,
					 Maintenance *action);

/*
 * Applies the action to a batch of the rows whose time in the index, plus the
 * delay, has come, and sets step->next to when the next one's will.
 */
extern void step_take_due(TaskStep *step, Store *store, IndexId index,
						  int64 delay, Maintenance *action);

/* The most rows that step_take_due() passes to one call of its action. */
#define STEP_BATCH_SIZE 500

#endif /* ERRAND_STEP_H */
