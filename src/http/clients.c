/*-------------------------------------------------------------------------
 *
 * clients.c
 *	  Clients that are slow, idle, or still sending what has been refused.
 *
 * libmicrohttpd's own timeout restarts at every byte, so a trickle would keep
 * a connection for ever.  These run from the start of a stage instead.  All
 * connections in a stage have the same time, so each list is in order.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <microhttpd.h>
#include <sys/socket.h>

#include "utils/timestamp.h"

#include "http/server.h"
#include "http/settings.h"

#define SURPLUS_TIMEOUT_MS 2000

static dlist_head stages[STAGE_SERVING];

void
client_enter(Connection *connection, Stage stage)
{
	if (connection->stage != STAGE_SERVING)
		dlist_delete(&connection->link);
	connection->stage =
		connection->surplus && stage != STAGE_SERVING ? STAGE_SURPLUS : stage;
	if (stage != STAGE_SERVING)
	{
		connection->since = GetCurrentTimestamp();
		dlist_push_tail(&stages[connection->stage], &connection->link);
	}
}

static Connection *
oldest_in(Stage stage)
{
	return dlist_head_element(Connection, link, &stages[stage]);
}

static TimestampTz
stage_due(Stage stage)
{
	int timeouts[] = {[STAGE_IDLE] = http_idle_timeout,
					  [STAGE_TRANSFER] = http_transfer_timeout,
					  [STAGE_SURPLUS] = SURPLUS_TIMEOUT_MS};

	if (dlist_is_empty(&stages[stage]))
		return NEVER;
	return oldest_in(stage)->since + timeouts[stage] * USECS_PER_MSEC;
}

TimestampTz
clients_due(void)
{
	TimestampTz due = NEVER;

	for (Stage stage = 0; stage < STAGE_SERVING; stage++)
		due = Min(due, stage_due(stage));
	return due;
}

/*
 * Sends the reply while the request is still arriving, which the library
 * cannot do.  It then goes on reading, as closing a socket with unread bytes
 * would reset the connection before the client has seen the reply.  Not for
 * TLS, where the socket is not ours to write.
 */
void
client_cut_off(Exchange *exchange)
{
	Request *request = &exchange->request;
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	appendStringInfo(&text,
					 "HTTP/1.1 %d %s\r\nConnection: close\r\n"
					 "Content-Type: %s\r\nContent-Length: %d\r\n",
					 request->status,
					 MHD_get_reason_phrase_for(request->status),
					 request->content_type, request->reply.len);
	foreach (cell, request->reply_headers)
	{
		Pair *header = lfirst(cell);

		appendStringInfo(&text, "%s: %s\r\n", header->name, header->value);
	}
	appendStringInfo(&text, "\r\n%s", request->reply.data);
	(void) send(exchange->socket, text.data, text.len,
				MSG_DONTWAIT | MSG_NOSIGNAL);
	(void) shutdown(exchange->socket, SHUT_WR);
	pfree(text.data);
	exchange->phase = PHASE_CUT_OFF;
}

static void
expire(Connection *connection)
{
	Exchange *exchange = connection->exchange;

	if (exchange && exchange->phase == PHASE_RECEIVING &&
		!exchange->request.tls)
	{
		exchange_refuse(exchange, MHD_HTTP_REQUEST_TIMEOUT,
						ERRCODE_PROTOCOL_VIOLATION,
						"request did not arrive in time",
						"The limit is errand.http_transfer_timeout.");
		client_cut_off(exchange);
	}

	/* The library sees this as the client leaving, and cleans up. */
	(void) shutdown(connection->socket, SHUT_RDWR);
	client_enter(connection, STAGE_SERVING);
}

void
clients_expire(void)
{
	TimestampTz now = GetCurrentTimestamp();

	for (Stage stage = 0; stage < STAGE_SERVING; stage++)
	{
		while (stage_due(stage) <= now)
			expire(oldest_in(stage));
	}
}
