-- A private view shows its rows with no check of access.  Where default privileges
-- opened one, a dump of 0.2.0 or earlier has a GRANT on it, and none on the tables.
-- So the scheduler calls this when it starts, and when a restore ends.
CREATE OR REPLACE FUNCTION errand._close_private_views() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
	stray record;
BEGIN
	FOR stray IN
		SELECT DISTINCT c.oid::regclass AS view,
			CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS role
		FROM pg_class c, aclexplode(c.relacl) a
		WHERE c.relnamespace = 'errand'::regnamespace AND c.relkind = 'v' AND c.relname ~ '^_'
			AND a.grantor = c.relowner AND NOT has_table_privilege(a.grantee, 'errand._active', 'SELECT')
			AND EXISTS (SELECT FROM pg_depend d
				WHERE (d.classid, d.objid, d.deptype) = (c.tableoid, c.oid, 'e'))
	LOOP
		EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', stray.view, stray.role);
		RAISE LOG 'errand revoked all on % from %, who may not read its tables', stray.view, stray.role;
	END LOOP;
END
$$;
