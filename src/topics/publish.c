/*
 * publish.c
 *	  Giving a copy of a job to each queue that subscribes to a topic.
 */
#include "postgres.h"

#include "compat.h"
#include "policy/access.h"
#include "queue/prerequisites.h"
#include "queue/queue.h"
#include "topics/filters.h"
#include "topics/subscriptions.h"
#include "topics/topics.h"
#include "util/check.h"
#include "util/scratch.h"

static int
compare_queues(const ListCell *a, const ListCell *b)
{
	const Subscription *left = lfirst(a);
	const Subscription *right = lfirst(b);

	return strcmp(left->queue, right->queue);
}

/* A PublishedJob, with no id yet, for each queue that wants one, in order. */
static List *
plan_copies(List *subscriptions, const JobSpec *spec, const PublishPart *part)
{
	int ncopied = part != NULL ? part->ncopied : 0;
	List *accepted = filters_apply(subscriptions, spec->topic, spec->payload);
	PublishedJob *copy = NULL;
	List *copies = NIL;

	list_sort(accepted, compare_queues);
	if (ncopied > 0)
		qsort(part->copied, ncopied, sizeof(char *), pg_qsort_strcmp);
	foreach_ptr (const Subscription, subscription, accepted)
	{
		if (copy != NULL && strcmp(copy->queue, subscription->queue) == 0)
			continue;
		if (ncopied > 0 && bsearch(&subscription->queue, part->copied, ncopied,
								   sizeof(char *), pg_qsort_strcmp) != NULL)
			continue;
		copy = palloc0(sizeof(PublishedJob));
		copy->queue = subscription->queue;
		copies = lappend(copies, copy);
	}
	return copies;
}

/*
 * A unique key is taken in each queue in turn, and held until the transaction
 * ends.  All publishers go through the queues in one order, so that two of them
 * cannot each hold a key that the other waits for.
 */
static void
enqueue_copies(List *copies, const JobSpec *original)
{
	MemoryContext scratch = scratch_begin();

	foreach_ptr (PublishedJob, copy, copies)
	{
		JobSpec spec = *original;

		queue_enqueue(copy->queue, &spec, 1);
		copy->id = spec.id;
		MemoryContextReset(scratch);
	}
	scratch_end(scratch);
}

List *
topics_publish(const char *topic, const JobSpec *spec, const PublishPart *part)
{
	JobSpec original = *spec;
	Store store;
	List *subscriptions;
	List *copies;

	Assert(spec->payload != NULL);
	store_open(&store, "publish");
	check_queue_name("topic", topic);
	access_check_topic(&store, topic, ACCESS_PRODUCE);

	/* A bad option is an error even while no one subscribes. */
	spec_check(spec);
	if (spec->after != NULL)
		prerequisites_check(&store, spec->after);
	original.topic = topic;

	subscriptions = subscriptions_delivering(
		&store, subscriptions_matching(&store, topic, part == NULL));
	store_close(&store);

	copies = plan_copies(subscriptions, &original, part);
	if (copies != NIL)
		original.packed_payload = payload_pack(spec->payload);
	enqueue_copies(copies, &original);
	return copies;
}
