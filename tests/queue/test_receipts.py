"""A receipt works until it ends. After that it changes nothing, and raises."""

import re

import psycopg
import pytest

from helpers import raises

USES = ["complete", "fail", "release", "extend"]


def claimed_again(db, job):
    db.call("extend", job.receipt, "0")
    db.claim_one("q")


def lapsed_on_its_last_attempt(db, job):
    db.call("configure_queue", "q", max_attempts=1)
    db.call("extend", job.receipt, "0")
    db.wait_for_state(job.id, "dead")


ENDINGS = {
    "complete": lambda db, job: db.call("complete", job.receipt),
    "complete_many": lambda db, job: db.call("complete_many", [job.receipt]),
    "fail": lambda db, job: db.call("fail", job.receipt, retry_in="1h"),
    "permanent failure": lambda db, job: db.call("fail", job.receipt, permanent=True),
    "release": lambda db, job: db.call("release", job.receipt),
    "delayed release": lambda db, job: db.call("release", job.receipt, "1h"),
    "cancel": lambda db, job: db.call("cancel", job.id),
    "retry": lambda db, job: db.call("retry", job.id),
    "purge": lambda db, job: db.call("purge_queue", "q", ["running"]),
    "drop": lambda db, job: db.call("drop_queue", "q", force=True),
    "claimed again": claimed_again,
    "last lapse": lapsed_on_its_last_attempt,
}


@pytest.fixture
def job(db):
    db.call("configure_queue", "q", lease="1h")
    db.enqueue("q")
    return db.claim_one("q")


@pytest.fixture
def lapsed(db, job):
    db.call("extend", job.receipt, "0")
    db.wait_for_state(job.id, "ready")
    return job


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_ended_receipt_raises_and_changes_nothing(db, job, ending):
    ENDINGS[ending](db, job)
    before = db.job(job.id)

    for function in USES:
        with raises("EQ001") as caught:
            db.call(function, job.receipt)
        assert caught.value.diag.message_detail
    with raises("EQ001"):
        db.call_rows("complete_many", [job.receipt])
    assert [db.call(function, job.receipt, lost_ok=True) for function in USES] == [
        False, None, False, None]
    assert db.call_rows("complete_many", [job.receipt], lost_ok=True) == []

    assert db.job(job.id) == before


@pytest.mark.parametrize("ending, word", [
    ("complete", "completed"), ("cancel", "cancelled"), ("permanent failure", "dead"),
])
def test_the_detail_says_what_became_of_the_job(db, job, ending, word):
    ENDINGS[ending](db, job)
    with raises("EQ001") as caught:
        db.call("complete", job.receipt)
    assert word in caught.value.diag.message_detail


def test_work_rolls_back_with_an_ended_receipt(db, job):
    db.run("CREATE TABLE effects (n int)")
    claimed_again(db, job)
    with raises("EQ001"), db.transaction():
        db.run("INSERT INTO effects VALUES (1)")
        db.call("complete", job.receipt)
    assert db.rows("SELECT FROM effects") == []


def test_complete_many_is_all_or_nothing_unless_lost_ok(db):
    ids = [db.enqueue("q") for _ in range(3)]
    receipts = [job.receipt for job in db.claim("q", 3)]
    db.call("cancel", ids[1])
    with raises("EQ001"):
        db.call_rows("complete_many", receipts)
    assert [db.state(id) for id in ids] == ["running", "cancelled", "running"]
    assert db.call_rows("complete_many", receipts, lost_ok=True) == [(ids[0],), (ids[2],)]


@pytest.mark.parametrize("function, named, state, attempt", [
    ("complete", {}, "completed", 1),
    ("fail", {"retry_in": "1h"}, "scheduled", 1),
    ("release", {}, "ready", 0),
    ("extend", {"lease": "1h"}, "running", 1),
])
def test_a_receipt_outlives_its_lease(db, lapsed, function, named, state, attempt):
    assert db.connect().call(function, lapsed.receipt, **named)
    after = db.job(lapsed.id)
    assert (after.state, after.attempt) == (state, attempt)
    assert len(db.claim("q")) == (state == "ready")


def test_a_lapsed_lease_cannot_be_extended_on_a_paused_queue(db, lapsed):
    db.call("pause_queue", "q")
    with raises("EQ001"):
        db.call("extend", lapsed.receipt, "1h")
    assert db.state(lapsed.id) == "ready"


def test_a_live_lease_can_be_extended_on_a_paused_queue(db, job):
    db.call("pause_queue", "q")
    assert db.call("extend", job.receipt, "2h") > job.lease_until


def test_a_rolled_back_claim_leaves_the_earlier_receipt_working(db, lapsed):
    with db.transaction(force_rollback=True):
        undone = db.claim_one("q")
    with raises("EQ001"):
        db.call("complete", undone.receipt)
    assert db.call("complete", lapsed.receipt)


def test_receipts_are_well_formed_and_never_repeat(db):
    db.enqueue("q")
    receipts = set()
    for _ in range(100):
        with db.transaction(force_rollback=True):
            receipts.add(db.claim_one("q").receipt)
    assert len(receipts) == 100
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", receipt) for receipt in receipts)


def test_a_damaged_receipt_never_acts_on_another_job(db):
    db.run("SELECT errand.enqueue('q') FROM generate_series(1, 20)")
    job, *others = db.claim("q", 20, lease="1h")
    refused = 0
    for position in range(len(job.receipt)):
        for character in "02fZ":
            damaged = job.receipt[:position] + character + job.receipt[position + 1:]
            try:
                db.call("extend", damaged, "1h", {"touched": True})
            except psycopg.Error as error:
                assert error.sqlstate in ("EQ001", "22023")
                refused += 1
    assert refused > 2 * len(job.receipt)
    assert [db.job(other.id).progress for other in others] == [None] * 19
