/*
 * tenant_duties.c
 *	  The duties that look after tenants' turns.
 */
#include "postgres.h"

#include "policy/tenants/tenants.h"
#include "scheduler/sweeps.h"
#include "scheduler/tenant_duties.h"

/* For the tenant whose hash is the task's argument. */
void
unpark_tenant(TaskStep *step, Store *store)
{
	Admission admission =
		tenant_unpark(store, step->task->queue, step->task->arg, &step->next);

	step_report_look(step, store, FOLLOW_UNPARK, admission);
}

void
tidy_turns(TaskStep *step, Store *store)
{
	step_report(step, tenants_tidy(store, step->task->queue));
}

/* A tenant that must be looked at again gets a task of its own. */
static bool
unpark_next(TaskStep *step, Store *store, int64 *hash)
{
	const char *queue = step->task->queue;
	TimestampTz next = NEVER;

	if (!tenant_next_parked(store, queue, hash))
		return false;
	if (tenant_unpark(store, queue, *hash, &next) != ADMIT_DONE ||
		next != NEVER)
		task_add(DUTY_UNPARK, queue, *hash);
	return true;
}

void
unpark_all_tenants(TaskStep *step, Store *store)
{
	sweep_hashes(step, store, unpark_next);
}

static bool
restore_next(TaskStep *step, Store *store, int64 *line)
{
	return tenants_restore_turn(store, step->task->queue, line);
}

void
restore_turns(TaskStep *step, Store *store)
{
	/* The sweep that finds the work for listeners sees no tenant's job. */
	if (!step->progress->midway)
		task_add(DUTY_ANNOUNCE, step->task->queue, 0);
	sweep_hashes(step, store, restore_next);
}
