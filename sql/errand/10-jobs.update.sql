-- With the id in them, scans can skip the entries of a key's past holders.
ALTER TABLE errand._key DROP CONSTRAINT _key_pkey, ADD PRIMARY KEY (queue, unique_key, id);
DROP INDEX errand._active_keys, errand._waiting_keys;
CREATE INDEX _active_keys ON errand._active (queue, unique_key, id) WHERE unique_key IS NOT NULL;
CREATE INDEX _waiting_keys ON errand._waiting (queue, unique_key, id) WHERE unique_key IS NOT NULL;

CREATE INDEX _queue_sources ON errand._queue (dead_letter_queue, queue)
	WHERE dead_letter_queue IS NOT NULL;

ALTER TABLE errand._active
	ADD COLUMN timeout interval,
	ADD COLUMN unique_until_finished boolean,
	ADD COLUMN cron text COLLATE "C",
	ADD COLUMN topic text COLLATE "C";
ALTER TABLE errand._waiting
	ADD COLUMN timeout interval,
	ADD COLUMN unique_until_finished boolean,
	ADD COLUMN cron text COLLATE "C",
	ADD COLUMN topic text COLLATE "C";
ALTER TABLE errand._finished
	ADD COLUMN timeout interval,
	ADD COLUMN unique_until_finished boolean,
	ADD COLUMN cron text COLLATE "C",
	ADD COLUMN topic text COLLATE "C";

ALTER TABLE errand._queue ADD COLUMN timeout interval;

ALTER TABLE errand._active
	ADD COLUMN tenant text COLLATE "C", ADD COLUMN tenant_line bigint, ADD COLUMN tenant_hash bigint;
ALTER TABLE errand._waiting
	ADD COLUMN tenant text COLLATE "C", ADD COLUMN tenant_line bigint, ADD COLUMN tenant_hash bigint;
ALTER TABLE errand._finished
	ADD COLUMN tenant text COLLATE "C", ADD COLUMN tenant_line bigint, ADD COLUMN tenant_hash bigint;
ALTER TABLE errand._active DROP CONSTRAINT state, ADD CONSTRAINT state CHECK (
	(state = 'r' OR (state = 'n' AND lease_until IS NOT NULL)
		OR (state = 't' AND tenant IS NOT NULL AND tenant_line IS NOT NULL))
	AND (tenant_hash IS NULL OR state = 'n') AND octet_length(tenant) BETWEEN 1 AND 512
) NOT VALID;
ALTER TABLE errand._queue ADD COLUMN tenant_max_running integer, ADD COLUMN tenant_rate_limit integer;

ALTER TABLE errand._active ADD COLUMN workflow integer, ADD COLUMN awaited_rank bigint,
	ADD COLUMN wake_at timestamptz, ADD COLUMN suspension jsonb;
ALTER TABLE errand._waiting ADD COLUMN workflow integer, ADD COLUMN awaited_rank bigint,
	ADD COLUMN wake_at timestamptz, ADD COLUMN suspension jsonb;
ALTER TABLE errand._finished ADD COLUMN workflow integer, ADD COLUMN awaited_rank bigint,
	ADD COLUMN wake_at timestamptz, ADD COLUMN suspension jsonb;

ALTER TABLE errand._waiting DROP CONSTRAINT state;
ALTER TABLE errand._waiting ADD CONSTRAINT state CHECK (
	(state = 's' OR (state = 'b' AND group_key IS NOT NULL) OR state = 'w')
	AND (state = 'w') = (wake_at IS NOT NULL)) NOT VALID;

ALTER TABLE errand._queue ADD COLUMN moving boolean;

ALTER TABLE errand._active DROP CONSTRAINT written,
	ADD CONSTRAINT written CHECK (errand._written(id) AND errand._written(-turn)) NOT VALID;
ALTER TABLE errand._waiting DROP CONSTRAINT written,
	ADD CONSTRAINT written CHECK (errand._written(id) AND errand._written(-turn)) NOT VALID;
ALTER TABLE errand._finished DROP CONSTRAINT written,
	ADD CONSTRAINT written CHECK (errand._written(id) AND errand._written(-turn)) NOT VALID;
