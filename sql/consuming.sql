-- claim, claim_any, complete, fail, release and extend.
\pset null '-'
SET intervalstyle = 'postgres';
SET application_name = 'tester';

SELECT attname, atttypid::regtype FROM pg_attribute
WHERE attrelid = 'errand.claimed_job'::regclass AND attnum > 0 ORDER BY attnum;

-- A claim creates nothing.
SELECT id FROM errand.claim('absent');
SELECT count(*) FROM errand.queues;

-- Lowest priority first, and within one the order of arrival.
SELECT count(errand.enqueue('order', to_jsonb(n), p))
FROM unnest('{0, 9223372036854775807, -1, 0, -9223372036854775808, 1, -1}'::bigint[])
     WITH ORDINALITY AS t (p, n);
SELECT payload, priority FROM errand.claim('order', 3, '1 hour');
SELECT payload, priority FROM errand.claim('order', 100, '1 hour');
SELECT payload FROM errand.claim('order');

-- Queue names are case-sensitive, and claim_any serves an earlier queue first.
SELECT count(errand.enqueue(q, to_jsonb(n), -n))
FROM unnest('{a, b, A, a, b}'::text[]) WITH ORDINALITY AS t (q, n);
SELECT queue, payload FROM errand.claim_any('{absent, b, b, a}', 3, '1 hour');
SELECT queue, payload FROM errand.claim_any('{b, a}', 3, '1 hour');

-- What a claim returns and records. NULL means the default.
SELECT errand.enqueue('q', '{"n": 1}', 4, max_attempts => 3, metadata => '{"trace": "t1"}') AS id \gset
CREATE TEMP TABLE held AS SELECT * FROM errand.claim('q', NULL, NULL, NULL, NULL);
SELECT id = :id AS same_id, queue, payload, attempt, max_attempts, priority, group_key, metadata, progress
FROM held;
SELECT state, j.attempt, worker, date_trunc('second', j.lease_until - started_at + '0.5 s') AS lease,
       (j.run_at, j.enqueued_at, j.lease_until) = (h.run_at, h.enqueued_at, h.lease_until) AS same_times
FROM errand.jobs j JOIN held h USING (id);
SELECT receipt FROM held \gset

-- extend runs from now, by default for the length claimed with, and keeps progress.
SELECT errand.extend(:'receipt', '2 hours', '{"done": 40}') AS until \gset
SELECT lease_until = :'until' AS recorded, lease_until - now() BETWEEN '110 min' AND '2 hours' AS two_hours, progress
FROM errand.jobs WHERE id = :id;
SELECT errand.extend(:'receipt') BETWEEN now() + '30 s' AND clock_timestamp() + '30 s' AS as_claimed;

-- release gives the attempt back and keeps the job's place; progress stays.
SELECT count(errand.enqueue('q', '"behind"', 4));
SELECT errand.release(:'receipt');
SELECT state, attempt, lease_until FROM errand.jobs WHERE id = :id;
SELECT receipt, payload, attempt, progress FROM errand.claim('q', worker => 'w2') \gset
SELECT :'payload' AS payload, :attempt AS attempt, :'progress' AS progress, worker
FROM errand.jobs WHERE id = :id;

-- A retry goes to the back.
SELECT errand.fail(:'receipt', 'first', retry_in => '0') IN ('ready', 'scheduled') AS retried;
SELECT payload, errand.complete(receipt, '{"sent": true}') FROM errand.claim('q');
SELECT state, result, lease_until, finished_at >= started_at AS finished
FROM errand.jobs WHERE payload = '"behind"';

-- The last attempt's failure is final.
SELECT attempt, errand.fail(receipt, 'second', '1 hour') FROM errand.claim('q', wait => '1 min');
SELECT state, last_error, run_at > now() + '50 min' AS later FROM errand.jobs WHERE id = :id;
SELECT errand.reschedule(:id, '2001-01-01');
SELECT attempt, errand.fail(receipt, 'third', '1 hour') FROM errand.claim('q', wait => '1 min');
SELECT state, attempt, last_error FROM errand.jobs WHERE id = :id;

-- So is a permanent one; a delayed release is neither a failure nor an attempt.
SELECT errand.enqueue('r') AS id \gset
SELECT errand.release(receipt, '1 hour') FROM errand.claim('r');
SELECT state, attempt, last_error FROM errand.jobs WHERE id = :id;
SELECT errand.reschedule(:id, '2001-01-01');
SELECT attempt, errand.fail(receipt, permanent => true) FROM errand.claim('r', wait => '1 min');

-- With no limit on attempts, the last ten errors are kept.
SELECT errand.enqueue('errors', max_attempts => 0) AS id \gset
DO $$
BEGIN
    FOR i IN 1..25 LOOP
        PERFORM errand.fail(receipt, 'error ' || attempt, '0') FROM errand.claim('errors', wait => '1 min');
        COMMIT;
    END LOOP;
END $$;
SELECT attempt, last_error,
       ARRAY(SELECT (regexp_matches(errors::text, 'error (\d+)', 'g'))[1]::int ORDER BY 1) AS kept
FROM errand.jobs WHERE id = :id;

-- complete_many returns the ids; an empty list does nothing.
SELECT count(errand.enqueue('batch')) FROM generate_series(1, 3);
SELECT array_agg(id) AS ids, array_agg(receipt) AS receipts FROM errand.claim('batch', 3) \gset
SELECT array_agg(id) = :'ids' AS all_completed FROM errand.complete_many(:'receipts') AS id;
SELECT * FROM errand.complete_many('{}');
SELECT * FROM errand.complete_many(NULL);

-- Every job claimed is claimed, however few rows the caller reads.
SELECT count(errand.enqueue('partial')) FROM generate_series(1, 3);
SELECT count(*) FROM (SELECT errand.claim('partial', 3, '1 hour') LIMIT 1) AS one;
SELECT running FROM errand.queues WHERE queue = 'partial';

-- wait names a queue with work, and takes nothing.
CALL errand.wait('{absent, A}', '1 min');
CALL errand.wait('{absent, partial}', '0');
BEGIN;
CALL errand.wait('{A}', '1 min');
COMMIT;

SELECT count(*) AS broken FROM errand.verify();
