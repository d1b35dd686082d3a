\echo Use "CREATE EXTENSION errand_router" to load this file. \quit

CREATE SCHEMA errand;
GRANT USAGE ON SCHEMA errand TO PUBLIC;

CREATE TABLE errand._shard (
	node integer PRIMARY KEY CHECK (node BETWEEN 0 AND 255),
	shard text COLLATE "C" NOT NULL		-- repeats once a shard is renumbered
);

CREATE TABLE errand._placement (
	queue text COLLATE "C" PRIMARY KEY,
	shard text COLLATE "C" NOT NULL
);

-- One row, which producers read and a change of layout truncates and writes
-- again.  So the change waits for them and they for it, consumers wait for
-- neither, and a snapshot older than the change finds the table empty.
CREATE TABLE errand._layout (changed_at timestamptz PRIMARY KEY DEFAULT now());
INSERT INTO errand._layout DEFAULT VALUES;

SELECT pg_catalog.pg_extension_config_dump('errand._shard', '');
SELECT pg_catalog.pg_extension_config_dump('errand._placement', '');
GRANT SELECT ON errand._shard, errand._placement, errand._layout TO PUBLIC;
GRANT INSERT, UPDATE, DELETE, TRUNCATE ON errand._shard, errand._placement, errand._layout
	TO pg_database_owner;

CREATE TYPE errand.claimed_job AS (
	id bigint, receipt text, queue text, payload jsonb, attempt integer, max_attempts integer,
	priority bigint, run_at timestamptz, enqueued_at timestamptz, lease_until timestamptz,
	group_key text, metadata jsonb, progress jsonb
);
