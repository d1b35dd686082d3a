/*
 * verdict.h
 *	  What an index entry's row is, in the newest state of the database.
 */
#ifndef ERRAND_VERDICT_H
#define ERRAND_VERDICT_H

#include "store/scan.h"

extern bool row_is_held(Store *store, TableId table, ItemPointer tid);
extern bool judge_entry(QueueScan *scan, ItemPointer tid);

#endif /* ERRAND_VERDICT_H */
