/*
 * edit.h
 *	  What edit.c offers to the rest of the queue layer.
 */
#ifndef ERRAND_EDIT_H
#define ERRAND_EDIT_H

#include "store/store.h"

/* Cancels the jobs with that key that wait for a retry.  It can wait. */
extern void cancel_retries_by_key(Store *store, const char *queue,
								  const char *key);

#endif /* ERRAND_EDIT_H */
