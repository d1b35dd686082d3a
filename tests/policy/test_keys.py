"""unique_key, on_conflict, unique_for and cancel_by_key."""

import random
from datetime import timedelta

import pytest
from psycopg.types.json import Jsonb

from helpers import background, raises, wait_until

MODES = ["keep", "skip", "replace", "update", "error"]


def put(session, payload=None, key="k", **options):
    return session.enqueue("q", {"v": payload}, unique_key=key, **options)


def put_in_batch(session, payload=None, key="k", **options):
    job = {"payload": {"v": payload}, "unique_key": key, **options}
    return session.call("enqueue_many", "q", Jsonb([job]))


def count(db):
    return db.value("SELECT count(*) FROM errand.jobs")


@pytest.mark.parametrize("enqueue", [put, put_in_batch])
@pytest.mark.parametrize("delay", [None, "1h"])
def test_modes_when_the_key_is_held(db, enqueue, delay):
    id = enqueue(db, 1, delay=delay)
    original = db.job(id)
    assert original.unique_key == "k"
    changes = {"priority": 5, "delay": "2h", "max_attempts": 3, "metadata": {"m": 1}}

    assert enqueue(db, 2, **changes) == id
    assert enqueue(db, 2, on_conflict="keep", **changes) == id
    assert enqueue(db, 2, on_conflict="skip", **changes) is None
    with raises("23505"):
        enqueue(db, 2, on_conflict="error", **changes)
    assert db.job(id) == original

    assert enqueue(db, 3, on_conflict="update", **changes) == id
    job = db.job(id)
    assert (job.payload, job.priority, job.max_attempts, job.metadata) == ({"v": 3}, 5, 3, {"m": 1})
    assert (job.run_at, job.state) == (original.run_at, original.state)

    assert enqueue(db, 4, on_conflict="replace", delay="3h") == id
    job = db.job(id)
    assert (job.payload, job.priority, job.max_attempts, job.metadata) == ({"v": 4}, 0, 20, None)
    assert job.state == "scheduled" and job.run_at - original.enqueued_at >= timedelta(hours=3)
    assert db.claim("q") == []

    assert enqueue(db, 5, on_conflict="replace") == id
    assert [(job.id, job.payload) for job in db.claim("q", 10)] == [(id, {"v": 5})]
    assert count(db) == 1


def test_a_free_key_makes_a_job_in_every_mode(db):
    ids = [put(db, key=mode, on_conflict=mode) for mode in MODES]
    assert [job.id for job in db.claim("q", 10)] == ids


def test_keys_belong_to_their_queue_and_are_exact(db):
    keys = ["k", "K", "k ", "é" * 256, "'; --"]
    ids = [db.enqueue(queue, unique_key=key) for queue in "ab" for key in keys]
    assert len(set(ids)) == 10
    assert [db.enqueue(queue, unique_key=key) for queue in "ab" for key in keys] == ids


def test_replacing_payloads_of_every_size(db):
    for size in 10, 100_000, 200_000, 10, 100_000:
        text = random.Random(size).randbytes(size).hex()
        id = put(db, text, on_conflict="replace")
        assert db.job(id).payload == {"v": text}
    assert db.claim_one("q").payload == {"v": text} and count(db) == 1


def test_a_replace_that_brings_a_job_forward_wakes_a_waiter(db):
    id = put(db, delay="1h")
    waiter = background(db.connect().claim_one, "q")
    db.wait_for_waiters("q")
    put(db, on_conflict="replace", delay="50ms")
    assert waiter.result(30).id == id


def test_a_key_is_held_through_promotion_and_reschedule(db):
    id = put(db, delay="20ms")
    db.wait_for_state(id, "ready")
    assert put(db) == id
    db.call("reschedule", id, "2999-01-01")
    assert put(db) == id


@pytest.mark.parametrize("free", [
    lambda db, id: db.claim_one("q"),
    lambda db, id: db.call("release", db.claim_one("q").receipt),
    lambda db, id: db.call("cancel", id),
    lambda db, id: db.call("cancel_by_key", "q", "k"),
    lambda db, id: db.call("purge_queue", "q"),
    lambda db, id: db.call("drop_queue", "q", True),
], ids=["claim", "release", "cancel", "cancel_by_key", "purge", "drop"])
def test_what_frees_a_key(db, free):
    id = put(db)
    with db.transaction(force_rollback=True):
        free(db, id)
    assert put(db) == id
    free(db, id)
    assert put(db, on_conflict="error") != id


@pytest.mark.parametrize("come_back", [
    lambda db, job: db.call("fail", job.receipt, retry_in="0"),
    lambda db, job: db.call("release", job.receipt),
    lambda db, job: db.call("extend", job.receipt, "0"),
    lambda db, job: db.call("retry", job.id),
    lambda db, job: db.call("cancel", job.id) and db.call("retry", job.id),
    lambda db, job: db.call("fail", job.receipt, permanent=True) and db.call("retry_dead", "q"),
], ids=["fail", "release", "lapse", "retry", "cancel and retry", "retry_dead"])
def test_a_job_that_comes_back_does_not_collide_with_its_twin(db, come_back):
    first = put(db, priority=-1)
    job = db.claim_one("q")
    twin = put(db)
    come_back(db, job)
    db.wait_for_state(first, "ready")
    assert put(db) == twin

    # Nor does its second claim free the key that the twin holds.
    assert db.claim_one("q").id == first
    assert put(db) == twin


def test_twins_can_share_a_dead_letter_queue(db):
    db.call("configure_queue", "q", max_attempts=1, dead_letter_queue="dead")
    native = db.enqueue("dead", unique_key="k")
    for _ in range(2):
        put(db)
        db.call("fail", db.claim_one("q").receipt)
    assert db.enqueue("dead", unique_key="k") == native
    assert len(db.claim("dead", 10)) == 3


def test_replace_cancels_an_earlier_job_that_waits_for_a_retry(db):
    waiting = put(db)
    db.call("fail", db.claim_one("q").receipt, retry_in="1h")
    running = put(db)
    db.claim_one("q")
    assert db.state(waiting) == "scheduled"
    new = put(db, on_conflict="replace")
    assert [db.state(id) for id in (waiting, running, new)] == ["cancelled", "running", "ready"]


def test_cancel_by_key_reaches_every_unfinished_job(db):
    done = put(db)
    db.call("complete", db.claim_one("q").receipt)
    waiting = put(db)
    db.call("fail", db.claim_one("q").receipt, retry_in="1h")
    running = put(db)
    receipt = db.claim_one("q").receipt
    holder = put(db)
    others = [put(db, key="other"), db.enqueue("elsewhere", unique_key="k")]

    assert db.call("cancel_by_key", "q", "k") == 3
    assert {db.state(id) for id in (waiting, running, holder)} == {"cancelled"}
    assert [db.state(id) for id in (done, *others)] == ["completed", "ready", "ready"]
    assert db.call("cancel_by_key", "q", "k") == 0
    with raises("EQ001"):
        db.call("complete", receipt)


@pytest.mark.parametrize("keep", ["1 day", "0"])
def test_unique_for_outlasts_the_job(db, keep):
    db.call("configure_queue", "q", keep_completed=keep)
    id = put(db, 1, unique_for="1h")

    def check_held():
        before = db.job(id)
        assert [put(db, 2, on_conflict=mode) for mode in MODES[:4]] == [id, None, id, id]
        with raises("23505"):
            put(db, on_conflict="error")
        assert db.job(id) == before and db.claim("q") == []

    job = db.claim_one("q")
    check_held()
    db.call("complete", job.receipt)
    check_held()
    db.call("purge_queue", "q", ["completed"])
    check_held()


def test_unique_for_outlasts_a_cancel(db):
    id = put(db, unique_for="1h")
    db.call("cancel", id)
    assert put(db, on_conflict="replace") == id and db.state(id) == "cancelled"


def test_unique_for_ends_on_time_though_the_job_still_waits(db):
    first = put(db, unique_for="300ms")
    second = wait_until(lambda: put(db, on_conflict="skip"))
    assert db.job(second).enqueued_at - db.job(first).enqueued_at >= timedelta(milliseconds=300)
    assert db.claim_one("q").id == first
    assert put(db) == second


@pytest.mark.parametrize("mode, payload", [("keep", 1), ("skip", 1), ("replace", 3), ("update", 3)])
def test_one_key_twice_in_a_batch(db, mode, payload):
    jobs = [{"payload": n, "unique_key": key, "on_conflict": mode}
            for n, key in enumerate("aba", 1)]
    a, b, again = db.column("SELECT errand.enqueue_many('q', %s)", Jsonb(jobs))
    assert again == (None if mode == "skip" else a)
    assert {job.id: job.payload for job in db.claim("q", 10)} == {a: payload, b: 2}


def test_a_conflict_in_a_batch_undoes_all_of_it(db):
    with raises("23505"):
        db.call_rows("enqueue_many", "q", Jsonb([{"unique_key": "k", "on_conflict": "error"}] * 2))
    assert count(db) == 0


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
@pytest.mark.parametrize("action", ["enqueue", "claim"])
def test_an_enqueue_waits_for_an_open_enqueue_or_claim(db, action, end):
    first, second = db.connect(), db.connect()
    if action == "claim":
        put(db)
    first.run("BEGIN")
    id = put(first) if action == "enqueue" else first.claim_one("q").id
    waiting = background(put, second)
    db.wait_until_blocked(second.pid)
    first.run(end)
    still_held = (action, end) in [("enqueue", "COMMIT"), ("claim", "ROLLBACK")]
    assert (waiting.result(30) == id) == still_held
    assert db.state(waiting.result()) == "ready"


@pytest.mark.parametrize("mode", MODES[:4])
@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_a_job_found_by_an_open_transaction_cannot_run_before_it_ends(db, mode, end):
    id = put(db)
    keeper = db.connect()
    keeper.run("BEGIN")
    put(keeper, on_conflict=mode)
    behind = db.enqueue("q")
    assert [job.id for job in db.claim("q", 10)] == [behind]

    waiter = background(db.connect().claim_one, "q")
    db.wait_for_waiters("q")
    keeper.run(end)
    assert waiter.result(30).id == id


def test_a_kept_job_that_falls_due_still_waits_for_its_keeper(db):
    keeper = db.connect()
    with keeper.transaction():
        id = put(db, delay="500ms")
        assert put(keeper) == id
        later = db.enqueue("q", delay="500ms")
        assert db.claim_one("q").id == later
        assert db.claim("q") == []
    assert db.claim_one("q").id == id


def test_under_contention_every_change_gets_a_run_that_sees_it(db):
    db.run("CREATE TABLE changes (job bigint)")
    db.call("configure_queue", "q", lease="1h")

    def produce(session, seed):
        rng = random.Random(seed)
        for _ in range(150):
            with session.transaction():
                id = put(session, key=rng.choice("ab"), delay=rng.choice([None, "1ms"]),
                         on_conflict=rng.choice(["keep", "replace", "update"]))
                assert id is not None
                session.run("INSERT INTO changes VALUES (%s)", id)

    def consume(session):
        seen = {}
        while not all(producer.done() for producer in producers) or len(seen) < count(session):
            for job in session.claim("q", wait="20ms"):
                seen[job.id] = session.value("SELECT count(*) FROM changes WHERE job = %s", job.id)
                session.call("complete", job.receipt)
        return seen

    producers = [background(produce, db.connect(), seed) for seed in range(4)]
    consumer = background(consume, db.connect())
    for producer in producers:
        producer.result(120)
    assert consumer.result(60) == dict(db.rows("SELECT job, count(*) FROM changes GROUP BY job"))


def test_bad_arguments(db):
    for argument, value in [
        ("unique_key", ""), ("unique_key", "é" * 257), ("on_conflict", "merge"),
        ("unique_for", "-1s"), ("group_key", ""), ("group_key", "g" * 513),
    ]:
        with raises("22023", argument):
            db.enqueue("q", **{"unique_key": "k", argument: value})
    with raises("22023", "unique_key"):
        db.enqueue("q", unique_for="1h")
    with raises("22004", "unique_key"):
        db.call("cancel_by_key", "q", None)
    assert count(db) == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_batch_that_repeats_keys_ends_as_single_calls_do(db, seed):
    choose = random.Random(seed).choice
    entries = [
        {"payload": n, "priority": choose([0, 1]), "unique_key": f"k{choose(range(12))}",
         "on_conflict": choose(["keep", "skip", "replace", "update"]),
         "run_at": choose([None, f"{2100 + n}-01-01T00:00:00Z"]),
         "group_key": choose([None, f"g{n}"]), "unique_for": choose([None, "1h"])}
        for n in range(60)]
    many = "SELECT errand.enqueue_many(%s, %s -> 'jobs')"
    ids = {"batch": db.column(many, "batch", {"jobs": entries}),
           "single": [db.value(many, "single", {"jobs": [entry]}) for entry in entries]}

    def outcome(queue):
        jobs = {job.id: job[1:] for job in db.rows(
            """SELECT id, unique_key, payload, priority, group_key, state,
                CASE WHEN state = 'scheduled' THEN run_at END FROM errand.jobs WHERE queue = %s""",
            queue)}
        return len(jobs), [id and jobs[id] for id in ids[queue]]

    assert outcome("batch") == outcome("single")


@pytest.mark.parametrize("before", [[], [{"unique_key": "k"}]], ids=["new", "replaced"])
def test_an_entry_that_dies_at_once_leaves_its_key_to_the_next(db, before):
    failed = db.enqueue("other")
    db.call("fail", db.claim_one("other").receipt, permanent=True)
    entries = [*before, {"unique_key": "k", "on_conflict": "replace", "after": [failed]},
               {"unique_key": "k"}, {"unique_key": "k"}]
    *_, dead, made, repeated = db.column("SELECT errand.enqueue_many('q', %s)", Jsonb(entries))
    assert (db.state(dead), db.state(made), repeated) == ("dead", "ready", made)


@pytest.mark.parametrize("mode", ["keep", "skip", "update", "replace"])
@pytest.mark.parametrize("options", [{}, {"delay": "1ms"}, {"unique_for": "1h"}], ids=str)
def test_overlapping_producers_do_not_starve_their_job(db, mode, options):
    """There is never a moment when no producer has the job locked, or waits to."""
    if mode == "replace" and "delay" in options:
        options = {}  # or it would be put off for ever, as it asks
    db.run("CREATE TABLE changes (n serial)")
    db.enqueue("q", unique_key="k", **options)
    producers = [db.connect() for _ in range(3)]

    def begin(producer):
        producer.run("BEGIN; INSERT INTO changes DEFAULT VALUES")
        call = background(producer.enqueue, "q", unique_key="k", on_conflict=mode, **options)
        wait_until(lambda: call.done() or db.value("SELECT pg_blocking_pids(%s)", producer.pid))
        return call

    def consume():
        """The changes that a run sees, if there is a job to run."""
        for job in db.claim("q", wait="5ms"):
            db.call("complete", job.receipt)
            return db.value("SELECT count(*) FROM changes")

    call, runs = begin(producers[0]), []
    for turn in range(1, 25):
        call.result(30)
        call = begin(producers[turn % 3])
        producers[(turn - 1) % 3].run("COMMIT")
        call.result(30)
        runs.append(consume())
    assert any(seen is not None for seen in runs)

    producers[turn % 3].run("COMMIT")
    if "unique_for" in options:
        assert db.value("SELECT count(*) FROM errand.jobs") == 1
    else:
        wait_until(lambda: consume() == 25, what="a run that sees the last change")
