\echo Use "CREATE EXTENSION errand_router" to load this file. \quit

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

CREATE SCHEMA errand;
GRANT USAGE ON SCHEMA errand TO PUBLIC;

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
GRANT SELECT ON errand._shard, errand._placement, errand._layout TO PUBLIC;
GRANT INSERT, UPDATE, DELETE, TRUNCATE ON errand._shard, errand._placement, errand._layout
	TO pg_database_owner;

CREATE FUNCTION errand.shard_of(queue text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
	home text := coalesce(
		(SELECT p.shard FROM errand._placement p WHERE p.queue = shard_of.queue),
		(SELECT s.shard FROM errand._shard s
			ORDER BY sha256(convert_to(concat(s.shard, '*', queue), 'UTF8')) LIMIT 1));
BEGIN
	IF home IS NULL THEN
		RAISE object_not_in_prerequisite_state USING MESSAGE = 'the router has no shards',
			HINT = 'Call errand.add_shard().';
	END IF;
	RETURN home;
END
$$;

-- shard_of() for a call that may create the queue.
CREATE FUNCTION errand._shard_to_write(queue text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM FROM errand._layout;
	IF NOT FOUND THEN
		RAISE serialization_failure USING MESSAGE =
			'could not serialize access due to a change of shards';
	END IF;
	RETURN errand.shard_of(queue);
END
$$;

CREATE FUNCTION errand._shard_of_id(id bigint) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
	RETURN coalesce(
		(SELECT shard FROM errand._shard WHERE node = id >> 45), errand.shard_of(NULL));
END
$$;

-- A receipt begins with its job's id in hexadecimal.
CREATE FUNCTION errand._id_in(receipt text) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN ('x00' || substring(receipt COLLATE "C", '^[0-9a-f]{14}'))::bit(64)::bigint;

-- Whether an error means that a shard is out of reach, not that it refused.
-- PL/Proxy reports a failed connection as an internal error.
CREATE FUNCTION errand._is_outage(code text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN code IN ('XX000', '57P01', '57P02', '57P03') OR code LIKE '08%';

CREATE FUNCTION errand._warn_of(shard text, code text, reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	RAISE WARNING 'left out shard "%"', shard USING ERRCODE = code, DETAIL = reason;
END
$$;

CREATE FUNCTION errand._probe(shard text, OUT node integer, OUT date_style text)
LANGUAGE plproxy AS $$
	CLUSTER pg_catalog.concat(shard); RUN ON 0;
	SELECT errand.node() AS "node", pg_catalog.current_setting('DateStyle') AS "date_style";
$$;

CREATE FUNCTION errand._queues_at(shard text) RETURNS SETOF text
LANGUAGE plproxy AS $$
	CLUSTER pg_catalog.concat(shard); RUN ON 0;
	SELECT errand._resident_queues();
$$;

CREATE FUNCTION errand._change_layout() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	IF current_setting('transaction_isolation') <> 'read committed' THEN
		RAISE invalid_transaction_state USING MESSAGE =
			'a change of shards needs isolation level READ COMMITTED';
	END IF;
	TRUNCATE errand._layout;
	INSERT INTO errand._layout DEFAULT VALUES;
END
$$;

CREATE FUNCTION errand._require(argument text, value text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	IF value IS NULL THEN
		RAISE null_value_not_allowed USING MESSAGE = format('%s must not be NULL', argument);
	END IF;
END
$$;

-- The node number of a foreign server that is fit to be a shard.
CREATE FUNCTION errand._vet(shard text) RETURNS integer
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
CREATE FUNCTION errand._settle_queues() RETURNS void
LANGUAGE sql AS $$
	INSERT INTO errand._placement
	SELECT queue, s.shard
	FROM (SELECT DISTINCT shard FROM errand._shard) s, errand._queues_at(s.shard) queue
	WHERE errand.shard_of(queue) = s.shard
	ON CONFLICT DO NOTHING
$$;

CREATE FUNCTION errand.add_shard(shard text) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
	number integer;
	name text;
BEGIN
	PERFORM errand._change_layout();
	number := errand._vet(shard);
	IF NOT EXISTS (SELECT FROM errand._shard s WHERE s.shard = add_shard.shard) THEN
		PERFORM errand._settle_queues();
		FOR name IN SELECT * FROM errand._queues_at(shard) LOOP
			INSERT INTO errand._placement VALUES (name, shard) ON CONFLICT DO NOTHING;
			IF NOT FOUND THEN
				RAISE object_in_use USING MESSAGE =
					format('shard "%s" has queue "%s", which lives on shard "%s"',
						shard, name, errand.shard_of(name)),
					HINT = 'Drop one of the two.';
			END IF;
		END LOOP;
	END IF;
	INSERT INTO errand._shard VALUES (number, shard) ON CONFLICT DO NOTHING;
	RETURN number;
END
$$;

CREATE FUNCTION errand._require_shard(shard text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM errand._require('shard', shard);
	IF shard NOT IN (SELECT s.shard FROM errand._shard s) THEN
		RAISE undefined_object USING MESSAGE = format('shard "%s" does not exist', shard);
	END IF;
END
$$;

CREATE FUNCTION errand.place_queue(queue text, shard text, force boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	home text;
BEGIN
	PERFORM errand._require('queue', queue);
	PERFORM errand._change_layout();
	PERFORM errand._require_shard(shard);
	home := errand.shard_of(queue);
	IF home <> shard AND force IS NOT TRUE THEN
		IF queue IN (SELECT * FROM errand._queues_at(home)) THEN
			RAISE object_in_use USING MESSAGE =
				format('queue "%s" exists on shard "%s"', queue, home),
				HINT = 'Drop it there first, or pass force => true and drain it there.';
		END IF;
	END IF;
	INSERT INTO errand._placement VALUES (queue, shard)
	ON CONFLICT ON CONSTRAINT _placement_pkey DO UPDATE SET shard = excluded.shard;
END
$$;

-- Only its own queues hash elsewhere afterwards.
CREATE FUNCTION errand.remove_shard(shard text, force boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	resident text;
BEGIN
	PERFORM errand._change_layout();
	PERFORM errand._require_shard(shard);
	IF force IS NOT TRUE THEN
		resident := (SELECT min(name) FROM errand._queues_at(shard) name);
	END IF;
	IF resident IS NOT NULL THEN
		RAISE object_in_use USING MESSAGE =
			format('shard "%s" still has queue "%s"', shard, resident),
			HINT = 'Drop its queues first, or pass force => true to give up their jobs.';
	END IF;
	DELETE FROM errand._placement p WHERE p.shard = remove_shard.shard;
	DELETE FROM errand._shard s WHERE s.shard = remove_shard.shard;
END
$$;

REVOKE EXECUTE ON FUNCTION errand.add_shard, errand.place_queue, errand.remove_shard FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand.add_shard, errand.place_queue, errand.remove_shard
	TO pg_database_owner;
-- The functions that one shard answers.  PL/Proxy calls the function of the
-- same name there, as the role that the caller's user mapping names.

CREATE FUNCTION errand.enqueue(queue text, payload jsonb = '{}', priority bigint = 0,
	delay interval = NULL, run_at timestamptz = NULL, max_attempts integer = NULL,
	unique_key text = NULL, on_conflict text = 'keep', unique_for interval = NULL,
	group_key text = NULL, metadata jsonb = NULL) RETURNS bigint
LANGUAGE plproxy AS 'CLUSTER errand._shard_to_write(queue); RUN ON 0;';

CREATE FUNCTION errand.schedule(queue text, payload jsonb, run_at timestamptz,
	priority bigint = 0, max_attempts integer = NULL, unique_key text = NULL,
	on_conflict text = 'keep', unique_for interval = NULL, group_key text = NULL,
	metadata jsonb = NULL) RETURNS bigint
LANGUAGE plproxy AS 'CLUSTER errand._shard_to_write(queue); RUN ON 0;';

CREATE FUNCTION errand._enqueue_many(queue text, jobs jsonb) RETURNS SETOF bigint
LANGUAGE plproxy AS 'CLUSTER errand._shard_to_write(queue); RUN ON 0; TARGET errand.enqueue_many;';

-- PL/Proxy drops a result's unread rows at its next call to the shard, which
-- the caller's query may make.  So no public function returns a set directly.
CREATE FUNCTION errand.enqueue_many(queue text, jobs jsonb) RETURNS SETOF bigint
LANGUAGE plpgsql ROWS 100 AS
'BEGIN RETURN QUERY SELECT * FROM errand._enqueue_many(queue, jobs); END';

CREATE FUNCTION errand.reschedule(id bigint, run_at timestamptz = NULL, priority bigint = NULL)
RETURNS boolean LANGUAGE plproxy AS 'CLUSTER errand._shard_of_id(id); RUN ON 0;';

CREATE FUNCTION errand.cancel(id bigint)
RETURNS boolean LANGUAGE plproxy AS 'CLUSTER errand._shard_of_id(id); RUN ON 0;';

CREATE FUNCTION errand.cancel_by_key(queue text, unique_key text)
RETURNS bigint LANGUAGE plproxy AS 'CLUSTER errand.shard_of(queue); RUN ON 0;';

-- Receipts

CREATE FUNCTION errand.complete(receipt text, result jsonb = NULL, lost_ok boolean = false)
RETURNS boolean
LANGUAGE plproxy AS 'CLUSTER errand._shard_of_id(errand._id_in(receipt)); RUN ON 0;';

CREATE FUNCTION errand.fail(receipt text, error text = NULL, retry_in interval = NULL,
	permanent boolean = false, lost_ok boolean = false) RETURNS text
LANGUAGE plproxy AS 'CLUSTER errand._shard_of_id(errand._id_in(receipt)); RUN ON 0;';

CREATE FUNCTION errand.release(receipt text, delay interval = NULL, lost_ok boolean = false)
RETURNS boolean
LANGUAGE plproxy AS 'CLUSTER errand._shard_of_id(errand._id_in(receipt)); RUN ON 0;';

CREATE FUNCTION errand.extend(receipt text, lease interval = NULL, progress jsonb = NULL,
	lost_ok boolean = false) RETURNS timestamptz
LANGUAGE plproxy AS 'CLUSTER errand._shard_of_id(errand._id_in(receipt)); RUN ON 0;';

-- Administration

-- A job moves to its dead-letter queue within its shard.
CREATE FUNCTION errand._shard_to_configure(queue text, dead_letter_queue text) RETURNS text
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

CREATE FUNCTION errand.configure_queue(queue text, lease interval = NULL,
	max_attempts integer = NULL, backoff interval = NULL, max_backoff interval = NULL,
	keep_completed interval = NULL, keep_dead interval = NULL, max_running integer = NULL,
	rate_limit integer = NULL, rate_period interval = NULL, group_concurrency integer = NULL,
	group_batch boolean = NULL, dead_letter_queue text = NULL, max_age interval = NULL,
	reset text[] = NULL) RETURNS void
LANGUAGE plproxy AS 'CLUSTER errand._shard_to_configure(queue, dead_letter_queue); RUN ON 0;';

CREATE FUNCTION errand.pause_queue(queue text)
RETURNS void LANGUAGE plproxy AS 'CLUSTER errand._shard_to_write(queue); RUN ON 0;';

CREATE FUNCTION errand.resume_queue(queue text)
RETURNS void LANGUAGE plproxy AS 'CLUSTER errand._shard_to_write(queue); RUN ON 0;';

CREATE FUNCTION errand.retry(id bigint)
RETURNS boolean LANGUAGE plproxy AS 'CLUSTER errand._shard_of_id(id); RUN ON 0;';

CREATE FUNCTION errand.retry_dead(queue text)
RETURNS bigint LANGUAGE plproxy AS 'CLUSTER errand.shard_of(queue); RUN ON 0;';

CREATE FUNCTION errand.purge_queue(queue text, states text[] = '{ready}')
RETURNS bigint LANGUAGE plproxy AS 'CLUSTER errand.shard_of(queue); RUN ON 0;';

CREATE FUNCTION errand.drop_queue(queue text, force boolean = false)
RETURNS boolean LANGUAGE plproxy AS 'CLUSTER errand.shard_of(queue); RUN ON 0;';
-- The functions whose lists may span shards.

CREATE TYPE errand.claimed_job AS (
	id bigint, receipt text, queue text, payload jsonb, attempt integer, max_attempts integer,
	priority bigint, run_at timestamptz, enqueued_at timestamptz, lease_until timestamptz,
	group_key text, metadata jsonb, progress jsonb
);

CREATE FUNCTION errand._claim_at(
	shard text, queues text[], max_jobs integer, lease interval, wait interval, worker text)
RETURNS SETOF errand.claimed_job LANGUAGE plproxy AS $$
	CLUSTER pg_catalog.concat(shard); RUN ON 0;
	SELECT id, receipt, queue, payload, attempt, max_attempts, priority, run_at,
		enqueued_at, lease_until, group_key, metadata, progress
	FROM errand.claim_any(queues, max_jobs, lease, wait, worker);
$$;

CREATE FUNCTION errand._wait_at(shard text, queues text[], timeout interval)
RETURNS text LANGUAGE plproxy AS $$
	CLUSTER pg_catalog.concat(shard); RUN ON 0;
	SELECT errand._wait(queues, timeout);
$$;

-- Claims on one shard.  With `peek` it only waits, and a job has just its queue.
CREATE FUNCTION errand._ask(shard text, peek boolean,
	queues text[], max_jobs integer, lease interval, wait interval, worker text)
RETURNS SETOF errand.claimed_job LANGUAGE plpgsql AS $$
DECLARE
	job errand.claimed_job;
BEGIN
	IF NOT peek THEN
		RETURN QUERY SELECT * FROM errand._claim_at(shard, queues, max_jobs, lease, wait,
			coalesce(worker, nullif(current_setting('application_name'), '')));
		RETURN;
	END IF;
	job.queue := errand._wait_at(shard, queues, wait);
	IF job.queue IS NOT NULL THEN
		RETURN NEXT job;
	END IF;
END
$$;

-- A list of queues, in order, cut wherever the shard changes.
CREATE FUNCTION errand._legs(queues text[], OUT shard text, OUT names text[])
RETURNS SETOF record LANGUAGE sql STABLE ROWS 3 AS $$
	SELECT home, array_agg(name ORDER BY n)
	FROM (
		SELECT *, n - row_number() OVER (PARTITION BY home ORDER BY n) AS leg
		FROM unnest(queues) WITH ORDINALITY AS q (name, n), errand.shard_of(name) home) q
	GROUP BY home, leg ORDER BY min(n)
$$;

-- Asks the shards in turn until one has work.  No call can sleep on several.
CREATE FUNCTION errand._poll(peek boolean, shards bigint,
	queues text[], max_jobs integer, lease interval, wait interval, worker text)
RETURNS SETOF errand.claimed_job LANGUAGE plpgsql AS $$
DECLARE
	started timestamptz := clock_timestamp();
	pause interval := '5 ms';
	taken integer := 0;
	bytes bigint := 0;
	warned text[] := '{}';
	down text[];
	leg record;
	job errand.claimed_job;
BEGIN
	LOOP
		down := '{}';
		FOR leg IN SELECT * FROM errand._legs(queues) LOOP
			CONTINUE WHEN leg.shard = ANY (down);
			BEGIN
				FOR job IN SELECT * FROM
					errand._ask(leg.shard, peek, leg.names, max_jobs - taken, lease, '0', worker)
				LOOP
					taken := taken + 1;
					bytes := bytes + coalesce(pg_column_size(job.payload), 0);
					RETURN NEXT job;
				END LOOP;
			EXCEPTION WHEN OTHERS THEN
				-- Jobs that are already leased must reach the caller.
				down := down || leg.shard;
				IF taken = 0 AND (cardinality(down) = shards OR NOT errand._is_outage(SQLSTATE)) THEN
					RAISE;
				END IF;
				IF leg.shard <> ALL (warned) THEN
					warned := warned || leg.shard;
					PERFORM errand._warn_of(leg.shard, SQLSTATE, SQLERRM);
				END IF;
			END;
			EXIT WHEN taken >= max_jobs OR bytes >= 64 * 1024 * 1024;
		END LOOP;

		EXIT WHEN taken > 0 OR clock_timestamp() - started >= wait;
		PERFORM pg_sleep(extract(epoch FROM least(pause, wait - (clock_timestamp() - started))));
		pause := least(pause * 2, '100 ms');
	END LOOP;
END
$$;

CREATE FUNCTION errand._gather(peek boolean,
	queues text[], max_jobs integer, lease interval, wait interval, worker text)
RETURNS SETOF errand.claimed_job LANGUAGE plpgsql AS $$
DECLARE
	shards bigint;
	first text;
	named boolean;
BEGIN
	SELECT count(DISTINCT home), min(home), every(name IS NOT NULL) INTO shards, first, named
	FROM unnest(queues) name, errand.shard_of(name) home;

	IF shards > 1 AND named AND wait >= '0' AND isfinite(wait) THEN
		RETURN QUERY SELECT * FROM errand._poll(peek, shards, queues, max_jobs, lease, wait, worker);
	ELSE
		RETURN QUERY SELECT * FROM errand._ask(
			coalesce(first, errand.shard_of(NULL)), peek, queues, max_jobs, lease, wait, worker);
	END IF;
END
$$;

CREATE FUNCTION errand.claim_any(queues text[], max_jobs integer = 1, lease interval = NULL,
	wait interval = '0', worker text = NULL) RETURNS SETOF errand.claimed_job
LANGUAGE sql ROWS 1 AS $$
	SELECT * FROM errand._gather(
		false, queues, coalesce(max_jobs, 1), lease, coalesce(wait, '0'), worker)
$$;

CREATE FUNCTION errand.claim(queue text, max_jobs integer = 1, lease interval = NULL,
	wait interval = '0', worker text = NULL) RETURNS SETOF errand.claimed_job
LANGUAGE plpgsql ROWS 1 AS $$
BEGIN
	PERFORM errand._require('queue', queue);
	RETURN QUERY SELECT * FROM errand._ask(
		errand.shard_of(queue), false, ARRAY[queue], max_jobs, lease, wait, worker);
END
$$;

CREATE PROCEDURE errand.wait(queues text[], timeout interval, INOUT queue text = NULL)
LANGUAGE sql AS 'SELECT min(j.queue) FROM errand._gather(true, queues, 1, NULL, timeout, NULL) j';

CREATE FUNCTION errand._complete_at(shard text, receipts text[], lost_ok boolean)
RETURNS SETOF bigint LANGUAGE plproxy AS $$
	CLUSTER pg_catalog.concat(shard); RUN ON 0;
	SELECT errand.complete_many(receipts, lost_ok);
$$;

-- Each shard commits its part, so one that fails does not hold up the rest.
CREATE FUNCTION errand.complete_many(receipts text[], lost_ok boolean = false)
RETURNS SETOF bigint LANGUAGE plpgsql ROWS 100 AS $$
DECLARE
	part record;
	done bigint[] := '{}';
	code text;
	message text;
	detail text;
BEGIN
	FOR part IN
		SELECT errand._shard_of_id(errand._id_in(receipt)) AS shard,
			array_agg(receipt ORDER BY n) AS receipts
		FROM unnest(receipts) WITH ORDINALITY AS r (receipt, n) GROUP BY 1 ORDER BY min(n)
	LOOP
		BEGIN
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

CREATE TYPE errand._job_row AS (
	id bigint, queue text, state text, payload jsonb, priority bigint, attempt integer,
	max_attempts integer, run_at timestamptz, enqueued_at timestamptz, started_at timestamptz,
	finished_at timestamptz, lease_until timestamptz, worker text, unique_key text,
	group_key text, source_queue text, last_error text, errors jsonb, progress jsonb,
	result jsonb, metadata jsonb
);

CREATE TYPE errand._queue_row AS (
	queue text, paused boolean, scheduled bigint, blocked bigint, ready bigint, running bigint,
	dead bigint, oldest_ready_age interval, waiters integer, stall_reason text, lease interval,
	max_attempts integer, backoff interval, max_backoff interval, keep_completed interval,
	keep_dead interval, max_running integer, rate_limit integer, rate_period interval,
	group_concurrency integer, group_batch boolean, dead_letter_queue text, max_age interval
);

-- A NULL argument selects everything.
CREATE FUNCTION errand._fetch_jobs(shard text, with_id bigint = NULL, in_queue text = NULL,
	in_state text = NULL, after_id bigint = NULL, at_most integer = NULL)
RETURNS SETOF errand._job_row LANGUAGE plproxy AS $$
	CLUSTER pg_catalog.concat(shard); RUN ON 0;
	SELECT id, queue, state, payload, priority, attempt, max_attempts, run_at, enqueued_at,
		started_at, finished_at, lease_until, worker, unique_key, group_key, source_queue,
		last_error, errors, progress, result, metadata
	FROM errand.jobs
	WHERE (with_id IS NULL OR id = with_id) AND (in_queue IS NULL OR queue = in_queue)
		AND (in_state IS NULL OR state = in_state) AND (after_id IS NULL OR id > after_id)
	ORDER BY id LIMIT at_most;
$$;

CREATE FUNCTION errand._fetch_queues(shard text)
RETURNS SETOF errand._queue_row LANGUAGE plproxy AS $$
	CLUSTER pg_catalog.concat(shard); RUN ON 0;
	SELECT queue, paused, scheduled, blocked, ready, running, dead, oldest_ready_age, waiters,
		stall_reason, lease, max_attempts, backoff, max_backoff, keep_completed, keep_dead,
		max_running, rate_limit, rate_period, group_concurrency, group_batch,
		dead_letter_queue, max_age
	FROM errand.queues;
$$;

-- The rows of fetcher(shard), or a warning if the shard is out of reach.
CREATE FUNCTION errand._unless_down(fetcher text, shard text, row_type anyelement)
RETURNS SETOF anyelement LANGUAGE plpgsql AS $$
BEGIN
	RETURN QUERY EXECUTE format('SELECT * FROM errand.%I($1)', fetcher) USING shard;
EXCEPTION WHEN OTHERS THEN
	IF NOT errand._is_outage(SQLSTATE) THEN
		RAISE;
	END IF;
	PERFORM errand._warn_of(shard, SQLSTATE, SQLERRM);
END
$$;

CREATE VIEW errand.jobs AS
SELECT j.*, s.shard
FROM (SELECT DISTINCT shard FROM errand._shard) s,
	errand._unless_down('_fetch_jobs', s.shard, NULL::errand._job_row) j;

CREATE VIEW errand.queues AS
SELECT q.*, s.shard, errand.shard_of(q.queue) = s.shard AS routed
FROM (SELECT DISTINCT shard FROM errand._shard) s,
	errand._unless_down('_fetch_queues', s.shard, NULL::errand._queue_row) q;

-- A view cannot pass its reader's conditions on to a shard.  These two do.
CREATE FUNCTION errand.job(id bigint) RETURNS SETOF errand.jobs
LANGUAGE sql STRICT ROWS 1 AS $$
	SELECT j.*, home FROM errand._shard_of_id($1) home, errand._fetch_jobs(home, $1) j
$$;

CREATE FUNCTION errand.jobs_in(
	queue text, state text = NULL, after bigint = NULL, max_jobs integer = 100)
RETURNS SETOF errand.jobs LANGUAGE sql ROWS 100 AS $$
	SELECT errand._require('queue', $1);
	SELECT j.*, home FROM errand.shard_of($1) home,
		errand._fetch_jobs(home, NULL, $1, $2, $3, coalesce($4, 100)) j
$$;

CREATE FUNCTION errand._problem_of(shard text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	number integer;
BEGIN
	number := errand._vet(shard);
	IF number NOT IN (SELECT node FROM errand._shard) THEN
		RETURN format('it has become node %s: call errand.add_shard() again', number);
	END IF;
	RETURN NULL;
EXCEPTION WHEN OTHERS THEN
	RETURN SQLERRM;
END
$$;

CREATE VIEW errand.shards AS
SELECT shard, array_agg(node ORDER BY node) AS nodes, errand._problem_of(shard) AS problem
FROM errand._shard GROUP BY shard;

GRANT SELECT ON errand.jobs, errand.queues, errand.shards TO PUBLIC;
-- No function depends on the caller's search path.  PL/Proxy sends values as
-- text, so they also need formats that a shard cannot misread.
DO $$
DECLARE
	routine record;
BEGIN
	FOR routine IN
		SELECT p.oid::regprocedure AS name, l.lanname
		FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
		WHERE p.pronamespace = 'errand'::regnamespace AND p.prosqlbody IS NULL
	LOOP
		EXECUTE format('ALTER ROUTINE %s SET search_path = pg_catalog, pg_temp', routine.name);
		IF routine.lanname = 'plproxy' THEN
			EXECUTE format('ALTER ROUTINE %s SET DateStyle = iso SET IntervalStyle = iso_8601',
				routine.name);
		END IF;
	END LOOP;
END
$$;
