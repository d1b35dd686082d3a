"""Handlers that 0.2.0 stored."""

from helpers import wait_until
from releases import update


def refusal(db, queue):
    return db.value("SELECT last_error FROM errand.handlers WHERE queue = %s", queue) or ""


def test_honest_handlers_go_on_and_a_forged_one_stops(stage, make_old_db):
    db = make_old_db("0.2.0")
    db.run("CREATE ROLE ann LOGIN; CREATE ROLE writer LOGIN IN ROLE pg_write_all_data")
    db.call("grant_access", "ann", "admin", "own")
    db.call("set_handler", "super", "SELECT 1")
    db.connect(user="ann").call("set_handler", "own", "SELECT 1")
    db.connect(user="writer").run(
        "INSERT INTO errand._handler VALUES ('forged', 'SELECT 1', 'ann', 1)")
    update(stage, db)

    forged = db.enqueue("forged")
    for queue in ("super", "own"):
        db.wait_for_state(db.enqueue(queue), "completed")
    wait_until(lambda: 'role "writer" may have written it' in refusal(db, "forged"))
    assert db.job(forged).attempt == 0
    db.call("revoke_access", "ann", "admin", "own")
    assert "lost its access" in refusal(db, "own")
