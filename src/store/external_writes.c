/*
 * external_writes.c
 *	  Rows that something other than errand writes.
 *
 * pg_restore, a subscription or an administrator writes through the executor,
 * which runs each table's CHECK (errand._written(...)).  Such rows were cut
 * out of no spent range and woke nobody, so their commit makes up for that.
 * While a restore or a subscription is filling the tables the gate is closed,
 * and nothing else writes to them.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/sequence.h"
#include "wakeup/mailbox.h"
#include "workers/roster.h"
#include "store/dead_ranges.h"
#include "wakeup/waiters.h"
#include "storage/lmgr.h"
#include "store/catalog.h"
#include "store/external_writes.h"
#include "tcop/utility.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/rls.h"

#define MAX_STEPS 10000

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

/* Every dump begins so; --enable-row-security changes only one setting. */
static bool
is_restoring(void)
{
	return !check_function_bodies &&
		   (!row_security || namespace_search_path[0] == '\0');
}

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

/* Neither a parallel restore nor a subscription sets it before the rows. */
static void
raise_sequence(void)
{
	/* Keeps out other outside writers, and in a restore the dump's setval. */
	LOCKMODE mode =
		is_restoring() ? ShareRowExclusiveLock : ShareUpdateExclusiveLock;
	Oid sequence = catalog_sequence();
	int64 last;
	Oid user;
	int security;

	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(catalog_owner(), security | SECURITY_OWN_SQL);

	LockRelationOid(sequence, mode);
	last = nextval_internal(sequence, false);

	/* Enqueues could cross a small gap meanwhile, and setval undo that. */
	if (highest_id - last > MAX_STEPS)
		DirectFunctionCall2(setval_oid, ObjectIdGetDatum(sequence),
							Int64GetDatum(highest_id));
	else
		while (last < highest_id)
			last = nextval_internal(sequence, false);
	UnlockRelationOid(sequence, mode);
	SetUserIdAndSecContext(user, security);
}

/* Makes this transaction's outside writes safe to work with. */
void
external_writes_settle(void)
{
	if (likely(!written))
		return;
	dead_ranges_forget(MyDatabaseId);
	if (highest_id > 0 && !XactReadOnly && catalog_installed())
		raise_sequence();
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
