-- This rewrites the table, which has only a row for each cron.
DROP INDEX errand._cron_due;
ALTER TABLE errand._cron
	ADD COLUMN scope text COLLATE "C" GENERATED ALWAYS AS ('*') STORED,
	ADD COLUMN due_at timestamptz GENERATED ALWAYS AS
		(greatest(coalesce(next_run_at, 'infinity'), retry_at)) STORED,
	ADD COLUMN name_hash bigint GENERATED ALWAYS AS (pg_catalog.hashtextextended(name, 0)) STORED;
CREATE INDEX _cron_due ON errand._cron (scope, due_at, name_hash);
CREATE INDEX _cron_queue ON errand._cron (queue);

ALTER TABLE errand._cron ADD COLUMN timeout interval;
ALTER TABLE errand._cron ADD COLUMN tenant text COLLATE "C";
