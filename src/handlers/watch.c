/*
 * watch.c
 *	  Looking after the jobs whose commands are running.
 *
 * The scheduler renews each one's lease when half of it is left, for as long as
 * its worker lives.  It stops a command whose attempt has timed out, or has
 * been ended by cancel(), fail_job() or the like.  Stopping only saves work:
 * the worker could not have committed without completing the job.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "handlers/dispatch.h"
#include "queue/lifecycle.h"
#include "queue/queue.h"
#include "workers/commands.h"

/* A shorter lease would keep the scheduler busy renewing it. */
#define SHORTEST_RENEWAL USECS_PER_SEC

/* How soon to look again at an open claim, or at a row that is held. */
#define RECHECK_INTERVAL (250 * USECS_PER_MSEC)

static int64
renewal_length(const Job *job)
{
	return Max(job->lease, SHORTEST_RENEWAL);
}

TimestampTz
watch_renewal_time(const Job *job)
{
	return job->lease_until - renewal_length(job) / 2;
}

/* Returns false if the row is held, as it is if the command has extended it. */
static bool
renew(Store *store, Job *job)
{
	Interval lease = {.time = renewal_length(job)};
	char receipt[RECEIPT_LENGTH + 1];
	const Job *renewed;

	if (!job_lock(store, job, LockTupleExclusive, LockWaitSkip))
		return false;
	receipt_format(job, receipt);
	renewed = queue_extend(receipt, &lease, NULL, true);
	if (renewed)
		*job = *renewed;
	return renewed != NULL;
}

/* Renews the job's lease or stops its command.  Returns when to look again. */
static TimestampTz
watch(Store *store, const RunningCommand *command)
{
	TimestampTz recheck_at = store->now + RECHECK_INTERVAL;
	TimestampTz deadline;
	Job job;

	if (!command->claim_committed)
		return recheck_at;
	if (!job_find(store, command->job_id, &job) || job.token != command->token)
	{
		commands_stop(command, true);
		return recheck_at;
	}

	deadline = job_deadline(store, &job);
	if (deadline <= store->now || command->stop_asked_at != 0)
	{
		commands_stop(command, false);
		return recheck_at;
	}
	if (job.state != JOB_RUNNING)
		return recheck_at; /* fast_forward() has lapsed its lease */

	if (job.lease_until < deadline && watch_renewal_time(&job) <= store->now &&
		!renew(store, &job))
		return Min(recheck_at, deadline);
	return job.lease_until < deadline ? watch_renewal_time(&job) : deadline;
}

TimestampTz
watch_commands(Store *store)
{
	int count;
	const RunningCommand *commands = commands_copy(&count);
	TimestampTz next = NEVER;

	for (int i = 0; i < count; i++)
	{
		TimestampTz when = watch(store, &commands[i]);

		next = Min(next, when);
	}
	return next;
}

/* This matters when the scheduler is late, as it is after a restart. */
bool
watch_reap(Store *store, Row *row, JobBatch *batch)
{
	RunningCommand command;
	Job job;

	if (commands_find(DatumGetInt64(row->values[COL_ID]), &command))
	{
		job_from_row(&job, row);
		if (job.token == command.token &&
			job_deadline(store, &job) > store->now)
			return renew(store, &job);
	}
	return maintenance_reap(store, row, batch);
}
