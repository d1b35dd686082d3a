/*
 * forward.h
 *	  Passing a request on to other shards.
 *
 * A handler that has changed nothing may call these instead of making a reply,
 * and must then return.  placement.h decides where a request belongs.
 *
 * The request goes with the client's own headers, so the shard that gets it
 * checks the credential as it would anyone's.  One header is added, Errand-Via.
 * A client could forge it, so it only ever affects where and for how long that
 * client's own request waits or runs.  Where that is already too much, ask
 * request_is_from_shard().  give_back.c has a header of its own.
 */
#ifndef ERRAND_HTTP_FORWARD_H
#define ERRAND_HTTP_FORWARD_H

#include "http/exchange.h"
#include "store/shard_map.h"

/* What to send.  A zeroed one is the request as it came. */
typedef struct Question
{
	const char *body; /* in place of its own */
	const char *path; /* makes it a new POST, which has visited no shard */
	bool alone;
	bool again; /* begins a later round of a search or a publish */

	/* Drop it if the client leaves.  Otherwise it has its effect regardless. */
	bool needs_client;
} Question;

/* A shard's reply, or the lack of one. */
typedef struct Answer
{
	const char *shard;
	int status;			 /* 0 if no reply came */
	StringInfoData body; /* followed by a zero byte */

	/* If no reply came. */
	bool may_have_arrived;
	const char *problem;
} Answer;

/* Sends the request to a shard, whose reply becomes ours. */
extern void request_relay(Request *request, const Layout *layout,
						  const Shard *shard, const Question *question);

/*
 * Asks a shard, which may be this one.  A run may ask several.  When all have
 * answered or failed, the request is run again, with request->answers in the
 * order of asking.
 */
extern void request_ask(Request *request, const Layout *layout,
						const Shard *shard, const Question *question);

/*
 * Runs the request again when that shard has work, or after "most"
 * microseconds. A run may name several shards.  "body" is for lookout_join().
 */
extern void request_await_work(Request *request, const Shard *shard,
							   const char *body, int64 most);

/* Whether it is a shard that asks for this one's part, by request_ask(). */
extern bool request_is_from_shard(const Request *request, const Layout *layout);

/* Of Answers that failed, the one to report: an unknown outcome comes first. */
extern const Answer *best_failure(List *answers);

/* Sets the 503 for an answer that did not come. */
extern void reply_unanswered(Request *request, const Answer *answer);

/* Runs the request again shortly.  False if it has waited that long already. */
extern bool request_hold(Request *request, int64 most);

/*
 * The rest is for the server.  This moves bytes, and lets go of the requests
 * whose shards have answered.
 */
extern void forward_advance(void);
extern MonoTime forward_next_due(void);

/* Drops whatever the exchange has asked of other shards. */
extern void forward_leave(Exchange *exchange);

/* Before exiting: answers the forwarded requests. */
extern void forward_stop(void);

#endif /* ERRAND_HTTP_FORWARD_H */
