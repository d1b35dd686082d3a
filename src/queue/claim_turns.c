/*
 * claim_turns.c
 *	  Sharing a claim out among a queue's tenants.
 *
 * Priority comes first, so the claim goes through the priorities in order.  At
 * one priority it takes a job for each turn, from the front.  If it wants more
 * when it has met them all, it goes round them again, in memory.  Only at the
 * end does it move each turn that it used, so a batch writes one row for each
 * tenant and not for each job.
 *
 * policy/tenants/turns.c explains the turns, and claim.c takes the jobs.
 */
#include "postgres.h"

#include "lib/ilist.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "policy/tenants/tenants.h"
#include "queue/claim_turns.h"

/* How many turn numbers the scan reads at first: see QueueScan's window. */
#define TURN_WINDOW 64

/* A line that the claim is taking jobs from. */
typedef struct Share
{
	dlist_node link;
	Turn turn;
	TenantRoom room;
	int64 from;	   /* where in the line to go on */
	bool has_more; /* the line had another job when it was last read */
} Share;

typedef struct Rotation
{
	const Claimer *claimer;
	Store *store;
	const char *queue;
	List **rates_used;
	TurnScan turns;

	/* The lines that were served, each list from the longest ago. */
	dlist_head going_on;
	dlist_head stopped;

	/* The names of their tenants, or NULL: see note_share(). */
	HTAB *tenants;
} Rotation;

static bool
may_take(const Rotation *rotation)
{
	return rotation->claimer->may_take(rotation->claimer->state);
}

/* Takes up to "most" jobs from the line, and returns how many. */
static int
serve(Rotation *rotation, Share *share, int most)
{
	const Claimer *claimer = rotation->claimer;
	MemoryContext old = MemoryContextSwitchTo(rotation->turns.scratch);
	QueueScan scan;
	int taken;

	/* The jobs that are taken must outlast the scratch context. */
	turn_scan_jobs(&scan, rotation->store, &share->turn, share->from);
	MemoryContextSwitchTo(old);
	taken = claimer->take(claimer->state, &scan, share->turn.tenant,
						  (int) Min(most, share->room.jobs));
	share->has_more = !scan.finished;
	share->from = scan.position.minor;
	limits_end_line(&scan);
	tenant_room_use(&share->room, taken);
	return taken;
}

static void
line_up(Rotation *rotation, Share *share, int taken)
{
	bool goes_on = taken > 0 && share->has_more && share->room.jobs > 0;

	dlist_push_tail(goes_on ? &rotation->going_on : &rotation->stopped,
					&share->link);
}

/* A turn that gave no job keeps its place, unless it is of no use there. */
static void
settle_unused(Store *store, Share *share)
{
	Turn *turn = &share->turn;

	if (share->has_more)
		tenant_park(store, turn, &share->room);
	else if (turn->is_free && turn_line_is_empty(store, turn))
		turn_retire(store, turn);
}

/* If another transaction has the turn, a newer one supersedes it. */
static void
settle_used(Store *store, Share *share)
{
	if (!share->has_more)
		turn_retire(store, &share->turn);
	else if (!tenant_park(store, &share->turn, &share->room))
	{
		turn_delete(store, &share->turn);
		turn_insert(store, &share->turn, TURN_MOVED);
	}
}

/*
 * Notes that the tenant has a share.  The claim may yet meet another turn of
 * the line, and a second share would use the tenant's room twice.
 */
static void
note_share(Rotation *rotation, const char *tenant)
{
	if (rotation->tenants == NULL)
	{
		HASHCTL info = {.keysize = MAX_KEY_LENGTH + 1,
						.entrysize = MAX_KEY_LENGTH + 1,
						.hcxt = CurrentMemoryContext};

		rotation->tenants =
			hash_create("errand shares", 16, &info,
						HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
	}
	hash_search(rotation->tenants, tenant, HASH_ENTER, NULL);
}

/* Takes the first job for a turn, unless its line has a share already. */
static void
open_share(Rotation *rotation, const Turn *turn)
{
	MemoryContext old;
	Share *share;
	int taken;

	if (rotation->tenants &&
		hash_search(rotation->tenants, turn->tenant, HASH_FIND, NULL))
		return;

	share = palloc(sizeof(Share));
	old = MemoryContextSwitchTo(rotation->turns.scratch);
	share->turn = *turn;
	share->from = PG_INT64_MIN;
	share->room =
		tenant_room(rotation->store, rotation->queue, share->turn.tenant);
	MemoryContextSwitchTo(old);

	taken = serve(rotation, share, 1);
	if (taken > 0)
	{
		line_up(rotation, share, taken);
		if (may_take(rotation))
			note_share(rotation, turn->tenant);
		return;
	}
	MemoryContextSwitchTo(rotation->turns.scratch);
	settle_unused(rotation->store, share);
	MemoryContextSwitchTo(old);
	pfree(share);
}

/* Serves the lines that have more, one job at a time unless one is alone. */
static void
go_round(Rotation *rotation)
{
	dlist_head *lines = &rotation->going_on;

	while (!dlist_is_empty(lines) && may_take(rotation))
	{
		Share *share = dlist_container(Share, link, dlist_pop_head_node(lines));

		line_up(rotation, share,
				serve(rotation, share, dlist_is_empty(lines) ? INT_MAX : 1));
		MemoryContextReset(rotation->turns.scratch);
	}
}

static void
settle_all(Rotation *rotation, dlist_head *shares)
{
	MemoryContext old = MemoryContextSwitchTo(rotation->turns.scratch);

	while (!dlist_is_empty(shares))
	{
		Share *share =
			dlist_container(Share, link, dlist_pop_head_node(shares));

		rate_save(&share->room.rate, rotation->store, rotation->rates_used);
		settle_used(rotation->store, share);
		pfree(share);
		MemoryContextReset(rotation->turns.scratch);
	}
	MemoryContextSwitchTo(old);
}

/*
 * Serves the turns of one priority.  "has_plain" says that jobs with no tenant
 * may be waiting at it too.  If they have no turn, they join at the back.
 */
static void
serve_priority(Rotation *rotation, int64 priority, bool has_plain)
{
	Store *store = rotation->store;
	bool has_joined = false;
	Turn shared;
	Turn *turn;

	turn_init(&shared, rotation->queue, "", priority);
	if (has_plain && !turn_exists(store, &shared, false) &&
		!turn_line_is_empty(store, &shared))
	{
		turn_insert(store, &shared, TURN_MOVED);
		has_joined = true;
	}

	while (may_take(rotation) &&
		   (turn = turns_front(&rotation->turns)) != NULL &&
		   turn->priority == priority)
	{
		has_joined &= !turn_is_shared(turn);
		open_share(rotation, turn);
		turns_pass(&rotation->turns);
	}

	/* The scan may have read its page before the shared turn was put there. */
	if (has_joined && may_take(rotation))
		open_share(rotation, &shared);

	go_round(rotation);
	settle_all(rotation, &rotation->stopped);
	settle_all(rotation, &rotation->going_on);
	hash_destroy(rotation->tenants);
	rotation->tenants = NULL;
}

/*
 * Takes the jobs that have no tenant, from the priority "from" to just before
 * "to".  Returns where the next of them may be.
 */
static Position
serve_plain(Rotation *rotation, int64 from, Position to)
{
	const Claimer *claimer = rotation->claimer;
	QueueScan scan;

	if (scan_known_empty(rotation->store, INDEX_LINE, rotation->queue))
		return POSITION_MAX;
	limits_begin_line(&scan, rotation->store, INDEX_LINE, rotation->queue,
					  (Position){from, PG_INT64_MIN});
	scan.notes_empty = from == PG_INT64_MIN;
	scan.to = to;
	claimer->take(claimer->state, &scan, NULL, INT_MAX);
	limits_end_line(&scan);
	return scan.finished ? scan.resume : POSITION_MAX;
}

/*
 * Takes jobs until the claim is full, or the queue has no more to give.  The
 * caller must hold the queue's lock.
 */
void
claim_in_turns(const Claimer *claimer, Limits *limits)
{
	Rotation rotation = {.claimer = claimer,
						 .store = limits->store,
						 .queue = limits->settings->queue,
						 .rates_used = limits->rates_used};
	TurnScan *turns = &rotation.turns;
	int64 from = PG_INT64_MIN;

	Assert(limits->locked);
	dlist_init(&rotation.going_on);
	dlist_init(&rotation.stopped);
	turns_begin(turns, rotation.store, rotation.queue, true);
	turns->scan.window = TURN_WINDOW;
	while (may_take(&rotation))
	{
		Turn *front = turns_front(turns);
		Position plain;

		if (front == NULL)
		{
			serve_plain(&rotation, from, POSITION_MAX);
			break;
		}

		/* The shared turn is not needed once it is alone at its priority. */
		if (turn_is_shared(front) && turns_front_is_last(turns))
		{
			turn_delete(rotation.store, front);
			turns_pass(turns);
			continue;
		}

		plain = serve_plain(&rotation, from,
							(Position){front->priority, PG_INT64_MIN});
		from = front->priority;
		if (may_take(&rotation))
			serve_priority(&rotation, from,
						   plain.major == from && plain.minor != PG_INT64_MAX);
	}
	turns_end(turns);
}
