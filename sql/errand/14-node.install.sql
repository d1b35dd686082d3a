-- This database's node number, if it is a shard.
CREATE TABLE errand._node (
	only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
	node integer NOT NULL CHECK (errand._confine_ids(node)),
	CHECK (errand._written(NULL))
) USING heap;

SELECT pg_catalog.pg_extension_config_dump('errand._node', '');
GRANT SELECT, INSERT, UPDATE ON errand._node TO pg_database_owner;
