-- configure_queue, pause, retry, purge and drop, and what the views show.
\pset null '-'
SET intervalstyle = 'postgres';
CREATE VIEW settings AS
SELECT lease, max_attempts, backoff, max_backoff, keep_completed, keep_dead, max_running,
       rate_limit, rate_period, group_concurrency, group_batch, dead_letter_queue, max_age
FROM errand.queues WHERE queue = 'settings';
CREATE VIEW counts AS
SELECT queue, paused, scheduled, blocked, ready, running, dead, waiters,
       oldest_ready_age >= '0' AS has_age
FROM errand.queues WHERE queue IN ('q', 'other') ORDER BY queue;

-- The defaults; then every setting, in argument order.
\x on
SELECT errand.enqueue('settings', delay => '1 hour') AS follows \gset
SELECT errand.enqueue('settings', delay => '1 hour', max_attempts => 9) AS own \gset
TABLE settings;
SELECT FROM errand.configure_queue('settings', '1 min', 2, '3 s', '4 h', '5 days', '6 days', 7, 8, '9 s', 10, true, 'morgue', '11 days');
TABLE settings;

-- Only the settings named change, and reset restores defaults.
SELECT FROM errand.configure_queue('settings', lease => NULL, max_attempts => 5,
                                   reset => '{backoff, dead_letter_queue, max_age, group_batch}');
TABLE settings;
\x off

-- A job that names no max_attempts follows the queue's current value.
SELECT id = :follows AS follows, max_attempts FROM errand.jobs ORDER BY id;

-- A claim that names no lease gets the queue's.
SELECT count(errand.enqueue('settings'));
SELECT lease_until BETWEEN now() + '1 min' AND clock_timestamp() + '1 min' AS one_minute
FROM errand.claim('settings');

-- Zero retention removes a job at once.
SELECT FROM errand.configure_queue('brief', keep_completed => '0', keep_dead => '0');
SELECT count(errand.enqueue('brief')) FROM generate_series(1, 2);
SELECT errand.complete(receipt) FROM errand.claim('brief');
SELECT errand.fail(receipt, permanent => true) FROM errand.claim('brief');
SELECT errand.cancel(errand.enqueue('brief'));
SELECT count(*) FROM errand.jobs WHERE queue = 'brief';

-- One job in each state, whose payload names it.
CREATE PROCEDURE fill(q text) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM errand.enqueue(q, to_jsonb(s)) FROM unnest('{completed, dead, running, ready}'::text[]) s;
    PERFORM errand.complete(receipt) FROM errand.claim(q);
    PERFORM errand.fail(receipt, 'broken', permanent => true) FROM errand.claim(q);
    PERFORM errand.claim(q, lease => '1 hour');
    PERFORM errand.enqueue(q, '"scheduled"', delay => '1 hour');
    PERFORM errand.cancel(errand.enqueue(q, '"cancelled"', 5, '1 hour', max_attempts => 7));
END $$;
CALL fill('q');
CALL fill('other');
SELECT payload, state FROM errand.jobs WHERE queue = 'q' ORDER BY id;
TABLE counts;

-- A paused queue accepts jobs and hands none out.
SELECT errand.pause_queue('q'), errand.pause_queue('q');
SELECT count(errand.enqueue('q', '"while paused"'));
SELECT payload FROM errand.claim('q');
CALL errand.wait('{q}', '0');
TABLE counts;
SELECT errand.resume_queue('q');
SELECT payload, errand.release(receipt) FROM errand.claim('q', 5);

-- A name not seen before is likely a typo, but may be paused ahead of its use.
SELECT errand.pause_queue('new');
SELECT count(errand.enqueue('new'));
SELECT payload FROM errand.claim('new');
SELECT errand.resume_queue('nwe');

-- retry takes dead, cancelled and running jobs, and keeps options and a future time.
SELECT payload, errand.retry(id) FROM errand.jobs WHERE queue = 'q' ORDER BY id;
SELECT payload, state, attempt, priority, max_attempts, finished_at IS NOT NULL AS finished
FROM errand.jobs WHERE queue = 'q' ORDER BY id;
SELECT errand.retry(-1) AS when_absent;

-- retry_dead takes only that queue's dead jobs.
SELECT errand.fail(receipt, permanent => true) FROM errand.claim('q', 3);
SELECT errand.retry_dead('q'), errand.retry_dead('q'), errand.retry_dead('absent');
TABLE counts;

-- purge_queue removes ready jobs unless told which.
SELECT errand.purge_queue('q'), errand.purge_queue('q', NULL), errand.purge_queue('absent');
CALL fill('q');
SELECT errand.purge_queue('q', '{}');
SELECT s AS state, errand.purge_queue('q', ARRAY[s, s]) AS removed
FROM unnest('{scheduled, blocked, ready, running, completed, dead, cancelled}'::text[]) s;
SELECT queue, count(*) FROM errand.jobs WHERE queue IN ('q', 'other') GROUP BY queue;

-- drop_queue needs force while jobs are unfinished, and takes the settings too.
SELECT errand.drop_queue('other');
SELECT errand.drop_queue('other', force => true), errand.drop_queue('other');
SELECT errand.cancel(errand.enqueue('q'));
SELECT errand.drop_queue('q');
SELECT errand.drop_queue('settings', true), errand.drop_queue('new', true);
SELECT count(*) FROM errand.jobs;
SELECT queue FROM errand.queues WHERE queue IN ('q', 'other', 'settings', 'new');
SELECT count(errand.enqueue(q)) FROM unnest('{settings, new}'::text[]) q;
SELECT queue, max_attempts FROM errand.claim_any('{settings, new}', 5);

SELECT count(*) AS broken FROM errand.verify();
