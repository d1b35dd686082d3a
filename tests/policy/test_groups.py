"""group_key, group_concurrency and group_batch.

The scheduler may admit a grouped job a moment after the call that lets it in, so
these tests wait for jobs to be ready.
"""

import os
import random

import pytest

from helpers import background, wait_until

SCALE = int(os.environ.get("ERRAND_FUZZ_SCALE", "1"))


def fill(session, count, group="g", **options):
    return [session.enqueue("q", group_key=group, **options) for _ in range(count)]


def fill_many(db, count, group, queue="q"):
    """Enqueue jobs n = 1..count, whose group is an SQL expression of n."""
    db.run(f"""
        SELECT count(*) FROM errand.enqueue_many(%s, (
            SELECT jsonb_agg(jsonb_build_object('payload', n, 'group_key', ({group})::text))
            FROM generate_series(1, %s) n))""", queue, count)


def expect(db, ids, states):
    """Wait until the jobs are in these states, given as one word each."""
    wait_until(lambda: [db.state(id) for id in ids] == states.split(), what=states)


def drain(db, count):
    """The ids of the next jobs, each of which must be the only one on offer."""
    order = []
    for _ in range(count):
        job = db.claim_one("q", max_jobs=10)
        order.append(job.id)
        db.call("complete", job.receipt)
    return order


def test_a_group_runs_in_order_whatever_the_priority(db):
    ids = [db.enqueue("q", priority=priority, group_key="g") for priority in (5, 9, -3, 0)]
    expect(db, ids, "ready blocked blocked blocked")
    assert (db.queue("q").ready, db.queue("q").blocked) == (1, 3)
    assert drain(db, 4) == ids


def test_groups_and_queues_are_independent(db):
    ids = [*fill(db, 2, "a"), *fill(db, 2, "A"), db.enqueue("q"), db.enqueue("r", group_key="a")]
    expect(db, ids, "ready blocked ready blocked ready ready")
    assert {job.group_key for job in db.claim("q", 10)} == {"a", "A", None}


def test_a_new_job_does_not_overtake_one_that_awaits_promotion(db):
    db.cluster.reload({"errand.scheduler": "off"})
    wait_until(lambda: db.value("SELECT state FROM errand.workers WHERE database = %s", db.name)
               == "off")
    first = db.enqueue("q", group_key="g", delay="1ms")
    wait_until(lambda: db.value("SELECT run_at < now() FROM errand.jobs WHERE id = %s", first))
    second = db.enqueue("q", group_key="g")
    other = db.enqueue("q", group_key="h")
    assert [job.id for job in db.claim("q", 10)] == [other]

    db.cluster.reload({"errand.scheduler": "on"})
    job = db.claim_one("q")
    assert job.id == first
    db.call("complete", job.receipt)
    assert db.claim_one("q").id == second


def test_order_is_that_of_falling_due(db):
    (far,) = fill(db, 1, delay="1h")
    with db.transaction():
        (second,) = fill(db, 1, run_at=db.value("SELECT now() + '600ms'"))
        (first,) = fill(db, 1, run_at=db.value("SELECT now() + '500ms'"))
    expect(db, [far, second, first], "scheduled blocked ready")
    (third,) = fill(db, 1)
    assert drain(db, 3) == [first, second, third]


@pytest.mark.parametrize("pause", [
    lambda db, job: db.call("fail", job.receipt, retry_in="200ms"),
    lambda db, job: db.call("fail", job.receipt, retry_in="0"),
    lambda db, job: db.call("release", job.receipt),
    lambda db, job: db.call("release", job.receipt, "200ms"),
    lambda db, job: db.call("extend", job.receipt, "0"),
], ids=["retry later", "retry now", "release", "release later", "lapse"])
def test_a_leader_keeps_its_slot(db, pause):
    ids = fill(db, 2)
    pause(db, db.claim_one("q"))
    ids += fill(db, 1)
    assert drain(db, 3) == ids


def test_a_rescheduled_leader_keeps_its_slot(db):
    ids = fill(db, 2)
    expect(db, ids, "ready blocked")
    db.call("reschedule", ids[0], db.value("SELECT now() + '200ms'"))
    assert drain(db, 2) == ids


def test_a_follower_that_is_put_off_or_cancelled_leaves_the_line(db):
    ids = fill(db, 4)
    expect(db, ids, "ready blocked blocked blocked")
    assert db.call("reschedule", ids[1], "2999-01-01") and db.call("cancel", ids[2])
    expect(db, ids, "ready scheduled cancelled blocked")
    assert drain(db, 2) == [ids[0], ids[3]]


@pytest.mark.parametrize("finish_first", [True, False])
def test_retry_rejoins_at_the_back(db, finish_first):
    first, *rest = fill(db, 3)
    job = db.claim_one("q")
    if finish_first:
        db.call("fail", job.receipt, permanent=True)
    assert db.call("retry", first)
    assert drain(db, 3) == [*rest, first]


def test_replacing_a_job_moves_it_between_groups(db):
    (moved,) = fill(db, 1, "a", unique_key="k")
    ids = [moved, *fill(db, 1, "a"), *fill(db, 1, "b")]
    expect(db, ids, "ready blocked ready")
    assert fill(db, 1, "b", unique_key="k", on_conflict="replace") == [moved]
    expect(db, ids, "blocked ready ready")


def running(end):
    """An ending for a job that is claimed first."""
    def prepare(db, id):
        receipt = db.claim_one("q").receipt
        return lambda session: end(session, id, receipt)
    return prepare


def waiting(end):
    return lambda db, id: lambda session: end(session, id)


def configured(prepare, **settings):
    def prepare_with_settings(db, id):
        db.call("configure_queue", "q", **settings)
        return prepare(db, id)
    return prepare_with_settings


COMPLETE = running(lambda s, id, receipt: s.call("complete", receipt))
FAIL = running(lambda s, id, receipt: s.call("fail", receipt))
LAPSE = running(lambda s, id, receipt: s.call("extend", receipt, "0"))
ENDINGS = {
    "complete": COMPLETE,
    "complete, not kept": configured(COMPLETE, keep_completed="0"),
    "complete_many": running(lambda s, id, receipt: s.call("complete_many", [receipt])),
    "dead": configured(FAIL, max_attempts=1),
    "dead by lapse": configured(LAPSE, max_attempts=1),
    "dead letter": configured(FAIL, max_attempts=1, dead_letter_queue="dead"),
    "dead letter by lapse": configured(LAPSE, max_attempts=1, dead_letter_queue="dead"),
    "cancel running": running(lambda s, id, receipt: s.call("cancel", id)),
    "cancel ready": waiting(lambda s, id: s.call("cancel", id)),
    "cancel_by_key": waiting(lambda s, id: s.call("cancel_by_key", "q", "leader")),
    "purge running": running(lambda s, id, receipt: s.call("purge_queue", "q", ["running"])),
    "purge ready": waiting(lambda s, id: s.call("purge_queue", "q")),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_group_never_strands(db, ending):
    ender, producer = db.connect(), db.connect()

    def lead():
        (leader,) = fill(db, 1, unique_key="leader")
        db.wait_for_state(leader, "ready")
        return ENDINGS[ending](db, leader)

    # With followers in line, and after an ending that was rolled back.
    end = lead()
    followers = fill(db, 2)
    with ender.transaction(force_rollback=True):
        end(ender)
    assert [db.state(id) for id in followers] == ["blocked"] * 2
    end(ender)
    assert drain(db, 2) == followers

    # With an enqueue that neither sees the ending nor is seen by it.
    for first_call in ender, producer:
        for commits in (ender, producer), (producer, ender):
            end = lead()
            ender.run("BEGIN")
            producer.run("BEGIN")
            if first_call is ender:
                end(ender)
            followers = fill(producer, 1)
            if first_call is producer:
                end(ender)
            for session in commits:
                session.run("COMMIT")
            assert drain(db, 1) == followers


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK", "COMMIT PREPARED", "ROLLBACK PREPARED"])
def test_two_first_jobs_race_for_an_empty_group(db, end):
    early = db.connect()
    early.run("BEGIN")
    ids = fill(early, 1)
    if "PREPARED" in end:
        early.run("PREPARE TRANSACTION 'group'")
        end += " 'group'"
    late = fill(db, 1)
    early.run(end)
    ids = ids + late if "COMMIT" in end else late
    assert sorted(drain(db, len(ids))) == ids


def test_a_follower_waits_for_the_completion_to_commit(db):
    _, follower = fill(db, 2)
    worker = db.connect()
    receipt = worker.claim_one("q").receipt
    worker.run("BEGIN")
    worker.call("complete", receipt)
    worker.run("PREPARE TRANSACTION 'group'")
    assert db.claim("q", wait="100ms") == []
    worker.run("COMMIT PREPARED 'group'")
    assert db.claim_one("q").id == follower


def test_a_restart_strands_no_group(make_cluster, make_db):
    cluster = make_cluster({"errand.scheduler": "off"})
    db = make_db(cluster)
    (leader,) = fill(db, 1)
    producer = db.connect()
    with producer.transaction():
        followers = fill(producer, 2)
        db.call("cancel", leader)
    cluster.restart({"errand.scheduler": "on"}, mode="immediate")
    db.reconnect()
    assert drain(db, 2) == followers


def test_group_concurrency(db):
    db.call("configure_queue", "q", group_concurrency=2)
    ids = fill(db, 6)
    expect(db, ids, "ready ready blocked blocked blocked blocked")
    db.call("cancel", ids[1])
    expect(db, ids, "ready cancelled ready blocked blocked blocked")
    db.call("configure_queue", "q", group_concurrency=3)
    expect(db, ids, "ready cancelled ready ready blocked blocked")

    # Lowering it takes no slot back, and gives none out until there is room.
    db.call("configure_queue", "q", group_concurrency=1)
    jobs = db.claim("q", 10)
    db.call_rows("complete_many", [job.receipt for job in jobs[:2]])
    assert db.claim("q", wait="100ms") == []
    db.call("complete", jobs[2].receipt)
    assert drain(db, 2) == ids[4:]


def test_group_batch(db):
    db.call("configure_queue", "q", group_batch=True)
    ids = fill(db, 5)
    db.wait_for_state(ids[0], "ready")
    batch = db.claim("q", 3)
    assert [job.id for job in batch] == ids[:3]

    # The rest wait for the whole batch.
    for job in batch:
        assert db.claim("q", 10, wait="50ms") == []
        db.call("complete", job.receipt)
    assert [job.id for job in db.claim("q", 10, wait="30s")] == ids[3:]


@pytest.mark.parametrize("back", ["rollback", "release", "lapse"])
def test_a_batch_that_comes_back_keeps_its_order(db, back):
    db.call("configure_queue", "q", group_batch=True)
    ids = fill(db, 4)
    db.wait_for_state(ids[0], "ready")
    with db.transaction(force_rollback=back == "rollback"):
        batch = db.claim("q", 3, lease="0" if back == "lapse" else "1h")
        assert len(batch) == 3
        for job in reversed(batch if back == "release" else []):
            db.call("release", job.receipt)
    wait_until(lambda: db.queue("q").running == 0)

    # One consumer at a time has the group, as before.
    first = db.claim_one("q")
    assert first.id == ids[0] and db.connect().claim("q", 10, wait="50ms") == []
    db.call("complete", first.receipt)
    assert [job.id for job in db.claim("q", 10, wait="30s")] == ids[1:]


@pytest.mark.parametrize("concurrency", [1, 3])
def test_racing_producers_and_consumers(db, concurrency):
    db.call("configure_queue", "q", group_concurrency=concurrency, lease="1h", max_attempts=0)
    groups, each = "abcd", 60 * SCALE
    active = {group: set() for group in groups}
    finished = []

    def produce(session, group):
        return fill(session, each, group)

    def consume(session, seed):
        rng = random.Random(seed)
        while len(finished) < len(groups) * each:
            for job in session.claim("q", 2, wait="50ms"):
                active[job.group_key].add(job.id)
                assert len(active[job.group_key]) <= concurrency
                if rng.random() < 0.2:
                    session.call("fail", job.receipt, retry_in="0")
                    continue
                active[job.group_key].remove(job.id)
                finished.append(job)
                session.call("complete", job.receipt)

    producers = [background(produce, db.connect(), group) for group in groups]
    for consumer in [background(consume, db.connect(), seed) for seed in range(4)]:
        consumer.result(60 * SCALE)
    for group, producer in zip(groups, producers):
        order = [job.id for job in finished if job.group_key == group]
        assert (order if concurrency == 1 else sorted(order)) == producer.result(30)


def test_a_hundred_thousand_groups(db):
    fill_many(db, 100_000, "n")
    fill_many(db, 1000, "n * 100")
    assert db.queue("q").blocked >= 1000
    done = 0
    while done < 101_000:
        batch = db.value("""
            SELECT count(*) FROM errand.complete_many(ARRAY(
                SELECT receipt FROM errand.claim('q', 10000, '1h', '30s')))""")
        assert batch > 0
        done += batch
    assert (db.queue("q").blocked, db.queue("q").ready) == (0, 0)


def test_blocked_jobs_add_nothing_to_a_claim(db):
    def pages():
        costs = []
        for _ in range(5):
            id = db.enqueue("q")
            (plan,) = db.value("""
                EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON)
                SELECT errand.complete(receipt) FROM errand.claim('q')""")
            assert db.state(id) == "completed"
            costs.append(plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"])
        return min(costs)

    fill(db, 1)
    db.claim_one("q", lease="1h")
    without = pages()
    fill_many(db, 50_000 * SCALE, "'g'")
    assert db.queue("q").blocked == 50_000 * SCALE
    assert pages() <= 2 * without  # shared indexes may have grown a level or two


def test_a_group_whose_lease_lapsed_lets_the_next_group_have_its_turn(db):
    first, second = db.enqueue("q", group_key="a"), db.enqueue("q", group_key="a")
    other = db.enqueue("q", group_key="b")
    assert db.claim_one("q", lease="0").id == first
    db.wait_for_state(first, "ready")
    jobs = db.claim("q", 3)
    assert [job.id for job in jobs] == [other, first]
    db.call("complete", jobs[1].receipt)
    assert db.claim_one("q").id == second
