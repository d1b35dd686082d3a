/*
 * server.h
 *	  What the parts of the HTTP server share, and front ends do not see.
 */
#ifndef ERRAND_SERVER_H
#define ERRAND_SERVER_H

#include "lib/ilist.h"
#include "lib/pairingheap.h"

#include "http/request.h"
#include "workers/roster.h"

/* A body or reply this small is accepted even when the buffers are full. */
#define SMALL_MESSAGE 4096

/* What a parked poll may cost for each of its queues: a spot, bay and waiter.
 */
#define SPOT_BYTES ((int64) 512)

typedef enum Phase
{
	PHASE_RECEIVING,
	PHASE_QUEUED, /* in line for a batch */
	PHASE_RUNNING,
	PHASE_PARKED,	  /* until there is work, or wake_at */
	PHASE_BLOCKED,	  /* by a lock, until wake_at */
	PHASE_COMMITTING, /* its reply waits for the batch's commit */
	PHASE_REPLYING,
	PHASE_CUT_OFF /* answered early; the rest of its body is thrown away */
} Phase;

/* A request and its reply.  It lives in request.context. */
typedef struct Exchange
{
	Request request;
	Phase phase;
	const FrontEnd *front_end;

	/* connection.c */
	struct MHD_Connection *handle;
	struct Connection *connection;
	int socket;
	bool suspended;
	int64 charged; /* its part of buffered_bytes */

	/* batch.c */
	struct Line *line; /* that "link" is in, or NULL */
	dlist_node link;
	TimestampTz blocked_since; /* or NO_TIME */

	/* parking.c */
	struct Spot *spots;
	int nspots;
	bool watched;		 /* for the client leaving */
	TimestampTz wake_at; /* NEVER unless "timer" is in the heap */
	pairingheap_node timer;
} Exchange;

static inline Exchange *
exchange_of(const Request *request)
{
	return (Exchange *) request;
}

/* listener.c */
typedef struct Endpoint
{
	char *address;
	char *certificate; /* the files' contents, or NULL without TLS */
	char *key;
	int max_connections;
} Endpoint;

extern char *endpoint_read(Endpoint *endpoint); /* why it cannot, or NULL */
extern bool endpoint_equal(const Endpoint *a, const Endpoint *b);
extern char *endpoint_listen(const Endpoint *endpoint, int *listener);
extern char *endpoint_describe(const Endpoint *endpoint);

/* connection.c.  SPARE_CONNECTIONS are accepted only to be told 503. */
#define SPARE_CONNECTIONS 128

extern char *connections_start(const Endpoint *endpoint, int listener,
							   int *poll_fd);
extern void connections_serve(void);
extern TimestampTz connections_due(void);
extern void connections_refuse_all(void);
extern void exchange_resume(Exchange *exchange);
extern void exchange_send(Exchange *exchange);

/* clients.c */
typedef enum Stage
{
	STAGE_IDLE,		/* the client is to start a request */
	STAGE_TRANSFER, /* it is to send the rest, or read a reply */
	STAGE_SURPLUS,	/* it is one too many */
	STAGE_SERVING	/* it is waiting for us */
} Stage;

typedef struct Connection
{
	int socket;
	Exchange *exchange; /* or NULL */
	bool surplus;
	Stage stage;
	TimestampTz since;
	dlist_node link; /* among those in its stage, unless STAGE_SERVING */
} Connection;

extern void client_enter(Connection *connection, Stage stage);
extern TimestampTz clients_due(void);
extern void clients_expire(void);
extern void client_cut_off(Exchange *exchange);

/* request.c */
extern int64 buffered_bytes;

extern bool buffers_full(int64 size);
extern void exchange_recharge(Exchange *exchange);
extern void reply_clear(Request *request);

/* errors.c.  These set the reply, and do not send it. */
extern void exchange_fail(Exchange *exchange, const ErrorData *error);
extern void exchange_refuse(Exchange *exchange, int status, int sqlstate,
							const char *message, const char *hint);

/* batch.c */
extern void batch_start(void);
extern const FrontEnd *front_end_for(Exchange *exchange);
extern void batch_enqueue(Exchange *exchange);
extern void batch_forget(Exchange *exchange);
extern void batch_wake_all(void);
extern bool batch_is_full(void);
extern bool batch_run(void);
extern ErrorData *run_guarded(void (*function)(void *), void *argument);

/* parking.c */
extern int parking_start(void);
extern void parking_collect(void);
extern void parking_expire(TimestampTz now);
extern void parking_rerun_all(void);
extern TimestampTz parking_due(void);
extern Exchange *parking_next_look(void);
extern void parking_begin_look(void);
extern void parking_end_look(Exchange *exchange);
extern void parking_set_timer(Exchange *exchange, TimestampTz when);
extern void parking_leave(Exchange *exchange);

/* health.c.  Raises the reason why no job can be served now, if any. */
extern void health_check(void);
extern void health_require_utf8(void);
extern void health_report(WorkerState state, const char *detail);
extern void health_update(const Endpoint *endpoint);

#endif /* ERRAND_SERVER_H */
