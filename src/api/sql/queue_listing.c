/*
 * queue_listing.c
 *	  The function that gives errand.queues its rows, and its planner support.
 *
 * The view selects from errand._listed_queues(NULL), which lists every queue.
 * A reader's condition on the queue's name would only filter that list.  So
 * when the planner has moved such a condition into the view, the support
 * function copies its names into the call, which then looks up only those.
 * The condition itself stays in the plan, and still decides the result.
 */
#include "postgres.h"

#include "admin/admin.h"
#include "api/sql/args.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "nodes/supportnodes.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "compat.h"
#include "queue/queue.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

SQL_FUNCTION(errand_queue_names)
{
	return result_of_texts(fcinfo, queue_names());
}

/* The readable queues that are in an array, or all of them if it is NULL. */
SQL_FUNCTION(errand_listed_queues)
{
	List *candidates = NIL;
	ArrayIterator iterator;
	Datum name;
	bool isnull;

	catalog_require();
	if (PG_ARGISNULL(0))
		return result_of_texts(fcinfo, queue_names());

	iterator = array_create_iterator(PG_GETARG_ARRAYTYPE_P(0), 0, NULL);
	while (array_iterate(iterator, &name, &isnull))
		if (!isnull)
			candidates = lappend(candidates, TextDatumGetCString(name));
	array_free_iterator(iterator);
	return result_of_texts(fcinfo, queue_names_among(candidates));
}

/*
 * Whether the query has the view's shape: the first item of its FROM list is a
 * call of the function, and no other item is.  That call is then on no side of
 * an outer join, so rows that fail the WHERE clause can be left out of it.
 * Sets *varno to its place in the range table.
 */
static bool
starts_with_call(const Query *query, Oid function, int *varno)
{
	int calls = 0;

	if (query->jointree == NULL || query->jointree->fromlist == NIL ||
		!IsA(linitial(query->jointree->fromlist), RangeTblRef))
		return false;

	foreach_ptr (const RangeTblEntry, entry, query->rtable)
	{
		const Node *call;

		if (entry->rtekind != RTE_FUNCTION)
			continue;
		call = linitial_node(RangeTblFunction, entry->functions)->funcexpr;
		if (IsA(call, FuncExpr) &&
			((const FuncExpr *) call)->funcid == function)
		{
			calls++;
			*varno = foreach_current_index(entry) + 1;
		}
	}
	return calls == 1 &&
		   *varno ==
			   linitial_node(RangeTblRef, query->jointree->fromlist)->rtindex;
}

/* Whether an expression is the function's result, under any collation. */
static bool
is_queue_name(const Node *node, int varno)
{
	const Var *var;

	while (IsA(node, CollateExpr) || IsA(node, RelabelType))
		node = (const Node *) (IsA(node, CollateExpr)
								   ? ((const CollateExpr *) node)->arg
								   : ((const RelabelType *) node)->arg);
	if (!IsA(node, Var))
		return false;
	var = (const Var *) node;
	return var->varno == varno && var->varattno == 1 && var->varlevelsup == 0;
}

/*
 * Whether "name OPERATOR value" compares the queue's name byte for byte with a
 * value that is the same for every row.
 */
static bool
fixes_name(Oid operator, Oid collation, Node *name, Node *value, int varno)
{
	return operator== TextEqualOperator && is_queue_name(name, varno) &&
		   OidIsValid(collation) && get_collation_isdeterministic(collation) &&
		   !contain_var_clause(value) && !contain_volatile_functions(value) &&
		   !contain_subplans(value);
}

static Node *
array_of(Node *element)
{
	ArrayExpr *array = makeNode(ArrayExpr);

	array->array_typeid = TEXTARRAYOID;
	array->array_collid = exprCollation(element);
	array->element_typeid = TEXTOID;
	array->elements = list_make1(element);
	array->location = -1;
	return (Node *) array;
}

/*
 * An expression for an array that has every name for which the condition can
 * hold, or NULL if the condition is not of a form that tells.
 */
static Node *
names_allowed_by(Node *condition, int varno)
{
	List *conjuncts = list_make1(condition);

	/* The list grows as nested ANDs are opened. */
	for (int i = 0; i < list_length(conjuncts); i++)
	{
		Node *node = list_nth(conjuncts, i);

		if (is_andclause(node))
			conjuncts = list_concat(conjuncts, ((BoolExpr *) node)->args);
		else if (is_opclause(node) && list_length(((OpExpr *) node)->args) == 2)
		{
			const OpExpr *op = (OpExpr *) node;
			Node *left = linitial(op->args);
			Node *right = lsecond(op->args);

			if (fixes_name(op->opno, op->inputcollid, left, right, varno))
				return array_of(right);
			if (fixes_name(op->opno, op->inputcollid, right, left, varno))
				return array_of(left);
		}
		else if (node != NULL && IsA(node, ScalarArrayOpExpr))
		{
			const ScalarArrayOpExpr *op = (ScalarArrayOpExpr *) node;

			if (op->useOr &&
				fixes_name(op->opno, op->inputcollid, linitial(op->args),
						   lsecond(op->args), varno))
				return lsecond(op->args);
		}
	}
	return NULL;
}

/*
 * Replaces _listed_queues(NULL) by a call that names the queues which the WHERE
 * clause allows.  The planner asks once it has pushed the reader's conditions
 * down into the view's query, which it plans apart as it is a security barrier.
 */
SQL_FUNCTION(errand_listed_queues_support)
{
	const SupportRequestSimplify *request;
	const Node *argument;
	FuncExpr *call;
	Node *names;
	int varno = 0;

	catalog_require();
	request = (SupportRequestSimplify *) PG_GETARG_POINTER(0);
	if (!IsA(request, SupportRequestSimplify) || request->root == NULL ||
		request->root->parse == NULL)
		PG_RETURN_POINTER(NULL);

	argument = linitial(request->fcall->args);
	if (!IsA(argument, Const) || !((const Const *) argument)->constisnull ||
		!starts_with_call(request->root->parse, request->fcall->funcid, &varno))
		PG_RETURN_POINTER(NULL);

	names = names_allowed_by(request->root->parse->jointree->quals, varno);
	if (names == NULL)
		PG_RETURN_POINTER(NULL);

	call = copyObject(request->fcall);
	call->args = list_make1(copyObject(names));
	PG_RETURN_POINTER(call);
}
