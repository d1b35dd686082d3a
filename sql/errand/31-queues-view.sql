-- errand.queues, and what it is made of.

-- The readable queues that exist, found without a scan.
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
-- http: GET /v1/queues rows queue
-- http: GET /v1/queues/{queue} row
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
	'Its name. A queue exists while it has a job, a setting, a cron, a subscription, a handler or a '
	'waiting consumer.';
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
