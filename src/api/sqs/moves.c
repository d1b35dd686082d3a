/*-------------------------------------------------------------------------
 *
 * moves.c
 *	  The scheduler's part in SQS message-move tasks.
 *
 * As in SQS, a moved message is a new one.  So a move is a claim, an enqueue
 * and a completion in one transaction, none of which waits for a row lock.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"

#include "queue/queue.h"
#include "api/sqs/moves.h"
#include "api/sqs/params.h"
#include "api/sqs/tables.h"
#include "util/subxact.h"

#define WRITER "a message-move task"
#define MAX_STEP_JOBS 100
#define MAX_STEP_BYTES ((int64) 4 * 1024 * 1024)
#define STEPS_PER_SECOND 10 /* of a task that has a rate */

/* The pause when the task is locked, or its messages cannot be claimed yet. */
#define RETRY_USECS (200 * USECS_PER_MSEC)

typedef struct Task
{
	const char *handle;
	const char *queue;
	const char *destination;
	int64 rate; /* or 0 */
	int64 left;
	List *allowed; /* rows: the queues that it may send to, which still exist */

	/* Of this step. */
	int moved;
	const char *failure;
} Task;

/* Where the job goes; NULL, with the task failed, if it has nowhere to go. */
static const char *
destination_of(Task *task, const Job *job)
{
	const char *name =
		task->destination != NULL ? task->destination : job->source_queue;
	ListCell *cell;

	foreach (cell, name == NULL ? NIL : task->allowed)
	{
		if (strcmp(((char **) lfirst(cell))[0], name) == 0)
			return name;
	}
	task->failure = name == NULL ? "CouldNotDetermineMessageSource"
								 : "AWS.SimpleQueueService.NonExistentQueue";
	return NULL;
}

static void
move_job(const ClaimedJob *claimed, const char *destination)
{
	JobSpec spec = {
		.payload = claimed->payload,
		.priority = claimed->job.priority,
		.group_key = claimed->job.group_key,
		.metadata = claimed->metadata,
		.from_sqs = true,
	};
	Parameter *result = param_new(PARAM_MAP, "result");

	queue_enqueue(destination, &spec, 1);
	param_set(result, "moved_to", destination);
	param_set(result, "id", int_text(spec.id));
	queue_complete(claimed->receipt, param_to_jsonb(result), false);
}

static void
move_batch(void *argument)
{
	Task *task = argument;
	int64 step =
		task->rate > 0 ? Max(task->rate / STEPS_PER_SECOND, 1) : MAX_STEP_JOBS;
	Claim claim = {
		.queues = &task->queue,
		.nqueues = 1,
		.max_jobs = Min(Min(step, MAX_STEP_JOBS), task->left),
		.max_bytes = MAX_STEP_BYTES,
		.worker = "sqs move",
	};

	queue_claim(&claim);
	for (int i = 0; i < claim.njobs; i++)
	{
		const char *destination =
			task->failure != NULL ? NULL
								  : destination_of(task, &claim.jobs[i].job);

		if (destination == NULL)
			queue_release(claim.jobs[i].receipt, NULL, false);
		else
		{
			move_job(&claim.jobs[i], destination);
			task->moved++;
		}
	}
}

/* A job that can never be enqueued again fails its task, not the scheduler. */
static void
try_batch(Task *task)
{
	ErrorData *error = try_in_subxact(move_batch, task);
	int category;

	if (error == NULL)
		return;
	category = ERRCODE_TO_CATEGORY(error->sqlerrcode);
	if (category != ERRCODE_DATA_EXCEPTION &&
		category != ERRCODE_PROGRAM_LIMIT_EXCEEDED)
		ReThrowError(error);
	task->failure = error->message;
	task->moved = 0;
}

static void
advance(Task *task, TimestampTz now)
{
	int64 pause = RETRY_USECS;
	bool done;

	task->allowed = table_query(
		NULL,
		"SELECT q.queue FROM errand._sqs_move m, errand._queue q WHERE m.handle = $1 AND q.queue = ANY (m.allowed)",
		task->handle);
	if (task->left > 0)
		try_batch(task);
	if (task->moved > 0)
		pause = task->rate > 0 ? task->moved * USECS_PER_SEC / task->rate : 0;
	done = task->moved >= task->left ||
		   (task->moved == 0 &&
			table_query(NULL, "SELECT FROM " SQL_MOVABLE " LIMIT 1",
						task->queue) == NIL);

	table_query(
		WRITER,
		"UPDATE errand._sqs_move SET status = $2, failure = $3, moved = moved + $4::bigint,"
		" next_at = timestamptz '2000-01-01 00:00Z' + ($5 || ' microseconds')::interval WHERE handle = $1",
		task->handle,
		task->failure != NULL ? "FAILED"
		: done				  ? "COMPLETED"
							  : "RUNNING",
		task->failure, int_text(task->moved), int_text(now + pause));
}

static TimestampTz
next_step_at(void)
{
	char **next = first_row(table_query(
		NULL,
		"SELECT " SQL_USECS(
			"min(next_at)") " FROM errand._sqs_move WHERE status = $1",
		"RUNNING"));

	return next[0] == NULL ? NEVER : int_of(next[0]);
}

TimestampTz
sqs_move_step(TimestampTz now)
{
	TimestampTz next = next_step_at();
	char **row;

	if (next > now)
		return next;
	row = first_row(table_query(
		WRITER,
		"SELECT handle, queue, destination, coalesce(rate, 0), to_move - moved"
		" FROM errand._sqs_move WHERE status = 'RUNNING' AND " SQL_USECS(
			"next_at") " <= $1::bigint"
					   " ORDER BY next_at LIMIT 1 FOR UPDATE SKIP LOCKED",
		int_text(now)));
	if (row == NULL)
		return now + RETRY_USECS;
	advance(&(Task){.handle = row[0],
					.queue = row[1],
					.destination = row[2],
					.rate = int_of(row[3]),
					.left = int_of(row[4])},
			now);
	return next_step_at();
}
