"""An updated database is held against a fresh one.

Each release in sql/releases is installed, filled and updated. So is the present
script under another name, which keeps its rows in step with its tables.
"""

import pytest

from helpers import raises
from releases import differences, skip_without
from tools.release import EXTENSIONS, PREVIOUS, RELEASES, VERSION, snapshot

PRESENT = snapshot()
FROZEN = sorted(path.stem.split("--") for path in RELEASES.glob("*.rows"))


@pytest.fixture
def offer(stage):
    """Adds a script to the server's, for one test."""
    added = []

    def add(name, text):
        path = stage.sharedir / "extension" / f"{name}.sql"
        with open(path, "x") as script:
            script.write(text)
        path.chmod(0o644)
        added.append(path)

    yield add
    for path in added:
        path.unlink()


@pytest.fixture
def update(stage, cluster, make_db, offer):
    """update(extension, version, script, rows) -> the database, and its differences."""
    def install(extension, version, rows):
        db = make_db(cluster, extension=False)
        db.run(f"ALTER DATABASE {db.name} SET errand.scheduler = off")
        db.run(f"CREATE EXTENSION {extension} VERSION '{version}' CASCADE")
        if rows:
            db.run(rows)
        return db

    def update(extension, version, script, rows):
        skip_without(stage, extension)
        offer(f"{extension}--{version}", script)
        db = install(extension, version, rows)
        before = contents(db)
        assert [table for table, stored in before.items() if not stored] == [], "tables lack rows"
        db.run(f"ALTER EXTENSION {extension} UPDATE")

        fresh = install(extension, VERSION, None)
        if extension == "errand":
            fresh.call("set_node", 0)
        return db, differences(db, fresh) + lost(before, db)

    return update


def contents(db):
    """_followup is left out, since even a scheduler that is off empties it."""
    tables = db.column("""SELECT tablename FROM pg_tables
        WHERE schemaname = 'errand' AND tablename <> '_followup'""")
    return {table: db.column(f"SELECT to_jsonb(t) FROM errand.{table} t") for table in tables}


def lost(before, db):
    """The rows that no longer have all their values."""
    after = contents(db)
    return [
        f"row of {table}: {row}" for table, rows in before.items() for row in rows
        if not any(row.items() <= kept.items() for kept in after.get(table, []))
    ]


def check_it_works(extension, db):
    if extension == "errand_router":
        assert db.call("shard_of", "q") == "b"
        return
    db.run(f"ALTER DATABASE {db.name} RESET errand.scheduler")
    assert db.call("retry", 6)
    for n in (1, 2, 6, 4):
        job = db.claim_one("q")
        assert (job.id, job.payload) == (n, {"n": n})
        db.call("complete", job.receipt)
    assert db.claim_one("later").id == 5
    assert db.enqueue("q") > 100


def present(extension):
    return [PRESENT[f"{extension}--{VERSION}.{kind}"] for kind in ("sql", "rows")]


@pytest.mark.parametrize("extension, version", FROZEN + [[name, None] for name in EXTENSIONS])
def test_an_updated_release_equals_a_fresh_install(update, offer, extension, version):
    if version:
        script, rows = (
            (RELEASES / f"{extension}--{version}.{kind}").read_text() for kind in ("sql", "rows"))
    else:
        script, rows = present(extension)
    if version in (None, VERSION):
        # Once this version is frozen, any change to it needs a new one.
        version = "same"
        offer(f"{extension}--same--{VERSION}", "")
    db, unequal = update(extension, version, script, rows)
    assert unequal == []
    check_it_works(extension, db)


# What an older version might have had, and what its update would have to do.
CHANGES = {
    "default": ("ALTER TABLE errand._sqs_move ALTER moved SET DEFAULT 12345",
                "ALTER TABLE errand._sqs_move ALTER moved SET DEFAULT 0"),
    "index": ("CREATE INDEX _spare ON errand._finished (priority)", "DROP INDEX errand._spare"),
    "option": ("ALTER TABLE errand._payload SET (fillfactor = 50)",
               "ALTER TABLE errand._payload RESET (fillfactor)"),
    "grant": ("REVOKE SELECT ON errand.crons FROM PUBLIC",
              "GRANT SELECT ON errand.crons TO PUBLIC"),
    "function": ("ALTER FUNCTION errand.cancel STRICT",
                 "ALTER FUNCTION errand.cancel CALLED ON NULL INPUT"),
    "dump": ("SELECT pg_extension_config_dump('errand._key', 'WHERE false')",
             "SELECT pg_extension_config_dump('errand._key', '')"),
}


def test_a_forgotten_change_or_a_lost_row_is_caught(update, offer):
    script, rows = present("errand")
    script += "".join(f"{old};" for old, _ in CHANGES.values())
    offer(f"errand--old--{VERSION}", "DELETE FROM errand._token")
    _, unequal = update("errand", "old", script, rows)
    for start, word in [
        ("column", "12345"), ("relation", "_spare"), ("relation", "fillfactor=50"),
        ("relation", "(crons,"), ("routine", "errand.cancel("), ("dumps", "WHERE false"),
        ("row of", "_token"),
    ]:
        assert any(line.startswith(start) and word in line for line in unequal), word


def test_a_complete_update_passes(update, offer):
    script, rows = present("errand")
    changes = CHANGES.values()
    offer(f"errand--old--{VERSION}", "".join(f"{new};" for _, new in changes))
    db, unequal = update(
        "errand", "old", script + "".join(f"{old};" for old, _ in changes), rows)
    assert unequal == []
    check_it_works("errand", db)


def test_an_old_version_is_refused_until_it_is_updated(cluster, make_db, offer):
    offer("errand--old", present("errand")[0])
    offer(f"errand--old--{VERSION}", "")
    db = make_db(cluster, extension=False)
    db.run("CREATE EXTENSION errand VERSION 'old'")
    with raises("55000", "version old"):
        db.enqueue("q")
    db.connect().run("ALTER EXTENSION errand UPDATE")
    id = db.enqueue("q", delay="10 ms")
    assert db.claim_one("q").id == id


# Functions that differ from the present ones in each way, and one that is gone.
OTHER_FUNCTIONS = """
    DROP FUNCTION errand.cancel, errand.retry, errand.pause_queue, errand.resume_queue;
    CREATE FUNCTION errand.cancel(id integer) RETURNS boolean RETURN NULL::boolean;
    CREATE FUNCTION errand.retry(id bigint) RETURNS text RETURN 'old';
    CREATE FUNCTION errand.pause_queue(name text) RETURNS void LANGUAGE sql AS '';
    CREATE PROCEDURE errand.resume_queue(queue text) LANGUAGE sql AS '';
    CREATE FUNCTION errand._gone() RETURNS integer RETURN 1;
    CREATE VIEW errand._gone_too AS SELECT errand._gone()"""


@pytest.fixture
def changed(cluster, make_db, offer):
    """A database with the last release, as it would be if it had those functions."""
    script = (RELEASES / f"errand--{PREVIOUS}.sql").read_text()
    offer(f"errand--{PREVIOUS}", script + OTHER_FUNCTIONS)
    db = make_db(cluster, extension=False)
    db.run(f"CREATE EXTENSION errand VERSION '{PREVIOUS}'")
    return db


def test_the_update_finds_what_has_changed_and_rebuilds_its_callers(cluster, changed, make_db):
    changed.run("""CREATE SCHEMA "My App";
        CREATE TABLE "My App".wanted (id integer, at timestamptz, weight float8);
        CREATE VIEW "My App".checked WITH (security_invoker, check_option = local) AS
            SELECT * FROM "My App".wanted
            WHERE weight = '0.30000000000000004' AND at = '2020-02-03 04:05+08'
                AND errand.cancel(id);
        CREATE FUNCTION by_default(done boolean = errand.cancel(1)) RETURNS boolean
            LANGUAGE plpgsql AS 'BEGIN RETURN done; END';
        CREATE PROCEDURE stop(id integer) BEGIN ATOMIC SELECT errand.cancel(id); END;
        CREATE MATERIALIZED VIEW unchanged AS SELECT errand.node()""")
    view = """SELECT reloptions, pg_get_viewdef(oid) ~ '0.30000000000000004'
        AND pg_get_viewdef(oid) ~ '2020-02-02 20:05' FROM pg_class WHERE relname = 'checked'"""
    before = changed.row(view)
    changed.connect(options="-c extra_float_digits=-3 -c TimeZone=Asia/Shanghai").run(
        "SET DateStyle = sql; ALTER EXTENSION errand UPDATE; RESET DateStyle")
    assert differences(changed, make_db(cluster)) == []
    assert changed.row(view) == before and before[1]

    assert [changed.enqueue("q") for _ in range(3)] == [1, 2, 3]
    changed.run("""SELECT by_default(); CALL stop(2);
        INSERT INTO "My App".checked VALUES (3, '2020-02-03 04:05+08', 0.1::float8 + 0.2)""")
    assert changed.column("SELECT state FROM errand.jobs") == ["cancelled"] * 3


OBSTACLES = {
    "materialized view m": "CREATE MATERIALIZED VIEW m AS SELECT errand.cancel(1)",
    "default value for column done of table public.t": "ALTER TABLE t ALTER done"
    " SET DEFAULT errand.cancel(1)",
    "constraint c on table public.t": "ALTER TABLE t ADD CONSTRAINT c CHECK (errand.cancel(1))",
    "policy p on table public.t": "CREATE POLICY p ON t USING (errand.cancel(1))",
    "rule r on table public.t": "CREATE RULE r AS ON INSERT TO t DO ALSO SELECT errand.cancel(1)",
    "column row_ of table public.t": "ALTER TABLE t ADD row_ errand._gone_too",
    "view public.v depends on errand._gone, which is removed": "CREATE VIEW v AS"
    " SELECT errand._gone()",
}


def test_any_other_dependent_stops_the_update_and_is_named(changed):
    changed.run("CREATE TABLE t (done boolean);" + ";".join(OBSTACLES.values()))
    with raises("2BP01", "Drop those objects, update errand") as caught:
        changed.run("ALTER EXTENSION errand UPDATE")
    detail = caught.value.diag.message_detail.replace("public.m", "m")
    assert [name for name in OBSTACLES if name not in detail] == []

    changed.run("""DROP TABLE t; DROP VIEW v; DROP MATERIALIZED VIEW m;
        CREATE VIEW retyped AS SELECT errand.retry(1)""")
    with raises("2BP01", r"(?s)view public.retyped cannot be rebuilt.*data type"):
        changed.run("ALTER EXTENSION errand UPDATE")
    assert changed.value("TABLE retyped") == "old"
    changed.run("""DROP VIEW retyped; ALTER EXTENSION errand UPDATE;
        CREATE VIEW retyped AS SELECT errand.retry(1)""")
    assert changed.value("TABLE retyped") is False


def test_rebuilding_runs_a_users_code_only_as_that_user(changed, make_role):
    role = make_role()
    changed.run(f"GRANT CREATE ON SCHEMA public TO {role}")
    changed.connect(user=role).run("""
        CREATE FUNCTION tell() RETURNS boolean LANGUAGE plpgsql
            AS $$BEGIN RAISE WARNING '%', current_user; RETURN true; END$$;
        CREATE DOMAIN told AS integer CHECK (tell());
        CREATE VIEW v AS SELECT '{1}'::told[] AS constant, errand.cancel(1)""")
    users = []
    changed.add_notice_handler(lambda notice: users.append(notice.message_primary))
    changed.run("ALTER EXTENSION errand UPDATE")
    assert set(users) == {role}
