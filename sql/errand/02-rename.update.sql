-- CREATE OR REPLACE cannot change a function's arguments or result, and DROP
-- fails if anything depends on the function.  So the old one is renamed to
-- _NAME_0_1, and its successor is then created as in a fresh install.

-- These gain arguments.  80-old-signatures.sql keeps the old ones for good.
-- This paragraph is only for functions that have a "router" line.  One that the
-- router writes by hand is renamed in sql/router/00-start.update.sql.
-- router: same
ALTER FUNCTION errand.enqueue RENAME TO _enqueue_0_1;
ALTER FUNCTION errand.schedule RENAME TO _schedule_0_1;
ALTER FUNCTION errand.configure_queue RENAME TO _configure_queue_0_1;

-- The same, but the router does not have it.
ALTER FUNCTION errand.set_cron RENAME TO _set_cron_0_1;

-- Only errand's own views call this, so 95-finish.update.sql drops the old one.
ALTER FUNCTION errand._settings RENAME TO __settings_0_1;
