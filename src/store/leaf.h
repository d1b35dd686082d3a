/*
 * leaf.h
 *	  Adding a run of entries to one leaf of a B-tree.
 */
#ifndef ERRAND_LEAF_H
#define ERRAND_LEAF_H

#include "access/genam.h"
#include "access/itup.h"

/* Returns how many were added.  With 0, the first needs index_insert(). */
extern int leaf_add_run(Relation index, Relation table, IndexTuple *entries,
						int count, IndexUniqueCheck check);

#endif /* ERRAND_LEAF_H */
