/*
 * queue_table.h
 *	  A backend's own table of entries by queue name, of bounded size.
 *
 * Entries outlive the transaction, so a backend that keeps using the same few
 * queues allocates nothing, and one that uses a single queue hashes nothing.
 */
#ifndef ERRAND_QUEUE_TABLE_H
#define ERRAND_QUEUE_TABLE_H

#include "utils/hsearch.h"

#include "errand.h"

/* Set the first two fields.  An entry begins with char[QUEUE_NAME_SIZE]. */
typedef struct QueueTable
{
	const char *name;
	Size entry_size;
	HTAB *hash;
	char *last_entry;
} QueueTable;

extern void *queue_table_search(QueueTable *table, const char *queue);

/* Returns the queue's entry.  A new one is zeroed, except for its name. */
static inline void *
queue_table_enter(QueueTable *table, const char *queue)
{
	if (table->last_entry != NULL && strcmp(table->last_entry, queue) == 0)
		return table->last_entry;
	return queue_table_search(table, queue);
}

/*
 * Empties the table if it has grown large.  Call it at the end of a
 * transaction, once nothing points to an entry.  It cannot fail.
 */
extern void queue_table_trim(QueueTable *table);

#endif /* ERRAND_QUEUE_TABLE_H */
