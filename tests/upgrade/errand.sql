-- A row or more for every table of this version.  `make freeze` keeps a copy.
SELECT setval('errand._id', 100);
INSERT INTO errand._node (node) VALUES (0);
INSERT INTO errand._queue (queue, lease, keep_completed, keep_dead)
VALUES ('q', '5 min', '200 years', '200 years');
INSERT INTO errand._grant VALUES (true, 'q', 'postgres', 'read');

INSERT INTO errand._active (id, priority, turn, run_at, queue, payload, state, unique_key, group_key)
VALUES (1, 0, 1, '2020-01-01', 'q', '{"n": 1}', 'r', 'key', 'group'),
	(2, 0, 2, '2020-01-01', 'q', NULL, 'r', NULL, NULL);
INSERT INTO errand._active (id, priority, turn, run_at, queue, payload, state,
	attempt, token, started_at, lease_until)
VALUES (3, 0, 3, '2020-01-01', 'q', '{"n": 3}', 'n', 1, 77, '2020-01-02', '2200-01-01');
INSERT INTO errand._waiting (id, priority, turn, run_at, queue, payload, state, group_key)
VALUES (4, 0, 4, '2020-01-01', 'q', '{"n": 4}', 'b', 'group'),
	(5, 0, 5, '2020-01-01', 'later', '{"n": 5}', 's', NULL);
INSERT INTO errand._finished (id, priority, turn, run_at, queue, payload, state, finished_at, errors)
VALUES (6, 0, 6, '2020-01-01', 'q', '{"n": 6}', 'd', '2020-01-02', '[{"error": "no"}]');
INSERT INTO errand._payload VALUES (2, '{"n": 2}');
INSERT INTO errand._key VALUES ('q', 'key', 1, NULL);
INSERT INTO errand._slot (id, turn, queue, group_key, follower) VALUES (1, 1, 'q', 'group', false);
INSERT INTO errand._active (id, priority, turn, run_at, queue, payload, state, tenant, tenant_line)
VALUES (50, 0, 50, '2020-01-01', 'shared', '{"n": 50}', 't', 'acme', hashtextextended('acme', 0));
INSERT INTO errand._turn
VALUES (hashtextextended('acme', 0), 0, 51, hashtextextended('acme', 0), 'shared', 'acme', 'n');
INSERT INTO errand._rate VALUES ('shared', 'acme', 52, 3, '2200-01-01', '{3}', '{2020-01-01}');
INSERT INTO errand._tenant (queue, tenant, max_running) VALUES ('shared', 'acme', 5);

INSERT INTO errand._cron (name, spec, timezone, queue, payload, priority, missed, overlap, next_run_at)
VALUES ('yearly', '@yearly', 'UTC', 'q', '{}', 0, 'once', true, '2200-01-01');
INSERT INTO errand._subscription (topic, queue, filter) VALUES ('orders.*', 'q', '$.total > 0');
INSERT INTO errand._handler VALUES ('handled', 'SELECT 1', 'postgres', 1);
INSERT INTO errand._handler_error VALUES ('handled', -1, '22012: division by zero');
INSERT INTO errand._webhook (queue, tenant, url, shown_url, concurrency, secret, set_at, home, origin,
	gone, outages)
VALUES ('hooked', '', 'http://127.0.0.1:1/', 'http://127.0.0.1:1/', 16, sha256('secret'), '2020-01-01', 1, 1,
	false, 0);
INSERT INTO errand._token VALUES (sha256('token'), 'postgres', 'token', '2020-01-01');

INSERT INTO errand._sqs_key (access_key_id, secret, role, name) VALUES ('ID', 's', 'postgres', 'key');
INSERT INTO errand._sqs_queue (queue, tags) VALUES ('q', '{"team": "mail"}');
INSERT INTO errand._sqs_attempt (queue, attempt_id, leases) VALUES ('q', 'attempt', '');
INSERT INTO errand._sqs_move (queue, allowed, status, to_move) VALUES ('q', '{}', 'COMPLETED', 0);

INSERT INTO errand._waiting (id, priority, turn, run_at, queue, payload, state,
	attempt, started_at, unique_key, unique_until_finished, timeout, cron)
VALUES (7, 0, 7, '2200-01-01', 'q', '{"n": 7}', 's', 1, '2020-01-02', 'kept', true, '1 hour', 'yearly');
INSERT INTO errand._key VALUES ('q', 'kept', 7, NULL);

INSERT INTO errand._waiting (id, priority, turn, run_at, queue, payload, state, workflow, wake_at,
	suspension)
VALUES (60, 0, 60, '2020-01-01', 'flow', '{}', 'w', 6, 'infinity', '["payment", "paid"]');
INSERT INTO errand._edge VALUES (60, 61, 0);
INSERT INTO errand._outcome VALUES (61, 'c', 'flow', '{"n": 61}', NULL);
INSERT INTO errand._step VALUES (60, false, 'mail', 1, '2020-01-01', '"sent"');
INSERT INTO errand._followup VALUES (60, 62, 0, 0, 'r', 'flow');

INSERT INTO errand._router_layout VALUES (true, 3, '{"0": "a"}');
SELECT errand._remember_map(
	'{"version": 3, "self": "a", "shards": [], "placed": {}, "moves": {}, "moved": []}');

INSERT INTO errand._moved_subscription VALUES ('orders.*', 'left');
INSERT INTO errand._departure (queue, target, stage, stretches) VALUES ('leaving', 'b', 'batches', '{0}');
INSERT INTO errand._arrival VALUES (gen_random_uuid(), 'coming', '{0}', 2, true, false);
INSERT INTO errand._parcel (departure, number, is_last, lines)
SELECT id, 1, true, '{"_tenant(leaving,acme,5,,)"}' FROM errand._departure;

INSERT INTO errand._audit VALUES ('q', '2200-01-01', 1, 'ann', 'sql', 'retry', 1, '{7}', '{}');

INSERT INTO errand._history VALUES ('q', 3600, '2200-01-01', 1, 3, 2, 1, 0, 3, '\x1903', '\x2003', 1);
