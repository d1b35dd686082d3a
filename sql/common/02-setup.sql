-- What the script itself works with.  The last part drops this schema again.
-- Its tables are unlogged, so that no publication sends their rows.
CREATE SCHEMA errand_setup;

-- The planner takes these views to be huge, so it might compile queries that read little.
SET LOCAL jit = off;

-- Runs a command as if it were not part of this script: as that role, if one is given.
CREATE FUNCTION errand_setup.run_outside(command text, role oid = NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_run_outside_script';

CREATE VIEW errand_setup.members AS
SELECT d.classid, d.objid
FROM pg_depend d JOIN pg_extension e ON (d.refclassid, d.refobjid) = (e.tableoid, e.oid)
WHERE d.deptype = 'e' AND e.extname IN ('errand', 'errand_router');

-- The objects that have privileges.  errand overloads no name, so a kind and a
-- name identify an object from one version to the next.  initial_acl is what the
-- last script left; pg_dump writes how acl differs from it.
CREATE VIEW errand_setup.objects AS
SELECT o.classid, o.objid, o.kind, o.name, o.identity, o.owner, o.is_view,
	o.name ~ '^_' AS is_private, plain_acl,
	coalesce(o.acl, plain_acl) AS acl, coalesce(i.initprivs, plain_acl) AS initial_acl
FROM (
	SELECT tableoid, oid, 'ROUTINE', 'f', proname, oid::regprocedure::text, proowner, proacl, false
	FROM pg_proc WHERE pronamespace = 'errand'::regnamespace
	UNION ALL
	SELECT tableoid, oid, CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END,
		CASE relkind WHEN 'S' THEN 's' ELSE 'r' END,
		relname, oid::regclass::text, relowner, relacl, relkind = 'v'
	FROM pg_class WHERE relnamespace = 'errand'::regnamespace AND relkind NOT IN ('i', 'c')
	UNION ALL
	SELECT tableoid, oid, 'TYPE', 'T', typname, oid::regtype::text, typowner, typacl, false
	FROM pg_type t WHERE typnamespace = 'errand'::regnamespace AND typarray <> 0
		AND NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = t.typrelid AND c.relkind <> 'c')
	UNION ALL
	SELECT tableoid, oid, 'SCHEMA', 'n', nspname, nspname, nspowner, nspacl, false
	FROM pg_namespace WHERE nspname = 'errand'
) o (classid, objid, kind, code, name, identity, owner, acl, is_view)
CROSS JOIN acldefault(o.code::"char", o.owner) plain_acl
LEFT JOIN pg_init_privs i ON (i.classoid, i.objoid, i.objsubid) = (o.classid, o.objid, 0)
WHERE o.kind = 'SCHEMA' OR (o.classid, o.objid) IN (TABLE errand_setup.members);

-- What roles other than the owner hold, in the order in which they were given it.
-- A grantor of NULL is the owner, and a grantee of 0 is PUBLIC.
CREATE VIEW errand_setup.privileges AS
SELECT o.kind, o.name, nullif(a.grantor, o.owner) AS grantor, a.grantee,
	a.privilege_type || columns AS privilege, a.is_grantable, a.ordinality AS place,
	columns = '' AND a.grantor = o.owner AND (a.grantee, a.privilege_type, a.is_grantable) IN (
		SELECT grantee, privilege_type, is_grantable FROM aclexplode(o.initial_acl)) AS is_initial
FROM errand_setup.objects o,
	LATERAL (
		SELECT '', o.acl
		UNION ALL
		SELECT format(' (%I)', attname), attacl FROM pg_attribute
		WHERE o.kind = 'TABLE' AND attrelid = o.objid AND attacl IS NOT NULL AND NOT attisdropped
	) held (columns, acl),
	aclexplode(nullif(held.acl, '{}')) WITH ORDINALITY a
WHERE a.grantee <> o.owner;

-- What they held when the last script ended, and no longer do.
CREATE VIEW errand_setup.revocations AS
SELECT o.kind, o.name, a.grantee, a.privilege_type AS privilege
FROM errand_setup.objects o, aclexplode(o.initial_acl) a
WHERE o.acl <> o.initial_acl AND a.grantee <> o.owner AND (a.grantee, a.privilege_type) NOT IN (
	SELECT grantee, privilege_type FROM aclexplode(nullif(o.acl, '{}')));

-- An update notes these before it changes anything.  In an install they are empty.
CREATE UNLOGGED TABLE errand_setup.old_objects AS
SELECT kind, name FROM errand_setup.objects WITH NO DATA;
CREATE UNLOGGED TABLE errand_setup.old_privileges AS TABLE errand_setup.privileges WITH NO DATA;
CREATE UNLOGGED TABLE errand_setup.old_revocations AS TABLE errand_setup.revocations WITH NO DATA;
