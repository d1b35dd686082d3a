/*-------------------------------------------------------------------------
 *
 * main.c
 *	  The HTTP worker's loop.
 *
 * One thread takes turns.  libmicrohttpd moves bytes, and its callbacks only
 * record what has arrived (connection.c).  Then the requests that are whole
 * run in one transaction (batch.c).  Long polls wait between the turns,
 * outside any transaction (parking.c).
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/pmsignal.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "http/server.h"
#include "store/token.h"
#include "workers/worker.h"

#define LISTEN_RETRY_MS 250
#define HEALTH_INTERVAL_MS 1000

/* Reset at each turn. */
static MemoryContext turn_context;

static void
begin_turn(void)
{
	MemoryContextSwitchTo(turn_context);
	MemoryContextReset(turn_context);
	ResetLatch(MyLatch);
}

/*
 * Every query here is about one queue or job among perhaps millions, and holds
 * up all other clients.  Statistics would often favour reading a whole table.
 */
static void
insist_on_indexes(void)
{
	SetConfigOption("enable_seqscan", "off", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("enable_bitmapscan", "off", PGC_SUSET, PGC_S_OVERRIDE);
}

/* Keeps trying until the server listens.  Returns the descriptor to poll. */
static int
start_listening(Endpoint *endpoint)
{
	for (;;)
	{
		int listener = -1;
		int poll_fd = -1;
		char *problem;

		begin_turn();
		worker_handle_signals();
		if (errand_http_listen[0] == '\0')
			proc_exit(0);

		problem = endpoint_read(endpoint);
		if (problem == NULL)
			problem = endpoint_listen(endpoint, &listener);
		if (problem == NULL)
			problem = connections_start(endpoint, listener, &poll_fd);
		if (problem == NULL)
		{
			/* The endpoint keeps this turn's memory. */
			turn_context = AllocSetContextCreate(
				TopMemoryContext, "errand http turn", ALLOCSET_DEFAULT_SIZES);
			return poll_fd;
		}

		health_report(WORKER_WAITING, problem);
		worker_sleep(TimestampTzPlusMilliseconds(GetCurrentTimestamp(),
												 LISTEN_RETRY_MS));
	}
}

/*
 * After a reload, whether to exit so that the launcher starts a process with
 * the new address or certificate.  Files that cannot be read now are no reason
 * to stop serving.
 */
static bool
endpoint_has_changed(const Endpoint *endpoint)
{
	Endpoint wanted;
	char *problem = endpoint_read(&wanted);

	if (problem == NULL)
		return !endpoint_equal(endpoint, &wanted);
	if (endpoint->certificate == NULL ||
		strcmp(endpoint->address, wanted.address) != 0)
		return true;
	ereport(LOG, (errmsg("errand keeps its TLS certificate: %s", problem)));
	return false;
}

void
errand_http_main(Datum arg)
{
	RosterEntry entry;
	Endpoint endpoint;
	WaitEventSet *events;
	TimestampTz next_check = AT_ONCE;
	int poll_fd;

	worker_start(arg, &entry);
	insist_on_indexes();
	batch_start();
	turn_context = AllocSetContextCreate(
		TopMemoryContext, "errand http endpoint", ALLOCSET_DEFAULT_SIZES);
	poll_fd = start_listening(&endpoint);

	events = create_wait_event_set(4);
	AddWaitEventToSet(events, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
	AddWaitEventToSet(events, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL,
					  NULL);
	AddWaitEventToSet(events, WL_SOCKET_READABLE, poll_fd, NULL, NULL);
	AddWaitEventToSet(events, WL_SOCKET_READABLE, parking_start(), NULL, NULL);

	for (;;)
	{
		TimestampTz until;
		WaitEvent event;

		begin_turn();
		if (ProcDiePending ||
			(worker_handle_signals() && endpoint_has_changed(&endpoint)))
			break;

		if (GetCurrentTimestamp() >= next_check)
		{
			health_update(&endpoint);
			next_check = TimestampTzPlusMilliseconds(GetCurrentTimestamp(),
													 HEALTH_INTERVAL_MS);
		}

		connections_serve();

		/* The health check's transaction hears of it, if no other does. */
		if (token_may_have_ended())
			parking_rerun_all();
		parking_collect();

		/* A transaction can reset the latch, so never sleep right after one. */
		until = batch_run() ? AT_ONCE : next_check;
		until = Min(until, worker_flush_stats());
		until = Min(until, parking_due());
		until = Min(until, connections_due());
		if (until != AT_ONCE && !ProcDiePending && !ConfigReloadPending)
			(void) WaitEventSetWait(events, worker_timeout(until), &event, 1,
									PG_WAIT_EXTENSION);
		else if (!PostmasterIsAlive())
			proc_exit(1);
	}

	connections_refuse_all();
	proc_exit(0);
}
