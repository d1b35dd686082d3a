-- All that defines schema errand and its extension, without OIDs.
WITH relation AS (SELECT * FROM pg_class WHERE relnamespace = 'errand'::regnamespace),
extension AS (SELECT * FROM pg_extension WHERE extname LIKE 'errand%'),
member AS (
	SELECT classid, objid, pg_describe_object(classid, objid, 0) AS name,
		acldefault(CASE classid WHEN 'pg_proc'::regclass THEN 'f' WHEN 'pg_type'::regclass THEN 'T'
			ELSE 'r' END::"char", (SELECT extowner FROM extension)) AS plain
	FROM pg_depend WHERE deptype = 'e' AND refobjid IN (SELECT oid FROM extension))
SELECT concat('version ', extversion) FROM extension
UNION ALL
SELECT concat('dumps ', dumped::regclass, ' ', condition)
FROM extension, unnest(extconfig, extcondition) AS d (dumped, condition)
UNION ALL
SELECT concat('member ', (name,
	(SELECT description FROM pg_description WHERE (classoid, objoid, objsubid) = (classid, objid, 0)),
	-- Initial privileges that equal the server's plain ones are as good as none.
	ARRAY(SELECT unnest(initprivs)::text FROM pg_init_privs
		WHERE (classoid, objoid) = (classid, objid)
			AND NOT (initprivs @> plain AND initprivs <@ plain) ORDER BY 1)))
FROM member
UNION ALL
SELECT concat('schema ', ARRAY(SELECT unnest(nspacl)::text ORDER BY 1))
FROM pg_namespace WHERE nspname = 'errand'
UNION ALL
SELECT concat('relation ', (relname, relkind, relpersistence, relreplident, relrowsecurity,
	(SELECT amname FROM pg_am WHERE oid = relam),
	ARRAY(SELECT unnest(reloptions) ORDER BY 1),
	ARRAY(SELECT unnest(t.reloptions) FROM pg_class t WHERE t.oid = r.reltoastrelid ORDER BY 1),
	ARRAY(SELECT unnest(coalesce(relacl, acldefault('r', relowner)))::text ORDER BY 1),
	pg_get_indexdef(oid), pg_get_viewdef(oid)))
FROM relation r
UNION ALL
-- By number, dropped ones too: the library reads columns by their position.
SELECT concat('column ', (relname, attnum, attname, format_type(atttypid, atttypmod),
	attcollation::regcollation, attnotnull, attstorage, attcompression, attidentity,
	attgenerated, attacl, pg_get_expr(adbin, adrelid), col_description(attrelid, attnum),
	-- Some servers stamp each column with a number of their own.
	ARRAY(SELECT o FROM unnest(attoptions) o WHERE o NOT LIKE 'pg_attver=%' ORDER BY 1)))
FROM relation r JOIN pg_attribute ON attrelid = r.oid AND attnum > 0
LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
UNION ALL
SELECT concat('constraint ', (conrelid::regclass, conname, pg_get_constraintdef(oid)))
FROM pg_constraint WHERE connamespace = 'errand'::regnamespace
UNION ALL
SELECT concat('sequence ', (seqrelid::regclass, seqtypid::regtype, seqstart, seqincrement,
	seqmin, seqmax, seqcache, seqcycle))
FROM pg_sequence WHERE seqrelid IN (SELECT oid FROM relation)
UNION ALL
SELECT concat('trigger ', (pg_get_triggerdef(oid), tgenabled))
FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM relation) AND NOT tgisinternal
UNION ALL
SELECT concat('policy ', p) FROM pg_policies p WHERE schemaname = 'errand'
UNION ALL
SELECT concat('type ', (typname, typtype, format_type(typbasetype, typtypmod),
	ARRAY(SELECT unnest(coalesce(typacl, acldefault('T', typowner)))::text ORDER BY 1),
	ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)))
FROM pg_type t WHERE typnamespace = 'errand'::regnamespace
UNION ALL
SELECT concat('routine ', (pg_get_functiondef(oid),
	ARRAY(SELECT unnest(coalesce(proacl, acldefault('f', proowner)))::text ORDER BY 1)))
FROM pg_proc WHERE pronamespace = 'errand'::regnamespace
