/*
 * request.h
 *	  An HTTP request, and the front ends that answer one.
 *
 * The server reads a request whole, picks its front end, and runs it with
 * others in one transaction.  A run is, in a subtransaction of its own and
 * with an active snapshot:
 *
 *		role = front_end->authenticate(request);	as a superuser
 *		front_end->handle(request);					as that role
 *
 * It ends in one of three ways.
 *
 * - The handler sets a reply.  It is sent once the transaction has committed.
 * - The handler parks the request, and it is run again later.
 * - Either function raises an error.  The subtransaction is rolled back, the
 *	 reply is cleared, and render_error() makes another.  But after a lock
 *	 timeout (55P03; a run waits 1 ms at most) the request is run again, until
 *	 errand.http_lock_timeout.  So a handler that catches errors must rethrow
 *	 those for which error_is_transient() holds.
 *
 * Thus any request may be run many times, each from the top.  The current
 * memory context lasts for one run; request->context lasts until the reply has
 * been sent.  Keep little there, as ten thousand requests may be parked.
 */
#ifndef ERRAND_REQUEST_H
#define ERRAND_REQUEST_H

#include "lib/stringinfo.h"
#include "nodes/pg_list.h"

#include "queue/queue.h"

/* A header, or a parameter of a query or form. */
typedef struct Pair
{
	const char *name;
	const char *value;
} Pair;

typedef struct Request
{
	/* As the client sent them: not decoded, and maybe not UTF-8. */
	const char *method;
	const char *path;	 /* the target up to any "?" */
	const char *query;	 /* the rest, without the "?"; "" if there is none */
	StringInfoData body; /* may hold zero bytes, and is followed by one */

	bool tls;
	TimestampTz arrived_at; /* when the last of it came; waits run from here */
	MemoryContext context;
	void *state; /* the front end's own: NULL at first, and kept across runs */

	/* The reply, which is cleared before each run.  See reply_begin(). */
	int status;
	const char *content_type;
	List *reply_headers; /* of Pair */
	StringInfoData reply;
} Request;

typedef struct FrontEnd
{
	/*
	 * Whether the request is for this front end, rather than errand's own.
	 * There is no transaction, and it must not raise or allocate.  The body
	 * is empty if the request is refused before it has been read.
	 */
	bool (*accepts)(const Request *request);

	/*
	 * The role to act as; raises if the credentials are bad.  The extension
	 * may be missing, so call catalog_require() or spi_begin() first.  The
	 * server refuses a role that has been dropped, with 28000.  InvalidOid is
	 * for public pages: their handler stays a superuser.
	 */
	Oid (*authenticate)(Request *request);

	void (*handle)(Request *request);

	/*
	 * Sets the reply for an error, with no transaction to rely on.  The
	 * server's own refusals come here too: 54000 for a large body, 08P01 for
	 * bad framing, class 53 when it is full, class 57 when it is stopping.
	 * "status" is what the error means in plain HTTP.  The error's texts are
	 * valid UTF-8.
	 */
	void (*render_error)(Request *request, const ErrorData *error, int status);

	/* The most subtransactions that one run of handle() starts itself. */
	int subtransactions;
} FrontEnd;

/* request.c.  Names of headers match in any case; NULL if there is none. */
extern const char *request_header(const Request *request, const char *name);
extern List *request_headers(const Request *request); /* Pairs, in order */

/*
 * Percent-decoding, which raises 22023 for a bad escape, a zero byte or bad
 * UTF-8.  form_decode() makes Pairs, in order, of a query or a form's body.
 */
extern char *url_decode(const char *text, int length, bool plus_is_space);
extern List *form_decode(const char *text, int length);

/*
 * reply_begin() discards any earlier reply, and returns the body to append
 * to.  content_type must be a constant.  reply_header() comes after it, and
 * copies its arguments.
 */
extern StringInfo reply_begin(Request *request, int status,
							  const char *content_type);
extern void reply_header(Request *request, const char *name, const char *value);

/* Roughly how many bytes a reply should stop at, to keep memory bounded. */
extern int64 reply_room(void);

/* decode.c.  The code unit of the \uXXXX that the text begins with, or -1. */
extern int json_escaped_unit(const char *text);

/* batch.c.  Differs for each transaction: a key for caching credentials. */
extern uint64 batch_number(void);
extern bool error_is_transient(const ErrorData *error);

/*
 * parking.c.  request_claim() is queue_claim() for a handler; it sets the
 * claim's look_again, lowers its max_bytes, and raises 08006 if the client has
 * left.  If it finds no job and the deadline is still ahead, it returns false:
 * the request is parked, and the handler must return without a reply.  It is
 * run again when one of the queues may have work, and at the deadline.
 */
extern bool request_claim(Request *request, Claim *claim, TimestampTz deadline);

/* Parks until a job of the queue finishes; false if the deadline has passed. */
extern bool request_await_finish(Request *request, const char *queue,
								 TimestampTz deadline);

#endif /* ERRAND_REQUEST_H */
