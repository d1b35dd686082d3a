/*
 * external_writes.c
 *	  Rows that something other than errand writes.
 *
 * pg_restore, a subscription or an administrator writes through the executor,
 * which runs each table's CHECK (errand._written(...)).  Such rows were cut
 * out of no dead range and woke nobody, so their commit makes up for that.
 * While a restore or a subscription is filling the tables, errand refuses to
 * write to them.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "wakeup/mailbox.h"
#include "workers/roster.h"
#include "store/dead_ranges.h"
#include "wakeup/waiters.h"
#include "store/external_writes.h"
#include "store/mark_counter.h"
#include "store/store.h"
#include "store/subscriber.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/rls.h"

static bool written = false;

/* The highest that this transaction has written, and not yet settled. */
static int64 highest_turn = 0;
static int64 highest_ids[NUM_NODES];

const char *
external_writer(void)
{
	int pid = roster_restoring_pid();

	if (pid != 0)
		return psprintf("a dump is being restored, until the session with "
						"pid %d ends",
						pid);
	return subscriber_is_active() ? subscriber_explain() : NULL;
}

void
check_writable(const char *writer)
{
	const char *reason;

	if (unlikely(XactReadOnly || IsInParallelMode()))
	{
		char *call = psprintf("errand.%s()", writer);

		PreventCommandIfReadOnly(call);
		PreventCommandIfParallelMode(call);
	}
	reason = external_writer();
	if (reason)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("errand accepts no changes now: %s", reason));
}

/*
 * Whether this session has the settings that every dump begins with.  One made
 * with --enable-row-security leaves row_security on, but empties search_path.
 */
static bool
is_restoring(void)
{
	return !check_function_bodies &&
		   (!row_security || namespace_search_path[0] == '\0');
}

/* Whether the current user could write to any of the tables by hand. */
static bool
may_write_tables(void)
{
	ListCell *cell;

	foreach (cell, catalog_dumped_tables())
		if (pg_class_aclcheck(lfirst_oid(cell), GetUserId(),
							  ACL_INSERT | ACL_UPDATE) == ACLCHECK_OK)
			return true;
	return false;
}

/*
 * A row can grant access, name a token's role, or send jobs to another queue.
 * So whoever writes the tables can come to read every job, and
 * pg_write_all_data is not meant to give that.
 */
static void
refuse_blind_writer(Oid user)
{
	if (has_privs_of_role(user, ROLE_PG_WRITE_ALL_DATA) &&
		!has_privs_of_role(user, ROLE_PG_READ_ALL_DATA) &&
		!has_privs_of_role(user, ROLE_PG_DATABASE_OWNER))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to write errand's tables"),
				errdetail("A member of pg_write_all_data also needs "
						  "pg_read_all_data, since it could give itself "
						  "access to any queue."));
}

/*
 * Called by errand._written() for each row that the executor writes, with an id
 * or a negated turn.  It serves any version of the extension, so that a
 * subscriber keeps up between a restart and its update, and an update's script
 * may write rows whichever later library runs it.
 */
void
external_writes_note(int64 id)
{
	Oid user;
	int security;

	GetUserIdAndSecContext(&user, &security);
	if ((security & SECURITY_OWN_SQL) == SECURITY_OWN_SQL)
		return;

	/* Any role can call errand._written(), but only a writer is believed. */
	if (!catalog_has_any_version() || !may_write_tables())
		return;
	refuse_blind_writer(user);
	if (is_restoring())
		roster_begin_restore();
	written = true;
	if (id < 0 && id > PG_INT64_MIN && NODE_OF(-id) < NUM_NODES)
		highest_turn = Max(highest_turn, -id);
	else if (id > 0 && NODE_OF(id) < NUM_NODES)
		highest_ids[NODE_OF(id)] = Max(highest_ids[NODE_OF(id)], id);
}

static void
forget_highest(void)
{
	highest_turn = 0;
	memset(highest_ids, 0, sizeof(highest_ids));
}

/*
 * A job that has moved here keeps the id that another node gave it, and the
 * sequence must not follow that.  Turns are always our own, so they show which
 * node this is even before a restore has come to errand._node.
 */
static void
skip_written_ids(LOCKMODE mode)
{
	int64 highest = 0;

	for (int node = 0; node < NUM_NODES; node++)
		highest = Max(highest, highest_ids[node]);
	if (NODE_OF(highest) > NODE_OF(highest_turn))
		highest = highest_ids[Max(store_node(), NODE_OF(highest_turn))];
	highest = Max(highest, highest_turn);
	if (highest > 0)
		store_skip_ids_through(highest, mode);
}

/* Whether this transaction has written any of the tables by hand. */
bool
external_writes_pending(void)
{
	return written;
}

/*
 * Lets scans find the rows that this transaction wrote by hand, and keeps their
 * ids from being given out.  Called before each operation, and before commit.
 */
void
external_writes_settle(void)
{
	if (likely(!written))
		return;
	dead_ranges_forget(MyDatabaseId);
	mark_counter_advance();

	/*
	 * Neither a parallel restore nor a subscription sets the sequence before
	 * the rows.  The stronger lock keeps out the dump's own setval().
	 */
	if (!XactReadOnly && catalog_has_any_version())
		skip_written_ids(is_restoring() ? ShareRowExclusiveLock
										: ShareUpdateExclusiveLock);
	forget_highest();
}

/* Settles what was written before a commit, and wakes everyone after it. */
void
external_writes_at_xact(XactEvent event)
{
	if (!written)
		return;
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
	{
		external_writes_settle();
		return;
	}
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_PREPARE)
	{
		waiters_wake_database(false);
		mailbox_post(DUTY_SWEEP, "", 0, AT_ONCE);
	}
	written = false;
	forget_highest();
}
