"""An updated database is held against a fresh one.

Each release in sql/releases is installed, filled and updated. So is the present
script under another name, which keeps its rows in step with its tables.
"""

import pytest

from helpers import raises
from releases import differences
from tools.release import EXTENSIONS, RELEASES, VERSION, snapshot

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
        if extension == "errand_router" and not (
                stage.sharedir / "extension/plproxy.control").exists():
            pytest.skip(f"PL/Proxy is not installed for {stage.version}")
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
