"""Claims and receipts in REPEATABLE READ and SERIALIZABLE, and in open transactions."""

import pytest

from helpers import background, raises, wait_until

levels = pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])


def begin(db, level):
    """A session in a transaction that has taken its snapshot."""
    session = db.connect()
    session.run(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
    return session


@levels
def test_a_claim_takes_only_what_its_snapshot_sees(db, level):
    old = db.enqueue("q", priority=5)
    session = begin(db, level)
    new = db.enqueue("q", priority=0)
    assert [job.id for job in session.claim("q", 10)] == [old]
    session.run("COMMIT")
    assert [job.id for job in db.claim("q", 10)] == [new]


@levels
def test_only_newer_jobs_is_a_serialization_failure(db, level):
    session = begin(db, level)
    assert session.claim("q") == []
    id = db.enqueue("q")
    with raises("40001"):
        session.claim("q")
    job = db.claim_one("q", wait="0")
    assert (job.id, job.attempt) == (id, 1)


@levels
def test_a_waiter_that_may_not_take_the_job_passes_it_on(db, level):
    db.call("configure_queue", "q", lease="1h")
    stuck = background(begin(db, level).claim, "q", wait="10min")
    db.wait_for_waiters("q", 1)
    free = background(db.connect().claim, "q", wait="10min")
    db.wait_for_waiters("q", 2)
    id = db.enqueue("q")
    assert [job.id for job in free.result(30)] == [id]
    db.enqueue("q")
    with raises("40001"):
        stuck.result(30)


@levels
def test_outside_a_block_a_waiting_claim_takes_new_jobs(db, level):
    db.call("configure_queue", "q", lease="1h")
    session = db.connect()
    session.run(f"SET default_transaction_isolation = '{level}'")
    waiter = background(session.claim, "q", wait="10min")
    db.wait_for_waiters("q")
    payload = {"large": "".join(map(str, range(20000)))}
    db.enqueue("q", payload)
    assert [job.payload for job in waiter.result(30)] == [payload]


@levels
def test_two_consumers_never_conflict(db, level):
    ids = [db.enqueue("q") for _ in range(5)]
    first, second = begin(db, level), begin(db, level)
    db.call("complete", db.claim_one("q").receipt)  # both snapshots still see this one
    taken = []
    for session in (first, second, first, second):
        job = session.claim_one("q", wait="0")
        session.enqueue("next")
        session.call("complete", job.receipt)
        taken.append(job.id)
    first.run("COMMIT")
    second.run("COMMIT")
    assert taken == ids[1:]
    assert {db.state(id) for id in ids} == {"completed"}


@levels
def test_a_transaction_claims_its_own_jobs(db, level):
    session = begin(db, level)
    id = session.enqueue("q")
    assert session.claim_one("q", wait="0").id == id


@levels
def test_a_receipt_newer_than_the_snapshot_works(db, level):
    session = begin(db, level)
    id = db.enqueue("q")
    assert session.call("complete", db.claim_one("q").receipt)
    session.run("COMMIT")
    assert db.state(id) == "completed"


@levels
def test_a_pause_newer_than_the_snapshot_holds(db, level):
    db.enqueue("q")
    session = begin(db, level)
    db.call("pause_queue", "q")
    assert session.claim("q") == []


def test_the_lease_of_an_open_claim_cannot_lapse(db):
    id = db.enqueue("q")
    holder = begin(db, "READ COMMITTED")
    job = holder.claim_one("q", lease="0")
    db.wait_for_state(db.enqueue("marker", delay="20ms"), "ready")
    assert (db.state(id), db.claim("q")) == ("ready", [])
    holder.call("complete", job.receipt)
    holder.run("COMMIT")
    assert (db.state(id), db.job(id).attempt) == ("completed", 1)


def test_the_receipt_of_an_open_claim_works_only_in_its_transaction(db):
    id = db.enqueue("q")
    holder = begin(db, "READ COMMITTED")
    job = holder.claim_one("q")
    other = db.connect()
    attempt = background(other.call, "complete", job.receipt)
    # It may refuse at once, or wait to see what becomes of the claim.
    wait_until(lambda: attempt.done() or db.value("SELECT pg_blocking_pids(%s)", other.pid))
    holder.run("ROLLBACK")
    with raises("EQ001"):
        attempt.result(30)
    assert db.state(id) == "ready"


@pytest.mark.parametrize("ending, states", [
    ("COMMIT", ["completed", "ready"]), ("ROLLBACK", ["running", None]),
])
def test_a_prepared_completion_and_enqueue_end_together(db, ending, states):
    db.enqueue("q")
    job = db.claim_one("q", lease="1h")
    db.run("BEGIN")
    db.call("complete", job.receipt)
    follower = db.enqueue("q")
    db.run(f"PREPARE TRANSACTION '{db.name}'")
    assert db.claim("q") == []
    db.connect().run(f"{ending} PREPARED '{db.name}'")
    assert [db.state(job.id), db.state(follower)] == states
