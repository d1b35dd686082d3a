/*
 * tenants.c
 *	  What keeps one tenant's ready jobs from being handed out.
 *
 * A tenant's limits are judged as its queue's are: under the queue's lock, a
 * claim counts the tenant's leases and reads its log of recent claims.  So they
 * are exact, and there is no counter that a rollback or a crash could upset.
 *
 * A tenant that is paused or at a limit must cost other claims nothing.  So the
 * claim that finds it so parks its turn, in an index that no claim reads.
 * Whoever frees a slot or changes the tenant's settings puts the turn back, and
 * the scheduler does when the rate refills.  Putting one back too soon is
 * harmless, since each claim judges the limits for itself.
 *
 * A transaction that parks a turn and one that frees a slot can miss each
 * other.  So the first has the scheduler look at the tenant, and the scheduler
 * keeps looking while any open transaction may yet give it room.
 */
#include "postgres.h"

#include "policy/followups.h"
#include "policy/tenants/tenants.h"
#include "wakeup/pending_wakeups.h"

static void
limit_room(TenantRoom *room, Restraint restraint, int64 jobs)
{
	if (jobs >= room->jobs)
		return;
	room->jobs = Max(jobs, 0);
	room->restraint = restraint;
}

/*
 * The answer holds for as long as the caller has the queue's lock.  It points
 * to both names.  The tenant "" has no limits.
 */
TenantRoom
tenant_room(Store *store, const char *queue, const char *tenant)
{
	TenantRoom room = {.jobs = PG_INT64_MAX, .lifts = NEVER};
	const TenantSettings *settings = &room.settings;

	if (tenant[0] == '\0')
		return room;
	room.settings = tenant_settings_get(store, queue, tenant);
	if (settings->paused)
		limit_room(&room, RESTRAINT_PAUSED, 0);
	if (room.jobs > 0 && settings->rate_limit > 0)
	{
		rate_read(&room.rate, store, queue, tenant, settings->rate_limit);
		limit_room(&room, RESTRAINT_RATE, rate_room(&room.rate, &room.lifts));
	}
	if (room.jobs > 0 && settings->max_running > 0)
		limit_room(&room, RESTRAINT_FULL,
				   settings->max_running -
					   limits_count_running(store, queue, tenant,
											settings->max_running,
											&room.in_doubt));
	room.in_doubt &= room.restraint == RESTRAINT_FULL;
	return room;
}

/* Records that so many of the tenant's jobs were handed out. */
void
tenant_room_use(TenantRoom *room, int64 jobs)
{
	Assert(jobs <= room->jobs);
	room->jobs -= jobs;
	if (jobs > 0 && room->rate.limit > 0)
		rate_take(&room->rate, jobs);
}

/*
 * limits_begin() for one who will move the job's lease.  It takes the queue's
 * lock if the leases of the queue, or of the job's tenant, are counted.
 */
void
tenant_limits_begin(Limits *limits, Store *store, const Job *job)
{
	bool is_counted =
		job->tenant &&
		tenant_settings_get(store, job->queue, job->tenant).max_running > 0;

	limits_begin(limits, store, job->queue, true);
	if (is_counted)
		limits_lock(limits);
}

/* What keeps a tenant's job from running on after its lease has lapsed. */
Restraint
tenant_refusal(Store *store, const Job *job)
{
	TenantSettings settings =
		tenant_settings_get(store, job->queue, job->tenant);
	int32 most = settings.max_running;
	bool in_doubt;

	if (settings.paused)
		return RESTRAINT_PAUSED;
	if (most > 0 && limits_count_running(store, job->queue, job->tenant, most,
										 &in_doubt) >= most)
		return RESTRAINT_FULL;
	return RESTRAINT_NONE;
}

/*
 * Parks the turn if its tenant has no room, and returns whether it did.  While
 * a slot is in doubt the turn stays, so that a rollback needs only a wake-up.
 */
bool
tenant_park(Store *store, Turn *turn, const TenantRoom *room)
{
	if (room->jobs > 0 || room->in_doubt || !turn_delete(store, turn))
		return false;
	turn_insert(store, turn, TURN_PARKED);

	/* This cannot wait for our commit: the claim may now go to sleep. */
	mailbox_post(DUTY_UNPARK, turn->queue, tenant_hash(turn->tenant), AT_ONCE);
	return true;
}

/*
 * Gives a parked turn's line a turn in the order.  If another transaction has
 * the parked one, it may stay open or roll back, so we cannot rely on it.
 */
static void
put_back(Store *store, Turn *parked)
{
	turn_delete(store, parked);
	if (turn_line_is_empty(store, parked) || turn_exists(store, parked, false))
		return;
	turn_insert(store, parked, TURN_NEW);
	pending_wake_consumer(parked->queue);
}

/*
 * Puts back the parked turns of the tenant with this hash, if it has room.  If
 * it waits for its rate, *next is lowered to when that refills.
 */
Admission
tenant_unpark(Store *store, const char *queue, int64 hash, TimestampTz *next)
{
	const char *judged = "";
	TenantRoom room = {0};
	bool in_doubt = false;
	int changed = 0;
	QueueScan scan;
	Turn turn;

	scan_begin_group(&scan, store, INDEX_PARKED, queue, Int64GetDatum(hash), 0);
	while (changed < TURN_BATCH && scan_next(&scan))
	{
		turn_from_scan(&turn, queue, &scan);
		if (strcmp(turn.tenant, judged) != 0)
		{
			/* Ask first, or a change could commit unseen between the two. */
			judged = pstrdup(turn.tenant);
			in_doubt |= tenant_settings_changing(store, queue, judged);
			room = tenant_room(store, queue, judged);
		}
		in_doubt |= room.jobs > 0 ? !turn.is_free : room.in_doubt;
		*next = Min(*next, room.lifts);
		if (room.jobs > 0)
		{
			changed += turn.is_free;
			put_back(store, &turn);
		}
	}
	scan_end(&scan);

	if (changed == TURN_BATCH)
		return ADMIT_MORE;
	return in_doubt ? ADMIT_IN_DOUBT : ADMIT_DONE;
}

/* For a transaction that may have given the tenant more room. */
void
tenant_reconsider(Store *store, const char *queue, const char *tenant)
{
	int64 hash = tenant_hash(tenant);
	TimestampTz next = NEVER;

	if (tenant_unpark(store, queue, hash, &next) != ADMIT_DONE || next != NEVER)
		followup_add(store, queue,
					 (FollowUp){.kind = FOLLOW_UNPARK, .id = hash});
	pending_wake_consumer(queue);
}

/* Call this once the job's row no longer says that it is running there. */
void
tenant_slot_freed(Store *store, const char *queue, const char *tenant)
{
	if (tenant_settings_get(store, queue, tenant).max_running > 0)
		tenant_reconsider(store, queue, tenant);
}

/* Moves on to the first tenant with a parked turn whose hash is at least so. */
bool
tenant_next_parked(Store *store, const char *queue, int64 *hash)
{
	QueueScan scan;
	bool found;

	scan_begin(&scan, store, INDEX_PARKED, queue, (Position){*hash, 0});
	found = scan_next(&scan);
	*hash = scan.position.major;
	scan_end(&scan);
	return found;
}

/* A job whose turn is parked though its tenant has room, or 0. */
int64
tenant_stranded_job(Store *store, const char *queue, int64 hash)
{
	int64 id = 0;
	QueueScan scan;
	Turn turn;
	Job job;

	scan_begin_group(&scan, store, INDEX_PARKED, queue, Int64GetDatum(hash), 0);
	scan.only_free = true;
	while (id == 0 && scan_next(&scan))
	{
		turn_from_scan(&turn, queue, &scan);
		if (turn_first_job(store, &turn, &job, NULL) &&
			tenant_room(store, queue, turn.tenant).jobs > 0)
			id = job.id;
	}
	scan_end(&scan);
	return id;
}
