-- A subscription is on its queue's shard, so a publish goes to every shard.

CREATE OR REPLACE FUNCTION errand._publish_at(
	shard text, topic text, payload jsonb, priority bigint, delay interval, run_at timestamptz,
	max_attempts integer, unique_key text, on_conflict text, unique_for interval, group_key text,
	metadata jsonb, timeout interval, unique_until text, tenant text, after bigint[], on_failure text)
RETURNS TABLE (queue text, id bigint) LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_write(shard); RUN ON 0;
	SELECT * FROM errand._publish_part(topic, payload, priority, delay, run_at, max_attempts, unique_key,
		on_conflict, unique_for, group_key, metadata, timeout, unique_until, tenant, after, on_failure);
$$;

CREATE OR REPLACE FUNCTION errand.publish(
	topic text, payload jsonb DEFAULT '{}', priority bigint DEFAULT 0,
	delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS TABLE (queue text, id bigint) LANGUAGE plpgsql ROWS 10 AS $$
BEGIN
	-- Any queue that is moving may be a subscriber.  No move starts once we hold the layout.
	PERFORM errand._begin_writes();
	PERFORM errand._await_move(m.queue, unique_key IS NULL) FROM errand._move m;
	PERFORM errand._shard_to_write(NULL);
	PERFORM errand._await_move(m.queue, unique_key IS NULL) FROM errand._move m;
	IF cardinality(after) > 0 AND (SELECT count(DISTINCT shard) FROM errand._shard) > 1 THEN
		RAISE feature_not_supported USING MESSAGE = 'copies on several shards cannot wait for a job',
			HINT = 'Publish on the shard that has the job.';
	END IF;

	-- A shard that is down thus stops it before any has a copy.
	PERFORM errand._layout_at(s.shard) FROM (SELECT DISTINCT shard FROM errand._shard) s;
	RETURN QUERY
	SELECT copy.* FROM (SELECT DISTINCT shard FROM errand._shard) s,
		errand._publish_at(s.shard, topic, payload, priority, delay, run_at, max_attempts, unique_key,
			on_conflict, unique_for, group_key, metadata, timeout, unique_until, tenant, after,
			on_failure) copy
	ORDER BY copy.queue COLLATE "C";
END
$$;
COMMENT ON FUNCTION errand.publish IS
	'Publishes on every shard, and returns the queues and ids. It is all or none on each shard.';
