/*
 * edit.h
 *	  What edit.c offers to the rest of the queue layer.
 */
#ifndef ERRAND_EDIT_H
#define ERRAND_EDIT_H

#include "policy/keys.h"

/* Cancels the key's earlier jobs that wait for a retry.  It can wait. */
extern void cancel_retries_by_key(Store *store, const KeyRequest *request,
								  int64 holder);

#endif /* ERRAND_EDIT_H */
