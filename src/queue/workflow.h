/*
 * workflow.h
 *	  What a front end can ask about steps, signals and prerequisites.
 *
 * The rules at the top of queue.h hold for these too.
 */
#ifndef ERRAND_WORKFLOW_H
#define ERRAND_WORKFLOW_H

#include "queue/options.h"
#include "store/spi.h"

/* What a job is to wait for.  Members that are not given are NULL. */
typedef struct Suspension
{
	const char *step;
	const JobIds *after;
	const char **signals;
	int nsignals;
	const Interval *timeout;
} Suspension;

/* suspend.c.  These can wait.  A NULL value stands for JSON's null. */
extern Jsonb *queue_checkpoint(const char *receipt, const char *step,
							   Jsonb *value);

/* The step's outcome, or NULL if the job is now blocked. */
extern Jsonb *queue_suspend(const char *receipt, const Suspension *suspension);

/* These wait only for another sender of the same signal. */
extern bool queue_signal(int64 id, const char *name, Jsonb *value);
extern int64 queue_signal_by_key(const char *queue, const char *unique_key,
								 const char *name, Jsonb *value);

/*
 * workflow_pages.c.  Each returns up to "limit" rows, whose last column is what
 * to pass as "after" for the rows that follow; or NULL if the job is absent.
 * The other columns are those of inputs() and steps().
 */
typedef SpiRows *WorkflowPage(int64 id, int64 after, int limit);

extern WorkflowPage queue_inputs;
extern WorkflowPage queue_steps;

#endif /* ERRAND_WORKFLOW_H */
