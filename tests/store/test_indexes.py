"""The index entries of batches are all there, and leave sound B-trees."""

import random
import threading

import pytest
from psycopg.types.json import Jsonb

from helpers import Database, background, raises, wait_until
from ops_helpers import catch_up, wait_for_worker

QUEUES = ["a", "b" * 128, "c"]
STATES = "SELECT state, count(*) FROM errand.jobs GROUP BY 1 ORDER BY 1"


def enqueue_many(session, queue, jobs):
    return [row[0] for row in session.call_rows("enqueue_many", queue, Jsonb(jobs))]


def random_jobs(rng):
    priority = rng.choice([lambda: 0, lambda: rng.randrange(3), lambda: rng.randrange(-999, 999)])
    extra = rng.choice([
        dict, dict,
        lambda: {"delay": rng.choice([0.001, 0.05, 1e6])},
        lambda: {"unique_key": rng.randbytes(rng.randrange(8, 256)).hex()},
    ])
    return [{"priority": priority(), **extra()} for _ in range(rng.choice([2, 7, 128, 129, 400]))]


def churn(session, seed):
    """Returns how many jobs it committed."""
    rng = random.Random(seed)
    enqueued = 0
    for _ in range(40):
        queue, jobs = rng.choice(QUEUES), random_jobs(rng)
        roll_back = rng.random() < 0.2
        with session.transaction(force_rollback=roll_back):
            enqueue_many(session, queue, jobs)
        enqueued += 0 if roll_back else len(jobs)

        with session.transaction(force_rollback=rng.random() < 0.2):
            claimed = session.claim(queue, rng.choice([2, 50, 300]), lease=rng.choice(["0", "1h"]))
        receipts = [job.receipt for job in claimed if rng.random() < 0.8]
        session.rows("SELECT errand.complete_many(%s::text[], lost_ok => true)", receipts)
        if rng.random() < 0.1:
            session.run("VACUUM errand._active, errand._waiting")
    return enqueued


def churn_together(db):
    workers = [background(churn, db.connect(), seed) for seed in range(4)]
    return sum(worker.result(300) for worker in workers)


@pytest.mark.parametrize("old_snapshot", [False, True])
def test_concurrent_batches_lose_no_entry(db, old_snapshot):
    if old_snapshot:
        db.connect().run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    enqueued = churn_together(db)
    assert db.value("SELECT count(*) FROM errand.jobs") == enqueued
    db.check_indexes(thoroughly=True)


def test_replay_makes_the_same_pages(make_cluster, make_db):
    primary = make_cluster({"wal_consistency_checking": "btree", "wal_keep_size": "2GB"},
                           initdb=("--data-checksums",))
    db = make_db(primary)
    standby = Database(make_cluster(standby_of=primary), db.name)
    churn(db.connect(), seed=1)
    primary.reload({"errand.scheduler": "off"})
    wait_for_worker(db, "scheduler", "off")
    db.enqueue("flush")
    states = db.rows(STATES)
    catch_up(standby, db)

    standby.cluster.promote()
    standby.check_indexes(thoroughly=True)
    assert standby.value("SELECT count(*) FROM errand.jobs") == sum(n for _, n in states)
    standby.disconnect()

    primary.restart(mode="immediate")
    db.reconnect()
    db.check_indexes(thoroughly=True)
    assert db.rows(STATES) == states


@pytest.mark.parametrize("free", [0, 150])
def test_a_batch_cannot_repeat_an_id(db, free):
    db.run("SELECT setval('errand._id', %s)", 1 + free)
    (taken,) = enqueue_many(db, "q", [{}])
    db.run("SELECT setval('errand._id', 1)")
    with raises("23505"):
        enqueue_many(db, "q", [{}] * (free + 2))
    assert db.column("SELECT id FROM errand.jobs") == [taken]


def test_a_serializable_reader_of_an_index_conflicts_with_a_batch(db):
    enqueue_many(db, "other", [{}] * 3)
    one, two = db.connect(), db.connect()
    for session in (one, two):
        session.run("SET enable_seqscan = off; BEGIN ISOLATION LEVEL SERIALIZABLE")
        assert not session.rows("SELECT FROM errand.jobs WHERE queue = 'q' AND state = 'ready'")
    with raises("40001"):
        for session in (one, two):
            enqueue_many(session, "q", [{}] * 3)
        one.run("COMMIT")
        two.run("COMMIT")


def test_a_batch_claim_is_at_once_in_every_index(db):
    db.run("CREATE INDEX ON errand._active (worker)")
    db.call("configure_queue", "q", max_running=200)
    ids = enqueue_many(db, "q", [{}] * 300)
    with db.transaction():
        db.run("SET LOCAL enable_seqscan = off")
        assert [job.id for job in db.claim("q", 150, worker="w")] == ids[:150]
        assert db.value("SELECT count(*) FROM errand.jobs WHERE worker = 'w'") == 150
        assert [db.state(id) for id in ids[148:152]] == ["running"] * 2 + ["ready"] * 2
        assert len(db.connect().claim("q", 150)) == 50


def test_batch_claims_that_race_keep_to_max_running(db):
    db.call("configure_queue", "q", max_running=100, keep_completed="0")
    sessions = [db.connect() for _ in range(4)]
    start = threading.Barrier(len(sessions))

    def claim(session):
        start.wait()
        return [job.receipt for job in session.claim("q", 60)]

    enqueue_many(db, "q", [{}] * 200)
    for _ in range(100):
        enqueue_many(db, "q", [{}] * 100)
        claims = [background(claim, session) for session in sessions]
        receipts = [receipt for claimed in claims for receipt in claimed.result(30)]
        assert len(receipts) == 100
        db.call_rows("complete_many", receipts)


@pytest.mark.parametrize("max_jobs", [1, 3])
def test_jobs_come_in_order_however_far_apart_their_turns(db, max_jobs):
    ids = []
    for gap in range(70):
        enqueue_many(db, "other", [{}] * gap)
        ids.append(db.enqueue("q", priority=gap // 60))
    claims = iter(lambda: db.claim("q", max_jobs), [])
    assert [job.id for claim in claims for job in claim] == ids


@pytest.mark.parametrize("shrink", ["VACUUM", "VACUUM FULL"])
def test_settings_are_found_after_their_table_shrinks(db, shrink):
    db.run("SELECT errand.configure_queue(n::text, max_attempts => 1)"
           " FROM generate_series(1, 2000) n")
    db.call("configure_queue", "q", max_attempts=7)

    def max_attempts():
        db.enqueue("q")
        return db.claim_one("q").max_attempts

    assert max_attempts() == 7
    other = db.connect()
    other.run("DELETE FROM errand._queue")
    wait_until(lambda: other.run(f"{shrink} errand._queue")
               and other.value("SELECT pg_relation_size('errand._queue')") == 0)
    assert max_attempts() == 20
    other.call("configure_queue", "q", max_attempts=9)
    assert max_attempts() == 9

    # Another queue's row takes the place.
    other.run("TRUNCATE errand._queue")
    other.call("configure_queue", "r", max_attempts=5)
    assert max_attempts() == 20


@pytest.mark.parametrize("tenant", [None, "t"])
def test_one_claim_of_every_kind_of_job_writes_each_row_once(db, tenant):
    db.run("CREATE INDEX ON errand._active USING brin (attempt)")
    db.run("CREATE INDEX ON errand._active (lower(worker))")
    db.call("configure_queue", "q", group_batch=True)
    kinds = [{}, {"group_key": "g"}, {"unique_key": "k"}, {"group_key": "g"}, {"tenant": tenant}]
    ids = [db.enqueue("q", **kind) for kind in kinds + [{}, {"group_key": "g"}]]
    for roll_back in (True, False):
        with db.transaction(force_rollback=roll_back):
            jobs = db.call_rows("claim_any", ["q", "q"], 20)
            assert sorted((job.id, job.attempt) for job in jobs) == [(id, 1) for id in ids]
    assert db.rows(STATES) == [("running", len(ids))]
    db.check_indexes(thoroughly=True)
    db.call_rows("complete_many", [job.receipt for job in jobs])
    assert db.rows("SELECT * FROM errand.verify()") == []
