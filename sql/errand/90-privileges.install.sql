-- An update must not repeat these.  That would undo an administrator's REVOKE,
-- and record the administrator's grants as the extension's own, which pg_dump
-- leaves out.

GRANT SELECT ON errand.jobs, errand.queues, errand.workers, errand.grants, errand.crons,
	errand.tokens, errand.metrics TO PUBLIC;
GRANT SELECT ON errand.sqs_keys TO pg_database_owner;

-- Readers of the views call these, whatever the default privileges are.
GRANT EXECUTE ON FUNCTION errand._listed_queues, errand._last_claim_at, errand._held_up_by
	TO PUBLIC;

REVOKE EXECUTE ON FUNCTION errand._confine_ids, errand.set_node FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand._confine_ids, errand.set_node TO pg_database_owner;
