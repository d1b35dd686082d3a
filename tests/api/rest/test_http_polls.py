"""Long polls, and what requests that share a commit owe each other."""
# flake8: noqa: F401,F811

import os
import re
import resource
from pathlib import Path

import pytest

from helpers import SANITIZED, wait_until
from http_helpers import answered, api, direct_only, frozen, queue, read_reply, server

# Opening ten thousand connections before using any can take a while.
SETTINGS = {"errand.http_auth_timeout": "30s"}


def job_of(sock):
    (job,) = read_reply(sock).ok()["jobs"]
    return job


def test_a_poll_times_out_empty(server, api, queue):
    assert api.claim(queue, wait=0.05) == []
    assert server.db.queue(queue) is None
    api.post(f"/v1/queues/{queue}/claim", {"wait": 300.1}).refused(400, "22023", "300")


def test_whatever_makes_a_job_claimable_ends_a_poll(server, api, queue):
    db, other = server.db, server.db.connect()

    def served_after(action):
        with api.poll(queue) as sock:
            server.wait_for_polls(queue)
            action()
            return job_of(sock)

    served_after(lambda: db.enqueue(queue))
    served_after(lambda: api.enqueue(queue))
    job = served_after(lambda: api.enqueue(queue, delay=0.05))
    job = served_after(lambda: db.call("release", job["receipt"]))
    job = served_after(lambda: db.call("extend", job["receipt"], "10 ms"))

    db.call("release", job["receipt"])
    other.run("BEGIN")
    other.claim_one(queue)
    job = served_after(lambda: other.run("ROLLBACK"))

    db.call("configure_queue", queue, max_running=3)
    db.enqueue(queue)
    job = served_after(lambda: db.call("complete", job["receipt"]))

    db.call("pause_queue", queue)
    db.call("release", job["receipt"])
    served_after(lambda: db.call("resume_queue", queue))


def test_polls_keep_to_a_rate_limit_and_are_all_served(server, api, queue):
    server.db.call("configure_queue", queue, rate_limit=1, rate_period="50 ms")
    polls = [api.poll(queue) for _ in range(4)]
    server.wait_for_polls(queue, 4)
    ids = server.db.column("SELECT errand.enqueue(%s) FROM generate_series(1, 4)", queue)
    assert sorted(job_of(sock)["id"] for sock in polls) == ids


def test_polls_are_served_in_order_of_arrival(server, api, queue):
    polls = []
    for count in range(1, 4):
        polls.append(api.poll(queue))
        server.wait_for_polls(queue, count)
    for sock in polls:
        assert server.db.enqueue(queue) == job_of(sock)["id"]


def test_a_poll_served_from_another_queue_passes_its_turn_on(server, api, queue):
    both = api.start("POST", "/v1/claim", {"queues": [queue + "a", queue], "wait": 120})
    server.wait_for_polls(queue)
    one = api.poll(queue)
    server.wait_for_polls(queue, 2)
    ids = server.db.row("SELECT errand.enqueue(%s) a, errand.enqueue(%s) b", queue + "a", queue)
    assert (job_of(both)["id"], job_of(one)["id"]) == ids
    server.wait_for_polls(queue + "a", 0)


def test_a_parked_poll_holds_nothing(server, api, queue):
    backends = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
    before = server.db.value(backends)
    with api.poll(queue):
        server.wait_for_polls(queue)
        assert server.db.value(backends) <= before
        wait_until(lambda: server.db.value(
            "SELECT backend_xmin IS NULL AND xact_start IS NULL AND NOT EXISTS "
            "(SELECT FROM pg_locks l WHERE l.pid = a.pid) FROM pg_stat_activity a WHERE pid = %s",
            server.workers()[0].pid))
    server.wait_for_polls(queue, 0)


def test_a_client_that_has_left_takes_no_job(server, api, queue):
    leaving = api.poll(queue)
    server.wait_for_polls(queue)
    staying = api.poll(queue)
    server.wait_for_polls(queue, 2)
    with frozen(server):
        leaving.close()
        api.poll(queue).close()
        ids = [server.db.enqueue(queue) for _ in range(2)]
    assert job_of(staying)["id"] == ids[0]
    assert [(job["id"], job["attempt"]) for job in api.claim(queue)] == [(ids[1], 1)]


@pytest.mark.parametrize("status", [401, 403])
def test_a_parked_poll_loses_its_rights(server, api, queue, status):
    role = server.role("consume")
    doomed = server.login(role, name=queue).poll(queue)
    server.wait_for_polls(queue)
    heir = api.poll(queue)
    server.wait_for_polls(queue, 2)
    if status == 401:
        server.db.call("drop_token", queue)
    else:
        server.db.call("revoke_access", role, "consume")
    id = server.db.enqueue(queue)
    read_reply(doomed).refused(status, "42501")
    assert job_of(heir)["id"] == id


def test_dropping_a_token_ends_its_polls_and_no_others(server, api, queue):
    client = server.login(name=queue)
    watcher = client.start("GET", f"/v1/jobs/{api.enqueue(queue + 'x')}?wait=300")
    polls = []
    for owner in api, client, api:
        polls.append(owner.poll(queue, wait=300))
        server.wait_for_polls(queue, len(polls))
    server.db.call("drop_token", queue)
    for sock in polls.pop(1), watcher:
        read_reply(sock).refused(401, "42501")
    for sock in polls:
        assert server.db.enqueue(queue) == job_of(sock)["id"]


@direct_only
def test_requests_share_a_commit_but_not_a_failure(server, api, queue):
    sockets = [api.connect() for _ in range(30)]
    for sock in sockets:
        sock.sendall(api.encode("GET", "/healthz"))
        read_reply(sock).ok()
    api.enqueue(queue, unique_key="held")
    bad = {"jobs": [{"payload": "lost"}, {"unique_key": "held", "on_conflict": "error"}]}
    position = server.db.value("SELECT pg_current_wal_insert_lsn()::text")
    with frozen(server):
        for n, sock in enumerate(sockets):
            sock.sendall(api.encode("POST", f"/v1/queues/{queue}/jobs", bad if n % 3 else {}))

    assert [read_reply(sock).status for sock in sockets] == [201, 409, 409] * 10
    assert server.db.queue(queue).ready == 11
    end = server.db.value("SELECT pg_current_wal_flush_lsn()::text")
    commits = server.cluster.run(
        "pg_waldump", "--path", server.cluster.datadir, "--rmgr", "Transaction",
        "--start", position, "--end", end)
    assert 1 <= commits.count("desc: COMMIT") < 10


@pytest.mark.parametrize("lock, path, body, status", [
    ("SELECT errand.enqueue('{queue}', unique_key => 'k')",
     "/v1/queues/{queue}/jobs", {"unique_key": "k"}, 201),
    ("SELECT errand.extend('{receipt}')", "/v1/receipts/{receipt}/complete", {}, 200),
    ("LOCK errand._waiting", "/v1/queues/{queue}/jobs", {"delay": 60}, 201),
])
def test_a_lock_delays_only_the_request_that_needs_it(server, api, queue, lock, path, body, status):
    api.enqueue(queue)
    names = {"queue": queue, "receipt": api.claim(queue)[0]["receipt"]}
    holder = server.db.connect()
    holder.run("BEGIN")
    holder.run(lock.format(**names))
    with api.start("POST", path.format(**names), body) as held:
        for _ in range(20):
            assert api.enqueue(queue) == api.claim(queue)[0]["id"]
        assert not answered(held)
        holder.run("ROLLBACK")
        read_reply(held).ok(status)


def test_autovacuum_sees_the_writes(server, api, queue):
    query = "SELECT n_tup_ins FROM pg_stat_all_tables WHERE relid = 'errand._payload'::regclass"
    assert server.db.value(query) == 0
    for _ in range(3):
        api.enqueue(queue, payload=os.urandom(20000).hex())
    wait_until(lambda: server.db.value(query) == 3)


@direct_only
def test_ten_thousand_polls(server, api, queue):
    count = 10000
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < count + 1000:
        pytest.skip(f"the system allows only {most} open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def megabytes():
        status = Path(f"/proc/{server.workers()[0].pid}/status").read_text()
        return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) / 1024

    polls = [api.connect() for _ in range(count)]
    poll = api.encode("POST", f"/v1/queues/{queue}/claim", {"wait": 300, "lease": 600})
    # Twice, as a connection that is used again has touched all of its buffer.
    for _ in range(2):
        for sock in polls:
            sock.sendall(poll)
        server.wait_for_polls(queue, count)
        assert megabytes() < 200 or SANITIZED
        ids = server.db.column("SELECT errand.enqueue(%s) FROM generate_series(1, %s)", queue, count)
        assert sorted(job_of(sock)["id"] for sock in polls) == ids
    for sock in polls:
        sock.close()
