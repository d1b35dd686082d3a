-- A column's type cannot change while a view reads it.  Later parts restore the views.
CREATE OR REPLACE VIEW errand.grants AS
	SELECT NULL::name AS role, access, queue FROM errand._grant;
CREATE OR REPLACE VIEW errand.tokens AS
	SELECT name, NULL::name AS role, created_at FROM errand._token;
CREATE OR REPLACE VIEW errand.sqs_keys AS
	SELECT name, NULL::name AS role, access_key_id, created_at FROM errand._sqs_key;
CREATE OR REPLACE VIEW errand.handlers AS
	SELECT queue, command, NULL::name AS role, concurrency, 0 AS running,
		last_error COLLATE "C" AS last_error
	FROM errand._handler;

ALTER TABLE errand._grant ALTER role TYPE errand._role;
ALTER TABLE errand._token ALTER role TYPE errand._role;
ALTER TABLE errand._sqs_key ALTER role TYPE errand._role;
ALTER TABLE errand._handler ALTER role TYPE errand._role;
