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

-- shard_of() for a call that may create the queue.
CREATE OR REPLACE FUNCTION errand._shard_to_write(queue text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM FROM errand._layout;
	IF NOT FOUND THEN
		RAISE serialization_failure USING MESSAGE =
			'could not serialize access due to a change of shards';
	END IF;
	RETURN errand.shard_of(queue);
END
$$;

CREATE OR REPLACE FUNCTION errand._shard_of_id(id bigint) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
	RETURN coalesce(
		(SELECT shard FROM errand._shard WHERE node = id >> 45), errand.shard_of(NULL));
END
$$;

-- A receipt begins with its job's id in hexadecimal.
CREATE OR REPLACE FUNCTION errand._id_in(receipt text) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN ('x00' || substring(receipt COLLATE "C", '^[0-9a-f]{14}'))::bit(64)::bigint;

-- Whether an error means that a shard is out of reach, not that it refused.
-- PL/Proxy reports a failed connection as an internal error.
CREATE OR REPLACE FUNCTION errand._is_outage(code text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN code IN ('XX000', '57P01', '57P02', '57P03') OR code LIKE '08%';

CREATE OR REPLACE FUNCTION errand._warn_of(shard text, code text, reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	RAISE WARNING 'left out shard "%"', shard USING ERRCODE = code, DETAIL = reason;
END
$$;

CREATE OR REPLACE FUNCTION errand._probe(shard text, OUT node integer, OUT date_style text)
LANGUAGE plproxy AS $$
	CLUSTER pg_catalog.concat(shard); RUN ON 0;
	SELECT errand.node() AS "node", pg_catalog.current_setting('DateStyle') AS "date_style";
$$;

CREATE OR REPLACE FUNCTION errand._queues_at(shard text) RETURNS SETOF text
LANGUAGE plproxy AS $$
	CLUSTER pg_catalog.concat(shard); RUN ON 0;
	SELECT errand._resident_queues();
$$;

CREATE OR REPLACE FUNCTION errand._change_layout() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	IF current_setting('transaction_isolation') <> 'read committed' THEN
		RAISE invalid_transaction_state USING MESSAGE =
			'a change of shards needs isolation level READ COMMITTED';
	END IF;
	TRUNCATE errand._layout;
	INSERT INTO errand._layout DEFAULT VALUES;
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

CREATE OR REPLACE FUNCTION errand.add_shard(shard text) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
	number integer;
	name text;
BEGIN
	PERFORM errand._change_layout();
	number := errand._vet(shard);
	IF NOT EXISTS (SELECT FROM errand._shard s WHERE s.shard = add_shard.shard) THEN
		PERFORM errand._settle_queues();
		FOR name IN SELECT * FROM errand._queues_at(shard) LOOP
			INSERT INTO errand._placement VALUES (name, shard) ON CONFLICT DO NOTHING;
			IF NOT FOUND THEN
				RAISE object_in_use USING MESSAGE =
					format('shard "%s" has queue "%s", which lives on shard "%s"',
						shard, name, errand.shard_of(name)),
					HINT = 'Drop one of the two.';
			END IF;
		END LOOP;
	END IF;
	INSERT INTO errand._shard VALUES (number, shard) ON CONFLICT DO NOTHING;
	RETURN number;
END
$$;
COMMENT ON FUNCTION errand.add_shard IS
	'Adds a PL/Proxy foreign server as a shard, and returns its node number. Existing queues '
	'stay where they are. For the router''s owner.';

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
	PERFORM errand._require('queue', queue);
	PERFORM errand._change_layout();
	PERFORM errand._require_shard(shard);
	home := errand.shard_of(queue);
	IF home <> shard AND force IS NOT TRUE THEN
		IF queue IN (SELECT * FROM errand._queues_at(home)) THEN
			RAISE object_in_use USING MESSAGE =
				format('queue "%s" exists on shard "%s"', queue, home),
				HINT = 'Drop it there first, or pass force => true and drain it there.';
		END IF;
	END IF;
	INSERT INTO errand._placement VALUES (queue, shard)
	ON CONFLICT ON CONSTRAINT _placement_pkey DO UPDATE SET shard = excluded.shard;
END
$$;
COMMENT ON FUNCTION errand.place_queue IS
	'Chooses a queue''s shard. It moves no job, so without force it refuses a queue that '
	'exists on its present shard. For the router''s owner.';

-- Only its own queues hash elsewhere afterwards.
CREATE OR REPLACE FUNCTION errand.remove_shard(shard text, force boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	resident text;
BEGIN
	PERFORM errand._change_layout();
	PERFORM errand._require_shard(shard);
	IF force IS NOT TRUE THEN
		resident := (SELECT min(name) FROM errand._queues_at(shard) name);
	END IF;
	IF resident IS NOT NULL THEN
		RAISE object_in_use USING MESSAGE =
			format('shard "%s" still has queue "%s"', shard, resident),
			HINT = 'Drop its queues first, or pass force => true to give up their jobs.';
	END IF;
	DELETE FROM errand._placement p WHERE p.shard = remove_shard.shard;
	DELETE FROM errand._shard s WHERE s.shard = remove_shard.shard;
END
$$;
COMMENT ON FUNCTION errand.remove_shard IS
	'Stops routing to a shard. Without force, it refuses while the shard has a queue. For the'
	' router''s owner.';
