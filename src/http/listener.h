/*
 * listener.h
 *	  The listening socket, and what else is fixed for a worker's life.
 */
#ifndef ERRAND_HTTP_LISTENER_H
#define ERRAND_HTTP_LISTENER_H

typedef struct Listener
{
	char *address;
	char *certificate; /* the files' contents, or NULL without TLS */
	char *key;
	int max_connections;
} Listener;

/* Both return NULL, or the reason why they failed. */
extern char *listener_read(Listener *listener);
extern char *listener_open(const Listener *listener, int *listen_fd);

/* Tells the other HTTP workers that they may share this worker's address. */
extern void listener_announce(const Listener *listener);

extern bool listener_equal(const Listener *a, const Listener *b);
extern char *listener_describe(const Listener *listener);

#endif /* ERRAND_HTTP_LISTENER_H */
