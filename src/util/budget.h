/*
 * budget.h
 *	  How much one step of the scheduler may do.
 */
#ifndef ERRAND_BUDGET_H
#define ERRAND_BUDGET_H

#define BUDGET_BYTES ((int64) 1024 * 1024)

/* Starts a step's budget.  A process that never calls this has no limit. */
extern void budget_begin(void);

/* Whether this process has a budget.  If not, bytes need not be counted. */
extern bool budget_applies;

/* Counts bytes that the step has written, or has committed itself to write. */
extern void budget_spend(int64 bytes);

/*
 * Whether the step should leave the rest of its work to the next.  Ask only
 * after doing some, so that every step makes progress.
 */
extern bool budget_is_spent(void);

#endif /* ERRAND_BUDGET_H */
