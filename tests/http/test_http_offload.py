"""Long requests run in workers of their own, while other clients are served."""
# flake8: noqa: F401,F811

import contextlib
import json

import pytest

from helpers import wait_until
from http_helpers import Server, answered, api, listening, queue, read_reply, server

WORKERS = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'errand http offload'"
BLOCKED_WORKERS = WORKERS + " AND wait_event_type = 'Lock'"


def large(body):
    """Padded to a size that goes to a worker without being tried first."""
    return json.dumps(body).encode().ljust(2_200_000)


def fill(server, queue, count):
    server.db.run("SELECT count(errand.enqueue(%s)) FROM generate_series(1, %s)", queue, count)


def wait_for_blocked(server, count=1):
    wait_until(lambda: len(server.db.column(BLOCKED_WORKERS)) == count)
    return server.db.column(BLOCKED_WORKERS)


@contextlib.contextmanager
def held(server, queue, key="held"):
    """Makes enqueues with this key wait until the block ends."""
    holder = server.db.connect()
    holder.run("BEGIN")
    holder.enqueue(queue, unique_key=key)
    try:
        yield
    finally:
        holder.close()


def start_blocked(client, queue, key="held"):
    return client.start("POST", f"/v1/queues/{queue}/jobs", large({"unique_key": key}))


def test_others_are_served_during_a_purge(server, api, queue):
    fill(server, queue, 100000)
    served, pids = 0, set()
    with api.start("POST", f"/v1/queues/{queue}/purge") as purge:
        while not answered(purge):
            served += api.health() == 200
            pids.update(server.db.column(WORKERS))
        assert read_reply(purge).ok() == {"purged": 100000}
    assert len(pids) == 1 and served >= 3


def test_a_batch_that_is_run_again_takes_effect_once(server, api, queue):
    jobs = [{"payload": n, "unique_key": "k", "on_conflict": "replace"} for n in range(8000)]
    client = server.login(server.role("produce"))
    (id,) = set(client.post(f"/v1/queues/{queue}/jobs", {"jobs": jobs}).ok(201)["ids"])
    assert [(job["id"], job["payload"]) for job in api.claim(queue, max_jobs=9)] == [(id, 7999)]


def test_replies_and_errors_come_back_whole(server, api, queue):
    id = api.enqueue(queue, payload="x" * 900000)
    (job,) = api.post(f"/v1/queues/{queue}/claim", large({})).ok()["jobs"]
    assert (job["id"], job["payload"]) == (id, "x" * 900000)
    path = f"/v1/queues/{queue}/jobs"
    api.post(path, large({"oops": 1})).refused(400, "22023", "oops")
    server.login(server.role("consume")).post(path, large({})).refused(403, "42501")
    assert api.request("PUT", path, large({})).headers["Allow"] == "POST, GET"


@pytest.mark.parametrize("limit", ["rate_limit", "tenant_rate_limit"])
def test_a_long_claim_wastes_none_of_a_rate_limit(server, api, queue, limit):
    server.db.call("configure_queue", queue, rate_period="1 hour", **{limit: 200})
    query = "SELECT count(errand.enqueue(%s, p, tenant => 't')) FROM generate_series(1, 200), " \
        "(SELECT to_jsonb(repeat('x', 400000))) payload(p)"
    server.db.run(query, queue)
    claimed = 0
    while jobs := api.claim(queue, max_jobs=200):
        claimed += len(jobs)
    assert claimed == 200


def test_an_offloaded_poll_still_waits(server, api, queue):
    with api.start("POST", f"/v1/queues/{queue}/claim", large({"wait": 120})) as poll:
        server.wait_for_polls(queue)
        assert server.db.enqueue(queue) == read_reply(poll).ok()["jobs"][0]["id"]


def test_one_token_cannot_take_every_worker(server, api, queue):
    api.enqueue(queue)
    with held(server, queue):
        socks = [start_blocked(api, queue) for _ in range(3)]
        pids = wait_for_blocked(server)
        server.login().post(f"/v1/queues/{queue}/jobs", large({})).ok(201)
        api.enqueue(queue)
        assert server.db.column(BLOCKED_WORKERS) == pids and not any(map(answered, socks))
    assert sorted(read_reply(sock).status for sock in socks) == [200, 200, 201]


def test_a_token_with_long_requests_still_gets_short_ones_served(server, api, queue):
    """They are deferred behind other tokens' requests, but not behind its own long ones."""
    api.enqueue(queue)
    with held(server, queue):
        socks = [start_blocked(api, queue) for _ in range(2)]
        wait_for_blocked(server)
        with api.poll(queue + "x") as poll:
            server.wait_for_polls(queue + "x")
            assert api.enqueue(queue + "x") == read_reply(poll).ok()["jobs"][0]["id"]
    assert sorted(read_reply(sock).status for sock in socks) == [200, 201]


def test_a_worker_that_is_stopped_has_no_effect(server, api, queue):
    api.enqueue(queue)
    with held(server, queue), start_blocked(api, queue) as sock:
        server.db.run("SELECT pg_terminate_backend(%s)", *wait_for_blocked(server))
        read_reply(sock).refused(503, "57P01", "no effect")
    assert server.db.queue(queue).ready == 1


def test_a_client_that_leaves_takes_no_job(server, api, queue):
    id = api.enqueue(queue)
    api.enqueue(queue + "x")
    with held(server, queue + "x"):
        start_blocked(api, queue + "x").close()
        wait_for_blocked(server)
        api.start("POST", f"/v1/queues/{queue}/claim", large({})).close()
        last = api.start("POST", f"/v1/queues/{queue}x/jobs", large({}))
    read_reply(last).ok(201)
    wait_until(lambda: server.db.queue(queue + "x").ready == 3 and not server.db.column(WORKERS))
    assert server.db.job(id).state == "ready"


def test_a_worker_gives_up_on_a_lock(server, api, queue):
    api.enqueue(queue)
    server.cluster.reload({"errand.http_lock_timeout": "100ms"})
    with held(server, queue), start_blocked(api, queue) as sock:
        read_reply(sock).refused(503, "55P03")
    server.cluster.reload({"errand.http_lock_timeout": None})


def test_workers_end_with_the_http_worker(server, api, queue):
    api.enqueue(queue)
    with held(server, queue):
        socks = [start_blocked(api, queue) for _ in range(2)]
        wait_for_blocked(server)
        server.login().post(f"/v1/queues/{queue}x/jobs", large({})).ok(201)
        server.db.run("SELECT pg_terminate_backend(%s)", server.workers()[0].pid)
        for sock in socks:
            read_reply(sock).refused(503, "57P01", "no effect")
        wait_until(lambda: not server.db.column(WORKERS))
    server.wait_healthy()
    assert server.db.queue(queue).ready == 1


def test_no_2xx_before_the_commit_is_confirmed(make_cluster):
    server = Server(make_cluster(listening())).install()
    api = server.login()
    api.enqueue("q")
    server.cluster.restart({"synchronous_standby_names": "absent"})
    server.db.reconnect()
    server.wait_healthy()
    with api.start("POST", "/v1/queues/q/jobs", large({})) as sock:
        (pid,) = wait_until(lambda: server.db.column(WORKERS + " AND wait_event = 'SyncRep'"))
        assert api.health() == 200 and not answered(sock)
        server.db.run("SELECT pg_terminate_backend(%s)", pid)
        read_reply(sock).refused(503, "08007")


def test_a_long_request_is_served_even_with_no_worker_slot(make_cluster):
    # The launcher, the scheduler and the HTTP worker take all three.
    settings = {"max_worker_processes": 3, "max_logical_replication_workers": 0}
    server = Server(make_cluster(listening(settings))).install()
    running = "SELECT count(*) FROM errand.workers WHERE state = 'running'"
    wait_until(lambda: server.db.value(running) == 3)
    server.login().post("/v1/queues/q/jobs", large({})).ok(201)
    assert "could not start a worker for a long HTTP request" in server.cluster.log()


def test_a_worker_does_not_stop_drop_database(make_cluster):
    cluster = make_cluster(listening({"errand.http_database": "app"}))
    with cluster.connect() as admin:
        admin.execute("CREATE DATABASE app")
        server = Server(cluster).install()
        api = server.login()
        fill(server, "q", 100000)
        server.db.disconnect()
        with api.start("POST", "/v1/queues/q/purge") as purge:
            wait_until(lambda: answered(purge) or admin.execute(WORKERS).fetchall())
            admin.execute("DROP DATABASE app")
            assert read_reply(purge).status in (200, 503)
        assert admin.execute(WORKERS).fetchall() == []
