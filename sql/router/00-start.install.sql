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
