-- Adding jobs, and changing those that have not run.  Here and in the parts that
-- follow, a function checks the caller's access itself, so all may execute it.

-- router: errand._shard_to_enqueue(queue, unique_key, after)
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

-- router: errand._shard_to_enqueue(queue, unique_key, after)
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
	'objects, and a queue of its own. A payload of null is the JSON null. Needs produce access.';

-- router: errand._shard_of_id(id)
CREATE OR REPLACE FUNCTION errand.reschedule(
	id bigint, run_at timestamptz DEFAULT NULL, priority bigint DEFAULT NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_reschedule';
COMMENT ON FUNCTION errand.reschedule IS
	'Changes a job''s time or priority; NULL leaves one as it is. For a suspended job, run_at '
	'moves its timeout. Returns false if it has none to move, or if the job is running, final or '
	'absent. Needs produce access.';

-- http: DELETE /v1/jobs/{id} job
-- http: POST /v1/jobs/cancel each produce
-- router: errand._shard_of_id(id)
CREATE OR REPLACE FUNCTION errand.cancel(id bigint)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_cancel';
COMMENT ON FUNCTION errand.cancel IS
	'Cancels a job and its unfinished children; if it is running, its receipt ends. Returns '
	'false if the job is final or absent. Needs produce access.';

-- http: DELETE /v1/queues/{queue}/keys/{unique_key} result cancelled
-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.cancel_by_key(queue text, unique_key text)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_cancel_by_key';
COMMENT ON FUNCTION errand.cancel_by_key IS
	'Cancels the unfinished jobs that have this unique key, and returns how many. Needs '
	'produce access.';
