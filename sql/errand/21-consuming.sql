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
COMMENT ON COLUMN errand.claimed_job.group_key IS 'Its group, or NULL.';
COMMENT ON COLUMN errand.claimed_job.metadata IS
	'The object that the producer attached, such as trace context, or NULL.';
COMMENT ON COLUMN errand.claimed_job.progress IS 'What extend last stored for it.';

CREATE OR REPLACE FUNCTION errand.claim(
	queue text, max_jobs integer DEFAULT 1, lease interval DEFAULT NULL,
	wait interval DEFAULT '0', worker text DEFAULT NULL)
RETURNS SETOF errand.claimed_job LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'errand_claim';

-- router: same
COMMENT ON FUNCTION errand.claim IS
	'Leases up to max_jobs ready jobs of a queue, and returns each with a receipt. If none is '
	'ready, it sleeps for up to wait. max_jobs may be 1 to 10,000, but it takes no more once it '
	'has 64 MB. lease defaults to the queue''s setting, and worker to application_name. Needs '
	'consume access.';

CREATE OR REPLACE FUNCTION errand.claim_any(
	queues text[], max_jobs integer DEFAULT 1, lease interval DEFAULT NULL,
	wait interval DEFAULT '0', worker text DEFAULT NULL)
RETURNS SETOF errand.claimed_job LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'errand_claim_any';

-- router: same
COMMENT ON FUNCTION errand.claim_any IS
	'As claim, from up to 1,000 queues. An earlier queue is served first.';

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

-- http: POST /v1/receipts/{receipt}/complete REPAIR job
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

-- http: POST /v1/receipts/{receipt}/fail REPAIR job
-- router: errand._shard_of_id(errand._id_in(receipt))
CREATE OR REPLACE FUNCTION errand.fail(
	receipt text, error text DEFAULT NULL, retry_in interval DEFAULT NULL,
	permanent boolean DEFAULT false, lost_ok boolean DEFAULT false)
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'errand_fail';
COMMENT ON FUNCTION errand.fail IS
	'Records a failed attempt, and returns the job''s new state. The job is tried again after'
	' retry_in or its queue''s back-off, unless the failure is permanent or no attempt is '
	'left. Its state is ready if it moved to a dead-letter queue. If the receipt has ended it '
	'raises EQ001, or with lost_ok returns NULL.';

-- http: POST /v1/receipts/{receipt}/release job
-- router: errand._shard_of_id(errand._id_in(receipt))
CREATE OR REPLACE FUNCTION errand.release(
	receipt text, delay interval DEFAULT NULL, lost_ok boolean DEFAULT false)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_release';
COMMENT ON FUNCTION errand.release IS
	'Gives a claimed job back without using up an attempt. It is due again at once, or after '
	'delay. If the receipt has ended it raises EQ001, or with lost_ok returns false.';

-- http: POST /v1/receipts/{receipt}/extend REPAIR job
-- router: errand._shard_of_id(errand._id_in(receipt))
CREATE OR REPLACE FUNCTION errand.extend(
	receipt text, lease interval DEFAULT NULL, progress jsonb DEFAULT NULL,
	lost_ok boolean DEFAULT false)
RETURNS timestamptz LANGUAGE c AS 'MODULE_PATHNAME', 'errand_extend';
COMMENT ON FUNCTION errand.extend IS
	'Renews a claimed job''s lease from now, stores its progress, and returns the lease''s '
	'new end. lease defaults to the length that the job was claimed with. If the receipt has '
	'ended it raises EQ001, or with lost_ok returns NULL.';
