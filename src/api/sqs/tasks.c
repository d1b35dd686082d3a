/*-------------------------------------------------------------------------
 *
 * tasks.c
 *	  The actions on message-move tasks, which moves.c carries out.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "wakeup/pending_wakeups.h"
#include "api/sqs/moves.h"
#include "api/sqs/queues.h"
#include "api/sqs/tables.h"

#define MAX_RATE 500
#define MAX_KEPT 10

/* The queue of a parameter that is an ARN, to which the caller has access. */
static const char *
queue_of_arn(const Call *call, const char *parameter, Access access)
{
	const char *name = name_from_arn(param_required(call->params, parameter));

	if (name == NULL)
		refuse(FAULT_INVALID_PARAMETER, "%s must be the ARN of a queue",
			   parameter);
	if (access == ACCESS_READ)
		sqs_queue_check_visible(name);
	else
		access_require(name, access);
	if (sqs_queue_find(name) == NULL)
		refuse(FAULT_NO_RESOURCE, "the resource that %s names does not exist",
			   parameter);
	return name;
}

/* A JSON object whose keys are the queues that the task may send to. */
static char *
allowed_destinations(const char *source, const char *destination)
{
	Parameter *allowed = param_new(PARAM_MAP, "allowed");
	List *origins = table_query(
		NULL,
		"SELECT queue FROM errand._queue WHERE dead_letter_queue = $1"
		" UNION SELECT source_queue FROM errand._rows WHERE queue = $1"
		" AND state_name IN ('ready', 'blocked') AND source_queue IS NOT NULL",
		source);
	Store store;
	ListCell *cell;

	if (origins == NIL)
		refuse(FAULT_INVALID_PARAMETER,
			   "the source queue must be a dead-letter queue");
	if (destination != NULL)
	{
		param_set(allowed, destination, "");
		return param_to_json(allowed);
	}
	store_open(&store, NULL);
	foreach (cell, origins)
	{
		const char *origin = ((char **) lfirst(cell))[0];

		access_check(&store, origin, ACCESS_PRODUCE);
		param_set(allowed, origin, "");
	}
	store_close(&store);
	return param_to_json(allowed);
}

void
sqs_start_move(Call *call)
{
	const char *source = queue_of_arn(call, "SourceArn", ACCESS_CONSUME);
	const char *arn = param_text(call->params, "DestinationArn");
	const char *destination =
		arn == NULL || arn[0] == '\0'
			? NULL
			: queue_of_arn(call, "DestinationArn", ACCESS_PRODUCE);
	int rate =
		param_int(call->params, "MaxNumberOfMessagesPerSecond", 1, MAX_RATE, 0);
	char **task;

	if (destination != NULL &&
		(name_is_fifo(destination) != name_is_fifo(source) ||
		 strcmp(destination, source) == 0))
		refuse(FAULT_INVALID_PARAMETER,
			   "the destination must be another queue of the same type");
	task = first_row(table_query(
		call->action,
		"INSERT INTO errand._sqs_move (queue, destination, rate, allowed, to_move)"
		" SELECT $1, $2, nullif($3::integer, 0), ARRAY(SELECT jsonb_object_keys($4::jsonb)), count(*)"
		" FROM " SQL_MOVABLE " ON CONFLICT DO NOTHING RETURNING handle",
		source, destination, int_text(rate),
		allowed_destinations(source, destination)));
	if (task == NULL)
		refuse(FAULT_INVALID_PARAMETER,
			   "there is already a task running for queue \"%s\"", source);
	table_query(
		call->action,
		"DELETE FROM errand._sqs_move WHERE handle IN (SELECT handle FROM errand._sqs_move"
		" WHERE queue = $1 AND status <> 'RUNNING' ORDER BY started_at DESC OFFSET $2::integer)",
		source, int_text(MAX_KEPT - 1));
	pending_duty("", DUTY_SQS_MOVE, AT_ONCE);
	out_text(call->out, "TaskHandle", task[0]);
}

void
sqs_list_moves(Call *call)
{
	const char *source = queue_of_arn(call, "SourceArn", ACCESS_READ);
	int count = param_int(call->params, "MaxResults", 1, MAX_KEPT, 1);
	List *tasks = table_query(
		NULL,
		"SELECT CASE status WHEN 'RUNNING' THEN handle END, status, failure, destination,"
		" rate, moved, to_move, floor(extract(epoch FROM started_at) * 1000)"
		" FROM errand._sqs_move WHERE queue = $1 ORDER BY started_at DESC LIMIT $2::integer",
		source, int_text(count));
	Output *out = call->out;
	ListCell *cell;

	out_list(out, "Results", "ListMessageMoveTasksResultEntry");
	foreach (cell, tasks)
	{
		char **task = lfirst(cell);

		out_struct(out, NULL);
		out_text(out, "TaskHandle", task[0]);
		out_text(out, "Status", task[1]);
		out_text(out, "FailureReason", task[2]);
		out_text(out, "SourceArn", name_to_arn(call, source));
		if (task[3] != NULL)
			out_text(out, "DestinationArn", name_to_arn(call, task[3]));
		if (task[4] != NULL)
			out_int(out, "MaxNumberOfMessagesPerSecond", int_of(task[4]));
		out_int(out, "ApproximateNumberOfMessagesMoved", int_of(task[5]));
		out_int(out, "ApproximateNumberOfMessagesToMove", int_of(task[6]));
		out_int(out, "StartedTimestamp", int_of(task[7]));
		out_close(out);
	}
	out_close(out);
}

void
sqs_cancel_move(Call *call)
{
	char **task = first_row(table_query(
		call->action,
		"UPDATE errand._sqs_move SET status = 'CANCELLED'"
		" WHERE handle = $1 AND status = 'RUNNING' RETURNING queue, moved",
		param_required(call->params, "TaskHandle")));

	if (task == NULL)
		refuse(FAULT_NO_RESOURCE, "no running task has that TaskHandle");
	access_require(task[0], ACCESS_CONSUME);
	out_int(call->out, "ApproximateNumberOfMessagesMoved", int_of(task[1]));
}
