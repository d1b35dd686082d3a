"""Jobs that wait for each other: a cycle is refused, or else broken by failing one job."""

import pytest

from helpers import raises, wait_until
from ops_helpers import set_scheduler
from workflow_helpers import complete, graph, kill, settle, states

LONG = 200  # a chain that no caller searches to its end


def start(db, queue="q", **options):
    db.enqueue(queue, **options)
    return db.claim_one(queue, lease="1h")


def suspend(session, job, *after, **more):
    assert session.call("suspend", job.receipt, "wait", after=list(after), **more) is None


def error_of(db, id):
    return db.wait_for_state(id, "dead").last_error


def waits_for_one_behind(waiter, behind):
    return (f"deadlock: job {waiter} waits for job {behind},"
            f" which is behind job {waiter} in its group")


def batch(db, queue="q", **more):
    """A job that is suspended on the one that was claimed along with it."""
    db.call("configure_queue", queue, group_batch=True)
    graph(db, queue, [{"group_key": "g"}] * 2)
    first, second = db.claim(queue, 2, "1h")
    suspend(db, first, second.id, **more)
    return first, second


def let_a_search_pass(db):
    """Breaking a later deadlock shows that the scheduler has looked at all that came before."""
    first, second = batch(db, "marker")
    db.call("release", second.receipt)
    error_of(db, first.id)
    db.call("drop_queue", "marker", True)


def chain(db, head, length=LONG):
    return graph(db, "chain", [{"name": str(n), "after": [str(n - 1) if n else head]}
                               for n in range(length)])


@pytest.mark.parametrize("ending", ["release(%s)", "fail(%s, retry_in => '0')", "extend(%s, '0')"])
def test_a_follower_goes_back_behind_its_waiter(db, ending):
    first, second = batch(db)
    let_a_search_pass(db)
    db.run(f"SELECT errand.{ending}", second.receipt)
    assert error_of(db, first.id) == waits_for_one_behind(first.id, second.id)
    assert complete(db, "q") == second.id


def test_a_redrive_puts_a_job_behind_its_waiter(db):
    job, behind = start(db, group_key="g"), db.enqueue("q", group_key="g")
    db.call("move_job", behind, "parked")
    suspend(db, job, behind, db.enqueue("never claimed"))
    let_a_search_pass(db)
    assert db.call("redrive", "parked") == 1
    assert error_of(db, job.id) == waits_for_one_behind(job.id, behind)
    assert complete(db, "q") == behind


def test_a_retry_puts_a_job_behind_its_waiter(db):
    failed = db.enqueue("q", group_key="g")
    kill(db, "q")
    job = start(db, group_key="g")
    suspend(db, job, failed, db.enqueue("never claimed"))
    let_a_search_pass(db)
    db.call("retry", failed)
    assert error_of(db, job.id) == waits_for_one_behind(job.id, failed)


@pytest.mark.parametrize("prepares", [False, True])
@pytest.mark.parametrize("is_marked", [False, True])
@pytest.mark.parametrize("queue, change", [
    ("other", "move_job(%s, 'q')"),
    ("q", """enqueue('q', to_jsonb(%s), unique_key => 'k', group_key => 'g',
        on_conflict => 'replace')""")])
def test_an_open_transaction_puts_a_job_behind_its_waiter(db, queue, change, is_marked, prepares):
    job = start(db, group_key="g")
    behind = db.enqueue(queue, unique_key="k", group_key="g" if queue == "other" else None)
    if is_marked:
        db.enqueue("dependents", after=[behind])
    changer = db.connect()
    changer.run("BEGIN")
    changer.run(f"SELECT errand.{change}", behind)
    if prepares:
        changer.run("PREPARE TRANSACTION 'change'")
    suspend(db, job, behind)
    let_a_search_pass(db)
    assert db.state(job.id) == "blocked"
    changer.run("COMMIT PREPARED 'change'" if prepares else "COMMIT")
    assert error_of(db, job.id) == waits_for_one_behind(job.id, behind)


def test_two_wide_groups_wait_for_each_others_blocked_jobs(db):
    holders, blocked = {}, {}
    for queue in "p", "q":
        db.call("configure_queue", queue, group_concurrency=2)
        holders[queue] = [start(db, queue, group_key="g") for _ in range(2)]
        blocked[queue] = db.enqueue(queue, group_key="g")
    for job in holders["p"]:
        suspend(db, job, blocked["q"])
    other = db.connect()
    with other.transaction(force_rollback=True):
        suspend(other, holders["q"][0], blocked["p"])
        with raises("22023", "cycle"):
            suspend(other, holders["q"][1], blocked["p"])

    with other.transaction():
        suspend(other, holders["q"][0], blocked["p"])
        suspend(db, holders["q"][1], blocked["p"])
        let_a_search_pass(db)
        assert db.column("SELECT id FROM errand.jobs WHERE state = 'dead'") == []
    (dead,) = wait_until(lambda: db.rows("SELECT * FROM errand.jobs WHERE state = 'dead'"))
    assert f"job {blocked['p']}" in dead.last_error and f"job {blocked['q']}" in dead.last_error
    let_a_search_pass(db)
    assert db.column("SELECT id FROM errand.jobs WHERE state = 'dead'") == [dead.id]
    assert db.claim_one(dead.queue).id == blocked[dead.queue]


def test_a_job_may_wait_for_one_that_another_slot_will_serve(db):
    db.call("configure_queue", "q", group_concurrency=2)
    job, other = start(db, group_key="g"), start(db, group_key="g")
    behind = db.enqueue("q", group_key="g")
    suspend(db, job, behind)
    let_a_search_pass(db)
    db.call("complete", other.receipt)
    assert [complete(db, "q"), complete(db, "q")] == [behind, job.id]


def test_a_group_is_narrowed(db):
    db.call("configure_queue", "q", group_concurrency=2)
    job, _ = start(db, group_key="g"), start(db, group_key="g")
    behind = db.enqueue("q", group_key="g")
    suspend(db, job, behind)
    let_a_search_pass(db)
    db.call("configure_queue", "q", group_concurrency=1)
    assert error_of(db, job.id) == waits_for_one_behind(job.id, behind)


def test_two_transactions_close_a_cycle_together(db):
    first, second = start(db), start(db)
    other = db.connect()
    other.run("BEGIN")
    suspend(other, first, second.id)
    suspend(db, second, first.id)
    other.run("COMMIT")
    assert error_of(db, second.id) == (
        f"deadlock: job {second.id} waits for job {first.id}, which waits for job {second.id}")
    assert complete(db, "q") == first.id


def test_a_cycle_whose_jobs_are_given_other_dependents_as_it_forms(db):
    first, second = start(db), start(db)
    one, other = db.connect(), db.connect()
    with one.transaction(), other.transaction():
        suspend(one, first, second.id)
        suspend(other, second, first.id)
        one.enqueue("dependents", after=[first.id])
        other.enqueue("dependents", after=[second.id])
    assert error_of(db, second.id).startswith("deadlock:")


def test_a_held_job_hears_late_that_its_prerequisite_was_retried(db):
    failed = db.enqueue("q", group_key="g")
    kill(db, "q")
    delayed = db.enqueue("other", after=[failed], on_failure="run", delay="1h")
    job = start(db, group_key="g")
    suspend(db, job, delayed)
    holder = db.connect()
    with holder.transaction():
        holder.call("update_job", delayed, metadata={"edited": True})
        db.call("retry", failed)
        let_a_search_pass(db)
    assert error_of(db, job.id).startswith("deadlock:")


def test_a_replace_closes_a_long_cycle(db):
    head = db.enqueue("q", unique_key="k")
    ids = chain(db, head)
    db.enqueue("q", unique_key="k", after=[ids[-1]], on_conflict="replace")
    error = error_of(db, head)
    assert error.startswith(f"deadlock: job {head} waits for job {ids[-1]}, which waits for job")
    assert error.endswith(f"in a cycle of {LONG + 1} jobs")
    assert error_of(db, ids[-1]) == f"prerequisite {ids[-2]} died"


@pytest.mark.parametrize("way_out", [{"signals": ["go"]}, {"timeout": "1h"}])
def test_a_wait_that_can_still_end_is_left_alone(db, way_out):
    first, second = batch(db, **way_out)
    db.call("release", second.receipt)
    let_a_search_pass(db)
    db.call("signal", first.id, "go")
    db.call("fast_forward", "q", "2h")
    assert [complete(db, "q"), complete(db, "q")] == [first.id, second.id]


def test_the_victim_is_a_dead_letter_and_can_come_back(db):
    db.call("configure_queue", "q", dead_letter_queue="letters")
    first, second = batch(db)
    db.call("release", second.receipt)
    assert db.wait_for_state(first.id, "ready").queue == "letters"
    assert complete(db, "q") == second.id
    db.call("redrive", "letters")
    receipt = db.claim_one("q").receipt
    assert db.call("suspend", receipt, "wait", after=[second.id]) == {"by": "jobs"}


def test_a_victim_that_is_locked_holds_up_no_other(db):
    first, second = batch(db)
    locker = db.connect()
    locker.run("BEGIN")
    locker.run("SELECT FROM errand._waiting WHERE id = %s FOR SHARE", first.id)
    db.call("release", second.receipt)
    let_a_search_pass(db)
    assert db.state(first.id) == "blocked"
    locker.run("ROLLBACK")
    error_of(db, first.id)


def test_one_transaction_closes_many_cycles(db):
    db.call("configure_queue", "q", group_batch=True)
    graph(db, "q", [{"group_key": str(n // 2)} for n in range(600)])
    jobs = sorted(db.claim("q", 600, "1h"), key=lambda job: job.id)
    with db.transaction():
        for first, second in zip(jobs[::2], jobs[1::2]):
            suspend(db, first, second.id)
    settle(db)
    let_a_search_pass(db)
    db.run("SELECT errand.release(unnest(%s::text[]))", [job.receipt for job in jobs[1::2]])
    wait_until(lambda: (db.queue("q").dead, db.queue("q").ready) == (300, 300))


def test_verify_reports_a_stored_deadlock_and_a_new_scheduler_breaks_it(db):
    set_scheduler(db, "off")
    first, second = batch(db)
    db.call("release", second.receipt)
    behind, dependent = db.enqueue("q", group_key="g"), db.enqueue("other", after=[second.id])
    db.enqueue("other", after=[db.enqueue("other")])
    assert sorted(db.rows("SELECT * FROM errand.verify()")) == [
        ("a waiting job is in or behind no deadlock", queue, id) for queue, id in
        [("other", dependent), ("q", first.id), ("q", second.id), ("q", behind)]]
    set_scheduler(db, "on")
    error_of(db, first.id)
    assert states(db, second.id, behind, dependent) == ["ready", "blocked", "blocked"]


def test_a_cycle_does_not_wait_for_the_marks_that_a_claim_holds_up(db):
    held = graph(db, "held", [{}] * 3000)
    claimer, one, other = db.connect(), db.connect(), db.connect()
    claimer.run("BEGIN")
    claimer.run("SELECT count(*) FROM generate_series(1, 3) n, errand.claim('held', 1000 + 0 * n)")
    graph(db, "dependents", [{"after": [id]} for id in held])
    waiter, behind = batch(db, "grouped")
    let_a_search_pass(db)
    db.call("release", behind.receipt)
    assert error_of(db, waiter.id) == waits_for_one_behind(waiter.id, behind.id)

    first, second = start(db), start(db)
    with one.transaction(), other.transaction():
        suspend(one, first, second.id)
        suspend(other, second, first.id)
    assert error_of(db, second.id).startswith("deadlock:")


@pytest.mark.parametrize("order", [1, -1])
def test_a_cycle_that_only_waits_for_another_loses_no_job(db, order):
    db.call("configure_queue", "q", group_concurrency=2)
    holders = [start(db, group_key="g") for _ in range(2)]
    spared, entangled = holders[::order]
    behind, outsider = db.enqueue("q", group_key="g"), start(db, "other")
    set_scheduler(db, "off")
    one, other = db.connect(), db.connect()
    suspend(db, spared, behind)
    with one.transaction(), other.transaction():
        suspend(one, entangled, outsider.id)
        suspend(other, outsider, entangled.id)
    set_scheduler(db, "on")
    error_of(db, outsider.id)
    let_a_search_pass(db)
    assert [complete(db, "q") for _ in range(3)] == [entangled.id, behind, spared.id]


def test_a_replaced_victim_waits_no_longer(db):
    db.call("configure_queue", "q", dead_letter_queue="letters")
    head = db.enqueue("q", unique_key="k")
    db.enqueue("q", unique_key="k", after=[chain(db, head)[-1]], on_conflict="replace")
    assert db.wait_for_state(head, "ready").queue == "letters"
    settle(db)
    assert complete(db, "letters") == head
