-- The wording of errors: each names the argument, the value and what is allowed.
-- tests/test_arguments.py tries every argument for its SQLSTATE.
SET intervalstyle = 'postgres';

SELECT errand.enqueue(NULL);
SELECT errand.enqueue('');
SELECT errand.enqueue('emails*');
SELECT errand.enqueue('emails ');
SELECT errand.enqueue('..');
SELECT errand.enqueue(repeat('x', 129));
SELECT errand.enqueue('q', delay => '-5 s');
SELECT errand.enqueue('q', delay => '5 s', run_at => '2931-01-01');
SELECT errand.enqueue('q', run_at => 'infinity');
SELECT errand.enqueue('q', max_attempts => -1);
SELECT errand.enqueue('q', unique_key => '');
SELECT errand.enqueue('q', unique_key => 'k', on_conflict => 'ignore');
SELECT errand.enqueue('q', metadata => '[1]');
SELECT errand.enqueue('q', metadata => '{"sqs": {}}');
SELECT errand.enqueue('q', to_jsonb(repeat('x', 9000000)));
SELECT errand.schedule('q', '{}', NULL);

SELECT errand.enqueue_many('q', '{"payload": 1}');
SELECT errand.enqueue_many('q', '[{}, null]');
SELECT errand.enqueue_many('q', '[{}, {"priorty": 1}]');
SELECT errand.enqueue_many('q', '[{}, {"priority": "high"}]');
SELECT errand.enqueue_many('q', '[{"run_at": "2931-01-01T09:00:00"}]');
SELECT errand.enqueue_many('q', '[{}, {"max_attempts": -1}]');
SELECT errand.enqueue_many('q', '[{}, {"after": ["later"]}, {"name": "later"}]');
SELECT errand.enqueue_many('q', '[{}, {}, {"after": [999999]}, {}]');
SELECT errand.enqueue_many('', '[{}]');
-- A long batch is read in parts, and from its first key on, more than once.
SELECT errand.enqueue_many('q', jsonb_agg(jsonb_build_object('max_attempts', 1200 - i,
	'unique_key', CASE WHEN i > 600 THEN i END))) FROM generate_series(0, 2000) i;

SELECT errand.claim('q', 0);
SELECT errand.claim('q', lease => '-1 s');
SELECT errand.claim_any('{q, NULL}');
SELECT errand.complete('nonsense');
SELECT errand.complete(NULL);

SELECT errand.configure_queue('q', group_concurrency => 0);
SELECT errand.configure_queue('q', dead_letter_queue => 'q');
SELECT errand.configure_queue('q', reset => '{colour}');
SELECT errand.purge_queue('q', '{asleep}');

SELECT count(*) AS queues_made FROM errand.queues;
