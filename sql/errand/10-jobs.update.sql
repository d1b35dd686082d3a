ALTER TABLE errand._active ADD COLUMN lapses integer;
ALTER TABLE errand._waiting ADD COLUMN lapses integer;
ALTER TABLE errand._finished ADD COLUMN lapses integer;
