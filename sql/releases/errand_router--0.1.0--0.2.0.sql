\echo Use "ALTER EXTENSION errand_router UPDATE" to load this file. \quit

-- The rows that shards return are defined afresh in 40-views.sql.  The views
-- depend on the old definitions until then, so those are only renamed here.
ALTER TYPE errand._job_row RENAME TO _job_row_0_1;
ALTER TYPE errand._queue_row RENAME TO _queue_row_0_1;
ALTER FUNCTION errand._fetch_jobs RENAME TO __fetch_jobs_0_1;
ALTER FUNCTION errand._fetch_queues RENAME TO __fetch_queues_0_1;

-- These have other arguments or results now.  They pass their privileges on to
-- their successors, and are then dropped.
ALTER FUNCTION errand._ask RENAME TO __ask_0_1;
ALTER FUNCTION errand._claim_at RENAME TO __claim_at_0_1;
ALTER FUNCTION errand._is_outage RENAME TO __is_outage_0_1;
ALTER FUNCTION errand._legs RENAME TO __legs_0_1;
ALTER FUNCTION errand._poll RENAME TO __poll_0_1;
ALTER FUNCTION errand._shard_to_write RENAME TO __shard_to_write_0_1;

-- How a call reaches a shard.
--
-- The language errand_proxy is PL/Proxy with a time limit: see
-- src/router/proxy.c.  A function in it passes its shard through one of the
-- three _to_ functions, whose "wait" is how long the call itself may sleep.

CREATE OR REPLACE FUNCTION errand._proxy_call_handler() RETURNS language_handler
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_call_handler';

CREATE LANGUAGE errand_proxy HANDLER errand._proxy_call_handler;

CREATE OR REPLACE FUNCTION errand._to_read(shard text, wait interval = NULL) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_to_read';

-- This one refuses a read-only transaction.
CREATE OR REPLACE FUNCTION errand._to_write(shard text, wait interval = NULL) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_to_write';

-- This one works on a stale router too.
CREATE OR REPLACE FUNCTION errand._to_manage(shard text, wait interval = NULL) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_to_manage';

-- A call that spans shards does this before it asks each.
CREATE OR REPLACE FUNCTION errand._skip_if_silent(shard text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'errand_router_skip_if_silent';

CREATE OR REPLACE FUNCTION errand._shorten_timeout() RETURNS interval
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_shorten_timeout';

-- Has PL/Proxy look at a server and send nothing, for src/router/link.c.
CREATE OR REPLACE FUNCTION errand._call_nothing(shard text) RETURNS SETOF integer
LANGUAGE plproxy AS 'CLUSTER pg_catalog.concat(shard); RUN ON pg_catalog.generate_series(1, 0);';

-- Whether an error means that a shard is out of reach, not that it refused.
-- src/router/faults.c words these.
CREATE OR REPLACE FUNCTION errand._is_outage(code text, message text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN code ~ '^(XX000|57P|08)' AND message COLLATE "C" ~ '^shard ".*" is out of reach: ';

CREATE OR REPLACE FUNCTION errand._warn_of(shard text, code text, reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	RAISE WARNING 'left out shard "%"', shard USING ERRCODE = code, DETAIL = reason;
END
$$;

CREATE OR REPLACE FUNCTION errand._require(argument text, value text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	IF value IS NULL THEN
		RAISE null_value_not_allowed USING MESSAGE = format('%s must not be NULL', argument);
	END IF;
END
$$;

CREATE OR REPLACE FUNCTION errand._check_queue(queue text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_check_queue';

CREATE OR REPLACE FUNCTION errand._check_queues(queues text[]) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_check_queues';

-- Finding queues and jobs that are moving, or have moved.  60-move.sql moves them.

-- The moves that have begun and not ended.
CREATE TABLE errand._move (
	queue text COLLATE "C" PRIMARY KEY,
	shard text COLLATE "C" NOT NULL,		-- the target
	home text COLLATE "C" NOT NULL,			-- where it was routed before
	sources text[] COLLATE "C" NOT NULL,
	is_held boolean NOT NULL DEFAULT false	-- the target is ready for new jobs
);

-- A job keeps its id when it moves.  Those of this node and range may be on this shard.
CREATE TABLE errand._moved (
	node integer,
	shard text COLLATE "C",
	first_id bigint NOT NULL,
	last_id bigint NOT NULL,
	PRIMARY KEY (node, shard)
);

SELECT pg_catalog.pg_extension_config_dump('errand._move', '');
SELECT pg_catalog.pg_extension_config_dump('errand._moved', '');
GRANT SELECT ON errand._move, errand._moved TO PUBLIC;
GRANT INSERT, UPDATE, DELETE ON errand._move, errand._moved TO pg_database_owner;

CREATE OR REPLACE FUNCTION errand._refuse_unfinished_move(queue text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	RAISE object_in_use USING MESSAGE = format('queue "%s" is in the middle of a move', queue),
		HINT = format('Unless the move is still running, CALL errand.move_queue(%L, %L) finishes it.',
			queue, errand.shard_of(queue));
END
$$;

-- Waits until the queue has moved or, with "to_enqueue", until its target takes
-- new jobs.  Raises if nobody is moving it.
CREATE OR REPLACE FUNCTION errand._await_move(name text, to_enqueue boolean = false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	moves CONSTANT integer := 'errand._move'::regclass::integer;
	alive_at timestamptz := clock_timestamp();
BEGIN
	WHILE EXISTS (SELECT FROM errand._move WHERE queue = name AND NOT (to_enqueue AND is_held)) LOOP
		IF current_setting('transaction_isolation') <> 'read committed' THEN
			RAISE serialization_failure USING MESSAGE =
				format('could not serialize access due to a move of queue "%s"', name);
		END IF;

		-- This tells _await_routed_calls() that we have not been routed yet.
		PERFORM pg_advisory_xact_lock_shared('errand._move'::regclass::bigint);

		-- The mover holds this lock, but for a moment at each of its commits.
		IF NOT (pg_try_advisory_lock_shared(moves, hashtext(name))
			AND pg_advisory_unlock_shared(moves, hashtext(name)))
		THEN
			alive_at := clock_timestamp();
		ELSIF clock_timestamp() > alive_at + '1 s' THEN
			PERFORM errand._refuse_unfinished_move(name);
		END IF;
		PERFORM pg_sleep(0.02);
	END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION errand._find_jobs_at(shard text, ids bigint[])
RETURNS TABLE (id bigint, moving text, may_finish boolean) LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT * FROM errand._find_jobs(ids);
$$;

-- The shards that may have the job, in the order to ask them.  A move's source
-- comes before its target, since it keeps a parcel until the target has that.
CREATE OR REPLACE FUNCTION errand._candidates_for(id bigint, OUT shards text[], OUT is_moving boolean)
LANGUAGE sql STABLE AS $$
	WITH settled AS (
		SELECT shard, 1 AS rank FROM errand._moved WHERE node = id >> 45 AND id BETWEEN first_id AND last_id
		UNION ALL SELECT shard, 2 FROM errand._shard WHERE node = id >> 45
	), candidates AS (
		TABLE settled
		UNION ALL SELECT m.shard, 3 FROM errand._move m JOIN settled s ON s.shard = ANY (m.sources)
	)
	SELECT array_agg(shard ORDER BY rank, shard), bool_or(last_rank = 3)
	FROM (SELECT shard, min(rank) AS rank, max(rank) AS last_rank FROM candidates
		WHERE shard IN (SELECT shard FROM errand._shard) GROUP BY shard) c
$$;

-- Asks the shards in turn which of the jobs they have.  A job that none has goes
-- to one that is out of reach, if there is any, so that its call fails.
CREATE OR REPLACE FUNCTION errand._search_for(ids bigint[], shards text[], is_moving boolean)
RETURNS TABLE (id bigint, shard text, moving text, may_finish boolean) LANGUAGE plpgsql AS $$
DECLARE
	last CONSTANT text := shards[cardinality(shards)];
	asked text[] := CASE WHEN is_moving THEN shards || shards ELSE shards END;
	silent text;
	found_ids bigint[];
BEGIN
	-- While jobs move, they may pass from a shard that is asked later to one that was asked earlier.
	FOREACH shard IN ARRAY asked LOOP
		EXIT WHEN ids = '{}' OR (shard = last AND silent IS NULL AND NOT is_moving);
		found_ids := '{}';
		BEGIN
			PERFORM errand._skip_if_silent(shard);
			FOR id, moving, may_finish IN SELECT * FROM errand._find_jobs_at(shard, ids) LOOP
				found_ids := found_ids || id;
				RETURN NEXT;
			END LOOP;
		EXCEPTION WHEN OTHERS THEN
			-- A role needs no mapping for a shard that has none of its jobs.
			IF NOT errand._is_outage(SQLSTATE, SQLERRM) AND SQLSTATE !~ '^(28|42)' THEN
				RAISE;
			END IF;
			silent := shard;
		END;
		ids := ARRAY(SELECT unnest(ids) EXCEPT SELECT unnest(found_ids));
	END LOOP;
	RETURN QUERY SELECT unnest(ids), coalesce(silent, CASE WHEN is_moving THEN shards[1] ELSE last END),
		NULL, NULL::boolean;
END
$$;

-- The shard of each job whose node is known.  This waits for any that is moving,
-- unless it is running and its source can still finish it.  "settled" waits for
-- those too.
CREATE OR REPLACE FUNCTION errand._shards_of_ids(ids bigint[], settled boolean = false)
RETURNS TABLE (id bigint, shard text) LANGUAGE plpgsql AS $$
DECLARE
	found_ids bigint[];
	homes text[];
	busy text;
	unlisted text;
BEGIN
	IF NOT EXISTS (SELECT FROM errand._move) AND NOT EXISTS (
		SELECT FROM unnest(ids) job JOIN errand._moved m
			ON m.node = job >> 45 AND job BETWEEN m.first_id AND m.last_id)
	THEN
		RETURN QUERY SELECT job, s.shard::text COLLATE "default"
		FROM (SELECT DISTINCT unnest(ids)) u (job) JOIN errand._shard s ON s.node = job >> 45;
		RETURN;
	END IF;

	LOOP
		SELECT array_agg(f.id), array_agg(f.shard), min(f.moving) FILTER (WHERE settled OR NOT f.may_finish)
		INTO found_ids, homes, busy
		FROM (
			SELECT array_agg(DISTINCT job) AS jobs, c.shards, c.is_moving
			FROM unnest(ids) job, errand._candidates_for(job) c
			WHERE c.shards IS NOT NULL GROUP BY c.shards, c.is_moving) alike,
			errand._search_for(alike.jobs, alike.shards, alike.is_moving) f;
		EXIT WHEN busy IS NULL;

		-- The move may just have ended.  If not, it is one that this router does not know.
		IF busy NOT IN (SELECT queue FROM errand._move) THEN
			IF busy = unlisted THEN
				PERFORM errand._refuse_unfinished_move(busy);
			END IF;
			unlisted := busy;
		END IF;
		PERFORM errand._await_move(busy);
	END LOOP;
	RETURN QUERY SELECT * FROM unnest(found_ids, homes);
END
$$;

-- Where each queue and job is.
--
-- A shard is a PL/Proxy foreign server with one partition.  A queue lives on
-- one shard: where it was placed, or else where a hash of its name says.
-- Routing writes nothing, so a rollback on the router cannot forget where a
-- committed job went.  Instead, whatever changes the hash first places every
-- queue that exists.
--
-- What cannot be routed, such as a NULL name or a malformed receipt, goes to
-- some shard all the same, which then answers as errand always does.

CREATE OR REPLACE FUNCTION errand.shard_of(queue text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
	home text := coalesce(
		(SELECT p.shard FROM errand._placement p WHERE p.queue = shard_of.queue),
		(SELECT s.shard FROM errand._shard s
			ORDER BY sha256(convert_to(concat(s.shard, '*', queue), 'UTF8')) LIMIT 1));
BEGIN
	IF home IS NULL THEN
		RAISE object_not_in_prerequisite_state USING MESSAGE = 'the router has no shards',
			HINT = 'Call errand.add_shard().';
	END IF;
	RETURN home;
END
$$;
COMMENT ON FUNCTION errand.shard_of IS
	'Returns the shard of a queue: where it was placed, or else where a hash of its name puts'
	' it.';

-- shard_of() for a call that needs the whole queue, and so waits for its move.
CREATE OR REPLACE FUNCTION errand._shard_of_queue(name text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	home text;
BEGIN
	LOOP
		SELECT errand.shard_of(name) INTO home
		WHERE NOT EXISTS (SELECT FROM errand._move WHERE queue = name);
		EXIT WHEN FOUND;
		PERFORM errand._await_move(name);
	END LOOP;
	RETURN home;
END
$$;

-- shard_of() for a call that may create the queue.  A plain enqueue, which has
-- neither a key nor prerequisites, need not wait for the end of a move.
CREATE OR REPLACE FUNCTION errand._shard_to_write(queue text, is_plain boolean = false) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	is_moving boolean;
BEGIN
	-- Waiting with the layout's lock would keep out other changes, so look first.
	IF EXISTS (SELECT FROM errand._move m WHERE m.queue = $1) THEN
		PERFORM errand._await_move(queue, is_plain);
	END IF;
	SELECT EXISTS (SELECT FROM errand._move m WHERE m.queue = $1) INTO is_moving FROM errand._layout;
	IF NOT FOUND THEN
		RAISE serialization_failure USING MESSAGE =
			'could not serialize access due to a change of shards';
	END IF;
	IF is_moving THEN
		PERFORM errand._await_move(queue, is_plain);
	END IF;
	RETURN errand.shard_of(queue);
END
$$;

CREATE OR REPLACE FUNCTION errand._shard_of_id(id bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	home text;
BEGIN
	SELECT s.shard INTO home FROM errand._shard s
	WHERE s.node = id >> 45 AND NOT EXISTS (SELECT FROM errand._move) AND NOT EXISTS (
		SELECT FROM errand._moved m WHERE m.node = s.node AND id BETWEEN m.first_id AND m.last_id);
	IF FOUND THEN
		RETURN home;
	END IF;
	RETURN coalesce((SELECT f.shard FROM errand._shards_of_ids(ARRAY[$1]) f), errand.shard_of(NULL));
END
$$;

-- A receipt begins with its job's id in hexadecimal.
CREATE OR REPLACE FUNCTION errand._id_in(receipt text) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN ('x00' || substring(receipt COLLATE "C", '^[0-9a-f]{14}'))::bit(64)::bigint;

-- The layout's version.
--
-- Every change of routing raises it and tells the shards.  A router that finds
-- a higher version on a shard is stale: it was restored from an old dump, or is
-- a standby that lags.  It would split queues, so it refuses to route.
--
-- A shard commits what it is told at once, while the router's transaction may
-- still be open, or roll back.  So the version is kept in a sequence, which
-- does not obey transactions either.

CREATE SEQUENCE errand._layout_version MINVALUE 0;
SELECT pg_catalog.pg_extension_config_dump('errand._layout_version', '');
GRANT SELECT ON errand._layout_version TO PUBLIC;
GRANT UPDATE ON errand._layout_version TO pg_database_owner;

-- But a stale router that catches up must be stale again if it rolls back.  So
-- the versions that it missed are counted here, and added to the sequence's.
CREATE TABLE errand._missed_versions (
	through bigint PRIMARY KEY,
	missed bigint NOT NULL
);
SELECT pg_catalog.pg_extension_config_dump('errand._missed_versions', '');
GRANT SELECT ON errand._missed_versions TO PUBLIC;
GRANT INSERT ON errand._missed_versions TO pg_database_owner;

CREATE OR REPLACE FUNCTION errand._own_version() RETURNS bigint
LANGUAGE sql AS $$
	SELECT last_value + (SELECT coalesce(sum(missed), 0) FROM errand._missed_versions)
	FROM errand._layout_version
$$;

CREATE OR REPLACE FUNCTION errand._flush_wal() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_flush_wal';

-- Raises the version to at least this, whatever becomes of the transaction or the server.
CREATE OR REPLACE FUNCTION errand._raise_version(version bigint) RETURNS void
LANGUAGE sql AS $$
	SELECT setval('errand._layout_version', last_value + greatest(version - errand._own_version(), 0))
	FROM errand._layout_version;
	SELECT errand._flush_wal();
$$;

-- What a shard remembers.  "shards" has the name for each node number.
CREATE OR REPLACE FUNCTION errand._layout_at(shard text, OUT version bigint, OUT shards jsonb)
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard); RUN ON 0;
	SELECT * FROM errand._greet_router();
$$;

CREATE OR REPLACE FUNCTION errand._tell_layout(shard text, version bigint, shards jsonb) RETURNS void
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard); RUN ON 0;
	SELECT errand._remember_layout(version, shards);
$$;

REVOKE EXECUTE ON FUNCTION errand._tell_layout FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand._tell_layout TO pg_database_owner;

-- Those of a remembered layout's shards that this router lacks.
CREATE OR REPLACE FUNCTION errand._missing_shards(shards jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
	SELECT string_agg(DISTINCT format('"%s"', name), ', ')
	FROM jsonb_each_text(shards) AS remembered (number, name)
	WHERE NOT EXISTS (SELECT FROM errand._shard s WHERE s.shard = name OR s.node = number::integer)
$$;

-- src/router/link.c calls this on a new connection, and now and then afterwards.
CREATE OR REPLACE FUNCTION errand._greet(shard text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	remembered record;
BEGIN
	SELECT * INTO remembered FROM errand._layout_at(shard);
	IF remembered.version > errand._own_version() THEN
		RAISE object_not_in_prerequisite_state USING MESSAGE =
			format('the router is stale: its layout has version %s, but shard "%s" has seen version %s',
				errand._own_version(), shard, remembered.version),
			HINT = CASE WHEN pg_is_in_recovery() THEN 'Wait until this standby has replayed the change.'
				ELSE format('Call errand.add_shard() for %s. It finds where the queues are.',
					coalesce(errand._missing_shards(remembered.shards), 'any shard')) END;
	END IF;
END
$$;

-- The latest layout that a shard within reach remembers; version 0 if none does.
CREATE OR REPLACE FUNCTION errand._latest_layout(ignored text, OUT version bigint, OUT shards jsonb)
LANGUAGE plpgsql AS $$
DECLARE
	name text;
	remembered record;
BEGIN
	version := 0;
	FOR name IN SELECT DISTINCT s.shard FROM errand._shard s WHERE s.shard IS DISTINCT FROM ignored LOOP
		BEGIN
			SELECT * INTO remembered FROM errand._layout_at(name);
			IF remembered.version > version THEN
				version := remembered.version;
				shards := remembered.shards;
			END IF;
		EXCEPTION WHEN OTHERS THEN
			IF NOT errand._is_outage(SQLSTATE, SQLERRM) THEN
				RAISE;
			END IF;
		END;
	END LOOP;
END
$$;

-- A shard that is out of reach hears of the next change instead.
CREATE OR REPLACE FUNCTION errand._tell_shards(version bigint, shards jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	name text;
BEGIN
	FOR name IN SELECT DISTINCT s.shard FROM errand._shard s LOOP
		BEGIN
			PERFORM errand._skip_if_silent(name);
			PERFORM errand._tell_layout(name, version, shards);
		EXCEPTION WHEN OTHERS THEN
			IF NOT errand._is_outage(SQLSTATE, SQLERRM) THEN
				RAISE;
			END IF;
			PERFORM errand._warn_of(name, SQLSTATE, SQLERRM);
		END;
	END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION errand._own_shards() RETURNS jsonb
LANGUAGE sql STABLE AS $$
	SELECT coalesce(jsonb_object_agg(node, shard), '{}') FROM errand._shard
$$;

-- Ends a change of routing.  The caller holds the layout's lock.
CREATE OR REPLACE FUNCTION errand._publish_layout() RETURNS void
LANGUAGE sql AS $$
	SELECT errand._raise_version(errand._own_version() + 1);
	SELECT errand._tell_shards(errand._own_version(), errand._own_shards());
$$;

-- Changing the layout.
--
-- A change holds a lock that keeps out producers, for every shard.  So it asks
-- its slow questions first, takes the lock in short tries, and gives a shard
-- only the short timeout while it has it.

CREATE OR REPLACE FUNCTION errand._probe(shard text, OUT node integer, OUT date_style text)
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard); RUN ON 0;
	SELECT errand.node() AS "node", pg_catalog.current_setting('DateStyle') AS "date_style";
$$;

CREATE OR REPLACE FUNCTION errand._queues_at(shard text) RETURNS SETOF text
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard); RUN ON 0;
	SELECT errand._resident_queues();
$$;

CREATE OR REPLACE FUNCTION errand._producers_at(shard text, timeout interval) RETURNS text
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard, timeout); RUN ON 0;
	SELECT errand._await_producers(timeout);
$$;

-- Begins a change, and returns when it is to stop waiting for others.
CREATE OR REPLACE FUNCTION errand._begin_change() RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
	patience interval := errand._shorten_timeout();
BEGIN
	IF current_setting('transaction_isolation') <> 'read committed' THEN
		RAISE invalid_transaction_state USING MESSAGE =
			'a change of shards needs isolation level READ COMMITTED';
	END IF;
	IF current_setting('transaction_read_only')::boolean THEN
		RAISE read_only_sql_transaction USING MESSAGE =
			'cannot change the shards in a read-only transaction';
	END IF;
	patience := coalesce(nullif(current_setting('lock_timeout')::interval, '0'), patience);
	RETURN coalesce(clock_timestamp() + patience, 'infinity');
END
$$;

-- Producers queue up behind a try, and get through between two.
CREATE OR REPLACE FUNCTION errand._lock_layout(deadline timestamptz) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
BEGIN
	LOOP
		BEGIN
			TRUNCATE errand._layout;
			EXIT;
		EXCEPTION WHEN lock_not_available THEN
			IF clock_timestamp() >= deadline THEN
				RAISE lock_not_available USING MESSAGE =
					'could not change the layout while others use it',
					DETAIL = 'A transaction that has enqueued through the router is still open, '
						'or is waiting for a shard.',
					HINT = 'Look at errand.shards and pg_stat_activity, and try again.';
			END IF;
		END;
		PERFORM pg_sleep(0.2);
	END LOOP;
	INSERT INTO errand._layout DEFAULT VALUES;
END
$$;

-- Takes the lock for a change that a stale router must not make.
CREATE OR REPLACE FUNCTION errand._change_layout() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	deadline timestamptz := errand._begin_change();
	name text;
BEGIN
	FOR name IN SELECT DISTINCT shard FROM errand._shard LOOP
		BEGIN
			PERFORM errand._greet(name);
		EXCEPTION WHEN OTHERS THEN
			IF NOT errand._is_outage(SQLSTATE, SQLERRM) THEN
				RAISE;
			END IF;
		END;
	END LOOP;
	PERFORM errand._lock_layout(deadline);
END
$$;

-- The node number of a foreign server that is fit to be a shard.
CREATE OR REPLACE FUNCTION errand._vet(shard text) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
	probe record;
	rival text;
BEGIN
	PERFORM errand._require('shard', shard);
	PERFORM FROM pg_foreign_server s JOIN pg_foreign_data_wrapper w ON w.oid = s.srvfdw
	WHERE s.srvname = shard AND w.fdwname = 'plproxy';
	IF NOT FOUND THEN
		RAISE undefined_object USING MESSAGE = format('PL/Proxy server "%s" does not exist', shard),
			HINT = 'Use CREATE SERVER with FOREIGN DATA WRAPPER plproxy.';
	END IF;

	SELECT * INTO probe FROM errand._probe(shard);
	IF probe.node IS NULL THEN
		RAISE object_not_in_prerequisite_state USING MESSAGE =
			format('shard "%s" has no node number', shard),
			HINT = 'Call errand.set_node() on it.';
	END IF;
	IF probe.date_style NOT LIKE 'ISO%' THEN
		RAISE object_not_in_prerequisite_state USING MESSAGE =
			format('shard "%s" writes times in DateStyle "%s", not ISO', shard, probe.date_style),
			HINT = 'Add options=-cDateStyle=ISO to its connection string.';
	END IF;
	SELECT s.shard INTO rival FROM errand._shard s WHERE s.node = probe.node;
	IF rival <> shard THEN
		RAISE unique_violation USING MESSAGE =
			format('shard "%s" is node %s, which belongs to shard "%s"', shard, probe.node, rival);
	END IF;
	RETURN probe.node;
END
$$;

-- Places the known shards' queues where they are now.
CREATE OR REPLACE FUNCTION errand._settle_queues() RETURNS void
LANGUAGE sql AS $$
	INSERT INTO errand._placement
	SELECT queue, s.shard
	FROM (SELECT DISTINCT shard FROM errand._shard) s, errand._queues_at(s.shard) queue
	WHERE errand.shard_of(queue) = s.shard
	ON CONFLICT DO NOTHING
$$;

-- A transaction that is open on a shard may have made a queue that we cannot see.
CREATE OR REPLACE FUNCTION errand._await_direct_producers(added text, deadline timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	name text;
	producer text;
BEGIN
	FOR name IN SELECT s.shard FROM errand._shard s UNION SELECT added LOOP
		producer := errand._producers_at(name,
			greatest(least(deadline, clock_timestamp() + '1 day') - clock_timestamp(), '0'));
		IF producer IS NOT NULL THEN
			RAISE lock_not_available USING MESSAGE =
				format('could not add shard "%s" while a producer is in a transaction on shard "%s"',
					added, name),
				DETAIL = format('It is %s, and may have made a queue that would be lost from view.',
					producer),
				HINT = 'Try again once that transaction has ended.';
		END IF;
	END LOOP;
END
$$;

-- Places the queues that a new shard brings with it.
CREATE OR REPLACE FUNCTION errand._adopt_queues(shard text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	name text;
BEGIN
	FOR name IN SELECT * FROM errand._queues_at(shard) LOOP
		INSERT INTO errand._placement VALUES (name, shard) ON CONFLICT DO NOTHING;
		IF NOT FOUND THEN
			RAISE object_in_use USING MESSAGE =
				format('shard "%s" has queue "%s", which lives on shard "%s"',
					shard, name, errand.shard_of(name)),
				HINT = format('On shard "%s", give its jobs another queue with errand.move_job(), '
					'or let them finish. Then drop the empty queue there.', shard);
		END IF;
	END LOOP;
END
$$;

-- Brings a stale router up to date, once it has every shard of the latest
-- layout.  Each queue is placed where it is found.  One that is found twice
-- stays where it is routed, if it can, and verify() reports the other part.
CREATE OR REPLACE FUNCTION errand._catch_up() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	latest record := errand._latest_layout(NULL);
	missing text := errand._missing_shards(latest.shards);
BEGIN
	IF missing IS NOT NULL THEN
		RAISE WARNING 'the router is stale until it also has %', missing USING
			ERRCODE = 'object_not_in_prerequisite_state',
			HINT = 'Call errand.add_shard() for each, or errand.remove_shard() with force => true '
				'for one that no longer exists.';
		RETURN;
	END IF;

	INSERT INTO errand._shard
	SELECT number::integer, name FROM jsonb_each_text(latest.shards) AS remembered (number, name)
	WHERE name IN (SELECT shard FROM errand._shard)
	ON CONFLICT DO NOTHING;

	INSERT INTO errand._placement
	SELECT DISTINCT ON (queue) queue, s.shard
	FROM (SELECT DISTINCT shard FROM errand._shard) s, errand._queues_at(s.shard) queue
	ORDER BY queue, s.shard <> errand.shard_of(queue), s.shard
	ON CONFLICT (queue) DO UPDATE SET shard = excluded.shard;
	PERFORM errand._learn_ids(s.shard) FROM (SELECT DISTINCT shard FROM errand._shard) s;
	PERFORM errand._learn_moves();

	INSERT INTO errand._missed_versions
	SELECT latest.version, latest.version - own FROM errand._own_version() own WHERE latest.version > own;
	PERFORM errand._publish_layout();
END
$$;

CREATE OR REPLACE FUNCTION errand.add_shard(shard text) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
	deadline timestamptz := errand._begin_change();
	number integer := errand._vet(shard);
	remembered record := errand._layout_at(shard);
	latest record := errand._latest_layout(NULL);
	is_new boolean := shard NOT IN (SELECT s.shard FROM errand._shard s);
	is_stale boolean;
BEGIN
	-- A router that is being made afresh learns of the layout from its first shard.
	IF NOT EXISTS (SELECT FROM errand._shard) AND remembered.shards ? number::text THEN
		latest := remembered;
	END IF;

	IF is_new OR latest.version > errand._own_version() THEN
		PERFORM errand._await_direct_producers(shard, deadline);
	END IF;
	PERFORM errand._lock_layout(deadline);

	-- Another change may have come first.
	number := errand._vet(shard);
	is_new := shard NOT IN (SELECT s.shard FROM errand._shard s);
	is_stale := latest.version > errand._own_version();
	IF is_new OR is_stale THEN
		PERFORM errand._await_direct_producers(shard,
			clock_timestamp() + current_setting('errand_router.short_timeout')::interval);
	END IF;
	IF number NOT IN (SELECT node FROM errand._shard) THEN
		PERFORM errand._refuse_used_node(shard, number);
	END IF;
	IF is_new AND NOT is_stale THEN
		PERFORM errand._learn_ids(shard);
		PERFORM errand._settle_queues();
		PERFORM errand._adopt_queues(shard);
	END IF;
	INSERT INTO errand._shard VALUES (number, shard) ON CONFLICT DO NOTHING;

	IF is_stale THEN
		PERFORM errand._catch_up();
	ELSIF FOUND THEN
		-- The shard may have served another router, whose versions were higher.
		PERFORM errand._raise_version(remembered.version);
		PERFORM errand._publish_layout();
	END IF;
	RETURN number;
END
$$;
COMMENT ON FUNCTION errand.add_shard IS
	'Adds a PL/Proxy foreign server as a shard, and returns its node number. Existing queues '
	'stay where they are. It also brings a stale router up to date. For the router''s owner.';

CREATE OR REPLACE FUNCTION errand._require_shard(shard text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM errand._require('shard', shard);
	IF shard NOT IN (SELECT s.shard FROM errand._shard s) THEN
		RAISE undefined_object USING MESSAGE = format('shard "%s" does not exist', shard);
	END IF;
END
$$;

CREATE OR REPLACE FUNCTION errand.place_queue(queue text, shard text, force boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	home text;
BEGIN
	PERFORM errand._check_queue(queue);
	PERFORM errand._change_layout();
	PERFORM errand._require_shard(shard);
	home := errand.shard_of(queue);
	IF queue IN (SELECT m.queue FROM errand._move m JOIN errand._shard s ON s.shard = m.shard) THEN
		PERFORM errand._refuse_unfinished_move(queue);
	END IF;
	IF home <> shard AND force IS NOT TRUE THEN
		PERFORM errand._skip_if_silent(home);
		IF queue IN (SELECT * FROM errand._queues_at(home)) THEN
			RAISE object_in_use USING MESSAGE =
				format('queue "%s" exists on shard "%s"', queue, home),
				HINT = format('CALL errand.move_queue(%L, %L) moves it with its jobs.', queue, shard);
		END IF;
	END IF;
	INSERT INTO errand._placement VALUES (queue, shard)
	ON CONFLICT ON CONSTRAINT _placement_pkey DO UPDATE SET shard = excluded.shard;
	IF home <> shard THEN
		PERFORM errand._publish_layout();
	END IF;
END
$$;
COMMENT ON FUNCTION errand.place_queue IS
	'Chooses a queue''s shard. It moves no job, so without force it refuses a queue that '
	'exists on its present shard. For the router''s owner.';

-- Only its own queues hash elsewhere afterwards.  With force the shard may be
-- gone for good, so nothing depends on its answers.
CREATE OR REPLACE FUNCTION errand.remove_shard(shard text, force boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	deadline timestamptz := errand._begin_change();
	latest record := errand._latest_layout(shard);
	is_stale boolean := latest.version > errand._own_version();
	others jsonb := (SELECT coalesce(jsonb_object_agg(number, name), '{}')
		FROM jsonb_each_text(latest.shards) AS remembered (number, name) WHERE name <> shard);
	answers boolean := true;
	resident text;
BEGIN
	-- A stale router may be told to do without a shard that it never had.
	IF NOT (is_stale AND force IS TRUE AND others <> latest.shards AND shard IS NOT NULL) THEN
		PERFORM errand._require_shard(shard);
	END IF;
	BEGIN
		PERFORM errand._greet(shard);
	EXCEPTION WHEN OTHERS THEN
		IF force IS NOT TRUE THEN
			RAISE;
		END IF;
		answers := false;
	END;

	PERFORM errand._lock_layout(deadline);
	IF force IS NOT TRUE THEN
		resident := coalesce((SELECT min(name) FROM errand._queues_at(shard) name),
			(SELECT min(m.queue) FROM errand._move m WHERE m.shard = remove_shard.shard));
	END IF;
	IF resident IS NOT NULL THEN
		RAISE object_in_use USING MESSAGE =
			format('shard "%s" still has queue "%s"', shard, resident),
			HINT = 'Move its queues to other shards with errand.move_queue().';
	END IF;
	DELETE FROM errand._placement p WHERE p.shard = remove_shard.shard;
	DELETE FROM errand._shard s WHERE s.shard = remove_shard.shard;

	IF is_stale THEN
		PERFORM errand._tell_shards(latest.version, others);
		RETURN;
	END IF;
	PERFORM errand._publish_layout();
	IF answers THEN
		PERFORM errand._tell_layout(shard, errand._own_version(), errand._own_shards());
	END IF;
END
$$;
COMMENT ON FUNCTION errand.remove_shard IS
	'Stops routing to a shard. Without force, it refuses while the shard has a queue. For the'
	' router''s owner.';

-- What the functions that one shard answers need.  Most of those functions are
-- not written here: tools/sql-script derives them from errand's own.

-- A job moves to its dead-letter queue within its shard.
CREATE OR REPLACE FUNCTION errand._shard_to_configure(queue text, dead_letter_queue text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	home text := errand._shard_to_write(queue);
BEGIN
	IF queue IS NOT NULL AND dead_letter_queue IS NOT NULL
		AND errand.shard_of(dead_letter_queue) <> home
	THEN
		RAISE invalid_parameter_value USING MESSAGE =
			format('dead_letter_queue "%s" must be on shard "%s", with queue "%s"',
				dead_letter_queue, home, queue),
			HINT = format('Call errand.place_queue(%L, %L).', dead_letter_queue, home);
	END IF;
	RETURN home;
END
$$;

-- move_job() stays within the job's shard too.
CREATE OR REPLACE FUNCTION errand._shard_to_move(id bigint, queue text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	home text := errand._shard_of_id(id);
BEGIN
	IF id IS NOT NULL AND queue IS NOT NULL AND errand._shard_to_write(queue) <> home THEN
		RAISE feature_not_supported USING MESSAGE =
			format('cannot move job %s from shard "%s" to queue "%s" on shard "%s"',
				id, home, queue, errand.shard_of(queue)),
			HINT = format('Call errand.place_queue(%L, %L), or choose a queue on that shard.',
				queue, home);
	END IF;
	RETURN home;
END
$$;

CREATE OR REPLACE FUNCTION errand._wait_for_at(
	shard text, id bigint, timeout interval, OUT state text, OUT result jsonb)
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard, timeout); RUN ON 0;
	SELECT * FROM errand._wait_for(id, timeout);
$$;

-- A job that vanishes from its shard may have moved to another.
CREATE OR REPLACE FUNCTION errand._wait_for(id bigint, timeout interval, OUT state text, OUT result jsonb)
LANGUAGE plpgsql AS $$
DECLARE
	began timestamptz := clock_timestamp();
	home text := errand._shard_of_id(id);
	asked text;
BEGIN
	SELECT * INTO state, result FROM errand._wait_for_at(home, id, timeout);
	WHILE state IS NULL LOOP
		asked := home;
		home := errand._shard_of_id(id);
		EXIT WHEN home = asked;
		SELECT * INTO state, result
		FROM errand._wait_for_at(home, id, greatest(timeout - (clock_timestamp() - began), '0'));
	END LOOP;
END
$$;

CREATE OR REPLACE PROCEDURE errand.wait_for(
	id bigint, timeout interval, INOUT state text = NULL, INOUT result jsonb = NULL)
LANGUAGE sql AS 'SELECT * FROM errand._wait_for(id, timeout)';

CREATE OR REPLACE FUNCTION errand._enqueue_many(queue text, jobs jsonb) RETURNS SETOF bigint
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_write(errand._shard_for_batch(queue, jobs)); RUN ON 0;
	TARGET errand.enqueue_many;
$$;

-- PL/Proxy drops a result's unread rows at its next call to the shard, which
-- the caller's query may make.  So no public function returns a set directly.
CREATE OR REPLACE FUNCTION errand.enqueue_many(queue text, jobs jsonb) RETURNS SETOF bigint
LANGUAGE plpgsql ROWS 100 AS
'BEGIN RETURN QUERY SELECT * FROM errand._enqueue_many(queue, jobs); END';

-- Workflows on the router.  A job can wait only for jobs of its own shard.

-- Returns home, if all the jobs are on that shard.
CREATE OR REPLACE FUNCTION errand._shard_with_jobs(home text, ids bigint[]) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	stray record;
BEGIN
	IF ids IS NULL THEN
		RETURN home;
	END IF;
	SELECT * INTO stray FROM errand._shards_of_ids(ids, settled => true) WHERE shard <> home LIMIT 1;
	IF FOUND THEN
		RAISE feature_not_supported USING MESSAGE =
			format('a job on shard "%s" cannot wait for job %s, which is on shard "%s"',
				home, stray.id, stray.shard),
			HINT = 'Put both queues on one shard with errand.place_queue().';
	END IF;
	RETURN home;
END
$$;

-- A job that is to wait for others lets a move end first, so that all are in one place.
CREATE OR REPLACE FUNCTION errand._shard_to_suspend(id bigint, after bigint[]) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
	IF after IS NOT NULL THEN
		PERFORM FROM errand._shards_of_ids(after || id, settled => true);
	END IF;
	RETURN errand._shard_with_jobs(errand._shard_of_id(id), after);
END
$$;

-- The shard for enqueue_many().  What is malformed is left for that to refuse.
CREATE OR REPLACE FUNCTION errand._shard_for_batch(queue text, jobs jsonb) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	home text := errand._shard_to_write(queue,
		NOT coalesce(jobs @? '$[*] ? (exists(@.unique_key) || exists(@.after))', false));
	stray text;
BEGIN
	IF NOT coalesce(jobs @? '$[*] ? (exists(@.queue) || exists(@.after))', false) THEN
		RETURN home;
	END IF;
	SELECT name INTO stray
	FROM (SELECT DISTINCT entry #>> '{}' AS name
		FROM jsonb_path_query(jobs, '$[*].queue ? (@.type() == "string")') entry) names
	WHERE errand._shard_of_queue(name) <> home LIMIT 1;
	IF FOUND THEN
		RAISE feature_not_supported USING MESSAGE =
			format('queue "%s" is not on shard "%s", with queue "%s"', stray, home, queue),
			HINT = format('Call errand.place_queue(%L, %L).', stray, home);
	END IF;
	RETURN errand._shard_with_jobs(home, ARRAY(
		SELECT id::bigint FROM jsonb_path_query(jobs, '$[*].after[*] ? (@ > 0 && @ < 1e18)') id));
END
$$;

-- PL/pgSQL cannot have a result column with the name of an argument, so the
-- public functions are SQL, and those that call the shard take other names.
CREATE OR REPLACE FUNCTION errand._inputs(job bigint)
RETURNS TABLE (id bigint, queue text, state text, result jsonb, last_error text)
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(errand._shard_of_id(job)); RUN ON 0;
	SELECT * FROM errand.inputs(job);
$$;

CREATE OR REPLACE FUNCTION errand.inputs(id bigint)
RETURNS TABLE (id bigint, queue text, state text, result jsonb, last_error text)
LANGUAGE sql ROWS 10 AS 'SELECT * FROM errand._inputs($1)';

CREATE OR REPLACE FUNCTION errand._steps(id bigint)
RETURNS TABLE (step text, value jsonb, at timestamptz)
LANGUAGE errand_proxy AS 'CLUSTER errand._to_read(errand._shard_of_id(id)); RUN ON 0; TARGET errand.steps;';

CREATE OR REPLACE FUNCTION errand.steps(id bigint)
RETURNS TABLE (step text, value jsonb, at timestamptz)
LANGUAGE sql ROWS 10 AS 'SELECT * FROM errand._steps($1)';

-- The functions whose lists may span shards.

-- If "queues" have no work, a row with no id names the first of "later" that has.
CREATE OR REPLACE FUNCTION errand._claim_at(shard text, queues text[], later text[],
	max_jobs integer, lease interval, wait interval, worker text)
RETURNS SETOF errand.claimed_job LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_write(shard, wait); RUN ON 0;
	SELECT id, receipt, queue, payload, attempt, max_attempts, priority, run_at,
		enqueued_at, lease_until, group_key, metadata, progress
	FROM errand._claim_for_router(queues, later, max_jobs, lease, wait, worker);
$$;

CREATE OR REPLACE FUNCTION errand._wait_at(shard text, queues text[], timeout interval)
RETURNS text LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard, timeout); RUN ON 0;
	SELECT errand._wait(queues, timeout);
$$;

-- Claims on one shard.  With "peek" it only waits, and a job has just its queue.
CREATE OR REPLACE FUNCTION errand._ask(shard text, peek boolean, queues text[], later text[],
	max_jobs integer, lease interval, wait interval, worker text)
RETURNS SETOF errand.claimed_job LANGUAGE plpgsql AS $$
DECLARE
	job errand.claimed_job;
BEGIN
	IF NOT peek THEN
		RETURN QUERY SELECT * FROM errand._claim_at(shard, queues, later, max_jobs, lease, wait,
			coalesce(worker, nullif(current_setting('application_name'), '')));
		RETURN;
	END IF;
	job.queue := errand._wait_at(shard, queues || later, wait);
	IF job.queue IS NOT NULL THEN
		RETURN NEXT job;
	END IF;
END
$$;

-- A list of queues is cut into legs wherever the shard changes.
CREATE TYPE errand._leg AS (
	shard text,
	queues text[],
	leads boolean,		-- whether it is its shard's first
	later text[]		-- if so, the queues of that shard's other legs
);

CREATE OR REPLACE FUNCTION errand._legs(names text[]) RETURNS errand._leg[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
	RETURN ARRAY(
		WITH listed AS (
			SELECT name, n, home, n - row_number() OVER (PARTITION BY home ORDER BY n) AS leg
			FROM unnest(names) WITH ORDINALITY AS q (name, n), errand.shard_of(name) home),
		legs AS (
			SELECT home, leg, min(n) AS place, array_agg(name ORDER BY n) AS queues,
				leg = min(leg) OVER (PARTITION BY home) AS leads
			FROM listed GROUP BY home, leg)
		SELECT (home, queues, leads, CASE WHEN leads THEN ARRAY(
			SELECT l.name FROM listed l WHERE l.home = legs.home AND l.leg > legs.leg ORDER BY l.n)
			END)::errand._leg
		FROM legs ORDER BY place);
END
$$;

-- Asks the shards in turn until one has work.  No call can sleep on several.
--
-- A shard's first leg also looks at its later ones, so an idle pass makes one
-- call to each shard.  The jobs of one leg are returned at once: asking another
-- shard for more could take longer than their leases.
CREATE OR REPLACE FUNCTION errand._poll(peek boolean, legs errand._leg[],
	queues text[], max_jobs integer, lease interval, wait interval, worker text)
RETURNS SETOF errand.claimed_job LANGUAGE plpgsql AS $$
DECLARE
	started timestamptz := clock_timestamp();
	routed timestamptz := started;
	pause interval := '5 ms';
	warned text[] := '{}';
	down text[];
	hopeful text[];		-- the later queues in which shards have seen work
	answered boolean := false;
	leg errand._leg;
	job errand.claimed_job;
BEGIN
	LOOP
		down := '{}';
		hopeful := '{}';
		FOREACH leg IN ARRAY legs LOOP
			CONTINUE WHEN NOT (leg.leads OR leg.queues && hopeful) OR leg.shard = ANY (down);
			IF peek AND leg.queues && hopeful THEN
				job.queue := (SELECT name FROM unnest(leg.queues) name WHERE name = ANY (hopeful) LIMIT 1);
				RETURN NEXT job;
				RETURN;
			END IF;

			BEGIN
				PERFORM errand._skip_if_silent(leg.shard);
				FOR job IN SELECT * FROM errand._ask(
					leg.shard, peek, leg.queues, leg.later, max_jobs, lease, '0', worker)
				LOOP
					IF job.queue = ANY (leg.queues) THEN
						answered := true;
						RETURN NEXT job;
					ELSE
						hopeful := hopeful || job.queue;
					END IF;
				END LOOP;
			EXCEPTION WHEN OTHERS THEN
				down := down || leg.shard;
				IF NOT errand._is_outage(SQLSTATE, SQLERRM)
					OR NOT EXISTS (SELECT FROM unnest(legs) l WHERE l.shard <> ALL (down))
				THEN
					RAISE;
				END IF;
				IF leg.shard <> ALL (warned) THEN
					warned := warned || leg.shard;
					PERFORM errand._warn_of(leg.shard, SQLSTATE, SQLERRM);
				END IF;
			END;
			IF answered THEN
				RETURN;
			END IF;

			-- Another consumer took that work, but the shard may have more.
			IF NOT leg.leads THEN
				hopeful := hopeful || ARRAY(
					SELECT unnest(l.queues) FROM unnest(legs) l WHERE l.shard = leg.shard);
			END IF;
		END LOOP;

		EXIT WHEN clock_timestamp() - started >= wait;
		PERFORM pg_sleep(extract(epoch FROM least(pause, wait - (clock_timestamp() - started))));
		pause := least(pause * 2, '100 ms');

		-- A queue may have been placed elsewhere meanwhile.
		IF clock_timestamp() - routed >= '1 s' THEN
			routed := clock_timestamp();
			legs := errand._legs(queues);
		END IF;
	END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION errand._gather(peek boolean,
	queues text[], max_jobs integer, lease interval, wait interval, worker text)
RETURNS SETOF errand.claimed_job LANGUAGE plpgsql AS $$
DECLARE
	legs errand._leg[];
BEGIN
	PERFORM errand._check_queues(queues);
	legs := errand._legs(queues);

	-- A wait that is not sound is left for a shard to refuse.
	IF cardinality(legs) > 1 AND wait >= '0' AND isfinite(wait) THEN
		RETURN QUERY SELECT * FROM errand._poll(peek, legs, queues, max_jobs, lease, wait, worker);
	ELSE
		RETURN QUERY SELECT * FROM errand._ask(
			(legs[1]).shard, peek, (legs[1]).queues, NULL, max_jobs, lease, wait, worker);
	END IF;
END
$$;

CREATE OR REPLACE FUNCTION errand.claim_any(queues text[], max_jobs integer = 1, lease interval = NULL,
	wait interval = '0', worker text = NULL) RETURNS SETOF errand.claimed_job
LANGUAGE sql ROWS 1 AS $$
	SELECT * FROM errand._gather(
		false, queues, coalesce(max_jobs, 1), lease, coalesce(wait, '0'), worker)
$$;

CREATE OR REPLACE FUNCTION errand.claim(queue text, max_jobs integer = 1, lease interval = NULL,
	wait interval = '0', worker text = NULL) RETURNS SETOF errand.claimed_job
LANGUAGE plpgsql ROWS 1 AS $$
BEGIN
	PERFORM errand._require('queue', queue);
	RETURN QUERY SELECT * FROM errand._ask(
		errand.shard_of(queue), false, ARRAY[queue], NULL, max_jobs, lease, wait, worker);
END
$$;

CREATE OR REPLACE PROCEDURE errand.wait(queues text[], timeout interval, INOUT queue text = NULL)
LANGUAGE sql AS 'SELECT min(j.queue) FROM errand._gather(true, queues, 1, NULL, timeout, NULL) j';

CREATE OR REPLACE FUNCTION errand._complete_at(shard text, receipts text[], lost_ok boolean)
RETURNS SETOF bigint LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_write(shard); RUN ON 0;
	SELECT errand.complete_many(receipts, lost_ok);
$$;

-- Each shard commits its part, so one that fails does not hold up the rest.
CREATE OR REPLACE FUNCTION errand.complete_many(receipts text[], lost_ok boolean = false)
RETURNS SETOF bigint LANGUAGE plpgsql ROWS 100 AS $$
DECLARE
	part record;
	done bigint[] := '{}';
	code text;
	message text;
	detail text;
BEGIN
	FOR part IN
		SELECT coalesce(f.shard, errand.shard_of(NULL)) AS shard,
			array_agg(receipt ORDER BY n) AS receipts, count(*) OVER () AS shards
		FROM unnest(receipts) WITH ORDINALITY AS r (receipt, n)
		LEFT JOIN errand._shards_of_ids(ARRAY(SELECT errand._id_in(unnest(receipts)))) f
			ON f.id = errand._id_in(receipt)
		GROUP BY 1 ORDER BY min(n)
	LOOP
		BEGIN
			IF part.shards > 1 THEN
				PERFORM errand._skip_if_silent(part.shard);
			END IF;
			done := done || ARRAY(
				SELECT * FROM errand._complete_at(part.shard, part.receipts, lost_ok));
		EXCEPTION WHEN OTHERS THEN
			IF code IS NULL THEN
				GET STACKED DIAGNOSTICS code = RETURNED_SQLSTATE, message = MESSAGE_TEXT,
					detail = PG_EXCEPTION_DETAIL;
			END IF;
		END;
	END LOOP;

	IF code IS NOT NULL THEN
		RAISE USING ERRCODE = code, MESSAGE = message, DETAIL = concat_ws(' ', nullif(detail, ''),
			format('Other shards completed %s of the jobs.', cardinality(done)));
	END IF;
	RETURN QUERY
	SELECT id FROM unnest(done) id
	JOIN unnest(receipts) WITH ORDINALITY AS r (receipt, n) ON errand._id_in(receipt) = id
	GROUP BY id ORDER BY min(n);
END
$$;

-- Reading across shards.  The queries name their columns, so that a shard may
-- be of a later version than the router.
--
-- A column that errand.jobs or errand.queues gains goes last in three places
-- here: the row type, the function that fetches it, and the view.

-- Also the shape of errand.jobs, so that job() and jobs_in() can return it.
CREATE TYPE errand._job_row AS (
	id bigint, queue text, state text, payload jsonb, priority bigint, attempt integer,
	max_attempts integer, run_at timestamptz, enqueued_at timestamptz, started_at timestamptz,
	finished_at timestamptz, lease_until timestamptz, worker text, unique_key text,
	group_key text, source_queue text, last_error text, errors jsonb, progress jsonb,
	result jsonb, metadata jsonb, shard text,
	timeout interval, tenant text, blocked_by text, cron text, topic text
);

CREATE TYPE errand._queue_row AS (
	queue text, paused boolean, scheduled bigint, blocked bigint, ready bigint, running bigint,
	dead bigint, oldest_ready_age interval, waiters integer, stall_reason text, lease interval,
	max_attempts integer, backoff interval, max_backoff interval, keep_completed interval,
	keep_dead interval, max_running integer, rate_limit integer, rate_period interval,
	group_concurrency integer, group_batch boolean, dead_letter_queue text, max_age interval,
	timeout interval, tenant_max_running integer, tenant_rate_limit integer,
	expire_in_place boolean, last_claim_at timestamptz
);

-- A NULL argument selects everything.
CREATE OR REPLACE FUNCTION errand._fetch_jobs(shard text, with_id bigint = NULL, in_queue text = NULL,
	in_state text = NULL, after_id bigint = NULL, at_most integer = NULL)
RETURNS SETOF errand._job_row LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT id, queue, state, payload, priority, attempt, max_attempts, run_at, enqueued_at,
		started_at, finished_at, lease_until, worker, unique_key, group_key, source_queue,
		last_error, errors, progress, result, metadata, shard AS "shard",
		timeout, tenant, blocked_by, cron, topic
	FROM errand.jobs
	WHERE (with_id IS NULL OR id = with_id) AND (in_queue IS NULL OR queue = in_queue)
		AND (in_state IS NULL OR state = in_state) AND (after_id IS NULL OR id > after_id)
	ORDER BY id LIMIT at_most;
$$;

CREATE OR REPLACE FUNCTION errand._fetch_queues(shard text)
RETURNS SETOF errand._queue_row LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT queue, paused, scheduled, blocked, ready, running, dead, oldest_ready_age, waiters,
		stall_reason, lease, max_attempts, backoff, max_backoff, keep_completed, keep_dead,
		max_running, rate_limit, rate_period, group_concurrency, group_batch,
		dead_letter_queue, max_age,
		timeout, tenant_max_running, tenant_rate_limit,
		expire_in_place, last_claim_at
	FROM errand.queues;
$$;

-- Why the shard is out of reach, or NULLs.  Readers ask this first, so that a
-- read that is merely long fails, and is not taken for an outage.
CREATE OR REPLACE FUNCTION errand._outage_of(shard text, OUT code text, OUT message text)
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM errand._skip_if_silent(shard);
	PERFORM errand._layout_at(shard);
EXCEPTION WHEN OTHERS THEN
	IF NOT errand._is_outage(SQLSTATE, SQLERRM) THEN
		RAISE;
	END IF;
	code := SQLSTATE;
	message := SQLERRM;
END
$$;

-- The rows of fetcher(shard), or a warning if the shard is out of reach.
CREATE OR REPLACE FUNCTION errand._unless_down(fetcher text, shard text, row_type anyelement)
RETURNS SETOF anyelement LANGUAGE plpgsql AS $$
DECLARE
	outage record := errand._outage_of(shard);
BEGIN
	IF outage.code IS NULL THEN
		RETURN QUERY EXECUTE format('SELECT * FROM errand.%I($1)', fetcher) USING shard;
	ELSE
		PERFORM errand._warn_of(shard, outage.code, outage.message);
	END IF;
END
$$;

CREATE OR REPLACE VIEW errand.jobs AS
SELECT id, queue, state, payload, priority, attempt, max_attempts, run_at, enqueued_at,
	started_at, finished_at, lease_until, worker, unique_key, group_key, source_queue,
	last_error, errors, progress, result, metadata, s.shard,
	timeout, tenant, blocked_by, cron, topic
FROM (SELECT DISTINCT shard FROM errand._shard) s,
	errand._unless_down('_fetch_jobs', s.shard, NULL::errand._job_row) j;
COMMENT ON VIEW errand.jobs IS
	'The jobs of every shard. It fetches them all, unless you filter on shard; errand.job and'
	' errand.jobs_in fetch less.';
COMMENT ON COLUMN errand.jobs.shard IS 'The shard that has it.';

CREATE OR REPLACE VIEW errand.queues AS
SELECT queue, paused, scheduled, blocked, ready, running, dead, oldest_ready_age, waiters,
	stall_reason, lease, max_attempts, backoff, max_backoff, keep_completed, keep_dead,
	max_running, rate_limit, rate_period, group_concurrency, group_batch,
	dead_letter_queue, max_age, s.shard, errand.shard_of(q.queue) = s.shard AS routed,
	timeout, tenant_max_running, tenant_rate_limit,
	expire_in_place, last_claim_at
FROM (SELECT DISTINCT shard FROM errand._shard) s,
	errand._unless_down('_fetch_queues', s.shard, NULL::errand._queue_row) q;
COMMENT ON VIEW errand.queues IS 'The queues of every shard, with their counts and settings.';
COMMENT ON COLUMN errand.queues.shard IS 'The shard that has it.';
COMMENT ON COLUMN errand.queues.routed IS
	'Whether the router sends this queue''s calls to that shard.';

-- A view cannot pass its reader's conditions on to a shard.  These two do.
CREATE OR REPLACE FUNCTION errand.job(id bigint) RETURNS SETOF errand.jobs
LANGUAGE sql STRICT ROWS 1 AS $$
	SELECT j.* FROM errand._shard_of_id($1) home, errand._fetch_jobs(home, $1) j
$$;
COMMENT ON FUNCTION errand.job IS 'Returns a job''s row of errand.jobs, asking only its shard.';

CREATE OR REPLACE FUNCTION errand.jobs_in(
	queue text, state text = NULL, after bigint = NULL, max_jobs integer = 100)
RETURNS SETOF errand.jobs LANGUAGE sql ROWS 100 AS $$
	SELECT errand._require('queue', $1);
	SELECT j.* FROM errand.shard_of($1) home,
		errand._fetch_jobs(home, NULL, $1, $2, $3, coalesce($4, 100)) j
$$;
COMMENT ON FUNCTION errand.jobs_in IS
	'Returns a page of a queue''s jobs, by id: up to max_jobs with ids above after, in one '
	'state or in any.';

CREATE OR REPLACE FUNCTION errand._problem_of(shard text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	number integer;
	hint text;
BEGIN
	PERFORM errand._skip_if_silent(shard);
	number := errand._vet(shard);
	PERFORM errand._greet(shard);
	IF number NOT IN (SELECT node FROM errand._shard) THEN
		RETURN format('it has become node %s: call errand.add_shard() again', number);
	END IF;
	RETURN NULL;
EXCEPTION WHEN OTHERS THEN
	GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
	RETURN concat_ws('. ', SQLERRM, nullif(hint, ''));
END
$$;

CREATE OR REPLACE VIEW errand.shards AS
SELECT shard, array_agg(node ORDER BY node) AS nodes, errand._problem_of(shard) AS problem
FROM errand._shard GROUP BY shard;
COMMENT ON VIEW errand.shards IS 'The shards, each checked as you read it.';
COMMENT ON COLUMN errand.shards.shard IS 'The name of its foreign server.';
COMMENT ON COLUMN errand.shards.nodes IS 'The node numbers whose ids and receipts are sent to it.';
COMMENT ON COLUMN errand.shards.problem IS
	'What is wrong with it; NULL if it answers as it should.';

-- The tenants of every shard.

CREATE TYPE errand._tenant_row AS (
	queue text, tenant text, waiting bigint, running bigint, oldest_due_age interval,
	paused boolean, max_running integer, rate_limit integer
);

CREATE OR REPLACE FUNCTION errand._fetch_tenants(shard text)
RETURNS SETOF errand._tenant_row LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT queue, tenant, waiting, running, oldest_due_age, paused, max_running, rate_limit
	FROM errand.tenants;
$$;

CREATE OR REPLACE VIEW errand.tenants AS
SELECT queue, tenant, waiting, running, oldest_due_age, paused, max_running, rate_limit, s.shard
FROM (SELECT DISTINCT shard FROM errand._shard) s,
	errand._unless_down('_fetch_tenants', s.shard, NULL::errand._tenant_row) t;
COMMENT ON VIEW errand.tenants IS
	'The tenants of every shard that have unfinished jobs or settings.';
COMMENT ON COLUMN errand.tenants.shard IS 'The shard that has it.';
GRANT SELECT ON errand.tenants TO PUBLIC;

-- Watching the whole cluster: workers, crons, metrics and verify().

CREATE TYPE errand._worker_row AS (
	kind text, database name, pid integer, state text, detail text, held_up_by text
);

CREATE OR REPLACE FUNCTION errand._fetch_workers(shard text)
RETURNS SETOF errand._worker_row LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT kind, database, pid, state, detail, held_up_by FROM errand.workers;
$$;

CREATE OR REPLACE VIEW errand.workers AS
SELECT w.*, s.shard
FROM (SELECT DISTINCT shard FROM errand._shard) s,
	errand._unless_down('_fetch_workers', s.shard, NULL::errand._worker_row) w;
COMMENT ON VIEW errand.workers IS 'The background workers of every shard.';
COMMENT ON COLUMN errand.workers.shard IS 'The shard that has it.';

CREATE TYPE errand._cron_row AS (
	name text, spec text, timezone text, queue text, payload jsonb, paused boolean,
	next_run_at timestamptz, last_run_at timestamptz, priority bigint, missed text,
	overlap boolean, max_attempts integer, last_job_id bigint, last_error text,
	timeout interval, tenant text
);

CREATE OR REPLACE FUNCTION errand._fetch_crons(shard text)
RETURNS SETOF errand._cron_row LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT name, spec, timezone, queue, payload, paused, next_run_at, last_run_at, priority,
		missed, overlap, max_attempts, last_job_id, last_error, timeout, tenant
	FROM errand.crons;
$$;

CREATE OR REPLACE VIEW errand.crons AS
SELECT c.*, s.shard
FROM (SELECT DISTINCT shard FROM errand._shard) s,
	errand._unless_down('_fetch_crons', s.shard, NULL::errand._cron_row) c;
COMMENT ON VIEW errand.crons IS 'The recurring jobs of every shard.';
COMMENT ON COLUMN errand.crons.shard IS 'The shard that has it.';

CREATE TYPE errand._metric_row AS (
	name text, queue text, state text, le double precision, value double precision
);

CREATE OR REPLACE FUNCTION errand._fetch_metrics(shard text)
RETURNS SETOF errand._metric_row LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT name, queue, state, le, value FROM errand.metrics;
$$;

CREATE OR REPLACE VIEW errand.metrics AS
SELECT m.*, s.shard
FROM (SELECT DISTINCT shard FROM errand._shard) s,
	errand._unless_down('_fetch_metrics', s.shard, NULL::errand._metric_row) m;
COMMENT ON VIEW errand.metrics IS 'The samples that /metrics serves on every shard.';
COMMENT ON COLUMN errand.metrics.shard IS 'The shard that has it.';

GRANT SELECT ON errand.workers, errand.crons, errand.metrics TO PUBLIC;

CREATE OR REPLACE FUNCTION errand._fetch_faults(
	shard text, OUT invariant text, OUT queue text, OUT id bigint)
RETURNS SETOF record LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT invariant, queue, id FROM errand.verify();
$$;

-- No rows must mean that all is well, so a shard that is out of reach is a row.
CREATE OR REPLACE FUNCTION errand._verify_shard(
	shard text, OUT invariant text, OUT queue text, OUT id bigint)
RETURNS SETOF record LANGUAGE plpgsql AS $$
DECLARE
	outage text := (errand._outage_of(shard)).message;
BEGIN
	IF outage IS NOT NULL THEN
		RETURN QUERY SELECT 'every shard answers: ' || outage, NULL::text, NULL::bigint;
		RETURN;
	END IF;
	RETURN QUERY SELECT * FROM errand._fetch_faults(shard);
	RETURN QUERY
	SELECT format('a queue''s jobs are on its shard: CALL errand.move_queue(%L, %L)', q.queue, home),
		q.queue, NULL::bigint
	FROM errand._fetch_queues(shard) q, errand.shard_of(q.queue) home
	WHERE home <> shard AND q.scheduled + q.blocked + q.ready + q.running + q.dead > 0;
END
$$;

CREATE OR REPLACE FUNCTION errand.verify(
	OUT invariant text, OUT queue text, OUT id bigint, OUT shard text)
RETURNS SETOF record LANGUAGE sql AS $$
	SELECT v.*, s.shard
	FROM (SELECT DISTINCT shard FROM errand._shard) s, errand._verify_shard(s.shard) v
	UNION ALL
	SELECT format('every move has ended: CALL errand.move_queue(%L, %L)', m.queue, routed),
		m.queue, NULL, routed
	FROM errand._move m, errand.shard_of(m.queue) routed
$$;
COMMENT ON FUNCTION errand.verify IS
	'Returns the rows of every shard''s verify(), and a row for each queue that has jobs where '
	'the router does not look for them, each move that has not ended, and each shard that is '
	'out of reach.';

-- tools/sql-script puts here what sql/errand marks for the router: the functions
-- that one shard answers, and the comments.  PL/Proxy calls the function of the
-- same name on the shard, as the role that the caller's user mapping names.

ALTER FUNCTION errand.enqueue RENAME TO _enqueue_0_1;
ALTER FUNCTION errand.schedule RENAME TO _schedule_0_1;
ALTER FUNCTION errand.configure_queue RENAME TO _configure_queue_0_1;

CREATE OR REPLACE FUNCTION errand.enqueue(
	queue text, payload jsonb DEFAULT '{}', priority bigint DEFAULT 0,
	delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_with_jobs(errand._shard_to_write(queue, unique_key IS NULL AND after IS NULL), after)); RUN ON 0;';
COMMENT ON FUNCTION errand.enqueue IS
	'Adds a job to a queue and returns its id. It is due at once, after delay, or at run_at. '
	'A lower priority goes first. If unique_key is held, on_conflict decides: keep, skip, '
	'replace, update or error. unique_until says how long the job holds its key: until claimed '
	'or finished. Jobs with one group_key start in order. Tenants take turns. timeout bounds one '
	'attempt. The job is blocked until the jobs in after have ended; if one fails it dies, unless '
	'on_failure is run. Needs produce access.';

CREATE OR REPLACE FUNCTION errand.schedule(
	queue text, payload jsonb, run_at timestamptz, priority bigint DEFAULT 0,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_with_jobs(errand._shard_to_write(queue, unique_key IS NULL AND after IS NULL), after)); RUN ON 0;';
COMMENT ON FUNCTION errand.schedule IS
	'Adds a job that is due at run_at, and returns its id. The other arguments are those of '
	'enqueue. Needs produce access.';

COMMENT ON FUNCTION errand.enqueue_many IS
	'Adds a job for each object of a JSON array, and returns the ids in order. An object''s '
	'keys are the argument names of enqueue. It may also have a name, for the after of later '
	'objects, and a queue of its own. Needs produce access.';

CREATE OR REPLACE FUNCTION errand.reschedule(
	id bigint, run_at timestamptz DEFAULT NULL, priority bigint DEFAULT NULL)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(id)); RUN ON 0;';
COMMENT ON FUNCTION errand.reschedule IS
	'Changes a job''s time or priority; NULL leaves one as it is. Returns false if the job is'
	' running, final or absent. Needs produce access.';

CREATE OR REPLACE FUNCTION errand.cancel(id bigint)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(id)); RUN ON 0;';
COMMENT ON FUNCTION errand.cancel IS
	'Cancels a job; if it is running, its receipt ends. Returns false if the job is final or '
	'absent. Needs produce access.';

CREATE OR REPLACE FUNCTION errand.cancel_by_key(queue text, unique_key text)
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0;';
COMMENT ON FUNCTION errand.cancel_by_key IS
	'Cancels the unfinished jobs that have this unique key, and returns how many. Needs '
	'produce access.';

COMMENT ON TYPE errand.claimed_job IS 'A job as claim and claim_any hand it out.';
COMMENT ON COLUMN errand.claimed_job.id IS 'The job''s id.';
COMMENT ON COLUMN errand.claimed_job.receipt IS
	'What to pass to complete, fail, release and extend.';
COMMENT ON COLUMN errand.claimed_job.queue IS 'The queue that it was claimed from.';
COMMENT ON COLUMN errand.claimed_job.payload IS 'What the producer gave it to work on.';
COMMENT ON COLUMN errand.claimed_job.attempt IS 'The number of this attempt, from 1.';
COMMENT ON COLUMN errand.claimed_job.max_attempts IS
	'How many attempts it may have; 0 is unlimited.';
COMMENT ON COLUMN errand.claimed_job.priority IS 'Lower goes first.';
COMMENT ON COLUMN errand.claimed_job.run_at IS 'When it fell due.';
COMMENT ON COLUMN errand.claimed_job.enqueued_at IS 'When it was added.';
COMMENT ON COLUMN errand.claimed_job.lease_until IS
	'When another consumer may take it, unless the lease is extended.';
COMMENT ON COLUMN errand.claimed_job.group_key IS 'Its group, if it has one.';
COMMENT ON COLUMN errand.claimed_job.metadata IS
	'The object that the producer attached, such as trace context.';
COMMENT ON COLUMN errand.claimed_job.progress IS 'What extend last stored for it.';

COMMENT ON FUNCTION errand.claim IS
	'Leases up to max_jobs ready jobs of a queue, and returns each with a receipt. If none is'
	' ready, it sleeps for up to wait. Needs consume access.';

COMMENT ON FUNCTION errand.claim_any IS
	'As claim, from several queues. An earlier queue is served first.';

COMMENT ON PROCEDURE errand.wait IS
	'Sleeps until one of the queues may have work and returns its name, or NULL at the '
	'timeout. It claims nothing. Needs consume access.';

COMMENT ON PROCEDURE errand.wait_for IS
	'Sleeps until a job is final, and returns its state and result. At the timeout it returns'
	' the job''s present state, and for an absent job NULL. Needs read access.';

CREATE OR REPLACE FUNCTION errand.complete(
	receipt text, result jsonb DEFAULT NULL, lost_ok boolean DEFAULT false)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(errand._id_in(receipt))); RUN ON 0;';
COMMENT ON FUNCTION errand.complete IS
	'Finishes a claimed job, and stores its result. If the receipt has ended it raises EQ001,'
	' or with lost_ok returns false.';

COMMENT ON FUNCTION errand.complete_many IS
	'Completes several claimed jobs, and returns their ids. If a receipt has ended it raises '
	'EQ001, or with lost_ok leaves that job out.';

CREATE OR REPLACE FUNCTION errand.fail(
	receipt text, error text DEFAULT NULL, retry_in interval DEFAULT NULL,
	permanent boolean DEFAULT false, lost_ok boolean DEFAULT false)
RETURNS text LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(errand._id_in(receipt))); RUN ON 0;';
COMMENT ON FUNCTION errand.fail IS
	'Records a failed attempt, and returns the job''s new state. The job is tried again after'
	' retry_in or its queue''s back-off, unless the failure is permanent or no attempt is '
	'left. If the receipt has ended it raises EQ001, or with lost_ok returns NULL.';

CREATE OR REPLACE FUNCTION errand.release(
	receipt text, delay interval DEFAULT NULL, lost_ok boolean DEFAULT false)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(errand._id_in(receipt))); RUN ON 0;';
COMMENT ON FUNCTION errand.release IS
	'Gives a claimed job back without using up an attempt. It is due again at once, or after '
	'delay. If the receipt has ended it raises EQ001, or with lost_ok returns false.';

CREATE OR REPLACE FUNCTION errand.extend(
	receipt text, lease interval DEFAULT NULL, progress jsonb DEFAULT NULL,
	lost_ok boolean DEFAULT false)
RETURNS timestamptz LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(errand._id_in(receipt))); RUN ON 0;';
COMMENT ON FUNCTION errand.extend IS
	'Renews a claimed job''s lease from now, stores its progress, and returns the lease''s '
	'new end. If the receipt has ended it raises EQ001, or with lost_ok returns NULL.';

CREATE OR REPLACE FUNCTION errand.configure_queue(
	queue text, lease interval DEFAULT NULL, max_attempts integer DEFAULT NULL,
	backoff interval DEFAULT NULL, max_backoff interval DEFAULT NULL,
	keep_completed interval DEFAULT NULL, keep_dead interval DEFAULT NULL,
	max_running integer DEFAULT NULL, rate_limit integer DEFAULT NULL,
	rate_period interval DEFAULT NULL, group_concurrency integer DEFAULT NULL,
	group_batch boolean DEFAULT NULL, dead_letter_queue text DEFAULT NULL,
	max_age interval DEFAULT NULL, reset text[] DEFAULT NULL,
	timeout interval DEFAULT NULL, tenant_max_running integer DEFAULT NULL,
	tenant_rate_limit integer DEFAULT NULL)
RETURNS void LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_configure(queue, dead_letter_queue)); RUN ON 0;';
COMMENT ON FUNCTION errand.configure_queue IS
	'Changes a queue''s settings, which the columns of errand.queues explain. NULL leaves one'
	' as it is, and those named in reset return to their defaults. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.pause_queue(queue text)
RETURNS void LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_write(queue)); RUN ON 0;';
COMMENT ON FUNCTION errand.pause_queue IS
	'Stops a queue from handing out jobs. It still accepts them. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.resume_queue(queue text)
RETURNS void LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_write(queue)); RUN ON 0;';
COMMENT ON FUNCTION errand.resume_queue IS
	'Lets a paused queue hand out jobs again. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.retry(id bigint)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(id)); RUN ON 0;';
COMMENT ON FUNCTION errand.retry IS
	'Gives a dead, cancelled or running job fresh attempts, at the back of its queue. Returns'
	' whether it did. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.retry_dead(queue text)
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0;';
COMMENT ON FUNCTION errand.retry_dead IS
	'Retries every dead job of a queue, and returns how many. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.purge_queue(queue text, states text[] DEFAULT '{ready}')
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0;';
COMMENT ON FUNCTION errand.purge_queue IS
	'Removes a queue''s jobs that are in the given states, and returns how many. Needs admin '
	'access.';

CREATE OR REPLACE FUNCTION errand.drop_queue(queue text, force boolean DEFAULT false)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0;';
COMMENT ON FUNCTION errand.drop_queue IS
	'Removes a queue''s jobs, keys, crons and settings, and returns whether it existed. '
	'Without force, it refuses a queue that has crons or unfinished jobs. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.update_job(
	id bigint, payload jsonb DEFAULT NULL, metadata jsonb DEFAULT NULL,
	max_attempts integer DEFAULT NULL)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(id)); RUN ON 0;';
COMMENT ON FUNCTION errand.update_job IS
	'Replaces a job''s payload, metadata or max_attempts; NULL leaves one as it is. Returns '
	'false if the job is running, completed or absent. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.move_job(id bigint, queue text DEFAULT NULL)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_move(id, queue)); RUN ON 0;';
COMMENT ON FUNCTION errand.move_job IS
	'Gives a job fresh attempts in another queue, by default its source_queue. Returns false '
	'if it is running, completed or absent, or has nowhere to go. Needs admin access, and '
	'produce access to that queue.';

CREATE OR REPLACE FUNCTION errand.redrive(queue text, max_jobs bigint DEFAULT NULL)
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0;';
COMMENT ON FUNCTION errand.redrive IS
	'Moves the waiting and dead jobs of a dead-letter queue back to their source_queue, oldest'
	' first, and returns how many. Needs admin access, and produce access to those queues.';

CREATE OR REPLACE FUNCTION errand.delete_job(id bigint)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(id)); RUN ON 0;';
COMMENT ON FUNCTION errand.delete_job IS
	'Removes a job in any state, and returns whether it existed. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.fail_job(
	id bigint, error text DEFAULT NULL, permanent boolean DEFAULT false)
RETURNS text LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(id)); RUN ON 0;';
COMMENT ON FUNCTION errand.fail_job IS
	'Fails a running job as fail does, without its receipt. Returns its new state, or NULL if'
	' it is not running. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.fast_forward(queue text, ahead interval DEFAULT '0')
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0;';
COMMENT ON FUNCTION errand.fast_forward IS
	'For tests: ends the delays and leases of a queue that would end within ahead, in the '
	'caller''s transaction. Returns how many jobs it moved. Needs admin access.';

COMMENT ON COLUMN errand.jobs.id IS 'Identifies the job for its whole life.';
COMMENT ON COLUMN errand.jobs.queue IS 'The queue that it is in.';
COMMENT ON COLUMN errand.jobs.state IS
	'scheduled, blocked, ready, running, completed, dead or cancelled. The last three are '
	'final.';
COMMENT ON COLUMN errand.jobs.payload IS 'What the producer gave it to work on.';
COMMENT ON COLUMN errand.jobs.priority IS 'Lower goes first.';
COMMENT ON COLUMN errand.jobs.attempt IS 'How many attempts it has begun.';
COMMENT ON COLUMN errand.jobs.max_attempts IS
	'How many attempts it may have: its own limit, or else its queue''s. 0 is unlimited.';
COMMENT ON COLUMN errand.jobs.run_at IS 'When it is, or was, due.';
COMMENT ON COLUMN errand.jobs.enqueued_at IS 'When it was added.';
COMMENT ON COLUMN errand.jobs.started_at IS 'When it was last claimed.';
COMMENT ON COLUMN errand.jobs.finished_at IS 'When it became final.';
COMMENT ON COLUMN errand.jobs.lease_until IS 'While it runs, when its lease ends.';
COMMENT ON COLUMN errand.jobs.worker IS 'The name that its last consumer gave.';
COMMENT ON COLUMN errand.jobs.unique_key IS
	'The key that it was enqueued with, to keep out duplicates.';
COMMENT ON COLUMN errand.jobs.group_key IS 'Its group, whose jobs start in order.';
COMMENT ON COLUMN errand.jobs.source_queue IS
	'For a job in a dead-letter queue, or one that was moved, where it came from.';
COMMENT ON COLUMN errand.jobs.last_error IS 'The text of the newest entry in errors.';
COMMENT ON COLUMN errand.jobs.errors IS
	'Its last ten failures, oldest first, as a JSON array of {attempt, at, error, worker}.';
COMMENT ON COLUMN errand.jobs.progress IS 'What extend last stored for it.';
COMMENT ON COLUMN errand.jobs.result IS 'What complete stored for it.';
COMMENT ON COLUMN errand.jobs.metadata IS
	'The object that the producer attached, such as trace context.';
COMMENT ON COLUMN errand.jobs.timeout IS
	'The longest that one attempt may take: its own limit, or else its queue''s. NULL is none.';
COMMENT ON COLUMN errand.jobs.tenant IS 'Whom it is for. A queue''s tenants take turns.';
COMMENT ON COLUMN errand.jobs.blocked_by IS
	'What a blocked job waits for: group, jobs or signal. NULL in any other state.';
COMMENT ON COLUMN errand.jobs.cron IS 'The name of the cron that made it, if one did.';
COMMENT ON COLUMN errand.jobs.topic IS 'The topic that its payload was published to, if any.';

COMMENT ON COLUMN errand.queues.queue IS
	'Its name. A queue exists while it has a job, a setting or a waiting consumer.';
COMMENT ON COLUMN errand.queues.paused IS
	'Whether pause_queue has stopped it from handing out jobs.';
COMMENT ON COLUMN errand.queues.scheduled IS 'How many jobs wait for their time, or for a retry.';
COMMENT ON COLUMN errand.queues.blocked IS 'How many jobs are blocked.';
COMMENT ON COLUMN errand.queues.ready IS 'How many jobs can be claimed.';
COMMENT ON COLUMN errand.queues.running IS 'How many jobs are leased to consumers.';
COMMENT ON COLUMN errand.queues.dead IS 'How many jobs have failed for good, and are still kept.';
COMMENT ON COLUMN errand.queues.oldest_ready_age IS 'How long the oldest ready job has been due.';
COMMENT ON COLUMN errand.queues.waiters IS 'How many consumers are waiting for a job.';
COMMENT ON COLUMN errand.queues.stall_reason IS
	'Why work that is due is not moving; otherwise NULL.';
COMMENT ON COLUMN errand.queues.lease IS 'How long a claim holds a job, unless it names a length.';
COMMENT ON COLUMN errand.queues.max_attempts IS
	'How many attempts a job has, unless it has its own limit. 0 is unlimited.';
COMMENT ON COLUMN errand.queues.backoff IS
	'The wait after a first failure. It doubles with each further one.';
COMMENT ON COLUMN errand.queues.max_backoff IS 'The longest wait after a failure.';
COMMENT ON COLUMN errand.queues.keep_completed IS 'How long completed and cancelled jobs are kept.';
COMMENT ON COLUMN errand.queues.keep_dead IS 'How long dead jobs are kept.';
COMMENT ON COLUMN errand.queues.max_running IS
	'The most jobs that may run at once. 0 is unlimited.';
COMMENT ON COLUMN errand.queues.rate_limit IS
	'The most jobs handed out in any one rate_period. 0 is unlimited.';
COMMENT ON COLUMN errand.queues.rate_period IS 'The span of time that rate_limit applies to.';
COMMENT ON COLUMN errand.queues.group_concurrency IS
	'The most jobs of one group that may run at once.';
COMMENT ON COLUMN errand.queues.group_batch IS
	'Whether a claim also takes the jobs that follow in a group.';
COMMENT ON COLUMN errand.queues.dead_letter_queue IS
	'Where a job moves instead of dying, if anywhere.';
COMMENT ON COLUMN errand.queues.max_age IS
	'How long after it first fell due an unfinished job dies. NULL is never.';
COMMENT ON COLUMN errand.queues.timeout IS
	'The longest that one attempt may take, unless the job has its own limit. NULL is none.';
COMMENT ON COLUMN errand.queues.expire_in_place IS
	'Whether a job past max_age dies here, even with a dead_letter_queue. The SQS endpoint sets'
	' it, and the reset of configure_queue clears it.';
COMMENT ON COLUMN errand.queues.last_claim_at IS
	'When a consumer last asked it for jobs, even if it got none. NULL if none has since the '
	'server started.';
COMMENT ON COLUMN errand.queues.tenant_max_running IS
	'The most jobs of any one tenant that may run at once. 0 is unlimited.';
COMMENT ON COLUMN errand.queues.tenant_rate_limit IS
	'The most jobs of any one tenant handed out in any one rate_period. 0 is unlimited.';

COMMENT ON COLUMN errand.workers.kind IS 'launcher, scheduler, http or handler.';
COMMENT ON COLUMN errand.workers.database IS 'The database that it serves, if any.';
COMMENT ON COLUMN errand.workers.pid IS 'Its process id; NULL if it has no process.';
COMMENT ON COLUMN errand.workers.state IS 'starting, running, held up, waiting or off.';
COMMENT ON COLUMN errand.workers.detail IS 'More about its state, such as why it waits.';
COMMENT ON COLUMN errand.workers.held_up_by IS
	'The lock that has kept it from its work for a second or more, and who has it; otherwise NULL.';

COMMENT ON COLUMN errand.metrics.name IS 'The metric''s name.';
COMMENT ON COLUMN errand.metrics.queue IS 'The queue that the sample is about, if any.';
COMMENT ON COLUMN errand.metrics.state IS
	'The state of the jobs that it counts, if it counts by state.';
COMMENT ON COLUMN errand.metrics.le IS 'For a histogram''s bucket, its upper bound.';
COMMENT ON COLUMN errand.metrics.value IS 'The sample''s value.';

CREATE OR REPLACE FUNCTION errand.configure_tenant(
	queue text, tenant text, max_running integer DEFAULT NULL,
	rate_limit integer DEFAULT NULL, paused boolean DEFAULT NULL, reset text[] DEFAULT NULL)
RETURNS void LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_write(queue)); RUN ON 0;';
COMMENT ON FUNCTION errand.configure_tenant IS
	'Pauses or resumes one tenant, or gives it limits in place of its queue''s '
	'tenant_max_running and tenant_rate_limit. 0 is unlimited. NULL leaves a setting as it '
	'is, and those named in reset follow the queue again. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.purge_tenant(queue text, tenant text)
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0;';
COMMENT ON FUNCTION errand.purge_tenant IS
	'Removes a tenant''s scheduled, blocked and ready jobs, and returns how many. Its running '
	'jobs and its settings stay. Needs admin access.';

COMMENT ON COLUMN errand.tenants.queue IS 'The queue that the tenant belongs to.';
COMMENT ON COLUMN errand.tenants.tenant IS 'Its name, as given to enqueue.';
COMMENT ON COLUMN errand.tenants.waiting IS 'How many of its jobs are due, and not running.';
COMMENT ON COLUMN errand.tenants.running IS 'How many of its jobs are leased to consumers.';
COMMENT ON COLUMN errand.tenants.oldest_due_age IS 'How long its oldest waiting job has been due.';
COMMENT ON COLUMN errand.tenants.paused IS 'Whether configure_tenant has paused it.';
COMMENT ON COLUMN errand.tenants.max_running IS
	'The most of its jobs that may run at once: its own limit, or else its queue''s '
	'tenant_max_running. 0 is unlimited.';
COMMENT ON COLUMN errand.tenants.rate_limit IS
	'The most of its jobs handed out in any one rate_period: its own limit, or else its '
	'queue''s tenant_rate_limit. 0 is unlimited.';

COMMENT ON FUNCTION errand.inputs IS
	'Returns a job''s prerequisites and how they have ended, by id. Needs read or consume '
	'access to its queue and to theirs.';

COMMENT ON FUNCTION errand.steps IS
	'Returns the steps that are stored for a job, in order. Needs read or consume access.';

CREATE OR REPLACE FUNCTION errand.checkpoint(receipt text, step text, value jsonb DEFAULT 'null')
RETURNS jsonb LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(errand._id_in(receipt))); RUN ON 0;';
COMMENT ON FUNCTION errand.checkpoint IS
	'Stores the value of a claimed job''s step unless it has one, renews the lease, and returns '
	'what is stored. If the receipt has ended it raises EQ001.';

CREATE OR REPLACE FUNCTION errand.suspend(
	receipt text, step text, after bigint[] DEFAULT NULL, signals text[] DEFAULT NULL,
	timeout interval DEFAULT NULL)
RETURNS jsonb LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_suspend(errand._id_in(receipt), after)); RUN ON 0;';
COMMENT ON FUNCTION errand.suspend IS
	'Returns the outcome of a claimed job''s step, if it has one. Otherwise it returns NULL, ends '
	'the receipt, and blocks the job until all of after have ended, one of signals is sent, or '
	'the timeout passes. If the receipt has ended it raises EQ001.';

CREATE OR REPLACE FUNCTION errand.signal(id bigint, name text, value jsonb DEFAULT 'null')
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(id)); RUN ON 0;';
COMMENT ON FUNCTION errand.signal IS
	'Sends a job a signal, which is kept for suspend to find. Returns false if the job is final '
	'or absent, or has that signal already. Needs produce access.';

CREATE OR REPLACE FUNCTION errand.signal_by_key(
	queue text, unique_key text, name text, value jsonb DEFAULT 'null')
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0;';
COMMENT ON FUNCTION errand.signal_by_key IS
	'Signals the unfinished jobs that were enqueued with this unique key, and returns how many '
	'did not have the signal yet. Needs produce access.';

COMMENT ON COLUMN errand.crons.name IS 'Identifies the cron.';
COMMENT ON COLUMN errand.crons.spec IS 'Its schedule, such as 0 9 * * MON or @every 5m.';
COMMENT ON COLUMN errand.crons.timezone IS 'The time zone in which spec is read.';
COMMENT ON COLUMN errand.crons.queue IS 'The queue that gets its jobs.';
COMMENT ON COLUMN errand.crons.payload IS 'The payload of its jobs.';
COMMENT ON COLUMN errand.crons.paused IS 'Whether pause_cron has stopped it.';
COMMENT ON COLUMN errand.crons.next_run_at IS 'When it fires next; NULL while it is paused.';
COMMENT ON COLUMN errand.crons.last_run_at IS 'The last scheduled time for which it made a job.';
COMMENT ON COLUMN errand.crons.priority IS 'The priority of its jobs.';
COMMENT ON COLUMN errand.crons.missed IS
	'Which missed times get a job afterwards: once (the latest), all, or skip (none).';
COMMENT ON COLUMN errand.crons.overlap IS 'Whether it fires while its last job is unfinished.';
COMMENT ON COLUMN errand.crons.max_attempts IS
	'How many attempts its jobs have; NULL follows the queue.';
COMMENT ON COLUMN errand.crons.last_job_id IS 'The id of the last job that it made.';
COMMENT ON COLUMN errand.crons.last_error IS 'Why it cannot fire, if it cannot.';
COMMENT ON COLUMN errand.crons.timeout IS
	'The longest that one attempt of its jobs may take; NULL follows the queue.';
COMMENT ON COLUMN errand.crons.tenant IS 'The tenant of its jobs, if they have one.';

CREATE OR REPLACE FUNCTION errand._enqueue_0_1(
	queue text, payload jsonb DEFAULT '{}', priority bigint DEFAULT 0,
	delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL)
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_write(queue, unique_key IS NULL)); RUN ON 0;';
COMMENT ON FUNCTION errand._enqueue_0_1 IS
	'enqueue with the arguments of 0.1, for views and functions that were made then.';

CREATE OR REPLACE FUNCTION errand._schedule_0_1(
	queue text, payload jsonb, run_at timestamptz, priority bigint DEFAULT 0,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL)
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_write(queue, unique_key IS NULL)); RUN ON 0;';
COMMENT ON FUNCTION errand._schedule_0_1 IS
	'schedule with the arguments of 0.1, for views and functions that were made then.';

CREATE OR REPLACE FUNCTION errand._configure_queue_0_1(
	queue text, lease interval DEFAULT NULL, max_attempts integer DEFAULT NULL,
	backoff interval DEFAULT NULL, max_backoff interval DEFAULT NULL,
	keep_completed interval DEFAULT NULL, keep_dead interval DEFAULT NULL,
	max_running integer DEFAULT NULL, rate_limit integer DEFAULT NULL,
	rate_period interval DEFAULT NULL, group_concurrency integer DEFAULT NULL,
	group_batch boolean DEFAULT NULL, dead_letter_queue text DEFAULT NULL,
	max_age interval DEFAULT NULL, reset text[] DEFAULT NULL)
RETURNS void LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_configure(queue, dead_letter_queue)); RUN ON 0;';
COMMENT ON FUNCTION errand._configure_queue_0_1 IS
	'configure_queue with the arguments of 0.1, for views and functions that were made then.';

DO $$
DECLARE
	here oid := (SELECT oid FROM pg_database WHERE datname = current_database());
	renamed record;
BEGIN
	FOR renamed IN
		SELECT p.oid, p.proname, p.proowner, p.proacl,
			('errand.' || substring(p.proname, '^_(.*)_0_1$'))::regproc AS successor
		FROM pg_proc p
		JOIN pg_depend d ON d.classid = p.tableoid AND d.objid = p.oid AND d.deptype = 'e'
		WHERE p.pronamespace = 'errand'::regnamespace AND p.proname ~ '^_.*_0_1$'
	LOOP
		EXECUTE format('ALTER ROUTINE %s OWNER TO %s', renamed.successor, renamed.proowner::regrole);
		UPDATE pg_proc SET proacl = renamed.proacl WHERE oid = renamed.successor;
		-- These rows keep a role that has privileges from being dropped.
		DELETE FROM pg_shdepend
		WHERE (dbid, classid, objid, deptype) = (here, 'pg_proc'::regclass, renamed.successor, 'a');
		INSERT INTO pg_shdepend
		SELECT dbid, classid, renamed.successor, objsubid, refclassid, refobjid, deptype
		FROM pg_shdepend
		WHERE (dbid, classid, objid, deptype) = (here, 'pg_proc'::regclass, renamed.oid, 'a');
		IF renamed.proname ~ '^__' THEN
			EXECUTE format('DROP ROUTINE %s', renamed.oid::regprocedure);
		END IF;
	END LOOP;
END
$$;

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

REVOKE EXECUTE ON ROUTINE errand.move_queue, errand._start_move, errand._hold_parts,
	errand._finish_move, errand._move_at FROM PUBLIC;
GRANT EXECUTE ON ROUTINE errand.move_queue, errand._start_move, errand._hold_parts,
	errand._finish_move, errand._move_at TO pg_database_owner;

-- The router's functions run as their caller, who must be able to execute those
-- that they call.  So an update must not leave the private ones that are new in
-- this version to an administrator's default privileges.  Those of the last
-- release keep what they have been given, as do those for the owner alone.
DO $$
DECLARE
	routine regprocedure;
BEGIN
	FOR routine IN
		SELECT p.oid FROM pg_proc p
		JOIN pg_depend d ON d.classid = p.tableoid AND d.objid = p.oid AND d.deptype = 'e'
		WHERE p.pronamespace = 'errand'::regnamespace AND p.proname ~ '^_' AND p.proname !~ '_0_1$'
			AND NOT EXISTS (
				SELECT FROM aclexplode(p.proacl) WHERE grantee = 'pg_database_owner'::regrole)
			AND p.proname <> ALL ('{_ask, _change_layout, _claim_at, _complete_at, _enqueue_many,
				_fetch_jobs, _fetch_queues, _gather, _id_in, _is_outage, _legs, _poll, _probe,
				_problem_of, _queues_at, _require, _require_shard, _settle_queues, _shard_of_id,
				_shard_to_configure, _shard_to_write, _unless_down, _vet, _wait_at, _warn_of}')
	LOOP
		EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', routine);
	END LOOP;
END
$$;

DROP TYPE errand._job_row_0_1, errand._queue_row_0_1;

-- No function depends on the caller's search path.  PL/Proxy sends values as
-- text, so they also need formats that a shard cannot misread.
DO $$
DECLARE
	routine record;
BEGIN
	FOR routine IN
		SELECT p.oid::regprocedure AS name, l.lanname
		FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
		JOIN pg_depend d ON d.classid = p.tableoid AND d.objid = p.oid AND d.deptype = 'e'
		WHERE p.pronamespace = 'errand'::regnamespace AND p.prosqlbody IS NULL
			AND l.lanname <> 'c' AND p.proname <> 'move_queue'	-- it commits, so can have none
	LOOP
		EXECUTE format('ALTER ROUTINE %s SET search_path = pg_catalog, pg_temp', routine.name);
		IF routine.lanname IN ('errand_proxy', 'plproxy') THEN
			EXECUTE format('ALTER ROUTINE %s SET DateStyle = iso SET IntervalStyle = iso_8601',
				routine.name);
		END IF;
	END LOOP;
END
$$;

