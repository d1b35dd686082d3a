-- For taking a move back.  52-moves.sql explains these.
ALTER TABLE errand._departure ADD subscriptions jsonb;	-- those that it has handed over
ALTER TABLE errand._arrival
	ADD returned_to text COLLATE "C",	-- its source, once the rest has been refused
	ADD origins jsonb;					-- for stretches that come back, the ones that they had here

-- The subscriptions that have left with their queues.  A publish on this shard alone
-- would no longer reach them, so it is refused.  src/store/tables.h must agree.
CREATE TABLE errand._moved_subscription (
	topic text COLLATE "C",
	queue text COLLATE "C",
	PRIMARY KEY (topic, queue),
	CONSTRAINT written CHECK (errand._written(NULL))
) USING heap WITH (vacuum_truncate = off);

SELECT pg_catalog.pg_extension_config_dump('errand._moved_subscription', '');
GRANT SELECT, INSERT ON errand._moved_subscription TO pg_database_owner;
