-- Configuring queues, and acting on their jobs as an operator.

-- http: PATCH /v1/queues/{queue} changed queues
-- router: errand._shard_to_configure(queue, dead_letter_queue)
CREATE OR REPLACE FUNCTION errand.configure_queue(
	queue text,
	-- each argument to max_age: $NAME $TYPE DEFAULT NULL,
	reset text[] DEFAULT NULL
	-- each argument from timeout: , $NAME $TYPE DEFAULT NULL
)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_configure_queue';
COMMENT ON FUNCTION errand.configure_queue IS
	'Changes a queue''s settings, which the columns of errand.queues explain. NULL leaves one'
	' as it is, and those named in reset return to their defaults; * there is all the'
	' others, but not a pause. Needs admin access.';

-- http: POST /v1/queues/{queue}/pause pause
-- router: errand._shard_to_write(queue)
CREATE OR REPLACE FUNCTION errand.pause_queue(queue text, until timestamptz DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_pause_queue';
COMMENT ON FUNCTION errand.pause_queue IS
	'Stops a queue from handing out jobs, until it is resumed or until the given time. It still'
	' accepts them. It never shortens a pause. Needs admin access.';

-- http: POST /v1/queues/{queue}/resume constant {"paused": false}
-- router: errand._shard_to_write(queue)
CREATE OR REPLACE FUNCTION errand.resume_queue(queue text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_resume_queue';
COMMENT ON FUNCTION errand.resume_queue IS
	'Lets a paused queue hand out jobs again. Needs admin access.';

-- http: POST /v1/jobs/{id}/retry job
-- http: POST /v1/jobs/retry each admin
-- router: errand._shard_of_id(id)
CREATE OR REPLACE FUNCTION errand.retry(id bigint)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_retry';
COMMENT ON FUNCTION errand.retry IS
	'Gives a dead, cancelled or running job fresh attempts, at the back of its queue. Returns'
	' whether it did. Needs admin access.';

-- http: POST /v1/queues/{queue}/retry-dead sweep retried
-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.retry_dead(queue text)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_retry_dead';
COMMENT ON FUNCTION errand.retry_dead IS
	'Retries every dead job of a queue, and returns how many. Needs admin access.';

-- http: POST /v1/queues/{queue}/purge result purged
-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.purge_queue(queue text, states text[] DEFAULT '{ready}')
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_purge_queue';
COMMENT ON FUNCTION errand.purge_queue IS
	'Removes a queue''s jobs that are in the given states, and returns how many. Needs admin '
	'access.';

-- http: DELETE /v1/queues/{queue} constant {"dropped": true}
-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.drop_queue(queue text, force boolean DEFAULT false)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_drop_queue';
COMMENT ON FUNCTION errand.drop_queue IS
	'Removes all that a queue has except its grants and its audit, and returns whether it '
	'existed. Without force, it refuses a queue that has unfinished jobs, a cron, a subscription, '
	'a handler or a webhook. Needs admin access.';
