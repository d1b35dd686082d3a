/*
 * agenda.c
 *	  The scheduler's errands, in order of time.
 *
 * Whatever is due at once goes behind the errands that are due already, so
 * queues take turns and no burst makes another's timers late.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/timestamp.h"
#include "scheduler/agenda.h"

static HTAB *items = NULL;
static pairingheap heap;

static int
earlier_first(const pairingheap_node *a, const pairingheap_node *b, void *arg)
{
	TimestampTz left = pairingheap_const_container(AgendaItem, node, a)->when;
	TimestampTz right = pairingheap_const_container(AgendaItem, node, b)->when;

	return (left < right) - (left > right);
}

void
agenda_clear(void)
{
	HASHCTL info = {.keysize = sizeof(Errand), .entrysize = sizeof(AgendaItem)};

	if (items)
		hash_destroy(items);
	items = hash_create("errand agenda", 64, &info, HASH_ELEM | HASH_BLOBS);
	heap = (pairingheap){.ph_compare = earlier_first};
}

static void
enter(AgendaItem *item, TimestampTz when)
{
	item->when = when == AT_ONCE ? GetCurrentTimestamp() : when;
	pairingheap_add(&heap, &item->node);
}

void
agenda_add(const Errand *errand, TimestampTz when)
{
	bool found;
	AgendaItem *item = hash_search(items, errand, HASH_ENTER, &found);

	if (!found)
	{
		*item = (AgendaItem){.errand = *errand, .posted = NEVER};
		enter(item, when);
		return;
	}

	item->posted = Min(item->posted, when);
	when = Max(when, GetCurrentTimestamp());

	/* Mail does not hurry an errand that fails. */
	if (when < item->when && !item->failing)
		agenda_move(item, when);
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
agenda_move(AgendaItem *item, TimestampTz when)
{
	pairingheap_remove(&heap, &item->node);
	if (when == NEVER)
		hash_search(items, &item->errand, HASH_REMOVE, NULL);
	else
		enter(item, when);
}

void
agenda_retry_now(void)
{
	HASH_SEQ_STATUS status;
	AgendaItem *item;

	hash_seq_init(&status, items);
	while ((item = hash_seq_search(&status)) != NULL)
		if (item->retries > 0 && !item->failing)
			agenda_move(item, AT_ONCE);
}
