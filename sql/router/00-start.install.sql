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

-- A list of queues is cut into legs wherever the shard changes.
CREATE TYPE errand._leg AS (
	shard text,
	queues text[],
	leads boolean,		-- whether it is its shard's first
	later text[]		-- if so, the queues of that shard's other legs
);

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

CREATE TYPE errand._tenant_row AS (
	queue text, tenant text, waiting bigint, running bigint, oldest_due_age interval,
	paused boolean, max_running integer, rate_limit integer
);

CREATE TYPE errand._worker_row AS (
	kind text, database name, pid integer, state text, detail text, held_up_by text
);

CREATE TYPE errand._cron_row AS (
	name text, spec text, timezone text, queue text, payload jsonb, paused boolean,
	next_run_at timestamptz, last_run_at timestamptz, priority bigint, missed text,
	overlap boolean, max_attempts integer, last_job_id bigint, last_error text,
	timeout interval, tenant text
);

CREATE TYPE errand._metric_row AS (
	name text, queue text, state text, le double precision, value double precision
);
