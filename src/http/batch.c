/*-------------------------------------------------------------------------
 *
 * batch.c
 *	  Running the requests that arrived together in one transaction.
 *
 * Each has a subtransaction, so that its failure is its own.  Those that are
 * alike first try to share one, and the work in it, as a bundle.  Every reply,
 * even an error, waits for the commit, because it may reveal another's work.
 *
 * A commit waits for the disk, and takes about as long for one request as for a
 * hundred.  So a batch that has written something also takes in the requests
 * that arrive while it runs, but it never waits for any.  To commit without
 * waiting, and hold back only the replies, would not be safe: other sessions
 * would see jobs that a crash could take back.
 *
 * This process serves everyone, so no request may keep it for long.  One that
 * needs a lock is rolled back, and tried again after a pause.  One that runs
 * out of its time budget is rolled back, and left to an offload worker.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/memutils.h"

#include "http/batch.h"
#include "http/buffers.h"
#include "http/connection.h"
#include "http/errors.h"
#include "http/forward.h"
#include "http/offload.h"
#include "http/parking.h"
#include "http/run.h"

/* A batch ends once it has taken this long, so that its replies can leave. */
#define BATCH_USECS (10 * USECS_PER_MSEC)

/* It reads no more requests after this long. */
#define READING_USECS (3 * USECS_PER_MSEC)

/* Each retry that meets its lock again stalls everyone for a millisecond. */
#define MAX_FAILED_RETRIES 2

/*
 * Finding out that a request is long costs a whole time budget, so a hundred of
 * them in a row would stall everyone after all.  Once a credential has this
 * many long requests, its new ones are deferred: they keep their order, but
 * after each that turns out long, the rest are left alone for a while.
 */
#define LONG_REQUESTS_TO_DEFER 2
#define DEFERRED_PAUSE (200 * USECS_PER_MSEC)

/*
 * The search for a bundle ends after this many misses in a row.  Otherwise,
 * among requests that all differ, each would be compared with every other.
 */
#define MAX_MISSES 8

/* One request, or a bundle. */
typedef struct Run
{
	Exchange **members;
	int count;
	bool may_defer;
	bool handled; /* rather than deferred or declined */
} Run;

/* More than a claim of hundreds of jobs needs, with its reply. */
#define LARGE_RUN_MEMORY (4 * 1024 * 1024)

static MemoryContext run_context;
static MonoTime deferred_not_before = AT_ONCE;

/* The exchanges that were parked with a new note in this batch. */
static dlist_head noted = DLIST_STATIC_INIT(noted);

void
batch_init(void)
{
	/*
	 * Memory that malloc() hands back to the kernel after one large claim must
	 * be faulted in again for the next.  glibc keeps up to twice the largest
	 * block that it has seen freed (see mallopt(3)), so show it a large one.
	 */
	pfree(palloc(LARGE_RUN_MEMORY));
	run_context = AllocSetContextCreate(TopMemoryContext, "errand http run",
										ALLOCSET_DEFAULT_SIZES);
}

/* Takes a Run, and leaves it unhandled if the request must be deferred. */
static void
authenticate_and_handle(void *argument)
{
	Run *run = argument;
	Exchange *first = run->members[0];
	Oid role = exchange_front_end(first)->authenticate(&first->request);

	Assert(OidIsValid(role) || run->count == 1);
	for (int i = 0; i < run->count; i++)
	{
		run->members[i]->client->authenticated |= OidIsValid(role);
		run->members[i]->request.credential = first->request.credential;
	}
	if (run->may_defer && OidIsValid(role) &&
		offload_has_at_least(first->request.credential, LONG_REQUESTS_TO_DEFER))
		return;
	if (first->mode == RUN_WITH_BUDGET)
		run_set_budget();
	run->handled = run_handler(run->members, run->count, role);
}

/* Keeps the exchange's reply back until the batch has committed. */
static void
await_commit(Exchange *exchange)
{
	parking_leave(exchange);
	buffers_charge(exchange);
	exchange_set_state(exchange, EXCHANGE_COMMITTING);
}

/* The handler may have parked or forwarded the request, or begun a reply. */
static void
forget_run(Exchange *exchange)
{
	if (exchange->state != EXCHANGE_RUNNING)
		exchange_set_state(exchange, EXCHANGE_RUNNING);
	forward_leave(exchange);
	parking_leave(exchange);
	reply_clear(&exchange->request);
}

/* Decides what follows a run that was rolled back. */
static void
handle_failure(Exchange *exchange, const ErrorData *error)
{
	Request *request = &exchange->request;

	forget_run(exchange);
	if (run_was_over_budget(error))
	{
		exchange->mode = RUN_OFFLOADED;
		exchange_set_state(exchange, EXCHANGE_AWAITING_WORKER);
		return;
	}

	/* The layout may have changed since the run looked at it. */
	if (error->sqlerrcode == ERRCODE_WRONG_SHARD && !exchange->rerouted)
	{
		exchange->rerouted = true;
		if (exchange_retry_later(exchange))
			return;
	}
	if (!error_is_conflict(error))
		reply_with_error(request, error);
	else if (exchange_retry_later(exchange))
		return;
	else
		reply_held_up(request, error->sqlerrcode);
	await_commit(exchange);
}

/* Keeps the run's note for later runs.  settle_notes() may yet take it back. */
static void
keep_note(Exchange *exchange)
{
	Request *request = &exchange->request;

	request->note = MemoryContextStrdup(request->context, request->next_note);
	if (!exchange->newly_noted)
		dlist_push_tail(&noted, &exchange->noted_link);
	exchange->newly_noted = true;
}

/* If the commit failed, what the new notes say has not happened after all. */
static void
settle_notes(const ErrorData *commit_error)
{
	while (!dlist_is_empty(&noted))
	{
		Exchange *exchange =
			dlist_container(Exchange, noted_link, dlist_pop_head_node(&noted));

		exchange->newly_noted = false;
		if (commit_error == NULL)
			continue;
		exchange->request.note = NULL;
		if (exchange->state == EXCHANGE_COMMITTING ||
			exchange->state == EXCHANGE_REPLYING)
			continue;
		parking_leave(exchange);
		forward_leave(exchange);
		reply_with_error(&exchange->request, commit_error);
		exchange_send(exchange);
	}
}

/*
 * Decides what follows a run that has made a reply, or left the request
 * waiting.
 */
static void
handle_success(Exchange *exchange)
{
	if (exchange->state == EXCHANGE_RUNNING)
	{
		await_commit(exchange);
		return;
	}
	exchange->blocked_since = NEVER;
	if (exchange->state != EXCHANGE_PAUSED)
		exchange->held_since = NEVER;
	if (exchange->request.progress == NULL)
		exchange->mode = RUN_WITH_BUDGET;
	if (exchange->request.next_note != NULL)
		keep_note(exchange);
}

/* Nothing tells which member an error is of, so each then finds out alone. */
static void
leave_bundle(Exchange *exchange)
{
	forget_run(exchange);
	buffers_charge(exchange);
	exchange->runs_alone = true;
	exchange_set_state(exchange, EXCHANGE_QUEUED);
}

/* Runs one request, or a bundle, and moves each on to its next state. */
static void
run_exchanges(Exchange **members, int count)
{
	Exchange *first = members[0];
	Run run = {.members = members,
			   .count = count,
			   .may_defer = first->state == EXCHANGE_QUEUED &&
							first->nwaits == 0 &&
							first->mode == RUN_WITH_BUDGET};
	MemoryContext caller;
	ErrorData *error;

	/* One that a timer has woken may still be waiting on other shards. */
	for (int i = 0; i < count; i++)
	{
		forward_leave(members[i]);
		exchange_set_state(members[i], EXCHANGE_RUNNING);
	}
	if (first->mode == RUN_OFFLOADED)
	{
		exchange_set_state(first, EXCHANGE_AWAITING_WORKER);
		return;
	}

	caller = MemoryContextSwitchTo(run_context);
	error = run_guarded(authenticate_and_handle, &run, BRIEF_LOCK_WAIT_MS);
	for (int i = 0; i < count; i++)
	{
		if (error == NULL && run.handled)
			handle_success(members[i]);
		else if (count > 1)
			leave_bundle(members[i]);
		else if (error != NULL)
			handle_failure(first, error);
		else
			exchange_set_state(first, EXCHANGE_DEFERRED);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(run_context);
}

/*
 * Whether there is an exchange, and the transaction has room for its
 * subtransaction.  More of their ids than a process can advertise would slow
 * down every snapshot in the cluster.
 */
static bool
can_run(const Exchange *exchange)
{
	return exchange != NULL &&
		   MyProc->subxidStatus.count < PGPROC_MAX_CACHED_SUBXIDS;
}

/* Returns whether more requests have come, which can share the commit. */
static bool
read_more(void)
{
	if (!TransactionIdIsValid(GetTopTransactionIdIfAny()) || ProcDiePending ||
		exchanges_count(EXCHANGE_QUEUED) > 0)
		return false;
	connections_read_more();
	run_catch_up();
	return exchanges_count(EXCHANGE_QUEUED) > 0;
}

/* Only a small request's first run is worth the risk of being repeated. */
static bool
may_join_bundle(const Exchange *exchange)
{
	return !exchange->runs_alone && exchange->mode == RUN_WITH_BUDGET &&
		   exchange->nwaits == 0 && exchange->request.note == NULL &&
		   exchange->request.body.len <= SMALL_MESSAGE;
}

/*
 * Fills "members" with the first queued exchange, and the later ones that can
 * be bundled with it, in order.  Returns how many: 1 to MAX_BUNDLE.
 *
 * A member may overtake other requests.  None of them has been answered, and
 * each is on a connection of its own, so no client can rely on their order.
 */
static int
collect_bundle(Exchange **members)
{
	Exchange *first = exchanges_first(EXCHANGE_QUEUED);
	const FrontEnd *front_end = exchange_front_end(first);
	int count = 0;
	int misses = 0;

	members[count++] = first;
	if (front_end->can_bundle == NULL || !may_join_bundle(first))
		return count;

	for (Exchange *other = exchanges_next(first);
		 other != NULL && count < MAX_BUNDLE && misses < MAX_MISSES;
		 other = exchanges_next(other))
	{
		if (may_join_bundle(other) && exchange_front_end(other) == front_end &&
			front_end->can_bundle(&first->request, &other->request))
		{
			members[count++] = other;
			misses = 0;
		}
		else
			misses++;
	}
	return count;
}

/* Takes from each source in turn, so that none starves another. */
static void
fill_batch(void)
{
	MonoTime now = monotonic_now();
	MonoTime end = now + BATCH_USECS;
	MonoTime end_of_reading = now + READING_USECS;
	Exchange *bundle[MAX_BUNDLE];
	int failed_retries = 0;

	for (bool more = true; more && now < end; now = monotonic_now())
	{
		Exchange *exchange = parking_next_poll();

		more = false;
		if (can_run(exchange))
		{
			parking_begin_look();
			run_exchanges(&exchange, 1);
			parking_end_look(exchange);
			more = true;
		}

		if (can_run(exchanges_first(EXCHANGE_QUEUED)))
		{
			run_exchanges(bundle, collect_bundle(bundle));
			more = true;
		}

		exchange = exchanges_first(EXCHANGE_RETRYING);
		if (failed_retries < MAX_FAILED_RETRIES && can_run(exchange))
		{
			run_exchanges(&exchange, 1);
			failed_retries += exchange->state == EXCHANGE_PAUSED;
			more = true;
		}

		exchange = exchanges_first(EXCHANGE_DEFERRED);
		if (now >= deferred_not_before && can_run(exchange))
		{
			run_exchanges(&exchange, 1);
			if (exchange->state == EXCHANGE_AWAITING_WORKER)
				deferred_not_before = monotonic_now() + DEFERRED_PAUSE;
			more = true;
		}

		if (!more && now < end_of_reading)
			more = read_more();
	}
}

MonoTime
batch_next_due(void)
{
	if (exchanges_count(EXCHANGE_QUEUED) > 0 ||
		exchanges_count(EXCHANGE_RETRYING) > 0 || parking_next_poll() != NULL)
		return AT_ONCE;
	return exchanges_count(EXCHANGE_DEFERRED) > 0 ? deferred_not_before : NEVER;
}

bool
batch_run(void)
{
	Exchange *exchange;
	ErrorData *error;

	if (batch_next_due() > monotonic_now())
		return false;

	run_begin();
	run_start_clock();
	fill_batch();
	run_stop_clock();
	error = run_commit();
	settle_notes(error);

	while ((exchange = exchanges_first(EXCHANGE_COMMITTING)) != NULL)
	{
		run_confirm_reply(exchange, error);
		exchange_send(exchange);
	}
	return true;
}
