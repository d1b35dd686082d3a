-- The Amazon SQS endpoint.  src/store/tables.h must agree with these tables.

-- A signature is checked by making it again, so the secret cannot be hashed.
CREATE TABLE errand._sqs_key (
	access_key_id text COLLATE "C" PRIMARY KEY,
	secret text NOT NULL,
	role errand._role NOT NULL,
	name text COLLATE "C" NOT NULL UNIQUE,
	created_at timestamptz NOT NULL DEFAULT now(),
	CHECK (errand._written(NULL))
) USING heap;

-- What SQS knows of a queue beyond its settings.  A queue need not have a row.
CREATE TABLE errand._sqs_queue (
	queue text COLLATE "C" PRIMARY KEY,
	attributes jsonb NOT NULL DEFAULT '{}' CHECK (jsonb_typeof(attributes) = 'object'),
	tags jsonb NOT NULL DEFAULT '{}' CHECK (jsonb_typeof(tags) = 'object'),
	created_at timestamptz NOT NULL DEFAULT now(),
	modified_at timestamptz NOT NULL DEFAULT now(),
	CHECK (errand._written(NULL))
) USING heap;

-- Recent receives that named a ReceiveRequestAttemptId.
CREATE TABLE errand._sqs_attempt (
	queue text COLLATE "C",
	attempt_id text COLLATE "C",
	received_at timestamptz NOT NULL DEFAULT now(),
	leases text NOT NULL,		-- each message's receipt, and when its lease ends
	PRIMARY KEY (queue, attempt_id),
	CHECK (errand._written(NULL))
) USING heap;

CREATE INDEX _sqs_attempt_age ON errand._sqs_attempt (queue, received_at);

-- Message-move tasks: the last ten of each dead-letter queue.
CREATE TABLE errand._sqs_move (
	handle text COLLATE "C" PRIMARY KEY DEFAULT gen_random_uuid(),
	queue text COLLATE "C" NOT NULL,
	destination text COLLATE "C",	-- NULL: each message's source
	allowed text[] COLLATE "C" NOT NULL,	-- where its starter could send
	rate integer CHECK (rate > 0),
	status text NOT NULL DEFAULT 'RUNNING',
	failure text,
	to_move bigint NOT NULL CHECK (to_move >= 0),
	moved bigint NOT NULL DEFAULT 0 CHECK (moved >= 0),
	started_at timestamptz NOT NULL DEFAULT clock_timestamp(),
	next_at timestamptz NOT NULL DEFAULT now() CHECK (isfinite(next_at)),
	starter errand._role,		-- while it runs, unless 0.2.0 started it
	CHECK (errand._written(NULL))
) USING heap;

CREATE INDEX _sqs_move_queue ON errand._sqs_move (queue);
CREATE UNIQUE INDEX _sqs_move_running ON errand._sqs_move (queue) WHERE status = 'RUNNING';

SELECT pg_catalog.pg_extension_config_dump('errand._sqs_key',
	'WHERE role::oid IN (SELECT oid FROM pg_catalog.pg_roles)');
SELECT pg_catalog.pg_extension_config_dump('errand._sqs_queue', '');
SELECT pg_catalog.pg_extension_config_dump('errand._sqs_attempt', '');
SELECT pg_catalog.pg_extension_config_dump('errand._sqs_move', '');

GRANT SELECT, INSERT ON errand._sqs_key, errand._sqs_queue, errand._sqs_attempt,
	errand._sqs_move TO pg_database_owner;
