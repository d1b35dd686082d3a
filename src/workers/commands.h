/*
 * commands.h
 *	  The jobs whose commands are running in handlers' workers.
 */
#ifndef ERRAND_COMMANDS_H
#define ERRAND_COMMANDS_H

#include "util/clock.h"

/* The "worker" that handlers claim jobs as, and their backend_type. */
#define HANDLER_WORKER_NAME "errand handler"

typedef struct RunningCommand
{
	int64 job_id;			/* 0 between jobs */
	TimestampTz started_at; /* which tells one attempt from another */
	int64 token;
	MonoTime claimed_at;
	bool claim_committed;
	bool ended_by_worker;	/* it ended the attempt, though it may roll back */
	MonoTime stop_asked_at; /* or 0 */
} RunningCommand;

/* For a worker.  commands_publish() must come before the claim's commit. */
extern void commands_publish(int64 job_id, TimestampTz started_at, int64 token);
extern void commands_confirm(void);
extern void commands_clear(void);
extern RunningCommand commands_own(void);
extern bool commands_own_is_stopped(void); /* safe in a signal handler */

/* For anyone.  These see only this database's commands. */
extern RunningCommand *commands_copy(int *count);
extern bool commands_find(int64 job_id, RunningCommand *copy);

/*
 * Sends SIGUSR2 to the worker, if it still runs that attempt; or SIGTERM, if
 * it was first asked COMMAND_STOP_GRACE ago.  With "unless_ended_by_worker", a
 * command that has ended its own receipt is left to finish.
 */
#define COMMAND_STOP_GRACE (3 * USECS_PER_SEC)
extern void commands_stop(const RunningCommand *copy,
						  bool unless_ended_by_worker);

/* This transaction owns a running job, and ends its attempt. */
extern void commands_note_attempt_end(int64 job_id, TimestampTz started_at);

#endif /* ERRAND_COMMANDS_H */
