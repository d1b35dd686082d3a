"""examples/worker.py, run as its users would run it."""

import subprocess
import sys

import pytest

from helpers import wait_until
from tools.stage import ROOT


@pytest.fixture
def worker(db):
    db.run("CREATE TABLE greetings (job_id bigint PRIMARY KEY, text text NOT NULL)")
    db.call("configure_queue", "q", backoff="10ms", max_attempts=2)
    dsn = db.cluster.dsn(db.name, application_name="example")
    with subprocess.Popen([sys.executable, ROOT / "examples/worker.py", dsn, "q"]) as process:
        yield process
        process.kill()


def test_it_completes_good_jobs_fails_bad_ones_and_stops_cleanly(db, worker):
    bad, good = db.enqueue("q", {}), db.enqueue("q", {"name": "world"})
    db.wait_for_state(good, "completed")
    dead = db.wait_for_state(bad, "dead")
    assert (dead.attempt, dead.last_error) == (2, "KeyError('name')")
    assert db.rows("SELECT * FROM greetings") == [(good, "Hello, world!")]
    worker.terminate()
    assert worker.wait(30) == 0


def test_its_work_is_undone_if_the_job_is_taken_away(db, worker):
    obstacle = db.connect()
    obstacle.run("BEGIN; LOCK greetings")
    cancelled = db.enqueue("q", {"name": "nobody"})
    db.wait_for_state(cancelled, "running")
    db.call("cancel", cancelled)
    obstacle.run("COMMIT")

    later = db.enqueue("q", {"name": "world"})
    db.wait_for_state(later, "completed")
    assert db.column("SELECT job_id FROM greetings") == [later]


def test_it_completes_a_job_and_claims_the_next_in_one_commit(db, worker):
    db.run("ALTER TABLE greetings ADD COLUMN work xid DEFAULT pg_current_xact_id()::xid")
    obstacle = db.connect()
    obstacle.run("BEGIN")
    with db.connect() as producer:
        producer.run("BEGIN")
        first, second = (producer.enqueue("q", {"name": name}) for name in "ab")
        obstacle.run(f"INSERT INTO greetings VALUES ({second}, 'in the way')")
        producer.run("COMMIT")
    db.wait_for_state(second, "running")
    assert db.value(
        "SELECT job.xmin = work FROM errand._active job, greetings WHERE id = %s AND job_id = %s",
        second, first)
    obstacle.run("ROLLBACK")
    db.wait_for_state(second, "completed")


def test_it_reconnects(db, worker):
    wait_until(lambda: db.value(
        "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity"
        " WHERE application_name = 'example' AND datname = current_database()"))
    assert db.wait_for_state(db.enqueue("q", {"name": "again"}), "completed").worker == "example"
