/*
 * entries.h
 *	  Index entries for the rows that are written.
 */
#ifndef ERRAND_ENTRIES_H
#define ERRAND_ENTRIES_H

#include "store/store.h"

extern void entries_add(Store *store, TableId table, Row *rows, int count,
						bool is_new);
extern void entries_for_summaries(Store *store, TableId table, Row *row);

extern int64 entry_major(IndexId id, Datum value);
extern bool index_holds(const IndexDefinition *index, const Row *row);

#endif /* ERRAND_ENTRIES_H */
