"""A waiting consumer is woken by whatever makes a job claimable.

Waiters ask to wait far longer than a test does, so that a lost wake-up fails
instead of being covered by the claim's own time-out.
"""

import socket
from concurrent.futures import as_completed

import psycopg
import pytest

from helpers import background, raises, wait_until

FOREVER = "10min"
PATIENCE = 30


def start_waiter(db, queue="q", **named):
    """A Future for the jobs of a claim that is asleep by now."""
    before = getattr(db.queue(queue), "waiters", 0)
    future = background(db.connect().claim, queue, wait=FOREVER, **named)
    db.wait_for_waiters(queue, before + 1)
    return future


def claimed_ids(future):
    return [job.id for job in future.result(PATIENCE)]


@pytest.fixture(autouse=True)
def known_queue(db):
    """errand.queues, which counts the waiters, lists only queues that exist."""
    db.call("configure_queue", "q", lease="1h")


@pytest.fixture(params=["claim", "wait"])
def sleeper(request, db):
    """Starts a waiter of either kind, and returns a function for the job it gets."""
    def wait_then_claim(session):
        while not (jobs := session.claim("q")):
            assert session.value("CALL errand.wait('{q}', %s)", FOREVER) == "q"
        return jobs

    def start():
        if request.param == "claim":
            future = start_waiter(db)
        else:
            future = background(wait_then_claim, db.connect())
            db.wait_for_waiters("q")

        def result():
            (job,) = future.result(PATIENCE)
            return job.id, job.attempt
        return result

    return start


def test_a_commit_wakes(db, sleeper):
    producer = db.connect()
    producer.run("BEGIN")
    id = producer.enqueue("q")
    woken = sleeper()
    producer.run("COMMIT")
    assert woken() == (id, 1)


def test_a_due_time_wakes(db, sleeper):
    db.enqueue("q", delay="1h")  # the scheduler is asleep on a later deadline
    woken = sleeper()
    id = db.enqueue("q", delay="100ms")
    assert woken() == (id, 1)
    job = db.job(id)
    assert job.started_at >= job.run_at


def test_rescheduling_to_an_earlier_time_wakes(db, sleeper):
    id = db.enqueue("q", delay="1h")
    woken = sleeper()
    db.run("SELECT errand.reschedule(%s, now() + '50ms')", id)
    assert woken() == (id, 1)


@pytest.mark.parametrize("function, named, attempt", [
    ("fail", {"retry_in": "50ms"}, 2),
    ("fail", {"retry_in": "0"}, 2),
    ("extend", {"lease": "50ms"}, 2),  # which then lapses
    ("release", {}, 1),
    ("release", {"delay": "50ms"}, 1),
])
def test_a_job_that_comes_back_wakes(db, sleeper, function, named, attempt):
    id = db.enqueue("q")
    receipt = db.claim_one("q").receipt
    woken = sleeper()
    db.call(function, receipt, **named)
    assert woken() == (id, attempt)


def test_a_lease_that_lapsed_before_its_claim_committed_wakes(db, sleeper):
    id = db.enqueue("q")
    holder = db.connect()
    holder.run("BEGIN")
    holder.claim_one("q", lease="0")
    woken = sleeper()
    holder.run("COMMIT")
    assert woken() == (id, 2)


@pytest.mark.parametrize("function", ["retry", "retry_dead"])
def test_a_retry_by_hand_wakes(db, sleeper, function):
    id = db.enqueue("q")
    db.call("fail", db.claim_one("q").receipt, permanent=True)
    woken = sleeper()
    db.call(function, id if function == "retry" else "q")
    assert woken() == (id, 1)


@pytest.mark.parametrize("ending", ["ROLLBACK", "ROLLBACK TO s", "error", "disconnect"])
def test_an_undone_claim_wakes(db, sleeper, ending):
    id = db.enqueue("q")
    holder = db.connect()
    holder.run("BEGIN; SAVEPOINT s")
    holder.claim_one("q")
    woken = sleeper()
    if ending == "error":
        with raises("22012"):
            holder.run("SELECT 1 / 0")
    elif ending == "disconnect":
        holder.close()
    else:
        holder.run(ending)
    assert woken() == (id, 1)


@pytest.mark.parametrize("statement", [
    "SELECT errand.cancel(id) FROM errand.jobs",
    "SELECT errand.reschedule(id, '2999-01-01') FROM errand.jobs",
    "SELECT errand.purge_queue('q')",
])
def test_an_undone_removal_wakes(db, sleeper, statement):
    id = db.enqueue("q")
    other = db.connect()
    other.run(f"BEGIN; {statement}")
    woken = sleeper()
    other.run("ROLLBACK")
    assert woken() == (id, 1)


@pytest.mark.parametrize("delay", [None, "10ms"])
def test_commit_prepared_wakes(db, sleeper, delay):
    producer = db.connect()
    producer.run("BEGIN")
    id = producer.enqueue("q", delay=delay)
    producer.run(f"PREPARE TRANSACTION '{db.name}'")
    producer.close()
    woken = sleeper()
    db.run(f"COMMIT PREPARED '{db.name}'")
    assert woken() == (id, 1)


def test_rollback_prepared_wakes(db, sleeper):
    id = db.enqueue("q")
    db.run("BEGIN")
    db.claim_one("q")
    db.run(f"PREPARE TRANSACTION '{db.name}'")
    woken = sleeper()
    db.run(f"ROLLBACK PREPARED '{db.name}'")
    assert woken() == (id, 1)


def test_a_resume_wakes(db, sleeper):
    db.call("pause_queue", "q")
    id = db.enqueue("q")
    woken = sleeper()
    db.call("resume_queue", "q")
    assert woken() == (id, 1)


def test_a_pause_holds_for_a_waiter_that_was_already_asleep(db):
    waiter = start_waiter(db)
    db.call("pause_queue", "q")
    id = db.enqueue("q")
    assert db.claim("q", wait="200ms") == []
    assert (db.state(id), waiter.done()) == ("ready", False)
    db.call("resume_queue", "q")
    assert claimed_ids(waiter) == [id]


def test_a_waiter_on_a_queue_that_does_not_exist_yet_is_woken(db):
    session = db.connect()
    waiter = background(session.claim, "new", wait=FOREVER)
    wait_until(lambda: db.value(
        "SELECT state = 'active' AND wait_event IS NOT NULL FROM pg_stat_activity WHERE pid = %s",
        session.pid))
    id = db.enqueue("new")
    assert claimed_ids(waiter) == [id]


def test_claim_any_is_woken_by_any_of_its_queues(db):
    waiter = background(db.connect().call_rows, "claim_any", ["a", "q", "z"], wait=FOREVER)
    db.wait_for_waiters("q")
    id = db.enqueue("z")
    assert claimed_ids(waiter) == [id]
    assert db.queue("q").waiters == 0


def test_a_waiter_returns_with_one_job_though_it_asked_for_more(db):
    waiter = start_waiter(db, max_jobs=10)
    id = db.enqueue("q")
    assert claimed_ids(waiter) == [id]


def test_a_wait_times_out_empty_and_not_early(db):
    started = db.value("SELECT clock_timestamp()")
    assert db.claim("q", wait="150ms") == []
    assert db.value("CALL errand.wait('{q}', '150ms')") is None
    assert db.value("SELECT clock_timestamp() - %s >= '300ms'", started)


@pytest.mark.parametrize("cause", ["batch", "due", "rollback", "resume"])
def test_no_waiter_sleeps_while_work_is_ready(db, cause):
    count = 20
    producer = db.connect()

    def produce(delay=None):
        return producer.column(
            "SELECT errand.enqueue('q', delay => %s) FROM generate_series(1, %s)", delay, count)

    if cause == "resume":
        db.call("pause_queue", "q")
    if cause in ("rollback", "resume"):
        ids = produce()
        producer.run("BEGIN")
        producer.claim("q", count)
    waiters = [start_waiter(db) for _ in range(count)]
    if cause == "rollback":
        producer.run("ROLLBACK")
    elif cause == "resume":
        db.call("resume_queue", "q")
    else:
        ids = produce("20ms" if cause == "due" else None)

    assert sorted(id for waiter in waiters for id in claimed_ids(waiter)) == ids


def test_spare_waiters_keep_waiting(db):
    waiters = [start_waiter(db) for _ in range(5)]
    finished = as_completed(waiters, PATIENCE)
    for left in (4, 3, 2, 1, 0):
        id = db.enqueue("q")
        assert claimed_ids(next(finished)) == [id]
        db.wait_for_waiters("q", left)


def test_a_waiter_that_takes_from_another_queue_passes_the_wakeup_on(db):
    both = background(db.connect().call_rows, "claim_any", ["first", "q"], wait=FOREVER)
    db.wait_for_waiters("q")
    only_q = start_waiter(db)
    with db.transaction():
        on_q, on_first = db.enqueue("q"), db.enqueue("first")
    assert (claimed_ids(both), claimed_ids(only_q)) == ([on_first], [on_q])


def test_a_caller_of_wait_that_never_claims_strands_no_one(db):
    idler = background(db.connect().value, "CALL errand.wait('{q}', %s)", FOREVER)
    db.wait_for_waiters("q")
    waiter = start_waiter(db)
    id = db.enqueue("q")
    assert claimed_ids(waiter) == [id]
    assert not idler.done() or idler.result() == "q"


@pytest.mark.parametrize("function, message", [
    ("pg_cancel_backend", "canceling statement"),
    ("pg_terminate_backend", "terminating connection"),
])
def test_a_cancelled_waiter_takes_nothing(db, function, message):
    session = db.connect()
    waiter = background(session.claim, "q", wait=FOREVER)
    db.wait_for_waiters("q")
    db.run(f"SELECT {function}(%s)", session.pid)
    with pytest.raises(psycopg.OperationalError, match=message):
        waiter.result(PATIENCE)
    db.wait_for_waiters("q", 0)
    id = db.enqueue("q")
    assert [(job.id, job.attempt) for job in db.claim("q")] == [(id, 1)]


def test_statement_timeout_ends_a_wait(db):
    session = db.connect(options="-c statement_timeout=200ms")
    with raises("57014"):
        session.claim("q", wait=FOREVER)
    with raises("57014"):
        session.run("CALL errand.wait('{q}', %s)", FOREVER)
    assert db.queue("q").waiters == 0


def test_a_disconnected_waiter_takes_nothing(db):
    gone = db.connect()
    gone.pgconn.send_query(f"SELECT errand.claim('q', wait => '{FOREVER}')".encode())
    db.wait_for_waiters("q")
    waiter = start_waiter(db)
    pid = gone.pid
    with socket.fromfd(gone.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as wire:
        wire.shutdown(socket.SHUT_RDWR)

    id = db.enqueue("q")
    assert [(job.id, job.attempt) for job in waiter.result(PATIENCE)] == [(id, 1)]
    wait_until(lambda: not db.rows("SELECT FROM pg_stat_activity WHERE pid = %s", pid))
    assert db.queue("q").waiters == 0


def test_a_sleeping_claim_holds_no_table_lock(db):
    db.enqueue("q", delay="1h")
    session = db.connect()
    background(session.claim, "q", wait=FOREVER)
    db.wait_for_waiters("q")
    wait_until(lambda: not db.column(
        "SELECT relation::regclass::text FROM pg_locks WHERE pid = %s AND locktype = 'relation'",
        session.pid))


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read"])
def test_call_wait_holds_no_snapshot_and_takes_no_job(db, isolation):
    session = db.connect()
    session.run(f"SET default_transaction_isolation = '{isolation}'")
    waiter = background(session.value, "CALL errand.wait('{other,q}', %s)", FOREVER)
    db.wait_for_waiters("q")
    wait_until(lambda: db.value(
        "SELECT state = 'active' AND backend_xmin IS NULL AND backend_xid IS NULL"
        " FROM pg_stat_activity WHERE pid = %s", session.pid))
    id = db.enqueue("q")
    assert waiter.result(PATIENCE) == "q"
    assert db.state(id) == "ready"


def test_call_wait_does_not_commit_its_callers_work(db):
    db.run("CREATE TABLE t (n int)")
    with raises("22012"):
        db.run("""DO $$ DECLARE q text; BEGIN
                    INSERT INTO t VALUES (1);
                    CALL errand.wait('{q}', '10ms', q);
                    PERFORM 1 / 0;
                  END $$""")
    assert db.rows("SELECT FROM t") == []
