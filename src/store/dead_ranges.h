/*
 * dead_ranges.h
 *	  Stretches of an index in which every entry's row is gone for good.
 */
#ifndef ERRAND_DEAD_RANGES_H
#define ERRAND_DEAD_RANGES_H

#include "access/xact.h"
#include "access/transam.h"
#include "store/range_set.h"

/* A stretch whose rows are gone, or are all being written by one xid. */
typedef struct HeldRange
{
	Range range;
	TransactionId xid; /* invalid if there is no such range */
	bool taken; /* xid is deleting them, so its own scans skip them too */
	FullTransactionId horizon; /* the next xid when it was found */
} HeldRange;

/* One scan's view of the ranges of one queue in one index. */
typedef struct Survey
{
	RangeSet known; /* as they were when it began */
	RangeSet found;
	HeldRange held; /* as it was, and then as it should be */
	struct Hint *hint;
	uint64 token; /* 0 if it may not publish */
} Survey;

extern void survey_begin(Survey *survey, int index, const char *queue,
						 Oid file);
extern void survey_add(Survey *survey, Range range);
extern void survey_end(Survey *survey);

extern void dead_ranges_cut(int index, const char *queue, Position from,
							Position to);
extern void dead_ranges_forget(Oid database);

extern void dead_ranges_shmem_request(void);
extern void dead_ranges_shmem_init(void);
extern void dead_ranges_at_xact(XactEvent event);
extern void dead_ranges_at_subxact(SubXactEvent event);

#endif /* ERRAND_DEAD_RANGES_H */
