-- 0.2.0 has functions such as _enqueue_0_1, for the objects that called enqueue
-- in 0.1.0.  With their own names back, they are replaced like any function whose
-- arguments have changed.
DO $$
DECLARE
	old record;
BEGIN
	FOR old IN
		SELECT identity, substring(name FROM '^_(.*)_0_1$') AS name FROM errand_setup.objects
		WHERE kind = 'ROUTINE' AND name ~ '^_.*_0_1$'
	LOOP
		EXECUTE format('ALTER FUNCTION %s RENAME TO %I', old.identity, old.name);
	END LOOP;
END
$$;
