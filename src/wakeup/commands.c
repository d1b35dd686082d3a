/*
 * commands.c
 *	  The jobs whose commands are running in handlers' workers.
 *
 * A worker holds no lock on its job while the command runs, so that cancel()
 * need not wait, and it cannot renew the lease from inside the command's
 * transaction.  It lists the job here instead.  The scheduler renews the leases
 * of the listed jobs, and stops a command whose attempt someone else has ended.
 */
#include "postgres.h"

#include <signal.h>

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"

#include "util/shmem.h"
#include "wakeup/commands.h"
#include "wakeup/pending_wakeups.h"

/* One lock protects it all. */
typedef struct CommandsShared
{
	int nworkers; /* may be read without the lock */
	RunningCommand entries[FLEXIBLE_ARRAY_MEMBER];
} CommandsShared;

static CommandsShared *shared;
static LWLock *lock;
static RunningCommand *own = NULL;

static Size
shared_size(void)
{
	return add_size(offsetof(CommandsShared, entries),
					mul_size(max_worker_processes, sizeof(RunningCommand)));
}

void
commands_shmem_request(void)
{
	RequestAddinShmemSpace(shared_size());
	RequestNamedLWLockTranche("errand commands", 1);
}

void
commands_shmem_init(void)
{
	bool found;

	shared = shmem_zeroed("errand commands", shared_size(), &found);
	lock = &GetNamedLWLockTranche("errand commands")->lock;
}

/* A job that the worker leaves behind fails now, not when its lease lapses. */
static void
detach(int code, Datum arg)
{
	RunningCommand *entry = own;
	int64 job_id = entry->job_id;

	LWLockReleaseAll();
	own = NULL;
	LWLockAcquire(lock, LW_EXCLUSIVE);
	*entry = (RunningCommand){0};
	shared->nworkers--;
	LWLockRelease(lock);
	if (job_id != 0)
		mailbox_post(DUTY_FAIL_ABANDONED, "", job_id, AT_ONCE);
}

/* Call this before connecting, so that detach() follows the final abort. */
void
commands_attach(void)
{
	LWLockAcquire(lock, LW_EXCLUSIVE);

	/* There is an entry for every process that could be a worker. */
	own = shared->entries;
	while (own->pid != 0)
		own++;
	own->pid = MyProcPid;
	shared->nworkers++;
	LWLockRelease(lock);
	on_shmem_exit(detach, 0);
}

void
commands_publish(int64 job_id, TimestampTz started_at, int64 token)
{
	LWLockAcquire(lock, LW_EXCLUSIVE);
	*own = (RunningCommand){.pid = MyProcPid,
							.database = MyDatabaseId,
							.job_id = job_id,
							.started_at = started_at,
							.token = token};
	LWLockRelease(lock);
}

void
commands_confirm(void)
{
	LWLockAcquire(lock, LW_EXCLUSIVE);
	own->claim_committed = true;
	LWLockRelease(lock);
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

	LWLockAcquire(lock, LW_SHARED);
	copy = *own;
	LWLockRelease(lock);
	return copy;
}

bool
commands_own_is_stopped(void)
{
	return own && ((volatile RunningCommand *) own)->stop_asked_at != 0;
}

static bool
runs_job(const RunningCommand *entry, int64 job_id)
{
	Assert(LWLockHeldByMe(lock));
	return entry->job_id == job_id && entry->database == MyDatabaseId;
}

/*
 * Whoever has seen a job running has seen its claim commit, and so sees the
 * worker that was counted before that.
 */
static bool
has_workers(void)
{
	pg_read_barrier();
	return shared->nworkers > 0;
}

RunningCommand *
commands_copy(int *count)
{
	RunningCommand *copy =
		palloc(max_worker_processes * sizeof(RunningCommand));

	*count = 0;
	LWLockAcquire(lock, LW_SHARED);
	for (int i = 0; i < max_worker_processes; i++)
		if (shared->entries[i].job_id != 0 &&
			shared->entries[i].database == MyDatabaseId)
			copy[(*count)++] = shared->entries[i];
	LWLockRelease(lock);
	return copy;
}

/* If an earlier attempt's command is still running too, this finds the later.
 */
bool
commands_find(int64 job_id, RunningCommand *copy)
{
	bool found = false;

	if (!has_workers())
		return false;
	LWLockAcquire(lock, LW_SHARED);
	for (int i = 0; i < max_worker_processes; i++)
	{
		const RunningCommand *entry = &shared->entries[i];

		if (runs_job(entry, job_id) &&
			(!found || entry->started_at > copy->started_at))
		{
			*copy = *entry;
			found = true;
		}
	}
	LWLockRelease(lock);
	return found;
}

void
commands_stop(const RunningCommand *copy, bool unless_ended_by_worker)
{
	MonoTime now = monotonic_now();

	/* While we hold the lock no worker can exit, so no pid can be reused. */
	LWLockAcquire(lock, LW_EXCLUSIVE);
	for (int i = 0; i < max_worker_processes; i++)
	{
		RunningCommand *entry = &shared->entries[i];

		if (!runs_job(entry, copy->job_id) || entry->token != copy->token ||
			entry == own || (unless_ended_by_worker && entry->ended_by_worker))
			continue;
		if (entry->stop_asked_at == 0)
			entry->stop_asked_at = now;
		pg_write_barrier();
		kill(entry->pid, now < entry->stop_asked_at + COMMAND_STOP_GRACE
							 ? SIGUSR2
							 : SIGTERM);
	}
	LWLockRelease(lock);
}

void
commands_note_attempt_end(int64 job_id, TimestampTz started_at)
{
	bool by_another = false;

	if (likely(!has_workers()))
		return;

	/* Only the job's owner writes this flag, so a shared lock is enough. */
	LWLockAcquire(lock, LW_SHARED);
	for (int i = 0; i < max_worker_processes; i++)
	{
		RunningCommand *entry = &shared->entries[i];

		if (runs_job(entry, job_id) && entry->started_at == started_at)
		{
			entry->ended_by_worker = entry == own;
			by_another |= entry != own;
		}
	}
	LWLockRelease(lock);
	if (by_another)
		pending_duty("", DUTY_WATCH_COMMANDS, AT_ONCE);
}
