"""What follows when a job's lease lapses again and again."""
# flake8: noqa: F401,F811

import threading
from datetime import timedelta

import pytest

from helpers import background, raises, wait_until
from http_helpers import server
from sqs_helpers import endpoint, job_id, queue, sqs


def lapse(db, lease="1 min", max_jobs=1, queue="q"):
    """Claims jobs, and ends their leases. Returns the jobs as they were claimed."""
    jobs = db.claim(queue, max_jobs, lease=lease)
    for job in jobs:
        db.call("extend", job.receipt, "0")
    wait_until(lambda: db.queue(queue).running == 0, what="the leases to lapse")
    return jobs


def waits(db):
    """How long after its last lapse each scheduled job is due, in seconds."""
    return db.column("""
        SELECT extract(epoch FROM run_at - (errors -> -1 ->> 'at')::timestamptz)::float
        FROM errand.jobs WHERE queue = 'q' AND state = 'scheduled'""")


def test_jobs_that_share_a_worker_with_a_poisonous_one_complete(db):
    db.call("configure_queue", "q", lease="100ms")
    poison, *healthy = [db.enqueue("q") for _ in range(20)]

    def work():
        jobs = db.claim("q", 20, wait="100ms")
        if poison not in [job.id for job in jobs]:
            db.call_rows("complete_many", [job.receipt for job in jobs], lost_ok=True)
        return db.column("SELECT DISTINCT state FROM errand.jobs WHERE id = ANY (%s)", healthy)

    wait_until(lambda: set(work()) <= {"completed", "dead"}, timeout=60)
    assert work() == ["completed"]


def test_work_that_outlasts_its_lease_completes_once(db):
    db.run("CREATE TABLE done ()")
    id = db.enqueue("q")
    stop = threading.Event()

    def work(session):
        while not stop.is_set():
            for job in session.claim("q", lease="100ms", wait="50ms"):
                with session.transaction() as transaction:
                    session.run("INSERT INTO done DEFAULT VALUES; SELECT pg_sleep(0.4)")
                    transaction.force_rollback = not session.call(
                        "complete", job.receipt, lost_ok=True)

    workers = [background(work, db.connect()) for _ in range(2)]
    try:
        wait_until(lambda: db.state(id) in ("completed", "dead"), timeout=60)
    finally:
        stop.set()
    for worker in workers:
        worker.result(30)
    assert (db.state(id), db.value("SELECT count(*) FROM done")) == ("completed", 1)


@pytest.mark.parametrize("settings, lease, longest", [
    ({}, "1 min", [120, 240, 480]),
    ({"backoff": "5 min"}, "1 min", [600, 1200, 2400]),
    ({"max_backoff": "200s"}, "1 min", [120, 200, 200]),
])
def test_only_repeated_lapses_back_off(db, settings, lease, longest):
    db.call("configure_queue", "q", **settings)
    ids = [db.enqueue("q") for _ in range(20)]
    lapse(db, lease, 20)
    assert db.queue("q").ready == 20
    for most in longest:
        assert sorted(job.id for job in lapse(db, lease, 20)) == ids
        spread = waits(db)
        assert len(spread) == 20 and most / 2 <= min(spread) and max(spread) <= most
        assert max(spread) - min(spread) > most / 8
        db.call("fast_forward", "q", "1 day")


def test_a_queue_with_no_backoff_has_none_after_lapses(db):
    db.call("configure_queue", "q", backoff="0")
    id = db.enqueue("q")
    for _ in range(3):
        lapse(db)
        assert db.state(id) == "ready"


@pytest.mark.parametrize("report, named", [("fail", {"retry_in": "0"}), ("release", {})])
def test_a_lapse_that_follows_a_report_is_a_first_one(db, report, named):
    id = db.enqueue("q")
    lapse(db)
    db.call(report, db.claim_one("q").receipt, **named)
    lapse(db)
    assert db.state(id) == "ready"


def test_a_lapse_that_its_holder_makes_good_does_not_count(db):
    id = db.enqueue("q")
    (job,) = lapse(db)
    db.call("extend", job.receipt, "0")
    wait_until(lambda: db.state(id) != "running")
    assert db.state(id) == "ready"


@pytest.mark.parametrize("options", [{}, {"group_key": "g"}, {"tenant": "t"}], ids=str)
@pytest.mark.parametrize("function, state", [
    ("complete", "completed"), ("extend", "running"), ("release", "ready"), ("fail", "scheduled"),
])
def test_a_receipt_works_while_its_job_backs_off(db, options, function, state):
    id = db.enqueue("q", **options)
    lapse(db)
    (job,) = lapse(db)
    assert db.state(id) == "scheduled"
    assert db.call(function, job.receipt)
    assert db.state(id) == state


def test_a_holder_cannot_take_back_a_job_that_was_put_off_by_hand(db):
    id = db.enqueue("q")
    lapse(db)
    (job,) = lapse(db)
    db.call("reschedule", id, db.job(id).run_at + timedelta(days=1))
    with raises("EQ001", "scheduled"):
        db.call("extend", job.receipt)


def test_an_sqs_message_returns_whenever_its_visibility_ends(endpoint, queue):
    id = job_id(queue.send("x"))
    for _ in range(4):
        message = queue.receive_one(VisibilityTimeout=600)
        endpoint.db.call("extend", message["ReceiptHandle"], "0")
        wait_until(lambda: endpoint.db.state(id) != "running")
        assert endpoint.db.state(id) == "ready"


@pytest.mark.parametrize("zero", ["0", "1 day -24 hours"])
def test_a_queues_lease_cannot_be_zero(db, zero):
    with raises("22023", "lease"):
        db.call("configure_queue", "q", lease=zero)


def test_a_visibility_of_zero_applies_only_to_sqs(endpoint, queue):
    queue.set_queue_attributes(Attributes={"VisibilityTimeout": "0"})
    id = job_id(queue.send("x"))
    assert [job_id(queue.receive_one()) for _ in range(3)] == [id] * 3
    job = endpoint.db.job(endpoint.db.claim_one(queue.name).id)
    assert job.lease_until - job.started_at == timedelta(seconds=30)
