"""unique_until => 'finished' holds a key through a job's runs and retries."""

import pytest

from helpers import background, raises

KEY = {"unique_key": "k", "unique_until": "finished"}


def holder(db, queue="q"):
    """The id that a duplicate gets, or None if the key is free."""
    with db.transaction(force_rollback=True):
        if db.enqueue(queue, unique_key="k", on_conflict="skip") is None:
            return db.enqueue(queue, unique_key="k")
    return None


def test_the_key_is_held_through_runs_and_retries(db):
    id = db.enqueue("q", {"n": 1}, **KEY)
    for end_attempt in [lambda receipt: db.call("fail", receipt, retry_in="1h"),
                        lambda receipt: db.call("release", receipt),
                        lambda receipt: db.call("extend", receipt, "0"),
                        lambda receipt: db.call("retry", id)]:
        receipt = db.claim_one("q").receipt
        assert holder(db) == id
        end_attempt(receipt)
        for mode in "keep", "replace", "update":
            assert db.enqueue("q", {"n": 2}, on_conflict=mode, **KEY) == id
        with raises("23505"):
            db.enqueue("q", on_conflict="error", **KEY)
        assert db.rows("SELECT * FROM errand.verify()") == []
        db.call("fast_forward", "q", "1h")
    assert (db.state(id), db.job(id).payload) == ("ready", {"n": 1})


@pytest.mark.parametrize("ending", [
    "complete('{receipt}')", "fail('{receipt}', permanent => true)", "cancel({id})",
    "cancel_by_key('q', 'k')", "purge_queue('q', '{{running}}')", "drop_queue('q', true)"])
def test_the_key_is_free_once_the_job_ends(db, ending):
    db.enqueue("q", **KEY)
    db.run("SELECT errand." + ending.format(**db.claim_one("q")._asdict()))
    assert db.rows("SELECT * FROM errand.verify()") == [] and holder(db) is None


def test_a_dead_letter_gives_up_its_key_and_takes_it_again_at_home(db):
    db.call("configure_queue", "q", dead_letter_queue="dlq")
    id = db.enqueue("q", **KEY)
    db.call("fail", db.claim_one("q").receipt, permanent=True)
    assert holder(db) is None and holder(db, "dlq") is None
    assert db.call("redrive", "dlq") == 1
    db.claim_one("q")
    assert holder(db) == id


def test_a_retry_by_hand_makes_no_second_job_with_the_key(db):
    ids = []
    for _ in range(2):
        ids.append(db.enqueue("q", **KEY))
        db.call("fail", db.claim_one("q").receipt, permanent=True)
    heard = []
    db.add_notice_handler(lambda notice: heard.append(notice.message_primary))
    assert db.call("retry_dead", "q") == 1 and f"job {ids[1]}" in heard[0]
    assert holder(db) == ids[0] and db.state(ids[1]) == "dead"
    with raises("23505"):
        db.call("retry", ids[1])
    db.call("cancel", ids[0])
    assert db.call("retry", ids[1]) and holder(db) == ids[1]


def test_replace_changes_how_long_an_unclaimed_holder_keeps_its_key(db):
    id = db.enqueue("q", unique_key="k", unique_for="1h")
    assert db.enqueue("q", on_conflict="replace", **KEY) == id
    receipt = db.claim_one("q").receipt
    assert holder(db) == id
    db.call("complete", receipt)
    assert holder(db) is None


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_an_enqueue_waits_for_an_open_completion(db, end):
    id = db.enqueue("q", **KEY)
    receipt = db.claim_one("q").receipt
    consumer, producer = db.connect(), db.connect()
    consumer.run("BEGIN")
    consumer.call("complete", receipt)
    duplicate = background(producer.enqueue, "q", **KEY)
    db.wait_until_blocked(producer.pid)
    consumer.run(end)
    assert (duplicate.result(30) == id) == (end == "ROLLBACK")
