"""Killed processes, and work that fails. ERRAND_CRASH_ROUNDS kills more often."""

import os
import signal
from pathlib import Path

import pytest

from helpers import wait_until
from ops_helpers import (
    Load, check_ticks, check_timers, serve, set_scheduler, start_ticks, wait_for_worker, worker)

ROUNDS = int(os.environ.get("ERRAND_CRASH_ROUNDS", 3))
WORKERS = ("launcher", "scheduler", "http")


def kill_child(cluster, pid):
    position = cluster.log_position()
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: "reinitializing" in cluster.log(position), what="a crash restart")
    cluster.wait_ready()


def kill_postmaster_alone(db):
    """Its children must notice by themselves, or no new server can start."""
    cluster = db.cluster
    os.kill(cluster.pid, signal.SIGSTOP)
    pids = Path(f"/proc/{cluster.pid}/task/{cluster.pid}/children").read_text().split()
    os.kill(cluster.pid, signal.SIGKILL)
    db.reconnect()

    def has_exited(pid):
        try:
            return not Path(f"/proc/{pid}/cmdline").read_bytes()
        except OSError:
            return True

    wait_until(lambda: not cluster.running and all(map(has_exited, pids)), what="orphans to exit")
    cluster.start()


def test_sigkill_under_load_loses_nothing(make_cluster, make_db):
    cluster = make_cluster(allow_kills=True)
    db = make_db(cluster)
    server = serve(db)
    start_ticks(db)

    with Load(db, server.login()) as load:
        for victim in ("backend", *WORKERS, "postmaster", "everything") * ROUNDS:
            load.wait_for_progress()
            if victim == "everything":
                cluster.kill()
                cluster.start()
            elif victim == "postmaster":
                kill_postmaster_alone(db)
            elif victim == "backend":
                kill_child(cluster, db.value(
                    "SELECT pid FROM pg_stat_activity WHERE application_name = 'load'"
                    " AND query <> '' ORDER BY random() LIMIT 1"))
            else:
                kill_child(cluster, wait_for_worker(db, victim).pid)
            db.reconnect()

        load.wait_for_progress()
        load.producing = False
        unfinished = "SELECT FROM errand.jobs WHERE queue <> 'ticks' AND state <> 'completed'"
        wait_until(lambda: not db.rows(unfinished), 60, "every job to be completed")
    load.check(db)
    check_ticks(db)


def test_overdue_work_resumes_with_no_client(make_cluster, make_db):
    cluster = make_cluster()
    db = make_db(cluster)
    set_scheduler(db, "off")
    start_ticks(db)
    ids = [db.enqueue("lapsed"), db.enqueue("overdue", delay="50ms")]
    db.claim_one("lapsed", lease="0")

    # The scheduler is off only for as long as this server lives.
    db.run("DELETE FROM pg_db_role_setting")
    cluster.kill()
    cluster.start()
    with cluster.connect() as elsewhere:
        wait_until(lambda: elsewhere.execute(
            "SELECT FROM pg_stat_activity WHERE backend_type = 'errand scheduler'"
            " AND datname = %s", [db.name]).fetchall())
    db.reconnect()
    for id in ids:
        db.wait_for_state(id, "ready")
    check_ticks(db)


def test_prepared_work_that_outlives_a_crash_takes_effect(make_cluster, make_db):
    cluster = make_cluster()
    db = make_db(cluster)
    db.run("BEGIN")
    id = db.enqueue("later", delay="10ms")
    start_ticks(db)
    db.run("PREPARE TRANSACTION 'p'")
    cluster.restart(mode="immediate")
    db.reconnect()
    check_timers(db)

    db.run("COMMIT PREPARED 'p'")
    assert db.claim_one("later").id == id
    check_ticks(db)


@pytest.mark.parametrize("kind", WORKERS)
def test_a_terminated_worker_is_back_within_5_seconds(db, kind):
    api = serve(db).login()
    others = {other: wait_for_worker(db, other).pid for other in WORKERS}
    pid = others.pop(kind)
    db.run("SELECT pg_terminate_backend(%s)", pid)
    wait_for_worker(db, kind, other_than=pid, timeout=5)

    assert {other: worker(db, other).pid for other in others} == others
    id = api.enqueue("q", delay=0.02)
    assert [job["id"] for job in api.claim("q", wait=30)] == [id]


def test_a_new_launcher_takes_over_the_old_one_s_duties(db, make_db):
    pids = [wait_for_worker(db, kind).pid for kind in ("launcher", "scheduler")]
    for pid in pids:
        db.run("SELECT pg_terminate_backend(%s, 30000)", pid)
    newcomer = make_db(db.cluster)
    check_timers(db)
    check_timers(newcomer)
    assert db.value("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
                    " AND backend_type = 'errand scheduler'") == 1


def test_a_bad_row_stops_only_itself(db):
    db.run("CREATE INDEX poison ON errand._active ((1 / (priority - 13)))")
    with db.transaction():
        first, bad, last = (db.enqueue("q", priority=p, delay="20ms") for p in (1, 13, 2))
    start_ticks(db)
    db.call("set_cron", "broken", "* * * * * *", "other")
    db.run("UPDATE errand._cron SET spec = 'nonsense' WHERE name = 'broken'")

    assert {db.claim_one("q").id for _ in range(2)} == {first, last}
    pid = wait_for_worker(db, "scheduler", detail="division by zero").pid
    check_timers(db)
    check_ticks(db)
    assert db.state(bad) == "scheduled"

    db.run("DROP INDEX errand.poison")
    assert db.claim_one("q").id == bad
    wait_until(lambda: not worker(db, "scheduler").detail, what="the failure to be forgotten")
    assert worker(db, "scheduler").pid == pid


@pytest.mark.parametrize("trouble, cure", [
    ("BEGIN; LOCK errand._waiting", "COMMIT"),
    ("ALTER INDEX errand._due RENAME TO x", "ALTER INDEX errand.x RENAME TO _due"),
    ("BEGIN; LOCK errand._key, errand._cron", "COMMIT"),
], ids=["a locked table", "a broken index", "locked keys and crons"])
def test_a_failing_duty_stops_no_other(db, trouble, cure):
    set_scheduler(db, "off")
    db.call("configure_queue", "done", keep_completed="1ms")
    db.call("configure_queue", "lapsed", backoff="0")
    lapsed = db.enqueue("lapsed")
    db.claim_one("lapsed", lease="0")
    db.call("cancel", db.enqueue("done"))
    due = db.enqueue("due", delay="20ms")
    start_ticks(db)

    # A scheduler that starts now meets the trouble while it looks for its work.
    meddler = db.connect()
    meddler.run(trouble)
    set_scheduler(db, "on")
    for _ in range(2):
        assert db.claim_one("lapsed", lease="0").id == lapsed
    wait_until(lambda: not db.rows("SELECT FROM errand._finished"), what="pruning")

    meddler.run(cure)
    assert db.claim_one("due").id == due
    db.claim_one("ticks")
