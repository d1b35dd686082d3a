"""Repairs, timeouts and unique_until, together with tenants, workflows and topics."""

from datetime import timedelta

from helpers import background

MINUTE = timedelta(minutes=1)
KEY = {"unique_key": "k", "unique_until": "finished"}


def suspended(db, **options):
    id = db.enqueue("q", **options)
    assert db.call("suspend", db.claim_one("q").receipt, "wait", signals=["go"]) is None
    return id


def test_redriven_tenants_take_turns_and_each_keeps_its_order(db):
    db.call("configure_queue", "q", dead_letter_queue="dlq")
    ids = {tenant: [db.enqueue("q", tenant=tenant) for _ in range(250)]
           for tenant in ("ann", "bob")}
    db.run("SELECT errand.fail(receipt, permanent => true) FROM errand.claim('q', 500)")
    assert db.call("redrive", "dlq") == 500
    claimed = [job.id for job in db.claim("q", 500)]
    for own in ids.values():
        assert [id for id in claimed if id in own] == own and set(own) & set(claimed[:4])


def test_a_timeout_or_a_repair_frees_a_tenants_slot(db):
    db.call("configure_queue", "q", tenant_max_running=1, backoff="1h")
    ids = [db.enqueue("q", tenant="ann", timeout=timeout) for timeout in ("50 ms", *[None] * 3)]
    assert db.claim_one("q", lease="1h").id == ids[0]
    for id, repair in zip(ids[1:], ("fail_job", "delete_job", "cancel")):
        assert db.claim_one("q", lease="1h").id == id and db.claim("q") == []
        assert db.call(repair, id)
    assert db.job(ids[0]).last_error == "timed out"


def test_a_suspended_job_keeps_its_key_and_can_be_corrected_and_moved(db):
    id = suspended(db, **KEY)
    assert db.enqueue("q", on_conflict="replace", **KEY) == id
    assert db.call("fail_job", id) is None
    assert db.call("update_job", id, {"n": 2}) and db.call("move_job", id, "other")
    assert db.job(id).blocked_by == "signal" and db.enqueue("other", **KEY) == id
    db.call("signal", id, "go")
    job = db.claim_one("other")
    assert (job.id, job.payload) == (id, {"n": 2})


def test_a_suspension_counts_for_no_timeout_and_a_checkpoint_does_not_outlast_one(db):
    id = suspended(db, timeout="1 min")
    assert db.call("fast_forward", "q", "1 day") == 0
    db.call("signal", id, "go")
    db.call("checkpoint", db.claim_one("q", lease="1h").receipt, "step")
    job = db.job(id)
    assert (job.lease_until - job.started_at, job.errors) == (MINUTE, [])


def test_a_suspended_dead_letter_is_redriven_and_goes_on_waiting(db):
    id = db.enqueue("home")
    db.call("move_job", id, "q")
    db.call("suspend", db.claim_one("q").receipt, "wait", signals=["go"])
    assert db.call("redrive", "q") == 1 and db.job(id).blocked_by == "signal"
    db.call("signal", id, "go")
    assert db.claim_one("home").id == id


def test_wait_for_hears_of_a_death_down_the_graph(db):
    prerequisite = db.enqueue("p", max_attempts=1, timeout="50 ms")
    id = db.enqueue("q", after=[prerequisite])
    waiting = background(db.connect().row, "CALL errand.wait_for(%s, '60s')", id)
    db.claim_one("p")
    assert waiting.result(30) == ("dead", None)
    assert db.job(id).errors[-1]["worker"] is None


def test_published_jobs_take_a_timeout_and_keep_their_keys(db):
    for queue in "a", "b":
        db.call("subscribe", queue, "t")
    published = db.call_rows("publish", "t", timeout="1 min", **KEY)
    assert len(db.call_rows("claim_any", ["a", "b"], 2)) == 2
    assert db.call_rows("publish", "t", **KEY) == published
    assert db.column("SELECT timeout FROM errand.jobs") == [MINUTE] * 2
