/*
 * compat.h
 *	  Every difference between the supported versions of PostgreSQL.
 */
#ifndef ERRAND_COMPAT_H
#define ERRAND_COMPAT_H

/*
 * errand calls the server's heap and index functions.  In a version that it has
 * not been tested with, one may have changed in a way that still compiles.
 */
#if PG_VERSION_NUM < 150001 || PG_VERSION_NUM >= 190000
#error \
	"this release of errand supports PostgreSQL 15.1 to 18, and no other version"
#endif

#include "access/amapi.h"
#include "access/genam.h"
#include "access/heapam.h"
#include "access/parallel.h"
#include "access/xact.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/guc_tables.h"
#include "utils/jsonpath.h"
#include "utils/rel.h"
#include "utils/wait_event.h"

/* libpq/libpq.h declares these, but needs the Kerberos headers to compile. */
#ifndef LIBPQ_H
extern PGDLLIMPORT WaitEventSet *FeBeWaitSet;
extern bool pq_check_connection(void);
#define FeBeWaitSetSocketPos 0
#endif

#ifdef USE_LZ4
#define FASTEST_COMPRESSION TOAST_LZ4_COMPRESSION
#else
#define FASTEST_COMPRESSION TOAST_PGLZ_COMPRESSION
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"

#define RelationFileNumber(rel) ((rel)->rd_locator.relNumber)
#define owns_database(db, role) object_ownercheck(DatabaseRelationId, db, role)
#define index_is_summarizing(index) ((index)->rd_indam->amsummarizing)
#define may_connect(db, role) \
	(object_aclcheck(DatabaseRelationId, db, role, ACL_CONNECT) == ACLCHECK_OK)
#define bypasses_kernel_cache() ((io_direct_flags & IO_DIRECT_DATA) != 0)

/* The view that the rewriter has turned into this subquery. */
#define expanded_view_oid(rte) ((rte)->relid)

/* The next of a sort of values.  One that is not passed by value is a copy. */
#define next_sorted_datum(sort, value, isnull) \
	tuplesort_getdatum(sort, true, true, value, isnull, NULL)
#else
#define RelationFileNumber(rel) ((rel)->rd_node.relNode)
#define owns_database(db, role) pg_database_ownercheck(db, role)
#define member_can_set_role(member, role) is_member_of_role(member, role)
#define index_is_summarizing(index) false
#define bypasses_kernel_cache() false
#define expanded_view_oid(rte) \
	(linitial_node(RangeTblEntry, (rte)->subquery->rtable)->relid)
#define next_sorted_datum(sort, value, isnull) \
	tuplesort_getdatum(sort, true, value, isnull, NULL)
#define may_connect(db, role) \
	(pg_database_aclcheck(db, role, ACL_CONNECT) == ACLCHECK_OK)
#endif

#if PG_VERSION_NUM >= 170000
#define MyLocalTransactionId (MyProc->vxid.lxid)
#define fire_login_triggers() EventTriggerOnLogin()
#define create_wait_event_set(n) CreateWaitEventSet(NULL, n)

/* Which methods of a JSON path can have arguments. */
#define path_method_has_one_argument(type) \
	((type) == jpiDatetime || ((type) >= jpiTime && (type) <= jpiTimestampTz))
#define path_method_has_two_arguments(type) ((type) == jpiDecimal)
#else
#define create_wait_event_set(n) CreateWaitEventSet(TopMemoryContext, n)
#define MyProcNumber (MyProc->pgprocno)
#define TransamVariables ShmemVariableCache
#define index_insert_cleanup(index, info) ((void) 0)
#define path_method_has_one_argument(type) ((type) == jpiDatetime)
#define path_method_has_two_arguments(type) false
#define fire_login_triggers() ((void) 0)
#define MyLocalTransactionId (MyProc->lxid)
#endif

#if PG_VERSION_NUM >= 180000
#define begin_index_scan(table, index, snapshot, nkeys) \
	index_beginscan(table, index, snapshot, NULL, nkeys, 0)

/* At top level, as a client's statement is run. */
#define run_portal_to_end(portal, dest, completion) \
	((void) PortalRun(portal, FETCH_ALL, true, dest, dest, completion))
#else
#define begin_index_scan(table, index, snapshot, nkeys) \
	index_beginscan(table, index, snapshot, nkeys, 0)
#define run_portal_to_end(portal, dest, completion) \
	((void) PortalRun(portal, FETCH_ALL, true, true, dest, dest, completion))
#endif

/* A loop over a List of pointers, which declares its variable. */
#if PG_VERSION_NUM < 170000
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define foreach_ptr(type, var, list) \
	for (type *var = NULL, *var##__once = (type *) 1; var##__once != NULL; \
		 var##__once = NULL) \
		for (ForEachState var##__state = {(list), 0}; \
			 var##__state.i < list_length(var##__state.l) && \
			 (var = list_nth(var##__state.l, var##__state.i), true); \
			 var##__state.i++)
/* NOLINTEND(bugprone-macro-parentheses) */
#endif

/* BEFORE ROW triggers, given the old row itself, so that they lock nothing. */
#if PG_VERSION_NUM >= 180000
#define fire_before_update(estate, target, old, slot) \
	ExecBRUpdateTriggers(estate, NULL, target, NULL, old, slot, NULL, NULL, \
						 false)
#define fire_before_delete(estate, target, old) \
	ExecBRDeleteTriggers(estate, NULL, target, NULL, old, NULL, NULL, NULL, \
						 false)
#elif PG_VERSION_NUM >= 160000
#define fire_before_update(estate, target, old, slot) \
	ExecBRUpdateTriggers(estate, NULL, target, NULL, old, slot, NULL, NULL)
#define fire_before_delete(estate, target, old) \
	ExecBRDeleteTriggers(estate, NULL, target, NULL, old, NULL, NULL, NULL)
#else
#define fire_before_update(estate, target, old, slot) \
	ExecBRUpdateTriggers(estate, NULL, target, NULL, old, slot, NULL)
#define fire_before_delete(estate, target, old) \
	ExecBRDeleteTriggers(estate, NULL, target, NULL, old, NULL)
#endif

/*
 * heap_update() of a row that this transaction has locked.  Sets *summarize if
 * the update is heap-only, but summarizing indexes need an entry all the same.
 */
static inline TM_Result
update_locked_tuple(Relation rel, ItemPointer tid, HeapTuple tuple,
					CommandId cid, bool *summarize)
{
	TM_FailureData failure;
	LockTupleMode mode;
#if PG_VERSION_NUM >= 160000
	TU_UpdateIndexes indexes = TU_None;
	TM_Result result = heap_update(rel, tid, tuple, cid, InvalidSnapshot, true,
								   &failure, &mode, &indexes);

	*summarize = indexes == TU_Summarizing;
	return result;
#else
	*summarize = false;
	return heap_update(rel, tid, tuple, cid, InvalidSnapshot, true, &failure,
					   &mode);
#endif
}

/*
 * Connects a background worker as a role that may lack LOGIN.  Before version
 * 17, only a parallel worker is spared that check, so this starts as one does:
 * it sets the user ids itself, and then connects.  Before 15.9 and 16.5 there
 * is no way, and the role needs LOGIN.  "is_superuser" is taken on trust, so
 * the caller must check it before the session runs any SQL.
 */
static inline void
connect_without_login(Oid database, Oid role, bool is_superuser)
{
#if PG_VERSION_NUM >= 170000
	BackgroundWorkerInitializeConnectionByOid(database, role,
											  BGWORKER_BYPASS_ROLELOGINCHECK);
#elif PG_VERSION_NUM >= 160005 || \
	(PG_VERSION_NUM >= 150009 && PG_VERSION_NUM < 160000)
	InitializingParallelWorker = true;
	SetAuthenticatedUserId(role, is_superuser);
	SetSessionAuthorization(role, is_superuser);
	BackgroundWorkerInitializeConnectionByOid(database, role, 0);
	InitializingParallelWorker = false;

	/* This is what RESET SESSION AUTHORIZATION returns to. */
	StartTransactionCommand();
	SetConfigOption("session_authorization", GetUserNameFromId(role, false),
					PGC_BACKEND, PGC_S_OVERRIDE);
	CommitTransactionCommand();
#else
	BackgroundWorkerInitializeConnectionByOid(database, role, 0);
#endif
}

/* The regex engine's flags for those of a like_regex. */
static inline int
path_regex_flags(uint32 flags)
{
#if PG_VERSION_NUM >= 160000
	int converted = 0;

	(void) jspConvertRegexFlags(flags, &converted, NULL);
	return converted;
#else
	return jspConvertRegexFlags(flags);
#endif
}

/* Where one of the server's own parameters got its present value. */
static inline GucSource
setting_source(const char *name)
{
#if PG_VERSION_NUM >= 160000
	return find_option(name, false, false, ERROR)->source;
#else
	struct config_generic **settings = get_guc_variables();

	for (int i = 0; i < GetNumConfigOptions(); i++)
		if (strcmp(settings[i]->name, name) == 0)
			return settings[i]->source;
	return PGC_S_DEFAULT;
#endif
}

#endif /* ERRAND_COMPAT_H */
