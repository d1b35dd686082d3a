/*
 * selection.h
 *	  Acting on all of a queue's jobs that are in some states.
 */
#ifndef ERRAND_SELECTION_H
#define ERRAND_SELECTION_H

#include "store/job.h"

/* The jobs that a call is to act on. */
typedef struct Selection
{
	const char *queue;
	StateSet states;
	bool (*also)(const Job *job,
				 const void *arg); /* an optional further test */
	const void *arg;
} Selection;

/* The functions that call one return how many times it returned true. */
typedef bool RowVisitor(Store *store, Row *row, void *arg);

/* Whether there is such a job, as of now. */
extern bool selection_exists(Store *store, const char *queue, StateSet states);

/*
 * Passes "visit" the row of each such job, as of now and not locked.  The
 * memory that it allocates is freed after each job.
 */
extern int64 selection_visit(Store *store, const char *queue, StateSet states,
							 RowVisitor *visit, void *arg);

/*
 * The same, at a cost that does not grow with the dead rows.  But it has no
 * snapshot, so a job that is changed meanwhile may be visited twice or not at
 * all, and "visit" must change no job itself.
 */
extern int64 selection_scan(Store *store, const char *queue, StateSet states,
							RowVisitor *visit, void *arg);

/* The same for the rows of one index whose leading columns equal the keys. */
extern int64 selection_visit_index(Store *store, IndexId index,
								   Snapshot snapshot, int nkeys,
								   const Datum *keys, RowVisitor *visit,
								   void *arg);

/*
 * Owns a job, waiting for it if need be.  The caller's copy may be out of date,
 * and is read again.  Returns false if the job is not in the selection by then.
 *
 * "moves" promises that the caller will move or remove the job.  Its row can
 * then be deleted at once, which saves locking it.
 */
extern bool job_own(Store *store, Job *job, const Selection *selection,
					bool moves);

/* Removes the row's job, if job_own() finds it in that Selection. */
extern RowVisitor selection_remove_row;

/*
 * Removes each such job in turn, waiting for it if need be, and returns how
 * many there were.  Its memory does not grow with their number.
 */
extern int64 selection_remove(Store *store, const char *queue, StateSet states);

#endif /* ERRAND_SELECTION_H */
