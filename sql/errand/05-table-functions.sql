-- The functions that the tables' constraints and triggers call.

-- Every dumped table checks this.  errand's own writes skip it, so it runs
-- only for a restore, a subscription or a write by hand.  A turn is passed
-- negated, to tell it from an id, which may be another node's.
CREATE OR REPLACE FUNCTION errand._written(id bigint) RETURNS boolean
	LANGUAGE c AS 'MODULE_PATHNAME', 'errand_written';

-- After jobs are removed by hand, the depths are counted again.
CREATE OR REPLACE FUNCTION errand._jobs_removed() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_jobs_removed';

-- Confines the sequence to a node's range.  A dump carries neither a member
-- sequence's limit nor, with --disable-triggers, a trigger's effect, so _node
-- calls this from a constraint.
CREATE OR REPLACE FUNCTION errand._confine_ids(node integer) RETURNS boolean
LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
	first_id bigint := node::bigint << 45;
	last_id bigint := first_id + (1::bigint << 45) - 1;
BEGIN
	IF node NOT BETWEEN 0 AND 255 THEN
		RAISE invalid_parameter_value USING MESSAGE =
			format('node must be 0 to 255, not %s', node);
	END IF;
	IF (SELECT last_value FROM errand._id) > last_id THEN
		RAISE invalid_parameter_value USING MESSAGE =
			format('node must be at least %s, not %s',
				(SELECT last_value >> 45 FROM errand._id), node),
			DETAIL = 'Ids only rise, and this database has used higher ones.';
	END IF;

	-- This also waits for open enqueues, and keeps new ones out until commit.
	EXECUTE format('ALTER SEQUENCE errand._id MAXVALUE %s', last_id);
	IF (SELECT last_value FROM errand._id) < first_id THEN
		EXECUTE format('ALTER SEQUENCE errand._id RESTART %s', first_id);
	END IF;
	RETURN true;
END
$$;
