"""A lease of zero, which 0.2.0 took as a queue's setting."""

from datetime import timedelta

from releases import dump_of, restore, update


def lease_given(db, queue):
    job = db.job(db.claim_one(queue).id)
    return job.lease_until - job.started_at


def test_a_stored_zero_opens_and_harms_no_job(stage, make_old_db, make_db):
    db = make_old_db("0.2.0")
    for queue, lease in {"zero": "0", "sqs": "0", "other": "5s"}.items():
        db.call("configure_queue", queue, lease=lease)
        db.enqueue(queue)
    db.run("INSERT INTO errand._sqs_queue (queue) VALUES ('sqs')")  # as CreateQueue does
    dump = dump_of(db)

    update(stage, db)
    assert dict(db.rows("SELECT queue, lease FROM errand.queues")) == {
        "zero": timedelta(seconds=30), "sqs": timedelta(0), "other": timedelta(seconds=5)}
    restored = restore(make_db, db.cluster, dump)
    assert lease_given(restored, "zero") == timedelta(seconds=30)
