/*
 * range_set.c
 *	  Small ordered sets of ranges.
 */
#include "postgres.h"

#include "store/range_set.h"

/* Replaces "removed" ranges, from the one at "first", with the added ones. */
void
range_set_replace(RangeSet *set, int first, int removed, const Range *added,
				  int nadded)
{
	memmove(&set->ranges[first + nadded], &set->ranges[first + removed],
			(set->count - first - removed) * sizeof(Range));
	for (int i = 0; i < nadded; i++)
		set->ranges[first + i] = added[i];
	set->count += nadded - removed;
}

/*
 * Drops the ranges that save least.  The rest lose as much weight, so that
 * one whose entries were vacuumed long ago gives way in the end.
 */
void
range_set_trim(RangeSet *set, int limit)
{
	while (set->count > limit)
	{
		int lightest = 0;
		int64 weight;

		for (int i = 1; i < set->count; i++)
			if (set->ranges[i].dead < set->ranges[lightest].dead)
				lightest = i;
		weight = set->ranges[lightest].dead;
		range_set_replace(set, lightest, 1, NULL, 0);
		for (int i = 0; i < set->count; i++)
			if (set->ranges[i].dead > weight * 2)
				set->ranges[i].dead -= weight;
	}
}

/*
 * Adds the range, joining it to those that it overlaps or touches.  The set may
 * then have one more than MAX_DEAD_RANGES, which the caller must put right.
 */
void
range_set_add(RangeSet *set, Range range)
{
	int first = 0;
	int end;

	while (first < set->count &&
		   position_before(set->ranges[first].to, range.from))
		first++;
	for (end = first;
		 end < set->count && !position_before(range.to, set->ranges[end].from);
		 end++)
	{
		const Range *other = &set->ranges[end];

		if (position_before(other->from, range.from))
			range.from = other->from;
		if (position_before(range.to, other->to))
			range.to = other->to;
		range.dead += other->dead;
	}
	range_set_replace(set, first, end - first, &range, 1);
}

/* Takes [from, to) out.  That can split a range, so the set is then trimmed. */
void
range_set_cut(RangeSet *set, Position from, Position to)
{
	for (int i = set->count - 1; i >= 0; i--)
	{
		Range range = set->ranges[i];
		Range parts[2];
		int nparts = 0;

		if (!position_before(from, range.to))
			break;
		if (!position_before(range.from, to))
			continue;
		if (position_before(range.from, from))
			parts[nparts++] = (Range){range.from, from, range.dead};
		if (position_before(to, range.to))
			parts[nparts++] = (Range){to, range.to, range.dead};
		if (nparts == 2)
			parts[0].dead = parts[1].dead = (range.dead + 1) / 2;
		range_set_replace(set, i, 1, parts, nparts);
	}
	range_set_trim(set, MAX_DEAD_RANGES);
}

/* Whether a range begins exactly there. */
bool
range_set_has_range_from(const RangeSet *set, Position from)
{
	for (int i = 0; i < set->count; i++)
		if (!position_before(set->ranges[i].from, from))
			return !position_before(from, set->ranges[i].from);
	return false;
}
