-- Moving a queue to another shard.  sql/errand/52-moves.sql has the shards' side.
--
-- A move has three transactions here.  The first routes the queue to its target
-- and lists it in _move, so that calls for it wait: see 08-routing.sql.  The
-- second has the shards hold the queue, after which plain enqueues go on.  The
-- third carries the parcels, each of which commits on the shards.
--
-- The shards remember how far they have come, so a move that was interrupted
-- goes through the same steps again.

-- A step may read or write a whole queue, and wait for an open transaction.
CREATE OR REPLACE FUNCTION errand._move_at(shard text, step text, queue text, input text = NULL)
RETURNS text LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_write(shard, '10 min'); RUN ON 0;
	SELECT errand._move(step, queue, input);
$$;

CREATE OR REPLACE FUNCTION errand._id_ranges_at(shard text)
RETURNS TABLE (node integer, first_id bigint, last_id bigint) LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard); RUN ON 0;
	SELECT * FROM errand._id_ranges();
$$;

-- Notes which ids of other nodes the shard has.  A range never shrinks, since
-- another move may have some of its jobs in parcels.
CREATE OR REPLACE FUNCTION errand._learn_ids(shard text) RETURNS void
LANGUAGE sql AS $$
	INSERT INTO errand._moved AS known (node, shard, first_id, last_id)
	SELECT node, $1, first_id, last_id FROM errand._id_ranges_at($1)
	WHERE node <> (SELECT node FROM errand._probe($1))
	ON CONFLICT (node, shard) DO UPDATE SET first_id = least(known.first_id, excluded.first_id),
		last_id = greatest(known.last_id, excluded.last_id)
$$;

CREATE OR REPLACE FUNCTION errand._last_id_at(shard text) RETURNS bigint
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard); RUN ON 0;
	SELECT last_value FROM errand._id;
$$;

CREATE OR REPLACE FUNCTION errand._held_queues_at(shard text)
RETURNS TABLE (queue text, target text) LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard); RUN ON 0;
	SELECT queue, target FROM errand._queue LEFT JOIN errand._departure USING (queue) WHERE moving;
$$;

-- For a stale router: lists the moves that the shards are in, in place of its own.
CREATE OR REPLACE FUNCTION errand._learn_moves() RETURNS void
LANGUAGE sql AS $$
	DELETE FROM errand._move;
	INSERT INTO errand._move (queue, shard, home, sources)
	SELECT queue, coalesce(min(target), min(shard)), errand.shard_of(queue),
		coalesce(array_agg(shard) FILTER (WHERE target IS NOT NULL), '{}')
	FROM (SELECT DISTINCT shard FROM errand._shard) s, errand._held_queues_at(s.shard)
	GROUP BY queue;
	INSERT INTO errand._placement
	SELECT queue, shard FROM errand._move WHERE shard IN (SELECT shard FROM errand._shard)
	ON CONFLICT (queue) DO UPDATE SET shard = excluded.shard;
$$;

-- A shard that has been removed leaves its ids behind, in the queues that moved.
CREATE OR REPLACE FUNCTION errand._refuse_used_node(shard text, node integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	used record;
BEGIN
	SELECT m.shard, m.last_id INTO used FROM errand._moved m
	WHERE m.node = _refuse_used_node.node ORDER BY m.last_id DESC LIMIT 1;
	IF FOUND AND errand._last_id_at(shard) < used.last_id THEN
		RAISE unique_violation USING MESSAGE =
			format('shard "%s" is node %s, whose ids have moved to shard "%s"', shard, node, used.shard),
			HINT = 'Give it a higher number with errand.set_node().';
	END IF;
END
$$;

-- Shows those who wait that the move is alive, and keeps a second one out.
CREATE OR REPLACE FUNCTION errand._lock_move(queue text) RETURNS void
LANGUAGE sql AS $$
	SELECT pg_advisory_xact_lock('errand._move'::regclass::integer, hashtext(queue))
$$;

-- The other shards that have a part of the queue.  Raises if one cannot give it up.
CREATE OR REPLACE FUNCTION errand._sources_of(queue text, target text) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
	sources text[] := '{}';
	crons jsonb := '[]';
	versions text[] := '{}';
	name text;
	part jsonb;
BEGIN
	-- The target comes last, to be asked about the others' crons.
	FOR name IN SELECT shard FROM errand._shard GROUP BY shard ORDER BY shard = target, shard LOOP
		PERFORM errand._vet(name);		-- which soon gives up on a silent shard
		part := errand._move_at(name, 'survey', queue,
			CASE WHEN name = target THEN jsonb_build_object('crons', crons)::text ELSE '{}' END);
		IF part ->> 'tie' IS NOT NULL THEN
			RAISE feature_not_supported USING MESSAGE =
				format('cannot move queue "%s" from shard "%s": %s', queue, name, part ->> 'tie'),
				HINT = 'Undo that tie, move the queue, and make the tie again on its new shard.';
		END IF;
		IF part ->> 'bound_for' IN (SELECT shard FROM errand._shard WHERE shard <> target) THEN
			RAISE object_in_use USING MESSAGE =
				format('queue "%s" is on its way from shard "%s" to shard "%s"',
					queue, name, part ->> 'bound_for'),
				HINT = format('CALL errand.move_queue(%L, %L) finishes that move.',
					queue, part ->> 'bound_for');
		END IF;
		IF name <> target AND (part -> 'has_part')::boolean THEN
			sources := sources || name;
			crons := crons || (part -> 'crons');
			versions := versions || (part ->> 'version');
		END IF;
	END LOOP;

	IF part ->> 'clash' IS NOT NULL THEN
		RAISE duplicate_object USING MESSAGE =
			format('shard "%s" has a cron "%s" for another queue', target, part ->> 'clash'),
			HINT = 'Give one of the two crons another name.';
	END IF;
	IF part ->> 'version' <> ANY (versions) THEN
		RAISE object_not_in_prerequisite_state USING MESSAGE =
			format('the shards of queue "%s" have different versions of errand', queue),
			HINT = 'Run ALTER EXTENSION errand UPDATE on each.';
	END IF;
	RETURN sources;
END
$$;

CREATE OR REPLACE FUNCTION errand._start_move(name text, target text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	earlier errand._move;
	parts text[];
BEGIN
	PERFORM errand._check_queue(name);
	PERFORM errand._require_shard(target);
	PERFORM errand._lock_move(name);
	SELECT * INTO earlier FROM errand._move WHERE queue = name;
	IF earlier.shard <> target AND earlier.shard IN (SELECT shard FROM errand._shard) THEN
		RAISE object_in_use USING MESSAGE =
			format('queue "%s" is on its way to shard "%s"', name, earlier.shard),
			HINT = format('CALL errand.move_queue(%L, %L) finishes that move.', name, earlier.shard);
	END IF;
	parts := errand._sources_of(name, target);

	IF earlier.shard = target THEN
		UPDATE errand._move SET sources = ARRAY(SELECT DISTINCT unnest(sources || parts))
		WHERE queue = name;
		RETURN;
	END IF;

	-- Until the layout is locked, a producer can make the queue at its home.
	PERFORM errand._change_layout();
	PERFORM errand._require_shard(target);
	DELETE FROM errand._move WHERE queue = name;
	INSERT INTO errand._move (queue, shard, home, sources)
	SELECT name, target, coalesce(earlier.home, home),
		array_remove(ARRAY(SELECT DISTINCT unnest(parts || home)), target)
	FROM errand.shard_of(name) home;
	INSERT INTO errand._placement VALUES (name, target)
	ON CONFLICT (queue) DO UPDATE SET shard = excluded.shard;
	PERFORM errand._publish_layout();
END
$$;

-- Waits for calls that were routed by what was true until now, and may not have
-- reached their shards.  A transaction that is open a second later has had time
-- enough.  Those that wait for a move will look again anyway.
CREATE OR REPLACE FUNCTION errand._await_routed_calls() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	deadline timestamptz := clock_timestamp() + '1 s';
	callers text[];
BEGIN
	LOOP
		callers := ARRAY(
			SELECT virtualtransaction FROM pg_locks
			WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
				AND pid <> pg_backend_pid() AND (callers IS NULL OR virtualtransaction = ANY (callers))
			GROUP BY 1
			HAVING bool_or(relation = 'errand._move'::regclass) AND NOT bool_or(locktype = 'advisory'
				AND (classid, objid, objsubid) = (0, 'errand._move'::regclass, 1)));
		EXIT WHEN callers = '{}' OR clock_timestamp() > deadline;
		PERFORM pg_sleep(0.01);
	END LOOP;
END
$$;

-- Has the shards hold the queue.  Returns how far each source has come, or NULL
-- if another session has finished the move.
CREATE OR REPLACE FUNCTION errand._hold_parts(name text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
	move errand._move;
	source text;
	answer jsonb;
	plans jsonb := '[]';
	progress jsonb;
BEGIN
	PERFORM errand._lock_move(name);
	SELECT * INTO move FROM errand._move WHERE queue = name;
	IF NOT FOUND THEN
		RETURN NULL;
	END IF;

	PERFORM errand._move_at(move.shard, 'recall', name, (SELECT jsonb_agg(shard) FROM errand._shard)::text);
	FOR source IN SELECT DISTINCT shard FROM errand._shard WHERE shard = ANY (move.sources) LOOP
		answer := errand._move_at(source, 'depart', name, jsonb_build_object('target', move.shard)::text);
		CONTINUE WHEN answer IS NULL;
		plans := plans || (answer || jsonb_build_object('source', source, 'prevails', source = move.home));
	END LOOP;
	IF plans <> '[]' THEN
		progress := errand._move_at(move.shard, 'expect', name, plans::text);
	END IF;
	UPDATE errand._move SET is_held = true WHERE queue = name AND NOT is_held;
	RETURN (SELECT coalesce(jsonb_object_agg(plan ->> 'source', progress -> (plan ->> 'departure')), '{}')
		FROM jsonb_array_elements(plans) plan);
END
$$;

-- Carries parcels until the source has none to give.  Returns how far it has come.
CREATE OR REPLACE FUNCTION errand._carry(queue text, source text, target text, progress text)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	parcel text;
BEGIN
	LOOP
		parcel := errand._move_at(source, 'send', queue, progress);
		EXIT WHEN parcel IS NULL;
		PERFORM errand._require_shard(target);		-- it can be removed by force meanwhile
		progress := errand._move_at(target, 'receive', queue, parcel);
	END LOOP;
	RETURN progress;
END
$$;

CREATE OR REPLACE FUNCTION errand._finish_move(name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	-- Another session may have gone on since the last commit, so the shards are asked again.
	parts jsonb := errand._hold_parts(name);
	grace timestamptz := clock_timestamp() + '5 s';
	target text := (SELECT shard FROM errand._move WHERE queue = name);
	source text;
	progress text;
BEGIN
	IF parts IS NULL THEN
		RETURN;
	END IF;

	PERFORM errand._await_routed_calls();
	FOR source, progress IN SELECT * FROM jsonb_each_text(parts) LOOP
		progress := errand._carry(name, source, target, progress);

		-- Running jobs get a while to end where they are.  The rest take their leases along.
		WHILE clock_timestamp() < grace AND errand._move_at(source, 'count_running', name) <> '0' LOOP
			PERFORM pg_sleep(0.05);
		END LOOP;
		PERFORM errand._move_at(source, 'close', name);
		PERFORM errand._await_routed_calls();
		PERFORM errand._carry(name, source, target, progress);
		PERFORM errand._move_at(source, 'leave', name);
	END LOOP;

	PERFORM errand._learn_ids(target);
	PERFORM errand._move_at(target, 'open', name);
	DELETE FROM errand._move WHERE queue = name;
END
$$;

-- A procedure that commits can have no search path of its own, so this one
-- names nothing that a search would find.
CREATE OR REPLACE PROCEDURE errand.move_queue(queue text, shard text)
LANGUAGE plpgsql AS $$
BEGIN
	COMMIT;		-- inside a transaction block this fails, before a shard has heard anything
	PERFORM errand._start_move(queue, shard);
	COMMIT;
	PERFORM errand._hold_parts(queue);
	COMMIT;
	PERFORM errand._finish_move(queue);
	COMMIT;
END
$$;
COMMENT ON PROCEDURE errand.move_queue IS
	'Brings a queue to a shard from every shard that has a part of it, with its jobs, keys, '
	'settings, tenants and crons. The queue hands out no jobs meanwhile. It commits as it goes, '
	'and calling it again finishes an interrupted move. For the router''s owner.';
