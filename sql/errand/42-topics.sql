-- Topics.

-- router: errand._shard_to_write(queue)
-- http: PUT /v1/queues/{queue}/subscriptions/{topic} constant {"subscribed": true}
CREATE OR REPLACE FUNCTION errand.subscribe(queue text, topic text, filter jsonpath DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_subscribe';
COMMENT ON FUNCTION errand.subscribe IS
	'Gives a queue a copy of what is published to a topic from now on, or replaces that '
	'subscription''s filter. topic is a name, or a prefix ending in *. Needs admin access to the '
	'queue, and consume access to every topic that the pattern could match. It delivers while '
	'the caller has that consume access.';

-- router: errand._shard_of_queue(queue)
-- http: DELETE /v1/queues/{queue}/subscriptions/{topic} constant {"subscribed": false}
CREATE OR REPLACE FUNCTION errand.unsubscribe(queue text, topic text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_unsubscribe';
COMMENT ON FUNCTION errand.unsubscribe IS
	'Removes the queue''s subscription that has exactly this pattern, and returns whether there '
	'was one. Its jobs stay. Needs admin access to the queue.';

-- After the first, the arguments are those of enqueue.
CREATE OR REPLACE FUNCTION errand.publish(
	topic text, payload jsonb DEFAULT '{}', priority bigint DEFAULT 0,
	delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS TABLE (queue text, id bigint) LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'errand_publish';
COMMENT ON FUNCTION errand.publish IS
	'Adds a job to each queue that has a matching subscription, all or none, and returns the '
	'queues and ids. The other arguments are those of enqueue. Needs produce access to the topic.';

-- The same, for a router that also publishes on every other shard.  A NULL from
-- there means the default, so this has them too.
CREATE OR REPLACE FUNCTION errand._publish_part(
	topic text, payload jsonb DEFAULT '{}', priority bigint DEFAULT 0,
	delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS TABLE (queue text, id bigint) LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'errand_publish_part';

CREATE OR REPLACE FUNCTION errand._subscription_problem(queue text, topic text) RETURNS text
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_subscription_problem';
GRANT EXECUTE ON FUNCTION errand._subscription_problem TO PUBLIC;

-- http: GET /v1/subscriptions rows queue, topic
CREATE OR REPLACE VIEW errand.subscriptions WITH (security_barrier) AS
SELECT s.queue, s.topic, s.path AS filter, s.filter AS filter_text,
	(SELECT r.rolname FROM pg_catalog.pg_roles r WHERE r.oid = s.role) AS role,
	errand._subscription_problem(s.queue, s.topic) AS problem
FROM errand._subscription s
WHERE errand._may_read(s.queue);
COMMENT ON VIEW errand.subscriptions IS 'The subscriptions of the queues that you may read.';
COMMENT ON COLUMN errand.subscriptions.queue IS 'The queue that gets the copies.';
COMMENT ON COLUMN errand.subscriptions.topic IS 'A topic''s name, or a prefix ending in *.';
COMMENT ON COLUMN errand.subscriptions.filter IS
	'The JSON path that a payload and its $topic must satisfy; NULL takes every payload.';
COMMENT ON COLUMN errand.subscriptions.filter_text IS
	'The filter as text, or NULL. Unlike the server''s own text for a JSON path, it never lacks '
	'a bracket.';
COMMENT ON COLUMN errand.subscriptions.role IS
	'The role that subscribed; NULL if that was dropped or is not known.';
COMMENT ON COLUMN errand.subscriptions.problem IS
	'Why it does not get the copies that it asks for; otherwise NULL.';
