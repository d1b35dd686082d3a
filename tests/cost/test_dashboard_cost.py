"""What the dashboard and SQS ask about a queue must not cost more as its surroundings grow."""

import os

import pytest

from cost import GROWTH, SLACK, Bench, Operation, a_large_backlog
from helpers import wait_until
from http_helpers import api, frozen, server  # noqa: F401
from ops_helpers import wait_for_worker
from sqs_helpers import Endpoint
from test_audit_cost import a_long_audit
from test_monitoring_cost import a_long_past

SETTINGS = {"errand.scheduler": "off", "errand.http_workers": 1, "autovacuum": "off"}

# As cost.TOUCHED, for all processes.
TOUCHED = """
    SELECT sum(pg_stat_get_blocks_fetched(oid) + pg_stat_get_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = 'errand'::regnamespace AND relkind IN ('r', 'i')"""
PAYLOADS = "SELECT pg_stat_get_tuples_inserted('errand._payload'::regclass)"


@pytest.fixture(autouse=True)
def no_scheduler(server):  # noqa: F811
    """Even when it is off, the scheduler reads the tables: for the history, as a minute ends."""
    wait_for_worker(server.db, "scheduler", "off")
    with frozen(server, "scheduler"):
        yield


def touched(db, api):  # noqa: F811
    """The HTTP worker reports a little later. Its write of a payload shows when it has."""
    before = db.value(PAYLOADS)
    api.enqueue("mark", payload=os.urandom(20000).hex())
    wait_until(lambda: db.value(PAYLOADS) > before)
    return db.value(TOUCHED)


def test_the_routes_are_flat(server, api):  # noqa: F811
    db = server.db
    first = db.enqueue("history", tenant="ann")
    db.enqueue("history", after=[first])
    db.call("fail", db.claim_one("history").receipt, "boom", permanent=True)
    db.call("set_cron", "nightly", "0 0 1 1 *", "history")
    bench = Bench(db, [Operation("other", "NULL;"), Operation("history", "NULL;")])

    def ask():
        for path in ("history?queue=history", "history", "errors/history/dead", "tenants/history",
                     "crons", f"jobs/{first}", "queues/history/dead",
                     "losses/history?keep_completed=3600&keep_dead=3600"):
            api.get(f"/ui/data/{path}").ok()
        for scope in {"ids": [first]}, {"queue": "history", "states": ["dead"]}:
            api.post("/ui/data/survey", scope).ok()

    costs = []
    for _ in zip(a_large_backlog(bench), a_long_past(bench), a_long_audit(bench)):
        db.run("UPDATE errand._audit SET at = at - interval '1 day'")
        db.run("VACUUM errand._audit")
        db.run("SELECT pg_stat_force_next_flush()")
        before = touched(db, api)
        ask()
        costs.append(touched(db, api) - before)
    assert 0 < costs[1] <= GROWTH * int(costs[0]) + SLACK


def test_lists_of_queues_and_counts_of_old_jobs_are_flat(server, api):  # noqa: F811
    db = server.db
    endpoint = Endpoint(db, server.address[1]).as_new_role(("read", "a*"))
    sqs = endpoint.boto()
    db.call("configure_queue", "a", lease="1h")
    db.call("configure_queue", "b1", dead_letter_queue="a")
    costs = []
    for first, last in (1, 200), (201, 1000):
        db.run("""SELECT errand.configure_queue(name, lease => '1h'), errand.enqueue('a'),
                errand.grant_access(%s, 'read', name)
            FROM generate_series(%s::int, %s) n, concat('b', n) name""", endpoint.role, first, last)
        db.run("SELECT errand.complete(receipt) FROM errand.claim('a', 1000)")
        db.run("VACUUM ANALYZE")
        db.run("SELECT pg_stat_force_next_flush()")
        before = touched(db, api)
        assert len(sqs.list_queues(QueueNamePrefix="b", MaxResults=5)["QueueUrls"]) == 5
        assert len(sqs.list_dead_letter_source_queues(QueueUrl="/0/a")["queueUrls"]) == 1
        assert api.get("/ui/data/losses/a?keep_completed=3600").ok() == {"keep_completed": 0}
        costs.append(touched(db, api) - before)
    assert 0 < costs[1] <= GROWTH * int(costs[0]) + SLACK
