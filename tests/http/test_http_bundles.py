"""Requests that arrive together: each gets the answer that it would get alone."""

import contextlib
import socket
import struct

import pytest

from helpers import background, wait_until
from http_helpers import api, frozen, queue, read_reply, server


def send_together(server, calls):
    """Have the worker find these (client, path, body) at once, and return their sockets."""
    with frozen(server):
        return [client.start("POST", path, body) for client, path, body in calls]


def together(server, calls):
    with contextlib.ExitStack() as stack:
        return [read_reply(stack.enter_context(sock)) for sock in send_together(server, calls)]


def enqueues(client, queue, bodies):
    return [(client, f"/v1/queues/{queue}/jobs", body) for body in bodies]


def claims(client, queue, bodies):
    return [(client, f"/v1/queues/{queue}/claim", body) for body in bodies]


def subtransactions(server, queue):
    """How many wrote the queue's ready and running jobs."""
    return server.db.value(
        "SELECT count(DISTINCT xmin::text) FROM errand._active WHERE queue = %s", queue)


def running_jobs(server, api, queue, count):
    server.db.run("SELECT errand.enqueue(%s) FROM generate_series(1, %s)", queue, count)
    return api.claim(queue, max_jobs=count, lease=600)


def test_enqueues_to_a_queue_share_a_subtransaction(server, api, queue):
    bodies = [{"payload": n, "priority": n % 3} for n in range(20)]
    pairs = zip(enqueues(api, queue, bodies), enqueues(api, f"{queue}b", bodies), strict=True)
    replies = together(server, [call for pair in pairs for call in pair])
    jobs = [server.db.job(reply.ok(201)["id"]) for reply in replies]
    assert [(job.queue, job.payload, job.priority) for job in jobs] == [
        (name, n, n % 3) for n in range(20) for name in (queue, f"{queue}b")]
    assert subtransactions(server, queue) == subtransactions(server, f"{queue}b") == 1


@pytest.mark.parametrize("bad, status, code", [
    (b"{", 400, "22P02"),
    ({"colour": 1}, 400, "22023"),
    ({"max_attempts": -1}, 400, "22023"),
    ({"after": [2**50]}, 400, "22023"),
    ({"unique_key": "held", "on_conflict": "error"}, 409, "23505"),
])
def test_a_bad_enqueue_fails_alone(server, api, queue, bad, status, code):
    api.enqueue(queue, unique_key="held", payload=-1)
    bodies = [{"payload": 0}, {"payload": 1}, bad, {"payload": 2}]
    replies = together(server, enqueues(api, queue, bodies))
    replies.pop(2).refused(status, code)
    assert [server.db.job(reply.ok(201)["id"]).payload for reply in replies] == [0, 1, 2]
    assert server.db.queue(queue).ready == 4


def test_an_enqueue_that_meets_a_lock_holds_up_no_other(server, api, queue):
    holder = server.db.connect()
    with holder.transaction():
        id = holder.enqueue(queue, unique_key="k")
        first, held, last = send_together(
            server, enqueues(api, queue, [{}, {"unique_key": "k"}, {}]))
        read_reply(first).ok(201)
        read_reply(last).ok(201)
    assert read_reply(held).ok(200) == {"id": id}
    assert server.db.queue(queue).ready == 3


@pytest.mark.parametrize("on_conflict", ["keep", "skip", "replace", "update"])
def test_one_of_the_enqueues_with_a_key_makes_the_job(server, api, queue, on_conflict):
    body = {"unique_key": "k", "on_conflict": on_conflict}
    made, *others = sorted(
        together(server, enqueues(api, queue, [body] * 5)), key=lambda reply: -reply.status)
    id = made.ok(201)["id"]
    assert [reply.ok(200) for reply in others] == [api.post(
        f"/v1/queues/{queue}/jobs", body).ok(200)] * 4
    assert server.db.column("SELECT id FROM errand.jobs WHERE queue = %s", queue) == [id]


def test_a_job_that_dies_at_once_keeps_no_other_from_its_key(server, api, queue):
    (failed,) = running_jobs(server, api, f"{queue}b", 1)
    server.db.call("fail", failed["receipt"], permanent=True)
    doomed = {"unique_key": "k", "after": [failed["id"]]}
    _, sound, _ = together(server, enqueues(api, queue, [doomed, {"unique_key": "k"}, doomed]))
    assert server.db.state(sound.ok(201)["id"]) == "ready"


def test_a_list_of_jobs_among_single_ones(server, api, queue):
    one, two, last = together(server, enqueues(api, queue, [{}, {"jobs": [{}, {}]}, {}]))
    assert len({one.ok(201)["id"], *two.ok(201)["ids"], last.ok(201)["id"]}) == 4
    assert server.db.queue(queue).ready == 4


def test_no_request_borrows_its_neighbours_token(server, api, queue):
    others = [server.login(server.role("read")), server.client(api.token[:-1] + "x"),
              server.client(None)]
    replies = together(server, [
        call for client in [api, api, *others, api] for call in enqueues(client, queue, [{}])])
    assert [reply.status for reply in replies] == [201, 201, 403, 401, 401, 201]
    assert server.db.queue(queue).ready == 3


def test_a_query_is_refused_for_each(server, api, queue):
    for reply in together(server, [(api, f"/v1/queues/{queue}/jobs?delay=1", {})] * 3):
        reply.refused(400, "22023", "delay")


def test_claims_share_a_subtransaction_and_keep_their_workers(server, api, queue):
    done = running_jobs(server, api, queue, 10)
    api.post(f"/v1/receipts/{done[3]['receipt']}/complete").ok()
    ids = [api.enqueue(queue, payload=n) for n in range(10)]
    replies = [reply.ok() for reply in together(server, claims(api, queue, [
        {"complete": [job["receipt"]], "worker": f"w{n}", "lease": 600}
        for n, job in enumerate(done)]))]

    assert [reply["lost"] for reply in replies] == [[]] * 3 + [[done[3]["receipt"]]] + [[]] * 6
    assert {server.db.state(job["id"]) for job in done} == {"completed"}
    jobs = [job for reply in replies for job in reply["jobs"]]
    assert sorted((job["id"], job["payload"]) for job in jobs) == list(zip(ids, range(10)))
    assert [server.db.job(job["id"]).worker for job in jobs] == [f"w{n}" for n in range(10)]
    assert subtransactions(server, queue) == 1


def test_a_receipt_that_two_claims_complete_is_lost_to_one(server, api, queue):
    (job,) = running_jobs(server, api, queue, 1)
    replies = together(server, claims(api, queue, [{"complete": [job["receipt"]]}] * 2))
    assert sorted(reply.ok()["lost"] for reply in replies) == [[], [job["receipt"]]]


def test_claims_that_are_left_over_complete_and_then_wait(server, api, queue):
    done = running_jobs(server, api, queue, 6)
    ids = [api.enqueue(queue) for _ in range(2)]
    polls = send_together(server, claims(
        api, queue, [{"complete": [job["receipt"]], "wait": 120} for job in done]))
    server.wait_for_polls(queue, 4)
    for job in done:
        server.db.wait_for_state(job["id"], "completed")
    ids += [api.enqueue(queue) for _ in range(4)]
    replies = [read_reply(sock).ok() for sock in polls]
    assert sorted(reply["jobs"][0]["id"] for reply in replies) == ids
    assert [reply["lost"] for reply in replies] == [[]] * 6


@pytest.mark.parametrize("bad", [{"complete": ["junk"]}, {"worker": "w" * 600}, {"wait": 999}])
def test_a_bad_claim_fails_alone(server, api, queue, bad):
    first, kept, last = running_jobs(server, api, queue, 3)
    server.db.run("SELECT errand.enqueue(%s) FROM generate_series(1, 3)", queue)
    replies = together(server, claims(api, queue, [
        {"complete": [first["receipt"]]}, {"complete": [kept["receipt"]], **bad},
        {"complete": [last["receipt"]]}]))
    assert replies.pop(1).status in (400, 413)
    assert [(reply.ok()["lost"], reply.json["jobs"][0]["attempt"]) for reply in replies] == [
        ([], 1)] * 2
    assert server.db.state(kept["id"]) == "running"
    assert server.db.queue(queue).ready == 1


def test_claims_keep_their_own_sizes_and_leases(server, api, queue):
    server.db.run("SELECT errand.enqueue(%s) FROM generate_series(1, 10)", queue)
    replies = together(server, claims(api, queue, [{}, {"max_jobs": 3}, {}]))
    assert [len(reply.ok()["jobs"]) for reply in replies] == [1, 3, 1]
    replies = together(server, claims(api, queue, [{"lease": 600}, {"lease": 7200}]))
    assert [server.db.value(
        "SELECT %s::timestamptz > now() + '1 hour'", reply.ok()["jobs"][0]["lease_until"])
        for reply in replies] == [False, True]


@pytest.mark.parametrize("settings, options, served", [
    ({"group_batch": True}, {"group_key": "g"}, 1),
    ({"max_running": 2}, {}, 2),
    ({"rate_limit": 3, "rate_period": "1 hour"}, {}, 3),
    ({"tenant_max_running": 2}, {"tenant": "t"}, 2),
])
def test_claims_together_obey_the_limits(server, api, queue, settings, options, served):
    server.db.call("configure_queue", queue, **settings)
    ids = [api.enqueue(queue, **options) for _ in range(6)]
    replies = together(server, claims(api, queue, [{"lease": 600}] * 6))
    assert sorted(job["id"] for reply in replies for job in reply.ok()["jobs"]) == ids[:served]


@pytest.mark.parametrize("function, arguments, limit", [
    ("configure_queue", [], "rate_limit"),
    ("configure_queue", [], "tenant_rate_limit"),
    ("configure_tenant", ["t"], "rate_limit"),
])
def test_a_claim_that_fails_late_wastes_no_others_rate(
        server, api, queue, function, arguments, limit):
    server.db.call("configure_queue", queue, rate_period="1 hour")
    server.db.call(function, queue, *arguments, **{limit: 3})
    server.db.run("SELECT errand.enqueue(%s, tenant => 't') FROM generate_series(1, 3)", queue)
    server.db.run("""
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN RAISE invalid_parameter_value; END';
        CREATE TRIGGER refuse AFTER INSERT OR UPDATE ON errand._active
            FOR EACH ROW WHEN (new.worker = 'bad') EXECUTE FUNCTION refuse()""")
    try:
        first, bad, last = together(server, claims(api, queue, [{}, {"worker": "bad"}, {}]))
    finally:
        server.db.run("DROP FUNCTION refuse CASCADE")
    bad.refused(400, "22023")
    assert [len(reply.ok()["jobs"]) for reply in (first, last)] == [1, 1]


def test_a_claim_whose_client_has_left_takes_no_job(server, api, queue):
    server.db.run("SELECT errand.enqueue(%s) FROM generate_series(1, 3)", queue)
    with frozen(server):
        first, left, last = [api.poll(queue) for _ in range(3)]
        left.shutdown(socket.SHUT_WR)
    assert [len(read_reply(sock).ok()["jobs"]) for sock in (first, last)] == [1, 1]
    assert server.db.queue(queue).ready == 1


def test_what_comes_during_a_batch(server, api, queue):
    """Under load, batches meet resets, large bodies, and requests with a token just dropped."""
    def produce(client):
        with client.connect() as sock:
            while True:
                was_dropped = bool(dropped)
                sock.sendall(client.encode("POST", f"/v1/queues/{queue}/jobs", {}))
                reply = read_reply(sock)
                if reply.status == 401:
                    return
                assert not was_dropped
                acknowledged.append(reply.ok(201)["id"])

    dropped, acknowledged = [], []
    done = running_jobs(server, api, f"{queue}b", 100)
    client = server.login(name=queue)
    producers = [background(produce, client) for _ in range(8)]
    wait_until(lambda: acknowledged)
    for job in done:
        with api.start("POST", f"/v1/queues/{queue}b/claim",
                       {"complete": [job["receipt"]], "wait": 60}) as sock:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        acknowledged.append(api.enqueue(queue, payload="x" * 5000))
    server.db.call("drop_token", queue)
    dropped.append(True)
    for producer in producers:
        producer.result()
    assert sorted(acknowledged) == server.db.column(
        "SELECT id FROM errand.jobs WHERE queue = %s ORDER BY id", queue)
    server.wait_for_polls(f"{queue}b", 0)
