/*
 * dead_ranges.h
 *	  Stretches of an index in which every entry's row is gone for good.
 */
#ifndef ERRAND_DEAD_RANGES_H
#define ERRAND_DEAD_RANGES_H

#include "access/xact.h"
#include "access/transam.h"
#include "errand.h"

/* The index columns after the queue.  With only one of them, minor is 0. */
typedef struct Position
{
	int64 major;
	int64 minor;
} Position;

#define POSITION_MIN ((Position){PG_INT64_MIN, PG_INT64_MIN})
#define POSITION_MAX ((Position){PG_INT64_MAX, PG_INT64_MAX})

typedef struct Range
{
	Position from;
	Position to; /* exclusive */
	int64 dead;	 /* roughly how many entries it saves visiting */
} Range;

/* Ordered and disjoint.  The spare element is for use while adding. */
typedef struct RangeSet
{
	int count;
	Range ranges[MAX_DEAD_RANGES + 1];
} RangeSet;

/* A stretch whose rows are gone, or are all being written by one xid. */
typedef struct HeldRange
{
	Range range;
	TransactionId xid; /* invalid if there is no such range */
	bool taken;		   /* it found them itself, so it may pass over them too */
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

static inline bool
position_before(Position a, Position b)
{
	return a.major < b.major || (a.major == b.major && a.minor < b.minor);
}

/* Minor values are ids, turns or 0, so this cannot overflow. */
static inline Position
position_after(Position p)
{
	return (Position){p.major, p.minor + 1};
}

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
