/*
 * enqueue.c
 *	  Adding jobs.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "compat.h"
#include "metrics/stats.h"
#include "policy/access.h"
#include "policy/keys.h"
#include "queue/edit.h"
#include "queue/lifecycle.h"
#include "queue/queue.h"
#include "util/check.h"

/* The jobs that are inserted together, and whose memory is then reused. */
#define BATCH_SIZE 500

static TimestampTz
run_at_of(Store *store, const JobSpec *spec)
{
	if (spec->delay)
		return check_time_after("delay", store->now, spec->delay);
	if (spec->has_run_at && (spec->keep_run_at || spec->run_at > store->now))
		return spec->run_at;
	return store->now;
}

/* The options that a new job takes, and so does a holder that is replaced. */
static void
apply_spec(Store *store, Job *job, const JobSpec *spec)
{
	JsonbValue empty = {.type = jbvObject};

	job_set_payload(store, job,
					spec->payload ? spec->payload : JsonbValueToJsonb(&empty));
	job->topic = spec->topic;
	job->priority = spec->priority;
	job->tenant = spec->tenant;
	job->max_attempts =
		spec->has_max_attempts ? spec->max_attempts : QUEUE_MAX_ATTEMPTS;
	job->metadata = PointerGetDatum(spec->metadata);
	job->timeout = spec->timeout;
	job->unique_until_finished = spec->unique_until == UNTIL_FINISHED;
}

static void
create_job(Store *store, const char *queue, JobSpec *spec, JobBatch *batch)
{
	TimestampTz run_at = run_at_of(store, spec);
	Job job;

	job_init(&job, queue);
	job.id = job.turn = spec->id;
	job.enqueued_at = store->now;
	if (run_at <= store->now)
		job.first_due_at = store->now;
	job.unique_key = spec->unique_key;
	job.group_key = spec->group_key;
	job.cron = spec->cron;
	apply_spec(store, &job, spec);
	job_place(store, &job, run_at, batch);
	stats_count_event(queue, EVENT_ENQUEUED);
	spec->created = true;
}

static void
replace_job(Store *store, Job *holder, const JobSpec *spec)
{
	TimestampTz run_at = spec->on_conflict == CONFLICT_REPLACE
							 ? run_at_of(store, spec)
							 : holder->run_at;

	apply_spec(store, holder, spec);
	if (strcmp(holder->group_key ? holder->group_key : "",
			   spec->group_key ? spec->group_key : "") == 0)
		job_reschedule(store, holder, run_at);
	else
		job_regroup(store, holder, spec->group_key, run_at);
}

static bool
changes_holder(const JobSpec *spec)
{
	return spec->on_conflict == CONFLICT_REPLACE ||
		   spec->on_conflict == CONFLICT_UPDATE;
}

static KeyRequest
key_request(const char *queue, const JobSpec *spec)
{
	return (KeyRequest){.queue = queue,
						.key = spec->unique_key,
						.id = spec->id,
						.hold_for = spec->unique_for,
						.changes_holder = changes_holder(spec)};
}

/* Sets spec->id to that of the key's holder, which may be a new job. */
static void
enqueue_keyed(Store *store, const char *queue, JobSpec *spec)
{
	KeyRequest request = key_request(queue, spec);
	Job holder;
	KeyOutcome outcome = key_acquire(store, &request, &holder);

	if (outcome != KEY_WON && spec->on_conflict == CONFLICT_ERROR)
		key_refuse(queue, spec->unique_key, holder.id);

	if (outcome == KEY_WON)
		create_job(store, queue, spec, NULL);
	else
		spec->id = holder.id;

	if (outcome == KEY_FOUND && request.changes_holder)
	{
		key_renew(store, &request, &holder);
		replace_job(store, &holder, spec);
	}
	if (outcome != KEY_RETAINED && request.changes_holder)
		cancel_retries_by_key(store, &request, spec->id);
}

/* By key, and then by place in the batch. */
static int
compare_keys(const ListCell *a, const ListCell *b)
{
	const JobSpec *left = lfirst(a);
	const JobSpec *right = lfirst(b);
	int order = strcmp(left->unique_key, right->unique_key);

	return order != 0 ? order : (left > right) - (left < right);
}

/*
 * Finds which of the entries that share one key would leave no trace, and has
 * them stand for the first.  Otherwise each would write the same job again,
 * and search past all the versions that the others had left.
 *
 * What matters after the first entry is any that raises an error, the last
 * that changes the holder, and the last that sets its time.
 */
static void
skip_repeats(List *keyed, int first, int end)
{
	bool changed_later = false;
	bool timed_later = false;

	/* A key that is held for no time makes no entry a repeat. */
	for (int i = first; i < end; i++)
	{
		const JobSpec *spec = list_nth(keyed, i);

		if (spec->unique_for && duration_usecs(spec->unique_for) == 0)
			return;
	}

	for (int i = end - 1; i > first; i--)
	{
		JobSpec *spec = list_nth(keyed, i);
		bool sets_time = spec->on_conflict == CONFLICT_REPLACE;

		if (spec->on_conflict != CONFLICT_ERROR &&
			(!changes_holder(spec) || changed_later) &&
			(!sets_time || timed_later))
			spec->repeats = list_nth(keyed, first);
		changed_later |= changes_holder(spec);
		timed_later |= sets_time;
	}
}

/* Takes a batch's keys in one order, so that two batches cannot deadlock. */
static void
acquire_keys_in_order(Store *store, const char *queue, JobSpec *specs,
					  int count, MemoryContext scratch)
{
	List *keyed = NIL;
	int end;

	for (int i = 0; i < count; i++)
		if (specs[i].unique_key)
			keyed = lappend(keyed, &specs[i]);
	if (list_length(keyed) < 2)
		return;

	list_sort(keyed, compare_keys);
	for (int first = 0; first < list_length(keyed); first = end)
	{
		KeyRequest request = key_request(queue, list_nth(keyed, first));
		MemoryContext old = MemoryContextSwitchTo(scratch);
		Job holder;

		for (end = first + 1; end < list_length(keyed); end++)
		{
			const JobSpec *next = list_nth(keyed, end);

			if (strcmp(next->unique_key, request.key) != 0)
				break;
			request.changes_holder |= changes_holder(next);
		}
		skip_repeats(keyed, first, end);
		key_acquire(store, &request, &holder);
		MemoryContextSwitchTo(old);
		MemoryContextReset(scratch);
	}
}

static void
enqueue_some(Store *store, const char *queue, JobSpec *specs, int count)
{
	JobBatch batch = {palloc(count * sizeof(Job)), 0};

	for (JobSpec *spec = specs; spec < specs + count; spec++)
	{
		CHECK_FOR_INTERRUPTS();
		if (spec->repeats)
			spec->id = spec->repeats->id;
		else if (spec->unique_key)
			enqueue_keyed(store, queue, spec);
		else
			create_job(store, queue, spec, &batch);
	}
	job_batch_save(store, &batch);
}

static void
enqueue_in_batches(Store *store, const char *queue, JobSpec *specs, int count)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "errand enqueue", ALLOCSET_DEFAULT_SIZES);

	acquire_keys_in_order(store, queue, specs, count, scratch);
	for (int first = 0; first < count; first += BATCH_SIZE)
	{
		MemoryContext old = MemoryContextSwitchTo(scratch);

		enqueue_some(store, queue, specs + first,
					 Min(count - first, BATCH_SIZE));
		MemoryContextSwitchTo(old);
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
}

void
queue_enqueue(const char *queue, JobSpec *specs, int count)
{
	Store store;

	store_open(&store, "enqueue");
	check_queue_name("queue", queue);
	if (count != 1 || specs[0].topic == NULL)
		access_check(&store, queue, ACCESS_PRODUCE);
	for (int i = 0; i < count; i++)
		spec_check(&specs[i]);
	for (int i = 0; i < count; i++)
	{
		specs[i].id = store_next_id();
		specs[i].created = false;
		specs[i].repeats = NULL;
	}

	if (count == 1)
		enqueue_some(&store, queue, specs, count);
	else
		enqueue_in_batches(&store, queue, specs, count);
	store_close(&store);

	for (int i = 0; i < count; i++)
		if (!specs[i].created && specs[i].on_conflict == CONFLICT_SKIP)
			specs[i].id = 0;
}
