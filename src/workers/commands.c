/*
 * commands.c
 *	  The jobs whose commands are running in handlers' workers.
 *
 * A worker holds no lock on its job while the command runs, so that cancel()
 * need not wait, and it cannot renew the lease from inside the command's
 * transaction.  It lists the job in its entry of the pool instead.  The
 * scheduler renews the leases of the listed jobs, and stops a command whose
 * attempt someone else has ended.
 */
#include "postgres.h"

#include <signal.h>

#include "miscadmin.h"

#include "wakeup/pending_wakeups.h"
#include "workers/pool.h"

void
commands_publish(int64 job_id, TimestampTz started_at, int64 token)
{
	RunningCommand command = {.job_id = job_id,
							  .started_at = started_at,
							  .token = token,
							  .claimed_at = monotonic_now()};

	LWLockAcquire(pool_lock, LW_EXCLUSIVE);
	MyHandlerWorker->command = command;
	LWLockRelease(pool_lock);
}

void
commands_confirm(void)
{
	LWLockAcquire(pool_lock, LW_EXCLUSIVE);
	MyHandlerWorker->command.claim_committed = true;
	LWLockRelease(pool_lock);
}

void
commands_clear(void)
{
	commands_publish(0, NO_TIME, 0);
}

RunningCommand
commands_own(void)
{
	RunningCommand copy;

	LWLockAcquire(pool_lock, LW_SHARED);
	copy = MyHandlerWorker->command;
	LWLockRelease(pool_lock);
	return copy;
}

bool
commands_own_is_stopped(void)
{
	const volatile HandlerWorker *own = MyHandlerWorker;

	return own && own->command.stop_asked_at != 0;
}

static bool
runs_job(const HandlerWorker *worker, int64 job_id)
{
	return worker->command.job_id == job_id && worker->database == MyDatabaseId;
}

/*
 * This needs no lock.  Whoever has seen a job running has seen its claim
 * commit, and so sees the worker that was listed before that.
 */
static bool
has_workers(void)
{
	pg_read_barrier();
	return !dlist_is_empty(pool_started);
}

RunningCommand *
commands_copy(int *count)
{
	RunningCommand *copy =
		palloc(max_worker_processes * sizeof(RunningCommand));

	*count = 0;
	LWLockAcquire(pool_lock, LW_SHARED);
	foreach_worker (worker, pool_started)
		if (worker->command.job_id != 0 && worker->database == MyDatabaseId)
			copy[(*count)++] = worker->command;
	LWLockRelease(pool_lock);
	return copy;
}

/* If two attempts' commands are both running, this finds the later. */
bool
commands_find(int64 job_id, RunningCommand *copy)
{
	bool found = false;

	if (!has_workers())
		return false;
	LWLockAcquire(pool_lock, LW_SHARED);
	foreach_worker (worker, pool_started)
		if (runs_job(worker, job_id) &&
			(!found || worker->command.started_at > copy->started_at))
		{
			*copy = worker->command;
			found = true;
		}
	LWLockRelease(pool_lock);
	return found;
}

void
commands_stop(const RunningCommand *copy, bool unless_ended_by_worker)
{
	MonoTime now = monotonic_now();

	/* While we hold the lock no worker can exit, so no pid can be reused. */
	LWLockAcquire(pool_lock, LW_EXCLUSIVE);
	foreach_worker (worker, pool_started)
	{
		RunningCommand *command = &worker->command;

		if (!runs_job(worker, copy->job_id) || command->token != copy->token ||
			worker == MyHandlerWorker ||
			(unless_ended_by_worker && command->ended_by_worker))
			continue;
		if (command->stop_asked_at == 0)
			command->stop_asked_at = now;
		pg_write_barrier();
		kill(worker->proc->pid,
			 now < command->stop_asked_at + COMMAND_STOP_GRACE ? SIGUSR2
															   : SIGTERM);
	}
	LWLockRelease(pool_lock);
}

void
commands_note_attempt_end(int64 job_id, TimestampTz started_at)
{
	bool by_another = false;

	if (likely(!has_workers()))
		return;

	/* Only the job's owner writes this flag, so a shared lock is enough. */
	LWLockAcquire(pool_lock, LW_SHARED);
	foreach_worker (worker, pool_started)
		if (runs_job(worker, job_id) &&
			worker->command.started_at == started_at)
		{
			worker->command.ended_by_worker = worker == MyHandlerWorker;
			by_another |= worker != MyHandlerWorker;
		}
	LWLockRelease(pool_lock);
	if (by_another)
		pending_duty("", DUTY_WATCH_COMMANDS, AT_ONCE);
}
