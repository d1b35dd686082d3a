/*-------------------------------------------------------------------------
 *
 * manage.c
 *	  The actions that create, list, describe and remove queues.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "util/check.h"
#include "policy/keys.h"
#include "api/sqs/queues.h"
#include "api/sqs/tables.h"

#define MAX_LISTED 1000

/* Each takes the queue as $1, and is run only when it is asked for. */
static const struct
{
	const char *name;
	const char *sql;
} computed[] = {
	{"ApproximateNumberOfMessages",
	 "SELECT count(*) FROM errand._rows WHERE queue = $1 AND state_name IN ('ready', 'blocked')"},
	{"ApproximateNumberOfMessagesNotVisible",
	 "SELECT count(*) FROM errand._rows WHERE queue = $1 AND state_name = 'running'"},
	{"ApproximateNumberOfMessagesDelayed",
	 "SELECT count(*) FROM errand._rows WHERE queue = $1 AND state_name = 'scheduled'"},
	{"CreatedTimestamp",
	 "SELECT coalesce(floor(extract(epoch FROM max(created_at))), 0) FROM errand._sqs_queue WHERE queue = $1"},
	{"LastModifiedTimestamp",
	 "SELECT coalesce(floor(extract(epoch FROM max(modified_at))), 0) FROM errand._sqs_queue WHERE queue = $1"},
};

/* Whether FifoQueue, which is false if it is absent, agrees with the name. */
static bool
type_agrees(const char *name, const Parameter *attributes)
{
	const char *fifo = param_text(attributes, "FifoQueue");

	return name_is_fifo(name) == (fifo != NULL && strcmp(fifo, "true") == 0);
}

static void
check_unchanged(const Call *call, const char *name, const Parameter *given)
{
	const Parameter *current = attributes_read(call, name);
	ListCell *cell;

	foreach (cell, given->children)
	{
		const Parameter *attribute = lfirst(cell);

		if (strcmp(attribute->name, "FifoQueue") != 0 &&
			strcmp(attribute->text, param_text(current, attribute->name)) != 0)
			refuse(
				FAULT_QUEUE_EXISTS,
				"queue \"%s\" already exists with a different value for attribute %s",
				name, attribute->name);
	}
}

void
sqs_create_queue(Call *call)
{
	const char *name = param_required(call->params, "QueueName");
	const Parameter *tags =
		param_find(call->params, call->out->json ? "tags" : "Tags");
	Parameter *attributes;

	if (!name_is_valid(name))
		refuse(
			FAULT_INVALID_PARAMETER,
			"QueueName must be 1 to 80 letters, digits, hyphens or underscores, which \".fifo\" may end");
	sqs_queue_check_visible(name);
	attributes = attributes_check(
		call, name, param_children(call->params, "Attributes", PARAM_MAP));
	if (!type_agrees(name, attributes))
		refuse(
			FAULT_INVALID_PARAMETER,
			"a queue's name must end in \".fifo\" if and only if FifoQueue is true");

	if (sqs_queue_find(name) != NULL)
		check_unchanged(call, name, attributes);
	else
	{
		attributes_write(call, name, attributes, true);
		if (tags != NULL)
			tags_add(call, name, tags);
	}
	out_text(call->out, "QueueUrl", name_to_url(call, name));
}

void
sqs_set_attributes(Call *call)
{
	const char *name = call_queue(call, ACCESS_ADMIN)->name;
	Parameter *changes = attributes_check(
		call, name, param_children(call->params, "Attributes", PARAM_MAP));

	if (changes->children == NIL)
		refuse(FAULT_MISSING_PARAMETER,
			   "the request must contain the parameter Attributes");
	if (param_find(changes, "FifoQueue") != NULL && !type_agrees(name, changes))
		refuse(name_is_fifo(name) ? FAULT_INVALID_ATTRIBUTE_VALUE
								  : FAULT_INVALID_ATTRIBUTE_NAME,
			   "FifoQueue cannot be changed");
	attributes_write(call, name, changes, false);
}

/* Adds the attribute, or all, to "found"; false if there is no such one. */
static bool
collect_attribute(const char *queue, const Parameter *stored,
				  const char *wanted, Parameter *found)
{
	bool all = strcmp(wanted, "All") == 0;
	bool known = all;
	ListCell *cell;

	foreach (cell, stored->children)
	{
		const Parameter *attribute = lfirst(cell);

		if (all || strcmp(attribute->name, wanted) == 0)
		{
			param_set(found, attribute->name, param_as_text(attribute));
			known = true;
		}
	}
	for (size_t i = 0; i < lengthof(computed); i++)
	{
		if (!all && strcmp(computed[i].name, wanted) != 0)
			continue;
		if (param_find(found, computed[i].name) == NULL)
			param_set(found, computed[i].name,
					  first_row(table_query(NULL, computed[i].sql, queue))[0]);
		known = true;
	}
	return known;
}

void
sqs_get_attributes(Call *call)
{
	const char *name = call_queue_to_see(call)->name;
	Parameter *stored = attributes_read(call, name);
	Parameter *found = param_new(PARAM_MAP, "Attributes");
	ListCell *cell;

	param_set(stored, "QueueArn", name_to_arn(call, name));
	foreach (cell, param_children(call->params, "AttributeNames", PARAM_LIST))
	{
		const char *wanted = param_as_text(lfirst(cell));

		if (!collect_attribute(name, stored, wanted, found))
			refuse(FAULT_INVALID_ATTRIBUTE_NAME, "unknown attribute \"%s\"",
				   excerpt(wanted));
	}

	out_map(call->out, "Attributes", "Attribute", "Name");
	foreach (cell, found->children)
	{
		const Parameter *attribute = lfirst(cell);

		if (attribute->text[0] != '\0')
			out_text(call->out, attribute->name, attribute->text);
	}
	out_close(call->out);
}

void
sqs_get_queue_url(Call *call)
{
	const SqsQueue *queue =
		sqs_queue_named(param_required(call->params, "QueueName"));

	out_text(call->out, "QueueUrl", name_to_url(call, queue->name));
}

void
sqs_delete_queue(Call *call)
{
	const SqsQueue *queue = call_queue(call, ACCESS_ADMIN);

	sqs_queue_changing();
	queue_drop(queue->name, true);
}

void
sqs_purge_queue(Call *call)
{
	static const JobState unfinished[] = {JOB_SCHEDULED, JOB_BLOCKED, JOB_READY,
										  JOB_RUNNING};
	const SqsQueue *queue = call_queue(call, ACCESS_ADMIN);
	Store store;

	queue_purge(queue->name, unfinished, lengthof(unfinished));
	if (!queue->fifo)
		return;
	store_open(&store, "purge_queue");
	keys_forget(&store, queue->name);
	store_close(&store);
}

/* A token is the last name of the page before. */
static const char *
page_start(const Call *call)
{
	const char *token = param_text(call->params, "NextToken");
	Bytes name;

	if (token == NULL)
		return "";
	if (!base64_bytes(token, &name) || !name_is_valid(text_from_bytes(name)))
		refuse(FAULT_INVALID_PARAMETER,
			   "NextToken is not one that this server gave out");
	return text_from_bytes(name);
}

/* The SQL takes the argument as $1, and returns the names after $2 in order. */
static void
list_urls(Call *call, const char *member, const char *sql, const char *argument)
{
	int page = param_int(call->params, "MaxResults", 1, MAX_LISTED, 0);
	int room = page > 0 ? page : MAX_LISTED;
	const char *last = page_start(call);
	bool more = false;
	ListCell *cell;

	out_list(call->out, member, "QueueUrl");
	foreach (cell, table_query(NULL, sql, argument, last))
	{
		const char *name = ((char **) lfirst(cell))[0];

		if (!name_is_valid(name) || !sqs_queue_visible(name))
			continue;
		more = room-- == 0;
		if (more)
			break;
		out_text(call->out, NULL, name_to_url(call, name));
		last = name;
	}
	out_close(call->out);
	if (more && page > 0)
		out_text(call->out, "NextToken", base64_text(bytes_of(last)));
}

void
sqs_list_queues(Call *call)
{
	const char *prefix = param_text(call->params, "QueueNamePrefix");

	list_urls(
		call, "QueueUrls",
		"SELECT queue FROM errand._queue WHERE starts_with(queue, $1) AND queue > $2 ORDER BY queue",
		prefix != NULL ? prefix : "");
}

void
sqs_list_source_queues(Call *call)
{
	list_urls(
		call, "queueUrls",
		"SELECT queue FROM errand._queue WHERE dead_letter_queue = $1 AND queue > $2 ORDER BY queue",
		call_queue_to_see(call)->name);
}
