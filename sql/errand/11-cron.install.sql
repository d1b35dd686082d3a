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
