-- Each function that was renamed to _NAME_0_1 passes its owner and privileges on
-- to the new NAME.  A private one has then served its purpose, and is dropped.
--
-- This writes to the catalogs, because the server would record a GRANT made here
-- as the extension's own, and pg_dump would then leave it out.
-- router: same
DO $$
DECLARE
	here oid := (SELECT oid FROM pg_database WHERE datname = current_database());
	renamed record;
BEGIN
	FOR renamed IN
		SELECT p.oid, p.proname, p.proowner, p.proacl,
			('errand.' || substring(p.proname, '^_(.*)_0_1$'))::regproc AS successor
		FROM pg_proc p
		JOIN pg_depend d ON d.classid = p.tableoid AND d.objid = p.oid AND d.deptype = 'e'
		WHERE p.pronamespace = 'errand'::regnamespace AND p.proname ~ '^_.*_0_1$'
	LOOP
		EXECUTE format('ALTER ROUTINE %s OWNER TO %s', renamed.successor, renamed.proowner::regrole);
		UPDATE pg_proc SET proacl = renamed.proacl WHERE oid = renamed.successor;
		-- These rows keep a role that has privileges from being dropped.
		DELETE FROM pg_shdepend
		WHERE (dbid, classid, objid, deptype) = (here, 'pg_proc'::regclass, renamed.successor, 'a');
		INSERT INTO pg_shdepend
		SELECT dbid, classid, renamed.successor, objsubid, refclassid, refobjid, deptype
		FROM pg_shdepend
		WHERE (dbid, classid, objid, deptype) = (here, 'pg_proc'::regclass, renamed.oid, 'a');
		IF renamed.proname ~ '^__' THEN
			EXECUTE format('DROP ROUTINE %s', renamed.oid::regprocedure);
		END IF;
	END LOOP;
END
$$;
