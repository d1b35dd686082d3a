-- Jobs that the database runs itself.

-- src/handlers/trust.c explains the signature and the last three columns.
CREATE TABLE errand._handler (
	queue text COLLATE "C" PRIMARY KEY CHECK (octet_length(queue) BETWEEN 1 AND 128),
	command text NOT NULL,
	role errand._role NOT NULL,
	concurrency integer NOT NULL CHECK (concurrency >= 1),
	signature bytea NOT NULL DEFAULT '',
	last_error text,	-- one that 0.2.0 stored; later ones are in _handler_error
	needs_login boolean,
	needs_access_of errand._role,
	doubted_writer text,
	CHECK (errand._written(NULL))
) USING heap WITH (vacuum_truncate = off);

SELECT pg_catalog.pg_extension_config_dump('errand._handler',
	'WHERE role::oid IN (SELECT oid FROM pg_catalog.pg_roles)');
GRANT SELECT, INSERT ON errand._handler TO pg_database_owner;
