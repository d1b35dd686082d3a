-- A shard's steps in moving a queue.  sql/router/60-move.sql puts them in order.
--
-- The source takes rows out of their tables and packs them in parcels, in one
-- transaction.  The target unpacks them and records their numbers, in one
-- transaction.  Only then does the source delete them.  So a job is in one
-- shard's tables or in a parcel, whatever fails, and any step can be repeated.
--
-- Meanwhile the queue has the setting "moving" on both.  It hands out no job,
-- promotes none, lets no lease lapse, and its groups admit none.
--
-- Queues that are tied move as one.  Their rows in _departure have one id, and
-- one stage.  Jobs go in batches, and those that are running go last.  But a job
-- must never find that its prerequisite is missing, so queues with edges go whole.
--
-- To take a departure back, the target first refuses the rest of it, for good.
-- That settles which parcels it has unpacked, and the source unpacks the others.
-- What has crossed returns by a departure of its own.
--
-- Each step takes the queues, in order, and a JSON object.  It names its departure
-- and locks that first, since a step that a lost router began may still be running.

-- The formats are those of the rows in parcels.
CREATE OR REPLACE FUNCTION errand._move(step text, queues text[], input text) RETURNS text
LANGUAGE c SET DateStyle = iso SET IntervalStyle = iso_8601 SET jit = off
AS 'MODULE_PATHNAME', 'errand_move';

CREATE OR REPLACE FUNCTION errand._await_writers(queue text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_await_writers';

CREATE OR REPLACE FUNCTION errand._take_jobs(queue text, max_jobs integer, every_state boolean)
RETURNS TABLE (line text, id bigint) LANGUAGE c AS 'MODULE_PATHNAME', 'errand_take_jobs';

CREATE OR REPLACE FUNCTION errand._take_rest(queue text)
RETURNS TABLE (line text, id bigint) LANGUAGE c AS 'MODULE_PATHNAME', 'errand_take_rest';

CREATE OR REPLACE FUNCTION errand._reserve_stretches(queue text, count integer)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_reserve_stretches';

CREATE OR REPLACE FUNCTION errand._adopt(queue text, lines text[], stretches bigint[],
	places bigint[], prevails boolean)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_adopt';

CREATE OR REPLACE FUNCTION errand._give_way(queue text, id bigint, turn bigint)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_give_way';

CREATE OR REPLACE FUNCTION errand._end_hold(queue text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_end_hold';

CREATE OR REPLACE FUNCTION errand._handler_has_powers(queue text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_handler_has_powers';

CREATE OR REPLACE FUNCTION errand._handler_arrived(queue text, mover oid, had_powers boolean)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_handler_arrived';

-- Those of the jobs that this shard has.  "moving" is the queue, if that is
-- moving.  A running job can be finished here until its departure is closed.
CREATE OR REPLACE FUNCTION errand._find_jobs(ids bigint[])
RETURNS TABLE (id bigint, moving text, may_finish boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
	RETURN QUERY
	WITH stored AS (
		SELECT j.id AS job, CASE WHEN q.moving THEN j.queue END,
			j.state = 'n' AND d.stage IS DISTINCT FROM 'closed'
		FROM (SELECT a.id, a.queue, a.state FROM errand._active a
			UNION ALL SELECT w.id, w.queue, w.state FROM errand._waiting w
			UNION ALL SELECT f.id, f.queue, f.state FROM errand._finished f) j
		LEFT JOIN errand._queue q USING (queue) LEFT JOIN errand._departure d USING (queue)
		WHERE j.id = ANY ($1)
	)
	TABLE stored
	UNION ALL
	SELECT job, d.queue, false
	FROM (SELECT l.id, min(l.queue) AS queue FROM errand._departure l GROUP BY l.id) d
	JOIN errand._parcel p ON p.departure = d.id, unnest(p.ids) job
	WHERE job = ANY ($1) AND (SELECT count(*) FROM stored) < cardinality($1);
END
$$;

-- The range of ids that this shard has of each node.  For the owner.
CREATE OR REPLACE FUNCTION errand._id_ranges()
RETURNS TABLE (node integer, first_id bigint, last_id bigint) LANGUAGE sql STABLE AS $$
	SELECT n, min(low), max(high)
	FROM generate_series(0, 255) n, LATERAL (VALUES (n::bigint << 45, (n + 1)::bigint << 45)) r (lo, hi),
		LATERAL (SELECT min(id), max(id) FROM errand._active WHERE id >= lo AND id < hi
			UNION ALL SELECT min(id), max(id) FROM errand._waiting WHERE id >= lo AND id < hi
			UNION ALL SELECT min(id), max(id) FROM errand._finished WHERE id >= lo AND id < hi) t (low, high)
	GROUP BY n HAVING min(low) IS NOT NULL
$$;

-- A job's queue, or NULL.  As a join, this could be planned to read every job.
CREATE OR REPLACE FUNCTION errand._queue_of(job bigint) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
	RETURN coalesce((SELECT queue FROM errand._waiting WHERE id = job),
		(SELECT queue FROM errand._active WHERE id = job),
		(SELECT queue FROM errand._finished WHERE id = job));
END
$$;

-- The other queues that are tied to these here, directly or through others: by
-- dead letters, by dependencies or by children.
CREATE OR REPLACE FUNCTION errand._tied_to(queues text[]) RETURNS text[]
LANGUAGE sql STABLE AS $$
	WITH RECURSIVE ties (one, other) AS MATERIALIZED (
		SELECT queue, dead_letter_queue FROM errand._queue WHERE dead_letter_queue IS NOT NULL
		UNION SELECT errand._queue_of(id), errand._queue_of(after_id) FROM errand._edge
	), tied (queue) AS (
		SELECT unnest($1) COLLATE "C"
		UNION SELECT b FROM tied JOIN (TABLE ties UNION ALL SELECT other, one FROM ties) t (a, b) ON a = queue
	)
	SELECT ARRAY(SELECT queue FROM tied WHERE queue <> ALL ($1))
$$;

CREATE OR REPLACE FUNCTION errand._has_part_of(queue text) RETURNS boolean
LANGUAGE sql STABLE AS $$
	SELECT EXISTS (SELECT FROM errand._queues_with_rows($1))
		OR EXISTS (SELECT FROM errand._queue WHERE dead_letter_queue = $1)
		OR EXISTS (SELECT FROM errand._departure WHERE queue = $1)
$$;

-- Whether a move has work here.  A queue's past counts, and so does a refused arrival.
CREATE OR REPLACE FUNCTION errand._has_any_of(queues text[]) RETURNS boolean
LANGUAGE sql STABLE AS $$
	SELECT EXISTS (SELECT FROM unnest($1) name WHERE errand._has_part_of(name))
		OR EXISTS (SELECT FROM errand._arrival WHERE queue = ANY ($1))
		OR EXISTS (SELECT FROM errand._audit WHERE queue = ANY ($1))
		OR EXISTS (SELECT FROM errand.history WHERE queue = ANY ($1))
$$;

-- The stretches of the turns that order the queues' jobs.  20 is STRETCH_BITS in
-- src/moves/moves.h.
CREATE OR REPLACE FUNCTION errand._turns_of(queues text[], OUT stretches bigint[], OUT oldest timestamptz)
LANGUAGE sql STABLE AS $$
	SELECT coalesce(array_agg(stretch ORDER BY stretch), '{}'), min(since)
	FROM (
		SELECT turn >> 20 AS stretch, min(since) AS since
		FROM (
			SELECT turn, coalesce(enqueued_at, run_at) AS since
			FROM errand._rows WHERE queue = ANY ($1) AND state_name IN ('blocked', 'ready', 'running')
			UNION ALL SELECT turn, NULL FROM errand._slot WHERE queue = ANY ($1)) turns
		GROUP BY 1) stretches
$$;

-- Where each of an arrival's stretches goes.
CREATE OR REPLACE FUNCTION errand._places(a errand._arrival) RETURNS bigint[]
LANGUAGE sql STABLE AS $$
	SELECT ARRAY(SELECT coalesce((a.origins ->> stretch::text)::bigint, a.first_stretch + n - 1)
		FROM unnest(a.stretches) WITH ORDINALITY s (stretch, n) ORDER BY n)
$$;

CREATE OR REPLACE FUNCTION errand._progress(a errand._arrival) RETURNS jsonb
LANGUAGE sql STABLE AS $$
	SELECT jsonb_build_object('departure', a.departure, 'received', a.received, 'unpacked', a.unpacked)
$$;

CREATE OR REPLACE FUNCTION errand._hold_queues(queues text[]) RETURNS void
LANGUAGE sql AS $$
	INSERT INTO errand._queue (queue, moving) SELECT unnest($1), true
	ON CONFLICT (queue) DO UPDATE SET moving = true
$$;

-- The queues' handlers and subscriptions, which act as roles.  They go from their
-- tables to the target's in no parcel, since other roles may write those.
CREATE OR REPLACE FUNCTION errand._agents_of(queues text[]) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
	powerful text[] := ARRAY(SELECT name FROM unnest(queues) name WHERE errand._handler_has_powers(name));
BEGIN
	RETURN jsonb_build_object(
		'handlers', ARRAY(
			SELECT to_jsonb(h) || jsonb_build_object('signature', '', 'had_powers', queue = ANY (powerful),
				'works', errand._handler_refusal(queue) IS NULL)
			FROM errand._handler h WHERE queue = ANY (queues)),
		'subscriptions', ARRAY(
			SELECT jsonb_build_object('queue', queue, 'topic', topic, 'filter', filter, 'role', role,
				'problem', errand._subscription_problem(queue, topic))
			FROM errand._subscription WHERE queue = ANY (queues)));
END
$$;

-- Unless they prevail, they only fill in gaps.
CREATE OR REPLACE FUNCTION errand._adopt_agents(agents jsonb, prevails boolean, mover oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	handler jsonb;
BEGIN
	INSERT INTO errand._subscription (topic, queue, filter, role)
	SELECT topic, queue, filter, role
	FROM jsonb_populate_recordset(NULL::errand._subscription, agents -> 'subscriptions')
	ON CONFLICT (topic, queue) DO UPDATE SET filter = excluded.filter, role = excluded.role WHERE prevails;

	FOR handler IN SELECT jsonb_array_elements(agents -> 'handlers') LOOP
		DELETE FROM errand._handler WHERE queue = handler ->> 'queue' AND prevails;
		INSERT INTO errand._handler SELECT * FROM jsonb_populate_record(NULL::errand._handler, handler)
		ON CONFLICT DO NOTHING;
		IF FOUND THEN
			PERFORM errand._handler_arrived(handler ->> 'queue', mover, (handler -> 'had_powers')::boolean);
		END IF;
	END LOOP;
END
$$;

-- Adopts them, and rolls that back.  Raises if a role is missing here, or if one
-- of them that works on its source would stop.
CREATE OR REPLACE FUNCTION errand._try_agents(agents jsonb, mover oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	obstacle text;
BEGIN
	PERFORM errand._adopt_agents(agents, true, mover);
	SELECT format('the handler of queue "%s" could not run: %s', queue, refusal) INTO obstacle
	FROM jsonb_to_recordset(agents -> 'handlers') AS h (queue text, works boolean),
		errand._handler_refusal(queue) refusal
	WHERE works AND refusal IS NOT NULL
	UNION ALL
	SELECT format('queue "%s" subscribes to topic "%s", but %s', queue, topic, here)
	FROM jsonb_to_recordset(agents -> 'subscriptions') AS s (queue text, topic text, problem text),
		errand._subscription_problem(queue, topic) here
	WHERE here LIKE 'it gets no copies%' AND here IS DISTINCT FROM problem;
	IF obstacle IS NOT NULL THEN
		RAISE insufficient_privilege USING MESSAGE = 'on the target, ' || obstacle,
			HINT = 'Give the role the same rights there, or choose another role, and move the queue again.';
	END IF;
	RAISE no_data_found;
EXCEPTION
	WHEN no_data_found THEN
		RETURN;
	WHEN undefined_object THEN
		RAISE undefined_object USING MESSAGE = 'on the target, ' || SQLERRM,
			DETAIL = 'A handler or a subscription that would move needs it.',
			HINT = 'Create the role there, and move the queue again.';
END
$$;

-- What the router must know before it starts.  The target's input has "parts",
-- the sources' answers, and it raises if it could not take those.
CREATE OR REPLACE FUNCTION errand._move_survey(queues text[], input jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
	has_part boolean := errand._has_any_of(queues);
	part jsonb;
	clash text;
BEGIN
	FOR part IN SELECT jsonb_array_elements(input -> 'parts') LOOP
		IF part ->> 'version' <> (SELECT extversion FROM pg_extension WHERE extname = 'errand') THEN
			RAISE object_not_in_prerequisite_state USING MESSAGE =
				format('the shards of queue "%s" have different versions of errand', queues[1]),
				HINT = 'Run ALTER EXTENSION errand UPDATE on each.';
		END IF;
		SELECT name INTO clash FROM errand._cron WHERE queue <> part -> 'crons' ->> name;
		IF FOUND THEN
			RAISE duplicate_object USING MESSAGE =
				format('the target has a cron "%s" for another queue', clash),
				HINT = 'Give one of the two crons another name.';
		END IF;
		PERFORM errand._try_agents(part -> 'agents', (input ->> 'mover')::oid);
	END LOOP;

	RETURN jsonb_build_object(
		'version', (SELECT extversion FROM pg_extension WHERE extname = 'errand'),
		'has_part', has_part,
		'tied', CASE WHEN has_part AND NOT input ? 'parts' THEN errand._tied_to(queues) ELSE '{}' END,
		'crons', (SELECT jsonb_object_agg(name, queue) FROM errand._cron WHERE queue = ANY (queues)),
		'agents', errand._agents_of(queues));
END
$$;

-- Locks the departure that the input names, and returns the first of its rows.
-- Steps queue up on that one.
CREATE OR REPLACE FUNCTION errand._lock_departure(input jsonb) RETURNS errand._departure
LANGUAGE sql AS $$
	SELECT * FROM errand._departure WHERE id = ($1 ->> 'departure')::uuid ORDER BY queue LIMIT 1 FOR UPDATE
$$;

-- On a target: takes no more of the departure, and returns the last parcel that
-- it has unpacked.  The row stays until this shard has left the queues, or opened them.
CREATE OR REPLACE FUNCTION errand._move_refuse(queues text[], input jsonb) RETURNS bigint
LANGUAGE sql AS $$
	INSERT INTO errand._arrival (departure, queue, stretches, first_stretch, prevails, joins, returned_to)
	VALUES (($2 ->> 'departure')::uuid, $1[1], '{}', 0, false, false, $2 ->> 'source')
	ON CONFLICT (departure) DO UPDATE SET returned_to = excluded.returned_to
	RETURNING unpacked
$$;

-- On a source: ends a departure that its target has refused, and takes back the
-- parcels after "unpacked".  That is NULL if the target has been removed.
CREATE OR REPLACE FUNCTION errand._move_recall(queues text[], input jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	d errand._departure := errand._lock_departure(input);
	unpacked bigint := input ->> 'unpacked';
	packed text[];
BEGIN
	FOR packed IN
		SELECT lines FROM errand._parcel
		WHERE departure = d.id AND number > coalesce(unpacked, 0) ORDER BY number
	LOOP
		PERFORM errand._adopt(d.queue, packed, '{}', '{}', false);
	END LOOP;
	IF unpacked IS NULL THEN
		PERFORM errand._adopt_agents(jsonb_build_object('subscriptions', d.subscriptions), false, NULL);
		DELETE FROM errand._moved_subscription WHERE queue = ANY (queues);
	END IF;
	DELETE FROM errand._parcel WHERE departure = d.id;
	DELETE FROM errand._departure WHERE id = d.id;
END
$$;

-- On a source: holds the queues, and returns what the target must expect.  That
-- is nothing if they are not here.
CREATE OR REPLACE FUNCTION errand._move_depart(queues text[], input jsonb) RETURNS jsonb
LANGUAGE sql AS $$
	SELECT errand._hold_queues($1) WHERE errand._has_any_of($1);

	-- The sequence's own stretch is for jobs that come while the queues are held.
	WITH departure AS MATERIALIZED (
		SELECT gen_random_uuid() AS id,
			CASE WHEN EXISTS (SELECT FROM errand._edge WHERE errand._queue_of(id) = ANY ($1))
				THEN 'running' ELSE 'batches' END AS stage,
			ARRAY(SELECT unnest(stretches) UNION SELECT last_value >> 20 FROM errand._id ORDER BY 1),
			oldest
		FROM errand._turns_of($1)
	)
	INSERT INTO errand._departure (queue, target, id, stage, stretches, oldest)
	SELECT queue, input ->> 'target', departure.* FROM errand._queue, departure
	WHERE queue = ANY ($1) AND moving AND NOT EXISTS (SELECT FROM errand._departure WHERE queue = ANY ($1));

	SELECT jsonb_build_object('departure', id, 'stretches', stretches, 'oldest', oldest,
		'settings', ARRAY(SELECT q FROM errand._queue q WHERE queue = ANY ($1)),
		'sqs', ARRAY(SELECT s FROM errand._sqs_queue s WHERE queue = ANY ($1)),
		'agents', errand._agents_of($1),
		'origins', (SELECT jsonb_object_agg(place, stretch)
			FROM errand._arrival a, unnest(a.stretches, errand._places(a)) AS s (stretch, place)
			WHERE a.queue = ANY ($1) AND a.returned_to = d.target))
	FROM errand._departure d WHERE queue = $1[1]
$$;

-- Takes a source's settings.  Unless they prevail, they only fill in gaps.
CREATE OR REPLACE FUNCTION errand._adopt_settings(plan jsonb, prevails boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	theirs jsonb;
	ours jsonb;
BEGIN
	FOR theirs IN SELECT jsonb_strip_nulls(jsonb_array_elements(plan -> 'settings')) LOOP
		DELETE FROM errand._queue q WHERE queue = theirs ->> 'queue'
		RETURNING jsonb_strip_nulls(to_jsonb(q)) INTO ours;
		INSERT INTO errand._queue SELECT * FROM jsonb_populate_record(NULL::errand._queue,
			CASE WHEN prevails THEN ours || theirs ELSE theirs || ours END);
	END LOOP;

	FOR theirs IN SELECT jsonb_array_elements(plan -> 'sqs') LOOP
		DELETE FROM errand._sqs_queue WHERE queue = theirs ->> 'queue' AND prevails;
		INSERT INTO errand._sqs_queue SELECT * FROM jsonb_populate_record(NULL::errand._sqs_queue, theirs)
		ON CONFLICT DO NOTHING;
	END LOOP;
END
$$;

-- On the target: holds the queues, and finds room for the turns of each source.
-- The parts of a split queue go in order of age, so one that is older than the
-- part here takes the turns below that, if there are any.  Returns how far each
-- departure has come.
CREATE OR REPLACE FUNCTION errand._move_expect(queues text[], input jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
	plans jsonb := input -> 'plans';
	own record;
	lowest bigint;
	first bigint;
	source record;
BEGIN
	PERFORM errand._hold_queues(queues);
	SELECT * INTO own FROM errand._turns_of(queues)
	WHERE EXISTS (SELECT FROM jsonb_to_recordset(plans) AS p (departure uuid)
		WHERE p.departure NOT IN (SELECT departure FROM errand._arrival));
	lowest := least(own.stretches[1],
		(SELECT min(first_stretch) FROM errand._arrival WHERE queue = ANY (queues)));

	FOR source IN
		SELECT plan, p.*, p.oldest < own.oldest AS is_older
		FROM jsonb_array_elements(plans) plan, jsonb_to_record(plan)
			AS p (departure uuid, stretches bigint[], oldest timestamptz, prevails boolean, origins jsonb)
		WHERE p.departure NOT IN (SELECT departure FROM errand._arrival)
		ORDER BY CASE WHEN p.oldest < own.oldest THEN p.oldest END DESC NULLS LAST, p.oldest
	LOOP
		-- The turns below may be those of jobs that are coming back.
		IF source.is_older AND lowest >= cardinality(source.stretches)
			AND NOT plans @? '$[*].origins.*'
		THEN
			lowest := lowest - cardinality(source.stretches);
			first := lowest;
		ELSE
			first := errand._reserve_stretches(queues[1], cardinality(source.stretches));
		END IF;
		INSERT INTO errand._arrival (departure, queue, stretches, first_stretch, origins, prevails, joins)
		VALUES (source.departure, queues[1], source.stretches, first, source.origins, source.prevails,
			own.stretches <> '{}' OR jsonb_array_length(plans) > 1);
		PERFORM errand._adopt_settings(source.plan, source.prevails);
	END LOOP;

	-- These are taken at every call, as the sources are about to give them up.
	PERFORM errand._adopt_agents(plan -> 'agents', (plan -> 'prevails')::boolean, (input ->> 'mover')::oid)
	FROM jsonb_array_elements(plans) plan;
	DELETE FROM errand._moved_subscription WHERE queue = ANY (queues);

	RETURN (SELECT jsonb_object_agg(departure, errand._progress(a))
		FROM errand._arrival a WHERE queue = ANY (queues));
END
$$;

-- On a source, once the target has the subscriptions, and gets the copies.  They
-- are remembered in case the target is lost.
CREATE OR REPLACE FUNCTION errand._move_hand_over(queues text[], input jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	d errand._departure := errand._lock_departure(input);
BEGIN
	UPDATE errand._departure
	SET subscriptions = coalesce(subscriptions, errand._agents_of(queues) -> 'subscriptions')
	WHERE queue = d.queue;
	WITH gone AS (DELETE FROM errand._subscription WHERE queue = ANY (queues) AND FOUND RETURNING topic, queue)
	INSERT INTO errand._moved_subscription TABLE gone ON CONFLICT DO NOTHING;
END
$$;

-- On a source: waits for the transactions that added to the queues before it heard
-- of the move.
CREATE OR REPLACE FUNCTION errand._move_await_writers(queues text[], input jsonb) RETURNS bigint
LANGUAGE sql AS $$
	SELECT count(errand._await_writers(queue)) FROM unnest($1) queue
$$;

-- At this error, the router takes the move back and makes it again.
CREATE OR REPLACE FUNCTION errand._start_over(reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	RAISE feature_not_supported USING MESSAGE = 'the move cannot go on as it began: ' || reason,
		HINT = 'Call errand.move_queue() again.';
END
$$;

-- Takes the edges of jobs that have been taken, and the outcomes that those need.
-- Follow-ups stay behind, but the target cannot work out which jobs have yet to be
-- cancelled with their parents.  So it is sent a FOLLOW_CANCEL for each.
CREATE OR REPLACE FUNCTION errand._take_edges(ids bigint[]) RETURNS SETOF text
LANGUAGE plpgsql AS $$
DECLARE
	outcomes bigint[] := ARRAY(
		SELECT DISTINCT o.id FROM errand._edge e JOIN errand._outcome o ON o.id = e.after_id
		WHERE e.id = ANY (ids));
	other bigint := (
		SELECT id
		FROM (SELECT after_id FROM errand._edge WHERE id = ANY (ids)
			UNION ALL SELECT id FROM errand._edge WHERE after_id = ANY (ids)) e (id)
		WHERE errand._queue_of(id) IS NOT NULL LIMIT 1);
BEGIN
	IF other IS NOT NULL THEN
		PERFORM errand._start_over(format('it has been tied to job %s', other));
	END IF;
	RETURN QUERY
	SELECT format('_followup(%s,0,%s,0,x,*,,)', child, parent)
	FROM (SELECT id, first FROM errand._followup WHERE kind = 'x' AND id = ANY (ids)
		UNION ALL
		SELECT e.after_id, e.id FROM errand._followup f JOIN errand._edge e USING (id)
		WHERE f.kind = 'c' AND e.after_id <= f.last AND (e.id = ANY (ids) OR e.after_id = ANY (ids))
	) doomed (child, parent);

	-- The lock waits for any edge that is being added: see outcome_hold().
	RETURN QUERY SELECT '_outcome' || o::text FROM errand._outcome o WHERE id = ANY (outcomes) FOR UPDATE;
	RETURN QUERY
	WITH gone AS (DELETE FROM errand._edge e WHERE id = ANY (ids) RETURNING e::text AS edge)
	SELECT '_edge' || edge FROM gone;
	DELETE FROM errand._outcome o
	WHERE id = ANY (outcomes) AND NOT EXISTS (SELECT FROM errand._edge WHERE after_id = o.id);
END
$$;

-- Takes one kind of row, and packs it in parcels of about 2 MB, numbered on from
-- "packed".  Returns the last number, and the jobs' ids.
CREATE OR REPLACE FUNCTION errand._pack(departure uuid, queue text, kind text, max_jobs integer,
	edges_of bigint[], INOUT packed bigint, OUT jobs bigint[])
LANGUAGE sql AS $$
	WITH taken (line, id, n) AS (
		SELECT * FROM errand._take_jobs(queue, max_jobs, kind = 'jobs') WITH ORDINALITY
		WHERE kind IN ('jobs', 'idle jobs')
		UNION ALL SELECT * FROM errand._take_rest(queue) WITH ORDINALITY
		WHERE kind = 'rest'
		UNION ALL SELECT line, NULL, n FROM errand._take_edges(edges_of) WITH ORDINALITY e (line, n)
		WHERE kind = 'edges'
	), parcels AS (
		INSERT INTO errand._parcel (departure, number, is_last, ids, lines)
		SELECT $1, packed + row_number() OVER (ORDER BY part), false,
			array_agg(id) FILTER (WHERE id IS NOT NULL), array_agg(line ORDER BY n)
		FROM (SELECT *, sum(octet_length(line)) OVER (ORDER BY n) >> 21 AS part FROM taken) parts
		GROUP BY part
		RETURNING ids
	)
	SELECT packed + (SELECT count(*) FROM parcels), ARRAY(SELECT unnest(ids) FROM parcels)
$$;

-- Packs a batch, or all that is left once the departure is closed.
CREATE OR REPLACE FUNCTION errand._pack_next(queues text[], d errand._departure) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	batch CONSTANT integer := 2000;
	began CONSTANT timestamptz := clock_timestamp();
	last bigint := d.packed;
	room integer := batch;
	name text;
	jobs bigint[];
BEGIN
	IF d.stage = 'batches' THEN
		FOREACH name IN ARRAY queues LOOP
			SELECT * INTO last, jobs FROM errand._pack(d.id, name, 'idle jobs', room, NULL, last);
			room := room - cardinality(jobs);
			IF EXISTS (SELECT FROM errand._edge WHERE id = ANY (jobs) OR after_id = ANY (jobs))
				OR EXISTS (SELECT FROM errand._followup WHERE kind = 'x' AND id = ANY (jobs))
			THEN
				d.stage := 'closed';
			END IF;
			EXIT WHEN room = 0;
		END LOOP;
		IF room > 0 AND d.stage = 'batches' THEN
			d.stage := 'running';
		END IF;
	END IF;

	IF d.stage = 'closed' THEN
		FOREACH name IN ARRAY errand._tied_to(queues) LOOP
			PERFORM errand._start_over(format('it has been tied to queue "%s"', name));
		END LOOP;

		-- The crons go first, so that they make no more jobs here.
		FOREACH name IN ARRAY queues LOOP
			last := (errand._pack(d.id, name, 'rest', NULL, NULL, last)).packed;
		END LOOP;

		-- A job can die into a queue that has been gone through.  But a producer
		-- on a shard that has forgotten its layout must not keep this going.
		LOOP
			FOREACH name IN ARRAY queues LOOP
				LOOP
					SELECT * INTO last, jobs FROM errand._pack(d.id, name, 'jobs', batch, NULL, last);
					EXIT WHEN cardinality(jobs) < batch;
				END LOOP;
			END LOOP;
			EXIT WHEN NOT EXISTS (SELECT FROM errand._rows WHERE queue = ANY (queues)
				AND (coalesce(enqueued_at, run_at) <= began OR workflow <> 0 OR source_queue IS NOT NULL));
		END LOOP;
		FOR part IN d.packed + 1 .. last LOOP
			SELECT ids INTO jobs FROM errand._parcel WHERE departure = d.id AND number = part;
			last := (errand._pack(d.id, d.queue, 'edges', NULL, jobs, last)).packed;
		END LOOP;
		d.stage := 'packed';
	END IF;

	UPDATE errand._parcel SET is_last = true WHERE departure = d.id AND number = last;
	UPDATE errand._departure SET stage = d.stage, packed = last WHERE id = d.id;
END
$$;

-- On a source: given how far the target has come, returns the next parcel, or
-- NULL if there is none for now.
CREATE OR REPLACE FUNCTION errand._move_send(queues text[], progress jsonb) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
	received bigint := progress ->> 'received';
	d errand._departure := errand._lock_departure(progress);
BEGIN
	IF d.id IS NULL THEN
		PERFORM errand._start_over('its source has taken it back');
	END IF;
	DELETE FROM errand._parcel
	WHERE departure = d.id AND number <= (progress ->> 'unpacked')::bigint;
	IF received >= d.packed OR NOT EXISTS (SELECT FROM errand._parcel WHERE departure = d.id) THEN
		PERFORM errand._pack_next(queues, d);
	END IF;
	RETURN (SELECT to_json(p) FROM (
		SELECT departure, number, is_last, lines FROM errand._parcel
		WHERE departure = d.id AND number > received ORDER BY number LIMIT 1) p);
END
$$;

-- On the target: takes a parcel.  Those that were packed together are unpacked
-- together.  Returns how far the departure has come.
CREATE OR REPLACE FUNCTION errand._move_receive(queues text[], input jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
	parcel errand._parcel := jsonb_populate_record(NULL::errand._parcel, input);
	a errand._arrival;
	earlier text[];
BEGIN
	SELECT * INTO STRICT a FROM errand._arrival WHERE departure = parcel.departure FOR UPDATE;
	IF a.returned_to IS NOT NULL THEN
		PERFORM errand._start_over('its target has refused the rest');
	ELSIF parcel.number > a.received AND NOT parcel.is_last THEN
		INSERT INTO errand._parcel SELECT (parcel).*;
	ELSIF parcel.number > a.received THEN
		FOR earlier IN
			SELECT lines FROM errand._parcel WHERE departure = a.departure ORDER BY number
		LOOP
			PERFORM errand._adopt(a.queue, earlier, a.stretches, errand._places(a), a.prevails);
		END LOOP;
		PERFORM errand._adopt(a.queue, parcel.lines, a.stretches, errand._places(a), a.prevails);
		DELETE FROM errand._parcel WHERE departure = a.departure;
		a.unpacked := parcel.number;
	END IF;

	UPDATE errand._arrival SET received = greatest(received, parcel.number), unpacked = a.unpacked
	WHERE departure = a.departure RETURNING * INTO a;
	RETURN errand._progress(a);
END
$$;

-- On a source: the running jobs that are still worth waiting for.  With "ours",
-- those are the ones that this database is working on, and could not finish
-- elsewhere.  30 s is DEFAULT_TIMEOUT in src/webhooks/delivery.h.
CREATE OR REPLACE FUNCTION errand._move_count_running(queues text[], input jsonb) RETURNS bigint
LANGUAGE sql AS $$
	SELECT count(*) FROM errand._active j JOIN errand._queue q USING (queue)
	WHERE queue = ANY ($1) AND state = 'n' AND CASE
		WHEN NOT (input -> 'ours')::boolean AND lease_until > now() THEN true
		WHEN worker = 'errand handler' THEN errand._handler_running(queue) > 0
			AND now() < coalesce(started_at + coalesce(j.timeout, q.timeout), 'infinity')
		WHEN worker = 'errand webhook' THEN
			now() < least(lease_until, started_at + coalesce(j.timeout, q.timeout, '30 s'))
		END
$$;

-- On a source: from now on, calls for its running jobs wait too.
CREATE OR REPLACE FUNCTION errand._move_close(queues text[], input jsonb) RETURNS void
LANGUAGE sql AS $$
	UPDATE errand._departure SET stage = 'closed' WHERE id = (SELECT id FROM errand._lock_departure($2))
$$;

CREATE OR REPLACE FUNCTION errand._forget_arrivals(queues text[]) RETURNS void
LANGUAGE sql AS $$
	WITH gone AS (DELETE FROM errand._arrival WHERE queue = ANY ($1) RETURNING departure)
	DELETE FROM errand._parcel WHERE departure IN (TABLE gone)
$$;

-- On a source, once the target has everything: forgets the queues.
CREATE OR REPLACE FUNCTION errand._move_leave(queues text[], input jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	d errand._departure := errand._lock_departure(input);
	name text;
BEGIN
	IF d.id IS NULL OR EXISTS (SELECT FROM errand._parcel WHERE departure = d.id) THEN
		RAISE object_in_use USING MESSAGE = format('queue "%s" still has jobs to send', queues[1]),
			HINT = 'Call errand.move_queue() again.';
	END IF;
	PERFORM errand._forget_arrivals(queues);
	DELETE FROM errand._departure WHERE id = d.id;
	DELETE FROM errand._handler WHERE queue = ANY (queues);
	DELETE FROM errand._queue WHERE queue = ANY (queues);
	DELETE FROM errand._sqs_queue WHERE queue = ANY (queues);
	FOREACH name IN ARRAY queues LOOP
		IF NOT errand._has_part_of(name) THEN
			PERFORM errand.drop_queue(name);	-- for its counters, and the parts that a move drops
		END IF;
		PERFORM errand._end_hold(name);
	END LOOP;
END
$$;

-- On the target, once every source has left: lets the queues run.
CREATE OR REPLACE FUNCTION errand._move_open(queues text[], input jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	UPDATE errand._queue SET moving = NULL WHERE queue = ANY (queues) AND moving;
	IF EXISTS (SELECT FROM errand._departure WHERE queue = ANY (queues)) THEN
		RAISE object_in_use USING MESSAGE = format('queue "%s" is leaving this shard', queues[1]);
	END IF;

	-- Each part of a split queue has given out its own slots.
	IF EXISTS (SELECT FROM errand._arrival WHERE queue = ANY (queues) AND joins) THEN
		PERFORM errand._give_way(queue, id, turn)
		FROM (
			SELECT s.queue, s.id, s.turn, s.group_hash, j.state,
				row_number() OVER (PARTITION BY s.queue, s.group_hash
					ORDER BY j.state IS NOT DISTINCT FROM 'r', s.turn) AS place
			FROM errand._slot s LEFT JOIN errand._active j USING (id)
			WHERE s.queue = ANY (queues) AND NOT s.follower) s
		JOIN errand._queue q USING (queue)
		WHERE state = 'r' AND (place > coalesce(q.group_concurrency, 1) OR EXISTS (
			SELECT FROM errand._waiting b
			WHERE b.queue = s.queue AND b.state = 'b' AND b.group_hash = s.group_hash
				AND b.turn < s.turn));
	END IF;

	PERFORM errand._forget_arrivals(queues);
	PERFORM errand._end_hold(name) FROM unnest(queues) name;
END
$$;

-- The steps run as the extension's owner, through _move(), which checks its caller.
REVOKE EXECUTE ON FUNCTION errand._take_jobs, errand._take_rest, errand._reserve_stretches,
	errand._adopt, errand._give_way, errand._end_hold, errand._handler_has_powers,
	errand._handler_arrived, errand._queue_of, errand._tied_to, errand._has_part_of,
	errand._has_any_of, errand._turns_of, errand._places, errand._progress, errand._hold_queues,
	errand._agents_of, errand._adopt_agents, errand._try_agents, errand._adopt_settings,
	errand._lock_departure, errand._start_over, errand._take_edges, errand._pack, errand._pack_next,
	errand._forget_arrivals, errand._move_survey, errand._move_refuse, errand._move_recall,
	errand._move_depart, errand._move_expect, errand._move_hand_over, errand._move_send,
	errand._move_receive, errand._move_count_running, errand._move_close, errand._move_leave,
	errand._move_open, errand._await_writers, errand._move_await_writers FROM PUBLIC;
