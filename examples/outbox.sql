-- Jobs on their way to errand from a database that does not have the extension.
-- Insert a row in the same transaction as your data, and relay.py sends it on:
--
--     INSERT INTO outbox (queue, payload) VALUES ('emails', '{"to": "a@example.com"}');

CREATE TABLE outbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- Unlike an id, this is not used again after a restore or by another database.
    key uuid NOT NULL DEFAULT gen_random_uuid(),
    queue text NOT NULL,
    payload jsonb NOT NULL DEFAULT '{}',
    priority bigint NOT NULL DEFAULT 0,
    run_at timestamptz CHECK (run_at BETWEEN '0001-01-02 UTC' AND '9999-12-30 UTC'),
    -- Why errand refused the job.  Correct the row and set this to NULL to send it again.
    error text
) WITH (autovacuum_vacuum_scale_factor = 0.01);

CREATE INDEX ON outbox (id) WHERE error IS NULL;
