/*
 * integers.h
 *	  Sorting 64-bit integers, such as ids.
 */
#ifndef ERRAND_INTEGERS_H
#define ERRAND_INTEGERS_H

#include "lib/qunique.h"

/* For qsort() and bsearch(). */
static inline int
compare_int64(const void *a, const void *b)
{
	int64 left = *(const int64 *) a;
	int64 right = *(const int64 *) b;

	return (left > right) - (left < right);
}

/* Sorts the values, removes repeats, and returns how many are left. */
static inline int
sort_unique(int64 *values, int count)
{
	qsort(values, count, sizeof(int64), compare_int64);
	return (int) qunique(values, count, sizeof(int64), compare_int64);
}

#endif /* ERRAND_INTEGERS_H */
