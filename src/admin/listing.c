/*
 * listing.c
 *	  Which queues exist.
 *
 * No table lists them: a queue exists while it has a job, a setting or a
 * waiting consumer.  Every job and setting is in an index that begins with its
 * queue's name, so a descent of each index finds a queue, whatever its backlog.
 */
#include "postgres.h"

#include "admin/admin.h"
#include "admin/listing.h"
#include "miscadmin.h"
#include "policy/access.h"
#include "queue/queue.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "wakeup/waiters.h"

/* Together these hold every queue's settings, and every job in any state. */
static const IndexId queue_indexes[] = {
	INDEX_QUEUE,  INDEX_LINE,	 INDEX_LEASES,	INDEX_DUE,
	INDEX_DONE,	  INDEX_DEAD,	 INDEX_BLOCKED, INDEX_TENANT_LINES,
	INDEX_TENANT, INDEX_AWAITING};

static int
compare_names(const ListCell *a, const ListCell *b)
{
	return strcmp(lfirst(a), lfirst(b));
}

/* Sorts the names, and returns once each those that the user may read. */
static List *
readable_names(Store *store, List *names)
{
	List *readable = NIL;
	const char *previous = "";
	ListCell *cell;

	list_sort(names, compare_names);
	foreach (cell, names)
	{
		char *name = lfirst(cell);

		if (strcmp(name, previous) != 0 &&
			access_allowed(store, name, ACCESS_READ))
			readable = lappend(readable, name);
		previous = name;
	}
	return readable;
}

/*
 * The queues that the current user may read, in order, as the active snapshot
 * sees them.
 */
List *
queue_names(void)
{
	List *names;
	Store store;

	Assert(ActiveSnapshotSet());
	store_open(&store, NULL);
	names = waiters_queues();
	for (size_t i = 0; i < lengthof(queue_indexes); i++)
	{
		char *name = "";

		while ((name = index_next_queue(&store, queue_indexes[i],
										GetActiveSnapshot(), name)) != NULL)
			names = lappend(names, name);
	}
	names = readable_names(&store, names);
	store_close(&store);
	return names;
}

static bool
queue_exists(Store *store, const char *name)
{
	Datum key;
	Row row;

	if (strlen(name) > MAX_QUEUE_NAME)
		return false;
	key = CStringGetTextDatum(name);
	for (size_t i = 0; i < lengthof(queue_indexes); i++)
		if (row_find_in(store, queue_indexes[i], GetActiveSnapshot(), 1, &key,
						&row))
			return true;
	return waiters_count(name) > 0;
}

/*
 * Those of queue_names() that are among the candidates, which may be any
 * strings.  The cost does not depend on how many other queues there are.
 */
List *
queue_names_among(List *candidates)
{
	List *names = NIL;
	ListCell *cell;
	Store store;

	Assert(ActiveSnapshotSet());
	store_open(&store, NULL);
	foreach (cell, candidates)
	{
		CHECK_FOR_INTERRUPTS();
		if (queue_exists(&store, lfirst(cell)))
			names = lappend(names, lfirst(cell));
	}
	names = readable_names(&store, names);
	store_close(&store);
	return names;
}
