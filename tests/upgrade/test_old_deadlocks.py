"""Cycles of waits that 0.2.0 stored."""

from releases import update
from workflow_helpers import complete, graph


def test_a_group_that_was_stuck_goes_on_after_the_update(stage, make_old_db):
    db = make_old_db("0.2.0")
    db.call("configure_queue", "q", group_batch=True)
    graph(db, "q", [{"group_key": "g"}] * 2)
    first, second = db.claim("q", 2, "1h")
    db.call("suspend", first.receipt, "wait", after=[second.id])
    db.call("release", second.receipt)
    assert db.claim("q") == []
    update(stage, db)

    assert db.wait_for_state(first.id, "dead").last_error.startswith("deadlock: ")
    assert complete(db, "q") == second.id
