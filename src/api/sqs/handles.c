/*-------------------------------------------------------------------------
 *
 * handles.c
 *	  The actions on a receipt handle, which is an errand receipt.
 *
 * A handle that a later receive has superseded never touches the message, so
 * its new holder is safe.  docs/sqs.md has the table of cases.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "util/check.h"
#include "api/sqs/message.h"

typedef struct Use
{
	const SqsQueue *queue;
	const Parameter *entry;
} Use;

static const char *
read_handle(const Use *use)
{
	const char *handle = param_required(use->entry, "ReceiptHandle");

	if (strlen(handle) != RECEIPT_LENGTH ||
		!text_is_word(handle, DIGITS "abcdef", RECEIPT_LENGTH))
		refuse(FAULT_INVALID_HANDLE, "\"%s\" is not a receipt handle",
			   excerpt(handle));
	return handle;
}

static void
check_queue(const Use *use, const Job *job)
{
	if (job != NULL && strcmp(job->queue, use->queue->name) != 0)
		refuse(FAULT_INVALID_HANDLE,
			   "the receipt handle is not for queue \"%s\"", use->queue->name);
}

/* The handle's job, locked; NULL if the handle has ended. */
static const Job *
inspect(const Use *use, const char *handle)
{
	const Job *job = queue_inspect(handle, true);

	check_queue(use, job);
	return job;
}

/* Whether the job of a handle that has ended is still in the queue. */
static bool
still_queued(const Use *use, const char *handle)
{
	Store store;
	Job job;
	bool queued;

	store_open(&store, NULL);
	queued = job_find(&store, strtoll(pnstrdup(handle, 14), NULL, 16), &job) &&
			 !state_is_final(job.state) &&
			 strcmp(job.queue, use->queue->name) == 0;
	store_close(&store);
	return queued;
}

static void
delete_message(void *arg)
{
	const Use *use = arg;
	const char *handle = read_handle(use);
	const Job *job = inspect(use, handle);

	if (use->queue->fifo &&
		(job != NULL ? !message_in_flight(job) : still_queued(use, handle)))
		refuse(FAULT_INVALID_PARAMETER, "the receipt handle has expired");
	if (job != NULL)
		queue_complete(handle, NULL, false);
}

static void
change_visibility(void *arg)
{
	const Use *use = arg;
	const char *handle = read_handle(use);
	int timeout = param_int(use->entry, "VisibilityTimeout", 0,
							MAX_VISIBILITY_SECONDS, -1);
	const Job *job;

	if (timeout < 0)
		refuse(FAULT_MISSING_PARAMETER,
			   "the request must contain the parameter VisibilityTimeout");
	job = inspect(use, handle);
	if (job == NULL)
		refuse(FAULT_INVALID_PARAMETER,
			   "the message does not exist, or has been received again");
	if (use->queue->fifo && !message_in_flight(job))
		refuse(FAULT_NOT_IN_FLIGHT, "the message is no longer in flight");

	if (timeout == 0)
	{
		if (job->state == JOB_RUNNING)
			queue_lapse(handle, false);
	}
	else if (GetCurrentTimestamp() - job->started_at >
			 (MAX_VISIBILITY_SECONDS - timeout) * USECS_PER_SEC)
		refuse(
			FAULT_INVALID_PARAMETER,
			"a message cannot stay hidden for more than %d seconds after it was received",
			MAX_VISIBILITY_SECONDS);
	else if (queue_extend(handle, seconds_interval(timeout), NULL, true) ==
			 NULL)
		refuse(
			FAULT_NOT_IN_FLIGHT,
			"the message is no longer in flight, and its queue is paused or full");
}

static void
run_batch(Call *call, void (*function)(void *))
{
	Use use = {call_queue(call, ACCESS_CONSUME), NULL};
	List *entries = batch_entries(call);
	Fault *faults[MAX_BATCH];

	for (int i = 0; i < list_length(entries); i++)
	{
		use.entry = list_nth(entries, i);
		faults[i] = fault_catch(function, &use);
	}
	batch_reply(call, entries, faults, NULL, NULL);
}

void
sqs_delete_message(Call *call)
{
	Use use = {call_queue(call, ACCESS_CONSUME), call->params};

	/* A refusal rolls this request back, so there is no need to look first. */
	if (!use.queue->fifo)
		check_queue(&use, queue_complete(read_handle(&use), NULL, true));
	else
		delete_message(&use);
}

void
sqs_delete_message_batch(Call *call)
{
	run_batch(call, delete_message);
}

void
sqs_change_visibility(Call *call)
{
	Use use = {call_queue(call, ACCESS_CONSUME), call->params};

	change_visibility(&use);
}

void
sqs_change_visibility_batch(Call *call)
{
	run_batch(call, change_visibility);
}
