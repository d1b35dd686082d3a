-- errand.queues, and what it is made of.

-- The readable queues that exist, found without a scan.
CREATE OR REPLACE FUNCTION errand._queue_names() RETURNS SETOF text
LANGUAGE c STABLE ROWS 20 AS 'MODULE_PATHNAME', 'errand_queue_names';

-- The same, for the view.  src/planner/listings.c gives it the names that a query wants.
CREATE OR REPLACE FUNCTION errand._listed_queues(among text[]) RETURNS SETOF text
LANGUAGE c STABLE ROWS 20 AS 'MODULE_PATHNAME', 'errand_listed_queues';

CREATE OR REPLACE FUNCTION errand._waiters(queue text) RETURNS integer
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_waiters';

CREATE OR REPLACE FUNCTION errand._last_claim_at(queue text) RETURNS timestamptz
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_last_claim_at';

CREATE OR REPLACE FUNCTION errand._stall_reason(queue text) RETURNS text
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_stall_reason';

-- A queue's settings, with the defaults filled in.
CREATE OR REPLACE FUNCTION errand._settings(
	queue text
	-- each column: , OUT $NAME $TYPE
)
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_settings';

-- What shared memory knows, with this transaction's changes; NULL if the jobs must be read.
CREATE OR REPLACE FUNCTION errand._depths(queue text,
	OUT scheduled bigint, OUT blocked bigint, OUT ready bigint, OUT running bigint, OUT dead bigint)
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_depths';

-- Likewise.  It is infinity if no job is ready.
CREATE OR REPLACE FUNCTION errand._oldest_ready_at(queue text) RETURNS timestamptz
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_oldest_ready_at';

-- With = the planner would guess that each queue fills much of a table, and
-- scan all of it for each.  BETWEEN keeps it to the indexes.  OFFSET has a
-- queue's figures worked out once, and not for each row that is joined to it.
-- http: GET /v1/queues rows queue
-- http: GET /v1/queues/{queue} row
CREATE OR REPLACE VIEW errand.queues AS
SELECT q.queue COLLATE "C" AS queue, s.paused, f.scheduled, f.blocked, f.ready, f.running, f.dead,
	f.oldest_ready_age, f.waiters, f.stall_reason,
	-- each column from lease to max_age: s.$NAME,
	s.timeout, s.tenant_max_running, s.tenant_rate_limit, s.expire_in_place, f.last_claim_at
	-- each column from moving: , s.$NAME
FROM errand._listed_queues(NULL) q (queue), errand._settings(q.queue) s, LATERAL (
	SELECT
		coalesce(d.scheduled, (SELECT count(*) FROM errand._waiting j
			WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 's')) AS scheduled,
		coalesce(d.blocked, (SELECT count(*) FROM errand._waiting j
			WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 'b')
		+ (SELECT count(*) FROM errand._waiting j
			WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 'w')) AS blocked,
		coalesce(d.ready, counted.ready) AS ready,
		coalesce(d.running, (SELECT count(*) FROM errand._active j
			WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 'n')) AS running,
		coalesce(d.dead, (SELECT count(*) FROM errand._finished j
			WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 'd')) AS dead,
		(SELECT greatest(statement_timestamp(), due) - due
			FROM nullif(coalesce(counted.due, errand._oldest_ready_at(q.queue)), 'infinity') due
		) AS oldest_ready_age,
		errand._waiters(q.queue) AS waiters,
		errand._stall_reason(q.queue) COLLATE "C" AS stall_reason,
		errand._last_claim_at(q.queue) AS last_claim_at
	FROM errand._depths(q.queue) d LEFT JOIN LATERAL (
		SELECT count(*) AS ready, min(j.run_at) AS due FROM errand._rows j
		WHERE d.ready IS NULL AND j.queue BETWEEN q.queue AND q.queue AND j.state_name = 'ready'
	) counted ON true
	OFFSET 0) f;
COMMENT ON VIEW errand.queues IS
	'The queues that you may read, with their counts and settings. In READ COMMITTED on a primary,'
	' it does not read the jobs to count them.';

-- router: same
COMMENT ON COLUMN errand.queues.queue IS
	'Its name. A queue exists while it has a job, a setting, a cron, a subscription, a handler, a '
	'webhook or a waiting consumer.';
COMMENT ON COLUMN errand.queues.scheduled IS 'How many jobs wait for their time, or for a retry.';
COMMENT ON COLUMN errand.queues.blocked IS 'How many jobs are blocked.';
COMMENT ON COLUMN errand.queues.ready IS 'How many jobs can be claimed.';
COMMENT ON COLUMN errand.queues.running IS 'How many jobs are leased to consumers.';
COMMENT ON COLUMN errand.queues.dead IS 'How many jobs have failed for good, and are still kept.';
COMMENT ON COLUMN errand.queues.oldest_ready_age IS
	'How long the oldest ready job has been due; NULL if none is ready.';
COMMENT ON COLUMN errand.queues.waiters IS 'How many consumers are waiting for a job.';
COMMENT ON COLUMN errand.queues.stall_reason IS
	'Why work that is due is not moving; otherwise NULL.';
COMMENT ON COLUMN errand.queues.last_claim_at IS
	'When a consumer last asked it for jobs, even if it got none. NULL if none has since the '
	'server started.';
-- each column: COMMENT ON COLUMN errand.queues.$NAME IS $COMMENT;
