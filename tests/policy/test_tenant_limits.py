"""tenant_max_running, tenant_rate_limit, and what configure_tenant sets."""

import random
from collections import Counter
from datetime import timedelta

import pytest

from helpers import Database, background, raises, wait_until
from ops_helpers import catch_up, set_scheduler
from tenant_helpers import add, drain, tenants_of, wait_until_nothing_is_left


def limit(db, **settings):
    db.call("configure_queue", "q", **{"lease": "1h", **settings})


def start_waiter(db):
    waiter = background(db.connect().claim_one, "q")
    db.wait_for_waiters("q")
    return waiter


def parked(db):
    """The tenants that have a parked turn. Each may have several."""
    return db.column("SELECT DISTINCT tenant FROM errand._turn WHERE state = 'p'")


def test_each_tenant_has_the_queues_limit_or_its_own(db):
    limit(db, tenant_max_running=2)
    db.call("configure_tenant", "q", "big", max_running=4)
    db.call("configure_tenant", "q", "free", max_running=0)
    db.call("configure_tenant", "q", "paused", paused=True)
    add(db, ["small", "big", "free", "paused", None], 3)
    add(db, ["small", "big", "free", "paused", None], 3, priority=1)
    assert Counter(tenants_of(db.claim("q", 100))) == {"small": 2, "big": 4, "free": 6, None: 6}
    assert db.claim("q") == []


def test_the_queues_own_limits_still_apply(db):
    limit(db, max_running=5, rate_limit=7, rate_period="1h")
    add(db, ["a", "b"], 10)
    jobs = db.claim("q", 100)
    assert tenants_of(jobs) == [*"ababa"] and db.claim("q") == []
    db.call_rows("complete_many", [job.receipt for job in jobs])
    assert tenants_of(db.claim("q", 100)) == [*"ba"]


def test_a_job_that_waits_for_a_retry_counts_for_nothing(db):
    limit(db, tenant_max_running=1)
    ids = add(db, "a", 2)
    db.call("fail", db.claim_one("q").receipt, retry_in="1h")
    assert [job.id for job in db.claim("q", 5)] == ids[1:]


def test_open_claims_and_open_completions_count_as_running(db):
    limit(db, tenant_max_running=2)
    add(db, "a", 5)
    worker = db.connect()
    with worker.transaction():
        jobs = worker.claim("q", 2)
        assert worker.claim("q") == [] and db.claim("q") == []
    with worker.transaction():
        worker.call("extend", jobs[0].receipt)
        worker.call("complete", jobs[1].receipt)
        assert db.claim("q") == []
    with worker.transaction():
        worker.call("extend", jobs[0].receipt)
        assert len(db.claim("q", 5)) == 1
        worker.call("complete", jobs[0].receipt)
        assert len(worker.claim("q", 5)) == 1


@pytest.mark.parametrize("free", [
    lambda db, job: db.call("complete", job.receipt),
    lambda db, job: db.call("fail", job.receipt, retry_in="1h"),
    lambda db, job: db.call("release", job.receipt, "1h"),
    lambda db, job: db.call("extend", job.receipt, "50ms"),
    lambda db, job: db.call("delete_job", job.id),
    lambda db, job: db.call("configure_queue", "q", tenant_max_running=2),
    lambda db, job: db.call("configure_queue", "q", reset=["tenant_max_running"]),
    lambda db, job: db.call("configure_tenant", "q", "a", max_running=2),
], ids="complete fail release lapse delete raise reset override".split())
def test_a_freed_slot_wakes_a_waiter(db, free):
    limit(db, tenant_max_running=1)
    add(db, "a", 2)
    job = db.claim_one("q")
    waiter = start_waiter(db)
    assert parked(db) == ["a"]
    free(db, job)
    assert waiter.result(20).payload == "a"


def test_a_tenant_parked_with_several_turns_gets_one_slot_and_leaves_none_behind(db):
    limit(db, tenant_max_running=1)
    ids = add(db, "a", 2)
    worker = db.connect()
    with worker.transaction():
        job = worker.claim_one("q")
        ids += add(db, "a")  # it cannot rely on the turn that the open claim has parked
    assert db.claim("q") == []
    wait_until(lambda: db.value("SELECT count(*) FROM errand._turn WHERE state = 'p'") > 1)

    waiter = start_waiter(db)
    db.call("complete", job.receipt)
    job = waiter.result(20)
    assert job.id == ids[1] and db.claim("q", 5) == []
    db.call("complete", job.receipt)
    job = db.claim_one("q")
    assert job.id == ids[2]
    db.call("complete", job.receipt)
    wait_until_nothing_is_left(db)


@pytest.mark.parametrize("end", [
    ["ROLLBACK"], ["ROLLBACK TO s"], ["PREPARE TRANSACTION 'slot'", "ROLLBACK PREPARED 'slot'"],
], ids=lambda end: end[-1])
def test_a_claim_rolled_back_frees_its_slot(db, end):
    limit(db, tenant_max_running=1)
    ids = add(db, "a", 2)
    worker = db.connect()
    worker.run("BEGIN; SAVEPOINT s")
    worker.claim_one("q")
    waiter = start_waiter(db)
    for statement in end:
        worker.run(statement)
    assert waiter.result(20).id == ids[0]


def test_a_slot_can_be_used_while_the_claim_that_filled_the_tenant_is_open(db):
    limit(db, tenant_max_running=2)
    add(db, "a", 3)
    first = db.claim_one("q")
    stuck = db.connect()
    stuck.run("BEGIN")
    second = stuck.claim_one("q")
    db.call("complete", first.receipt)
    db.call("complete", db.claim("q")[0].receipt)
    stuck.run("COMMIT")
    add(db, "a")
    db.call("complete", db.claim_one("q").receipt)
    db.call("complete", second.receipt)
    wait_until_nothing_is_left(db)


def test_several_freed_slots_wake_as_many_waiters(db):
    limit(db, tenant_max_running=2)
    add(db, ["a", "b"], 4)
    receipts = [job.receipt for job in db.claim("q", 8)]
    waiters = [background(db.connect().claim_one, "q") for _ in receipts]
    db.wait_for_waiters("q", 4)
    db.call_rows("complete_many", receipts)
    assert len({waiter.result(20).id for waiter in waiters}) == 4


@pytest.mark.parametrize("prepare", [False, True])
@pytest.mark.parametrize("claim_first", [False, True])
def test_resuming_wakes_a_waiter(db, prepare, claim_first):
    db.call("configure_tenant", "q", "a", paused=True)
    add(db, "a")
    if claim_first:
        assert db.claim("q") == []
    admin = db.connect()
    admin.run("BEGIN")
    admin.call("configure_tenant", "q", "a", paused=False)
    if prepare:
        admin.run("PREPARE TRANSACTION 'resume'")
    waiter = start_waiter(db)
    admin.run("COMMIT PREPARED 'resume'" if prepare else "COMMIT")
    assert waiter.result(20).payload == "a"
    assert db.rows("TABLE errand._tenant") == []


@pytest.mark.parametrize("before, after", [
    ({"paused": True}, {"paused": False}),
    ({"max_running": 1}, {"max_running": 2}),
    ({"rate_limit": 1}, {"rate_limit": 2}),
], ids=["paused", "max_running", "rate_limit"])
@pytest.mark.parametrize("sleeps", [False, True])
def test_an_open_claim_does_not_hide_a_change_that_began_before_it(db, before, after, sleeps):
    limit(db, tenant_rate_limit=100, rate_period="1h")
    ids = add(db, "a", 2)

    # Once the scheduler has started, it leaves the parking to the claim.
    db.wait_for_state(db.enqueue("other", delay="1ms"), "ready")
    db.claim_one("q")
    db.call("configure_tenant", "q", "a", **{"rate_limit": 0, **before})
    admin, stuck = db.connect(), db.connect()
    with admin.transaction():
        admin.call("configure_tenant", "q", "a", **after)
        if not sleeps:
            stuck.run("BEGIN")
            assert stuck.claim("q") == []
        waiter = start_waiter(db)
    assert waiter.result(10).id == ids[1]


def test_wait_and_listen_tell_only_of_work_that_can_be_claimed(db):
    db.call("configure_tenant", "q", "a", paused=True)
    add(db, "a")
    waiter = background(db.connect().value, "CALL errand.wait('{q}', '30s')")
    wait_until(lambda: parked(db) == ["a"])
    listener = db.connect()
    heard = []
    listener.add_notify_handler(lambda notice: heard.append(notice.payload))
    listener.run("LISTEN errand")
    assert not waiter.done()
    db.call("configure_tenant", "q", "a", reset=["paused"])
    assert waiter.result(20)
    wait_until(lambda: listener.run("SELECT") and "q" in heard)


def test_a_lapsed_lease_cannot_be_extended_past_a_limit(db):
    limit(db, tenant_max_running=1)
    add(db, "a")
    lapsed = db.claim_one("q", lease="0")
    db.wait_for_state(lapsed.id, "ready")
    add(db, "a", priority=-1)
    other = db.claim_one("q")
    with raises("EQ001", "the tenant is at max_running"):
        db.call("extend", lapsed.receipt, "1h")
    db.call("complete", other.receipt)
    db.call("configure_tenant", "q", "a", paused=True)
    with raises("EQ001", "the tenant is paused"):
        db.call("extend", lapsed.receipt, "1h")
    db.call("configure_tenant", "q", "a", paused=False)
    assert db.call("extend", lapsed.receipt, "1h")
    wait_until_nothing_is_left(db)


def test_max_running_holds_under_sixteen_claimers(db):
    """Each claimer holds an advisory lock on a slot for as long as it has a job."""
    limit(db, tenant_max_running=3)
    add(db, ["a", "b"], 150)
    take_slot = """SELECT n FROM generate_series(1, 3) n
        WHERE pg_try_advisory_lock(ascii(%s), n) LIMIT 1"""

    def work(session, seed):
        choose = random.Random(seed).choice
        while session.value("SELECT EXISTS (SELECT FROM errand.jobs WHERE state = 'ready')"):
            session.run("BEGIN")
            jobs = session.claim("q", choose([1, 1, 2]))
            assert all(session.value(take_slot, job.payload) for job in jobs)
            end = choose(["COMMIT"] * 4 + ["ROLLBACK", "COMMIT PREPARED", "ROLLBACK PREPARED"])
            if "ROLLBACK" in end:
                session.run("SELECT pg_advisory_unlock_all()")
            if "PREPARED" in end:
                session.run(f"PREPARE TRANSACTION 'claim {seed}'")
                end += f" 'claim {seed}'"
            session.run(end)
            session.run("SELECT pg_advisory_unlock_all()")
            if "COMMIT" in end:
                session.call_rows("complete_many", [job.receipt for job in jobs])
            if not jobs:
                session.run("CALL errand.wait('{q}', '100ms')")

    for worker in [background(work, db.connect(), seed) for seed in range(16)]:
        worker.result(100)
    assert db.column("SELECT DISTINCT state FROM errand.jobs") == ["completed"]
    add(db, ["a", "b"], 5)
    assert Counter(tenants_of(db.claim("q", 10))) == {"a": 3, "b": 3}


@pytest.mark.parametrize("setting", ["tenant_max_running", "tenant_rate_limit"])
def test_a_limit_holds_when_a_producer_commits_during_a_claim(db, setting):
    """The claim is held up at b's payload, between the turns that two producers gave to a."""
    limit(db, rate_period="1h", **{setting: 3})
    early, late, locker, worker = (db.connect() for _ in range(4))
    with late.transaction():
        with early.transaction():
            add(early, "a", 10)
            db.enqueue("q", {"large": "x" * 5000}, tenant="b")
            add(late, "a")
        locker.run("BEGIN; LOCK errand._payload")
        claim = background(worker.claim, "q", 100)
        db.wait_until_blocked(worker.pid)
    locker.run("ROLLBACK")
    assert tenants_of(claim.result(30)).count("a") == 3


def test_a_crash_leaks_no_slot_and_frees_none(make_cluster, make_db):
    db = make_db(make_cluster())
    limit(db, tenant_max_running=1, tenant_rate_limit=2, rate_period="1h")
    add(db, ["held", "open", "prepared", "rated"], 3)
    held = db.claim_one("q")
    for end in ("SELECT", "PREPARE TRANSACTION 'claim'"):
        session = db.connect()
        session.run("BEGIN")
        session.claim_one("q")
        session.run(end)
    drain(db)
    db.cluster.restart(mode="immediate")
    db.reconnect()

    assert db.claim_one("q").payload == "open"
    assert db.claim("q", 10) == []
    db.run("ROLLBACK PREPARED 'claim'")
    assert db.claim_one("q").payload == "prepared"
    db.call("complete", held.receipt)
    assert db.claim_one("q").payload == "held"


def test_the_rate_holds_in_every_window_and_wakes_waiters(db):
    limit(db, tenant_rate_limit=5, rate_period="200ms")
    db.call("configure_tenant", "q", "fast", rate_limit=10)
    add(db, "slow", 24)
    add(db, "fast", 40)

    def work(session):
        return [session.claim_one("q") for _ in range(4)]

    for worker in [background(work, db.connect()) for _ in range(16)]:
        worker.result(60)
    for tenant, most in (("slow", 5), ("fast", 10)):
        times = db.column("SELECT started_at FROM errand.jobs WHERE tenant = %s ORDER BY 1", tenant)
        assert min(b - a for a, b in zip(times, times[most:])) >= timedelta(milliseconds=200)


def test_a_claim_that_rolls_back_still_uses_the_rate(db):
    limit(db, tenant_rate_limit=3, rate_period="1h")
    add(db, ["a", "b"], 5)
    with db.transaction(force_rollback=True):
        assert tenants_of(db.claim("q", 3)) == [*"aba"]
    assert Counter(tenants_of(db.claim("q", 10))) == {"a": 1, "b": 2}
    waiter = start_waiter(db)
    limit(db, rate_period="1ms")
    assert waiter.result(20)


def test_the_rate_refills_while_a_claim_is_stuck_and_the_scheduler_is_off(db):
    set_scheduler(db, "off")
    limit(db, tenant_rate_limit=1, rate_period="100ms")
    ids = add(db, "a", 3)
    stuck = db.connect()
    stuck.run("BEGIN")
    stuck.claim_one("q")
    assert [db.claim_one("q").id for _ in range(2)] == ids[1:]


def test_ten_thousand_rates_are_exact_and_crowd_out_no_queue(db):
    limit(db, tenant_rate_limit=1, rate_period="1h")
    add(db, [str(number) for number in range(10_000)], 2)
    claimed = [job for _ in range(11) for job in db.claim("q", 1000)]
    assert len(claimed) == len(set(tenants_of(claimed))) == 10_000
    db.call("configure_queue", "other", rate_limit=1)
    db.enqueue("other")
    assert db.claim("other")


def test_stall_reason_names_the_tenant(db):
    add(db, "a", 3)
    assert db.queue("q").stall_reason == "no consumers"
    worker = db.connect()
    with worker.transaction(force_rollback=True):
        worker.claim("q", 3)
        assert db.queue("q").stall_reason == f"held by an open transaction (pid {worker.pid})"
    db.claim_one("q")
    for settings, reason in [
        ({"max_running": 1}, 'tenant "a" is at max_running (1)'),
        ({"paused": True}, 'tenant "a" is paused'),
    ]:
        db.call("configure_tenant", "q", "a", **settings)
        assert db.queue("q").stall_reason == reason
        assert db.claim("q") == []
        assert db.queue("q").stall_reason == reason
    limit(db, rate_period="1h")
    db.call("configure_tenant", "q", "a", rate_limit=1, reset=["paused", "max_running"])
    db.claim_one("q")
    assert db.queue("q").stall_reason == 'tenant "a" is rate limited (1 in 01:00:00)'
    add(db, "b")
    assert db.queue("q").stall_reason is None


@pytest.mark.parametrize("settings, message", [
    ({"max_running": -1}, "max_running must be"),
    ({"rate_limit": -1}, "rate_limit must be"),
    ({"reset": ["lease"]}, 'unknown setting "lease"'),
    ({"paused": True, "reset": ["paused"]}, "both set and reset"),
])
def test_bad_settings_are_refused(db, settings, message):
    with raises("22023", message):
        db.call("configure_tenant", "q", "a", **settings)


def test_dropping_a_queue_removes_its_tenants_settings(db):
    db.call("configure_tenant", "q", "a", paused=True)
    assert db.queue("q") is not None
    add(db, "a")
    assert db.claim("q") == []
    assert db.call("drop_queue", "q", True)
    add(db, "a")
    assert db.claim_one("q").payload == "a"
    assert db.rows("TABLE errand._tenant") == []


@pytest.mark.parametrize("way", ["dump", "failover"])
def test_a_copy_has_every_tenants_jobs_and_settings(make_cluster, make_db, way):
    db = make_db(make_cluster())
    limit(db, tenant_max_running=1)
    db.call("configure_tenant", "q", "paused", paused=True)
    add(db, ["paused", "full", "a", "b"], 2)
    running = db.claim_one("q")
    view = "SELECT tenant, waiting, running, paused, max_running FROM errand.tenants ORDER BY 1"
    if way == "dump":
        copy = make_db(db.cluster, extension=False)
        db.cluster.run("psql", "-X", "-v", "ON_ERROR_STOP=1", copy.dsn,
                       input=db.cluster.run("pg_dump", db.dsn))
    else:
        copy = Database(make_cluster(standby_of=db.cluster), db.name)
        catch_up(copy, db)
        copy.cluster.promote()
    assert copy.rows(view) == db.rows(view)

    wait_until(lambda: "no recent claims" in copy.queue("q").stall_reason and copy.value(
        "SELECT true FROM errand.workers WHERE database = %s AND state = 'running'", copy.name))
    assert tenants_of(copy.claim("q", 10)) == ["a", "b"]
    copy.call("complete", running.receipt)
    copy.call("configure_tenant", "q", "paused", paused=False)
    assert tenants_of(copy.claim("q", 10)) == ["full", "paused"]
    copy.disconnect()
