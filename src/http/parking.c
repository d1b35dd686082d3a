/*-------------------------------------------------------------------------
 *
 * parking.c
 *	  Requests that wait: for work, for a job to finish, or for a time.
 *
 * All the polls on one queue share a bay, which is one waiter in shared
 * memory.  When it is woken the polls are run in order of arrival until one
 * finds nothing, so a job costs the same however many are parked.
 *
 * libmicrohttpd does not watch a suspended socket, so this file does.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <poll.h>
#include <sys/epoll.h>

#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "http/server.h"
#include "wakeup/waiters.h"

#define LOCKED_PAUSE (50 * USECS_PER_MSEC)

/*
 * Every finished job wakes all who await one of its queue.  Pausing this long
 * for each of them keeps those looks to a fraction of our time.
 */
#define FINISH_PAUSE_USECS 200

#define CLIENT_LEFT "client has closed its side of the connection"

typedef struct BayKey
{
	WaitFor what;
	char queue[QUEUE_NAME_SIZE];
} BayKey;

typedef struct Bay
{
	BayKey key;
	Waiter *waiter;
	dlist_head spots;
	int count;
	TimestampTz not_before;
	dlist_node link; /* in "asleep" or "woken" */
} Bay;

/* An exchange's place in one bay. */
typedef struct Spot
{
	dlist_node link;
	Bay *bay;
	Exchange *exchange;
} Spot;

static HTAB *bays;
static dlist_head asleep;
static dlist_head woken;
static TimestampTz next_look = NEVER; /* of those asleep */

static Bay *looking;
static TimestampTz look_again;

static pairingheap *timers;
static int hangups = -1;
static int nwatched;

static int
compare_timers(const pairingheap_node *a, const pairingheap_node *b,
			   void *unused)
{
	return timestamp_cmp_internal(
		pairingheap_const_container(Exchange, timer, b)->wake_at,
		pairingheap_const_container(Exchange, timer, a)->wake_at);
}

/* Returns a descriptor that is readable when a client has left. */
int
parking_start(void)
{
	HASHCTL control = {.keysize = sizeof(BayKey), .entrysize = sizeof(Bay)};
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	bays =
		hash_create("errand http bays", 64, &control, HASH_ELEM | HASH_BLOBS);
	dlist_init(&asleep);
	dlist_init(&woken);
	timers = pairingheap_allocate(compare_timers, NULL);
	MemoryContextSwitchTo(caller);
	hangups = epoll_create1(EPOLL_CLOEXEC);
	if (hangups < 0)
		elog(ERROR, "epoll_create1 failed: %m");
	return hangups;
}

static void
bay_close_if_empty(Bay *bay)
{
	if (bay->count > 0 || bay == looking)
		return;
	waiter_remove(bay->waiter);
	dlist_delete(&bay->link);
	hash_search(bays, &bay->key, HASH_REMOVE, NULL);
}

static Bay *
bay_open(const char *queue, WaitFor what)
{
	BayKey key;
	Bay *bay;
	Waiter *waiter;

	memset(&key, 0, sizeof(key));
	key.what = what;
	strlcpy(key.queue, queue, sizeof(key.queue));
	bay = hash_search(bays, &key, HASH_FIND, NULL);
	if (bay != NULL)
		return bay;

	/* It is due at once, which covers a job that came since the last look. */
	waiter = waiter_add(queue, what);
	bay = hash_search(bays, &key, HASH_ENTER, NULL);
	*bay = (Bay){.waiter = waiter, .not_before = AT_ONCE};
	memcpy(&bay->key, &key, sizeof(key));
	dlist_init(&bay->spots);
	dlist_push_tail(&asleep, &bay->link);
	next_look = AT_ONCE;
	return bay;
}

static void
bay_count(Bay *bay, int change)
{
	bay->count += change;
	if (bay->key.what == WAIT_FOR_WORK)
		waiter_set_sleepers(bay->waiter, bay->count);
}

void
parking_set_timer(Exchange *exchange, TimestampTz when)
{
	if (exchange->wake_at == when)
		return;
	if (exchange->wake_at != NEVER)
		pairingheap_remove(timers, &exchange->timer);
	exchange->wake_at = when;
	if (when != NEVER)
		pairingheap_add(timers, &exchange->timer);
}

void
parking_leave(Exchange *exchange)
{
	for (int i = 0; i < exchange->nspots; i++)
	{
		Spot *spot = &exchange->spots[i];

		dlist_delete(&spot->link);
		bay_count(spot->bay, -1);
		bay_close_if_empty(spot->bay);
	}
	if (exchange->spots != NULL)
		pfree(exchange->spots);
	exchange->spots = NULL;
	exchange->nspots = 0;

	if (exchange->watched)
	{
		(void) epoll_ctl(hangups, EPOLL_CTL_DEL, exchange->socket, NULL);
		nwatched--;
	}
	exchange->watched = false;
	parking_set_timer(exchange, NEVER);
}

static bool
is_parked_on(Exchange *exchange, const char **queues, int count, WaitFor what)
{
	if (exchange->nspots != count)
		return false;
	for (int i = 0; i < count; i++)
	{
		BayKey *key = &exchange->spots[i].bay->key;

		if (key->what != what || strcmp(key->queue, queues[i]) != 0)
			return false;
	}
	return true;
}

/* One that is parked there already keeps its place. */
static void
park(Exchange *exchange, const char **queues, int count, WaitFor what,
	 TimestampTz deadline)
{
	if (!is_parked_on(exchange, queues, count, what))
	{
		struct epoll_event event = {.events = EPOLLRDHUP, .data.ptr = exchange};

		parking_leave(exchange);
		if (count * SPOT_BYTES > SMALL_MESSAGE &&
			buffers_full(count * SPOT_BYTES))
			ereport(
				ERROR,
				(errcode(ERRCODE_OUT_OF_MEMORY),
				 errmsg("server has no room to wait on %d queues", count),
				 errhint(
					 "Try again shortly.  The limit is errand.http_max_buffered.")));
		if (epoll_ctl(hangups, EPOLL_CTL_ADD, exchange->socket, &event) != 0)
			ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_RESOURCES),
							errmsg("could not watch the connection: %m")));
		exchange->watched = true;
		nwatched++;

		exchange->spots =
			MemoryContextAlloc(exchange->request.context, count * sizeof(Spot));
		for (int i = 0; i < count; i++)
		{
			Spot *spot = &exchange->spots[i];

			*spot =
				(Spot){.bay = bay_open(queues[i], what), .exchange = exchange};
			dlist_push_tail(&spot->bay->spots, &spot->link);
			bay_count(spot->bay, 1);
			exchange->nspots++;
		}
	}
	parking_set_timer(exchange, deadline);
	reply_clear(&exchange->request);
	exchange_recharge(exchange);
	exchange->phase = PHASE_PARKED;
}

bool
request_claim(Request *request, Claim *claim, TimestampTz deadline)
{
	Exchange *exchange = exchange_of(request);
	struct pollfd client = {.fd = exchange->socket, .events = POLLRDHUP};
	int64 room = reply_room();

	if (poll(&client, 1, 0) > 0)
		ereport(ERROR,
				(errcode(ERRCODE_CONNECTION_FAILURE), errmsg(CLIENT_LEFT)));

	if (claim->max_bytes == 0 || claim->max_bytes > room)
		claim->max_bytes = room;
	claim->look_again = palloc(claim->nqueues * sizeof(TimestampTz));
	queue_claim(claim);
	if (claim->njobs > 0 || deadline <= GetCurrentTimestamp())
		return true;

	for (int i = 0; looking != NULL && i < claim->nqueues; i++)
	{
		if (strcmp(claim->queues[i], looking->key.queue) == 0)
			look_again = claim->look_again[i];
	}
	park(exchange, claim->queues, claim->nqueues, WAIT_FOR_WORK, deadline);
	return false;
}

bool
request_await_finish(Request *request, const char *queue, TimestampTz deadline)
{
	if (deadline <= GetCurrentTimestamp())
		return false;
	park(exchange_of(request), &queue, 1, WAIT_FOR_FINISH, deadline);
	return true;
}

static Exchange *
first_timer(void)
{
	if (pairingheap_is_empty(timers))
		return NULL;
	return pairingheap_container(Exchange, timer, pairingheap_first(timers));
}

void
parking_expire(TimestampTz now)
{
	Exchange *exchange;

	while ((exchange = first_timer()) != NULL && exchange->wake_at <= now)
	{
		parking_set_timer(exchange, NEVER);
		batch_enqueue(exchange);
	}
}

static void
dismiss_departed(void)
{
	struct epoll_event events[256];
	int count =
		nwatched > 0 ? epoll_wait(hangups, events, lengthof(events), 0) : 0;

	for (int i = 0; i < count; i++)
	{
		exchange_refuse(events[i].data.ptr, 400, ERRCODE_CONNECTION_FAILURE,
						CLIENT_LEFT, NULL);
		exchange_send(events[i].data.ptr);
	}
}

static void
bay_rerun(Bay *bay)
{
	dlist_iter iter;

	dlist_foreach (iter, &bay->spots)
		batch_enqueue(dlist_container(Spot, link, iter.cur)->exchange);
}

/* Those that still have nothing to say keep their places. */
void
parking_rerun_all(void)
{
	HASH_SEQ_STATUS scan;
	Bay *bay;

	hash_seq_init(&scan, bays);
	while ((bay = hash_seq_search(&scan)) != NULL)
		bay_rerun(bay);
}

static void
recheck_all(Bay *bay, TimestampTz now)
{
	waiter_begin_look(bay->waiter);
	waiter_end_look(bay->waiter, NEVER);
	bay->not_before = now + (int64) (bay->count - 1) * FINISH_PAUSE_USECS;
	bay_rerun(bay);
}

/* Finds what has become due.  Call it after resetting the latch. */
void
parking_collect(void)
{
	TimestampTz now = GetCurrentTimestamp();
	static uint32 wakeups_seen;
	uint32 wakeups = waiters_wakeups();
	dlist_mutable_iter iter;

	dismiss_departed();
	parking_expire(now);

	/* There can be a bay for each poll, so scan them only for a reason. */
	if (wakeups == wakeups_seen && next_look > now)
		return;
	wakeups_seen = wakeups;
	next_look = NEVER;
	dlist_foreach_modify (iter, &asleep)
	{
		Bay *bay = dlist_container(Bay, link, iter.cur);
		TimestampTz due = waiter_due(bay->waiter);

		due = Max(due, bay->not_before);
		if (due > now)
			next_look = Min(next_look, due);
		else if (bay->key.what == WAIT_FOR_FINISH)
		{
			recheck_all(bay, now);
			next_look = Min(next_look, waiter_due(bay->waiter));
		}
		else
		{
			dlist_delete(&bay->link);
			dlist_push_tail(&woken, &bay->link);
		}
	}
}

TimestampTz
parking_due(void)
{
	Exchange *exchange = first_timer();

	return exchange ? Min(exchange->wake_at, next_look) : next_look;
}

/* The poll to run next on behalf of its bay, or NULL. */
Exchange *
parking_next_look(void)
{
	if (dlist_is_empty(&woken))
		return NULL;
	return dlist_head_element(Spot, link,
							  &dlist_head_element(Bay, link, &woken)->spots)
		->exchange;
}

void
parking_begin_look(void)
{
	looking = dlist_head_element(Bay, link, &woken);
	look_again = AT_ONCE;
	waiter_begin_look(looking->waiter);
}

/* Unless the poll found nothing, the bay stays awake for the next one. */
void
parking_end_look(Exchange *exchange)
{
	Bay *bay = looking;

	if (exchange->phase == PHASE_BLOCKED)
		look_again = GetCurrentTimestamp() + LOCKED_PAUSE;
	else if (exchange->phase != PHASE_PARKED)
		look_again = AT_ONCE;
	waiter_end_look(bay->waiter, look_again);
	looking = NULL;

	dlist_delete(&bay->link);
	dlist_push_tail(exchange->phase == PHASE_COMMITTING ? &woken : &asleep,
					&bay->link);
	next_look = Min(next_look, waiter_due(bay->waiter));
	bay_close_if_empty(bay);
}
