-- The router's functions run as their caller, who must be able to execute those
-- that they call.  So an update must not leave the private ones that are new in
-- this version to an administrator's default privileges.  Those of the last
-- release keep what they have been given, as do those for the owner alone.
DO $$
DECLARE
	routine regprocedure;
BEGIN
	FOR routine IN
		SELECT p.oid FROM pg_proc p
		JOIN pg_depend d ON d.classid = p.tableoid AND d.objid = p.oid AND d.deptype = 'e'
		WHERE p.pronamespace = 'errand'::regnamespace AND p.proname ~ '^_' AND p.proname !~ '_0_1$'
			AND NOT EXISTS (
				SELECT FROM aclexplode(p.proacl) WHERE grantee = 'pg_database_owner'::regrole)
			AND p.proname <> ALL ('{_ask, _change_layout, _claim_at, _complete_at, _enqueue_many,
				_fetch_jobs, _fetch_queues, _gather, _id_in, _is_outage, _legs, _poll, _probe,
				_problem_of, _queues_at, _require, _require_shard, _settle_queues, _shard_of_id,
				_shard_to_configure, _shard_to_write, _unless_down, _vet, _wait_at, _warn_of}')
	LOOP
		EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', routine);
	END LOOP;
END
$$;
