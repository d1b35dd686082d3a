-- The columns that the views promise. They may have more.
CREATE FUNCTION types(view regclass, columns text[]) RETURNS TABLE (name text, type regtype)
LANGUAGE sql AS $$
    SELECT c, atttypid FROM unnest(columns) WITH ORDINALITY AS wanted (c, n)
    LEFT JOIN pg_attribute ON attrelid = view AND attname = c ORDER BY n
$$;
SELECT * FROM types('errand.jobs', '{id, queue, state, payload, priority, attempt, max_attempts,
    run_at, enqueued_at, started_at, finished_at, lease_until, worker, unique_key, group_key,
    source_queue, last_error, errors, progress, result, metadata}');
SELECT * FROM types('errand.queues', '{queue, paused, scheduled, blocked, ready, running, dead,
    oldest_ready_age, waiters, stall_reason}');
SELECT * FROM types('errand.workers', '{kind, database, pid, state, detail}');

-- A job is found by id without reading the others.
SELECT count(errand.enqueue('q')) FROM generate_series(1, 9000);
SELECT count(errand.complete(receipt)) FROM errand.claim('q', 4000);
SELECT count(errand.enqueue('q', delay => '1 hour')) FROM generate_series(1, 4000);
CREATE FUNCTION pages(id bigint) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    plan json;
BEGIN
    EXECUTE 'EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT * FROM errand.jobs WHERE id = ' || id INTO plan;
    RETURN (plan #>> '{0, Plan, Shared Hit Blocks}')::int + (plan #>> '{0, Plan, Shared Read Blocks}')::int;
END $$;
SELECT state, least(pages(min(id)), pages(min(id))) < 30 AS cheap
FROM errand.jobs GROUP BY state ORDER BY state;

-- The age is that of the job that has been ready longest, whatever its priority.
SELECT count(errand.enqueue('aged', priority => 9));
SELECT pg_sleep(0.1);
SELECT count(errand.enqueue('aged'));
SELECT oldest_ready_age BETWEEN '0.1 s' AND '1 hour' AS aged FROM errand.queues WHERE queue = 'aged';
