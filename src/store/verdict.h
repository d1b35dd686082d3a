/*
 * verdict.h
 *	  What an index entry's row is, in the newest state of the database.
 */
#ifndef ERRAND_VERDICT_H
#define ERRAND_VERDICT_H

#include "access/xact.h"

#include "store/scan.h"

/*
 * The other transaction that was last found holding a row.  After work has had
 * to give up, it is nearly always the one that was in the way.
 */
extern TransactionId last_holder;

static inline TransactionId
note_holder(TransactionId xid)
{
	if (TransactionIdIsValid(xid) && !TransactionIdIsCurrentTransactionId(xid))
		last_holder = xid;
	return xid;
}

extern bool row_is_held(Store *store, TableId table, ItemPointer tid);
extern bool judge_entry(QueueScan *scan, ItemPointer tid);

#endif /* ERRAND_VERDICT_H */
