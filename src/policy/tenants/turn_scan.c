/*
 * turn_scan.c
 *	  Walking a queue's turns from the front.
 *
 * A turn supersedes the older ones of its line, so that duplicates give no
 * tenant a larger share.  But a producer's turn does not supersede one that a
 * claim has moved, or an enqueue would cost the tenant its place.
 *
 * A turn that a claim has moved to the back counts at once, before that claim
 * commits: the next claim serves the tenant from it, and inserts a newer one.
 * So tenants go on in order, and a lone tenant feeds every consumer, however
 * long a claim stays open.
 *
 * Moving a turn is a delete and an insert, and a scan that ran meanwhile could
 * miss both rows.  So whoever needs the true order, or moves a turn, holds the
 * queue's lock: see limits_lock().
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "policy/limits/limits.h"
#include "policy/tenants/turns.h"

/* How many turns in the order, and how many parked ones, make a sample. */
#define SAMPLE_SIZE 64

/*
 * False if shared memory knows that the queue has no turn in the order, which
 * takes no page.
 */
bool
turns_may_exist(Store *store, const char *queue)
{
	return !scan_known_empty(store, INDEX_TURNS, queue);
}

void
turns_begin(TurnScan *turns, Store *store, const char *queue, bool may_write)
{
	turns->store = store;
	turns->queue = queue;
	turns->may_write = may_write;
	turns->in_doubt = false;
	turns->nahead = 0;
	turns->scratch = AllocSetContextCreate(CurrentMemoryContext, "errand turns",
										   ALLOCSET_DEFAULT_SIZES);
	scan_begin(&turns->scan, store, INDEX_TURNS, queue, POSITION_MIN);
	turns->scan.skips_held = true;
	turns->scan.notes_empty = true;
}

/*
 * Whether a claim can be served from the scan's entry.  A turn that an open
 * transaction has made afresh is for jobs or slots that only it can see.
 */
static bool
is_usable(QueueScan *scan)
{
	TurnState state = DatumGetChar(scan_value(scan, TURN_STATE));

	return scan->verdict == ROW_LIVE
			   ? state != TURN_PARKED
			   : scan->verdict == ROW_ARRIVING && state == TURN_MOVED;
}

/* Whether a newer turn supersedes this.  If that one stays, this is deleted. */
static bool
is_superseded(TurnScan *turns, Turn *turn)
{
	bool may_delete = turns->may_write && turn->is_free;
	bool superseded = false;
	bool newer_stays = false;
	QueueScan scan;

	scan_begin_group(&scan, turns->store, INDEX_TURN_LINES, turn->queue,
					 Int64GetDatum(turn->line), turn->number + 1);
	while (!(may_delete ? newer_stays : superseded) && scan_next(&scan))
	{
		if (!is_usable(&scan) || !turn_owns_entry(turn, &scan))
			continue;
		if (turn->state == TURN_MOVED &&
			DatumGetChar(scan_value(&scan, TURN_STATE)) == TURN_NEW)
			continue;
		superseded = true;
		newer_stays = scan.verdict == ROW_LIVE;
	}
	scan_end(&scan);
	if (may_delete && newer_stays)
		turn_delete(turns->store, turn);
	return superseded;
}

/* Reads on until so many turns are in turns->ahead, if there are so many. */
static bool
look_ahead(TurnScan *turns, int count)
{
	QueueScan *scan = &turns->scan;

	while (turns->nahead < count && scan_next(scan))
	{
		Turn *turn = &turns->ahead[turns->nahead];
		MemoryContext old;

		turns->in_doubt |= scan->verdict != ROW_LIVE;
		if (!is_usable(scan))
			continue;
		turn_from_scan(turn, turns->queue, scan);
		old = MemoryContextSwitchTo(turns->scratch);
		if (!is_superseded(turns, turn))
		{
			scan_end_held_run(scan);
			turns->nahead++;
		}
		MemoryContextSwitchTo(old);
		MemoryContextReset(turns->scratch);
	}
	turns->in_doubt |= scan->in_doubt;
	return turns->nahead >= count;
}

/*
 * The first turn that has not been passed, or NULL.  It lasts until
 * turns_pass().  Both of them reset turns->scratch, which the caller may use.
 */
Turn *
turns_front(TurnScan *turns)
{
	return look_ahead(turns, 1) ? &turns->ahead[0] : NULL;
}

/* Whether no other turn follows the front one at its priority. */
bool
turns_front_is_last(TurnScan *turns)
{
	Assert(turns->nahead > 0);
	return !look_ahead(turns, 2) ||
		   turns->ahead[1].priority != turns->ahead[0].priority;
}

void
turns_pass(TurnScan *turns)
{
	Assert(turns->nahead > 0);
	if (--turns->nahead > 0)
		turns->ahead[0] = turns->ahead[1];
	MemoryContextReset(turns->scratch);
}

void
turns_end(TurnScan *turns)
{
	scan_end(&turns->scan);
	MemoryContextDelete(turns->scratch);
}

static List *
add_sample(List *sample, Store *store, IndexId index, const char *queue)
{
	QueueScan scan;

	scan_begin(&scan, store, index, queue, POSITION_MIN);
	for (int i = 0; i < SAMPLE_SIZE && scan_next(&scan); i++)
	{
		Turn *turn = palloc(sizeof(Turn));

		turn_from_scan(turn, queue, &scan);
		if (!turn_is_shared(turn))
			sample = lappend(sample, turn);
	}
	scan_end(&scan);
	return sample;
}

/*
 * The tenants' turns at the front of the order, and then some parked ones.
 * This is for monitoring, whose cost must not grow with the number of tenants.
 */
List *
turns_sample(Store *store, const char *queue)
{
	return add_sample(add_sample(NIL, store, INDEX_TURNS, queue), store,
					  INDEX_PARKED, queue);
}

/*
 * Adds the tenant's turns from one group of an index.  The index of lines has
 * the parked turns too.  Those are taken only from their own index, so that
 * none comes twice.
 */
static List *
add_group(List *turns, Store *store, IndexId index, const char *queue,
		  const char *tenant, int64 group)
{
	QueueScan scan;
	Turn turn;

	scan_begin_group(&scan, store, index, queue, Int64GetDatum(group), 0);
	while (scan_next(&scan))
	{
		turn_from_scan(&turn, queue, &scan);
		if (strcmp(turn.tenant, tenant) == 0 &&
			(turn.state == TURN_PARKED) == (index == INDEX_PARKED))
			turns = lappend(turns,
							memcpy(palloc(sizeof(Turn)), &turn, sizeof(Turn)));
	}
	scan_end(&scan);
	return turns;
}

static int
compare_lines(const ListCell *a, const ListCell *b)
{
	int64 left = ((const Turn *) lfirst(a))->line;
	int64 right = ((const Turn *) lfirst(b))->line;

	return (left > right) - (left < right);
}

/*
 * The turns of one tenant, each once, in order of line.  The cost follows the
 * priorities that the queue uses, and not its tenants.
 *
 * The lock keeps claims from parking a turn meanwhile.  One may be put back at
 * any time, so the parked turns are read first.
 */
List *
turns_of_tenant(Store *store, const char *queue, const char *tenant)
{
	Position from = POSITION_MIN;
	bool found = true;
	Limits limits;
	List *turns;

	limits_begin(&limits, store, queue, false);
	limits_lock(&limits);
	turns =
		add_group(NIL, store, INDEX_PARKED, queue, tenant, tenant_hash(tenant));
	while (found)
	{
		QueueScan scan;
		int64 priority;

		scan_begin(&scan, store, INDEX_TURNS, queue, from);
		found = scan_next(&scan);
		priority = scan.position.major;
		scan_end(&scan);
		if (found)
			turns = add_group(turns, store, INDEX_TURN_LINES, queue, tenant,
							  tenant_line(tenant, priority));
		found &= priority < PG_INT64_MAX;
		from.major = priority + found;
	}
	limits_end(&limits);
	list_sort(turns, compare_lines);
	return turns;
}
