-- What a shard does only for a router's sake.

CREATE OR REPLACE FUNCTION errand._remember_layout(version bigint, shards jsonb) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
	INSERT INTO errand._router_layout AS known (version, shards) VALUES ($1, $2)
	ON CONFLICT (only_row) DO UPDATE SET version = excluded.version, shards = excluded.shards
	WHERE known.version <= excluded.version
$$;

-- Returns that layout.  A router gives up on a call by closing its connection,
-- so this also has the session's statements stop when that happens.
CREATE OR REPLACE FUNCTION errand._greet_router(OUT version bigint, OUT shards jsonb)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
	SELECT set_config('client_connection_check_interval', '100', false);
	SELECT version, shards FROM errand._router_layout;
$$;

CREATE OR REPLACE FUNCTION errand._claim_for_router(
	queues text[], later text[], max_jobs integer = 1, lease interval = NULL, wait interval = NULL,
	worker text = NULL)
RETURNS SETOF errand.claimed_job LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'errand_claim_for_router';

-- Waits for the transactions, now open or prepared, that may have made a queue:
-- those that have drawn an id, or written a setting.  Returns NULL once they
-- have ended, or at the timeout a description of one that has not.
CREATE OR REPLACE FUNCTION errand._await_producers(timeout interval) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
	deadline timestamptz := clock_timestamp() + timeout;
	producers xid[];
	remaining text;
BEGIN
	WITH held AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
	SELECT array_agg(transactionid) INTO producers
	FROM held
	WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND virtualtransaction IN (
		SELECT virtualtransaction FROM held
		WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
			AND mode = 'RowExclusiveLock'
			AND relation IN (SELECT errand._part_tables()::regclass UNION SELECT 'errand._id'));
	LOOP
		SELECT coalesce('process ' || pid, 'prepared transaction ' || transactionid) INTO remaining
		FROM pg_locks WHERE transactionid = ANY (producers) AND mode = 'ExclusiveLock' LIMIT 1;
		IF remaining IS NULL OR clock_timestamp() >= deadline THEN
			RETURN remaining;
		END IF;
		PERFORM pg_sleep(0.02);
	END LOOP;
END
$$;
