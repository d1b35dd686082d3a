/*
 * followups.h
 *	  Work on workflows and keys that a transaction leaves to the scheduler.
 */
#ifndef ERRAND_FOLLOWUPS_H
#define ERRAND_FOLLOWUPS_H

#include "policy/workflows/edges.h"

/* The values are stored.  Doing a follow-up twice is harmless. */
typedef enum FollowUpKind
{
	/* For the job's dependents whose ids are in the range. */
	FOLLOW_TELL = 't', /* have each take account of how the job has ended */

	/* For the job's prerequisites whose ranks are in the range. */
	FOLLOW_MARK = 'm',	 /* set HAS_DEPENDENTS on each */
	FOLLOW_CHECK = 'k',	 /* see whether any has failed */
	FOLLOW_FORGET = 'f', /* delete the edges, as the job has been removed */

	/* For the job itself. */
	FOLLOW_REVIEW = 'r', /* see whether its wait is over */

	/* For the row of errand._key at block "first" and offset "last". */
	FOLLOW_FREE_KEY = 'u' /* delete it, as the job has given up the key */
} FollowUpKind;

typedef struct FollowUp
{
	FollowUpKind kind;
	int64 id;
	int64 first;
	int64 last;
} FollowUp;

/* The work is listed under the queue, so that queues take turns. */
extern void followup_add(Store *store, const char *queue, FollowUp work);
extern FollowUp followup_from_row(const Row *row);

/* Leaves a FOLLOW_TELL for one edge. */
extern void dependent_tell_later(Store *store, const char *queue,
								 const Edge *edge);

/* Whether a job that lacks HAS_DEPENDENTS may have dependents all the same. */
extern bool followups_may_mark(Store *store);

#endif /* ERRAND_FOLLOWUPS_H */
