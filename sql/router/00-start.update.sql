\echo Use "ALTER EXTENSION errand_router UPDATE" to load this file. \quit

-- The rows that shards return are defined afresh in 40-views.sql.  The views
-- depend on the old definitions until then, so those are only renamed here.
ALTER TYPE errand._job_row RENAME TO _job_row_0_1;
ALTER TYPE errand._queue_row RENAME TO _queue_row_0_1;
ALTER FUNCTION errand._fetch_jobs RENAME TO __fetch_jobs_0_1;
ALTER FUNCTION errand._fetch_queues RENAME TO __fetch_queues_0_1;

-- These have other arguments or results now.  They pass their privileges on to
-- their successors, and are then dropped.
ALTER FUNCTION errand._ask RENAME TO __ask_0_1;
ALTER FUNCTION errand._claim_at RENAME TO __claim_at_0_1;
ALTER FUNCTION errand._is_outage RENAME TO __is_outage_0_1;
ALTER FUNCTION errand._legs RENAME TO __legs_0_1;
ALTER FUNCTION errand._poll RENAME TO __poll_0_1;
ALTER FUNCTION errand._shard_to_write RENAME TO __shard_to_write_0_1;
