"""The view errand.metrics: what it counts, and that it counts only what committed."""

import itertools
import random
import threading

import pytest
from helpers import Session, background, wait_until

EVENTS = ("enqueued", "claimed", "completed", "failed", "lapsed")


def metric(db, name, queue=None):
    query = "SELECT value FROM errand.metrics WHERE name = %s AND queue IS NOT DISTINCT FROM %s"
    return db.value(query, f"errand_{name}", queue)


def counters(db, queue="q"):
    """Those that are not zero."""
    return {event: n for event in EVENTS if (n := metric(db, f"jobs_{event}_total", queue))}


def depths(db):
    rows = db.rows("SELECT * FROM errand.metrics WHERE name = 'errand_jobs' AND value <> 0")
    return {(row.queue, row.state): row.value for row in rows}


def stored(db):
    rows = db.rows("SELECT queue, state, count(*) AS n FROM errand.jobs GROUP BY 1, 2")
    return {(row.queue, row.state): row.n for row in rows}


def scans_for_a_reading(db):
    """How many scans of the job tables one reading makes."""
    session = db.connect()
    with session.transaction():
        depths(session)
        return session.value("""
            SELECT sum(seq_scan) FROM pg_stat_xact_user_tables
            WHERE relname IN ('_active', '_waiting', '_finished')""")


def fill(db, queue="q", count=1):
    db.run("SELECT errand.enqueue(%s) FROM generate_series(1, %s)", queue, count)


@pytest.fixture
def db(db):
    """With its depths counted, so that tests see what commits add to them."""
    assert depths(db) == {}
    return db


def test_a_life_cycle_is_counted(db):
    fill(db, count=6)
    db.call("complete", db.claim_one("q").receipt)
    db.call("fail", db.claim_one("q").receipt, "boom", permanent=True)
    db.call("fail", db.claim_one("q").receipt, "boom", retry_in="1 h")
    db.call("cancel", db.claim_one("q").id)
    db.claim_one("q", lease="1 h")
    db.wait_for_state(db.claim_one("q", lease="0").id, "ready")
    db.enqueue("groups", group_key="g")
    db.enqueue("groups", group_key="g")

    expected = {("q", state): 1 for state in
                ("completed", "dead", "scheduled", "cancelled", "running", "ready")}
    expected.update({("groups", "ready"): 1, ("groups", "blocked"): 1})
    wait_until(lambda: depths(db) == expected, what="the scheduler's commits")
    assert counters(db) == {"enqueued": 6, "claimed": 6, "completed": 1, "failed": 2, "lapsed": 1}
    assert scans_for_a_reading(db) == 0


def test_a_held_key_is_not_an_enqueue(db):
    for on_conflict in ("keep", "keep", "skip", "replace", "update"):
        db.enqueue("q", unique_key="k", on_conflict=on_conflict)
    assert counters(db) == {"enqueued": 1}
    assert depths(db) == {("q", "ready"): 1}


def test_nothing_counts_before_commit_or_after_rollback(db):
    session = db.connect()
    session.run("BEGIN")
    session.enqueue("q")
    session.claim_one("q")
    assert (counters(db), depths(db)) == ({}, {})
    assert (counters(session), depths(session)) == ({}, {})
    session.run("ROLLBACK")
    session.enqueue("q")
    assert (counters(db), depths(db)) == ({"enqueued": 1}, {("q", "ready"): 1})


def test_savepoints_at_any_depth(db):
    steps = random.Random(1)
    db.run("BEGIN")
    levels = 0
    for _ in range(600):
        step = steps.choice(["enqueue", "enqueue", "open", "open", "release", "undo", "undo two"])
        if step == "enqueue":
            db.enqueue(steps.choice("abc"))
        elif step == "open":
            db.run(f"SAVEPOINT s{levels}")
            levels += 1
        elif levels:
            levels = max(0, levels - (2 if step == "undo two" else 1))
            if step != "release":
                db.run(f"ROLLBACK TO s{levels}")
            db.run(f"RELEASE s{levels}")
    db.run("COMMIT")

    assert depths(db) == stored(db) != {}
    for (queue, _), count in stored(db).items():
        assert counters(db, queue) == {"enqueued": count}


@pytest.mark.parametrize("ending, jobs", [("COMMIT", 2), ("ROLLBACK", 0)])
def test_two_phase_commit(db, ending, jobs):
    db.run("BEGIN")
    fill(db, count=2)
    db.run("PREPARE TRANSACTION 'counted'")
    assert (counters(db), depths(db)) == ({}, {})
    db.connect().run(f"{ending} PREPARED 'counted'")
    assert scans_for_a_reading(db) == 0
    assert counters(db).get("enqueued", 0) == depths(db).get(("q", "ready"), 0) == jobs


def test_many_prepared_transactions_with_no_reader(db):
    for _ in range(250):
        db.run("BEGIN; SELECT errand.enqueue('q'); PREPARE TRANSACTION 'one of many'")
        db.run("COMMIT PREPARED 'one of many'")
    assert counters(db) == {"enqueued": 250}


@pytest.mark.parametrize("work", [
    "SELECT errand.enqueue('q' || n) FROM generate_series(1, 300) n",
    "DELETE FROM errand._active",
])
def test_depths_follow_a_prepared_transaction_that_cannot_be_noted(db, work):
    fill(db)
    db.run(f"BEGIN; {work}; PREPARE TRANSACTION 'unnoted'")
    assert depths(db) == {("q", "ready"): 1}
    db.run("COMMIT PREPARED 'unnoted'")
    assert depths(db) == stored(db) != {("q", "ready"): 1}


def test_a_restart_keeps_depths_and_resets_counters(make_cluster, make_db):
    db = make_db(make_cluster())
    fill(db, count=3)
    db.run("BEGIN; SELECT errand.enqueue('q'); PREPARE TRANSACTION 'survivor'")
    db.cluster.restart(mode="immediate")
    db.reconnect()

    assert scans_for_a_reading(db) == 3
    assert (counters(db), depths(db)) == ({}, {("q", "ready"): 3})
    db.run("COMMIT PREPARED 'survivor'")
    assert depths(db) == {("q", "ready"): 4}
    wait_until(lambda: scans_for_a_reading(db) == 0, what="a count that lasts")


@pytest.mark.parametrize("write", [
    "DELETE FROM errand._active WHERE id = (SELECT min(id) FROM errand._active)",
    "TRUNCATE errand._active",
    "UPDATE errand._active SET queue = 'other'",
])
def test_a_write_by_hand_is_noticed(db, write):
    fill(db, count=3)
    db.run(write)
    assert depths(db) == stored(db) != {("q", "ready"): 3}


@pytest.mark.parametrize("work", ["SELECT errand.enqueue('q')", "TRUNCATE errand._active"])
@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
def test_a_count_taken_by_a_writer(db, work, ending):
    fill(db, count=3)
    db.run("DELETE FROM errand._finished")
    db.run(f"BEGIN; {work}; SELECT FROM errand.metrics; {ending}")
    assert depths(db) == stored(db)


def test_a_count_is_exact_among_concurrent_commits(db):
    """Each round ends with writers at rest, as a later count would hide a slip."""
    def write(session, name, stop):
        for turn in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            if turn % 3:
                session.run("SELECT errand.enqueue('q'); SELECT errand.claim('q', lease => '1 h')")
            else:
                session.run(f"BEGIN; SELECT errand.enqueue('q'); PREPARE TRANSACTION '{name}'")
                session.run(f"COMMIT PREPARED '{name}'")

    sessions = [db.connect() for _ in range(4)]
    for _ in range(60):
        stop, before = threading.Event(), metric(db, "jobs_enqueued_total", "q") or 0
        writers = [background(write, session, f"writer {session.pid}", stop)
                   for session in sessions]
        wait_until(lambda: (metric(db, "jobs_enqueued_total", "q") or 0) > before + 10)
        db.run("DELETE FROM errand._finished")
        depths(db)
        stop.set()
        for writer in writers:
            writer.result(30)
        assert depths(db) == stored(db)
    assert counters(db)["enqueued"] == sum(stored(db).values())


def test_administration_moves_depths(db):
    db.call("configure_queue", "q", max_attempts=1, dead_letter_queue="graveyard")
    fill(db, count=5)
    db.call("fail", db.claim_one("q").receipt)
    db.call("reschedule", db.enqueue("q"), run_at="2100-01-01")
    assert depths(db) == {("q", "ready"): 4, ("q", "scheduled"): 1, ("graveyard", "ready"): 1}
    db.call("purge_queue", "q")
    assert depths(db) == {("q", "scheduled"): 1, ("graveyard", "ready"): 1}


def test_a_dropped_queue_is_forgotten(db):
    fill(db, count=2)
    db.run("BEGIN; SELECT errand.drop_queue('q', true); ROLLBACK")
    assert counters(db) == {"enqueued": 2}
    db.run("BEGIN; SELECT errand.drop_queue('q', true); SELECT errand.enqueue('q'); COMMIT")
    assert (counters(db), depths(db)) == ({"enqueued": 1}, {("q", "ready"): 1})
    db.call("drop_queue", "q", True)
    assert db.rows("SELECT * FROM errand.metrics WHERE queue = 'q'") == []


def test_a_new_extension_starts_from_nothing(db):
    fill(db)
    db.run("DROP EXTENSION errand; CREATE EXTENSION errand")
    assert (counters(db), depths(db)) == ({}, {})


def test_oldest_ready_age_and_the_wait_for_a_claim(db):
    for priority in (-2**63, 5, 2**63 - 1):
        db.enqueue("q", priority=priority)
    db.run("UPDATE errand._active SET run_at = run_at - interval '100 s' WHERE priority = 5")
    assert 100 <= metric(db, "oldest_ready_age_seconds", "q") < 300

    db.claim("q", 3)
    assert metric(db, "oldest_ready_age_seconds", "q") == 0
    buckets = dict(db.rows("SELECT le, value FROM errand.metrics WHERE name = %s ORDER BY le",
                           "errand_claim_wait_seconds_bucket"))
    assert (buckets[60], buckets[300], buckets[float("inf")]) == (2, 3, 3)
    assert metric(db, "claim_wait_seconds_count", "q") == 3
    assert 100 <= metric(db, "claim_wait_seconds_sum", "q") < 300


def test_a_configured_queue_its_pause_and_its_waiters(db):
    db.call("configure_queue", "q", max_attempts=2)
    waiter = background(db.connect().claim_one, "q")
    wait_until(lambda: metric(db, "waiters", "q") == 1)
    assert (metric(db, "queue_paused", "q"), metric(db, "jobs_claimed_total", "q")) == (0, 0)
    db.enqueue("q")
    waiter.result(30)
    db.call("pause_queue", "q")
    assert metric(db, "queue_paused", "q") == 1


def test_the_scheduler(db):
    wait_until(lambda: metric(db, "scheduler_running") == 1)
    batches = metric(db, "scheduler_lateness_seconds_count")
    db.wait_for_state(db.enqueue("q", delay="50 ms"), "ready")
    wait_until(lambda: metric(db, "scheduler_lateness_seconds_count") > batches)
    assert 0 < metric(db, "scheduler_lateness_seconds_sum") < 60
    db.cluster.reload({"errand.scheduler": "off"})
    wait_until(lambda: metric(db, "scheduler_running") == 0)


def test_the_oldest_snapshot(db):
    holder = db.connect()
    holder.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    for _ in range(50):
        db.enqueue("q")
    held = holder.value("SELECT date_part('epoch', clock_timestamp() - now())")
    assert metric(db, "oldest_snapshot_age_seconds") >= held
    assert metric(db, "oldest_snapshot_age_transactions") >= 50
    holder.run("COMMIT")
    wait_until(lambda: metric(db, "oldest_snapshot_age_seconds") == 0)
    wait_until(lambda: metric(db, "oldest_snapshot_age_transactions") < 50)


def test_read_access(db, make_role):
    role = make_role()
    fill(db, "mine")
    fill(db, "theirs")
    session = db.connect(user=role)
    db.call("grant_access", role, "produce")
    assert session.rows("SELECT * FROM errand.metrics") == []
    db.call("grant_access", role, "read", "mi*")
    assert set(session.column("SELECT queue FROM errand.metrics")) == {"mine", None}
    assert depths(session) == {("mine", "ready"): 1}


def test_databases_are_apart(db, make_db):
    fill(db)
    other = make_db(db.cluster)
    assert (counters(other), depths(other)) == ({}, {})


def test_more_queues_than_slots(make_cluster, make_db):
    db = make_db(make_cluster({"errand.max_queues": 16}))
    assert metric(db, "max_queues_exceeded") == 0
    for number in range(40):
        fill(db, f"q{number}", 2)
    assert depths(db) == stored(db) and len(stored(db)) == 40
    assert metric(db, "max_queues_exceeded") == 1
    assert metric(db, "jobs_enqueued_total", "q0") == 2
    assert metric(db, "jobs_enqueued_total", "q39") is None

    # Empty queues give up their slots.
    for number in range(30):
        db.call("purge_queue", f"q{number}")
    wait_until(lambda: metric(db, "max_queues_exceeded") == 0)
    assert depths(db) == stored(db)
    assert scans_for_a_reading(db) == 0


def test_a_standby_counts_from_its_tables(make_cluster, make_db):
    db = make_db(make_cluster())
    standby = make_cluster(standby_of=db.cluster)
    with Session.open(standby.dsn(db.name)) as session:
        for count in (1, 2):
            fill(db)
            wait_until(lambda: depths(session) == {("q", "ready"): count})
        standby.promote()
        fill(session)
        assert (counters(session), depths(session)) == ({"enqueued": 1}, {("q", "ready"): 3})
