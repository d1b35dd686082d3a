\echo Use "CREATE EXTENSION errand" to load this file. \quit

-- CREATE EXTENSION adopts an existing schema.  Its owner could then plant
-- objects for the workers, which are superusers, to run.  Nobody else can see a
-- schema that is not yet committed, and this script resets its privileges.
DO $$
BEGIN
	IF EXISTS (
		SELECT FROM pg_catalog.pg_namespace n, pg_catalog.pg_roles r
		WHERE n.nspname OPERATOR(pg_catalog.=) 'errand'
			AND NOT r.rolsuper
			AND (r.oid OPERATOR(pg_catalog.=) n.nspowner
				OR n.xmin OPERATOR(pg_catalog.<>) pg_catalog.xid(pg_catalog.pg_current_xact_id()) AND EXISTS (
					SELECT FROM pg_catalog.aclexplode(n.nspacl) a
					WHERE a.privilege_type OPERATOR(pg_catalog.=) 'CREATE'
						AND (a.grantee OPERATOR(pg_catalog.=) r.oid
							OR a.grantee OPERATOR(pg_catalog.=) 0::pg_catalog.oid))))
	THEN
		RAISE EXCEPTION 'schema "errand" is owned or writable by a role that is not a superuser'
			USING ERRCODE = 'insufficient_privilege',
				HINT = 'Drop or rename the schema, and let CREATE EXTENSION create it.';
	END IF;
END
$$;

GRANT USAGE ON SCHEMA errand TO PUBLIC;

CREATE FUNCTION errand._installed() RETURNS void
	LANGUAGE c AS 'MODULE_PATHNAME', 'errand_installed';
SELECT errand._installed();
DROP FUNCTION errand._installed();
