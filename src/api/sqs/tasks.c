/*-------------------------------------------------------------------------
 *
 * tasks.c
 *	  The actions on message-move tasks, which message_moves.c carries out.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/objectaddress.h"

#include "compat.h"
#include "wakeup/pending_wakeups.h"
#include "api/sqs/queues.h"
#include "queue/lookup.h"

#define MAX_RATE 500
#define MAX_KEPT 10
#define HANDLE_LENGTH 36 /* it is the text of a UUID */

/* The queue whose ARN is that parameter.  The caller must have the access. */
static const char *
queue_of_arn(const SqsCall *call, const char *parameter, Access access)
{
	const char *name = name_from_arn(param_required(call->params, parameter));

	if (name == NULL)
		refuse_parameter("%s must be the ARN of a queue", parameter);
	if (access == ANY_ACCESS)
		sqs_queue_check_visible(name);
	else
		access_require(name, access);
	if (sqs_queue_find(name) == NULL)
		refuse(FAULT_NO_RESOURCE, "the resource that %s names does not exist",
			   parameter);
	sqs_queue_check_policy(call, sqs_queue_find(name),
						   access == ACCESS_PRODUCE ? "SendMessage"
													: call->action);
	return name;
}

/* The names of the queues that the task may send to. */
static List *
allowed_destinations(const SqsCall *call, const char *source,
					 const char *destination)
{
	List *origins = queue_dead_letter_sources(source);

	if (origins == NIL)
		refuse_parameter("the source queue must be a dead-letter queue");
	if (destination != NULL)
		return list_make1(unconstify(char *, destination));
	foreach_ptr (const char, origin, origins)
	{
		access_require(origin, ACCESS_PRODUCE);
		sqs_queue_check_policy(call, sqs_queue_find(origin), "SendMessage");
	}
	return origins;
}

void
sqs_start_move(SqsCall *call)
{
	const char *source = queue_of_arn(call, "SourceArn", ACCESS_CONSUME);
	const char *arn = param_text(call->params, "DestinationArn");
	const char *destination =
		arn == NULL || arn[0] == '\0'
			? NULL
			: queue_of_arn(call, "DestinationArn", ACCESS_PRODUCE);
	int rate =
		param_int(call->params, "MaxNumberOfMessagesPerSecond", 1, MAX_RATE, 0);
	SpiParams *params;
	SpiRows *task;

	sqs_queue_check_policy(call, sqs_queue_find(source), "ReceiveMessage");
	sqs_queue_check_policy(call, sqs_queue_find(source), "DeleteMessage");
	if (destination != NULL &&
		(name_is_fifo(destination) != name_is_fifo(source) ||
		 strcmp(destination, source) == 0))
		refuse_parameter(
			"the destination must be another queue of the same type");
	params = spi_texts(source, destination);
	spi_add(params, TEXTARRAYOID,
			PointerGetDatum(strlist_to_textarray(
				allowed_destinations(call, source, destination))));
	spi_add_int64(params, rate);
	spi_add_int64(params, messages_count_visible(source, PG_INT64_MAX));
	spi_add(params, OIDOID, ObjectIdGetDatum(GetUserId()));
	task = spi_query(
		call->action,
		"INSERT INTO errand._sqs_move (queue, destination, allowed, rate, to_move, starter)"
		" VALUES ($1, $2, $3, nullif($4, 0), $5, $6)"
		" ON CONFLICT DO NOTHING RETURNING handle",
		params);
	if (task->count == 0)
		refuse_parameter("there is already a task running for queue \"%s\"",
						 source);
	spi_query(
		call->action,
		"DELETE FROM errand._sqs_move WHERE handle IN (SELECT handle FROM errand._sqs_move"
		" WHERE queue = $1 AND status <> 'RUNNING' ORDER BY started_at DESC OFFSET $2::integer)",
		spi_texts(source, int_text(MAX_KEPT - 1)));
	pending_duty("", DUTY_FRONT_END, AT_ONCE);
	out_text(call->out, "TaskHandle", spi_text(task, 0, 0));
}

void
sqs_list_moves(SqsCall *call)
{
	const char *source = queue_of_arn(call, "SourceArn", ANY_ACCESS);
	int count = param_int(call->params, "MaxResults", 1, MAX_KEPT, 1);
	SpiRows *tasks = spi_query(
		NULL,
		"SELECT CASE status WHEN 'RUNNING' THEN handle END, status, failure, destination,"
		" rate::bigint, moved, to_move, floor(extract(epoch FROM started_at) * 1000)::bigint"
		" FROM errand._sqs_move WHERE queue = $1 ORDER BY started_at DESC LIMIT $2::integer",
		spi_texts(source, int_text(count)));
	Output *out = call->out;

	out_list(out, "Results", "ListMessageMoveTasksResultEntry");
	for (int64 row = 0; row < tasks->count; row++)
	{
		const char *destination = spi_text(tasks, row, 3);
		int64 rate = spi_int64(tasks, row, 4);

		out_struct(out, NULL);
		out_text(out, "TaskHandle", spi_text(tasks, row, 0));
		out_text(out, "Status", spi_text(tasks, row, 1));
		out_text(out, "FailureReason", spi_text(tasks, row, 2));
		out_text(out, "SourceArn", name_to_arn(call, source));
		if (destination != NULL)
			out_text(out, "DestinationArn", name_to_arn(call, destination));
		if (rate > 0)
			out_literal(out, "MaxNumberOfMessagesPerSecond", int_text(rate));
		out_literal(out, "ApproximateNumberOfMessagesMoved",
					int_text(spi_int64(tasks, row, 5)));
		out_literal(out, "ApproximateNumberOfMessagesToMove",
					int_text(spi_int64(tasks, row, 6)));
		out_literal(out, "StartedTimestamp",
					int_text(spi_int64(tasks, row, 7)));
		out_close(out);
	}
	out_close(out);
}

void
sqs_cancel_move(SqsCall *call)
{
	const char *handle = param_required(call->params, "TaskHandle");
	SpiRows *task;

	if (strlen(handle) != HANDLE_LENGTH ||
		!text_is_word(handle, DIGITS "abcdef-", HANDLE_LENGTH))
		refuse_parameter("TaskHandle is not one that this server gave out");
	task = spi_query(
		call->action,
		"UPDATE errand._sqs_move SET status = 'CANCELLED', starter = NULL"
		" WHERE handle = $1 AND status = 'RUNNING' RETURNING queue, moved",
		spi_texts(handle));
	if (task->count == 0)
		refuse(FAULT_NO_RESOURCE, "no running task has that TaskHandle");

	/* Only now is the queue known.  A refusal rolls the update back. */
	access_require(spi_text(task, 0, 0), ACCESS_CONSUME);
	sqs_queue_check_policy(call, sqs_queue_find(spi_text(task, 0, 0)),
						   call->action);
	out_literal(call->out, "ApproximateNumberOfMessagesMoved",
				int_text(spi_int64(task, 0, 1)));
}
