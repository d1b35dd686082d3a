/*-------------------------------------------------------------------------
 *
 * policy.c
 *	  The statements of a queue's Policy that deny something.
 *
 * Access comes from errand's grants, so an Allow adds nothing.  A Deny is
 * enforced if it is for every caller, and has no condition but that the request
 * came without TLS.  errand knows nothing of IAM's users, networks or tags, so
 * any other Deny is refused when it is set.
 *
 * A restored policy may have one all the same.  Then what cannot be judged
 * counts as true, so that nothing is allowed which its author meant to deny.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fnmatch.h>

#include "api/sqs/policy.h"
#include "api/sqs/queues.h"
#include "compat.h"
#include "util/check.h"

typedef struct Denial
{
	const Parameter *actions; /* patterns; NULL for every action */
	bool all_but_actions;
	bool only_without_tls;
	bool applies_here;	  /* to errand's callers, and to this queue */
	const char *unjudged; /* the element that errand cannot judge, or NULL */
} Denial;

/* IAM writes a list of one item without its brackets. */
static List *
items_of(const Parameter *param)
{
	if (param->kind == PARAM_LIST)
		return param->children;
	return list_make1(unconstify(Parameter *, param));
}

static bool
is_named(const Parameter *param, const char *name)
{
	return pg_strcasecmp(param->name, name) == 0;
}

/* Whether the parameter has items, and each is that text in some case. */
static bool
says(const Parameter *param, const char *text)
{
	foreach_ptr (const Parameter, item, items_of(param))
	{
		if (item->text == NULL || pg_strcasecmp(item->text, text) != 0)
			return false;
	}
	return items_of(param) != NIL;
}

/* Only the last part of an action's name or a queue's ARN matters. */
static bool
any_matches(const Parameter *patterns, const char *name, int flags)
{
	foreach_ptr (const Parameter, item, items_of(patterns))
	{
		const char *pattern = item->text;
		const char *colon = pattern != NULL ? strrchr(pattern, ':') : NULL;

		if (pattern == NULL ||
			fnmatch(colon != NULL ? colon + 1 : pattern, name, flags) == 0)
			return true;
	}
	return false;
}

/* Every caller is the one account, so a principal is all of them or none. */
static void
read_principal(Denial *denial, const Parameter *principal, bool *everyone)
{
	if (says(principal, "*") || says(principal, SQS_ACCOUNT) ||
		says(principal, "arn:aws:iam::" SQS_ACCOUNT ":root"))
		*everyone = true;
	else if (principal->children == NIL)
		denial->unjudged = "Principal";
	foreach_ptr (const Parameter, child, principal->children)
		read_principal(denial, child, everyone);
}

/*
 * Reads a test of a Condition, such as "Bool": {"aws:SecureTransport": false}.
 */
static void
read_test(Denial *denial, const Parameter *test)
{
	bool is_bool = is_named(test, "Bool") || is_named(test, "BoolIfExists");

	if (test->kind != PARAM_MAP)
		denial->unjudged = "Condition";
	foreach_ptr (const Parameter, key, test->children)
	{
		bool is_false = is_bool && says(key, "false");

		if (is_false && is_named(key, "aws:SecureTransport"))
			denial->only_without_tls = true;
		else if (!is_false || !is_named(key, "aws:PrincipalIsAWSService"))
			denial->unjudged = "Condition";
	}
}

/* Returns NULL if the statement denies nothing. */
static Denial *
read_statement(const Parameter *statement, const char *queue)
{
	Denial *denial = palloc0(sizeof(Denial));
	bool denies = false;

	denial->applies_here = true;
	foreach_ptr (const Parameter, element, statement->children)
	{
		bool applies = !is_named(element, "Principal");

		if (is_named(element, "Effect"))
			denies |= !says(element, "Allow");
		else if (is_named(element, "Principal"))
			read_principal(denial, element, &applies);
		else if (is_named(element, "Resource"))
			applies = any_matches(element, queue, 0);
		else if (is_named(element, "Action") || is_named(element, "NotAction"))
		{
			denial->actions = element;
			denial->all_but_actions = is_named(element, "NotAction");
		}
		else if (is_named(element, "Condition") && element->kind == PARAM_MAP)
		{
			foreach_ptr (const Parameter, test, element->children)
				read_test(denial, test);
		}
		else if (!is_named(element, "Sid"))
			denial->unjudged = element->name;
		denial->applies_here &= applies;
	}
	return denies ? denial : NULL;
}

List *
policy_denials(const Parameter *policy, const char *queue)
{
	List *denials = NIL;

	foreach_ptr (const Parameter, member, policy->children)
	{
		if (!is_named(member, "Statement"))
			continue;
		foreach_ptr (const Parameter, statement, items_of(member))
		{
			Denial *denial = read_statement(statement, queue);

			if (denial != NULL)
				denials = lappend(denials, denial);
		}
	}
	return denials;
}

void
policy_check(const Parameter *policy, const char *queue)
{
	foreach_ptr (const Denial, denial, policy_denials(policy, queue))
	{
		if (denial->unjudged != NULL)
			refuse(
				FAULT_INVALID_ATTRIBUTE_VALUE,
				"Policy has a Deny whose %s cannot be enforced: a Deny must be for everyone, with no condition but aws:SecureTransport",
				excerpt(denial->unjudged));
	}
}

void
policy_enforce(List *denials, const char *action, bool secure)
{
	foreach_ptr (const Denial, denial, denials)
	{
		if (!denial->applies_here || (secure && denial->only_without_tls) ||
			(denial->actions != NULL &&
			 any_matches(denial->actions, action, FNM_CASEFOLD) ==
				 denial->all_but_actions))
			continue;
		refuse(FAULT_ACCESS_DENIED, "the queue's Policy denies %s%s%s", action,
			   denial->only_without_tls ? " without TLS" : "",
			   denial->unjudged != NULL
				   ? ", by a statement that errand cannot judge"
				   : "");
	}
}
