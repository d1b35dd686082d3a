-- An update must not repeat these: see sql/errand/90-privileges.install.sql.

GRANT SELECT ON errand.jobs, errand.queues, errand.shards TO PUBLIC;

REVOKE EXECUTE ON FUNCTION errand.add_shard, errand.place_queue, errand.remove_shard FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand.add_shard, errand.place_queue, errand.remove_shard
	TO pg_database_owner;
