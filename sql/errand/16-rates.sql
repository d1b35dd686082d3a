-- The recent claims of each queue and tenant that has a rate limit.  The newest row of
-- each replaces the others: src/policy/limits/rate.c explains it.
CREATE TABLE errand._rate (
	queue text COLLATE "C",
	tenant text COLLATE "C",		-- '' for the queue's own limit
	id bigint,						-- only so that no insert waits for another
	covers bigint NOT NULL,			-- the claims up to this number...
	until timestamptz NOT NULL,		-- ...that are made by this time
	claims bigint[] NOT NULL,		-- so many, oldest first...
	made_by timestamptz[] NOT NULL,	-- ...were made by each of these times
	PRIMARY KEY (queue, tenant, id),
	CONSTRAINT sound CHECK (
		octet_length(queue) BETWEEN 1 AND 128 AND octet_length(tenant) <= 512
		AND covers BETWEEN 0 AND 9007199254740991 AND isfinite(until)
		AND cardinality(claims) = cardinality(made_by)
		AND (0 <= ALL (claims) AND 9007199254740991 >= ALL (claims)
			AND until >= ALL (made_by)) IS TRUE),
	CONSTRAINT written CHECK (errand._written(id))
) USING heap WITH (
	vacuum_truncate = off,
	vacuum_index_cleanup = on,
	autovacuum_vacuum_scale_factor = 0.05
);

CREATE INDEX _rate_expiry ON errand._rate (queue, until);

SELECT pg_catalog.pg_extension_config_dump('errand._rate', '');
GRANT SELECT, INSERT ON errand._rate TO pg_database_owner;
