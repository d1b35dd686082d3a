/*
 * link.h
 *	  What a router's session knows of its connection to a shard.
 */
#ifndef ERRAND_LINK_H
#define ERRAND_LINK_H

#include "util/clock.h"

/* As in PL/Proxy, there is one for each foreign server and role. */
typedef struct LinkKey
{
	Oid server;
	Oid role;
} LinkKey;

typedef struct Link
{
	LinkKey key;
	Oid mapping;		  /* the user mapping that it was opened with */
	MonoTime greet_after; /* when the shard is next due a greeting */
	bool silent;		  /* its last call was given up with no answer */
	MonoTime skip_until;  /* if so, when it is worth another try */
} Link;

/* Raises an error unless the current role may use the shard.  Never freed. */
extern Link *link_find(const char *shard);

/* Raises an error if the shard does not answer, or the router is stale. */
extern void link_greet(Link *link, const char *shard);

/* Closes the connection, without waiting for the shard. */
extern void link_close(Link *link, const char *shard);

#endif /* ERRAND_LINK_H */
