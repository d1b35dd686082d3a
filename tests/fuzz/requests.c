/*
 * requests.c
 *	  Runs one request through its front end, as an offload worker would.
 *
 * The input is an item of a parcel, with all that follows it added to its body.
 * The request runs on the rows of setup.sql, and is then rolled back.  The
 * reply must be well-formed, and must not blame the server.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "api/dashboard/dashboard.h"
#include "api/rest/api.h"
#include "api/sqs/endpoint.h"
#include "compat.h"
#include "fuzz.h"
#include "http/errors.h"
#include "http/parcels.h"
#include "http/run.h"
#include "util/subxact.h"

/* When the seeds were signed: the start of 2025. */
#define SIGNED_AT (INT64CONST(9132) * USECS_PER_DAY)

static const FrontEnd *const front_ends[] = {
	&sqs_front_end, &dashboard_front_end, &api_front_end, NULL};

static void
check_parcel(const ParcelItem *item)
{
	StringInfo first = makeStringInfo();
	StringInfo again = makeStringInfo();
	ParcelItem taken;
	const char *next;

	parcel_put(first, item);
	next = first->data;
	expect(parcel_take(&next, first->data + first->len, &taken));
	parcel_put(again, &taken);
	expect(same_bytes((Bytes){first->data, first->len},
					  (Bytes){again->data, again->len}));
}

static void
authenticate(void *exchange)
{
	exchange_front_end(exchange)->authenticate(exchange);
}

/*
 * No seed has a true signature, so one that is accepted has got round the
 * check.  A request to SQS then runs all the same.
 */
static void
handle(void *argument)
{
	Exchange *exchange = argument;
	Request *request = &exchange->request;

	if (exchange_front_end(exchange) != &sqs_front_end)
		authenticate(exchange);
	else
	{
		expect(!accepts(authenticate, exchange));
		request->state = pstrdup("us-east-1");
	}
	request->credential_name = "fuzz";
	run_handler(&exchange, 1, GetUserId());
}

static void
check_reply(const Request *request)
{
	const StringInfoData *reply = &request->reply;

	expect(request->status != 500);
	expect(pg_verifymbstr(reply->data, reply->len, true));
	if (strstr(request->content_type, "json") != NULL)
		DirectFunctionCall1(json_in, CStringGetDatum(reply->data));
	if (strcmp(request->content_type, "text/xml") == 0)
		expect(DatumGetBool(DirectFunctionCall1(
			xml_is_well_formed_document, CStringGetTextDatum(reply->data))));
	foreach_ptr (const Pair, header, request->reply_headers)
		expect(strpbrk(header->value, "\r\n") == NULL);
}

static void
run_and_roll_back(void *argument)
{
	Exchange *exchange = argument;
	ErrorData *error = run_guarded(handle, exchange, 0);

	if (error != NULL)
		reply_with_error(&exchange->request, error);
	check_reply(&exchange->request);
	ereport(ERROR, errcode(ERRCODE_TRANSACTION_ROLLBACK), errmsg("done"));
}

void
fuzz_request(Bytes input)
{
	Pair token = {"Authorization", GetConfigOption("fuzz.token", false, false)};
	Pair host = {"Host", "q"};
	Handover handover = {.room = 1024 * 1024};
	const char *next = input.data;
	const char *end = next + input.length;
	Exchange *exchange;
	Request *request;
	ParcelItem item;

	if (!parcel_take(&next, end, &item))
		return;
	check_parcel(&item);

	exchanges_init(front_ends);
	exchange = exchange_create(AllocSetContextCreate(
		CurrentMemoryContext, "fuzz request", ALLOCSET_SMALL_SIZES));
	exchange->handover = &handover;
	request = &exchange->request;
	request->method = exact_copy(bytes_of(item.head[0]));
	request->path = exact_copy(bytes_of(item.head[1]));
	request->query = exact_copy(bytes_of(item.head[2]));
	request->body.data = unconstify(char *, item.body);
	request->body.len = (int) (end - item.body);
	foreach_ptr (Pair, header, item.headers)
		header->value = exact_copy(bytes_of(header->value));
	handover.headers = item.headers;

	/* A signature must cover the host, so the actions of SQS count on one. */
	handover.headers = lappend(
		handover.headers,
		exchange_front_end(exchange) == &sqs_front_end ? &host : &token);

	/* It came so long ago that it will not wait. */
	request->arrived_at = SIGNED_AT;
	exchange->arrived = monotonic_now() - USECS_PER_DAY;

	run_catch_up();
	exchange_set_state(exchange, EXCHANGE_QUEUED);
	exchange_set_state(exchange, EXCHANGE_RUNNING);
	expect(try_in_subxact(run_and_roll_back, exchange)->sqlerrcode ==
		   ERRCODE_TRANSACTION_ROLLBACK);
	exchange_set_state(exchange, EXCHANGE_COMMITTING);
	exchange_destroy(exchange);
}
