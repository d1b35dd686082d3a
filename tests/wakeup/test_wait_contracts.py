"""Waking and waiting across commits and savepoints."""

import base64
import random

from helpers import background


def test_call_wait_reads_a_toasted_job_after_its_commit(db):
    def noise(length):
        return base64.b64encode(generator.randbytes(length)).decode()[:length]

    generator = random.Random(1)
    db.call("configure_queue", "q", max_age="1h")
    waiter = db.connect()
    # While the waiter's caches are cold, a catalog snapshot hides the lack of another.
    for size in (480, 480, 500, 500):
        woken = background(waiter.value, "CALL errand.wait('{q}', '30s')")
        db.wait_for_waiters("q")
        id = db.enqueue("q", {"a": noise(size)}, unique_key=noise(512), group_key=noise(512),
                        metadata={"a": noise(size)})
        assert woken.result(30) == "q"
        db.call("cancel", id)


def test_a_rollback_wakes_the_queues_of_released_inner_savepoints(db):
    ids = {queue: db.enqueue(queue) for queue in ("kept", "outer", "inner")}
    holder = db.connect()
    holder.run("BEGIN; SELECT errand.claim('kept'); SAVEPOINT a; SELECT errand.claim('outer');"
               "SAVEPOINT b; SELECT errand.claim('inner'); RELEASE b")
    claims = {queue: background(db.connect().claim_one, queue) for queue in ("outer", "inner")}
    for queue in claims:
        db.wait_for_waiters(queue)
    holder.run("ROLLBACK TO a")
    for queue, claimed in claims.items():
        assert claimed.result(30).id == ids[queue]
    assert db.claim("kept") == []
    holder.run("COMMIT")


def test_a_prepared_resume_wakes_a_waiter_with_no_scheduler(make_cluster, make_db):
    db = make_db(make_cluster({"max_worker_processes": 0}))
    id = db.enqueue("q")
    db.call("pause_queue", "q")
    db.run("BEGIN; SELECT errand.resume_queue('q'); PREPARE TRANSACTION 'resume'")
    claimed = background(db.connect().claim_one, "q", wait="10min")
    db.wait_for_waiters("q")
    db.run("COMMIT PREPARED 'resume'")
    assert claimed.result(30).id == id
