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
	-- This may wait for a move, so the job is looked for afterwards.
	target text := errand._shard_to_write(queue);
	home text := errand._shard_of_id(id);
BEGIN
	IF id IS NOT NULL AND queue IS NOT NULL AND target <> home THEN
		RAISE feature_not_supported USING MESSAGE =
			format('cannot move job %s from shard "%s" to queue "%s" on shard "%s"',
				id, home, queue, target),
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
