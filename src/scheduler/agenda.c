/*
 * agenda.c
 *	  The scheduler's tasks, in order of time.
 *
 * Whatever is due at once goes behind the tasks that are due already, so
 * queues take turns and no burst makes another's timers late.
 */
#include "postgres.h"

#include "utils/hsearch.h"

#include "scheduler/agenda.h"

static HTAB *items = NULL;
static pairingheap heap;
static dlist_head retrying; /* the items whose retries is not 0 */

static int
earlier_first(const pairingheap_node *a, const pairingheap_node *b, void *arg)
{
	MonoTime left = pairingheap_const_container(AgendaItem, node, a)->when;
	MonoTime right = pairingheap_const_container(AgendaItem, node, b)->when;

	return (left < right) - (left > right);
}

void
agenda_clear(void)
{
	HASHCTL info = {.keysize = sizeof(SchedulerTask),
					.entrysize = sizeof(AgendaItem)};

	if (items)
		hash_destroy(items);
	items = hash_create("errand agenda", 64, &info, HASH_ELEM | HASH_BLOBS);
	heap = (pairingheap){.ph_compare = earlier_first};
	dlist_init(&retrying);
}

static void
enter(AgendaItem *item, MonoTime when)
{
	item->when = when == AT_ONCE ? monotonic_now() : when;
	pairingheap_add(&heap, &item->node);
}

static void
bring_forward(AgendaItem *item, MonoTime when)
{
	MonoTime now = monotonic_now();

	when = Max(when, Max(now, item->rest_until));
	if (when < item->when)
		agenda_move(item, when);
}

void
agenda_add(const SchedulerTask *task, MonoTime when)
{
	bool found;
	AgendaItem *item = hash_search(items, task, HASH_ENTER, &found);

	if (!found)
	{
		*item = (AgendaItem){.task = *task};
		enter(item, when);
		return;
	}
	item->pass.posted = Min(item->pass.posted, when);
	bring_forward(item, when);
}

AgendaItem *
agenda_first(void)
{
	return pairingheap_is_empty(&heap)
			   ? NULL
			   : pairingheap_container(AgendaItem, node,
									   pairingheap_first(&heap));
}

void
agenda_move(AgendaItem *item, MonoTime when)
{
	pairingheap_remove(&heap, &item->node);
	if (when != NEVER)
	{
		enter(item, when);
		return;
	}
	agenda_set_retries(item, 0);
	hash_search(items, &item->task, HASH_REMOVE, NULL);
}

void
agenda_set_retries(AgendaItem *item, int retries)
{
	if (item->retries == 0 && retries > 0)
		dlist_push_tail(&retrying, &item->retry_link);
	else if (item->retries > 0 && retries == 0)
		dlist_delete(&item->retry_link);
	item->retries = retries;
}

void
agenda_retry_now(void)
{
	dlist_iter iter;

	dlist_foreach (iter, &retrying)
		bring_forward(dlist_container(AgendaItem, retry_link, iter.cur),
					  AT_ONCE);
}
