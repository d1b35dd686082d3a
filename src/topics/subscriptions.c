/*
 * subscriptions.c
 *	  Saving, removing and finding the rows of errand._subscription.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/snapmgr.h"

#include "errand.h"
#include "policy/access.h"
#include "store/key_lock.h"
#include "store/shard_map.h"
#include "topics/filters.h"
#include "topics/patterns.h"
#include "topics/subscriptions.h"
#include "topics/topics.h"
#include "util/check.h"

/*
 * A prefix is sound if it begins some name.  Other wildcards pass here, since
 * a stored subscription that has one must be removable.
 */
static void
check_pattern(const char *pattern)
{
	char *name = pstrdup(pattern);

	for (char *star = name; (star = strchr(star, '*')) != NULL;)
		*star = '_';
	check_queue_name("topic", name);
}

/* Opens the store, checks names and access, and puts the key in the row. */
static void
open_subscription(Store *store, const char *function, const char *queue,
				  const char *pattern, Row *row)
{
	store_open(store, function);
	check_queue_name("queue", queue);
	check_pattern(pattern);
	access_check(store, queue, ACCESS_ADMIN);

	row_clear(row);
	row_set(row, SUBSCRIPTION_TOPIC, CStringGetTextDatum(pattern));
	row_set(row, SUBSCRIPTION_QUEUE, CStringGetTextDatum(queue));
}

static bool
same_value(const Row *a, const Row *b, int column)
{
	if (a->nulls[column] || b->nulls[column])
		return a->nulls[column] == b->nulls[column];
	return column == SUBSCRIPTION_ROLE
			   ? a->values[column] == b->values[column]
			   : datum_image_eq(a->values[column], b->values[column], false,
								-1);
}

/* Returns whether this shard remembered that the subscription had left. */
static bool
forget_moved(Store *store, const Row *key)
{
	return rows_delete(store, INDEX_MOVED_SUBSCRIPTION, 2, key->values, NULL,
					   NULL) > 0;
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
	if (!found || (same_value(&stored, row, SUBSCRIPTION_FILTER) &&
				   same_value(&stored, row, SUBSCRIPTION_ROLE)))
		return true;
	row->tid = stored.tid;
	row->locked = row_lock(store, TABLE_SUBSCRIPTION, &row->tid,
						   LockTupleExclusive, LockWaitBlock);
	return row->locked && row_update(store, TABLE_SUBSCRIPTION, row);
}

void
topics_subscribe(const char *queue, const char *pattern, JsonPath *filter)
{
	const char *advice;
	Store store;
	Row row;

	open_subscription(&store, "subscribe", queue, pattern, &row);
	if ((advice = pattern_advice(pattern)) != NULL)
		raise_invalid(
			errmsg("topic \"%s\" has a wildcard other than a final \"*\"",
				   pattern),
			errhint("%s", advice));
	access_check_topic(&store, pattern, ACCESS_CONSUME);
	row_set(&row, SUBSCRIPTION_ROLE, ObjectIdGetDatum(GetUserId()));
	if (filter != NULL)
	{
		/* The store computes no generated column, and this has no flaw. */
		row_set(&row, SUBSCRIPTION_FILTER,
				CStringGetTextDatum(filter_check(filter)));
		row_set(&row, SUBSCRIPTION_PATH, PointerGetDatum(filter));
	}
	while (!try_to_save(&store, queue, &row))
		continue;
	forget_moved(&store, &row);
	layout_require_queue(queue, NULL);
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
	found |= forget_moved(&store, &key);
	store_close(&store);
	return found;
}

static Subscription *
subscription_from_row(const Row *row)
{
	Subscription *subscription = palloc0(sizeof(Subscription));

	subscription->queue = TextDatumGetCString(row->values[SUBSCRIPTION_QUEUE]);
	subscription->pattern =
		TextDatumGetCString(row->values[SUBSCRIPTION_TOPIC]);
	if (!row->nulls[SUBSCRIPTION_FLAW])
		subscription->flaw =
			TextDatumGetCString(row->values[SUBSCRIPTION_FLAW]);
	else if (!row->nulls[SUBSCRIPTION_PATH])
		subscription->filter =
			DatumGetJsonPathP(row->values[SUBSCRIPTION_PATH]);
	subscription->has_role = !row->nulls[SUBSCRIPTION_ROLE];
	if (subscription->has_role)
		subscription->role = DatumGetObjectId(row->values[SUBSCRIPTION_ROLE]);
	return subscription;
}

/* Adds the subscriptions that have the pattern, or all if that is NULL. */
static List *
add_with_pattern(List *list, Store *store, Snapshot snapshot,
				 const char *pattern)
{
	Datum key = pattern != NULL ? CStringGetTextDatum(pattern) : 0;
	Lookup lookup;
	Row row;

	lookup_begin(&lookup, store, INDEX_SUBSCRIPTION, snapshot, pattern != NULL,
				 &key);
	while (lookup_next(&lookup, &row))
		list = lappend(list, subscription_from_row(&row));
	lookup_end(&lookup);
	return list;
}

List *
subscriptions_all(Store *store)
{
	Snapshot latest = RegisterSnapshot(GetLatestSnapshot());
	List *list = add_with_pattern(NIL, store, latest, NULL);

	UnregisterSnapshot(latest);
	return list;
}

Subscription *
subscription_find(Store *store, const char *queue, const char *pattern)
{
	Datum keys[] = {CStringGetTextDatum(pattern), CStringGetTextDatum(queue)};
	Row row;

	return row_find(store, INDEX_SUBSCRIPTION, 2, keys, &row)
			   ? subscription_from_row(&row)
			   : NULL;
}

/* Raises if a subscription that has the pattern has left with its queue. */
static void
refuse_if_moved(Store *store, Snapshot snapshot, const char *pattern)
{
	Datum key = CStringGetTextDatum(pattern);
	const char *queue;
	const char *home;
	Row row;

	if (!row_find_in(store, INDEX_MOVED_SUBSCRIPTION, snapshot, 1, &key, &row))
		return;
	queue = TextDatumGetCString(row.values[MOVED_SUBSCRIPTION_QUEUE]);
	home = layout_rightful_shard(queue, NULL);
	ereport(
		ERROR, errcode(ERRCODE_WRONG_SHARD),
		home != NULL
			? errmsg("subscriber \"%s\" has moved to shard \"%s\"", queue, home)
			: errmsg("subscriber \"%s\" has not yet come back to this shard",
					 queue),
		errhint(
			"Publish through the router.  To publish here without that queue, call errand.unsubscribe(%s, %s) on this shard.",
			quote_literal_cstr(queue), quote_literal_cstr(pattern)));
}

static List *
add_matching(List *list, Store *store, Snapshot snapshot, const char *pattern,
			 bool may_have_moved)
{
	if (may_have_moved)
		refuse_if_moved(store, snapshot, pattern);
	return add_with_pattern(list, store, snapshot, pattern);
}

/*
 * Only the topic itself and its prefixes can match, so each of those is looked
 * up, and no other subscription is read.  They share a snapshot, so that there
 * is no gap when a transaction swaps one pattern for another, or moves one.
 */
List *
subscriptions_matching(Store *store, const char *topic, bool needs_all)
{
	bool may_have_moved = needs_all && layout_get_latest() != NULL;
	Snapshot latest = RegisterSnapshot(GetLatestSnapshot());
	List *list = add_matching(NIL, store, latest, topic, may_have_moved);
	char pattern[QUEUE_NAME_SIZE + 1];

	Assert(strlen(topic) <= MAX_QUEUE_NAME);
	for (size_t length = 0; length <= strlen(topic); length++)
	{
		memcpy(pattern, topic, length);
		pattern[length] = '*';
		pattern[length + 1] = '\0';
		list = add_matching(list, store, latest, pattern, may_have_moved);
	}
	UnregisterSnapshot(latest);
	return list;
}
