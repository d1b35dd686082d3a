"""A claim costs no more for the dead rows that an old transaction keeps.

Cost is counted in pages, which does not depend on the machine or its load.
"""

import os

import pytest

JOBS = int(os.environ.get("ERRAND_PASSED_JOBS", 30_000))
PRIORITIES = 10


def fill(db, count):
    db.run("SELECT count(errand.enqueue('q', priority => n %% %s)) FROM generate_series(1, %s) n",
           PRIORITIES, count)


def pass_through(db, count, batch=500):
    for _ in range(count // batch):
        fill(db, batch)
        assert db.value("SELECT count(errand.complete(receipt)) FROM errand.claim('q', %s)",
                        batch) == batch


def pages_for_each_job(db):
    """The mean pages of a claim and its completion, over all the priorities."""
    def pages():
        (explained,) = db.value("EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON)"
                                " SELECT errand.complete(receipt) FROM errand.claim('q')")
        plan = explained["Plan"]
        assert plan["Actual Rows"] == 1
        return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]

    # The first claim has yet to learn that the last batch is gone.
    fill(db, 1)
    pages()
    fill(db, 3 * PRIORITIES)
    return sum(pages() for _ in range(3 * PRIORITIES)) / (3 * PRIORITIES)


@pytest.mark.parametrize("old_transaction", [
    "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM errand.jobs",
    "SELECT errand.enqueue('q'); COMMIT; BEGIN; SELECT errand.claim('q', lease => '1h')",
    "BEGIN; SELECT errand.enqueue('q', priority => n) FROM generate_series(0, 9, 3) n",
], ids=["snapshot", "open claim", "open enqueue"])
def test_cost_stays_flat_under_an_old_transaction(db, old_transaction):
    clean = pages_for_each_job(db)
    db.connect().run(old_transaction)
    pass_through(db, JOBS)
    assert pages_for_each_job(db) <= 3 * clean


def test_cost_does_not_depend_on_delayed_paused_or_other_jobs(db):
    clean = pages_for_each_job(db)
    db.call("configure_queue", "p", lease="1h")
    db.call("pause_queue", "p")
    for arguments in ("'q', delay => '1h'", "'p'", "'r'"):
        db.run(f"SELECT count(errand.enqueue({arguments})) FROM generate_series(1, 10000)")
    assert pages_for_each_job(db) <= 3 * clean


def test_cost_does_not_depend_on_the_backlog(db):
    clean = pages_for_each_job(db)
    fill(db, JOBS)
    assert pages_for_each_job(db) <= 3 * clean


def test_jobs_behind_an_open_transaction_come_out_when_it_ends(db):
    """They lie in the midst of stretches that claims have learned to skip."""
    claimed = db.enqueue("q", priority=4)
    consumer, producer = db.connect(), db.connect()
    consumer.run("BEGIN; SELECT errand.claim('q')")
    pass_through(db, 1000)
    producer.run("BEGIN")
    enqueued = producer.enqueue("q", priority=2)
    pass_through(db, 1000)
    assert db.claim("q") == []

    consumer.run("ROLLBACK")
    producer.run("COMMIT")
    assert [job.id for job in db.claim("q", 10)] == [enqueued, claimed]
