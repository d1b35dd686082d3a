-- Who may use the views and functions.  Wherever a GRANT or REVOKE is written, both
-- scripts run it at their end: see sql/common/98-privileges.sql.

GRANT SELECT ON errand.jobs, errand.queues, errand.workers, errand.grants, errand.crons,
	errand.tokens, errand.metrics TO PUBLIC;
GRANT SELECT ON errand.sqs_keys TO pg_database_owner;

REVOKE EXECUTE ON FUNCTION errand._confine_ids, errand.set_node FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand._confine_ids, errand.set_node TO pg_database_owner;

GRANT SELECT ON errand.tenants TO PUBLIC;

GRANT SELECT ON errand.dependencies TO PUBLIC;

GRANT SELECT ON errand.handlers TO PUBLIC;

GRANT SELECT ON errand.subscriptions TO PUBLIC;

-- The steps run as the extension's owner, through _move(), which checks its caller.
REVOKE EXECUTE ON FUNCTION errand._take_jobs, errand._take_rest, errand._reserve_stretches,
	errand._adopt, errand._give_way, errand._end_hold, errand._queue_of, errand._tie_of,
	errand._has_part_of, errand._turns_of, errand._hold_queue, errand._move_survey, errand._move_depart,
	errand._adopt_settings, errand._move_expect, errand._take_edges, errand._pack,
	errand._pack_next, errand._move_send, errand._move_receive, errand._move_count_running,
	errand._move_recall, errand._move_close, errand._move_leave, errand._move_open FROM PUBLIC;
