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
#include "wakeup/mailbox.h"
#include "workers/roster.h"
#include "store/dead_ranges.h"
#include "wakeup/waiters.h"
#include "store/external_writes.h"
#include "store/mark_counter.h"
#include "store/store.h"
#include "tcop/utility.h"
#include "utils/guc.h"
#include "utils/rls.h"

static bool written = false;
static int64 highest_id = 0;

const char *
external_writer(void)
{
	int pid = roster_restoring_pid();

	if (pid != 0)
		return psprintf("a dump is being restored, until the session with "
						"pid %d ends",
						pid);
	if (catalog_subscribed())
		return "a subscription owns the tables, until it is dropped";
	return NULL;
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

/* Called by errand._written() for each row that the executor writes. */
void
external_writes_note(int64 id)
{
	Oid user;
	int security;

	GetUserIdAndSecContext(&user, &security);
	if ((security & SECURITY_OWN_SQL) == SECURITY_OWN_SQL)
		return;
	catalog_require();

	/* Any role can call errand._written(), but only a writer is believed. */
	if (!catalog_writable())
		return;
	if (is_restoring())
		roster_begin_restore();
	written = true;
	highest_id = Max(highest_id, id);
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
	if (highest_id > 0 && !XactReadOnly && catalog_installed())
		store_skip_ids_through(highest_id, is_restoring()
											   ? ShareRowExclusiveLock
											   : ShareUpdateExclusiveLock);
	highest_id = 0;
}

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
	highest_id = 0;
}
