-- Each handler's latest error.  Under an old snapshot its versions pile up, so it
-- is apart from _handler, and its rank falls with time: the live row comes first.
CREATE TABLE errand._handler_error (
	queue text COLLATE "C",
	rank bigint,
	error text NOT NULL,
	PRIMARY KEY (queue, rank),
	CHECK (errand._written(NULL))
) USING heap WITH (vacuum_truncate = off);

SELECT pg_catalog.pg_extension_config_dump('errand._handler_error', '');
GRANT SELECT, INSERT ON errand._handler_error TO pg_database_owner;
