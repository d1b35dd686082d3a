-- A shard's own copy of the layout, by which it passes requests on while the
-- router is down.  src/store/shard_map.c reads it.
--
--   {"version": 7, "edition": 7, "self": "a", "secret": TEXT,
--    "shards": [{"shard": "a", "url": "http://a:8432", "nodes": [1]}, ...],
--    "placed": {QUEUE: SHARD, ...},
--    "moves": {QUEUE: {"shard": TARGET, "sources": [SHARD, ...], "held": BOOL}, ...},
--    "moved": [{"shard": SHARD, "first_id": ID, "last_id": ID}, ...]}

-- As a constraint, it also sees the rows that a restore or a subscription writes.
CREATE OR REPLACE FUNCTION errand._shard_map_written() RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_shard_map_written';

CREATE TABLE errand._shard_map (
	only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
	map jsonb NOT NULL,
	CONSTRAINT written CHECK (errand._written(NULL)),
	CONSTRAINT announced CHECK (errand._shard_map_written())
) USING heap;

SELECT pg_catalog.pg_extension_config_dump('errand._shard_map', '');
GRANT SELECT, INSERT, UPDATE ON errand._shard_map TO pg_database_owner;

CREATE OR REPLACE FUNCTION errand._remember_map(map jsonb) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
	INSERT INTO errand._shard_map AS known (map) VALUES ($1)
	ON CONFLICT (only_row) DO UPDATE SET map = excluded.map
	WHERE known.map -> 'version' <= excluded.map -> 'version'
$$;

-- A router's sessions ask for this, whatever their role.
CREATE OR REPLACE FUNCTION errand._map_edition() RETURNS bigint
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT (map -> 'edition')::bigint FROM errand._shard_map $$;

CREATE OR REPLACE FUNCTION errand.forget_layout() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
	UPDATE errand._shard_map SET map = map - 'edition' - 'secret' || '{"shards": []}' WHERE map -> 'shards' <> '[]';
	IF FOUND THEN
		PERFORM errand._audit_owner('forget_layout', '', '{}');
	END IF;
END
$$;
COMMENT ON FUNCTION errand.forget_layout IS
	'Lets a shard that has been removed, or a copy of a shard, stand alone and accept every queue. '
	'For the database''s owner.';

REVOKE EXECUTE ON FUNCTION errand.forget_layout FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand.forget_layout TO pg_database_owner;
