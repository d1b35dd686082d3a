/*
 * launcher.h
 *	  The worker that starts the others, and how a kind of worker is described.
 */
#ifndef ERRAND_LAUNCHER_H
#define ERRAND_LAUNCHER_H

#include "workers/roster.h"

/* A database that a worker could connect to. */
typedef struct LauncherDatabase
{
	Oid oid;
	NameData name;
	bool lacks_extension; /* as a worker has found out */
} LauncherDatabase;

/* Whether a worker could not be started for want of a worker slot. */
typedef enum SlotShortage
{
	SLOTS_SUFFICE,
	SLOT_WANTED, /* by a kind that yields */
	SLOT_NEEDED	 /* by one that does not */
} SlotShortage;

/* What should run now.  The launcher makes a new plan each time it wakes. */
typedef struct WorkerPlan
{
	List *databases; /* of LauncherDatabase */
	bool standby;
	SlotShortage shortage; /* as the last round found it */
	MonoTime valid_until;  /* a planner may make this earlier */
	List *wanted;		   /* private to launcher.c */
} WorkerPlan;

/*
 * Calls plan_worker() for each worker of one kind that should exist; any other
 * of that kind is stopped.  It runs in the launcher, outside a transaction.
 * Whoever changes what it would say must call roster_wake_launcher().
 */
typedef void WorkerPlanner(WorkerPlan *plan);

/* With "obstacle", the worker is not started, and errand.workers shows why. */
extern void plan_worker(WorkerPlan *plan, WorkerKind kind, Oid database,
						int number, const char *obstacle);

typedef struct WorkerKindInfo
{
	const char *type;	  /* its backend_type in pg_stat_activity */
	const char *function; /* which must begin with worker_start() */
	WorkerPlanner *plan;

	/*
	 * It is how the launcher learns whether a database has the extension: it
	 * reports WORKER_UNNEEDED and exits if not.  Such workers are started one
	 * at a time, so that many databases do not use up the worker slots.
	 */
	bool probes;

	/*
	 * It is not started while a kind that does not yield lacks a worker slot,
	 * or might find that it does.  It must call roster_offer_slot().
	 */
	bool yields;
} WorkerKindInfo;

/*
 * Called once, when the library is loaded.  The table is indexed by WorkerKind,
 * and is not copied.  Rows without a planner are ignored.
 */
extern void launcher_register(const WorkerKindInfo *table, int count);

extern PGDLLEXPORT void errand_launcher_main(Datum arg);

#endif /* ERRAND_LAUNCHER_H */
