/*-------------------------------------------------------------------------
 *
 * connection.c
 *	  Reading requests and writing replies, with libmicrohttpd.
 *
 * No error may unwind through the library, so its callbacks touch no table
 * and catch a lack of memory.
 *
 * A request that waits for the next batch is not suspended: the library
 * offers it again on its next pass.  That matters because each pass that
 * resumes anything walks every suspended connection.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <microhttpd.h>
#include <unistd.h>

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "http/server.h"
#include "http/settings.h"

/*
 * The library's buffer is most of what a parked poll costs.  It must hold the
 * request's head, a record for each field of it, and then the reply's head.
 */
#define CONNECTION_MEMORY ((size_t) 12 * 1024)
#define MAX_HEAD_SIZE 8192
#define MAX_HEAD_RECORDS 10752
#define FIELD_RECORD_SIZE 64

#define MAX_PASSES 32 /* of the library between two batches */

static struct MHD_Daemon *server;
static bool tls;
static int max_connections;
static int nconnections; /* not counting the surplus */
static bool progress;	 /* another pass is likely to find more to do */
static bool stopping;
static char library_message[128];

static void
on_panic(void *unused, const char *file, unsigned int line, const char *reason)
{
	/* The default is abort(), which would restart the whole cluster. */
	ereport(FATAL, (errcode(ERRCODE_INTERNAL_ERROR),
					errmsg("libmicrohttpd failed: %s",
						   reason ? reason : "no reason given")));
}

/* Clients can cause most messages, so only a failed start reports one. */
pg_attribute_printf(2, 0) static void on_log(void *unused, const char *format,
											 va_list arguments)
{
	if (server == NULL && library_message[0] == '\0')
		vsnprintf(library_message, sizeof(library_message), format, arguments);
}

static void
exchange_end(Connection *connection)
{
	Exchange *exchange = connection->exchange;

	if (exchange == NULL)
		return;
	batch_forget(exchange);
	buffered_bytes -= exchange->charged;
	MemoryContextDelete(exchange->request.context);
	connection->exchange = NULL;
}

static void
on_connection(void *unused, struct MHD_Connection *handle, void **state,
			  enum MHD_ConnectionNotificationCode event)
{
	Connection *connection = *state;

	progress = true;
	if (event == MHD_CONNECTION_NOTIFY_STARTED)
	{
		*state = connection =
			MemoryContextAllocExtended(TopMemoryContext, sizeof(Connection),
									   MCXT_ALLOC_NO_OOM | MCXT_ALLOC_ZERO);
		if (connection == NULL)
			return;
		connection->socket =
			MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)
				->connect_fd;
		connection->surplus = nconnections >= max_connections;
		nconnections += !connection->surplus;
		connection->stage = STAGE_SERVING;
		client_enter(connection, STAGE_IDLE);
	}
	else if (connection != NULL)
	{
		exchange_end(connection);
		client_enter(connection, STAGE_SERVING);
		nconnections -= !connection->surplus;
		pfree(connection);
		*state = NULL;
	}
}

static void
exchange_begin(Connection *connection, struct MHD_Connection *handle,
			   const char *target, MemoryContext context)
{
	Exchange *exchange = MemoryContextAllocZero(context, sizeof(Exchange));
	Request *request = &exchange->request;
	char *path = MemoryContextStrdup(context, target);
	char *query = strchrnul(path, '?');

	if (*query != '\0')
		*query++ = '\0';
	if (path[0] != '/' && strstr(path, "://") != NULL) /* as sent to a proxy */
		path = strchrnul(strstr(path, "://") + 3, '/');
	request->method = "";
	request->path = path;
	request->query = query;
	request->tls = tls;
	request->context = context;

	/* initStringInfo() would take a kilobyte. */
	request->body.maxlen = 64;
	request->body.data = MemoryContextAllocZero(context, request->body.maxlen);

	exchange->handle = handle;
	exchange->connection = connection;
	exchange->socket = connection->socket;
	exchange->blocked_since = NO_TIME;
	exchange->wake_at = NEVER;
	connection->exchange = exchange;
	client_enter(connection, STAGE_TRANSFER);
}

/* The only callback that sees the target before the library decodes it. */
static void *
on_target(void *unused, const char *target, struct MHD_Connection *handle)
{
	Connection *connection =
		MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
			->socket_context;
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext volatile context = NULL;

	if (connection == NULL)
		return NULL;
	exchange_end(connection);
	PG_TRY();
	{
		context = AllocSetContextCreate(TopMemoryContext, "errand http request",
										ALLOCSET_SMALL_SIZES);
		exchange_begin(connection, handle, target ? target : "", context);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		FlushErrorState();
		if (context != NULL)
			MemoryContextDelete(context);
	}
	PG_END_TRY();
	return connection;
}

/* Decoding is the front end's job, as is refusing a bad escape. */
static size_t
on_unescape(void *unused, struct MHD_Connection *handle, char *text)
{
	return strlen(text);
}

static void
on_completed(void *unused, struct MHD_Connection *handle, void **state,
			 enum MHD_RequestTerminationCode why)
{
	Connection *connection = *state;

	if (connection == NULL)
		return;
	exchange_end(connection);
	client_enter(connection, STAGE_IDLE);
	*state = NULL;
	progress = true;
}

static bool
queue_reply(Exchange *exchange)
{
	Request *request = &exchange->request;
	struct MHD_Response *response = MHD_create_response_from_buffer(
		request->reply.len, request->reply.data, MHD_RESPMEM_PERSISTENT);
	ListCell *cell;
	bool queued;

	if (response == NULL)
		return false;
	MHD_add_response_header(response, "Content-Type", request->content_type);
	foreach (cell, request->reply_headers)
	{
		Pair *header = lfirst(cell);

		MHD_add_response_header(response, header->name, header->value);
	}
	if (stopping || exchange->connection->surplus)
		MHD_add_response_header(response, "Connection", "close");
	queued = MHD_queue_response(exchange->handle, request->status, response) ==
			 MHD_YES;
	MHD_destroy_response(response);
	progress = true;
	return queued;
}

void
exchange_resume(Exchange *exchange)
{
	if (exchange->suspended)
		MHD_resume_connection(exchange->handle);
	exchange->suspended = false;
	progress = true;
}

/* Lets the reply go, on the library's next pass. */
void
exchange_send(Exchange *exchange)
{
	batch_forget(exchange);
	exchange->phase = PHASE_REPLYING;
	client_enter(exchange->connection, STAGE_TRANSFER);
	exchange_resume(exchange);
}

static void
refuse(Exchange *exchange, int status, int sqlstate, const char *message,
	   const char *hint)
{
	StringInfo body = &exchange->request.body;

	resetStringInfo(body);
	body->maxlen = 1;
	pfree(body->data);
	body->data = MemoryContextAllocZero(exchange->request.context, 1);
	exchange_refuse(exchange, status, sqlstate, message, hint);
	exchange->phase = PHASE_REPLYING;
}

/* Refuses a body that would reach this size, if it is too large. */
static bool
check_body_size(Exchange *exchange, uint64 size)
{
	if (size > (uint64) http_max_body_size * 1024)
		refuse(
			exchange, 413, ERRCODE_PROGRAM_LIMIT_EXCEEDED,
			psprintf("request body is larger than %d kB", http_max_body_size),
			"The limit is errand.http_max_body_size.");
	else if (size > SMALL_MESSAGE &&
			 buffers_full((int64) size - exchange->charged))
		refuse(exchange, 503, ERRCODE_OUT_OF_MEMORY,
			   "server has no room for the request body",
			   "Try again shortly.  The limit is errand.http_max_buffered.");
	return exchange->phase == PHASE_RECEIVING;
}

typedef struct Head
{
	size_t records; /* what its fields take of the library's buffer */
	int framings;	/* headers that say where the body ends */
	bool unknown_coding;
	uint64 length;
} Head;

static enum MHD_Result
survey_field(void *state, enum MHD_ValueKind kind, const char *name,
			 const char *value)
{
	Head *head = state;

	head->records += FIELD_RECORD_SIZE;
	if (kind != MHD_HEADER_KIND || value == NULL)
		return MHD_YES;
	if (pg_strcasecmp(name, "Content-Length") == 0)
	{
		head->framings++;
		head->length = strtou64(value, NULL, 10);
	}
	else if (pg_strcasecmp(name, "Transfer-Encoding") == 0)
	{
		head->framings++;
		head->unknown_coding |= pg_strcasecmp(value, "chunked") != 0;
	}
	else if (pg_strcasecmp(name, "Cookie") == 0)
		head->records += strlen(value);
	return MHD_YES;
}

static bool
receive_head(Exchange *exchange)
{
	size_t size = MHD_get_connection_info(
					  exchange->handle, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)
					  ->header_size;
	Head head = {0};

	MHD_get_connection_values(exchange->handle,
							  MHD_HEADER_KIND | MHD_COOKIE_KIND |
								  MHD_GET_ARGUMENT_KIND,
							  survey_field, &head);
	if (exchange->connection->surplus)
		refuse(
			exchange, 503, ERRCODE_TOO_MANY_CONNECTIONS,
			psprintf("server already has %d connections", max_connections),
			"The limits are errand.http_max_connections and the system's on open files.");
	else if (size > MAX_HEAD_SIZE || size + head.records > MAX_HEAD_RECORDS)
		refuse(exchange, 431, ERRCODE_PROGRAM_LIMIT_EXCEEDED,
			   "request has too many headers, or too long ones",
			   "The request line and the headers may take 8 kB.");
	else if (head.framings > 1 || head.unknown_coding)
		refuse(
			exchange, 400, ERRCODE_PROTOCOL_VIOLATION,
			"request does not say clearly where its body ends",
			"Send either one Content-Length or \"Transfer-Encoding: chunked\".");
	else if (check_body_size(exchange, head.length))
		return true;

	/* The library closes the connection after a reply as early as this. */
	if (tls || head.framings == 0 ||
		request_header(&exchange->request, "Expect"))
		return queue_reply(exchange);
	client_cut_off(exchange);
	return true;
}

static void
receive_body(Exchange *exchange, const char *data, size_t size)
{
	StringInfo body = &exchange->request.body;

	if (exchange->phase != PHASE_RECEIVING)
		return;
	if (check_body_size(exchange, body->len + size))
	{
		appendBinaryStringInfo(body, data, (int) size);
		exchange_recharge(exchange);
	}
	else if (!tls)
		client_cut_off(exchange);
}

/* The request is whole.  Called on each pass until it has a reply. */
static bool
await_reply(Exchange *exchange)
{
	if (exchange->phase == PHASE_CUT_OFF)
		return false;
	if (exchange->phase == PHASE_RECEIVING)
	{
		exchange->request.arrived_at = GetCurrentTimestamp();
		client_enter(exchange->connection, STAGE_SERVING);
		batch_enqueue(exchange);
		progress = true;
	}
	if (stopping && exchange->phase != PHASE_REPLYING)
	{
		exchange_refuse(exchange, 503, ERRCODE_ADMIN_SHUTDOWN,
						"server is stopping",
						"The request had no effect.  Send it again.");
		exchange_send(exchange);
	}
	if (exchange->phase == PHASE_REPLYING)
		return queue_reply(exchange);
	if (exchange->phase != PHASE_QUEUED && !exchange->suspended)
	{
		MHD_suspend_connection(exchange->handle);
		exchange->suspended = true;
	}
	return true;
}

static enum MHD_Result
on_request(void *unused, struct MHD_Connection *handle, const char *path,
		   const char *method, const char *version, const char *data,
		   size_t *size, void **state)
{
	Connection *connection = *state;
	MemoryContext caller = CurrentMemoryContext;
	volatile bool keep = true;

	if (connection == NULL || connection->exchange == NULL)
		return MHD_NO;
	PG_TRY();
	{
		Exchange *exchange = connection->exchange;

		if (exchange->request.method[0] == '\0')
		{
			exchange->request.method = method[0] ? method : "?";
			keep = receive_head(exchange);
		}
		else if (*size > 0)
		{
			receive_body(exchange, data, *size);
			*size = 0;
			progress = true;
		}
		else
			keep = await_reply(exchange);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		FlushErrorState();
		keep = false;
	}
	PG_END_TRY();
	return keep ? MHD_YES : MHD_NO;
}

char *
connections_start(const Endpoint *endpoint, int listener, int *poll_fd)
{
	struct MHD_OptionItem tls_options[] = {
		{MHD_OPTION_HTTPS_MEM_CERT, 0, endpoint->certificate},
		{MHD_OPTION_HTTPS_MEM_KEY, 0, endpoint->key},
		{MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
		{MHD_OPTION_END, 0, NULL}};

	tls = endpoint->certificate != NULL;
	max_connections = endpoint->max_connections;
	library_message[0] = '\0';
	MHD_set_panic_func(on_panic, NULL);
	server = MHD_start_daemon(
		MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_ERROR_LOG |
			(tls ? MHD_USE_TLS : 0),
		0, NULL, NULL, on_request, NULL, MHD_OPTION_EXTERNAL_LOGGER, on_log,
		NULL, MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_LIMIT,
		(unsigned int) max_connections + SPARE_CONNECTIONS,
		MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY,
		MHD_OPTION_NOTIFY_CONNECTION, on_connection, NULL,
		MHD_OPTION_UNESCAPE_CALLBACK, on_unescape, NULL,
		MHD_OPTION_URI_LOG_CALLBACK, on_target, NULL,
		MHD_OPTION_NOTIFY_COMPLETED, on_completed, NULL, MHD_OPTION_ARRAY,
		tls ? tls_options : &tls_options[lengthof(tls_options) - 1],
		MHD_OPTION_END);
	if (server == NULL)
	{
		/* Whether the library has closed it depends on where it failed. */
		if (fcntl(listener, F_GETFD) != -1)
			close(listener);
		library_message[strcspn(library_message, "\n")] = '\0';
		return psprintf("could not start %s: %s",
						tls ? "TLS with this certificate and key"
							: "libmicrohttpd",
						library_message);
	}
	*poll_fd = MHD_get_daemon_info(server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
	return NULL;
}

/*
 * Sends the replies that are ready, which takes two passes, and reads until
 * the requests stop coming or fill a batch.
 */
void
connections_serve(void)
{
	for (int pass = 1; pass <= MAX_PASSES; pass++)
	{
		progress = false;
		MHD_run(server);
		if (!progress || (pass >= 2 && batch_is_full()))
			break;
	}
	clients_expire();
}

TimestampTz
connections_due(void)
{
	MHD_UNSIGNED_LONG_LONG timeout;

	/* It has no timers, so any timeout means that it has work left. */
	if (progress || MHD_get_timeout(server, &timeout) == MHD_YES)
		return AT_ONCE;
	return clients_due();
}

/* Before exiting: answers 503 to every waiting client that can take it now. */
void
connections_refuse_all(void)
{
	stopping = true;
	batch_wake_all();
	for (int pass = 0; pass < 3; pass++)
		MHD_run(server);
}
