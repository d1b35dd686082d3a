/*
 * old_signatures.c
 *	  GRANT and REVOKE on a function, by the arguments that it used to have.
 *
 * If an administrator changed the privileges of errand.enqueue, a dump names
 * that function with all its argument types.  Once it has gained an argument
 * there is no such function, and the restore would fail.  We cannot keep one
 * under that name, as calls would then be ambiguous.  So such a command is made
 * to apply to both the present function and the old one, which is kept as
 * errand._enqueue_0_1.  The server checks the right to grant, as always.
 */
#include "postgres.h"

#include "api/sql/old_signatures.h"
#include "nodes/parsenodes.h"
#include "parser/parse_func.h"
#include "tcop/utility.h"

/* The versions that sql/errand/80-old-signatures.sql has functions of. */
static const char *const old_versions[] = {"0_1"};

static ProcessUtility_hook_type next_hook = NULL;

/* The private function that has taken over this signature, or NULL. */
static ObjectWithArgs *
find_old_function(ObjectType type, ObjectWithArgs *named)
{
	if (named->args_unspecified || list_length(named->objname) != 2 ||
		strcmp(strVal(linitial(named->objname)), "errand") != 0 ||
		OidIsValid(LookupFuncWithArgs(type, named, true)))
		return NULL;

	for (size_t i = 0; i < lengthof(old_versions); i++)
	{
		ObjectWithArgs *old = copyObject(named);

		lsecond(old->objname) = makeString(psprintf(
			"_%s_%s", strVal(lsecond(named->objname)), old_versions[i]));
		if (OidIsValid(LookupFuncWithArgs(type, old, true)))
			return old;
	}
	return NULL;
}

/* Rewrites the command's list of functions in place. */
static void
resolve_old_signatures(GrantStmt *grant)
{
	List *old_functions = NIL;
	ListCell *cell;

	foreach (cell, grant->objects)
	{
		ObjectWithArgs *named = lfirst_node(ObjectWithArgs, cell);
		ObjectWithArgs *old = find_old_function(grant->objtype, named);

		if (old == NULL)
			continue;
		old_functions = lappend(old_functions, old);

		/* errand overloads no name, so the name alone finds the present one. */
		named->objargs = NIL;
		named->objfuncargs = NIL;
		named->args_unspecified = true;
	}
	grant->objects = list_concat(grant->objects, old_functions);
}

static bool
is_grant_on_functions(const Node *command)
{
	const GrantStmt *grant = (const GrantStmt *) command;

	return IsA(command, GrantStmt) && grant->targtype == ACL_TARGET_OBJECT &&
		   (grant->objtype == OBJECT_FUNCTION ||
			grant->objtype == OBJECT_PROCEDURE ||
			grant->objtype == OBJECT_ROUTINE);
}

static void
process_utility(PlannedStmt *statement, const char *text, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo params,
				QueryEnvironment *environment, DestReceiver *receiver,
				QueryCompletion *completion)
{
	if (is_grant_on_functions(statement->utilityStmt))
	{
		statement = copyObject(statement);
		resolve_old_signatures((GrantStmt *) statement->utilityStmt);
	}
	(next_hook ? next_hook : standard_ProcessUtility)(
		statement, text, read_only_tree, context, params, environment, receiver,
		completion);
}

void
old_signatures_install_hook(void)
{
	next_hook = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
}
