-- What a shard has for the router in sql/router.  A node number is an id's top
-- 8 bits, above 45 that count.

-- Confines the sequence to a node's range.  A dump carries neither a member
-- sequence's limit nor, with --disable-triggers, a trigger's effect, so _node
-- calls this from a constraint.
CREATE FUNCTION errand._confine_ids(node integer) RETURNS boolean
LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
	first_id bigint := node::bigint << 45;
	last_id bigint := first_id + (1::bigint << 45) - 1;
BEGIN
	IF node NOT BETWEEN 0 AND 255 THEN
		RAISE invalid_parameter_value USING MESSAGE =
			format('node must be 0 to 255, not %s', node);
	END IF;
	IF (SELECT last_value FROM errand._id) > last_id THEN
		RAISE invalid_parameter_value USING MESSAGE =
			format('node must be at least %s, not %s',
				(SELECT last_value >> 45 FROM errand._id), node),
			DETAIL = 'Ids only rise, and this database has used higher ones.';
	END IF;

	-- This also waits for open enqueues, and keeps new ones out until commit.
	EXECUTE format('ALTER SEQUENCE errand._id MAXVALUE %s', last_id);
	IF (SELECT last_value FROM errand._id) < first_id THEN
		EXECUTE format('ALTER SEQUENCE errand._id RESTART %s', first_id);
	END IF;
	RETURN true;
END
$$;

CREATE TABLE errand._node (
	only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
	node integer NOT NULL CHECK (errand._confine_ids(node)),
	CHECK (errand._written(NULL))
) USING heap;

SELECT pg_catalog.pg_extension_config_dump('errand._node', '');
GRANT SELECT, INSERT, UPDATE ON errand._node TO pg_database_owner;

CREATE FUNCTION errand.node() RETURNS integer
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS 'SELECT node FROM errand._node';

CREATE FUNCTION errand.set_node(node integer, force boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
	stranded bigint;
BEGIN
	IF node IS NULL THEN
		RAISE null_value_not_allowed USING MESSAGE = 'node must not be NULL';
	END IF;
	IF node = errand.node() THEN
		RETURN;
	END IF;
	-- An older snapshot would miss the jobs that the change waits for.
	IF current_setting('transaction_isolation') <> 'read committed' THEN
		RAISE invalid_transaction_state USING MESSAGE =
			'errand.set_node() needs isolation level READ COMMITTED';
	END IF;

	INSERT INTO errand._node (node) VALUES (node)
	ON CONFLICT (only_row) DO UPDATE SET node = excluded.node;

	stranded := least(
		(SELECT min(id) FROM errand._active), (SELECT min(id) FROM errand._waiting),
		(SELECT min(id) FROM errand._finished));
	IF stranded >> 45 <> node AND force IS NOT TRUE THEN
		RAISE object_in_use USING MESSAGE =
			format('cannot become node %s while jobs of node %s remain', node, stranded >> 45),
			DETAIL = format('A router would look elsewhere for job %s.', stranded),
			HINT = format('Keep node %s, or purge the jobs. If the router knows this '
				'database as that node already, pass force => true.', stranded >> 45);
	END IF;
END
$$;

REVOKE EXECUTE ON FUNCTION errand._confine_ids, errand.set_node FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand._confine_ids, errand.set_node TO pg_database_owner;

-- PL/Proxy can send only SELECT.
CREATE FUNCTION errand._wait(queues text[], timeout interval, OUT queue text)
LANGUAGE plpgsql AS 'BEGIN CALL errand.wait(queues, timeout, queue); END';

-- Every queue that has, or is going to get, something here.  For the owner.
CREATE FUNCTION errand._resident_queues() RETURNS SETOF text
LANGUAGE sql STABLE AS $$
	SELECT queue FROM errand._key
	UNION SELECT queue FROM errand._cron
	UNION SELECT dead_letter_queue FROM errand._queue WHERE dead_letter_queue IS NOT NULL
	UNION SELECT errand._queue_names()
$$;
