-- No function depends on the caller's search path.  PL/Proxy sends values as
-- text, so they also need formats that a shard cannot misread.
DO $$
DECLARE
	routine record;
BEGIN
	FOR routine IN
		SELECT p.oid::regprocedure AS name, l.lanname
		FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
		JOIN pg_depend d ON d.classid = p.tableoid AND d.objid = p.oid AND d.deptype = 'e'
		WHERE p.pronamespace = 'errand'::regnamespace AND p.prosqlbody IS NULL
			AND l.lanname <> 'c' AND p.proname <> 'move_queue'	-- it commits, so can have none
	LOOP
		EXECUTE format('ALTER ROUTINE %s SET search_path = pg_catalog, pg_temp', routine.name);
		IF routine.lanname IN ('errand_proxy', 'plproxy') THEN
			EXECUTE format('ALTER ROUTINE %s SET DateStyle = iso SET IntervalStyle = iso_8601',
				routine.name);
		END IF;
	END LOOP;
END
$$;
