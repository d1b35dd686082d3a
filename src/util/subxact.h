/*
 * subxact.h
 *	  Work that may fail without failing its transaction.
 */
#ifndef ERRAND_SUBXACT_H
#define ERRAND_SUBXACT_H

/* Returns the function's error, in the current context, or NULL. */
extern ErrorData *try_in_subxact(void (*function)(void *), void *argument);

/* Whether an error is due to the server's state, and not to the work done. */
extern bool error_is_passing(int sqlerrcode);

#endif /* ERRAND_SUBXACT_H */
