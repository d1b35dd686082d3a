-- Programs read this with SELECT *, so it never changes.
CREATE TYPE errand.claimed_job AS (
	id bigint, receipt text, queue text, payload jsonb, attempt integer,
	max_attempts integer, priority bigint, run_at timestamptz,
	enqueued_at timestamptz, lease_until timestamptz, group_key text,
	metadata jsonb, progress jsonb
);
