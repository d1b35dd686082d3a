-- The functions whose lists may span shards.

CREATE OR REPLACE FUNCTION errand._claim_at(
	shard text, queues text[], max_jobs integer, lease interval, wait interval, worker text)
RETURNS SETOF errand.claimed_job LANGUAGE plproxy AS $$
	CLUSTER pg_catalog.concat(shard); RUN ON 0;
	SELECT id, receipt, queue, payload, attempt, max_attempts, priority, run_at,
		enqueued_at, lease_until, group_key, metadata, progress
	FROM errand.claim_any(queues, max_jobs, lease, wait, worker);
$$;

CREATE OR REPLACE FUNCTION errand._wait_at(shard text, queues text[], timeout interval)
RETURNS text LANGUAGE plproxy AS $$
	CLUSTER pg_catalog.concat(shard); RUN ON 0;
	SELECT errand._wait(queues, timeout);
$$;

-- Claims on one shard.  With `peek` it only waits, and a job has just its queue.
CREATE OR REPLACE FUNCTION errand._ask(shard text, peek boolean,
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
CREATE OR REPLACE FUNCTION errand._legs(queues text[], OUT shard text, OUT names text[])
RETURNS SETOF record LANGUAGE sql STABLE ROWS 3 AS $$
	SELECT home, array_agg(name ORDER BY n)
	FROM (
		SELECT *, n - row_number() OVER (PARTITION BY home ORDER BY n) AS leg
		FROM unnest(queues) WITH ORDINALITY AS q (name, n), errand.shard_of(name) home) q
	GROUP BY home, leg ORDER BY min(n)
$$;

-- Asks the shards in turn until one has work.  No call can sleep on several.
CREATE OR REPLACE FUNCTION errand._poll(peek boolean, shards bigint,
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

CREATE OR REPLACE FUNCTION errand._gather(peek boolean,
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

CREATE OR REPLACE FUNCTION errand.claim_any(queues text[], max_jobs integer = 1, lease interval = NULL,
	wait interval = '0', worker text = NULL) RETURNS SETOF errand.claimed_job
LANGUAGE sql ROWS 1 AS $$
	SELECT * FROM errand._gather(
		false, queues, coalesce(max_jobs, 1), lease, coalesce(wait, '0'), worker)
$$;

CREATE OR REPLACE FUNCTION errand.claim(queue text, max_jobs integer = 1, lease interval = NULL,
	wait interval = '0', worker text = NULL) RETURNS SETOF errand.claimed_job
LANGUAGE plpgsql ROWS 1 AS $$
BEGIN
	PERFORM errand._require('queue', queue);
	RETURN QUERY SELECT * FROM errand._ask(
		errand.shard_of(queue), false, ARRAY[queue], max_jobs, lease, wait, worker);
END
$$;

CREATE OR REPLACE PROCEDURE errand.wait(queues text[], timeout interval, INOUT queue text = NULL)
LANGUAGE sql AS 'SELECT min(j.queue) FROM errand._gather(true, queues, 1, NULL, timeout, NULL) j';

CREATE OR REPLACE FUNCTION errand._complete_at(shard text, receipts text[], lost_ok boolean)
RETURNS SETOF bigint LANGUAGE plproxy AS $$
	CLUSTER pg_catalog.concat(shard); RUN ON 0;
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
