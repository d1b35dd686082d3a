-- Bearer tokens.  src/store/token.c reads this table directly.
CREATE TABLE errand._token (
	hash bytea CONSTRAINT _token_hash UNIQUE NOT NULL,	-- SHA-256 of the token
	role regrole NOT NULL,
	name text COLLATE "C" PRIMARY KEY,
	created_at timestamptz NOT NULL,
	CHECK (errand._written(NULL))
) USING heap;

SELECT pg_catalog.pg_extension_config_dump('errand._token',
	'WHERE role::oid IN (SELECT oid FROM pg_catalog.pg_roles)');
GRANT SELECT, INSERT ON errand._token TO pg_database_owner;

CREATE FUNCTION errand.create_token(name text, role name)
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'errand_create_token';

CREATE FUNCTION errand.drop_token(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_drop_token';

CREATE VIEW errand.tokens WITH (security_barrier) AS
SELECT t.name, r.rolname AS role, t.created_at
FROM errand._token t LEFT JOIN pg_catalog.pg_roles r ON r.oid = t.role
WHERE pg_has_role('pg_database_owner', 'USAGE');

GRANT SELECT ON errand.tokens TO PUBLIC;
