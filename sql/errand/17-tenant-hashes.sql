-- A tenant's hashes are of its name's bytes, so they change with the database's
-- encoding.  Groups' and crons' are generated columns, which no dump carries.  These
-- are not, so they are made again here.

-- As a restore writes each row.
CREATE OR REPLACE FUNCTION errand._tenant_arriving() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
	IF TG_TABLE_NAME = '_turn' THEN
		NEW.line := hashtextextended(NEW.tenant, NEW.priority);
	ELSIF NEW.tenant_line IS NOT NULL THEN
		NEW.tenant_line := hashtextextended(NEW.tenant, NEW.priority);
	END IF;
	IF NEW.tenant_hash IS NOT NULL THEN
		NEW.tenant_hash := hashtextextended(NEW.tenant, 0);
	END IF;
	RETURN NEW;
END
$$;

CREATE TRIGGER arriving BEFORE INSERT ON errand._active
	FOR EACH ROW WHEN (NEW.tenant IS NOT NULL) EXECUTE FUNCTION errand._tenant_arriving();
CREATE TRIGGER arriving BEFORE INSERT ON errand._turn
	FOR EACH ROW EXECUTE FUNCTION errand._tenant_arriving();

-- For rows that fired no trigger, the scheduler calls this when it sweeps.  Those of a
-- subscriber must wait until it takes over, since the publisher names a row of _turn
-- by its hash.  Returns false if a row was locked.
--
-- A ready job has its ticket's hash.  So to find that all is well it reads only the
-- tickets and the running jobs, and the tickets are mended last.
CREATE OR REPLACE FUNCTION errand._rehash_tenants() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
	stale tid[];
	mended bigint;
BEGIN
	IF NOT EXISTS (SELECT FROM errand._turn WHERE line <> hashtextextended(tenant, priority))
		AND NOT EXISTS (SELECT FROM errand._active WHERE tenant_hash <> hashtextextended(tenant, 0))
	THEN
		RETURN true;
	END IF;

	stale := ARRAY(
		SELECT ctid FROM errand._active
		WHERE state = 't' AND tenant_line <> hashtextextended(tenant, priority)
			OR tenant_hash <> hashtextextended(tenant, 0));
	UPDATE errand._active SET
		tenant_line = CASE state WHEN 't' THEN hashtextextended(tenant, priority) END,
		tenant_hash = CASE state WHEN 'n' THEN hashtextextended(tenant, 0) END
	WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM errand._active WHERE ctid = ANY (stale) FOR UPDATE SKIP LOCKED));
	GET DIAGNOSTICS mended = ROW_COUNT;
	IF mended < cardinality(stale) THEN
		RETURN false;
	END IF;

	stale := ARRAY(SELECT ctid FROM errand._turn WHERE line <> hashtextextended(tenant, priority));
	UPDATE errand._turn
	SET line = hashtextextended(tenant, priority), tenant_hash = hashtextextended(tenant, 0)
	WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM errand._turn WHERE ctid = ANY (stale) FOR UPDATE SKIP LOCKED));
	GET DIAGNOSTICS mended = ROW_COUNT;
	RETURN mended = cardinality(stale);
END
$$;
