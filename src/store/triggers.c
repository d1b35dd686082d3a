/*
 * triggers.c
 *	  Triggers and constraints that were added to the tables.
 *
 * pg_repack, trigger-based replication, audit logs and foreign keys all rely
 * on every write firing the table's triggers.  But a trigger can do anything:
 * wait for a lock, or call errand again.  It must not run in the middle of an
 * operation, which may hold a key lock, or have a job between two tables.
 *
 * So writes to such a table are only listed.  When the Store is closed they are
 * handed to the executor's trigger code in their order, as if one statement
 * had made them all.  By then the rows are written, so a BEFORE trigger can
 * refuse one by raising an error, but can neither change nor skip it.
 *
 * Nothing here runs for a table that has only what the extension gave it.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "commands/trigger.h"
#include "compat.h"
#include "executor/executor.h"
#include "store/as_owner.h"
#include "store/external_writes.h"
#include "store/triggers.h"
#include "utils/datum.h"
#include "utils/snapmgr.h"

typedef enum ChangeKind
{
	CHANGE_INSERT,
	CHANGE_UPDATE,
	CHANGE_DELETE
} ChangeKind;

#define NUM_CHANGE_KINDS (CHANGE_DELETE + 1)

/* Both versions stay in the heap for as long as our transaction is open. */
typedef struct Change
{
	TableId table;
	ChangeKind kind;
	ItemPointerData old;
	ItemPointerData new;
} Change;

/* The executor's state for one table. */
typedef struct Target
{
	ResultRelInfo *info; /* NULL until the table's first change */
	TupleTableSlot *stored;
	TupleTableSlot *proposed; /* a copy, for BEFORE triggers to work on */
	bool begun[NUM_CHANGE_KINDS];
	TransitionCaptureState *transitions[NUM_CHANGE_KINDS];
} Target;

static const struct
{
	CmdType command;
	void (*before)(EState *, ResultRelInfo *);
	void (*after)(EState *, ResultRelInfo *, TransitionCaptureState *);
} statements[NUM_CHANGE_KINDS] = {
	[CHANGE_INSERT] = {CMD_INSERT, ExecBSInsertTriggers, ExecASInsertTriggers},
	[CHANGE_UPDATE] = {CMD_UPDATE, ExecBSUpdateTriggers, ExecASUpdateTriggers},
	[CHANGE_DELETE] = {CMD_DELETE, ExecBSDeleteTriggers, ExecASDeleteTriggers},
};

void
triggers_note_change(Store *store, TableId table, ItemPointer old,
					 ItemPointer new)
{
	MemoryContext caller = MemoryContextSwitchTo(store->context);
	Change *change = palloc0(sizeof(Change));

	change->table = table;
	change->kind = !old ? CHANGE_INSERT : !new ? CHANGE_DELETE : CHANGE_UPDATE;
	if (old)
		change->old = *old;
	if (new)
		change->new = *new;
	store->changes = lappend(store->changes, change);
	MemoryContextSwitchTo(caller);
}

static void
open_target(Target *target, EState *estate, Relation rel)
{
	TriggerDesc *triggers;

	target->info = ExecGetTriggerResultRel(estate, RelationGetRelid(rel), NULL);
	target->stored = table_slot_create(rel, &estate->es_tupleTable);
	target->proposed =
		ExecInitExtraTupleSlot(estate, RelationGetDescr(rel), &TTSOpsHeapTuple);

	/* This is the executor state's own copy of the triggers. */
	triggers = target->info->ri_TrigDesc;
	for (int i = 0; triggers && i < triggers->numtriggers; i++)
	{
		Trigger *trigger = &triggers->triggers[i];

		if (is_own_trigger(trigger))
			trigger->tgenabled = TRIGGER_DISABLED;

		/* Our updates set every column, so any UPDATE OF list matches. */
		trigger->tgnattr = 0;

		/* The server lets nothing be deferred beyond a restricted operation. */
		if (InSecurityRestrictedOperation())
			trigger->tgdeferrable = trigger->tginitdeferred = false;
	}
}

static void
fetch_version(Target *target, ItemPointer tid)
{
	if (!table_tuple_fetch_row_version(target->info->ri_RelationDesc, tid,
									   SnapshotAny, target->stored))
		elog(ERROR, "failed to fetch tuple for trigger");
}

static bool
same_values(TupleTableSlot *a, TupleTableSlot *b)
{
	slot_getallattrs(a);
	slot_getallattrs(b);
	for (int i = 0; i < a->tts_nvalid; i++)
	{
		Form_pg_attribute column = TupleDescAttr(a->tts_tupleDescriptor, i);

		/* The server ignores what a trigger leaves in a generated column. */
		if (column->attgenerated)
			continue;
		if (a->tts_isnull[i] != b->tts_isnull[i] ||
			(!a->tts_isnull[i] &&
			 !datum_image_eq(a->tts_values[i], b->tts_values[i],
							 column->attbyval, column->attlen)))
			return false;
	}
	return true;
}

/* Returns false if a BEFORE ROW trigger skipped the row or changed it. */
static bool
before_triggers_agree(Target *target, EState *estate, Change *change)
{
	const TriggerDesc *triggers = target->info->ri_TrigDesc;
	HeapTuple old = NULL;
	bool kept;

	if (triggers == NULL ||
		!(change->kind == CHANGE_INSERT	  ? triggers->trig_insert_before_row
		  : change->kind == CHANGE_UPDATE ? triggers->trig_update_before_row
										  : triggers->trig_delete_before_row))
		return true;

	if (change->kind != CHANGE_INSERT)
	{
		MemoryContext caller;

		fetch_version(target, &change->old);
		caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
		old = ExecCopySlotHeapTuple(target->stored);
		MemoryContextSwitchTo(caller);
	}
	if (change->kind == CHANGE_DELETE)
		return fire_before_delete(estate, target->info, old);

	fetch_version(target, &change->new);
	ExecCopySlot(target->proposed, target->stored);
	kept =
		change->kind == CHANGE_INSERT
			? ExecBRInsertTriggers(estate, target->info, target->proposed)
			: fire_before_update(estate, target->info, old, target->proposed);
	return kept && same_values(target->proposed, target->stored);
}

/* This runs errand._written() too, which must not report an external write. */
void
row_check_constraints(ResultRelInfo *table, TupleTableSlot *row, EState *estate)
{
	Oid user;
	int security;

	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(user, security | SECURITY_OWN_SQL);
	ExecConstraints(table, row, estate);
	SetUserIdAndSecContext(user, security);
}

/* Does what ExecInsert(), ExecUpdate() or ExecDelete() does around a write. */
static void
process_change(Store *store, Target *target, EState *estate, Change *change)
{
	Relation rel = store->tables[change->table];
	ChangeKind kind = change->kind;

	if (target->info == NULL)
		open_target(target, estate, rel);
	if (!target->begun[kind])
	{
		target->begun[kind] = true;
		target->transitions[kind] = MakeTransitionCaptureState(
			target->info->ri_TrigDesc, RelationGetRelid(rel),
			statements[kind].command);
		statements[kind].before(estate, target->info);
	}

	if (!before_triggers_agree(target, estate, change))
		ereport(
			ERROR, errcode(ERRCODE_TRIGGERED_ACTION_EXCEPTION),
			errmsg(
				"a BEFORE trigger on table \"%s\" changed or skipped a row that errand wrote",
				RelationGetRelationName(rel)),
			errhint(
				"The trigger must return the row as it is, or raise an error."));

	if (kind == CHANGE_DELETE)
	{
		ExecARDeleteTriggers(estate, target->info, &change->old, NULL,
							 target->transitions[kind], false);
		return;
	}
	fetch_version(target, &change->new);
	if (store->additions[change->table].constraints)
		row_check_constraints(target->info, target->stored, estate);
	if (kind == CHANGE_INSERT)
		ExecARInsertTriggers(estate, target->info, target->stored, NIL,
							 target->transitions[kind]);
	else
		ExecARUpdateTriggers(estate, target->info, NULL, NULL, &change->old,
							 NULL, target->stored, NIL,
							 target->transitions[kind], false);
}

/* Fires the triggers and checks the constraints, for all the changes. */
static void
run_as_statement(Store *store)
{
	EState *estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	Target targets[NUM_TABLES] = {0};

	AfterTriggerBeginQuery();
	foreach_ptr (Change, change, store->changes)
	{
		CHECK_FOR_INTERRUPTS();
		ResetPerTupleExprContext(estate);
		process_change(store, &targets[change->table], estate, change);
	}
	for (Target *target = targets; target < targets + NUM_TABLES; target++)
		for (int kind = 0; kind < NUM_CHANGE_KINDS; kind++)
			if (target->begun[kind])
				statements[kind].after(estate, target->info,
									   target->transitions[kind]);
	AfterTriggerEndQuery(estate);

	ExecResetTupleTable(estate->es_tupleTable, false);
	ExecCloseResultRelations(estate);
	MemoryContextSwitchTo(caller);
	FreeExecutorState(estate);
}

/*
 * Whether a write to the table may run code that is not a superuser's: in a
 * trigger of its own, or in one that a foreign key's cascade reaches.
 */
static bool
runs_others_triggers(Relation table)
{
	const TriggerDesc *triggers = table->trigdesc;

	for (int i = 0; triggers && i < triggers->numtriggers; i++)
	{
		Oid function = triggers->triggers[i].tgfoid;

		if (!superuser_arg(function_owner(function)) ||
			RI_FKey_trigger_type(function) == RI_TRIGGER_PK)
			return true;
	}
	return false;
}

/*
 * Runs the triggers and constraints for the Store's changes.
 *
 * The caller may have no rights on the tables, or on whatever a trigger writes
 * to, so they run as the extension's owner.  At the commit nothing would keep a
 * function to its own owner's rights, so other roles' code may defer nothing.
 */
void
triggers_fire(Store *store)
{
	bool restricted = false;
	OwnerScope scope;

	for (int i = 0; i < NUM_TABLES; i++)
		restricted |=
			store->tables[i] && runs_others_triggers(store->tables[i]);

	as_owner_begin(&scope, restricted ? SECURITY_RESTRICTED_OPERATION : 0);
	run_as_statement(store);
	as_owner_end(&scope);

	list_free_deep(store->changes);
	store->changes = NIL;
}
