/*
 * tenant_duties.c
 *	  The duties that look after tenants' turns and rates.
 */
#include "postgres.h"

#include "policy/tenants/tenants.h"
#include "scheduler/tenant_duties.h"

#define TENANTS_PER_STEP 200

/* Pruning rates rests for this many times as long as it worked. */
#define REST_FACTOR 20
#define LEAST_REST (250 * USECS_PER_MSEC)

static void
report(TaskStep *step, Admission admission)
{
	step->met_held_rows |= admission == ADMIT_IN_DOUBT;
	if (admission == ADMIT_MORE)
		step->next = AT_ONCE;
}

/* For the tenant whose hash is the task's argument. */
void
unpark_tenant(TaskStep *step, Store *store)
{
	report(step, tenant_unpark(store, step->task->queue, step->task->arg,
							   &step->next));
}

void
tidy_turns(TaskStep *step, Store *store)
{
	report(step, tenants_tidy(store, step->task->queue));
}

/*
 * Calls "visit" for some more of a queue's hashes, in order.  It must move on
 * to the first hash that is at least the one given, or return false.
 */
static void
sweep_hashes(TaskStep *step, Store *store,
			 bool (*visit)(Store *store, const char *queue, int64 *hash))
{
	TaskProgress *progress = step->progress;
	int64 hash = progress->midway ? progress->position.major : PG_INT64_MIN;
	bool more = true;

	for (int i = 0; i < TENANTS_PER_STEP && more; i++)
	{
		more = visit(store, step->task->queue, &hash) && hash < PG_INT64_MAX;
		hash += more;
	}
	progress->position.major = hash;
	progress->midway = more;
	if (more)
		step->next = AT_ONCE;
}

/* A tenant that must be looked at again gets a task of its own. */
static bool
unpark_next(Store *store, const char *queue, int64 *hash)
{
	TimestampTz next = NEVER;

	if (!tenant_next_parked(store, queue, hash))
		return false;
	if (tenant_unpark(store, queue, *hash, &next) != ADMIT_DONE ||
		next != NEVER)
		task_add(DUTY_ADMIT, queue, *hash);
	return true;
}

void
unpark_all_tenants(TaskStep *step, Store *store)
{
	sweep_hashes(step, store, unpark_next);
}

void
restore_turns(TaskStep *step, Store *store)
{
	/* The sweep that finds the work for listeners sees no tenant's job. */
	if (!step->progress->midway)
		task_add(DUTY_ANNOUNCE, step->task->queue, 0);
	sweep_hashes(step, store, tenants_restore_turn);
}

void
prune_tenant_rates(TaskStep *step, Store *store)
{
	MonoTime began = monotonic_now();
	MonoTime ended;

	step->next = tenant_rates_prune();
	ended = monotonic_now();
	step->rest_until = ended + Max((ended - began) * REST_FACTOR, LEAST_REST);
}
