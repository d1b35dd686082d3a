"""Tenants together with topics, workflows and repairs."""

from collections import Counter

from helpers import raises, wait_until
from tenant_helpers import add, tenants_of, wait_until_nothing_is_left


def view(db, tenant):
    return db.row("SELECT waiting, running FROM errand.tenants WHERE tenant = %s", tenant)


def test_each_copy_of_a_published_job_has_its_tenant(db):
    for queue in ("q", "r"):
        db.call("subscribe", queue, "news")
    db.call("configure_tenant", "r", "a", paused=True)
    copies = db.call_rows("publish", "news", tenant="a")
    assert [db.job(copy.id).tenant for copy in copies] == ["a", "a"]
    assert len(db.claim("q")) == 1 and db.claim("r") == []
    with raises("22023", "not both"):
        db.call_rows("publish", "news", tenant="a", group_key="g")


def test_a_dependent_joins_its_tenant_when_its_prerequisites_end(db):
    first = db.enqueue("first")
    dependent = db.enqueue("q", tenant="a", after=[first])
    assert (db.job(dependent).blocked_by, view(db, "a")) == ("jobs", (0, 0))
    add(db, "noisy", 50)
    db.call("complete", db.claim_one("first").receipt)
    db.wait_for_state(dependent, "ready")
    assert dependent in [job.id for job in db.claim("q", 2)]


def test_a_suspended_job_gives_back_its_tenants_slot(db):
    db.call("configure_queue", "q", tenant_max_running=1)
    first, second = add(db, "a", 2)
    assert db.call("suspend", db.claim_one("q").receipt, "wait", signals=["go"]) is None
    (job,) = db.claim("q", 5)
    assert job.id == second and db.call("signal", first, "go")
    db.wait_for_state(first, "ready")
    assert db.claim("q") == []
    db.call("checkpoint", job.receipt, "step")
    db.call("complete", job.receipt)
    assert db.claim_one("q").id == first


def test_purging_a_tenant_removes_its_graph_and_fails_other_dependents(db):
    root = db.enqueue("q", tenant="a", delay="1h")
    db.enqueue("q", tenant="a", after=[db.enqueue("q", tenant="a", after=[root])])
    other = db.enqueue("q", tenant="b", after=[root])
    assert db.call("purge_tenant", "q", "a") == 3
    db.wait_for_state(other, "dead")
    assert db.column("SELECT id FROM errand.jobs") == [other]


def test_an_attempt_that_times_out_or_is_failed_frees_its_slot(db):
    db.call("configure_queue", "q", tenant_max_running=1, backoff="1h")
    ids = add(db, "a", timeout="50ms") + add(db, "a", 2)
    assert [db.claim_one("q").id for _ in range(2)] == ids[:2]
    db.call("fail_job", ids[1])
    assert [job.id for job in db.claim("q", 5)] == ids[2:]


def test_one_transaction_can_test_an_application_with_tenants(db):
    with db.transaction():
        db.call("configure_queue", "q", tenant_max_running=1)
        ids = add(db, ["a", "b"], 2, delay="1h")
        db.call("fast_forward", "q", "2h")
        assert db.call("update_job", ids[0], metadata={"n": 1})
        for _ in range(2):
            jobs = db.claim("q", 5)
            assert Counter(tenants_of(jobs)) == {"a": 1, "b": 1}
            db.call_rows("complete_many", [job.receipt for job in jobs])
    wait_until_nothing_is_left(db)


def test_a_handler_serves_tenants_in_turn_and_within_their_limits(db):
    db.run("CREATE TABLE served (n serial, tenant jsonb)")
    db.call("configure_queue", "q", tenant_max_running=1)
    db.call("configure_tenant", "q", "paused", paused=True)
    add(db, "noisy", 4)
    add(db, ["paused", "quiet"], 2)
    db.call("set_handler", "q", "INSERT INTO public.served (tenant) VALUES ($1)")
    served = "SELECT tenant FROM served ORDER BY n"
    wait_until(lambda: len(db.column(served)) == 6)
    db.call("configure_tenant", "q", "paused", paused=False)
    wait_until(lambda: len(db.column(served)) == 8)
    assert db.column(served) == ["noisy", "quiet"] * 2 + ["noisy"] * 2 + ["paused"] * 2
