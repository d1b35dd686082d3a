"""Shared memory is small here. What one queue or role does to it stops no other."""

import pytest

from tenant_helpers import add


@pytest.fixture(scope="module")
def shared_cluster(start_cluster):
    with start_cluster({"errand.max_queues": 4}) as cluster:
        yield cluster


def use_limited_queue(session, queue):
    """Give a queue two jobs and a limit of one a day. Returns how many it hands out."""
    session.call("configure_queue", queue, rate_limit=1, rate_period="1 day")
    session.run("SELECT errand.enqueue(%s) FROM generate_series(1, 2)", queue)
    return len(session.claim(queue)) + len(session.claim(queue))


def test_a_dropped_queue_frees_its_counters(db):
    for n in range(20):
        assert use_limited_queue(db, f"q{n}") == 1
        db.call("drop_queue", f"q{n}", force=True)
    assert db.rows("SELECT * FROM errand.metrics WHERE queue IS NOT NULL") == []
    assert db.value(
        "SELECT value FROM errand.metrics WHERE name = 'errand_max_queues_exceeded'") == 0


@pytest.mark.parametrize("undone_drop", [
    "BEGIN; {}; ROLLBACK",
    "BEGIN; SAVEPOINT a; SAVEPOINT b; {}; RELEASE b; ROLLBACK TO a; COMMIT",
])
def test_a_drop_that_rolls_back_keeps_the_limit(db, undone_drop):
    assert use_limited_queue(db, "q") == 1
    db.run(undone_drop.format("SELECT errand.drop_queue('q', force => true)"))
    db.enqueue("other")
    assert db.claim("q") == []


def test_any_number_of_queues_can_have_a_rate_limit(db):
    queues = [f"q{n}" for n in range(50)]
    assert [use_limited_queue(db, queue) for queue in queues] == [1] * 50
    assert [job for queue in queues for job in db.claim(queue)] == []
    assert db.queue("q0").stall_reason == "rate limited (1 in 1 day)"


def test_rates_that_are_evicted_between_claims_stay_exact(db):
    db.call("configure_queue", "q", tenant_rate_limit=5, rate_period="1h")
    add(db, [str(number) for number in range(100)], 7)
    assert [len(db.claim("q", 100)) for _ in range(6)] == [100] * 5 + [0]
