/*
 * triggers.h
 *	  Triggers and constraints that were added to the tables.
 */
#ifndef ERRAND_TRIGGERS_H
#define ERRAND_TRIGGERS_H

#include "nodes/execnodes.h"

#include "store/store.h"

/* old is NULL for an insert, and new for a delete. */
extern void triggers_note_change(Store *store, TableId table, ItemPointer old,
								 ItemPointer new);
extern void triggers_fire(Store *store);
extern void row_check_constraints(ResultRelInfo *table, TupleTableSlot *row,
								  EState *estate);

#endif /* ERRAND_TRIGGERS_H */
