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

-- Every dumped table checks this.  errand's own writes skip it, so it runs
-- only for a restore, a subscription or a write by hand.
CREATE FUNCTION errand._written(id bigint) RETURNS boolean
	LANGUAGE c AS 'MODULE_PATHNAME', 'errand_written';

CREATE FUNCTION errand._installed() RETURNS void
	LANGUAGE c AS 'MODULE_PATHNAME', 'errand_installed';
SELECT errand._installed();
DROP FUNCTION errand._installed();
-- The library reads and writes these tables directly, and checks their
-- columns against src/store/catalog.c.  docs/architecture.md explains them.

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
	CONSTRAINT sound CHECK (
		id BETWEEN 1 AND 9007199254740991 AND turn BETWEEN 0 AND 9007199254740991
		AND octet_length(queue) BETWEEN 1 AND 128 AND isfinite(run_at)
		AND isfinite(lease_until) AND isfinite(started_at)
		AND isfinite(finished_at) AND isfinite(first_due_at)
		AND attempt >= 0 AND earlier_attempts >= 0 AND lease >= 0
		AND jsonb_typeof(errors) = 'array'),
	CONSTRAINT written CHECK (errand._written(greatest(id, turn)))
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
	PRIMARY KEY (id),
	CONSTRAINT state CHECK (state = 's' OR (state = 'b' AND group_key IS NOT NULL))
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

ALTER TABLE errand._active ADD CONSTRAINT state
	CHECK (state = 'r' OR (state = 'n' AND lease_until IS NOT NULL));

CREATE INDEX _line ON errand._active (queue, priority, turn) WHERE state = 'r';
CREATE INDEX _leases ON errand._active (queue, lease_until) WHERE state = 'n';
CREATE INDEX _active_keys ON errand._active (queue, unique_key) WHERE unique_key IS NOT NULL;
CREATE INDEX _due ON errand._waiting (queue, run_at, id) WHERE state = 's';
CREATE INDEX _blocked ON errand._waiting (queue, group_hash, turn) WHERE state = 'b';
CREATE INDEX _waiting_keys ON errand._waiting (queue, unique_key) WHERE unique_key IS NOT NULL;
CREATE INDEX _done ON errand._finished (queue, finished_at) WHERE state <> 'd';
CREATE INDEX _dead ON errand._finished (queue, finished_at) WHERE state = 'd';

-- Large payloads, so that moving a job does not write them again.
CREATE TABLE errand._payload (
	id bigint PRIMARY KEY CHECK (errand._written(id)),
	payload jsonb NOT NULL
) USING heap WITH (vacuum_truncate = off, toast.vacuum_truncate = off);

-- Which job holds each unique key.
CREATE TABLE errand._key (
	queue text COLLATE "C" CHECK (octet_length(queue) BETWEEN 1 AND 128),
	unique_key text COLLATE "C",
	id bigint NOT NULL CHECK (errand._written(id)),
	held_until timestamptz CHECK (isfinite(held_until)),	-- with unique_for
	PRIMARY KEY (queue, unique_key)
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
	CHECK (errand._written(NULL))
) USING heap;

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
-- Every function checks the caller's access itself, so all may be executed.

CREATE FUNCTION errand.enqueue(
	queue text, payload jsonb DEFAULT '{}', priority bigint DEFAULT 0,
	delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_enqueue';

CREATE FUNCTION errand.schedule(
	queue text, payload jsonb, run_at timestamptz, priority bigint DEFAULT 0,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_schedule';

CREATE FUNCTION errand.enqueue_many(queue text, jobs jsonb)
RETURNS SETOF bigint LANGUAGE c ROWS 100 AS 'MODULE_PATHNAME', 'errand_enqueue_many';

CREATE FUNCTION errand.reschedule(
	id bigint, run_at timestamptz DEFAULT NULL, priority bigint DEFAULT NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_reschedule';

CREATE FUNCTION errand.cancel(id bigint)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_cancel';

CREATE FUNCTION errand.cancel_by_key(queue text, unique_key text)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_cancel_by_key';

CREATE TYPE errand.claimed_job AS (
	id bigint, receipt text, queue text, payload jsonb, attempt integer,
	max_attempts integer, priority bigint, run_at timestamptz,
	enqueued_at timestamptz, lease_until timestamptz, group_key text,
	metadata jsonb, progress jsonb
);

CREATE FUNCTION errand.claim(
	queue text, max_jobs integer DEFAULT 1, lease interval DEFAULT NULL,
	wait interval DEFAULT '0', worker text DEFAULT NULL)
RETURNS SETOF errand.claimed_job LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'errand_claim';

CREATE FUNCTION errand.claim_any(
	queues text[], max_jobs integer DEFAULT 1, lease interval DEFAULT NULL,
	wait interval DEFAULT '0', worker text DEFAULT NULL)
RETURNS SETOF errand.claimed_job LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'errand_claim_any';

CREATE PROCEDURE errand.wait(queues text[], timeout interval, INOUT queue text DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_wait';

CREATE FUNCTION errand.complete(
	receipt text, result jsonb DEFAULT NULL, lost_ok boolean DEFAULT false)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_complete';

CREATE FUNCTION errand.complete_many(receipts text[], lost_ok boolean DEFAULT false)
RETURNS SETOF bigint LANGUAGE c ROWS 100 AS 'MODULE_PATHNAME', 'errand_complete_many';

CREATE FUNCTION errand.fail(
	receipt text, error text DEFAULT NULL, retry_in interval DEFAULT NULL,
	permanent boolean DEFAULT false, lost_ok boolean DEFAULT false)
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'errand_fail';

CREATE FUNCTION errand.release(
	receipt text, delay interval DEFAULT NULL, lost_ok boolean DEFAULT false)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_release';

CREATE FUNCTION errand.extend(
	receipt text, lease interval DEFAULT NULL, progress jsonb DEFAULT NULL,
	lost_ok boolean DEFAULT false)
RETURNS timestamptz LANGUAGE c AS 'MODULE_PATHNAME', 'errand_extend';

CREATE FUNCTION errand.configure_queue(
	queue text, lease interval DEFAULT NULL, max_attempts integer DEFAULT NULL,
	backoff interval DEFAULT NULL, max_backoff interval DEFAULT NULL,
	keep_completed interval DEFAULT NULL, keep_dead interval DEFAULT NULL,
	max_running integer DEFAULT NULL, rate_limit integer DEFAULT NULL,
	rate_period interval DEFAULT NULL, group_concurrency integer DEFAULT NULL,
	group_batch boolean DEFAULT NULL, dead_letter_queue text DEFAULT NULL,
	max_age interval DEFAULT NULL, reset text[] DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_configure_queue';

CREATE FUNCTION errand.pause_queue(queue text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_pause_queue';

CREATE FUNCTION errand.resume_queue(queue text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_resume_queue';

CREATE FUNCTION errand.retry(id bigint)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_retry';

CREATE FUNCTION errand.retry_dead(queue text)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_retry_dead';

CREATE FUNCTION errand.purge_queue(queue text, states text[] DEFAULT '{ready}')
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_purge_queue';

CREATE FUNCTION errand.drop_queue(queue text, force boolean DEFAULT false)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_drop_queue';

CREATE FUNCTION errand.grant_access(role name, access text, queue text DEFAULT '*')
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_grant_access';

CREATE FUNCTION errand.revoke_access(role name, access text, queue text DEFAULT '*')
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_revoke_access';

CREATE FUNCTION errand.verify(OUT invariant text, OUT queue text, OUT id bigint)
RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME', 'errand_verify';
-- Views call these with the reader's privileges, so each checks access.

CREATE FUNCTION errand._may_read(queue text) RETURNS boolean
LANGUAGE c STABLE STRICT PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'errand_may_read';

-- The readable queues with jobs, settings or waiters, found without a scan.
CREATE FUNCTION errand._queue_names() RETURNS SETOF text
LANGUAGE c STABLE ROWS 20 AS 'MODULE_PATHNAME', 'errand_queue_names';

CREATE FUNCTION errand._waiters(queue text) RETURNS integer
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_waiters';

CREATE FUNCTION errand._stall_reason(queue text) RETURNS text
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_stall_reason';

-- A queue's settings, with the defaults filled in.
CREATE FUNCTION errand._settings(
	queue text, OUT paused boolean, OUT lease interval, OUT max_attempts integer,
	OUT backoff interval, OUT max_backoff interval, OUT keep_completed interval,
	OUT keep_dead interval, OUT max_running integer, OUT rate_limit integer,
	OUT rate_period interval, OUT group_concurrency integer,
	OUT group_batch boolean, OUT dead_letter_queue text, OUT max_age interval)
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_settings';

CREATE FUNCTION errand._workers(
	OUT kind text, OUT database name, OUT pid integer, OUT state text, OUT detail text)
RETURNS SETOF record LANGUAGE c ROWS 4 AS 'MODULE_PATHNAME', 'errand_workers';

-- A branch for each state, so that a condition on it picks one partial index.
CREATE VIEW errand._rows AS
	SELECT 'scheduled' AS state_name, * FROM errand._waiting WHERE state = 's'
	UNION ALL SELECT 'blocked', * FROM errand._waiting WHERE state = 'b'
	UNION ALL SELECT 'ready', * FROM errand._active WHERE state = 'r'
	UNION ALL SELECT 'running', * FROM errand._active WHERE state = 'n'
	UNION ALL SELECT 'completed', * FROM errand._finished WHERE state = 'c' AND state <> 'd'
	UNION ALL SELECT 'cancelled', * FROM errand._finished WHERE state = 'x' AND state <> 'd'
	UNION ALL SELECT 'dead', * FROM errand._finished WHERE state = 'd';

-- errand.jobs without its access check.
CREATE VIEW errand._jobs AS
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
	j.progress, j.result, j.metadata
FROM errand._rows j;

CREATE VIEW errand.jobs WITH (security_barrier) AS
SELECT * FROM errand._jobs WHERE errand._may_read(queue);

-- With = the planner would guess that each queue fills much of a table, and
-- scan all of it for each.  BETWEEN keeps it to the indexes.
CREATE VIEW errand.queues WITH (security_barrier) AS
SELECT q.queue, s.paused,
	(SELECT count(*) FROM errand._waiting j
		WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 's') AS scheduled,
	(SELECT count(*) FROM errand._waiting j
		WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 'b') AS blocked,
	(SELECT count(*) FROM errand._active j
		WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 'r') AS ready,
	(SELECT count(*) FROM errand._active j
		WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 'n') AS running,
	(SELECT count(*) FROM errand._finished j
		WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 'd') AS dead,
	(SELECT greatest(statement_timestamp(), min(j.run_at)) - min(j.run_at)
		FROM errand._active j
		WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 'r') AS oldest_ready_age,
	errand._waiters(q.queue) AS waiters,
	errand._stall_reason(q.queue) AS stall_reason,
	s.lease, s.max_attempts, s.backoff, s.max_backoff, s.keep_completed,
	s.keep_dead, s.max_running, s.rate_limit, s.rate_period,
	s.group_concurrency, s.group_batch, s.dead_letter_queue, s.max_age
FROM (SELECT name COLLATE "C" AS queue FROM errand._queue_names() name) q,
	errand._settings(q.queue) s;

CREATE VIEW errand.workers AS SELECT * FROM errand._workers();

CREATE VIEW errand.grants WITH (security_barrier) AS
SELECT r.rolname AS role, g.access,
	g.queue || CASE WHEN g.is_prefix THEN '*' ELSE '' END AS queue
FROM errand._grant g JOIN pg_catalog.pg_roles r ON r.oid = g.role
WHERE pg_has_role('pg_database_owner', 'USAGE') OR pg_has_role(r.oid, 'USAGE');

GRANT SELECT ON errand.jobs, errand.queues, errand.workers, errand.grants TO PUBLIC;

-- The part of verify() that the tables alone can answer.
CREATE VIEW errand._faults (invariant, queue, id) AS
	SELECT 'a job is stored once', min(queue), id
	FROM errand._rows GROUP BY id HAVING count(*) > 1
UNION ALL
	SELECT 'the sequence is past every id and turn', queue, id
	FROM errand._rows
	WHERE greatest(id, turn) > (SELECT last_value - (NOT is_called)::integer FROM errand._id)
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
	SELECT 'a key is held by an unclaimed job', k.queue, k.id
	FROM errand._key k
	WHERE k.held_until IS NULL AND NOT EXISTS (
		SELECT FROM errand._rows j
		WHERE j.id = k.id AND j.queue = k.queue AND j.unique_key = k.unique_key
			AND j.started_at IS NULL AND j.finished_at IS NULL)
UNION ALL
	SELECT 'a ready or running job of a group holds a slot', j.queue, j.id
	FROM errand._active j
	WHERE j.group_key IS NOT NULL AND NOT EXISTS (SELECT FROM errand._slot s WHERE s.id = j.id)
UNION ALL
	SELECT 'a slot is held by an admitted job of its group', s.queue, s.id
	FROM errand._slot s
	WHERE NOT EXISTS (
		SELECT FROM errand._rows j
		WHERE j.id = s.id AND j.queue = s.queue AND j.group_key = s.group_key
			AND j.state IN ('s', 'r', 'n'));
-- Recurring jobs.  src/store/cron_row.c reads and writes this table with SQL.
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
	CHECK (errand._written(last_job_id))
) USING heap WITH (vacuum_truncate = off);

CREATE INDEX _cron_due ON errand._cron ((greatest(next_run_at, retry_at)))
	WHERE next_run_at IS NOT NULL;

SELECT pg_catalog.pg_extension_config_dump('errand._cron', '');
GRANT SELECT, INSERT ON errand._cron TO pg_database_owner;

CREATE FUNCTION errand.set_cron(
	name text, spec text, queue text, payload jsonb DEFAULT '{}',
	timezone text DEFAULT 'UTC', priority bigint DEFAULT 0,
	missed text DEFAULT 'once', overlap boolean DEFAULT true,
	max_attempts integer DEFAULT NULL)
RETURNS timestamptz LANGUAGE c AS 'MODULE_PATHNAME', 'errand_set_cron';

CREATE FUNCTION errand.drop_cron(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_drop_cron';

CREATE FUNCTION errand.pause_cron(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_pause_cron';

CREATE FUNCTION errand.resume_cron(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_resume_cron';

CREATE FUNCTION errand.cron_times(
	spec text, timezone text DEFAULT 'UTC', after timestamptz DEFAULT now(),
	count integer DEFAULT 5)
RETURNS SETOF timestamptz LANGUAGE c STABLE PARALLEL SAFE ROWS 5
AS 'MODULE_PATHNAME', 'errand_cron_times';

CREATE VIEW errand.crons WITH (security_barrier) AS
SELECT name, spec, timezone, queue, payload, next_run_at IS NULL AS paused,
	next_run_at, last_run_at, priority, missed, overlap, max_attempts,
	last_job_id, last_error
FROM errand._cron WHERE errand._may_read(queue);

GRANT SELECT ON errand.crons TO PUBLIC;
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

CREATE FUNCTION errand.create_token(name text, role name)
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'errand_create_token';

CREATE FUNCTION errand.drop_token(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_drop_token';

CREATE VIEW errand.tokens WITH (security_barrier) AS
SELECT t.name, r.rolname AS role, t.created_at
FROM errand._token t LEFT JOIN pg_catalog.pg_roles r ON r.oid = t.role
WHERE pg_has_role('pg_database_owner', 'USAGE');

GRANT SELECT ON errand.tokens TO PUBLIC;
-- The samples of /metrics, for the queues that the reader may see.
CREATE FUNCTION errand._metrics(
	OUT name text, OUT queue text, OUT state text, OUT le double precision,
	OUT value double precision)
RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME', 'errand_metrics';

CREATE VIEW errand.metrics AS SELECT * FROM errand._metrics();

GRANT SELECT ON errand.metrics TO PUBLIC;

-- After jobs are removed by hand, the depths are counted again.
CREATE FUNCTION errand._jobs_removed() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_jobs_removed';

REVOKE EXECUTE ON FUNCTION errand._jobs_removed() FROM PUBLIC;

CREATE TRIGGER removed AFTER DELETE OR TRUNCATE ON errand._active
	EXECUTE FUNCTION errand._jobs_removed();
CREATE TRIGGER removed AFTER DELETE OR TRUNCATE ON errand._waiting
	EXECUTE FUNCTION errand._jobs_removed();
CREATE TRIGGER removed AFTER DELETE OR TRUNCATE ON errand._finished
	EXECUTE FUNCTION errand._jobs_removed();
-- The Amazon SQS endpoint.  src/sqs/tables.c reads the leading columns of the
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

CREATE VIEW errand.sqs_keys AS
SELECT k.name, r.rolname AS role, k.access_key_id, k.created_at
FROM errand._sqs_key k LEFT JOIN pg_catalog.pg_roles r ON r.oid = k.role;

GRANT SELECT, INSERT ON errand._sqs_key, errand._sqs_queue, errand._sqs_attempt,
	errand._sqs_move TO pg_database_owner;
GRANT SELECT ON errand.sqs_keys TO pg_database_owner;

CREATE FUNCTION errand.create_sqs_key(
	name text, role name, INOUT access_key_id text DEFAULT NULL, INOUT secret text DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_create_sqs_key';

CREATE FUNCTION errand.drop_sqs_key(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_drop_sqs_key';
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
