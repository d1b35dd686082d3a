-- Topics.  src/store/tables.h must agree with this table and its indexes.
CREATE TABLE errand._subscription (
	topic text COLLATE "C" CHECK (octet_length(topic) BETWEEN 1 AND 128),	-- with its *
	queue text COLLATE "C" CHECK (octet_length(queue) BETWEEN 1 AND 128),
	filter text,
	role errand._role,	-- that subscribed; NULL if that is not known
	path jsonpath GENERATED ALWAYS AS (errand._filter_path(filter)) STORED,
	flaw text GENERATED ALWAYS AS (errand._filter_flaw(filter)) STORED,
	PRIMARY KEY (topic, queue),
	CHECK (errand._written(NULL))
) USING heap WITH (vacuum_truncate = off);

CREATE INDEX _subscription_queue ON errand._subscription (queue);

SELECT pg_catalog.pg_extension_config_dump('errand._subscription', '');
GRANT SELECT, INSERT ON errand._subscription TO pg_database_owner;
