-- Any role with the TRIGGER privilege could once add the triggers that
-- src/store/as_owner.c now leaves to superusers.  No catalog says who added one.
DO $$
DECLARE
	suspect record;
BEGIN
	FOR suspect IN
		SELECT t.tgname, c.oid::regclass AS relation
		FROM pg_trigger t JOIN pg_class c ON c.oid = t.tgrelid JOIN pg_proc p ON p.oid = t.tgfoid
		WHERE (c.tableoid, c.oid) IN (TABLE errand_setup.members) AND t.tgenabled = 'O'
			AND (p.tableoid, p.oid) NOT IN (TABLE errand_setup.members) AND NOT t.tgisinternal
			AND (t.tgqual IS NOT NULL OR c.relname IN ('_node', '_router_layout')
				OR c.relname = '_handler' AND t.tgtype & 2 <> 0)	-- BEFORE
			AND EXISTS (
				SELECT FROM pg_roles r WHERE NOT r.rolsuper
					AND (r.oid = p.proowner OR has_table_privilege(r.oid, c.oid, 'TRIGGER')))
	LOOP
		EXECUTE format('ALTER TABLE %s DISABLE TRIGGER %I', suspect.relation, suspect.tgname);
		RAISE WARNING 'disabled trigger "%" on %', suspect.tgname, suspect.relation USING
			DETAIL = 'It could use a superuser''s rights, and a role that is none may have added it.',
			HINT = 'If you trust it, run ALTER TABLE ... ENABLE TRIGGER.';
	END LOOP;
END
$$;
