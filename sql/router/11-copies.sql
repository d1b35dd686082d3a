-- The shards' copies of the layout.  sql/errand/53-shard-map.sql has their form.
--
-- A change sends them as it commits, so a rollback sends nothing.  Each names its
-- edition, which is the version of the last change that committed.  So a greeting
-- can tell a copy that has missed a change, or has one whose commit then failed,
-- and replaces it.

CREATE TABLE errand._shard_url (
	shard text COLLATE "C" PRIMARY KEY,
	url text NOT NULL
) USING heap;

-- It has no row before the first change.  A change locks it until it commits.
CREATE TABLE errand._edition (
	only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
	edition bigint NOT NULL,
	removed text[] NOT NULL DEFAULT '{}',	-- shards that are to hear of it too
	added text[] NOT NULL DEFAULT '{}'		-- shards that it adds
) USING heap;

-- By this a shard tells another shard's request from a client's.  The first change makes it.
CREATE TABLE errand._shard_secret (
	only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
	secret uuid NOT NULL DEFAULT gen_random_uuid()
) USING heap;

SELECT pg_catalog.pg_extension_config_dump('errand._shard_url', '');
SELECT pg_catalog.pg_extension_config_dump('errand._shard_secret', '');
SELECT pg_catalog.pg_extension_config_dump('errand._edition', '');
GRANT SELECT ON errand._shard_url, errand._edition TO PUBLIC;
GRANT INSERT, UPDATE, DELETE ON errand._shard_url, errand._edition TO pg_database_owner;
GRANT SELECT, INSERT, UPDATE ON errand._shard_secret TO pg_database_owner;

CREATE OR REPLACE FUNCTION errand._own_edition() RETURNS bigint
LANGUAGE sql STABLE AS 'SELECT coalesce(max(edition), 0) FROM errand._edition';

CREATE OR REPLACE FUNCTION errand._own_map() RETURNS jsonb
LANGUAGE sql AS $$
	SELECT jsonb_build_object(
		'version', errand._own_version(),
		'edition', errand._own_edition(),
		'secret', (SELECT secret FROM errand._shard_secret),
		'shards', ARRAY(
			SELECT jsonb_build_object('shard', shard, 'url', url, 'nodes', array_agg(node ORDER BY node))
			FROM errand._shard LEFT JOIN errand._shard_url USING (shard)
			GROUP BY shard, url ORDER BY shard),
		'placed', (SELECT coalesce(jsonb_object_agg(queue, shard), '{}') FROM errand._placement),
		'moves', (SELECT coalesce(jsonb_object_agg(
			queue, jsonb_build_object('shard', shard, 'sources', sources, 'held', is_held)), '{}') FROM errand._move),
		'moved', ARRAY(
			SELECT jsonb_build_object('shard', shard, 'first_id', first_id, 'last_id', last_id)
			FROM errand._moved ORDER BY shard, node))
$$;

CREATE OR REPLACE FUNCTION errand._map_at(shard text) RETURNS SETOF jsonb
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard); RUN ON 0;
	SELECT map FROM errand._shard_map;
$$;

CREATE OR REPLACE FUNCTION errand._tell_map(shard text, map jsonb) RETURNS void
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard); RUN ON 0;
	SELECT errand._remember_map(map || pg_catalog.jsonb_build_object('self', shard));
$$;

-- Ends a change of routing, of a URL or of a move's state.
CREATE OR REPLACE FUNCTION errand._publish_layout(removed text = NULL) RETURNS void
LANGUAGE sql AS $$
	LOCK errand._edition IN EXCLUSIVE MODE;
	SELECT errand._raise_version(errand._own_version() + 1);
	SELECT errand._tell_shards(errand._own_version(), errand._own_shards());
	INSERT INTO errand._shard_secret DEFAULT VALUES ON CONFLICT DO NOTHING;
	INSERT INTO errand._edition (edition) VALUES (0) ON CONFLICT DO NOTHING;
	UPDATE errand._edition SET edition = errand._own_version(), removed = array_remove(removed || $1, NULL);
$$;

-- Until its copy came, a shard could make a queue whose hash now names a shard that
-- is being added.  This places each such queue where it is.
CREATE OR REPLACE FUNCTION errand._settle_late_queues(shard text, added text[]) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM errand._producers_at(shard, current_setting('errand_router.short_timeout')::interval);
	INSERT INTO errand._placement
	SELECT late, _settle_late_queues.shard FROM errand._queues_at(shard) late
	WHERE errand.shard_of(late) = ANY (array_remove(added, shard))
	ON CONFLICT DO NOTHING;
	RETURN FOUND;
END
$$;

CREATE OR REPLACE FUNCTION errand._send_copies() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
	joined text[] := (SELECT added FROM errand._edition);
	has_placed boolean := false;
	map jsonb;
	name text;
BEGIN
	-- Of a transaction's changes, only the last need be sent.
	IF NEW.edition <> errand._own_edition() THEN
		RETURN NULL;
	END IF;
	map := errand._own_map();
	FOR name IN SELECT shard FROM errand._shard UNION SELECT unnest(NEW.removed) COLLATE "C" LOOP
		BEGIN
			PERFORM errand._skip_if_silent(name);
			PERFORM errand._tell_map(name, map);
			IF joined <> '{}' AND name <> ALL (NEW.removed) THEN
				has_placed := errand._settle_late_queues(name, joined) OR has_placed;
			END IF;
		EXCEPTION WHEN OTHERS THEN
			-- _tell_shards() has warned of an outage.  A removed shard's server may be gone.
			IF NOT errand._is_outage(SQLERRM) AND name IN (SELECT shard FROM errand._shard) THEN
				RAISE;
			END IF;
		END;
	END LOOP;
	UPDATE errand._edition SET removed = '{}', added = '{}' WHERE removed || added <> '{}';
	IF has_placed THEN
		PERFORM errand._publish_layout();
	END IF;
	RETURN NULL;
END
$$;

-- A restore only inserts, and so sends nothing.
CREATE CONSTRAINT TRIGGER send_copies AFTER UPDATE OF edition ON errand._edition
	INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION errand._send_copies();

-- Replaces a shard's copy, unless this transaction could have another layout in
-- view than the one that last committed.  It leaves no lock and raises nothing:
-- errand.shards reports a copy that is still out of date.
CREATE OR REPLACE FUNCTION errand._renew_copy(name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	IF pg_is_in_recovery() OR current_setting('transaction_isolation') <> 'read committed'
		OR name NOT IN (SELECT shard FROM errand._shard) OR EXISTS (
			SELECT FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
			WHERE l.pid = pg_backend_pid() AND l.mode <> 'AccessShareLock'
				AND c.relnamespace = 'errand'::regnamespace AND c.relkind = 'r')
	THEN
		RETURN;
	END IF;
	LOCK errand._edition IN SHARE MODE NOWAIT;

	-- Shards tell which of two copies is the later by its version.
	IF (errand._layout_at(name)).edition > errand._own_edition() THEN
		PERFORM errand._raise_version(errand._own_version() + 1);
	END IF;
	PERFORM errand._tell_map(name, errand._own_map());
	RAISE transaction_rollback;		-- which frees the lock
EXCEPTION
	WHEN transaction_rollback OR lock_not_available THEN
		NULL;
	WHEN OTHERS THEN
		RAISE LOG 'could not give shard "%" its copy of the layout: %', name, SQLERRM;
END
$$;

-- Does that as the database's owner, since only its user mappings have the right.
CREATE OR REPLACE FUNCTION errand._renew_copy_as_owner(shard text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'errand_router_renew_copy';

-- For a stale router: takes the secret, URLs and placements of the latest copy.  It
-- leaves the queues that exist to its caller, which places them where they are found.
CREATE OR REPLACE FUNCTION errand._learn_from_copies() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	latest jsonb := (
		SELECT map FROM (SELECT DISTINCT shard FROM errand._shard) s, errand._map_at(s.shard) map
		ORDER BY map -> 'version' DESC LIMIT 1);
BEGIN
	IF latest IS NULL THEN
		RETURN;
	END IF;
	INSERT INTO errand._shard_secret (secret)
	SELECT (latest ->> 'secret')::uuid WHERE latest ->> 'secret' IS NOT NULL
	ON CONFLICT (only_row) DO UPDATE SET secret = excluded.secret;

	DELETE FROM errand._shard_url;
	INSERT INTO errand._shard_url
	SELECT * FROM jsonb_to_recordset(latest -> 'shards') AS listed (shard text, url text)
	WHERE url IS NOT NULL AND shard IN (SELECT shard FROM errand._shard);

	INSERT INTO errand._placement
	SELECT * FROM jsonb_each_text(latest -> 'placed') AS placed (queue, shard)
	WHERE shard IN (SELECT shard FROM errand._shard) AND queue NOT IN (
		SELECT name FROM (SELECT DISTINCT shard FROM errand._shard) s, errand._queues_at(s.shard) name)
	ON CONFLICT (queue) DO UPDATE SET shard = excluded.shard;
END
$$;

CREATE OR REPLACE FUNCTION errand.set_shard_url(shard text, url text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	parts text[] := regexp_match(url COLLATE "C",
		'^\s*(https?://(?:[a-z0-9._-]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?)/?\s*$', 'i');
BEGIN
	IF url IS NOT NULL AND (parts IS NULL OR parts[2]::integer NOT BETWEEN 1 AND 65535) THEN
		RAISE invalid_parameter_value USING MESSAGE = 'invalid url',
			DETAIL = 'It must be http:// or https://, a host, and perhaps a port, with no user or path.';
	END IF;
	PERFORM errand._change_layout();
	PERFORM errand._require_shard(shard);
	IF url IS NULL THEN
		DELETE FROM errand._shard_url u WHERE u.shard = set_shard_url.shard;
	ELSE
		INSERT INTO errand._shard_url AS u VALUES (shard, lower(parts[1] COLLATE "C"))
		ON CONFLICT ON CONSTRAINT _shard_url_pkey DO UPDATE SET url = excluded.url
		WHERE u.url <> excluded.url;
	END IF;
	IF FOUND THEN
		PERFORM errand._audit_owner('set_shard_url', '',
			jsonb_build_object('shard', shard, 'url', parts[1]));
		PERFORM errand._publish_layout();
	END IF;
END
$$;
COMMENT ON FUNCTION errand.set_shard_url IS
	'Says where the other shards reach this one''s HTTP port, such as http://shard1:8432. NULL '
	'removes the URL. For the router''s owner.';

REVOKE EXECUTE ON FUNCTION errand.set_shard_url, errand._tell_map FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand.set_shard_url, errand._tell_map TO pg_database_owner;
