/*
 * lost_rows.h
 *	  Finding rows that a search would miss, for errand.verify().
 */
#ifndef ERRAND_LOST_ROWS_H
#define ERRAND_LOST_ROWS_H

#include "store/store.h"

/* Both return a list of Rows, which is empty unless something is broken. */
extern List *rows_in_dead_ranges(Store *store, IndexId index,
								 const char *queue);
extern List *rows_without_entry(Store *store, IndexId index);

#endif /* ERRAND_LOST_ROWS_H */
