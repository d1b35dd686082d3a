-- Who may use the views and functions: see sql/errand/90-privileges.sql.

GRANT SELECT ON errand.jobs, errand.queues, errand.shards TO PUBLIC;

REVOKE EXECUTE ON FUNCTION errand.add_shard, errand.place_queue, errand.remove_shard FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand.add_shard, errand.place_queue, errand.remove_shard
	TO pg_database_owner;

REVOKE EXECUTE ON FUNCTION errand._tell_layout FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand._tell_layout TO pg_database_owner;

GRANT SELECT ON errand.tenants TO PUBLIC;

GRANT SELECT ON errand.workers, errand.crons, errand.metrics TO PUBLIC;

REVOKE EXECUTE ON ROUTINE errand.move_queue, errand._start_move, errand._hold_parts,
	errand._finish_move, errand._move_at FROM PUBLIC;
GRANT EXECUTE ON ROUTINE errand.move_queue, errand._start_move, errand._hold_parts,
	errand._finish_move, errand._move_at TO pg_database_owner;
