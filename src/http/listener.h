/*
 * listener.h
 *	  The listening socket, and what else is fixed for a worker's life.
 */
#ifndef ERRAND_HTTP_LISTENER_H
#define ERRAND_HTTP_LISTENER_H

typedef struct Endpoint
{
	char *address;
	char *certificate; /* the files' contents, or NULL without TLS */
	char *key;
	int max_connections;
} Endpoint;

/* Both return NULL, or the reason why they failed. */
extern char *endpoint_read(Endpoint *endpoint);
extern char *endpoint_listen(const Endpoint *endpoint, int *listener);

/* Tells the other HTTP workers that they may share this worker's address. */
extern void endpoint_announce(const Endpoint *endpoint);

extern bool endpoint_equal(const Endpoint *a, const Endpoint *b);
extern char *endpoint_describe(const Endpoint *endpoint);

#endif /* ERRAND_HTTP_LISTENER_H */
