-- The view lets go of the column, so that its type can change.
CREATE OR REPLACE VIEW errand.subscriptions WITH (security_barrier) AS
SELECT queue, topic, NULL::jsonpath AS filter FROM errand._subscription;

CREATE FUNCTION errand._filter_text(filter jsonpath) RETURNS text
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'errand_filter_text';
ALTER TABLE errand._subscription ALTER filter TYPE text USING errand._filter_text(filter);
DROP FUNCTION errand._filter_text;

ALTER TABLE errand._subscription
	ADD role errand._role,
	ADD path jsonpath GENERATED ALWAYS AS (errand._filter_path(filter)) STORED,
	ADD flaw text GENERATED ALWAYS AS (errand._filter_flaw(filter)) STORED;

-- A rewrite is not replicated, and a logical subscriber has only the server's text.
UPDATE errand._subscription SET filter = filter WHERE filter IS NOT NULL;

DO $$
DECLARE
	flawed record;
BEGIN
	FOR flawed IN SELECT * FROM errand._subscription WHERE flaw IS NOT NULL LOOP
		RAISE WARNING 'the subscription of queue "%" to topic "%" now gets every copy: %',
			flawed.queue, flawed.topic, flawed.flaw
			USING HINT = 'Subscribe again with another filter.';
	END LOOP;
END
$$;

ALTER TABLE errand._key ADD topic text COLLATE "C";
