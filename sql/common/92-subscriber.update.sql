-- A subscription does not gain the update's new tables by itself.
DO $$
DECLARE
	subscription name := (
		SELECT min(s.subname) FROM pg_subscription s JOIN pg_subscription_rel r ON r.srsubid = s.oid
		WHERE ('pg_class'::regclass, r.srrelid) IN (TABLE errand_setup.members));
	missing text := (
		SELECT string_agg(c.oid::regclass::text, ', ' ORDER BY c.relname)
		FROM pg_extension e JOIN pg_class c ON c.oid = ANY (e.extconfig)
		WHERE c.relnamespace = 'errand'::regnamespace AND c.relkind = 'r'
			AND c.oid NOT IN (SELECT srrelid FROM pg_subscription_rel));
BEGIN
	IF subscription IS NOT NULL AND missing IS NOT NULL THEN
		RAISE WARNING 'subscription "%" lacks some of errand''s tables', subscription USING
			DETAIL = format('It lacks %s.', missing),
			HINT = format('Once the publisher is updated too, run ALTER SUBSCRIPTION %I REFRESH PUBLICATION.',
				subscription);
	END IF;
END
$$;
