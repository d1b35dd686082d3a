-- What holds for a job in any of the three tables.  Its turn can fall below 0 if it is
-- released very often: see MAX_RETURNS in src/queue/claim.c.
DO $$
DECLARE
	jobs name;
BEGIN
	FOREACH jobs IN ARRAY '{_active, _waiting, _finished}'::name[] LOOP
		EXECUTE format($sql$
			ALTER TABLE errand.%I DROP CONSTRAINT IF EXISTS sound, ADD CONSTRAINT sound CHECK (
				id BETWEEN 1 AND 9007199254740991
				AND turn BETWEEN -9007199254740991 AND 9007199254740991
				AND octet_length(queue) BETWEEN 1 AND 128 AND isfinite(run_at)
				AND isfinite(lease_until) AND isfinite(started_at)
				AND isfinite(finished_at) AND isfinite(first_due_at)
				AND attempt >= 0 AND earlier_attempts >= 0 AND lease >= 0
				AND jsonb_typeof(errors) = 'array') NOT VALID
		$sql$, jobs);
	END LOOP;
END
$$;
