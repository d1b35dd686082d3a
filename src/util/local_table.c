/*
 * local_table.c
 *	  A process's own hash table, which is made when it gets its first entry.
 */
#include "postgres.h"

#include "util/local_table.h"

/* The most entries that a table keeps between transactions. */
#define KEPT_ENTRIES 256

void *
local_table_search(LocalTable *table, const void *key, HASHACTION action)
{
	Size key_size = table->key_size > 0 ? table->key_size : QUEUE_NAME_SIZE;
	char *entry;
	bool found;

	Assert(table->entry_size >= key_size);
	if (table->hash == NULL)
	{
		HASHCTL info = {.keysize = key_size,
						.entrysize = table->entry_size,
						.hcxt = table->context};

		if (action != HASH_ENTER)
			return NULL;
		table->hash = hash_create(
			table->name, 16, &info,
			HASH_ELEM | (table->key_size > 0 ? HASH_BLOBS : HASH_STRINGS) |
				(table->context ? HASH_CONTEXT : 0));
	}
	entry = hash_search(table->hash, key, action, &found);
	if (entry != NULL && !found)
		memset(entry + key_size, 0, table->entry_size - key_size);
	table->last_entry = action == HASH_ENTER ? entry : NULL;
	return entry;
}

void
local_table_trim(LocalTable *table)
{
	if (table->hash == NULL ||
		hash_get_num_entries(table->hash) <= KEPT_ENTRIES)
		return;
	hash_destroy(table->hash);
	table->hash = NULL;
	table->last_entry = NULL;
}
