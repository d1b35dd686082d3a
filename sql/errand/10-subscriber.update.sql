-- A publisher with 0.1.0 names a row of _key by its queue and key alone, and a
-- subscriber whose identity has more columns can never apply that.  One that lacks
-- _edge was last refreshed with 0.1.0, so such changes may be still to come.  It
-- gets an identity that suits every version, until src/store/subscriber.c drops it.
DO $$
BEGIN
	IF 'errand._key'::regclass IN (SELECT srrelid FROM pg_subscription_rel)
		AND 'errand._edge'::regclass NOT IN (SELECT srrelid FROM pg_subscription_rel)
	THEN
		CREATE UNIQUE INDEX _key_as_published ON errand._key (queue, unique_key);
		ALTER TABLE errand._key REPLICA IDENTITY USING INDEX _key_as_published;
	END IF;
END
$$;
