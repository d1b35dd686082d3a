-- What keeps a row of _handler from giving anyone a right: see src/handlers/trust.c.

CREATE OR REPLACE FUNCTION errand._may_set_handler(queue text, role oid) RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'errand_may_set_handler';

-- The row is marked and not refused, or one such handler would fail the restore of all.
CREATE OR REPLACE FUNCTION errand._handler_arriving() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
	IF NOT errand._may_set_handler(NEW.queue, NEW.role) THEN
		NEW.doubted_writer := current_user;
	END IF;
	RETURN NEW;
END
$$;

CREATE TRIGGER arriving BEFORE INSERT OR UPDATE ON errand._handler
	FOR EACH ROW EXECUTE FUNCTION errand._handler_arriving();
ALTER TABLE errand._handler ENABLE ALWAYS TRIGGER arriving;

-- A trigger can be disabled or replaced, and a constraint cannot.
ALTER TABLE errand._handler ADD CONSTRAINT _handler_writer_check
	CHECK (doubted_writer IS NOT NULL OR errand._may_set_handler(queue, role));

-- pg_upgrade and physical standbys keep a materialized view's row.  No dump or
-- publication has it, and no role can write it.
CREATE OR REPLACE FUNCTION errand._cluster_secret() RETURNS bytea
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_cluster_secret';
REVOKE EXECUTE ON FUNCTION errand._cluster_secret FROM PUBLIC;

CREATE MATERIALIZED VIEW errand._signing_key USING heap AS SELECT errand._cluster_secret() AS key;
