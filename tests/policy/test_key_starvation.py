"""Producers that keep finding a key's job cannot keep it from running."""

import threading

import pytest
from psycopg.types.json import Jsonb

from helpers import NO_UPKEEP, background, wait_until
from key_helpers import take_key_from_a_starving_job


@pytest.mark.parametrize("mode", ["keep", "replace"])
def test_transactions_that_follow_each_other_do_not_starve_the_job(db, mode):
    """The job is free after each commit, but never when the consumer looks."""
    first = db.enqueue("q", unique_key="k")
    producer = db.connect()
    producer.run("BEGIN")
    for _ in range(5):
        producer.enqueue("q", unique_key="k", on_conflict=mode)
        claimed = db.claim("q")
        if claimed:
            break
        producer.run("COMMIT AND CHAIN")
    assert [job.id for job in claimed] == [first]

    # The producer that was turned away has a run of its own.
    producer.run("COMMIT")
    assert len(db.claim("q", max_jobs=10)) == 1


def test_a_job_that_was_passed_over_once_keeps_its_key(db):
    first = db.enqueue("q", unique_key="k")
    producer = db.connect()
    with producer.transaction():
        producer.enqueue("q", unique_key="k")
        assert db.claim("q") == []
    assert [db.enqueue("q", unique_key="k") for _ in range(3)] == [first] * 3


def test_eight_producers_at_once_each_get_a_later_run(db):
    db.run("CREATE TABLE changes ()")
    db.enqueue("q", unique_key="k")
    stop = threading.Event()

    def produce(session):
        while not stop.is_set():
            session.run("BEGIN; INSERT INTO changes DEFAULT VALUES;"
                        " SELECT errand.enqueue('q', unique_key => 'k'), pg_sleep(0.02); COMMIT")

    def run(job):
        seen = db.value("SELECT count(*) FROM changes")
        db.call("complete", job.receipt)
        return seen

    producers = [background(produce, db.connect()) for _ in range(8)]
    try:
        for _ in range(10):
            seen = run(db.claim_one("q"))
            assert db.value("SELECT count(*) FROM errand._key") <= 1
    finally:
        stop.set()
    for producer in producers:
        producer.result(30)

    # At most the job that was about to be claimed, and its successor.
    left = db.claim("q", max_jobs=10)
    assert len(left) <= 2
    for job in left:
        seen = run(job)
    assert seen == db.value("SELECT count(*) FROM changes")


@pytest.mark.parametrize("end, keys", [("ROLLBACK", 0), ("COMMIT", 1)])
@pytest.mark.parametrize("leave", [
    "SELECT errand.claim('q')",
    "SELECT errand.complete(receipt) FROM errand.claim('q')",
    "SELECT errand.purge_queue('q')",
])
def test_a_job_that_leaves_while_its_key_is_being_taken_leaves_no_key(db, leave, end, keys):
    _, taker = take_key_from_a_starving_job(db)
    db.run(leave)
    assert db.rows("SELECT * FROM errand.verify()") == []
    taker.run(end)
    wait_until(lambda: db.value("SELECT count(*) FROM errand._followup") == 0)
    assert db.value("SELECT count(*) FROM errand._key") == keys


def test_a_job_that_comes_back_holds_the_key_that_it_left_behind(db):
    first, taker = take_key_from_a_starving_job(db)
    db.call("move_job", first, "elsewhere")
    mover = db.connect()
    with mover.transaction():
        move = background(mover.call, "move_job", first, "q")
        wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", mover.pid))
        taker.run("ROLLBACK")
        move.result(30)
    wait_until(lambda: db.value("SELECT count(*) FROM errand._followup") == 0)
    assert db.enqueue("q", unique_key="k") == first


def test_waiting_for_a_key_that_is_being_taken_uses_no_transaction_id(make_cluster, make_db):
    db = make_db(make_cluster(NO_UPKEEP))
    take_key_from_a_starving_job(db)
    db.claim_one("q", lease="1h")
    before = db.next_xid()
    assert db.claim("absent", wait="500ms") == []  # the scheduler tries several times
    assert db.value("SELECT count(*) FROM errand._followup") == 1
    assert db.next_xid() == before
    db.disconnect()
    wait_until(lambda: db.value("SELECT count(*) FROM errand._followup") == 0)


KEPT_KEYS = pytest.mark.parametrize(
    "options", [{"unique_for": "1h"}, {"unique_until": "finished"}], ids=str)


def change(session, mode, payload, options, in_batch=False):
    """Returns the id that the call gave, and its warnings."""
    warnings = []
    session.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    entry = {"payload": payload, "unique_key": "k", "on_conflict": mode, **options}
    if not in_batch:
        return session.enqueue("q", **entry), warnings
    ids = session.column("SELECT errand.enqueue_many('q', %s)", Jsonb([entry, {"unique_key": "z"}]))
    return ids[0], warnings


def hold_while_a_claim_passes(db, mode, payload, options):
    """Returns an open transaction that has the job locked."""
    holder = db.connect()
    holder.run("BEGIN")
    assert change(holder, mode, payload, options)[0]
    assert db.claim("q") == []
    return holder


@KEPT_KEYS
@pytest.mark.parametrize("held_by", ["keep", "update"])
@pytest.mark.parametrize("mode", ["replace", "update"])
def test_a_change_to_a_locked_job_that_keeps_its_key_is_made(db, mode, held_by, options):
    id = db.enqueue("q", {"v": 0}, unique_key="k", **options)
    holder, changer = hold_while_a_claim_passes(db, held_by, {"v": 1}, options), db.connect()
    call = background(change, changer, mode, {"v": 2}, options)
    wait_until(lambda: call.done() or db.value("SELECT pg_blocking_pids(%s)", changer.pid))
    holder.run("COMMIT")
    assert call.result(30) == (id, [])
    assert db.claim_one("q").payload == {"v": 2}


@KEPT_KEYS
@pytest.mark.parametrize("in_batch", [False, True])
def test_a_change_that_would_starve_the_job_is_reported(db, options, in_batch):
    id = db.enqueue("q", {"v": 0}, unique_key="k", **options)
    hold_while_a_claim_passes(db, "update", {"v": 1}, options).run("COMMIT")
    holder = hold_while_a_claim_passes(db, "keep", {"v": 1}, options)
    assert change(db.connect(), "update", {"v": 2}, options, in_batch) == (
        None, [f'job {id}, which holds unique_key "k", was not changed'])
    holder.run("COMMIT")
    assert db.claim_one("q").payload == {"v": 1}


@KEPT_KEYS
@pytest.mark.parametrize("in_batch", [False, True])
def test_a_change_that_loses_its_job_to_a_claim_is_reported(db, options, in_batch):
    id = db.enqueue("q", {"v": 0}, unique_key="k", **options)
    holder, changer = db.connect(), db.connect()
    with holder.transaction():
        holder.enqueue("q", unique_key="k")
        call = background(change, changer, "replace", {"v": 1}, options, in_batch)
        db.wait_until_blocked(changer.pid)
        assert holder.claim_one("q").id == id
    assert call.result(30) == (id, [f'job {id}, which holds unique_key "k", was not changed'])
