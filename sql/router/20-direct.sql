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

CREATE OR REPLACE FUNCTION errand._enqueue_many(queue text, jobs jsonb) RETURNS SETOF bigint
LANGUAGE plproxy AS 'CLUSTER errand._shard_to_write(queue); RUN ON 0; TARGET errand.enqueue_many;';

-- PL/Proxy drops a result's unread rows at its next call to the shard, which
-- the caller's query may make.  So no public function returns a set directly.
CREATE OR REPLACE FUNCTION errand.enqueue_many(queue text, jobs jsonb) RETURNS SETOF bigint
LANGUAGE plpgsql ROWS 100 AS
'BEGIN RETURN QUERY SELECT * FROM errand._enqueue_many(queue, jobs); END';
