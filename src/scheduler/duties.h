/*
 * duties.h
 *	  The kinds of work that the scheduler does.
 */
#ifndef ERRAND_DUTIES_H
#define ERRAND_DUTIES_H

#include "scheduler/step.h"

/*
 * Does the next step of a task, unless errand.scheduler turns its duty off.
 * Needs a transaction with a snapshot, which the caller then commits.
 */
extern void duty_step(TaskStep *step);

/* What the duty does, to follow "could not" in a message. */
extern const char *duty_description(Duty duty);

/* The mail of transactions that are prepared by now may have been lost. */
extern void duties_note_lost_mail(void);

/*
 * Supplies the work of DUTY_FRONT_END, when the library is loaded.  The
 * function does a bounded batch and returns when to call it again, or NEVER.
 */
extern void duties_set_front_end(const char *description,
								 TimestampTz (*step)(TimestampTz now));

#endif /* ERRAND_DUTIES_H */
