"""Databases that the released libraries filled are updated, dumped and restored."""

import re
from types import SimpleNamespace

import pytest

from helpers import raises
from ops_helpers import check_timers, serve, wait_for_worker
from releases import (
    converted, differences, dump_of, restart_with, restore, skip_without, update)

STATES = {"scheduled", "blocked", "ready", "running", "completed", "dead", "cancelled"}

# These do not grow with the jobs, so an update may rewrite them.
SMALL_TABLES = {"_cron", "_grant", "_handler", "_sqs_key", "_subscription", "_token"}

USERS_OBJECTS = """
    CREATE VIEW my_jobs AS SELECT * FROM errand.jobs;
    CREATE VIEW my_queues AS SELECT * FROM errand.queues;
    CREATE VIEW ping WITH (security_barrier) AS SELECT errand.enqueue('pings') AS id;
    CREATE VIEW over_ping AS SELECT id FROM ping;
    COMMENT ON VIEW ping IS 'mine';
    GRANT SELECT ON ping TO app;
    CREATE FUNCTION send(body jsonb) RETURNS bigint BEGIN ATOMIC
        SELECT errand.enqueue('mine', body, group_key => 'g', metadata => '{"via": "send"}');
    END;
    CREATE FUNCTION send_later() RETURNS bigint
        RETURN errand.schedule('mine', '{}', '2200-01-01', 7);
    CREATE FUNCTION take() RETURNS SETOF errand.claimed_job BEGIN ATOMIC
        SELECT * FROM errand.claim('mine');
    END;
    CREATE FUNCTION tune() RETURNS void BEGIN ATOMIC
        SELECT errand.configure_queue('mine', max_attempts => 3, reset => '{lease}');
    END;
    ALTER FUNCTION send OWNER TO app"""
# All of those objects but their bodies.
USERS_CATALOG = """
    SELECT oid, relname, relowner, relacl::text, reloptions, obj_description(oid, 'pg_class')
    FROM pg_class WHERE relnamespace = 'public'::regnamespace
    UNION ALL
    SELECT oid, proname, proowner, proacl::text, proconfig, obj_description(oid, 'pg_proc')
    FROM pg_proc WHERE pronamespace = 'public'::regnamespace ORDER BY 1"""

# An administrator's changes to every function and view, in both directions.
LOCK_DOWN = """
    ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
    REVOKE ALL ON ALL ROUTINES IN SCHEMA errand FROM PUBLIC;
    REVOKE ALL ON ALL TABLES IN SCHEMA errand FROM PUBLIC;
    GRANT EXECUTE ON ALL ROUTINES IN SCHEMA errand TO app;
    GRANT EXECUTE ON FUNCTION errand.enqueue TO app WITH GRANT OPTION;
    GRANT SELECT ON errand.jobs, errand.queues TO app;
    GRANT SELECT (id, state) ON errand.jobs TO outsider;
    GRANT SELECT ON errand._active TO app;
    GRANT CREATE ON SCHEMA errand TO app;
    SET ROLE app; GRANT EXECUTE ON FUNCTION errand.enqueue TO friend; RESET ROLE"""
PRIVILEGES = """
    SELECT proname,
        ARRAY(SELECT unnest(coalesce(proacl, acldefault('f', proowner)))::text ORDER BY 1)
    FROM pg_proc WHERE pronamespace = 'errand'::regnamespace
    UNION ALL
    SELECT relname,
        ARRAY(SELECT unnest(coalesce(relacl, acldefault('r', relowner)))::text ORDER BY 1)
    FROM pg_class WHERE relnamespace = 'errand'::regnamespace AND relkind NOT IN ('i', 'c')
    UNION ALL
    SELECT attname, attacl::text[] FROM pg_attribute
    WHERE attrelid = 'errand.jobs'::regclass AND attacl IS NOT NULL
    UNION ALL
    SELECT nspname, ARRAY(SELECT unnest(nspacl)::text ORDER BY 1)
    FROM pg_namespace WHERE nspname = 'errand'"""


@pytest.fixture(params=["0.1.0", "0.2.0", "0.1.0+0.2.0"])
def history(request):
    """The releases that a database has had."""
    return request.param.split("+")


@pytest.fixture
def old(history, make_old_db):
    """A database on a server that runs the first of them."""
    db = make_old_db(history[0])
    assert db.value("SELECT extversion FROM pg_extension WHERE extname = 'errand'") == history[0]
    db.run("CREATE ROLE app LOGIN; CREATE ROLE outsider LOGIN; CREATE ROLE friend")
    return db


@pytest.fixture
def age(history, released):
    """age(db) takes a database through the rest of them."""
    def age(db, extension="errand"):
        for release in history[1:]:
            update(released(release), db, extension)

    return age


def stored(db):
    """The rows of each table that has any, without their NULLs."""
    tables = db.column("SELECT tablename FROM pg_tables WHERE schemaname = 'errand'")
    return {table: rows for table in tables if (rows := db.column(
        f"SELECT jsonb_strip_nulls(to_jsonb(t)) FROM errand.{table} t ORDER BY 1"))}


def check_stored(db, before):
    """Every row is still here with all its values, though it may have gained some."""
    after = stored(db)
    for table, rows in before.items():
        assert len(after[table]) == len(rows), table
        for row in rows:
            assert any(row.items() <= kept.items() for kept in after[table]), (table, row)


def files(db):
    return set(db.rows("""SELECT relname, relfilenode FROM pg_class
        WHERE relnamespace = 'errand'::regnamespace AND relkind IN ('r', 'S')"""))


def fill(db):
    db.call("set_node", 0)
    db.call("configure_queue", "q", lease="1 day", keep_completed="90 days")
    for finish in ("complete(%s, '{\"ok\": 1}')", "fail(%s, 'no', permanent => true)",
                   "fail(%s, 'later', retry_in => '1 day')"):
        db.enqueue("q")
        db.run(f"SELECT errand.{finish}", db.claim_one("q").receipt)
    db.call("cancel", db.enqueue("q"))
    db.enqueue("q", group_key="g")
    running = db.claim_one("q")
    blocked = db.enqueue("q", group_key="g")
    keyed = db.enqueue("q", unique_key="k", delay="1 year")
    db.enqueue("large", {"text": "x" * 100_000})
    db.run("SELECT errand.enqueue('bulk', to_jsonb(n), n % 3) FROM generate_series(1, 300) n")
    db.call("set_cron", "leap", "0 9 29 2 *", "q", timezone="Europe/Paris")
    db.call("grant_access", "app", "produce", "app.*")
    token = db.call("create_token", "token", "app")
    db.call_rows("create_sqs_key", "key", "app")
    db.run("""INSERT INTO errand._sqs_queue (queue, tags) VALUES ('q', '{"team": "mail"}');
        INSERT INTO errand._sqs_attempt (queue, attempt_id, leases) VALUES ('q', 'attempt', '');
        INSERT INTO errand._sqs_move (queue, allowed, status, to_move)
        VALUES ('q', '{}', 'COMPLETED', 0)""")
    db.run(USERS_OBJECTS)

    rows = stored(db)
    assert len(rows) >= 15 and set(db.column("SELECT state FROM errand.jobs")) == STATES
    return SimpleNamespace(
        running=running, blocked=blocked, keyed=keyed, token=token, rows=rows,
        jobs=db.rows("SELECT * FROM my_jobs ORDER BY id"))


def check_filled(db, filled):
    """What fill() stored is all here, and works."""
    check_stored(db, filled.rows)
    assert db.rows("SELECT * FROM my_jobs ORDER BY id") == filled.jobs
    assert db.rows("SELECT id, blocked_by FROM errand.jobs WHERE blocked_by IS NOT NULL") == [
        (filled.blocked, "group")]
    assert db.enqueue("q", unique_key="k", timeout=None, unique_until="claimed") == filled.keyed
    assert db.call("complete", filled.running.receipt)
    assert db.claim_one("q").id == filled.blocked
    assert [job.payload for job in db.claim("bulk", 3)] == [3, 6, 9]
    assert db.claim_one("large").payload == {"text": "x" * 100_000}
    check_timers(db)

    db.run("SELECT tune()")
    id = db.value("SELECT send('[1]')")
    assert db.job(db.value("SELECT send_later()")).priority == 7
    assert db.row("SELECT id, payload, group_key, metadata, max_attempts FROM take()") == (
        id, [1], "g", {"via": "send"}, 3)
    assert db.row("SELECT running, scheduled FROM my_queues WHERE queue = 'mine'") == (1, 1)

    assert db.job(db.value("SELECT id FROM over_ping")).queue == "pings"

    api = serve(db).client(filled.token)
    assert api.enqueue("app.mail") > id
    api.post("/v1/queues/q/jobs", {}).refused(403, "42501")


def test_the_update_keeps_everything_and_equals_a_fresh_install(stage, old, age, make_db):
    filled = fill(old)
    before, users = files(old), old.rows(USERS_CATALOG)
    age(old)
    update(stage, old)
    assert {name for name, _ in before - files(old)} <= SMALL_TABLES
    assert old.rows(USERS_CATALOG) == users

    fresh = make_db(old.cluster)
    fresh.call("set_node", 0)
    assert differences(old, fresh) == []
    dump = dump_of(old)
    assert "_0_1" not in dump and not re.search("^(GRANT|REVOKE) .* errand", dump, re.M)
    check_filled(old, filled)
    check_filled(restore(make_db, old.cluster, dump), filled)


def test_a_dump_of_the_release_restores_into_a_fresh_install(stage, old, age, history, make_db):
    filled = fill(old)
    age(old)
    dump = dump_of(old)
    update(stage, old)
    assert ("errand._enqueue_0_1(" in dump) == (len(history) > 1)
    check_filled(restore(make_db, old.cluster, converted(dump) if history[1:] else dump), filled)


@pytest.mark.parametrize("history", [["0.1.0"], ["0.2.0"]], ids="+".join)
def test_until_the_update_nothing_changes_and_a_dump_is_whole(stage, old, make_db):
    filled = fill(old)
    restart_with(stage, old)
    wait_for_worker(old, "scheduler", "waiting", "does not match")
    for query in ("send('1')", "take()", "tune()", "my_jobs", "my_queues", "errand.verify()",
                  "errand.metrics", f"errand.complete('{filled.running.receipt}')"):
        with raises("55000", "ALTER EXTENSION errand UPDATE"):
            old.run(f"SELECT * FROM {query}")
    assert stored(old) == filled.rows
    check_filled(restore(make_db, old.cluster, dump_of(old)), filled)

    with old.transaction(force_rollback=True):
        old.run("ALTER EXTENSION errand UPDATE")
        assert old.value("SHOW search_path") == '"$user", public'
        old.enqueue("q")
    with raises("55000"):
        old.enqueue("q")
    old.run("ALTER EXTENSION errand UPDATE")
    check_filled(old, filled)


def check_kept(db, before):
    """Every public object is still here, and all that are have the privileges that they had."""
    after = dict(db.rows(PRIVILEGES))
    kept = {name: acl for name, acl in before.items() if name in after or name[0] != "_"}
    assert {name: after[name] for name in kept} == kept


def check_locked_down(db, before):
    check_kept(db, before)
    for role in ("app", "outsider"):
        db.call("grant_access", role, "admin")
    app = db.connect(user="app")
    app.enqueue("q")
    assert app.queue("q").ready == 1
    with raises("42501", "permission denied for function enqueue"):
        db.connect(user="outsider").enqueue("q")


def test_an_administrators_privileges_outlast_the_update_and_dumps(stage, old, age, make_db):
    old.run(LOCK_DOWN)
    before = dict(old.rows(PRIVILEGES))
    age(old)
    old_dump = dump_of(old)
    update(stage, old)
    check_locked_down(restore(make_db, old.cluster, converted(old_dump)), before)
    check_locked_down(restore(make_db, old.cluster, dump_of(old)), before)
    check_locked_down(old, before)

    # The server knows of each privilege that was carried over, and so can remove it.
    old.run("DROP OWNED BY app")
    assert [name for name, acl in old.rows(PRIVILEGES) if "app=" in "".join(acl)] == []


@pytest.mark.parametrize("history", [["0.1.0"]], ids="+".join)
def test_the_update_replaces_no_function_that_is_not_its_own(stage, old):
    restart_with(stage, old)
    old.run("CREATE FUNCTION errand._listed_queues(among text[]) RETURNS SETOF text RETURN 'mine'")
    with raises("55000", "not a member of extension"):
        old.run("ALTER EXTENSION errand UPDATE")
    old.run("DROP FUNCTION errand._listed_queues; ALTER EXTENSION errand UPDATE")


def test_the_router_is_updated_after_its_shard(stage, old, age, make_db):
    skip_without(stage, "errand_router")
    old.call("set_node", 1)
    router = make_db(old.cluster, extension=False)
    router.run(f"""CREATE EXTENSION errand_router CASCADE;
        CREATE SERVER a FOREIGN DATA WRAPPER plproxy OPTIONS (
            p0 'host={old.cluster.directory} port={old.cluster.port} dbname={old.name}');
        CREATE USER MAPPING FOR PUBLIC SERVER a;
        SELECT errand.add_shard('a');
        {USERS_OBJECTS}; {LOCK_DOWN.replace('_active', '_shard')};
        GRANT SELECT ON ALL TABLES IN SCHEMA errand TO app""")
    before = dict(router.rows(PRIVILEGES))
    age(old)
    age(router, "errand_router")
    old_dump = dump_of(router)
    update(stage, old)
    router.reconnect()
    first = router.enqueue("mine", group_key="g")
    router.call("configure_queue", "passing", lease="1 day")
    router.enqueue("passing")
    assert router.queue("passing").ready == 1
    assert router.call("complete", router.claim_one("passing").receipt)
    assert router.call("drop_queue", "passing")

    update(stage, router, "errand_router")
    for db in (router, restore(make_db, old.cluster, dump_of(router)),
               restore(make_db, old.cluster, converted(old_dump))):
        check_kept(db, before)
        db.run("SELECT tune()")
        id = db.value("SELECT send('2')")
        assert db.row("SELECT shard, max_attempts FROM my_jobs WHERE id = %s", id) == ("a", 3)
        assert db.job(id).blocked_by == "group"
        assert db.row("SELECT queue, routed FROM my_queues") == ("mine", True)
    assert router.value("SELECT id FROM take()") == first

    # A role that could use every function still can.
    router.run("GRANT USAGE ON FOREIGN SERVER a TO app")
    old.call("grant_access", "app", "admin")
    app = router.connect(user="app")
    id = app.enqueue("locked")
    (job,) = app.call_rows("claim_any", ["locked"])
    assert app.column("SELECT errand.complete_many(%s)", [job.receipt]) == [id]
    assert not app.call("cancel", id) and app.state(id) == "completed"
