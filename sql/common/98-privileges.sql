-- Every script ends by setting all privileges afresh, in three steps:
--
-- 1. Each object goes back to the server's plain privileges.  This undoes what
--    ALTER DEFAULT PRIVILEGES gave it, in this script or in an earlier one.
-- 2. errand's own GRANTs and REVOKEs run.  The server records the result as the
--    initial privileges, which pg_dump leaves out.
-- 3. The administrator's changes are made again, outside the script, so that
--    pg_dump goes on writing them.

-- What a new object has now, it has from default privileges.  They may keep a
-- public function from PUBLIC, but not a private one that errand's views call.
INSERT INTO errand_setup.old_privileges
SELECT kind, name, grantor, grantee, privilege, is_grantable, place, true
FROM errand_setup.privileges
WHERE NOT is_initial AND (kind, name) NOT IN (TABLE errand_setup.old_objects);

INSERT INTO errand_setup.old_revocations
SELECT * FROM errand_setup.revocations
WHERE name !~ '^_' AND (kind, name) NOT IN (TABLE errand_setup.old_objects);

CREATE FUNCTION errand_setup.role_name(grantee oid) RETURNS text LANGUAGE sql
RETURN CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END;

DO $$
DECLARE
	object record;
BEGIN
	FOR object IN
		SELECT kind, identity, owner, grantees
		FROM errand_setup.objects o LEFT JOIN (
			SELECT kind, name, string_agg(DISTINCT errand_setup.role_name(grantee), ', ') AS grantees,
				bool_and(is_initial) AS are_initial
			FROM errand_setup.privileges GROUP BY kind, name) held USING (kind, name)
		WHERE acl <> plain_acl OR initial_acl <> plain_acl OR NOT are_initial
	LOOP
		PERFORM errand_setup.run_outside(format('REVOKE ALL ON %s %s FROM %s CASCADE',
			object.kind, object.identity, coalesce(object.grantees, 'PUBLIC')));
		EXECUTE format('GRANT ALL ON %s %s TO %s%s', object.kind, object.identity, object.owner::regrole,
			CASE WHEN object.kind IN ('ROUTINE', 'TYPE') THEN ', PUBLIC' END);
	END LOOP;
END
$$;

-- sql-script: privileges

CREATE UNLOGGED TABLE errand_setup.intended AS
SELECT kind, name, grantee, privilege FROM errand_setup.privileges;

-- An initial privilege that errand did not give came from default privileges.  It
-- is kept only where errand gives the same to PUBLIC: the administrator may have
-- revoked that, and be counting on this.
DO $$
DECLARE
	change record;
	losers text;
BEGIN
	FOR change IN
		SELECT grantor, format('GRANT %s ON %s %s TO %s%s', privilege, kind, identity,
			errand_setup.role_name(grantee), CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END) AS command
		FROM errand_setup.old_privileges JOIN errand_setup.objects USING (kind, name)
		WHERE NOT is_initial OR grantee <> 0 AND (kind, name, 0, privilege) IN (TABLE errand_setup.intended)
		ORDER BY grantor IS NOT NULL, privilege LIKE '%)', place	-- a grant option before its use
	LOOP
		BEGIN
			PERFORM errand_setup.run_outside(change.command, change.grantor);
		EXCEPTION WHEN insufficient_privilege THEN
			RAISE WARNING 'left out %', change.command USING DETAIL =
				format('Role %s gave that privilege, and no longer may.', change.grantor::regrole);
		END;
	END LOOP;

	PERFORM errand_setup.run_outside(
		format('REVOKE %s ON %s %s FROM %s', privilege, kind, identity, errand_setup.role_name(grantee)))
	FROM errand_setup.old_revocations JOIN errand_setup.intended USING (kind, name, grantee, privilege)
	JOIN errand_setup.objects USING (kind, name);

	SELECT string_agg(DISTINCT errand_setup.role_name(grantee), ', ') INTO losers
	FROM errand_setup.old_privileges JOIN errand_setup.old_objects USING (kind, name)
	WHERE is_initial AND kind = 'TABLE' AND name ~ '^_'
		AND (kind, name, grantee) NOT IN (SELECT kind, name, grantee FROM errand_setup.intended)
		AND (kind, name) IN (SELECT kind, name FROM errand_setup.objects);
	IF losers IS NOT NULL THEN
		RAISE WARNING 'default privileges had opened errand''s private tables to %', losers USING
			DETAIL = 'This update has taken those privileges back.',
			HINT = 'Grant SELECT again to a role that dumps or replicates the database.';
	END IF;
END
$$;
