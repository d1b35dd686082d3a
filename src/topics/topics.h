/*
 * topics.h
 *	  What a front end can ask of topics.
 *
 * The rules at the head of queue.h apply, and all of these can wait.  A pattern
 * is a topic's name, or a prefix followed by "*".
 */
#ifndef ERRAND_TOPICS_H
#define ERRAND_TOPICS_H

#include "queue/options.h"
#include "utils/jsonpath.h"

/* subscriptions.c.  The filter may be NULL. */
extern void topics_subscribe(const char *queue, const char *pattern,
							 JsonPath *filter);
extern bool topics_unsubscribe(const char *queue, const char *pattern);

/*
 * subscribers.c.  topics_problem() says why a subscription does not get the
 * copies that it asks for.  It returns NULL if all is well, or the caller may
 * not read it.
 */
extern const char *topics_problem(const char *queue, const char *pattern);

/* Revokes a grant, with a warning for each subscription that this stops. */
extern void topics_revoke_access(const char *role, const char *access,
								 const char *pattern);

/* One queue's copy of what was published. */
typedef struct PublishedJob
{
	const char *queue;
	int64 id; /* as a JobSpec's */
} PublishedJob;

/* A publish that every other shard is asked for too. */
typedef struct PublishPart
{
	const char **copied; /* queues to leave out; it gets sorted */
	int ncopied;
} PublishPart;

/*
 * publish.c.  Returns a list of PublishedJob, in order of queue.  "part" is
 * NULL if this is the whole publish.
 */
extern List *topics_publish(const char *topic, const JobSpec *spec,
							const PublishPart *part);

#endif /* ERRAND_TOPICS_H */
