/*
 * enqueue.c
 *	  Adding jobs.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "compat.h"
#include "metrics/stats.h"
#include "policy/access.h"
#include "policy/keys/keys.h"
#include "policy/workflows/deadlocks.h"
#include "queue/edit.h"
#include "queue/entry_keys.h"
#include "queue/entry_names.h"
#include "queue/lifecycle.h"
#include "queue/prerequisites.h"
#include "queue/queue.h"
#include "store/shard_map.h"
#include "util/check.h"
#include "util/scratch.h"
#include "util/text.h"
#include "util/trace.h"

/* The jobs that are inserted together, and whose memory is then reused. */
#define PART_SIZE 500

/* One call, whose entries are either in "specs" or all that "reader" has. */
typedef struct Enqueuing
{
	Store store;
	const char *queue;
	JobSpec *specs;
	const SpecReader *reader;
	EntryDone *done; /* optional */
	void *done_arg;
	const Layout *layout;
	Batch batch;
	bool uses_names; /* some entry's "after" has a string */

	/* The entry that an error would be about, or NULL. */
	const JobSpec *current;
} Enqueuing;

/* Works on "count" entries, of which the first is in that place. */
typedef void PartStep(Enqueuing *call, JobSpec *specs, int first, int count);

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
					spec->packed_payload
						? spec->packed_payload
						: payload_pack(spec->payload
										   ? spec->payload
										   : JsonbValueToJsonb(&empty)));
	job->topic = spec->topic;
	job->priority = spec->priority;
	job->tenant = spec->tenant;
	job->max_attempts =
		spec->has_max_attempts ? spec->max_attempts : QUEUE_MAX_ATTEMPTS;
	job->metadata = PointerGetDatum(trace_add(spec->metadata, trace_current()));
	job->timeout = spec->timeout;
	job->unique_until_finished = spec->unique_until == UNTIL_FINISHED;
}

/* Makes a new job, or a holder that is replaced, wait as the spec says. */
static void
await_prerequisites(Store *store, Job *job, const JobSpec *spec,
					JobBatch *batch)
{
	/* A holder that is suspended will suspend itself again when it runs. */
	wait_abandon(job);
	job->workflow &= ~RUNS_ON_FAILURE;
	if (spec->on_failure == FAILURE_RUN)
		job->workflow |= RUNS_ON_FAILURE;
	job_await(store, job, prerequisites_add(store, job, spec->after), batch);
}

/* The spec has its id, and its key is held already. */
static void
create_job(Store *store, JobSpec *spec, JobBatch *batch)
{
	TimestampTz run_at = run_at_of(store, spec);
	Job job;

	job_init(&job, spec->queue);
	job.id = job.turn = spec->id;
	job.enqueued_at = store->now;
	if (run_at <= store->now)
		job.first_due_at = store->now;
	job.unique_key = spec->unique_key;
	job.group_key = spec->group_key;
	job.cron = spec->cron;
	apply_spec(store, &job, spec);
	job.parent = spec->parent;
	if (spec->parent != 0)
		edges_insert(store, spec->parent, CHILD_ROUND, &job.id, 1);
	if (spec->is_prerequisite || spec->parent != 0)
		job.workflow |= HAS_DEPENDENTS;
	if (spec_has_prerequisites(spec))
	{
		job.run_at = run_at;
		await_prerequisites(store, &job, spec, batch);
	}
	else
		job_place(store, &job, run_at, batch);
	stats_count_event(spec->queue, EVENT_ENQUEUED);
	spec->created = true;
}

/* Gives the spec's options to the locked job that holds its key. */
static void
replace_job(Store *store, Job *holder, const JobSpec *spec)
{
	TimestampTz run_at = spec->on_conflict == CONFLICT_REPLACE
							 ? run_at_of(store, spec)
							 : holder->run_at;
	bool changes_group = !same_text(holder->group_key, spec->group_key);

	apply_spec(store, holder, spec);
	if (changes_group)
		job_regroup(store, holder, spec->group_key, run_at);
	else
		job_reschedule(store, holder, run_at);
	if (spec_has_prerequisites(spec) && !state_is_final(holder->state) &&
		job_lock(store, holder, LockTupleExclusive, LockWaitBlock))
		await_prerequisites(store, holder, spec, NULL);
	if (changes_group || spec_has_prerequisites(spec))
		deadlock_refuse(store, holder);
}

/* A publisher's right to the topic does not reach the queue's other jobs. */
static KeyRequest
key_request(Store *store, const JobSpec *spec)
{
	return (KeyRequest){
		.queue = spec->queue,
		.key = spec->unique_key,
		.id = spec->id,
		.hold_for = spec->unique_for,
		.changes_holder = conflict_changes_holder(spec->on_conflict),
		.topic = spec->topic,
		.only_topic = spec->topic != NULL &&
					  !access_allowed(store, spec->queue, ACCESS_PRODUCE)};
}

/*
 * For a replace or an update that found its job unstarted, and still could not
 * change it.  The producer did nothing wrong, so an error must not fail its
 * transaction.  A change that comes after the job has started gets no warning:
 * unique_for or unique_until asks for it to be ignored.
 */
static void
warn_of_missed_change(const JobSpec *spec)
{
	ereport(WARNING, errcode(ERRCODE_WARNING),
			errmsg("job %lld, which holds unique_key \"%s\", was not changed",
				   (long long) spec->id, excerpt(spec->unique_key)),
			errdetail("Other transactions kept it locked until it was due to "
					  "start."),
			errhint("Enqueue the change again once the key is free."));
}

/* Sets spec->id to that of the key's holder, which may be a new job. */
static void
enqueue_keyed(Store *store, JobSpec *spec)
{
	KeyRequest request = key_request(store, spec);
	Job holder;
	KeyOutcome outcome = key_acquire(store, &request, &holder);

	/* The copy is no duplicate of that job, and must not be lost to it. */
	if (outcome == KEY_FOREIGN)
	{
		spec->unique_key = NULL;
		spec->unique_until = UNTIL_CLAIMED;
		create_job(store, spec, NULL);
		return;
	}
	if (outcome != KEY_WON && spec->on_conflict == CONFLICT_ERROR)
		key_refuse(spec->queue, spec->unique_key, holder.id);

	if (outcome == KEY_WON)
		create_job(store, spec, NULL);
	else
		spec->id = holder.id;

	if (outcome == KEY_FOUND && request.changes_holder)
	{
		key_renew(store, &request, &holder);
		replace_job(store, &holder, spec);
	}
	else if (outcome == KEY_FOUND && spec->after)
		prerequisites_check(store, spec->after);
	if (!request.changes_holder)
		return;
	spec->turned_away = outcome == KEY_STARVING;
	if (outcome == KEY_WON || outcome == KEY_FOUND)
		cancel_retries_by_key(store, &request, spec->id);
	else if (outcome != KEY_RETAINED || spec->came_in_time)
		warn_of_missed_change(spec);
}

static void
check_queue(Store *store, const char *queue)
{
	check_queue_name("queue", queue);
	access_check(store, queue, ACCESS_PRODUCE);
}

/* Raises EQ002 unless the job may be made on this shard. */
static void
check_shard(Store *store, const JobSpec *spec)
{
	Job parent;

	if (layout_rightful_shard(spec->queue, NULL) == NULL)
		return;
	if (spec->parent != 0 && job_find(store, spec->parent, &parent))
		layout_require_queue(spec->queue, parent.queue);
	else
		layout_require_queue(spec->queue, spec->cron ? spec->queue : NULL);
}

/* Checks the entries, and notes whatever may tie one to another. */
static void
survey_part(Enqueuing *call, JobSpec *specs, int first, int count)
{
	for (int i = 0; i < count; i++)
	{
		JobSpec *spec = &specs[i];

		call->current = spec;
		if (spec->queue != call->queue &&
			(i == 0 || strcmp(spec->queue, specs[i - 1].queue) != 0))
			check_queue(&call->store, spec->queue);
		if (spec->topic == NULL)
			spec_check(spec);
		if (call->layout != NULL)
			check_shard(&call->store, spec);
		if (spec->name)
			entry_names_add(&call->batch, spec->name, first + i);
		if (spec->unique_key && call->batch.count > 1)
			entry_keys_add(&call->batch, spec, first + i);
		call->uses_names |= spec->after && spec->after->names;
	}
}

static void
check_shards_of_part(Enqueuing *call, JobSpec *specs, int first, int count)
{
	for (int i = 0; i < count; i++)
		check_shard(&call->store, &specs[i]);
}

static void
resolve_part(Enqueuing *call, JobSpec *specs, int first, int count)
{
	for (int i = 0; i < count; i++)
	{
		call->current = &specs[i];
		if (specs[i].after)
			entry_names_resolve(&call->batch, specs[i].after, first + i);
	}
}

/* A new job that has no key is left in "unsaved". */
static void
enqueue_entry(Enqueuing *call, JobSpec *spec, int place, JobBatch *unsaved)
{
	Store *store = &call->store;
	Batch *batch = &call->batch;
	Entry *entry = &batch->entries[place];

	spec->id = batch->ids[place];
	spec->is_prerequisite = entry->is_prerequisite;
	spec->came_in_time = entry->came_in_time;
	spec->created = spec->turned_away = false;
	if (spec->after)
	{
		/* It may wait for any of the earlier entries. */
		job_batch_save(store, unsaved);
		entry_names_fill_ids(batch, spec->after, place);
	}

	call->current = spec;
	if (entry->repeats)
		spec->id = batch->ids[entry->repeats - 1];
	else if (spec->unique_key)
		enqueue_keyed(store, spec);
	else
		create_job(store, spec, unsaved);
	if (!spec->created && !conflict_changes_holder(spec->on_conflict))
		entry_names_check_holder(store, batch, spec);
	call->current = NULL;

	batch->ids[place] = spec->id;
	entry->created = spec->created;
	if (spec->turned_away ||
		(!spec->created && spec->on_conflict == CONFLICT_SKIP))
		spec->id = 0;
}

static void
enqueue_part(Enqueuing *call, JobSpec *specs, int first, int count)
{
	JobBatch unsaved = {palloc(count * sizeof(Job)), 0};

	for (int i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		enqueue_entry(call, &specs[i], first + i, &unsaved);
	}
	job_batch_save(&call->store, &unsaved);
	for (int i = 0; call->done && i < count; i++)
		call->done(&specs[i], call->done_arg);
}

static void
visit_part(Enqueuing *call, PartStep *step, JobSpec *specs, int first,
		   int count)
{
	ErrorContextCallback callback = {error_context_stack, spec_name_entry,
									 &call->current};

	for (int i = 0; i < count; i++)
		if (specs[i].queue == NULL)
			specs[i].queue = call->queue;
	call->current = NULL;
	error_context_stack = &callback;
	step(call, specs, first, count);
	error_context_stack = callback.previous;
}

/* A reader's entries are read afresh each time, to hold only one part. */
static void
visit_parts(Enqueuing *call, PartStep *step)
{
	int total = call->batch.count;
	SpecReader reader;

	if (call->reader == NULL && total == 1)
	{
		visit_part(call, step, call->specs, 0, 1);
		return;
	}
	if (call->reader)
		reader = *call->reader;
	for (int first = 0; first < total; first += PART_SIZE)
	{
		MemoryContext scratch = scratch_begin();
		int count = Min(total - first, PART_SIZE);
		JobSpec *specs = call->reader
							 ? spec_reader_next(&reader, PART_SIZE, &count)
							 : call->specs + first;

		visit_part(call, step, specs, first, count);
		scratch_end(scratch);
	}
}

/* The caller has set the queue, where the entries are, and any "done". */
static void
enqueue_all(Enqueuing *call, int count)
{
	Store *store = &call->store;
	Batch *batch = &call->batch;

	store_open(store, "enqueue");
	call->layout = layout_get();
	check_queue_name("queue", call->queue);
	if (count != 1 || call->reader != NULL || call->specs->topic == NULL)
		access_check(store, call->queue, ACCESS_PRODUCE);
	*batch = (Batch){.context = CurrentMemoryContext,
					 .count = count,
					 .entries = palloc0(count * sizeof(Entry)),
					 .ids = palloc(count * sizeof(int64))};

	visit_parts(call, survey_part);
	if (batch->names != NIL)
		entry_names_sort(batch);
	if (call->uses_names)
		visit_parts(call, resolve_part);
	store_next_ids(batch->ids, count);
	entry_keys_acquire(store, batch);
	visit_parts(call, enqueue_part);

	/* A move that began before our rows were written has not seen them. */
	if (call->layout != NULL && layout_get_latest() != call->layout)
		visit_parts(call, check_shards_of_part);
	store_close(store);
}

void
queue_enqueue(const char *queue, JobSpec *specs, int count)
{
	Enqueuing call = {.queue = queue, .specs = specs};

	enqueue_all(&call, count);
}

/* Whether what some entry does may depend on the other entries of its batch. */
static bool
may_be_tied(const JobSpec *specs, int count)
{
	for (const JobSpec *spec = specs; spec < specs + count; spec++)
		if (spec->unique_key || spec->name ||
			(spec->after && spec->after->names))
			return true;
	return false;
}

/*
 * Each part is enqueued as it is read, until one has a key or a name.  That and
 * all the rest are one batch.  Even with no entries, the access is checked.
 */
void
queue_enqueue_entries(const char *queue, SpecReader *reader, EntryDone *done,
					  void *arg)
{
	MemoryContext scratch = scratch_begin();

	do
	{
		Enqueuing call = {.queue = queue, .done = done, .done_arg = arg};
		SpecReader start = *reader;
		int count;
		JobSpec *specs = spec_reader_next(reader, PART_SIZE, &count);

		if (reader->done < reader->total && may_be_tied(specs, count))
		{
			call.reader = &start;
			count = start.total - start.done;
			reader->done = reader->total;
		}
		else
			call.specs = specs;
		enqueue_all(&call, count);
		MemoryContextReset(scratch);
	} while (reader->done < reader->total);
	scratch_end(scratch);
}
