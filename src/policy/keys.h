/*
 * keys.h
 *	  Unique keys.
 */
#ifndef ERRAND_KEYS_H
#define ERRAND_KEYS_H

#include "queue/queue.h"

typedef enum KeyClaim
{
	KEY_WON,	 /* the key is now held for the spec's id */
	KEY_FOUND,	 /* by an unclaimed job, which is now locked */
	KEY_RETAINED /* by unique_for, for a job that has moved on */
} KeyClaim;

/* Can wait.  Unless the key is won, sets *holder, or only its id. */
extern KeyClaim key_claim(Store *store, const char *queue, const JobSpec *spec,
						  Job *holder);

/* Gives a holder's key the spec's unique_for. */
extern void key_renew(Store *store, const Job *holder, const JobSpec *spec);

/* Frees the key of an owned job, if that holds one until it is claimed. */
extern void key_release(Store *store, const Job *job);

/* Cancels unfinished jobs with the key, or only those that await a retry. */
extern int64 key_cancel_jobs(Store *store, const char *queue, const char *key,
							 bool only_retries);

/* Frees the keys that a queue holds by unique_for.  Returns how many. */
extern int64 keys_forget(Store *store, const char *queue);

#endif /* ERRAND_KEYS_H */
