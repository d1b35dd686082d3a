/*
 * forget.h
 *	  Ending a queue's idempotency keys early.
 */
#ifndef ERRAND_FORGET_H
#define ERRAND_FORGET_H

/* Frees each key that unique_for holds.  Needs admin access, and can wait. */
extern void queue_forget_keys(const char *queue);

#endif /* ERRAND_FORGET_H */
