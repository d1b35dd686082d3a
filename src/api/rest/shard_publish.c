/*-------------------------------------------------------------------------
 *
 * shard_publish.c
 *	  A publish, of which every shard does its own part.
 *
 * The parts run at different moments, and a move that begins between two of
 * them takes a queue's subscriptions from one shard to another.  That queue
 * could get two copies, or none.
 *
 * So the parts are asked for under one version of the layout, at which no
 * subscription is changing shards.  A shard whose copy is later does nothing.
 * It waits until that is so of its own version, and answers with the number.
 * All shards are then asked again, under that version, and told which queues
 * have their copies.
 *
 * Only a shard may ask for a part.  A publisher that could do so would be able
 * to choose which subscribers hear of its event.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "api/rest/json.h"
#include "api/rest/shards.h"
#include "compat.h"
#include "topics/topics.h"

/* The member that a later round adds to the body. */
#define COPIED "_copied"

/* A part's status if it has been done, and if its version is out of date. */
#define PART_DONE 201
#define PART_OUTDATED 200

/*
 * The request's progress points to this while its answers are those of probes.
 * Otherwise it is a List of the Answers of earlier rounds that were done.
 */
static bool probing;

static bool
has_member(JsonbContainer *object, const char *name)
{
	return JsonContainerIsObject(object) &&
		   getKeyJsonValueFromContainer(object, name, (int) strlen(name),
										NULL) != NULL;
}

/* A key or a prerequisite could be among the jobs that have yet to arrive. */
bool
is_plain_job(JsonbContainer *job)
{
	return !has_member(job, "unique_key") && !has_member(job, "after");
}

/*
 * As a move begins, its queue's subscriptions are on two shards for a moment.
 */
static bool
must_wait(Call *call, const Layout *layout)
{
	return layout->has_new_move ||
		   (layout->has_move && !is_plain_job(body_object(call)));
}

/* Returns whether this shard is to do its part now. */
static bool
place_part(Call *call, const Layout *layout)
{
	if (!request_is_from_shard(call->request, layout))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("only a shard may ask for a part of a publish"));
	if (layout->version <= request_via(call->request).version)
		return true;
	if (must_wait(call, layout))
		hold_for_move(call->request);
	else
		appendStringInfo(reply_begin(call->request, PART_OUTDATED, JSON_TYPE),
						 "{\"version\": " INT64_FORMAT "}", layout->version);
	return false;
}

List *
publish_here(Call *call, const JobSpec *spec)
{
	const char *topic = path_text(call, "topic");
	Via via = request_via(call->request);
	bool is_part = via.alone && placement_layout() != NULL;
	PublishPart part = {0};
	const Layout *layout;
	List *copies;

	if (is_part && via.again)
		part.copied =
			optional_texts(COPIED, body_value(call, COPIED), &part.ncopied);
	input_end(call);
	copies = topics_publish(topic, spec, is_part ? &part : NULL);

	/*
	 * A move tells a shard before it changes the subscriptions there.  So they
	 * were those of our version unless this raises, and we are run again.
	 */
	if (is_part && (layout = layout_get_latest()) != NULL &&
		layout->version > via.version)
		ereport(ERROR, errcode(ERRCODE_WRONG_SHARD),
				errmsg("the layout changed during the publish"));
	return copies;
}

/* Refuses the request if a shard that was probed is still down. */
static bool
accept_probes(Request *request)
{
	foreach_ptr (const Answer, answer, request->answers)
	{
		if (answer->status != 0)
			continue;
		reply_unanswered(request, &(Answer){.shard = answer->shard,
											.problem = answer->problem});
		return false;
	}
	return true;
}

static JsonbValue *
member_named(JsonbContainer *object, const char *name)
{
	JsonbValue *value =
		getKeyJsonValueFromContainer(object, name, (int) strlen(name), NULL);

	require_field(name, value);
	return value;
}

/* The call's body, with the queues that the answers name. */
static char *
body_after(Call *call, List *done)
{
	StringInfo out = makeStringInfo();

	appendStringInfoChar(out, '{');
	put_contents(out, body_object(call), COPIED);
	put_raw(out, COPIED, "[");
	foreach_ptr (const Answer, answer, done)
	{
		JsonbContainer *jobs = value_to_array(
			"jobs", member_named(answer_json(answer), "jobs"), "objects");

		for (uint32 i = 0; i < JsonContainerSize(jobs); i++)
		{
			const JsonbValue *job = getIthJsonbValueFromContainer(jobs, i);

			put_text(out, NULL,
					 field_text("queue",
								member_named(job->val.binary.data, "queue")));
		}
	}
	appendStringInfoString(out, "]}");
	return out->data;
}

/* Adds a copy to the progress, since the next round frees the answer itself. */
static void
keep_answer(Request *request, const Answer *answer)
{
	MemoryContext caller = MemoryContextSwitchTo(request->context);
	Answer *copy = palloc(sizeof(Answer));

	*copy = (Answer){.shard = pstrdup(answer->shard), .status = answer->status};
	initStringInfo(&copy->body);
	appendBinaryStringInfo(&copy->body, answer->body.data, answer->body.len);
	request->progress = lappend(request->progress, copy);
	MemoryContextSwitchTo(caller);
}

/* For a publish that has begun to ask other shards. */
static const Layout *
required_layout(void)
{
	const Layout *layout = layout_get();

	if (layout == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("this shard forgot its layout during the publish"));
	return layout;
}

/* Replies, or begins another round.  A failure allows none. */
static void
accept_parts(Call *call)
{
	Request *request = call->request;
	List *parts = NIL;
	int64 latest = 0;
	bool has_failed = false;
	const char *body;
	Layout layout;

	foreach_ptr (Answer, answer, request->answers)
	{
		if (answer->status == PART_OUTDATED)
		{
			int64 version = field_int64(
				"version", member_named(answer_json(answer), "version"));

			latest = Max(latest, version);
			continue;
		}
		has_failed |= answer->status != PART_DONE;
		parts = lappend(parts, answer);
	}
	if (latest == 0 || has_failed)
	{
		merge_changes(request, list_concat_copy(request->progress, parts));
		return;
	}

	/* Our own copy may be behind, but only its list of shards is needed. */
	layout = *required_layout();
	layout.version = latest;
	foreach_ptr (const Answer, answer, parts)
		keep_answer(request, answer);
	body = body_after(call, request->progress);
	for (int i = 0; i < layout.nshards; i++)
		request_ask(request, &layout, &layout.shards[i],
					&(Question){.body = body, .alone = true, .again = true});
}

/* While a shard is down, each retry would give the others another copy. */
static void
begin_publish(Call *call, const Layout *layout, bool has_probed)
{
	Request *request = call->request;

	request->progress = NULL;
	if (must_wait(call, layout))
		hold_for_move(request);
	else if (!has_probed && probe_failing_shards(request, layout))
		request->progress = &probing;
	else
		ask_every_shard(request, layout);
}

bool
place_publish(Call *call, const Layout *layout)
{
	if (request_via(call->request).alone)
		return place_part(call, layout);
	begin_publish(call, layout, false);
	return false;
}

void
continue_publish(Call *call)
{
	Request *request = call->request;

	if (request->progress != &probing)
		accept_parts(call);
	else if (accept_probes(request))
	{
		request->answers = NIL;
		begin_publish(call, required_layout(), true);
	}
}
