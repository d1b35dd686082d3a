/*-------------------------------------------------------------------------
 *
 * forget.c
 *	  Ending a queue's idempotency keys early.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "queue/access.h"
#include "queue/forget.h"
#include "queue/keys.h"

void
queue_forget_keys(const char *queue)
{
	Store store;

	store_open(&store, "purge_queue");
	access_check(&store, queue, ACCESS_ADMIN);
	keys_forget(&store, queue);
	store_close(&store);
}
