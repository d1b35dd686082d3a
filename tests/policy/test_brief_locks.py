"""Nobody waits for a table while it holds one of errand's brief locks."""

import pytest

from helpers import background

LARGE = {"text": "x" * 5000}
BRIEF_LOCKS = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = %s"
LIMITS = pytest.mark.parametrize("settings, options", [
    ({"max_running": 9}, {}), ({"rate_limit": 9}, {}), ({}, {"tenant": "t"}),
], ids=["max_running", "rate_limit", "tenants"])


def wait_behind(db, table, function, *args, **named):
    """Has a call wait for a table. Returns the table's holder, and the call."""
    holder, caller = db.connect(), db.connect()
    holder.run(f"BEGIN; LOCK errand.{table}")
    call = background(caller.call_rows, function, *args, **named)
    db.wait_until_blocked(caller.pid)
    assert db.rows(BRIEF_LOCKS, caller.pid) == []
    return holder, call


@LIMITS
def test_a_claim_that_waits_for_a_payload_holds_up_no_other(db, settings, options):
    db.call("configure_queue", "q", **settings)
    ids = [db.enqueue("q", payload, **options) for payload in ({}, LARGE, {}, LARGE)]
    holder, call = wait_behind(db, "_payload", "claim", "q", 3)
    assert db.claim_one("q").id == ids[2]
    holder.run("COMMIT")
    assert [(job.id, job.payload) for job in call.result(30)] == [
        (ids[0], {}), (ids[1], LARGE), (ids[3], LARGE)]


@pytest.mark.parametrize("table, options", [
    ("_key", {"unique_key": "k"}), ("_key", {"unique_key": "k", "tenant": "t"}),
    ("_slot", {"group_key": "g"}), ("_waiting", {"group_key": "g"}), ("_tenant", {"tenant": "t"}),
])
def test_a_claim_gives_up_the_queues_lock_to_wait_for_a_table(db, table, options):
    db.call("configure_queue", "q", max_running=2, group_batch=True)
    ids = [db.enqueue("q"), db.enqueue("q", **options), db.enqueue("q", priority=1)]
    holder, call = wait_behind(db, table, "claim", "q", 3)
    holder.run("COMMIT")
    assert sorted(job.id for job in call.result(30)) == ids[:2]


@pytest.mark.parametrize("table, function, args, named", [
    ("_slot", "enqueue", ["q"], {"group_key": "g"}),
    ("_key", "enqueue", ["q"], {"unique_key": "k"}),
    ("_queue", "configure_queue", ["q"], {"max_attempts": 3}),
    ("_grant", "grant_access", ["pg_monitor", "read"], {}),
    ("_subscription", "subscribe", ["q", "topic"], {}),
])
def test_other_calls_wait_for_a_table_before_they_lock(db, table, function, args, named):
    holder, call = wait_behind(db, table, function, *args, **named)
    holder.run("COMMIT")
    assert len(call.result(30)) == 1
