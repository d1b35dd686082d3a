/*
 * verdict.c
 *	  What an index entry's row is, in the newest state of the database.
 *
 * No snapshot gives this answer.  A row is gone only if no rollback can bring
 * it back, so one that this transaction has deleted is not.  Vacuum asks the
 * same question, so its test is used.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/multixact.h"
#include "access/relscan.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "compat.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "storage/procarray.h"
#include "store/verdict.h"
#include "utils/snapmgr.h"

TransactionId last_holder = InvalidTransactionId;

static void
found_version(QueueScan *scan, Verdict verdict, TransactionId holder)
{
	scan->verdict = verdict;
	scan->holder = note_holder(holder);
	scan->visible = scan->snapshot == NULL ||
					HeapTupleSatisfiesVisibility(&scan->tuple, scan->snapshot,
												 scan->buffer);
}

/* An open transaction that has locked the live row: another, if possible. */
static TransactionId
locker_of(HeapTupleHeader header)
{
	TransactionId xmax = HeapTupleHeaderGetRawXmax(header);
	TransactionId locker = InvalidTransactionId;
	MultiXactMember *members;
	int count;

	if ((header->t_infomask & HEAP_XMAX_INVALID) ||
		HEAP_LOCKED_UPGRADED(header->t_infomask))
		return InvalidTransactionId;
	if (!(header->t_infomask & HEAP_XMAX_IS_MULTI))
		return TransactionIdIsInProgress(xmax) ? xmax : InvalidTransactionId;

	count = GetMultiXactIdMembers(xmax, &members, false,
								  HEAP_XMAX_IS_LOCKED_ONLY(header->t_infomask));
	for (int i = 0; i < count; i++)
		if (!TransactionIdIsCurrentTransactionId(members[i].xid) &&
			TransactionIdIsInProgress(members[i].xid))
			locker = members[i].xid;
	if (count > 0)
		pfree(members);
	return locker;
}

/*
 * Judges the versions that one index entry leads to: a row and its heap-only
 * updates.  Returns false if all are gone.  The buffer must be share-locked.
 */
static bool
judge_chain(QueueScan *scan, ItemPointerData tid)
{
	HeapTupleData version;
	bool pruned = true;
	bool found = false;
	bool surely_dead = true;

	for (bool first = true;
		 heap_hot_search_buffer(&tid, scan->table, scan->buffer, SnapshotAny,
								&version, NULL, first);
		 first = false)
	{
		HeapTupleHeader header = version.t_data;
		TransactionId xid;
		HTSV_Result state =
			HeapTupleSatisfiesVacuumHorizon(&version, scan->buffer, &xid);

		pruned = false;
		if (state == HEAPTUPLE_DEAD || state == HEAPTUPLE_RECENTLY_DEAD)
		{
			surely_dead =
				surely_dead &&
				HeapTupleIsSurelyDead(&version, GlobalVisTestFor(scan->table));
			continue;
		}

		found = true;
		scan->tuple = version;
		if (state == HEAPTUPLE_LIVE)
			found_version(scan, ROW_LIVE, locker_of(header));
		else if (state == HEAPTUPLE_INSERT_IN_PROGRESS)
		{
			xid = HeapTupleHeaderGetRawXmin(header);
			found_version(scan,
						  TransactionIdIsCurrentTransactionId(xid)
							  ? ROW_LIVE
							  : ROW_ARRIVING,
						  xid);
		}
		else
		{
			xid = HeapTupleHeaderGetUpdateXid(header);
			found_version(scan,
						  TransactionIdIsCurrentTransactionId(xid)
							  ? ROW_TAKEN
							  : ROW_LEAVING,
						  xid);
		}

		/* Only our own update can have a later version that is for us. */
		if (scan->verdict != ROW_TAKEN)
			break;
	}

	/*
	 * Killing the entry lets the B-tree reuse its space without waiting for
	 * vacuum.  Killing one again is slow, so only the surveyor does it.
	 *
	 * A kill is not logged, and can reach the disk at once.  If a crash then
	 * undid an asynchronous commit, the row would be back with no entry.
	 * HeapTupleIsSurelyDead() goes by hint bits, which are set only once the
	 * commit is flushed.  If pruning has left no version to ask about, the
	 * pruning itself must have been flushed.
	 */
	scan->index->kill_prior_tuple =
		!found && surely_dead && scan->survey.token != 0 &&
		!scan->index->xactStartedInRecovery &&
		!(pruned && XLogNeedsFlush(BufferGetLSNAtomic(scan->buffer)));
	return found;
}

/* Whether another open transaction has locked the row, or is changing it. */
bool
row_is_held(Store *store, TableId table, ItemPointer tid)
{
	Relation rel = store_table(store, table);
	HeapTupleData tuple = {.t_self = *tid};
	Buffer buffer;
	HTSV_Result state;
	TransactionId xid;
	bool held;

	if (!heap_fetch(rel, SnapshotSelf, &tuple, &buffer, false))
		return false;
	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	state = HeapTupleSatisfiesVacuumHorizon(&tuple, buffer, &xid);
	xid = state == HEAPTUPLE_LIVE ? locker_of(tuple.t_data)
								  : InvalidTransactionId;
	note_holder(state == HEAPTUPLE_DELETE_IN_PROGRESS
					? HeapTupleHeaderGetUpdateXid(tuple.t_data)
					: xid);
	held = state == HEAPTUPLE_DELETE_IN_PROGRESS ||
		   (TransactionIdIsValid(xid) &&
			!TransactionIdIsCurrentTransactionId(xid));
	UnlockReleaseBuffer(buffer);
	return held;
}

/*
 * Returns false if the row of the scan's current index entry is gone.
 * Otherwise sets verdict, holder, visible and tuple, and keeps the page pinned.
 */
bool
judge_entry(QueueScan *scan, ItemPointer tid)
{
	bool found;

	scan->buffer = ReleaseAndReadBuffer(scan->buffer, scan->table,
										ItemPointerGetBlockNumber(tid));
	LockBuffer(scan->buffer, BUFFER_LOCK_SHARE);
	found = judge_chain(scan, *tid);
	LockBuffer(scan->buffer, BUFFER_LOCK_UNLOCK);
	if (found)
		pgstat_count_heap_fetch(scan->index->indexRelation);
	return found;
}
