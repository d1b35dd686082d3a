/*
 * catalog.c
 *	  The extension's tables and indexes, as the library knows them.
 *
 * Direct access trusts the layout of what it opens, so that is checked here,
 * and again after any invalidation of a relation involved.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_am.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_subscription_rel.h"
#include "catalog/pg_type.h"
#include "compat.h"
#include "errand.h"
#include "util/shmem.h"
#include "store/catalog.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

/* A letter for each column's type: see type_of_letter(). */
#define JOB_COLUMNS "888ztjc4z8ztzzz84tt8jjjjt4z"

static const struct
{
	const char *name;
	const char *columns;
} table_definitions[NUM_TABLES] = {
	[TABLE_ACTIVE] = {"_active", JOB_COLUMNS},
	[TABLE_WAITING] = {"_waiting", JOB_COLUMNS},
	[TABLE_FINISHED] = {"_finished", JOB_COLUMNS},
	[TABLE_PAYLOAD] = {"_payload", "8j"},
	[TABLE_KEY] = {"_key", "tt8z"},
	[TABLE_SLOT] = {"_slot", "88tt8b"},
	[TABLE_QUEUE] = {"_queue", "tbi4iiii44i4btib"},
	[TABLE_GRANT] = {"_grant", "btrt"},
};

/* clang-format off */
const IndexDefinition index_definitions[NUM_INDEXES] = {
	[INDEX_LINE] = {"_line", TABLE_ACTIVE, 3, {COL_QUEUE, COL_PRIORITY, COL_TURN}, FILTER_STATE_IS, JOB_READY},
	[INDEX_LEASES] = {"_leases", TABLE_ACTIVE, 2, {COL_QUEUE, COL_LEASE_UNTIL}, FILTER_STATE_IS, JOB_RUNNING},
	[INDEX_DUE] = {"_due", TABLE_WAITING, 3, {COL_QUEUE, COL_RUN_AT, COL_ID}, FILTER_STATE_IS, JOB_SCHEDULED},
	[INDEX_BLOCKED] = {"_blocked", TABLE_WAITING, 3, {COL_QUEUE, COL_GROUP_HASH, COL_TURN}, FILTER_STATE_IS, JOB_BLOCKED},
	[INDEX_DONE] = {"_done", TABLE_FINISHED, 2, {COL_QUEUE, COL_FINISHED_AT}, FILTER_STATE_IS_NOT, JOB_DEAD},
	[INDEX_DEAD] = {"_dead", TABLE_FINISHED, 2, {COL_QUEUE, COL_FINISHED_AT}, FILTER_STATE_IS, JOB_DEAD},
	[INDEX_KEY_EXPIRY] = {"_key_expiry", TABLE_KEY, 2, {KEY_QUEUE, KEY_HELD_UNTIL}, FILTER_NOT_NULL, 0},
	[INDEX_SLOT_GROUPS] = {"_slot_groups", TABLE_SLOT, 3, {SLOT_QUEUE, SLOT_GROUP_HASH, SLOT_TURN}, FILTER_NONE, 0},
	[INDEX_ACTIVE_ID] = {"_active_pkey", TABLE_ACTIVE, 1, {COL_ID}, FILTER_NONE, 0},
	[INDEX_WAITING_ID] = {"_waiting_pkey", TABLE_WAITING, 1, {COL_ID}, FILTER_NONE, 0},
	[INDEX_FINISHED_ID] = {"_finished_pkey", TABLE_FINISHED, 1, {COL_ID}, FILTER_NONE, 0},
	[INDEX_ACTIVE_KEYS] = {"_active_keys", TABLE_ACTIVE, 2, {COL_QUEUE, COL_UNIQUE_KEY}, FILTER_NOT_NULL, 0},
	[INDEX_WAITING_KEYS] = {"_waiting_keys", TABLE_WAITING, 2, {COL_QUEUE, COL_UNIQUE_KEY}, FILTER_NOT_NULL, 0},
	[INDEX_PAYLOAD_ID] = {"_payload_pkey", TABLE_PAYLOAD, 1, {PAYLOAD_ID}, FILTER_NONE, 0},
	[INDEX_KEY] = {"_key_pkey", TABLE_KEY, 2, {KEY_QUEUE, KEY_NAME}, FILTER_NONE, 0},
	[INDEX_SLOT_ID] = {"_slot_pkey", TABLE_SLOT, 1, {SLOT_ID}, FILTER_NONE, 0},
	[INDEX_QUEUE] = {"_queue_pkey", TABLE_QUEUE, 1, {0}, FILTER_NONE, 0},
	[INDEX_GRANT] = {"_grant_pkey", TABLE_GRANT, 4, {GRANT_IS_PREFIX, GRANT_QUEUE, GRANT_ROLE, GRANT_ACCESS}, FILTER_NONE, 0},
};
/* clang-format on */

typedef struct TableShape
{
	Oid oid;
	bool inspected;
	List *other_indexes;
	TupleDesc leading[MAX_TABLE_COLUMNS + 1];
} TableShape;

/* Callbacks only count, so nothing changes under an operation's feet. */
static uint64 invalidations = 1;
static uint64 resolved_at = 0;
static uint64 subscription_changes = 1;

static bool installed;
static Oid sequence;
static Oid owner;
static List *dumped = NIL; /* every table, those that only SQL uses too */
static TableShape tables[NUM_TABLES];
static Oid indexes[NUM_INDEXES];

static void
relation_changed(Datum arg, Oid relid)
{
	bool ours = !installed || !OidIsValid(relid) || relid == sequence;

	for (int i = 0; i < NUM_TABLES; i++)
		ours |= tables[i].oid == relid;
	for (int i = 0; i < NUM_INDEXES; i++)
		ours |= indexes[i] == relid;
	if (!ours)
		return;
	invalidations++;
	for (int i = 0; i < NUM_TABLES; i++)
		tables[i].inspected = false;
}

static void
count_change(Datum counter, int cache, uint32 hash)
{
	(*(uint64 *) DatumGetPointer(counter))++;
}

static void
mismatch(const char *detail)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("the errand library does not match the installed extension"),
			errdetail_internal("%s", detail),
			errhint("Run ALTER EXTENSION errand UPDATE, or install the "
					"matching library and restart the server."));
}

static void
remember_dumped(HeapTuple extension, TupleDesc desc)
{
	bool isnull;
	Datum config =
		heap_getattr(extension, Anum_pg_extension_extconfig, desc, &isnull);
	Datum *oids = NULL;
	int count = 0;
	MemoryContext old;

	if (!isnull)
		deconstruct_array(DatumGetArrayTypeP(config), OIDOID, sizeof(Oid), true,
						  TYPALIGN_INT, &oids, NULL, &count);
	list_free(dumped);
	dumped = NIL;
	old = MemoryContextSwitchTo(CacheMemoryContext);
	for (int i = 0; i < count; i++)
		dumped = lappend_oid(dumped, DatumGetObjectId(oids[i]));
	MemoryContextSwitchTo(old);
}

/* Returns InvalidOid if the extension is not installed. */
static Oid
find_schema(void)
{
	Relation rel = table_open(ExtensionRelationId, AccessShareLock);
	Oid schema = InvalidOid;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber,
				F_NAMEEQ, CStringGetDatum("errand"));
	scan = systable_beginscan(rel, ExtensionNameIndexId, true, NULL, 1, &key);
	tuple = systable_getnext(scan);
	if (HeapTupleIsValid(tuple))
	{
		Form_pg_extension form = (Form_pg_extension) GETSTRUCT(tuple);
		bool isnull;
		char *version = TextDatumGetCString(
			heap_getattr(tuple, Anum_pg_extension_extversion,
						 RelationGetDescr(rel), &isnull));

		if (strcmp(version, ERRAND_VERSION) != 0)
			mismatch(psprintf("The library is version %s, and the extension "
							  "version %s.",
							  ERRAND_VERSION, version));
		schema = form->extnamespace;
		owner = form->extowner;
		remember_dumped(tuple, RelationGetDescr(rel));
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return schema;
}

static Oid
find_relation(const char *name, Oid schema)
{
	Oid oid = get_relname_relid(name, schema);

	/* A DROP EXTENSION can commit between two of these. */
	if (!OidIsValid(oid))
		mismatch(psprintf("Relation \"%s\" is missing.", name));
	return oid;
}

bool
catalog_installed(void)
{
	static bool listening = false;
	uint64 started_at = invalidations;
	Oid schema;

	if (likely(resolved_at == invalidations))
		return installed;

	require_preloaded();
	if (!listening)
	{
		CacheRegisterRelcacheCallback(relation_changed, 0);
		/* An update script may change nothing but functions. */
		CacheRegisterSyscacheCallback(PROCOID, count_change,
									  PointerGetDatum(&invalidations));
		CacheRegisterSyscacheCallback(SUBSCRIPTIONRELMAP, count_change,
									  PointerGetDatum(&subscription_changes));
		listening = true;
	}

	installed = false;
	schema = find_schema();
	if (OidIsValid(schema))
	{
		sequence = find_relation("_id", schema);
		for (int i = 0; i < NUM_TABLES; i++)
		{
			Oid oid = find_relation(table_definitions[i].name, schema);

			tables[i].inspected &= tables[i].oid == oid;
			tables[i].oid = oid;
		}
		subscription_changes++;
		installed = true;
	}
	resolved_at = started_at;
	return installed;
}

void
catalog_require(void)
{
	if (!catalog_installed())
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("extension \"errand\" is not installed in this database"),
			errhint("Run CREATE EXTENSION errand."));
}

Oid
catalog_table(TableId table)
{
	return tables[table].oid;
}

Oid
catalog_sequence(void)
{
	return sequence;
}

Oid
catalog_owner(void)
{
	return owner;
}

/* Whether the current user could write to any of the tables by hand. */
bool
catalog_writable(void)
{
	ListCell *cell;

	foreach (cell, dumped)
		if (lfirst_oid(cell) != sequence &&
			pg_class_aclcheck(lfirst_oid(cell), GetUserId(),
							  ACL_INSERT | ACL_UPDATE) == ACLCHECK_OK)
			return true;
	return false;
}

/* Whether a subscription, enabled or not, has any of the tables. */
bool
catalog_subscribed(void)
{
	static uint64 checked_at = 0;
	static bool subscribed;
	uint64 started_at = subscription_changes;
	Relation rel;
	SysScanDesc scan;
	HeapTuple tuple;

	if (likely(checked_at == subscription_changes))
		return subscribed;

	subscribed = false;
	rel = table_open(SubscriptionRelRelationId, AccessShareLock);
	scan = systable_beginscan(rel, InvalidOid, false, NULL, 0, NULL);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		subscribed |= list_member_oid(
			dumped, ((Form_pg_subscription_rel) GETSTRUCT(tuple))->srrelid);
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	checked_at = started_at;
	return subscribed;
}

static Oid
type_of_letter(char letter)
{
	static const Oid types[] = {
		['4'] = INT4OID,	['8'] = INT8OID,	 ['b'] = BOOLOID,
		['c'] = CHAROID,	['i'] = INTERVALOID, ['j'] = JSONBOID,
		['r'] = REGROLEOID, ['t'] = TEXTOID,	 ['z'] = TIMESTAMPTZOID};

	return types[(int) letter];
}

static bool
columns_match(Relation rel, const char *columns)
{
	TupleDesc desc = RelationGetDescr(rel);

	if (rel->rd_rel->relkind != RELKIND_RELATION ||
		rel->rd_rel->relam != HEAP_TABLE_AM_OID ||
		desc->natts != (int) strlen(columns))
		return false;
	for (int i = 0; i < desc->natts; i++)
		if (TupleDescAttr(desc, i)->atttypid != type_of_letter(columns[i]))
			return false;
	return true;
}

static bool
index_matches(Oid oid, const IndexDefinition *definition)
{
	Relation index = index_open(oid, AccessShareLock);
	bool matches = index->rd_rel->relam == BTREE_AM_OID &&
				   index->rd_index->indisvalid &&
				   index->rd_index->indnatts == definition->ncolumns;

	for (int i = 0; matches && i < definition->ncolumns; i++)
		matches =
			index->rd_index->indkey.values[i] == definition->columns[i] + 1 &&
			index->rd_indoption[i] == 0 &&
			(index->rd_indcollation[i] == InvalidOid ||
			 index->rd_indcollation[i] == C_COLLATION_OID);
	index_close(index, AccessShareLock);
	return matches;
}

void
catalog_inspect(TableId table, Relation rel)
{
	TableShape *shape = &tables[table];

	while (unlikely(!shape->inspected))
	{
		uint64 started_at = invalidations;
		List *others = RelationGetIndexList(rel);
		MemoryContext old;

		if (!columns_match(rel, table_definitions[table].columns))
			mismatch(psprintf("Table \"%s\" has other columns than expected.",
							  table_definitions[table].name));
		for (int i = 0; i < NUM_INDEXES; i++)
		{
			const IndexDefinition *definition = &index_definitions[i];

			if (definition->table != table)
				continue;
			indexes[i] =
				find_relation(definition->name, RelationGetNamespace(rel));

			/* REINDEX CONCURRENTLY may just have swapped it. */
			if ((!list_member_oid(others, indexes[i]) ||
				 !index_matches(indexes[i], definition)) &&
				started_at == invalidations)
				mismatch(psprintf("Index \"%s\" is not as expected.",
								  definition->name));
			others = list_delete_oid(others, indexes[i]);
		}

		list_free(shape->other_indexes);
		shape->other_indexes = NIL;
		old = MemoryContextSwitchTo(CacheMemoryContext);
		shape->other_indexes = list_copy(others);
		MemoryContextSwitchTo(old);
		shape->inspected = started_at == invalidations;
	}
}

Oid
catalog_index(IndexId index)
{
	return indexes[index];
}

List *
catalog_other_indexes(TableId table)
{
	return list_copy(tables[table].other_indexes);
}

/* For forming a tuple that leaves out its trailing NULLs. */
TupleDesc
catalog_leading_columns(TableId table, Relation rel, int n)
{
	TupleDesc *leading = &tables[table].leading[n];

	/* The types are fixed, so these never go stale. */
	if (unlikely(*leading == NULL))
	{
		MemoryContext old = MemoryContextSwitchTo(CacheMemoryContext);
		TupleDesc desc = CreateTemplateTupleDesc(n);

		for (int i = 1; i <= n; i++)
			TupleDescCopyEntry(desc, (AttrNumber) i, RelationGetDescr(rel),
							   (AttrNumber) i);
		MemoryContextSwitchTo(old);
		*leading = desc;
	}
	return *leading;
}
