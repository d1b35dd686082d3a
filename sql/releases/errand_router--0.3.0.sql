\echo Use "CREATE EXTENSION errand_router" to load this file. \quit

CREATE SCHEMA errand;

CREATE TABLE errand._shard (
	node integer PRIMARY KEY CHECK (node BETWEEN 0 AND 255),
	shard text COLLATE "C" NOT NULL		-- repeats once a shard is renumbered
);

CREATE TABLE errand._placement (
	queue text COLLATE "C" PRIMARY KEY,
	shard text COLLATE "C" NOT NULL
);

-- One row, which producers read and a change of layout truncates and writes
-- again.  So the change waits for them and they for it, consumers wait for
-- neither, and a snapshot older than the change finds the table empty.
CREATE TABLE errand._layout (changed_at timestamptz PRIMARY KEY DEFAULT now());
INSERT INTO errand._layout DEFAULT VALUES;

SELECT pg_catalog.pg_extension_config_dump('errand._shard', '');
SELECT pg_catalog.pg_extension_config_dump('errand._placement', '');

CREATE TYPE errand.claimed_job AS (
	id bigint, receipt text, queue text, payload jsonb, attempt integer, max_attempts integer,
	priority bigint, run_at timestamptz, enqueued_at timestamptz, lease_until timestamptz,
	group_key text, metadata jsonb, progress jsonb
);

-- The moves that have begun and not ended.
CREATE TABLE errand._move (
	queue text COLLATE "C" PRIMARY KEY,
	shard text COLLATE "C" NOT NULL,		-- the target
	home text COLLATE "C" NOT NULL,			-- where it was routed before
	sources text[] COLLATE "C" NOT NULL,
	is_held boolean NOT NULL DEFAULT false	-- the target is ready for new jobs
);

-- A job keeps its id when it moves.  Those of this node and range may be on this shard.
CREATE TABLE errand._moved (
	node integer,
	shard text COLLATE "C",
	first_id bigint NOT NULL,
	last_id bigint NOT NULL,
	PRIMARY KEY (node, shard)
);

SELECT pg_catalog.pg_extension_config_dump('errand._move', '');
SELECT pg_catalog.pg_extension_config_dump('errand._moved', '');

CREATE SEQUENCE errand._layout_version MINVALUE 0;

SELECT pg_catalog.pg_extension_config_dump('errand._layout_version', '');

-- But a stale router that catches up must be stale again if it rolls back.  So
-- the versions that it missed are counted here, and added to the sequence's.
CREATE TABLE errand._missed_versions (
	through bigint PRIMARY KEY,
	missed bigint NOT NULL
);

SELECT pg_catalog.pg_extension_config_dump('errand._missed_versions', '');

-- An administrator may have let other roles create objects in schema errand, or in
-- PL/Proxy's.  With those off the path, no operator or function of theirs can be
-- taken for a built-in one, and the server writes every other name with its schema.
-- It restores the setting when the script ends.
SET LOCAL search_path = pg_catalog, pg_temp;

-- What the script itself works with.  The last part drops this schema again.
-- Its tables are unlogged, so that no publication sends their rows.
CREATE SCHEMA errand_setup;

-- The planner takes these views to be huge, so it might compile queries that read little.
SET LOCAL jit = off;

-- Runs a command as if it were not part of this script: as that role, if one is given.
CREATE FUNCTION errand_setup.run_outside(command text, role oid = NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_run_outside_script';

CREATE VIEW errand_setup.members AS
SELECT d.classid, d.objid
FROM pg_depend d JOIN pg_extension e ON (d.refclassid, d.refobjid) = (e.tableoid, e.oid)
WHERE d.deptype = 'e' AND e.extname IN ('errand', 'errand_router');

-- The objects that have privileges.  errand overloads no name, so a kind and a
-- name identify an object from one version to the next.  initial_acl is what the
-- last script left; pg_dump writes how acl differs from it.
CREATE VIEW errand_setup.objects AS
SELECT o.classid, o.objid, o.kind, o.name, o.identity, o.owner, o.is_view,
	o.name ~ '^_' AS is_private, plain_acl,
	coalesce(o.acl, plain_acl) AS acl, coalesce(i.initprivs, plain_acl) AS initial_acl
FROM (
	SELECT tableoid, oid, 'ROUTINE', 'f', proname, oid::regprocedure::text, proowner, proacl, false
	FROM pg_proc WHERE pronamespace = 'errand'::regnamespace
	UNION ALL
	SELECT tableoid, oid, CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END,
		CASE relkind WHEN 'S' THEN 's' ELSE 'r' END,
		relname, oid::regclass::text, relowner, relacl, relkind = 'v'
	FROM pg_class WHERE relnamespace = 'errand'::regnamespace AND relkind NOT IN ('i', 'c')
	UNION ALL
	SELECT tableoid, oid, 'TYPE', 'T', typname, oid::regtype::text, typowner, typacl, false
	FROM pg_type t WHERE typnamespace = 'errand'::regnamespace AND typarray <> 0
		AND NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = t.typrelid AND c.relkind <> 'c')
	UNION ALL
	SELECT tableoid, oid, 'SCHEMA', 'n', nspname, nspname, nspowner, nspacl, false
	FROM pg_namespace WHERE nspname = 'errand'
) o (classid, objid, kind, code, name, identity, owner, acl, is_view)
CROSS JOIN acldefault(o.code::"char", o.owner) plain_acl
LEFT JOIN pg_init_privs i ON (i.classoid, i.objoid, i.objsubid) = (o.classid, o.objid, 0)
WHERE o.kind = 'SCHEMA' OR (o.classid, o.objid) IN (TABLE errand_setup.members);

-- What roles other than the owner hold, in the order in which they were given it.
-- A grantor of NULL is the owner, and a grantee of 0 is PUBLIC.
CREATE VIEW errand_setup.privileges AS
SELECT o.kind, o.name, nullif(a.grantor, o.owner) AS grantor, a.grantee,
	a.privilege_type || columns AS privilege, a.is_grantable, a.ordinality AS place,
	columns = '' AND a.grantor = o.owner AND (a.grantee, a.privilege_type, a.is_grantable) IN (
		SELECT grantee, privilege_type, is_grantable FROM aclexplode(o.initial_acl)) AS is_initial
FROM errand_setup.objects o,
	LATERAL (
		SELECT '', o.acl
		UNION ALL
		SELECT format(' (%I)', attname), attacl FROM pg_attribute
		WHERE o.kind = 'TABLE' AND attrelid = o.objid AND attacl IS NOT NULL AND NOT attisdropped
	) held (columns, acl),
	aclexplode(nullif(held.acl, '{}')) WITH ORDINALITY a
WHERE a.grantee <> o.owner;

-- What they held when the last script ended, and no longer do.
CREATE VIEW errand_setup.revocations AS
SELECT o.kind, o.name, a.grantee, a.privilege_type AS privilege
FROM errand_setup.objects o, aclexplode(o.initial_acl) a
WHERE o.acl <> o.initial_acl AND a.grantee <> o.owner AND (a.grantee, a.privilege_type) NOT IN (
	SELECT grantee, privilege_type FROM aclexplode(nullif(o.acl, '{}')));

-- An update notes these before it changes anything.  In an install they are empty.
CREATE UNLOGGED TABLE errand_setup.old_objects AS
SELECT kind, name FROM errand_setup.objects WITH NO DATA;
CREATE UNLOGGED TABLE errand_setup.old_privileges AS TABLE errand_setup.privileges WITH NO DATA;
CREATE UNLOGGED TABLE errand_setup.old_revocations AS TABLE errand_setup.revocations WITH NO DATA;

-- How a call reaches a shard.
--
-- The language errand_proxy is PL/Proxy with a time limit: see
-- src/router/proxy.c.  A function in it passes its shard through one of the
-- _to_ functions, whose "wait" is how long the call itself may sleep.

CREATE OR REPLACE FUNCTION errand._proxy_call_handler() RETURNS language_handler
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_call_handler';

CREATE OR REPLACE FUNCTION errand._to_read(shard text, wait interval = NULL) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_to_read';

-- This one refuses a read-only transaction, and a transaction block.
CREATE OR REPLACE FUNCTION errand._to_write(shard text, wait interval = NULL) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_to_write_whole';

-- A function that catches the errors of its writes makes those checks first, with
-- _begin_writes(), and then uses _to_write_part().
CREATE OR REPLACE FUNCTION errand._begin_writes() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_begin_writes';

CREATE OR REPLACE FUNCTION errand._to_write_part(shard text, wait interval = NULL) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_to_write';

-- This one works on a stale router too.
CREATE OR REPLACE FUNCTION errand._to_manage(shard text, wait interval = NULL) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_to_manage';

-- A call that spans shards does this before it asks each.
CREATE OR REPLACE FUNCTION errand._skip_if_silent(shard text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'errand_router_skip_if_silent';

CREATE OR REPLACE FUNCTION errand._shorten_timeout() RETURNS interval
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_shorten_timeout';

-- Has PL/Proxy look at a server and send nothing, for src/router/link.c.
CREATE OR REPLACE FUNCTION errand._call_nothing(shard text) RETURNS SETOF integer
LANGUAGE plproxy AS 'CLUSTER pg_catalog.concat(shard); RUN ON pg_catalog.generate_series(1, 0);';

-- Whether the error just caught means that a shard is out of reach, not that it refused.
CREATE OR REPLACE FUNCTION errand._is_outage(message text) RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'errand_router_is_outage';

CREATE OR REPLACE FUNCTION errand._warn_of(shard text, code text, reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	RAISE WARNING 'left out shard "%"', shard USING ERRCODE = code, DETAIL = reason;
END
$$;

CREATE OR REPLACE FUNCTION errand._require(argument text, value text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	IF value IS NULL THEN
		RAISE null_value_not_allowed USING MESSAGE = format('%s must not be NULL', argument);
	END IF;
END
$$;

CREATE OR REPLACE FUNCTION errand._check_queue(queue text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_check_queue';

CREATE OR REPLACE FUNCTION errand._check_queues(queues text[]) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_check_queues';

CREATE LANGUAGE errand_proxy HANDLER errand._proxy_call_handler;

-- All the queues of the move, in order.  Each has a row.  NULL is this one alone.
ALTER TABLE errand._move ADD tied text[] COLLATE "C";

-- What the router's owner has done to the layout.  The shards record the rest.
CREATE TABLE errand._audit (
	at timestamptz NOT NULL DEFAULT clock_timestamp(),
	xid xid8 DEFAULT pg_current_xact_id(),
	began timestamptz DEFAULT now(),	-- since a restore's transactions reuse ids
	role name DEFAULT current_user,
	action text,
	queue text COLLATE "C",				-- '' for the router as a whole
	details jsonb NOT NULL,
	PRIMARY KEY (began, xid, role, action, queue)
) USING heap;

SELECT pg_catalog.pg_extension_config_dump('errand._audit', '');

-- Calls are merged as on a shard.  A router has no scheduler, so this prunes too.
CREATE OR REPLACE FUNCTION errand._audit_owner(action text, queue text, details jsonb)
RETURNS void LANGUAGE sql AS $$
	DELETE FROM errand._audit WHERE began < now()
		- coalesce(nullif(current_setting('errand.keep_audit', true), ''), '400d')::interval;
	INSERT INTO errand._audit AS a (action, queue, details) VALUES ($1, $2, $3)
	ON CONFLICT ON CONSTRAINT _audit_pkey DO UPDATE SET details = a.details || jsonb_build_object(
		'calls', coalesce((a.details -> 'calls')::bigint, 1) + 1,
		'other_calls', jsonb_path_query_array(
			coalesce(a.details -> 'other_calls', '[]') || $3, '$[0 to 98]'));
$$;

-- Finding queues and jobs that are moving, or have moved.  60-move.sql moves them.

CREATE OR REPLACE FUNCTION errand._refuse_unfinished_move(queue text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	RAISE object_in_use USING MESSAGE = format('queue "%s" is in the middle of a move', queue),
		HINT = format('Unless the move is still running, CALL errand.move_queue(%1$L, %2$L) finishes it, '
			'and CALL errand.abandon_move(%1$L) takes it back.', queue, errand.shard_of(queue));
END
$$;

-- Waits until the queue has moved or, with "to_enqueue", until its target takes
-- new jobs.  Raises if nobody is moving it.
CREATE OR REPLACE FUNCTION errand._await_move(name text, to_enqueue boolean = false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	moves CONSTANT integer := 'errand._move'::regclass::integer;
	alive_at timestamptz := clock_timestamp();
BEGIN
	WHILE EXISTS (SELECT FROM errand._move WHERE queue = name AND NOT (to_enqueue AND is_held)) LOOP
		IF current_setting('transaction_isolation') <> 'read committed' THEN
			RAISE serialization_failure USING MESSAGE =
				format('could not serialize access due to a move of queue "%s"', name);
		END IF;

		-- This tells _await_routed_calls() that we have not been routed yet.
		PERFORM pg_advisory_xact_lock_shared('errand._move'::regclass::bigint);

		-- The mover holds this lock, but for a moment at each of its commits.
		IF NOT (pg_try_advisory_lock_shared(moves, hashtext(name))
			AND pg_advisory_unlock_shared(moves, hashtext(name)))
		THEN
			alive_at := clock_timestamp();
		ELSIF clock_timestamp() > alive_at + '1 s' THEN
			PERFORM errand._refuse_unfinished_move(name);
		END IF;
		PERFORM pg_sleep(0.02);
	END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION errand._find_jobs_at(shard text, ids bigint[])
RETURNS TABLE (id bigint, moving text, may_finish boolean) LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT * FROM errand._find_jobs(ids);
$$;

-- The shards that may have the job, in the order to ask them.  A move's source
-- comes before its target, since it keeps a parcel until the target has that.
CREATE OR REPLACE FUNCTION errand._candidates_for(id bigint, OUT shards text[], OUT is_moving boolean)
LANGUAGE sql STABLE AS $$
	WITH settled AS (
		SELECT shard, 1 AS rank FROM errand._moved WHERE node = id >> 45 AND id BETWEEN first_id AND last_id
		UNION ALL SELECT shard, 2 FROM errand._shard WHERE node = id >> 45
	), candidates AS (
		TABLE settled
		UNION ALL SELECT m.shard, 3 FROM errand._move m JOIN settled s ON s.shard = ANY (m.sources)
	)
	SELECT array_agg(shard ORDER BY rank, shard), bool_or(last_rank = 3)
	FROM (SELECT shard, min(rank) AS rank, max(rank) AS last_rank FROM candidates
		WHERE shard IN (SELECT shard FROM errand._shard) GROUP BY shard) c
$$;

-- Asks the shards in turn which of the jobs they have.  A job that none has goes
-- to one that is out of reach, if there is any, so that its call fails.
CREATE OR REPLACE FUNCTION errand._search_for(ids bigint[], shards text[], is_moving boolean)
RETURNS TABLE (id bigint, shard text, moving text, may_finish boolean) LANGUAGE plpgsql AS $$
DECLARE
	last CONSTANT text := shards[cardinality(shards)];
	asked text[] := CASE WHEN is_moving THEN shards || shards ELSE shards END;
	silent text;
	found_ids bigint[];
BEGIN
	-- While jobs move, they may pass from a shard that is asked later to one that was asked earlier.
	FOREACH shard IN ARRAY asked LOOP
		EXIT WHEN ids = '{}' OR (shard = last AND silent IS NULL AND NOT is_moving);
		found_ids := '{}';
		BEGIN
			PERFORM errand._skip_if_silent(shard);
			FOR id, moving, may_finish IN SELECT * FROM errand._find_jobs_at(shard, ids) LOOP
				found_ids := found_ids || id;
				RETURN NEXT;
			END LOOP;
		EXCEPTION WHEN OTHERS THEN
			-- A role needs no mapping for a shard that has none of its jobs.
			IF NOT errand._is_outage(SQLERRM) AND SQLSTATE !~ '^(28|42)' THEN
				RAISE;
			END IF;
			silent := shard;
		END;
		ids := ARRAY(SELECT unnest(ids) EXCEPT SELECT unnest(found_ids));
	END LOOP;
	RETURN QUERY SELECT unnest(ids), coalesce(silent, CASE WHEN is_moving THEN shards[1] ELSE last END),
		NULL, NULL::boolean;
END
$$;

-- The shard of each job whose node is known.  This waits for any that is moving,
-- unless it is running and its source can still finish it.  "settled" waits for
-- those too.
CREATE OR REPLACE FUNCTION errand._shards_of_ids(ids bigint[], settled boolean = false)
RETURNS TABLE (id bigint, shard text) LANGUAGE plpgsql AS $$
DECLARE
	found_ids bigint[];
	homes text[];
	busy text;
	unlisted text;
BEGIN
	IF NOT EXISTS (SELECT FROM errand._move) AND NOT EXISTS (
		SELECT FROM unnest(ids) job JOIN errand._moved m
			ON m.node = job >> 45 AND job BETWEEN m.first_id AND m.last_id)
	THEN
		RETURN QUERY SELECT job, s.shard::text COLLATE "default"
		FROM (SELECT DISTINCT unnest(ids)) u (job) JOIN errand._shard s ON s.node = job >> 45;
		RETURN;
	END IF;

	LOOP
		SELECT array_agg(f.id), array_agg(f.shard), min(f.moving) FILTER (WHERE settled OR NOT f.may_finish)
		INTO found_ids, homes, busy
		FROM (
			SELECT array_agg(DISTINCT job) AS jobs, c.shards, c.is_moving
			FROM unnest(ids) job, errand._candidates_for(job) c
			WHERE c.shards IS NOT NULL GROUP BY c.shards, c.is_moving) alike,
			errand._search_for(alike.jobs, alike.shards, alike.is_moving) f;
		EXIT WHEN busy IS NULL;

		-- The move may just have ended.  If not, it is one that this router does not know.
		IF busy NOT IN (SELECT queue FROM errand._move) THEN
			IF busy = unlisted THEN
				PERFORM errand._refuse_unfinished_move(busy);
			END IF;
			unlisted := busy;
		END IF;
		PERFORM errand._await_move(busy);
	END LOOP;
	RETURN QUERY SELECT * FROM unnest(found_ids, homes);
END
$$;

-- Where each queue and job is.
--
-- A shard is a PL/Proxy foreign server with one partition.  A queue lives on
-- one shard: where it was placed, or else where a hash of its name says.
-- Routing writes nothing, so a rollback on the router cannot forget where a
-- committed job went.  Instead, whatever changes the hash first places every
-- queue that exists.
--
-- What cannot be routed, such as a NULL name or a malformed receipt, goes to
-- some shard all the same, which then answers as errand always does.

CREATE OR REPLACE FUNCTION errand.shard_of(queue text) RETURNS text
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'errand_router_shard_of';
COMMENT ON FUNCTION errand.shard_of IS
	'Returns the shard of a queue: where it was placed, or else where a hash of its name puts'
	' it.';

-- shard_of() for a call that needs the whole queue, and so waits for its move.
CREATE OR REPLACE FUNCTION errand._shard_of_queue(name text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	home text;
BEGIN
	LOOP
		SELECT errand.shard_of(name) INTO home
		WHERE NOT EXISTS (SELECT FROM errand._move WHERE queue = name);
		EXIT WHEN FOUND;
		PERFORM errand._await_move(name);
	END LOOP;
	RETURN home;
END
$$;

-- shard_of() for a call that may create the queue.  A plain enqueue, which has
-- neither a key nor prerequisites, need not wait for the end of a move.
CREATE OR REPLACE FUNCTION errand._shard_to_write(queue text, is_plain boolean = false) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	is_moving boolean;
BEGIN
	-- Waiting with the layout's lock would keep out other changes, so look first.
	IF EXISTS (SELECT FROM errand._move m WHERE m.queue = $1) THEN
		PERFORM errand._await_move(queue, is_plain);
	END IF;
	SELECT EXISTS (SELECT FROM errand._move m WHERE m.queue = $1) INTO is_moving FROM errand._layout;
	IF NOT FOUND THEN
		RAISE serialization_failure USING MESSAGE =
			'could not serialize access due to a change of shards';
	END IF;
	IF is_moving THEN
		PERFORM errand._await_move(queue, is_plain);
	END IF;
	RETURN errand.shard_of(queue);
END
$$;

-- These two answer quickly, or return NULL if a move may matter: see
-- src/router/routes.c.  Their callers have RETURN bodies, which the planner inlines.
CREATE OR REPLACE FUNCTION errand._settled_shard_to_write(queue text) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_settled_shard_to_write';

CREATE OR REPLACE FUNCTION errand._settled_shard_of_id(id bigint) RETURNS text
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'errand_router_settled_shard_of_id';

CREATE OR REPLACE FUNCTION errand._search_for_id(id bigint) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
	RETURN coalesce((SELECT f.shard FROM errand._shards_of_ids(ARRAY[$1]) f), errand.shard_of(NULL));
END
$$;

CREATE OR REPLACE FUNCTION errand._shard_of_id(id bigint) RETURNS text
LANGUAGE sql RETURN coalesce(errand._settled_shard_of_id(id), errand._search_for_id(id));

CREATE OR REPLACE FUNCTION errand._id_in(receipt text) RETURNS bigint
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'errand_router_id_in';

-- The layout's version.
--
-- Every change of routing raises it and tells the shards.  A router that finds
-- a higher version on a shard is stale: it was restored from an old dump, or is
-- a standby that lags.  It would split queues, so it refuses to route.
--
-- A shard commits what it is told at once, while the router's transaction may
-- still be open, or roll back.  So the version is kept in a sequence, which
-- does not obey transactions either.

CREATE OR REPLACE FUNCTION errand._own_version() RETURNS bigint
LANGUAGE sql AS $$
	SELECT last_value + (SELECT coalesce(sum(missed), 0) FROM errand._missed_versions)
	FROM errand._layout_version
$$;

CREATE OR REPLACE FUNCTION errand._flush_wal() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_flush_wal';

-- Raises the version to at least this, whatever becomes of the transaction or the server.
CREATE OR REPLACE FUNCTION errand._raise_version(version bigint) RETURNS void
LANGUAGE sql AS $$
	SELECT setval('errand._layout_version', last_value + greatest(version - errand._own_version(), 0))
	FROM errand._layout_version;
	SELECT errand._flush_wal();
$$;

-- What a shard remembers.  "shards" has the name for each node number, and
-- "edition" is that of its copy: see 11-copies.sql.
CREATE OR REPLACE FUNCTION errand._layout_at(
	shard text, OUT version bigint, OUT shards jsonb, OUT edition bigint)
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard); RUN ON 0;
	SELECT version, shards, errand._map_edition() AS "edition" FROM errand._greet_router();
$$;

CREATE OR REPLACE FUNCTION errand._tell_layout(shard text, version bigint, shards jsonb) RETURNS void
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard); RUN ON 0;
	SELECT errand._remember_layout(version, shards);
$$;

-- Those of a remembered layout's shards that this router lacks.
CREATE OR REPLACE FUNCTION errand._missing_shards(shards jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
	SELECT string_agg(DISTINCT format('"%s"', name), ', ')
	FROM jsonb_each_text(shards) AS remembered (number, name)
	WHERE NOT EXISTS (SELECT FROM errand._shard s WHERE s.shard = name OR s.node = number::integer)
$$;

-- src/router/link.c calls this on a new connection, and now and then afterwards.
CREATE OR REPLACE FUNCTION errand._greet(shard text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	remembered record;
BEGIN
	SELECT * INTO remembered FROM errand._layout_at(shard);
	IF remembered.version > errand._own_version() THEN
		RAISE object_not_in_prerequisite_state USING MESSAGE =
			format('the router is stale: its layout has version %s, but shard "%s" has seen version %s',
				errand._own_version(), shard, remembered.version),
			HINT = CASE WHEN pg_is_in_recovery() THEN 'Wait until this standby has replayed the change.'
				ELSE format('Call errand.add_shard() for %s. It finds where the queues are.',
					coalesce(errand._missing_shards(remembered.shards), 'any shard')) END;
	END IF;
	IF remembered.edition IS DISTINCT FROM errand._own_edition() THEN
		PERFORM errand._renew_copy_as_owner(shard);
	END IF;
END
$$;

-- The latest layout that a shard within reach remembers; version 0 if none does.
CREATE OR REPLACE FUNCTION errand._latest_layout(ignored text, OUT version bigint, OUT shards jsonb)
LANGUAGE plpgsql AS $$
DECLARE
	name text;
	remembered record;
BEGIN
	version := 0;
	FOR name IN SELECT DISTINCT s.shard FROM errand._shard s WHERE s.shard IS DISTINCT FROM ignored LOOP
		BEGIN
			SELECT * INTO remembered FROM errand._layout_at(name);
			IF remembered.version > version THEN
				version := remembered.version;
				shards := remembered.shards;
			END IF;
		EXCEPTION WHEN OTHERS THEN
			IF NOT errand._is_outage(SQLERRM) THEN
				RAISE;
			END IF;
		END;
	END LOOP;
END
$$;

-- A shard that is out of reach hears of the next change instead.
CREATE OR REPLACE FUNCTION errand._tell_shards(version bigint, shards jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	name text;
BEGIN
	FOR name IN SELECT DISTINCT s.shard FROM errand._shard s LOOP
		BEGIN
			PERFORM errand._skip_if_silent(name);
			PERFORM errand._tell_layout(name, version, shards);
		EXCEPTION WHEN OTHERS THEN
			IF NOT errand._is_outage(SQLERRM) THEN
				RAISE;
			END IF;
			PERFORM errand._warn_of(name, SQLSTATE, SQLERRM);
		END;
	END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION errand._own_shards() RETURNS jsonb
LANGUAGE sql STABLE AS $$
	SELECT coalesce(jsonb_object_agg(node, shard), '{}') FROM errand._shard
$$;

-- Changing the layout.
--
-- A change holds a lock that keeps out producers, for every shard.  So it asks
-- its slow questions first, takes the lock in short tries, and gives a shard
-- only the short timeout while it has it.

CREATE OR REPLACE FUNCTION errand._probe(shard text, OUT node integer, OUT date_style text)
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard); RUN ON 0;
	SELECT errand.node() AS "node", pg_catalog.current_setting('DateStyle') AS "date_style";
$$;

CREATE OR REPLACE FUNCTION errand._queues_at(shard text) RETURNS SETOF text
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard); RUN ON 0;
	SELECT errand._resident_queues();
$$;

CREATE OR REPLACE FUNCTION errand._producers_at(shard text, timeout interval) RETURNS text
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard, timeout); RUN ON 0;
	SELECT errand._await_producers(timeout);
$$;

-- Begins a change, and returns when it is to stop waiting for others.
CREATE OR REPLACE FUNCTION errand._begin_change() RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
	patience interval := errand._shorten_timeout();
BEGIN
	IF current_setting('transaction_isolation') <> 'read committed' THEN
		RAISE invalid_transaction_state USING MESSAGE =
			'a change of shards needs isolation level READ COMMITTED';
	END IF;
	IF current_setting('transaction_read_only')::boolean THEN
		RAISE read_only_sql_transaction USING MESSAGE =
			'cannot change the shards in a read-only transaction';
	END IF;
	patience := coalesce(nullif(current_setting('lock_timeout')::interval, '0'), patience);
	RETURN coalesce(clock_timestamp() + patience, 'infinity');
END
$$;

-- Producers queue up behind a try, and get through between two.
CREATE OR REPLACE FUNCTION errand._lock_layout(deadline timestamptz) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
BEGIN
	LOOP
		BEGIN
			TRUNCATE errand._layout;
			EXIT;
		EXCEPTION WHEN lock_not_available THEN
			IF clock_timestamp() >= deadline THEN
				RAISE lock_not_available USING MESSAGE =
					'could not change the layout while others use it',
					DETAIL = 'A transaction that has enqueued through the router is still open, '
						'or is waiting for a shard.',
					HINT = 'Look at errand.shards and pg_stat_activity, and try again.';
			END IF;
		END;
		PERFORM pg_sleep(0.2);
	END LOOP;
	INSERT INTO errand._layout DEFAULT VALUES;
END
$$;

-- Takes the lock for a change that a stale router must not make.
CREATE OR REPLACE FUNCTION errand._change_layout() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	deadline timestamptz := errand._begin_change();
	name text;
BEGIN
	FOR name IN SELECT DISTINCT shard FROM errand._shard LOOP
		BEGIN
			PERFORM errand._greet(name);
		EXCEPTION WHEN OTHERS THEN
			IF NOT errand._is_outage(SQLERRM) THEN
				RAISE;
			END IF;
		END;
	END LOOP;
	PERFORM errand._lock_layout(deadline);
END
$$;

-- The node number of a foreign server that is fit to be a shard.
CREATE OR REPLACE FUNCTION errand._vet(shard text) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
	probe record;
	rival text;
BEGIN
	PERFORM errand._require('shard', shard);
	PERFORM FROM pg_foreign_server s JOIN pg_foreign_data_wrapper w ON w.oid = s.srvfdw
	WHERE s.srvname = shard AND w.fdwname = 'plproxy';
	IF NOT FOUND THEN
		RAISE undefined_object USING MESSAGE = format('PL/Proxy server "%s" does not exist', shard),
			HINT = 'Use CREATE SERVER with FOREIGN DATA WRAPPER plproxy.';
	END IF;

	SELECT * INTO probe FROM errand._probe(shard);
	IF probe.node IS NULL THEN
		RAISE object_not_in_prerequisite_state USING MESSAGE =
			format('shard "%s" has no node number', shard),
			HINT = 'Call errand.set_node() on it.';
	END IF;
	IF probe.date_style NOT LIKE 'ISO%' THEN
		RAISE object_not_in_prerequisite_state USING MESSAGE =
			format('shard "%s" writes times in DateStyle "%s", not ISO', shard, probe.date_style),
			HINT = 'Add options=-cDateStyle=ISO to its connection string.';
	END IF;
	SELECT s.shard INTO rival FROM errand._shard s WHERE s.node = probe.node;
	IF rival <> shard THEN
		RAISE unique_violation USING MESSAGE =
			format('shard "%s" is node %s, which belongs to shard "%s"', shard, probe.node, rival);
	END IF;
	RETURN probe.node;
END
$$;

-- Places the known shards' queues where they are now.
CREATE OR REPLACE FUNCTION errand._settle_queues() RETURNS void
LANGUAGE sql AS $$
	INSERT INTO errand._placement
	SELECT queue, s.shard
	FROM (SELECT DISTINCT shard FROM errand._shard) s, errand._queues_at(s.shard) queue
	WHERE errand.shard_of(queue) = s.shard
	ON CONFLICT DO NOTHING
$$;

-- A transaction that is open on a shard may have made a queue that we cannot see.
CREATE OR REPLACE FUNCTION errand._await_direct_producers(added text, deadline timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	name text;
	producer text;
BEGIN
	FOR name IN SELECT s.shard FROM errand._shard s UNION SELECT added LOOP
		producer := errand._producers_at(name,
			greatest(least(deadline, clock_timestamp() + '1 day') - clock_timestamp(), '0'));
		IF producer IS NOT NULL THEN
			RAISE lock_not_available USING MESSAGE =
				format('could not add shard "%s" while a producer is in a transaction on shard "%s"',
					added, name),
				DETAIL = format('It is %s, and may have made a queue that would be lost from view.',
					producer),
				HINT = 'Try again once that transaction has ended.';
		END IF;
	END LOOP;
END
$$;

-- Places the queues that a new shard brings with it.
CREATE OR REPLACE FUNCTION errand._adopt_queues(shard text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	name text;
BEGIN
	FOR name IN SELECT * FROM errand._queues_at(shard) LOOP
		INSERT INTO errand._placement VALUES (name, shard) ON CONFLICT DO NOTHING;
		IF NOT FOUND THEN
			RAISE object_in_use USING MESSAGE =
				format('shard "%s" has queue "%s", which lives on shard "%s"',
					shard, name, errand.shard_of(name)),
				HINT = format('On shard "%s", give its jobs another queue with errand.move_job(), '
					'or let them finish. Then drop the empty queue there.', shard);
		END IF;
	END LOOP;
END
$$;

-- Brings a stale router up to date, once it has every shard of the latest
-- layout.  Each queue is placed where it is found.  One that is found twice
-- stays where it is routed, if it can, and verify() reports the other part.
CREATE OR REPLACE FUNCTION errand._catch_up() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	latest record := errand._latest_layout(NULL);
	missing text := errand._missing_shards(latest.shards);
BEGIN
	IF missing IS NOT NULL THEN
		RAISE WARNING 'the router is stale until it also has %', missing USING
			ERRCODE = 'object_not_in_prerequisite_state',
			HINT = 'Call errand.add_shard() for each, or errand.remove_shard() with force => true '
				'for one that no longer exists.';
		RETURN;
	END IF;

	INSERT INTO errand._shard
	SELECT number::integer, name FROM jsonb_each_text(latest.shards) AS remembered (number, name)
	WHERE name IN (SELECT shard FROM errand._shard)
	ON CONFLICT DO NOTHING;

	PERFORM errand._learn_from_copies();
	INSERT INTO errand._placement
	SELECT DISTINCT ON (queue) queue, s.shard
	FROM (SELECT DISTINCT shard FROM errand._shard) s, errand._queues_at(s.shard) queue
	ORDER BY queue, s.shard <> errand.shard_of(queue), s.shard
	ON CONFLICT (queue) DO UPDATE SET shard = excluded.shard;
	PERFORM errand._learn_ids(s.shard) FROM (SELECT DISTINCT shard FROM errand._shard) s;
	PERFORM errand._learn_moves();

	INSERT INTO errand._missed_versions
	SELECT latest.version, latest.version - own FROM errand._own_version() own WHERE latest.version > own;
	PERFORM errand._publish_layout();
END
$$;

CREATE OR REPLACE FUNCTION errand.add_shard(shard text) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
	deadline timestamptz := errand._begin_change();
	number integer := errand._vet(shard);
	remembered record := errand._layout_at(shard);
	latest record := errand._latest_layout(NULL);
	is_new boolean := shard NOT IN (SELECT s.shard FROM errand._shard s);
	is_stale boolean;
BEGIN
	-- A router that is being made afresh learns of the layout from its first shard.
	IF NOT EXISTS (SELECT FROM errand._shard) AND remembered.shards ? number::text THEN
		latest := remembered;
	END IF;

	IF is_new OR latest.version > errand._own_version() THEN
		PERFORM errand._await_direct_producers(shard, deadline);
	END IF;
	PERFORM errand._lock_layout(deadline);

	-- Another change may have come first.
	number := errand._vet(shard);
	is_new := shard NOT IN (SELECT s.shard FROM errand._shard s);
	is_stale := latest.version > errand._own_version();
	IF is_new OR is_stale THEN
		PERFORM errand._await_direct_producers(shard,
			clock_timestamp() + current_setting('errand_router.short_timeout')::interval);
	END IF;
	IF number NOT IN (SELECT node FROM errand._shard) THEN
		PERFORM errand._refuse_used_node(shard, number);
	END IF;
	IF is_new AND NOT is_stale THEN
		PERFORM errand._learn_ids(shard);
		PERFORM errand._settle_queues();
		PERFORM errand._adopt_queues(shard);
		PERFORM errand._share_access_with(shard);
	END IF;
	INSERT INTO errand._shard VALUES (number, shard) ON CONFLICT DO NOTHING;

	IF is_stale THEN
		PERFORM errand._catch_up();
	ELSIF FOUND THEN
		-- The shard may have served another router, whose versions were higher.
		PERFORM errand._raise_version(remembered.version);
		PERFORM errand._publish_layout();
		UPDATE errand._edition SET added = added || shard WHERE is_new;
	ELSE
		RETURN number;
	END IF;
	PERFORM errand._audit_owner('add_shard', '', jsonb_build_object('shard', shard));
	RETURN number;
END
$$;
COMMENT ON FUNCTION errand.add_shard IS
	'Adds a PL/Proxy foreign server as a shard, and returns its node number. Existing queues '
	'stay where they are. It also brings a stale router up to date. For the router''s owner.';

CREATE OR REPLACE FUNCTION errand._require_shard(shard text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM errand._require('shard', shard);
	IF shard NOT IN (SELECT s.shard FROM errand._shard s) THEN
		RAISE undefined_object USING MESSAGE = format('shard "%s" does not exist', shard);
	END IF;
END
$$;

CREATE OR REPLACE FUNCTION errand.place_queue(queue text, shard text, force boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	home text;
BEGIN
	PERFORM errand._check_queue(queue);
	PERFORM errand._change_layout();
	PERFORM errand._require_shard(shard);
	home := errand.shard_of(queue);
	IF queue IN (SELECT m.queue FROM errand._move m JOIN errand._shard s ON s.shard = m.shard) THEN
		PERFORM errand._refuse_unfinished_move(queue);
	END IF;
	IF home <> shard AND force IS NOT TRUE THEN
		PERFORM errand._skip_if_silent(home);
		IF queue IN (SELECT * FROM errand._queues_at(home)) THEN
			RAISE object_in_use USING MESSAGE =
				format('queue "%s" exists on shard "%s"', queue, home),
				HINT = format('CALL errand.move_queue(%L, %L) moves it with its jobs.', queue, shard);
		END IF;
	END IF;
	INSERT INTO errand._placement AS p VALUES (queue, shard)
	ON CONFLICT ON CONSTRAINT _placement_pkey DO UPDATE SET shard = excluded.shard
	WHERE p.shard <> excluded.shard;
	IF FOUND THEN
		PERFORM errand._audit_owner('place_queue', queue, jsonb_build_object('shard', shard));
	END IF;
	IF home <> shard THEN
		PERFORM errand._publish_layout();
	END IF;
END
$$;
COMMENT ON FUNCTION errand.place_queue IS
	'Chooses a queue''s shard. It moves no job, so without force it refuses a queue that '
	'exists on its present shard. For the router''s owner.';

-- Only its own queues hash elsewhere afterwards.  With force the shard may be
-- gone for good, so nothing depends on its answers.
CREATE OR REPLACE FUNCTION errand.remove_shard(shard text, force boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	deadline timestamptz := errand._begin_change();
	latest record := errand._latest_layout(shard);
	is_stale boolean := latest.version > errand._own_version();
	others jsonb := (SELECT coalesce(jsonb_object_agg(number, name), '{}')
		FROM jsonb_each_text(latest.shards) AS remembered (number, name) WHERE name <> shard);
	answers boolean := true;
	resident text;
BEGIN
	-- A stale router may be told to do without a shard that it never had.
	IF NOT (is_stale AND force IS TRUE AND others <> latest.shards AND shard IS NOT NULL) THEN
		PERFORM errand._require_shard(shard);
	END IF;
	BEGIN
		PERFORM errand._greet(shard);
	EXCEPTION WHEN OTHERS THEN
		IF force IS NOT TRUE THEN
			RAISE;
		END IF;
		answers := false;
	END;

	PERFORM errand._lock_layout(deadline);
	IF force IS NOT TRUE THEN
		resident := coalesce((SELECT min(name) FROM errand._queues_at(shard) name),
			(SELECT min(m.queue) FROM errand._move m WHERE m.shard = remove_shard.shard));
	END IF;
	IF resident IS NOT NULL THEN
		RAISE object_in_use USING MESSAGE =
			format('shard "%s" still has queue "%s"', shard, resident),
			HINT = 'Move its queues to other shards with errand.move_queue().';
	END IF;
	DELETE FROM errand._placement p WHERE p.shard = remove_shard.shard;
	DELETE FROM errand._shard s WHERE s.shard = remove_shard.shard;
	DELETE FROM errand._shard_url u WHERE u.shard = remove_shard.shard;
	PERFORM errand._audit_owner('remove_shard', '', jsonb_build_object('shard', shard));

	IF is_stale THEN
		PERFORM errand._tell_shards(latest.version, others);
		RETURN;
	END IF;
	PERFORM errand._publish_layout(CASE WHEN answers THEN shard END);
	IF answers THEN
		PERFORM errand._tell_layout(shard, errand._own_version(), errand._own_shards());
	END IF;
END
$$;
COMMENT ON FUNCTION errand.remove_shard IS
	'Stops routing to a shard. Without force, it refuses while the shard has a queue. For the'
	' router''s owner.';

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


-- Tokens, SQS keys and grants, which every shard must have alike.
-- sql/errand/54-shared-access.sql has the shards' side.
--
-- The router stores none of them, and so no secret.  A new shard gets those that
-- all the others have.  The router only lists what it has removed, since a shard
-- that was away at the time could bring that back.

CREATE TABLE errand._removed_access (entry jsonb PRIMARY KEY) USING heap;

SELECT pg_catalog.pg_extension_config_dump('errand._removed_access', '');

CREATE OR REPLACE FUNCTION errand._access_at(shard text) RETURNS SETOF jsonb
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard); RUN ON 0;
	SELECT errand._list_access();
$$;

CREATE OR REPLACE FUNCTION errand._add_access_at(shard text, entries jsonb, removed jsonb = '[]')
RETURNS void LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard); RUN ON 0;
	SELECT errand._add_access(entries, removed);
$$;

CREATE OR REPLACE FUNCTION errand._remove_access_at(shard text, entry jsonb) RETURNS boolean
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_write_part(shard); RUN ON 0;
	SELECT errand._remove_access(entry);
$$;

CREATE OR REPLACE FUNCTION errand._create_token_at(shard text, name text, role name, expires_in interval)
RETURNS text LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_write(shard); RUN ON 0;
	SELECT errand.create_token(name, role, expires_in);
$$;

CREATE OR REPLACE FUNCTION errand._create_sqs_key_at(
	shard text, name text, role name, id text, given text, OUT access_key_id text, OUT secret text)
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_write(shard); RUN ON 0;
	SELECT * FROM errand.create_sqs_key(name, role, id, given);
$$;

CREATE OR REPLACE FUNCTION errand._grant_access_at(shard text, role name, access text, queue text)
RETURNS void LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_write(shard); RUN ON 0;
	SELECT errand.grant_access(role, access, queue);
$$;

-- Keeps out add_shard() and other changes of access, and returns the shards.
CREATE OR REPLACE FUNCTION errand._begin_access_change() RETURNS text[]
LANGUAGE sql AS $$
	SELECT errand._begin_writes();
	SELECT errand._shard_to_write(NULL);
	LOCK errand._removed_access IN EXCLUSIVE MODE;
	SELECT array_agg(DISTINCT shard ORDER BY shard) FROM errand._shard;
$$;

-- Copies a token or key from the first shard, where it has just been made, to the
-- rest.  If one refuses, it is taken back from those that have it.
CREATE OR REPLACE FUNCTION errand._spread(shards text[], identity jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	entries jsonb;
	done integer := 1;
	shard text;
BEGIN
	SELECT jsonb_agg(entry) INTO entries FROM errand._access_at(shards[1]) entry WHERE entry @> identity;
	FOREACH shard IN ARRAY shards[2:] LOOP
		PERFORM errand._add_access_at(shard, entries);
		done := done + 1;
	END LOOP;
EXCEPTION WHEN OTHERS THEN
	PERFORM errand._remove_access_at(given, identity) FROM unnest(shards[:done]) given;
	RAISE;
END
$$;

-- Every shard is tried, so that as few as possible go on accepting it.
CREATE OR REPLACE FUNCTION errand._remove_everywhere(entry jsonb) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
	shard text;
	existed boolean;
	failed text[];
	code text;
	message text;
BEGIN
	FOREACH shard IN ARRAY errand._begin_access_change() LOOP
		BEGIN
			existed := greatest(existed, errand._remove_access_at(shard, entry));
		EXCEPTION WHEN OTHERS THEN
			failed := failed || format('"%s"', shard);
			code := coalesce(code, SQLSTATE);
			message := coalesce(message, SQLERRM);
		END;
	END LOOP;
	IF failed IS NOT NULL THEN
		RAISE USING ERRCODE = code, MESSAGE = message,
			DETAIL = format('These shards may still have it: %s.', array_to_string(failed, ', ')),
			HINT = 'Once that is mended, call this again.';
	END IF;
	IF existed IS NULL THEN
		RAISE invalid_parameter_value USING MESSAGE = format('role "%s" does not exist', entry ->> 'role');
	END IF;
	INSERT INTO errand._removed_access SELECT entry WHERE existed ON CONFLICT DO NOTHING;
	RETURN existed;
END
$$;

-- For add_shard(), before the shard is listed.
CREATE OR REPLACE FUNCTION errand._share_access_with(added text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	shared jsonb := (
		SELECT coalesce(jsonb_agg(entry), '[]') FROM (
			SELECT entry
			FROM (SELECT DISTINCT shard FROM errand._shard) s, errand._access_at(s.shard) entry
			GROUP BY entry HAVING count(*) = (SELECT count(DISTINCT shard) FROM errand._shard)) everywhere);
BEGIN
	PERFORM errand._add_access_at(added, shared, (
		SELECT coalesce(jsonb_agg(entry), '[]') FROM errand._removed_access));
END
$$;

CREATE OR REPLACE FUNCTION errand.create_token(name text, role name, expires_in interval DEFAULT NULL)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	shards text[] := errand._begin_access_change();
	token text := errand._create_token_at(shards[1], name, role, expires_in);
BEGIN
	PERFORM errand._spread(shards, jsonb_build_object('kind', 'token', 'name', name));
	RETURN token;
END
$$;

CREATE OR REPLACE FUNCTION errand.drop_token(name text) RETURNS boolean
LANGUAGE sql AS $$
	SELECT errand._require('name', $1);
	SELECT errand._remove_everywhere(jsonb_build_object('kind', 'token', 'name', $1));
$$;

CREATE OR REPLACE FUNCTION errand.create_sqs_key(
	name text, role name, INOUT access_key_id text DEFAULT NULL, INOUT secret text DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
	shards text[] := errand._begin_access_change();
BEGIN
	SELECT * INTO access_key_id, secret
	FROM errand._create_sqs_key_at(shards[1], name, role, access_key_id, secret);
	PERFORM errand._spread(shards, jsonb_build_object('kind', 'sqs_key', 'name', name));
END
$$;

CREATE OR REPLACE FUNCTION errand.drop_sqs_key(name text) RETURNS boolean
LANGUAGE sql AS $$
	SELECT errand._require('name', $1);
	SELECT errand._remove_everywhere(jsonb_build_object('kind', 'sqs_key', 'name', $1));
$$;

CREATE OR REPLACE FUNCTION errand.grant_access(role name, access text, queue text DEFAULT '*')
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	PERFORM errand._grant_access_at(shard, role, access, queue)
	FROM unnest(errand._begin_access_change()) shard;
END
$$;

CREATE OR REPLACE FUNCTION errand.revoke_access(role name, access text, queue text DEFAULT '*')
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	PERFORM errand._require('role', role), errand._require('access', access);
	PERFORM errand._remove_everywhere(jsonb_build_object(
		'kind', 'grant', 'role', role, 'access', access, 'queue', coalesce(queue, '*')));
END
$$;


-- What the functions that one shard answers need.  Most of those functions are
-- not written here: tools/sql-script derives them from errand's own.

-- A job moves to its dead-letter queue within its shard.
CREATE OR REPLACE FUNCTION errand._shard_to_configure(queue text, dead_letter_queue text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	home text := errand._shard_to_write(queue);
BEGIN
	IF queue IS NOT NULL AND dead_letter_queue IS NOT NULL
		AND errand.shard_of(dead_letter_queue) <> home
	THEN
		RAISE invalid_parameter_value USING MESSAGE =
			format('dead_letter_queue "%s" must be on shard "%s", with queue "%s"',
				dead_letter_queue, home, queue),
			HINT = format('Call errand.place_queue(%L, %L).', dead_letter_queue, home);
	END IF;
	RETURN home;
END
$$;

-- move_job() stays within the job's shard too.
CREATE OR REPLACE FUNCTION errand._shard_to_move(id bigint, queue text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	-- This may wait for a move, so the job is looked for afterwards.
	target text := errand._shard_to_write(queue);
	home text := errand._shard_of_id(id);
BEGIN
	IF id IS NOT NULL AND queue IS NOT NULL AND target <> home THEN
		RAISE feature_not_supported USING MESSAGE =
			format('cannot move job %s from shard "%s" to queue "%s" on shard "%s"',
				id, home, queue, target),
			HINT = format('Call errand.place_queue(%L, %L), or choose a queue on that shard.',
				queue, home);
	END IF;
	RETURN home;
END
$$;

CREATE OR REPLACE FUNCTION errand._wait_for_at(
	shard text, id bigint, timeout interval, OUT state text, OUT result jsonb)
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard, timeout); RUN ON 0;
	SELECT * FROM errand._wait_for(id, timeout);
$$;

-- A job that vanishes from its shard may have moved to another.
CREATE OR REPLACE FUNCTION errand._wait_for(id bigint, timeout interval, OUT state text, OUT result jsonb)
LANGUAGE plpgsql AS $$
DECLARE
	began timestamptz := clock_timestamp();
	home text := errand._shard_of_id(id);
	asked text;
BEGIN
	SELECT * INTO state, result FROM errand._wait_for_at(home, id, timeout);
	WHILE state IS NULL LOOP
		asked := home;
		home := errand._shard_of_id(id);
		EXIT WHEN home = asked;
		SELECT * INTO state, result
		FROM errand._wait_for_at(home, id, greatest(timeout - (clock_timestamp() - began), '0'));
	END LOOP;
END
$$;

CREATE OR REPLACE PROCEDURE errand.wait_for(
	id bigint, timeout interval, INOUT state text = NULL, INOUT result jsonb = NULL)
LANGUAGE sql AS 'SELECT * FROM errand._wait_for(id, timeout)';

CREATE OR REPLACE FUNCTION errand._enqueue_many(queue text, jobs jsonb) RETURNS SETOF bigint
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_write(errand._shard_for_batch(queue, jobs)); RUN ON 0;
	TARGET errand.enqueue_many;
$$;

-- PL/Proxy drops a result's unread rows at its next call to the shard, which
-- the caller's query may make.  So no public function returns a set directly.
CREATE OR REPLACE FUNCTION errand.enqueue_many(queue text, jobs jsonb) RETURNS SETOF bigint
LANGUAGE plpgsql ROWS 100 AS
'BEGIN RETURN QUERY SELECT * FROM errand._enqueue_many(queue, jobs); END';

-- Workflows on the router.  A job can wait only for jobs of its own shard.

-- Returns home, if all the jobs are on that shard.  A NULL home is the first job's.
-- The jobs are found in one search, so that a move cannot come between two of them.
CREATE OR REPLACE FUNCTION errand._shard_with_jobs(home text, ids bigint[]) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	job record;
BEGIN
	IF ids IS NULL THEN
		RETURN home;
	END IF;
	FOR job IN SELECT * FROM errand._shards_of_ids(ids, settled => true) ORDER BY id <> ids[1] LOOP
		home := coalesce(home, job.shard);
		CONTINUE WHEN job.shard = home;

		-- A job that is gone is on no shard, and its outcome may have moved with its dependent.
		IF EXISTS (SELECT FROM errand._find_jobs_at(job.shard, ARRAY[job.id])) THEN
			RAISE feature_not_supported USING MESSAGE =
				format('a job on shard "%s" cannot wait for job %s, which is on shard "%s"',
					home, job.id, job.shard),
				HINT = 'Put both queues on one shard with errand.place_queue().';
		END IF;
	END LOOP;
	RETURN coalesce(home, errand.shard_of(NULL));
END
$$;

CREATE OR REPLACE FUNCTION errand._shard_to_enqueue(queue text, unique_key text, after bigint[])
RETURNS text LANGUAGE sql
RETURN coalesce(CASE WHEN after IS NULL THEN errand._settled_shard_to_write(queue) END,
	errand._shard_with_jobs(errand._shard_to_write(queue, unique_key IS NULL AND after IS NULL), after));

-- A job that is to wait for others lets a move end first, so that all are in one place.
CREATE OR REPLACE FUNCTION errand._shard_to_suspend(id bigint, after bigint[]) RETURNS text
LANGUAGE sql AS $$
	SELECT CASE WHEN after IS NULL THEN errand._shard_of_id(id)
		ELSE errand._shard_with_jobs(NULL, id || ARRAY(SELECT unnest(after))) END
$$;

-- Returns home, if the queue and all that the jobs name are on that shard.  A NULL
-- home is the parent's.  What is malformed is left for the shard to refuse.
CREATE OR REPLACE FUNCTION errand._shard_with_batch(home text, parent bigint, queue text, jobs jsonb)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	-- This waits for the parent's move before we hold the layout, which would keep out other changes.
	first_look text := coalesce(home, errand._shard_with_jobs(NULL, ARRAY[parent]));
	names text[];
	homes text[];
	stray text;
BEGIN
	IF queue IS NULL AND NOT coalesce(jobs @? '$[*] ? (exists(@.queue) || exists(@.after))', false) THEN
		RETURN first_look;
	END IF;

	-- A move may have begun since, so the parent is looked for again, with the other jobs.
	SELECT array_agg(name), array_agg(errand._shard_to_write(name)) INTO names, homes
	FROM (SELECT queue WHERE queue IS NOT NULL
		UNION SELECT entry #>> '{}'
		FROM jsonb_path_query(jobs, '$[*].queue ? (@.type() == "string")') entry) named (name);
	home := errand._shard_with_jobs(home, parent || ARRAY(
		SELECT id::bigint FROM jsonb_path_query(jobs, '$[*].after[*] ? (@ > 0 && @ < 1e18)') id));

	SELECT name INTO stray FROM unnest(names, homes) named (name, shard) WHERE shard <> home LIMIT 1;
	IF FOUND THEN
		RAISE feature_not_supported USING MESSAGE =
			format('queue "%s" is not on shard "%s", with the rest of its workflow', stray, home),
			HINT = format('Call errand.place_queue(%L, %L).', stray, home);
	END IF;
	RETURN home;
END
$$;

CREATE OR REPLACE FUNCTION errand._shard_for_batch(queue text, jobs jsonb) RETURNS text
LANGUAGE sql AS $$
	SELECT errand._shard_with_batch(errand._shard_to_write(queue,
		NOT coalesce(jobs @? '$[*] ? (exists(@.unique_key) || exists(@.after))', false)), NULL, NULL, jobs)
$$;

-- PL/pgSQL cannot have a result column with the name of an argument, so the
-- public functions are SQL, and those that call the shard take other names.
CREATE OR REPLACE FUNCTION errand._inputs(job bigint)
RETURNS TABLE (id bigint, queue text, state text, result jsonb, last_error text)
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(errand._shard_of_id(job)); RUN ON 0;
	SELECT * FROM errand.inputs(job);
$$;

CREATE OR REPLACE FUNCTION errand.inputs(id bigint)
RETURNS TABLE (id bigint, queue text, state text, result jsonb, last_error text)
LANGUAGE sql ROWS 10 AS 'SELECT * FROM errand._inputs($1)';

CREATE OR REPLACE FUNCTION errand._steps(id bigint)
RETURNS TABLE (step text, value jsonb, at timestamptz)
LANGUAGE errand_proxy AS 'CLUSTER errand._to_read(errand._shard_of_id(id)); RUN ON 0; TARGET errand.steps;';

CREATE OR REPLACE FUNCTION errand.steps(id bigint)
RETURNS TABLE (step text, value jsonb, at timestamptz)
LANGUAGE sql ROWS 10 AS 'SELECT * FROM errand._steps($1)';

-- The functions whose lists may span shards.

-- If "queues" have no work, a row with no id names the first of "later" that has.
CREATE OR REPLACE FUNCTION errand._claim_at(shard text, queues text[], later text[],
	max_jobs integer, lease interval, wait interval, worker text)
RETURNS SETOF errand.claimed_job LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_write_part(shard, wait); RUN ON 0;
	SELECT id, receipt, queue, payload, attempt, max_attempts, priority, run_at,
		enqueued_at, lease_until, group_key, metadata, progress
	FROM errand._claim_for_router(queues, later, max_jobs, lease, wait, worker);
$$;

CREATE OR REPLACE FUNCTION errand._wait_at(shard text, queues text[], timeout interval)
RETURNS text LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard, timeout); RUN ON 0;
	SELECT errand._wait(queues, timeout);
$$;

CREATE OR REPLACE FUNCTION errand._worker_name(worker text) RETURNS text
LANGUAGE sql STABLE RETURN coalesce(worker, nullif(current_setting('application_name'), ''));

CREATE OR REPLACE FUNCTION errand._watch_client() RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_router_watch_client';

-- Claims on one shard.  With "peek" it only waits, and a job has just its queue.
CREATE OR REPLACE FUNCTION errand._ask(shard text, peek boolean, queues text[], later text[],
	max_jobs integer, lease interval, wait interval, worker text)
RETURNS SETOF errand.claimed_job LANGUAGE plpgsql AS $$
DECLARE
	job errand.claimed_job;
BEGIN
	IF NOT peek THEN
		RETURN QUERY SELECT * FROM errand._claim_at(shard, queues, later, max_jobs, lease, wait,
			errand._worker_name(worker));
		RETURN;
	END IF;
	job.queue := errand._wait_at(shard, queues || later, wait);
	IF job.queue IS NOT NULL THEN
		RETURN NEXT job;
	END IF;
END
$$;

-- A list of queues is cut into legs wherever the shard changes.
CREATE TYPE errand._leg AS (
	shard text,
	queues text[],
	leads boolean,		-- whether it is its shard's first
	later text[]		-- if so, the queues of that shard's other legs
);

CREATE OR REPLACE FUNCTION errand._legs(names text[]) RETURNS errand._leg[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
	RETURN ARRAY(
		WITH listed AS (
			SELECT name, n, home, n - row_number() OVER (PARTITION BY home ORDER BY n) AS leg
			FROM unnest(names) WITH ORDINALITY AS q (name, n), errand.shard_of(name) home),
		legs AS (
			SELECT home, leg, min(n) AS place, array_agg(name ORDER BY n) AS queues,
				leg = min(leg) OVER (PARTITION BY home) AS leads
			FROM listed GROUP BY home, leg)
		SELECT (home, queues, leads, CASE WHEN leads THEN ARRAY(
			SELECT l.name FROM listed l WHERE l.home = legs.home AND l.leg > legs.leg ORDER BY l.n)
			END)::errand._leg
		FROM legs ORDER BY place);
END
$$;

-- Asks the shards in turn until one has work.  A lone shard can sleep until it has
-- some, but it cannot see our client.  So it never sleeps in a claim, which would
-- take a job for a client that has gone.
--
-- A shard's first leg also looks at its later ones, so an idle pass makes one
-- call to each shard.  The jobs of one leg are returned at once: asking another
-- shard for more could take longer than their leases.
CREATE OR REPLACE FUNCTION errand._poll(peek boolean, legs errand._leg[],
	queues text[], max_jobs integer, lease interval, wait interval, worker text)
RETURNS SETOF errand.claimed_job LANGUAGE plpgsql SET client_connection_check_interval = 100 AS $$
DECLARE
	started timestamptz := clock_timestamp();
	routed timestamptz := started;
	pause interval := '5 ms';
	remaining interval;
	warned text[] := '{}';
	down text[];
	hopeful text[];		-- the later queues in which shards have seen work
	answered boolean := false;
	leg errand._leg;
	job errand.claimed_job;
BEGIN
	LOOP
		down := '{}';
		hopeful := '{}';
		FOREACH leg IN ARRAY legs LOOP
			CONTINUE WHEN NOT (leg.leads OR leg.queues && hopeful) OR leg.shard = ANY (down);
			IF peek AND leg.queues && hopeful THEN
				job.queue := (SELECT name FROM unnest(leg.queues) name WHERE name = ANY (hopeful) LIMIT 1);
				RETURN NEXT job;
				RETURN;
			END IF;

			BEGIN
				IF cardinality(legs) > 1 THEN
					PERFORM errand._skip_if_silent(leg.shard);
				END IF;
				PERFORM errand._watch_client();
				FOR job IN SELECT * FROM errand._ask(
					leg.shard, peek, leg.queues, leg.later, max_jobs, lease, '0', worker)
				LOOP
					IF job.queue = ANY (leg.queues) THEN
						answered := true;
						RETURN NEXT job;
					ELSE
						hopeful := hopeful || job.queue;
					END IF;
				END LOOP;
			EXCEPTION WHEN OTHERS THEN
				down := down || leg.shard;
				IF NOT errand._is_outage(SQLERRM)
					OR NOT EXISTS (SELECT FROM unnest(legs) l WHERE l.shard <> ALL (down))
				THEN
					RAISE;
				END IF;
				IF leg.shard <> ALL (warned) THEN
					warned := warned || leg.shard;
					PERFORM errand._warn_of(leg.shard, SQLSTATE, SQLERRM);
				END IF;
			END;
			IF answered THEN
				RETURN;
			END IF;

			-- Another consumer took that work, but the shard may have more.
			IF NOT leg.leads THEN
				hopeful := hopeful || ARRAY(
					SELECT unnest(l.queues) FROM unnest(legs) l WHERE l.shard = leg.shard);
			END IF;
		END LOOP;

		EXIT WHEN clock_timestamp() - started >= wait;
		remaining := greatest(wait - (clock_timestamp() - started), '0');
		IF cardinality(legs) = 1 THEN
			PERFORM errand._wait_at(leg.shard, queues, remaining);
		ELSE
			PERFORM pg_sleep(extract(epoch FROM least(pause, remaining)));
			pause := least(pause * 2, '100 ms');
		END IF;

		-- A queue may have been placed elsewhere meanwhile.
		IF clock_timestamp() - routed >= '1 s' THEN
			routed := clock_timestamp();
			legs := errand._legs(queues);
		END IF;
	END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION errand._gather(peek boolean,
	queues text[], max_jobs integer, lease interval, wait interval, worker text)
RETURNS SETOF errand.claimed_job LANGUAGE plpgsql AS $$
DECLARE
	legs errand._leg[];
BEGIN
	IF NOT peek THEN
		PERFORM errand._begin_writes();
	END IF;
	PERFORM errand._check_queues(queues);
	legs := errand._legs(queues);

	-- A wait that is not sound is left for a shard to refuse.
	IF (cardinality(legs) > 1 OR wait > '0' AND NOT peek) AND wait >= '0' AND isfinite(wait) THEN
		RETURN QUERY SELECT * FROM errand._poll(peek, legs, queues, max_jobs, lease, wait, worker);
	ELSE
		RETURN QUERY SELECT * FROM errand._ask(
			(legs[1]).shard, peek, (legs[1]).queues, NULL, max_jobs, lease, wait, worker);
	END IF;
END
$$;

CREATE OR REPLACE FUNCTION errand.claim_any(queues text[], max_jobs integer = 1, lease interval = NULL,
	wait interval = '0', worker text = NULL) RETURNS SETOF errand.claimed_job
LANGUAGE sql ROWS 1 AS $$
	SELECT * FROM errand._gather(
		false, queues, coalesce(max_jobs, 1), lease, coalesce(wait, '0'), worker)
$$;

-- Most claims find a job, and need only this.  A job comes as one text, because the
-- shard would take longer to plan 13 columns than to claim it.
CREATE OR REPLACE FUNCTION errand._claim_now(queue text, max_jobs integer, lease interval,
	wait interval, worker text)
RETURNS SETOF text LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_write(errand.shard_of(queue)); RUN ON 0;
	SELECT errand._claim_for_router(ARRAY[queue], '{}', max_jobs, lease, wait, worker)::text;
$$;

CREATE OR REPLACE FUNCTION errand.claim(queue text, max_jobs integer = 1, lease interval = NULL,
	wait interval = '0', worker text = NULL) RETURNS SETOF errand.claimed_job
LANGUAGE plpgsql ROWS 1 AS $$
DECLARE
	line text;
BEGIN
	IF queue IS NULL THEN
		PERFORM errand._require('queue', queue);
	END IF;

	-- The shard gets only a wait that it will refuse.
	FOR line IN SELECT * FROM errand._claim_now(queue, max_jobs, lease,
		CASE WHEN wait < '0' THEN wait END, errand._worker_name(worker))
	LOOP
		RETURN NEXT line::errand.claimed_job;
	END LOOP;
	IF NOT FOUND AND wait > '0' THEN
		RETURN QUERY SELECT * FROM errand._gather(false, ARRAY[queue], max_jobs, lease, wait, worker);
	END IF;
END
$$;

CREATE OR REPLACE PROCEDURE errand.wait(queues text[], timeout interval, INOUT queue text = NULL)
LANGUAGE sql AS 'SELECT min(j.queue) FROM errand._gather(true, queues, 1, NULL, timeout, NULL) j';

CREATE OR REPLACE FUNCTION errand._complete_at(shard text, receipts text[], lost_ok boolean)
RETURNS SETOF bigint LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_write_part(shard); RUN ON 0;
	SELECT errand.complete_many(receipts, lost_ok);
$$;

-- Each shard commits its part, so one that fails does not hold up the rest.
CREATE OR REPLACE FUNCTION errand.complete_many(receipts text[], lost_ok boolean = false)
RETURNS SETOF bigint LANGUAGE plpgsql ROWS 100 AS $$
DECLARE
	part record;
	done bigint[] := '{}';
	code text;
	message text;
	detail text;
BEGIN
	PERFORM errand._begin_writes();
	FOR part IN
		SELECT coalesce(f.shard, errand.shard_of(NULL)) AS shard,
			array_agg(receipt ORDER BY n) AS receipts, count(*) OVER () AS shards
		FROM unnest(receipts) WITH ORDINALITY AS r (receipt, n)
		LEFT JOIN errand._shards_of_ids(ARRAY(SELECT errand._id_in(unnest(receipts)))) f
			ON f.id = errand._id_in(receipt)
		GROUP BY 1 ORDER BY min(n)
	LOOP
		BEGIN
			IF part.shards > 1 THEN
				PERFORM errand._skip_if_silent(part.shard);
			END IF;
			done := done || ARRAY(
				SELECT * FROM errand._complete_at(part.shard, part.receipts, lost_ok));
		EXCEPTION WHEN OTHERS THEN
			IF code IS NULL THEN
				GET STACKED DIAGNOSTICS code = RETURNED_SQLSTATE, message = MESSAGE_TEXT,
					detail = PG_EXCEPTION_DETAIL;
			END IF;
		END;
	END LOOP;

	IF code IS NOT NULL THEN
		RAISE USING ERRCODE = code, MESSAGE = message, DETAIL = concat_ws(' ', nullif(detail, ''),
			format('Other shards completed %s of the jobs.', cardinality(done)));
	END IF;
	RETURN QUERY
	SELECT id FROM unnest(done) id
	JOIN unnest(receipts) WITH ORDINALITY AS r (receipt, n) ON errand._id_in(receipt) = id
	GROUP BY id ORDER BY min(n);
END
$$;

-- Reading across shards.  The queries name their columns, so that a shard may
-- be of a later version than the router.
--
-- A column that errand.jobs or errand.queues gains goes last in three places
-- here: the row type, the function that fetches it, and the view.  A queue's
-- setting needs none of that.

-- Also the shape of errand.jobs, so that job() and jobs_in() can return it.
CREATE TYPE errand._job_row AS (
	id bigint, queue text, state text, payload jsonb, priority bigint, attempt integer,
	max_attempts integer, run_at timestamptz, enqueued_at timestamptz, started_at timestamptz,
	finished_at timestamptz, lease_until timestamptz, worker text, unique_key text,
	group_key text, source_queue text, last_error text, errors jsonb, progress jsonb,
	result jsonb, metadata jsonb, shard text,
	timeout interval, tenant text, blocked_by text, cron text, topic text,
	parent bigint, wake_at timestamptz, waits_for jsonb
);

-- A NULL argument selects everything.
CREATE OR REPLACE FUNCTION errand._fetch_jobs(shard text, with_id bigint = NULL, in_queue text = NULL,
	in_state text = NULL, after_id bigint = NULL, at_most integer = NULL)
RETURNS SETOF errand._job_row LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT id, queue, state, payload, priority, attempt, max_attempts, run_at, enqueued_at,
		started_at, finished_at, lease_until, worker, unique_key, group_key, source_queue,
		last_error, errors, progress, result, metadata, shard AS "shard",
		timeout, tenant, blocked_by, cron, topic, parent, wake_at, waits_for
	FROM errand.jobs
	WHERE (with_id IS NULL OR id = with_id) AND (in_queue IS NULL OR queue = in_queue)
		AND (in_state IS NULL OR state = in_state) AND (after_id IS NULL OR id > after_id)
	ORDER BY id LIMIT at_most;
$$;

CREATE TYPE errand._queue_row AS (
	queue text, scheduled bigint, blocked bigint, ready bigint, running bigint, dead bigint,
	oldest_ready_age interval, waiters integer, stall_reason text, last_claim_at timestamptz
	, paused boolean
	, lease interval
	, max_attempts integer
	, backoff interval
	, max_backoff interval
	, keep_completed interval
	, keep_dead interval
	, max_running integer
	, rate_limit integer
	, rate_period interval
	, group_concurrency integer
	, group_batch boolean
	, dead_letter_queue text
	, max_age interval
	, expire_in_place boolean
	, timeout interval
	, tenant_max_running integer
	, tenant_rate_limit integer
	, paused_until timestamptz
);

CREATE OR REPLACE FUNCTION errand._fetch_queues(shard text)
RETURNS SETOF errand._queue_row LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT queue, scheduled, blocked, ready, running, dead, oldest_ready_age, waiters,
		stall_reason, last_claim_at
	, paused
	, lease
	, max_attempts
	, backoff
	, max_backoff
	, keep_completed
	, keep_dead
	, max_running
	, rate_limit
	, rate_period
	, group_concurrency
	, group_batch
	, dead_letter_queue
	, max_age
	, expire_in_place
	, timeout
	, tenant_max_running
	, tenant_rate_limit
	, paused_until
	FROM errand.queues;
$$;

-- Why the shard is out of reach, or NULLs.  Readers ask this first, so that a
-- read that is merely long fails, and is not taken for an outage.
CREATE OR REPLACE FUNCTION errand._outage_of(shard text, OUT code text, OUT message text)
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM errand._skip_if_silent(shard);
	PERFORM errand._layout_at(shard);
EXCEPTION WHEN OTHERS THEN
	IF NOT errand._is_outage(SQLERRM) THEN
		RAISE;
	END IF;
	code := SQLSTATE;
	message := SQLERRM;
END
$$;

-- The rows of fetcher(shard), or a warning if the shard is out of reach.
CREATE OR REPLACE FUNCTION errand._unless_down(fetcher text, shard text, row_type anyelement)
RETURNS SETOF anyelement LANGUAGE plpgsql AS $$
DECLARE
	outage record := errand._outage_of(shard);
BEGIN
	IF outage.code IS NULL THEN
		RETURN QUERY EXECUTE format('SELECT * FROM errand.%I($1)', fetcher) USING shard;
	ELSE
		PERFORM errand._warn_of(shard, outage.code, outage.message);
	END IF;
END
$$;

CREATE OR REPLACE VIEW errand.jobs AS
SELECT id, queue, state, payload, priority, attempt, max_attempts, run_at, enqueued_at,
	started_at, finished_at, lease_until, worker, unique_key, group_key, source_queue,
	last_error, errors, progress, result, metadata, s.shard,
	timeout, tenant, blocked_by, cron, topic, parent, wake_at, waits_for
FROM (SELECT DISTINCT shard FROM errand._shard) s,
	errand._unless_down('_fetch_jobs', s.shard, NULL::errand._job_row) j;
COMMENT ON VIEW errand.jobs IS
	'The jobs of every shard. It fetches them all, unless you filter on shard; errand.job and'
	' errand.jobs_in fetch less.';
COMMENT ON COLUMN errand.jobs.shard IS 'The shard that has it.';

CREATE OR REPLACE VIEW errand.queues AS
SELECT queue, paused, scheduled, blocked, ready, running, dead, oldest_ready_age, waiters,
	stall_reason,
	lease,
	max_attempts,
	backoff,
	max_backoff,
	keep_completed,
	keep_dead,
	max_running,
	rate_limit,
	rate_period,
	group_concurrency,
	group_batch,
	dead_letter_queue,
	max_age,
	s.shard, errand.shard_of(q.queue) = s.shard AS routed,
	timeout, tenant_max_running, tenant_rate_limit, expire_in_place, last_claim_at
	, paused_until
FROM (SELECT DISTINCT shard FROM errand._shard) s,
	errand._unless_down('_fetch_queues', s.shard, NULL::errand._queue_row) q;
COMMENT ON VIEW errand.queues IS 'The queues of every shard, with their counts and settings.';
COMMENT ON COLUMN errand.queues.shard IS 'The shard that has it.';
COMMENT ON COLUMN errand.queues.routed IS
	'Whether the router sends this queue''s calls to that shard.';

-- A view cannot pass its reader's conditions on to a shard.  These two do.
CREATE OR REPLACE FUNCTION errand.job(id bigint) RETURNS SETOF errand.jobs
LANGUAGE sql STRICT ROWS 1 AS $$
	SELECT j.* FROM errand._shard_of_id($1) home, errand._fetch_jobs(home, $1) j
$$;
COMMENT ON FUNCTION errand.job IS 'Returns a job''s row of errand.jobs, asking only its shard.';

CREATE OR REPLACE FUNCTION errand.jobs_in(
	queue text, state text = NULL, after bigint = NULL, max_jobs integer = 100)
RETURNS SETOF errand.jobs LANGUAGE sql ROWS 100 AS $$
	SELECT errand._require('queue', $1);
	SELECT j.* FROM errand.shard_of($1) home,
		errand._fetch_jobs(home, NULL, $1, $2, $3, coalesce($4, 100)) j
$$;
COMMENT ON FUNCTION errand.jobs_in IS
	'Returns a page of a queue''s jobs, by id: up to max_jobs with ids above after, in one '
	'state or in any.';

CREATE OR REPLACE FUNCTION errand._problem_of(shard text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	number integer;
	hint text;
BEGIN
	PERFORM errand._skip_if_silent(shard);
	number := errand._vet(shard);
	PERFORM errand._greet(shard);
	IF number NOT IN (SELECT node FROM errand._shard) THEN
		RETURN format('it has become node %s: call errand.add_shard() again', number);
	END IF;
	IF (errand._layout_at(shard)).edition IS DISTINCT FROM errand._own_edition() THEN
		RETURN 'its copy of the layout is out of date: read errand.shards as the router''s owner';
	END IF;
	RETURN NULL;
EXCEPTION WHEN OTHERS THEN
	GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
	RETURN concat_ws('. ', SQLERRM, nullif(hint, ''));
END
$$;

CREATE OR REPLACE VIEW errand.shards AS
SELECT shard, array_agg(node ORDER BY node) AS nodes, errand._problem_of(shard) AS problem, url
FROM errand._shard LEFT JOIN errand._shard_url USING (shard) GROUP BY shard, url;
COMMENT ON VIEW errand.shards IS 'The shards, each checked as you read it.';
COMMENT ON COLUMN errand.shards.shard IS 'The name of its foreign server.';
COMMENT ON COLUMN errand.shards.nodes IS 'The node numbers whose ids and receipts are sent to it.';
COMMENT ON COLUMN errand.shards.problem IS
	'What is wrong with it; NULL if it answers as it should.';
COMMENT ON COLUMN errand.shards.url IS 'Where the other shards reach its HTTP port, or NULL.';

-- The tenants of every shard.

CREATE TYPE errand._tenant_row AS (
	queue text, tenant text, waiting bigint, running bigint, oldest_due_age interval,
	paused boolean, max_running integer, rate_limit integer, paused_until timestamptz
);

CREATE OR REPLACE FUNCTION errand._fetch_tenants(shard text)
RETURNS SETOF errand._tenant_row LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT queue, tenant, waiting, running, oldest_due_age, paused, max_running, rate_limit,
		paused_until
	FROM errand.tenants;
$$;

CREATE OR REPLACE VIEW errand.tenants AS
SELECT queue, tenant, waiting, running, oldest_due_age, paused, max_running, rate_limit, s.shard,
	paused_until
FROM (SELECT DISTINCT shard FROM errand._shard) s,
	errand._unless_down('_fetch_tenants', s.shard, NULL::errand._tenant_row) t;
COMMENT ON VIEW errand.tenants IS
	'The tenants of every shard that have unfinished jobs or settings.';
COMMENT ON COLUMN errand.tenants.shard IS 'The shard that has it.';

-- Watching the whole cluster: workers, crons, metrics and verify().

CREATE TYPE errand._worker_row AS (
	kind text, database name, pid integer, state text, detail text, held_up_by text
);

CREATE OR REPLACE FUNCTION errand._fetch_workers(shard text)
RETURNS SETOF errand._worker_row LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT kind, database, pid, state, detail, held_up_by FROM errand.workers;
$$;

CREATE OR REPLACE VIEW errand.workers AS
SELECT w.*, s.shard
FROM (SELECT DISTINCT shard FROM errand._shard) s,
	errand._unless_down('_fetch_workers', s.shard, NULL::errand._worker_row) w;
COMMENT ON VIEW errand.workers IS 'The background workers of every shard.';
COMMENT ON COLUMN errand.workers.shard IS 'The shard that has it.';

CREATE TYPE errand._cron_row AS (
	name text, spec text, timezone text, queue text, payload jsonb, paused boolean,
	next_run_at timestamptz, last_run_at timestamptz, priority bigint, missed text,
	overlap boolean, max_attempts integer, last_job_id bigint, last_error text,
	timeout interval, tenant text, skipped bigint, skipped_because text
);

CREATE OR REPLACE FUNCTION errand._fetch_crons(shard text)
RETURNS SETOF errand._cron_row LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT name, spec, timezone, queue, payload, paused, next_run_at, last_run_at, priority,
		missed, overlap, max_attempts, last_job_id, last_error, timeout, tenant, skipped,
		skipped_because
	FROM errand.crons;
$$;

CREATE OR REPLACE VIEW errand.crons AS
SELECT name, spec, timezone, queue, payload, paused, next_run_at, last_run_at, priority, missed,
	overlap, max_attempts, last_job_id, last_error, timeout, tenant, s.shard, skipped, skipped_because
FROM (SELECT DISTINCT shard FROM errand._shard) s,
	errand._unless_down('_fetch_crons', s.shard, NULL::errand._cron_row) c;
COMMENT ON VIEW errand.crons IS 'The recurring jobs of every shard.';
COMMENT ON COLUMN errand.crons.shard IS 'The shard that has it.';

CREATE TYPE errand._metric_row AS (
	name text, queue text, state text, le double precision, value double precision
);

CREATE OR REPLACE FUNCTION errand._fetch_metrics(shard text)
RETURNS SETOF errand._metric_row LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT name, queue, state, le, value FROM errand.metrics;
$$;

CREATE OR REPLACE VIEW errand.metrics AS
SELECT m.*, s.shard
FROM (SELECT DISTINCT shard FROM errand._shard) s,
	errand._unless_down('_fetch_metrics', s.shard, NULL::errand._metric_row) m;
COMMENT ON VIEW errand.metrics IS 'The samples that /metrics serves on every shard.';
COMMENT ON COLUMN errand.metrics.shard IS 'The shard that has it.';

CREATE OR REPLACE FUNCTION errand._fetch_faults(
	shard text, OUT invariant text, OUT queue text, OUT id bigint)
RETURNS SETOF record LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT invariant, queue, id FROM errand.verify();
$$;

-- No rows must mean that all is well, so a shard that is out of reach is a row.
CREATE OR REPLACE FUNCTION errand._verify_shard(
	shard text, OUT invariant text, OUT queue text, OUT id bigint)
RETURNS SETOF record LANGUAGE plpgsql AS $$
DECLARE
	outage text := (errand._outage_of(shard)).message;
BEGIN
	IF outage IS NOT NULL THEN
		RETURN QUERY SELECT 'every shard answers: ' || outage, NULL::text, NULL::bigint;
		RETURN;
	END IF;
	RETURN QUERY SELECT * FROM errand._fetch_faults(shard);
	RETURN QUERY
	SELECT format('a queue''s jobs are on its shard: CALL errand.move_queue(%L, %L)', q.queue, home),
		q.queue, NULL::bigint
	FROM errand._fetch_queues(shard) q, errand.shard_of(q.queue) home
	WHERE home <> shard AND q.scheduled + q.blocked + q.ready + q.running + q.dead > 0;
END
$$;

CREATE OR REPLACE FUNCTION errand.verify(
	OUT invariant text, OUT queue text, OUT id bigint, OUT shard text)
RETURNS SETOF record LANGUAGE sql AS $$
	SELECT v.*, s.shard
	FROM (SELECT DISTINCT shard FROM errand._shard) s, errand._verify_shard(s.shard) v
	UNION ALL
	SELECT format('every move has ended: CALL errand.move_queue(%L, %L)', m.queue, routed),
		m.queue, NULL, routed
	FROM errand._move m, errand.shard_of(m.queue) routed
$$;
COMMENT ON FUNCTION errand.verify IS
	'Returns the rows of every shard''s verify(), and a row for each queue that has jobs where '
	'the router does not look for them, each move that has not ended, and each shard that is '
	'out of reach.';

-- The audit of every shard, and the router's own.

CREATE TYPE errand._audit_row AS (
	at timestamptz, role name, via text, action text, queue text, jobs bigint, ids bigint[],
	details jsonb
);

CREATE OR REPLACE FUNCTION errand._fetch_audit(shard text)
RETURNS SETOF errand._audit_row LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT at, role, via, action, queue, jobs, ids, details FROM errand.audit;
$$;

CREATE OR REPLACE VIEW errand.audit AS
SELECT at, role, via, action, queue, jobs, ids, details, s.shard
FROM (SELECT DISTINCT shard FROM errand._shard) s,
	errand._unless_down('_fetch_audit', s.shard, NULL::errand._audit_row) a
UNION ALL
SELECT at, role, 'sql', action, nullif(queue, '') COLLATE "default", 0, '{}', details, NULL
FROM errand._audit WHERE pg_has_role('pg_database_owner', 'USAGE');
COMMENT ON COLUMN errand.audit.shard IS 'The shard that has it; NULL for a change of the router''s layout.';

-- The history of every shard.

CREATE TYPE errand._history_row AS (
	queue text, at timestamptz, period interval, enqueued bigint, completed bigint, failed bigint,
	died bigint, most_ready bigint, wait_p50 interval, wait_p99 interval, run_p50 interval,
	run_p99 interval
);

CREATE OR REPLACE FUNCTION errand._fetch_history(shard text)
RETURNS SETOF errand._history_row LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT queue, at, period, enqueued, completed, failed, died, most_ready, wait_p50, wait_p99,
		run_p50, run_p99
	FROM errand.history;
$$;

CREATE OR REPLACE VIEW errand.history AS
SELECT h.*, s.shard
FROM (SELECT DISTINCT shard FROM errand._shard) s,
	errand._unless_down('_fetch_history', s.shard, NULL::errand._history_row) h;
COMMENT ON VIEW errand.history IS 'What happened in the queues of every shard.';
COMMENT ON COLUMN errand.history.shard IS 'The shard that has it.';

-- The webhooks of every shard.

CREATE TYPE errand._webhook_row AS (
	queue text, tenant text, url text, concurrency integer, state text, state_until timestamptz,
	running integer, last_status integer, last_error text, last_success_at timestamptz
);

CREATE OR REPLACE FUNCTION errand._fetch_webhooks(shard text)
RETURNS SETOF errand._webhook_row LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT queue, tenant, url, concurrency, state, state_until, running, last_status, last_error,
		last_success_at
	FROM errand.webhooks;
$$;

CREATE OR REPLACE VIEW errand.webhooks AS
SELECT queue, tenant, url, concurrency, state, state_until, running, last_status, last_error,
	last_success_at, s.shard
FROM (SELECT DISTINCT shard FROM errand._shard) s,
	errand._unless_down('_fetch_webhooks', s.shard, NULL::errand._webhook_row) w;
COMMENT ON VIEW errand.webhooks IS 'The webhooks of every shard.';
COMMENT ON COLUMN errand.webhooks.shard IS 'The shard that has it.';

CREATE OR REPLACE FUNCTION errand._resume_webhooks_at(shard text, queue text) RETURNS bigint
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_write(shard); RUN ON 0;
	SELECT errand.resume_webhooks(queue);
$$;

CREATE OR REPLACE FUNCTION errand.resume_webhooks(queue text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
	IF queue IS NOT NULL THEN
		RETURN errand._resume_webhooks_at(errand._shard_of_queue(queue), queue);
	END IF;
	RETURN (SELECT coalesce(sum(errand._resume_webhooks_at(s.shard, NULL)), 0)
		FROM (SELECT DISTINCT shard FROM errand._shard) s);
END
$$;

-- Crons and handlers.  Each is on its queue's shard, so a cron's name is looked for.

CREATE OR REPLACE FUNCTION errand._cron_queue_at(shard text, wanted text) RETURNS SETOF text
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT queue FROM errand.crons WHERE name = wanted;
$$;

-- The shard that has the cron.  If none has, it raises for one that is out of reach.
CREATE OR REPLACE FUNCTION errand._shard_of_cron(name text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	homes text[];
	queue text;
	moving text[];
BEGIN
	LOOP
		moving := ARRAY(SELECT m.queue FROM errand._move m);
		SELECT array_agg(c.shard ORDER BY c.shard), min(c.queue) INTO homes, queue
		FROM errand.crons c WHERE c.name = $1;
		moving := moving || ARRAY(SELECT m.queue FROM errand._move m);

		-- One that is not found may be in a parcel.
		EXIT WHEN moving = '{}' OR queue <> ALL (moving);
		PERFORM errand._await_move(q) FROM unnest(moving) q WHERE q = queue OR queue IS NULL;
	END LOOP;

	IF cardinality(homes) > 1 THEN
		RAISE cardinality_violation USING MESSAGE =
			format('cron "%s" exists on several shards: %s', name, array_to_string(homes, ', ')),
			HINT = 'Call this on the shard that you mean.';
	END IF;
	RETURN coalesce(homes[1],
		(SELECT min(s.shard) FROM errand._shard s, errand._cron_queue_at(s.shard, name)),
		errand.shard_of(NULL));
END
$$;

-- Two shards cannot commit together, so a cron is not replaced from another.
CREATE OR REPLACE FUNCTION errand._shard_to_set_cron(name text, queue text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	home text := errand._shard_to_write(queue);
	rival text;
BEGIN
	IF queue IS NULL OR EXISTS (SELECT FROM errand._cron_queue_at(home, name)) THEN
		RETURN home;
	END IF;
	SELECT c.shard INTO rival FROM errand.crons c WHERE c.name = $1 AND c.shard <> home;
	IF FOUND THEN
		RAISE feature_not_supported USING MESSAGE =
			format('cron "%s" is on shard "%s", and queue "%s" is on shard "%s"', name, rival, queue, home),
			HINT = 'Call errand.drop_cron() first.';
	END IF;
	RETURN home;
END
$$;

CREATE OR REPLACE FUNCTION errand._queue_of_sql_cron(name text) RETURNS text
LANGUAGE sql IMMUTABLE RETURN 'cron:' || name;

CREATE TYPE errand._handler_row AS (
	queue text, command text, role name, concurrency integer, running integer, last_error text
);

CREATE OR REPLACE FUNCTION errand._fetch_handlers(shard text)
RETURNS SETOF errand._handler_row LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_read(shard); RUN ON 0;
	SELECT queue, command, role, concurrency, running, last_error FROM errand.handlers;
$$;

CREATE OR REPLACE VIEW errand.handlers AS
SELECT h.*, s.shard
FROM (SELECT DISTINCT shard FROM errand._shard) s,
	errand._unless_down('_fetch_handlers', s.shard, NULL::errand._handler_row) h;
COMMENT ON VIEW errand.handlers IS 'The handlers of every shard.';
COMMENT ON COLUMN errand.handlers.shard IS 'The shard that has it.';

-- A subscription is on its queue's shard, so a publish goes to every shard.

CREATE OR REPLACE FUNCTION errand._publish_at(
	shard text, topic text, payload jsonb, priority bigint, delay interval, run_at timestamptz,
	max_attempts integer, unique_key text, on_conflict text, unique_for interval, group_key text,
	metadata jsonb, timeout interval, unique_until text, tenant text, after bigint[], on_failure text)
RETURNS TABLE (queue text, id bigint) LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_write(shard); RUN ON 0;
	SELECT * FROM errand._publish_part(topic, payload, priority, delay, run_at, max_attempts, unique_key,
		on_conflict, unique_for, group_key, metadata, timeout, unique_until, tenant, after, on_failure);
$$;

CREATE OR REPLACE FUNCTION errand.publish(
	topic text, payload jsonb DEFAULT '{}', priority bigint DEFAULT 0,
	delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS TABLE (queue text, id bigint) LANGUAGE plpgsql ROWS 10 AS $$
BEGIN
	-- Any queue that is moving may be a subscriber.  No move starts once we hold the layout.
	PERFORM errand._begin_writes();
	PERFORM errand._await_move(m.queue, unique_key IS NULL) FROM errand._move m;
	PERFORM errand._shard_to_write(NULL);
	PERFORM errand._await_move(m.queue, unique_key IS NULL) FROM errand._move m;
	IF cardinality(after) > 0 AND (SELECT count(DISTINCT shard) FROM errand._shard) > 1 THEN
		RAISE feature_not_supported USING MESSAGE = 'copies on several shards cannot wait for a job',
			HINT = 'Publish on the shard that has the job.';
	END IF;

	-- A shard that is down thus stops it before any has a copy.
	PERFORM errand._layout_at(s.shard) FROM (SELECT DISTINCT shard FROM errand._shard) s;
	RETURN QUERY
	SELECT copy.* FROM (SELECT DISTINCT shard FROM errand._shard) s,
		errand._publish_at(s.shard, topic, payload, priority, delay, run_at, max_attempts, unique_key,
			on_conflict, unique_for, group_key, metadata, timeout, unique_until, tenant, after,
			on_failure) copy
	ORDER BY copy.queue COLLATE "C";
END
$$;
COMMENT ON FUNCTION errand.publish IS
	'Publishes on every shard, and returns the queues and ids. It is all or none on each shard.';

-- tools/sql-script puts here what sql/errand marks for the router: the functions
-- that one shard answers, and the comments.  PL/Proxy calls the function of the
-- same name on the shard, as the role that the caller's user mapping names.

CREATE OR REPLACE FUNCTION errand.enqueue(
	queue text, payload jsonb DEFAULT '{}', priority bigint DEFAULT 0,
	delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_enqueue(queue, unique_key, after)); RUN ON 0; SELECT errand.enqueue($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16);';
COMMENT ON FUNCTION errand.enqueue IS
	'Adds a job to a queue and returns its id. It is due at once, after delay, or at run_at. '
	'A lower priority goes first. If unique_key is held, on_conflict decides: keep, skip, '
	'replace, update or error. unique_until says how long the job holds its key: until claimed '
	'or finished. Jobs with one group_key start in order. Tenants take turns. timeout bounds one '
	'attempt. The job is blocked until the jobs in after have ended; if one fails it dies, unless '
	'on_failure is run. Needs produce access.';

CREATE OR REPLACE FUNCTION errand.schedule(
	queue text, payload jsonb, run_at timestamptz, priority bigint DEFAULT 0,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_enqueue(queue, unique_key, after)); RUN ON 0; SELECT errand.schedule($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15);';
COMMENT ON FUNCTION errand.schedule IS
	'Adds a job that is due at run_at, and returns its id. The other arguments are those of '
	'enqueue. Needs produce access.';

COMMENT ON FUNCTION errand.enqueue_many IS
	'Adds a job for each object of a JSON array, and returns the ids in order. An object''s '
	'keys are the argument names of enqueue. It may also have a name, for the after of later '
	'objects, and a queue of its own. A payload of null is the JSON null. Needs produce access.';

CREATE OR REPLACE FUNCTION errand.reschedule(
	id bigint, run_at timestamptz DEFAULT NULL, priority bigint DEFAULT NULL)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(id)); RUN ON 0; SELECT errand.reschedule($1, $2, $3);';
COMMENT ON FUNCTION errand.reschedule IS
	'Changes a job''s time or priority; NULL leaves one as it is. For a suspended job, run_at '
	'moves its timeout. Returns false if it has none to move, or if the job is running, final or '
	'absent. Needs produce access.';

CREATE OR REPLACE FUNCTION errand.cancel(id bigint)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(id)); RUN ON 0; SELECT errand.cancel($1);';
COMMENT ON FUNCTION errand.cancel IS
	'Cancels a job and its unfinished children; if it is running, its receipt ends. Returns '
	'false if the job is final or absent. Needs produce access.';

CREATE OR REPLACE FUNCTION errand.cancel_by_key(queue text, unique_key text)
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0; SELECT errand.cancel_by_key($1, $2);';
COMMENT ON FUNCTION errand.cancel_by_key IS
	'Cancels the unfinished jobs that have this unique key, and returns how many. Needs '
	'produce access.';

COMMENT ON TYPE errand.claimed_job IS 'A job as claim and claim_any hand it out.';
COMMENT ON COLUMN errand.claimed_job.id IS 'The job''s id.';
COMMENT ON COLUMN errand.claimed_job.receipt IS
	'What to pass to complete, fail, release and extend.';
COMMENT ON COLUMN errand.claimed_job.queue IS 'The queue that it was claimed from.';
COMMENT ON COLUMN errand.claimed_job.payload IS 'What the producer gave it to work on.';
COMMENT ON COLUMN errand.claimed_job.attempt IS 'The number of this attempt, from 1.';
COMMENT ON COLUMN errand.claimed_job.max_attempts IS
	'How many attempts it may have; 0 is unlimited.';
COMMENT ON COLUMN errand.claimed_job.priority IS 'Lower goes first.';
COMMENT ON COLUMN errand.claimed_job.run_at IS 'When it fell due.';
COMMENT ON COLUMN errand.claimed_job.enqueued_at IS 'When it was added.';
COMMENT ON COLUMN errand.claimed_job.lease_until IS
	'When another consumer may take it, unless the lease is extended.';
COMMENT ON COLUMN errand.claimed_job.group_key IS 'Its group, or NULL.';
COMMENT ON COLUMN errand.claimed_job.metadata IS
	'The object that the producer attached, such as trace context, or NULL.';
COMMENT ON COLUMN errand.claimed_job.progress IS 'What extend last stored for it.';

COMMENT ON FUNCTION errand.claim IS
	'Leases up to max_jobs ready jobs of a queue, and returns each with a receipt. If none is '
	'ready, it sleeps for up to wait. max_jobs may be 1 to 10,000, but it takes no more once it '
	'has 64 MB. lease defaults to the queue''s setting, and worker to application_name. Needs '
	'consume access.';

COMMENT ON FUNCTION errand.claim_any IS
	'As claim, from up to 1,000 queues. An earlier queue is served first.';

COMMENT ON PROCEDURE errand.wait IS
	'Sleeps until one of the queues may have work and returns its name, or NULL at the '
	'timeout. It claims nothing. Needs consume access.';

COMMENT ON PROCEDURE errand.wait_for IS
	'Sleeps until a job is final, and returns its state and result. At the timeout it returns'
	' the job''s present state, and for an absent job NULL. Needs read access.';

CREATE OR REPLACE FUNCTION errand.complete(
	receipt text, result jsonb DEFAULT NULL, lost_ok boolean DEFAULT false)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(errand._id_in(receipt))); RUN ON 0; SELECT errand.complete($1, $2, $3);';
COMMENT ON FUNCTION errand.complete IS
	'Finishes a claimed job, and stores its result. If the receipt has ended it raises EQ001,'
	' or with lost_ok returns false.';

COMMENT ON FUNCTION errand.complete_many IS
	'Completes several claimed jobs, and returns their ids. If a receipt has ended it raises '
	'EQ001, or with lost_ok leaves that job out.';

CREATE OR REPLACE FUNCTION errand.fail(
	receipt text, error text DEFAULT NULL, retry_in interval DEFAULT NULL,
	permanent boolean DEFAULT false, lost_ok boolean DEFAULT false)
RETURNS text LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(errand._id_in(receipt))); RUN ON 0; SELECT errand.fail($1, $2, $3, $4, $5);';
COMMENT ON FUNCTION errand.fail IS
	'Records a failed attempt, and returns the job''s new state. The job is tried again after'
	' retry_in or its queue''s back-off, unless the failure is permanent or no attempt is '
	'left. Its state is ready if it moved to a dead-letter queue. If the receipt has ended it '
	'raises EQ001, or with lost_ok returns NULL.';

CREATE OR REPLACE FUNCTION errand.release(
	receipt text, delay interval DEFAULT NULL, lost_ok boolean DEFAULT false)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(errand._id_in(receipt))); RUN ON 0; SELECT errand.release($1, $2, $3);';
COMMENT ON FUNCTION errand.release IS
	'Gives a claimed job back without using up an attempt. It is due again at once, or after '
	'delay. If the receipt has ended it raises EQ001, or with lost_ok returns false.';

CREATE OR REPLACE FUNCTION errand.extend(
	receipt text, lease interval DEFAULT NULL, progress jsonb DEFAULT NULL,
	lost_ok boolean DEFAULT false)
RETURNS timestamptz LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(errand._id_in(receipt))); RUN ON 0; SELECT errand.extend($1, $2, $3, $4);';
COMMENT ON FUNCTION errand.extend IS
	'Renews a claimed job''s lease from now, stores its progress, and returns the lease''s '
	'new end. lease defaults to the length that the job was claimed with. If the receipt has '
	'ended it raises EQ001, or with lost_ok returns NULL.';

CREATE OR REPLACE FUNCTION errand.configure_queue(
	queue text,
	lease interval DEFAULT NULL,
	max_attempts integer DEFAULT NULL,
	backoff interval DEFAULT NULL,
	max_backoff interval DEFAULT NULL,
	keep_completed interval DEFAULT NULL,
	keep_dead interval DEFAULT NULL,
	max_running integer DEFAULT NULL,
	rate_limit integer DEFAULT NULL,
	rate_period interval DEFAULT NULL,
	group_concurrency integer DEFAULT NULL,
	group_batch boolean DEFAULT NULL,
	dead_letter_queue text DEFAULT NULL,
	max_age interval DEFAULT NULL,
	reset text[] DEFAULT NULL
	, timeout interval DEFAULT NULL
	, tenant_max_running integer DEFAULT NULL
	, tenant_rate_limit integer DEFAULT NULL
)
RETURNS void LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_configure(queue, dead_letter_queue)); RUN ON 0; SELECT errand.configure_queue($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18);';
COMMENT ON FUNCTION errand.configure_queue IS
	'Changes a queue''s settings, which the columns of errand.queues explain. NULL leaves one'
	' as it is, and those named in reset return to their defaults; * there is all the'
	' others, but not a pause. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.pause_queue(queue text, until timestamptz DEFAULT NULL)
RETURNS void LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_write(queue)); RUN ON 0; SELECT errand.pause_queue($1, $2);';
COMMENT ON FUNCTION errand.pause_queue IS
	'Stops a queue from handing out jobs, until it is resumed or until the given time. It still'
	' accepts them. It never shortens a pause. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.resume_queue(queue text)
RETURNS void LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_write(queue)); RUN ON 0; SELECT errand.resume_queue($1);';
COMMENT ON FUNCTION errand.resume_queue IS
	'Lets a paused queue hand out jobs again. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.retry(id bigint)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(id)); RUN ON 0; SELECT errand.retry($1);';
COMMENT ON FUNCTION errand.retry IS
	'Gives a dead, cancelled or running job fresh attempts, at the back of its queue. Returns'
	' whether it did. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.retry_dead(queue text)
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0; SELECT errand.retry_dead($1);';
COMMENT ON FUNCTION errand.retry_dead IS
	'Retries every dead job of a queue, and returns how many. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.purge_queue(queue text, states text[] DEFAULT '{ready}')
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0; SELECT errand.purge_queue($1, $2);';
COMMENT ON FUNCTION errand.purge_queue IS
	'Removes a queue''s jobs that are in the given states, and returns how many. Needs admin '
	'access.';

CREATE OR REPLACE FUNCTION errand.drop_queue(queue text, force boolean DEFAULT false)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0; SELECT errand.drop_queue($1, $2);';
COMMENT ON FUNCTION errand.drop_queue IS
	'Removes all that a queue has except its grants and its audit, and returns whether it '
	'existed. Without force, it refuses a queue that has unfinished jobs, a cron, a subscription, '
	'a handler or a webhook. Needs admin access.';

COMMENT ON FUNCTION errand.grant_access IS
	'Gives a role produce, consume, read or admin access to a queue, or to every queue that '
	'matches a prefix ending in *. For the database''s owner.';

COMMENT ON FUNCTION errand.revoke_access IS
	'Takes back what grant_access gave with the same arguments. For the database''s owner.';

COMMENT ON FUNCTION errand.create_token IS
	'Makes a bearer token with which HTTP clients act as the role, and returns it. It cannot '
	'be shown again. It lasts for expires_in, or until it is dropped. For the database''s owner.';

COMMENT ON FUNCTION errand.drop_token IS
	'Revokes a bearer token, and returns whether it existed. For the database''s owner.';

COMMENT ON FUNCTION errand.create_sqs_key IS
	'Makes an access key with which SQS clients act as the role, and returns its id and '
	'secret. Either is made at random unless it is given. For the database''s owner.';

COMMENT ON FUNCTION errand.drop_sqs_key IS
	'Revokes an SQS access key, and returns whether it existed. For the database''s owner.';

CREATE OR REPLACE FUNCTION errand.update_job(
	id bigint, payload jsonb DEFAULT NULL, metadata jsonb DEFAULT NULL,
	max_attempts integer DEFAULT NULL)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(id)); RUN ON 0; SELECT errand.update_job($1, $2, $3, $4);';
COMMENT ON FUNCTION errand.update_job IS
	'Replaces a job''s payload, metadata or max_attempts; NULL leaves one as it is. Returns '
	'false if the job is running, completed or absent. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.move_job(id bigint, queue text DEFAULT NULL)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_move(id, queue)); RUN ON 0; SELECT errand.move_job($1, $2);';
COMMENT ON FUNCTION errand.move_job IS
	'Gives a job fresh attempts in another queue, by default its source_queue. Returns false '
	'if it is running, completed or absent, or has nowhere to go. Needs admin access, and '
	'produce access to that queue.';

CREATE OR REPLACE FUNCTION errand.redrive(queue text, max_jobs bigint DEFAULT NULL)
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0; SELECT errand.redrive($1, $2);';
COMMENT ON FUNCTION errand.redrive IS
	'Moves the waiting and dead jobs of a dead-letter queue back to their source_queue, oldest'
	' first, and returns how many. Needs admin access, and produce access to those queues.';

CREATE OR REPLACE FUNCTION errand.delete_job(id bigint)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(id)); RUN ON 0; SELECT errand.delete_job($1);';
COMMENT ON FUNCTION errand.delete_job IS
	'Removes a job in any state, and returns whether it existed. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.fail_job(
	id bigint, error text DEFAULT NULL, permanent boolean DEFAULT false)
RETURNS text LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(id)); RUN ON 0; SELECT errand.fail_job($1, $2, $3);';
COMMENT ON FUNCTION errand.fail_job IS
	'Fails a running job as fail does, without its receipt. Returns its new state, or NULL if'
	' it is not running. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.fast_forward(queue text, ahead interval DEFAULT '0')
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0; SELECT errand.fast_forward($1, $2);';
COMMENT ON FUNCTION errand.fast_forward IS
	'For tests: ends the delays, leases, pauses, rate limits, max_age and unique_for of a queue that '
	'would end within ahead, in the caller''s transaction. Returns how many jobs it moved. '
	'Needs admin access.';

COMMENT ON COLUMN errand.jobs.id IS 'Identifies the job for its whole life.';
COMMENT ON COLUMN errand.jobs.queue IS 'The queue that it is in.';
COMMENT ON COLUMN errand.jobs.state IS
	'scheduled, blocked, ready, running, completed, dead or cancelled. The last three are '
	'final.';
COMMENT ON COLUMN errand.jobs.payload IS 'What the producer gave it to work on.';
COMMENT ON COLUMN errand.jobs.priority IS 'Lower goes first.';
COMMENT ON COLUMN errand.jobs.attempt IS 'How many attempts it has begun.';
COMMENT ON COLUMN errand.jobs.max_attempts IS
	'How many attempts it may have: its own limit, or else its queue''s. 0 is unlimited.';
COMMENT ON COLUMN errand.jobs.run_at IS 'When it is, or was, due.';
COMMENT ON COLUMN errand.jobs.enqueued_at IS 'When it was added.';
COMMENT ON COLUMN errand.jobs.started_at IS 'When it was last claimed; NULL until then.';
COMMENT ON COLUMN errand.jobs.finished_at IS 'When it became final; NULL until then.';
COMMENT ON COLUMN errand.jobs.lease_until IS 'When its lease ends; NULL unless it is running.';
COMMENT ON COLUMN errand.jobs.worker IS 'The name that its last consumer gave, or NULL.';
COMMENT ON COLUMN errand.jobs.unique_key IS
	'The key that it was enqueued with, to keep out duplicates, or NULL.';
COMMENT ON COLUMN errand.jobs.group_key IS 'Its group, whose jobs start in order, or NULL.';
COMMENT ON COLUMN errand.jobs.source_queue IS
	'For a job in a dead-letter queue, or one that was moved, where it came from; otherwise NULL.';
COMMENT ON COLUMN errand.jobs.last_error IS 'The text of the newest entry in errors, or NULL.';
COMMENT ON COLUMN errand.jobs.errors IS
	'Its last ten failures, oldest first, as a JSON array of {attempt, at, error, worker}.';
COMMENT ON COLUMN errand.jobs.progress IS 'What extend last stored for it.';
COMMENT ON COLUMN errand.jobs.result IS 'What complete stored for it.';
COMMENT ON COLUMN errand.jobs.metadata IS
	'The object that the producer attached, such as trace context, or NULL.';
COMMENT ON COLUMN errand.jobs.timeout IS
	'The longest that one attempt may take: its own limit, or else its queue''s. NULL is none.';
COMMENT ON COLUMN errand.jobs.tenant IS 'Whom it is for, or NULL. A queue''s tenants take turns.';
COMMENT ON COLUMN errand.jobs.blocked_by IS
	'What a blocked job waits for: group, jobs or signal. NULL in any other state.';
COMMENT ON COLUMN errand.jobs.cron IS 'The name of the cron that made it, or NULL.';
COMMENT ON COLUMN errand.jobs.topic IS 'The topic that its payload was published to, or NULL.';
COMMENT ON COLUMN errand.jobs.parent IS 'The job that spawned it, or NULL.';
COMMENT ON COLUMN errand.jobs.wake_at IS
	'When its suspension times out; NULL if it is not suspended, or has no timeout.';
COMMENT ON COLUMN errand.jobs.waits_for IS
	'For a suspended job, its step and signals, as {step, signals}; otherwise NULL.';

COMMENT ON COLUMN errand.queues.queue IS
	'Its name. A queue exists while it has a job, a setting, a cron, a subscription, a handler, a '
	'webhook or a waiting consumer.';
COMMENT ON COLUMN errand.queues.scheduled IS 'How many jobs wait for their time, or for a retry.';
COMMENT ON COLUMN errand.queues.blocked IS 'How many jobs are blocked.';
COMMENT ON COLUMN errand.queues.ready IS 'How many jobs can be claimed.';
COMMENT ON COLUMN errand.queues.running IS 'How many jobs are leased to consumers.';
COMMENT ON COLUMN errand.queues.dead IS 'How many jobs have failed for good, and are still kept.';
COMMENT ON COLUMN errand.queues.oldest_ready_age IS
	'How long the oldest ready job has been due; NULL if none is ready.';
COMMENT ON COLUMN errand.queues.waiters IS 'How many consumers are waiting for a job.';
COMMENT ON COLUMN errand.queues.stall_reason IS
	'Why work that is due is not moving; otherwise NULL.';
COMMENT ON COLUMN errand.queues.last_claim_at IS
	'When a consumer last asked it for jobs, even if it got none. NULL if none has since the '
	'server started.';
	COMMENT ON COLUMN errand.queues.paused IS 'Whether pause_queue has stopped it from handing out jobs.';
	COMMENT ON COLUMN errand.queues.lease IS 'How long a claim holds a job, unless it names a length.';
	COMMENT ON COLUMN errand.queues.max_attempts IS 'How many attempts a job has, unless it has its own limit. 0 is unlimited.';
	COMMENT ON COLUMN errand.queues.backoff IS 'The wait after a first failure. It doubles with each further one.';
	COMMENT ON COLUMN errand.queues.max_backoff IS 'The longest wait after a failure.';
	COMMENT ON COLUMN errand.queues.keep_completed IS 'How long completed and cancelled jobs are kept.';
	COMMENT ON COLUMN errand.queues.keep_dead IS 'How long dead jobs are kept.';
	COMMENT ON COLUMN errand.queues.max_running IS 'The most jobs that may run at once. 0 is unlimited.';
	COMMENT ON COLUMN errand.queues.rate_limit IS 'The most jobs handed out in any one rate_period. 0 is unlimited.';
	COMMENT ON COLUMN errand.queues.rate_period IS 'The span of time that rate_limit applies to.';
	COMMENT ON COLUMN errand.queues.group_concurrency IS 'The most jobs of one group that may run at once.';
	COMMENT ON COLUMN errand.queues.group_batch IS 'Whether a claim also takes the jobs that follow in a group.';
	COMMENT ON COLUMN errand.queues.dead_letter_queue IS 'Where a job moves instead of dying. NULL is nowhere.';
	COMMENT ON COLUMN errand.queues.max_age IS 'How long after it first fell due an unfinished job dies. NULL is never.';
	COMMENT ON COLUMN errand.queues.expire_in_place IS 'Whether a job past max_age dies here, even with a dead_letter_queue. The SQS endpoint sets it, and the reset of configure_queue clears it.';
	COMMENT ON COLUMN errand.queues.timeout IS 'The longest that one attempt may take, unless the job has its own limit. NULL is none.';
	COMMENT ON COLUMN errand.queues.tenant_max_running IS 'The most jobs of any one tenant that may run at once. 0 is unlimited.';
	COMMENT ON COLUMN errand.queues.tenant_rate_limit IS 'The most jobs of any one tenant handed out in any one rate_period. 0 is unlimited.';
	COMMENT ON COLUMN errand.queues.paused_until IS 'When its pause ends. NULL if it is not paused, or if the pause has no end.';

COMMENT ON COLUMN errand.workers.kind IS 'launcher, scheduler, http, webhook or handler.';
COMMENT ON COLUMN errand.workers.database IS 'The database that it serves, or NULL.';
COMMENT ON COLUMN errand.workers.pid IS 'Its process id; NULL if it has no process.';
COMMENT ON COLUMN errand.workers.state IS 'starting, running, held up, waiting or off.';
COMMENT ON COLUMN errand.workers.detail IS 'More about its state, such as why it waits, or NULL.';
COMMENT ON COLUMN errand.workers.held_up_by IS
	'The lock that has kept it from its work for a second or more, and who has it; otherwise NULL.';

COMMENT ON COLUMN errand.metrics.name IS 'The metric''s name.';
COMMENT ON COLUMN errand.metrics.queue IS 'The queue that the sample is about, if any.';
COMMENT ON COLUMN errand.metrics.state IS
	'The state of the jobs that it counts, if it counts by state.';
COMMENT ON COLUMN errand.metrics.le IS 'For a histogram''s bucket, its upper bound.';
COMMENT ON COLUMN errand.metrics.value IS 'The sample''s value.';

CREATE OR REPLACE FUNCTION errand.configure_tenant(
	queue text, tenant text, max_running integer DEFAULT NULL,
	rate_limit integer DEFAULT NULL, paused boolean DEFAULT NULL, reset text[] DEFAULT NULL,
	paused_until timestamptz DEFAULT NULL)
RETURNS void LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_write(queue)); RUN ON 0; SELECT errand.configure_tenant($1, $2, $3, $4, $5, $6, $7);';
COMMENT ON FUNCTION errand.configure_tenant IS
	'Pauses or resumes one tenant, or gives it limits in place of its queue''s '
	'tenant_max_running and tenant_rate_limit. 0 is unlimited. NULL leaves a setting as it '
	'is, and those named in reset follow the queue again; * there is all the others, but not a '
	'pause. paused_until pauses it until then, and never shortens a pause. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.purge_tenant(queue text, tenant text)
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0; SELECT errand.purge_tenant($1, $2);';
COMMENT ON FUNCTION errand.purge_tenant IS
	'Removes a tenant''s scheduled, blocked and ready jobs, and returns how many. Its running '
	'jobs and its settings stay. Needs admin access.';

COMMENT ON COLUMN errand.tenants.queue IS 'The queue that the tenant belongs to.';
COMMENT ON COLUMN errand.tenants.tenant IS 'Its name, as given to enqueue.';
COMMENT ON COLUMN errand.tenants.waiting IS 'How many of its jobs are due, and not running.';
COMMENT ON COLUMN errand.tenants.running IS 'How many of its jobs are leased to consumers.';
COMMENT ON COLUMN errand.tenants.oldest_due_age IS
	'How long its oldest waiting job has been due; NULL if none waits.';
COMMENT ON COLUMN errand.tenants.paused IS 'Whether configure_tenant has paused it.';
COMMENT ON COLUMN errand.tenants.max_running IS
	'The most of its jobs that may run at once: its own limit, or else its queue''s '
	'tenant_max_running. 0 is unlimited.';
COMMENT ON COLUMN errand.tenants.rate_limit IS
	'The most of its jobs handed out in any one rate_period: its own limit, or else its '
	'queue''s tenant_rate_limit. 0 is unlimited.';
COMMENT ON COLUMN errand.tenants.paused_until IS
	'When its pause ends. NULL if it is not paused, or if the pause has no end.';

COMMENT ON VIEW errand.audit IS
	'The changes that needed admin access or the owner, in the queues that you administer. One '
	'transaction''s calls of one action on one queue are one row.';
COMMENT ON COLUMN errand.audit.at IS 'When its transaction ended.';
COMMENT ON COLUMN errand.audit.role IS 'The name that the caller''s role had.';
COMMENT ON COLUMN errand.audit.via IS 'sql, or the name of the token or SQS key.';
COMMENT ON COLUMN errand.audit.action IS 'The name of the function.';
COMMENT ON COLUMN errand.audit.queue IS
	'The queue, or a grant''s pattern. NULL for the database as a whole, which only its owner sees.';
COMMENT ON COLUMN errand.audit.jobs IS 'How many jobs it acted on.';
COMMENT ON COLUMN errand.audit.ids IS 'The ids of the first 100 of them.';
COMMENT ON COLUMN errand.audit.details IS
	'The arguments. Any that could hold a payload or a secret is only named, under withheld.';

COMMENT ON FUNCTION errand.inputs IS
	'Returns a job''s prerequisites and children, and how they have ended, by id. Needs read '
	'or consume access to its queue and to theirs.';

COMMENT ON FUNCTION errand.steps IS
	'Returns the steps that are stored for a job, in order. Needs read or consume access.';

CREATE OR REPLACE FUNCTION errand.checkpoint(receipt text, step text, value jsonb DEFAULT 'null')
RETURNS jsonb LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(errand._id_in(receipt))); RUN ON 0; SELECT errand.checkpoint($1, $2, $3);';
COMMENT ON FUNCTION errand.checkpoint IS
	'Stores the value of a claimed job''s step unless it has one, renews the lease, and returns '
	'what is stored. If the receipt has ended it raises EQ001.';

CREATE OR REPLACE FUNCTION errand.spawn(receipt text, step text, jobs jsonb, queue text DEFAULT NULL)
RETURNS bigint[] LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_with_batch(NULL, errand._id_in(receipt), queue, jobs)); RUN ON 0; SELECT errand.spawn($1, $2, $3, $4);';
COMMENT ON FUNCTION errand.spawn IS
	'Enqueues children of a claimed job unless the step has done so, renews the lease, and returns '
	'their ids. jobs is as for enqueue_many, and queue is by default the parent''s. The children '
	'are cancelled with their parent, and their outcomes are kept as long as it is. Needs consume '
	'access, and produce access to their queues. If the receipt has ended it raises EQ001.';

CREATE OR REPLACE FUNCTION errand.suspend(
	receipt text, step text, after bigint[] DEFAULT NULL, signals text[] DEFAULT NULL,
	timeout interval DEFAULT NULL, until timestamptz DEFAULT NULL)
RETURNS jsonb LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_suspend(errand._id_in(receipt), after)); RUN ON 0; SELECT errand.suspend($1, $2, $3, $4, $5, $6);';
COMMENT ON FUNCTION errand.suspend IS
	'Returns the outcome of a claimed job''s step, if it has one. Otherwise it returns NULL, ends '
	'the receipt, and blocks the job until all of after have ended, one of signals is sent, or '
	'the earlier of timeout and until has passed. If the receipt has ended it raises EQ001.';

CREATE OR REPLACE FUNCTION errand.signal(id bigint, name text, value jsonb DEFAULT 'null')
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_id(id)); RUN ON 0; SELECT errand.signal($1, $2, $3);';
COMMENT ON FUNCTION errand.signal IS
	'Sends a job a signal, which is kept for suspend to find. Returns false if the job is final '
	'or absent, or has that signal already. Needs produce access.';

CREATE OR REPLACE FUNCTION errand.signal_by_key(
	queue text, unique_key text, name text, value jsonb DEFAULT 'null')
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0; SELECT errand.signal_by_key($1, $2, $3, $4);';
COMMENT ON FUNCTION errand.signal_by_key IS
	'Signals the unfinished jobs that were enqueued with this unique key, and returns how many '
	'did not have the signal yet. Needs produce access.';

COMMENT ON COLUMN errand.history.queue IS 'The queue.';
COMMENT ON COLUMN errand.history.at IS 'When the period began.';
COMMENT ON COLUMN errand.history.period IS
	'Its length: a minute for two days, and then an hour. Periods never overlap.';
COMMENT ON COLUMN errand.history.enqueued IS 'How many jobs were created.';
COMMENT ON COLUMN errand.history.completed IS 'How many jobs were completed.';
COMMENT ON COLUMN errand.history.failed IS 'How many attempts failed or lapsed.';
COMMENT ON COLUMN errand.history.died IS
	'How many jobs became dead, or left for the dead-letter queue.';
COMMENT ON COLUMN errand.history.most_ready IS
	'The most jobs that were ready at once; NULL if the depths were not known.';
COMMENT ON COLUMN errand.history.wait_p50 IS
	'The median time from falling due to being claimed; NULL if no job was claimed.';
COMMENT ON COLUMN errand.history.wait_p99 IS 'The 99th percentile of that, or NULL.';
COMMENT ON COLUMN errand.history.run_p50 IS
	'The median time from a claim until that attempt completed or failed; NULL if none did.';
COMMENT ON COLUMN errand.history.run_p99 IS 'The 99th percentile of that, or NULL.';

-- http: PUT /v1/crons/{name} cron
CREATE OR REPLACE FUNCTION errand.set_cron(
	name text, spec text, queue text, payload jsonb DEFAULT '{}',
	timezone text DEFAULT 'UTC', priority bigint DEFAULT 0,
	missed text DEFAULT 'once', overlap boolean DEFAULT true,
	max_attempts integer DEFAULT NULL, timeout interval DEFAULT NULL,
	tenant text DEFAULT NULL)
RETURNS timestamptz LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_set_cron(name, queue)); RUN ON 0; SELECT errand.set_cron($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11);';
COMMENT ON FUNCTION errand.set_cron IS
	'Creates or replaces a cron, which enqueues a job at each time that spec names, and '
	'returns the next such time. The columns of errand.crons explain the arguments. Needs '
	'admin access to the queue.';

-- http: DELETE /v1/crons/{name} constant {"dropped": true}
CREATE OR REPLACE FUNCTION errand.drop_cron(name text)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_cron(name)); RUN ON 0; SELECT errand.drop_cron($1);';
COMMENT ON FUNCTION errand.drop_cron IS
	'Removes a cron, and returns whether it existed. Its jobs stay, except that one from '
	'cron_sql loses its handler and cancels the runs that wait. Needs admin access to its queue.';

-- http: POST /v1/crons/{name}/pause constant {"paused": true}
CREATE OR REPLACE FUNCTION errand.pause_cron(name text)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_cron(name)); RUN ON 0; SELECT errand.pause_cron($1);';
COMMENT ON FUNCTION errand.pause_cron IS
	'Stops a cron from firing. Returns false if there is no such cron. Needs admin access to '
	'its queue.';

-- http: POST /v1/crons/{name}/resume constant {"paused": false}
CREATE OR REPLACE FUNCTION errand.resume_cron(name text)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_cron(name)); RUN ON 0; SELECT errand.resume_cron($1);';
COMMENT ON FUNCTION errand.resume_cron IS
	'Lets a paused cron fire again. Returns false if there is no such cron. Needs admin '
	'access to its queue.';

-- http: POST /v1/crons/{name}/run result id
CREATE OR REPLACE FUNCTION errand.run_cron(name text)
RETURNS bigint LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_cron(name)); RUN ON 0; SELECT errand.run_cron($1);';
COMMENT ON FUNCTION errand.run_cron IS
	'Enqueues a cron''s job now, leaving its schedule alone, and returns the job''s id. Returns'
	' NULL if there is no such cron. Needs admin access to its queue.';

COMMENT ON COLUMN errand.crons.name IS 'Identifies the cron.';
COMMENT ON COLUMN errand.crons.spec IS 'Its schedule, such as 0 9 * * MON or @every 5m.';
COMMENT ON COLUMN errand.crons.timezone IS 'The time zone in which spec is read.';
COMMENT ON COLUMN errand.crons.queue IS 'The queue that gets its jobs.';
COMMENT ON COLUMN errand.crons.payload IS 'The payload of its jobs.';
COMMENT ON COLUMN errand.crons.paused IS 'Whether pause_cron has stopped it.';
COMMENT ON COLUMN errand.crons.next_run_at IS 'When it fires next; NULL while it is paused.';
COMMENT ON COLUMN errand.crons.last_run_at IS
	'The last scheduled time for which it made a job, or NULL.';
COMMENT ON COLUMN errand.crons.priority IS 'The priority of its jobs.';
COMMENT ON COLUMN errand.crons.missed IS
	'Which missed times get a job afterwards: once (the latest), all, or skip (none).';
COMMENT ON COLUMN errand.crons.overlap IS 'Whether it fires while its last job is unfinished.';
COMMENT ON COLUMN errand.crons.max_attempts IS
	'How many attempts its jobs have; NULL follows the queue.';
COMMENT ON COLUMN errand.crons.last_job_id IS 'The id of the last job that it made, or NULL.';
COMMENT ON COLUMN errand.crons.last_error IS 'Why it cannot fire; NULL if it can.';
COMMENT ON COLUMN errand.crons.timeout IS
	'The longest that one attempt of its jobs may take; NULL follows the queue.';
COMMENT ON COLUMN errand.crons.tenant IS 'The tenant of its jobs, or NULL.';
COMMENT ON COLUMN errand.crons.skipped IS 'How many of its latest ticks in a row have made no job.';
COMMENT ON COLUMN errand.crons.skipped_because IS
	'Why the last of those made none; NULL if skipped is 0.';

CREATE OR REPLACE FUNCTION errand.set_handler(
	queue text, command text, role name DEFAULT NULL, concurrency integer DEFAULT 1)
RETURNS void LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_write(queue)); RUN ON 0; SELECT errand.set_handler($1, $2, $3, $4);';
COMMENT ON FUNCTION errand.set_handler IS
	'Has the database run a SQL command for each job of a queue, with the payload as $1, '
	'the receipt as $2 and the id as $3. It runs as the role, by default the current user. '
	'Needs admin access to the queue.';

CREATE OR REPLACE FUNCTION errand.drop_handler(queue text)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0; SELECT errand.drop_handler($1);';
COMMENT ON FUNCTION errand.drop_handler IS
	'Removes a queue''s handler, and returns whether it had one. Commands that are running '
	'finish. Needs admin access to the queue.';

CREATE OR REPLACE FUNCTION errand.cron_sql(
	name text, spec text, command text, timezone text DEFAULT 'UTC', role name DEFAULT NULL,
	max_attempts integer DEFAULT 1, timeout interval DEFAULT NULL,
	overlap boolean DEFAULT false, missed text DEFAULT 'once')
RETURNS timestamptz LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_set_cron(name, errand._queue_of_sql_cron(name))); RUN ON 0; SELECT errand.cron_sql($1, $2, $3, $4, $5, $6, $7, $8, $9);';
COMMENT ON FUNCTION errand.cron_sql IS
	'Runs SQL at each time that spec names, and returns the next such time. It creates or '
	'replaces a cron and a handler on the queue cron:NAME, and takes the arguments of set_cron '
	'and set_handler. Needs admin access to that queue. drop_cron removes both.';

COMMENT ON COLUMN errand.handlers.queue IS 'The queue whose jobs it runs.';
COMMENT ON COLUMN errand.handlers.command IS 'The SQL that it runs for each job.';
COMMENT ON COLUMN errand.handlers.role IS 'The role that it runs as; NULL if that was dropped.';
COMMENT ON COLUMN errand.handlers.concurrency IS 'The most jobs that it runs at once.';
COMMENT ON COLUMN errand.handlers.running IS 'How many jobs it is running now.';
COMMENT ON COLUMN errand.handlers.last_error IS
	'Why it cannot run, if it cannot. Otherwise its command''s latest error since it was set, or NULL.';

-- http: PUT /v1/queues/{queue}/subscriptions/{topic} constant {"subscribed": true}
CREATE OR REPLACE FUNCTION errand.subscribe(queue text, topic text, filter jsonpath DEFAULT NULL)
RETURNS void LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_write(queue)); RUN ON 0; SELECT errand.subscribe($1, $2, $3);';
COMMENT ON FUNCTION errand.subscribe IS
	'Gives a queue a copy of what is published to a topic from now on, or replaces that '
	'subscription''s filter. topic is a name, or a prefix ending in *. Needs admin access to the '
	'queue, and consume access to every topic that the pattern could match. It delivers while '
	'the caller has that consume access.';

-- http: DELETE /v1/queues/{queue}/subscriptions/{topic} constant {"subscribed": false}
CREATE OR REPLACE FUNCTION errand.unsubscribe(queue text, topic text)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0; SELECT errand.unsubscribe($1, $2);';
COMMENT ON FUNCTION errand.unsubscribe IS
	'Removes the queue''s subscription that has exactly this pattern, and returns whether there '
	'was one. Its jobs stay. Needs admin access to the queue.';

CREATE OR REPLACE FUNCTION errand.set_webhook(
	queue text, url text, tenant text DEFAULT NULL, secret text DEFAULT NULL,
	headers jsonb DEFAULT NULL, concurrency integer DEFAULT 16)
RETURNS text LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_to_write(queue)); RUN ON 0; SELECT errand.set_webhook($1, $2, $3, $4, $5, $6);';
COMMENT ON FUNCTION errand.set_webhook IS
	'Has the database POST each job of a queue, or of one tenant, to a URL, and returns the '
	'secret that signs the requests. It replaces any webhook there, whose secret it keeps '
	'unless one is given. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.drop_webhook(queue text, tenant text DEFAULT NULL)
RETURNS boolean LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0; SELECT errand.drop_webhook($1, $2);';
COMMENT ON FUNCTION errand.drop_webhook IS
	'Removes the webhook of a queue or of one tenant, and returns whether there was one. '
	'Requests under way finish. Needs admin access.';

CREATE OR REPLACE FUNCTION errand.rotate_webhook_secret(
	queue text, tenant text DEFAULT NULL, secret text DEFAULT NULL,
	overlap interval DEFAULT '1 day')
RETURNS text LANGUAGE errand_proxy AS 'CLUSTER errand._to_write(errand._shard_of_queue(queue)); RUN ON 0; SELECT errand.rotate_webhook_secret($1, $2, $3, $4);';
COMMENT ON FUNCTION errand.rotate_webhook_secret IS
	'Gives a webhook a new secret and returns it, or NULL if there is no such webhook. The one '
	'that it replaces signs too, until overlap has passed. Needs admin access.';

COMMENT ON FUNCTION errand.resume_webhooks IS
	'Makes a queue''s webhooks active, and returns how many were held, gone or copied. Needs '
	'admin access; NULL is every queue to which you have it.';

COMMENT ON COLUMN errand.webhooks.queue IS 'The queue whose jobs it gets.';
COMMENT ON COLUMN errand.webhooks.tenant IS 'The tenant whose jobs it gets; NULL for the queue''s own.';
COMMENT ON COLUMN errand.webhooks.url IS 'Where they go, with *** in place of any password.';
COMMENT ON COLUMN errand.webhooks.concurrency IS 'The most requests that it is sent at once.';
COMMENT ON COLUMN errand.webhooks.state IS 'active, held, gone or copied.';
COMMENT ON COLUMN errand.webhooks.state_until IS
	'While it is held, when it may next be sent a request; otherwise NULL.';
COMMENT ON COLUMN errand.webhooks.running IS 'How many of its jobs are running.';
COMMENT ON COLUMN errand.webhooks.last_status IS
	'The HTTP status of its latest request; NULL if that had no reply, or there was none.';
COMMENT ON COLUMN errand.webhooks.last_error IS 'Why its latest request failed; NULL if it did not.';
COMMENT ON COLUMN errand.webhooks.last_success_at IS 'When it last answered 2xx; NULL if never.';

-- Moving a queue to another shard.  sql/errand/52-moves.sql has the shards' side.
--
-- A move has three transactions here.  The first routes the queue, and those
-- that are tied to it, to the target and lists them in _move, so that calls for
-- them wait: see 08-routing.sql.  The second has the shards hold them, after which
-- plain enqueues go on.  The third carries the parcels, each of which commits on
-- the shards.
--
-- The shards remember how far they have come, so a move that was interrupted
-- goes through the same steps again.  One that is abandoned becomes a move to
-- its own home, with the old target as a source.

-- A step may read or write a whole queue, and wait for an open transaction.
CREATE OR REPLACE FUNCTION errand._move_at(shard text, step text, queues text[], input text = '{}')
RETURNS text LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_write_part(shard, '10 min'); RUN ON 0;
	SELECT errand._move(step, queues, input);
$$;

CREATE OR REPLACE FUNCTION errand._id_ranges_at(shard text)
RETURNS TABLE (node integer, first_id bigint, last_id bigint) LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard); RUN ON 0;
	SELECT * FROM errand._id_ranges();
$$;

-- Notes which ids of other nodes the shard has.  A range never shrinks, since
-- another move may have some of its jobs in parcels.
CREATE OR REPLACE FUNCTION errand._learn_ids(shard text) RETURNS void
LANGUAGE sql AS $$
	INSERT INTO errand._moved AS known (node, shard, first_id, last_id)
	SELECT node, $1, first_id, last_id FROM errand._id_ranges_at($1)
	WHERE node <> (SELECT node FROM errand._probe($1))
	ON CONFLICT (node, shard) DO UPDATE SET first_id = least(known.first_id, excluded.first_id),
		last_id = greatest(known.last_id, excluded.last_id)
$$;

CREATE OR REPLACE FUNCTION errand._last_id_at(shard text) RETURNS bigint
LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard); RUN ON 0;
	SELECT last_value FROM errand._id;
$$;

-- Each queue that the shard holds, with its departure if it has one.
CREATE OR REPLACE FUNCTION errand._held_queues_at(shard text)
RETURNS TABLE (queue text, departure uuid, target text, tied text[]) LANGUAGE errand_proxy AS $$
	CLUSTER errand._to_manage(shard); RUN ON 0;
	SELECT q.queue, d.id AS "departure", d.target,
		(SELECT array_agg(t.queue ORDER BY t.queue) FROM errand._departure t WHERE t.id = d.id) AS "tied"
	FROM errand._queue q LEFT JOIN errand._departure d USING (queue) WHERE q.moving;
$$;

-- For a stale router: lists the moves that the shards are in, in place of its own.
CREATE OR REPLACE FUNCTION errand._learn_moves() RETURNS void
LANGUAGE sql AS $$
	DELETE FROM errand._move;
	INSERT INTO errand._move (queue, shard, home, sources, tied)
	SELECT queue, target, CASE WHEN routed = ANY (sources) THEN routed ELSE coalesce(sources[1], target) END,
		coalesce(sources, '{}'), tied
	FROM (
		SELECT queue, coalesce(min(target), min(shard)) AS target, min(tied) AS tied,
			array_agg(shard) FILTER (WHERE target IS NOT NULL) AS sources
		FROM (SELECT DISTINCT shard FROM errand._shard) s, errand._held_queues_at(s.shard)
		GROUP BY queue) held, errand.shard_of(queue) routed;
	INSERT INTO errand._placement
	SELECT queue, shard FROM errand._move WHERE shard IN (SELECT shard FROM errand._shard)
	ON CONFLICT (queue) DO UPDATE SET shard = excluded.shard;
$$;

-- A shard that has been removed leaves its ids behind, in the queues that moved.
CREATE OR REPLACE FUNCTION errand._refuse_used_node(shard text, node integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	used record;
BEGIN
	SELECT m.shard, m.last_id INTO used FROM errand._moved m
	WHERE m.node = _refuse_used_node.node ORDER BY m.last_id DESC LIMIT 1;
	IF FOUND AND errand._last_id_at(shard) < used.last_id THEN
		RAISE unique_violation USING MESSAGE =
			format('shard "%s" is node %s, whose ids have moved to shard "%s"', shard, node, used.shard),
			HINT = 'Give it a higher number with errand.set_node().';
	END IF;
END
$$;

-- Shows those who wait that the move is alive, and keeps a second one out.
CREATE OR REPLACE FUNCTION errand._lock_queues(queues text[]) RETURNS void
LANGUAGE sql AS $$
	SELECT pg_advisory_xact_lock('errand._move'::regclass::integer, hashtext(queue)) FROM unnest($1) queue
$$;

-- Locks the queue and any that move with it.  Returns its move, which is all NULL
-- but for "tied" if it has none.
CREATE OR REPLACE FUNCTION errand._lock_move(name text) RETURNS errand._move
LANGUAGE plpgsql AS $$
DECLARE
	move errand._move;
	locked text[];
BEGIN
	LOOP
		SELECT * INTO move FROM errand._move WHERE queue = name;
		move.tied := coalesce(move.tied, ARRAY[name]);
		EXIT WHEN move.tied = locked;
		locked := move.tied;
		PERFORM errand._lock_queues(locked);
	END LOOP;
	RETURN move;
END
$$;

-- Finds which of the shards have a part of the queues.  With "follow_ties", it adds
-- the queues that are tied to them there.  Raises if the target cannot take them.
CREATE OR REPLACE FUNCTION errand._survey(INOUT queues text[], shards text[], target text,
	follow_ties boolean, OUT sources text[])
LANGUAGE plpgsql AS $$
DECLARE
	name text;
	part jsonb;
	parts jsonb;
	tied text[];
BEGIN
	-- This soon gives up on a silent shard.
	PERFORM errand._vet(shard) FROM (SELECT DISTINCT unnest(shards || target)) s (shard);
	LOOP
		sources := '{}';
		parts := '[]';
		tied := '{}';
		FOR name IN SELECT DISTINCT shard FROM unnest(shards) shard WHERE shard <> target LOOP
			part := errand._move_at(name, 'survey', queues);
			CONTINUE WHEN NOT (part -> 'has_part')::boolean;
			sources := sources || name;
			parts := parts || part;
			tied := tied || ARRAY(SELECT jsonb_array_elements_text(part -> 'tied'));
		END LOOP;
		EXIT WHEN tied = '{}' OR NOT follow_ties;
		queues := ARRAY(SELECT DISTINCT unnest(queues || tied) COLLATE "C" ORDER BY 1);
	END LOOP;
	PERFORM errand._move_at(target, 'survey', queues, jsonb_build_object('parts', parts)::text);
END
$$;

-- The departures of the queues from those shards.
CREATE OR REPLACE FUNCTION errand._departures(queues text[], shards text[])
RETURNS TABLE (source text, departure uuid, target text, tied text[]) LANGUAGE sql AS $$
	SELECT DISTINCT s.shard, h.departure, h.target, h.tied
	FROM (SELECT DISTINCT shard FROM errand._shard WHERE shard = ANY ($2)) s, errand._held_queues_at(s.shard) h
	WHERE h.queue = ANY ($1) AND h.departure IS NOT NULL
$$;

-- Has its target refuse the rest of each departure that does not fit a move of
-- these queues to that shard.  Returns what each source must be told.
CREATE OR REPLACE FUNCTION errand._refuse_departures(queues text[], shards text[], target text)
RETURNS TABLE (source text, recall text) LANGUAGE sql AS $$
	SELECT source, jsonb_build_object('departure', departure, 'unpacked',
		CASE WHEN d.target IN (SELECT shard FROM errand._shard) THEN errand._move_at(d.target, 'refuse', $1,
			jsonb_build_object('departure', departure, 'source', source)::text) END)::text
	FROM errand._departures($1, $2) d WHERE d.target <> $3 OR d.tied <> $1
$$;

CREATE OR REPLACE FUNCTION errand._refuse_second_move(queue text, target text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	RAISE object_in_use USING MESSAGE = format('queue "%s" is on its way to shard "%s"', queue, target),
		HINT = format('CALL errand.move_queue(%1$L, %2$L) finishes that move, and '
			'CALL errand.abandon_move(%1$L) takes it back.', queue, target);
END
$$;

-- Routes the queues to the target, in place of any move that they were in.
CREATE OR REPLACE FUNCTION errand._list_move(name text, queues text[], target text, parts text[],
	earlier errand._move)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	PERFORM errand._lock_queues(queues);
	PERFORM errand._refuse_second_move(queue, shard) FROM errand._move
	WHERE queue = ANY (queues) AND queue <> ALL (earlier.tied);

	-- Until the layout is locked, a producer can make a queue at its home.
	PERFORM errand._change_layout();
	PERFORM errand._require_shard(target);

	-- A source that becomes the target stays listed, so that its parcels are searched for ids.
	parts := ARRAY(SELECT unnest(parts) UNION SELECT errand.shard_of(queue) FROM unnest(queues) queue
		EXCEPT SELECT target UNION SELECT unnest(earlier.sources));
	DELETE FROM errand._move WHERE queue = ANY (queues);
	INSERT INTO errand._move (queue, shard, home, sources, tied)
	SELECT unnest(queues), target, coalesce(earlier.home, errand.shard_of(name)), parts, queues;
	INSERT INTO errand._placement SELECT unnest(queues), target
	ON CONFLICT (queue) DO UPDATE SET shard = excluded.shard;
	PERFORM errand._publish_layout();
END
$$;

CREATE OR REPLACE FUNCTION errand._start_move(name text, target text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	shards text[] := ARRAY(SELECT DISTINCT shard FROM errand._shard);
	earlier errand._move;
	found_on record;
BEGIN
	PERFORM errand._check_queue(name);
	PERFORM errand._require_shard(target);
	earlier := errand._lock_move(name);
	IF earlier.shard <> target AND earlier.shard = ANY (shards) THEN
		PERFORM errand._refuse_second_move(name, earlier.shard);
	END IF;

	-- A tie that is newer than its move stops that at the end, so that it is taken back in order.
	found_on := errand._survey(earlier.tied, shards, target, earlier.shard IS DISTINCT FROM target);
	PERFORM errand._refuse_second_move(d.tied[1], d.target) FROM errand._departures(found_on.queues, shards) d
	WHERE d.target <> $2 AND d.target = ANY (shards) AND earlier.shard IS NULL;
	IF cardinality(found_on.queues) > 1 THEN
		RAISE NOTICE 'these queues are tied, and move together: %', array_to_string(found_on.queues, ', ');
	END IF;

	IF earlier.shard = target THEN
		UPDATE errand._move SET sources = ARRAY(SELECT DISTINCT unnest(sources || found_on.sources))
		WHERE queue = ANY (earlier.tied);
	ELSE
		PERFORM errand._list_move(name, found_on.queues, target, found_on.sources, earlier);
	END IF;
END
$$;

-- Makes the queue's move one to its home.  If a shard of the move is out of
-- reach this raises, and the move can still go either way.
CREATE OR REPLACE FUNCTION errand._turn_back(name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	move errand._move := errand._lock_move(name);
	shards text[] := ARRAY(
		SELECT DISTINCT shard FROM errand._shard WHERE shard = ANY (move.sources || move.shard));
	found_on record;
BEGIN
	IF move.queue IS NULL THEN
		RETURN;
	END IF;
	PERFORM errand._require_shard(move.home);
	found_on := errand._survey(move.tied, shards, move.home, true);
	IF move.shard = move.home AND found_on.queues = move.tied THEN
		RETURN;
	END IF;

	-- Once nothing more can cross, the ids that have done so can be told.
	PERFORM errand._refuse_departures(found_on.queues, shards, move.home);
	PERFORM errand._learn_ids(move.shard) WHERE move.shard = ANY (shards);
	PERFORM errand._list_move(name, found_on.queues, move.home, shards, move);
	PERFORM errand._audit_owner('abandon_move', queue, jsonb_build_object('shard', move.shard))
	FROM unnest(move.tied) queue WHERE move.shard <> move.home;
END
$$;

-- Waits for calls that were routed by what was true until now, and may not have
-- reached their shards.  A transaction that is open a second later has had time
-- enough.  Those that wait for a move will look again anyway.
CREATE OR REPLACE FUNCTION errand._await_routed_calls() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	deadline timestamptz := clock_timestamp() + '1 s';
	callers text[];
BEGIN
	LOOP
		callers := ARRAY(
			SELECT virtualtransaction FROM pg_locks
			WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
				AND pid <> pg_backend_pid() AND (callers IS NULL OR virtualtransaction = ANY (callers))
			GROUP BY 1
			HAVING bool_or(relation = 'errand._move'::regclass) AND NOT bool_or(locktype = 'advisory'
				AND (classid, objid, objsubid) = (0, 'errand._move'::regclass, 1)));
		EXIT WHEN callers = '{}' OR clock_timestamp() > deadline;
		PERFORM pg_sleep(0.01);
	END LOOP;
END
$$;

-- Sends the shards their copies of the layout, and raises if one is out of reach.
CREATE OR REPLACE FUNCTION errand._require_copies(shards text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	LOCK errand._edition IN SHARE MODE;
	PERFORM errand._tell_map(s.shard, errand._own_map())
	FROM (SELECT DISTINCT shard FROM errand._shard WHERE shard = ANY (shards)) s;
	RAISE no_data_found;		-- which frees the lock
EXCEPTION WHEN no_data_found THEN
	RETURN;
END
$$;

-- Has the shards hold the queues.  Returns how far each source has come, or NULL
-- if another session has finished the move.
CREATE OR REPLACE FUNCTION errand._hold_parts(name text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
	move errand._move := errand._lock_move(name);
	source text;
	answer jsonb;
	plans jsonb := '[]';
	progress jsonb;
	parts jsonb := '{}';
BEGIN
	IF move.queue IS NULL THEN
		RETURN NULL;
	END IF;

	PERFORM errand._require_copies(move.sources || move.shard);
	PERFORM errand._move_at(r.source, 'recall', move.tied, r.recall)
	FROM errand._refuse_departures(move.tied, move.sources || move.shard, move.shard) r;
	FOR source IN
		SELECT DISTINCT shard FROM errand._shard WHERE shard = ANY (move.sources) AND shard <> move.shard
	LOOP
		answer := errand._move_at(source, 'depart', move.tied, jsonb_build_object('target', move.shard)::text);
		CONTINUE WHEN answer IS NULL;
		plans := plans || (answer || jsonb_build_object('source', source, 'prevails', source = move.home));
	END LOOP;
	IF plans <> '[]' THEN
		progress := errand._move_at(move.shard, 'expect', move.tied, jsonb_build_object('plans', plans)::text);
	END IF;
	FOR source, answer IN
		SELECT plan ->> 'source', progress -> (plan ->> 'departure') FROM jsonb_array_elements(plans) plan
	LOOP
		PERFORM errand._move_at(source, 'hand_over', move.tied, answer::text);
		parts := parts || jsonb_build_object(source, answer);
	END LOOP;
	UPDATE errand._move SET is_held = true WHERE queue = ANY (move.tied) AND NOT is_held;
	IF FOUND THEN
		PERFORM errand._publish_layout();
	END IF;
	RETURN parts;
END
$$;

-- Carries parcels until the source has none to give.  Returns how far it has come.
CREATE OR REPLACE FUNCTION errand._carry(move errand._move, source text, progress text)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	parcel text;
BEGIN
	LOOP
		parcel := errand._move_at(source, 'send', move.tied, progress);
		EXIT WHEN parcel IS NULL;
		PERFORM errand._require_shard(move.shard);		-- it can be removed by force meanwhile
		progress := errand._move_at(move.shard, 'receive', move.tied, parcel);
	END LOOP;
	RETURN progress;
END
$$;

-- Returns false if the move cannot go on as it began, unless it is the last try.
CREATE OR REPLACE FUNCTION errand._finish_move(name text, is_last_try boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
	move errand._move := errand._lock_move(name);
	grace timestamptz := clock_timestamp() + '5 s';
	parts jsonb;
	source text;
	progress text;
BEGIN
	-- A direct producer may yet give a source a part, even its first.  And another
	-- session may have gone on since the last commit.  So the shards are asked again.
	PERFORM errand._move_at(s.shard, 'await_writers', move.tied)
	FROM (SELECT DISTINCT shard FROM errand._shard WHERE shard = ANY (move.sources) AND shard <> move.shard) s;
	parts := errand._hold_parts(name);
	IF parts IS NULL THEN
		RETURN true;
	END IF;

	PERFORM errand._await_routed_calls();
	FOR source, progress IN SELECT * FROM jsonb_each_text(parts) LOOP
		progress := errand._carry(move, source, progress);

		-- Running jobs get a while to end where they are.  The rest take their leases along.
		WHILE errand._move_at(source, 'count_running', move.tied,
			jsonb_build_object('ours', clock_timestamp() > grace)::text) <> '0'
		LOOP
			PERFORM pg_sleep(0.05);
		END LOOP;
		PERFORM errand._move_at(source, 'close', move.tied, progress);
		PERFORM errand._await_routed_calls();
		PERFORM errand._move_at(source, 'leave', move.tied, errand._carry(move, source, progress));
	END LOOP;

	PERFORM errand._learn_ids(move.shard);
	PERFORM errand._move_at(move.shard, 'open', move.tied);
	DELETE FROM errand._move WHERE queue = ANY (move.tied);
	PERFORM errand._publish_layout();
	RETURN true;
EXCEPTION WHEN feature_not_supported THEN		-- from errand._start_over()
	IF is_last_try THEN
		RAISE;
	END IF;
	RETURN false;
END
$$;

-- A procedure that commits can have no search path of its own, so these name
-- nothing that a search would find.
CREATE OR REPLACE PROCEDURE errand._take_back(queue text)
LANGUAGE plpgsql AS $$
DECLARE
	is_last_try boolean;
BEGIN
	FOREACH is_last_try IN ARRAY ARRAY[false, false, true] LOOP
		PERFORM errand._turn_back(queue);
		COMMIT;
		PERFORM errand._hold_parts(queue);
		COMMIT;
		EXIT WHEN errand._finish_move(queue, is_last_try);
	END LOOP;
	COMMIT;
END
$$;

-- Another session can get in between two of a move's transactions.
CREATE OR REPLACE FUNCTION errand._report_abandonment(name text, since timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	IF EXISTS (SELECT FROM errand._audit WHERE action = 'abandon_move' AND queue = name AND at > since) THEN
		RAISE query_canceled USING MESSAGE = format('the move of queue "%s" was abandoned', name);
	END IF;
END
$$;

CREATE OR REPLACE PROCEDURE errand.move_queue(queue text, shard text)
LANGUAGE plpgsql AS $$
DECLARE
	is_last_try boolean;
	listed_at timestamp with time zone;
BEGIN
	COMMIT;		-- inside a transaction block this fails, before a shard has heard anything
	FOREACH is_last_try IN ARRAY ARRAY[false, false, true] LOOP
		PERFORM errand._start_move(queue, shard);
		listed_at := pg_catalog.clock_timestamp();
		COMMIT;
		PERFORM errand._hold_parts(queue);
		COMMIT;
		EXIT WHEN errand._finish_move(queue, is_last_try);
		CALL errand._take_back(queue);
	END LOOP;
	COMMIT;
	PERFORM errand._report_abandonment(queue, listed_at);
END
$$;
COMMENT ON PROCEDURE errand.move_queue IS
	'Brings a queue, and those that are tied to it, to a shard from every shard that has a part '
	'of them, with their jobs and all else that they have. They hand out no jobs meanwhile. It '
	'commits as it goes, and calling it again finishes an interrupted move. For the router''s owner.';

-- A move that is running would end before its lock was free.
CREATE OR REPLACE FUNCTION errand._require_idle_move(name text) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '1s' AS $$
BEGIN
	PERFORM errand._check_queue(name);
	IF (errand._lock_move(name)).queue IS NULL THEN
		RAISE NOTICE 'queue "%" is not moving, and is on shard "%"', name, errand.shard_of(name);
	END IF;
EXCEPTION WHEN lock_not_available THEN
	RAISE object_in_use USING MESSAGE = format('the move of queue "%s" is still running', name),
		HINT = format('Stop it first, with SELECT pg_cancel_backend(%s).', (
			SELECT min(pid) FROM pg_locks WHERE granted AND mode = 'ExclusiveLock'
				AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
				AND (classid, objid, objsubid) = ('errand._move'::regclass, hashtext(name)::oid, 2)));
END
$$;

CREATE OR REPLACE PROCEDURE errand.abandon_move(queue text)
LANGUAGE plpgsql AS $$
BEGIN
	COMMIT;
	PERFORM errand._require_idle_move(queue);
	CALL errand._take_back(queue);
END
$$;
COMMENT ON PROCEDURE errand.abandon_move IS
	'Takes back a move that was interrupted. The queue, and those that moved with it, run again '
	'where they were, with their jobs in their old order. It commits as it goes, and calling it '
	'again finishes it. For the router''s owner.';


-- Who may use the views and functions: see sql/errand/90-privileges.sql.







-- No function depends on the caller's search path.  Those in errand_proxy go without
-- the setting, which is slow: a CLUSTER clause has only qualified calls, and no operator.
DO $$
DECLARE
	routine record;
BEGIN
	FOR routine IN
		SELECT p.oid::regprocedure AS name
		FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
		JOIN pg_depend d ON d.classid = p.tableoid AND d.objid = p.oid AND d.deptype = 'e'
		WHERE p.pronamespace = 'errand'::regnamespace AND p.prosqlbody IS NULL
			AND l.lanname NOT IN ('c', 'errand_proxy')
			AND p.proname NOT IN ('move_queue', 'abandon_move', '_take_back')	-- they commit, so can have none
	LOOP
		EXECUTE format('ALTER ROUTINE %s SET search_path = pg_catalog, pg_temp', routine.name);
	END LOOP;
END
$$;

-- Every script ends by setting all privileges afresh, in three steps:
--
-- 1. Each object goes back to the server's plain privileges.  This undoes what
--    ALTER DEFAULT PRIVILEGES gave it, in this script or in an earlier one.
-- 2. errand's own GRANTs and REVOKEs run.  The server records the result as the
--    initial privileges, which pg_dump leaves out.
-- 3. The administrator's changes are made again, outside the script, so that
--    pg_dump goes on writing them.

-- What a new object has now, it has from default privileges.  They may keep a
-- public function from PUBLIC, but not a private one that errand's views call.
INSERT INTO errand_setup.old_privileges
SELECT kind, name, grantor, grantee, privilege, is_grantable, place, true
FROM errand_setup.privileges
WHERE NOT is_initial AND (kind, name) NOT IN (TABLE errand_setup.old_objects);

INSERT INTO errand_setup.old_revocations
SELECT * FROM errand_setup.revocations
WHERE name !~ '^_' AND (kind, name) NOT IN (TABLE errand_setup.old_objects);

CREATE FUNCTION errand_setup.role_name(grantee oid) RETURNS text LANGUAGE sql
RETURN CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END;

DO $$
DECLARE
	object record;
BEGIN
	FOR object IN
		SELECT kind, identity, owner, grantees
		FROM errand_setup.objects o LEFT JOIN (
			SELECT kind, name, string_agg(DISTINCT errand_setup.role_name(grantee), ', ') AS grantees,
				bool_and(is_initial) AS are_initial
			FROM errand_setup.privileges GROUP BY kind, name) held USING (kind, name)
		WHERE acl <> plain_acl OR initial_acl <> plain_acl OR NOT are_initial
	LOOP
		PERFORM errand_setup.run_outside(format('REVOKE ALL ON %s %s FROM %s CASCADE',
			object.kind, object.identity, coalesce(object.grantees, 'PUBLIC')));
		EXECUTE format('GRANT ALL ON %s %s TO %s%s', object.kind, object.identity, object.owner::regrole,
			CASE WHEN object.kind IN ('ROUTINE', 'TYPE') THEN ', PUBLIC' END);
	END LOOP;
END
$$;

-- sql-script: privileges
GRANT USAGE ON SCHEMA errand TO PUBLIC;
GRANT SELECT ON errand._shard, errand._placement, errand._layout TO PUBLIC;
GRANT INSERT, UPDATE, DELETE, TRUNCATE ON errand._shard, errand._placement, errand._layout
	TO pg_database_owner;
GRANT SELECT ON errand._move, errand._moved TO PUBLIC;
GRANT INSERT, UPDATE, DELETE ON errand._move, errand._moved TO pg_database_owner;
GRANT SELECT ON errand._layout_version TO PUBLIC;
GRANT UPDATE ON errand._layout_version TO pg_database_owner;
GRANT SELECT ON errand._missed_versions TO PUBLIC;
GRANT INSERT ON errand._missed_versions TO pg_database_owner;
GRANT SELECT, INSERT, UPDATE, DELETE ON errand._audit TO pg_database_owner;
GRANT SELECT ON errand._shard_url, errand._edition TO PUBLIC;
GRANT INSERT, UPDATE, DELETE ON errand._shard_url, errand._edition TO pg_database_owner;
GRANT SELECT, INSERT, UPDATE ON errand._shard_secret TO pg_database_owner;
REVOKE EXECUTE ON FUNCTION errand.set_shard_url, errand._tell_map FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand.set_shard_url, errand._tell_map TO pg_database_owner;
GRANT SELECT, INSERT, UPDATE ON errand._removed_access TO pg_database_owner;
REVOKE EXECUTE ON FUNCTION errand.create_token, errand.drop_token, errand.create_sqs_key,
	errand.drop_sqs_key, errand.grant_access, errand.revoke_access FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand.create_token, errand.drop_token, errand.create_sqs_key,
	errand.drop_sqs_key, errand.grant_access, errand.revoke_access TO pg_database_owner;
GRANT SELECT ON errand.audit TO PUBLIC;
GRANT SELECT ON errand.history TO PUBLIC;
GRANT SELECT ON errand.webhooks TO PUBLIC;
GRANT SELECT ON errand.handlers TO PUBLIC;
REVOKE EXECUTE ON ROUTINE errand.abandon_move, errand._take_back, errand._turn_back, errand._list_move,
	errand._require_idle_move FROM PUBLIC;
GRANT EXECUTE ON ROUTINE errand.abandon_move, errand._take_back, errand._turn_back, errand._list_move,
	errand._require_idle_move TO pg_database_owner;
GRANT SELECT ON errand.jobs, errand.queues, errand.shards TO PUBLIC;
REVOKE EXECUTE ON FUNCTION errand.add_shard, errand.place_queue, errand.remove_shard FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand.add_shard, errand.place_queue, errand.remove_shard
	TO pg_database_owner;
REVOKE EXECUTE ON FUNCTION errand._tell_layout FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand._tell_layout TO pg_database_owner;
GRANT SELECT ON errand.tenants TO PUBLIC;
GRANT SELECT ON errand.workers, errand.crons, errand.metrics TO PUBLIC;
REVOKE EXECUTE ON ROUTINE errand.move_queue, errand._start_move, errand._hold_parts,
	errand._finish_move, errand._move_at FROM PUBLIC;
GRANT EXECUTE ON ROUTINE errand.move_queue, errand._start_move, errand._hold_parts,
	errand._finish_move, errand._move_at TO pg_database_owner;

CREATE UNLOGGED TABLE errand_setup.intended AS
SELECT kind, name, grantee, privilege FROM errand_setup.privileges;

-- An initial privilege that errand did not give came from default privileges.  It
-- is kept only where errand gives the same to PUBLIC: the administrator may have
-- revoked that, and be counting on this.
DO $$
DECLARE
	change record;
	losers text;
BEGIN
	FOR change IN
		SELECT grantor, format('GRANT %s ON %s %s TO %s%s', privilege, kind, identity,
			errand_setup.role_name(grantee), CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END) AS command
		FROM errand_setup.old_privileges JOIN errand_setup.objects USING (kind, name)
		WHERE NOT is_initial OR grantee <> 0 AND (kind, name, 0, privilege) IN (TABLE errand_setup.intended)
		ORDER BY grantor IS NOT NULL, privilege LIKE '%)', place	-- a grant option before its use
	LOOP
		BEGIN
			PERFORM errand_setup.run_outside(change.command, change.grantor);
		EXCEPTION WHEN insufficient_privilege THEN
			RAISE WARNING 'left out %', change.command USING DETAIL =
				format('Role %s gave that privilege, and no longer may.', change.grantor::regrole);
		END;
	END LOOP;

	PERFORM errand_setup.run_outside(
		format('REVOKE %s ON %s %s FROM %s', privilege, kind, identity, errand_setup.role_name(grantee)))
	FROM errand_setup.old_revocations JOIN errand_setup.intended USING (kind, name, grantee, privilege)
	JOIN errand_setup.objects USING (kind, name);

	SELECT string_agg(DISTINCT errand_setup.role_name(grantee), ', ') INTO losers
	FROM errand_setup.old_privileges JOIN errand_setup.old_objects USING (kind, name)
	WHERE is_initial AND kind = 'TABLE' AND name ~ '^_'
		AND (kind, name, grantee) NOT IN (SELECT kind, name, grantee FROM errand_setup.intended)
		AND (kind, name) IN (SELECT kind, name FROM errand_setup.objects);
	IF losers IS NOT NULL THEN
		RAISE WARNING 'default privileges had opened errand''s private tables to %', losers USING
			DETAIL = 'This update has taken those privileges back.',
			HINT = 'Grant SELECT again to a role that dumps or replicates the database.';
	END IF;
END
$$;

DROP SCHEMA errand_setup CASCADE;
