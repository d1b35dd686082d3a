/*
 * statement.c
 *	  Running a handler's command as a client's backend would.
 *
 * This follows exec_bind_message() and exec_execute_message(): a cached plan is
 * run in a portal, at top level and outside any transaction block.  SPI would
 * not do, since it refuses VACUUM.  An ordinary statement leaves its
 * transaction open, so the job can be completed in it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "commands/prepare.h"
#include "commands/sequence.h"
#include "commands/trigger.h"
#include "common/pg_prng.h"
#include "nodes/makefuncs.h"
#include "parser/parser.h"
#include "pgstat.h"
#include "tcop/pquery.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timeout.h"

#include "compat.h"
#include "handlers/statement.h"
#include "util/check.h"

/* The payload, the receipt and the id. */
static Oid parameter_types[] = {JSONBOID, TEXTOID, INT8OID};

/* Keeps the first column of the first row, and lets the other rows go by. */
typedef struct FirstValue
{
	DestReceiver receiver;
	MemoryContext context;
	bool seen;
	Oid type; /* InvalidOid if there is no value */
	Datum value;
} FirstValue;

static CachedPlanSource *source = NULL;

RawStmt *
statement_parse(const char *command)
{
	List *statements = raw_parser(command, RAW_PARSE_DEFAULT);
	Node *node;

	if (list_length(statements) != 1)
		raise_invalid(
			errmsg("command must be one statement, not %d",
				   list_length(statements)),
			errhint("Put several in a function, a procedure or a DO block."));
	node = linitial_node(RawStmt, statements)->stmt;
	if (IsA(node, TransactionStmt))
		raise_invalid(
			errmsg("command cannot be a transaction control statement"),
			errhint("To commit along the way, CALL a procedure."));
	if (IsA(node, CopyStmt) && ((CopyStmt *) node)->filename == NULL)
		raise_invalid(errmsg("command cannot COPY from STDIN or to STDOUT"),
					  errdetail("A handler has no client."));
	return linitial(statements);
}

/* The plan cache analyses it again if a table or the search_path changes. */
static void
prepare(const char *command)
{
	RawStmt *raw = statement_parse(command);
	CachedPlanSource *new =
		CreateCachedPlan(raw, command, CreateCommandTag(raw->stmt));
	List *queries = pg_analyze_and_rewrite_fixedparams(
		raw, command, parameter_types, lengthof(parameter_types), NULL);

	CompleteCachedPlan(new, queries, NULL, parameter_types,
					   lengthof(parameter_types), NULL, NULL,
					   CURSOR_OPT_PARALLEL_OK, false);
	SaveCachedPlan(new);
	source = new;
}

static ParamListInfo
parameters_of(const ClaimedJob *claimed)
{
	ParamListInfo params = makeParamList(lengthof(parameter_types));
	Datum values[] = {JsonbPGetDatum(claimed->payload),
					  CStringGetTextDatum(claimed->receipt),
					  Int64GetDatum(claimed->job.id)};

	for (int i = 0; i < params->numParams; i++)
		params->params[i] = (ParamExternData){.value = values[i],
											  .pflags = PARAM_FLAG_CONST,
											  .ptype = parameter_types[i]};
	return params;
}

static bool
receive_row(TupleTableSlot *slot, DestReceiver *receiver)
{
	FirstValue *first = (FirstValue *) receiver;
	Form_pg_attribute column;
	MemoryContext old;
	bool isnull;
	Datum value;

	if (first->seen || slot->tts_tupleDescriptor->natts == 0)
		return true;
	first->seen = true;
	column = TupleDescAttr(slot->tts_tupleDescriptor, 0);
	value = slot_getattr(slot, 1, &isnull);
	if (isnull || column->atttypid == VOIDOID)
		return true;

	old = MemoryContextSwitchTo(first->context);
	first->type = column->atttypid;
	first->value = column->attlen == -1
					   ? PointerGetDatum(PG_DETOAST_DATUM_COPY(value))
					   : datumCopy(value, column->attbyval, column->attlen);
	MemoryContextSwitchTo(old);
	return true;
}

/* to_jsonb() learns its argument's type from the expression that calls it. */
static Jsonb *
as_json(Oid type, Datum value)
{
	FmgrInfo to_jsonb;

	fmgr_info(F_TO_JSONB, &to_jsonb);
	fmgr_info_set_expr(
		(Node *) makeFuncExpr(F_TO_JSONB, JSONBOID,
							  list_make1(makeNullConst(type, -1, InvalidOid)),
							  InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL),
		&to_jsonb);
	return DatumGetJsonbP(FunctionCall1(&to_jsonb, value));
}

static void
run_portal(const char *command, ParamListInfo params, DestReceiver *receiver)
{
	Portal portal;
	CachedPlan *plan;

	PushActiveSnapshot(GetTransactionSnapshot());
	if (source == NULL)
		prepare(command);
	Assert(strcmp(source->query_string, command) == 0);
	portal = CreatePortal("", true, true);
	portal->visible = false;

	/* No error may come between these, or the plan's reference would leak. */
	plan = GetCachedPlan(source, params, NULL, NULL);
	PortalDefineQuery(portal, NULL, source->query_string, source->commandTag,
					  plan->stmt_list, plan);
	PopActiveSnapshot();

	PortalStart(portal, params, 0, InvalidSnapshot);
	run_portal_to_end(portal, receiver);
	PortalDrop(portal, false);
}

/*
 * VACUUM and its like expect a commit as soon as they return, and some leave
 * the transaction in a state in which nothing else may be written.  They are
 * known by the flag that they set, or by having started another transaction.
 * A procedure's last transaction is an ordinary one.
 */
static bool
needs_commit(LocalTransactionId first_transaction)
{
	const Node *node = source->raw_parse_tree->stmt;

	return (MyXactFlags & XACT_FLAGS_NEEDIMMEDIATECOMMIT) ||
		   (MyLocalTransactionId != first_transaction && !IsA(node, CallStmt) &&
			!IsA(node, DoStmt));
}

static int
errdetail_parameters(ParamListInfo params)
{
	const char *text =
		log_parameter_max_length == 0
			? NULL
			: BuildParamLogString(params, NULL, log_parameter_max_length);

	return text ? errdetail("Parameters: %s", text) : 0;
}

/* Obeys log_statement, and returns whether that logged the command. */
static bool
log_command(const char *command, ParamListInfo params)
{
	Node *node =
		source ? source->raw_parse_tree->stmt : statement_parse(command)->stmt;

	if (log_statement == LOGSTMT_NONE ||
		(int) GetCommandLogLevel(node) > log_statement)
		return false;
	ereport(LOG, errmsg("statement: %s", command), errhidestmt(true),
			errdetail_parameters(params));
	return true;
}

/* Obeys log_duration, log_min_duration_statement and their like. */
static void
log_time_taken(const char *command, ParamListInfo params, bool was_logged)
{
	char milliseconds[32];
	int what = check_log_duration(milliseconds, was_logged);

	if (what == 1)
		ereport(LOG, errmsg("duration: %s ms", milliseconds),
				errhidestmt(true));
	else if (what == 2)
		ereport(LOG,
				errmsg("duration: %s ms  statement: %s", milliseconds, command),
				errhidestmt(true), errdetail_parameters(params));
}

Jsonb *
statement_run(const char *command, const ClaimedJob *claimed)
{
	MemoryContext context = CurrentMemoryContext;
	FirstValue first = {.receiver = *None_Receiver, .context = context};
	LocalTransactionId first_transaction;
	ParamListInfo params = parameters_of(claimed);
	bool was_logged;
	Jsonb *result;

	MemoryContextReset(MessageContext);
	first.receiver.receiveSlot = receive_row;
	debug_query_string = command;
	SetCurrentStatementStartTimestamp();
	pgstat_report_activity(STATE_RUNNING, command);
	StartTransactionCommand();
	MemoryContextSwitchTo(context);
	first_transaction = MyLocalTransactionId;
	if (StatementTimeout > 0)
		enable_timeout_after(STATEMENT_TIMEOUT, StatementTimeout);

	was_logged = log_command(command, params);
	run_portal(command, params, &first.receiver);
	if (needs_commit(first_transaction))
	{
		CommitTransactionCommand();
		StartTransactionCommand();
	}

	/* Casts and triggers are the user's code too, so they run before ours. */
	MemoryContextSwitchTo(context);
	CommandCounterIncrement();
	PushActiveSnapshot(GetTransactionSnapshot());
	result = OidIsValid(first.type) ? as_json(first.type, first.value) : NULL;
	AfterTriggerFireDeferred();

	if (get_timeout_active(STATEMENT_TIMEOUT))
		disable_timeout(STATEMENT_TIMEOUT, false);
	log_time_taken(command, params, was_logged);
	debug_query_string = NULL;
	return result;
}

/*
 * This is DISCARD ALL, but it keeps cached plans, which no command can observe.
 * There is no LISTEN to undo: the server refuses that in a background worker.
 */
void
statement_reset_session(void)
{
	PortalHashTableDeleteAll();
	SetPGVariable("session_authorization", NIL, false);
	SetPGVariable("role", NIL, false);
	ResetAllOptions();
	DropAllPreparedStatements();
	LockReleaseAll(USER_LOCKMETHOD, true);
	ResetTempTableNamespace();
	ResetSequenceCaches();

	/* DISCARD ALL would let one job's setseed() decide the next's random(). */
	(void) DirectFunctionCall1(
		setseed, Float8GetDatum(pg_prng_double(&pg_global_prng_state)));
}
