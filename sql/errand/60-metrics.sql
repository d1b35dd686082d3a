-- The samples of /metrics, for the queues that the reader may see.
CREATE FUNCTION errand._metrics(
	OUT name text, OUT queue text, OUT state text, OUT le double precision,
	OUT value double precision)
RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME', 'errand_metrics';

CREATE VIEW errand.metrics AS SELECT * FROM errand._metrics();

GRANT SELECT ON errand.metrics TO PUBLIC;

-- After jobs are removed by hand, the depths are counted again.
CREATE FUNCTION errand._jobs_removed() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_jobs_removed';

REVOKE EXECUTE ON FUNCTION errand._jobs_removed() FROM PUBLIC;

CREATE TRIGGER removed AFTER DELETE OR TRUNCATE ON errand._active
	EXECUTE FUNCTION errand._jobs_removed();
CREATE TRIGGER removed AFTER DELETE OR TRUNCATE ON errand._waiting
	EXECUTE FUNCTION errand._jobs_removed();
CREATE TRIGGER removed AFTER DELETE OR TRUNCATE ON errand._finished
	EXECUTE FUNCTION errand._jobs_removed();
