/*
 * turn_upkeep.c
 *	  Looking at a queue's turns without claiming, and keeping them in order.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "compat.h"
#include "policy/tenants/tenants.h"
#include "wakeup/pending_wakeups.h"

/*
 * How many of the tenants' jobs a claim could take, up to "most".  Sets
 * *in_doubt if there may be more once an open transaction ends.  The caller
 * must hold the queue's lock.
 */
int
tenants_count_claimable(Store *store, const char *queue, int most,
						bool *in_doubt)
{
	bool is_untidy = false;
	int count = 0;
	TurnScan turns;
	Turn *turn;

	turns_begin(&turns, store, queue, false);
	while (count < most && (turn = turns_front(&turns)) != NULL)
	{
		MemoryContext old = MemoryContextSwitchTo(turns.scratch);

		if (!turn_is_shared(turn))
		{
			int64 room = tenant_room(store, queue, turn->tenant).jobs;
			int jobs =
				turn_count_jobs(store, turn, (int) Min(most - count, room));

			count += jobs;
			is_untidy |= jobs == 0;
		}
		MemoryContextSwitchTo(old);
		turns_pass(&turns);
	}
	*in_doubt |= turns.in_doubt || is_untidy;
	turns_end(&turns);
	if (is_untidy)
		mailbox_post(DUTY_TIDY_TURNS, queue, 0, AT_ONCE);
	return count;
}

/* What became of the turn at the front. */
typedef enum Tidied
{
	TURN_IS_DUE,
	TURN_WAS_CHANGED,
	TURN_WAS_LEFT
} Tidied;

static Tidied
tidy_turn(Store *store, Turn *turn)
{
	TenantRoom room;

	if (turn_count_jobs(store, turn, 1) > 0)
	{
		room = tenant_room(store, turn->queue, turn->tenant);
		if (room.jobs > 0)
			return TURN_IS_DUE;
		return tenant_park(store, turn, &room) ? TURN_WAS_CHANGED
											   : TURN_WAS_LEFT;
	}
	if (!turn->is_free || !turn_line_is_empty(store, turn))
		return TURN_WAS_LEFT;
	turn_retire(store, turn);
	return TURN_WAS_CHANGED;
}

/*
 * Deletes or parks the turns ahead of the first that a claim could use.  A
 * claim does the same, but a waiting consumer only looks, and a queue whose
 * jobs were purged may never be claimed from again.
 */
Admission
tenants_tidy(Store *store, const char *queue)
{
	Tidied tidied = TURN_WAS_CHANGED;
	bool in_doubt = false;
	int changed = 0;
	List *shared = NIL;
	Turn *turn = NULL;
	TurnScan turns;
	Limits limits;

	if (!turns_may_exist(store, queue))
		return ADMIT_DONE;
	limits_begin(&limits, store, queue, false);
	limits_lock(&limits);
	turns_begin(&turns, store, queue, true);
	while (tidied != TURN_IS_DUE && changed < TURN_BATCH &&
		   (turn = turns_front(&turns)) != NULL)
	{
		if (turn_is_shared(turn))
			shared = lappend(shared,
							 memcpy(palloc(sizeof(Turn)), turn, sizeof(Turn)));
		else
		{
			MemoryContext old = MemoryContextSwitchTo(turns.scratch);

			tidied = tidy_turn(store, turn);
			MemoryContextSwitchTo(old);
			changed += tidied == TURN_WAS_CHANGED;
			in_doubt |= tidied == TURN_WAS_LEFT;
		}
		turns_pass(&turns);
	}
	turns_end(&turns);

	/* A shared turn keeps its place for as long as any tenant has work. */
	if (turn == NULL)
		foreach_ptr (Turn, doomed, shared)
			turn_delete(store, doomed);
	limits_end(&limits);

	if (changed == TURN_BATCH)
		return ADMIT_MORE;
	return tidied != TURN_IS_DUE && (in_doubt || turns.in_doubt)
			   ? ADMIT_IN_DOUBT
			   : ADMIT_DONE;
}

/*
 * Gives a turn to the first line at or after *line, if it has lost its own, and
 * sets *line to it.  Only a write by hand can lose one.  Returns false if there
 * is no such line.
 */
bool
tenants_restore_turn(Store *store, const char *queue, int64 *line)
{
	QueueScan scan;
	bool found;
	Turn turn;
	Job job;

	scan_begin(&scan, store, INDEX_TENANT_LINES, queue,
			   (Position){*line, PG_INT64_MIN});
	scan.only_free = true;
	found = scan_next(&scan);
	if (found)
	{
		job_from_scan(&job, &scan);
		*line = scan.position.major;
	}
	scan_end(&scan);
	if (!found)
		return false;

	turn_init(&turn, queue, job.tenant, job.priority);
	turn.line = *line;
	if (!turn_exists(store, &turn, true))
	{
		turn_insert(store, &turn, TURN_NEW);
		pending_wake_consumer(queue);
		pending_duty(queue, DUTY_TIDY_TURNS, AT_ONCE);
	}
	return true;
}
