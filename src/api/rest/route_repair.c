/*-------------------------------------------------------------------------
 *
 * route_repair.c
 *	  The routes that change a list of jobs, redrive a queue, or run a cron.
 *
 * A job that is absent or in the wrong state is skipped, as its SQL function
 * would return false.  Any error undoes the whole list, as it would undo a
 * statement that called the function for each id.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "admin/job_locks.h"
#include "admin/repair.h"
#include "api/rest/json.h"
#include "api/rest/routes.h"
#include "cron/crons.h"
#include "util/check.h"

#define MAX_IDS 10000

/* What to do to each job of a list. */
typedef struct ListChange
{
	const char *function; /* its name in SQL */
	Access access;
	Outcome (*apply)(int64 id, const struct ListChange *change);

	/* The function's other arguments. */
	const char *queue;
	const char *error;
	bool permanent;
} ListChange;

static int64 *
read_ids(const JsonbValue *value, int *count)
{
	int64 *ids;

	require_field("ids", value);
	if (value->type != jbvBinary ||
		!JsonContainerIsArray(value->val.binary.data))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("ids must be an array of integers"));
	*count = (int) JsonContainerSize(value->val.binary.data);
	if (*count > MAX_IDS)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("ids must have at most %d elements, not %d", MAX_IDS,
					   *count),
				errhint("Send them in several requests."));

	ids = palloc(*count * sizeof(int64));
	for (int i = 0; i < *count; i++)
		ids[i] = field_int64("each of ids", getIthJsonbValueFromContainer(
												value->val.binary.data, i));
	return ids;
}

static void
name_job(void *id)
{
	errcontext("job %lld", (long long) *(int64 *) id);
}

/* Sets done[i] to whether the change applied to ids[i]. */
static void
apply_to_each(const ListChange *change, const int64 *ids, int count, bool *done)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "errand change jobs", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	int64 id = 0;
	ErrorContextCallback callback = {error_context_stack, name_job, &id};

	error_context_stack = &callback;
	for (int i = 0; i < count; i++)
	{
		id = ids[i];
		CHECK_FOR_INTERRUPTS();
		done[i] = change->apply(id, change) == OUTCOME_DONE;
		MemoryContextReset(scratch);
	}
	error_context_stack = callback.previous;
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

static void
put_ids(StringInfo out, const char *name, const int64 *ids, int count,
		const bool *done, bool wanted)
{
	put_raw(out, name, "[");
	for (int i = 0; i < count; i++)
	{
		if (done[i] == wanted)
			put_int(out, NULL, ids[i]);
	}
	appendStringInfoChar(out, ']');
}

static void
change_list(Request *request, const JsonbValue *list, const ListChange *change)
{
	int count;
	int64 *ids = read_ids(list, &count);
	bool *done = palloc(count * sizeof(bool));
	StringInfo out;

	count = queue_lock_jobs(change->function, ids, count, change->access);
	apply_to_each(change, ids, count, done);

	out = reply_object(request, 200);
	put_ids(out, "ids", ids, count, done, true);
	put_ids(out, "skipped", ids, count, done, false);
	appendStringInfoChar(out, '}');
}

/* For a function that takes nothing but the id. */
static void
change_plain_list(Request *request, const ListChange *change)
{
	static const char *const names[] = {"ids"};
	JsonbValue ids;

	body_fields(request, names, &ids);
	change_list(request, &ids, change);
}

static Outcome
retry_one(int64 id, const ListChange *change)
{
	return queue_retry(id);
}

void
route_retry_jobs(Request *request, const char *const *args)
{
	ListChange change = {
		.function = "retry", .access = ACCESS_ADMIN, .apply = retry_one};

	change_plain_list(request, &change);
}

static Outcome
cancel_one(int64 id, const ListChange *change)
{
	return queue_cancel(id);
}

void
route_cancel_jobs(Request *request, const char *const *args)
{
	ListChange change = {
		.function = "cancel", .access = ACCESS_PRODUCE, .apply = cancel_one};

	change_plain_list(request, &change);
}

static Outcome
delete_one(int64 id, const ListChange *change)
{
	return queue_delete_job(id);
}

void
route_delete_jobs(Request *request, const char *const *args)
{
	ListChange change = {
		.function = "delete_job", .access = ACCESS_ADMIN, .apply = delete_one};

	change_plain_list(request, &change);
}

static Outcome
move_one(int64 id, const ListChange *change)
{
	return queue_move_job(id, change->queue);
}

void
route_move_jobs(Request *request, const char *const *args)
{
	static const char *const names[] = {"ids", "queue"};
	JsonbValue values[lengthof(names)];
	ListChange change = {
		.function = "move_job", .access = ACCESS_ADMIN, .apply = move_one};

	body_fields(request, names, values);
	change.queue = optional_text(names[1], &values[1]);
	if (change.queue != NULL)
		check_queue_name(names[1], change.queue);
	change_list(request, &values[0], &change);
}

static Outcome
fail_one(int64 id, const ListChange *change)
{
	JobState state;

	return queue_fail_job(id, change->error, change->permanent, &state);
}

void
route_fail_jobs(Request *request, const char *const *args)
{
	static const char *const names[] = {"ids", "error", "permanent"};
	JsonbValue values[lengthof(names)];
	ListChange change = {
		.function = "fail_job", .access = ACCESS_ADMIN, .apply = fail_one};

	report_fields(request, names, values);
	change.error = optional_text(names[1], &values[1]);
	change.permanent = is_given(&values[2]) && field_bool(names[2], &values[2]);
	change_list(request, &values[0], &change);
}

void
route_redrive(Request *request, const char *const *args)
{
	static const char *const names[] = {"max_jobs"};
	JsonbValue value;
	int64 max_jobs = 0;

	body_fields(request, names, &value);
	if (is_given(&value))
		max_jobs = field_int64(names[0], &value);
	reply_count(request, "moved",
				queue_redrive(args[0], is_given(&value) ? &max_jobs : NULL));
}

void
route_run_cron(Request *request, const char *const *args)
{
	int64 id = crons_run(args[0]);

	if (id == 0)
		not_found("cron \"%s\" does not exist", excerpt(args[0]));
	reply_count(request, "id", id);
}
