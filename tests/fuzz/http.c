/*
 * http.c
 *	  Sends the input to the HTTP server over a connection of its own.
 *
 * Each request that the server would run must be one that a strict reader, such
 * as a proxy, finds in the input too.  None is run: requests.c does that.
 */
#include "postgres.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "api/rest/api.h"
#include "api/sqs/endpoint.h"
#include "fuzz.h"
#include "http/connection.h"
#include "http/exchange.h"

/* The server takes up to this much in one read, and vouches only for that. */
#define ONE_READ 4096

/* Enough to read the longest input, and to close. */
#define QUIET_PASSES 6

/* It is in the data directory. */
static const struct sockaddr_un address = {AF_UNIX, "fuzz.socket"};

static void
admit(Request *request)
{
}

static void
start_server(void)
{
	static FrontEnd open_api;
	static const FrontEnd *const front_ends[] = {&sqs_front_end, &open_api,
												 NULL};
	int fd;

	if (open_api.identify != NULL)
		return;
	open_api = api_front_end;
	open_api.identify = admit;
	exchanges_init(front_ends);
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
	expect(bind(fd, (const struct sockaddr *) &address, sizeof(address)) == 0);
	expect(listen(fd, 1) == 0);
	expect(!connections_start(&(Listener){.max_connections = 8}, fd, &fd));
}

/* Returns the next line with its end, and no data if there is none. */
static Bytes
take_line(Bytes *rest)
{
	const char *end = memchr(rest->data, '\n', rest->length);
	Bytes line = {rest->data, end != NULL ? (int) (end + 1 - rest->data) : 0};

	*rest = (Bytes){rest->data + line.length, rest->length - line.length};
	return line;
}

static bool
is_empty(Bytes line)
{
	return same_bytes(line, bytes_of("\n")) ||
		   same_bytes(line, bytes_of("\r\n"));
}

static bool
has(Bytes line, const char *text)
{
	return memmem(line.data, line.length, text, strlen(text)) != NULL;
}

/*
 * Steps past this request, and any before it that the server answered by
 * itself.  At a chunked body it gives up, and leaves no data.
 */
static void
find_request(Bytes *rest, const Request *request)
{
	/* A head with no fields has no credentials, and nothing may follow it. */
	if (request_headers(request) == NIL)
	{
		expect(rest->length > 0);
		rest->length = 0;
		return;
	}
	for (;;)
	{
		Bytes first;
		Bytes line;
		Bytes body = {0};

		/* The library also skips a line here that begins with a zero. */
		do
			first = take_line(rest);
		while (is_empty(first) || (first.length > 0 && first.data[0] == 0));
		while (!is_empty(line = take_line(rest)))
		{
			expect(line.length > 0);
			if (pg_strncasecmp(line.data, "Content-Length:", 15) == 0)
				body.length = (int) strtol(line.data + 15, NULL, 10);
			if (pg_strncasecmp(line.data, "Transfer-Encoding:", 18) == 0)
			{
				rest->data = NULL;
				return;
			}
		}
		expect(body.length >= 0 && body.length <= rest->length);
		body.data = rest->data;
		*rest = (Bytes){rest->data + body.length, rest->length - body.length};
		if (strncmp(first.data, request->method, strlen(request->method)) ==
				0 &&
			has(first, request->path) && has(first, request->query) &&
			same_bytes(body, (Bytes){request->body.data, request->body.len}))
			return;
	}
}

/* Answers the requests that are whole.  Returns whether there were any. */
static bool
answer(Bytes *rest)
{
	bool any = false;
	Exchange *exchange;

	for (; (exchange = exchanges_first(EXCHANGE_QUEUED)) != NULL; any = true)
	{
		if (exchange->parcel == NULL && rest->data != NULL)
			find_request(rest, &exchange->request);
		(void) exchange_front_end(exchange);
		(void) request_via(&exchange->request);
		(void) request_traceparent(&exchange->request);
		appendStringInfoString(
			reply_begin(&exchange->request, 200, "text/plain"), "ok");
		exchange_send(exchange);
	}
	return any;
}

void
fuzz_http(Bytes input)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
	Bytes rest = input.length <= ONE_READ ? input : (Bytes){0};
	char replies[4096];

	start_server();
	expect(!connect(fd, (const struct sockaddr *) &address, sizeof(address)));
	expect(write(fd, input.data, input.length) == input.length);
	for (int quiet = 0; quiet < QUIET_PASSES; quiet++)
	{
		connections_read_more();
		if (answer(&rest) || read(fd, replies, sizeof(replies)) > 0)
			quiet = 0;
	}

	close(fd);
	for (int pass = 0; pass < QUIET_PASSES; pass++)
		connections_read_more();
	for (ExchangeState state = 0; state < NUM_EXCHANGE_STATES; state++)
		expect(exchanges_count(state) == 0);
}
