/*-------------------------------------------------------------------------
 *
 * forward.c
 *	  Passing a request on to other shards.
 *
 * A forwarded request holds no transaction and no backend, only its sockets.
 *
 * When the client of a poll leaves, closing the sending half of our connection
 * tells the other shard so.  That may have leased it jobs meanwhile, so we
 * still read its reply, and give those back: see give_back.c.
 *
 * Small requests that one cycle relays to one shard share a parcel: see
 * parcel_sender.c.  A poll goes alone, since it needs a connection to hang up.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "compat.h"
#include "http/buffers.h"
#include "http/errors.h"
#include "http/forward.h"
#include "http/give_back.h"
#include "http/hangups.h"
#include "http/lookouts.h"
#include "http/onward.h"
#include "http/parcel_sender.h"
#include "http/parking.h"
#include "util/secret.h"

#define MAX_HOLD_PAUSE (200 * USECS_PER_MSEC)

/* What one run has asked of other shards.  It lives in "context". */
typedef struct Forwarding
{
	MemoryContext context;
	Exchange *exchange;
	List *legs;	   /* of AskedLeg */
	List *answers; /* theirs */
	int unfinished;
	bool is_relay;
	bool watches_client;

	Consignment consignment; /* for a relay that may share a parcel */

	/* For a request that needs its client, which asks only one shard. */
	const char *url;
	bool client_has_left;
	List *unreturned; /* for give_back_next() */
} Forwarding;

typedef struct AskedLeg
{
	Leg leg; /* its owner is the Forwarding */
	Answer answer;
} AskedLeg;

static bool in_use;

static void accept_leg(Leg *leg);
static void accept_item(Leg *leg, const ParcelItem *item);
static void refuse_for_want_of_socket(Leg *leg);
static void note_departure(Exchange *exchange);

static char *
next_via(const Exchange *exchange, const Layout *layout,
		 const Question *question)
{
	Via via = request_via(&exchange->request);
	StringInfoData text;

	if (via.version != layout->version || question->alone)
		via.again = false;
	if (via.version != layout->version || question->again)
		via.visited = NULL;
	initStringInfo(&text);
	appendStringInfo(&text, INT64_FORMAT " " INT64_FORMAT " %d %d",
					 layout->version,
					 monotonic_now() - exchange->arrived + via.waited,
					 via.again || question->again, question->alone);
	if (layout->self != NULL)
		via.visited = bms_add_member(via.visited, layout->self->node);
	for (int node = -1; (node = bms_next_member(via.visited, node)) >= 0;)
		appendStringInfo(&text, " %d", node);
	return text.data;
}

static void
stop_watching(Forwarding *forwarding)
{
	if (forwarding->watches_client)
		hangup_ignore(forwarding->exchange);
	forwarding->watches_client = false;
}

static void
end_legs(Forwarding *forwarding)
{
	consignment_withdraw(&forwarding->consignment);
	foreach_ptr (AskedLeg, asked, forwarding->legs)
		leg_end(&asked->leg);
	forwarding->legs = NIL;
	stop_watching(forwarding);
}

static void
discard(Forwarding **forwarding)
{
	if (*forwarding == NULL)
		return;
	end_legs(*forwarding);
	MemoryContextDelete((*forwarding)->context);
	*forwarding = NULL;
}

void
forward_leave(Exchange *exchange)
{
	discard(&exchange->forwarding);
}

/* Puts the exchange in EXCHANGE_FORWARDED, unless this run already has. */
static Forwarding *
begin_forwarding(Exchange *exchange)
{
	MemoryContext context;

	if (exchange->forwarding != NULL)
		return exchange->forwarding;
	if (!in_use)
	{
		in_use = true;
		hangups_share_descriptor(peers_init());
	}
	parking_leave(exchange);
	buffers_require_connection(exchange);
	context = AllocSetContextCreate(
		exchange->request.context, "errand http forward", ALLOCSET_SMALL_SIZES);
	exchange->forwarding = MemoryContextAllocZero(context, sizeof(Forwarding));
	exchange->forwarding->context = context;
	exchange->forwarding->exchange = exchange;
	exchange_set_state(exchange, EXCHANGE_FORWARDED);
	buffers_charge(exchange);
	return exchange->forwarding;
}

static void
add_leg(Forwarding *forwarding, const Shard *shard)
{
	MemoryContext caller = MemoryContextSwitchTo(forwarding->context);
	AskedLeg *asked = palloc0(sizeof(AskedLeg));

	asked->leg.owner = forwarding;
	asked->leg.accept = accept_leg;
	asked->answer.shard = pstrdup(shard->name);
	forwarding->legs = lappend(forwarding->legs, asked);
	forwarding->answers = lappend(forwarding->answers, &asked->answer);
	forwarding->unfinished++;
	MemoryContextSwitchTo(caller);
}

/* The members of a parcel share a socket, and none of them is a poll. */
static void
watch_client(Forwarding *forwarding)
{
	Exchange *exchange = forwarding->exchange;

	if (forwarding->watches_client || exchange->parcel != NULL)
		return;
	hangup_watch(exchange, note_departure);
	forwarding->watches_client = true;
}

/* Adds a leg, which has yet to start, as the last. */
static Forwarding *
begin_asking(Exchange *exchange, const Shard *shard, const Question *question)
{
	Forwarding *forwarding = begin_forwarding(exchange);

	if (question->needs_client)
		watch_client(forwarding);
	if (shard->url != NULL)
		forwarding->url = MemoryContextStrdup(forwarding->context, shard->url);
	add_leg(forwarding, shard);
	return forwarding;
}

void
request_ask(Request *request, const Layout *layout, const Shard *shard,
			const Question *question)
{
	Exchange *exchange = exchange_of(request);
	const char *body = question->body;
	Forwarding *forwarding;
	ParcelItem onward;

	/* An offload worker only notes the state: the HTTP worker forwards. */
	if (exchange->handover != NULL)
	{
		if (exchange->state == EXCHANGE_RUNNING)
			exchange_set_state(exchange, EXCHANGE_FORWARDED);
		return;
	}

	forwarding = begin_asking(exchange, shard, question);
	if (body != NULL)
		body = MemoryContextStrdup(forwarding->context, body);
	onward = onward_request(request, body);
	if (question->alone)
		onward_add_header(&onward, SECRET_HEADER, layout->secret);
	if (question->path == NULL)
		onward_add_header(&onward, VIA_HEADER,
						  next_via(exchange, layout, question));
	else
	{
		onward.head[0] = "POST";
		onward.head[1] = question->path;
		onward.head[2] = "";
	}
	onward_start(llast(forwarding->legs), shard->url, &onward);
}

bool
request_is_from_shard(const Request *request, const Layout *layout)
{
	const char *given = request_header(request, SECRET_HEADER);
	size_t length = strlen(layout->secret);

	return given != NULL && length > 0 && strlen(given) == length &&
		   secret_equal(given, layout->secret, length);
}

/* Leaves a relay for parcels_send(). */
static void
defer_relay(Exchange *exchange, const Layout *layout, const Shard *shard,
			const Question *question)
{
	Forwarding *forwarding = begin_asking(exchange, shard, question);
	const char *via = next_via(exchange, layout, question);
	MemoryContext caller = MemoryContextSwitchTo(forwarding->context);

	forwarding->consignment =
		(Consignment){.item = onward_request(&exchange->request, NULL),
					  .url = forwarding->url,
					  .leg = linitial(forwarding->legs),
					  .accept = accept_item,
					  .refuse = refuse_for_want_of_socket};
	onward_add_header(&forwarding->consignment.item, VIA_HEADER, via);
	MemoryContextSwitchTo(caller);
	consignment_add(&forwarding->consignment);
}

void
request_relay(Request *request, const Layout *layout, const Shard *shard,
			  const Question *question)
{
	Exchange *exchange = exchange_of(request);

	if (exchange->handover == NULL && shard->url != NULL &&
		question->body == NULL && request->body.len < SMALL_MESSAGE / 2 &&
		(!question->needs_client || request->never_parks))
		defer_relay(exchange, layout, shard, question);
	else
		request_ask(request, layout, shard, question);
	if (exchange->forwarding != NULL)
		exchange->forwarding->is_relay = true;
}

void
request_await_work(Request *request, const Shard *shard, const char *body,
				   int64 most)
{
	Exchange *exchange = exchange_of(request);
	Forwarding *forwarding = begin_forwarding(exchange);

	/* It follows a round of answers, so it is not in an offload worker. */
	Assert(exchange->handover == NULL);
	watch_client(forwarding);
	if (shard->url != NULL)
		lookout_join(exchange, shard->url, body, forwarding->context);
	exchange_set_timer(exchange, monotonic_now() + most);
}

/* The pause grows with the time that the request has been held. */
bool
request_hold(Request *request, int64 most)
{
	Exchange *exchange = exchange_of(request);
	MonoTime now = monotonic_now();

	if (exchange->handover != NULL)
	{
		exchange_set_state(exchange, EXCHANGE_FORWARDED);
		return true;
	}
	exchange->held_since = Min(exchange->held_since, now);
	if (now - exchange->held_since >= most)
		return false;
	parking_leave(exchange);
	exchange_set_timer(
		exchange, now + 5 * USECS_PER_MSEC +
					  Min((now - exchange->held_since) / 4, MAX_HOLD_PAUSE));
	exchange_set_state(exchange, EXCHANGE_PAUSED);
	return true;
}

/* The outcome is in the message, since SQS shows no hint. */
void
reply_unanswered(Request *request, const Answer *answer)
{
	reply_refusal(
		request, 503,
		answer->may_have_arrived
			? ERRCODE_TRANSACTION_RESOLUTION_UNKNOWN
			: ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION,
		psprintf(
			answer->may_have_arrived
				? "shard \"%s\" did not answer, and the request may have taken effect"
				: "shard \"%s\" is out of reach, and did not get the request",
			answer->shard),
		psprintf("%s.", answer->problem));
}

const Answer *
best_failure(List *answers)
{
	const Answer *best = linitial(answers);

	foreach_ptr (const Answer, answer, answers)
	{
		if (answer->status == 0 && answer->may_have_arrived)
			return answer;
		if (best->status == 0)
			best = answer;
	}
	return best;
}

static void
copy_reply(Request *request, Transfer *transfer)
{
	const char *type = transfer_reply_header(transfer, "Content-Type");
	StringInfo body =
		reply_begin(request, transfer->status,
					MemoryContextStrdup(request->context,
										type != NULL ? type : "text/plain"));

	if (transfer->reply_length > 0)
		appendBinaryStringInfo(body, transfer->reply,
							   (int) transfer->reply_length);
	for (struct curl_header *header = NULL;
		 (header = transfer_next_header(transfer, header)) != NULL;)
	{
		if (!is_hop_header(header->name) &&
			pg_strcasecmp(header->name, "Content-Type") != 0 &&
			pg_strcasecmp(header->name, "Content-Length") != 0)
			reply_header(request, header->name, header->value);
	}
}

/* Takes a leg's outcome.  After the last, the exchange moves on. */
static void
accept_outcome(AskedLeg *asked)
{
	Forwarding *forwarding = asked->leg.owner;
	Exchange *exchange = forwarding->exchange;
	Request *request = &exchange->request;
	Transfer *transfer = &asked->leg.transfer;
	Answer *answer = &asked->answer;
	MemoryContext caller = MemoryContextSwitchTo(forwarding->context);

	if (transfer->outcome != TRANSFER_ANSWERED || transfer->reply_cut)
	{
		answer->may_have_arrived = transfer->connected;
		answer->problem = transfer->reply_cut
							  ? "Its reply exceeds errand.http_max_buffered"
							  : pstrdup(transfer->error);
		if (forwarding->is_relay)
			reply_unanswered(request, answer);
	}
	else if (forwarding->is_relay)
		copy_reply(request, transfer);
	else
	{
		answer->status = transfer->status;
		initStringInfo(&answer->body);
		if (transfer->reply_length > 0)
			appendBinaryStringInfo(&answer->body, transfer->reply,
								   (int) transfer->reply_length);
	}
	MemoryContextSwitchTo(caller);
	leg_end(&asked->leg);
	if (--forwarding->unfinished > 0)
		return;

	if (forwarding->is_relay)
	{
		forward_leave(exchange);
		exchange_send(exchange);
		return;
	}

	/* An offload worker would not have the answers. */
	end_legs(forwarding);
	discard(&exchange->answered);
	exchange->answered = forwarding;
	exchange->forwarding = NULL;
	request->answers = forwarding->answers;
	exchange->mode = RUN_TO_END;
	exchange_set_state(exchange, EXCHANGE_QUEUED);
}

static void
answer_departed(Exchange *exchange)
{
	forward_leave(exchange);
	reply_client_left(&exchange->request);
	exchange_send(exchange);
}

/* Takes a reply, or a status of 0, for a client that has left. */
static void
accept_unwanted(Forwarding *forwarding, int status, const char *reply,
				size_t length)
{
	Leg *leg = linitial(forwarding->legs);
	MemoryContext caller = MemoryContextSwitchTo(forwarding->context);
	bool goes_on;

	if (status == 200 && forwarding->unreturned == NIL)
		forwarding->unreturned = give_back_lists(reply, length);
	leg_end(leg);
	goes_on = status == 200 && give_back_next(leg, forwarding->url,
											  &forwarding->exchange->request,
											  &forwarding->unreturned);
	MemoryContextSwitchTo(caller);
	if (!goes_on)
		answer_departed(forwarding->exchange);
}

static void
accept_leg(Leg *leg)
{
	Forwarding *forwarding = leg->owner;
	const Transfer *transfer = &leg->transfer;

	if (!forwarding->client_has_left)
		accept_outcome((AskedLeg *) leg);
	else
		accept_unwanted(
			forwarding,
			transfer->outcome == TRANSFER_ANSWERED ? transfer->status : 0,
			transfer->reply, transfer->reply_length);
}

static void
accept_item(Leg *leg, const ParcelItem *item)
{
	Forwarding *forwarding = leg->owner;
	Exchange *exchange = forwarding->exchange;
	Request *request = &exchange->request;
	int status = (int) strtol(item->head[1], NULL, 10);

	if (forwarding->client_has_left)
	{
		accept_unwanted(forwarding, status, item->body, item->length);
		return;
	}
	appendBinaryStringInfo(
		reply_begin(request, status,
					MemoryContextStrdup(request->context, item->head[2])),
		item->body, (int) item->length);
	foreach_ptr (const Pair, header, item->headers)
		reply_header(request, header->name, header->value);
	forward_leave(exchange);
	exchange_send(exchange);
}

static void
refuse_for_want_of_socket(Leg *leg)
{
	Exchange *exchange = ((Forwarding *) leg->owner)->exchange;

	forward_leave(exchange);
	reply_refusal(&exchange->request, 503, ERRCODE_TOO_MANY_CONNECTIONS,
				  NO_SOCKET, NO_SOCKET_HINT);
	exchange_send(exchange);
}

static void
note_departure(Exchange *exchange)
{
	Forwarding *forwarding = exchange->forwarding;

	stop_watching(forwarding);
	forwarding->client_has_left = true;

	/* A parcel's other members still need its connection. */
	if (forwarding->consignment.parcel != NULL)
		return;
	if (forwarding->legs == NIL ||
		!transfer_hang_up(&((Leg *) linitial(forwarding->legs))->transfer))
		answer_departed(exchange);
}

/* Departures come first, so that a claim whose client has left is not sent. */
void
forward_advance(void)
{
	Leg *leg;

	if (!in_use)
		return;
	if (exchanges_count(EXCHANGE_FORWARDED) > 0)
		hangups_notice();
	parcels_send();
	lookouts_ask();
	peers_run();
	parcels_read_replies();
	while ((leg = peers_finished_leg()) != NULL)
		leg->accept(leg);
}

MonoTime
forward_next_due(void)
{
	return in_use ? Min(peers_next_due(), lookouts_next_due()) : NEVER;
}

void
forward_stop(void)
{
	Exchange *exchange;

	while ((exchange = exchanges_first(EXCHANGE_FORWARDED)) != NULL)
	{
		forward_leave(exchange);
		reply_refusal(
			&exchange->request, 503, ERRCODE_TRANSACTION_RESOLUTION_UNKNOWN,
			"server is stopping, and the request may have taken effect on another shard",
			NULL);
		exchange_send(exchange);
	}
}
