-- enqueue, schedule, enqueue_many, reschedule and cancel.
-- Ids have gaps, so jobs are told apart by their payloads.
\pset null '-'
SET timezone = 'UTC';
SET datestyle = 'ISO';

-- The defaults. NULL for an optional argument means its default.
SELECT errand.enqueue('defaults') AS first \gset
SELECT errand.enqueue('defaults', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL) AS second \gset
SELECT 0 < :first AND :first < :second AND :second < 2 ^ 53 AS ids_rise;
SELECT state, payload, priority, attempt, max_attempts, started_at, finished_at,
       lease_until, worker, unique_key, group_key, metadata
FROM errand.jobs WHERE queue = 'defaults';

-- A past time means now.
SELECT count(errand.enqueue('times', '"past"', run_at => '2001-01-01'));
SELECT count(errand.enqueue('times', '"no delay"', delay => '0'));
SELECT count(errand.enqueue('times', '"delayed"', delay => '1 hour'));
SELECT count(errand.schedule('times', '"far"', '2931-05-01 09:00 Europe/Paris', 7, max_attempts => 2));
SELECT payload, state, priority, max_attempts FROM errand.jobs WHERE queue = 'times' ORDER BY id;
SELECT run_at FROM errand.jobs WHERE payload = '"far"';
SELECT payload FROM errand.claim('times', 10, '1 hour');

-- A delay runs from the call, not from the start of the transaction,
-- and is added as timestamptz + interval adds it.
BEGIN;
SELECT pg_sleep(0.05);
SELECT clock_timestamp() AS before \gset
SELECT errand.enqueue('calendar', delay => '1 month 1 day') AS id \gset
SELECT run_at BETWEEN :'before'::timestamptz + '1 month 1 day'
                  AND clock_timestamp() + '1 month 1 day' AS from_the_call
FROM errand.jobs WHERE id = :id;
COMMIT;

-- enqueue_many returns its ids in order.
CREATE TEMP TABLE batch AS
SELECT * FROM errand.enqueue_many('many', '[
  {"payload": "a", "priority": 5},
  {"payload": "b", "delay": "1 hour", "max_attempts": 3},
  {"payload": "c", "delay": 3600.5, "metadata": {"trace": "t1"}},
  {"payload": "d", "run_at": "2931-01-01T00:00:00Z"},
  {"priority": null, "delay": null},
  {}]') WITH ORDINALITY AS b (id, n);
SELECT n, payload, state, priority, max_attempts, metadata
FROM batch JOIN errand.jobs USING (id) ORDER BY n;
SELECT * FROM errand.enqueue_many('nothing', '[]');
SELECT * FROM errand.enqueue_many('nothing', NULL);

-- reschedule changes only what it is given.
SELECT errand.enqueue('moves', '"moved"', 3) AS id \gset
SELECT errand.reschedule(:id, '2931-01-01');
SELECT state, priority, run_at FROM errand.jobs WHERE id = :id;
SELECT errand.reschedule(:id, priority => -3);
SELECT errand.reschedule(:id);
SELECT state, priority, run_at FROM errand.jobs WHERE id = :id;
SELECT errand.reschedule(:id, '2001-01-01');
SELECT receipt FROM errand.claim('moves', lease => '1 hour', wait => '1 min') \gset
SELECT errand.reschedule(:id, priority => 0) AS while_running;
SELECT errand.complete(:'receipt');
SELECT errand.reschedule(:id, priority => 0) AS when_final, errand.reschedule(-1) AS when_absent;

-- cancel takes a job in any unfinished state.
SELECT count(errand.enqueue('cancels', '"running"'));
SELECT payload FROM errand.claim('cancels', lease => '1 hour');
SELECT count(errand.enqueue('cancels', '"ready"'));
SELECT count(errand.enqueue('cancels', '"scheduled"', delay => '1 hour'));
SELECT payload, errand.cancel(id) FROM errand.jobs WHERE queue = 'cancels' ORDER BY id;
SELECT payload, state, finished_at IS NOT NULL AS finished, errand.cancel(id) AS again
FROM errand.jobs WHERE queue = 'cancels' ORDER BY id;
SELECT errand.cancel(:id) AS when_completed, errand.cancel(-1) AS when_absent;
SELECT payload FROM errand.claim('cancels');

SELECT count(*) AS broken FROM errand.verify();
