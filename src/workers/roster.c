/*
 * roster.c
 *	  The background workers: which should run, and how each is doing.
 *
 * The launcher makes the entries and gives each launch a ticket, with which
 * one process can attach.  It keeps no other record of its children, so a
 * new launcher carries on where a terminated one left off.
 */
#include "postgres.h"

#include <signal.h>

#include "compat.h"
#include "nodes/pg_list.h"
#include "postmaster/interrupt.h"
#include "workers/roster.h"
#include "util/shmem.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "utils/timestamp.h"

/* Room for workers that cannot be started, so that each can say why. */
#define SPARE_ENTRIES 256
#define MAX_REQUESTS 32

/* What one backend has asked for. */
typedef struct Session
{
	DatabaseHold hold;
	Oid restoring;
	MonoTime offered_slot_at; /* or 0 */
	int pid;
} Session;

/* See roster_request_scheduler(). */
typedef struct Request
{
	Oid database;
	Oid template;
} Request;

/* One lock protects this and the array of sessions. */
typedef struct Roster
{
	uint64 last_ticket;
	uint64 last_ticket_before_reload;
	bool needs_slot; /* for a worker that does not yield */
	int nrestoring;
	int nrequests; /* past MAX_REQUESTS, every database is requested */
	Request requests[MAX_REQUESTS];
	RosterEntry entries[FLEXIBLE_ARRAY_MEMBER]; /* the launcher's is first */
} Roster;

static Roster *roster;
static Session *sessions;
static LWLock *lock;
static RosterEntry *own_entry = NULL;

static int
num_entries(void)
{
	return max_worker_processes + SPARE_ENTRIES;
}

static Size
roster_size(void)
{
	return offsetof(Roster, entries) + num_entries() * sizeof(RosterEntry);
}

void
roster_shmem_init(void)
{
	bool found;

	roster = shmem_zeroed("errand roster", roster_size(), &found);
	sessions =
		shmem_zeroed("errand sessions", MaxBackends * sizeof(Session), &found);
	lock = (LWLock *) shmem_locks("errand roster", 1);
	if (!found)
		roster->entries[0].kind = WORKER_LAUNCHER;
}

static RosterEntry *
find_entry(WorkerKind kind, Oid database, int number)
{
	Assert(LWLockHeldByMe(lock));
	for (int i = 0; i < num_entries(); i++)
	{
		RosterEntry *entry = &roster->entries[i];

		if (entry->kind == kind && entry->database == database &&
			entry->number == number)
			return entry;
	}
	return NULL;
}

static void
set_state(RosterEntry *entry, WorkerState state, const char *detail)
{
	Assert(LWLockHeldByMeInMode(lock, LW_EXCLUSIVE));
	entry->state = state;
	strlcpy(entry->detail, detail ? detail : "", sizeof(entry->detail));
}

static const DatabaseHold *
find_hold(Oid database)
{
	Assert(LWLockHeldByMe(lock));
	for (int i = 0; i < MaxBackends && OidIsValid(database); i++)
		if (sessions[i].hold.database == database)
			return &sessions[i].hold;
	return NULL;
}

/* A FATAL error may have left our lock held, so this releases all first. */
static void
detach(int code, Datum arg)
{
	LWLockReleaseAll();
	LWLockAcquire(lock, LW_EXCLUSIVE);
	own_entry->pid = 0;
	own_entry->latch = NULL;
	own_entry->ticket = 0;
	own_entry->note = 0;
	own_entry->lockout.mode = NoLock;
	if (own_entry->state != WORKER_UNNEEDED &&
		own_entry->state != WORKER_WAITING)
		set_state(own_entry, WORKER_WAITING,
				  "it exited, and will be restarted");
	LWLockRelease(lock);
	own_entry = NULL;
	roster_wake_launcher();
}

static void
occupy(RosterEntry *entry)
{
	own_entry = entry;
	entry->pid = MyProcPid;
	entry->latch = MyLatch;
	entry->dismissed = false;
}

/* Terminates a worker through no fault of its own. */
static void
dismiss(int pid)
{
	/* While the lock is held no worker can exit, so no pid can be reused. */
	Assert(LWLockHeldByMeInMode(lock, LW_EXCLUSIVE));
	for (int i = 0; i < num_entries(); i++)
		roster->entries[i].dismissed |= roster->entries[i].pid == pid;
	kill(pid, SIGTERM);
}

/* False if the launch was given up, or the database is now held. */
bool
roster_attach(uint64 ticket, RosterEntry *entry)
{
	bool held = false;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	for (int i = 0; i < num_entries() && own_entry == NULL; i++)
		if (roster->entries[i].ticket == ticket)
		{
			occupy(&roster->entries[i]);
			*entry = *own_entry;
			held = find_hold(entry->database) != NULL;
		}
	if (ticket <= roster->last_ticket_before_reload)
		ConfigReloadPending = true;
	LWLockRelease(lock);

	if (own_entry == NULL)
		return false;
	on_shmem_exit(detach, 0);
	return !held;
}

void
roster_attach_launcher(void)
{
	LWLockAcquire(lock, LW_EXCLUSIVE);
	occupy(&roster->entries[0]);
	LWLockRelease(lock);
	on_shmem_exit(detach, 0);
}

void
roster_report(WorkerState state, const char *detail)
{
	bool was_starting;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	was_starting = own_entry->state == WORKER_STARTING;
	set_state(own_entry, state, detail);
	LWLockRelease(lock);

	/* The launcher may be waiting for this before it starts the next. */
	if (was_starting)
		roster_wake_launcher();
}

/* Shows a lock that this worker keeps giving up on; NoLock for none. */
void
roster_report_lockout(const LockWait *wait)
{
	LWLockAcquire(lock, LW_EXCLUSIVE);
	own_entry->lockout = *wait;
	LWLockRelease(lock);
}

/* Publishes a number to the other workers, until this process exits. */
void
roster_set_note(int64 note)
{
	Assert(own_entry != NULL);
	LWLockAcquire(lock, LW_EXCLUSIVE);
	own_entry->note = note;
	LWLockRelease(lock);
}

/* Withdraws the offer or the restore of the Session that has number "arg". */
static void
end_session(int code, Datum arg)
{
	Session *session = &sessions[DatumGetInt32(arg)];

	LWLockReleaseAll();
	LWLockAcquire(lock, LW_EXCLUSIVE);
	roster->nrestoring -= OidIsValid(session->restoring);
	session->restoring = InvalidOid;
	session->offered_slot_at = 0;
	LWLockRelease(lock);
}

/* Lets roster_reclaim_slot() end this worker, which need not be listed. */
void
roster_offer_slot(void)
{
	on_shmem_exit(end_session, Int32GetDatum(MyProcNumber));
	LWLockAcquire(lock, LW_EXCLUSIVE);
	sessions[MyProcNumber].offered_slot_at = monotonic_now();
	sessions[MyProcNumber].pid = MyProcPid;
	LWLockRelease(lock);
}

/* Ends the newest worker that has offered its slot: it has least to lose. */
void
roster_reclaim_slot(void)
{
	const Session *newest = sessions;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	for (int i = 1; i < MaxBackends; i++)
		if (sessions[i].offered_slot_at > newest->offered_slot_at)
			newest = &sessions[i];
	if (newest->offered_slot_at != 0)
		dismiss(newest->pid);
	LWLockRelease(lock);
}

void
roster_set_needs_slot(bool needs_slot)
{
	roster->needs_slot = needs_slot;
}

/* Whether a scheduler or an HTTP worker is waiting for a worker slot. */
bool
roster_needs_slot(void)
{
	return roster->needs_slot;
}

/* For a worker that is exiting: whether errand asked it to. */
bool
roster_is_dismissed(void)
{
	return own_entry->dismissed;
}

/*
 * Lists a worker that is about to be started, and returns its ticket.  Returns
 * 0 if the worker runs after all, or the roster is full.  With why_waiting, it
 * lists one that is not being started, and why.
 */
uint64
roster_enter(WorkerKind kind, Oid database, int number, const char *why_waiting)
{
	MonoTime now = monotonic_now();
	uint64 ticket = 0;
	RosterEntry *entry;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	entry = find_entry(kind, database, number);
	if (entry == NULL)
		entry = find_entry(WORKER_NONE, 0, 0);
	if (entry && entry->pid == 0)
	{
		entry->kind = kind;
		entry->database = database;
		entry->number = number;
		ticket = entry->ticket = why_waiting ? 0 : ++roster->last_ticket;
		entry->launched_at = why_waiting ? 0 : now;
		set_state(entry, why_waiting ? WORKER_WAITING : WORKER_STARTING,
				  why_waiting);
	}
	LWLockRelease(lock);
	return ticket;
}

/*
 * The server discards a SIGHUP that reaches a worker just after its fork, so
 * that worker would keep its old settings until the next reload.  This repeats
 * the signal, and has workers that have yet to attach reload when they do.
 */
void
roster_repeat_reload(void)
{
	LWLockAcquire(lock, LW_EXCLUSIVE);
	roster->last_ticket_before_reload = roster->last_ticket;
	for (int i = 0; i < num_entries(); i++)
	{
		const RosterEntry *entry = &roster->entries[i];

		if (entry->pid != 0 && entry->kind != WORKER_LAUNCHER)
			kill(entry->pid, SIGHUP);
	}
	LWLockRelease(lock);
}

/* Removes the entry, or asks its process to exit first. */
void
roster_remove(const RosterEntry *copy)
{
	RosterEntry *entry;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	entry = find_entry(copy->kind, copy->database, copy->number);
	if (entry && entry->pid == 0)
		memset(entry, 0, sizeof(*entry));
	else if (entry && entry->state != WORKER_UNNEEDED)
		dismiss(entry->pid);
	LWLockRelease(lock);
}

/*
 * Appends the requested databases to both lists, but a copy only if its
 * template is in "likely".  Returns true if any database may have been
 * requested.
 */
bool
roster_take_requests(List **databases, List **likely)
{
	int count;
	Request requests[MAX_REQUESTS];

	LWLockAcquire(lock, LW_EXCLUSIVE);
	count = roster->nrequests;
	memcpy(requests, roster->requests, sizeof(requests));
	roster->nrequests = 0;
	LWLockRelease(lock);

	for (int i = 0; i < Min(count, MAX_REQUESTS); i++)
	{
		if (OidIsValid(requests[i].template) &&
			!list_member_oid(*likely, requests[i].template))
			continue;
		*databases = list_append_unique_oid(*databases, requests[i].database);
		*likely = list_append_unique_oid(*likely, requests[i].database);
	}
	return count > MAX_REQUESTS;
}

/* A copy of the entries in use.  The launcher's is always the first. */
RosterEntry *
roster_copy(int *count)
{
	RosterEntry *copy = palloc(num_entries() * sizeof(RosterEntry));

	*count = 0;
	LWLockAcquire(lock, LW_SHARED);
	for (int i = 0; i < num_entries(); i++)
		if (roster->entries[i].kind != WORKER_NONE)
			copy[(*count)++] = roster->entries[i];
	LWLockRelease(lock);
	return copy;
}

bool
roster_find_numbered(WorkerKind kind, Oid database, int number,
					 RosterEntry *copy)
{
	const RosterEntry *entry;

	LWLockAcquire(lock, LW_SHARED);
	entry = find_entry(kind, database, number);
	if (entry)
		*copy = *entry;
	LWLockRelease(lock);
	return entry != NULL;
}

/* The lock that keeps a worker from its work, or NULL.  Needs a transaction. */
char *
roster_held_up_by(const RosterEntry *copy)
{
	LockWait wait = copy->lockout;

	if (wait.mode == NoLock)
		wait = lock_wait_of(copy->pid, GetCurrentTimestamp() - HELD_UP_AFTER);
	return lock_wait_describe(&wait, copy->pid);
}

/*
 * The database has, or may have, gained the extension.  If "template" is valid,
 * that is so only if the template has it.
 */
void
roster_request_scheduler(Oid database, Oid template)
{
	LWLockAcquire(lock, LW_EXCLUSIVE);
	if (roster->nrequests < MAX_REQUESTS)
		roster->requests[roster->nrequests] = (Request){database, template};
	roster->nrequests = Min(roster->nrequests + 1, MAX_REQUESTS + 1);
	LWLockRelease(lock);
	roster_wake_launcher();
}

void
roster_wake_launcher(void)
{
	LWLockAcquire(lock, LW_SHARED);
	if (roster->entries[0].latch)
		SetLatch(roster->entries[0].latch);
	LWLockRelease(lock);
}

/* Dismisses a database's workers.  The launcher restarts them. */
void
roster_stop_workers(Oid database)
{
	LWLockAcquire(lock, LW_EXCLUSIVE);
	for (int i = 1; i < num_entries(); i++)
	{
		RosterEntry *entry = &roster->entries[i];

		if (entry->pid == 0 || entry->database != database)
			continue;
		entry->launched_at = 0; /* this is no failure: restart at once */
		dismiss(entry->pid);
	}
	LWLockRelease(lock);
}

bool
roster_has_workers(Oid database)
{
	bool found = false;

	LWLockAcquire(lock, LW_SHARED);
	for (int i = 1; i < num_entries(); i++)
		found |= roster->entries[i].pid != 0 &&
				 roster->entries[i].database == database;
	LWLockRelease(lock);
	return found;
}

/* Replaces this session's hold.  InvalidOid releases it. */
void
roster_hold(Oid database)
{
	DatabaseHold hold = {database, database == MyDatabaseId, monotonic_now()};

	LWLockAcquire(lock, LW_EXCLUSIVE);
	sessions[MyProcNumber].hold = hold;
	LWLockRelease(lock);
	roster_wake_launcher();
}

bool
roster_find_hold(Oid database, DatabaseHold *copy)
{
	const DatabaseHold *hold;

	LWLockAcquire(lock, LW_SHARED);
	hold = find_hold(database);
	if (hold)
		*copy = *hold;
	LWLockRelease(lock);
	return hold != NULL;
}

/* Marks this session as restoring a dump, until it disconnects. */
void
roster_begin_restore(void)
{
	Session *session = &sessions[MyProcNumber];

	if (OidIsValid(session->restoring))
		return;
	on_shmem_exit(end_session, Int32GetDatum(MyProcNumber));
	LWLockAcquire(lock, LW_EXCLUSIVE);
	session->restoring = MyDatabaseId;
	session->pid = MyProcPid;
	roster->nrestoring++;
	LWLockRelease(lock);
}

/* A session that is restoring into this database, or 0 if there is none. */
int
roster_restoring_pid(void)
{
	int pid = 0;

	pg_read_barrier();
	if (roster->nrestoring == 0)
		return 0;
	LWLockAcquire(lock, LW_SHARED);
	for (int i = 0; i < MaxBackends; i++)
		if (sessions[i].restoring == MyDatabaseId)
			pid = sessions[i].pid;
	LWLockRelease(lock);
	return pid;
}
