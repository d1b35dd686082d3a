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
 * It ends in one of five ways.
 *
 * - The handler sets a reply.  It is sent once the transaction has committed.
 * - The handler parks the request, and it is run again later.
 * - On a shard, the handler passes it on to another: see placement.h.
 * - Either function raises an error.  The subtransaction is rolled back, the
 *	 reply is cleared, and render_error() makes another.  But after a lock
 *	 timeout (55P03; a run waits 1 ms at most) the request is run again, until
 *	 errand.http_lock_timeout.  So a handler that catches errors must rethrow
 *	 those for which error_is_conflict() holds.
 * - The run takes more than a few tens of milliseconds.  It is cancelled and
 *	 rolled back, and the request is run again in a process of its own.  So a
 *	 handler may take as long as it needs, provided that its loops call
 *	 CHECK_FOR_INTERRUPTS() and that it lets a cancel (57014) through.
 *
 * Requests that are alike can share one run, as a "bundle".  If that does not
 * end well for them all, it is rolled back, and each is run alone.
 *
 * Thus any request may be run many times, each from the top, and not always in
 * the same process.  The current memory context lasts for one run;
 * request->context lasts until the reply has been sent.  Keep little there, as
 * ten thousand requests may be parked.
 */
#ifndef ERRAND_REQUEST_H
#define ERRAND_REQUEST_H

#include "lib/stringinfo.h"
#include "nodes/bitmapset.h"
#include "nodes/pg_list.h"

#include "queue/queue.h"
#include "util/json_text.h"

#define MAX_BUNDLE 128

/* A header, or a parameter of a query or form. */
typedef struct Pair
{
	const char *name;
	const char *value;
} Pair;

#define VIA_HEADER "Errand-Via"
#define SECRET_HEADER "Errand-Secret"

/* What that header says: see forward.h.  It is all zeros if there is none. */
typedef struct Via
{
	bool present;
	int64 version;		/* of the sender's layout */
	int64 waited;		/* how many microseconds the request has waited */
	bool again;			/* a search or a publish is past its first round */
	bool alone;			/* the request is for this shard's part, and no other */
	Bitmapset *visited; /* the nodes that it has passed under that version */
} Via;

typedef struct Request
{
	/* As the client sent them: not decoded, and maybe not UTF-8. */
	const char *method;
	const char *path;	 /* the target up to any "?" */
	const char *query;	 /* the rest, without the "?"; "" if there is none */
	StringInfoData body; /* may hold zero bytes, and is followed by one */

	const struct FrontEnd *front_end; /* that answers it */
	bool tls;
	TimestampTz arrived_at; /* when the last of it came; waits run from here */
	MemoryContext context;
	void *state; /* the front end's own: NULL in a process's first run of it */

	/*
	 * Stands for the token or key, so that the server can share out its memory
	 * and workers fairly.  The front end sets it to a hash of the credential's
	 * name.  It is 0 until then, and for public pages.
	 */
	uint64 credential;

	/* That name, for the audit.  authenticate() sets it, for one run. */
	const char *credential_name;

	/*
	 * A run that parks the request is committed like any other.  If it did or
	 * saw something that later runs must know of, it sets next_note to a short
	 * text, which may be in the run's memory.  That becomes "note" for every
	 * later run, in whichever process, unless the run is rolled back.  If the
	 * commit fails, the request gets that error, and is not run again.
	 */
	const char *note; /* NULL until then; never empty */
	const char *next_note;

	/*
	 * What other shards last said, and how far the handler has come with them.
	 */
	List *answers;	/* of Answer: see request_ask() */
	void *progress; /* the handler's own; NULL at first */

	/* Set this before passing on a claim that has no wait: see forward.c. */
	bool never_parks;

	/* The reply, which is cleared before each run.  See reply_begin(). */
	int status;
	const char *content_type;
	List *reply_headers; /* of Pair */
	StringInfoData reply;
} Request;

typedef struct FrontEnd
{
	/*
	 * Whether the request is for this front end; NULL accepts every request.
	 * There may be no transaction, and it must not raise or allocate.  The
	 * body is empty if it has not been read yet.
	 */
	bool (*accepts)(const Request *request);

	/*
	 * Called before the server reads a large or chunked body, to check as much
	 * of the credentials as the head allows.  It sets request->credential, or
	 * raises, even for a public page.  It runs as authenticate() does, and
	 * arrived_at is then the time when the head came.
	 */
	void (*identify)(Request *request);

	/*
	 * Sets request->credential and returns the role to act as, or raises if the
	 * credentials are bad.  The extension may be missing, so call
	 * catalog_require() or spi_query() first.  The server refuses a role that
	 * has been dropped, with 28000.  InvalidOid is for public pages: their
	 * handler stays a superuser.
	 */
	Oid (*authenticate)(Request *request);

	void (*handle)(Request *request);

	/*
	 * Optional.  Whether the two can be in one bundle.  They must have the same
	 * credentials, since only the first is authenticated.  It must not raise or
	 * allocate.
	 */
	bool (*can_bundle)(const Request *first, const Request *other);

	/*
	 * Does what handle() would do for each of the requests.  It may instead
	 * return false before it has changed anything, to have them run alone.
	 */
	bool (*handle_bundle)(Request **requests, int count);

	/*
	 * Sets the reply for an error, with no transaction to rely on.  The
	 * server's own refusals come here too: 54000 for a large body, 08P01 for
	 * bad framing, class 53 when it is full, class 57 when it is stopping.
	 * "status" is what the error means in plain HTTP.  The error's texts are
	 * valid UTF-8.
	 */
	void (*render_error)(Request *request, const ErrorData *error, int status);

	/* For those functions, if they serve a table of routes. */
	const struct Route *routes;
} FrontEnd;

/* request.c.  Names of headers match in any case; NULL if there is none. */
extern const char *request_header(const Request *request, const char *name);
extern List *request_headers(const Request *request); /* Pairs, in order */

extern Via request_via(const Request *request);

/* The header "traceparent", or "" unless the request has exactly one. */
extern const char *request_traceparent(const Request *request);

/*
 * reply_begin() discards any earlier reply, and returns the body to append
 * to.  content_type must be a constant.  reply_header() comes after it, and
 * copies its arguments.
 */
extern StringInfo reply_begin(Request *request, int status,
							  const char *content_type);
extern void reply_header(Request *request, const char *name, const char *value);

/* Discards the reply, so that the request has none. */
extern void reply_clear(Request *request);

/* errors.c.  Sets the reply as if that error had been raised. */
extern void reply_refusal(Request *request, int status, int sqlstate,
						  const char *message, const char *hint);

/* Whether another transaction caused the error, so that a retry may succeed. */
extern bool error_is_conflict(const ErrorData *error);

/* run.c.  Roughly the most bytes that the running request's reply may take. */
extern int64 reply_room(void);

/*
 * Tells a cache when it is stale.  It changes with each transaction, and
 * between two runs whenever more requests have been read.
 */
extern uint64 cache_generation(void);

/*
 * parking.c.  request_claim() is queue_claim() for a handler; it sets the
 * claim's look_again, lowers its max_bytes, and raises 08006 if the client has
 * left.  If it finds no job and the deadline is still ahead, it returns false:
 * the request is parked, and the handler must return without a reply.  It is
 * run again when one of the queues may have work, and at the deadline.
 *
 * A run that has set next_note has done work that an error would undo.  So if
 * its client has left, it just gets no jobs.
 */
extern bool request_claim(Request *request, Claim *claim, TimestampTz deadline);

/* The same, but it takes nothing.  "ready" says if a claim could succeed. */
extern bool request_peek(Request *request, const char **queues, int count,
						 TimestampTz deadline, bool *ready);

/*
 * Whether a bundle may make one claim for all its requests.  It may
 * not if any of them needs the care that request_claim() takes.
 */
extern bool requests_can_share_claim(Request **requests, int count,
									 const Claim *claim);

/* The microseconds until a deadline of the request; 0 if it has passed. */
extern int64 request_time_left(const Request *request, TimestampTz deadline);

/* Parks until a job of the queue finishes; false if the deadline has passed. */
extern bool request_await_finish(Request *request, const char *queue,
								 TimestampTz deadline);

#endif /* ERRAND_REQUEST_H */
