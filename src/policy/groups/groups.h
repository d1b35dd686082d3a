/*
 * groups.h
 *	  Jobs that start in order, a few at a time.
 */
#ifndef ERRAND_GROUPS_H
#define ERRAND_GROUPS_H

#include "store/job.h"

typedef enum Admission
{
	ADMIT_DONE,
	ADMIT_MORE,	   /* it stopped at the end of a batch */
	ADMIT_IN_DOUBT /* an open transaction is in the way */
} Admission;

/*
 * For an owned job that is due: JOB_READY if it has a slot or gets one now, and
 * JOB_BLOCKED otherwise.  A follower of a batch gives its slot back instead,
 * returns to its old turn in the group, and sets *freed_slot.
 */
extern JobState group_join(Store *store, Job *job, bool *freed_slot);

/* Whether a job of its group may be due, but has yet to be promoted. */
extern bool group_has_overdue(Store *store, const Job *job);

extern bool group_has_slot(Store *store, const Job *job);

/* Frees the slot of an owned job.  Returns false if it had none. */
extern bool group_leave(Store *store, const Job *job);

/*
 * Gives the group's free slots to its first blocked jobs, and takes their rows.
 * The caller must make each Job in *admitted ready.
 */
extern Admission group_admit(Store *store, const char *queue, int64 hash,
							 List **admitted);

/* Has the scheduler look at the group when this transaction ends, if it can. */
extern void group_note_held(const char *queue, int64 hash);

/* Whether the group has a blocked job, even one that is not committed. */
extern bool group_has_blocked(Store *store, const char *queue, int64 hash);

/*
 * The ready Jobs that must start before this one, in order.  "started" is any
 * job that has just been claimed, or NULL: in the same group, it saves
 * searching the slots before it.
 */
extern List *group_unstarted_before(Store *store, const Job *job,
									const Job *started);

/* Takes the blocked job that follows this one, and gives it a slot. */
extern bool group_take_follower(Store *store, const Job *job, Snapshot snapshot,
								Job *follower);

/* The first job that holds a slot, or 0.  holder is its open transaction. */
extern int64 group_leader(Store *store, const char *queue, int64 hash,
						  TransactionId *holder);

/* A job that is blocked though nothing holds it back, or 0. */
extern int64 group_stranded_job(Store *store, const char *queue, int64 hash);

#endif /* ERRAND_GROUPS_H */
