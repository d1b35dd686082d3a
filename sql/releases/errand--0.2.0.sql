\echo Use "CREATE EXTENSION errand" to load this file. \quit

-- CREATE EXTENSION adopts an existing schema.  Its owner could then plant
-- objects for the workers, which are superusers, to run.
DO $$
BEGIN
	IF EXISTS (
		SELECT FROM pg_catalog.pg_namespace n, pg_catalog.pg_roles r
		WHERE n.nspname OPERATOR(pg_catalog.=) 'errand'
			AND NOT r.rolsuper
			AND (r.oid OPERATOR(pg_catalog.=) n.nspowner
				OR EXISTS (
					SELECT FROM pg_catalog.aclexplode(n.nspacl) a
					WHERE a.privilege_type OPERATOR(pg_catalog.=) 'CREATE'
						AND (a.grantee OPERATOR(pg_catalog.=) r.oid
							OR a.grantee OPERATOR(pg_catalog.=) 0::pg_catalog.oid))))
	THEN
		RAISE EXCEPTION 'schema "errand" is owned or writable by a role that is not a superuser'
			USING ERRCODE = 'insufficient_privilege',
				HINT = 'Drop or rename the schema, and let CREATE EXTENSION create it.';
	END IF;
END
$$;

GRANT USAGE ON SCHEMA errand TO PUBLIC;

CREATE FUNCTION errand._installed() RETURNS void
	LANGUAGE c AS 'MODULE_PATHNAME', 'errand_installed';
SELECT errand._installed();
DROP FUNCTION errand._installed();

-- An administrator may have let other roles create objects in schema errand.
-- With it off the path, no operator or function of theirs can be taken for a
-- built-in one.  The server restores the setting when the script ends.
SET LOCAL search_path = pg_catalog, pg_temp;

-- The functions that the tables' constraints and triggers call.

-- Every dumped table checks this.  errand's own writes skip it, so it runs
-- only for a restore, a subscription or a write by hand.  A turn is passed
-- negated, to tell it from an id, which may be another node's.
CREATE OR REPLACE FUNCTION errand._written(id bigint) RETURNS boolean
	LANGUAGE c AS 'MODULE_PATHNAME', 'errand_written';

-- After jobs are removed by hand, the depths are counted again.
CREATE OR REPLACE FUNCTION errand._jobs_removed() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_jobs_removed';

-- Confines the sequence to a node's range.  A dump carries neither a member
-- sequence's limit nor, with --disable-triggers, a trigger's effect, so _node
-- calls this from a constraint.
CREATE OR REPLACE FUNCTION errand._confine_ids(node integer) RETURNS boolean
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

-- The library reads and writes these tables directly, and checks their
-- columns against src/store/schema.c.  docs/architecture.md explains them.

-- Ids, and turns in the line.  CACHE 1 keeps them in order across sessions.
CREATE SEQUENCE errand._id MAXVALUE 9007199254740991 CACHE 1;

-- Ready and running jobs.  The first seven columns are all that a new job
-- stores, and a claim only appends to them, which keeps its WAL record small.
CREATE TABLE errand._active (
	id bigint PRIMARY KEY,
	priority bigint NOT NULL,
	turn bigint NOT NULL,
	run_at timestamptz NOT NULL,
	queue text COLLATE "C" NOT NULL,
	payload jsonb,				-- NULL: in _payload
	state "char" NOT NULL,		-- JobState in src/errand.h
	attempt integer,			-- NULL: 0
	lease_until timestamptz,
	token bigint,				-- the live receipt's random part
	started_at timestamptz,
	worker text,
	finished_at timestamptz,
	enqueued_at timestamptz,	-- NULL: run_at
	first_due_at timestamptz,	-- NULL: run_at, or not yet if scheduled
	lease bigint,				-- microseconds; NULL: lease_until - started_at
	max_attempts integer,		-- NULL: the queue's
	unique_key text COLLATE "C",
	group_key text COLLATE "C",
	group_hash bigint GENERATED ALWAYS AS (hashtextextended(group_key, 0)) STORED,
	metadata jsonb,
	progress jsonb,
	errors jsonb,
	result jsonb,
	source_queue text COLLATE "C",
	earlier_attempts integer,	-- made before a move to a dead-letter queue
	first_started_at timestamptz,	-- NULL: started_at
	timeout interval,			-- NULL: the queue's
	unique_until_finished boolean,	-- NULL: false
	cron text COLLATE "C",
	topic text COLLATE "C",
	tenant text COLLATE "C",	-- while it is ready, its state is 't'
	tenant_line bigint,			-- while it is ready: hashtextextended(tenant, priority)
	tenant_hash bigint,			-- while it runs: hashtextextended(tenant, 0)
	workflow integer,			-- bits: see src/policy/edges.h
	awaited_rank bigint,		-- of the edge that it waits on
	wake_at timestamptz,		-- in state 'w'
	suspension jsonb,			-- its step, and the signals that it waits for
	CONSTRAINT sound CHECK (
		id BETWEEN 1 AND 9007199254740991 AND turn BETWEEN 0 AND 9007199254740991
		AND octet_length(queue) BETWEEN 1 AND 128 AND isfinite(run_at)
		AND isfinite(lease_until) AND isfinite(started_at)
		AND isfinite(finished_at) AND isfinite(first_due_at)
		AND attempt >= 0 AND earlier_attempts >= 0 AND lease >= 0
		AND jsonb_typeof(errors) = 'array')
) USING heap WITH (
	fillfactor = 45,			-- room for each job's claim on its own page
	vacuum_truncate = off,
	vacuum_index_cleanup = on,
	autovacuum_vacuum_scale_factor = 0.02,
	autovacuum_vacuum_threshold = 5000,
	autovacuum_vacuum_cost_delay = 0
);

-- Scheduled and blocked jobs.
CREATE TABLE errand._waiting (
	LIKE errand._active INCLUDING CONSTRAINTS INCLUDING GENERATED,
	PRIMARY KEY (id)
) USING heap WITH (
	vacuum_truncate = off,
	autovacuum_vacuum_scale_factor = 0.05,
	autovacuum_vacuum_threshold = 5000
);

-- Completed, cancelled and dead jobs.
CREATE TABLE errand._finished (
	LIKE errand._active INCLUDING CONSTRAINTS INCLUDING GENERATED,
	PRIMARY KEY (id),
	CONSTRAINT state CHECK (state IN ('c', 'x', 'd') AND finished_at IS NOT NULL)
) USING heap WITH (
	vacuum_truncate = off,
	autovacuum_vacuum_scale_factor = 0.05,
	autovacuum_vacuum_threshold = 5000
);

ALTER TABLE errand._active ADD CONSTRAINT state CHECK (
	(state = 'r' OR (state = 'n' AND lease_until IS NOT NULL)
		OR (state = 't' AND tenant IS NOT NULL AND tenant_line IS NOT NULL))
	AND (tenant_hash IS NULL OR state = 'n') AND octet_length(tenant) BETWEEN 1 AND 512
) NOT VALID;
ALTER TABLE errand._waiting ADD CONSTRAINT state CHECK (
	(state = 's' OR (state = 'b' AND group_key IS NOT NULL) OR state = 'w')
	AND (state = 'w') = (wake_at IS NOT NULL)) NOT VALID;

ALTER TABLE errand._active
	ADD CONSTRAINT written CHECK (errand._written(id) AND errand._written(-turn)) NOT VALID;
ALTER TABLE errand._waiting
	ADD CONSTRAINT written CHECK (errand._written(id) AND errand._written(-turn)) NOT VALID;
ALTER TABLE errand._finished
	ADD CONSTRAINT written CHECK (errand._written(id) AND errand._written(-turn)) NOT VALID;

CREATE INDEX _line ON errand._active (queue, priority, turn) WHERE state = 'r';
CREATE INDEX _leases ON errand._active (queue, lease_until) WHERE state = 'n';
CREATE INDEX _active_keys ON errand._active (queue, unique_key, id) WHERE unique_key IS NOT NULL;
CREATE INDEX _due ON errand._waiting (queue, run_at, id) WHERE state = 's';
CREATE INDEX _blocked ON errand._waiting (queue, group_hash, turn) WHERE state = 'b';
CREATE INDEX _waiting_keys ON errand._waiting (queue, unique_key, id) WHERE unique_key IS NOT NULL;
CREATE INDEX _done ON errand._finished (queue, finished_at) WHERE state <> 'd';
CREATE INDEX _dead ON errand._finished (queue, finished_at) WHERE state = 'd';

-- Large payloads, so that moving a job does not write them again.
CREATE TABLE errand._payload (
	id bigint PRIMARY KEY CHECK (errand._written(id)),
	payload jsonb NOT NULL
) USING heap WITH (vacuum_truncate = off, toast.vacuum_truncate = off);

-- Which job holds each unique key.  src/policy/keys.c keeps a key to one row, and
-- says why the id is in the primary key.
CREATE TABLE errand._key (
	queue text COLLATE "C" CHECK (octet_length(queue) BETWEEN 1 AND 128),
	unique_key text COLLATE "C",
	id bigint NOT NULL CHECK (errand._written(id)),
	held_until timestamptz CHECK (isfinite(held_until)),	-- with unique_for
	PRIMARY KEY (queue, unique_key, id)
) USING heap WITH (vacuum_truncate = off, autovacuum_vacuum_scale_factor = 0.05);

CREATE INDEX _key_expiry ON errand._key (queue, held_until) WHERE held_until IS NOT NULL;

-- The jobs that hold a slot of their group.
CREATE TABLE errand._slot (
	id bigint PRIMARY KEY,
	turn bigint NOT NULL CHECK (turn BETWEEN 0 AND 9007199254740991),
	queue text COLLATE "C" NOT NULL CHECK (octet_length(queue) BETWEEN 1 AND 128),
	group_key text COLLATE "C" NOT NULL,
	group_hash bigint GENERATED ALWAYS AS (hashtextextended(group_key, 0)) STORED,
	follower boolean NOT NULL,	-- beyond group_concurrency, for one batch
	CHECK (errand._written(greatest(id, turn)))
) USING heap WITH (
	vacuum_truncate = off,
	autovacuum_vacuum_scale_factor = 0.05,
	autovacuum_vacuum_cost_delay = 0
);

CREATE INDEX _slot_groups ON errand._slot (queue, group_hash, turn);

-- Settings.  NULL means the default.
CREATE TABLE errand._queue (
	queue text COLLATE "C" PRIMARY KEY CHECK (octet_length(queue) BETWEEN 1 AND 128),
	paused boolean,
	lease interval,
	max_attempts integer,
	backoff interval,
	max_backoff interval,
	keep_completed interval,
	keep_dead interval,
	max_running integer,
	rate_limit integer,
	rate_period interval,
	group_concurrency integer,
	group_batch boolean,
	dead_letter_queue text COLLATE "C" CHECK (octet_length(dead_letter_queue) BETWEEN 1 AND 128),
	max_age interval,
	expire_in_place boolean,	-- max_age passes by dead_letter_queue, as in SQS
	timeout interval,
	tenant_max_running integer,
	tenant_rate_limit integer,
	moving boolean,				-- see 52-moves.sql
	CHECK (errand._written(NULL))
) USING heap;

CREATE INDEX _queue_sources ON errand._queue (dead_letter_queue, queue)
	WHERE dead_letter_queue IS NOT NULL;

CREATE TABLE errand._grant (
	is_prefix boolean,
	queue text COLLATE "C",		-- without its *
	role regrole,
	access text COLLATE "C" CHECK (access IN ('produce', 'consume', 'read', 'admin')),
	PRIMARY KEY (is_prefix, queue, role, access),
	CHECK (errand._written(NULL))
) USING heap;

SELECT pg_catalog.pg_extension_config_dump('errand._id', '');
SELECT pg_catalog.pg_extension_config_dump('errand._active', '');
SELECT pg_catalog.pg_extension_config_dump('errand._waiting', '');
SELECT pg_catalog.pg_extension_config_dump('errand._finished', '');
SELECT pg_catalog.pg_extension_config_dump('errand._payload', '');
SELECT pg_catalog.pg_extension_config_dump('errand._key', '');
SELECT pg_catalog.pg_extension_config_dump('errand._slot', '');
SELECT pg_catalog.pg_extension_config_dump('errand._queue', '');
SELECT pg_catalog.pg_extension_config_dump('errand._grant',
	'WHERE role::oid IN (SELECT oid FROM pg_catalog.pg_roles)');

-- The database's owner can dump and restore.
GRANT SELECT, UPDATE ON errand._id TO pg_database_owner;
GRANT SELECT, INSERT ON errand._active, errand._waiting, errand._finished,
	errand._payload, errand._key, errand._slot, errand._queue, errand._grant
	TO pg_database_owner;

REVOKE EXECUTE ON FUNCTION errand._jobs_removed() FROM PUBLIC;

CREATE TRIGGER removed AFTER DELETE OR TRUNCATE ON errand._active
	EXECUTE FUNCTION errand._jobs_removed();
CREATE TRIGGER removed AFTER DELETE OR TRUNCATE ON errand._waiting
	EXECUTE FUNCTION errand._jobs_removed();
CREATE TRIGGER removed AFTER DELETE OR TRUNCATE ON errand._finished
	EXECUTE FUNCTION errand._jobs_removed();

-- Recurring jobs.  src/store/schema.c must agree with this table and its indexes.
CREATE TABLE errand._cron (
	name text COLLATE "C" PRIMARY KEY,
	spec text COLLATE "C" NOT NULL,
	timezone text COLLATE "C" NOT NULL,
	queue text COLLATE "C" NOT NULL CHECK (octet_length(queue) BETWEEN 1 AND 128),
	payload jsonb NOT NULL,
	priority bigint NOT NULL,
	missed text COLLATE "C" NOT NULL CHECK (missed IN ('once', 'all', 'skip')),
	overlap boolean NOT NULL,
	max_attempts integer CHECK (max_attempts >= 0),	-- NULL: the queue's
	next_run_at timestamptz CHECK (isfinite(next_run_at)),	-- NULL: paused
	last_run_at timestamptz CHECK (isfinite(last_run_at)),
	last_job_id bigint CHECK (last_job_id BETWEEN 1 AND 9007199254740991),
	last_error text,			-- why it cannot fire,
	retry_at timestamptz CHECK (isfinite(retry_at)),	-- and when to try again
	scope text COLLATE "C" GENERATED ALWAYS AS ('*') STORED,
	due_at timestamptz GENERATED ALWAYS AS
		(greatest(coalesce(next_run_at, 'infinity'), retry_at)) STORED,
	name_hash bigint GENERATED ALWAYS AS (pg_catalog.hashtextextended(name, 0)) STORED,
	timeout interval,			-- NULL: the queue's
	tenant text COLLATE "C",
	CHECK (errand._written(last_job_id))
) USING heap WITH (vacuum_truncate = off);

-- An index with dead ranges begins with a queue's name.  Here a constant stands
-- in for it, so that the crons of many queues can fire in one transaction.  The
-- hash tells apart crons that are due together, so that a dead range can cover
-- those of them that have fired.
CREATE INDEX _cron_due ON errand._cron (scope, due_at, name_hash);
CREATE INDEX _cron_queue ON errand._cron (queue);

SELECT pg_catalog.pg_extension_config_dump('errand._cron', '');
GRANT SELECT, INSERT ON errand._cron TO pg_database_owner;

-- Bearer tokens.  src/store/token.c reads this table directly.
CREATE TABLE errand._token (
	hash bytea CONSTRAINT _token_hash UNIQUE NOT NULL,	-- SHA-256 of the token
	role regrole NOT NULL,
	name text COLLATE "C" PRIMARY KEY,
	created_at timestamptz NOT NULL,
	CHECK (errand._written(NULL))
) USING heap;

SELECT pg_catalog.pg_extension_config_dump('errand._token',
	'WHERE role::oid IN (SELECT oid FROM pg_catalog.pg_roles)');
GRANT SELECT, INSERT ON errand._token TO pg_database_owner;

-- The Amazon SQS endpoint.  src/api/sqs/tables.c reads the leading columns of the
-- first two tables directly.

-- A signature is checked by making it again, so the secret cannot be hashed.
CREATE TABLE errand._sqs_key (
	access_key_id text COLLATE "C" PRIMARY KEY,
	secret text NOT NULL,
	role regrole NOT NULL,
	name text COLLATE "C" NOT NULL UNIQUE,
	created_at timestamptz NOT NULL DEFAULT now(),
	CHECK (errand._written(NULL))
) USING heap;

-- What SQS knows of a queue beyond its settings.  A queue need not have a row.
CREATE TABLE errand._sqs_queue (
	queue text COLLATE "C" PRIMARY KEY,
	attributes jsonb NOT NULL DEFAULT '{}' CHECK (jsonb_typeof(attributes) = 'object'),
	tags jsonb NOT NULL DEFAULT '{}' CHECK (jsonb_typeof(tags) = 'object'),
	created_at timestamptz NOT NULL DEFAULT now(),
	modified_at timestamptz NOT NULL DEFAULT now(),
	CHECK (errand._written(NULL))
) USING heap;

-- Recent receives that named a ReceiveRequestAttemptId.
CREATE TABLE errand._sqs_attempt (
	queue text COLLATE "C",
	attempt_id text COLLATE "C",
	received_at timestamptz NOT NULL DEFAULT now(),
	leases text NOT NULL,		-- each message's receipt, and when its lease ends
	PRIMARY KEY (queue, attempt_id),
	CHECK (errand._written(NULL))
) USING heap;

CREATE INDEX _sqs_attempt_age ON errand._sqs_attempt (queue, received_at);

-- Message-move tasks: the last ten of each dead-letter queue.
CREATE TABLE errand._sqs_move (
	handle text COLLATE "C" PRIMARY KEY DEFAULT gen_random_uuid(),
	queue text COLLATE "C" NOT NULL,
	destination text COLLATE "C",	-- NULL: each message's source
	allowed text[] COLLATE "C" NOT NULL,	-- where its starter could send
	rate integer CHECK (rate > 0),
	status text NOT NULL DEFAULT 'RUNNING',
	failure text,
	to_move bigint NOT NULL CHECK (to_move >= 0),
	moved bigint NOT NULL DEFAULT 0 CHECK (moved >= 0),
	started_at timestamptz NOT NULL DEFAULT clock_timestamp(),
	next_at timestamptz NOT NULL DEFAULT now() CHECK (isfinite(next_at)),
	CHECK (errand._written(NULL))
) USING heap;

CREATE UNIQUE INDEX _sqs_move_running ON errand._sqs_move (queue) WHERE status = 'RUNNING';

SELECT pg_catalog.pg_extension_config_dump('errand._sqs_key',
	'WHERE role::oid IN (SELECT oid FROM pg_catalog.pg_roles)');
SELECT pg_catalog.pg_extension_config_dump('errand._sqs_queue', '');
SELECT pg_catalog.pg_extension_config_dump('errand._sqs_attempt', '');
SELECT pg_catalog.pg_extension_config_dump('errand._sqs_move', '');

GRANT SELECT, INSERT ON errand._sqs_key, errand._sqs_queue, errand._sqs_attempt,
	errand._sqs_move TO pg_database_owner;

-- This database's node number, if it is a shard.
CREATE TABLE errand._node (
	only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
	node integer NOT NULL CHECK (errand._confine_ids(node)),
	CHECK (errand._written(NULL))
) USING heap;

SELECT pg_catalog.pg_extension_config_dump('errand._node', '');
GRANT SELECT, INSERT, UPDATE ON errand._node TO pg_database_owner;

-- Programs read this with SELECT *, so it never changes.
CREATE TYPE errand.claimed_job AS (
	id bigint, receipt text, queue text, payload jsonb, attempt integer,
	max_attempts integer, priority bigint, run_at timestamptz,
	enqueued_at timestamptz, lease_until timestamptz, group_key text,
	metadata jsonb, progress jsonb
);

-- What is stored for tenants.  src/policy/turns.c explains it.

-- A tenant's ready jobs, by priority; its running jobs; and those that are not due.
CREATE INDEX _tenant_lines ON errand._active (queue, tenant_line, turn) WHERE state = 't';
CREATE INDEX _tenant_leases ON errand._active (queue, tenant_hash, lease_until)
	WHERE tenant_hash IS NOT NULL;
CREATE INDEX _waiting_tenants ON errand._waiting (queue, tenant) WHERE tenant IS NOT NULL;

-- The order in which tenants are served: a row for each tenant and priority that
-- has ready jobs.
CREATE TABLE errand._turn (
	line bigint,				-- the tenant_line of its jobs
	priority bigint NOT NULL,
	turn bigint,
	tenant_hash bigint NOT NULL,
	queue text COLLATE "C",
	tenant text COLLATE "C" NOT NULL,	-- '' for the jobs that have none
	state "char" NOT NULL,		-- TurnState in src/store/schema.h
	PRIMARY KEY (queue, line, turn),
	CONSTRAINT sound CHECK (
		turn BETWEEN 0 AND 9007199254740991 AND octet_length(queue) BETWEEN 1 AND 128
		AND octet_length(tenant) <= 512 AND state IN ('n', 'm', 'p')),
	CONSTRAINT written CHECK (errand._written(-turn))
) USING heap WITH (
	vacuum_truncate = off,
	vacuum_index_cleanup = on,
	autovacuum_vacuum_scale_factor = 0.05,
	autovacuum_vacuum_cost_delay = 0
);

CREATE INDEX _turn_order ON errand._turn (queue, priority, turn) WHERE state <> 'p';
CREATE INDEX _turn_parked ON errand._turn (queue, tenant_hash, turn) WHERE state = 'p';

-- A tenant's own settings.  NULL means the queue's.
CREATE TABLE errand._tenant (
	queue text COLLATE "C",
	tenant text COLLATE "C",
	max_running integer,
	rate_limit integer,
	paused boolean,
	PRIMARY KEY (queue, tenant),
	CONSTRAINT sound CHECK (
		octet_length(queue) BETWEEN 1 AND 128 AND octet_length(tenant) BETWEEN 1 AND 512),
	CONSTRAINT written CHECK (errand._written(NULL))
) USING heap WITH (vacuum_truncate = off);

SELECT pg_catalog.pg_extension_config_dump('errand._turn', '');
SELECT pg_catalog.pg_extension_config_dump('errand._tenant', '');
GRANT SELECT, INSERT ON errand._turn, errand._tenant TO pg_database_owner;

-- The tables of workflows.  src/policy/waits.c explains how they are used.

-- Job "id" waits for job "after_id".
CREATE TABLE errand._edge (
	id bigint NOT NULL,
	after_id bigint NOT NULL,
	rank bigint NOT NULL,		-- the order in which it waits for them
	PRIMARY KEY (after_id, id, rank),
	CONSTRAINT written CHECK (errand._written(greatest(id, after_id)))
) USING heap WITH (vacuum_truncate = off, autovacuum_vacuum_scale_factor = 0.05);

CREATE INDEX _edge_ranks ON errand._edge (id, rank);
CREATE INDEX _edge_inputs ON errand._edge (id, after_id);

-- How a prerequisite ended, once its own row is gone.
CREATE TABLE errand._outcome (
	id bigint PRIMARY KEY,
	state "char" NOT NULL,
	queue text COLLATE "C" NOT NULL,
	result jsonb,
	last_error text,
	CONSTRAINT sound CHECK (state IN ('c', 'x', 'd') AND octet_length(queue) BETWEEN 1 AND 128),
	CONSTRAINT written CHECK (errand._written(id))
) USING heap WITH (vacuum_truncate = off, toast.vacuum_truncate = off);

-- Each job's steps and signals.
CREATE TABLE errand._step (
	id bigint,
	is_signal boolean,
	name text COLLATE "C",
	ordinal bigint NOT NULL,
	at timestamptz NOT NULL,
	value jsonb NOT NULL,
	PRIMARY KEY (id, is_signal, name),
	CONSTRAINT sound CHECK (ordinal BETWEEN 1 AND 2147483647),
	CONSTRAINT written CHECK (errand._written(id))
) USING heap WITH (vacuum_truncate = off, toast.vacuum_truncate = off);

CREATE INDEX _step_order ON errand._step (id, ordinal);

-- What transactions have left for the scheduler: see src/policy/followups.h.
CREATE TABLE errand._followup (
	id bigint NOT NULL,
	turn bigint PRIMARY KEY,
	first bigint NOT NULL,
	last bigint NOT NULL,
	kind "char" NOT NULL,
	queue text COLLATE "C" NOT NULL,
	CONSTRAINT sound CHECK (
		kind IN ('t', 'm', 'k', 'f', 'r', 'u') AND octet_length(queue) BETWEEN 1 AND 128
		AND turn BETWEEN 0 AND 9007199254740991),
	CONSTRAINT written CHECK (errand._written(-turn))
) USING heap WITH (
	vacuum_truncate = off,
	autovacuum_vacuum_scale_factor = 0.05,
	autovacuum_vacuum_cost_delay = 0
);

CREATE INDEX _followups ON errand._followup (queue, turn);

-- Jobs that wait for jobs or signals.  wake_at is infinity if no time ends that.
CREATE INDEX _awaiting ON errand._waiting (queue, wake_at, id) WHERE state = 'w';

SELECT pg_catalog.pg_extension_config_dump('errand._edge', '');
SELECT pg_catalog.pg_extension_config_dump('errand._outcome', '');
SELECT pg_catalog.pg_extension_config_dump('errand._step', '');
SELECT pg_catalog.pg_extension_config_dump('errand._followup', '');

GRANT SELECT, INSERT ON errand._edge, errand._outcome, errand._step, errand._followup
	TO pg_database_owner;

-- What a shard stores while a queue moves.  52-moves.sql explains it.

-- A queue that is leaving this shard.
CREATE TABLE errand._departure (
	queue text COLLATE "C" PRIMARY KEY,
	id uuid NOT NULL DEFAULT gen_random_uuid(),
	target text COLLATE "C" NOT NULL,	-- the router's name for that shard
	stage text COLLATE "C" NOT NULL CHECK (stage IN ('batches', 'running', 'closed', 'packed')),
	stretches bigint[] NOT NULL,		-- of its turns: see src/queue/arrival.c
	oldest timestamptz,					-- when the oldest job with a turn was enqueued
	packed bigint NOT NULL DEFAULT 0,	-- the last parcel's number
	CHECK (errand._written(NULL))
) USING heap;

-- Another shard's departure, whose jobs are coming here.
CREATE TABLE errand._arrival (
	departure uuid PRIMARY KEY,
	queue text COLLATE "C" NOT NULL,
	stretches bigint[] NOT NULL,
	first_stretch bigint NOT NULL,
	prevails boolean NOT NULL,			-- it was the queue's home, so its settings win
	joins boolean NOT NULL,				-- it meets jobs from another part
	received bigint NOT NULL DEFAULT 0,	-- the last parcel that is here,
	unpacked bigint NOT NULL DEFAULT 0,	-- and the last whose rows are in their tables
	CHECK (errand._written(NULL))
) USING heap;

-- Rows on their way: taken from their tables here, or not yet put in them.
CREATE TABLE errand._parcel (
	departure uuid,
	number bigint,
	is_last boolean NOT NULL,			-- of those that were packed in one transaction
	ids bigint[],						-- of its jobs, on the source
	lines text[] NOT NULL,				-- see src/queue/moves.h
	PRIMARY KEY (departure, number),
	CHECK (errand._written(NULL))
) USING heap;

-- They are read once, so compressing them would only lengthen the pause.
ALTER TABLE errand._parcel ALTER ids SET STORAGE EXTERNAL, ALTER lines SET STORAGE EXTERNAL;

SELECT pg_catalog.pg_extension_config_dump('errand._departure', '');
SELECT pg_catalog.pg_extension_config_dump('errand._arrival', '');
SELECT pg_catalog.pg_extension_config_dump('errand._parcel', '');
GRANT SELECT, INSERT ON errand._departure, errand._arrival, errand._parcel TO pg_database_owner;

-- Adding jobs, and changing those that have not run.  Here and in the parts that
-- follow, a function checks the caller's access itself, so all may execute it.

-- router: errand._shard_with_jobs(errand._shard_to_write(queue, unique_key IS NULL AND after IS NULL), after)
CREATE OR REPLACE FUNCTION errand.enqueue(
	queue text, payload jsonb DEFAULT '{}', priority bigint DEFAULT 0,
	delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_enqueue';
COMMENT ON FUNCTION errand.enqueue IS
	'Adds a job to a queue and returns its id. It is due at once, after delay, or at run_at. '
	'A lower priority goes first. If unique_key is held, on_conflict decides: keep, skip, '
	'replace, update or error. unique_until says how long the job holds its key: until claimed '
	'or finished. Jobs with one group_key start in order. Tenants take turns. timeout bounds one '
	'attempt. The job is blocked until the jobs in after have ended; if one fails it dies, unless '
	'on_failure is run. Needs produce access.';

-- router: errand._shard_with_jobs(errand._shard_to_write(queue, unique_key IS NULL AND after IS NULL), after)
CREATE OR REPLACE FUNCTION errand.schedule(
	queue text, payload jsonb, run_at timestamptz, priority bigint DEFAULT 0,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_schedule';
COMMENT ON FUNCTION errand.schedule IS
	'Adds a job that is due at run_at, and returns its id. The other arguments are those of '
	'enqueue. Needs produce access.';

CREATE OR REPLACE FUNCTION errand.enqueue_many(queue text, jobs jsonb)
RETURNS SETOF bigint LANGUAGE c ROWS 100 AS 'MODULE_PATHNAME', 'errand_enqueue_many';

-- router: same
COMMENT ON FUNCTION errand.enqueue_many IS
	'Adds a job for each object of a JSON array, and returns the ids in order. An object''s '
	'keys are the argument names of enqueue. It may also have a name, for the after of later '
	'objects, and a queue of its own. Needs produce access.';

-- router: errand._shard_of_id(id)
CREATE OR REPLACE FUNCTION errand.reschedule(
	id bigint, run_at timestamptz DEFAULT NULL, priority bigint DEFAULT NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_reschedule';
COMMENT ON FUNCTION errand.reschedule IS
	'Changes a job''s time or priority; NULL leaves one as it is. Returns false if the job is'
	' running, final or absent. Needs produce access.';

-- router: errand._shard_of_id(id)
CREATE OR REPLACE FUNCTION errand.cancel(id bigint)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_cancel';
COMMENT ON FUNCTION errand.cancel IS
	'Cancels a job; if it is running, its receipt ends. Returns false if the job is final or '
	'absent. Needs produce access.';

-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.cancel_by_key(queue text, unique_key text)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_cancel_by_key';
COMMENT ON FUNCTION errand.cancel_by_key IS
	'Cancels the unfinished jobs that have this unique key, and returns how many. Needs '
	'produce access.';

-- Claiming jobs, and reporting on them with their receipts.

-- router: same
COMMENT ON TYPE errand.claimed_job IS 'A job as claim and claim_any hand it out.';
COMMENT ON COLUMN errand.claimed_job.id IS 'The job''s id.';
COMMENT ON COLUMN errand.claimed_job.receipt IS
	'What to pass to complete, fail, release and extend.';
COMMENT ON COLUMN errand.claimed_job.queue IS 'The queue that it was claimed from.';
COMMENT ON COLUMN errand.claimed_job.payload IS 'What the producer gave it to work on.';
COMMENT ON COLUMN errand.claimed_job.attempt IS 'The number of this attempt, from 1.';
COMMENT ON COLUMN errand.claimed_job.max_attempts IS
	'How many attempts it may have; 0 is unlimited.';
COMMENT ON COLUMN errand.claimed_job.priority IS 'Lower goes first.';
COMMENT ON COLUMN errand.claimed_job.run_at IS 'When it fell due.';
COMMENT ON COLUMN errand.claimed_job.enqueued_at IS 'When it was added.';
COMMENT ON COLUMN errand.claimed_job.lease_until IS
	'When another consumer may take it, unless the lease is extended.';
COMMENT ON COLUMN errand.claimed_job.group_key IS 'Its group, if it has one.';
COMMENT ON COLUMN errand.claimed_job.metadata IS
	'The object that the producer attached, such as trace context.';
COMMENT ON COLUMN errand.claimed_job.progress IS 'What extend last stored for it.';

CREATE OR REPLACE FUNCTION errand.claim(
	queue text, max_jobs integer DEFAULT 1, lease interval DEFAULT NULL,
	wait interval DEFAULT '0', worker text DEFAULT NULL)
RETURNS SETOF errand.claimed_job LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'errand_claim';

-- router: same
COMMENT ON FUNCTION errand.claim IS
	'Leases up to max_jobs ready jobs of a queue, and returns each with a receipt. If none is'
	' ready, it sleeps for up to wait. Needs consume access.';

CREATE OR REPLACE FUNCTION errand.claim_any(
	queues text[], max_jobs integer DEFAULT 1, lease interval DEFAULT NULL,
	wait interval DEFAULT '0', worker text DEFAULT NULL)
RETURNS SETOF errand.claimed_job LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'errand_claim_any';

-- router: same
COMMENT ON FUNCTION errand.claim_any IS
	'As claim, from several queues. An earlier queue is served first.';

CREATE OR REPLACE PROCEDURE errand.wait(queues text[], timeout interval, INOUT queue text DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_wait';

-- router: same
COMMENT ON PROCEDURE errand.wait IS
	'Sleeps until one of the queues may have work and returns its name, or NULL at the '
	'timeout. It claims nothing. Needs consume access.';

CREATE OR REPLACE PROCEDURE errand.wait_for(
	id bigint, timeout interval, INOUT state text DEFAULT NULL, INOUT result jsonb DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_wait_for';

-- router: same
COMMENT ON PROCEDURE errand.wait_for IS
	'Sleeps until a job is final, and returns its state and result. At the timeout it returns'
	' the job''s present state, and for an absent job NULL. Needs read access.';

-- router: errand._shard_of_id(errand._id_in(receipt))
CREATE OR REPLACE FUNCTION errand.complete(
	receipt text, result jsonb DEFAULT NULL, lost_ok boolean DEFAULT false)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_complete';
COMMENT ON FUNCTION errand.complete IS
	'Finishes a claimed job, and stores its result. If the receipt has ended it raises EQ001,'
	' or with lost_ok returns false.';

CREATE OR REPLACE FUNCTION errand.complete_many(receipts text[], lost_ok boolean DEFAULT false)
RETURNS SETOF bigint LANGUAGE c ROWS 100 AS 'MODULE_PATHNAME', 'errand_complete_many';

-- router: same
COMMENT ON FUNCTION errand.complete_many IS
	'Completes several claimed jobs, and returns their ids. If a receipt has ended it raises '
	'EQ001, or with lost_ok leaves that job out.';

-- router: errand._shard_of_id(errand._id_in(receipt))
CREATE OR REPLACE FUNCTION errand.fail(
	receipt text, error text DEFAULT NULL, retry_in interval DEFAULT NULL,
	permanent boolean DEFAULT false, lost_ok boolean DEFAULT false)
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'errand_fail';
COMMENT ON FUNCTION errand.fail IS
	'Records a failed attempt, and returns the job''s new state. The job is tried again after'
	' retry_in or its queue''s back-off, unless the failure is permanent or no attempt is '
	'left. If the receipt has ended it raises EQ001, or with lost_ok returns NULL.';

-- router: errand._shard_of_id(errand._id_in(receipt))
CREATE OR REPLACE FUNCTION errand.release(
	receipt text, delay interval DEFAULT NULL, lost_ok boolean DEFAULT false)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_release';
COMMENT ON FUNCTION errand.release IS
	'Gives a claimed job back without using up an attempt. It is due again at once, or after '
	'delay. If the receipt has ended it raises EQ001, or with lost_ok returns false.';

-- router: errand._shard_of_id(errand._id_in(receipt))
CREATE OR REPLACE FUNCTION errand.extend(
	receipt text, lease interval DEFAULT NULL, progress jsonb DEFAULT NULL,
	lost_ok boolean DEFAULT false)
RETURNS timestamptz LANGUAGE c AS 'MODULE_PATHNAME', 'errand_extend';
COMMENT ON FUNCTION errand.extend IS
	'Renews a claimed job''s lease from now, stores its progress, and returns the lease''s '
	'new end. If the receipt has ended it raises EQ001, or with lost_ok returns NULL.';

-- Configuring queues, and acting on their jobs as an operator.

-- router: errand._shard_to_configure(queue, dead_letter_queue)
CREATE OR REPLACE FUNCTION errand.configure_queue(
	queue text, lease interval DEFAULT NULL, max_attempts integer DEFAULT NULL,
	backoff interval DEFAULT NULL, max_backoff interval DEFAULT NULL,
	keep_completed interval DEFAULT NULL, keep_dead interval DEFAULT NULL,
	max_running integer DEFAULT NULL, rate_limit integer DEFAULT NULL,
	rate_period interval DEFAULT NULL, group_concurrency integer DEFAULT NULL,
	group_batch boolean DEFAULT NULL, dead_letter_queue text DEFAULT NULL,
	max_age interval DEFAULT NULL, reset text[] DEFAULT NULL,
	timeout interval DEFAULT NULL, tenant_max_running integer DEFAULT NULL,
	tenant_rate_limit integer DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_configure_queue';
COMMENT ON FUNCTION errand.configure_queue IS
	'Changes a queue''s settings, which the columns of errand.queues explain. NULL leaves one'
	' as it is, and those named in reset return to their defaults. Needs admin access.';

-- router: errand._shard_to_write(queue)
CREATE OR REPLACE FUNCTION errand.pause_queue(queue text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_pause_queue';
COMMENT ON FUNCTION errand.pause_queue IS
	'Stops a queue from handing out jobs. It still accepts them. Needs admin access.';

-- router: errand._shard_to_write(queue)
CREATE OR REPLACE FUNCTION errand.resume_queue(queue text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_resume_queue';
COMMENT ON FUNCTION errand.resume_queue IS
	'Lets a paused queue hand out jobs again. Needs admin access.';

-- router: errand._shard_of_id(id)
CREATE OR REPLACE FUNCTION errand.retry(id bigint)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_retry';
COMMENT ON FUNCTION errand.retry IS
	'Gives a dead, cancelled or running job fresh attempts, at the back of its queue. Returns'
	' whether it did. Needs admin access.';

-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.retry_dead(queue text)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_retry_dead';
COMMENT ON FUNCTION errand.retry_dead IS
	'Retries every dead job of a queue, and returns how many. Needs admin access.';

-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.purge_queue(queue text, states text[] DEFAULT '{ready}')
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_purge_queue';
COMMENT ON FUNCTION errand.purge_queue IS
	'Removes a queue''s jobs that are in the given states, and returns how many. Needs admin '
	'access.';

-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.drop_queue(queue text, force boolean DEFAULT false)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_drop_queue';
COMMENT ON FUNCTION errand.drop_queue IS
	'Removes a queue''s jobs, keys, crons and settings, and returns whether it existed. '
	'Without force, it refuses a queue that has crons or unfinished jobs. Needs admin access.';

-- Who may use which queues, and the credentials that HTTP and SQS clients show.

CREATE OR REPLACE FUNCTION errand.grant_access(role name, access text, queue text DEFAULT '*')
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_grant_access';
COMMENT ON FUNCTION errand.grant_access IS
	'Gives a role produce, consume, read or admin access to a queue, or to every queue that '
	'matches a prefix ending in *. For the database''s owner.';

CREATE OR REPLACE FUNCTION errand.revoke_access(role name, access text, queue text DEFAULT '*')
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_revoke_access';
COMMENT ON FUNCTION errand.revoke_access IS
	'Takes back what grant_access gave with the same arguments. For the database''s owner.';

CREATE OR REPLACE VIEW errand.grants WITH (security_barrier) AS
SELECT r.rolname AS role, g.access,
	g.queue || CASE WHEN g.is_prefix THEN '*' ELSE '' END AS queue
FROM errand._grant g JOIN pg_catalog.pg_roles r ON r.oid = g.role
WHERE pg_has_role('pg_database_owner', 'USAGE') OR pg_has_role(r.oid, 'USAGE');
COMMENT ON VIEW errand.grants IS
	'The access that has been granted. The database''s owner sees all of it, and other roles '
	'their own.';
COMMENT ON COLUMN errand.grants.role IS 'The role that has the access. Its members share it.';
COMMENT ON COLUMN errand.grants.access IS 'produce, consume, read or admin.';
COMMENT ON COLUMN errand.grants.queue IS 'A queue''s name, or a prefix ending in *.';

CREATE OR REPLACE FUNCTION errand.create_token(name text, role name)
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'errand_create_token';
COMMENT ON FUNCTION errand.create_token IS
	'Makes a bearer token with which HTTP clients act as the role, and returns it. It cannot '
	'be shown again. For the database''s owner.';

CREATE OR REPLACE FUNCTION errand.drop_token(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_drop_token';
COMMENT ON FUNCTION errand.drop_token IS
	'Revokes a bearer token, and returns whether it existed. For the database''s owner.';

CREATE OR REPLACE VIEW errand.tokens WITH (security_barrier) AS
SELECT t.name, r.rolname AS role, t.created_at
FROM errand._token t LEFT JOIN pg_catalog.pg_roles r ON r.oid = t.role
WHERE pg_has_role('pg_database_owner', 'USAGE');
COMMENT ON VIEW errand.tokens IS
	'The bearer tokens for HTTP, without their secrets. Only the database''s owner sees any.';
COMMENT ON COLUMN errand.tokens.name IS 'The name that create_token was given.';
COMMENT ON COLUMN errand.tokens.role IS 'The role that it acts as; NULL if that was dropped.';
COMMENT ON COLUMN errand.tokens.created_at IS 'When it was made.';

CREATE OR REPLACE FUNCTION errand.create_sqs_key(
	name text, role name, INOUT access_key_id text DEFAULT NULL, INOUT secret text DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_create_sqs_key';
COMMENT ON FUNCTION errand.create_sqs_key IS
	'Makes an access key with which SQS clients act as the role, and returns its id and '
	'secret. Either is made at random unless it is given. For the database''s owner.';

CREATE OR REPLACE FUNCTION errand.drop_sqs_key(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_drop_sqs_key';
COMMENT ON FUNCTION errand.drop_sqs_key IS
	'Revokes an SQS access key, and returns whether it existed. For the database''s owner.';

CREATE OR REPLACE VIEW errand.sqs_keys AS
SELECT k.name, r.rolname AS role, k.access_key_id, k.created_at
FROM errand._sqs_key k LEFT JOIN pg_catalog.pg_roles r ON r.oid = k.role;
COMMENT ON VIEW errand.sqs_keys IS
	'The access keys for SQS, without their secrets. For the database''s owner.';
COMMENT ON COLUMN errand.sqs_keys.name IS 'The name that create_sqs_key was given.';
COMMENT ON COLUMN errand.sqs_keys.role IS 'The role that it acts as; NULL if that was dropped.';
COMMENT ON COLUMN errand.sqs_keys.access_key_id IS 'The id that clients sign their requests with.';
COMMENT ON COLUMN errand.sqs_keys.created_at IS 'When it was made.';

-- Correcting, moving and removing jobs after an incident.

-- router: errand._shard_of_id(id)
CREATE OR REPLACE FUNCTION errand.update_job(
	id bigint, payload jsonb DEFAULT NULL, metadata jsonb DEFAULT NULL,
	max_attempts integer DEFAULT NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_update_job';
COMMENT ON FUNCTION errand.update_job IS
	'Replaces a job''s payload, metadata or max_attempts; NULL leaves one as it is. Returns '
	'false if the job is running, completed or absent. Needs admin access.';

-- router: errand._shard_to_move(id, queue)
CREATE OR REPLACE FUNCTION errand.move_job(id bigint, queue text DEFAULT NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_move_job';
COMMENT ON FUNCTION errand.move_job IS
	'Gives a job fresh attempts in another queue, by default its source_queue. Returns false '
	'if it is running, completed or absent, or has nowhere to go. Needs admin access, and '
	'produce access to that queue.';

-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.redrive(queue text, max_jobs bigint DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_redrive';
COMMENT ON FUNCTION errand.redrive IS
	'Moves the waiting and dead jobs of a dead-letter queue back to their source_queue, oldest'
	' first, and returns how many. Needs admin access, and produce access to those queues.';

-- router: errand._shard_of_id(id)
CREATE OR REPLACE FUNCTION errand.delete_job(id bigint)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_delete_job';
COMMENT ON FUNCTION errand.delete_job IS
	'Removes a job in any state, and returns whether it existed. Needs admin access.';

-- router: errand._shard_of_id(id)
CREATE OR REPLACE FUNCTION errand.fail_job(
	id bigint, error text DEFAULT NULL, permanent boolean DEFAULT false)
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'errand_fail_job';
COMMENT ON FUNCTION errand.fail_job IS
	'Fails a running job as fail does, without its receipt. Returns its new state, or NULL if'
	' it is not running. Needs admin access.';

-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.fast_forward(queue text, ahead interval DEFAULT '0')
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_fast_forward';
COMMENT ON FUNCTION errand.fast_forward IS
	'For tests: ends the delays and leases of a queue that would end within ahead, in the '
	'caller''s transaction. Returns how many jobs it moved. Needs admin access.';

-- errand.jobs, and what it is made of.

-- Views call functions with the reader's privileges, so each checks access.
CREATE OR REPLACE FUNCTION errand._may_read(queue text) RETURNS boolean
LANGUAGE c STABLE STRICT PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'errand_may_read';

-- A branch for each state, so that a condition on it picks one partial index.
CREATE OR REPLACE VIEW errand._rows AS
	SELECT 'scheduled' AS state_name, * FROM errand._waiting WHERE state = 's'
	UNION ALL SELECT 'blocked', * FROM errand._waiting WHERE state = 'b'
	UNION ALL SELECT 'blocked', * FROM errand._waiting WHERE state = 'w'
	UNION ALL SELECT 'ready', * FROM errand._active WHERE state = 'r'
	UNION ALL SELECT 'ready', * FROM errand._active WHERE state = 't'
	UNION ALL SELECT 'running', * FROM errand._active WHERE state = 'n'
	UNION ALL SELECT 'completed', * FROM errand._finished WHERE state = 'c' AND state <> 'd'
	UNION ALL SELECT 'cancelled', * FROM errand._finished WHERE state = 'x' AND state <> 'd'
	UNION ALL SELECT 'dead', * FROM errand._finished WHERE state = 'd';

-- errand.jobs without its access check.
CREATE OR REPLACE VIEW errand._jobs AS
SELECT j.id, j.queue, j.state_name AS state,
	coalesce(j.payload, (SELECT p.payload FROM errand._payload p WHERE p.id = j.id)) AS payload,
	j.priority,
	coalesce(j.attempt, 0) AS attempt,
	coalesce(j.max_attempts,
		(SELECT q.max_attempts FROM errand._queue q WHERE q.queue = j.queue), 20) AS max_attempts,
	j.run_at,
	coalesce(j.enqueued_at, j.run_at) AS enqueued_at,
	j.started_at, j.finished_at, j.lease_until, j.worker, j.unique_key,
	j.group_key, j.source_queue,
	j.errors -> -1 ->> 'error' AS last_error,
	coalesce(j.errors, '[]') AS errors,
	j.progress, j.result, j.metadata,
	coalesce(j.timeout, (SELECT q.timeout FROM errand._queue q WHERE q.queue = j.queue)) AS timeout,
	j.tenant,
	CASE WHEN j.state = 'b' THEN 'group'
		WHEN j.state = 'w' THEN CASE	-- 8 is AWAITS_JOBS in src/policy/edges.h
			WHEN j.workflow & 8 <> 0 AND j.suspension -> 1 IS NULL THEN 'jobs' ELSE 'signal' END
	END AS blocked_by,
	j.cron, j.topic
FROM errand._rows j;

CREATE OR REPLACE VIEW errand.jobs WITH (security_barrier) AS
SELECT * FROM errand._jobs WHERE errand._may_read(queue);
COMMENT ON VIEW errand.jobs IS
	'Every job of the queues that you may read. It is fast by id, and by queue.';

-- router: same
COMMENT ON COLUMN errand.jobs.id IS 'Identifies the job for its whole life.';
COMMENT ON COLUMN errand.jobs.queue IS 'The queue that it is in.';
COMMENT ON COLUMN errand.jobs.state IS
	'scheduled, blocked, ready, running, completed, dead or cancelled. The last three are '
	'final.';
COMMENT ON COLUMN errand.jobs.payload IS 'What the producer gave it to work on.';
COMMENT ON COLUMN errand.jobs.priority IS 'Lower goes first.';
COMMENT ON COLUMN errand.jobs.attempt IS 'How many attempts it has begun.';
COMMENT ON COLUMN errand.jobs.max_attempts IS
	'How many attempts it may have: its own limit, or else its queue''s. 0 is unlimited.';
COMMENT ON COLUMN errand.jobs.run_at IS 'When it is, or was, due.';
COMMENT ON COLUMN errand.jobs.enqueued_at IS 'When it was added.';
COMMENT ON COLUMN errand.jobs.started_at IS 'When it was last claimed.';
COMMENT ON COLUMN errand.jobs.finished_at IS 'When it became final.';
COMMENT ON COLUMN errand.jobs.lease_until IS 'While it runs, when its lease ends.';
COMMENT ON COLUMN errand.jobs.worker IS 'The name that its last consumer gave.';
COMMENT ON COLUMN errand.jobs.unique_key IS
	'The key that it was enqueued with, to keep out duplicates.';
COMMENT ON COLUMN errand.jobs.group_key IS 'Its group, whose jobs start in order.';
COMMENT ON COLUMN errand.jobs.source_queue IS
	'For a job in a dead-letter queue, or one that was moved, where it came from.';
COMMENT ON COLUMN errand.jobs.last_error IS 'The text of the newest entry in errors.';
COMMENT ON COLUMN errand.jobs.errors IS
	'Its last ten failures, oldest first, as a JSON array of {attempt, at, error, worker}.';
COMMENT ON COLUMN errand.jobs.progress IS 'What extend last stored for it.';
COMMENT ON COLUMN errand.jobs.result IS 'What complete stored for it.';
COMMENT ON COLUMN errand.jobs.metadata IS
	'The object that the producer attached, such as trace context.';
COMMENT ON COLUMN errand.jobs.timeout IS
	'The longest that one attempt may take: its own limit, or else its queue''s. NULL is none.';
COMMENT ON COLUMN errand.jobs.tenant IS 'Whom it is for. A queue''s tenants take turns.';
COMMENT ON COLUMN errand.jobs.blocked_by IS
	'What a blocked job waits for: group, jobs or signal. NULL in any other state.';
COMMENT ON COLUMN errand.jobs.cron IS 'The name of the cron that made it, if one did.';
COMMENT ON COLUMN errand.jobs.topic IS 'The topic that its payload was published to, if any.';

-- errand.queues, and what it is made of.

-- The readable queues with jobs, settings or waiters, found without a scan.
CREATE OR REPLACE FUNCTION errand._queue_names() RETURNS SETOF text
LANGUAGE c STABLE ROWS 20 AS 'MODULE_PATHNAME', 'errand_queue_names';

-- The same, for the view alone.  With this support function the planner turns a
-- condition on the queue's name into the argument, and only those are looked up.
CREATE OR REPLACE FUNCTION errand._listed_queues_support(internal) RETURNS internal
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'errand_listed_queues_support';

CREATE OR REPLACE FUNCTION errand._listed_queues(among text[]) RETURNS SETOF text
LANGUAGE c STABLE ROWS 20 SUPPORT errand._listed_queues_support
AS 'MODULE_PATHNAME', 'errand_listed_queues';

CREATE OR REPLACE FUNCTION errand._waiters(queue text) RETURNS integer
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_waiters';

CREATE OR REPLACE FUNCTION errand._last_claim_at(queue text) RETURNS timestamptz
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_last_claim_at';

CREATE OR REPLACE FUNCTION errand._stall_reason(queue text) RETURNS text
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_stall_reason';

-- A queue's settings, with the defaults filled in.
CREATE OR REPLACE FUNCTION errand._settings(
	queue text, OUT paused boolean, OUT lease interval, OUT max_attempts integer,
	OUT backoff interval, OUT max_backoff interval, OUT keep_completed interval,
	OUT keep_dead interval, OUT max_running integer, OUT rate_limit integer,
	OUT rate_period interval, OUT group_concurrency integer,
	OUT group_batch boolean, OUT dead_letter_queue text, OUT max_age interval,
	OUT timeout interval, OUT expire_in_place boolean,
	OUT tenant_max_running integer, OUT tenant_rate_limit integer)
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_settings';

-- With = the planner would guess that each queue fills much of a table, and
-- scan all of it for each.  BETWEEN keeps it to the indexes.
CREATE OR REPLACE VIEW errand.queues WITH (security_barrier) AS
SELECT q.queue COLLATE "C" AS queue, s.paused,
	(SELECT count(*) FROM errand._waiting j
		WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 's') AS scheduled,
	(SELECT count(*) FROM errand._waiting j
		WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 'b')
	+ (SELECT count(*) FROM errand._waiting j
		WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 'w') AS blocked,
	(SELECT count(*) FROM errand._active j
		WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 'r')
	+ (SELECT count(*) FROM errand._active j
		WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 't') AS ready,
	(SELECT count(*) FROM errand._active j
		WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 'n') AS running,
	(SELECT count(*) FROM errand._finished j
		WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 'd') AS dead,
	(SELECT greatest(statement_timestamp(), min(j.run_at)) - min(j.run_at)
		FROM errand._rows j
		WHERE j.queue BETWEEN q.queue AND q.queue AND j.state_name = 'ready') AS oldest_ready_age,
	errand._waiters(q.queue) AS waiters,
	errand._stall_reason(q.queue) COLLATE "C" AS stall_reason,
	s.lease, s.max_attempts, s.backoff, s.max_backoff, s.keep_completed,
	s.keep_dead, s.max_running, s.rate_limit, s.rate_period,
	s.group_concurrency, s.group_batch, s.dead_letter_queue, s.max_age,
	s.timeout,
	s.tenant_max_running, s.tenant_rate_limit,
	s.expire_in_place,
	errand._last_claim_at(q.queue) AS last_claim_at
FROM errand._listed_queues(NULL) q (queue), errand._settings(q.queue) s;
COMMENT ON VIEW errand.queues IS
	'The queues that you may read, with their counts and settings. Each count that you select'
	' reads the jobs that it counts; errand.metrics does not.';

-- router: same
COMMENT ON COLUMN errand.queues.queue IS
	'Its name. A queue exists while it has a job, a setting or a waiting consumer.';
COMMENT ON COLUMN errand.queues.paused IS
	'Whether pause_queue has stopped it from handing out jobs.';
COMMENT ON COLUMN errand.queues.scheduled IS 'How many jobs wait for their time, or for a retry.';
COMMENT ON COLUMN errand.queues.blocked IS 'How many jobs are blocked.';
COMMENT ON COLUMN errand.queues.ready IS 'How many jobs can be claimed.';
COMMENT ON COLUMN errand.queues.running IS 'How many jobs are leased to consumers.';
COMMENT ON COLUMN errand.queues.dead IS 'How many jobs have failed for good, and are still kept.';
COMMENT ON COLUMN errand.queues.oldest_ready_age IS 'How long the oldest ready job has been due.';
COMMENT ON COLUMN errand.queues.waiters IS 'How many consumers are waiting for a job.';
COMMENT ON COLUMN errand.queues.stall_reason IS
	'Why work that is due is not moving; otherwise NULL.';
COMMENT ON COLUMN errand.queues.lease IS 'How long a claim holds a job, unless it names a length.';
COMMENT ON COLUMN errand.queues.max_attempts IS
	'How many attempts a job has, unless it has its own limit. 0 is unlimited.';
COMMENT ON COLUMN errand.queues.backoff IS
	'The wait after a first failure. It doubles with each further one.';
COMMENT ON COLUMN errand.queues.max_backoff IS 'The longest wait after a failure.';
COMMENT ON COLUMN errand.queues.keep_completed IS 'How long completed and cancelled jobs are kept.';
COMMENT ON COLUMN errand.queues.keep_dead IS 'How long dead jobs are kept.';
COMMENT ON COLUMN errand.queues.max_running IS
	'The most jobs that may run at once. 0 is unlimited.';
COMMENT ON COLUMN errand.queues.rate_limit IS
	'The most jobs handed out in any one rate_period. 0 is unlimited.';
COMMENT ON COLUMN errand.queues.rate_period IS 'The span of time that rate_limit applies to.';
COMMENT ON COLUMN errand.queues.group_concurrency IS
	'The most jobs of one group that may run at once.';
COMMENT ON COLUMN errand.queues.group_batch IS
	'Whether a claim also takes the jobs that follow in a group.';
COMMENT ON COLUMN errand.queues.dead_letter_queue IS
	'Where a job moves instead of dying, if anywhere.';
COMMENT ON COLUMN errand.queues.max_age IS
	'How long after it first fell due an unfinished job dies. NULL is never.';
COMMENT ON COLUMN errand.queues.timeout IS
	'The longest that one attempt may take, unless the job has its own limit. NULL is none.';
COMMENT ON COLUMN errand.queues.expire_in_place IS
	'Whether a job past max_age dies here, even with a dead_letter_queue. The SQS endpoint sets'
	' it, and the reset of configure_queue clears it.';
COMMENT ON COLUMN errand.queues.last_claim_at IS
	'When a consumer last asked it for jobs, even if it got none. NULL if none has since the '
	'server started.';
COMMENT ON COLUMN errand.queues.tenant_max_running IS
	'The most jobs of any one tenant that may run at once. 0 is unlimited.';
COMMENT ON COLUMN errand.queues.tenant_rate_limit IS
	'The most jobs of any one tenant handed out in any one rate_period. 0 is unlimited.';

-- The background workers and the metrics, as views.

CREATE OR REPLACE FUNCTION errand._workers(
	OUT kind text, OUT database name, OUT pid integer, OUT state text, OUT detail text)
RETURNS SETOF record LANGUAGE c ROWS 4 AS 'MODULE_PATHNAME', 'errand_workers';

CREATE OR REPLACE FUNCTION errand._held_up_by(pid integer) RETURNS text
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'errand_held_up_by';

CREATE OR REPLACE VIEW errand.workers AS
SELECT w.kind, w.database, w.pid,
	CASE WHEN held_up_by IS NULL THEN w.state ELSE 'held up' END AS state, w.detail, held_up_by
FROM errand._workers() w, errand._held_up_by(w.pid) held_up_by;
COMMENT ON VIEW errand.workers IS 'errand''s background workers, and what each is doing.';

-- router: same
COMMENT ON COLUMN errand.workers.kind IS 'launcher, scheduler, http or handler.';
COMMENT ON COLUMN errand.workers.database IS 'The database that it serves, if any.';
COMMENT ON COLUMN errand.workers.pid IS 'Its process id; NULL if it has no process.';
COMMENT ON COLUMN errand.workers.state IS 'starting, running, held up, waiting or off.';
COMMENT ON COLUMN errand.workers.detail IS 'More about its state, such as why it waits.';
COMMENT ON COLUMN errand.workers.held_up_by IS
	'The lock that has kept it from its work for a second or more, and who has it; otherwise NULL.';

-- The samples of /metrics, for the queues that the reader may see.
CREATE OR REPLACE FUNCTION errand._metrics(
	OUT name text, OUT queue text, OUT state text, OUT le double precision,
	OUT value double precision)
RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME', 'errand_metrics';

CREATE OR REPLACE VIEW errand.metrics AS SELECT * FROM errand._metrics();
COMMENT ON VIEW errand.metrics IS
	'The samples that /metrics serves, for the queues that you may read. It reads no jobs.';

-- router: same
COMMENT ON COLUMN errand.metrics.name IS 'The metric''s name.';
COMMENT ON COLUMN errand.metrics.queue IS 'The queue that the sample is about, if any.';
COMMENT ON COLUMN errand.metrics.state IS
	'The state of the jobs that it counts, if it counts by state.';
COMMENT ON COLUMN errand.metrics.le IS 'For a histogram''s bucket, its upper bound.';
COMMENT ON COLUMN errand.metrics.value IS 'The sample''s value.';

-- Checking that what is stored is consistent.

-- The part of verify() that the tables alone can answer.
CREATE OR REPLACE VIEW errand._faults (invariant, queue, id) AS
	SELECT 'a job is stored once', min(queue), id
	FROM errand._rows GROUP BY id HAVING count(*) > 1
UNION ALL
	SELECT 'the sequence is past every id and turn', queue, id
	FROM errand._rows, (SELECT last_value - (NOT is_called)::integer AS used, last_value >> 45 AS node
		FROM errand._id) s
	WHERE turn > used OR (id > used AND id >> 45 <= node)	-- a higher node's job has moved here
UNION ALL
	SELECT 'a job has one payload', j.queue, j.id
	FROM errand._rows j LEFT JOIN errand._payload p ON p.id = j.id
	WHERE (j.payload IS NULL) = (p.id IS NULL)
UNION ALL
	SELECT 'a payload has a job', NULL, p.id
	FROM errand._payload p WHERE NOT EXISTS (SELECT FROM errand._rows j WHERE j.id = p.id)
UNION ALL
	SELECT 'a running job has a receipt', queue, id
	FROM errand._active WHERE state = 'n' AND (token IS NULL OR started_at IS NULL)
UNION ALL
	SELECT 'a final job has no receipt', queue, id
	FROM errand._finished WHERE token IS NOT NULL
UNION ALL
	SELECT 'a key has one holder', queue, max(id)
	FROM errand._key GROUP BY queue, unique_key HAVING count(*) > 1
UNION ALL
	SELECT 'a key is held by an unclaimed job', k.queue, k.id
	FROM errand._key k
	WHERE k.held_until IS NULL AND NOT EXISTS (
		SELECT FROM errand._rows j
		WHERE j.id = k.id AND j.queue = k.queue AND j.unique_key = k.unique_key
			AND (j.started_at IS NULL OR j.unique_until_finished) AND j.finished_at IS NULL)
		AND NOT EXISTS (SELECT FROM errand._followup f WHERE f.id = k.id AND f.kind = 'u')
UNION ALL
	SELECT 'a ready or running job of a group holds a slot', j.queue, j.id
	FROM errand._active j
	WHERE j.group_key IS NOT NULL AND NOT EXISTS (SELECT FROM errand._slot s WHERE s.id = j.id)
UNION ALL
	SELECT 'a ready job of a tenant has a turn', j.queue, j.id
	FROM errand._active j
	WHERE j.tenant IS NOT NULL AND j.state <> 'n' AND NOT EXISTS (
		SELECT FROM errand._turn t
		WHERE (t.queue, t.line, t.tenant, t.priority, 't')
			= (j.queue, j.tenant_line, j.tenant, j.priority, j.state))
UNION ALL
	SELECT 'a running job counts for its tenant', queue, id
	FROM errand._active WHERE state = 'n' AND (tenant IS NULL) <> (tenant_hash IS NULL)
UNION ALL
	SELECT 'a slot is held by an admitted job of its group', s.queue, s.id
	FROM errand._slot s
	WHERE NOT EXISTS (
		SELECT FROM errand._rows j
		WHERE j.id = s.id AND j.queue = s.queue AND j.group_key = s.group_key
			AND j.state IN ('s', 'r', 'n', 'w'));

CREATE OR REPLACE FUNCTION errand.verify(OUT invariant text, OUT queue text, OUT id bigint)
RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME', 'errand_verify';
COMMENT ON FUNCTION errand.verify IS
	'Returns a row for each inconsistency in errand''s tables, and none if all is well. It '
	'reads every table in full.';

-- Tenants' limits, and errand.tenants.

-- router: errand._shard_to_write(queue)
CREATE OR REPLACE FUNCTION errand.configure_tenant(
	queue text, tenant text, max_running integer DEFAULT NULL,
	rate_limit integer DEFAULT NULL, paused boolean DEFAULT NULL, reset text[] DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_configure_tenant';
COMMENT ON FUNCTION errand.configure_tenant IS
	'Pauses or resumes one tenant, or gives it limits in place of its queue''s '
	'tenant_max_running and tenant_rate_limit. 0 is unlimited. NULL leaves a setting as it '
	'is, and those named in reset follow the queue again. Needs admin access.';

-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.purge_tenant(queue text, tenant text)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_purge_tenant';
COMMENT ON FUNCTION errand.purge_tenant IS
	'Removes a tenant''s scheduled, blocked and ready jobs, and returns how many. Its running '
	'jobs and its settings stay. Needs admin access.';

-- A branch for each index that holds a tenant's unfinished jobs, and one for its
-- settings.  A condition on the queue reaches all of them.
CREATE OR REPLACE VIEW errand.tenants WITH (security_barrier) AS
SELECT t.queue, t.tenant, t.waiting, t.running,
	statement_timestamp() - t.oldest_due_at AS oldest_due_age,
	coalesce(t.paused, false) AS paused,
	coalesce(t.max_running, q.tenant_max_running, 0) AS max_running,
	coalesce(t.rate_limit, q.tenant_rate_limit, 0) AS rate_limit
FROM (
	SELECT queue, tenant, count(due_at) AS waiting,
		count(*) FILTER (WHERE is_running) AS running, min(due_at) AS oldest_due_at,
		bool_or(paused) AS paused, max(max_running) AS max_running, max(rate_limit) AS rate_limit
	FROM (
		SELECT queue, tenant, NULL::timestamptz AS due_at, false AS is_running,
			paused, max_running, rate_limit
		FROM errand._tenant
		UNION ALL
		SELECT queue, tenant, least(run_at, statement_timestamp()), false, NULL, NULL, NULL
		FROM errand._active WHERE state = 't'
		UNION ALL
		SELECT queue, tenant, NULL, true, NULL, NULL, NULL
		FROM errand._active WHERE tenant_hash IS NOT NULL
		UNION ALL
		SELECT queue, tenant,
			CASE WHEN state = 's' AND run_at <= statement_timestamp() THEN run_at END,
			false, NULL, NULL, NULL
		FROM errand._waiting WHERE tenant IS NOT NULL
	) parts
	GROUP BY queue, tenant
) t LEFT JOIN errand._queue q ON q.queue = t.queue
WHERE errand._may_read(t.queue);
COMMENT ON VIEW errand.tenants IS
	'The tenants that have unfinished jobs or settings, in the queues that you may read. It '
	'reads the jobs that it counts.';
GRANT SELECT ON errand.tenants TO PUBLIC;

-- router: same
COMMENT ON COLUMN errand.tenants.queue IS 'The queue that the tenant belongs to.';
COMMENT ON COLUMN errand.tenants.tenant IS 'Its name, as given to enqueue.';
COMMENT ON COLUMN errand.tenants.waiting IS 'How many of its jobs are due, and not running.';
COMMENT ON COLUMN errand.tenants.running IS 'How many of its jobs are leased to consumers.';
COMMENT ON COLUMN errand.tenants.oldest_due_age IS 'How long its oldest waiting job has been due.';
COMMENT ON COLUMN errand.tenants.paused IS 'Whether configure_tenant has paused it.';
COMMENT ON COLUMN errand.tenants.max_running IS
	'The most of its jobs that may run at once: its own limit, or else its queue''s '
	'tenant_max_running. 0 is unlimited.';
COMMENT ON COLUMN errand.tenants.rate_limit IS
	'The most of its jobs handed out in any one rate_period: its own limit, or else its '
	'queue''s tenant_rate_limit. 0 is unlimited.';

-- Jobs that wait for jobs; steps, signals and suspension.

-- Every job as its dependents see it.  64 is IS_DEAD_LETTER in src/policy/edges.h.
CREATE OR REPLACE VIEW errand._outcomes AS
	SELECT id,
		CASE WHEN workflow & 64 <> 0 THEN source_queue ELSE queue END AS queue,
		CASE WHEN workflow & 64 <> 0 THEN 'dead' ELSE state_name END AS state,
		CASE WHEN workflow & 64 <> 0 THEN NULL ELSE result END AS result,
		errors -> -1 ->> 'error' AS last_error
	FROM errand._rows
UNION ALL
	SELECT id, queue,
		CASE state WHEN 'c' THEN 'completed' WHEN 'd' THEN 'dead' ELSE 'cancelled' END,
		result, last_error
	FROM errand._outcome;

CREATE OR REPLACE VIEW errand.dependencies WITH (security_barrier) AS
SELECT e.id, e.after_id, o.state
FROM (SELECT DISTINCT id, after_id FROM errand._edge) e
JOIN errand._rows j ON j.id = e.id
JOIN errand._outcomes o ON o.id = e.after_id
WHERE errand._may_read(j.queue) AND errand._may_read(o.queue);
GRANT SELECT ON errand.dependencies TO PUBLIC;
COMMENT ON VIEW errand.dependencies IS
	'Which jobs wait, or waited, for which, where you may read the queues of both. It is fast '
	'by id, and by after_id.';
COMMENT ON COLUMN errand.dependencies.id IS 'The dependent: the job that waits.';
COMMENT ON COLUMN errand.dependencies.after_id IS 'The prerequisite: the job that it waits for.';
COMMENT ON COLUMN errand.dependencies.state IS
	'The prerequisite''s state. It is dead if the job went to a dead-letter queue, and '
	'cancelled if it was removed before it ended.';

CREATE OR REPLACE FUNCTION errand.inputs(id bigint)
RETURNS TABLE (id bigint, queue text, state text, result jsonb, last_error text)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'errand_inputs';

-- router: same
COMMENT ON FUNCTION errand.inputs IS
	'Returns a job''s prerequisites and how they have ended, by id. Needs read or consume '
	'access to its queue and to theirs.';

CREATE OR REPLACE FUNCTION errand.steps(id bigint)
RETURNS TABLE (step text, value jsonb, at timestamptz)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'errand_steps';

-- router: same
COMMENT ON FUNCTION errand.steps IS
	'Returns the steps that are stored for a job, in order. Needs read or consume access.';

-- router: errand._shard_of_id(errand._id_in(receipt))
CREATE OR REPLACE FUNCTION errand.checkpoint(receipt text, step text, value jsonb DEFAULT 'null')
RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'errand_checkpoint';
COMMENT ON FUNCTION errand.checkpoint IS
	'Stores the value of a claimed job''s step unless it has one, renews the lease, and returns '
	'what is stored. If the receipt has ended it raises EQ001.';

-- router: errand._shard_to_suspend(errand._id_in(receipt), after)
CREATE OR REPLACE FUNCTION errand.suspend(
	receipt text, step text, after bigint[] DEFAULT NULL, signals text[] DEFAULT NULL,
	timeout interval DEFAULT NULL)
RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'errand_suspend';
COMMENT ON FUNCTION errand.suspend IS
	'Returns the outcome of a claimed job''s step, if it has one. Otherwise it returns NULL, ends '
	'the receipt, and blocks the job until all of after have ended, one of signals is sent, or '
	'the timeout passes. If the receipt has ended it raises EQ001.';

-- router: errand._shard_of_id(id)
CREATE OR REPLACE FUNCTION errand.signal(id bigint, name text, value jsonb DEFAULT 'null')
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_signal';
COMMENT ON FUNCTION errand.signal IS
	'Sends a job a signal, which is kept for suspend to find. Returns false if the job is final '
	'or absent, or has that signal already. Needs produce access.';

-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.signal_by_key(
	queue text, unique_key text, name text, value jsonb DEFAULT 'null')
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_signal_by_key';
COMMENT ON FUNCTION errand.signal_by_key IS
	'Signals the unfinished jobs that were enqueued with this unique key, and returns how many '
	'did not have the signal yet. Needs produce access.';

-- The part of verify() that is about workflows.  The numbers are bits of
-- "workflow", from src/policy/edges.h.  What a follow-up will mend is no fault.
CREATE OR REPLACE VIEW errand._workflow_faults (invariant, queue, id) AS
	SELECT DISTINCT 'an edge, step or signal has a job', NULL COLLATE "C", r.id
	FROM (SELECT id FROM errand._edge UNION ALL SELECT id FROM errand._step) r
	WHERE NOT EXISTS (SELECT FROM errand._rows j WHERE j.id = r.id)
		AND NOT EXISTS (SELECT FROM errand._followup f WHERE f.id = r.id AND f.kind IN ('f', 'r'))
UNION ALL
	SELECT DISTINCT 'a prerequisite has a row or an outcome', NULL, e.after_id
	FROM errand._edge e
	WHERE NOT EXISTS (SELECT FROM errand._outcomes o WHERE o.id = e.after_id)
UNION ALL
	SELECT 'an outcome is kept only for an edge to a removed job', o.queue, o.id
	FROM errand._outcome o
	WHERE EXISTS (SELECT FROM errand._rows j WHERE j.id = o.id)
		OR NOT EXISTS (SELECT FROM errand._edge e WHERE e.after_id = o.id)
		AND NOT EXISTS (SELECT FROM errand._followup f WHERE f.id = o.id AND f.kind = 't')
UNION ALL
	SELECT DISTINCT 'a prerequisite is marked as one', j.queue, j.id
	FROM errand._edge e JOIN errand._rows j ON j.id = e.after_id
	WHERE coalesce(j.workflow, 0) & 1 = 0
		AND NOT EXISTS (SELECT FROM errand._followup f WHERE f.id = e.id AND f.kind = 'm')
UNION ALL
	SELECT 'a job waits only for a job that has not ended', j.queue, j.id
	FROM errand._waiting j
	WHERE j.state = 'w' AND j.workflow & 8 <> 0
		AND (j.suspension IS NOT NULL OR j.wake_at = 'infinity')
		AND NOT EXISTS (SELECT FROM errand._followup f WHERE f.id = j.id AND f.kind = 'r')
		AND NOT EXISTS (
			SELECT FROM errand._edge e JOIN errand._outcomes o ON o.id = e.after_id
			WHERE e.id = j.id AND e.rank = j.awaited_rank
				AND (o.state NOT IN ('completed', 'cancelled', 'dead') OR EXISTS (
					SELECT FROM errand._followup f
					WHERE f.id = o.id AND f.kind = 't' AND j.id BETWEEN f.first AND f.last)))
UNION ALL
	SELECT DISTINCT 'a job waits only for a signal that it does not have', j.queue, j.id
	FROM errand._waiting j JOIN errand._step s ON s.id = j.id AND s.is_signal
	WHERE j.state = 'w' AND (j.suspension - 0) ? s.name AND s.at <= j.wake_at
		AND NOT EXISTS (SELECT FROM errand._followup f WHERE f.id = j.id AND f.kind = 'r');

-- Recurring jobs.

CREATE OR REPLACE FUNCTION errand.set_cron(
	name text, spec text, queue text, payload jsonb DEFAULT '{}',
	timezone text DEFAULT 'UTC', priority bigint DEFAULT 0,
	missed text DEFAULT 'once', overlap boolean DEFAULT true,
	max_attempts integer DEFAULT NULL, timeout interval DEFAULT NULL,
	tenant text DEFAULT NULL)
RETURNS timestamptz LANGUAGE c AS 'MODULE_PATHNAME', 'errand_set_cron';
COMMENT ON FUNCTION errand.set_cron IS
	'Creates or replaces a cron, which enqueues a job at each time that spec names, and '
	'returns the next such time. The columns of errand.crons explain the arguments. Needs '
	'admin access to the queue.';

CREATE OR REPLACE FUNCTION errand.drop_cron(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_drop_cron';
COMMENT ON FUNCTION errand.drop_cron IS
	'Removes a cron, and returns whether it existed. Its jobs stay. Needs admin access to its'
	' queue.';

CREATE OR REPLACE FUNCTION errand.pause_cron(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_pause_cron';
COMMENT ON FUNCTION errand.pause_cron IS
	'Stops a cron from firing. Returns false if there is no such cron. Needs admin access to '
	'its queue.';

CREATE OR REPLACE FUNCTION errand.resume_cron(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_resume_cron';
COMMENT ON FUNCTION errand.resume_cron IS
	'Lets a paused cron fire again. Returns false if there is no such cron. Needs admin '
	'access to its queue.';

CREATE OR REPLACE FUNCTION errand.run_cron(name text)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_run_cron';
COMMENT ON FUNCTION errand.run_cron IS
	'Enqueues a cron''s job now, leaving its schedule alone, and returns the job''s id. Returns'
	' NULL if there is no such cron. Needs admin access to its queue.';

CREATE OR REPLACE FUNCTION errand.cron_times(
	spec text, timezone text DEFAULT 'UTC', after timestamptz DEFAULT now(),
	count integer DEFAULT 5)
RETURNS SETOF timestamptz LANGUAGE c STABLE PARALLEL SAFE ROWS 5
AS 'MODULE_PATHNAME', 'errand_cron_times';
COMMENT ON FUNCTION errand.cron_times IS
	'Returns the next count times that a schedule names after a given time, without storing '
	'anything.';

CREATE OR REPLACE VIEW errand.crons WITH (security_barrier) AS
SELECT name, spec, timezone, queue, payload, next_run_at IS NULL AS paused,
	next_run_at, last_run_at, priority, missed, overlap, max_attempts,
	last_job_id, last_error, timeout, tenant
FROM errand._cron WHERE errand._may_read(queue);
COMMENT ON VIEW errand.crons IS 'The recurring jobs of the queues that you may read.';

-- router: same
COMMENT ON COLUMN errand.crons.name IS 'Identifies the cron.';
COMMENT ON COLUMN errand.crons.spec IS 'Its schedule, such as 0 9 * * MON or @every 5m.';
COMMENT ON COLUMN errand.crons.timezone IS 'The time zone in which spec is read.';
COMMENT ON COLUMN errand.crons.queue IS 'The queue that gets its jobs.';
COMMENT ON COLUMN errand.crons.payload IS 'The payload of its jobs.';
COMMENT ON COLUMN errand.crons.paused IS 'Whether pause_cron has stopped it.';
COMMENT ON COLUMN errand.crons.next_run_at IS 'When it fires next; NULL while it is paused.';
COMMENT ON COLUMN errand.crons.last_run_at IS 'The last scheduled time for which it made a job.';
COMMENT ON COLUMN errand.crons.priority IS 'The priority of its jobs.';
COMMENT ON COLUMN errand.crons.missed IS
	'Which missed times get a job afterwards: once (the latest), all, or skip (none).';
COMMENT ON COLUMN errand.crons.overlap IS 'Whether it fires while its last job is unfinished.';
COMMENT ON COLUMN errand.crons.max_attempts IS
	'How many attempts its jobs have; NULL follows the queue.';
COMMENT ON COLUMN errand.crons.last_job_id IS 'The id of the last job that it made.';
COMMENT ON COLUMN errand.crons.last_error IS 'Why it cannot fire, if it cannot.';
COMMENT ON COLUMN errand.crons.timeout IS
	'The longest that one attempt of its jobs may take; NULL follows the queue.';
COMMENT ON COLUMN errand.crons.tenant IS 'The tenant of its jobs, if they have one.';

-- Jobs that the database runs itself.

-- src/store/handler_row.c reads the first five columns directly.
CREATE TABLE errand._handler (
	queue text COLLATE "C" PRIMARY KEY CHECK (octet_length(queue) BETWEEN 1 AND 128),
	command text NOT NULL,
	role regrole NOT NULL,
	concurrency integer NOT NULL CHECK (concurrency >= 1),
	signature bytea NOT NULL DEFAULT '',	-- see src/handlers/trust.c
	last_error text,
	CHECK (errand._written(NULL))
) USING heap WITH (vacuum_truncate = off);

SELECT pg_catalog.pg_extension_config_dump('errand._handler',
	'WHERE role::oid IN (SELECT oid FROM pg_catalog.pg_roles)');
GRANT SELECT, INSERT ON errand._handler TO pg_database_owner;

CREATE OR REPLACE FUNCTION errand.set_handler(
	queue text, command text, role name DEFAULT NULL, concurrency integer DEFAULT 1)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_set_handler';
COMMENT ON FUNCTION errand.set_handler IS
	'Has the database run one SQL statement for each job of a queue, with the payload as $1, '
	'the receipt as $2 and the id as $3. It runs as the role, by default the current user. '
	'Needs admin access to the queue.';

CREATE OR REPLACE FUNCTION errand.drop_handler(queue text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_drop_handler';
COMMENT ON FUNCTION errand.drop_handler IS
	'Removes a queue''s handler, and returns whether it had one. Commands that are running '
	'finish. Needs admin access to the queue.';

CREATE OR REPLACE FUNCTION errand.cron_sql(
	name text, spec text, command text, timezone text DEFAULT 'UTC')
RETURNS timestamptz LANGUAGE c AS 'MODULE_PATHNAME', 'errand_cron_sql';
COMMENT ON FUNCTION errand.cron_sql IS
	'Runs one SQL statement as the current user at each time that spec names, and returns the '
	'next such time. It is a cron and a handler on the queue cron:NAME, and needs admin access '
	'to that. drop_cron removes both.';

CREATE OR REPLACE FUNCTION errand._handler_running(queue text)
RETURNS integer LANGUAGE c AS 'MODULE_PATHNAME', 'errand_handler_running';

CREATE OR REPLACE FUNCTION errand._handler_refusal(queue text)
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'errand_handler_refusal';

CREATE OR REPLACE VIEW errand.handlers WITH (security_barrier) AS
SELECT h.queue, h.command, r.rolname AS role, h.concurrency,
	errand._handler_running(h.queue) AS running,
	coalesce(errand._handler_refusal(h.queue), h.last_error) AS last_error
FROM errand._handler h LEFT JOIN pg_catalog.pg_roles r ON r.oid = h.role
WHERE errand._may_read(h.queue);
COMMENT ON VIEW errand.handlers IS 'The handlers of the queues that you may read.';
COMMENT ON COLUMN errand.handlers.queue IS 'The queue whose jobs it runs.';
COMMENT ON COLUMN errand.handlers.command IS 'The statement that it runs for each job.';
COMMENT ON COLUMN errand.handlers.role IS 'The role that it runs as; NULL if that was dropped.';
COMMENT ON COLUMN errand.handlers.concurrency IS 'The most jobs that it runs at once.';
COMMENT ON COLUMN errand.handlers.running IS 'How many jobs it is running now.';
COMMENT ON COLUMN errand.handlers.last_error IS
	'Why it cannot run, if it cannot. Otherwise its command''s latest error since it was set.';

GRANT SELECT ON errand.handlers TO PUBLIC;
GRANT EXECUTE ON FUNCTION errand._handler_running, errand._handler_refusal TO PUBLIC;

-- Topics.  src/store/schema.c must agree with this table and its indexes.
CREATE TABLE errand._subscription (
	topic text COLLATE "C" CHECK (octet_length(topic) BETWEEN 1 AND 128),	-- with its *
	queue text COLLATE "C" CHECK (octet_length(queue) BETWEEN 1 AND 128),
	filter jsonpath,
	PRIMARY KEY (topic, queue),
	CHECK (errand._written(NULL))
) USING heap WITH (vacuum_truncate = off);

CREATE INDEX _subscription_queue ON errand._subscription (queue);

SELECT pg_catalog.pg_extension_config_dump('errand._subscription', '');
GRANT SELECT, INSERT ON errand._subscription TO pg_database_owner;

CREATE OR REPLACE FUNCTION errand.subscribe(queue text, topic text, filter jsonpath DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_subscribe';
COMMENT ON FUNCTION errand.subscribe IS
	'Gives a queue a copy of what is published to a topic from now on, or replaces that '
	'subscription''s filter. topic is a name, or a prefix ending in *. Needs admin access to the '
	'queue, and consume access to every topic that the pattern could match.';

CREATE OR REPLACE FUNCTION errand.unsubscribe(queue text, topic text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_unsubscribe';
COMMENT ON FUNCTION errand.unsubscribe IS
	'Removes the queue''s subscription that has exactly this pattern, and returns whether there '
	'was one. Its jobs stay. Needs admin access to the queue.';

-- After the first, the arguments are those of enqueue.
CREATE OR REPLACE FUNCTION errand.publish(
	topic text, payload jsonb DEFAULT '{}', priority bigint DEFAULT 0,
	delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS TABLE (queue text, id bigint) LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'errand_publish';
COMMENT ON FUNCTION errand.publish IS
	'Adds a job to each queue that has a matching subscription, all or none, and returns the '
	'queues and ids. The other arguments are those of enqueue. Needs produce access to the topic.';

CREATE OR REPLACE VIEW errand.subscriptions WITH (security_barrier) AS
SELECT queue, topic, filter FROM errand._subscription WHERE errand._may_read(queue);
GRANT SELECT ON errand.subscriptions TO PUBLIC;
COMMENT ON VIEW errand.subscriptions IS 'The subscriptions of the queues that you may read.';
COMMENT ON COLUMN errand.subscriptions.queue IS 'The queue that gets the copies.';
COMMENT ON COLUMN errand.subscriptions.topic IS 'A topic''s name, or a prefix ending in *.';
COMMENT ON COLUMN errand.subscriptions.filter IS
	'The JSON path that a payload must satisfy; NULL takes every payload.';

-- What a shard has for the router in sql/router.  A node number is an id's top
-- 8 bits, above 45 that count.

CREATE OR REPLACE FUNCTION errand.node() RETURNS integer
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS 'SELECT node FROM errand._node';
COMMENT ON FUNCTION errand.node IS
	'Returns this database''s node number as a shard, or NULL if it has none.';

CREATE OR REPLACE FUNCTION errand.set_node(node integer, force boolean DEFAULT false) RETURNS void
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
			HINT = format('Keep node %s until those jobs are gone. If the router knows this '
				'database as that node already, pass force => true.', stranded >> 45);
	END IF;
END
$$;
COMMENT ON FUNCTION errand.set_node IS
	'Gives this database its node number as a shard, from 0 to 255. New ids carry the number.'
	' Without force, it refuses while jobs of another number remain. For the database''s '
	'owner.';

-- PL/Proxy can send only SELECT.
CREATE OR REPLACE FUNCTION errand._wait(queues text[], timeout interval, OUT queue text)
LANGUAGE plpgsql AS 'BEGIN CALL errand.wait(queues, timeout, queue); END';

CREATE OR REPLACE FUNCTION errand._wait_for(id bigint, timeout interval, OUT state text, OUT result jsonb)
LANGUAGE plpgsql AS 'BEGIN CALL errand.wait_for(id, timeout, state, result); END';

-- Every queue that has, or is going to get, something here.  For the owner.
CREATE OR REPLACE FUNCTION errand._resident_queues() RETURNS SETOF text
LANGUAGE sql STABLE AS $$
	-- This reads one key of each queue, since a change of layout has little time.
	WITH RECURSIVE keyed (queue) AS (
		SELECT min(queue) FROM errand._key
		UNION ALL SELECT (SELECT k.queue FROM errand._key k WHERE k.queue > keyed.queue ORDER BY 1 LIMIT 1)
		FROM keyed WHERE queue IS NOT NULL
	)
	SELECT queue FROM keyed WHERE queue IS NOT NULL
	UNION SELECT queue FROM errand._cron
	UNION SELECT queue FROM errand._subscription
	UNION SELECT dead_letter_queue FROM errand._queue WHERE dead_letter_queue IS NOT NULL
	UNION SELECT errand._queue_names()
$$;

-- What a shard does only for a router's sake.

-- The latest layout that a router has published: see sql/router/09-versions.sql.
CREATE TABLE errand._router_layout (
	only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
	version bigint NOT NULL,
	shards jsonb NOT NULL,
	CHECK (errand._written(NULL))
) USING heap;

SELECT pg_catalog.pg_extension_config_dump('errand._router_layout', '');
GRANT SELECT, INSERT, UPDATE ON errand._router_layout TO pg_database_owner;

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
	queues text[], later text[], max_jobs integer, lease interval, wait interval, worker text)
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
			AND relation = ANY ('{errand._id, errand._queue, errand._tenant, errand._cron,
				errand._subscription, errand._handler}'::regclass[]));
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

-- A shard's steps in moving a queue.  sql/router/60-move.sql puts them in order.
--
-- The source takes rows out of their tables and packs them in parcels, in one
-- transaction.  The target unpacks them and records their numbers, in one
-- transaction.  Only then does the source delete them.  So a job is in one
-- shard's tables or in a parcel, whatever fails, and any step can be repeated.
--
-- Meanwhile the queue has the setting "moving" on both.  It hands out no job,
-- promotes none, lets no lease lapse, and its groups admit none.
--
-- Jobs go in batches, and those that are running go last.  But a job must never
-- find that its prerequisite is missing, so a queue that has edges goes whole.
--
-- Each step takes and returns JSON.  It locks its departure or arrival first,
-- since a step that a lost router began may still be running.

-- The formats are those of the rows in parcels.
CREATE OR REPLACE FUNCTION errand._move(step text, queue text, input text) RETURNS text
LANGUAGE c SET DateStyle = iso SET IntervalStyle = iso_8601 SET jit = off
AS 'MODULE_PATHNAME', 'errand_move';

CREATE OR REPLACE FUNCTION errand._take_jobs(queue text, max_jobs integer, every_state boolean)
RETURNS TABLE (line text, id bigint) LANGUAGE c AS 'MODULE_PATHNAME', 'errand_take_jobs';

CREATE OR REPLACE FUNCTION errand._take_rest(queue text)
RETURNS TABLE (line text, id bigint) LANGUAGE c AS 'MODULE_PATHNAME', 'errand_take_rest';

CREATE OR REPLACE FUNCTION errand._reserve_stretches(queue text, count integer)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_reserve_stretches';

CREATE OR REPLACE FUNCTION errand._adopt(queue text, lines text[], stretches bigint[],
	first_stretch bigint, prevails boolean)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_adopt';

CREATE OR REPLACE FUNCTION errand._give_way(queue text, id bigint, turn bigint)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_give_way';

CREATE OR REPLACE FUNCTION errand._end_hold(queue text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_end_hold';

-- Those of the jobs that this shard has.  "moving" is the queue, if that is
-- moving.  A running job can be finished here until its departure is closed.
CREATE OR REPLACE FUNCTION errand._find_jobs(ids bigint[])
RETURNS TABLE (id bigint, moving text, may_finish boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
	RETURN QUERY
	WITH stored AS (
		SELECT j.id AS job, CASE WHEN q.moving THEN j.queue END,
			j.state = 'n' AND d.stage IS DISTINCT FROM 'closed'
		FROM (SELECT a.id, a.queue, a.state FROM errand._active a
			UNION ALL SELECT w.id, w.queue, w.state FROM errand._waiting w
			UNION ALL SELECT f.id, f.queue, f.state FROM errand._finished f) j
		LEFT JOIN errand._queue q USING (queue) LEFT JOIN errand._departure d USING (queue)
		WHERE j.id = ANY ($1)
	)
	TABLE stored
	UNION ALL
	SELECT job, d.queue, false
	FROM errand._departure d JOIN errand._parcel p ON p.departure = d.id, unnest(p.ids) job
	WHERE job = ANY ($1) AND (SELECT count(*) FROM stored) < cardinality($1);
END
$$;

-- The range of ids that this shard has of each node.  For the owner.
CREATE OR REPLACE FUNCTION errand._id_ranges()
RETURNS TABLE (node integer, first_id bigint, last_id bigint) LANGUAGE sql STABLE AS $$
	SELECT n, min(low), max(high)
	FROM generate_series(0, 255) n, LATERAL (VALUES (n::bigint << 45, (n + 1)::bigint << 45)) r (lo, hi),
		LATERAL (SELECT min(id), max(id) FROM errand._active WHERE id >= lo AND id < hi
			UNION ALL SELECT min(id), max(id) FROM errand._waiting WHERE id >= lo AND id < hi
			UNION ALL SELECT min(id), max(id) FROM errand._finished WHERE id >= lo AND id < hi) t (low, high)
	GROUP BY n HAVING min(low) IS NOT NULL
$$;

-- A job's queue, or NULL.  As a join, this could be planned to read every job.
CREATE OR REPLACE FUNCTION errand._queue_of(job bigint) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
	RETURN coalesce((SELECT queue FROM errand._waiting WHERE id = job),
		(SELECT queue FROM errand._active WHERE id = job),
		(SELECT queue FROM errand._finished WHERE id = job));
END
$$;

-- What ties the queue to something that would stay on this shard, or NULL.
CREATE OR REPLACE FUNCTION errand._tie_of(queue text) RETURNS text
LANGUAGE sql STABLE AS $$
	SELECT coalesce(
		(SELECT format('its dead letters go to queue "%s"', dead_letter_queue)
			FROM errand._queue WHERE queue = $1 AND dead_letter_queue <> $1),
		(SELECT format('it takes the dead letters of queue "%s"', queue)
			FROM errand._queue WHERE dead_letter_queue = $1 AND queue <> $1 LIMIT 1),
		(SELECT format('it has a subscription to topic "%s"', topic)
			FROM errand._subscription WHERE queue = $1 LIMIT 1),
		(SELECT 'it has a handler' FROM errand._handler WHERE queue = $1),
		(SELECT format('it has dependencies: job %s in queue "%s" is after job %s in queue "%s"',
				id, dependent, after_id, prerequisite)
			FROM errand._edge, errand._queue_of(id) dependent, errand._queue_of(after_id) prerequisite
			WHERE (dependent = $1) <> (prerequisite = $1) LIMIT 1))
$$;

CREATE OR REPLACE FUNCTION errand._has_part_of(queue text) RETURNS boolean
LANGUAGE sql STABLE AS $$
	SELECT EXISTS (SELECT FROM errand._queue WHERE queue = $1 OR dead_letter_queue = $1)
		OR EXISTS (SELECT FROM errand._rows WHERE queue = $1)
		OR EXISTS (SELECT FROM errand._key WHERE queue = $1)
		OR EXISTS (SELECT FROM errand._tenant WHERE queue = $1)
		OR EXISTS (SELECT FROM errand._cron WHERE queue = $1)
		OR EXISTS (SELECT FROM errand._subscription WHERE queue = $1)
		OR EXISTS (SELECT FROM errand._handler WHERE queue = $1)
		OR EXISTS (SELECT FROM errand._sqs_queue WHERE queue = $1)
		OR EXISTS (SELECT FROM errand._departure WHERE queue = $1)
$$;

-- The stretches of the turns that order the queue's jobs.  20 is STRETCH_BITS in
-- src/queue/moves.h.
CREATE OR REPLACE FUNCTION errand._turns_of(queue text, OUT stretches bigint[], OUT oldest timestamptz)
LANGUAGE sql STABLE AS $$
	SELECT coalesce(array_agg(stretch ORDER BY stretch), '{}'), min(since)
	FROM (
		SELECT turn >> 20 AS stretch, min(since) AS since
		FROM (
			SELECT turn, coalesce(enqueued_at, run_at) AS since
			FROM errand._rows WHERE queue = $1 AND state_name IN ('blocked', 'ready', 'running')
			UNION ALL SELECT turn, NULL FROM errand._slot WHERE queue = $1) turns
		GROUP BY 1) stretches
$$;

CREATE OR REPLACE FUNCTION errand._hold_queue(queue text) RETURNS void
LANGUAGE sql AS $$
	INSERT INTO errand._queue (queue, moving) VALUES ($1, true)
	ON CONFLICT (queue) DO UPDATE SET moving = true
$$;

-- What the router must know before it starts.  Of the target it asks which of
-- the input's "crons" are in use for other queues.
CREATE OR REPLACE FUNCTION errand._move_survey(queue text, input jsonb) RETURNS jsonb
LANGUAGE sql AS $$
	SELECT jsonb_build_object(
		'version', (SELECT extversion FROM pg_extension WHERE extname = 'errand'),
		'has_part', has_part,
		'tie', CASE WHEN has_part AND NOT input ? 'crons' THEN errand._tie_of($1) END,
		'bound_for', (SELECT target FROM errand._departure WHERE queue = $1),
		'crons', ARRAY(SELECT name FROM errand._cron WHERE queue = $1),
		'clash', (SELECT min(name) FROM errand._cron WHERE queue <> $1 AND input -> 'crons' ? name))
	FROM errand._has_part_of($1) has_part
$$;

-- On the target: takes back what it had packed for a shard that has been removed.
-- The input lists those that remain.
CREATE OR REPLACE FUNCTION errand._move_recall(name text, input jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	given_up uuid;
	packed text[];
BEGIN
	DELETE FROM errand._departure WHERE queue = name AND NOT input ? target RETURNING id INTO given_up;
	FOR packed IN SELECT lines FROM errand._parcel WHERE departure = given_up ORDER BY number LOOP
		PERFORM errand._adopt(name, packed, '{}', 0, false);
	END LOOP;
	DELETE FROM errand._parcel WHERE departure = given_up;
END
$$;

-- On a source: holds the queue, and returns what the target must expect.  That
-- is nothing if the queue is not here.
CREATE OR REPLACE FUNCTION errand._move_depart(queue text, input jsonb) RETURNS jsonb
LANGUAGE sql AS $$
	SELECT errand._hold_queue($1) WHERE errand._has_part_of($1);
	UPDATE errand._departure SET target = input ->> 'target' WHERE queue = $1;

	-- The sequence's own stretch is for jobs that come while the queue is held.
	INSERT INTO errand._departure (queue, target, stage, stretches, oldest)
	SELECT $1, input ->> 'target',
		CASE WHEN EXISTS (SELECT FROM errand._edge WHERE errand._queue_of(id) = $1)
			THEN 'running' ELSE 'batches' END,
		ARRAY(SELECT unnest(stretches) UNION SELECT last_value >> 20 FROM errand._id ORDER BY 1),
		oldest
	FROM errand._turns_of($1)
	WHERE NOT EXISTS (SELECT FROM errand._departure WHERE queue = $1)
		AND EXISTS (SELECT FROM errand._queue WHERE queue = $1 AND moving);

	SELECT jsonb_build_object('departure', id, 'stretches', stretches, 'oldest', oldest,
		'settings', (SELECT q FROM errand._queue q WHERE queue = $1),
		'sqs', (SELECT s FROM errand._sqs_queue s WHERE queue = $1))
	FROM errand._departure WHERE queue = $1
$$;

-- Takes a source's settings.  Unless they prevail, they only fill in gaps.
CREATE OR REPLACE FUNCTION errand._adopt_settings(plan jsonb, prevails boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	name text := plan -> 'settings' ->> 'queue';
	theirs jsonb := jsonb_strip_nulls(plan -> 'settings');
	ours jsonb;
BEGIN
	DELETE FROM errand._queue q WHERE queue = name RETURNING jsonb_strip_nulls(to_jsonb(q)) INTO ours;
	INSERT INTO errand._queue SELECT * FROM jsonb_populate_record(NULL::errand._queue,
		CASE WHEN prevails THEN ours || theirs ELSE theirs || ours END);

	IF plan -> 'sqs' <> 'null' THEN
		DELETE FROM errand._sqs_queue WHERE queue = name AND prevails;
		INSERT INTO errand._sqs_queue
		SELECT * FROM jsonb_populate_record(NULL::errand._sqs_queue, plan -> 'sqs')
		ON CONFLICT DO NOTHING;
	END IF;
END
$$;

-- On the target: holds the queue, and finds room for the turns of each source.
-- The parts of a split queue go in order of age, so one that is older than the
-- part here takes the turns below that, if there are any.  Returns how far each
-- departure has come.
CREATE OR REPLACE FUNCTION errand._move_expect(name text, plans jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
	own record;
	lowest bigint;
	first bigint;
	source record;
BEGIN
	PERFORM errand._hold_queue(name);
	SELECT * INTO own FROM errand._turns_of(name)
	WHERE EXISTS (SELECT FROM jsonb_to_recordset(plans) AS p (departure uuid)
		WHERE p.departure NOT IN (SELECT departure FROM errand._arrival));
	lowest := least(own.stretches[1],
		(SELECT min(first_stretch) FROM errand._arrival WHERE queue = name));

	FOR source IN
		SELECT plan, p.*, p.oldest < own.oldest AS is_older
		FROM jsonb_array_elements(plans) plan, jsonb_to_record(plan)
			AS p (departure uuid, stretches bigint[], oldest timestamptz, prevails boolean)
		WHERE p.departure NOT IN (SELECT departure FROM errand._arrival)
		ORDER BY CASE WHEN p.oldest < own.oldest THEN p.oldest END DESC NULLS LAST, p.oldest
	LOOP
		IF source.is_older AND lowest >= cardinality(source.stretches) THEN
			lowest := lowest - cardinality(source.stretches);
			first := lowest;
		ELSE
			first := errand._reserve_stretches(name, cardinality(source.stretches));
		END IF;
		INSERT INTO errand._arrival (departure, queue, stretches, first_stretch, prevails, joins)
		VALUES (source.departure, name, source.stretches, first, source.prevails,
			own.stretches <> '{}' OR jsonb_array_length(plans) > 1);
		PERFORM errand._adopt_settings(source.plan, source.prevails);
	END LOOP;

	RETURN (SELECT jsonb_object_agg(departure,
			jsonb_build_object('received', received, 'unpacked', unpacked))
		FROM errand._arrival WHERE queue = name);
END
$$;

-- Takes the edges of jobs that have been taken, and the outcomes that those need.
CREATE OR REPLACE FUNCTION errand._take_edges(ids bigint[]) RETURNS SETOF text
LANGUAGE plpgsql AS $$
DECLARE
	outcomes bigint[] := ARRAY(
		SELECT DISTINCT o.id FROM errand._edge e JOIN errand._outcome o ON o.id = e.after_id
		WHERE e.id = ANY (ids));
	other bigint := (
		SELECT id
		FROM (SELECT after_id FROM errand._edge WHERE id = ANY (ids)
			UNION ALL SELECT id FROM errand._edge WHERE after_id = ANY (ids)) e (id)
		WHERE errand._queue_of(id) IS NOT NULL LIMIT 1);
BEGIN
	IF other IS NOT NULL THEN
		RAISE feature_not_supported USING MESSAGE =
			format('the queue has gained a dependency on job %s since its move began', other),
			HINT = 'Remove that job on the source, and call errand.move_queue() again.';
	END IF;
	RETURN QUERY SELECT '_outcome' || o::text FROM errand._outcome o WHERE id = ANY (outcomes);
	RETURN QUERY
	WITH gone AS (DELETE FROM errand._edge e WHERE id = ANY (ids) RETURNING e::text AS edge)
	SELECT '_edge' || edge FROM gone;
	DELETE FROM errand._outcome o
	WHERE id = ANY (outcomes) AND NOT EXISTS (SELECT FROM errand._edge WHERE after_id = o.id);
END
$$;

-- Takes one kind of row, and packs it in parcels of about 2 MB, numbered on from
-- "packed".  Returns the last number, and the jobs' ids.
CREATE OR REPLACE FUNCTION errand._pack(departure errand._departure, kind text, max_jobs integer,
	edges_of bigint[], INOUT packed bigint, OUT jobs bigint[])
LANGUAGE sql AS $$
	WITH taken (line, id, n) AS (
		SELECT * FROM errand._take_jobs(departure.queue, max_jobs, kind = 'jobs') WITH ORDINALITY
		WHERE kind IN ('jobs', 'idle jobs')
		UNION ALL SELECT * FROM errand._take_rest(departure.queue) WITH ORDINALITY
		WHERE kind = 'rest'
		UNION ALL SELECT line, NULL, n FROM errand._take_edges(edges_of) WITH ORDINALITY e (line, n)
		WHERE kind = 'edges'
	), parcels AS (
		INSERT INTO errand._parcel (departure, number, is_last, ids, lines)
		SELECT departure.id, packed + row_number() OVER (ORDER BY part), false,
			array_agg(id) FILTER (WHERE id IS NOT NULL), array_agg(line ORDER BY n)
		FROM (SELECT *, sum(octet_length(line)) OVER (ORDER BY n) >> 21 AS part FROM taken) parts
		GROUP BY part
		RETURNING ids
	)
	SELECT packed + (SELECT count(*) FROM parcels), ARRAY(SELECT unnest(ids) FROM parcels)
$$;

-- Packs a batch, or all that is left once the departure is closed.
CREATE OR REPLACE FUNCTION errand._pack_next(d errand._departure) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	batch CONSTANT integer := 2000;
	began CONSTANT timestamptz := clock_timestamp();
	last bigint := d.packed;
	jobs bigint[];
BEGIN
	IF d.stage = 'batches' THEN
		SELECT * INTO last, jobs FROM errand._pack(d, 'idle jobs', batch, NULL, last);
		IF EXISTS (SELECT FROM errand._edge WHERE id = ANY (jobs) OR after_id = ANY (jobs)) THEN
			d.stage := 'closed';
		ELSIF cardinality(jobs) < batch THEN
			d.stage := 'running';
		END IF;
	END IF;

	IF d.stage = 'closed' THEN
		-- The crons go first, so that they make no more jobs here.
		last := (errand._pack(d, 'rest', NULL, NULL, last)).packed;

		-- A direct producer must not keep this going.  What it adds later is a stray.
		LOOP
			SELECT * INTO last, jobs FROM errand._pack(d, 'jobs', batch, NULL, last);
			CONTINUE WHEN cardinality(jobs) = batch;
			EXIT WHEN NOT EXISTS (SELECT FROM errand._rows
				WHERE queue = d.queue AND (coalesce(enqueued_at, run_at) <= began OR workflow <> 0));
		END LOOP;
		FOR part IN d.packed + 1 .. last LOOP
			SELECT ids INTO jobs FROM errand._parcel WHERE departure = d.id AND number = part;
			last := (errand._pack(d, 'edges', NULL, jobs, last)).packed;
		END LOOP;
		d.stage := 'packed';
	END IF;

	UPDATE errand._parcel SET is_last = true WHERE departure = d.id AND number = last;
	UPDATE errand._departure SET stage = d.stage, packed = last WHERE id = d.id;
END
$$;

-- On a source: given how far the target has come, returns the next parcel, or
-- NULL if there is none for now.
CREATE OR REPLACE FUNCTION errand._move_send(name text, progress jsonb) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
	received bigint := progress ->> 'received';
	d errand._departure;
BEGIN
	SELECT * INTO STRICT d FROM errand._departure WHERE queue = name FOR UPDATE;
	DELETE FROM errand._parcel
	WHERE departure = d.id AND number <= (progress ->> 'unpacked')::bigint;
	IF received >= d.packed OR NOT EXISTS (SELECT FROM errand._parcel WHERE departure = d.id) THEN
		PERFORM errand._pack_next(d);
	END IF;
	RETURN (SELECT to_json(p) FROM (
		SELECT departure, number, is_last, lines FROM errand._parcel
		WHERE departure = d.id AND number > received ORDER BY number LIMIT 1) p);
END
$$;

-- On the target: takes a parcel.  Those that were packed together are unpacked
-- together.  Returns how far the departure has come.
CREATE OR REPLACE FUNCTION errand._move_receive(name text, input jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
	parcel errand._parcel := jsonb_populate_record(NULL::errand._parcel, input);
	a errand._arrival;
	earlier text[];
BEGIN
	SELECT * INTO STRICT a FROM errand._arrival
	WHERE departure = parcel.departure AND queue = name FOR UPDATE;
	IF parcel.number > a.received AND NOT parcel.is_last THEN
		INSERT INTO errand._parcel SELECT (parcel).*;
	ELSIF parcel.number > a.received THEN
		FOR earlier IN
			SELECT lines FROM errand._parcel WHERE departure = a.departure ORDER BY number
		LOOP
			PERFORM errand._adopt(name, earlier, a.stretches, a.first_stretch, a.prevails);
		END LOOP;
		PERFORM errand._adopt(name, parcel.lines, a.stretches, a.first_stretch, a.prevails);
		DELETE FROM errand._parcel WHERE departure = a.departure;
		a.unpacked := parcel.number;
	END IF;

	UPDATE errand._arrival SET received = greatest(received, parcel.number), unpacked = a.unpacked
	WHERE departure = a.departure RETURNING * INTO a;
	RETURN jsonb_build_object('received', a.received, 'unpacked', a.unpacked);
END
$$;

CREATE OR REPLACE FUNCTION errand._move_count_running(queue text, input jsonb) RETURNS bigint
LANGUAGE sql AS $$
	SELECT count(*) FROM errand._active WHERE queue = $1 AND state = 'n' AND lease_until > now()
$$;

-- On a source: from now on, calls for its running jobs wait too.
CREATE OR REPLACE FUNCTION errand._move_close(queue text, input jsonb) RETURNS void
LANGUAGE sql AS $$
	UPDATE errand._departure SET stage = 'closed' WHERE queue = $1
$$;

-- On a source, once the target has everything: forgets the queue.
CREATE OR REPLACE FUNCTION errand._move_leave(name text, input jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	d errand._departure;
BEGIN
	DELETE FROM errand._departure WHERE queue = name RETURNING * INTO STRICT d;
	IF EXISTS (SELECT FROM errand._parcel WHERE departure = d.id) THEN
		RAISE object_in_use USING MESSAGE = format('queue "%s" still has jobs to send', name),
			HINT = 'Call errand.move_queue() again.';
	END IF;
	DELETE FROM errand._queue WHERE queue = name;
	DELETE FROM errand._sqs_queue WHERE queue = name;
	IF NOT errand._has_part_of(name) THEN
		PERFORM errand.drop_queue(name);	-- for its counters and its rate
	END IF;
	PERFORM errand._end_hold(name);
END
$$;

-- On the target, once every source has left: lets the queue run.
CREATE OR REPLACE FUNCTION errand._move_open(name text, input jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	concurrency integer;
BEGIN
	UPDATE errand._queue SET moving = NULL WHERE queue = name AND moving
	RETURNING coalesce(group_concurrency, 1) INTO concurrency;

	-- Each part of a split queue has given out its own slots.
	IF EXISTS (SELECT FROM errand._arrival WHERE queue = name AND joins) THEN
		PERFORM errand._give_way(name, id, turn)
		FROM (
			SELECT s.id, s.turn, s.group_hash, j.state,
				row_number() OVER (PARTITION BY s.group_hash
					ORDER BY j.state IS NOT DISTINCT FROM 'r', s.turn) AS place
			FROM errand._slot s LEFT JOIN errand._active j USING (id)
			WHERE s.queue = name AND NOT s.follower) s
		WHERE state = 'r' AND (place > concurrency OR EXISTS (
			SELECT FROM errand._waiting b
			WHERE b.queue = name AND b.state = 'b' AND b.group_hash = s.group_hash
				AND b.turn < s.turn));
	END IF;
	DELETE FROM errand._parcel p USING errand._arrival a
	WHERE a.queue = name AND p.departure = a.departure;
	DELETE FROM errand._arrival WHERE queue = name;
	PERFORM errand._end_hold(name);
END
$$;

-- The steps run as the extension's owner, through _move(), which checks its caller.
REVOKE EXECUTE ON FUNCTION errand._take_jobs, errand._take_rest, errand._reserve_stretches,
	errand._adopt, errand._give_way, errand._end_hold, errand._queue_of, errand._tie_of,
	errand._has_part_of, errand._turns_of, errand._hold_queue, errand._move_survey, errand._move_depart,
	errand._adopt_settings, errand._move_expect, errand._take_edges, errand._pack,
	errand._pack_next, errand._move_send, errand._move_receive, errand._move_count_running,
	errand._move_recall, errand._move_close, errand._move_leave, errand._move_open FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand._move, errand._find_jobs TO PUBLIC;

-- Functions as they were before they gained arguments.  Users' views and BEGIN
-- ATOMIC functions stay bound to these through an update, and their dumps then
-- name them, so a fresh install has them too.  They never change.

-- router: errand._shard_to_write(queue, unique_key IS NULL)
CREATE OR REPLACE FUNCTION errand._enqueue_0_1(
	queue text, payload jsonb DEFAULT '{}', priority bigint DEFAULT 0,
	delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_enqueue';
COMMENT ON FUNCTION errand._enqueue_0_1 IS
	'enqueue with the arguments of 0.1, for views and functions that were made then.';

-- router: errand._shard_to_write(queue, unique_key IS NULL)
CREATE OR REPLACE FUNCTION errand._schedule_0_1(
	queue text, payload jsonb, run_at timestamptz, priority bigint DEFAULT 0,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_schedule';
COMMENT ON FUNCTION errand._schedule_0_1 IS
	'schedule with the arguments of 0.1, for views and functions that were made then.';

-- router: errand._shard_to_configure(queue, dead_letter_queue)
CREATE OR REPLACE FUNCTION errand._configure_queue_0_1(
	queue text, lease interval DEFAULT NULL, max_attempts integer DEFAULT NULL,
	backoff interval DEFAULT NULL, max_backoff interval DEFAULT NULL,
	keep_completed interval DEFAULT NULL, keep_dead interval DEFAULT NULL,
	max_running integer DEFAULT NULL, rate_limit integer DEFAULT NULL,
	rate_period interval DEFAULT NULL, group_concurrency integer DEFAULT NULL,
	group_batch boolean DEFAULT NULL, dead_letter_queue text DEFAULT NULL,
	max_age interval DEFAULT NULL, reset text[] DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_configure_queue';
COMMENT ON FUNCTION errand._configure_queue_0_1 IS
	'configure_queue with the arguments of 0.1, for views and functions that were made then.';

CREATE OR REPLACE FUNCTION errand._set_cron_0_1(
	name text, spec text, queue text, payload jsonb DEFAULT '{}',
	timezone text DEFAULT 'UTC', priority bigint DEFAULT 0,
	missed text DEFAULT 'once', overlap boolean DEFAULT true,
	max_attempts integer DEFAULT NULL)
RETURNS timestamptz LANGUAGE c AS 'MODULE_PATHNAME', 'errand_set_cron';
COMMENT ON FUNCTION errand._set_cron_0_1 IS
	'set_cron with the arguments of 0.1, for views and functions that were made then.';

-- An update must not repeat these.  That would undo an administrator's REVOKE,
-- and record the administrator's grants as the extension's own, which pg_dump
-- leaves out.

GRANT SELECT ON errand.jobs, errand.queues, errand.workers, errand.grants, errand.crons,
	errand.tokens, errand.metrics TO PUBLIC;
GRANT SELECT ON errand.sqs_keys TO pg_database_owner;

-- Readers of the views call these, whatever the default privileges are.
GRANT EXECUTE ON FUNCTION errand._listed_queues, errand._last_claim_at, errand._held_up_by
	TO PUBLIC;

REVOKE EXECUTE ON FUNCTION errand._confine_ids, errand.set_node FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand._confine_ids, errand.set_node TO pg_database_owner;

