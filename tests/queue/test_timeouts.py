"""A timeout bounds one attempt."""

from datetime import timedelta

from helpers import raises, wait_until

MINUTE = timedelta(minutes=1)


def lease_of(db, id):
    job = db.job(id)
    return job.lease_until - job.started_at


def wait_past(db, time):
    wait_until(lambda: db.value("SELECT clock_timestamp() > %s", time), what="the time to pass")


def test_no_lease_reaches_past_the_timeout(db):
    db.call("configure_queue", "q", timeout="10 min")
    for own, expected in (None, 10 * MINUTE), ("5 min", 5 * MINUTE), ("20 min", 20 * MINUTE):
        id = db.enqueue("q", timeout=own)
        receipt = db.claim_one("q", lease="1h").receipt
        assert lease_of(db, id) == db.job(id).timeout == expected
        db.call("extend", receipt, "1 min")
        assert lease_of(db, id) < 2 * MINUTE
        for lease in None, "1 day":
            assert db.call("extend", receipt, lease) == db.job(id).started_at + expected
    db.call("configure_queue", "q", reset=["timeout"])
    id = db.enqueue("q")
    db.claim_one("q", lease="1h")
    assert (lease_of(db, id), db.job(id).timeout, db.queue("q").timeout) == (
        60 * MINUTE, None, None)


def test_a_worker_that_extends_for_ever_times_out_and_backs_off(db):
    db.call("configure_queue", "q", backoff="1h", max_attempts=2, dead_letter_queue="dlq")
    id = db.enqueue("q", timeout="100 ms", group_key="g")
    follower = db.enqueue("q", group_key="g")
    receipt = db.claim_one("q", lease="1h", worker="hung").receipt
    wait_until(lambda: db.call("extend", receipt, lost_ok=True) is None, what="the timeout")
    job = db.wait_for_state(id, "scheduled")
    assert [(error["error"], error["worker"]) for error in job.errors] == [("timed out", "hung")]
    assert job.run_at - job.started_at >= 45 * MINUTE and db.state(follower) == "blocked"
    assert not db.call("complete", receipt, lost_ok=True)

    db.call("fast_forward", "q", "1h")
    assert db.claim_one("q").attempt == 2
    assert db.claim_one("dlq").id == id and db.state(follower) == "ready"


def test_the_receipt_ends_on_time_with_no_scheduler(make_cluster, make_db):
    db = make_db(make_cluster({"errand.scheduler": "off"}))
    id = db.enqueue("q", timeout="10 ms")
    job = db.claim_one("q")
    wait_past(db, job.lease_until)
    for function in "complete", "extend", "release", "fail":
        with raises("EQ001", "timed out"):
            db.call(function, job.receipt)
    assert db.call("fast_forward", "q") == 1 and db.job(id).last_error == "timed out"


def test_a_lease_that_lapses_before_the_timeout_is_an_ordinary_lapse(db):
    id = db.enqueue("q", timeout="1h")
    receipt = db.claim_one("q", lease="0").receipt
    assert db.wait_for_state(id, "ready").last_error == "the lease lapsed"
    assert db.call("extend", receipt, "1 day") == db.job(id).started_at + 60 * MINUTE
    assert db.call("complete", receipt)


def test_a_timeout_set_during_a_run_stops_the_next_extension(db):
    db.call("configure_queue", "q", backoff="1h")
    finisher, hung = db.enqueue("q"), db.enqueue("q")
    jobs = db.claim("q", 2, "1h")
    db.call("configure_queue", "q", timeout="1 microsecond")
    assert db.call("complete", jobs[0].receipt) and db.state(finisher) == "completed"
    db.call("extend", jobs[1].receipt)
    assert db.wait_for_state(hung, "scheduled").last_error == "timed out"


def test_an_open_claim_does_not_time_out(db):
    """Refusing would roll the attempt back, and the job would run for ever."""
    id = db.enqueue("q", timeout="10 ms")
    with db.transaction():
        job = db.claim_one("q")
        wait_past(db, job.lease_until)
        assert db.call("complete", job.receipt)
    assert db.state(id) == "completed"


def test_every_producer_takes_a_timeout(db):
    db.call("schedule", "q", {}, "2100-01-01", timeout="1 min")
    db.call("enqueue_many", "q", '[{"timeout": 60}]')
    db.enqueue("q", unique_key="k", timeout="1h")
    db.enqueue("q", unique_key="k", timeout="1 min", on_conflict="replace")
    assert db.column("SELECT timeout FROM errand.jobs") == [MINUTE] * 3
