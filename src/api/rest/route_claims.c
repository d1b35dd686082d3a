/*-------------------------------------------------------------------------
 *
 * route_claims.c
 *	  The routes that claim jobs and use their receipts.
 *
 * A claim can first complete the jobs of the one before.  Both happen in one
 * run, so they share a commit if there is a job to claim.  If the claim has to
 * wait, the completions commit as it is parked.  Its later runs would then take
 * every receipt for lost, so the request's note says which ones really were.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"

#include "api/rest/json.h"
#include "api/rest/routes.h"

/* A parked poll keeps a place in each. */
#define MAX_POLL_QUEUES 100

/* What a claimed job takes in a reply, at most, besides its jsonb. */
#define JOB_TEXT_OVERHEAD 1024

enum
{
	CLAIM_MAX_JOBS,
	CLAIM_LEASE,
	CLAIM_WAIT,
	CLAIM_WORKER,
	CLAIM_COMPLETE, /* from here on, only in the body */
	CLAIM_QUEUES	/* only where the path names none */
};

static const char *const claim_fields[] = {"max_jobs", "lease",	   "wait",
										   "worker",   "complete", "queues"};

/* A claim's note has one of these for each receipt in "complete". */
#define NOTE_COMPLETED 'c'
#define NOTE_LOST 'l'

/* Reads the first "count" of claim_fields, from the body or the query. */
static void
read_claim_fields(const Request *request, int count, JsonbValue *values)
{
	const char *texts[CLAIM_COMPLETE];

	fields_read(body_object(request, false), claim_fields, count, values);
	query_read(request, claim_fields, CLAIM_COMPLETE, texts);
	for (int i = 0; i < CLAIM_COMPLETE; i++)
	{
		if (texts[i] == NULL)
			continue;
		if (is_given(&values[i]))
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("\"%s\" is given both in the query and in the body",
						   claim_fields[i]));
		values[i] = query_value(
			claim_fields[i], i == CLAIM_MAX_JOBS ? INT4OID : TEXTOID, texts[i]);
	}
}

/* Completes the jobs, unless an earlier run has.  Returns the note. */
static const char *
complete_once(Request *request, const char **receipts, int count)
{
	int64 *ids;
	char *note;

	if (count == 0 || request->note != NULL)
		return request->note;
	if (count > MAX_CLAIM_JOBS)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("complete must have at most %d receipts, not %d",
					   MAX_CLAIM_JOBS, count));
	ids = palloc(count * sizeof(int64));
	queue_complete_many(receipts, count, true, ids);

	note = palloc0(count + 1);
	for (int i = 0; i < count; i++)
		note[i] = ids[i] != 0 ? NOTE_COMPLETED : NOTE_LOST;
	request->next_note = note;
	return note;
}

static void
put_claimed(StringInfo out, const ClaimedJob *claimed)
{
	const Job *job = &claimed->job;

	put_raw(out, NULL, "{");
	put_int(out, "id", job->id);
	put_text(out, "receipt", claimed->receipt);
	put_text(out, "queue", job->queue);
	put_jsonb(out, "payload", claimed->payload);
	put_int(out, "attempt", job->attempt);
	put_int(out, "max_attempts", job->max_attempts);
	put_int(out, "priority", job->priority);
	put_time(out, "run_at", job->run_at);
	put_time(out, "enqueued_at", job->enqueued_at);
	put_time(out, "lease_until", job->lease_until);
	put_text(out, "group_key", job->group_key);
	put_jsonb(out, "metadata", claimed->metadata);
	put_jsonb(out, "progress", claimed->progress);
	appendStringInfoChar(out, '}');
}

static void
claim_from(Request *request, const char **queues, int nqueues,
		   const JsonbValue *values)
{
	Claim claim = {.queues = queues, .nqueues = nqueues, .max_jobs = 1};
	TimestampTz deadline =
		wait_deadline(request, optional_duration("wait", &values[CLAIM_WAIT]));
	int nreceipts;
	const char **receipts =
		optional_texts("complete", &values[CLAIM_COMPLETE], &nreceipts);
	const char *note;
	StringInfo out;
	int sent = 0;

	if (is_given(&values[CLAIM_MAX_JOBS]))
		claim.max_jobs = field_int32("max_jobs", &values[CLAIM_MAX_JOBS]);
	claim.lease = optional_duration("lease", &values[CLAIM_LEASE]);
	claim.worker = optional_text("worker", &values[CLAIM_WORKER]);
	if (claim.worker == NULL)
		claim.worker = api_token_name();

	note = complete_once(request, receipts, nreceipts);
	if (!request_claim(request, &claim, deadline))
		return;

	out = reply_object(request, 200);
	put_raw(out, "jobs", "[");

	/* The claim counted jsonb, whose text can be far longer: "1e99999". */
	while (sent < claim.njobs &&
		   out->len <=
			   2 * claim.max_bytes + (int64) (sent + 1) * JOB_TEXT_OVERHEAD)
		put_claimed(out, &claim.jobs[sent++]);
	for (int i = sent; i < claim.njobs; i++)
		queue_release(claim.jobs[i].receipt, NULL, false);
	appendStringInfoChar(out, ']');

	if (receipts != NULL)
	{
		put_raw(out, "lost", "[");
		for (int i = 0; i < nreceipts; i++)
		{
			if (note[i] == NOTE_LOST)
				put_text(out, NULL, receipts[i]);
		}
		appendStringInfoChar(out, ']');
	}
	appendStringInfoChar(out, '}');
}

void
route_claim(Request *request, const char *const *args)
{
	JsonbValue values[CLAIM_QUEUES];
	const char *queue = args[0];

	read_claim_fields(request, CLAIM_QUEUES, values);
	claim_from(request, &queue, 1, values);
}

void
route_claim_any(Request *request, const char *const *args)
{
	JsonbValue values[lengthof(claim_fields)];
	const char **queues;
	int count;

	read_claim_fields(request, lengthof(claim_fields), values);
	require_field("queues", &values[CLAIM_QUEUES]);
	queues = optional_texts("queues", &values[CLAIM_QUEUES], &count);
	if (count < 1 || count > MAX_POLL_QUEUES)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("queues must have 1 to %d names, not %d",
					   MAX_POLL_QUEUES, count));
	claim_from(request, queues, count, values);
}

static bool
flag(const char *name, const JsonbValue *value)
{
	return is_given(value) && field_bool(name, value);
}

void
route_complete(Request *request, const char *const *args)
{
	static const char *const names[] = {"result", "lost_ok"};
	JsonbValue values[lengthof(names)];

	report_fields(request, names, values);
	reply_job_state(request, queue_complete(args[0], optional_jsonb(&values[0]),
											flag(names[1], &values[1])));
}

void
route_fail(Request *request, const char *const *args)
{
	static const char *const names[] = {"error", "retry_in", "permanent",
										"lost_ok"};
	JsonbValue values[lengthof(names)];

	report_fields(request, names, values);
	reply_job_state(request,
					queue_fail(args[0], optional_text(names[0], &values[0]),
							   optional_duration(names[1], &values[1]),
							   flag(names[2], &values[2]),
							   flag(names[3], &values[3])));
}

void
route_release(Request *request, const char *const *args)
{
	static const char *const names[] = {"delay", "lost_ok"};
	JsonbValue values[lengthof(names)];

	body_fields(request, names, values);
	reply_job_state(
		request, queue_release(args[0], optional_duration(names[0], &values[0]),
							   flag(names[1], &values[1])));
}

void
route_extend(Request *request, const char *const *args)
{
	static const char *const names[] = {"lease", "progress", "lost_ok"};
	JsonbValue values[lengthof(names)];

	report_fields(request, names, values);
	reply_job_state(
		request,
		queue_extend(args[0], optional_duration(names[0], &values[0]),
					 optional_jsonb(&values[1]), flag(names[2], &values[2])));
}

/* The reply lists the lost receipts, so here lost_ok is true by default. */
void
route_complete_many(Request *request, const char *const *args)
{
	static const char *const names[] = {"receipts", "lost_ok"};
	JsonbValue values[lengthof(names)];
	const char **receipts;
	StringInfo out;
	int64 *ids;
	int count;

	body_fields(request, names, values);
	receipts = optional_texts(names[0], &values[0], &count);
	ids = palloc(count * sizeof(int64));
	queue_complete_many(receipts, count,
						!is_given(&values[1]) || flag(names[1], &values[1]),
						ids);

	out = reply_object(request, 200);
	put_raw(out, "ids", "[");
	for (int i = 0; i < count; i++)
	{
		if (ids[i] != 0)
			put_int(out, NULL, ids[i]);
	}
	appendStringInfoChar(out, ']');
	put_raw(out, "lost", "[");
	for (int i = 0; i < count; i++)
	{
		if (ids[i] == 0)
			put_text(out, NULL, receipts[i]);
	}
	appendStringInfoString(out, "]}");
}
