"""CALL wait_for sleeps until a job is final."""

import random

import pytest

from helpers import background, raises, wait_until


def wait_for(session, id, timeout="60s"):
    return tuple(session.row("CALL errand.wait_for(%s, %s)", id, timeout))


def asleep(db, id, timeout="60s"):
    """Starts a wait, and returns its Future once it sleeps with no snapshot."""
    session = db.connect()
    waiting = background(wait_for, session, id, timeout)
    wait_until(lambda: waiting.done() or db.value(
        "SELECT wait_event = 'Extension' AND backend_xmin IS NULL FROM pg_stat_activity"
        " WHERE pid = %s", session.pid), what="a sleep with no snapshot")
    waiting.session = session
    return waiting


def test_it_returns_the_result_of_its_own_job(db):
    result = {"toasted": random.Random(1).randbytes(20_000).hex()}
    other, id = db.enqueue("q"), db.enqueue("q")
    waiting = asleep(db, id)
    assert db.queue("q").waiters == 0
    db.call("cancel", other)
    db.call("fail", db.claim_one("q").receipt, retry_in="0")
    db.call("complete", db.claim_one("q").receipt, result)
    assert waiting.result(30) == wait_for(db, id) == ("completed", result)


@pytest.mark.parametrize("function, state", [
    ("cancel(%s)", "cancelled"), ("fail_job(%s, permanent => true)", "dead"),
    ("delete_job(%s)", None)])
def test_any_ending_wakes_it(db, function, state):
    id = db.enqueue("q")
    db.claim_one("q")
    waiting = asleep(db, id)
    db.run(f"SELECT errand.{function}", id)
    assert waiting.result(30) == (state, None)


def test_it_learns_how_a_job_ended_in_a_queue_that_keeps_nothing(db):
    db.call("configure_queue", "q", keep_completed="0")
    id = db.enqueue("q")
    waiting = asleep(db, id)
    db.call("complete", db.claim_one("q").receipt, {"not": "kept"})
    assert waiting.result(30) == ("completed", None)
    assert wait_for(db, id) == (None, None)


def test_the_timeout_gives_the_present_state(db):
    id = db.enqueue("q")
    assert wait_for(db, id, "0") == ("ready", None) and wait_for(db, 999) == (None, None)
    waiting = asleep(db, id, "1s")
    db.claim_one("q")
    was_waiting = not waiting.done()
    assert waiting.result(30) == ("running", None) or not was_waiting


def test_it_follows_a_job_to_another_queue(db):
    db.call("configure_queue", "q", dead_letter_queue="dlq")
    id = db.enqueue("q")
    waiting = asleep(db, id)
    db.call("fail", db.claim_one("q").receipt, permanent=True)
    db.call("move_job", id, "other")
    db.call("complete", db.claim_one("other").receipt, {"ok": 1})
    assert waiting.result(30) == ("completed", {"ok": 1})


def test_a_prepared_completion_wakes_it_when_it_commits(db):
    id = db.enqueue("q")
    waiting = asleep(db, id)
    db.run("BEGIN; SELECT errand.complete(receipt) FROM errand.claim('q');"
           f"PREPARE TRANSACTION '{db.name}'")
    db.run(f"COMMIT PREPARED '{db.name}'")
    assert waiting.result(30) == ("completed", None)


def test_it_can_be_cancelled(db):
    waiting = asleep(db, db.enqueue("q"))
    waiting.session.cancel()
    with raises("57014"):
        waiting.result(30)


def test_it_commits_no_write_of_its_caller(db):
    with raises("P0001", "ready"):
        db.run("""DO $$ DECLARE state text; result jsonb; BEGIN
            CALL errand.wait_for(errand.enqueue('q'), '10 ms', state, result);
            RAISE '%', state; END $$""")
    assert db.rows("SELECT * FROM errand.jobs") == []


def test_it_needs_read_access(db, make_role):
    id, role = db.enqueue("q"), make_role()
    db.call("grant_access", role, "produce", "q")
    user = db.connect(user=role)
    with raises("42501"):
        wait_for(user, id)
    db.call("grant_access", role, "read", "q")
    assert wait_for(user, id, "1 ms") == ("ready", None)
