-- Jobs that wait for jobs; children, steps, signals and suspension.

-- Every job as its dependents see it.  64 is IS_DEAD_LETTER in src/policy/workflows/edges.h.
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

-- The round that this leaves out is CHILD_ROUND.  It has subqueries in place of joins
-- and DISTINCT, so that each edge is a few lookups, and src/planner can open it.
CREATE OR REPLACE VIEW errand.dependencies WITH (security_barrier) AS
SELECT e.id, e.after_id,
	(SELECT o.state FROM errand._outcomes o WHERE o.id = e.after_id LIMIT 1) AS state
FROM errand._edge e
WHERE e.rank >> 40 <> 8388607
	AND NOT EXISTS (SELECT FROM errand._edge earlier
		WHERE (earlier.id, earlier.after_id) = (e.id, e.after_id) AND earlier.rank < e.rank)
	AND errand._may_read((SELECT j.queue FROM errand._rows j WHERE j.id = e.id LIMIT 1))
	AND errand._may_read((SELECT o.queue FROM errand._outcomes o WHERE o.id = e.after_id LIMIT 1));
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
	'Returns a job''s prerequisites and children, and how they have ended, by id. Needs read '
	'or consume access to its queue and to theirs.';

CREATE OR REPLACE FUNCTION errand.steps(id bigint)
RETURNS TABLE (step text, value jsonb, at timestamptz)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'errand_steps';

-- router: same
COMMENT ON FUNCTION errand.steps IS
	'Returns the steps that are stored for a job, in order. Needs read or consume access.';

-- http: POST /v1/receipts/{receipt}/checkpoint REPAIR result value
-- router: errand._shard_of_id(errand._id_in(receipt))
CREATE OR REPLACE FUNCTION errand.checkpoint(receipt text, step text, value jsonb DEFAULT 'null')
RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'errand_checkpoint';
COMMENT ON FUNCTION errand.checkpoint IS
	'Stores the value of a claimed job''s step unless it has one, renews the lease, and returns '
	'what is stored. If the receipt has ended it raises EQ001.';

-- http: POST /v1/receipts/{receipt}/spawn result ids
-- router: errand._shard_with_batch(NULL, errand._id_in(receipt), queue, jobs)
CREATE OR REPLACE FUNCTION errand.spawn(receipt text, step text, jobs jsonb, queue text DEFAULT NULL)
RETURNS bigint[] LANGUAGE c AS 'MODULE_PATHNAME', 'errand_spawn';
COMMENT ON FUNCTION errand.spawn IS
	'Enqueues children of a claimed job unless the step has done so, renews the lease, and returns '
	'their ids. jobs is as for enqueue_many, and queue is by default the parent''s. The children '
	'are cancelled with their parent, and their outcomes are kept as long as it is. Needs consume '
	'access, and produce access to their queues. If the receipt has ended it raises EQ001.';

-- http: POST /v1/receipts/{receipt}/suspend outcome
-- router: errand._shard_to_suspend(errand._id_in(receipt), after)
CREATE OR REPLACE FUNCTION errand.suspend(
	receipt text, step text, after bigint[] DEFAULT NULL, signals text[] DEFAULT NULL,
	timeout interval DEFAULT NULL, until timestamptz DEFAULT NULL)
RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'errand_suspend';
COMMENT ON FUNCTION errand.suspend IS
	'Returns the outcome of a claimed job''s step, if it has one. Otherwise it returns NULL, ends '
	'the receipt, and blocks the job until all of after have ended, one of signals is sent, or '
	'the earlier of timeout and until has passed. If the receipt has ended it raises EQ001.';

-- http: POST /v1/jobs/{id}/signals/{name} result signalled
-- router: errand._shard_of_id(id)
CREATE OR REPLACE FUNCTION errand.signal(id bigint, name text, value jsonb DEFAULT 'null')
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_signal';
COMMENT ON FUNCTION errand.signal IS
	'Sends a job a signal, which is kept for suspend to find. Returns false if the job is final '
	'or absent, or has that signal already. Needs produce access.';

-- http: POST /v1/queues/{queue}/keys/{unique_key}/signals/{name} result signalled
-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.signal_by_key(
	queue text, unique_key text, name text, value jsonb DEFAULT 'null')
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_signal_by_key';
COMMENT ON FUNCTION errand.signal_by_key IS
	'Signals the unfinished jobs that were enqueued with this unique key, and returns how many '
	'did not have the signal yet. Needs produce access.';

-- The part of verify() that is about workflows.  The numbers are bits of
-- "workflow", from src/policy/workflows/edges.h.  What a follow-up will mend is no fault.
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
	SELECT 'a parent is marked as one, and has an edge to its child', c.queue, c.id
	FROM errand._rows c JOIN errand._rows p ON p.id = c.parent
	WHERE coalesce(p.workflow, 0) & 128 = 0
		OR NOT EXISTS (SELECT FROM errand._edge e WHERE (e.id, e.after_id) = (p.id, c.id))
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
