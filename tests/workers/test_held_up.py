"""A worker that a lock keeps from its work says so, and the reports still answer."""
# flake8: noqa: F401,F811

import pytest

from helpers import wait_until
from http_helpers import api, server

RUNNING = "SELECT value FROM errand.metrics WHERE name = 'errand_scheduler_running'"


def worker(db, kind):
    return db.row("SELECT * FROM errand.workers WHERE kind = %s AND database = %s", kind, db.name)


def held_up(db, kind):
    wait_until(lambda: getattr(worker(db, kind), "state", None) == "held up")
    return worker(db, kind).held_up_by


@pytest.mark.parametrize("statement, lock, reason", [
    ("LOCK errand._waiting", "AccessExclusiveLock on errand._waiting", "locked out by"),
    ("LOCK errand._active", "AccessExclusiveLock on errand._active", "locked out by"),
    ("REINDEX INDEX errand._due", "ShareLock on errand._waiting", None),
    ("LOCK errand._waiting IN SHARE MODE", "ShareLock on errand._waiting", "scheduler held up by"),
])
def test_the_scheduler_names_the_lock(cluster, db, statement, lock, reason):
    cluster.reload({"errand.scheduler": "off"})
    wait_until(lambda: getattr(worker(db, "scheduler"), "state", None) == "off")
    db.call("configure_queue", "q", lease="1 min")
    id = db.enqueue("q", delay="100ms")
    holder = db.connect()
    with holder.transaction():
        holder.run(statement)
        cluster.reload({"errand.scheduler": "on"})
        assert held_up(db, "scheduler") == f"{lock}, held by pid {holder.pid}"
        assert db.value(RUNNING) == 0
        if reason:
            assert db.value("SELECT errand._stall_reason('q')") == (
                f"{reason} {lock}, held by pid {holder.pid}")
    assert worker(db, "scheduler")[3:] == ("running", None, None)
    assert db.value(RUNNING) == 1
    db.wait_for_state(id, "ready")


def test_a_handler_names_the_lock(db):
    db.run("CREATE TABLE orders ()")
    db.call("set_handler", "q", "SELECT FROM public.orders")
    holder = db.connect()
    with holder.transaction():
        holder.run("LOCK orders")
        db.enqueue("q")
        assert held_up(db, "handler") == (
            f"AccessExclusiveLock on public.orders, held by pid {holder.pid}")
        assert db.value(RUNNING) == 1


@pytest.mark.parametrize("table", ["_waiting", "_active"])
def test_http_answers_while_a_table_is_locked(server, api, table):
    db, holder = server.db, server.db.connect()
    db.enqueue("q")
    db.enqueue("q", delay="1h")
    with holder.transaction():
        holder.run(f"LOCK errand.{table}")
        db.run("SELECT pg_terminate_backend(%s)", worker(db, "scheduler").pid)
        lock = held_up(db, "scheduler")
        assert [(row["state"], row["held_up_by"]) for row in api.get("/v1/workers").ok()["workers"]
                if row["kind"] == "scheduler" and row["database"] == db.name] == [("held up", lock)]
        assert api.get("/ui/data/overview").ok()["scheduler_running"] is False
        samples = api.get("/metrics").body.decode()
        assert "\nerrand_scheduler_running 0\n" in samples
        assert "\nerrand_depths_known 0\n" in samples
        assert ("errand_oldest_ready_age_seconds{" in samples) == (table == "_waiting")
