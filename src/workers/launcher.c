/*
 * launcher.c
 *	  The worker that starts the others.
 *
 * It is connected to no database, so it cannot see which have the extension.
 * It starts a scheduler in each, one at a time; one that finds no extension
 * says so and exits, and is not started again until CREATE EXTENSION asks.
 * It sleeps until a worker exits or a command changes what should run.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "compat.h"
#include "postmaster/bgworker.h"
#include "storage/procarray.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "workers/worker.h"

#define RESTART_INTERVAL USECS_PER_SEC

/* A process that has not attached by then was never forked. */
#define LAUNCH_TIMEOUT (4 * USECS_PER_SEC)

/* A command that has not been refused by then is waiting for its database. */
#define HOLD_INTERVAL (25 * USECS_PER_MSEC)

/* What datconnlimit is after an interrupted DROP DATABASE. */
#define INVALID_DATABASE (-2)

/* One look at what should run and what does. */
typedef struct Round
{
	TimestampTz now;
	TimestampTz next;
	List *databases; /* that could have a scheduler */
	Oid http_database;
	RosterEntry *entries;
	int nentries;
	bool starting; /* a scheduler has yet to say whether it is needed */
} Round;

static List *unneeded = NIL;  /* databases found to lack the extension */
static List *requested = NIL; /* and those that may have got it since */

void
launcher_register(void)
{
	BackgroundWorker worker;

	worker_describe(&worker, "errand launcher", "errand_launcher_main");
	worker.bgw_restart_time = 1;
	RegisterBackgroundWorker(&worker);
}

static void
list_databases(Round *round)
{
	MemoryContext context = CurrentMemoryContext;
	TableScanDesc scan;
	HeapTuple tuple;
	Relation rel;

	worker_begin();
	MemoryContextSwitchTo(context);
	rel = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(rel, 0, NULL);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_database database = (Form_pg_database) GETSTRUCT(tuple);

		if (!database->datallowconn || database->datistemplate ||
			database->datconnlimit == INVALID_DATABASE)
			continue;
		round->databases = lappend_oid(round->databases, database->oid);
		if (strcmp(NameStr(database->datname), errand_http_database) == 0)
			round->http_database = database->oid;
	}
	table_endscan(scan);
	table_close(rel, AccessShareLock);
	worker_commit();
	MemoryContextSwitchTo(context);
}

static int
num_http_workers(void)
{
	return errand_http_listen[0] == '\0' ? 0 : errand_http_workers;
}

static void
remember_requests(Round *round)
{
	MemoryContext old = MemoryContextSwitchTo(TopMemoryContext);
	ListCell *cell;

	if (roster_take_requests(&requested))
	{
		list_free(requested);
		requested = list_copy(round->databases);
	}
	for (int i = 0; i < round->nentries; i++)
		if (round->entries[i].state == WORKER_UNNEEDED)
			unneeded =
				list_append_unique_oid(unneeded, round->entries[i].database);

	/* A request outlasts a scheduler that looked before it was made. */
	foreach (cell, unneeded)
		if (list_member_oid(requested, lfirst_oid(cell)) ||
			!list_member_oid(round->databases, lfirst_oid(cell)))
			unneeded = foreach_delete_current(unneeded, cell);
	MemoryContextSwitchTo(old);
}

static bool
is_wanted(const Round *round, const RosterEntry *entry)
{
	if (entry->kind == WORKER_HTTP)
		return entry->number < num_http_workers() &&
			   entry->database == round->http_database;
	return entry->kind == WORKER_LAUNCHER ||
		   (list_member_oid(round->databases, entry->database) &&
			!list_member_oid(unneeded, entry->database));
}

static void
look_again_at(Round *round, TimestampTz when)
{
	round->next = Min(round->next, when);
}

static void
launch(Round *round, WorkerKind kind, Oid database, int number)
{
	static bool warned = false;
	uint64 ticket = roster_issue_ticket(kind, database, number);
	BackgroundWorker worker;

	look_again_at(round, round->now + RESTART_INTERVAL);
	if (ticket == 0)
		return;
	if (kind == WORKER_HTTP)
		worker_describe(&worker, "errand http", "errand_http_main");
	else
		worker_describe(&worker, "errand scheduler", "errand_scheduler_main");
	worker.bgw_main_arg = UInt64GetDatum(ticket);
	worker.bgw_notify_pid = MyProcPid;

	if (RegisterDynamicBackgroundWorker(&worker, NULL))
	{
		if (kind == WORKER_SCHEDULER)
		{
			round->starting = true;
			requested = list_delete_oid(requested, database);
		}
		return;
	}

	roster_set(kind, database, number,
			   "no background worker slot is free; raise max_worker_processes");
	if (!warned)
		ereport(WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("no background worker slot is free for an %s worker",
					   worker.bgw_type),
				errhint("Raise max_worker_processes.  errand.workers shows "
						"which workers are waiting."));
	warned = true;
}

/*
 * Workers leave a held database only once nothing else is in the command's
 * way, so that one which is refused disturbs nobody.
 */
static void
make_way(Round *round, Oid database)
{
	Hold hold;

	if (!roster_find_hold(database, &hold))
		return;
	if ((round->now >= hold.since + HOLD_INTERVAL || round->now < hold.since) &&
		CountDBConnections(database) <= (hold.inside ? 1 : 0))
		roster_stop_workers(database, WORKER_NONE);
	look_again_at(round, round->now + HOLD_INTERVAL);
}

static void
keep_running(Round *round, WorkerKind kind, Oid database, int number)
{
	Hold hold;

	for (int i = 0; i < round->nentries; i++)
	{
		const RosterEntry *entry = &round->entries[i];
		TimestampTz not_before =
			entry->launched_at +
			(entry->ticket != 0 ? LAUNCH_TIMEOUT : RESTART_INTERVAL);

		if (entry->kind != kind || entry->database != database ||
			entry->number != number)
			continue;
		if (entry->pid != 0)
			return;
		if (entry->state != WORKER_UNNEEDED && round->now < not_before &&
			round->now >= entry->launched_at)
		{
			look_again_at(round, not_before);
			return;
		}
	}

	if (roster_find_hold(database, &hold))
		roster_set(kind, database, number,
				   "a command needs the database to itself");
	else if (kind == WORKER_HTTP || !round->starting)
		launch(round, kind, database, number);
}

static void
keep_http_running(Round *round, bool standby)
{
	for (int number = 0; number < num_http_workers(); number++)
	{
		if (standby)
			roster_set(WORKER_HTTP, round->http_database, number,
					   "the server is a standby");
		else if (!OidIsValid(round->http_database))
			roster_set(WORKER_HTTP, InvalidOid, number,
					   psprintf("database \"%s\" does not exist, is a template "
								"or allows no connections",
								errand_http_database));
		else
			keep_running(round, WORKER_HTTP, round->http_database, number);
	}
}

static TimestampTz
make_round(void)
{
	Round round = {.now = GetCurrentTimestamp(), .next = NEVER};
	bool standby = RecoveryInProgress();
	ListCell *cell;

	list_databases(&round);
	round.entries = roster_copy(&round.nentries);
	remember_requests(&round);
	for (int i = 0; i < round.nentries; i++)
	{
		const RosterEntry *entry = &round.entries[i];

		if (entry->pid != 0)
			make_way(&round, entry->database);
		if (!is_wanted(&round, entry))
			roster_remove(entry);
		else if (entry->kind == WORKER_SCHEDULER &&
				 entry->state == WORKER_STARTING &&
				 round.now < entry->launched_at + RESTART_INTERVAL)
			round.starting = true;
	}

	keep_http_running(&round, standby);
	foreach (cell, round.databases)
		if (!standby && !list_member_oid(unneeded, lfirst_oid(cell)))
			keep_running(&round, WORKER_SCHEDULER, lfirst_oid(cell), 0);

	/* Nothing tells us of a promotion. */
	if (standby || round.starting)
		look_again_at(&round, round.now + RESTART_INTERVAL / 4);
	roster_report(standby ? WORKER_WAITING : WORKER_RUNNING,
				  standby ? "the server is a standby" : NULL);
	return round.next;
}

void
errand_launcher_main(Datum arg)
{
	MemoryContext context = AllocSetContextCreate(
		TopMemoryContext, "errand launcher", ALLOCSET_DEFAULT_SIZES);

	worker_prepare();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	roster_attach_launcher();

	for (;;)
	{
		worker_handle_signals();
		MemoryContextReset(context);
		MemoryContextSwitchTo(context);
		worker_sleep(make_round());
	}
}
