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
