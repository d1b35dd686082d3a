-- A subscription keeps its filter as text, because the server prints some JSON paths
-- wrongly, and a dump or replication would carry that.  These two compute the columns
-- that publish reads.  Neither raises for a bad filter, so no filter can fail a restore.
CREATE OR REPLACE FUNCTION errand._filter_path(filter text) RETURNS jsonpath
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'errand_filter_path';

CREATE OR REPLACE FUNCTION errand._filter_flaw(filter text) RETURNS text
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'errand_filter_flaw';

GRANT EXECUTE ON FUNCTION errand._filter_path, errand._filter_flaw TO pg_database_owner;
