ALTER TABLE errand._handler
	ADD COLUMN needs_login boolean,
	ADD COLUMN needs_access_of errand._role,
	ADD COLUMN doubted_writer text;
