"""Shared memory is small here. What one queue or role does to it stops no other."""

import pytest


@pytest.fixture(scope="module")
def shared_cluster(start_cluster):
    with start_cluster({"errand.max_queues": 4}) as cluster:
        yield cluster


def use_limited_queue(session, queue):
    """Give a queue two jobs and a limit of one a day. Returns how many it hands out."""
    session.call("configure_queue", queue, rate_limit=1, rate_period="1 day")
    session.run("SELECT errand.enqueue(%s) FROM generate_series(1, 2)", queue)
    return len(session.claim(queue)) + len(session.claim(queue))


def test_a_dropped_queue_frees_its_rate_log_and_counters(db):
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


def test_one_role_cannot_take_every_rate_log(db, cluster, make_db, make_role):
    role = make_role()
    db.call("grant_access", role, "admin")
    greedy = db.connect(user=role)
    assert [use_limited_queue(greedy, f"greedy{n}") for n in range(12)] == [1] * 4 + [0] * 8
    assert "errand.max_queues" in greedy.queue("greedy11").stall_reason

    assert use_limited_queue(db, "another_role") == 1
    assert use_limited_queue(make_db(cluster), "another_database") == 1
    assert greedy.claim("greedy0") == []
