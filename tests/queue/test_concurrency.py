"""Many producers and consumers at once: no job is shared, lost or done twice."""

import random
import threading
from collections import Counter

import pytest

from helpers import background, wait_until

CONSUMERS = 6
PRODUCERS = 3
JOBS_EACH = 300


def produce(session, seed):
    """Enqueue in transactions that sometimes roll back. Returns the committed ids."""
    rng, ids = random.Random(seed), []
    while len(ids) < JOBS_EACH:
        session.run("BEGIN")
        batch = [
            session.enqueue("q", priority=rng.randrange(5), delay=rng.choice([None, None, "5ms"]))
            for _ in range(rng.randint(1, 8))
        ]
        if rng.random() < 0.8:
            session.run("COMMIT")
            ids += batch
        else:
            session.run("ROLLBACK")
    return ids


class Holders:
    """Who holds which job, as the consumers themselves see it."""

    def __init__(self):
        self.lock = threading.Lock()
        self.held = set()

    def take(self, jobs):
        with self.lock:
            for job in jobs:
                assert job.id not in self.held, f"job {job.id} has two holders"
                self.held.add(job.id)

    def drop(self, jobs):
        with self.lock:
            self.held -= {job.id for job in jobs}


def consume(session, seed, holders, stop):
    rng = random.Random(seed)
    while not stop.is_set():
        max_jobs, open_claim = rng.choice([1, 1, 3, 10]), rng.random() < 0.3
        if open_claim:
            session.run("BEGIN")
        jobs = session.claim("q", max_jobs, lease="1h", wait="50ms")
        assert len(jobs) <= max_jobs
        assert [job.priority for job in jobs] == sorted(job.priority for job in jobs)
        holders.take(jobs)

        if not open_claim:
            session.run("BEGIN")
        for job in jobs:
            if rng.random() < 0.8:
                session.run("INSERT INTO done SELECT %s WHERE errand.complete(%s)",
                            job.id, job.receipt)
            elif rng.random() < 0.5:
                session.call("release", job.receipt)
            else:
                session.call("fail", job.receipt, retry_in="1ms")
        holders.drop(jobs)
        session.run("ROLLBACK" if open_claim and rng.random() < 0.3 else "COMMIT")


def run_until(condition, workers, stop):
    """Wait for a condition, but fail at once with a worker that has failed."""
    try:
        wait_until(lambda: condition() or any(worker.done() for worker in workers), timeout=120)
    finally:
        stop.set()
    return [worker.result(60) for worker in workers]


@pytest.mark.parametrize("spent_ranges", [16, 1])
def test_consumers_share_nothing_and_lose_nothing(cluster, db, spent_ranges):
    cluster.reload({"errand.spent_ranges": spent_ranges})
    db.run("CREATE TABLE done (id bigint)")
    db.connect().run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    holders, stop = Holders(), threading.Event()
    consumers = [background(consume, db.connect(), n, holders, stop) for n in range(CONSUMERS)]
    producers = [background(produce, db.connect(), n) for n in range(PRODUCERS)]

    ids = sorted(id for producer in producers for id in producer.result(120))
    run_until(lambda: db.value("SELECT count(*) FROM done") >= len(ids), consumers, stop)

    assert db.column("SELECT id FROM done ORDER BY id") == ids
    assert db.rows("SELECT id, state FROM errand.jobs ORDER BY id") == [
        (id, "completed") for id in ids]


def test_effects_happen_once_though_leases_keep_lapsing(db):
    db.run("CREATE TABLE done (id bigint)")
    db.call("configure_queue", "q", max_attempts=0)
    ids = db.column("SELECT errand.enqueue('q') FROM generate_series(1, 400)")
    stop = threading.Event()

    def race_the_scheduler(session):
        receipts = []
        while not stop.is_set():
            for job in session.claim("q", 4, lease="0", wait="50ms"):
                receipts.append(job.receipt)
                session.run("INSERT INTO done SELECT %s WHERE errand.complete(%s, lost_ok => true)",
                            job.id, job.receipt)
        return receipts

    workers = [background(race_the_scheduler, db.connect()) for _ in range(CONSUMERS)]
    results = run_until(lambda: db.value("SELECT count(*) FROM done") >= len(ids), workers, stop)

    assert db.column("SELECT id FROM done ORDER BY id") == ids
    assert set(Counter(receipt for result in results for receipt in result).values()) == {1}


def test_complete_never_misses_a_job_that_is_being_extended(db):
    db.run("SELECT errand.enqueue('q') FROM generate_series(1, 150)")
    jobs = db.claim("q", 150, lease="1h")
    extender = db.connect()

    def extend_until_lost(receipt):
        while extender.call("extend", receipt, lost_ok=True):
            pass

    for job in jobs:
        extending = background(extend_until_lost, job.receipt)
        db.call("extend", job.receipt)
        assert db.call("complete", job.receipt)
        extending.result(30)


def test_cancel_never_misses_a_job_that_is_changing_state(db):
    db.call("configure_queue", "q", max_attempts=0)
    stop = threading.Event()

    def churn(session):
        while not stop.is_set():
            for job in session.claim("q", wait="20ms"):
                session.call("fail", job.receipt, retry_in="1ms", lost_ok=True)

    worker = background(churn, db.connect())
    try:
        for _ in range(100):
            id = db.enqueue("q", delay="1ms")
            wait_until(lambda: db.job(id).attempt > 0)
            assert db.call("cancel", id)
            assert db.state(id) == "cancelled"
    finally:
        stop.set()
    worker.result(30)


def test_ping_pong_loses_no_wakeup(db):
    """Each enqueue races with the other side's falling asleep."""
    def play(session, inbox, outbox):
        for _ in range(400):
            job = session.claim_one(inbox, wait="10min")
            session.run("SELECT errand.complete(%s), errand.enqueue(%s)", job.receipt, outbox)

    players = [background(play, db.connect(), *pair) for pair in (("a", "b"), ("b", "a"))]
    db.enqueue("a")
    for player in players:
        player.result(120)
    assert db.value("SELECT count(*) FROM errand.jobs WHERE state = 'completed'") == 800
