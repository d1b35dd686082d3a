-- Functions as they were before they gained arguments.  Users' views and BEGIN
-- ATOMIC functions stay bound to these through an update, and their dumps then
-- name them, so a fresh install has them too.  They never change.

-- router: errand._shard_to_write(queue, unique_key IS NULL)
CREATE OR REPLACE FUNCTION errand._enqueue_0_1(
	queue text, payload jsonb DEFAULT '{}', priority bigint DEFAULT 0,
	delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_enqueue';
COMMENT ON FUNCTION errand._enqueue_0_1 IS
	'enqueue with the arguments of 0.1, for views and functions that were made then.';

-- router: errand._shard_to_write(queue, unique_key IS NULL)
CREATE OR REPLACE FUNCTION errand._schedule_0_1(
	queue text, payload jsonb, run_at timestamptz, priority bigint DEFAULT 0,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_schedule';
COMMENT ON FUNCTION errand._schedule_0_1 IS
	'schedule with the arguments of 0.1, for views and functions that were made then.';

-- router: errand._shard_to_configure(queue, dead_letter_queue)
CREATE OR REPLACE FUNCTION errand._configure_queue_0_1(
	queue text, lease interval DEFAULT NULL, max_attempts integer DEFAULT NULL,
	backoff interval DEFAULT NULL, max_backoff interval DEFAULT NULL,
	keep_completed interval DEFAULT NULL, keep_dead interval DEFAULT NULL,
	max_running integer DEFAULT NULL, rate_limit integer DEFAULT NULL,
	rate_period interval DEFAULT NULL, group_concurrency integer DEFAULT NULL,
	group_batch boolean DEFAULT NULL, dead_letter_queue text DEFAULT NULL,
	max_age interval DEFAULT NULL, reset text[] DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_configure_queue';
COMMENT ON FUNCTION errand._configure_queue_0_1 IS
	'configure_queue with the arguments of 0.1, for views and functions that were made then.';

CREATE OR REPLACE FUNCTION errand._set_cron_0_1(
	name text, spec text, queue text, payload jsonb DEFAULT '{}',
	timezone text DEFAULT 'UTC', priority bigint DEFAULT 0,
	missed text DEFAULT 'once', overlap boolean DEFAULT true,
	max_attempts integer DEFAULT NULL)
RETURNS timestamptz LANGUAGE c AS 'MODULE_PATHNAME', 'errand_set_cron';
COMMENT ON FUNCTION errand._set_cron_0_1 IS
	'set_cron with the arguments of 0.1, for views and functions that were made then.';
