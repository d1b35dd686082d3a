"""The worker's life: idleness, crashes, copies, and what must not block it.

ERRAND_WEBHOOK_JOBS sets how many jobs go through the kills.
"""

import os
import signal
import time
from collections import defaultdict

import pytest

from clock import Clock
from helpers import NO_UPKEEP, Database, background, wait_until
from ops_helpers import catch_up, set_scheduler, wait_for_worker, worker
from webhook_helpers import (
    LOOPBACK, count_jobs, enqueue_many, hang, reply, wait_for_jobs, wait_for_webhook, webhook,
    worker_pid)

JOBS = int(os.environ.get("ERRAND_WEBHOOK_JOBS", 4000))


def test_it_runs_only_while_it_has_work(make_cluster, make_db, make_receiver):
    db = make_db(make_cluster({**LOOPBACK, **NO_UPKEEP}))
    receiver = make_receiver(lambda request: reply(410 if request.path == "/gone" else 200))
    db.call("set_webhook", "q", receiver.url)
    for tenant in None, "t":
        db.call("set_webhook", "gone", receiver.url + "/gone", tenant=tenant)
    db.call("set_webhook", "shared", receiver.url + "/gone")
    db.wait_for_state(db.enqueue("other", delay="1 ms"), "ready")
    assert worker(db, "webhook") is None

    enqueue_many(db, 3, "gone", tenant=lambda n: [None, "t", "u"][n])
    db.enqueue("shared", tenant="t")
    db.wait_for_state(db.enqueue("q"), "completed")
    wait_until(lambda: db.value("SELECT count(*) FROM errand.webhooks WHERE state = 'gone'") == 3)
    wait_until(lambda: db.value("""SELECT backend_xmin IS NULL AND xact_start IS NULL
        FROM pg_stat_activity WHERE backend_type = 'errand webhook'"""))
    time.sleep(1.5)
    xid = db.next_xid()
    wait_until(lambda: worker(db, "webhook") is None)
    assert db.next_xid() == xid

    # Jobs that cannot go call no worker, and the others do.
    enqueue_many(db, 3, "gone", tenant=lambda n: [None, "t", "u"][n])
    db.enqueue("shared", tenant="u")
    db.wait_for_state(db.enqueue("other", delay="50 ms"), "ready")
    assert worker(db, "webhook") is None
    db.wait_for_state(db.enqueue("q"), "completed")


def test_no_job_is_lost_through_kills(make_cluster, make_db, make_receiver):
    cluster = make_cluster({**LOOPBACK, "synchronous_commit": "off", "wal_writer_delay": "10s"},
                           allow_kills=True)
    db = make_db(cluster)
    receiver = make_receiver()
    db.run("SET synchronous_commit = on")
    db.call("configure_queue", "q", max_attempts=0, backoff="0", timeout="1 hour")
    db.call("set_webhook", "q", receiver.url, tenant="t")
    db.call("set_webhook", "q", receiver.url)

    def interrupt(request):
        """Holds up the requests after each fifth, so that a kill finds some under way."""
        return reply() if len(receiver.requests) < limit else hang(request)

    limit = JOBS // 5
    receiver.answer = interrupt
    ids = enqueue_many(db, JOBS, group_key=lambda n: str(n % 50) if n % 2 else None,
                       tenant=lambda n: "t" if n % 4 == 0 else None)
    kills = [lambda pid: cluster.kill_process(pid), lambda pid: os.kill(pid, signal.SIGTERM),
             lambda pid: (cluster.kill(), cluster.start()), lambda pid: cluster.restart()]
    for kill in kills:
        receiver.wait_for(limit, timeout=120)
        pid = worker_pid(db)
        limit += JOBS // 5
        kill(pid)
        cluster.wait_ready()
        db.reconnect()
    limit = 2 * JOBS
    wait_for_jobs(db, JOBS, timeout=120)

    sent, groups = defaultdict(list), defaultdict(list)
    for request in receiver.requests:
        sent[request.id].append(request.headers)
        if request.json["n"] % 2:
            groups[request.json["n"] % 50].append(request.id)
    assert sorted(sent) == ids and len(receiver.requests) > JOBS
    assert all(len({each["webhook-id"] for each in all}) == 1 for all in sent.values())
    assert all(order == sorted(order) for order in groups.values())

    # No crash took back a claim whose request had gone.
    assert all(int(sent[id][-1]["errand-attempt"]) == attempt
               for id, attempt in db.rows("SELECT id, attempt FROM errand.jobs"))


@pytest.mark.parametrize("timeout, downtime", [("1 hour", 0), ("34 s", 7200)])
def test_a_crash_uses_no_attempt(make_cluster, make_db, make_receiver, stage, timeout, downtime):
    """It finds jobs in hand, which have not been sent. They may time out before the restart."""
    cluster = make_cluster(LOOPBACK, allow_kills=True)
    db = make_db(cluster)
    receiver = make_receiver(lambda request: reply() if request.json["n"] < 100 else hang(request))
    db.call("configure_queue", "q", max_attempts=1, timeout=timeout)
    db.call("set_webhook", "q", receiver.url, concurrency=2)
    ids = enqueue_many(db, 200)
    wait_until(lambda: sum(request.json["n"] >= 100 for request in list(receiver.requests)) == 2)
    cluster.kill()
    receiver.answer = reply()
    clock = Clock(stage)
    clock.step(downtime)
    with clock.installed():
        cluster.start()
    db.reconnect()
    wait_until(lambda: count_jobs(db, "completed") + count_jobs(db, "dead") == 200)
    assert sorted({request.id for request in receiver.requests}) == ids
    assert db.rows("SELECT DISTINCT state, attempt FROM errand.jobs") == [("completed", 1)]


def test_a_job_that_outlives_worker_after_worker_dies(db):
    """These claims stand in for those of workers that have crashed."""
    db.call("configure_queue", "q", max_attempts=1, backoff="0")
    id = db.enqueue("q")
    for _ in range(6):
        db.claim_one("q", lease="1 ms", worker="errand webhook")
    assert len(db.wait_for_state(id, "dead").errors) == 6


def test_no_request_goes_before_its_claim_is_durable(make_cluster, make_db, make_receiver):
    cluster = make_cluster({**LOOPBACK, "synchronous_commit": "off",
                            "synchronous_standby_names": "absent"})
    db = make_db(cluster)
    receiver = make_receiver()
    db.call("set_webhook", "q", receiver.url)
    id = db.enqueue("q")
    wait_until(lambda: db.value("""SELECT wait_event = 'SyncRep' FROM pg_stat_activity
        WHERE backend_type = 'errand webhook'"""))
    db.run("SELECT pg_terminate_backend(%s, 30000)", worker_pid(db))
    assert receiver.connections == 0
    cluster.reload({"synchronous_standby_names": None})
    db.wait_for_state(id, "completed")


def test_a_cancel_drops_the_request(db, receiver):
    db.call("set_webhook", "q", receiver.url, tenant="t", concurrency=1)
    receiver.answer = hang
    first, second = enqueue_many(db, 2, tenant=lambda n: "t", timeout=lambda n: "1 hour")
    (request,) = receiver.wait_for(1)
    receiver.answer = reply()
    db.call("cancel", first)
    wait_until(lambda: request.dropped)
    db.wait_for_state(second, "completed")
    assert db.state(first) == "cancelled"


def test_the_scheduler_setting_stops_it_and_drop_database_ends_it(db, receiver):
    receiver.answer = hang
    id = db.enqueue("q", timeout="1 hour")
    (request,) = receiver.wait_for(1)
    set_scheduler(db, "off")
    wait_until(lambda: request.dropped and worker_pid(db) is None)
    db.enqueue("q", timeout="1 hour")
    assert (db.state(id), db.job(id).attempt) == ("ready", 0)
    wait_until(lambda: "errand.scheduler is off" in db.queue("q").stall_reason)
    assert len(receiver.requests) == 1

    set_scheduler(db, "on")
    requests = receiver.wait_for(3)
    db.disconnect()
    with db.cluster.connect() as admin:
        admin.execute(f"DROP DATABASE {db.name}")
    wait_until(lambda: all(request.dropped for request in requests))


def test_a_standby_sends_only_once_it_is_promoted(make_cluster, make_db, make_receiver):
    db = make_db(make_cluster(LOOPBACK))
    receiver = make_receiver(hang)
    db.call("set_webhook", "q", receiver.url)
    standby = Database(make_cluster(standby_of=db.cluster), db.name)
    id = db.enqueue("q", timeout="1 hour")
    (first,) = receiver.wait_for(1)
    catch_up(standby, db)
    assert (webhook(standby).state, webhook(standby).running) == ("active", 1)

    # A fast shutdown waits for no request, and gives the job its attempt back.
    db.cluster.stop()
    wait_until(lambda: first.dropped)
    assert standby.wait_for_state(id, "ready").attempt == 0
    assert worker_pid(standby) is None and len(receiver.requests) == 1

    receiver.answer = reply()
    standby.cluster.promote()
    standby.wait_for_state(id, "completed")
    assert receiver.requests[1].headers["webhook-id"] == first.headers["webhook-id"]
    standby.disconnect()


def test_a_copy_calls_nobody(cluster, db, make_db, receiver, tmp_path):
    db.call("set_webhook", "q", receiver.url, tenant="t")
    db.call("pause_queue", "q")
    enqueue_many(db, 3, tenant=lambda n: [None, "t", "u"][n])
    db.disconnect()
    cluster.run("pg_dump", "--no-sync", "-Fc", "--file", tmp_path / "dump", db.name)
    clone = make_db(cluster, f"TEMPLATE {db.name}", extension=False)
    restored = make_db(cluster, extension=False)
    cluster.run("pg_restore", "--dbname", restored.name, tmp_path / "dump")

    for copy in clone, restored:
        wait_for_worker(copy, "scheduler")
        copy.call("resume_queue", "q")
        assert copy.column("SELECT state FROM errand.webhooks") == ["copied"] * 2
        copy.call("set_webhook", "new", receiver.url + "/new")
        copy.wait_for_state(copy.enqueue("new"), "completed")
        assert count_jobs(copy, "ready") == 3
        assert "errand.resume_webhooks()" in copy.queue("q").stall_reason
    assert {request.path for request in receiver.requests} == {"/new"}

    assert clone.call("resume_webhooks", "q") == 2
    assert restored.call("set_webhook", "q", receiver.url) == receiver.secret
    restored.call("set_webhook", "q", receiver.url, tenant="t")
    db.call("resume_queue", "q")
    for each in db, clone, restored:
        wait_for_jobs(each, 3)
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 2 + 9


def test_a_locked_table_loses_no_reply(db, receiver):
    receiver.answer = receiver.later()
    enqueue_many(db, 40)
    receiver.wait_for(16)
    locker = db.connect()
    locker.run("BEGIN; LOCK errand._finished")
    receiver.go()
    for waits in True, False, True:
        wait_until(lambda: bool(db.value("SELECT pg_blocking_pids(%s)", worker_pid(db))) == waits)
    locker.run("COMMIT")
    wait_for_jobs(db, 40)
    assert len(receiver.requests) == 40


def test_a_job_that_a_trigger_refuses_stops_only_itself(db, receiver):
    db.call("set_webhook", "refused", receiver.url)
    db.run("""
        ALTER TABLE errand._finished ADD CONSTRAINT mine CHECK (payload <> '{"n": 3}');
        ALTER TABLE errand._active ADD CONSTRAINT mine CHECK (queue <> 'refused' OR state = 'r')""")
    position = db.cluster.log_position()
    with db.transaction():
        id = db.enqueue("refused")
        enqueue_many(db, 10)
    wait_for_jobs(db, 9)
    assert len(receiver.requests) == 10 and "errand webhook worker" in db.cluster.log(position)
    db.run("ALTER TABLE errand._active DROP CONSTRAINT mine")
    db.wait_for_state(id, "completed")


def test_dropping_the_extension_ends_it(db, receiver):
    receiver.answer = hang
    db.enqueue("q", timeout="1 hour")
    (request,) = receiver.wait_for(1)
    background(db.connect().run, "DROP EXTENSION errand CASCADE").result(30)
    wait_until(lambda: request.dropped and worker_pid(db) is None)


def test_a_quick_receiver_that_slows_gives_back_the_jobs_in_hand(db, receiver):
    db.call("set_webhook", "q", receiver.url, concurrency=2)
    slow = receiver.later()
    receiver.answer = lambda request: slow(request) if request.json["n"] >= 500 else reply()
    enqueue_many(db, 1000)
    wait_for_jobs(db, 500)
    wait_for_webhook(db, running=2)
    receiver.go()
    wait_for_jobs(db, 1000)
    assert receiver.most_open == 2 and len(receiver.requests) == 1000
    assert db.value("SELECT max(attempt) FROM errand.jobs") == 1


def test_the_next_worker_leaves_a_job_that_its_receiver_has_leased(db, receiver):
    receiver.answer = reply(202, errand_lease=3600)
    leased = db.enqueue("q", timeout="1 hour")
    wait_for_webhook(db, last_status=202)
    receiver.answer = reply()
    db.run("SELECT pg_terminate_backend(%s, 30000)", worker_pid(db))
    db.wait_for_state(db.enqueue("q"), "completed")
    assert (db.state(leased), len(receiver.requests)) == ("running", 2)
    db.call("complete", receiver.requests[0].headers["errand-receipt"])


def test_no_rate_is_spent_on_jobs_in_hand(db, receiver):
    db.call("set_webhook", "q", receiver.url, concurrency=1)
    db.call("configure_queue", "q", rate_limit=220, rate_period="1 hour")
    enqueue_many(db, 200)
    wait_for_jobs(db, 200)
    receiver.answer = receiver.later()
    enqueue_many(db, 20)
    receiver.wait_for(201)
    wait_for_jobs(db, 19, "ready")
    receiver.go()
    wait_for_jobs(db, 220, timeout=10)
