-- Recurring jobs.  src/store/cron_row.c reads and writes this table with SQL.
CREATE TABLE errand._cron (
	name text COLLATE "C" PRIMARY KEY,
	spec text COLLATE "C" NOT NULL,
	timezone text COLLATE "C" NOT NULL,
	queue text COLLATE "C" NOT NULL CHECK (octet_length(queue) BETWEEN 1 AND 128),
	payload jsonb NOT NULL,
	priority bigint NOT NULL,
	missed text COLLATE "C" NOT NULL CHECK (missed IN ('once', 'all', 'skip')),
	overlap boolean NOT NULL,
	max_attempts integer CHECK (max_attempts >= 0),	-- NULL: the queue's
	next_run_at timestamptz CHECK (isfinite(next_run_at)),	-- NULL: paused
	last_run_at timestamptz CHECK (isfinite(last_run_at)),
	last_job_id bigint CHECK (last_job_id BETWEEN 1 AND 9007199254740991),
	last_error text,			-- why it cannot fire,
	retry_at timestamptz CHECK (isfinite(retry_at)),	-- and when to try again
	CHECK (errand._written(last_job_id))
) USING heap WITH (vacuum_truncate = off);

CREATE INDEX _cron_due ON errand._cron ((greatest(next_run_at, retry_at)))
	WHERE next_run_at IS NOT NULL;

SELECT pg_catalog.pg_extension_config_dump('errand._cron', '');
GRANT SELECT, INSERT ON errand._cron TO pg_database_owner;

CREATE FUNCTION errand.set_cron(
	name text, spec text, queue text, payload jsonb DEFAULT '{}',
	timezone text DEFAULT 'UTC', priority bigint DEFAULT 0,
	missed text DEFAULT 'once', overlap boolean DEFAULT true,
	max_attempts integer DEFAULT NULL)
RETURNS timestamptz LANGUAGE c AS 'MODULE_PATHNAME', 'errand_set_cron';

CREATE FUNCTION errand.drop_cron(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_drop_cron';

CREATE FUNCTION errand.pause_cron(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_pause_cron';

CREATE FUNCTION errand.resume_cron(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_resume_cron';

CREATE FUNCTION errand.cron_times(
	spec text, timezone text DEFAULT 'UTC', after timestamptz DEFAULT now(),
	count integer DEFAULT 5)
RETURNS SETOF timestamptz LANGUAGE c STABLE PARALLEL SAFE ROWS 5
AS 'MODULE_PATHNAME', 'errand_cron_times';

CREATE VIEW errand.crons WITH (security_barrier) AS
SELECT name, spec, timezone, queue, payload, next_run_at IS NULL AS paused,
	next_run_at, last_run_at, priority, missed, overlap, max_attempts,
	last_job_id, last_error
FROM errand._cron WHERE errand._may_read(queue);

GRANT SELECT ON errand.crons TO PUBLIC;
