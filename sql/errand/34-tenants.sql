-- Tenants' limits, and errand.tenants.

-- http: PATCH /v1/queues/{queue}/tenants/{tenant} tenant
-- router: errand._shard_to_write(queue)
CREATE OR REPLACE FUNCTION errand.configure_tenant(
	queue text, tenant text, max_running integer DEFAULT NULL,
	rate_limit integer DEFAULT NULL, paused boolean DEFAULT NULL, reset text[] DEFAULT NULL,
	paused_until timestamptz DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_configure_tenant';
COMMENT ON FUNCTION errand.configure_tenant IS
	'Pauses or resumes one tenant, or gives it limits in place of its queue''s '
	'tenant_max_running and tenant_rate_limit. 0 is unlimited. NULL leaves a setting as it '
	'is, and those named in reset follow the queue again; * there is all the others, but not a '
	'pause. paused_until pauses it until then, and never shortens a pause. Needs admin access.';

-- http: POST /v1/queues/{queue}/tenants/{tenant}/purge result purged
-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.purge_tenant(queue text, tenant text)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_purge_tenant';
COMMENT ON FUNCTION errand.purge_tenant IS
	'Removes a tenant''s scheduled, blocked and ready jobs, and returns how many. Its running '
	'jobs and its settings stay. Needs admin access.';

-- A branch for each index that holds a tenant's unfinished jobs, and one for its
-- settings.  Two of the indexes have a hash in place of the tenant's name.
CREATE OR REPLACE VIEW errand._tenant_parts AS
	SELECT queue, tenant, false AS is_hashed, NULL::bigint AS hash,
		NULL::timestamptz AS due_at, false AS is_running, paused, max_running, rate_limit,
		CASE WHEN paused_until > statement_timestamp() THEN paused_until END AS paused_until
	FROM errand._tenant
	WHERE paused_until > statement_timestamp() OR num_nonnulls(paused, max_running, rate_limit) > 0
	UNION ALL
	SELECT queue, tenant, true, tenant_line, least(run_at, statement_timestamp()), false,
		NULL, NULL, NULL, NULL
	FROM errand._active WHERE state = 't'
	UNION ALL
	SELECT queue, tenant, true, tenant_hash, NULL, true, NULL, NULL, NULL, NULL
	FROM errand._active WHERE tenant_hash IS NOT NULL
	UNION ALL
	SELECT queue, tenant, false, NULL,
		CASE WHEN state = 's' AND run_at <= statement_timestamp() THEN run_at END, false,
		NULL, NULL, NULL, NULL
	FROM errand._waiting WHERE tenant IS NOT NULL;

-- Sums those for the readable queues.  src/planner/listings.c fills in the arguments.
CREATE OR REPLACE FUNCTION errand._tenants(queues text[], tenants text[],
	since text DEFAULT NULL, most bigint DEFAULT NULL,
	OUT queue text, OUT tenant text, OUT waiting bigint, OUT running bigint,
	OUT oldest_due_at timestamptz, OUT paused boolean, OUT max_running integer,
	OUT rate_limit integer, OUT paused_until timestamptz)
RETURNS SETOF record LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'errand_tenants';

-- http: GET /v1/queues/{queue}/tenants page tenant
CREATE OR REPLACE VIEW errand.tenants AS
SELECT t.queue COLLATE "C" AS queue, t.tenant COLLATE "C" AS tenant, t.waiting, t.running,
	statement_timestamp() - t.oldest_due_at AS oldest_due_age,
	coalesce(t.paused, t.paused_until IS NOT NULL) AS paused,
	coalesce(t.max_running,
		(SELECT tenant_max_running FROM errand._queue q WHERE q.queue = t.queue), 0) AS max_running,
	coalesce(t.rate_limit,
		(SELECT tenant_rate_limit FROM errand._queue q WHERE q.queue = t.queue), 0) AS rate_limit,
	t.paused_until
FROM errand._tenants(NULL, NULL) t;
COMMENT ON VIEW errand.tenants IS
	'The tenants that have unfinished jobs or settings, in the queues that you may read. It '
	'reads the jobs of the queues and tenants that you ask for.';

-- router: same
COMMENT ON COLUMN errand.tenants.queue IS 'The queue that the tenant belongs to.';
COMMENT ON COLUMN errand.tenants.tenant IS 'Its name, as given to enqueue.';
COMMENT ON COLUMN errand.tenants.waiting IS 'How many of its jobs are due, and not running.';
COMMENT ON COLUMN errand.tenants.running IS 'How many of its jobs are leased to consumers.';
COMMENT ON COLUMN errand.tenants.oldest_due_age IS
	'How long its oldest waiting job has been due; NULL if none waits.';
COMMENT ON COLUMN errand.tenants.paused IS 'Whether configure_tenant has paused it.';
COMMENT ON COLUMN errand.tenants.max_running IS
	'The most of its jobs that may run at once: its own limit, or else its queue''s '
	'tenant_max_running. 0 is unlimited.';
COMMENT ON COLUMN errand.tenants.rate_limit IS
	'The most of its jobs handed out in any one rate_period: its own limit, or else its '
	'queue''s tenant_rate_limit. 0 is unlimited.';
COMMENT ON COLUMN errand.tenants.paused_until IS
	'When its pause ends. NULL if it is not paused, or if the pause has no end.';
