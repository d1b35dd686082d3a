/*-------------------------------------------------------------------------
 *
 * message_moves.c
 *	  The scheduler's part in SQS message-move tasks.
 *
 * As in SQS, a moved message is a new one.  So a move is a claim, an enqueue
 * and a completion in one transaction, none of which waits for a row lock.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "compat.h"
#include "policy/access.h"
#include "queue/lookup.h"
#include "api/sqs/message_moves.h"
#include "api/sqs/queues.h"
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
	int64 rate; /* messages a second, or 0 for no limit */
	int64 left; /* messages still to be moved */
	Oid starter;
	List *allowed; /* the names of the queues that its starter could send to */

	/* The outcome of this step. */
	int moved;
	const char *failure;
} Task;

/* Fails the task if the role that started it has lost that access since. */
static bool
starter_may(Task *task, const char *queue, Access access)
{
	Store store;

	store_open(&store, NULL);
	if (!access_role_allowed(&store, task->starter, queue, access))
		task->failure = "AccessDenied";
	store_close(&store);
	return task->failure == NULL;
}

/* Where the job goes; NULL, with the task failed, if it has nowhere to go. */
static const char *
destination_of(Task *task, const Job *job)
{
	const char *name =
		task->destination != NULL ? task->destination : job->source_queue;

	foreach_ptr (const char, allowed, name == NULL ? NIL : task->allowed)
	{
		if (strcmp(allowed, name) == 0 && queue_settings(name)->stored)
			return starter_may(task, name, ACCESS_PRODUCE) ? name : NULL;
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
		.tenant = claimed->job.tenant,
		.metadata = claimed->metadata,
		.reserved_metadata_ok = true,
	};
	Parameter *result = param_new(PARAM_MAP, "result");

	queue_enqueue(destination, &spec, 1);
	param_set(result, "moved_to", destination);
	param_set(result, "id", int_text(spec.id));
	queue_complete(claimed->receipt, param_to_jsonb(result), false);
}

/* Takes a Task.  Once that has failed, the rest of the claim is released. */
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

/* Takes one step of a locked task, and records when the next is due. */
static void
advance(Task *task, TimestampTz now)
{
	int64 pause = RETRY_USECS;
	const char *status = "RUNNING";
	SpiParams *params;

	task->allowed = spi_text_list(spi_query(
		NULL, "SELECT unnest(allowed) FROM errand._sqs_move WHERE handle = $1",
		spi_texts(task->handle)));
	if (task->left > 0 && starter_may(task, task->queue, ACCESS_CONSUME))
		try_batch(task);
	if (task->moved > 0)
		pause = task->rate > 0 ? task->moved * USECS_PER_SEC / task->rate : 0;
	if (task->failure != NULL)
		status = "FAILED";
	else if (task->moved >= task->left ||
			 (task->moved == 0 && messages_count_visible(task->queue, 1) == 0))
		status = "COMPLETED";

	params = spi_texts(task->handle, status, task->failure);
	spi_add_int64(params, task->moved);
	spi_add_time(params, now + pause);
	spi_query(
		WRITER,
		"UPDATE errand._sqs_move SET status = $2, failure = $3,"
		" moved = moved + $4, next_at = $5,"
		" starter = CASE $2 WHEN 'RUNNING' THEN starter END WHERE handle = $1",
		params);
}

static TimestampTz
next_step_at(void)
{
	SpiRows *first = spi_query(
		NULL,
		"SELECT min(next_at) FROM errand._sqs_move WHERE status = 'RUNNING'",
		NULL);
	TimestampTz next = spi_time(first, 0, 0);

	return next == NO_TIME ? NEVER : next;
}

TimestampTz
sqs_move_step(TimestampTz now)
{
	TimestampTz next = next_step_at();
	SpiParams params = {0};
	SpiRows *due;

	if (next > now)
		return next;
	spi_add_time(&params, now);
	due = spi_query(
		WRITER,
		"SELECT handle, queue, destination, rate::bigint, to_move - moved, starter::oid"
		" FROM errand._sqs_move WHERE status = 'RUNNING' AND next_at <= $1"
		" ORDER BY next_at LIMIT 1 FOR UPDATE SKIP LOCKED",
		&params);
	if (due->count == 0)
		return now + RETRY_USECS;
	advance(&(Task){.handle = spi_text(due, 0, 0),
					.queue = spi_text(due, 0, 1),
					.destination = spi_text(due, 0, 2),
					.rate = spi_int64(due, 0, 3),
					.left = spi_int64(due, 0, 4),
					.starter = DatumGetObjectId(
						spi_value(due, 0, 5, ObjectIdGetDatum(GetUserId())))},
			now);
	return next_step_at();
}
