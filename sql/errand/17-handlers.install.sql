-- Jobs that the database runs itself.

-- src/store/handler_row.c reads the first five columns directly.
CREATE TABLE errand._handler (
	queue text COLLATE "C" PRIMARY KEY CHECK (octet_length(queue) BETWEEN 1 AND 128),
	command text NOT NULL,
	role errand._role NOT NULL,
	concurrency integer NOT NULL CHECK (concurrency >= 1),
	signature bytea NOT NULL DEFAULT '',	-- see src/handlers/trust.c
	last_error text,
	CHECK (errand._written(NULL))
) USING heap WITH (vacuum_truncate = off);

SELECT pg_catalog.pg_extension_config_dump('errand._handler',
	'WHERE role::oid IN (SELECT oid FROM pg_catalog.pg_roles)');
GRANT SELECT, INSERT ON errand._handler TO pg_database_owner;
