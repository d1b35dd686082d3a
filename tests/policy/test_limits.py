"""max_running, rate_limit, dead_letter_queue and max_age."""

import random
from datetime import timedelta

import pytest

from helpers import background, raises, wait_until


def fill(db, count, **settings):
    db.call("configure_queue", "q", **{"lease": "1h", **settings})
    return db.column("SELECT errand.enqueue('q') FROM generate_series(1, %s)", count)


def start_waiter(db):
    waiter = background(db.connect().claim_one, "q")
    db.wait_for_waiters("q")
    return waiter


def test_max_running_caps_claims(db):
    fill(db, 10, max_running=3)
    db.enqueue("other")
    assert len(db.claim("q", 2)) == 2
    assert len(db.connect().claim("q", 5)) == 1
    assert db.claim("q") == []
    assert [job.queue for job in db.call_rows("claim_any", ["q", "other"], 5)] == ["other"]


def test_open_claims_and_open_completions_count_as_running(db):
    fill(db, 5, max_running=2)
    worker = db.connect()
    with worker.transaction():
        jobs = worker.claim("q", 2)
        assert worker.claim("q") == [] and db.claim("q") == []
    with worker.transaction():
        worker.call("extend", jobs[0].receipt)
        worker.call("complete", jobs[1].receipt)
        assert db.claim("q") == []
    with worker.transaction():
        worker.call("extend", jobs[0].receipt)  # two row versions, one job
        assert len(db.claim("q", 5)) == 1


def test_a_transaction_can_reuse_the_slot_that_it_freed(db):
    ids = fill(db, 2, max_running=1)
    receipt = db.claim_one("q").receipt
    with db.transaction():
        db.call("complete", receipt)
        assert [job.id for job in db.claim("q")] == ids[1:]


@pytest.mark.parametrize("free", [
    lambda db, job: db.call("complete", job.receipt),
    lambda db, job: db.call("fail", job.receipt, retry_in="1h"),
    lambda db, job: db.call("fail", job.receipt, permanent=True),
    lambda db, job: db.call("release", job.receipt, "1h"),
    lambda db, job: db.call("extend", job.receipt, "50ms"),
    lambda db, job: db.call("cancel", job.id),
    lambda db, job: db.call("retry", job.id),
    lambda db, job: db.call("purge_queue", "q", ["running"]),
    lambda db, job: db.call("configure_queue", "q", max_running=2),
    lambda db, job: db.call("configure_queue", "q", reset=["max_running"]),
], ids="complete fail dead release lapse cancel retry purge raise reset".split())
def test_a_freed_slot_wakes_a_waiter(db, free):
    fill(db, 2, max_running=1)
    job = db.claim_one("q")
    waiter = start_waiter(db)
    free(db, job)
    assert waiter.result(20).queue == "q"


@pytest.mark.parametrize("end", [
    ["ROLLBACK"], ["ROLLBACK TO s"], ["PREPARE TRANSACTION 'slot'", "ROLLBACK PREPARED 'slot'"],
], ids=lambda end: end[-1])
def test_a_claim_rolled_back_frees_its_slot(db, end):
    ids = fill(db, 2, max_running=1)
    worker = db.connect()
    worker.run("BEGIN; SAVEPOINT s")
    worker.claim_one("q")
    waiter = start_waiter(db)
    for statement in end:
        worker.run(statement)
    assert waiter.result(20).id == ids[0]


def test_several_freed_slots_wake_as_many_waiters(db):
    fill(db, 8, max_running=4)
    receipts = [job.receipt for job in db.claim("q", 4)]
    waiters = [background(db.connect().claim_one, "q") for _ in receipts]
    db.wait_for_waiters("q", 4)
    db.call_rows("complete_many", receipts)
    assert len({waiter.result(20).id for waiter in waiters}) == 4


def test_lowering_max_running_stops_no_job(db):
    fill(db, 5)
    jobs = db.claim("q", 3)
    db.call("configure_queue", "q", max_running=1)
    for job in jobs:
        assert db.claim("q") == []
        db.call("extend", job.receipt)
        db.call("complete", job.receipt)
    assert len(db.claim("q", 5)) == 1


def test_a_lapsed_lease_cannot_be_extended_into_a_full_queue(db):
    fill(db, 1, max_running=1)
    lapsed = db.claim_one("q", lease="0")
    urgent = db.enqueue("q", priority=-1)
    assert db.claim_one("q").id == urgent
    with raises("EQ001"):
        db.call("extend", lapsed.receipt, "1h")


def test_max_running_is_exact_across_consumers(db):
    ids = fill(db, 400, max_running=3)
    held, done = set(), []

    def consume(session, seed):
        rng = random.Random(seed)
        most = 0
        while len(done) < len(ids):
            session.run("BEGIN")
            jobs = session.claim("q", rng.randint(1, 3), wait="20ms")
            held.update(job.id for job in jobs)
            most = max(most, len(held))
            give_back = rng.random() < 0.2
            if not give_back and rng.random() < 0.5:
                session.run("COMMIT; BEGIN")
            for job in jobs:
                session.call("extend", job.receipt)
            if not give_back:
                session.run("COMMIT")
            held.difference_update(job.id for job in jobs)
            if give_back:
                session.run("ROLLBACK")
            else:
                done.extend(session.column("SELECT errand.complete_many(%s)",
                                           [job.receipt for job in jobs]))
        return most

    consumers = [background(consume, db.connect(), seed) for seed in range(6)]
    assert max(consumer.result(120) for consumer in consumers) == 3
    assert sorted(done) == ids


def test_rate_limit_counts_every_job_handed_out(db):
    fill(db, 10, rate_limit=5, rate_period="1h")
    assert db.claim("q", 2)
    with db.transaction(force_rollback=True):
        assert db.claim("q")
    db.call("release", db.claim_one("q").receipt)
    assert len(db.connect().claim("q", 10)) == 1
    assert db.claim("q") == []


def test_empty_claims_use_none_of_the_rate(db):
    fill(db, 1, rate_limit=3, rate_period="1h")
    assert [len(db.claim("q", 10)) for _ in range(5)] == [1, 0, 0, 0, 0]
    fill(db, 5)
    assert len(db.claim("q", 10)) == 2


def test_each_queue_and_database_has_its_own_rate(cluster, db, make_db):
    for database, queue in (db, "q"), (db, "r"), (make_db(cluster), "q"):
        database.call("configure_queue", queue, rate_limit=1, rate_period="1h")
        database.enqueue(queue)
        assert database.claim(queue)


@pytest.mark.parametrize("limit, batch", [(4, 1), (150, 7)])
def test_rate_limit_holds_in_any_window(db, limit, batch):
    period = timedelta(milliseconds=300)
    ids = fill(db, 5 * limit, rate_limit=limit, rate_period=period)
    spans = []

    def claim(session):
        # A job is handed out somewhere between these two times.
        spans.extend(session.rows("""
            SELECT lease_until - interval '1h', clock_timestamp()
            FROM errand.claim('q', %s, wait => '100ms')""", batch))

    def consume(session):
        while len(spans) < len(ids):
            claim(session)

    # A burst late in a period is what a fixed window or a bucket would let double.
    sessions = [db.connect() for _ in range(3)]
    claim(db)
    db.run("SELECT pg_sleep(0.25)")
    for consumer in [background(consume, session) for session in sessions]:
        consumer.result(60)
    for start, _ in spans:
        assert sum(start <= early and late < start + period for early, late in spans) <= limit


def test_a_refill_wakes_every_waiter_in_turn(db):
    ids = fill(db, 4, rate_limit=1, rate_period="150ms")
    waiters = [background(db.connect().claim_one, "q") for _ in ids]
    assert sorted(waiter.result(20).id for waiter in waiters) == ids


def test_a_refill_ends_a_wait_and_notifies(db):
    fill(db, 3, rate_limit=1, rate_period="300ms")
    db.claim_one("q")
    assert db.value("CALL errand.wait('{q}', '30s')") == "q"
    db.claim_one("q")

    heard = []
    listener = db.connect()
    listener.add_notify_handler(lambda notification: heard.append(notification.payload))
    listener.run("LISTEN errand")
    if not listener.claim("q"):
        wait_until(lambda: listener.run("SELECT") and "q" in heard, what="a notification")


@pytest.mark.parametrize("change", [{"rate_limit": 2}, {"rate_limit": 0}, {"rate_period": "1ms"}])
def test_a_looser_rate_wakes_a_waiter(db, change):
    ids = fill(db, 2, rate_limit=1, rate_period="1h")
    db.claim_one("q")
    waiter = start_waiter(db)
    db.call("configure_queue", "q", **change)
    assert waiter.result(20).id == ids[1]


def test_a_full_queue_uses_none_of_the_rate(db):
    fill(db, 5, max_running=1, rate_limit=3, rate_period="1h")
    for _ in range(3):
        (job,) = db.claim("q", 5)
        assert db.claim("q", 5) == []
        db.call("complete", job.receipt)
    assert db.claim("q") == []


@pytest.mark.parametrize("die", [
    lambda db, job: db.call("fail", job.receipt, "boom"),
    lambda db, job: db.call("extend", job.receipt, "0"),
], ids=["fail", "lapse"])
def test_a_job_moves_to_the_dead_letter_queue(db, die):
    db.call("configure_queue", "q", max_attempts=1, dead_letter_queue="dead")
    payload = {"big": random.Random(0).randbytes(20_000).hex()}
    id = db.enqueue("q", payload, metadata={"m": 1})
    db.call("configure_queue", "dead")
    waiter = background(db.connect().claim_one, "dead")
    db.wait_for_waiters("dead")
    first = db.claim_one("q")
    die(db, first)

    moved = waiter.result(20)
    assert (moved.id, moved.payload, moved.metadata) == (id, payload, {"m": 1})
    assert (db.job(id).queue, db.job(id).source_queue) == ("dead", "q")
    assert db.job(id).last_error and db.queue("q").dead == 0
    with raises("EQ001"):
        db.call("complete", first.receipt)
    assert db.call("complete", moved.receipt)


def test_a_chain_of_dead_letter_queues_ends_in_death(db):
    db.call("configure_queue", "a", dead_letter_queue="b")
    db.call("configure_queue", "b", dead_letter_queue="c")
    id = db.enqueue("a")
    assert db.call("fail", db.claim_one("a").receipt, retry_in="0") == "ready"
    states = [db.call("fail", db.claim_one(queue).receipt, permanent=True) for queue in "abc"]
    assert states == ["ready", "ready", "dead"]
    assert (db.job(id).queue, db.job(id).source_queue) == ("c", "b")


def test_dead_letter_cycles_are_refused(db):
    db.call("configure_queue", "a", dead_letter_queue="b")
    db.call("configure_queue", "b", dead_letter_queue="c")
    for target in "abc":
        with raises("22023", "dead_letter_queue"):
            db.call("configure_queue", "c", dead_letter_queue=target)
    db.call("configure_queue", "a", reset=["dead_letter_queue"])
    db.call("configure_queue", "c", dead_letter_queue="a")
    assert db.queue("c").dead_letter_queue == "a"


def test_two_transactions_cannot_make_a_cycle_between_them(db):
    first, second = db.connect(), db.connect()
    with first.transaction():
        first.call("configure_queue", "a", dead_letter_queue="b")
        closing = background(second.call, "configure_queue", "b", dead_letter_queue="a")
        db.wait_until_blocked(second.pid)
    with raises("22023", "dead_letter_queue"):
        closing.result(30)


def test_max_age_ends_a_job_in_any_state(db):
    fill(db, 0, max_age="700ms")
    with db.transaction():
        ids = [db.enqueue("q", group_key=group) for group in (None, None, "g", "g")]
        jobs = db.claim("q", 2)
        db.call("fail", jobs[1].receipt, retry_in="1h")
    not_due = db.enqueue("q", delay="1h")

    for id in ids:
        job = db.wait_for_state(id, "dead")
        assert job.finished_at - job.enqueued_at >= timedelta(milliseconds=700)
        assert "max_age" in job.last_error
    assert db.state(not_due) == "scheduled"
    with raises("EQ001"):
        db.call("complete", jobs[0].receipt)


def test_max_age_counts_from_falling_due(db):
    fill(db, 0, max_age="200ms")
    job = db.wait_for_state(db.enqueue("q", delay="400ms"), "dead")
    assert job.finished_at - job.enqueued_at >= timedelta(milliseconds=600)


def test_max_age_reaches_older_jobs_and_paused_queues(db):
    id = db.enqueue("q", unique_key="k")
    db.call("pause_queue", "q")
    db.call("configure_queue", "q", max_age="50ms")
    db.wait_for_state(id, "dead")
    assert db.enqueue("q", unique_key="k") != id


def test_a_retry_starts_the_age_afresh(db):
    (id,) = fill(db, 1, max_age="300ms")
    first = db.wait_for_state(id, "dead").finished_at
    db.call("retry", id)
    assert db.wait_for_state(id, "dead").finished_at - first >= timedelta(milliseconds=300)


def test_a_job_past_max_age_goes_to_the_dead_letter_queue(db):
    (id,) = fill(db, 1, max_age="50ms", dead_letter_queue="dead")
    assert db.claim_one("dead").id == id


def test_bad_limits(db):
    for setting, value in [
        ("max_running", -1), ("rate_limit", -1), ("rate_period", "0"), ("rate_period", "-1s"),
        ("group_concurrency", 0), ("dead_letter_queue", "a*"), ("max_age", "-1s"),
    ]:
        with raises("22023", setting):
            db.call("configure_queue", "q", **{setting: value})
