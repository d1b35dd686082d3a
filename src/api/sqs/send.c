/*-------------------------------------------------------------------------
 *
 * send.c
 *	  SendMessage and SendMessageBatch.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "api/sqs/message.h"
#include "compat.h"

#define DEDUPLICATION_SECONDS 300
#define TRACE_ATTRIBUTE "AWSTraceHeader"
#define MAX_TRACE_HEADER 4096

/* One message of a request, as it is checked and turned into a job. */
typedef struct NewMessage
{
	const SqsCall *call;
	const SqsQueue *queue;
	const Parameter *entry;
	const char *body;
	Parameter *attributes;
	Parameter *system_attributes;
	int64 size;
	JobSpec *spec;
} NewMessage;

/*
 * A missing id fails a whole batch, rather than one entry.  SQS names a missing
 * group differently in a batch and in a single message, hence the argument.
 */
static void
require_fifo_ids(const SqsQueue *queue, const Parameter *entry,
				 FaultKind no_group)
{
	if (!queue->fifo)
		return;
	if (param_find(entry, "MessageGroupId") == NULL)
		refuse(
			no_group,
			"a message to a FIFO queue must have the parameter MessageGroupId");
	if (!queue->dedup_by_content &&
		param_find(entry, "MessageDeduplicationId") == NULL)
		refuse_parameter(
			"the queue must have ContentBasedDeduplication, or the message a MessageDeduplicationId");
}

static void
read_content(NewMessage *message)
{
	message->body = param_required(message->entry, "MessageBody");
	message->size = strlen(message->body);
	message->attributes = message_attributes_check(
		param_children(message->entry, "MessageAttributes", PARAM_MAP));
	message->size += message_attributes_size(message->attributes->children);

	if (message->size > message->queue->max_size)
		refuse_parameter(
			"the message, with its attributes, can be at most %d bytes long",
			message->queue->max_size);
	if (!text_is_legal(message->body))
		refuse(
			FAULT_INVALID_CONTENTS,
			"the body can hold only tab, line feed, carriage return, U+0020 to U+D7FF, U+E000 to U+FFFD and U+10000 to U+10FFFF");
}

/* The message's own trace attribute, or else the request's header, or NULL. */
static const char *
read_trace_header(NewMessage *message)
{
	const char *header =
		request_header(message->call->request, "X-Amzn-Trace-Id");

	message->system_attributes = message_attributes_check(
		param_children(message->entry, "MessageSystemAttributes", PARAM_MAP));
	foreach_ptr (const Parameter, attribute,
				 message->system_attributes->children)
	{
		header = param_text(attribute, "StringValue");
		if (strcmp(attribute->name, TRACE_ATTRIBUTE) != 0 ||
			strcmp(param_text(attribute, "DataType"), "String") != 0 ||
			strlen(header) > MAX_TRACE_HEADER)
			refuse_parameter(
				"the only message system attribute is " TRACE_ATTRIBUTE
				", a String of at most %d bytes",
				MAX_TRACE_HEADER);
	}
	return header == NULL ? NULL : text_from_bytes(bytes_of(header));
}

/* On a standard queue a group is a tenant, with a fair share and no order. */
static void
read_ids(const NewMessage *message, Parameter *meta)
{
	const SqsQueue *queue = message->queue;
	const char *group = message_token(message->entry, "MessageGroupId");
	const char *dedup = message_token(message->entry, "MessageDeduplicationId");

	if (!queue->fifo)
	{
		if (dedup != NULL)
			refuse_parameter("MessageDeduplicationId is only for FIFO queues");
		if (group != NULL)
			param_set(meta, META_GROUP_ID, group);
		message->spec->tenant = group;
		return;
	}
	if (dedup == NULL)
		dedup = digest_text(PG_SHA256, bytes_of(message->body));
	param_set(meta, META_DEDUPLICATION_ID, dedup);
	message->spec->group_key = group;

	/* Neither id can hold a space, so the pair is unambiguous. */
	message->spec->unique_key =
		queue->dedup_by_group ? psprintf("%s %s", group, dedup) : dedup;
	message->spec->unique_for = seconds_interval(DEDUPLICATION_SECONDS);
}

static int
read_delay(const NewMessage *message)
{
	const SqsQueue *queue = message->queue;
	int delay =
		param_int(message->entry, "DelaySeconds", 0, MAX_DELAY_SECONDS, -1);

	if (queue->fifo && delay > 0)
		refuse_parameter(
			"DelaySeconds of a FIFO queue can be set only for the whole queue");
	return queue->fifo || delay < 0 ? queue->delay : delay;
}

/* Checks a NewMessage's entry, and fills in its spec. */
static void
prepare(void *arg)
{
	NewMessage *message = arg;
	JobSpec *spec = message->spec;
	Parameter *metadata = param_new(PARAM_MAP, "metadata");
	Parameter *meta = param_add(metadata, PARAM_MAP, "sqs");
	JsonbValue body = {.type = jbvString};
	const char *trace;
	int delay;

	*spec = (JobSpec){.reserved_metadata_ok = true};
	read_content(message);
	read_ids(message, meta);
	if ((delay = read_delay(message)) > 0)
		spec->delay = seconds_interval(delay);
	if ((trace = read_trace_header(message)) != NULL)
		param_set(meta, META_TRACE_HEADER, trace);
	if (message->attributes->children != NIL)
		meta->children = lappend(meta->children, message->attributes);
	if (meta->children != NIL)
		spec->metadata = param_to_jsonb(metadata);

	body.val.string.val = unconstify(char *, message->body);
	body.val.string.len = strlen(message->body);
	spec->payload = JsonbValueToJsonb(&body);
}

/* A duplicate gets the first message's ids, but its own digests. */
static void
write_result(SqsCall *call, void *results, int index)
{
	const NewMessage *message = (NewMessage *) results + index;
	Output *out = call->out;

	out_text(out, "MessageId", message_id(message->spec->id));
	out_text(out, "MD5OfMessageBody",
			 digest_text(PG_MD5, bytes_of(message->body)));
	out_text(out, "MD5OfMessageAttributes",
			 message_attributes_digest(message->attributes->children));
	out_text(out, "MD5OfMessageSystemAttributes",
			 message_attributes_digest(message->system_attributes->children));
	if (message->queue->fifo)
		out_text(out, "SequenceNumber",
				 message_sequence_number(message->spec->id));
}

void
sqs_send_message(SqsCall *call)
{
	const SqsQueue *queue = addressed_queue(call, ACCESS_PRODUCE);
	JobSpec spec;
	NewMessage message = {
		.call = call, .queue = queue, .entry = call->params, .spec = &spec};

	require_fifo_ids(queue, call->params, FAULT_MISSING_PARAMETER);
	prepare(&message);
	queue_enqueue(queue->name, &spec, 1);
	write_result(call, &message, 0);
}

void
sqs_send_message_batch(SqsCall *call)
{
	const SqsQueue *queue = addressed_queue(call, ACCESS_PRODUCE);
	List *entries = batch_entries(call);
	NewMessage messages[MAX_BATCH];
	Fault *faults[MAX_BATCH];
	JobSpec specs[MAX_BATCH];
	int count = 0;
	int64 size = 0;

	for (int i = 0; i < list_length(entries); i++)
	{
		messages[i] = (NewMessage){.call = call,
								   .queue = queue,
								   .entry = list_nth(entries, i),
								   .spec = &specs[count]};
		require_fifo_ids(queue, messages[i].entry, FAULT_INVALID_PARAMETER);
		faults[i] = fault_catch(prepare, &messages[i]);
		count += faults[i] == NULL;
		size += messages[i].size;
	}
	if (size > MAX_MESSAGE_SIZE)
		refuse(FAULT_BATCH_TOO_LONG,
			   "the messages of a batch can total at most %d bytes, not %lld",
			   MAX_MESSAGE_SIZE, (long long) size);
	if (count > 0)
		queue_enqueue(queue->name, specs, count);
	batch_reply(call, entries, faults, write_result, messages);
}
