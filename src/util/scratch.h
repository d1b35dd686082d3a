/*
 * scratch.h
 *	  Memory for a loop, which resets it after each round.
 */
#ifndef ERRAND_SCRATCH_H
#define ERRAND_SCRATCH_H

#include "utils/memutils.h"

/* Makes a child of the current memory context, and switches to it. */
static inline MemoryContext
scratch_begin(void)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "errand scratch", ALLOCSET_DEFAULT_SIZES);

	MemoryContextSwitchTo(scratch);
	return scratch;
}

/* Switches back, and frees it. */
static inline void
scratch_end(MemoryContext scratch)
{
	MemoryContextSwitchTo(MemoryContextGetParent(scratch));
	MemoryContextDelete(scratch);
}

#endif /* ERRAND_SCRATCH_H */
