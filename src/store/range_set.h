/*
 * range_set.h
 *	  Positions in one queue's part of an index, and small sets of ranges.
 */
#ifndef ERRAND_RANGE_SET_H
#define ERRAND_RANGE_SET_H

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

extern void range_set_replace(RangeSet *set, int first, int removed,
							  const Range *added, int nadded);
extern void range_set_trim(RangeSet *set, int limit);
extern void range_set_add(RangeSet *set, Range range);
extern void range_set_cut(RangeSet *set, Position from, Position to);
extern bool range_set_has_range_from(const RangeSet *set, Position from);

#endif /* ERRAND_RANGE_SET_H */
