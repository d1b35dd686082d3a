-- A subscriber passes over two kinds of grant, since a duplicate key would stop its
-- replication for good.  Those of dropped roles all arrive with the role 0.  And it
-- keeps what it had for a role that the publisher dropped, so it may have the grant
-- already if the publisher makes that role again.
CREATE OR REPLACE FUNCTION errand._grant_arriving() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
	IF NEW.role = 0::oid OR EXISTS (
		SELECT FROM errand._grant g
		WHERE (g.is_prefix, g.queue, g.role, g.access)
			= (NEW.is_prefix, NEW.queue, NEW.role, NEW.access))
	THEN
		RETURN NULL;
	END IF;
	RETURN NEW;
END
$$;

CREATE TRIGGER arriving BEFORE INSERT ON errand._grant
	FOR EACH ROW EXECUTE FUNCTION errand._grant_arriving();
ALTER TABLE errand._grant ENABLE REPLICA TRIGGER arriving;
