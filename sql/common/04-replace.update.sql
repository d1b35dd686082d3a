-- CREATE OR REPLACE cannot change a function's arguments or result, and DROP
-- fails while anything depends on the function.  So what this script cannot
-- replace in place is moved to errand_setup, and its successor is then created as
-- in a fresh install.  91-rebuild.update.sql turns users' objects to the successors.

-- The new version's routines and views, and the composite types that this script
-- creates.  A routine's head is its statement as far as LANGUAGE.
CREATE UNLOGGED TABLE errand_setup.declared (kind text, name name, head text);
-- sql-script: declarations

-- The installed routine that a declaration replaces in place, or NULL if none.
-- The server is the judge of that: we try it with another body, and roll back.
CREATE FUNCTION errand_setup.replaced_in_place(head text) RETURNS oid
LANGUAGE plpgsql STRICT AS $$
DECLARE
	routine oid;
BEGIN
	EXECUTE head || E'\nLANGUAGE internal AS ''void_in''';
	SELECT oid INTO routine FROM pg_proc
	WHERE pronamespace = 'errand'::regnamespace AND prosrc = 'void_in';
	RAISE transaction_rollback;
EXCEPTION WHEN transaction_rollback OR invalid_function_definition OR wrong_object_type
	OR undefined_object OR undefined_function
THEN
	RETURN routine;
END
$$;

-- Private views and types are made afresh, so they may change in any way.
CREATE UNLOGGED TABLE errand_setup.outgoing AS
SELECT classid, objid, CASE WHEN is_view THEN 'VIEW' ELSE kind END AS kind, name
FROM errand_setup.objects
WHERE is_private AND (is_view
	OR kind = 'TYPE' AND (kind, name) IN (SELECT kind, name FROM errand_setup.declared));

-- What depends directly on an outgoing object or on its type.  A view's rule, or
-- a table's constraint, trigger or default, has the relation for its holder.
CREATE VIEW errand_setup.dependents AS
WITH part (classid, objid, kind, name) AS (
	TABLE errand_setup.outgoing
	UNION
	SELECT own.classid, own.objid, o.kind, o.name
	FROM errand_setup.outgoing o JOIN pg_type t ON o.objid = CASE o.kind
		WHEN 'VIEW' THEN t.typrelid WHEN 'TYPE' THEN t.oid END,
		LATERAL (VALUES (t.tableoid, t.oid), (t.tableoid, t.typarray),
			('pg_class'::regclass, t.typrelid)) own (classid, objid)
)
SELECT d.classid, d.objid, d.objsubid, d.refclassid, part.kind, part.name,
	CASE WHEN relation IS NULL THEN d.classid ELSE 'pg_class'::regclass END AS holder_class,
	coalesce(relation, d.objid) AS holder
FROM part JOIN pg_depend d ON (d.refclassid, d.refobjid, d.deptype) = (part.classid, part.objid, 'n'),
	LATERAL (SELECT CASE d.classid
		WHEN 'pg_rewrite'::regclass THEN (SELECT ev_class FROM pg_rewrite WHERE oid = d.objid)
		WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid FROM pg_trigger WHERE oid = d.objid)
		WHEN 'pg_attrdef'::regclass THEN (SELECT adrelid FROM pg_attrdef WHERE oid = d.objid)
		WHEN 'pg_constraint'::regclass
			THEN (SELECT nullif(conrelid, 0) FROM pg_constraint WHERE oid = d.objid)
		END) held (relation);

WITH staying AS MATERIALIZED (
	SELECT errand_setup.replaced_in_place(head) AS objid FROM errand_setup.declared
	WHERE (kind, name) IN (TABLE errand_setup.old_objects)
	EXCEPT
	SELECT objid FROM errand_setup.dependents
	WHERE classid = 'pg_proc'::regclass AND refclassid = 'pg_type'::regclass
)
INSERT INTO errand_setup.outgoing
SELECT classid, objid, kind, name FROM errand_setup.objects o
WHERE kind = 'ROUTINE' AND NOT EXISTS (SELECT FROM staying s WHERE s.objid = o.objid);

-- The statement that makes a view or a routine again, or NULL for other objects.
-- The settings have constants written exactly.
CREATE FUNCTION errand_setup.definition(classid oid, objid oid) RETURNS text
LANGUAGE sql SET DateStyle = iso SET IntervalStyle = postgres SET extra_float_digits = 3 AS $$
	SELECT pg_get_functiondef(p.oid) FROM pg_proc p
	WHERE (p.tableoid, p.oid) = (classid, objid) AND p.prokind <> 'a'
		AND p.pronamespace NOT IN (SELECT oid FROM pg_namespace WHERE pg_is_other_temp_schema(oid))
	UNION ALL
	SELECT format('CREATE OR REPLACE VIEW %s %s AS %s', v.oid::regclass,
		'WITH (' || nullif(array_to_string(v.reloptions, ', '), '') || ')', pg_get_viewdef(v.oid))
	FROM pg_rewrite r JOIN pg_class v ON v.oid = r.ev_class
	WHERE (r.tableoid, r.oid) = (classid, objid) AND r.rulename = '_RETURN' AND v.relkind = 'v'
		AND NOT pg_is_other_temp_schema(v.relnamespace)
$$;

-- The definitions are read now, while they still show the plain names.
CREATE UNLOGGED TABLE errand_setup.rebuilt AS
SELECT DISTINCT classid, objid, holder_class, holder, kind, name,
	pg_describe_object(classid, objid, objsubid) AS description,
	errand_setup.definition(classid, objid) AS definition,
	(kind, name) IN (SELECT kind, name FROM errand_setup.declared) AS has_successor
FROM errand_setup.dependents
WHERE (holder_class, holder) NOT IN (TABLE errand_setup.members);

DO $$
DECLARE
	obstacles text;
	old record;
BEGIN
	SELECT string_agg(DISTINCT format('%s depends on errand.%I, which %s.',
		regexp_replace(description, '^rule _RETURN on ', ''), name,
		CASE WHEN has_successor THEN 'changes' ELSE 'is removed' END), E'\n')
	INTO obstacles FROM errand_setup.rebuilt WHERE definition IS NULL OR NOT has_successor;
	IF obstacles IS NOT NULL THEN
		RAISE dependent_objects_still_exist USING
			MESSAGE = 'cannot update errand because other objects depend on what it replaces',
			DETAIL = obstacles,
			HINT = 'Drop those objects, update errand, and create them again, all in one transaction. '
				'An object that calls errand through a function of your own is never in the way.';
	END IF;

	FOR old IN
		SELECT o.kind, identity FROM errand_setup.outgoing o JOIN errand_setup.objects USING (classid, objid)
		ORDER BY o.kind <> 'ROUTINE'	-- a routine's identity names its arguments' types
	LOOP
		EXECUTE format('ALTER %s %s SET SCHEMA errand_setup', old.kind, old.identity);
	END LOOP;
END
$$;
