/*
 * queue_table.c
 *	  A backend's own table of entries by queue name, of bounded size.
 */
#include "postgres.h"

#include "util/queue_table.h"

/* The most entries that a table keeps between transactions. */
#define KEPT_ENTRIES 256

void *
queue_table_search(QueueTable *table, const char *queue)
{
	char *entry;
	bool found;

	Assert(table->entry_size >= QUEUE_NAME_SIZE);
	if (table->hash == NULL)
	{
		HASHCTL info = {.keysize = QUEUE_NAME_SIZE,
						.entrysize = table->entry_size};

		table->hash =
			hash_create(table->name, 16, &info, HASH_ELEM | HASH_STRINGS);
	}
	entry = hash_search(table->hash, queue, HASH_ENTER, &found);
	if (!found)
		memset(entry + QUEUE_NAME_SIZE, 0, table->entry_size - QUEUE_NAME_SIZE);
	table->last_entry = entry;
	return entry;
}

void
queue_table_trim(QueueTable *table)
{
	if (table->hash == NULL ||
		hash_get_num_entries(table->hash) <= KEPT_ENTRIES)
		return;
	hash_destroy(table->hash);
	table->hash = NULL;
	table->last_entry = NULL;
}
