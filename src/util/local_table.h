/*
 * local_table.h
 *	  A process's own hash table, which is made when it gets its first entry.
 *
 * Entries outlive the transaction, so a backend that keeps using the same few
 * queues allocates nothing, and one that uses a single queue hashes nothing.
 */
#ifndef ERRAND_LOCAL_TABLE_H
#define ERRAND_LOCAL_TABLE_H

#include "utils/hsearch.h"

#include "errand.h"

/* Set at least the first two fields.  An entry begins with its key. */
typedef struct LocalTable
{
	const char *name;
	Size entry_size;
	Size key_size;		   /* 0 if the key is char[QUEUE_NAME_SIZE] */
	MemoryContext context; /* NULL if it lasts as long as the process */
	HTAB *hash;
	char *last_entry;
} LocalTable;

/* As hash_search(), but a new entry is zeroed, except for its key. */
extern void *local_table_search(LocalTable *table, const void *key,
								HASHACTION action);

/* The same with HASH_ENTER, for a table by queue name. */
static inline void *
local_table_enter_queue(LocalTable *table, const char *queue)
{
	if (table->last_entry != NULL && strcmp(table->last_entry, queue) == 0)
		return table->last_entry;
	return local_table_search(table, queue, HASH_ENTER);
}

/*
 * Empties the table if it has grown large.  Call it at the end of a
 * transaction, once nothing points to an entry.  It cannot fail.
 */
extern void local_table_trim(LocalTable *table);

#endif /* ERRAND_LOCAL_TABLE_H */
