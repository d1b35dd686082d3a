-- This database's node number, if it is a shard.
CREATE TABLE errand._node (
	only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
	node integer NOT NULL CHECK (errand._confine_ids(node)),
	CHECK (errand._written(NULL))
) USING heap;

SELECT pg_catalog.pg_extension_config_dump('errand._node', '');
GRANT SELECT, INSERT, UPDATE ON errand._node TO pg_database_owner;

-- The latest layout that a router has published: see sql/router/09-versions.sql.
CREATE TABLE errand._router_layout (
	only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
	version bigint NOT NULL,
	shards jsonb NOT NULL,
	CHECK (errand._written(NULL))
) USING heap;

SELECT pg_catalog.pg_extension_config_dump('errand._router_layout', '');
GRANT SELECT, INSERT, UPDATE ON errand._router_layout TO pg_database_owner;
