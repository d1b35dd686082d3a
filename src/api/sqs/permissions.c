/*-------------------------------------------------------------------------
 *
 * permissions.c
 *	  AddPermission and RemovePermission.
 *
 * They edit the queue's Policy attribute, in which an Allow gives no access.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "api/sqs/queues.h"
#include "compat.h"
#include "store/spi.h"
#include "util/json_text.h"

#define MAX_LABEL 80
#define MAX_ACTIONS 7

/*
 * Removes the statement labelled $2 from policy $1, and adds statement $3
 * unless that is null.  Returns the new policy, then a column that is null if
 * there was no such label, and one that is null if there were no other
 * statements.
 */
static const char *const edit_sql =
	"SELECT policy || jsonb_build_object('Statement', kept || coalesce($3::jsonb, '[]')),"
	" CASE WHEN jsonb_path_exists(policy, '$.Statement[*] ? (@.Sid == $label)', label) THEN 'found' END,"
	" nullif(kept, '[]')"
	" FROM (SELECT $1::jsonb AS policy, jsonb_build_object('label', $2) AS label) p,"
	" jsonb_path_query_array(policy, '$.Statement[*] ? (!exists(@ ? (@.Sid == $label)))', label) kept";

/* Adds the statement under a new label, or with NULL removes that label's. */
static void
edit_policy(SqsCall *call, const char *name, const char *label,
			const char *statement)
{
	const char *policy = param_text(attributes_read(call, name), "Policy");
	Parameter *changes = param_new(PARAM_MAP, "Attributes");
	SpiRows *edited;
	bool had_label;
	bool has_statements;

	if (policy[0] == '\0')
		policy = psprintf(
			"{\"Version\": \"2008-10-17\", \"Id\": \"%s/SQSDefaultPolicy\"}",
			name_to_arn(call, name));
	edited = spi_query(NULL, edit_sql, spi_texts(policy, label, statement));
	had_label = spi_text(edited, 0, 1) != NULL;
	has_statements = statement != NULL || spi_text(edited, 0, 2) != NULL;
	if (statement != NULL && had_label)
		refuse_parameter("label \"%s\" already exists", label);
	if (statement == NULL && !had_label)
		refuse_parameter("label \"%s\" does not exist", label);
	param_set(changes, "Policy", has_statements ? spi_text(edited, 0, 0) : "");
	attributes_write(call, name,
					 attributes_check(call, name, changes->children), false);
}

static const char *
read_label(const SqsCall *call)
{
	const char *label = param_required(call->params, "Label");

	if (!text_is_word(label, ALPHANUMERICS "_-", MAX_LABEL))
		refuse_parameter(
			"Label must be 1 to %d letters, digits, hyphens or underscores",
			MAX_LABEL);
	return label;
}

/* A list parameter as JSON, where IAM writes a single item without brackets. */
static char *
json_items(const SqsCall *call, const char *name, const char *before,
		   const char *after)
{
	List *items = param_children(call->params, name, PARAM_LIST);
	StringInfo json = makeStringInfo();

	if (items == NIL)
		refuse_missing(name);
	appendStringInfoChar(json, '[');
	foreach_ptr (const Parameter, item, items)
		put_text(json, NULL,
				 psprintf("%s%s%s", before, param_as_text(item), after));
	if (list_length(items) == 1)
		return json->data + 1;
	appendStringInfoChar(json, ']');
	return json->data;
}

void
sqs_add_permission(SqsCall *call)
{
	const char *name = addressed_queue(call, ACCESS_ADMIN)->name;
	const char *label = read_label(call);

	if (list_length(param_children(call->params, "Actions", PARAM_LIST)) >
		MAX_ACTIONS)
		refuse(FAULT_OVER_LIMIT, "a permission can have at most %d actions",
			   MAX_ACTIONS);
	edit_policy(
		call, name, label,
		psprintf(
			"[{\"Sid\": \"%s\", \"Effect\": \"Allow\", \"Principal\": {\"AWS\": %s},"
			" \"Action\": %s, \"Resource\": \"%s\"}]",
			label, json_items(call, "AWSAccountIds", "arn:aws:iam::", ":root"),
			json_items(call, "Actions", "SQS:", ""), name_to_arn(call, name)));
}

void
sqs_remove_permission(SqsCall *call)
{
	const char *name = addressed_queue(call, ACCESS_ADMIN)->name;

	edit_policy(call, name, read_label(call), NULL);
}
