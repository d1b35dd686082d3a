\echo Use "ALTER EXTENSION errand UPDATE" to load this file. \quit

-- An administrator may have let other roles create objects in schema errand, or in
-- PL/Proxy's.  With those off the path, no operator or function of theirs can be
-- taken for a built-in one, and the server writes every other name with its schema.
-- It restores the setting when the script ends.
SET LOCAL search_path = pg_catalog, pg_temp;

-- What the script itself works with.  The last part drops this schema again.
-- Its tables are unlogged, so that no publication sends their rows.
CREATE SCHEMA errand_setup;

-- The planner takes these views to be huge, so it might compile queries that read little.
SET LOCAL jit = off;

-- Runs a command as if it were not part of this script: as that role, if one is given.
CREATE FUNCTION errand_setup.run_outside(command text, role oid = NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_run_outside_script';

CREATE VIEW errand_setup.members AS
SELECT d.classid, d.objid
FROM pg_depend d JOIN pg_extension e ON (d.refclassid, d.refobjid) = (e.tableoid, e.oid)
WHERE d.deptype = 'e' AND e.extname IN ('errand', 'errand_router');

-- The objects that have privileges.  errand overloads no name, so a kind and a
-- name identify an object from one version to the next.  initial_acl is what the
-- last script left; pg_dump writes how acl differs from it.
CREATE VIEW errand_setup.objects AS
SELECT o.classid, o.objid, o.kind, o.name, o.identity, o.owner, o.is_view,
	o.name ~ '^_' AS is_private, plain_acl,
	coalesce(o.acl, plain_acl) AS acl, coalesce(i.initprivs, plain_acl) AS initial_acl
FROM (
	SELECT tableoid, oid, 'ROUTINE', 'f', proname, oid::regprocedure::text, proowner, proacl, false
	FROM pg_proc WHERE pronamespace = 'errand'::regnamespace
	UNION ALL
	SELECT tableoid, oid, CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END,
		CASE relkind WHEN 'S' THEN 's' ELSE 'r' END,
		relname, oid::regclass::text, relowner, relacl, relkind = 'v'
	FROM pg_class WHERE relnamespace = 'errand'::regnamespace AND relkind NOT IN ('i', 'c')
	UNION ALL
	SELECT tableoid, oid, 'TYPE', 'T', typname, oid::regtype::text, typowner, typacl, false
	FROM pg_type t WHERE typnamespace = 'errand'::regnamespace AND typarray <> 0
		AND NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = t.typrelid AND c.relkind <> 'c')
	UNION ALL
	SELECT tableoid, oid, 'SCHEMA', 'n', nspname, nspname, nspowner, nspacl, false
	FROM pg_namespace WHERE nspname = 'errand'
) o (classid, objid, kind, code, name, identity, owner, acl, is_view)
CROSS JOIN acldefault(o.code::"char", o.owner) plain_acl
LEFT JOIN pg_init_privs i ON (i.classoid, i.objoid, i.objsubid) = (o.classid, o.objid, 0)
WHERE o.kind = 'SCHEMA' OR (o.classid, o.objid) IN (TABLE errand_setup.members);

-- What roles other than the owner hold, in the order in which they were given it.
-- A grantor of NULL is the owner, and a grantee of 0 is PUBLIC.
CREATE VIEW errand_setup.privileges AS
SELECT o.kind, o.name, nullif(a.grantor, o.owner) AS grantor, a.grantee,
	a.privilege_type || columns AS privilege, a.is_grantable, a.ordinality AS place,
	columns = '' AND a.grantor = o.owner AND (a.grantee, a.privilege_type, a.is_grantable) IN (
		SELECT grantee, privilege_type, is_grantable FROM aclexplode(o.initial_acl)) AS is_initial
FROM errand_setup.objects o,
	LATERAL (
		SELECT '', o.acl
		UNION ALL
		SELECT format(' (%I)', attname), attacl FROM pg_attribute
		WHERE o.kind = 'TABLE' AND attrelid = o.objid AND attacl IS NOT NULL AND NOT attisdropped
	) held (columns, acl),
	aclexplode(nullif(held.acl, '{}')) WITH ORDINALITY a
WHERE a.grantee <> o.owner;

-- What they held when the last script ended, and no longer do.
CREATE VIEW errand_setup.revocations AS
SELECT o.kind, o.name, a.grantee, a.privilege_type AS privilege
FROM errand_setup.objects o, aclexplode(o.initial_acl) a
WHERE o.acl <> o.initial_acl AND a.grantee <> o.owner AND (a.grantee, a.privilege_type) NOT IN (
	SELECT grantee, privilege_type FROM aclexplode(nullif(o.acl, '{}')));

-- An update notes these before it changes anything.  In an install they are empty.
CREATE UNLOGGED TABLE errand_setup.old_objects AS
SELECT kind, name FROM errand_setup.objects WITH NO DATA;
CREATE UNLOGGED TABLE errand_setup.old_privileges AS TABLE errand_setup.privileges WITH NO DATA;
CREATE UNLOGGED TABLE errand_setup.old_revocations AS TABLE errand_setup.revocations WITH NO DATA;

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

-- 0.2.0 has functions such as _enqueue_0_1, for the objects that called enqueue
-- in 0.1.0.  With their own names back, they are replaced like any function whose
-- arguments have changed.
DO $$
DECLARE
	old record;
BEGIN
	FOR old IN
		SELECT identity, substring(name FROM '^_(.*)_0_1$') AS name FROM errand_setup.objects
		WHERE kind = 'ROUTINE' AND name ~ '^_.*_0_1$'
	LOOP
		EXECUTE format('ALTER FUNCTION %s RENAME TO %I', old.identity, old.name);
	END LOOP;
END
$$;

-- CREATE OR REPLACE cannot change a function's arguments or result, and DROP
-- fails while anything depends on the function.  So what this script cannot
-- replace in place is moved to errand_setup, and its successor is then created as
-- in a fresh install.  91-rebuild.update.sql turns users' objects to the successors.

-- The new version's routines and views, and the composite types that this script
-- creates.  A routine's head is its statement as far as LANGUAGE.
CREATE UNLOGGED TABLE errand_setup.declared (kind text, name name, head text);
-- sql-script: declarations
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_installed$$, $head$CREATE OR REPLACE FUNCTION errand._installed() RETURNS void
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_written$$, $head$CREATE OR REPLACE FUNCTION errand._written(id bigint) RETURNS boolean
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_jobs_removed$$, $head$CREATE OR REPLACE FUNCTION errand._jobs_removed() RETURNS trigger
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_confine_ids$$, $head$CREATE OR REPLACE FUNCTION errand._confine_ids(node integer) RETURNS boolean
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_role_in$$, $head$CREATE OR REPLACE FUNCTION errand._role_in(cstring) RETURNS errand._role
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_role_out$$, $head$CREATE OR REPLACE FUNCTION errand._role_out(errand._role) RETURNS cstring
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_role_receive$$, $head$CREATE OR REPLACE FUNCTION errand._role_receive(internal) RETURNS errand._role
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_role_send$$, $head$CREATE OR REPLACE FUNCTION errand._role_send(errand._role) RETURNS bytea
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_forget_dropped_roles$$, $head$CREATE OR REPLACE FUNCTION errand._forget_dropped_roles() RETURNS boolean
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_grant_arriving$$, $head$CREATE OR REPLACE FUNCTION errand._grant_arriving() RETURNS trigger
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_filter_path$$, $head$CREATE OR REPLACE FUNCTION errand._filter_path(filter text) RETURNS jsonpath
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_filter_flaw$$, $head$CREATE OR REPLACE FUNCTION errand._filter_flaw(filter text) RETURNS text
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_tenant_arriving$$, $head$CREATE OR REPLACE FUNCTION errand._tenant_arriving() RETURNS trigger
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_rehash_tenants$$, $head$CREATE OR REPLACE FUNCTION errand._rehash_tenants() RETURNS boolean
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_may_set_handler$$, $head$CREATE OR REPLACE FUNCTION errand._may_set_handler(queue text, role oid) RETURNS boolean
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_handler_arriving$$, $head$CREATE OR REPLACE FUNCTION errand._handler_arriving() RETURNS trigger
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_cluster_secret$$, $head$CREATE OR REPLACE FUNCTION errand._cluster_secret() RETURNS bytea
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$enqueue$$, $head$CREATE OR REPLACE FUNCTION errand.enqueue(
	queue text, payload jsonb DEFAULT '{}', priority bigint DEFAULT 0,
	delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS bigint$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$schedule$$, $head$CREATE OR REPLACE FUNCTION errand.schedule(
	queue text, payload jsonb, run_at timestamptz, priority bigint DEFAULT 0,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS bigint$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$enqueue_many$$, $head$CREATE OR REPLACE FUNCTION errand.enqueue_many(queue text, jobs jsonb)
RETURNS SETOF bigint$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$reschedule$$, $head$CREATE OR REPLACE FUNCTION errand.reschedule(
	id bigint, run_at timestamptz DEFAULT NULL, priority bigint DEFAULT NULL)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$cancel$$, $head$CREATE OR REPLACE FUNCTION errand.cancel(id bigint)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$cancel_by_key$$, $head$CREATE OR REPLACE FUNCTION errand.cancel_by_key(queue text, unique_key text)
RETURNS bigint$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$claim$$, $head$CREATE OR REPLACE FUNCTION errand.claim(
	queue text, max_jobs integer DEFAULT 1, lease interval DEFAULT NULL,
	wait interval DEFAULT '0', worker text DEFAULT NULL)
RETURNS SETOF errand.claimed_job$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$claim_any$$, $head$CREATE OR REPLACE FUNCTION errand.claim_any(
	queues text[], max_jobs integer DEFAULT 1, lease interval DEFAULT NULL,
	wait interval DEFAULT '0', worker text DEFAULT NULL)
RETURNS SETOF errand.claimed_job$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$wait$$, $head$CREATE OR REPLACE PROCEDURE errand.wait(queues text[], timeout interval, INOUT queue text DEFAULT NULL)
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$wait_for$$, $head$CREATE OR REPLACE PROCEDURE errand.wait_for(
	id bigint, timeout interval, INOUT state text DEFAULT NULL, INOUT result jsonb DEFAULT NULL)
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$complete$$, $head$CREATE OR REPLACE FUNCTION errand.complete(
	receipt text, result jsonb DEFAULT NULL, lost_ok boolean DEFAULT false)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$complete_many$$, $head$CREATE OR REPLACE FUNCTION errand.complete_many(receipts text[], lost_ok boolean DEFAULT false)
RETURNS SETOF bigint$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$fail$$, $head$CREATE OR REPLACE FUNCTION errand.fail(
	receipt text, error text DEFAULT NULL, retry_in interval DEFAULT NULL,
	permanent boolean DEFAULT false, lost_ok boolean DEFAULT false)
RETURNS text$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$release$$, $head$CREATE OR REPLACE FUNCTION errand.release(
	receipt text, delay interval DEFAULT NULL, lost_ok boolean DEFAULT false)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$extend$$, $head$CREATE OR REPLACE FUNCTION errand.extend(
	receipt text, lease interval DEFAULT NULL, progress jsonb DEFAULT NULL,
	lost_ok boolean DEFAULT false)
RETURNS timestamptz$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$configure_queue$$, $head$CREATE OR REPLACE FUNCTION errand.configure_queue(
	queue text,
	lease interval DEFAULT NULL,
	max_attempts integer DEFAULT NULL,
	backoff interval DEFAULT NULL,
	max_backoff interval DEFAULT NULL,
	keep_completed interval DEFAULT NULL,
	keep_dead interval DEFAULT NULL,
	max_running integer DEFAULT NULL,
	rate_limit integer DEFAULT NULL,
	rate_period interval DEFAULT NULL,
	group_concurrency integer DEFAULT NULL,
	group_batch boolean DEFAULT NULL,
	dead_letter_queue text DEFAULT NULL,
	max_age interval DEFAULT NULL,
	reset text[] DEFAULT NULL
	, timeout interval DEFAULT NULL
	, tenant_max_running integer DEFAULT NULL
	, tenant_rate_limit integer DEFAULT NULL
)
RETURNS void$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$pause_queue$$, $head$CREATE OR REPLACE FUNCTION errand.pause_queue(queue text, until timestamptz DEFAULT NULL)
RETURNS void$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$resume_queue$$, $head$CREATE OR REPLACE FUNCTION errand.resume_queue(queue text)
RETURNS void$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$retry$$, $head$CREATE OR REPLACE FUNCTION errand.retry(id bigint)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$retry_dead$$, $head$CREATE OR REPLACE FUNCTION errand.retry_dead(queue text)
RETURNS bigint$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$purge_queue$$, $head$CREATE OR REPLACE FUNCTION errand.purge_queue(queue text, states text[] DEFAULT '{ready}')
RETURNS bigint$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$drop_queue$$, $head$CREATE OR REPLACE FUNCTION errand.drop_queue(queue text, force boolean DEFAULT false)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$grant_access$$, $head$CREATE OR REPLACE FUNCTION errand.grant_access(role name, access text, queue text DEFAULT '*')
RETURNS void$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$revoke_access$$, $head$CREATE OR REPLACE FUNCTION errand.revoke_access(role name, access text, queue text DEFAULT '*')
RETURNS void$head$);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$grants$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$create_token$$, $head$CREATE OR REPLACE FUNCTION errand.create_token(name text, role name, expires_in interval DEFAULT NULL)
RETURNS text$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$drop_token$$, $head$CREATE OR REPLACE FUNCTION errand.drop_token(name text)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$tokens$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$create_sqs_key$$, $head$CREATE OR REPLACE FUNCTION errand.create_sqs_key(
	name text, role name, INOUT access_key_id text DEFAULT NULL, INOUT secret text DEFAULT NULL)
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$drop_sqs_key$$, $head$CREATE OR REPLACE FUNCTION errand.drop_sqs_key(name text)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$sqs_keys$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$update_job$$, $head$CREATE OR REPLACE FUNCTION errand.update_job(
	id bigint, payload jsonb DEFAULT NULL, metadata jsonb DEFAULT NULL,
	max_attempts integer DEFAULT NULL)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$move_job$$, $head$CREATE OR REPLACE FUNCTION errand.move_job(id bigint, queue text DEFAULT NULL)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$redrive$$, $head$CREATE OR REPLACE FUNCTION errand.redrive(queue text, max_jobs bigint DEFAULT NULL)
RETURNS bigint$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$delete_job$$, $head$CREATE OR REPLACE FUNCTION errand.delete_job(id bigint)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$fail_job$$, $head$CREATE OR REPLACE FUNCTION errand.fail_job(
	id bigint, error text DEFAULT NULL, permanent boolean DEFAULT false)
RETURNS text$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$fast_forward$$, $head$CREATE OR REPLACE FUNCTION errand.fast_forward(queue text, ahead interval DEFAULT '0')
RETURNS bigint$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_may_read$$, $head$CREATE OR REPLACE FUNCTION errand._may_read(queue text) RETURNS boolean
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_max_attempts$$, $head$CREATE OR REPLACE FUNCTION errand._max_attempts(queue text) RETURNS integer
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_timeout$$, $head$CREATE OR REPLACE FUNCTION errand._timeout(queue text) RETURNS interval
$head$);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$_rows$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$_jobs$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$jobs$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_queue_names$$, $head$CREATE OR REPLACE FUNCTION errand._queue_names() RETURNS SETOF text
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_listed_queues$$, $head$CREATE OR REPLACE FUNCTION errand._listed_queues(among text[]) RETURNS SETOF text
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_waiters$$, $head$CREATE OR REPLACE FUNCTION errand._waiters(queue text) RETURNS integer
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_last_claim_at$$, $head$CREATE OR REPLACE FUNCTION errand._last_claim_at(queue text) RETURNS timestamptz
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_stall_reason$$, $head$CREATE OR REPLACE FUNCTION errand._stall_reason(queue text) RETURNS text
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_settings$$, $head$CREATE OR REPLACE FUNCTION errand._settings(
	queue text
	, OUT paused boolean
	, OUT lease interval
	, OUT max_attempts integer
	, OUT backoff interval
	, OUT max_backoff interval
	, OUT keep_completed interval
	, OUT keep_dead interval
	, OUT max_running integer
	, OUT rate_limit integer
	, OUT rate_period interval
	, OUT group_concurrency integer
	, OUT group_batch boolean
	, OUT dead_letter_queue text
	, OUT max_age interval
	, OUT expire_in_place boolean
	, OUT timeout interval
	, OUT tenant_max_running integer
	, OUT tenant_rate_limit integer
	, OUT paused_until timestamptz
)
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_depths$$, $head$CREATE OR REPLACE FUNCTION errand._depths(queue text,
	OUT scheduled bigint, OUT blocked bigint, OUT ready bigint, OUT running bigint, OUT dead bigint)
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_oldest_ready_at$$, $head$CREATE OR REPLACE FUNCTION errand._oldest_ready_at(queue text) RETURNS timestamptz
$head$);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$queues$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_workers$$, $head$CREATE OR REPLACE FUNCTION errand._workers(
	OUT kind text, OUT database name, OUT pid integer, OUT state text, OUT detail text)
RETURNS SETOF record$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_held_up_by$$, $head$CREATE OR REPLACE FUNCTION errand._held_up_by(pid integer) RETURNS text
$head$);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$workers$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_metrics$$, $head$CREATE OR REPLACE FUNCTION errand._metrics(among text[],
	OUT name text, OUT queue text, OUT state text, OUT le double precision,
	OUT value double precision)
RETURNS SETOF record$head$);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$metrics$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$_faults$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$verify$$, $head$CREATE OR REPLACE FUNCTION errand.verify(OUT invariant text, OUT queue text, OUT id bigint)
RETURNS SETOF record$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$configure_tenant$$, $head$CREATE OR REPLACE FUNCTION errand.configure_tenant(
	queue text, tenant text, max_running integer DEFAULT NULL,
	rate_limit integer DEFAULT NULL, paused boolean DEFAULT NULL, reset text[] DEFAULT NULL,
	paused_until timestamptz DEFAULT NULL)
RETURNS void$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$purge_tenant$$, $head$CREATE OR REPLACE FUNCTION errand.purge_tenant(queue text, tenant text)
RETURNS bigint$head$);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$_tenant_parts$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_tenants$$, $head$CREATE OR REPLACE FUNCTION errand._tenants(queues text[], tenants text[],
	since text DEFAULT NULL, most bigint DEFAULT NULL,
	OUT queue text, OUT tenant text, OUT waiting bigint, OUT running bigint,
	OUT oldest_due_at timestamptz, OUT paused boolean, OUT max_running integer,
	OUT rate_limit integer, OUT paused_until timestamptz)
RETURNS SETOF record$head$);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$tenants$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_audit_pending$$, $head$CREATE OR REPLACE FUNCTION errand._audit_pending(
	OUT queue text, OUT at timestamptz, OUT xid bigint, OUT role text, OUT via text,
	OUT action text, OUT jobs bigint, OUT ids bigint[], OUT details jsonb)
RETURNS SETOF record$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_audit_owner$$, $head$CREATE OR REPLACE FUNCTION errand._audit_owner(action text, queue text, details jsonb)
RETURNS void$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_may_read_audit$$, $head$CREATE OR REPLACE FUNCTION errand._may_read_audit(queue text, role oid DEFAULT NULL)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$audit$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$_outcomes$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$dependencies$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$inputs$$, $head$CREATE OR REPLACE FUNCTION errand.inputs(id bigint)
RETURNS TABLE (id bigint, queue text, state text, result jsonb, last_error text)
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$steps$$, $head$CREATE OR REPLACE FUNCTION errand.steps(id bigint)
RETURNS TABLE (step text, value jsonb, at timestamptz)
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$checkpoint$$, $head$CREATE OR REPLACE FUNCTION errand.checkpoint(receipt text, step text, value jsonb DEFAULT 'null')
RETURNS jsonb$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$spawn$$, $head$CREATE OR REPLACE FUNCTION errand.spawn(receipt text, step text, jobs jsonb, queue text DEFAULT NULL)
RETURNS bigint[]$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$suspend$$, $head$CREATE OR REPLACE FUNCTION errand.suspend(
	receipt text, step text, after bigint[] DEFAULT NULL, signals text[] DEFAULT NULL,
	timeout interval DEFAULT NULL, until timestamptz DEFAULT NULL)
RETURNS jsonb$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$signal$$, $head$CREATE OR REPLACE FUNCTION errand.signal(id bigint, name text, value jsonb DEFAULT 'null')
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$signal_by_key$$, $head$CREATE OR REPLACE FUNCTION errand.signal_by_key(
	queue text, unique_key text, name text, value jsonb DEFAULT 'null')
RETURNS bigint$head$);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$_workflow_faults$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_periods$$, $head$CREATE OR REPLACE FUNCTION errand._periods(among text[], since timestamptz, until timestamptz,
	OUT queue text, OUT at timestamptz, OUT period interval, OUT enqueued bigint,
	OUT completed bigint, OUT failed bigint, OUT died bigint, OUT most_ready bigint,
	OUT wait_p50 interval, OUT wait_p99 interval, OUT run_p50 interval, OUT run_p99 interval)
RETURNS SETOF record$head$);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$history$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$set_cron$$, $head$CREATE OR REPLACE FUNCTION errand.set_cron(
	name text, spec text, queue text, payload jsonb DEFAULT '{}',
	timezone text DEFAULT 'UTC', priority bigint DEFAULT 0,
	missed text DEFAULT 'once', overlap boolean DEFAULT true,
	max_attempts integer DEFAULT NULL, timeout interval DEFAULT NULL,
	tenant text DEFAULT NULL)
RETURNS timestamptz$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$drop_cron$$, $head$CREATE OR REPLACE FUNCTION errand.drop_cron(name text)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$pause_cron$$, $head$CREATE OR REPLACE FUNCTION errand.pause_cron(name text)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$resume_cron$$, $head$CREATE OR REPLACE FUNCTION errand.resume_cron(name text)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$run_cron$$, $head$CREATE OR REPLACE FUNCTION errand.run_cron(name text)
RETURNS bigint$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$cron_times$$, $head$CREATE OR REPLACE FUNCTION errand.cron_times(
	spec text, timezone text DEFAULT 'UTC', after timestamptz DEFAULT now(),
	count integer DEFAULT 5)
RETURNS SETOF timestamptz$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_certain_spec$$, $head$CREATE OR REPLACE FUNCTION errand._certain_spec(spec text) RETURNS text
$head$);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$crons$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$set_handler$$, $head$CREATE OR REPLACE FUNCTION errand.set_handler(
	queue text, command text, role name DEFAULT NULL, concurrency integer DEFAULT 1)
RETURNS void$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$drop_handler$$, $head$CREATE OR REPLACE FUNCTION errand.drop_handler(queue text)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$cron_sql$$, $head$CREATE OR REPLACE FUNCTION errand.cron_sql(
	name text, spec text, command text, timezone text DEFAULT 'UTC', role name DEFAULT NULL,
	max_attempts integer DEFAULT 1, timeout interval DEFAULT NULL,
	overlap boolean DEFAULT false, missed text DEFAULT 'once')
RETURNS timestamptz$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_handler_running$$, $head$CREATE OR REPLACE FUNCTION errand._handler_running(queue text)
RETURNS integer$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_handler_refusal$$, $head$CREATE OR REPLACE FUNCTION errand._handler_refusal(queue text)
RETURNS text$head$);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$handlers$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$subscribe$$, $head$CREATE OR REPLACE FUNCTION errand.subscribe(queue text, topic text, filter jsonpath DEFAULT NULL)
RETURNS void$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$unsubscribe$$, $head$CREATE OR REPLACE FUNCTION errand.unsubscribe(queue text, topic text)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$publish$$, $head$CREATE OR REPLACE FUNCTION errand.publish(
	topic text, payload jsonb DEFAULT '{}', priority bigint DEFAULT 0,
	delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS TABLE (queue text, id bigint)$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_publish_part$$, $head$CREATE OR REPLACE FUNCTION errand._publish_part(
	topic text, payload jsonb DEFAULT '{}', priority bigint DEFAULT 0,
	delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS TABLE (queue text, id bigint)$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_subscription_problem$$, $head$CREATE OR REPLACE FUNCTION errand._subscription_problem(queue text, topic text) RETURNS text
$head$);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$subscriptions$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$set_webhook$$, $head$CREATE OR REPLACE FUNCTION errand.set_webhook(
	queue text, url text, tenant text DEFAULT NULL, secret text DEFAULT NULL,
	headers jsonb DEFAULT NULL, concurrency integer DEFAULT 16)
RETURNS text$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$drop_webhook$$, $head$CREATE OR REPLACE FUNCTION errand.drop_webhook(queue text, tenant text DEFAULT NULL)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$rotate_webhook_secret$$, $head$CREATE OR REPLACE FUNCTION errand.rotate_webhook_secret(
	queue text, tenant text DEFAULT NULL, secret text DEFAULT NULL,
	overlap interval DEFAULT '1 day')
RETURNS text$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$resume_webhooks$$, $head$CREATE OR REPLACE FUNCTION errand.resume_webhooks(queue text DEFAULT NULL)
RETURNS bigint$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_webhook_home$$, $head$CREATE OR REPLACE FUNCTION errand._webhook_home() RETURNS bigint
$head$);
INSERT INTO errand_setup.declared VALUES ($$VIEW$$, $$webhooks$$, NULL);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$node$$, $head$CREATE OR REPLACE FUNCTION errand.node() RETURNS integer
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$set_node$$, $head$CREATE OR REPLACE FUNCTION errand.set_node(node integer, force boolean DEFAULT false) RETURNS void
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_wait$$, $head$CREATE OR REPLACE FUNCTION errand._wait(queues text[], timeout interval, OUT queue text)
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_wait_for$$, $head$CREATE OR REPLACE FUNCTION errand._wait_for(id bigint, timeout interval, OUT state text, OUT result jsonb)
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_queues_with_rows$$, $head$CREATE OR REPLACE FUNCTION errand._queues_with_rows(queue text) RETURNS SETOF text
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_part_tables$$, $head$CREATE OR REPLACE FUNCTION errand._part_tables() RETURNS SETOF text
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_resident_queues$$, $head$CREATE OR REPLACE FUNCTION errand._resident_queues() RETURNS SETOF text
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_remember_layout$$, $head$CREATE OR REPLACE FUNCTION errand._remember_layout(version bigint, shards jsonb) RETURNS void
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_greet_router$$, $head$CREATE OR REPLACE FUNCTION errand._greet_router(OUT version bigint, OUT shards jsonb)
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_claim_for_router$$, $head$CREATE OR REPLACE FUNCTION errand._claim_for_router(
	queues text[], later text[], max_jobs integer = 1, lease interval = NULL, wait interval = NULL,
	worker text = NULL)
RETURNS SETOF errand.claimed_job$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_await_producers$$, $head$CREATE OR REPLACE FUNCTION errand._await_producers(timeout interval) RETURNS text
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_move$$, $head$CREATE OR REPLACE FUNCTION errand._move(step text, queues text[], input text) RETURNS text
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_await_writers$$, $head$CREATE OR REPLACE FUNCTION errand._await_writers(queue text)
RETURNS void$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_take_jobs$$, $head$CREATE OR REPLACE FUNCTION errand._take_jobs(queue text, max_jobs integer, every_state boolean)
RETURNS TABLE (line text, id bigint)$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_take_rest$$, $head$CREATE OR REPLACE FUNCTION errand._take_rest(queue text)
RETURNS TABLE (line text, id bigint)$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_reserve_stretches$$, $head$CREATE OR REPLACE FUNCTION errand._reserve_stretches(queue text, count integer)
RETURNS bigint$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_adopt$$, $head$CREATE OR REPLACE FUNCTION errand._adopt(queue text, lines text[], stretches bigint[],
	places bigint[], prevails boolean)
RETURNS void$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_give_way$$, $head$CREATE OR REPLACE FUNCTION errand._give_way(queue text, id bigint, turn bigint)
RETURNS void$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_end_hold$$, $head$CREATE OR REPLACE FUNCTION errand._end_hold(queue text)
RETURNS void$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_handler_has_powers$$, $head$CREATE OR REPLACE FUNCTION errand._handler_has_powers(queue text)
RETURNS boolean$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_handler_arrived$$, $head$CREATE OR REPLACE FUNCTION errand._handler_arrived(queue text, mover oid, had_powers boolean)
RETURNS void$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_find_jobs$$, $head$CREATE OR REPLACE FUNCTION errand._find_jobs(ids bigint[])
RETURNS TABLE (id bigint, moving text, may_finish boolean)
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_id_ranges$$, $head$CREATE OR REPLACE FUNCTION errand._id_ranges()
RETURNS TABLE (node integer, first_id bigint, last_id bigint)$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_queue_of$$, $head$CREATE OR REPLACE FUNCTION errand._queue_of(job bigint) RETURNS text
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_tied_to$$, $head$CREATE OR REPLACE FUNCTION errand._tied_to(queues text[]) RETURNS text[]
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_has_part_of$$, $head$CREATE OR REPLACE FUNCTION errand._has_part_of(queue text) RETURNS boolean
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_has_any_of$$, $head$CREATE OR REPLACE FUNCTION errand._has_any_of(queues text[]) RETURNS boolean
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_turns_of$$, $head$CREATE OR REPLACE FUNCTION errand._turns_of(queues text[], OUT stretches bigint[], OUT oldest timestamptz)
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_places$$, $head$CREATE OR REPLACE FUNCTION errand._places(a errand._arrival) RETURNS bigint[]
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_progress$$, $head$CREATE OR REPLACE FUNCTION errand._progress(a errand._arrival) RETURNS jsonb
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_hold_queues$$, $head$CREATE OR REPLACE FUNCTION errand._hold_queues(queues text[]) RETURNS void
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_agents_of$$, $head$CREATE OR REPLACE FUNCTION errand._agents_of(queues text[]) RETURNS jsonb
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_adopt_agents$$, $head$CREATE OR REPLACE FUNCTION errand._adopt_agents(agents jsonb, prevails boolean, mover oid) RETURNS void
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_try_agents$$, $head$CREATE OR REPLACE FUNCTION errand._try_agents(agents jsonb, mover oid) RETURNS void
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_move_survey$$, $head$CREATE OR REPLACE FUNCTION errand._move_survey(queues text[], input jsonb) RETURNS jsonb
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_lock_departure$$, $head$CREATE OR REPLACE FUNCTION errand._lock_departure(input jsonb) RETURNS errand._departure
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_move_refuse$$, $head$CREATE OR REPLACE FUNCTION errand._move_refuse(queues text[], input jsonb) RETURNS bigint
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_move_recall$$, $head$CREATE OR REPLACE FUNCTION errand._move_recall(queues text[], input jsonb) RETURNS void
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_move_depart$$, $head$CREATE OR REPLACE FUNCTION errand._move_depart(queues text[], input jsonb) RETURNS jsonb
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_adopt_settings$$, $head$CREATE OR REPLACE FUNCTION errand._adopt_settings(plan jsonb, prevails boolean) RETURNS void
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_move_expect$$, $head$CREATE OR REPLACE FUNCTION errand._move_expect(queues text[], input jsonb) RETURNS jsonb
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_move_hand_over$$, $head$CREATE OR REPLACE FUNCTION errand._move_hand_over(queues text[], input jsonb) RETURNS void
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_move_await_writers$$, $head$CREATE OR REPLACE FUNCTION errand._move_await_writers(queues text[], input jsonb) RETURNS bigint
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_start_over$$, $head$CREATE OR REPLACE FUNCTION errand._start_over(reason text) RETURNS void
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_take_edges$$, $head$CREATE OR REPLACE FUNCTION errand._take_edges(ids bigint[]) RETURNS SETOF text
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_pack$$, $head$CREATE OR REPLACE FUNCTION errand._pack(departure uuid, queue text, kind text, max_jobs integer,
	edges_of bigint[], INOUT packed bigint, OUT jobs bigint[])
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_pack_next$$, $head$CREATE OR REPLACE FUNCTION errand._pack_next(queues text[], d errand._departure) RETURNS void
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_move_send$$, $head$CREATE OR REPLACE FUNCTION errand._move_send(queues text[], progress jsonb) RETURNS json
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_move_receive$$, $head$CREATE OR REPLACE FUNCTION errand._move_receive(queues text[], input jsonb) RETURNS jsonb
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_move_count_running$$, $head$CREATE OR REPLACE FUNCTION errand._move_count_running(queues text[], input jsonb) RETURNS bigint
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_move_close$$, $head$CREATE OR REPLACE FUNCTION errand._move_close(queues text[], input jsonb) RETURNS void
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_forget_arrivals$$, $head$CREATE OR REPLACE FUNCTION errand._forget_arrivals(queues text[]) RETURNS void
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_move_leave$$, $head$CREATE OR REPLACE FUNCTION errand._move_leave(queues text[], input jsonb) RETURNS void
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_move_open$$, $head$CREATE OR REPLACE FUNCTION errand._move_open(queues text[], input jsonb) RETURNS void
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_shard_map_written$$, $head$CREATE OR REPLACE FUNCTION errand._shard_map_written() RETURNS boolean
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_remember_map$$, $head$CREATE OR REPLACE FUNCTION errand._remember_map(map jsonb) RETURNS void
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_map_edition$$, $head$CREATE OR REPLACE FUNCTION errand._map_edition() RETURNS bigint
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$forget_layout$$, $head$CREATE OR REPLACE FUNCTION errand.forget_layout() RETURNS void
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_list_access$$, $head$CREATE OR REPLACE FUNCTION errand._list_access() RETURNS SETOF jsonb
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_remove_access$$, $head$CREATE OR REPLACE FUNCTION errand._remove_access(entry jsonb) RETURNS boolean
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_copy_token$$, $head$CREATE OR REPLACE FUNCTION errand._copy_token(name text, hash bytea, expires_at timestamptz)
RETURNS void$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_add_access$$, $head$CREATE OR REPLACE FUNCTION errand._add_access(entries jsonb, removed jsonb) RETURNS void
$head$);
INSERT INTO errand_setup.declared VALUES ($$ROUTINE$$, $$_close_private_views$$, $head$CREATE OR REPLACE FUNCTION errand._close_private_views() RETURNS void
$head$);

-- The installed routine that a declaration replaces in place, or NULL if none.
-- The server is the judge of that: we try it with another body, and roll back.
CREATE FUNCTION errand_setup.replaced_in_place(head text) RETURNS oid
LANGUAGE plpgsql STRICT AS $$
DECLARE
	routine oid;
BEGIN
	EXECUTE head || E'\nLANGUAGE internal AS ''void_in''';
	SELECT oid INTO routine FROM pg_proc
	WHERE pronamespace = 'errand'::regnamespace AND prosrc = 'void_in';
	RAISE transaction_rollback;
EXCEPTION WHEN transaction_rollback OR invalid_function_definition OR wrong_object_type
	OR undefined_object OR undefined_function
THEN
	RETURN routine;
END
$$;

-- Private views and types are made afresh, so they may change in any way.
CREATE UNLOGGED TABLE errand_setup.outgoing AS
SELECT classid, objid, CASE WHEN is_view THEN 'VIEW' ELSE kind END AS kind, name
FROM errand_setup.objects
WHERE is_private AND (is_view
	OR kind = 'TYPE' AND (kind, name) IN (SELECT kind, name FROM errand_setup.declared));

-- What depends directly on an outgoing object or on its type.  A view's rule, or
-- a table's constraint, trigger or default, has the relation for its holder.
CREATE VIEW errand_setup.dependents AS
WITH part (classid, objid, kind, name) AS (
	TABLE errand_setup.outgoing
	UNION
	SELECT own.classid, own.objid, o.kind, o.name
	FROM errand_setup.outgoing o JOIN pg_type t ON o.objid = CASE o.kind
		WHEN 'VIEW' THEN t.typrelid WHEN 'TYPE' THEN t.oid END,
		LATERAL (VALUES (t.tableoid, t.oid), (t.tableoid, t.typarray),
			('pg_class'::regclass, t.typrelid)) own (classid, objid)
)
SELECT d.classid, d.objid, d.objsubid, d.refclassid, part.kind, part.name,
	CASE WHEN relation IS NULL THEN d.classid ELSE 'pg_class'::regclass END AS holder_class,
	coalesce(relation, d.objid) AS holder
FROM part JOIN pg_depend d ON (d.refclassid, d.refobjid, d.deptype) = (part.classid, part.objid, 'n'),
	LATERAL (SELECT CASE d.classid
		WHEN 'pg_rewrite'::regclass THEN (SELECT ev_class FROM pg_rewrite WHERE oid = d.objid)
		WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid FROM pg_trigger WHERE oid = d.objid)
		WHEN 'pg_attrdef'::regclass THEN (SELECT adrelid FROM pg_attrdef WHERE oid = d.objid)
		WHEN 'pg_constraint'::regclass
			THEN (SELECT nullif(conrelid, 0) FROM pg_constraint WHERE oid = d.objid)
		END) held (relation);

WITH staying AS MATERIALIZED (
	SELECT errand_setup.replaced_in_place(head) AS objid FROM errand_setup.declared
	WHERE (kind, name) IN (TABLE errand_setup.old_objects)
	EXCEPT
	SELECT objid FROM errand_setup.dependents
	WHERE classid = 'pg_proc'::regclass AND refclassid = 'pg_type'::regclass
)
INSERT INTO errand_setup.outgoing
SELECT classid, objid, kind, name FROM errand_setup.objects o
WHERE kind = 'ROUTINE' AND NOT EXISTS (SELECT FROM staying s WHERE s.objid = o.objid);

-- The statement that makes a view or a routine again, or NULL for other objects.
-- The settings have constants written exactly.
CREATE FUNCTION errand_setup.definition(classid oid, objid oid) RETURNS text
LANGUAGE sql SET DateStyle = iso SET IntervalStyle = postgres SET extra_float_digits = 3 AS $$
	SELECT pg_get_functiondef(p.oid) FROM pg_proc p
	WHERE (p.tableoid, p.oid) = (classid, objid) AND p.prokind <> 'a'
		AND p.pronamespace NOT IN (SELECT oid FROM pg_namespace WHERE pg_is_other_temp_schema(oid))
	UNION ALL
	SELECT format('CREATE OR REPLACE VIEW %s %s AS %s', v.oid::regclass,
		'WITH (' || nullif(array_to_string(v.reloptions, ', '), '') || ')', pg_get_viewdef(v.oid))
	FROM pg_rewrite r JOIN pg_class v ON v.oid = r.ev_class
	WHERE (r.tableoid, r.oid) = (classid, objid) AND r.rulename = '_RETURN' AND v.relkind = 'v'
		AND NOT pg_is_other_temp_schema(v.relnamespace)
$$;

-- The definitions are read now, while they still show the plain names.
CREATE UNLOGGED TABLE errand_setup.rebuilt AS
SELECT DISTINCT classid, objid, holder_class, holder, kind, name,
	pg_describe_object(classid, objid, objsubid) AS description,
	errand_setup.definition(classid, objid) AS definition,
	(kind, name) IN (SELECT kind, name FROM errand_setup.declared) AS has_successor
FROM errand_setup.dependents
WHERE (holder_class, holder) NOT IN (TABLE errand_setup.members);

DO $$
DECLARE
	obstacles text;
	old record;
BEGIN
	SELECT string_agg(DISTINCT format('%s depends on errand.%I, which %s.',
		regexp_replace(description, '^rule _RETURN on ', ''), name,
		CASE WHEN has_successor THEN 'changes' ELSE 'is removed' END), E'\n')
	INTO obstacles FROM errand_setup.rebuilt WHERE definition IS NULL OR NOT has_successor;
	IF obstacles IS NOT NULL THEN
		RAISE dependent_objects_still_exist USING
			MESSAGE = 'cannot update errand because other objects depend on what it replaces',
			DETAIL = obstacles,
			HINT = 'Drop those objects, update errand, and create them again, all in one transaction. '
				'An object that calls errand through a function of your own is never in the way.';
	END IF;

	FOR old IN
		SELECT o.kind, identity FROM errand_setup.outgoing o JOIN errand_setup.objects USING (classid, objid)
		ORDER BY o.kind <> 'ROUTINE'	-- a routine's identity names its arguments' types
	LOOP
		EXECUTE format('ALTER %s %s SET SCHEMA errand_setup', old.kind, old.identity);
	END LOOP;
END
$$;

-- The functions that the tables' constraints and triggers call.

-- Every dumped table checks this.  errand's own writes skip it, so it runs
-- only for a restore, a subscription or a write by hand.  A turn is passed
-- negated, to tell it from an id, which may be another node's.
CREATE OR REPLACE FUNCTION errand._written(id bigint) RETURNS boolean
	LANGUAGE c AS 'MODULE_PATHNAME', 'errand_written';

-- After jobs are removed by hand, the depths are counted again.
CREATE OR REPLACE FUNCTION errand._jobs_removed() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_jobs_removed';

-- Confines the sequence to a node's range.  A dump carries neither a member
-- sequence's limit nor, with --disable-triggers, a trigger's effect, so _node
-- calls this from a constraint.
CREATE OR REPLACE FUNCTION errand._confine_ids(node integer) RETURNS boolean
LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
	first_id bigint := node::bigint << 45;
	last_id bigint := first_id + (1::bigint << 45) - 1;
BEGIN
	IF node NOT BETWEEN 0 AND 255 THEN
		RAISE invalid_parameter_value USING MESSAGE =
			format('node must be 0 to 255, not %s', node);
	END IF;
	IF (SELECT last_value FROM errand._id) > last_id THEN
		RAISE invalid_parameter_value USING MESSAGE =
			format('node must be at least %s, not %s',
				(SELECT last_value >> 45 FROM errand._id), node),
			DETAIL = 'Ids only rise, and this database has used higher ones.';
	END IF;

	-- This also waits for open enqueues, and keeps new ones out until commit.
	EXECUTE format('ALTER SEQUENCE errand._id MAXVALUE %s', last_id);
	IF (SELECT last_value FROM errand._id) < first_id THEN
		EXECUTE format('ALTER SEQUENCE errand._id RESTART %s', first_id);
	END IF;
	RETURN true;
END
$$;

-- Roles in errand's tables.  Every column that names one has the type errand._role,
-- and that is all that keeps a dropped role's rows from applying to another.
--
-- It is a regrole that travels only by name.  A dropped role has nothing left but
-- its number, which in another cluster may be anyone's.  So a number is read as 0,
-- which is no role.
CREATE TYPE errand._role;

CREATE FUNCTION errand._role_in(cstring) RETURNS errand._role
	LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'errand_role_in';
CREATE FUNCTION errand._role_out(errand._role) RETURNS cstring
	LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'regroleout';
CREATE FUNCTION errand._role_receive(internal) RETURNS errand._role
	LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'errand_role_receive';
CREATE FUNCTION errand._role_send(errand._role) RETURNS bytea
	LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'errand_role_send';

CREATE TYPE errand._role (
	INPUT = errand._role_in, OUTPUT = errand._role_out,
	RECEIVE = errand._role_receive, SEND = errand._role_send,
	LIKE = regrole, CATEGORY = 'N');

CREATE CAST (errand._role AS oid) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (errand._role AS regrole) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (oid AS errand._role) WITHOUT FUNCTION AS ASSIGNMENT;
CREATE CAST (regrole AS errand._role) WITHOUT FUNCTION AS ASSIGNMENT;

-- In this cluster too, a new role may one day get the number.  So after DROP ROLE the
-- scheduler deletes that role's grants, and sets it to 0 in the other rows, whose
-- views then say that it was dropped.  Returns false if a row was locked.
CREATE OR REPLACE FUNCTION errand._forget_dropped_roles() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
	place record;
	dropped text;
	any_left boolean;
	done boolean := true;
BEGIN
	FOR place IN
		SELECT c.oid::regclass AS relation, a.attname
		FROM pg_depend d
		JOIN pg_class c ON c.oid = d.objid
		JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.objid, d.objsubid)
		WHERE (d.classid, d.refclassid, d.refobjid)
				= ('pg_class'::regclass, 'pg_type'::regclass, 'errand._role'::regtype)
			AND c.relnamespace = 'errand'::regnamespace AND c.relkind = 'r'
	LOOP
		dropped := format('SELECT ctid FROM %1$s t WHERE t.%2$I <> 0::oid'
			' AND NOT EXISTS (SELECT FROM pg_roles r WHERE r.oid = t.%2$I)',
			place.relation, place.attname);
		EXECUTE format('SELECT EXISTS (%s)', dropped) INTO any_left;
		CONTINUE WHEN NOT any_left;

		EXECUTE format(
			CASE place.relation WHEN 'errand._grant'::regclass
				THEN 'DELETE FROM %1$s' ELSE 'UPDATE %1$s SET %2$I = 0::oid' END
			|| ' WHERE ctid = ANY (ARRAY(%3$s FOR UPDATE SKIP LOCKED))',
			place.relation, place.attname, dropped);
		EXECUTE format('SELECT EXISTS (%s)', dropped) INTO any_left;
		done := done AND NOT any_left;
	END LOOP;
	RETURN done;
END
$$;

-- A column's type cannot change while a view reads it.  Later parts restore the views.
CREATE OR REPLACE VIEW errand.grants AS
	SELECT NULL::name AS role, access, queue FROM errand._grant;
CREATE OR REPLACE VIEW errand.tokens AS
	SELECT name, NULL::name AS role, created_at FROM errand._token;
CREATE OR REPLACE VIEW errand.sqs_keys AS
	SELECT name, NULL::name AS role, access_key_id, created_at FROM errand._sqs_key;
CREATE OR REPLACE VIEW errand.handlers AS
	SELECT queue, command, NULL::name AS role, concurrency, 0 AS running,
		last_error COLLATE "C" AS last_error
	FROM errand._handler;

ALTER TABLE errand._grant ALTER role TYPE errand._role;
ALTER TABLE errand._token ALTER role TYPE errand._role;
ALTER TABLE errand._sqs_key ALTER role TYPE errand._role;
ALTER TABLE errand._handler ALTER role TYPE errand._role;

-- Any role with the TRIGGER privilege could once add the triggers that
-- src/store/as_owner.c now leaves to superusers.  No catalog says who added one.
DO $$
DECLARE
	suspect record;
BEGIN
	FOR suspect IN
		SELECT t.tgname, c.oid::regclass AS relation
		FROM pg_trigger t JOIN pg_class c ON c.oid = t.tgrelid JOIN pg_proc p ON p.oid = t.tgfoid
		WHERE (c.tableoid, c.oid) IN (TABLE errand_setup.members) AND t.tgenabled = 'O'
			AND (p.tableoid, p.oid) NOT IN (TABLE errand_setup.members) AND NOT t.tgisinternal
			AND (t.tgqual IS NOT NULL OR c.relname IN ('_node', '_router_layout')
				OR c.relname = '_handler' AND t.tgtype & 2 <> 0)	-- BEFORE
			AND EXISTS (
				SELECT FROM pg_roles r WHERE NOT r.rolsuper
					AND (r.oid = p.proowner OR has_table_privilege(r.oid, c.oid, 'TRIGGER')))
	LOOP
		EXECUTE format('ALTER TABLE %s DISABLE TRIGGER %I', suspect.relation, suspect.tgname);
		RAISE WARNING 'disabled trigger "%" on %', suspect.tgname, suspect.relation USING
			DETAIL = 'It could use a superuser''s rights, and a role that is none may have added it.',
			HINT = 'If you trust it, run ALTER TABLE ... ENABLE TRIGGER.';
	END LOOP;
END
$$;

-- What holds for a job in any of the three tables.  Its turn can fall below 0 if it is
-- released very often: see MAX_RETURNS in src/queue/claim.c.
DO $$
DECLARE
	jobs name;
BEGIN
	FOREACH jobs IN ARRAY '{_active, _waiting, _finished}'::name[] LOOP
		EXECUTE format($sql$
			ALTER TABLE errand.%I DROP CONSTRAINT IF EXISTS sound, ADD CONSTRAINT sound CHECK (
				id BETWEEN 1 AND 9007199254740991
				AND turn BETWEEN -9007199254740991 AND 9007199254740991
				AND octet_length(queue) BETWEEN 1 AND 128 AND isfinite(run_at)
				AND isfinite(lease_until) AND isfinite(started_at)
				AND isfinite(finished_at) AND isfinite(first_due_at)
				AND attempt >= 0 AND earlier_attempts >= 0 AND lease >= 0
				AND jsonb_typeof(errors) = 'array') NOT VALID
		$sql$, jobs);
	END LOOP;
END
$$;

ALTER TABLE errand._active ADD COLUMN lapses integer, ADD COLUMN parent bigint,
	ADD COLUMN interrupted_step text COLLATE "C", ADD COLUMN interrupted_until timestamptz,
	ADD COLUMN changed_by jsonb;
ALTER TABLE errand._waiting ADD COLUMN lapses integer, ADD COLUMN parent bigint,
	ADD COLUMN interrupted_step text COLLATE "C", ADD COLUMN interrupted_until timestamptz,
	ADD COLUMN changed_by jsonb;
ALTER TABLE errand._finished ADD COLUMN lapses integer, ADD COLUMN parent bigint,
	ADD COLUMN interrupted_step text COLLATE "C", ADD COLUMN interrupted_until timestamptz,
	ADD COLUMN changed_by jsonb;

	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS paused boolean;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS lease interval;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS max_attempts integer;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS backoff interval;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS max_backoff interval;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS keep_completed interval;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS keep_dead interval;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS max_running integer;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS rate_limit integer;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS rate_period interval;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS group_concurrency integer;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS group_batch boolean;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS dead_letter_queue text COLLATE "C";
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS max_age interval;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS expire_in_place boolean;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS timeout interval;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS tenant_max_running integer;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS tenant_rate_limit integer;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS moving boolean;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS paused_until timestamptz;
	ALTER TABLE errand._queue ADD COLUMN IF NOT EXISTS rates_since timestamptz;

-- A publisher with 0.1.0 names a row of _key by its queue and key alone, and a
-- subscriber whose identity has more columns can never apply that.  One that lacks
-- _edge was last refreshed with 0.1.0, so such changes may be still to come.  It
-- gets an identity that suits every version, until src/store/subscriber.c drops it.
DO $$
BEGIN
	IF 'errand._key'::regclass IN (SELECT srrelid FROM pg_subscription_rel)
		AND 'errand._edge'::regclass NOT IN (SELECT srrelid FROM pg_subscription_rel)
	THEN
		CREATE UNIQUE INDEX _key_as_published ON errand._key (queue, unique_key);
		ALTER TABLE errand._key REPLICA IDENTITY USING INDEX _key_as_published;
	END IF;
END
$$;

ALTER TABLE errand._cron ADD COLUMN skipped bigint, ADD COLUMN skipped_because text,
	ADD COLUMN former_runs bigint[];

-- For searches of errand.jobs.  A job that has none of these columns has no entry.
CREATE INDEX _active_crons ON errand._active (cron, id) WHERE cron IS NOT NULL;
CREATE INDEX _waiting_crons ON errand._waiting (cron, id) WHERE cron IS NOT NULL;
CREATE INDEX _finished_crons ON errand._finished (cron, id) WHERE cron IS NOT NULL;

CREATE INDEX _active_children ON errand._active (parent) WHERE parent IS NOT NULL;
CREATE INDEX _waiting_children ON errand._waiting (parent) WHERE parent IS NOT NULL;
CREATE INDEX _finished_children ON errand._finished (parent) WHERE parent IS NOT NULL;

-- A subscriber passes over two kinds of grant, since a duplicate key would stop its
-- replication for good.  Those of dropped roles all arrive with the role 0.  And it
-- keeps what it had for a role that the publisher dropped, so it may have the grant
-- already if the publisher makes that role again.
CREATE OR REPLACE FUNCTION errand._grant_arriving() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
	IF NEW.role = 0::oid OR EXISTS (
		SELECT FROM errand._grant g
		WHERE (g.is_prefix, g.queue, g.role, g.access)
			= (NEW.is_prefix, NEW.queue, NEW.role, NEW.access))
	THEN
		RETURN NULL;
	END IF;
	RETURN NEW;
END
$$;

CREATE TRIGGER arriving BEFORE INSERT ON errand._grant
	FOR EACH ROW EXECUTE FUNCTION errand._grant_arriving();
ALTER TABLE errand._grant ENABLE REPLICA TRIGGER arriving;

ALTER TABLE errand._token ADD COLUMN expires_at timestamptz, ADD COLUMN last_used_at timestamptz;

DO $$
DECLARE
	queues text := (SELECT string_agg(format('"%s"', queue), ', ' ORDER BY queue)
		FROM errand._sqs_queue WHERE attributes ->> 'Policy' ~* '"deny"');
BEGIN
	IF queues IS NOT NULL THEN
		RAISE WARNING 'a Deny in the SQS Policy of these queues is now enforced: %', queues
			USING HINT = 'The database''s owner can always change a Policy, with SetQueueAttributes.';
	END IF;
END
$$;

CREATE INDEX _sqs_move_queue ON errand._sqs_move (queue);
ALTER TABLE errand._sqs_move ADD COLUMN starter errand._role;

-- Pauses that end.  The scheduler gives its time to a ticket that a rate has parked.
ALTER TABLE errand._turn ADD COLUMN parked_until timestamptz;
CREATE INDEX _turn_due ON errand._turn (queue, parked_until, turn) WHERE parked_until IS NOT NULL;

ALTER TABLE errand._tenant
	ADD COLUMN paused_until timestamptz,
	ADD COLUMN tiebreak bigint,
	ADD CONSTRAINT pause CHECK (paused_until IS NULL OR isfinite(paused_until) AND tiebreak IS NOT NULL);
CREATE INDEX _tenant_rates ON errand._tenant (queue, rate_limit) WHERE rate_limit IS NOT NULL;
CREATE INDEX _tenant_pauses ON errand._tenant (queue, paused_until, tiebreak)
	WHERE paused_until IS NOT NULL;

-- The recent claims of each queue and tenant that has a rate limit.  The newest row of
CREATE TABLE errand._rate (
	queue text COLLATE "C",
	tenant text COLLATE "C",		-- '' for the queue's own limit
	id bigint,						-- only so that no insert waits for another
	covers bigint NOT NULL,			-- the claims up to this number...
	until timestamptz NOT NULL,		-- ...that are made by this time
	claims bigint[] NOT NULL,		-- so many, oldest first...
	made_by timestamptz[] NOT NULL,	-- ...were made by each of these times
	PRIMARY KEY (queue, tenant, id),
	CONSTRAINT sound CHECK (
		octet_length(queue) BETWEEN 1 AND 128 AND octet_length(tenant) <= 512
		AND covers BETWEEN 0 AND 9007199254740991 AND isfinite(until)
		AND cardinality(claims) = cardinality(made_by)
		AND (0 <= ALL (claims) AND 9007199254740991 >= ALL (claims)
			AND until >= ALL (made_by)) IS TRUE),
	CONSTRAINT written CHECK (errand._written(id))
) USING heap WITH (
	vacuum_truncate = off,
	vacuum_index_cleanup = on,
	autovacuum_vacuum_scale_factor = 0.05
);

CREATE INDEX _rate_expiry ON errand._rate (queue, until);

SELECT pg_catalog.pg_extension_config_dump('errand._rate', '');

-- A subscription keeps its filter as text, because the server prints some JSON paths
-- wrongly, and a dump or replication would carry that.  These two compute the columns
-- that publish reads.  Neither raises for a bad filter, so no filter can fail a restore.
CREATE OR REPLACE FUNCTION errand._filter_path(filter text) RETURNS jsonpath
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'errand_filter_path';

CREATE OR REPLACE FUNCTION errand._filter_flaw(filter text) RETURNS text
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'errand_filter_flaw';


-- Each handler's latest error.  Under an old snapshot its versions pile up, so it
-- is apart from _handler, and its rank falls with time: the live row comes first.
CREATE TABLE errand._handler_error (
	queue text COLLATE "C",
	rank bigint,
	error text NOT NULL,
	PRIMARY KEY (queue, rank),
	CHECK (errand._written(NULL))
) USING heap WITH (vacuum_truncate = off);

SELECT pg_catalog.pg_extension_config_dump('errand._handler_error', '');

ALTER TABLE errand._handler
	ADD COLUMN needs_login boolean,
	ADD COLUMN needs_access_of errand._role,
	ADD COLUMN doubted_writer text;

-- A tenant's hashes are of its name's bytes, so they change with the database's
-- encoding.  Groups' and crons' are generated columns, which no dump carries.  These
-- are not, so they are made again here.

-- As a restore writes each row.
CREATE OR REPLACE FUNCTION errand._tenant_arriving() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
	IF TG_TABLE_NAME = '_turn' THEN
		NEW.line := hashtextextended(NEW.tenant, NEW.priority);
	ELSIF NEW.tenant_line IS NOT NULL THEN
		NEW.tenant_line := hashtextextended(NEW.tenant, NEW.priority);
	END IF;
	IF NEW.tenant_hash IS NOT NULL THEN
		NEW.tenant_hash := hashtextextended(NEW.tenant, 0);
	END IF;
	RETURN NEW;
END
$$;

CREATE TRIGGER arriving BEFORE INSERT ON errand._active
	FOR EACH ROW WHEN (NEW.tenant IS NOT NULL) EXECUTE FUNCTION errand._tenant_arriving();
CREATE TRIGGER arriving BEFORE INSERT ON errand._turn
	FOR EACH ROW EXECUTE FUNCTION errand._tenant_arriving();

-- For rows that fired no trigger, the scheduler calls this when it sweeps.  Those of a
-- subscriber must wait until it takes over, since the publisher names a row of _turn
-- by its hash.  Returns false if a row was locked.
--
-- A ready job has its ticket's hash.  So to find that all is well it reads only the
-- tickets and the running jobs, and the tickets are mended last.
CREATE OR REPLACE FUNCTION errand._rehash_tenants() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
	stale tid[];
	mended bigint;
BEGIN
	IF NOT EXISTS (SELECT FROM errand._turn WHERE line <> hashtextextended(tenant, priority))
		AND NOT EXISTS (SELECT FROM errand._active WHERE tenant_hash <> hashtextextended(tenant, 0))
	THEN
		RETURN true;
	END IF;

	stale := ARRAY(
		SELECT ctid FROM errand._active
		WHERE state = 't' AND tenant_line <> hashtextextended(tenant, priority)
			OR tenant_hash <> hashtextextended(tenant, 0));
	UPDATE errand._active SET
		tenant_line = CASE state WHEN 't' THEN hashtextextended(tenant, priority) END,
		tenant_hash = CASE state WHEN 'n' THEN hashtextextended(tenant, 0) END
	WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM errand._active WHERE ctid = ANY (stale) FOR UPDATE SKIP LOCKED));
	GET DIAGNOSTICS mended = ROW_COUNT;
	IF mended < cardinality(stale) THEN
		RETURN false;
	END IF;

	stale := ARRAY(SELECT ctid FROM errand._turn WHERE line <> hashtextextended(tenant, priority));
	UPDATE errand._turn
	SET line = hashtextextended(tenant, priority), tenant_hash = hashtextextended(tenant, 0)
	WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM errand._turn WHERE ctid = ANY (stale) FOR UPDATE SKIP LOCKED));
	GET DIAGNOSTICS mended = ROW_COUNT;
	RETURN mended = cardinality(stale);
END
$$;

-- The view lets go of the column, so that its type can change.
CREATE OR REPLACE VIEW errand.subscriptions WITH (security_barrier) AS
SELECT queue, topic, NULL::jsonpath AS filter FROM errand._subscription;

CREATE FUNCTION errand._filter_text(filter jsonpath) RETURNS text
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'errand_filter_text';
ALTER TABLE errand._subscription ALTER filter TYPE text USING errand._filter_text(filter);
DROP FUNCTION errand._filter_text;

ALTER TABLE errand._subscription
	ADD role errand._role,
	ADD path jsonpath GENERATED ALWAYS AS (errand._filter_path(filter)) STORED,
	ADD flaw text GENERATED ALWAYS AS (errand._filter_flaw(filter)) STORED;

-- A rewrite is not replicated, and a logical subscriber has only the server's text.
UPDATE errand._subscription SET filter = filter WHERE filter IS NOT NULL;

DO $$
DECLARE
	flawed record;
BEGIN
	FOR flawed IN SELECT * FROM errand._subscription WHERE flaw IS NOT NULL LOOP
		RAISE WARNING 'the subscription of queue "%" to topic "%" now gets every copy: %',
			flawed.queue, flawed.topic, flawed.flaw
			USING HINT = 'Subscribe again with another filter.';
	END LOOP;
END
$$;

ALTER TABLE errand._key ADD topic text COLLATE "C";

-- What keeps a row of _handler from giving anyone a right: see src/handlers/trust.c.

CREATE OR REPLACE FUNCTION errand._may_set_handler(queue text, role oid) RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'errand_may_set_handler';

-- The row is marked and not refused, or one such handler would fail the restore of all.
CREATE OR REPLACE FUNCTION errand._handler_arriving() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
	IF NOT errand._may_set_handler(NEW.queue, NEW.role) THEN
		NEW.doubted_writer := current_user;
	END IF;
	RETURN NEW;
END
$$;

CREATE TRIGGER arriving BEFORE INSERT OR UPDATE ON errand._handler
	FOR EACH ROW EXECUTE FUNCTION errand._handler_arriving();
ALTER TABLE errand._handler ENABLE ALWAYS TRIGGER arriving;

-- A trigger can be disabled or replaced, and a constraint cannot.
ALTER TABLE errand._handler ADD CONSTRAINT _handler_writer_check
	CHECK (doubted_writer IS NOT NULL OR errand._may_set_handler(queue, role));

-- pg_upgrade and physical standbys keep a materialized view's row.  No dump or
-- publication has it, and no role can write it.
CREATE OR REPLACE FUNCTION errand._cluster_secret() RETURNS bytea
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_cluster_secret';

CREATE MATERIALIZED VIEW errand._signing_key USING heap AS SELECT errand._cluster_secret() AS key;

ALTER TABLE errand._followup
	ADD COLUMN for_queue text COLLATE "C",
	ADD COLUMN unique_key text COLLATE "C",
	DROP CONSTRAINT sound,
	ADD CONSTRAINT sound CHECK (
		kind IN ('t', 'm', 'k', 'f', 'r', 'u', 'g', 'p', 'c', 'x')
		AND octet_length(queue) BETWEEN 1 AND 128
		AND octet_length(for_queue) BETWEEN 1 AND 128 AND turn BETWEEN 0 AND 9007199254740991);

-- The rows of keys that their jobs gave up, and that the scheduler then failed to find.
DELETE FROM errand._key k
WHERE k.held_until IS NULL AND NOT EXISTS (
	SELECT FROM (
		SELECT id, queue, started_at, unique_until_finished FROM errand._active
		UNION ALL
		SELECT id, queue, started_at, unique_until_finished FROM errand._waiting) j
	WHERE j.id = k.id AND j.queue = k.queue AND (j.started_at IS NULL OR j.unique_until_finished));

-- For taking a move back.  52-moves.sql explains these.
ALTER TABLE errand._departure ADD subscriptions jsonb;	-- those that it has handed over
ALTER TABLE errand._arrival
	ADD returned_to text COLLATE "C",	-- its source, once the rest has been refused
	ADD origins jsonb;					-- for stretches that come back, the ones that they had here

-- The subscriptions that have left with their queues.  A publish on this shard alone
-- would no longer reach them, so it is refused.  src/store/tables.h must agree.
CREATE TABLE errand._moved_subscription (
	topic text COLLATE "C",
	queue text COLLATE "C",
	PRIMARY KEY (topic, queue),
	CONSTRAINT written CHECK (errand._written(NULL))
) USING heap WITH (vacuum_truncate = off);

SELECT pg_catalog.pg_extension_config_dump('errand._moved_subscription', '');

-- Adding jobs, and changing those that have not run.  Here and in the parts that
-- follow, a function checks the caller's access itself, so all may execute it.

-- router: errand._shard_to_enqueue(queue, unique_key, after)
CREATE OR REPLACE FUNCTION errand.enqueue(
	queue text, payload jsonb DEFAULT '{}', priority bigint DEFAULT 0,
	delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_enqueue';
COMMENT ON FUNCTION errand.enqueue IS
	'Adds a job to a queue and returns its id. It is due at once, after delay, or at run_at. '
	'A lower priority goes first. If unique_key is held, on_conflict decides: keep, skip, '
	'replace, update or error. unique_until says how long the job holds its key: until claimed '
	'or finished. Jobs with one group_key start in order. Tenants take turns. timeout bounds one '
	'attempt. The job is blocked until the jobs in after have ended; if one fails it dies, unless '
	'on_failure is run. Needs produce access.';

-- router: errand._shard_to_enqueue(queue, unique_key, after)
CREATE OR REPLACE FUNCTION errand.schedule(
	queue text, payload jsonb, run_at timestamptz, priority bigint DEFAULT 0,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_schedule';
COMMENT ON FUNCTION errand.schedule IS
	'Adds a job that is due at run_at, and returns its id. The other arguments are those of '
	'enqueue. Needs produce access.';

CREATE OR REPLACE FUNCTION errand.enqueue_many(queue text, jobs jsonb)
RETURNS SETOF bigint LANGUAGE c ROWS 100 AS 'MODULE_PATHNAME', 'errand_enqueue_many';

-- router: same
COMMENT ON FUNCTION errand.enqueue_many IS
	'Adds a job for each object of a JSON array, and returns the ids in order. An object''s '
	'keys are the argument names of enqueue. It may also have a name, for the after of later '
	'objects, and a queue of its own. A payload of null is the JSON null. Needs produce access.';

-- router: errand._shard_of_id(id)
CREATE OR REPLACE FUNCTION errand.reschedule(
	id bigint, run_at timestamptz DEFAULT NULL, priority bigint DEFAULT NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_reschedule';
COMMENT ON FUNCTION errand.reschedule IS
	'Changes a job''s time or priority; NULL leaves one as it is. For a suspended job, run_at '
	'moves its timeout. Returns false if it has none to move, or if the job is running, final or '
	'absent. Needs produce access.';

-- http: DELETE /v1/jobs/{id} job
-- http: POST /v1/jobs/cancel each produce
-- router: errand._shard_of_id(id)
CREATE OR REPLACE FUNCTION errand.cancel(id bigint)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_cancel';
COMMENT ON FUNCTION errand.cancel IS
	'Cancels a job and its unfinished children; if it is running, its receipt ends. Returns '
	'false if the job is final or absent. Needs produce access.';

-- http: DELETE /v1/queues/{queue}/keys/{unique_key} result cancelled
-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.cancel_by_key(queue text, unique_key text)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_cancel_by_key';
COMMENT ON FUNCTION errand.cancel_by_key IS
	'Cancels the unfinished jobs that have this unique key, and returns how many. Needs '
	'produce access.';

-- Claiming jobs, and reporting on them with their receipts.

-- router: same
COMMENT ON TYPE errand.claimed_job IS 'A job as claim and claim_any hand it out.';
COMMENT ON COLUMN errand.claimed_job.id IS 'The job''s id.';
COMMENT ON COLUMN errand.claimed_job.receipt IS
	'What to pass to complete, fail, release and extend.';
COMMENT ON COLUMN errand.claimed_job.queue IS 'The queue that it was claimed from.';
COMMENT ON COLUMN errand.claimed_job.payload IS 'What the producer gave it to work on.';
COMMENT ON COLUMN errand.claimed_job.attempt IS 'The number of this attempt, from 1.';
COMMENT ON COLUMN errand.claimed_job.max_attempts IS
	'How many attempts it may have; 0 is unlimited.';
COMMENT ON COLUMN errand.claimed_job.priority IS 'Lower goes first.';
COMMENT ON COLUMN errand.claimed_job.run_at IS 'When it fell due.';
COMMENT ON COLUMN errand.claimed_job.enqueued_at IS 'When it was added.';
COMMENT ON COLUMN errand.claimed_job.lease_until IS
	'When another consumer may take it, unless the lease is extended.';
COMMENT ON COLUMN errand.claimed_job.group_key IS 'Its group, or NULL.';
COMMENT ON COLUMN errand.claimed_job.metadata IS
	'The object that the producer attached, such as trace context, or NULL.';
COMMENT ON COLUMN errand.claimed_job.progress IS 'What extend last stored for it.';

CREATE OR REPLACE FUNCTION errand.claim(
	queue text, max_jobs integer DEFAULT 1, lease interval DEFAULT NULL,
	wait interval DEFAULT '0', worker text DEFAULT NULL)
RETURNS SETOF errand.claimed_job LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'errand_claim';

-- router: same
COMMENT ON FUNCTION errand.claim IS
	'Leases up to max_jobs ready jobs of a queue, and returns each with a receipt. If none is '
	'ready, it sleeps for up to wait. max_jobs may be 1 to 10,000, but it takes no more once it '
	'has 64 MB. lease defaults to the queue''s setting, and worker to application_name. Needs '
	'consume access.';

CREATE OR REPLACE FUNCTION errand.claim_any(
	queues text[], max_jobs integer DEFAULT 1, lease interval DEFAULT NULL,
	wait interval DEFAULT '0', worker text DEFAULT NULL)
RETURNS SETOF errand.claimed_job LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'errand_claim_any';

-- router: same
COMMENT ON FUNCTION errand.claim_any IS
	'As claim, from up to 1,000 queues. An earlier queue is served first.';

CREATE OR REPLACE PROCEDURE errand.wait(queues text[], timeout interval, INOUT queue text DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_wait';

-- router: same
COMMENT ON PROCEDURE errand.wait IS
	'Sleeps until one of the queues may have work and returns its name, or NULL at the '
	'timeout. It claims nothing. Needs consume access.';

CREATE OR REPLACE PROCEDURE errand.wait_for(
	id bigint, timeout interval, INOUT state text DEFAULT NULL, INOUT result jsonb DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_wait_for';

-- router: same
COMMENT ON PROCEDURE errand.wait_for IS
	'Sleeps until a job is final, and returns its state and result. At the timeout it returns'
	' the job''s present state, and for an absent job NULL. Needs read access.';

-- http: POST /v1/receipts/{receipt}/complete REPAIR job
-- router: errand._shard_of_id(errand._id_in(receipt))
CREATE OR REPLACE FUNCTION errand.complete(
	receipt text, result jsonb DEFAULT NULL, lost_ok boolean DEFAULT false)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_complete';
COMMENT ON FUNCTION errand.complete IS
	'Finishes a claimed job, and stores its result. If the receipt has ended it raises EQ001,'
	' or with lost_ok returns false.';

CREATE OR REPLACE FUNCTION errand.complete_many(receipts text[], lost_ok boolean DEFAULT false)
RETURNS SETOF bigint LANGUAGE c ROWS 100 AS 'MODULE_PATHNAME', 'errand_complete_many';

-- router: same
COMMENT ON FUNCTION errand.complete_many IS
	'Completes several claimed jobs, and returns their ids. If a receipt has ended it raises '
	'EQ001, or with lost_ok leaves that job out.';

-- http: POST /v1/receipts/{receipt}/fail REPAIR job
-- router: errand._shard_of_id(errand._id_in(receipt))
CREATE OR REPLACE FUNCTION errand.fail(
	receipt text, error text DEFAULT NULL, retry_in interval DEFAULT NULL,
	permanent boolean DEFAULT false, lost_ok boolean DEFAULT false)
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'errand_fail';
COMMENT ON FUNCTION errand.fail IS
	'Records a failed attempt, and returns the job''s new state. The job is tried again after'
	' retry_in or its queue''s back-off, unless the failure is permanent or no attempt is '
	'left. Its state is ready if it moved to a dead-letter queue. If the receipt has ended it '
	'raises EQ001, or with lost_ok returns NULL.';

-- http: POST /v1/receipts/{receipt}/release job
-- router: errand._shard_of_id(errand._id_in(receipt))
CREATE OR REPLACE FUNCTION errand.release(
	receipt text, delay interval DEFAULT NULL, lost_ok boolean DEFAULT false)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_release';
COMMENT ON FUNCTION errand.release IS
	'Gives a claimed job back without using up an attempt. It is due again at once, or after '
	'delay. If the receipt has ended it raises EQ001, or with lost_ok returns false.';

-- http: POST /v1/receipts/{receipt}/extend REPAIR job
-- router: errand._shard_of_id(errand._id_in(receipt))
CREATE OR REPLACE FUNCTION errand.extend(
	receipt text, lease interval DEFAULT NULL, progress jsonb DEFAULT NULL,
	lost_ok boolean DEFAULT false)
RETURNS timestamptz LANGUAGE c AS 'MODULE_PATHNAME', 'errand_extend';
COMMENT ON FUNCTION errand.extend IS
	'Renews a claimed job''s lease from now, stores its progress, and returns the lease''s '
	'new end. lease defaults to the length that the job was claimed with. If the receipt has '
	'ended it raises EQ001, or with lost_ok returns NULL.';

-- Configuring queues, and acting on their jobs as an operator.

-- http: PATCH /v1/queues/{queue} changed queues
-- router: errand._shard_to_configure(queue, dead_letter_queue)
CREATE OR REPLACE FUNCTION errand.configure_queue(
	queue text,
	lease interval DEFAULT NULL,
	max_attempts integer DEFAULT NULL,
	backoff interval DEFAULT NULL,
	max_backoff interval DEFAULT NULL,
	keep_completed interval DEFAULT NULL,
	keep_dead interval DEFAULT NULL,
	max_running integer DEFAULT NULL,
	rate_limit integer DEFAULT NULL,
	rate_period interval DEFAULT NULL,
	group_concurrency integer DEFAULT NULL,
	group_batch boolean DEFAULT NULL,
	dead_letter_queue text DEFAULT NULL,
	max_age interval DEFAULT NULL,
	reset text[] DEFAULT NULL
	, timeout interval DEFAULT NULL
	, tenant_max_running integer DEFAULT NULL
	, tenant_rate_limit integer DEFAULT NULL
)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_configure_queue';
COMMENT ON FUNCTION errand.configure_queue IS
	'Changes a queue''s settings, which the columns of errand.queues explain. NULL leaves one'
	' as it is, and those named in reset return to their defaults; * there is all the'
	' others, but not a pause. Needs admin access.';

-- http: POST /v1/queues/{queue}/pause pause
-- router: errand._shard_to_write(queue)
CREATE OR REPLACE FUNCTION errand.pause_queue(queue text, until timestamptz DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_pause_queue';
COMMENT ON FUNCTION errand.pause_queue IS
	'Stops a queue from handing out jobs, until it is resumed or until the given time. It still'
	' accepts them. It never shortens a pause. Needs admin access.';

-- http: POST /v1/queues/{queue}/resume constant {"paused": false}
-- router: errand._shard_to_write(queue)
CREATE OR REPLACE FUNCTION errand.resume_queue(queue text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_resume_queue';
COMMENT ON FUNCTION errand.resume_queue IS
	'Lets a paused queue hand out jobs again. Needs admin access.';

-- http: POST /v1/jobs/{id}/retry job
-- http: POST /v1/jobs/retry each admin
-- router: errand._shard_of_id(id)
CREATE OR REPLACE FUNCTION errand.retry(id bigint)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_retry';
COMMENT ON FUNCTION errand.retry IS
	'Gives a dead, cancelled or running job fresh attempts, at the back of its queue. Returns'
	' whether it did. Needs admin access.';

-- http: POST /v1/queues/{queue}/retry-dead sweep retried
-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.retry_dead(queue text)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_retry_dead';
COMMENT ON FUNCTION errand.retry_dead IS
	'Retries every dead job of a queue, and returns how many. Needs admin access.';

-- http: POST /v1/queues/{queue}/purge result purged
-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.purge_queue(queue text, states text[] DEFAULT '{ready}')
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_purge_queue';
COMMENT ON FUNCTION errand.purge_queue IS
	'Removes a queue''s jobs that are in the given states, and returns how many. Needs admin '
	'access.';

-- http: DELETE /v1/queues/{queue} constant {"dropped": true}
-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.drop_queue(queue text, force boolean DEFAULT false)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_drop_queue';
COMMENT ON FUNCTION errand.drop_queue IS
	'Removes all that a queue has except its grants and its audit, and returns whether it '
	'existed. Without force, it refuses a queue that has unfinished jobs, a cron, a subscription, '
	'a handler or a webhook. Needs admin access.';

-- Who may use which queues, and the credentials that HTTP and SQS clients show.

CREATE OR REPLACE FUNCTION errand.grant_access(role name, access text, queue text DEFAULT '*')
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_grant_access';

-- router: same
COMMENT ON FUNCTION errand.grant_access IS
	'Gives a role produce, consume, read or admin access to a queue, or to every queue that '
	'matches a prefix ending in *. For the database''s owner.';

CREATE OR REPLACE FUNCTION errand.revoke_access(role name, access text, queue text DEFAULT '*')
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_revoke_access';

-- router: same
COMMENT ON FUNCTION errand.revoke_access IS
	'Takes back what grant_access gave with the same arguments. For the database''s owner.';

CREATE OR REPLACE VIEW errand.grants WITH (security_barrier) AS
SELECT r.rolname AS role, g.access,
	g.queue || CASE WHEN g.is_prefix THEN '*' ELSE '' END AS queue
FROM errand._grant g JOIN pg_catalog.pg_roles r ON r.oid = g.role
WHERE pg_has_role('pg_database_owner', 'USAGE') OR pg_has_role(r.oid, 'USAGE');
COMMENT ON VIEW errand.grants IS
	'The access that has been granted. The database''s owner sees all of it, and other roles '
	'their own.';
COMMENT ON COLUMN errand.grants.role IS 'The role that has the access. Its members share it.';
COMMENT ON COLUMN errand.grants.access IS 'produce, consume, read or admin.';
COMMENT ON COLUMN errand.grants.queue IS 'A queue''s name, or a prefix ending in *.';

CREATE OR REPLACE FUNCTION errand.create_token(name text, role name, expires_in interval DEFAULT NULL)
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'errand_create_token';

-- router: same
COMMENT ON FUNCTION errand.create_token IS
	'Makes a bearer token with which HTTP clients act as the role, and returns it. It cannot '
	'be shown again. It lasts for expires_in, or until it is dropped. For the database''s owner.';

CREATE OR REPLACE FUNCTION errand.drop_token(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_drop_token';

-- router: same
COMMENT ON FUNCTION errand.drop_token IS
	'Revokes a bearer token, and returns whether it existed. For the database''s owner.';

CREATE OR REPLACE VIEW errand.tokens WITH (security_barrier) AS
SELECT t.name, r.rolname AS role, t.created_at, t.expires_at, t.last_used_at
FROM errand._token t LEFT JOIN pg_catalog.pg_roles r ON r.oid = t.role
WHERE pg_has_role('pg_database_owner', 'USAGE');
COMMENT ON VIEW errand.tokens IS
	'The bearer tokens for HTTP, without their secrets. Only the database''s owner sees any.';
COMMENT ON COLUMN errand.tokens.name IS 'The name that create_token was given.';
COMMENT ON COLUMN errand.tokens.role IS 'The role that it acts as; NULL if that was dropped.';
COMMENT ON COLUMN errand.tokens.created_at IS 'When it was made.';
COMMENT ON COLUMN errand.tokens.expires_at IS 'From when it is refused; NULL if it does not expire.';
COMMENT ON COLUMN errand.tokens.last_used_at IS
	'When a request last came with it, or NULL. It may be a minute behind.';

CREATE OR REPLACE FUNCTION errand.create_sqs_key(
	name text, role name, INOUT access_key_id text DEFAULT NULL, INOUT secret text DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_create_sqs_key';

-- router: same
COMMENT ON FUNCTION errand.create_sqs_key IS
	'Makes an access key with which SQS clients act as the role, and returns its id and '
	'secret. Either is made at random unless it is given. For the database''s owner.';

CREATE OR REPLACE FUNCTION errand.drop_sqs_key(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_drop_sqs_key';

-- router: same
COMMENT ON FUNCTION errand.drop_sqs_key IS
	'Revokes an SQS access key, and returns whether it existed. For the database''s owner.';

CREATE OR REPLACE VIEW errand.sqs_keys AS
SELECT k.name, r.rolname AS role, k.access_key_id, k.created_at
FROM errand._sqs_key k LEFT JOIN pg_catalog.pg_roles r ON r.oid = k.role;
COMMENT ON VIEW errand.sqs_keys IS
	'The access keys for SQS, without their secrets. For the database''s owner.';
COMMENT ON COLUMN errand.sqs_keys.name IS 'The name that create_sqs_key was given.';
COMMENT ON COLUMN errand.sqs_keys.role IS 'The role that it acts as; NULL if that was dropped.';
COMMENT ON COLUMN errand.sqs_keys.access_key_id IS 'The id that clients sign their requests with.';
COMMENT ON COLUMN errand.sqs_keys.created_at IS 'When it was made.';

-- Correcting, moving and removing jobs after an incident.

-- router: errand._shard_of_id(id)
CREATE OR REPLACE FUNCTION errand.update_job(
	id bigint, payload jsonb DEFAULT NULL, metadata jsonb DEFAULT NULL,
	max_attempts integer DEFAULT NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_update_job';
COMMENT ON FUNCTION errand.update_job IS
	'Replaces a job''s payload, metadata or max_attempts; NULL leaves one as it is. Returns '
	'false if the job is running, completed or absent. Needs admin access.';

-- http: POST /v1/jobs/move each admin
-- router: errand._shard_to_move(id, queue)
CREATE OR REPLACE FUNCTION errand.move_job(id bigint, queue text DEFAULT NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_move_job';
COMMENT ON FUNCTION errand.move_job IS
	'Gives a job fresh attempts in another queue, by default its source_queue. Returns false '
	'if it is running, completed or absent, or has nowhere to go. Needs admin access, and '
	'produce access to that queue.';

-- http: POST /v1/queues/{queue}/redrive sweep moved
-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.redrive(queue text, max_jobs bigint DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_redrive';
COMMENT ON FUNCTION errand.redrive IS
	'Moves the waiting and dead jobs of a dead-letter queue back to their source_queue, oldest'
	' first, and returns how many. Needs admin access, and produce access to those queues.';

-- http: POST /v1/jobs/delete each admin
-- router: errand._shard_of_id(id)
CREATE OR REPLACE FUNCTION errand.delete_job(id bigint)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_delete_job';
COMMENT ON FUNCTION errand.delete_job IS
	'Removes a job in any state, and returns whether it existed. Needs admin access.';

-- http: POST /v1/jobs/fail REPAIR each admin
-- router: errand._shard_of_id(id)
CREATE OR REPLACE FUNCTION errand.fail_job(
	id bigint, error text DEFAULT NULL, permanent boolean DEFAULT false)
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'errand_fail_job';
COMMENT ON FUNCTION errand.fail_job IS
	'Fails a running job as fail does, without its receipt. Returns its new state, or NULL if'
	' it is not running. Needs admin access.';

-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.fast_forward(queue text, ahead interval DEFAULT '0')
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_fast_forward';
COMMENT ON FUNCTION errand.fast_forward IS
	'For tests: ends the delays, leases, pauses, rate limits, max_age and unique_for of a queue that '
	'would end within ahead, in the caller''s transaction. Returns how many jobs it moved. '
	'Needs admin access.';

-- errand.jobs, and what it is made of.

-- Views call functions with the reader's privileges, so each checks access.
CREATE OR REPLACE FUNCTION errand._may_read(queue text) RETURNS boolean
LANGUAGE c STABLE STRICT PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'errand_may_read';

-- What a queue has been given, or NULL.  A subquery would look it up for each job.
CREATE OR REPLACE FUNCTION errand._max_attempts(queue text) RETURNS integer
LANGUAGE c STABLE STRICT PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'errand_max_attempts';

CREATE OR REPLACE FUNCTION errand._timeout(queue text) RETURNS interval
LANGUAGE c STABLE STRICT PARALLEL RESTRICTED AS 'MODULE_PATHNAME', 'errand_timeout';

-- A branch for each state, so that a condition on it picks one partial index.
CREATE OR REPLACE VIEW errand._rows AS
	SELECT 'scheduled' AS state_name, * FROM errand._waiting WHERE state = 's'
	UNION ALL SELECT 'blocked', * FROM errand._waiting WHERE state = 'b'
	UNION ALL SELECT 'blocked', * FROM errand._waiting WHERE state = 'w'
	UNION ALL SELECT 'ready', * FROM errand._active WHERE state = 'r'
	UNION ALL SELECT 'ready', * FROM errand._active WHERE state = 't'
	UNION ALL SELECT 'running', * FROM errand._active WHERE state = 'n'
	UNION ALL SELECT 'completed', * FROM errand._finished WHERE state = 'c' AND state <> 'd'
	UNION ALL SELECT 'cancelled', * FROM errand._finished WHERE state = 'x' AND state <> 'd'
	UNION ALL SELECT 'dead', * FROM errand._finished WHERE state = 'd';

-- errand.jobs without its access check.
CREATE OR REPLACE VIEW errand._jobs AS
SELECT j.id, j.queue, j.state_name AS state,
	coalesce(j.payload, (SELECT p.payload FROM errand._payload p WHERE p.id = j.id)) AS payload,
	j.priority,
	coalesce(j.attempt, 0) AS attempt,
	coalesce(j.max_attempts, errand._max_attempts(j.queue), 20) AS max_attempts,
	j.run_at,
	coalesce(j.enqueued_at, j.run_at) AS enqueued_at,
	j.started_at, j.finished_at, j.lease_until, j.worker, j.unique_key,
	j.group_key, j.source_queue,
	j.errors -> -1 ->> 'error' AS last_error,
	coalesce(j.errors, '[]') AS errors,
	j.progress, j.result, j.metadata,
	coalesce(j.timeout, errand._timeout(j.queue)) AS timeout,
	j.tenant,
	CASE WHEN j.state = 'b' THEN 'group'
		WHEN j.state = 'w' THEN CASE	-- 8 is AWAITS_JOBS in src/policy/workflows/edges.h
			WHEN j.workflow & 8 <> 0 AND j.suspension -> 1 IS NULL THEN 'jobs' ELSE 'signal' END
	END AS blocked_by,
	j.cron, j.topic, j.parent,
	CASE WHEN j.suspension IS NOT NULL THEN nullif(j.wake_at, 'infinity') END AS wake_at,
	CASE WHEN j.suspension IS NOT NULL
		THEN jsonb_build_object('step', j.suspension -> 0, 'signals', j.suspension - 0)
	END AS waits_for
FROM errand._rows j;

CREATE OR REPLACE VIEW errand.jobs WITH (security_barrier) AS
SELECT * FROM errand._jobs WHERE errand._may_read(queue);
COMMENT ON VIEW errand.jobs IS
	'Every job of the queues that you may read. It is fast by id, queue, cron and parent. In an'
	' unfinished state that you name, it is also fast by queue and unique_key.';

-- router: same
COMMENT ON COLUMN errand.jobs.id IS 'Identifies the job for its whole life.';
COMMENT ON COLUMN errand.jobs.queue IS 'The queue that it is in.';
COMMENT ON COLUMN errand.jobs.state IS
	'scheduled, blocked, ready, running, completed, dead or cancelled. The last three are '
	'final.';
COMMENT ON COLUMN errand.jobs.payload IS 'What the producer gave it to work on.';
COMMENT ON COLUMN errand.jobs.priority IS 'Lower goes first.';
COMMENT ON COLUMN errand.jobs.attempt IS 'How many attempts it has begun.';
COMMENT ON COLUMN errand.jobs.max_attempts IS
	'How many attempts it may have: its own limit, or else its queue''s. 0 is unlimited.';
COMMENT ON COLUMN errand.jobs.run_at IS 'When it is, or was, due.';
COMMENT ON COLUMN errand.jobs.enqueued_at IS 'When it was added.';
COMMENT ON COLUMN errand.jobs.started_at IS 'When it was last claimed; NULL until then.';
COMMENT ON COLUMN errand.jobs.finished_at IS 'When it became final; NULL until then.';
COMMENT ON COLUMN errand.jobs.lease_until IS 'When its lease ends; NULL unless it is running.';
COMMENT ON COLUMN errand.jobs.worker IS 'The name that its last consumer gave, or NULL.';
COMMENT ON COLUMN errand.jobs.unique_key IS
	'The key that it was enqueued with, to keep out duplicates, or NULL.';
COMMENT ON COLUMN errand.jobs.group_key IS 'Its group, whose jobs start in order, or NULL.';
COMMENT ON COLUMN errand.jobs.source_queue IS
	'For a job in a dead-letter queue, or one that was moved, where it came from; otherwise NULL.';
COMMENT ON COLUMN errand.jobs.last_error IS 'The text of the newest entry in errors, or NULL.';
COMMENT ON COLUMN errand.jobs.errors IS
	'Its last ten failures, oldest first, as a JSON array of {attempt, at, error, worker}.';
COMMENT ON COLUMN errand.jobs.progress IS 'What extend last stored for it.';
COMMENT ON COLUMN errand.jobs.result IS 'What complete stored for it.';
COMMENT ON COLUMN errand.jobs.metadata IS
	'The object that the producer attached, such as trace context, or NULL.';
COMMENT ON COLUMN errand.jobs.timeout IS
	'The longest that one attempt may take: its own limit, or else its queue''s. NULL is none.';
COMMENT ON COLUMN errand.jobs.tenant IS 'Whom it is for, or NULL. A queue''s tenants take turns.';
COMMENT ON COLUMN errand.jobs.blocked_by IS
	'What a blocked job waits for: group, jobs or signal. NULL in any other state.';
COMMENT ON COLUMN errand.jobs.cron IS 'The name of the cron that made it, or NULL.';
COMMENT ON COLUMN errand.jobs.topic IS 'The topic that its payload was published to, or NULL.';
COMMENT ON COLUMN errand.jobs.parent IS 'The job that spawned it, or NULL.';
COMMENT ON COLUMN errand.jobs.wake_at IS
	'When its suspension times out; NULL if it is not suspended, or has no timeout.';
COMMENT ON COLUMN errand.jobs.waits_for IS
	'For a suspended job, its step and signals, as {step, signals}; otherwise NULL.';

-- errand.queues, and what it is made of.

-- The readable queues that exist, found without a scan.
CREATE OR REPLACE FUNCTION errand._queue_names() RETURNS SETOF text
LANGUAGE c STABLE ROWS 20 AS 'MODULE_PATHNAME', 'errand_queue_names';

-- The same, for the view.  src/planner/listings.c gives it the names that a query wants.
CREATE OR REPLACE FUNCTION errand._listed_queues(among text[]) RETURNS SETOF text
LANGUAGE c STABLE ROWS 20 AS 'MODULE_PATHNAME', 'errand_listed_queues';

CREATE OR REPLACE FUNCTION errand._waiters(queue text) RETURNS integer
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_waiters';

CREATE OR REPLACE FUNCTION errand._last_claim_at(queue text) RETURNS timestamptz
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_last_claim_at';

CREATE OR REPLACE FUNCTION errand._stall_reason(queue text) RETURNS text
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_stall_reason';

-- A queue's settings, with the defaults filled in.
CREATE OR REPLACE FUNCTION errand._settings(
	queue text
	, OUT paused boolean
	, OUT lease interval
	, OUT max_attempts integer
	, OUT backoff interval
	, OUT max_backoff interval
	, OUT keep_completed interval
	, OUT keep_dead interval
	, OUT max_running integer
	, OUT rate_limit integer
	, OUT rate_period interval
	, OUT group_concurrency integer
	, OUT group_batch boolean
	, OUT dead_letter_queue text
	, OUT max_age interval
	, OUT expire_in_place boolean
	, OUT timeout interval
	, OUT tenant_max_running integer
	, OUT tenant_rate_limit integer
	, OUT paused_until timestamptz
)
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_settings';

-- What shared memory knows, with this transaction's changes; NULL if the jobs must be read.
CREATE OR REPLACE FUNCTION errand._depths(queue text,
	OUT scheduled bigint, OUT blocked bigint, OUT ready bigint, OUT running bigint, OUT dead bigint)
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_depths';

-- Likewise.  It is infinity if no job is ready.
CREATE OR REPLACE FUNCTION errand._oldest_ready_at(queue text) RETURNS timestamptz
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_oldest_ready_at';

-- With = the planner would guess that each queue fills much of a table, and
-- scan all of it for each.  BETWEEN keeps it to the indexes.  OFFSET has a
-- queue's figures worked out once, and not for each row that is joined to it.
-- http: GET /v1/queues rows queue
-- http: GET /v1/queues/{queue} row
CREATE OR REPLACE VIEW errand.queues AS
SELECT q.queue COLLATE "C" AS queue, s.paused, f.scheduled, f.blocked, f.ready, f.running, f.dead,
	f.oldest_ready_age, f.waiters, f.stall_reason,
	s.lease,
	s.max_attempts,
	s.backoff,
	s.max_backoff,
	s.keep_completed,
	s.keep_dead,
	s.max_running,
	s.rate_limit,
	s.rate_period,
	s.group_concurrency,
	s.group_batch,
	s.dead_letter_queue,
	s.max_age,
	s.timeout, s.tenant_max_running, s.tenant_rate_limit, s.expire_in_place, f.last_claim_at
	, s.paused_until
FROM errand._listed_queues(NULL) q (queue), errand._settings(q.queue) s, LATERAL (
	SELECT
		coalesce(d.scheduled, (SELECT count(*) FROM errand._waiting j
			WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 's')) AS scheduled,
		coalesce(d.blocked, (SELECT count(*) FROM errand._waiting j
			WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 'b')
		+ (SELECT count(*) FROM errand._waiting j
			WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 'w')) AS blocked,
		coalesce(d.ready, counted.ready) AS ready,
		coalesce(d.running, (SELECT count(*) FROM errand._active j
			WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 'n')) AS running,
		coalesce(d.dead, (SELECT count(*) FROM errand._finished j
			WHERE j.queue BETWEEN q.queue AND q.queue AND j.state = 'd')) AS dead,
		(SELECT greatest(statement_timestamp(), due) - due
			FROM nullif(coalesce(counted.due, errand._oldest_ready_at(q.queue)), 'infinity') due
		) AS oldest_ready_age,
		errand._waiters(q.queue) AS waiters,
		errand._stall_reason(q.queue) COLLATE "C" AS stall_reason,
		errand._last_claim_at(q.queue) AS last_claim_at
	FROM errand._depths(q.queue) d LEFT JOIN LATERAL (
		SELECT count(*) AS ready, min(j.run_at) AS due FROM errand._rows j
		WHERE d.ready IS NULL AND j.queue BETWEEN q.queue AND q.queue AND j.state_name = 'ready'
	) counted ON true
	OFFSET 0) f;
COMMENT ON VIEW errand.queues IS
	'The queues that you may read, with their counts and settings. In READ COMMITTED on a primary,'
	' it does not read the jobs to count them.';

-- router: same
COMMENT ON COLUMN errand.queues.queue IS
	'Its name. A queue exists while it has a job, a setting, a cron, a subscription, a handler, a '
	'webhook or a waiting consumer.';
COMMENT ON COLUMN errand.queues.scheduled IS 'How many jobs wait for their time, or for a retry.';
COMMENT ON COLUMN errand.queues.blocked IS 'How many jobs are blocked.';
COMMENT ON COLUMN errand.queues.ready IS 'How many jobs can be claimed.';
COMMENT ON COLUMN errand.queues.running IS 'How many jobs are leased to consumers.';
COMMENT ON COLUMN errand.queues.dead IS 'How many jobs have failed for good, and are still kept.';
COMMENT ON COLUMN errand.queues.oldest_ready_age IS
	'How long the oldest ready job has been due; NULL if none is ready.';
COMMENT ON COLUMN errand.queues.waiters IS 'How many consumers are waiting for a job.';
COMMENT ON COLUMN errand.queues.stall_reason IS
	'Why work that is due is not moving; otherwise NULL.';
COMMENT ON COLUMN errand.queues.last_claim_at IS
	'When a consumer last asked it for jobs, even if it got none. NULL if none has since the '
	'server started.';
	COMMENT ON COLUMN errand.queues.paused IS 'Whether pause_queue has stopped it from handing out jobs.';
	COMMENT ON COLUMN errand.queues.lease IS 'How long a claim holds a job, unless it names a length.';
	COMMENT ON COLUMN errand.queues.max_attempts IS 'How many attempts a job has, unless it has its own limit. 0 is unlimited.';
	COMMENT ON COLUMN errand.queues.backoff IS 'The wait after a first failure. It doubles with each further one.';
	COMMENT ON COLUMN errand.queues.max_backoff IS 'The longest wait after a failure.';
	COMMENT ON COLUMN errand.queues.keep_completed IS 'How long completed and cancelled jobs are kept.';
	COMMENT ON COLUMN errand.queues.keep_dead IS 'How long dead jobs are kept.';
	COMMENT ON COLUMN errand.queues.max_running IS 'The most jobs that may run at once. 0 is unlimited.';
	COMMENT ON COLUMN errand.queues.rate_limit IS 'The most jobs handed out in any one rate_period. 0 is unlimited.';
	COMMENT ON COLUMN errand.queues.rate_period IS 'The span of time that rate_limit applies to.';
	COMMENT ON COLUMN errand.queues.group_concurrency IS 'The most jobs of one group that may run at once.';
	COMMENT ON COLUMN errand.queues.group_batch IS 'Whether a claim also takes the jobs that follow in a group.';
	COMMENT ON COLUMN errand.queues.dead_letter_queue IS 'Where a job moves instead of dying. NULL is nowhere.';
	COMMENT ON COLUMN errand.queues.max_age IS 'How long after it first fell due an unfinished job dies. NULL is never.';
	COMMENT ON COLUMN errand.queues.expire_in_place IS 'Whether a job past max_age dies here, even with a dead_letter_queue. The SQS endpoint sets it, and the reset of configure_queue clears it.';
	COMMENT ON COLUMN errand.queues.timeout IS 'The longest that one attempt may take, unless the job has its own limit. NULL is none.';
	COMMENT ON COLUMN errand.queues.tenant_max_running IS 'The most jobs of any one tenant that may run at once. 0 is unlimited.';
	COMMENT ON COLUMN errand.queues.tenant_rate_limit IS 'The most jobs of any one tenant handed out in any one rate_period. 0 is unlimited.';
	COMMENT ON COLUMN errand.queues.paused_until IS 'When its pause ends. NULL if it is not paused, or if the pause has no end.';

-- The background workers and the metrics, as views.

CREATE OR REPLACE FUNCTION errand._workers(
	OUT kind text, OUT database name, OUT pid integer, OUT state text, OUT detail text)
RETURNS SETOF record LANGUAGE c ROWS 4 AS 'MODULE_PATHNAME', 'errand_workers';

CREATE OR REPLACE FUNCTION errand._held_up_by(pid integer) RETURNS text
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'errand_held_up_by';

-- http: GET /v1/workers rows
CREATE OR REPLACE VIEW errand.workers AS
SELECT w.kind, w.database, w.pid,
	CASE WHEN held_up_by IS NULL THEN w.state ELSE 'held up' END AS state, w.detail, held_up_by
FROM errand._workers() w, errand._held_up_by(w.pid) held_up_by;
COMMENT ON VIEW errand.workers IS
	'errand''s background workers, and what each is doing. Only members of pg_read_all_stats see '
	'the workers of other databases.';

-- router: same
COMMENT ON COLUMN errand.workers.kind IS 'launcher, scheduler, http, webhook or handler.';
COMMENT ON COLUMN errand.workers.database IS 'The database that it serves, or NULL.';
COMMENT ON COLUMN errand.workers.pid IS 'Its process id; NULL if it has no process.';
COMMENT ON COLUMN errand.workers.state IS 'starting, running, held up, waiting or off.';
COMMENT ON COLUMN errand.workers.detail IS 'More about its state, such as why it waits, or NULL.';
COMMENT ON COLUMN errand.workers.held_up_by IS
	'The lock that has kept it from its work for a second or more, and who has it; otherwise NULL.';

-- The samples of /metrics, for the queues that the reader may see.
-- src/planner/listings.c gives it the names that a query wants.
CREATE OR REPLACE FUNCTION errand._metrics(among text[],
	OUT name text, OUT queue text, OUT state text, OUT le double precision,
	OUT value double precision)
RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME', 'errand_metrics';

-- In an update, a bare NULL would be read as a cast to the view's array type.
CREATE OR REPLACE VIEW errand.metrics AS SELECT * FROM errand._metrics(NULL::text[]);
COMMENT ON VIEW errand.metrics IS
	'The samples that /metrics serves, for the queues that you may read. It reads no jobs.';

-- router: same
COMMENT ON COLUMN errand.metrics.name IS 'The metric''s name.';
COMMENT ON COLUMN errand.metrics.queue IS 'The queue that the sample is about, if any.';
COMMENT ON COLUMN errand.metrics.state IS
	'The state of the jobs that it counts, if it counts by state.';
COMMENT ON COLUMN errand.metrics.le IS 'For a histogram''s bucket, its upper bound.';
COMMENT ON COLUMN errand.metrics.value IS 'The sample''s value.';

-- Checking that what is stored is consistent.

-- The part of verify() that the tables alone can answer.
CREATE OR REPLACE VIEW errand._faults (invariant, queue, id) AS
	SELECT 'a job is stored once', min(queue), id
	FROM errand._rows GROUP BY id HAVING count(*) > 1
UNION ALL
	SELECT 'the sequence is past every id and turn', queue, id
	FROM errand._rows, (SELECT last_value - (NOT is_called)::integer AS used, last_value >> 45 AS node
		FROM errand._id) s
	WHERE turn > used OR (id > used AND id >> 45 <= node)	-- a higher node's job has moved here
UNION ALL
	SELECT 'a job has one payload', j.queue, j.id
	FROM errand._rows j LEFT JOIN errand._payload p ON p.id = j.id
	WHERE (j.payload IS NULL) = (p.id IS NULL)
UNION ALL
	SELECT 'a payload has a job', NULL, p.id
	FROM errand._payload p WHERE NOT EXISTS (SELECT FROM errand._rows j WHERE j.id = p.id)
UNION ALL
	SELECT 'a running job has a receipt', queue, id
	FROM errand._active WHERE state = 'n' AND (token IS NULL OR started_at IS NULL)
UNION ALL
	SELECT 'a final job has no receipt', queue, id
	FROM errand._finished WHERE token IS NOT NULL
UNION ALL
	SELECT 'a key has one holder', queue, max(id)
	FROM errand._key GROUP BY queue, unique_key HAVING count(*) > 1
UNION ALL
	SELECT 'a key is held by an unclaimed job', k.queue, k.id
	FROM errand._key k
	WHERE k.held_until IS NULL AND NOT EXISTS (
		SELECT FROM errand._rows j
		WHERE j.id = k.id AND j.queue = k.queue AND j.unique_key = k.unique_key
			AND (j.started_at IS NULL OR j.unique_until_finished) AND j.finished_at IS NULL)
		AND NOT EXISTS (SELECT FROM errand._followup f WHERE f.id = k.id AND f.kind = 'u')
UNION ALL
	SELECT 'a ready or running job of a group holds a slot', j.queue, j.id
	FROM errand._active j
	WHERE j.group_key IS NOT NULL AND NOT EXISTS (SELECT FROM errand._slot s WHERE s.id = j.id)
UNION ALL
	SELECT 'a ready job of a tenant has a turn', j.queue, j.id
	FROM errand._active j
	WHERE j.tenant IS NOT NULL AND j.state <> 'n' AND NOT EXISTS (
		SELECT FROM errand._turn t
		WHERE (t.queue, t.line, t.tenant, t.priority, 't')
			= (j.queue, j.tenant_line, j.tenant, j.priority, j.state))
UNION ALL
	SELECT 'a running job counts for its tenant', queue, id
	FROM errand._active WHERE state = 'n' AND (tenant IS NULL) <> (tenant_hash IS NULL)
UNION ALL
	SELECT 'a slot is held by an admitted job of its group', s.queue, s.id
	FROM errand._slot s
	WHERE NOT EXISTS (
		SELECT FROM errand._rows j
		WHERE j.id = s.id AND j.queue = s.queue AND j.group_key = s.group_key
			AND j.state IN ('s', 'r', 'n', 'w'));

-- It joins whole tables, and statistics that are out of date must not make that quadratic.
CREATE OR REPLACE FUNCTION errand.verify(OUT invariant text, OUT queue text, OUT id bigint)
RETURNS SETOF record LANGUAGE c SET enable_nestloop = off SET jit = off
AS 'MODULE_PATHNAME', 'errand_verify';
COMMENT ON FUNCTION errand.verify IS
	'Returns a row for each inconsistency in errand''s tables, and none if all is well. It '
	'reads every table in full.';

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

-- Who did what.  src/policy/audit.h says which calls are recorded.

-- A role is kept by its name, so that a row outlives it.
CREATE TABLE errand._audit (
	queue text COLLATE "C",		-- '' for the database as a whole
	at timestamptz,
	xid bigint,					-- only so that no two rows have one key
	role text COLLATE "C" NOT NULL,
	via text NOT NULL,
	action text NOT NULL,
	jobs bigint NOT NULL,
	ids bigint[] NOT NULL,
	details jsonb NOT NULL,
	PRIMARY KEY (queue, at, xid),
	CONSTRAINT written CHECK (errand._written(NULL))
) USING heap WITH (vacuum_truncate = off);

CREATE INDEX _audit_at ON errand._audit (at);

SELECT pg_catalog.pg_extension_config_dump('errand._audit', '');

-- The rows that this transaction will write when it commits.
CREATE OR REPLACE FUNCTION errand._audit_pending(
	OUT queue text, OUT at timestamptz, OUT xid bigint, OUT role text, OUT via text,
	OUT action text, OUT jobs bigint, OUT ids bigint[], OUT details jsonb)
RETURNS SETOF record LANGUAGE c STABLE ROWS 1 AS 'MODULE_PATHNAME', 'errand_audit_pending';

-- For what the owner does that is written in SQL.
CREATE OR REPLACE FUNCTION errand._audit_owner(action text, queue text, details jsonb)
RETURNS void LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'errand_audit_owner';

-- The role is the current user, or one whose privileges that has.
CREATE OR REPLACE FUNCTION errand._may_read_audit(queue text, role oid DEFAULT NULL)
RETURNS boolean LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'errand_may_read_audit';

-- The first branch leaves "queue" bare, so that a condition on it reaches the index.
-- The second searches for nothing unless the reader is the owner, and its ORDER BY
-- keeps it from looking for its few rows among all the others.  A join can be passed
-- down to the third only while OFFSET keeps that a subquery.
-- http: GET /v1/audit audit
CREATE OR REPLACE VIEW errand.audit WITH (security_barrier) AS
SELECT at, role::name, via, action, queue, jobs, ids, details
FROM (
	SELECT at, role, via, action, queue, jobs, ids, details
	FROM errand._audit WHERE queue <> '' AND errand._may_read_audit(queue)
	UNION ALL
	(SELECT at, role, via, action, NULL, jobs, ids, details
	FROM errand._audit WHERE queue = CASE WHEN errand._may_read_audit('') THEN '' END ORDER BY at DESC)
	UNION ALL
	(SELECT at, role COLLATE "C", via, action, nullif(queue, '') COLLATE "C", jobs, ids, details
	FROM errand._audit_pending() OFFSET 0)
) parts;

-- router: same
COMMENT ON VIEW errand.audit IS
	'The changes that needed admin access or the owner, in the queues that you administer. One '
	'transaction''s calls of one action on one queue are one row.';
COMMENT ON COLUMN errand.audit.at IS 'When its transaction ended.';
COMMENT ON COLUMN errand.audit.role IS 'The name that the caller''s role had.';
COMMENT ON COLUMN errand.audit.via IS 'sql, or the name of the token or SQS key.';
COMMENT ON COLUMN errand.audit.action IS 'The name of the function.';
COMMENT ON COLUMN errand.audit.queue IS
	'The queue, or a grant''s pattern. NULL for the database as a whole, which only its owner sees.';
COMMENT ON COLUMN errand.audit.jobs IS 'How many jobs it acted on.';
COMMENT ON COLUMN errand.audit.ids IS 'The ids of the first 100 of them.';
COMMENT ON COLUMN errand.audit.details IS
	'The arguments. Any that could hold a payload or a secret is only named, under withheld.';

-- Jobs that wait for jobs; children, steps, signals and suspension.

-- Every job as its dependents see it.  64 is IS_DEAD_LETTER in src/policy/workflows/edges.h.
CREATE OR REPLACE VIEW errand._outcomes AS
	SELECT id,
		CASE WHEN workflow & 64 <> 0 THEN source_queue ELSE queue END AS queue,
		CASE WHEN workflow & 64 <> 0 THEN 'dead' ELSE state_name END AS state,
		CASE WHEN workflow & 64 <> 0 THEN NULL ELSE result END AS result,
		errors -> -1 ->> 'error' AS last_error
	FROM errand._rows
UNION ALL
	SELECT id, queue,
		CASE state WHEN 'c' THEN 'completed' WHEN 'd' THEN 'dead' ELSE 'cancelled' END,
		result, last_error
	FROM errand._outcome;

-- The round that this leaves out is CHILD_ROUND.  It has subqueries in place of joins
-- and DISTINCT, so that each edge is a few lookups, and src/planner can open it.
CREATE OR REPLACE VIEW errand.dependencies WITH (security_barrier) AS
SELECT e.id, e.after_id,
	(SELECT o.state FROM errand._outcomes o WHERE o.id = e.after_id LIMIT 1) AS state
FROM errand._edge e
WHERE e.rank >> 40 <> 8388607
	AND NOT EXISTS (SELECT FROM errand._edge earlier
		WHERE (earlier.id, earlier.after_id) = (e.id, e.after_id) AND earlier.rank < e.rank)
	AND errand._may_read((SELECT j.queue FROM errand._rows j WHERE j.id = e.id LIMIT 1))
	AND errand._may_read((SELECT o.queue FROM errand._outcomes o WHERE o.id = e.after_id LIMIT 1));
COMMENT ON VIEW errand.dependencies IS
	'Which jobs wait, or waited, for which, where you may read the queues of both. It is fast '
	'by id, and by after_id.';
COMMENT ON COLUMN errand.dependencies.id IS 'The dependent: the job that waits.';
COMMENT ON COLUMN errand.dependencies.after_id IS 'The prerequisite: the job that it waits for.';
COMMENT ON COLUMN errand.dependencies.state IS
	'The prerequisite''s state. It is dead if the job went to a dead-letter queue, and '
	'cancelled if it was removed before it ended.';

CREATE OR REPLACE FUNCTION errand.inputs(id bigint)
RETURNS TABLE (id bigint, queue text, state text, result jsonb, last_error text)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'errand_inputs';

-- router: same
COMMENT ON FUNCTION errand.inputs IS
	'Returns a job''s prerequisites and children, and how they have ended, by id. Needs read '
	'or consume access to its queue and to theirs.';

CREATE OR REPLACE FUNCTION errand.steps(id bigint)
RETURNS TABLE (step text, value jsonb, at timestamptz)
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'errand_steps';

-- router: same
COMMENT ON FUNCTION errand.steps IS
	'Returns the steps that are stored for a job, in order. Needs read or consume access.';

-- http: POST /v1/receipts/{receipt}/checkpoint REPAIR result value
-- router: errand._shard_of_id(errand._id_in(receipt))
CREATE OR REPLACE FUNCTION errand.checkpoint(receipt text, step text, value jsonb DEFAULT 'null')
RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'errand_checkpoint';
COMMENT ON FUNCTION errand.checkpoint IS
	'Stores the value of a claimed job''s step unless it has one, renews the lease, and returns '
	'what is stored. If the receipt has ended it raises EQ001.';

-- http: POST /v1/receipts/{receipt}/spawn result ids
-- router: errand._shard_with_batch(NULL, errand._id_in(receipt), queue, jobs)
CREATE OR REPLACE FUNCTION errand.spawn(receipt text, step text, jobs jsonb, queue text DEFAULT NULL)
RETURNS bigint[] LANGUAGE c AS 'MODULE_PATHNAME', 'errand_spawn';
COMMENT ON FUNCTION errand.spawn IS
	'Enqueues children of a claimed job unless the step has done so, renews the lease, and returns '
	'their ids. jobs is as for enqueue_many, and queue is by default the parent''s. The children '
	'are cancelled with their parent, and their outcomes are kept as long as it is. Needs consume '
	'access, and produce access to their queues. If the receipt has ended it raises EQ001.';

-- http: POST /v1/receipts/{receipt}/suspend outcome
-- router: errand._shard_to_suspend(errand._id_in(receipt), after)
CREATE OR REPLACE FUNCTION errand.suspend(
	receipt text, step text, after bigint[] DEFAULT NULL, signals text[] DEFAULT NULL,
	timeout interval DEFAULT NULL, until timestamptz DEFAULT NULL)
RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME', 'errand_suspend';
COMMENT ON FUNCTION errand.suspend IS
	'Returns the outcome of a claimed job''s step, if it has one. Otherwise it returns NULL, ends '
	'the receipt, and blocks the job until all of after have ended, one of signals is sent, or '
	'the earlier of timeout and until has passed. If the receipt has ended it raises EQ001.';

-- http: POST /v1/jobs/{id}/signals/{name} result signalled
-- router: errand._shard_of_id(id)
CREATE OR REPLACE FUNCTION errand.signal(id bigint, name text, value jsonb DEFAULT 'null')
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_signal';
COMMENT ON FUNCTION errand.signal IS
	'Sends a job a signal, which is kept for suspend to find. Returns false if the job is final '
	'or absent, or has that signal already. Needs produce access.';

-- http: POST /v1/queues/{queue}/keys/{unique_key}/signals/{name} result signalled
-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.signal_by_key(
	queue text, unique_key text, name text, value jsonb DEFAULT 'null')
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_signal_by_key';
COMMENT ON FUNCTION errand.signal_by_key IS
	'Signals the unfinished jobs that were enqueued with this unique key, and returns how many '
	'did not have the signal yet. Needs produce access.';

-- The part of verify() that is about workflows.  The numbers are bits of
-- "workflow", from src/policy/workflows/edges.h.  What a follow-up will mend is no fault.
CREATE OR REPLACE VIEW errand._workflow_faults (invariant, queue, id) AS
	SELECT DISTINCT 'an edge, step or signal has a job', NULL COLLATE "C", r.id
	FROM (SELECT id FROM errand._edge UNION ALL SELECT id FROM errand._step) r
	WHERE NOT EXISTS (SELECT FROM errand._rows j WHERE j.id = r.id)
		AND NOT EXISTS (SELECT FROM errand._followup f WHERE f.id = r.id AND f.kind IN ('f', 'r'))
UNION ALL
	SELECT DISTINCT 'a prerequisite has a row or an outcome', NULL, e.after_id
	FROM errand._edge e
	WHERE NOT EXISTS (SELECT FROM errand._outcomes o WHERE o.id = e.after_id)
UNION ALL
	SELECT 'an outcome is kept only for an edge to a removed job', o.queue, o.id
	FROM errand._outcome o
	WHERE EXISTS (SELECT FROM errand._rows j WHERE j.id = o.id)
		OR NOT EXISTS (SELECT FROM errand._edge e WHERE e.after_id = o.id)
		AND NOT EXISTS (SELECT FROM errand._followup f WHERE f.id = o.id AND f.kind = 't')
UNION ALL
	SELECT DISTINCT 'a prerequisite is marked as one', j.queue, j.id
	FROM errand._edge e JOIN errand._rows j ON j.id = e.after_id
	WHERE coalesce(j.workflow, 0) & 1 = 0
		AND NOT EXISTS (SELECT FROM errand._followup f WHERE f.id = e.id AND f.kind = 'm')
UNION ALL
	SELECT 'a parent is marked as one, and has an edge to its child', c.queue, c.id
	FROM errand._rows c JOIN errand._rows p ON p.id = c.parent
	WHERE coalesce(p.workflow, 0) & 128 = 0
		OR NOT EXISTS (SELECT FROM errand._edge e WHERE (e.id, e.after_id) = (p.id, c.id))
UNION ALL
	SELECT 'a job waits only for a job that has not ended', j.queue, j.id
	FROM errand._waiting j
	WHERE j.state = 'w' AND j.workflow & 8 <> 0
		AND (j.suspension IS NOT NULL OR j.wake_at = 'infinity')
		AND NOT EXISTS (SELECT FROM errand._followup f WHERE f.id = j.id AND f.kind = 'r')
		AND NOT EXISTS (
			SELECT FROM errand._edge e JOIN errand._outcomes o ON o.id = e.after_id
			WHERE e.id = j.id AND e.rank = j.awaited_rank
				AND (o.state NOT IN ('completed', 'cancelled', 'dead') OR EXISTS (
					SELECT FROM errand._followup f
					WHERE f.id = o.id AND f.kind = 't' AND j.id BETWEEN f.first AND f.last)))
UNION ALL
	SELECT DISTINCT 'a job waits only for a signal that it does not have', j.queue, j.id
	FROM errand._waiting j JOIN errand._step s ON s.id = j.id AND s.is_signal
	WHERE j.state = 'w' AND (j.suspension - 0) ? s.name AND s.at <= j.wake_at
		AND NOT EXISTS (SELECT FROM errand._followup f WHERE f.id = j.id AND f.kind = 'r');

-- What happened in each queue, minute by minute.  src/metrics/history.c explains it.

CREATE TABLE errand._history (
	queue text COLLATE "C",
	seconds bigint,				-- the length of the period
	at timestamptz,
	id bigint,					-- random, as a period may have several rows
	enqueued bigint NOT NULL,
	completed bigint NOT NULL,
	failed bigint NOT NULL,
	died bigint NOT NULL,
	most_ready bigint,
	waits bytea NOT NULL,		-- see src/metrics/tally.c
	runs bytea NOT NULL,
	ready_change bigint NOT NULL DEFAULT 0,
	PRIMARY KEY (queue, seconds, at, id),
	CONSTRAINT sound CHECK (
		octet_length(queue) BETWEEN 1 AND 128 AND seconds IN (60, 3600) AND isfinite(at)),
	CONSTRAINT written CHECK (errand._written(NULL))
) USING heap WITH (vacuum_truncate = off, autovacuum_vacuum_scale_factor = 0.05);

SELECT pg_catalog.pg_extension_config_dump('errand._history', '');

-- src/planner/listings.c turns conditions on queue and at into the arguments.
CREATE OR REPLACE FUNCTION errand._periods(among text[], since timestamptz, until timestamptz,
	OUT queue text, OUT at timestamptz, OUT period interval, OUT enqueued bigint,
	OUT completed bigint, OUT failed bigint, OUT died bigint, OUT most_ready bigint,
	OUT wait_p50 interval, OUT wait_p99 interval, OUT run_p50 interval, OUT run_p99 interval)
RETURNS SETOF record LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'errand_history';

-- http: GET /v1/queues/{queue}/history span at
CREATE OR REPLACE VIEW errand.history AS
SELECT queue COLLATE "C" AS queue, at, period, enqueued, completed, failed, died, most_ready,
	wait_p50, wait_p99, run_p50, run_p99
FROM errand._periods(NULL, NULL, NULL);
COMMENT ON VIEW errand.history IS
	'What happened in the queues that you may read, with a row for each period in which anything '
	'did. It is fast by queue and by at.';

-- router: same
COMMENT ON COLUMN errand.history.queue IS 'The queue.';
COMMENT ON COLUMN errand.history.at IS 'When the period began.';
COMMENT ON COLUMN errand.history.period IS
	'Its length: a minute for two days, and then an hour. Periods never overlap.';
COMMENT ON COLUMN errand.history.enqueued IS 'How many jobs were created.';
COMMENT ON COLUMN errand.history.completed IS 'How many jobs were completed.';
COMMENT ON COLUMN errand.history.failed IS 'How many attempts failed or lapsed.';
COMMENT ON COLUMN errand.history.died IS
	'How many jobs became dead, or left for the dead-letter queue.';
COMMENT ON COLUMN errand.history.most_ready IS
	'The most jobs that were ready at once; NULL if the depths were not known.';
COMMENT ON COLUMN errand.history.wait_p50 IS
	'The median time from falling due to being claimed; NULL if no job was claimed.';
COMMENT ON COLUMN errand.history.wait_p99 IS 'The 99th percentile of that, or NULL.';
COMMENT ON COLUMN errand.history.run_p50 IS
	'The median time from a claim until that attempt completed or failed; NULL if none did.';
COMMENT ON COLUMN errand.history.run_p99 IS 'The 99th percentile of that, or NULL.';

-- Recurring jobs.

-- router: errand._shard_to_set_cron(name, queue)
-- http: PUT /v1/crons/{name} cron
CREATE OR REPLACE FUNCTION errand.set_cron(
	name text, spec text, queue text, payload jsonb DEFAULT '{}',
	timezone text DEFAULT 'UTC', priority bigint DEFAULT 0,
	missed text DEFAULT 'once', overlap boolean DEFAULT true,
	max_attempts integer DEFAULT NULL, timeout interval DEFAULT NULL,
	tenant text DEFAULT NULL)
RETURNS timestamptz LANGUAGE c AS 'MODULE_PATHNAME', 'errand_set_cron';
COMMENT ON FUNCTION errand.set_cron IS
	'Creates or replaces a cron, which enqueues a job at each time that spec names, and '
	'returns the next such time. The columns of errand.crons explain the arguments. Needs '
	'admin access to the queue.';

-- router: errand._shard_of_cron(name)
-- http: DELETE /v1/crons/{name} constant {"dropped": true}
CREATE OR REPLACE FUNCTION errand.drop_cron(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_drop_cron';
COMMENT ON FUNCTION errand.drop_cron IS
	'Removes a cron, and returns whether it existed. Its jobs stay, except that one from '
	'cron_sql loses its handler and cancels the runs that wait. Needs admin access to its queue.';

-- router: errand._shard_of_cron(name)
-- http: POST /v1/crons/{name}/pause constant {"paused": true}
CREATE OR REPLACE FUNCTION errand.pause_cron(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_pause_cron';
COMMENT ON FUNCTION errand.pause_cron IS
	'Stops a cron from firing. Returns false if there is no such cron. Needs admin access to '
	'its queue.';

-- router: errand._shard_of_cron(name)
-- http: POST /v1/crons/{name}/resume constant {"paused": false}
CREATE OR REPLACE FUNCTION errand.resume_cron(name text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_resume_cron';
COMMENT ON FUNCTION errand.resume_cron IS
	'Lets a paused cron fire again. Returns false if there is no such cron. Needs admin '
	'access to its queue.';

-- router: errand._shard_of_cron(name)
-- http: POST /v1/crons/{name}/run result id
CREATE OR REPLACE FUNCTION errand.run_cron(name text)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_run_cron';
COMMENT ON FUNCTION errand.run_cron IS
	'Enqueues a cron''s job now, leaving its schedule alone, and returns the job''s id. Returns'
	' NULL if there is no such cron. Needs admin access to its queue.';

CREATE OR REPLACE FUNCTION errand.cron_times(
	spec text, timezone text DEFAULT 'UTC', after timestamptz DEFAULT now(),
	count integer DEFAULT 5)
RETURNS SETOF timestamptz LANGUAGE c STABLE PARALLEL SAFE ROWS 5
AS 'MODULE_PATHNAME', 'errand_cron_times';
COMMENT ON FUNCTION errand.cron_times IS
	'Returns the next count times that a schedule names after a given time, without storing '
	'anything.';

-- Earlier versions stored specs that set_cron refuses as ambiguous.  The view spells
-- those same ticks for certain, so that what it shows can be passed to set_cron.
CREATE OR REPLACE FUNCTION errand._certain_spec(spec text) RETURNS text
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'errand_certain_spec';

-- http: GET /v1/crons rows name
CREATE OR REPLACE VIEW errand.crons WITH (security_barrier) AS
SELECT name, errand._certain_spec(spec) AS spec, timezone, queue, payload,
	next_run_at IS NULL AS paused, next_run_at, last_run_at, priority, missed, overlap,
	max_attempts, last_job_id, last_error, timeout, tenant, coalesce(skipped, 0) AS skipped,
	skipped_because
FROM errand._cron WHERE errand._may_read(queue);
COMMENT ON VIEW errand.crons IS 'The recurring jobs of the queues that you may read.';

-- router: same
COMMENT ON COLUMN errand.crons.name IS 'Identifies the cron.';
COMMENT ON COLUMN errand.crons.spec IS 'Its schedule, such as 0 9 * * MON or @every 5m.';
COMMENT ON COLUMN errand.crons.timezone IS 'The time zone in which spec is read.';
COMMENT ON COLUMN errand.crons.queue IS 'The queue that gets its jobs.';
COMMENT ON COLUMN errand.crons.payload IS 'The payload of its jobs.';
COMMENT ON COLUMN errand.crons.paused IS 'Whether pause_cron has stopped it.';
COMMENT ON COLUMN errand.crons.next_run_at IS 'When it fires next; NULL while it is paused.';
COMMENT ON COLUMN errand.crons.last_run_at IS
	'The last scheduled time for which it made a job, or NULL.';
COMMENT ON COLUMN errand.crons.priority IS 'The priority of its jobs.';
COMMENT ON COLUMN errand.crons.missed IS
	'Which missed times get a job afterwards: once (the latest), all, or skip (none).';
COMMENT ON COLUMN errand.crons.overlap IS 'Whether it fires while its last job is unfinished.';
COMMENT ON COLUMN errand.crons.max_attempts IS
	'How many attempts its jobs have; NULL follows the queue.';
COMMENT ON COLUMN errand.crons.last_job_id IS 'The id of the last job that it made, or NULL.';
COMMENT ON COLUMN errand.crons.last_error IS 'Why it cannot fire; NULL if it can.';
COMMENT ON COLUMN errand.crons.timeout IS
	'The longest that one attempt of its jobs may take; NULL follows the queue.';
COMMENT ON COLUMN errand.crons.tenant IS 'The tenant of its jobs, or NULL.';
COMMENT ON COLUMN errand.crons.skipped IS 'How many of its latest ticks in a row have made no job.';
COMMENT ON COLUMN errand.crons.skipped_because IS
	'Why the last of those made none; NULL if skipped is 0.';

-- Jobs that the database runs itself.

-- router: errand._shard_to_write(queue)
CREATE OR REPLACE FUNCTION errand.set_handler(
	queue text, command text, role name DEFAULT NULL, concurrency integer DEFAULT 1)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_set_handler';
COMMENT ON FUNCTION errand.set_handler IS
	'Has the database run a SQL command for each job of a queue, with the payload as $1, '
	'the receipt as $2 and the id as $3. It runs as the role, by default the current user. '
	'Needs admin access to the queue.';

-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.drop_handler(queue text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_drop_handler';
COMMENT ON FUNCTION errand.drop_handler IS
	'Removes a queue''s handler, and returns whether it had one. Commands that are running '
	'finish. Needs admin access to the queue.';

-- router: errand._shard_to_set_cron(name, errand._queue_of_sql_cron(name))
CREATE OR REPLACE FUNCTION errand.cron_sql(
	name text, spec text, command text, timezone text DEFAULT 'UTC', role name DEFAULT NULL,
	max_attempts integer DEFAULT 1, timeout interval DEFAULT NULL,
	overlap boolean DEFAULT false, missed text DEFAULT 'once')
RETURNS timestamptz LANGUAGE c AS 'MODULE_PATHNAME', 'errand_cron_sql';
COMMENT ON FUNCTION errand.cron_sql IS
	'Runs SQL at each time that spec names, and returns the next such time. It creates or '
	'replaces a cron and a handler on the queue cron:NAME, and takes the arguments of set_cron '
	'and set_handler. Needs admin access to that queue. drop_cron removes both.';

CREATE OR REPLACE FUNCTION errand._handler_running(queue text)
RETURNS integer LANGUAGE c AS 'MODULE_PATHNAME', 'errand_handler_running';

CREATE OR REPLACE FUNCTION errand._handler_refusal(queue text)
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'errand_handler_refusal';

-- http: GET /v1/handlers rows queue
CREATE OR REPLACE VIEW errand.handlers WITH (security_barrier) AS
SELECT h.queue, h.command,
	(SELECT r.rolname FROM pg_catalog.pg_roles r WHERE r.oid = h.role) AS role, h.concurrency,
	errand._handler_running(h.queue) AS running,
	coalesce(errand._handler_refusal(h.queue),
		(SELECT e.error FROM errand._handler_error e WHERE e.queue = h.queue ORDER BY e.rank LIMIT 1),
		h.last_error) AS last_error
FROM errand._handler h
WHERE errand._may_read(h.queue);
COMMENT ON VIEW errand.handlers IS 'The handlers of the queues that you may read.';

-- router: same
COMMENT ON COLUMN errand.handlers.queue IS 'The queue whose jobs it runs.';
COMMENT ON COLUMN errand.handlers.command IS 'The SQL that it runs for each job.';
COMMENT ON COLUMN errand.handlers.role IS 'The role that it runs as; NULL if that was dropped.';
COMMENT ON COLUMN errand.handlers.concurrency IS 'The most jobs that it runs at once.';
COMMENT ON COLUMN errand.handlers.running IS 'How many jobs it is running now.';
COMMENT ON COLUMN errand.handlers.last_error IS
	'Why it cannot run, if it cannot. Otherwise its command''s latest error since it was set, or NULL.';

-- Topics.

-- router: errand._shard_to_write(queue)
-- http: PUT /v1/queues/{queue}/subscriptions/{topic} constant {"subscribed": true}
CREATE OR REPLACE FUNCTION errand.subscribe(queue text, topic text, filter jsonpath DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_subscribe';
COMMENT ON FUNCTION errand.subscribe IS
	'Gives a queue a copy of what is published to a topic from now on, or replaces that '
	'subscription''s filter. topic is a name, or a prefix ending in *. Needs admin access to the '
	'queue, and consume access to every topic that the pattern could match. It delivers while '
	'the caller has that consume access.';

-- router: errand._shard_of_queue(queue)
-- http: DELETE /v1/queues/{queue}/subscriptions/{topic} constant {"subscribed": false}
CREATE OR REPLACE FUNCTION errand.unsubscribe(queue text, topic text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_unsubscribe';
COMMENT ON FUNCTION errand.unsubscribe IS
	'Removes the queue''s subscription that has exactly this pattern, and returns whether there '
	'was one. Its jobs stay. Needs admin access to the queue.';

-- After the first, the arguments are those of enqueue.
CREATE OR REPLACE FUNCTION errand.publish(
	topic text, payload jsonb DEFAULT '{}', priority bigint DEFAULT 0,
	delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS TABLE (queue text, id bigint) LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'errand_publish';
COMMENT ON FUNCTION errand.publish IS
	'Adds a job to each queue that has a matching subscription, all or none, and returns the '
	'queues and ids. The other arguments are those of enqueue. Needs produce access to the topic.';

-- The same, for a router that also publishes on every other shard.  A NULL from
-- there means the default, so this has them too.
CREATE OR REPLACE FUNCTION errand._publish_part(
	topic text, payload jsonb DEFAULT '{}', priority bigint DEFAULT 0,
	delay interval DEFAULT NULL, run_at timestamptz DEFAULT NULL,
	max_attempts integer DEFAULT NULL, unique_key text DEFAULT NULL,
	on_conflict text DEFAULT 'keep', unique_for interval DEFAULT NULL,
	group_key text DEFAULT NULL, metadata jsonb DEFAULT NULL,
	timeout interval DEFAULT NULL, unique_until text DEFAULT 'claimed', tenant text DEFAULT NULL,
	after bigint[] DEFAULT NULL, on_failure text DEFAULT 'die')
RETURNS TABLE (queue text, id bigint) LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'errand_publish_part';

CREATE OR REPLACE FUNCTION errand._subscription_problem(queue text, topic text) RETURNS text
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'errand_subscription_problem';

-- http: GET /v1/subscriptions rows queue, topic
CREATE OR REPLACE VIEW errand.subscriptions WITH (security_barrier) AS
SELECT s.queue, s.topic, s.path AS filter, s.filter AS filter_text,
	(SELECT r.rolname FROM pg_catalog.pg_roles r WHERE r.oid = s.role) AS role,
	errand._subscription_problem(s.queue, s.topic) AS problem
FROM errand._subscription s
WHERE errand._may_read(s.queue);
COMMENT ON VIEW errand.subscriptions IS 'The subscriptions of the queues that you may read.';
COMMENT ON COLUMN errand.subscriptions.queue IS 'The queue that gets the copies.';
COMMENT ON COLUMN errand.subscriptions.topic IS 'A topic''s name, or a prefix ending in *.';
COMMENT ON COLUMN errand.subscriptions.filter IS
	'The JSON path that a payload and its $topic must satisfy; NULL takes every payload.';
COMMENT ON COLUMN errand.subscriptions.filter_text IS
	'The filter as text, or NULL. Unlike the server''s own text for a JSON path, it never lacks '
	'a bracket.';
COMMENT ON COLUMN errand.subscriptions.role IS
	'The role that subscribed; NULL if that was dropped or is not known.';
COMMENT ON COLUMN errand.subscriptions.problem IS
	'Why it does not get the copies that it asks for; otherwise NULL.';

-- Jobs that the database delivers over HTTP.

-- src/store/webhook_row.h explains the columns.
CREATE TABLE errand._webhook (
	queue text COLLATE "C",
	tenant text COLLATE "C",	-- '' for the queue's own
	url text NOT NULL,
	shown_url text NOT NULL,
	headers jsonb,
	concurrency integer NOT NULL,
	secret bytea NOT NULL,
	old_secret bytea,
	old_secret_until timestamptz,
	set_at timestamptz NOT NULL,
	home bigint NOT NULL,
	origin bigint NOT NULL,
	gone boolean NOT NULL,
	outages integer NOT NULL,
	held_until timestamptz,
	last_status integer,
	last_success_at timestamptz,
	last_error text,
	probe_from bigint,
	PRIMARY KEY (queue, tenant),
	CONSTRAINT sound CHECK (
		octet_length(queue) BETWEEN 1 AND 128 AND octet_length(tenant) <= 512
		AND concurrency >= 1 AND outages >= 0),
	CONSTRAINT written CHECK (errand._written(NULL))
) USING heap WITH (vacuum_truncate = off, fillfactor = 70);

SELECT pg_catalog.pg_extension_config_dump('errand._webhook', '');

-- http: PUT /v1/queues/{queue}/webhook result secret
-- http: PUT /v1/queues/{queue}/tenants/{tenant}/webhook result secret
-- router: errand._shard_to_write(queue)
CREATE OR REPLACE FUNCTION errand.set_webhook(
	queue text, url text, tenant text DEFAULT NULL, secret text DEFAULT NULL,
	headers jsonb DEFAULT NULL, concurrency integer DEFAULT 16)
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'errand_set_webhook';
COMMENT ON FUNCTION errand.set_webhook IS
	'Has the database POST each job of a queue, or of one tenant, to a URL, and returns the '
	'secret that signs the requests. It replaces any webhook there, whose secret it keeps '
	'unless one is given. Needs admin access.';

-- http: DELETE /v1/queues/{queue}/webhook constant {"dropped": true}
-- http: DELETE /v1/queues/{queue}/tenants/{tenant}/webhook constant {"dropped": true}
-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.drop_webhook(queue text, tenant text DEFAULT NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_drop_webhook';
COMMENT ON FUNCTION errand.drop_webhook IS
	'Removes the webhook of a queue or of one tenant, and returns whether there was one. '
	'Requests under way finish. Needs admin access.';

-- http: POST /v1/queues/{queue}/webhook/rotate result secret
-- http: POST /v1/queues/{queue}/tenants/{tenant}/webhook/rotate result secret
-- router: errand._shard_of_queue(queue)
CREATE OR REPLACE FUNCTION errand.rotate_webhook_secret(
	queue text, tenant text DEFAULT NULL, secret text DEFAULT NULL,
	overlap interval DEFAULT '1 day')
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'errand_rotate_webhook_secret';
COMMENT ON FUNCTION errand.rotate_webhook_secret IS
	'Gives a webhook a new secret and returns it, or NULL if there is no such webhook. The one '
	'that it replaces signs too, until overlap has passed. Needs admin access.';

-- http: POST /v1/queues/{queue}/webhooks/resume result resumed
CREATE OR REPLACE FUNCTION errand.resume_webhooks(queue text DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_resume_webhooks';

-- router: same
COMMENT ON FUNCTION errand.resume_webhooks IS
	'Makes a queue''s webhooks active, and returns how many were held, gone or copied. Needs '
	'admin access; NULL is every queue to which you have it.';

CREATE OR REPLACE FUNCTION errand._webhook_home() RETURNS bigint
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'errand_webhook_home';

-- 5 is OUTAGES_TO_HOLD in src/store/webhook_row.h.  OFFSET has the jobs counted
-- once, and not for each row that is joined to the webhook.
-- http: GET /v1/webhooks rows queue, tenant NULLS FIRST
CREATE OR REPLACE VIEW errand.webhooks WITH (security_barrier) AS
SELECT w.queue, nullif(w.tenant, '') AS tenant, w.shown_url AS url, w.concurrency, s.state,
	CASE s.state WHEN 'held' THEN w.held_until END AS state_until,
	r.running, w.last_status, w.last_error, w.last_success_at
FROM errand._webhook w, LATERAL (
	SELECT CASE w.tenant WHEN '' THEN (
		SELECT count(*) FROM errand._active a
		WHERE a.queue = w.queue AND a.state = 'n' AND NOT EXISTS (
			SELECT FROM errand._webhook own WHERE own.queue = a.queue AND own.tenant = a.tenant))
	ELSE (
		SELECT count(*) FROM errand._active a
		WHERE a.queue = w.queue AND a.tenant_hash = hashtextextended(w.tenant, 0)
			AND a.tenant = w.tenant)
	END::integer AS running OFFSET 0) r, LATERAL (
	SELECT CASE
		WHEN w.home <> errand._webhook_home() THEN 'copied'
		WHEN w.gone THEN 'gone'
		WHEN w.held_until > statement_timestamp() OR w.outages >= 5 THEN 'held'
		ELSE 'active' END AS state) s
WHERE errand._may_read(w.queue);
COMMENT ON VIEW errand.webhooks IS
	'The webhooks of the queues that you may read, without their secrets and headers. The last '
	'three columns may be a second behind.';

-- router: same
COMMENT ON COLUMN errand.webhooks.queue IS 'The queue whose jobs it gets.';
COMMENT ON COLUMN errand.webhooks.tenant IS 'The tenant whose jobs it gets; NULL for the queue''s own.';
COMMENT ON COLUMN errand.webhooks.url IS 'Where they go, with *** in place of any password.';
COMMENT ON COLUMN errand.webhooks.concurrency IS 'The most requests that it is sent at once.';
COMMENT ON COLUMN errand.webhooks.state IS 'active, held, gone or copied.';
COMMENT ON COLUMN errand.webhooks.state_until IS
	'While it is held, when it may next be sent a request; otherwise NULL.';
COMMENT ON COLUMN errand.webhooks.running IS 'How many of its jobs are running.';
COMMENT ON COLUMN errand.webhooks.last_status IS
	'The HTTP status of its latest request; NULL if that had no reply, or there was none.';
COMMENT ON COLUMN errand.webhooks.last_error IS 'Why its latest request failed; NULL if it did not.';
COMMENT ON COLUMN errand.webhooks.last_success_at IS 'When it last answered 2xx; NULL if never.';

-- What a shard has for the router in sql/router.  A node number is an id's top
-- 8 bits, above 45 that count.

CREATE OR REPLACE FUNCTION errand.node() RETURNS integer
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS 'SELECT node FROM errand._node';
COMMENT ON FUNCTION errand.node IS
	'Returns this database''s node number as a shard, or NULL if it has none.';

CREATE OR REPLACE FUNCTION errand.set_node(node integer, force boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
	stranded bigint;
BEGIN
	IF node IS NULL THEN
		RAISE null_value_not_allowed USING MESSAGE = 'node must not be NULL';
	END IF;
	IF node = errand.node() THEN
		RETURN;
	END IF;
	-- An older snapshot would miss the jobs that the change waits for.
	IF current_setting('transaction_isolation') <> 'read committed' THEN
		RAISE invalid_transaction_state USING MESSAGE =
			'errand.set_node() needs isolation level READ COMMITTED';
	END IF;

	INSERT INTO errand._node (node) VALUES (node)
	ON CONFLICT (only_row) DO UPDATE SET node = excluded.node;

	stranded := least(
		(SELECT min(id) FROM errand._active), (SELECT min(id) FROM errand._waiting),
		(SELECT min(id) FROM errand._finished));
	IF stranded >> 45 <> node AND force IS NOT TRUE THEN
		RAISE object_in_use USING MESSAGE =
			format('cannot become node %s while jobs of node %s remain', node, stranded >> 45),
			DETAIL = format('A router would look elsewhere for job %s.', stranded),
			HINT = format('Keep node %s until those jobs are gone. If the router knows this '
				'database as that node already, pass force => true.', stranded >> 45);
	END IF;
	PERFORM errand._audit_owner('set_node', '', jsonb_build_object('node', node));
END
$$;
COMMENT ON FUNCTION errand.set_node IS
	'Gives this database its node number as a shard, from 0 to 255. New ids carry the number.'
	' Without force, it refuses while jobs of another number remain. For the database''s '
	'owner.';

-- PL/Proxy can send only SELECT.
CREATE OR REPLACE FUNCTION errand._wait(queues text[], timeout interval, OUT queue text)
LANGUAGE plpgsql AS 'BEGIN CALL errand.wait(queues, timeout, queue); END';

CREATE OR REPLACE FUNCTION errand._wait_for(id bigint, timeout interval, OUT state text, OUT result jsonb)
LANGUAGE plpgsql AS 'BEGIN CALL errand.wait_for(id, timeout, state, result); END';

-- These ask the registry in src/store/queue_parts.c.
CREATE OR REPLACE FUNCTION errand._queues_with_rows(queue text) RETURNS SETOF text
LANGUAGE c STABLE ROWS 20 AS 'MODULE_PATHNAME', 'errand_queues_with_rows';

CREATE OR REPLACE FUNCTION errand._part_tables() RETURNS SETOF text
LANGUAGE c STABLE ROWS 5 AS 'MODULE_PATHNAME', 'errand_part_tables';

-- Every queue that has, or is going to get, something here.  For the owner.
CREATE OR REPLACE FUNCTION errand._resident_queues() RETURNS SETOF text
LANGUAGE sql STABLE AS $$
	SELECT errand._queues_with_rows(NULL) COLLATE "C"
	UNION SELECT dead_letter_queue FROM errand._queue WHERE dead_letter_queue IS NOT NULL
	UNION SELECT errand._queue_names()		-- those on which consumers wait
$$;

-- What a shard does only for a router's sake.

CREATE OR REPLACE FUNCTION errand._remember_layout(version bigint, shards jsonb) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
	INSERT INTO errand._router_layout AS known (version, shards) VALUES ($1, $2)
	ON CONFLICT (only_row) DO UPDATE SET version = excluded.version, shards = excluded.shards
	WHERE known.version <= excluded.version
$$;

-- Returns that layout.  A router gives up on a call by closing its connection,
-- so this also has the session's statements stop when that happens.
CREATE OR REPLACE FUNCTION errand._greet_router(OUT version bigint, OUT shards jsonb)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
	SELECT set_config('client_connection_check_interval', '100', false);
	SELECT version, shards FROM errand._router_layout;
$$;

CREATE OR REPLACE FUNCTION errand._claim_for_router(
	queues text[], later text[], max_jobs integer = 1, lease interval = NULL, wait interval = NULL,
	worker text = NULL)
RETURNS SETOF errand.claimed_job LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'errand_claim_for_router';

-- Waits for the transactions, now open or prepared, that may have made a queue:
-- those that have drawn an id, or written a setting.  Returns NULL once they
-- have ended, or at the timeout a description of one that has not.
CREATE OR REPLACE FUNCTION errand._await_producers(timeout interval) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
	deadline timestamptz := clock_timestamp() + timeout;
	producers xid[];
	remaining text;
BEGIN
	WITH held AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
	SELECT array_agg(transactionid) INTO producers
	FROM held
	WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND virtualtransaction IN (
		SELECT virtualtransaction FROM held
		WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
			AND mode = 'RowExclusiveLock'
			AND relation IN (SELECT errand._part_tables()::regclass UNION SELECT 'errand._id'));
	LOOP
		SELECT coalesce('process ' || pid, 'prepared transaction ' || transactionid) INTO remaining
		FROM pg_locks WHERE transactionid = ANY (producers) AND mode = 'ExclusiveLock' LIMIT 1;
		IF remaining IS NULL OR clock_timestamp() >= deadline THEN
			RETURN remaining;
		END IF;
		PERFORM pg_sleep(0.02);
	END LOOP;
END
$$;

-- A shard's steps in moving a queue.  sql/router/60-move.sql puts them in order.
--
-- The source takes rows out of their tables and packs them in parcels, in one
-- transaction.  The target unpacks them and records their numbers, in one
-- transaction.  Only then does the source delete them.  So a job is in one
-- shard's tables or in a parcel, whatever fails, and any step can be repeated.
--
-- Meanwhile the queue has the setting "moving" on both.  It hands out no job,
-- promotes none, lets no lease lapse, and its groups admit none.
--
-- Queues that are tied move as one.  Their rows in _departure have one id, and
-- one stage.  Jobs go in batches, and those that are running go last.  But a job
-- must never find that its prerequisite is missing, so queues with edges go whole.
--
-- To take a departure back, the target first refuses the rest of it, for good.
-- That settles which parcels it has unpacked, and the source unpacks the others.
-- What has crossed returns by a departure of its own.
--
-- Each step takes the queues, in order, and a JSON object.  It names its departure
-- and locks that first, since a step that a lost router began may still be running.

-- The formats are those of the rows in parcels.
CREATE OR REPLACE FUNCTION errand._move(step text, queues text[], input text) RETURNS text
LANGUAGE c SET DateStyle = iso SET IntervalStyle = iso_8601 SET jit = off
AS 'MODULE_PATHNAME', 'errand_move';

CREATE OR REPLACE FUNCTION errand._await_writers(queue text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_await_writers';

CREATE OR REPLACE FUNCTION errand._take_jobs(queue text, max_jobs integer, every_state boolean)
RETURNS TABLE (line text, id bigint) LANGUAGE c AS 'MODULE_PATHNAME', 'errand_take_jobs';

CREATE OR REPLACE FUNCTION errand._take_rest(queue text)
RETURNS TABLE (line text, id bigint) LANGUAGE c AS 'MODULE_PATHNAME', 'errand_take_rest';

CREATE OR REPLACE FUNCTION errand._reserve_stretches(queue text, count integer)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'errand_reserve_stretches';

CREATE OR REPLACE FUNCTION errand._adopt(queue text, lines text[], stretches bigint[],
	places bigint[], prevails boolean)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_adopt';

CREATE OR REPLACE FUNCTION errand._give_way(queue text, id bigint, turn bigint)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_give_way';

CREATE OR REPLACE FUNCTION errand._end_hold(queue text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_end_hold';

CREATE OR REPLACE FUNCTION errand._handler_has_powers(queue text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'errand_handler_has_powers';

CREATE OR REPLACE FUNCTION errand._handler_arrived(queue text, mover oid, had_powers boolean)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_handler_arrived';

-- Those of the jobs that this shard has.  "moving" is the queue, if that is
-- moving.  A running job can be finished here until its departure is closed.
CREATE OR REPLACE FUNCTION errand._find_jobs(ids bigint[])
RETURNS TABLE (id bigint, moving text, may_finish boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
	RETURN QUERY
	WITH stored AS (
		SELECT j.id AS job, CASE WHEN q.moving THEN j.queue END,
			j.state = 'n' AND d.stage IS DISTINCT FROM 'closed'
		FROM (SELECT a.id, a.queue, a.state FROM errand._active a
			UNION ALL SELECT w.id, w.queue, w.state FROM errand._waiting w
			UNION ALL SELECT f.id, f.queue, f.state FROM errand._finished f) j
		LEFT JOIN errand._queue q USING (queue) LEFT JOIN errand._departure d USING (queue)
		WHERE j.id = ANY ($1)
	)
	TABLE stored
	UNION ALL
	SELECT job, d.queue, false
	FROM (SELECT l.id, min(l.queue) AS queue FROM errand._departure l GROUP BY l.id) d
	JOIN errand._parcel p ON p.departure = d.id, unnest(p.ids) job
	WHERE job = ANY ($1) AND (SELECT count(*) FROM stored) < cardinality($1);
END
$$;

-- The range of ids that this shard has of each node.  For the owner.
CREATE OR REPLACE FUNCTION errand._id_ranges()
RETURNS TABLE (node integer, first_id bigint, last_id bigint) LANGUAGE sql STABLE AS $$
	SELECT n, min(low), max(high)
	FROM generate_series(0, 255) n, LATERAL (VALUES (n::bigint << 45, (n + 1)::bigint << 45)) r (lo, hi),
		LATERAL (SELECT min(id), max(id) FROM errand._active WHERE id >= lo AND id < hi
			UNION ALL SELECT min(id), max(id) FROM errand._waiting WHERE id >= lo AND id < hi
			UNION ALL SELECT min(id), max(id) FROM errand._finished WHERE id >= lo AND id < hi) t (low, high)
	GROUP BY n HAVING min(low) IS NOT NULL
$$;

-- A job's queue, or NULL.  As a join, this could be planned to read every job.
CREATE OR REPLACE FUNCTION errand._queue_of(job bigint) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
	RETURN coalesce((SELECT queue FROM errand._waiting WHERE id = job),
		(SELECT queue FROM errand._active WHERE id = job),
		(SELECT queue FROM errand._finished WHERE id = job));
END
$$;

-- The other queues that are tied to these here, directly or through others: by
-- dead letters, by dependencies or by children.
CREATE OR REPLACE FUNCTION errand._tied_to(queues text[]) RETURNS text[]
LANGUAGE sql STABLE AS $$
	WITH RECURSIVE ties (one, other) AS MATERIALIZED (
		SELECT queue, dead_letter_queue FROM errand._queue WHERE dead_letter_queue IS NOT NULL
		UNION SELECT errand._queue_of(id), errand._queue_of(after_id) FROM errand._edge
	), tied (queue) AS (
		SELECT unnest($1) COLLATE "C"
		UNION SELECT b FROM tied JOIN (TABLE ties UNION ALL SELECT other, one FROM ties) t (a, b) ON a = queue
	)
	SELECT ARRAY(SELECT queue FROM tied WHERE queue <> ALL ($1))
$$;

CREATE OR REPLACE FUNCTION errand._has_part_of(queue text) RETURNS boolean
LANGUAGE sql STABLE AS $$
	SELECT EXISTS (SELECT FROM errand._queues_with_rows($1))
		OR EXISTS (SELECT FROM errand._queue WHERE dead_letter_queue = $1)
		OR EXISTS (SELECT FROM errand._departure WHERE queue = $1)
$$;

-- Whether a move has work here.  A queue's past counts, and so does a refused arrival.
CREATE OR REPLACE FUNCTION errand._has_any_of(queues text[]) RETURNS boolean
LANGUAGE sql STABLE AS $$
	SELECT EXISTS (SELECT FROM unnest($1) name WHERE errand._has_part_of(name))
		OR EXISTS (SELECT FROM errand._arrival WHERE queue = ANY ($1))
		OR EXISTS (SELECT FROM errand._audit WHERE queue = ANY ($1))
		OR EXISTS (SELECT FROM errand.history WHERE queue = ANY ($1))
$$;

-- The stretches of the turns that order the queues' jobs.  20 is STRETCH_BITS in
-- src/moves/moves.h.
CREATE OR REPLACE FUNCTION errand._turns_of(queues text[], OUT stretches bigint[], OUT oldest timestamptz)
LANGUAGE sql STABLE AS $$
	SELECT coalesce(array_agg(stretch ORDER BY stretch), '{}'), min(since)
	FROM (
		SELECT turn >> 20 AS stretch, min(since) AS since
		FROM (
			SELECT turn, coalesce(enqueued_at, run_at) AS since
			FROM errand._rows WHERE queue = ANY ($1) AND state_name IN ('blocked', 'ready', 'running')
			UNION ALL SELECT turn, NULL FROM errand._slot WHERE queue = ANY ($1)) turns
		GROUP BY 1) stretches
$$;

-- Where each of an arrival's stretches goes.
CREATE OR REPLACE FUNCTION errand._places(a errand._arrival) RETURNS bigint[]
LANGUAGE sql STABLE AS $$
	SELECT ARRAY(SELECT coalesce((a.origins ->> stretch::text)::bigint, a.first_stretch + n - 1)
		FROM unnest(a.stretches) WITH ORDINALITY s (stretch, n) ORDER BY n)
$$;

CREATE OR REPLACE FUNCTION errand._progress(a errand._arrival) RETURNS jsonb
LANGUAGE sql STABLE AS $$
	SELECT jsonb_build_object('departure', a.departure, 'received', a.received, 'unpacked', a.unpacked)
$$;

CREATE OR REPLACE FUNCTION errand._hold_queues(queues text[]) RETURNS void
LANGUAGE sql AS $$
	INSERT INTO errand._queue (queue, moving) SELECT unnest($1), true
	ON CONFLICT (queue) DO UPDATE SET moving = true
$$;

-- The queues' handlers and subscriptions, which act as roles.  They go from their
-- tables to the target's in no parcel, since other roles may write those.
CREATE OR REPLACE FUNCTION errand._agents_of(queues text[]) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
	powerful text[] := ARRAY(SELECT name FROM unnest(queues) name WHERE errand._handler_has_powers(name));
BEGIN
	RETURN jsonb_build_object(
		'handlers', ARRAY(
			SELECT to_jsonb(h) || jsonb_build_object('signature', '', 'had_powers', queue = ANY (powerful),
				'works', errand._handler_refusal(queue) IS NULL)
			FROM errand._handler h WHERE queue = ANY (queues)),
		'subscriptions', ARRAY(
			SELECT jsonb_build_object('queue', queue, 'topic', topic, 'filter', filter, 'role', role,
				'problem', errand._subscription_problem(queue, topic))
			FROM errand._subscription WHERE queue = ANY (queues)));
END
$$;

-- Unless they prevail, they only fill in gaps.
CREATE OR REPLACE FUNCTION errand._adopt_agents(agents jsonb, prevails boolean, mover oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	handler jsonb;
BEGIN
	INSERT INTO errand._subscription (topic, queue, filter, role)
	SELECT topic, queue, filter, role
	FROM jsonb_populate_recordset(NULL::errand._subscription, agents -> 'subscriptions')
	ON CONFLICT (topic, queue) DO UPDATE SET filter = excluded.filter, role = excluded.role WHERE prevails;

	FOR handler IN SELECT jsonb_array_elements(agents -> 'handlers') LOOP
		DELETE FROM errand._handler WHERE queue = handler ->> 'queue' AND prevails;
		INSERT INTO errand._handler SELECT * FROM jsonb_populate_record(NULL::errand._handler, handler)
		ON CONFLICT DO NOTHING;
		IF FOUND THEN
			PERFORM errand._handler_arrived(handler ->> 'queue', mover, (handler -> 'had_powers')::boolean);
		END IF;
	END LOOP;
END
$$;

-- Adopts them, and rolls that back.  Raises if a role is missing here, or if one
-- of them that works on its source would stop.
CREATE OR REPLACE FUNCTION errand._try_agents(agents jsonb, mover oid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	obstacle text;
BEGIN
	PERFORM errand._adopt_agents(agents, true, mover);
	SELECT format('the handler of queue "%s" could not run: %s', queue, refusal) INTO obstacle
	FROM jsonb_to_recordset(agents -> 'handlers') AS h (queue text, works boolean),
		errand._handler_refusal(queue) refusal
	WHERE works AND refusal IS NOT NULL
	UNION ALL
	SELECT format('queue "%s" subscribes to topic "%s", but %s', queue, topic, here)
	FROM jsonb_to_recordset(agents -> 'subscriptions') AS s (queue text, topic text, problem text),
		errand._subscription_problem(queue, topic) here
	WHERE here LIKE 'it gets no copies%' AND here IS DISTINCT FROM problem;
	IF obstacle IS NOT NULL THEN
		RAISE insufficient_privilege USING MESSAGE = 'on the target, ' || obstacle,
			HINT = 'Give the role the same rights there, or choose another role, and move the queue again.';
	END IF;
	RAISE no_data_found;
EXCEPTION
	WHEN no_data_found THEN
		RETURN;
	WHEN undefined_object THEN
		RAISE undefined_object USING MESSAGE = 'on the target, ' || SQLERRM,
			DETAIL = 'A handler or a subscription that would move needs it.',
			HINT = 'Create the role there, and move the queue again.';
END
$$;

-- What the router must know before it starts.  The target's input has "parts",
-- the sources' answers, and it raises if it could not take those.
CREATE OR REPLACE FUNCTION errand._move_survey(queues text[], input jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
	has_part boolean := errand._has_any_of(queues);
	part jsonb;
	clash text;
BEGIN
	FOR part IN SELECT jsonb_array_elements(input -> 'parts') LOOP
		IF part ->> 'version' <> (SELECT extversion FROM pg_extension WHERE extname = 'errand') THEN
			RAISE object_not_in_prerequisite_state USING MESSAGE =
				format('the shards of queue "%s" have different versions of errand', queues[1]),
				HINT = 'Run ALTER EXTENSION errand UPDATE on each.';
		END IF;
		SELECT name INTO clash FROM errand._cron WHERE queue <> part -> 'crons' ->> name;
		IF FOUND THEN
			RAISE duplicate_object USING MESSAGE =
				format('the target has a cron "%s" for another queue', clash),
				HINT = 'Give one of the two crons another name.';
		END IF;
		PERFORM errand._try_agents(part -> 'agents', (input ->> 'mover')::oid);
	END LOOP;

	RETURN jsonb_build_object(
		'version', (SELECT extversion FROM pg_extension WHERE extname = 'errand'),
		'has_part', has_part,
		'tied', CASE WHEN has_part AND NOT input ? 'parts' THEN errand._tied_to(queues) ELSE '{}' END,
		'crons', (SELECT jsonb_object_agg(name, queue) FROM errand._cron WHERE queue = ANY (queues)),
		'agents', errand._agents_of(queues));
END
$$;

-- Locks the departure that the input names, and returns the first of its rows.
-- Steps queue up on that one.
CREATE OR REPLACE FUNCTION errand._lock_departure(input jsonb) RETURNS errand._departure
LANGUAGE sql AS $$
	SELECT * FROM errand._departure WHERE id = ($1 ->> 'departure')::uuid ORDER BY queue LIMIT 1 FOR UPDATE
$$;

-- On a target: takes no more of the departure, and returns the last parcel that
-- it has unpacked.  The row stays until this shard has left the queues, or opened them.
CREATE OR REPLACE FUNCTION errand._move_refuse(queues text[], input jsonb) RETURNS bigint
LANGUAGE sql AS $$
	INSERT INTO errand._arrival (departure, queue, stretches, first_stretch, prevails, joins, returned_to)
	VALUES (($2 ->> 'departure')::uuid, $1[1], '{}', 0, false, false, $2 ->> 'source')
	ON CONFLICT (departure) DO UPDATE SET returned_to = excluded.returned_to
	RETURNING unpacked
$$;

-- On a source: ends a departure that its target has refused, and takes back the
-- parcels after "unpacked".  That is NULL if the target has been removed.
CREATE OR REPLACE FUNCTION errand._move_recall(queues text[], input jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	d errand._departure := errand._lock_departure(input);
	unpacked bigint := input ->> 'unpacked';
	packed text[];
BEGIN
	FOR packed IN
		SELECT lines FROM errand._parcel
		WHERE departure = d.id AND number > coalesce(unpacked, 0) ORDER BY number
	LOOP
		PERFORM errand._adopt(d.queue, packed, '{}', '{}', false);
	END LOOP;
	IF unpacked IS NULL THEN
		PERFORM errand._adopt_agents(jsonb_build_object('subscriptions', d.subscriptions), false, NULL);
		DELETE FROM errand._moved_subscription WHERE queue = ANY (queues);
	END IF;
	DELETE FROM errand._parcel WHERE departure = d.id;
	DELETE FROM errand._departure WHERE id = d.id;
END
$$;

-- On a source: holds the queues, and returns what the target must expect.  That
-- is nothing if they are not here.
CREATE OR REPLACE FUNCTION errand._move_depart(queues text[], input jsonb) RETURNS jsonb
LANGUAGE sql AS $$
	SELECT errand._hold_queues($1) WHERE errand._has_any_of($1);

	-- The sequence's own stretch is for jobs that come while the queues are held.
	WITH departure AS MATERIALIZED (
		SELECT gen_random_uuid() AS id,
			CASE WHEN EXISTS (SELECT FROM errand._edge WHERE errand._queue_of(id) = ANY ($1))
				THEN 'running' ELSE 'batches' END AS stage,
			ARRAY(SELECT unnest(stretches) UNION SELECT last_value >> 20 FROM errand._id ORDER BY 1),
			oldest
		FROM errand._turns_of($1)
	)
	INSERT INTO errand._departure (queue, target, id, stage, stretches, oldest)
	SELECT queue, input ->> 'target', departure.* FROM errand._queue, departure
	WHERE queue = ANY ($1) AND moving AND NOT EXISTS (SELECT FROM errand._departure WHERE queue = ANY ($1));

	SELECT jsonb_build_object('departure', id, 'stretches', stretches, 'oldest', oldest,
		'settings', ARRAY(SELECT q FROM errand._queue q WHERE queue = ANY ($1)),
		'sqs', ARRAY(SELECT s FROM errand._sqs_queue s WHERE queue = ANY ($1)),
		'agents', errand._agents_of($1),
		'origins', (SELECT jsonb_object_agg(place, stretch)
			FROM errand._arrival a, unnest(a.stretches, errand._places(a)) AS s (stretch, place)
			WHERE a.queue = ANY ($1) AND a.returned_to = d.target))
	FROM errand._departure d WHERE queue = $1[1]
$$;

-- Takes a source's settings.  Unless they prevail, they only fill in gaps.
CREATE OR REPLACE FUNCTION errand._adopt_settings(plan jsonb, prevails boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	theirs jsonb;
	ours jsonb;
BEGIN
	FOR theirs IN SELECT jsonb_strip_nulls(jsonb_array_elements(plan -> 'settings')) LOOP
		DELETE FROM errand._queue q WHERE queue = theirs ->> 'queue'
		RETURNING jsonb_strip_nulls(to_jsonb(q)) INTO ours;
		INSERT INTO errand._queue SELECT * FROM jsonb_populate_record(NULL::errand._queue,
			CASE WHEN prevails THEN ours || theirs ELSE theirs || ours END);
	END LOOP;

	FOR theirs IN SELECT jsonb_array_elements(plan -> 'sqs') LOOP
		DELETE FROM errand._sqs_queue WHERE queue = theirs ->> 'queue' AND prevails;
		INSERT INTO errand._sqs_queue SELECT * FROM jsonb_populate_record(NULL::errand._sqs_queue, theirs)
		ON CONFLICT DO NOTHING;
	END LOOP;
END
$$;

-- On the target: holds the queues, and finds room for the turns of each source.
-- The parts of a split queue go in order of age, so one that is older than the
-- part here takes the turns below that, if there are any.  Returns how far each
-- departure has come.
CREATE OR REPLACE FUNCTION errand._move_expect(queues text[], input jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
	plans jsonb := input -> 'plans';
	own record;
	lowest bigint;
	first bigint;
	source record;
BEGIN
	PERFORM errand._hold_queues(queues);
	SELECT * INTO own FROM errand._turns_of(queues)
	WHERE EXISTS (SELECT FROM jsonb_to_recordset(plans) AS p (departure uuid)
		WHERE p.departure NOT IN (SELECT departure FROM errand._arrival));
	lowest := least(own.stretches[1],
		(SELECT min(first_stretch) FROM errand._arrival WHERE queue = ANY (queues)));

	FOR source IN
		SELECT plan, p.*, p.oldest < own.oldest AS is_older
		FROM jsonb_array_elements(plans) plan, jsonb_to_record(plan)
			AS p (departure uuid, stretches bigint[], oldest timestamptz, prevails boolean, origins jsonb)
		WHERE p.departure NOT IN (SELECT departure FROM errand._arrival)
		ORDER BY CASE WHEN p.oldest < own.oldest THEN p.oldest END DESC NULLS LAST, p.oldest
	LOOP
		-- The turns below may be those of jobs that are coming back.
		IF source.is_older AND lowest >= cardinality(source.stretches)
			AND NOT plans @? '$[*].origins.*'
		THEN
			lowest := lowest - cardinality(source.stretches);
			first := lowest;
		ELSE
			first := errand._reserve_stretches(queues[1], cardinality(source.stretches));
		END IF;
		INSERT INTO errand._arrival (departure, queue, stretches, first_stretch, origins, prevails, joins)
		VALUES (source.departure, queues[1], source.stretches, first, source.origins, source.prevails,
			own.stretches <> '{}' OR jsonb_array_length(plans) > 1);
		PERFORM errand._adopt_settings(source.plan, source.prevails);
	END LOOP;

	-- These are taken at every call, as the sources are about to give them up.
	PERFORM errand._adopt_agents(plan -> 'agents', (plan -> 'prevails')::boolean, (input ->> 'mover')::oid)
	FROM jsonb_array_elements(plans) plan;
	DELETE FROM errand._moved_subscription WHERE queue = ANY (queues);

	RETURN (SELECT jsonb_object_agg(departure, errand._progress(a))
		FROM errand._arrival a WHERE queue = ANY (queues));
END
$$;

-- On a source, once the target has the subscriptions, and gets the copies.  They
-- are remembered in case the target is lost.
CREATE OR REPLACE FUNCTION errand._move_hand_over(queues text[], input jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	d errand._departure := errand._lock_departure(input);
BEGIN
	UPDATE errand._departure
	SET subscriptions = coalesce(subscriptions, errand._agents_of(queues) -> 'subscriptions')
	WHERE queue = d.queue;
	WITH gone AS (DELETE FROM errand._subscription WHERE queue = ANY (queues) AND FOUND RETURNING topic, queue)
	INSERT INTO errand._moved_subscription TABLE gone ON CONFLICT DO NOTHING;
END
$$;

-- On a source: waits for the transactions that added to the queues before it heard
-- of the move.
CREATE OR REPLACE FUNCTION errand._move_await_writers(queues text[], input jsonb) RETURNS bigint
LANGUAGE sql AS $$
	SELECT count(errand._await_writers(queue)) FROM unnest($1) queue
$$;

-- At this error, the router takes the move back and makes it again.
CREATE OR REPLACE FUNCTION errand._start_over(reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	RAISE feature_not_supported USING MESSAGE = 'the move cannot go on as it began: ' || reason,
		HINT = 'Call errand.move_queue() again.';
END
$$;

-- Takes the edges of jobs that have been taken, and the outcomes that those need.
-- Follow-ups stay behind, but the target cannot work out which jobs have yet to be
-- cancelled with their parents.  So it is sent a FOLLOW_CANCEL for each.
CREATE OR REPLACE FUNCTION errand._take_edges(ids bigint[]) RETURNS SETOF text
LANGUAGE plpgsql AS $$
DECLARE
	outcomes bigint[] := ARRAY(
		SELECT DISTINCT o.id FROM errand._edge e JOIN errand._outcome o ON o.id = e.after_id
		WHERE e.id = ANY (ids));
	other bigint := (
		SELECT id
		FROM (SELECT after_id FROM errand._edge WHERE id = ANY (ids)
			UNION ALL SELECT id FROM errand._edge WHERE after_id = ANY (ids)) e (id)
		WHERE errand._queue_of(id) IS NOT NULL LIMIT 1);
BEGIN
	IF other IS NOT NULL THEN
		PERFORM errand._start_over(format('it has been tied to job %s', other));
	END IF;
	RETURN QUERY
	SELECT format('_followup(%s,0,%s,0,x,*,,)', child, parent)
	FROM (SELECT id, first FROM errand._followup WHERE kind = 'x' AND id = ANY (ids)
		UNION ALL
		SELECT e.after_id, e.id FROM errand._followup f JOIN errand._edge e USING (id)
		WHERE f.kind = 'c' AND e.after_id <= f.last AND (e.id = ANY (ids) OR e.after_id = ANY (ids))
	) doomed (child, parent);

	-- The lock waits for any edge that is being added: see outcome_hold().
	RETURN QUERY SELECT '_outcome' || o::text FROM errand._outcome o WHERE id = ANY (outcomes) FOR UPDATE;
	RETURN QUERY
	WITH gone AS (DELETE FROM errand._edge e WHERE id = ANY (ids) RETURNING e::text AS edge)
	SELECT '_edge' || edge FROM gone;
	DELETE FROM errand._outcome o
	WHERE id = ANY (outcomes) AND NOT EXISTS (SELECT FROM errand._edge WHERE after_id = o.id);
END
$$;

-- Takes one kind of row, and packs it in parcels of about 2 MB, numbered on from
-- "packed".  Returns the last number, and the jobs' ids.
CREATE OR REPLACE FUNCTION errand._pack(departure uuid, queue text, kind text, max_jobs integer,
	edges_of bigint[], INOUT packed bigint, OUT jobs bigint[])
LANGUAGE sql AS $$
	WITH taken (line, id, n) AS (
		SELECT * FROM errand._take_jobs(queue, max_jobs, kind = 'jobs') WITH ORDINALITY
		WHERE kind IN ('jobs', 'idle jobs')
		UNION ALL SELECT * FROM errand._take_rest(queue) WITH ORDINALITY
		WHERE kind = 'rest'
		UNION ALL SELECT line, NULL, n FROM errand._take_edges(edges_of) WITH ORDINALITY e (line, n)
		WHERE kind = 'edges'
	), parcels AS (
		INSERT INTO errand._parcel (departure, number, is_last, ids, lines)
		SELECT $1, packed + row_number() OVER (ORDER BY part), false,
			array_agg(id) FILTER (WHERE id IS NOT NULL), array_agg(line ORDER BY n)
		FROM (SELECT *, sum(octet_length(line)) OVER (ORDER BY n) >> 21 AS part FROM taken) parts
		GROUP BY part
		RETURNING ids
	)
	SELECT packed + (SELECT count(*) FROM parcels), ARRAY(SELECT unnest(ids) FROM parcels)
$$;

-- Packs a batch, or all that is left once the departure is closed.
CREATE OR REPLACE FUNCTION errand._pack_next(queues text[], d errand._departure) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	batch CONSTANT integer := 2000;
	began CONSTANT timestamptz := clock_timestamp();
	last bigint := d.packed;
	room integer := batch;
	name text;
	jobs bigint[];
BEGIN
	IF d.stage = 'batches' THEN
		FOREACH name IN ARRAY queues LOOP
			SELECT * INTO last, jobs FROM errand._pack(d.id, name, 'idle jobs', room, NULL, last);
			room := room - cardinality(jobs);
			IF EXISTS (SELECT FROM errand._edge WHERE id = ANY (jobs) OR after_id = ANY (jobs))
				OR EXISTS (SELECT FROM errand._followup WHERE kind = 'x' AND id = ANY (jobs))
			THEN
				d.stage := 'closed';
			END IF;
			EXIT WHEN room = 0;
		END LOOP;
		IF room > 0 AND d.stage = 'batches' THEN
			d.stage := 'running';
		END IF;
	END IF;

	IF d.stage = 'closed' THEN
		FOREACH name IN ARRAY errand._tied_to(queues) LOOP
			PERFORM errand._start_over(format('it has been tied to queue "%s"', name));
		END LOOP;

		-- The crons go first, so that they make no more jobs here.
		FOREACH name IN ARRAY queues LOOP
			last := (errand._pack(d.id, name, 'rest', NULL, NULL, last)).packed;
		END LOOP;

		-- A job can die into a queue that has been gone through.  But a producer
		-- on a shard that has forgotten its layout must not keep this going.
		LOOP
			FOREACH name IN ARRAY queues LOOP
				LOOP
					SELECT * INTO last, jobs FROM errand._pack(d.id, name, 'jobs', batch, NULL, last);
					EXIT WHEN cardinality(jobs) < batch;
				END LOOP;
			END LOOP;
			EXIT WHEN NOT EXISTS (SELECT FROM errand._rows WHERE queue = ANY (queues)
				AND (coalesce(enqueued_at, run_at) <= began OR workflow <> 0 OR source_queue IS NOT NULL));
		END LOOP;
		FOR part IN d.packed + 1 .. last LOOP
			SELECT ids INTO jobs FROM errand._parcel WHERE departure = d.id AND number = part;
			last := (errand._pack(d.id, d.queue, 'edges', NULL, jobs, last)).packed;
		END LOOP;
		d.stage := 'packed';
	END IF;

	UPDATE errand._parcel SET is_last = true WHERE departure = d.id AND number = last;
	UPDATE errand._departure SET stage = d.stage, packed = last WHERE id = d.id;
END
$$;

-- On a source: given how far the target has come, returns the next parcel, or
-- NULL if there is none for now.
CREATE OR REPLACE FUNCTION errand._move_send(queues text[], progress jsonb) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
	received bigint := progress ->> 'received';
	d errand._departure := errand._lock_departure(progress);
BEGIN
	IF d.id IS NULL THEN
		PERFORM errand._start_over('its source has taken it back');
	END IF;
	DELETE FROM errand._parcel
	WHERE departure = d.id AND number <= (progress ->> 'unpacked')::bigint;
	IF received >= d.packed OR NOT EXISTS (SELECT FROM errand._parcel WHERE departure = d.id) THEN
		PERFORM errand._pack_next(queues, d);
	END IF;
	RETURN (SELECT to_json(p) FROM (
		SELECT departure, number, is_last, lines FROM errand._parcel
		WHERE departure = d.id AND number > received ORDER BY number LIMIT 1) p);
END
$$;

-- On the target: takes a parcel.  Those that were packed together are unpacked
-- together.  Returns how far the departure has come.
CREATE OR REPLACE FUNCTION errand._move_receive(queues text[], input jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
	parcel errand._parcel := jsonb_populate_record(NULL::errand._parcel, input);
	a errand._arrival;
	earlier text[];
BEGIN
	SELECT * INTO STRICT a FROM errand._arrival WHERE departure = parcel.departure FOR UPDATE;
	IF a.returned_to IS NOT NULL THEN
		PERFORM errand._start_over('its target has refused the rest');
	ELSIF parcel.number > a.received AND NOT parcel.is_last THEN
		INSERT INTO errand._parcel SELECT (parcel).*;
	ELSIF parcel.number > a.received THEN
		FOR earlier IN
			SELECT lines FROM errand._parcel WHERE departure = a.departure ORDER BY number
		LOOP
			PERFORM errand._adopt(a.queue, earlier, a.stretches, errand._places(a), a.prevails);
		END LOOP;
		PERFORM errand._adopt(a.queue, parcel.lines, a.stretches, errand._places(a), a.prevails);
		DELETE FROM errand._parcel WHERE departure = a.departure;
		a.unpacked := parcel.number;
	END IF;

	UPDATE errand._arrival SET received = greatest(received, parcel.number), unpacked = a.unpacked
	WHERE departure = a.departure RETURNING * INTO a;
	RETURN errand._progress(a);
END
$$;

-- On a source: the running jobs that are still worth waiting for.  With "ours",
-- those are the ones that this database is working on, and could not finish
-- elsewhere.  30 s is DEFAULT_TIMEOUT in src/webhooks/delivery.h.
CREATE OR REPLACE FUNCTION errand._move_count_running(queues text[], input jsonb) RETURNS bigint
LANGUAGE sql AS $$
	SELECT count(*) FROM errand._active j JOIN errand._queue q USING (queue)
	WHERE queue = ANY ($1) AND state = 'n' AND CASE
		WHEN NOT (input -> 'ours')::boolean AND lease_until > now() THEN true
		WHEN worker = 'errand handler' THEN errand._handler_running(queue) > 0
			AND now() < coalesce(started_at + coalesce(j.timeout, q.timeout), 'infinity')
		WHEN worker = 'errand webhook' THEN
			now() < least(lease_until, started_at + coalesce(j.timeout, q.timeout, '30 s'))
		END
$$;

-- On a source: from now on, calls for its running jobs wait too.
CREATE OR REPLACE FUNCTION errand._move_close(queues text[], input jsonb) RETURNS void
LANGUAGE sql AS $$
	UPDATE errand._departure SET stage = 'closed' WHERE id = (SELECT id FROM errand._lock_departure($2))
$$;

CREATE OR REPLACE FUNCTION errand._forget_arrivals(queues text[]) RETURNS void
LANGUAGE sql AS $$
	WITH gone AS (DELETE FROM errand._arrival WHERE queue = ANY ($1) RETURNING departure)
	DELETE FROM errand._parcel WHERE departure IN (TABLE gone)
$$;

-- On a source, once the target has everything: forgets the queues.
CREATE OR REPLACE FUNCTION errand._move_leave(queues text[], input jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	d errand._departure := errand._lock_departure(input);
	name text;
BEGIN
	IF d.id IS NULL OR EXISTS (SELECT FROM errand._parcel WHERE departure = d.id) THEN
		RAISE object_in_use USING MESSAGE = format('queue "%s" still has jobs to send', queues[1]),
			HINT = 'Call errand.move_queue() again.';
	END IF;
	PERFORM errand._forget_arrivals(queues);
	DELETE FROM errand._departure WHERE id = d.id;
	DELETE FROM errand._handler WHERE queue = ANY (queues);
	DELETE FROM errand._queue WHERE queue = ANY (queues);
	DELETE FROM errand._sqs_queue WHERE queue = ANY (queues);
	FOREACH name IN ARRAY queues LOOP
		IF NOT errand._has_part_of(name) THEN
			PERFORM errand.drop_queue(name);	-- for its counters, and the parts that a move drops
		END IF;
		PERFORM errand._end_hold(name);
	END LOOP;
END
$$;

-- On the target, once every source has left: lets the queues run.
CREATE OR REPLACE FUNCTION errand._move_open(queues text[], input jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	UPDATE errand._queue SET moving = NULL WHERE queue = ANY (queues) AND moving;
	IF EXISTS (SELECT FROM errand._departure WHERE queue = ANY (queues)) THEN
		RAISE object_in_use USING MESSAGE = format('queue "%s" is leaving this shard', queues[1]);
	END IF;

	-- Each part of a split queue has given out its own slots.
	IF EXISTS (SELECT FROM errand._arrival WHERE queue = ANY (queues) AND joins) THEN
		PERFORM errand._give_way(queue, id, turn)
		FROM (
			SELECT s.queue, s.id, s.turn, s.group_hash, j.state,
				row_number() OVER (PARTITION BY s.queue, s.group_hash
					ORDER BY j.state IS NOT DISTINCT FROM 'r', s.turn) AS place
			FROM errand._slot s LEFT JOIN errand._active j USING (id)
			WHERE s.queue = ANY (queues) AND NOT s.follower) s
		JOIN errand._queue q USING (queue)
		WHERE state = 'r' AND (place > coalesce(q.group_concurrency, 1) OR EXISTS (
			SELECT FROM errand._waiting b
			WHERE b.queue = s.queue AND b.state = 'b' AND b.group_hash = s.group_hash
				AND b.turn < s.turn));
	END IF;

	PERFORM errand._forget_arrivals(queues);
	PERFORM errand._end_hold(name) FROM unnest(queues) name;
END
$$;

-- The steps run as the extension's owner, through _move(), which checks its caller.

-- A shard's own copy of the layout, by which it passes requests on while the
-- router is down.  src/store/shard_map.c reads it.
--
--   {"version": 7, "edition": 7, "self": "a", "secret": TEXT,
--    "shards": [{"shard": "a", "url": "http://a:8432", "nodes": [1]}, ...],
--    "placed": {QUEUE: SHARD, ...},
--    "moves": {QUEUE: {"shard": TARGET, "sources": [SHARD, ...], "held": BOOL}, ...},
--    "moved": [{"shard": SHARD, "first_id": ID, "last_id": ID}, ...]}

-- As a constraint, it also sees the rows that a restore or a subscription writes.
CREATE OR REPLACE FUNCTION errand._shard_map_written() RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'errand_shard_map_written';

CREATE TABLE errand._shard_map (
	only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
	map jsonb NOT NULL,
	CONSTRAINT written CHECK (errand._written(NULL)),
	CONSTRAINT announced CHECK (errand._shard_map_written())
) USING heap;

SELECT pg_catalog.pg_extension_config_dump('errand._shard_map', '');

CREATE OR REPLACE FUNCTION errand._remember_map(map jsonb) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
	INSERT INTO errand._shard_map AS known (map) VALUES ($1)
	ON CONFLICT (only_row) DO UPDATE SET map = excluded.map
	WHERE known.map -> 'version' <= excluded.map -> 'version'
$$;

-- A router's sessions ask for this, whatever their role.
CREATE OR REPLACE FUNCTION errand._map_edition() RETURNS bigint
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$ SELECT (map -> 'edition')::bigint FROM errand._shard_map $$;

CREATE OR REPLACE FUNCTION errand.forget_layout() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
	UPDATE errand._shard_map SET map = map - 'edition' - 'secret' || '{"shards": []}' WHERE map -> 'shards' <> '[]';
	IF FOUND THEN
		PERFORM errand._audit_owner('forget_layout', '', '{}');
	END IF;
END
$$;
COMMENT ON FUNCTION errand.forget_layout IS
	'Lets a shard that has been removed, or a copy of a shard, stand alone and accept every queue. '
	'For the database''s owner.';


-- How a router keeps tokens, SQS keys and grants alike on its shards: see
-- sql/router/12-access.sql.  Each is an "entry" in JSON.  These run as their caller,
-- and change access through the public functions, which check and audit it.

CREATE OR REPLACE FUNCTION errand._list_access() RETURNS SETOF jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' AS $$
	SELECT jsonb_build_object('kind', 'token', 'name', name, 'role', rolname,
		'hash', encode(hash, 'hex'), 'expires_at', expires_at)
	FROM errand._token JOIN pg_roles r ON r.oid = role
	UNION ALL
	SELECT jsonb_build_object('kind', 'sqs_key', 'name', name, 'role', rolname,
		'access_key_id', access_key_id, 'secret', secret)
	FROM errand._sqs_key JOIN pg_roles r ON r.oid = role
	UNION ALL
	SELECT jsonb_build_object('kind', 'grant', 'role', role, 'access', access, 'queue', queue)
	FROM errand.grants
$$;

-- Returns whether there was such a token or key.  For a grant it returns true, or
-- NULL if the role does not exist here.
CREATE OR REPLACE FUNCTION errand._remove_access(entry jsonb) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
	IF entry ->> 'kind' = 'token' THEN
		RETURN errand.drop_token(entry ->> 'name');
	ELSIF entry ->> 'kind' = 'sqs_key' THEN
		RETURN errand.drop_sqs_key(entry ->> 'name');
	END IF;
	PERFORM errand.revoke_access(rolname, entry ->> 'access', entry ->> 'queue')
	FROM pg_roles WHERE rolname = entry ->> 'role';
	RETURN nullif(FOUND, false);
END
$$;

-- Makes a token that this transaction has created the same as another shard's.
CREATE OR REPLACE FUNCTION errand._copy_token(name text, hash bytea, expires_at timestamptz)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'errand_copy_token';

-- Adds the entries that it lacks, after it has removed what is only in "removed".
CREATE OR REPLACE FUNCTION errand._add_access(entries jsonb, removed jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
	e record;
BEGIN
	PERFORM errand._remove_access(gone) FROM jsonb_array_elements(removed) gone
	WHERE gone IN (
		SELECT CASE WHEN own ? 'name'
			THEN jsonb_build_object('kind', own -> 'kind', 'name', own -> 'name') ELSE own END
		FROM (SELECT errand._list_access() EXCEPT SELECT jsonb_array_elements(entries)) others (own));

	FOR e IN
		SELECT fields.*
		FROM (SELECT jsonb_array_elements(entries) EXCEPT SELECT errand._list_access()) lacking (entry),
			jsonb_to_record(entry) AS fields (kind text, name text, role name, hash text,
				expires_at timestamptz, access_key_id text, secret text, access text, queue text)
	LOOP
		IF e.kind = 'token' THEN
			PERFORM errand.create_token(e.name, e.role);
			PERFORM errand._copy_token(e.name, decode(e.hash, 'hex'), e.expires_at);
		ELSIF e.kind = 'sqs_key' THEN
			PERFORM errand.create_sqs_key(e.name, e.role, e.access_key_id, e.secret);
		ELSE
			PERFORM errand.grant_access(e.role, e.access, e.queue);
		END IF;
	END LOOP;
END
$$;


-- A lease of zero is no longer a setting, except as the visibility of an SQS queue.
UPDATE errand._queue q SET lease = NULL
WHERE lease = '0' AND NOT EXISTS (SELECT FROM errand._sqs_queue s WHERE s.queue = q.queue);

-- A private view shows its rows with no check of access.  Where default privileges
-- opened one, a dump of 0.2.0 or earlier has a GRANT on it, and none on the tables.
-- So the scheduler calls this when it starts, and when a restore ends.
CREATE OR REPLACE FUNCTION errand._close_private_views() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
	stray record;
BEGIN
	FOR stray IN
		SELECT DISTINCT c.oid::regclass AS view,
			CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS role
		FROM pg_class c, aclexplode(c.relacl) a
		WHERE c.relnamespace = 'errand'::regnamespace AND c.relkind = 'v' AND c.relname ~ '^_'
			AND a.grantor = c.relowner AND NOT has_table_privilege(a.grantee, 'errand._active', 'SELECT')
			AND EXISTS (SELECT FROM pg_depend d
				WHERE (d.classid, d.objid, d.deptype) = (c.tableoid, c.oid, 'e'))
	LOOP
		EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', stray.view, stray.role);
		RAISE LOG 'errand revoked all on % from %, who may not read its tables', stray.view, stray.role;
	END LOOP;
END
$$;

-- Who may use the views and functions.  Wherever a GRANT or REVOKE is written, both
-- scripts run it at their end: see sql/common/98-privileges.sql.







-- Binds users' views and routines to the successors of what 04-replace.update.sql
-- moved away.  Each keeps its identity, and so its privileges and its dependents.
--
-- We make one as a superuser, since its owner may have no right to create objects
-- in its schema.  But reading a constant of a user's type can run the checks of a
-- domain, which are that user's code.  Such an object is made as its owner.
DO $$
DECLARE
	object record;
	reason text;
BEGIN
	FOR object IN
		SELECT DISTINCT pg_describe_object(holder_class, holder, 0) AS description, definition,
			CASE WHEN NOT EXISTS (
				SELECT FROM pg_depend d JOIN pg_type t ON (t.tableoid, t.oid) = (d.refclassid, d.refobjid)
				WHERE (d.classid, d.objid) = (r.classid, r.objid) AND t.typtype <> 'e'
					AND (t.typtype <> 'b' OR t.typelem <> 0)
					AND (t.typnamespace NOT IN ('errand'::regnamespace, 'errand_setup'::regnamespace)
						OR NOT (SELECT rolsuper FROM pg_roles WHERE oid = t.typowner)))
			THEN NULL
			WHEN holder_class = 'pg_proc'::regclass THEN (SELECT proowner FROM pg_proc WHERE oid = holder)
			ELSE (SELECT relowner FROM pg_class WHERE oid = holder) END AS maker
		FROM errand_setup.rebuilt r
	LOOP
		BEGIN
			PERFORM errand_setup.run_outside(object.definition, object.maker);
		EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
			RAISE dependent_objects_still_exist USING
				MESSAGE = format('cannot update errand because %s cannot be rebuilt', object.description),
				DETAIL = SQLERRM,
				HINT = 'Drop it, update errand, and create it again, all in one transaction.';
		END;
	END LOOP;

	-- The last part drops the outgoing objects, and must take nothing else along.
	SELECT string_agg(DISTINCT format('%s depends on the old errand.%I.',
		pg_describe_object(classid, objid, objsubid), name), E'\n')
	INTO reason FROM errand_setup.dependents
	WHERE (pg_identify_object(holder_class, holder, 0)).schema IS DISTINCT FROM 'errand_setup';
	IF reason IS NOT NULL THEN
		RAISE dependent_objects_still_exist USING
			MESSAGE = 'cannot update errand because other objects depend on what it replaces',
			DETAIL = reason,
			HINT = 'Drop those objects, update errand, and create them again, all in one transaction.';
	END IF;
END
$$;

-- A subscription does not gain the update's new tables by itself.
DO $$
DECLARE
	subscription name := (
		SELECT min(s.subname) FROM pg_subscription s JOIN pg_subscription_rel r ON r.srsubid = s.oid
		WHERE ('pg_class'::regclass, r.srrelid) IN (TABLE errand_setup.members));
	missing text := (
		SELECT string_agg(c.oid::regclass::text, ', ' ORDER BY c.relname)
		FROM pg_extension e JOIN pg_class c ON c.oid = ANY (e.extconfig)
		WHERE c.relnamespace = 'errand'::regnamespace AND c.relkind = 'r'
			AND c.oid NOT IN (SELECT srrelid FROM pg_subscription_rel));
BEGIN
	IF subscription IS NOT NULL AND missing IS NOT NULL THEN
		RAISE WARNING 'subscription "%" lacks some of errand''s tables', subscription USING
			DETAIL = format('It lacks %s.', missing),
			HINT = format('Once the publisher is updated too, run ALTER SUBSCRIPTION %I REFRESH PUBLICATION.',
				subscription);
	END IF;
END
$$;

-- Every script ends by setting all privileges afresh, in three steps:
--
-- 1. Each object goes back to the server's plain privileges.  This undoes what
--    ALTER DEFAULT PRIVILEGES gave it, in this script or in an earlier one.
-- 2. errand's own GRANTs and REVOKEs run.  The server records the result as the
--    initial privileges, which pg_dump leaves out.
-- 3. The administrator's changes are made again, outside the script, so that
--    pg_dump goes on writing them.

-- What a new object has now, it has from default privileges.  They may keep a
-- public function from PUBLIC, but not a private one that errand's views call.
INSERT INTO errand_setup.old_privileges
SELECT kind, name, grantor, grantee, privilege, is_grantable, place, true
FROM errand_setup.privileges
WHERE NOT is_initial AND (kind, name) NOT IN (TABLE errand_setup.old_objects);

INSERT INTO errand_setup.old_revocations
SELECT * FROM errand_setup.revocations
WHERE name !~ '^_' AND (kind, name) NOT IN (TABLE errand_setup.old_objects);

CREATE FUNCTION errand_setup.role_name(grantee oid) RETURNS text LANGUAGE sql
RETURN CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END;

DO $$
DECLARE
	object record;
BEGIN
	FOR object IN
		SELECT kind, identity, owner, grantees
		FROM errand_setup.objects o LEFT JOIN (
			SELECT kind, name, string_agg(DISTINCT errand_setup.role_name(grantee), ', ') AS grantees,
				bool_and(is_initial) AS are_initial
			FROM errand_setup.privileges GROUP BY kind, name) held USING (kind, name)
		WHERE acl <> plain_acl OR initial_acl <> plain_acl OR NOT are_initial
	LOOP
		PERFORM errand_setup.run_outside(format('REVOKE ALL ON %s %s FROM %s CASCADE',
			object.kind, object.identity, coalesce(object.grantees, 'PUBLIC')));
		EXECUTE format('GRANT ALL ON %s %s TO %s%s', object.kind, object.identity, object.owner::regrole,
			CASE WHEN object.kind IN ('ROUTINE', 'TYPE') THEN ', PUBLIC' END);
	END LOOP;
END
$$;

-- sql-script: privileges
GRANT USAGE ON SCHEMA errand TO PUBLIC;
GRANT SELECT, UPDATE ON errand._id TO pg_database_owner;
GRANT SELECT, INSERT ON errand._active, errand._waiting, errand._finished,
	errand._payload, errand._key, errand._slot, errand._queue, errand._grant
	TO pg_database_owner;
REVOKE EXECUTE ON FUNCTION errand._jobs_removed() FROM PUBLIC;
GRANT SELECT, INSERT ON errand._cron TO pg_database_owner;
GRANT SELECT, INSERT ON errand._token TO pg_database_owner;
GRANT SELECT, INSERT ON errand._sqs_key, errand._sqs_queue, errand._sqs_attempt,
	errand._sqs_move TO pg_database_owner;
GRANT SELECT, INSERT, UPDATE ON errand._node TO pg_database_owner;
GRANT SELECT, INSERT, UPDATE ON errand._router_layout TO pg_database_owner;
GRANT SELECT, INSERT ON errand._rate TO pg_database_owner;
GRANT SELECT, INSERT ON errand._turn, errand._tenant TO pg_database_owner;
GRANT EXECUTE ON FUNCTION errand._filter_path, errand._filter_flaw TO pg_database_owner;
GRANT SELECT, INSERT ON errand._handler_error TO pg_database_owner;
GRANT SELECT, INSERT ON errand._handler TO pg_database_owner;
GRANT SELECT, INSERT ON errand._subscription TO pg_database_owner;
REVOKE EXECUTE ON FUNCTION errand._cluster_secret FROM PUBLIC;
GRANT SELECT, INSERT ON errand._edge, errand._outcome, errand._step, errand._followup
	TO pg_database_owner;
GRANT SELECT, INSERT ON errand._departure, errand._arrival, errand._parcel TO pg_database_owner;
GRANT SELECT, INSERT ON errand._moved_subscription TO pg_database_owner;
GRANT SELECT, INSERT ON errand._audit TO pg_database_owner;
GRANT SELECT ON errand.audit TO PUBLIC;
GRANT SELECT, INSERT ON errand._history TO pg_database_owner;
GRANT SELECT ON errand.history TO PUBLIC;
GRANT EXECUTE ON FUNCTION errand._subscription_problem TO PUBLIC;
GRANT SELECT, INSERT ON errand._webhook TO pg_database_owner;
GRANT SELECT ON errand.webhooks TO PUBLIC;
REVOKE EXECUTE ON FUNCTION errand._take_jobs, errand._take_rest, errand._reserve_stretches,
	errand._adopt, errand._give_way, errand._end_hold, errand._handler_has_powers,
	errand._handler_arrived, errand._queue_of, errand._tied_to, errand._has_part_of,
	errand._has_any_of, errand._turns_of, errand._places, errand._progress, errand._hold_queues,
	errand._agents_of, errand._adopt_agents, errand._try_agents, errand._adopt_settings,
	errand._lock_departure, errand._start_over, errand._take_edges, errand._pack, errand._pack_next,
	errand._forget_arrivals, errand._move_survey, errand._move_refuse, errand._move_recall,
	errand._move_depart, errand._move_expect, errand._move_hand_over, errand._move_send,
	errand._move_receive, errand._move_count_running, errand._move_close, errand._move_leave,
	errand._move_open, errand._await_writers, errand._move_await_writers FROM PUBLIC;
GRANT SELECT, INSERT, UPDATE ON errand._shard_map TO pg_database_owner;
REVOKE EXECUTE ON FUNCTION errand.forget_layout FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand.forget_layout TO pg_database_owner;
REVOKE EXECUTE ON FUNCTION errand._list_access, errand._remove_access, errand._copy_token,
	errand._add_access FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand._list_access, errand._remove_access, errand._copy_token,
	errand._add_access TO pg_database_owner;
GRANT SELECT ON errand.jobs, errand.queues, errand.workers, errand.grants, errand.crons,
	errand.tokens, errand.metrics TO PUBLIC;
GRANT SELECT ON errand.sqs_keys TO pg_database_owner;
REVOKE EXECUTE ON FUNCTION errand._confine_ids, errand.set_node FROM PUBLIC;
GRANT EXECUTE ON FUNCTION errand._confine_ids, errand.set_node TO pg_database_owner;
GRANT SELECT ON errand.tenants TO PUBLIC;
GRANT SELECT ON errand.dependencies TO PUBLIC;
GRANT SELECT ON errand.handlers TO PUBLIC;
GRANT SELECT ON errand.subscriptions TO PUBLIC;

CREATE UNLOGGED TABLE errand_setup.intended AS
SELECT kind, name, grantee, privilege FROM errand_setup.privileges;

-- An initial privilege that errand did not give came from default privileges.  It
-- is kept only where errand gives the same to PUBLIC: the administrator may have
-- revoked that, and be counting on this.
DO $$
DECLARE
	change record;
	losers text;
BEGIN
	FOR change IN
		SELECT grantor, format('GRANT %s ON %s %s TO %s%s', privilege, kind, identity,
			errand_setup.role_name(grantee), CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END) AS command
		FROM errand_setup.old_privileges JOIN errand_setup.objects USING (kind, name)
		WHERE NOT is_initial OR grantee <> 0 AND (kind, name, 0, privilege) IN (TABLE errand_setup.intended)
		ORDER BY grantor IS NOT NULL, privilege LIKE '%)', place	-- a grant option before its use
	LOOP
		BEGIN
			PERFORM errand_setup.run_outside(change.command, change.grantor);
		EXCEPTION WHEN insufficient_privilege THEN
			RAISE WARNING 'left out %', change.command USING DETAIL =
				format('Role %s gave that privilege, and no longer may.', change.grantor::regrole);
		END;
	END LOOP;

	PERFORM errand_setup.run_outside(
		format('REVOKE %s ON %s %s FROM %s', privilege, kind, identity, errand_setup.role_name(grantee)))
	FROM errand_setup.old_revocations JOIN errand_setup.intended USING (kind, name, grantee, privilege)
	JOIN errand_setup.objects USING (kind, name);

	SELECT string_agg(DISTINCT errand_setup.role_name(grantee), ', ') INTO losers
	FROM errand_setup.old_privileges JOIN errand_setup.old_objects USING (kind, name)
	WHERE is_initial AND kind = 'TABLE' AND name ~ '^_'
		AND (kind, name, grantee) NOT IN (SELECT kind, name, grantee FROM errand_setup.intended)
		AND (kind, name) IN (SELECT kind, name FROM errand_setup.objects);
	IF losers IS NOT NULL THEN
		RAISE WARNING 'default privileges had opened errand''s private tables to %', losers USING
			DETAIL = 'This update has taken those privileges back.',
			HINT = 'Grant SELECT again to a role that dumps or replicates the database.';
	END IF;
END
$$;

DROP SCHEMA errand_setup CASCADE;
