/*-------------------------------------------------------------------------
 *
 * route_jobs.c
 *	  The routes that enqueue jobs, and that show or change one.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"

#include "admin/repair.h"
#include "api/rest/json.h"
#include "api/rest/routes.h"
#include "policy/access.h"
#include "queue/lookup.h"

static void
enqueue_many(Request *request, const char *queue, JsonbContainer *body)
{
	static const char *const names[] = {"jobs"};
	JsonbValue jobs;
	JobSpec *specs = NULL;
	int count = 0;
	StringInfo out;

	fields_read(body, names, lengthof(names), &jobs);
	if (jobs.type == jbvBinary)
		specs = specs_from_json(jobs.val.binary.data, &count);
	else if (is_given(&jobs))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("jobs must be an array of objects"));
	queue_enqueue(queue, specs, count);

	out = reply_object(request, 201);
	put_raw(out, "ids", "[");
	for (int i = 0; i < count; i++)
		put_id(out, NULL, specs[i].id);
	appendStringInfoString(out, "]}");
}

static bool
has_many_jobs(JsonbContainer *body)
{
	JsonbValue jobs;

	return getKeyJsonValueFromContainer(body, "jobs", strlen("jobs"), &jobs);
}

void
route_enqueue(Request *request, const char *const *args)
{
	JsonbContainer *body = body_object(request, false);
	JobSpec spec = {0};

	if (has_many_jobs(body))
	{
		enqueue_many(request, args[0], body);
		return;
	}
	spec_from_json(&spec, body);
	queue_enqueue(args[0], &spec, 1);
	reply_enqueued(request, &spec);
}

/* A list of jobs has the effect of enqueuing them one by one, in that order. */
bool
route_enqueue_bundle(Request **requests, int count, const char *const *args)
{
	JobSpec *specs = palloc(count * sizeof(JobSpec));

	for (int i = 0; i < count; i++)
	{
		JsonbContainer *body = body_object(requests[i], false);

		if (has_many_jobs(body))
			return false;
		spec_from_json(&specs[i], body);
	}
	queue_enqueue(args[0], specs, count);
	for (int i = 0; i < count; i++)
		reply_enqueued(requests[i], &specs[i]);
	return true;
}

#define no_such_job(id) \
	not_found("job %lld does not exist, or is no longer kept", (long long) (id))

/* For a job that the request has seen in that queue, and that is now gone. */
static void
reply_ended(Request *request, int64 id, const char *queue)
{
	JobState state = queue_recent_ending(id);
	StringInfo out;

	access_require(queue, ACCESS_READ);
	out = reply_object(request, 200);
	put_id(out, "id", id);
	put_text(out, "queue", queue);
	put_text(out, "state", state == JOB_NONE ? NULL : state_name(state));
	put_bool(out, "ended", true);
	appendStringInfoChar(out, '}');
}

/* While the request is parked, its note is the queue that the job was in. */
void
route_get_job(Request *request, const char *const *args)
{
	static const char *const names[] = {"wait"};
	int64 id = text_to_int64("id", args[0]);
	const char *seen_in = request->note;
	const char *text;
	JsonbValue wait;
	TimestampTz deadline;
	const Job *job;
	SpiRows *row = NULL;

	query_read(request, names, lengthof(names), &text);
	wait = query_value("wait", INTERVALOID, text);
	deadline = wait_deadline(request, optional_duration("wait", &wait));

	job = queue_read_job(id);
	if (job != NULL)
	{
		if (!state_is_final(job->state) &&
			request_await_finish(request, job->queue, deadline))
		{
			if (seen_in == NULL || strcmp(seen_in, job->queue) != 0)
				request->next_note = job->queue;
			return;
		}
		if (is_given(&wait))
			seen_in = job->queue;
		row = queue_read_job_row(id);
	}

	if (row != NULL)
		reply_row(request, row);
	else if (seen_in != NULL)
		reply_ended(request, id, seen_in);
	else
		no_such_job(id);
}

/* Replies to a change of one job, which has checked the caller's access. */
static void
reply_outcome(Request *request, int64 id, Outcome outcome, const char *verb)
{
	const Job *job = outcome == OUTCOME_ABSENT ? NULL : queue_find_job(id);
	const Job removed = {.id = id,
						 .state = JOB_CANCELLED,
						 .run_at = NO_TIME,
						 .lease_until = NO_TIME};

	if (outcome == OUTCOME_WRONG_STATE && job != NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("cannot %s job %lld, which is %s", verb, (long long) id,
					   state_name(job->state)));
	if (outcome != OUTCOME_DONE)
		no_such_job(id);

	/* A cancelled job is gone at once if its queue keeps no finished jobs. */
	reply_job_state(request, job != NULL ? job : &removed);
}

static Outcome
reschedule(int64 id, const JsonbValue *run_at, const JsonbValue *priority)
{
	TimestampTz time = is_given(run_at) ? field_time("run_at", run_at) : 0;
	int64 number = is_given(priority) ? field_int64("priority", priority) : 0;

	return queue_reschedule(id, is_given(run_at) ? &time : NULL,
							is_given(priority) ? &number : NULL);
}

/*
 * Calls update_job(), reschedule() or both.  They differ in the access and the
 * states that they need, so each is left out if only the other has fields.
 */
void
route_change_job(Request *request, const char *const *args)
{
	enum
	{
		RUN_AT,
		PRIORITY,
		PAYLOAD,
		METADATA,
		MAX_ATTEMPTS
	};
	static const char *const names[] = {"run_at", "priority", "payload",
										"metadata", "max_attempts"};
	JsonbValue values[lengthof(names)];
	int64 id = text_to_int64("id", args[0]);
	uint32 present = body_fields(request, names, values);
	Jsonb *payload =
		present & (1 << PAYLOAD) ? JsonbValueToJsonb(&values[PAYLOAD]) : NULL;
	Jsonb *metadata = optional_jsonb(&values[METADATA]);
	bool has_max_attempts = is_given(&values[MAX_ATTEMPTS]);

	if (payload != NULL || metadata != NULL || has_max_attempts)
	{
		int32 max_attempts =
			has_max_attempts
				? field_int32(names[MAX_ATTEMPTS], &values[MAX_ATTEMPTS])
				: 0;

		reply_outcome(request, id,
					  queue_update_job(id, payload, metadata,
									   has_max_attempts ? &max_attempts : NULL),
					  "update");
		if (!is_given(&values[RUN_AT]) && !is_given(&values[PRIORITY]))
			return;
	}
	reply_outcome(request, id,
				  reschedule(id, &values[RUN_AT], &values[PRIORITY]),
				  "reschedule");
}

void
route_cancel(Request *request, const char *const *args)
{
	int64 id = text_to_int64("id", args[0]);

	reply_outcome(request, id, queue_cancel(id), "cancel");
}

void
route_retry(Request *request, const char *const *args)
{
	int64 id = text_to_int64("id", args[0]);

	reply_outcome(request, id, queue_retry(id), "retry");
}

void
route_cancel_by_key(Request *request, const char *const *args)
{
	reply_count(request, "cancelled", queue_cancel_by_key(args[0], args[1]));
}
