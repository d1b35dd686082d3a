-- This script writes rows as a superuser, and must not lend that to a trigger that
-- another role has added.  Only a table's owner can make a trigger fire in this mode.
SET LOCAL session_replication_role = replica;

-- A private view shows its rows with no check of access, and nothing tells what
-- an administrator granted on one from what default privileges did.  So it counts
-- as new, and keeps neither.
INSERT INTO errand_setup.old_objects
SELECT kind, name FROM errand_setup.objects WHERE NOT (is_private AND is_view);

INSERT INTO errand_setup.old_privileges
SELECT * FROM errand_setup.privileges WHERE (kind, name) IN (TABLE errand_setup.old_objects);

INSERT INTO errand_setup.old_revocations
SELECT * FROM errand_setup.revocations WHERE (kind, name) IN (TABLE errand_setup.old_objects);
