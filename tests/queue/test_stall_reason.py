"""errand.queues.stall_reason: why due work is not moving."""

import re

import pytest

from helpers import background, wait_until


def expect(db, pattern):
    wait_until(lambda: re.search(pattern, db.queue("q").stall_reason or ""), what=pattern)


def test_no_due_work_is_no_stall(db):
    db.enqueue("q", delay="1h")
    db.enqueue("q")
    db.claim_one("q")
    assert db.queue("q").stall_reason is None


def test_paused(db):
    db.enqueue("q")
    db.call("pause_queue", "q")
    expect(db, "paused")
    db.call("resume_queue", "q")
    assert "paused" not in (db.queue("q").stall_reason or "")


@pytest.mark.parametrize("settings, reason", [
    ({"max_running": 1}, "max_running"),
    ({"rate_limit": 1, "rate_period": "1h"}, "rate limited"),
])
def test_at_a_limit(db, settings, reason):
    db.call("configure_queue", "q", **settings)
    db.enqueue("q")
    db.claim_one("q", lease="1h")
    assert db.queue("q").stall_reason is None
    db.enqueue("q")
    expect(db, reason)


def test_behind_a_job_of_the_group(db):
    leader = db.enqueue("q", group_key="g")
    db.enqueue("q", group_key="g")
    job = db.claim_one("q", lease="1h")
    expect(db, rf"behind job {leader}\b")
    db.call("fail", job.receipt, retry_in="1h")
    expect(db, rf"behind job {leader}\b")


@pytest.mark.parametrize("hold", [
    lambda session, id: session.claim_one("q"),
    lambda session, id: session.enqueue("q", unique_key="k"),
    lambda session, id: session.call("cancel", id),
], ids=["claim", "keep", "cancel"])
def test_held_by_an_open_transaction(db, hold):
    id = db.enqueue("q", unique_key="k")
    holder = db.connect()
    with holder.transaction(), holder.transaction():
        hold(holder, id)
        expect(db, rf"open transaction.*pid {holder.pid}\b")


def test_held_by_a_prepared_transaction(db):
    db.enqueue("q")
    db.run("BEGIN; SELECT errand.claim('q'); PREPARE TRANSACTION 'stall'")
    expect(db, "transaction")
    assert "pid" not in db.queue("q").stall_reason


def test_no_consumers(db):
    db.enqueue("q")
    expect(db, "no consumers")


def test_consumers_are_judged_by_their_claims(db):
    """One polls, one has stopped polling, and one has died with a job in hand."""
    for queue in "gone", "q", "polled":
        assert db.claim(queue) == []
        db.enqueue(queue)
    db.claim_one("q", lease="1h")
    db.enqueue("q")
    assert db.column("SELECT stall_reason FROM errand.queues") == [None] * 3

    def poll():
        with db.transaction(force_rollback=True):
            db.claim("polled")
        assert db.queue("polled").stall_reason is None
        return db.queue("q").stall_reason

    assert wait_until(poll, timeout=60) == "no recent claims: its consumers are busy or gone"
    assert db.queue("gone").stall_reason == "no consumers"


def test_the_scheduler_is_not_running(cluster, db):
    cluster.reload({"errand.scheduler": "off"})
    db.enqueue("q", delay="200ms")
    waiter = background(db.connect().claim_one, "q")
    expect(db, "scheduler")
    cluster.reload({"errand.scheduler": "on"})
    waiter.result(30)
    assert db.queue("q").stall_reason is None


def test_asking_changes_nothing(db):
    db.call("configure_queue", "q", max_running=5, rate_limit=1, rate_period="1h")
    db.enqueue("q")
    with db.transaction():
        db.run("SET TRANSACTION READ ONLY")
        db.queue("q")
        assert db.value("SELECT pg_current_xact_id_if_assigned()") is None
    assert db.claim("q")


def test_a_group_waits_for_the_transaction_that_kept_its_next_job(db):
    leader = db.enqueue("q", group_key="g")
    db.enqueue("q", group_key="g", unique_key="k")
    keeper = db.connect()
    with keeper.transaction():
        keeper.enqueue("q", group_key="g", unique_key="k")
        db.call("cancel", leader)
        expect(db, rf"open transaction.*pid {keeper.pid}\b")


def test_a_group_moves_even_with_the_scheduler_off(cluster, db):
    cluster.reload({"errand.scheduler": "off"})
    leader = db.enqueue("q", group_key="g")
    producer = db.connect()
    with producer.transaction():
        producer.enqueue("q", group_key="g")
        db.call("cancel", leader)
    expect(db, "no consumers")
    assert db.claim_one("q")
