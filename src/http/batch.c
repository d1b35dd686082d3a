/*-------------------------------------------------------------------------
 *
 * batch.c
 *	  Running the requests that arrived together in one transaction.
 *
 * Each has a subtransaction, so that its failure is its own.  Every reply,
 * even an error, waits for the commit: it may tell of a neighbour's work.
 *
 * The process serves everyone, so it waits for no lock.  A request that needs
 * one is rolled back, and tried again after a growing pause.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <signal.h>

#include "access/xact.h"
#include "replication/syncrep.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "api/rest/api.h"
#include "http/server.h"
#include "http/settings.h"
#include "api/sqs/endpoint.h"
#include "util/subxact.h"
#include "workers/worker.h"

/* A batch ends once it has taken this long, so that its replies can leave. */
#define BATCH_USECS (10 * USECS_PER_MSEC)

/* Each failed try stalls everyone for a millisecond. */
#define MAX_FAILED_RETRIES 2
#define MAX_RETRY_PAUSE (200 * USECS_PER_MSEC)

typedef struct Line
{
	dlist_head exchanges;
	int count;
} Line;

static Line arrivals;
static Line retries;
static Line answered;

static uint64 number;
static MemoryContext run_context;
static volatile sig_atomic_t cancellable;

uint64
batch_number(void)
{
	return number;
}

bool
error_is_transient(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
		   error->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED ||
		   error->sqlerrcode == ERRCODE_T_R_SERIALIZATION_FAILURE;
}

const FrontEnd *
front_end_for(Exchange *exchange)
{
	if (exchange->front_end == NULL)
		exchange->front_end = sqs_front_end.accepts(&exchange->request)
								  ? &sqs_front_end
								  : &api_front_end;
	return exchange->front_end;
}

static void
leave_line(Exchange *exchange)
{
	if (exchange->line == NULL)
		return;
	dlist_delete(&exchange->link);
	exchange->line->count--;
	exchange->line = NULL;
}

static void
join_line(Exchange *exchange, Line *line)
{
	leave_line(exchange);
	dlist_push_tail(&line->exchanges, &exchange->link);
	line->count++;
	exchange->line = line;
}

static Exchange *
first_in(Line *line)
{
	return dlist_head_element(Exchange, link, &line->exchanges);
}

void
batch_enqueue(Exchange *exchange)
{
	if (exchange->phase != PHASE_QUEUED)
		join_line(exchange,
				  exchange->phase == PHASE_BLOCKED ? &retries : &arrivals);
	exchange->phase = PHASE_QUEUED;
}

void
batch_forget(Exchange *exchange)
{
	leave_line(exchange);
	parking_leave(exchange);
}

/* Has the library offer every unanswered request again. */
void
batch_wake_all(void)
{
	dlist_iter iter;

	parking_expire(NEVER);
	while (retries.count > 0)
		join_line(first_in(&retries), &arrivals);
	dlist_foreach (iter, &arrivals.exchanges)
		exchange_resume(dlist_container(Exchange, link, iter.cur));
}

bool
batch_is_full(void)
{
	return arrivals.count >= PGPROC_MAX_CACHED_SUBXIDS;
}

/*
 * A cancel may end one request.  At commit it would end the wait for a
 * synchronous standby, and a 2xx would promise too much.
 */
static void
on_cancel(SIGNAL_ARGS)
{
	if (cancellable)
		StatementCancelHandler(postgres_signal_arg);
}

void
batch_start(void)
{
	pqsignal(SIGINT, on_cancel);
	run_context = AllocSetContextCreate(TopMemoryContext, "errand http run",
										ALLOCSET_DEFAULT_SIZES);
}

/* A lock timeout can fire just as the lock is granted. */
static void
stop_cancels(void)
{
	cancellable = false;
	LockTimeout = 0;
	QueryCancelPending = false;
	(void) get_timeout_indicator(LOCK_TIMEOUT, true);
}

typedef struct Guarded
{
	void (*function)(void *);
	void *argument;
} Guarded;

static void
call_impatiently(void *argument)
{
	Guarded *call = argument;

	LockTimeout = 1;
	cancellable = true;
	PushActiveSnapshot(GetTransactionSnapshot());
	call->function(call->argument);
	PopActiveSnapshot();
	stop_cancels();
}

/* try_in_subxact(), with a new snapshot and no waiting for locks. */
ErrorData *
run_guarded(void (*function)(void *), void *argument)
{
	Guarded call = {function, argument};
	ErrorData *error = try_in_subxact(call_impatiently, &call);

	/* The rollback has held off interrupts until now. */
	if (error != NULL)
		stop_cancels();
	return error;
}

static void
serve(void *argument)
{
	Exchange *exchange = argument;
	Request *request = &exchange->request;
	const FrontEnd *front_end = front_end_for(exchange);
	Oid role = front_end->authenticate(request);
	Oid user;
	int security;

	GetUserIdAndSecContext(&user, &security);
	if (OidIsValid(role))
	{
		health_require_utf8();
		if (!SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(role)))
			ereport(ERROR,
					(errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
					 errmsg("the role of these credentials has been dropped")));
		SetUserIdAndSecContext(role, security | SECURITY_LOCAL_USERID_CHANGE |
										 SECURITY_RESTRICTED_OPERATION);
	}
	front_end->handle(request);
	SetUserIdAndSecContext(user, security);

	if (request->status == 0 && exchange->phase != PHASE_PARKED)
		elog(ERROR, "handler made no reply");
	if (request->reply.len > SMALL_MESSAGE && buffers_full(0))
		ereport(
			ERROR,
			(errcode(ERRCODE_OUT_OF_MEMORY),
			 errmsg("server has no room for the reply"),
			 errhint(
				 "Try again shortly.  The limit is errand.http_max_buffered.")));
}

/* Arranges another try, unless the request has been held up for too long. */
static bool
try_later(Exchange *exchange)
{
	TimestampTz now = GetCurrentTimestamp();
	int64 waited;

	if (exchange->blocked_since == NO_TIME)
		exchange->blocked_since = now;
	waited = now - exchange->blocked_since;
	if (waited >= http_lock_timeout * USECS_PER_MSEC)
		return false;
	reply_clear(&exchange->request);
	parking_leave(exchange);
	parking_set_timer(exchange,
					  now + USECS_PER_MSEC + Min(waited / 2, MAX_RETRY_PAUSE));
	exchange->phase = PHASE_BLOCKED;
	return true;
}

static void
run(Exchange *exchange)
{
	MemoryContext caller = MemoryContextSwitchTo(run_context);
	ErrorData *error;

	leave_line(exchange);
	exchange->phase = PHASE_RUNNING;
	error = run_guarded(serve, exchange);

	if (error == NULL && exchange->phase == PHASE_PARKED)
		exchange->blocked_since = NO_TIME;
	else if (error == NULL || !error_is_transient(error) ||
			 !try_later(exchange))
	{
		if (error != NULL && error_is_transient(error))
			exchange_refuse(
				exchange, 503, error->sqlerrcode,
				"request is held up by another transaction's lock",
				"It had no effect.  The limit is errand.http_lock_timeout.");
		else if (error != NULL)
			exchange_fail(exchange, error);
		exchange_recharge(exchange);
		parking_leave(exchange);
		join_line(exchange, &answered);
		exchange->phase = PHASE_COMMITTING;
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(run_context);
}

/*
 * More subtransaction ids than a process can advertise would slow down every
 * snapshot in the cluster.
 */
static bool
has_room_for(Exchange *exchange)
{
	return MyProc->subxidStatus.count +
				   front_end_for(exchange)->subtransactions <
			   PGPROC_MAX_CACHED_SUBXIDS ||
		   MyProc->subxidStatus.count == 0;
}

/* Takes from each source in turn, so that none starves another. */
static void
fill_batch(void)
{
	TimestampTz end = GetCurrentTimestamp() + BATCH_USECS;
	int failed_retries = 0;
	bool more = true;

	while (more && GetCurrentTimestamp() < end)
	{
		Exchange *exchange = parking_next_look();

		more = false;
		if (exchange != NULL && has_room_for(exchange))
		{
			parking_begin_look();
			run(exchange);
			parking_end_look(exchange);
			more = true;
		}
		if (arrivals.count > 0 && has_room_for(first_in(&arrivals)))
		{
			run(first_in(&arrivals));
			more = true;
		}
		if (retries.count > 0 && failed_retries < MAX_FAILED_RETRIES &&
			has_room_for(first_in(&retries)))
		{
			exchange = first_in(&retries);
			run(exchange);
			failed_retries += exchange->phase == PHASE_BLOCKED;
			more = true;
		}
	}
}

static ErrorData *
commit(void)
{
	MemoryContext context = CurrentMemoryContext;
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		worker_commit();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		EmitErrorReport();
		error = CopyErrorData();
		FlushErrorState();
		AbortOutOfAnyTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	return error;
}

/* Returns false if there was nothing to run. */
bool
batch_run(void)
{
	MemoryContext context = CurrentMemoryContext;
	ErrorData *error;

	if (arrivals.count == 0 && retries.count == 0 &&
		parking_next_look() == NULL)
		return false;

	number++;
	worker_begin();

	/* For this transaction only, so that a reload can still set any level. */
	if (synchronous_commit == SYNCHRONOUS_COMMIT_OFF)
		(void) set_config_option("synchronous_commit", "on", PGC_SUSET,
								 PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0,
								 false);
	MemoryContextSwitchTo(context);
	fill_batch();
	error = commit();

	/*
	 * SIGTERM ends a wait for a synchronous standby, so these requests have
	 * neither failed nor safely succeeded.
	 */
	while (answered.count > 0)
	{
		Exchange *exchange = first_in(&answered);

		if (error != NULL)
			exchange_fail(exchange, error);
		else if (ProcDiePending && SyncRepStandbyNames[0] != '\0')
			exchange_refuse(
				exchange, 503, ERRCODE_TRANSACTION_RESOLUTION_UNKNOWN,
				"server stopped before a standby confirmed the commit",
				"The request may have taken effect.");
		exchange_send(exchange);
	}
	return true;
}
