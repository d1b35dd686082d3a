/*-------------------------------------------------------------------------
 *
 * receive.c
 *	  ReceiveMessage.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "api/sqs/message.h"

/* Some clients give up at just 20 seconds, so the longest wait ends sooner. */
#define LONGEST_WAIT (MAX_WAIT_SECONDS * USECS_PER_SEC - 200 * USECS_PER_MSEC)

/* It matches the names whose first "length" bytes are those of the text. */
typedef struct Filter
{
	const char *text;
	size_t length; /* for one whole name, this includes the zero byte */
} Filter;

/* Which attributes the consumer asked for: results of make_filters(). */
typedef struct WantedAttributes
{
	List *system;
	List *custom;
} WantedAttributes;

/* A filter is written as a name, "All", "*", or a prefix followed by ".*". */
static Filter
parse_filter(const char *text)
{
	size_t length = strlen(text);

	if (pg_strcasecmp(text, "All") == 0 || strcmp(text, "*") == 0)
		return (Filter){"", 0};
	if (length >= 2 && strcmp(text + length - 2, ".*") == 0)
		return (Filter){pnstrdup(text, length - 2), length - 2};
	return (Filter){text, length + 1};
}

/* A filter comes just before those whose names it matches too. */
static int
compare_filters(const ListCell *a, const ListCell *b)
{
	const Filter *left = lfirst(a);
	const Filter *right = lfirst(b);
	int order = strcmp(left->text, right->text);

	return order != 0 ? order : (int) left->length - (int) right->length;
}

static int
compare_with_filter(const void *name, const void *cell)
{
	const Filter *filter = lfirst((const ListCell *) cell);

	return strncmp(name, filter->text, filter->length);
}

static bool
is_wanted(List *filters, const char *name)
{
	return filters != NIL &&
		   bsearch(name, list_head(filters), list_length(filters),
				   sizeof(ListCell), compare_with_filter) != NULL;
}

/*
 * Makes Filters of the Parameters.  Both they and a job's metadata can be many,
 * so the result is for a binary search: sorted, and with no two that overlap.
 */
static List *
make_filters(List *given)
{
	List *all = NIL;
	List *kept = NIL;

	foreach_ptr (const Parameter, parameter, given)
	{
		Filter *filter = palloc(sizeof(Filter));

		*filter = parse_filter(param_as_text(parameter));
		all = lappend(all, filter);
	}
	list_sort(all, compare_filters);
	foreach_ptr (Filter, filter, all)
	{
		if (!is_wanted(kept, filter->text))
			kept = lappend(kept, filter);
	}
	return kept;
}

/* What a send stored under "sqs" in the job's metadata. */
typedef struct MessageMetadata
{
	Jsonb *stored;
	const char *group_id;
	const char *deduplication_id;
	const char *trace_header;
	List *attributes;
} MessageMetadata;

static void
parse_meta(void *arg)
{
	MessageMetadata *meta = arg;
	const Parameter *sqs = params_from_jsonb(meta->stored);

	meta->group_id = param_text(sqs, META_GROUP_ID);
	meta->deduplication_id = param_text(sqs, META_DEDUPLICATION_ID);
	meta->trace_header = param_text(sqs, META_TRACE_HEADER);
	meta->attributes = message_attributes_check(
						   param_children(sqs, META_ATTRIBUTES, PARAM_MAP))
						   ->children;
}

/* A message has the group that it was sent with, and any other job its own. */
static const char *
group_id_of(const Job *job, const MessageMetadata *meta)
{
	if (meta->group_id != NULL)
		return meta->group_id;
	return job->group_key != NULL ? job->group_key : job->tenant;
}

/*
 * Metadata that someone has damaged with SQL is left out.  Refusing the receive
 * instead would block the queue behind this message.
 */
static void
read_meta(Jsonb *metadata, MessageMetadata *meta)
{
	JsonbValue value;

	*meta = (MessageMetadata){0};
	if (metadata == NULL || !JB_ROOT_IS_OBJECT(metadata) ||
		getKeyJsonValueFromContainer(&metadata->root, "sqs", 3, &value) == NULL)
		return;
	meta->stored = JsonbValueToJsonb(&value);
	fault_catch(parse_meta, meta);
}

static const char *
epoch_milliseconds(TimestampTz time)
{
	return int_text((time - SetEpochTimestamp()) / USECS_PER_MSEC);
}

static void
write_system_attributes(SqsCall *call, List *wanted, const Job *job,
						const MessageMetadata *meta)
{
	bool fifo = name_is_fifo(job->queue);
	bool own_dedup_id =
		meta->deduplication_id != NULL && job->source_queue == NULL;
	const char *const attributes[][2] = {
		{"SenderId", SQS_ACCOUNT},
		{"SentTimestamp", epoch_milliseconds(job->enqueued_at)},
		{"ApproximateReceiveCount",
		 int_text((int64) job->attempt + job->earlier_attempts)},
		{"ApproximateFirstReceiveTimestamp",
		 epoch_milliseconds(job->first_started_at)},
		{"MessageGroupId", group_id_of(job, meta)},
		{"MessageDeduplicationId", !fifo		  ? NULL
								   : own_dedup_id ? meta->deduplication_id
												  : message_id(job->id)},
		{"SequenceNumber", fifo ? message_sequence_number(job->id) : NULL},
		{"AWSTraceHeader", meta->trace_header},
		{"DeadLetterQueueSourceArn", job->source_queue != NULL
										 ? name_to_arn(call, job->source_queue)
										 : NULL},
	};

	out_map(call->out, "Attributes", "Attribute", "Name");
	for (size_t i = 0; i < lengthof(attributes); i++)
	{
		if (is_wanted(wanted, attributes[i][0]))
			out_text(call->out, attributes[i][0], attributes[i][1]);
	}
	out_close(call->out);
}

/* A member of a job's metadata. */
typedef struct Member
{
	const char *name;
	JsonbValue value;
} Member;

static bool
is_trace_context(const char *name)
{
	return strcmp(name, "traceparent") == 0 || strcmp(name, "tracestate") == 0;
}

/* Trace context goes first, so that no number of other members cuts a trace. */
static int
compare_members(const ListCell *a, const ListCell *b)
{
	const char *left = ((const Member *) lfirst(a))->name;
	const char *right = ((const Member *) lfirst(b))->name;
	int order = is_trace_context(right) - is_trace_context(left);

	return order != 0 ? order : strcmp(left, right);
}

/* The wanted strings and numbers of the metadata, in order of preference. */
static List *
wanted_members(List *wanted, Jsonb *metadata)
{
	JsonbIterator *iterator;
	JsonbIteratorToken token;
	JsonbValue value;
	const char *name = NULL;
	List *members = NIL;

	if (wanted == NIL || metadata == NULL || !JB_ROOT_IS_OBJECT(metadata))
		return NIL;
	iterator = JsonbIteratorInit(&metadata->root);
	while ((token = JsonbIteratorNext(&iterator, &value, true)) != WJB_DONE)
	{
		CHECK_FOR_INTERRUPTS();
		if (token == WJB_KEY)
			name = pnstrdup(value.val.string.val, value.val.string.len);
		else if (token == WJB_VALUE && name != NULL &&
				 (value.type == jbvString || value.type == jbvNumeric) &&
				 is_wanted(wanted, name))
		{
			Member *member = palloc(sizeof(Member));

			*member = (Member){name, value};
			members = lappend(members, member);
		}
	}
	list_sort(members, compare_members);
	return members;
}

/*
 * The wanted attributes that a message was sent with, and then as many from its
 * other metadata as SQS allows.  The limit applies to those that are wanted, so
 * a consumer can always get one by its name.
 */
static List *
choose_attributes(List *wanted, List *sent, Jsonb *metadata)
{
	Parameter chosen = {.kind = PARAM_MAP};

	foreach_ptr (Parameter, attribute, sent)
	{
		if (is_wanted(wanted, attribute->name))
			chosen.children = lappend(chosen.children, attribute);
	}
	foreach_ptr (const Member, member, wanted_members(wanted, metadata))
	{
		Parameter *attribute;

		CHECK_FOR_INTERRUPTS();
		if (list_length(chosen.children) == MAX_ATTRIBUTES)
			break;
		attribute = message_attribute_from_json(member->name, &member->value);
		if (attribute != NULL && param_find(&chosen, member->name) == NULL)
			chosen.children = lappend(chosen.children, attribute);
	}
	return chosen.children;
}

static void
write_custom_attributes(Output *out, List *chosen)
{
	out_map(out, "MessageAttributes", "MessageAttribute", "Name");
	foreach_ptr (const Parameter, attribute, chosen)
	{
		out_struct(out, attribute->name);
		out_text(out, "DataType", param_text(attribute, "DataType"));
		out_text(out, "StringValue", param_text(attribute, "StringValue"));
		out_text(out, "BinaryValue", param_text(attribute, "BinaryValue"));
		out_close(out);
	}
	out_close(out);
	out_text(out, "MD5OfMessageAttributes", message_attributes_digest(chosen));
}

static void
write_message(SqsCall *call, const WantedAttributes *wanted,
			  const ClaimedJob *claimed)
{
	const char *body = message_body(claimed->payload);
	Output *out = call->out;
	MessageMetadata meta;

	out_struct(out, NULL);
	out_text(out, "MessageId", message_id(claimed->job.id));
	out_text(out, "ReceiptHandle", claimed->receipt);
	out_text(out, "MD5OfBody", digest_text(PG_MD5, bytes_of(body)));
	out_text(out, "Body", body);
	if (wanted->system != NIL || wanted->custom != NIL)
	{
		read_meta(claimed->metadata, &meta);
		write_system_attributes(call, wanted->system, &claimed->job, &meta);
		write_custom_attributes(out, choose_attributes(wanted->custom,
													   meta.attributes,
													   claimed->metadata));
	}
	out_close(out);
}

void
sqs_receive_message(SqsCall *call)
{
	const SqsQueue *queue = addressed_queue(call, ACCESS_CONSUME);
	const Parameter *params = call->params;
	const char *name = queue->name;
	int visibility =
		param_int(params, "VisibilityTimeout", 0, MAX_VISIBILITY_SECONDS, -1);
	int wait =
		param_int(params, "WaitTimeSeconds", 0, MAX_WAIT_SECONDS, queue->wait);
	const char *attempt_id =
		queue->fifo ? message_token(params, "ReceiveRequestAttemptId") : NULL;
	Claim claim = {
		.queues = &name,
		.nqueues = 1,
		.max_jobs = param_int(params, "MaxNumberOfMessages", 1, MAX_BATCH, 1),
		.lease = visibility < 0 ? NULL : seconds_interval(visibility),
		.worker = "sqs",
		.sqs_timing = true,
	};
	WantedAttributes wanted = {
		.system = make_filters(list_concat_copy(
			param_children(params, "AttributeNames", PARAM_LIST),
			param_children(params, "MessageSystemAttributeNames", PARAM_LIST))),
		.custom = make_filters(
			param_children(params, "MessageAttributeNames", PARAM_LIST)),
	};

	if (attempt_id == NULL || !repeat_receive(attempt_id, &claim))
		call->parked =
			!request_claim(call->request, &claim,
						   call->request->arrived_at +
							   Min(wait * USECS_PER_SEC, LONGEST_WAIT));
	if (call->parked)
		return;

	out_list(call->out, "Messages", "Message");
	for (int i = 0; i < claim.njobs; i++)
		write_message(call, &wanted, &claim.jobs[i]);
	out_close(call->out);
	if (attempt_id != NULL && claim.njobs > 0)
		record_receive(call, attempt_id, &claim);

	/* A timeout of 0 hides nothing, not even until the scheduler looks. */
	for (int i = 0; i < claim.njobs; i++)
		if (claim.jobs[i].job.lease == 0)
			queue_lapse(claim.jobs[i].receipt, false);
}
