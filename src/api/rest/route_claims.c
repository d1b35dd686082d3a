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
#include "miscadmin.h"

#include "api/rest/json.h"
#include "api/rest/routes.h"
#include "queue/claim.h"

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

/* What a request to claim asks for. */
typedef struct ClaimCall
{
	Request *request;
	Claim claim;
	TimestampTz deadline;
	const char **receipts; /* NULL if it has no "complete" */
	int nreceipts;
} ClaimCall;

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

static void
read_call(ClaimCall *call, Request *request, const char **queues, int nqueues,
		  const JsonbValue *values)
{
	Claim *claim = &call->claim;

	call->request = request;
	call->deadline =
		wait_deadline(request, optional_duration("wait", &values[CLAIM_WAIT]));
	call->receipts =
		optional_texts("complete", &values[CLAIM_COMPLETE], &call->nreceipts);

	*claim = (Claim){.queues = queues, .nqueues = nqueues, .max_jobs = 1};
	if (is_given(&values[CLAIM_MAX_JOBS]))
		claim->max_jobs = field_int32("max_jobs", &values[CLAIM_MAX_JOBS]);
	claim->lease = optional_duration("lease", &values[CLAIM_LEASE]);
	claim->worker = optional_text("worker", &values[CLAIM_WORKER]);
	if (claim->worker == NULL)
		claim->worker = api_token_name();

	if (call->nreceipts > MAX_CLAIM_JOBS)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("complete must have at most %d receipts, not %d",
					   MAX_CLAIM_JOBS, call->nreceipts));
}

/* Completes the jobs of all the calls, and leaves each request its note. */
static void
complete_receipts(const ClaimCall *calls, int count)
{
	const char **receipts;
	int64 *ids;
	int total = 0;

	for (int i = 0; i < count; i++)
		total += calls[i].nreceipts;
	if (total == 0)
		return;
	receipts = palloc(total * sizeof(char *));
	ids = palloc(total * sizeof(int64));
	total = 0;
	for (const ClaimCall *call = calls; call < calls + count; call++)
		for (int i = 0; i < call->nreceipts; i++)
			receipts[total++] = call->receipts[i];

	queue_complete_many(receipts, total, true, ids);

	for (const ClaimCall *call = calls; call < calls + count; call++)
	{
		char *note = palloc0(call->nreceipts + 1);

		for (int i = 0; i < call->nreceipts; i++)
			note[i] = *ids++ != 0 ? NOTE_COMPLETED : NOTE_LOST;
		call->request->next_note = call->nreceipts > 0 ? note : NULL;
	}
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
reply_claimed(const ClaimCall *call)
{
	Request *request = call->request;
	const Claim *claim = &call->claim;
	const char *note = request->note ? request->note : request->next_note;
	StringInfo out = reply_object(request, 200);
	int sent = 0;

	put_raw(out, "jobs", "[");

	/* The claim counted jsonb, whose text can be far longer: "1e99999". */
	while (sent < claim->njobs &&
		   out->len <=
			   2 * claim->max_bytes + (int64) (sent + 1) * JOB_TEXT_OVERHEAD)
		put_claimed(out, &claim->jobs[sent++]);
	for (int i = sent; i < claim->njobs; i++)
		queue_release(claim->jobs[i].receipt, NULL, false);
	appendStringInfoChar(out, ']');

	if (call->receipts != NULL)
	{
		put_raw(out, "lost", "[");
		for (int i = 0; i < call->nreceipts; i++)
		{
			if (note[i] == NOTE_LOST)
				put_text(out, NULL, call->receipts[i]);
		}
		appendStringInfoChar(out, ']');
	}
	appendStringInfoChar(out, '}');
}

static void
claim_or_park(ClaimCall *call)
{
	if (request_claim(call->request, &call->claim, call->deadline))
		reply_claimed(call);
}

static void
claim_from(Request *request, const char **queues, int nqueues,
		   const JsonbValue *values)
{
	ClaimCall call;

	read_call(&call, request, queues, nqueues, values);
	if (request->note == NULL)
		complete_receipts(&call, 1);
	claim_or_park(&call);
}

void
route_claim(Request *request, const char *const *args)
{
	JsonbValue values[CLAIM_QUEUES];
	const char *queue = args[0];

	read_claim_fields(request, CLAIM_QUEUES, values);
	claim_from(request, &queue, 1, values);
}

static bool
same_lease(const Interval *a, const Interval *b)
{
	if (a == NULL || b == NULL)
		return a == b;
	return a->time == b->time && a->day == b->day && a->month == b->month;
}

/*
 * Claims of one job each become one claim, whose jobs are dealt out in order.
 * Those that are left without a job go on as they would alone.
 */
bool
route_claim_bundle(Request **requests, int count, const char *const *args)
{
	const char *queue = args[0];
	ClaimCall *calls = palloc(count * sizeof(ClaimCall));
	const char **workers = palloc(count * sizeof(char *));
	Claim all = {.queues = &queue, .nqueues = 1, .max_jobs = count};

	if (!requests_can_share_claim(requests, count, &all))
		return false;
	for (int i = 0; i < count; i++)
	{
		const Claim *claim = &calls[i].claim;
		JsonbValue values[CLAIM_QUEUES];

		read_claim_fields(requests[i], CLAIM_QUEUES, values);
		read_call(&calls[i], requests[i], &queue, 1, values);
		if (claim->max_jobs != 1 ||
			!same_lease(claim->lease, calls[0].claim.lease))
			return false;
		workers[i] = claim->worker;
	}
	all.lease = calls[0].claim.lease;
	all.max_bytes = reply_room();

	complete_receipts(calls, count);
	queue_claim_for_each(&all, workers);
	for (int i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if (i >= all.njobs)
		{
			claim_or_park(&calls[i]);
			continue;
		}
		calls[i].claim.jobs = &all.jobs[i];
		calls[i].claim.njobs = 1;
		reply_claimed(&calls[i]);
	}
	return true;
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
