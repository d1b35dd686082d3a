/*
 * compat.h
 *	  Every difference between the supported versions of PostgreSQL.
 */
#ifndef ERRAND_COMPAT_H
#define ERRAND_COMPAT_H

#include "access/amapi.h"
#include "access/genam.h"
#include "access/heapam.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/rel.h"
#include "utils/wait_event.h"

#if PG_VERSION_NUM < 150001
#error "errand requires PostgreSQL 15.1 or later"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

/* libpq/libpq.h declares these, but needs the Kerberos headers to compile. */
#ifndef LIBPQ_H
extern PGDLLIMPORT WaitEventSet *FeBeWaitSet;
extern bool pq_check_connection(void);
#define FeBeWaitSetSocketPos 0
#define FeBeWaitSetLatchPos 1
#endif

#if PG_VERSION_NUM >= 160000
#define RelationFileNumber(rel) ((rel)->rd_locator.relNumber)
#define owns_database(db, role) object_ownercheck(DatabaseRelationId, db, role)
#define index_is_summarizing(index) ((index)->rd_indam->amsummarizing)
#define bypasses_kernel_cache() ((io_direct_flags & IO_DIRECT_DATA) != 0)
#else
#define RelationFileNumber(rel) ((rel)->rd_node.relNode)
#define owns_database(db, role) pg_database_ownercheck(db, role)
#define member_can_set_role(member, role) is_member_of_role(member, role)
#define index_is_summarizing(index) false
#define bypasses_kernel_cache() false
#endif

#if PG_VERSION_NUM >= 170000
#define create_wait_event_set(n) CreateWaitEventSet(NULL, n)
#else
#define create_wait_event_set(n) CreateWaitEventSet(TopMemoryContext, n)
#define MyProcNumber (MyProc->pgprocno)
#define index_insert_cleanup(index, info) ((void) 0)
#endif

#if PG_VERSION_NUM >= 180000
#define begin_index_scan(table, index, snapshot, nkeys) \
	index_beginscan(table, index, snapshot, NULL, nkeys, 0)
#else
#define begin_index_scan(table, index, snapshot, nkeys) \
	index_beginscan(table, index, snapshot, nkeys, 0)
#endif

/* Whether store/leaf.c has been checked against this version's B-tree. */
#define KNOWN_BTREE (PG_VERSION_NUM < 190000)

#if PG_VERSION_NUM >= 170000
#define search_leaf_to_write(index, table, key, buffer) \
	_bt_search(index, table, key, buffer, BT_WRITE)
#elif PG_VERSION_NUM >= 160000
#define search_leaf_to_write(index, table, key, buffer) \
	_bt_search(index, table, key, buffer, BT_WRITE, NULL)
#else
#define search_leaf_to_write(index, table, key, buffer) \
	_bt_search(index, key, buffer, BT_WRITE, NULL)
#endif

/* heap_update().  It waits only if told that the row is locked already. */
static inline TM_Result
try_heap_update(Relation rel, ItemPointer tid, HeapTuple tuple, CommandId cid,
				bool locked, bool *summarize)
{
	TM_FailureData failure;
	LockTupleMode mode;
#if PG_VERSION_NUM >= 160000
	TU_UpdateIndexes indexes = TU_None;
	TM_Result result = heap_update(rel, tid, tuple, cid, InvalidSnapshot,
								   locked, &failure, &mode, &indexes);

	*summarize = indexes == TU_Summarizing;
	return result;
#else
	*summarize = false;
	return heap_update(rel, tid, tuple, cid, InvalidSnapshot, locked, &failure,
					   &mode);
#endif
}

#endif /* ERRAND_COMPAT_H */
