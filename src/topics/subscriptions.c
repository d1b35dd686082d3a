/*
 * subscriptions.c
 *	  Saving, removing and finding the rows of errand._subscription.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/snapmgr.h"

#include "policy/access.h"
#include "store/key_lock.h"
#include "topics/filters.h"
#include "topics/subscriptions.h"
#include "topics/topics.h"
#include "util/check.h"

static void
check_pattern(const char *pattern)
{
	char *name = pstrdup(pattern);
	char *star = strchr(name, '*');

	if (star != NULL && star[1] != '\0')
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid topic \"%s\"", excerpt(pattern)),
				errdetail("A pattern can have a \"*\" only at its end."),
				errhint("Subscribe to a prefix, and narrow it with a filter."));

	/* A prefix is sound if it begins some name. */
	if (star != NULL)
		*star = '_';
	check_queue_name("topic", name);
}

static void
open_subscription(Store *store, const char *function, const char *queue,
				  const char *pattern, Row *row)
{
	store_open(store, function);
	check_queue_name("queue", queue);
	check_pattern(pattern);
	access_check(store, queue, ACCESS_ADMIN);

	/* Opening it can wait, which the holder of a key lock must not. */
	store_index(store, INDEX_SUBSCRIPTION);
	row_clear(row);
	row_set(row, SUBSCRIPTION_TOPIC, CStringGetTextDatum(pattern));
	row_set(row, SUBSCRIPTION_QUEUE, CStringGetTextDatum(queue));
}

static JsonPath *
filter_of(const Row *row)
{
	return row->nulls[SUBSCRIPTION_FILTER]
			   ? NULL
			   : DatumGetJsonPathP(row->values[SUBSCRIPTION_FILTER]);
}

static bool
same_filter(const JsonPath *a, const JsonPath *b)
{
	if (a == NULL || b == NULL)
		return a == b;
	return datumIsEqual(PointerGetDatum(a), PointerGetDatum(b), false, -1);
}

/* Returns false if another transaction has changed the row meanwhile. */
static bool
try_to_save(Store *store, const char *queue, Row *row)
{
	KeyLock lock;
	Row stored;
	bool found = key_lock_row(store, &lock, LOCK_SETTINGS, queue, 0,
							  INDEX_SUBSCRIPTION, row->values, &stored);

	if (!found)
		rows_insert(store, TABLE_SUBSCRIPTION, row, 1);
	key_unlock(&lock);

	/* Applications subscribe at every start, which must leave no dead rows. */
	if (!found || same_filter(filter_of(&stored), filter_of(row)))
		return true;
	row->tid = stored.tid;
	row->locked = row_lock(store, TABLE_SUBSCRIPTION, &row->tid,
						   LockTupleExclusive, LockWaitBlock);
	return row->locked && row_update(store, TABLE_SUBSCRIPTION, row);
}

void
topics_subscribe(const char *queue, const char *pattern, JsonPath *filter)
{
	Store store;
	Row row;

	open_subscription(&store, "subscribe", queue, pattern, &row);
	access_check_topic(&store, pattern, ACCESS_CONSUME);
	if (filter != NULL)
	{
		filter_check(filter);
		row_set(&row, SUBSCRIPTION_FILTER, PointerGetDatum(filter));
	}
	while (!try_to_save(&store, queue, &row))
		continue;
	store_close(&store);
}

/* Deletes whichever version of the row with this key is the newest, if any. */
static bool
delete_by_key(Store *store, const char *queue, const Row *key)
{
	for (;;)
	{
		KeyLock lock;
		Row stored;
		bool found = key_lock_row(store, &lock, LOCK_SETTINGS, queue, 0,
								  INDEX_SUBSCRIPTION, key->values, &stored);

		key_unlock(&lock);
		if (!found ||
			row_delete(store, TABLE_SUBSCRIPTION, &stored.tid, LockWaitBlock))
			return found;
	}
}

bool
topics_unsubscribe(const char *queue, const char *pattern)
{
	Store store;
	Row key;
	bool found;

	open_subscription(&store, "unsubscribe", queue, pattern, &key);
	found = delete_by_key(&store, queue, &key);
	store_close(&store);
	return found;
}

static List *
add_with_pattern(List *list, Store *store, Snapshot snapshot,
				 const char *pattern)
{
	Datum key = CStringGetTextDatum(pattern);
	Lookup lookup;
	Row row;

	lookup_begin(&lookup, store, INDEX_SUBSCRIPTION, snapshot, 1, &key);
	while (lookup_next(&lookup, &row))
	{
		Subscription *subscription = palloc(sizeof(Subscription));

		subscription->queue =
			TextDatumGetCString(row.values[SUBSCRIPTION_QUEUE]);
		subscription->pattern = pstrdup(pattern);
		subscription->filter = filter_of(&row);
		list = lappend(list, subscription);
	}
	lookup_end(&lookup);
	return list;
}

/*
 * Only the topic itself and its prefixes can match, so each of those is looked
 * up, and no other subscription is read.  They share a snapshot, so that a
 * transaction that swaps one pattern for another leaves no gap between them.
 */
List *
subscriptions_matching(Store *store, const char *topic)
{
	Snapshot latest = RegisterSnapshot(GetLatestSnapshot());
	List *list = add_with_pattern(NIL, store, latest, topic);
	char pattern[QUEUE_NAME_SIZE + 1];

	Assert(strlen(topic) <= MAX_QUEUE_NAME);
	for (size_t length = 0; length <= strlen(topic); length++)
	{
		memcpy(pattern, topic, length);
		pattern[length] = '*';
		pattern[length + 1] = '\0';
		list = add_with_pattern(list, store, latest, pattern);
	}
	UnregisterSnapshot(latest);
	return list;
}
