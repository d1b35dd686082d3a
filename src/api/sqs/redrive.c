/*-------------------------------------------------------------------------
 *
 * redrive.c
 *	  RedrivePolicy, which is max_attempts with dead_letter_queue.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/json.h"

#include "api/sqs/queues.h"
#include "compat.h"

#define DEFAULT_RECEIVE_COUNT 10
#define MAX_RECEIVE_COUNT 1000
#define MAX_ALLOWED_SOURCES 10

/* The queue that a parameter is the ARN of, or NULL. */
static const char *
queue_of(const Parameter *arn)
{
	return arn != NULL && arn->kind == PARAM_TEXT ? name_from_arn(arn->text)
												  : NULL;
}

/* Returns the dead-letter queue, and sets *limit to the maxReceiveCount. */
static const char *
read_policy(const Parameter *policy, int *limit)
{
	const char *target = queue_of(param_find(policy, "deadLetterTargetArn"));
	const Parameter *count = param_find(policy, "maxReceiveCount");

	if (target == NULL)
		refuse_parameter(
			"RedrivePolicy must have the ARN of a queue as its deadLetterTargetArn");
	*limit = DEFAULT_RECEIVE_COUNT;
	if (count != NULL && !param_as_int(count, 1, MAX_RECEIVE_COUNT, limit))
		refuse_parameter(
			"the maxReceiveCount of RedrivePolicy must be from 1 to %d",
			MAX_RECEIVE_COUNT);
	if (list_length(policy->children) > (count != NULL ? 2 : 1))
		refuse_parameter(
			"RedrivePolicy can have only deadLetterTargetArn and maxReceiveCount");
	return target;
}

void
redrive_allow_check(const Parameter *policy)
{
	const char *permission = param_text(policy, "redrivePermission");
	List *sources = param_children(policy, "sourceQueueArns", PARAM_LIST);
	bool by_queue = same_text(permission, "byQueue");

	if (!by_queue && !same_text(permission, "allowAll") &&
		!same_text(permission, "denyAll"))
		refuse_parameter(
			"RedriveAllowPolicy must have a redrivePermission of allowAll, denyAll or byQueue");
	if (by_queue != (sources != NIL) ||
		list_length(sources) > MAX_ALLOWED_SOURCES)
		refuse_parameter(
			"RedriveAllowPolicy must have 1 to %d sourceQueueArns for byQueue, and otherwise none",
			MAX_ALLOWED_SOURCES);
	foreach_ptr (const Parameter, arn, sources)
	{
		if (queue_of(arn) == NULL)
			refuse_parameter(
				"each of sourceQueueArns must be the ARN of a queue");
	}
}

/* Whether the target's RedriveAllowPolicy, if any, admits the source queue. */
static bool
target_allows(const char *target, const char *source)
{
	const char *text =
		param_text(sqs_queue_stored_attributes(target), "RedriveAllowPolicy");
	const Parameter *policy;

	if (text == NULL || text[0] == '\0')
		return true;
	policy = params_from_json(bytes_of(text));
	redrive_allow_check(policy);
	foreach_ptr (const Parameter, arn,
				 param_children(policy, "sourceQueueArns", PARAM_LIST))
	{
		if (strcmp(queue_of(arn), source) == 0)
			return true;
	}
	return strcmp(param_text(policy, "redrivePermission"), "allowAll") == 0;
}

char *
redrive_report(const SqsCall *call, const char *target, int limit)
{
	StringInfo text = makeStringInfo();

	appendStringInfoString(text, "{\"deadLetterTargetArn\":");
	escape_json(text, name_to_arn(call, target));
	appendStringInfo(text, ",\"maxReceiveCount\":%d}", limit);
	return text->data;
}

char *
redrive_check(const SqsCall *call, const char *name, const Parameter *policy)
{
	int limit;
	const char *target = read_policy(policy, &limit);

	sqs_queue_check_visible(target);
	if (sqs_queue_find(target) == NULL)
		refuse_parameter("the dead-letter target \"%s\" does not exist",
						 target);
	if (name_is_fifo(target) != name_is_fifo(name) || strcmp(target, name) == 0)
		refuse_parameter(
			"the dead-letter target must be another queue of the same type");
	if (!target_allows(target, name))
		refuse_parameter(
			"the RedriveAllowPolicy of \"%s\" does not allow \"%s\"", target,
			name);
	return redrive_report(call, target, limit);
}

/* Without a policy, a message is delivered until its retention ends. */
void
redrive_to_settings(const char *policy, SettingsChange *change)
{
	int limit = 0;

	if (policy[0] == '\0')
		change->reset[SETTING_DEAD_LETTER_QUEUE] = true;
	else
		change_setting(change, SETTING_DEAD_LETTER_QUEUE,
					   CStringGetTextDatum(read_policy(
						   params_from_json(bytes_of(policy)), &limit)));
	change_setting(change, SETTING_MAX_ATTEMPTS, Int32GetDatum(limit));
}
