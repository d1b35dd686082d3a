/*
 * connection.h
 *	  Reading requests and writing replies, with libmicrohttpd.
 */
#ifndef ERRAND_HTTP_CONNECTION_H
#define ERRAND_HTTP_CONNECTION_H

#include "http/listener.h"
#include "util/clock.h"

/*
 * Starts the library on the listening socket, which it takes over, and sets the
 * descriptor to wait on.  Returns NULL, or the reason why it failed.
 */
extern char *connections_start(const Listener *listener, int listen_fd,
							   int *poll_fd);

/*
 * Sends the replies that are ready, and reads until requests stop coming or
 * fill a batch.  Call it outside any transaction.
 */
extern void connections_serve(void);

/* Reads what has come by now.  Call it in a batch, between two runs. */
extern void connections_read_more(void);

/* When to call connections_serve(), unless the descriptor is readable first. */
extern MonoTime connections_next_due(void);

/* Before exiting: answers 503 to every waiting client that can take it now. */
extern void connections_stop(void);

#endif /* ERRAND_HTTP_CONNECTION_H */
