"""A database that the released 0.1.0 library filled is updated, dumped and restored.

That library is built from the repository's history, once, under build/.
"""

import fcntl
import os
import subprocess
from types import SimpleNamespace

import pytest

from helpers import raises
from ops_helpers import check_timers, serve, wait_for_worker
from tools.release import IS_CHECKOUT
from tools.stage import ROOT, Stage, clean_environment, run

RELEASE_COMMIT = "16dd0d52cf6cc7fe9e33f2869706b42ce1240316"
CATALOG = (ROOT / "tests/upgrade/catalog.sql").read_text()
STATES = {"scheduled", "blocked", "ready", "running", "completed", "dead", "cancelled"}

USERS_OBJECTS = """
    CREATE VIEW my_jobs AS SELECT * FROM errand.jobs;
    CREATE VIEW my_queues AS SELECT * FROM errand.queues;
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
    END"""

# An administrator's changes to every function and view, in both directions.
LOCK_DOWN = """
    ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
    REVOKE ALL ON ALL ROUTINES IN SCHEMA errand FROM PUBLIC;
    REVOKE ALL ON ALL TABLES IN SCHEMA errand FROM PUBLIC;
    GRANT EXECUTE ON ALL ROUTINES IN SCHEMA errand TO app;
    GRANT EXECUTE ON FUNCTION errand.enqueue TO app WITH GRANT OPTION;
    GRANT SELECT ON errand.jobs, errand.queues TO app;
    GRANT CREATE ON SCHEMA errand TO app"""
PRIVILEGES = """
    SELECT proname,
        ARRAY(SELECT unnest(coalesce(proacl, acldefault('f', proowner)))::text ORDER BY 1)
    FROM pg_proc WHERE pronamespace = 'errand'::regnamespace
    UNION ALL
    SELECT relname,
        ARRAY(SELECT unnest(coalesce(relacl, acldefault('r', relowner)))::text ORDER BY 1)
    FROM pg_class WHERE relnamespace = 'errand'::regnamespace"""


class ReleasedStage(Stage):
    """A private server with 0.1.0 in it."""

    def _install(self):
        tree = ROOT / "build" / f"errand-0.1.0-for-{self.version.split()[1]}"
        tree.mkdir(parents=True, exist_ok=True)
        env = clean_environment()
        env["PATH"] = self.config("bindir") + os.pathsep + env["PATH"]
        with open(tree / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (tree / "Makefile").exists():
                run("git", "archive", "--output", tree / "sources.tar", RELEASE_COMMIT, cwd=ROOT)
                run("tar", "-xf", "sources.tar", cwd=tree)
            run("make", "-s", f"-j{os.cpu_count()}", "install", f"PG_CONFIG={self.pg_config}",
                "COPT=-O0 -g0 -U_FORTIFY_SOURCE", f"DESTDIR={self.root / 'install'}",
                cwd=tree, env=env)


@pytest.fixture(scope="module")
def released():
    if not IS_CHECKOUT or subprocess.run(
            ["git", "cat-file", "-e", RELEASE_COMMIT], cwd=ROOT).returncode != 0:
        pytest.skip("these sources have no git history to build 0.1.0 from")
    with ReleasedStage() as stage:
        yield stage


@pytest.fixture
def old(released, make_cluster, make_db):
    """A database on a server that runs 0.1.0."""
    db = make_db(make_cluster(stage=released))
    assert db.value("SELECT extversion FROM pg_extension WHERE extname = 'errand'") == "0.1.0"
    db.run("CREATE ROLE app LOGIN; CREATE ROLE outsider LOGIN")
    return db


def restart_with(stage, db):
    """Run the database's server with this checkout's library from now on."""
    db.cluster.stop()
    db.cluster.stage, db.cluster.bindir = stage, stage.bindir
    db.cluster.start()
    db.reconnect()


def restore(make_db, cluster, dump):
    db = make_db(cluster, extension=False)
    cluster.run("psql", "-qX", "-v", "ON_ERROR_STOP=1", "-d", db.name, input=dump)
    return db


def dump_of(db):
    return db.cluster.run("pg_dump", db.name)


def stored(db):
    """Each table's rows, without what a new column holds: NULL, or a generated value."""
    tables = db.column("SELECT tablename FROM pg_tables WHERE schemaname = 'errand'")
    return {table: db.column(
        f"SELECT jsonb_strip_nulls(to_jsonb(t)) - %s::text[] FROM errand.{table} t ORDER BY 1",
        ["scope", "due_at", "name_hash"] if table == "_cron" else [])
        for table in tables}


def files(db):
    return set(db.rows("""SELECT oid, relfilenode FROM pg_class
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
    assert all(rows.values()) and set(db.column("SELECT state FROM errand.jobs")) == STATES
    return SimpleNamespace(
        running=running, blocked=blocked, keyed=keyed, token=token, rows=rows,
        jobs=db.rows("SELECT * FROM my_jobs ORDER BY id"))


def check_filled(db, filled):
    """What fill() stored is all here, and works."""
    assert filled.rows.items() <= stored(db).items()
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

    api = serve(db).client(filled.token)
    assert api.enqueue("app.mail") > id
    api.post("/v1/queues/q/jobs", {}).refused(403, "42501")


def test_the_update_keeps_everything_and_rewrites_only_the_crons(stage, old, make_db):
    filled = fill(old)
    before = files(old)
    crons = set(old.rows("SELECT oid, relfilenode FROM pg_class WHERE relname = '_cron'"))
    restart_with(stage, old)
    old.connect().run("ALTER EXTENSION errand UPDATE")
    assert before - files(old) == crons

    fresh = make_db(old.cluster)
    fresh.call("set_node", 0)
    assert sorted(set(old.column(CATALOG)) ^ set(fresh.column(CATALOG))) == []
    check_filled(old, filled)


def test_the_updated_databases_dump_restores(stage, old, make_db):
    filled = fill(old)
    restart_with(stage, old)
    old.run("ALTER EXTENSION errand UPDATE")
    check_filled(restore(make_db, old.cluster, dump_of(old)), filled)


def test_a_dump_of_the_release_restores_into_a_fresh_install(stage, old, make_db):
    filled = fill(old)
    dump = dump_of(old)
    restart_with(stage, old)
    check_filled(restore(make_db, old.cluster, dump), filled)
    old.run("DROP EXTENSION errand CASCADE")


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


def check_locked_down(db, before):
    after = dict(db.rows(PRIVILEGES))
    assert {name: after[name] for name in before} == before
    for role in ("app", "outsider"):
        db.call("grant_access", role, "admin")
    app = db.connect(user="app")
    app.enqueue("q")
    assert app.queue("q").ready == 1
    with raises("42501", "permission denied for function enqueue"):
        db.connect(user="outsider").enqueue("q")


def test_an_administrators_privileges_outlast_the_update_and_a_dump(stage, old, make_db):
    old.run(LOCK_DOWN)
    before = dict(old.rows(PRIVILEGES))
    restart_with(stage, old)
    old.run("ALTER EXTENSION errand UPDATE")
    check_locked_down(restore(make_db, old.cluster, dump_of(old)), before)
    check_locked_down(old, before)

    # The server knows of each privilege that was carried over, and so can remove it.
    old.run("DROP OWNED BY app")
    assert [name for name, acl in old.rows(PRIVILEGES) if "app=" in "".join(acl)] == []


def test_a_dump_of_the_release_may_grant_on_the_old_signatures(stage, old, make_db):
    old.run(LOCK_DOWN)
    before = dict(old.rows(PRIVILEGES))
    dump = dump_of(old)
    restart_with(stage, old)
    old.run("DROP EXTENSION errand")
    check_locked_down(restore(make_db, old.cluster, dump), before)


def test_the_update_replaces_no_function_that_is_not_its_own(stage, old):
    restart_with(stage, old)
    old.run("CREATE FUNCTION errand._listed_queues(among text[]) RETURNS SETOF text RETURN 'mine'")
    with raises("55000", "not a member of extension"):
        old.run("ALTER EXTENSION errand UPDATE")
    old.run("DROP FUNCTION errand._listed_queues; ALTER EXTENSION errand UPDATE")


def test_the_router_is_updated_after_its_shard(stage, old, make_db):
    if not (stage.sharedir / "extension/plproxy.control").exists():
        pytest.skip(f"PL/Proxy is not installed for {stage.version}")
    old.call("set_node", 1)
    router = make_db(old.cluster, extension=False)
    router.run(f"""CREATE EXTENSION errand_router CASCADE;
        CREATE SERVER a FOREIGN DATA WRAPPER plproxy OPTIONS (
            p0 'host={old.cluster.directory} port={old.cluster.port} dbname={old.name}');
        CREATE USER MAPPING FOR PUBLIC SERVER a;
        SELECT errand.add_shard('a');
        {USERS_OBJECTS}; {LOCK_DOWN}""")
    before = dict(router.rows(PRIVILEGES))
    restart_with(stage, old)
    router.reconnect()
    old.run("ALTER EXTENSION errand UPDATE")
    first = router.value("SELECT send('1')")

    router.run("ALTER EXTENSION errand_router UPDATE")
    for db in (router, restore(make_db, old.cluster, dump_of(router))):
        assert before.items() <= dict(db.rows(PRIVILEGES)).items()
        db.run("SELECT tune()")
        id = db.value("SELECT send('2')")
        assert db.row("SELECT shard, max_attempts FROM my_jobs WHERE id = %s", id) == ("a", 3)
        assert db.job(id).blocked_by == "group"
        assert db.row("SELECT queue, routed FROM my_queues") == ("mine", True)
    assert router.value("SELECT id FROM take()") == first

    # A role that could use every function of 0.1.0 still can.
    router.run("GRANT USAGE ON FOREIGN SERVER a TO app")
    router.run("GRANT SELECT ON errand._shard, errand._placement, errand._layout TO app")
    old.call("grant_access", "app", "admin")
    app = router.connect(user="app")
    id = app.enqueue("locked")
    (job,) = app.call_rows("claim_any", ["locked"])
    assert app.column("SELECT errand.complete_many(%s)", [job.receipt]) == [id]
    assert not app.call("cancel", id) and app.state(id) == "completed"
