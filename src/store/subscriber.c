/*
 * subscriber.c
 *	  A database whose tables a logical replication subscription fills.
 *
 * A subscription has the tables that were published when it was last refreshed,
 * so it lacks those that an update has added since.  errand's tables are of use
 * only together: a subscriber that took over without some would lose work.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_subscription.h"
#include "catalog/pg_subscription_rel.h"
#include "executor/spi.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "store/as_owner.h"
#include "store/catalog.h"
#include "store/subscriber.h"

static uint64 subscription_changes = 1;

static void
subscription_changed(Datum arg, int cache, uint32 hash)
{
	subscription_changes++;
}

/*
 * Returns the subscriptions that have any of the tables.  Sets *missing to the
 * tables that no subscription has finished copying.
 */
static List *
find_subscriptions(List **missing)
{
	Relation rel = table_open(SubscriptionRelRelationId, AccessShareLock);
	SysScanDesc scan =
		systable_beginscan(rel, InvalidOid, false, NULL, 0, NULL);
	List *subscriptions = NIL;
	HeapTuple tuple;

	*missing = list_copy(catalog_dumped_tables());
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_subscription_rel form =
			(Form_pg_subscription_rel) GETSTRUCT(tuple);

		if (!list_member_oid(catalog_dumped_tables(), form->srrelid))
			continue;
		subscriptions = list_append_unique_oid(subscriptions, form->srsubid);
		if (form->srsubstate == SUBREL_STATE_SYNCDONE ||
			form->srsubstate == SUBREL_STATE_READY)
			*missing = list_delete_oid(*missing, form->srrelid);
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return subscriptions;
}

static char *
table_names(List *tables)
{
	StringInfoData names;
	ListCell *cell;

	initStringInfo(&names);
	foreach (cell, tables)
		appendStringInfo(&names, "%serrand.%s", names.len > 0 ? ", " : "",
						 get_rel_name(lfirst_oid(cell)));
	return names.data;
}

bool
subscriber_is_active(void)
{
	static uint64 checked_at = 0;
	static bool listening = false;
	static bool active;
	uint64 started_at = subscription_changes;
	List *missing;

	if (likely(checked_at == subscription_changes))
		return active;

	/* Dropping the extension changes this catalog too. */
	if (!listening)
		CacheRegisterSyscacheCallback(SUBSCRIPTIONRELMAP, subscription_changed,
									  0);
	listening = true;
	active = find_subscriptions(&missing) != NIL;
	checked_at = started_at;
	return active;
}

const char *
subscriber_explain(void)
{
	List *missing;

	find_subscriptions(&missing);
	if (missing == NIL)
		return "a subscription owns the tables, until it is dropped";
	return psprintf("a subscription owns the tables, but needs REFRESH "
					"PUBLICATION, or time to copy, since it lacks %s",
					table_names(missing));
}

/* Undoes what sql/errand/10-subscriber.update.sql did for the subscription. */
static void
restore_key_identity(void)
{
	const char *sql = "ALTER TABLE errand._key REPLICA IDENTITY DEFAULT; "
					  "DROP INDEX errand._key_as_published";
	OwnerScope scope;

	if (!OidIsValid(get_relname_relid("_key_as_published",
									  get_namespace_oid("errand", false))))
		return;
	as_owner_begin(&scope, 0);
	SPI_connect();
	if (SPI_execute(sql, false, 0) != SPI_OK_UTILITY)
		elog(ERROR, "could not run \"%s\"", sql);
	SPI_finish();
	as_owner_end(&scope);
}

/*
 * Runs before DROP SUBSCRIPTION, whose removal of the publisher's slot no
 * rollback could undo.  Refuses it while tables are missing, unless it has
 * CASCADE, to which the server gives no meaning of its own.
 */
void
subscriber_take_over(const DropSubscriptionStmt *command)
{
	bool is_forced = command->behavior == DROP_CASCADE;
	List *missing;

	if (!catalog_has_any_version() ||
		!list_member_oid(find_subscriptions(&missing),
						 get_subscription_oid(command->subname, true)))
		return;
	if (missing != NIL)
		ereport(is_forced ? WARNING : ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("subscription \"%s\" has not copied all of errand's "
					   "tables",
					   command->subname),
				errdetail("It lacks %s.", table_names(missing)),
				is_forced
					? 0
					: errhint("Publish them, run ALTER SUBSCRIPTION ... "
							  "REFRESH PUBLICATION, and wait for the copy. To "
							  "take over without their rows, use DROP "
							  "SUBSCRIPTION ... CASCADE."));

	restore_key_identity();
}
