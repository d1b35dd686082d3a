"""examples/outbox.sql and examples/relay.py, between a plain database and one with errand."""

import contextlib
import subprocess
import sys

import pytest

from helpers import wait_until
from test_manual import run_sql_of
from tools.stage import ROOT


@pytest.fixture
def app(cluster, make_db):
    app = make_db(cluster, extension=False)
    app.run((ROOT / "examples/outbox.sql").read_text())
    return app


@contextlib.contextmanager
def relay(app, db):
    command = [sys.executable, ROOT / "examples/relay.py", app.dsn, db.dsn]
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.kill()


def fill(app, count):
    app.run("""INSERT INTO outbox (queue, payload)
        SELECT 'q', to_jsonb(n) FROM generate_series(1, %s) n""", count)


def wait_until_relayed(app):
    wait_until(lambda: app.value("SELECT count(*) = 0 FROM outbox WHERE error IS NULL"))


def payloads(db):
    return db.column("SELECT payload FROM errand.jobs ORDER BY id")


def kill_relay_at_commit(app, db, stopped, table, event):
    """A deferred trigger in one of the two databases holds its commit, which then fails."""
    stopped.run(f"""CREATE FUNCTION stop() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM pg_sleep(600); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER stop AFTER {event} ON {table} INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION stop()""")
    with relay(app, db):
        pid = wait_until(lambda: stopped.value("""SELECT pid FROM pg_stat_activity
            WHERE wait_event = 'PgSleep' AND datname = current_database()"""))
    stopped.run("SELECT pg_terminate_backend(%s::int, 30000)", pid)
    stopped.run("DROP FUNCTION stop CASCADE")


def test_a_relay_killed_before_its_jobs_commit_loses_none(app, db):
    fill(app, 3)
    kill_relay_at_commit(app, db, db, "errand._active", "INSERT")
    assert payloads(db) == []
    with relay(app, db):
        wait_until_relayed(app)
    assert payloads(db) == [1, 2, 3]


def test_a_relay_killed_after_its_jobs_commit_doubles_none(app, db):
    fill(app, 3)
    kill_relay_at_commit(app, db, app, "outbox", "DELETE")
    assert app.value("SELECT count(*) FROM outbox") == 3
    db.call("complete", db.claim_one("q").receipt)
    with relay(app, db):
        wait_until_relayed(app)
    assert payloads(db) == [1, 2, 3]


def test_two_relays_that_keep_being_killed_send_each_row_once(app, db):
    fill(app, 1500)
    while left := app.value("SELECT count(*) FROM outbox"):
        with relay(app, db), relay(app, db):
            wait_until(lambda: app.value("SELECT count(*) FROM outbox") <= max(left - 300, 0))
    assert sorted(payloads(db)) == list(range(1, 1501))


def test_a_refused_row_is_set_aside_and_the_rest_go_on(app, db):
    app.run("""INSERT INTO outbox (queue, payload, run_at) VALUES
        ('bad*name', '1', NULL), ('q', '{"price": 1.10}', '2031-05-01 09:00 UTC')""")
    with relay(app, db):
        wait_until_relayed(app)
        assert "queue" in app.value("SELECT error FROM outbox")
        app.run("UPDATE outbox SET queue = 'q', error = NULL")
        wait_until_relayed(app)
    assert db.rows("SELECT payload::text, state FROM errand.jobs ORDER BY id") == [
        ('{"price": 1.10}', "scheduled"), ("1", "ready")]


def test_the_page_sends_a_job(app, db):
    run_sql_of("docs/outbox.md", app)
    with relay(app, db):
        assert db.claim_one("emails", wait="30s").payload == {"to": "a@example.com"}
