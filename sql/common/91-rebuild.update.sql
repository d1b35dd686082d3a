-- Binds users' views and routines to the successors of what 04-replace.update.sql
-- moved away.  Each keeps its identity, and so its privileges and its dependents.
--
-- We make one as a superuser, since its owner may have no right to create objects
-- in its schema.  But reading a constant of a user's type can run the checks of a
-- domain, which are that user's code.  Such an object is made as its owner.
DO $$
DECLARE
	object record;
	reason text;
BEGIN
	FOR object IN
		SELECT DISTINCT pg_describe_object(holder_class, holder, 0) AS description, definition,
			CASE WHEN NOT EXISTS (
				SELECT FROM pg_depend d JOIN pg_type t ON (t.tableoid, t.oid) = (d.refclassid, d.refobjid)
				WHERE (d.classid, d.objid) = (r.classid, r.objid) AND t.typtype <> 'e'
					AND (t.typtype <> 'b' OR t.typelem <> 0)
					AND (t.typnamespace NOT IN ('errand'::regnamespace, 'errand_setup'::regnamespace)
						OR NOT (SELECT rolsuper FROM pg_roles WHERE oid = t.typowner)))
			THEN NULL
			WHEN holder_class = 'pg_proc'::regclass THEN (SELECT proowner FROM pg_proc WHERE oid = holder)
			ELSE (SELECT relowner FROM pg_class WHERE oid = holder) END AS maker
		FROM errand_setup.rebuilt r
	LOOP
		BEGIN
			PERFORM errand_setup.run_outside(object.definition, object.maker);
		EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
			RAISE dependent_objects_still_exist USING
				MESSAGE = format('cannot update errand because %s cannot be rebuilt', object.description),
				DETAIL = SQLERRM,
				HINT = 'Drop it, update errand, and create it again, all in one transaction.';
		END;
	END LOOP;

	-- The last part drops the outgoing objects, and must take nothing else along.
	SELECT string_agg(DISTINCT format('%s depends on the old errand.%I.',
		pg_describe_object(classid, objid, objsubid), name), E'\n')
	INTO reason FROM errand_setup.dependents
	WHERE (pg_identify_object(holder_class, holder, 0)).schema IS DISTINCT FROM 'errand_setup';
	IF reason IS NOT NULL THEN
		RAISE dependent_objects_still_exist USING
			MESSAGE = 'cannot update errand because other objects depend on what it replaces',
			DETAIL = reason,
			HINT = 'Drop those objects, update errand, and create them again, all in one transaction.';
	END IF;
END
$$;
