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
