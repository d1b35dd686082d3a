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
