\echo Use "ALTER EXTENSION errand_router UPDATE" to load this file. \quit

-- The rows that shards return are defined afresh in 40-views.sql.  The views
-- depend on the old definitions until then, so those are only renamed here.
ALTER TYPE errand._job_row RENAME TO _job_row_0_1;
ALTER TYPE errand._queue_row RENAME TO _queue_row_0_1;
ALTER FUNCTION errand._fetch_jobs RENAME TO __fetch_jobs_0_1;
ALTER FUNCTION errand._fetch_queues RENAME TO __fetch_queues_0_1;

-- These private functions have other arguments now, or are gone.
DROP FUNCTION errand._is_outage, errand._claim_at, errand._ask, errand._legs, errand._poll;
