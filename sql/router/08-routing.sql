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
