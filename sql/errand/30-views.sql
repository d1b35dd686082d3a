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
