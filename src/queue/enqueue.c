/*
 * enqueue.c
 *	  Adding jobs.
 */
#include "postgres.h"

#include "compat.h"
#include "policy/access.h"
#include "util/check.h"
#include "policy/keys.h"
#include "queue/lifecycle.h"
#include "metrics/stats.h"
#include "utils/memutils.h"

#define BATCH_SIZE 500

static void
check_metadata(const JobSpec *spec)
{
	JsonbValue sqs;

	check_size("metadata", spec->metadata);
	if (!JB_ROOT_IS_OBJECT(spec->metadata))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("metadata must be a JSON object, not %s",
				   excerpt(JsonbToCString(NULL, &spec->metadata->root, 0))));
	if (!spec->from_sqs &&
		getKeyJsonValueFromContainer(&spec->metadata->root, "sqs", 3, &sqs))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("metadata must not have the key \"sqs\""),
				errdetail("That key is reserved for the SQS endpoint."));
}

static void
check_spec(const JobSpec *spec)
{
	check_size("payload", spec->payload);
	if (spec->delay && spec->has_run_at)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a job may have delay or run_at, but not both"));
	if (spec->delay)
		check_duration("delay", spec->delay);
	if (spec->has_run_at)
		check_time("run_at", spec->run_at);
	if (spec->has_max_attempts)
		check_at_least("max_attempts", spec->max_attempts, 0);
	if (spec->unique_key)
		check_key("unique_key", spec->unique_key);
	if (spec->unique_for && spec->unique_key == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("unique_for needs a unique_key"));
	if (spec->unique_for)
		check_duration("unique_for", spec->unique_for);
	if (spec->group_key)
		check_key("group_key", spec->group_key);
	if (spec->metadata)
		check_metadata(spec);
}

static TimestampTz
run_at_of(Store *store, const JobSpec *spec)
{
	if (spec->delay)
		return check_time_after("delay", store->now, spec->delay);
	if (spec->has_run_at && (spec->keep_run_at || spec->run_at > store->now))
		return spec->run_at;
	return store->now;
}

static void
apply_spec(Store *store, Job *job, const JobSpec *spec)
{
	JsonbValue empty = {.type = jbvObject};

	job_set_payload(store, job,
					spec->payload ? spec->payload : JsonbValueToJsonb(&empty));
	job->priority = spec->priority;
	job->max_attempts =
		spec->has_max_attempts ? spec->max_attempts : QUEUE_MAX_ATTEMPTS;
	job->metadata = PointerGetDatum(spec->metadata);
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
	key_renew(store, holder, spec);
	if (strcmp(holder->group_key ? holder->group_key : "",
			   spec->group_key ? spec->group_key : "") == 0)
		job_reschedule(store, holder, run_at);
	else
		job_regroup(store, holder, spec->group_key, run_at);
}

static void
enqueue_keyed(Store *store, const char *queue, JobSpec *spec)
{
	bool replaces = spec->on_conflict == CONFLICT_REPLACE ||
					spec->on_conflict == CONFLICT_UPDATE;
	Job holder;
	KeyClaim claim = key_claim(store, queue, spec, &holder);

	if (claim != KEY_WON && spec->on_conflict == CONFLICT_ERROR)
		ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
				errmsg("unique_key \"%s\" is held in queue \"%s\"",
					   excerpt(spec->unique_key), queue),
				errdetail("Job %lld holds it.", (long long) holder.id));

	if (claim == KEY_WON)
		create_job(store, queue, spec, NULL);
	else if (claim == KEY_FOUND && replaces)
		replace_job(store, &holder, spec);
	if (claim != KEY_RETAINED && replaces)
		key_cancel_jobs(store, queue, spec->unique_key, true);
	if (claim != KEY_WON)
		spec->id = spec->on_conflict == CONFLICT_SKIP ? 0 : holder.id;
}

static int
compare_keys(const ListCell *a, const ListCell *b)
{
	const JobSpec *left = lfirst(a);
	const JobSpec *right = lfirst(b);
	int order = strcmp(left->unique_key, right->unique_key);

	return order != 0 ? order : (left > right) - (left < right);
}

/* Takes a batch's keys in one order, so that two batches cannot deadlock. */
static void
claim_keys_in_order(Store *store, const char *queue, JobSpec *specs, int count,
					MemoryContext scratch)
{
	const char *previous = "";
	List *keyed = NIL;
	ListCell *cell;

	for (int i = 0; i < count; i++)
		if (specs[i].unique_key)
			keyed = lappend(keyed, &specs[i]);
	if (list_length(keyed) < 2)
		return;

	list_sort(keyed, compare_keys);
	foreach (cell, keyed)
	{
		const JobSpec *spec = lfirst(cell);
		MemoryContext old = MemoryContextSwitchTo(scratch);
		Job holder;

		if (strcmp(spec->unique_key, previous) != 0)
			key_claim(store, queue, spec, &holder);
		previous = spec->unique_key;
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
		if (spec->unique_key)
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

	claim_keys_in_order(store, queue, specs, count, scratch);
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
	access_check(&store, queue, ACCESS_PRODUCE);
	for (int i = 0; i < count; i++)
		check_spec(&specs[i]);
	for (int i = 0; i < count; i++)
	{
		specs[i].id = store_next_id();
		specs[i].created = false;
	}

	if (count == 1)
		enqueue_some(&store, queue, specs, count);
	else
		enqueue_in_batches(&store, queue, specs, count);
	store_close(&store);
}
