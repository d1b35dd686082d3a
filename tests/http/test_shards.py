"""Three shards on loopback, each of whose ports answers for all of them."""

import contextlib
import itertools
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from hashlib import md5
from http.client import HTTPConnection, HTTPSConnection
from json import dumps
from pathlib import Path
from urllib.parse import urlencode

import pytest

from helpers import Database, background, free_port, wait_until
from http_helpers import (
    Client, Server, answered, frozen, listening, make_certificate, read_reply)
from openapi_helpers import conforms
from shard_helpers import copy_credentials, tell_layout, url_of
from sqs_helpers import Endpoint, JsonClient, Queue, bodies, job_id, json_headers, refused
from tools.stage import ROOT

POLLS = int(os.environ.get("ERRAND_FORWARDED_POLLS", 300))
SETTINGS = {"errand.http_shard_timeout": "2s"}

_numbers = itertools.count(1)


class Shards(dict):
    """Servers by name. One token and one SQS key work on them all."""

    def setup(self):
        for node, server in enumerate(self.values(), 1):
            server.db.call("set_node", node)
        self.placed = {}
        self.token = self["a"].login().token
        self.key = Endpoint(self["a"].db, self["a"].address[1])
        self.share_credentials()
        self.tell()
        return self

    def share_credentials(self):
        for name in list(self)[1:]:
            copy_credentials(self["a"], self[name])

    def tell(self, **options):
        return tell_layout(self, self.placed, **options)

    def api(self, name):
        return self[name].client(self.token)

    def queue_on(self, name, suffix=""):
        queue = f"on_{name}_{next(_numbers)}{suffix}"
        self.placed[queue] = name
        self.tell()
        return queue

    def endpoint(self, port):
        endpoint = Endpoint.__new__(Endpoint)
        vars(endpoint).update(vars(self.key), port=port, url=f"http://127.0.0.1:{port}")
        return endpoint

    def sqs(self, name):
        return self.endpoint(self[name].address[1]).boto()

    def jobs(self, queue):
        """How many jobs of the queue each shard has, of those that have any."""
        counts = {
            name: server.db.value("SELECT count(*) FROM errand.jobs WHERE queue = %s", queue)
            for name, server in self.items()}
        return {name: count for name, count in counts.items() if count}


@pytest.fixture(scope="module")
def all_shards(start_cluster):
    # Each forwarded poll takes two of its worker's open files.
    workers = {"errand.http_workers": 1 + POLLS // 5000}
    with contextlib.ExitStack() as stack:
        clusters = [stack.enter_context(start_cluster(listening({**SETTINGS, **workers})))
                    for _ in "abc"]
        shards = Shards({name: Server(each).install() for name, each in zip("abc", clusters)})
        yield shards.setup()
        for server in shards.values():
            assert server.db.rows("SELECT * FROM errand.verify()") == []
            assert "could not serve an HTTP request" not in server.cluster.log()
            server.db.disconnect()


@pytest.fixture
def shards(all_shards):
    yield all_shards
    all_shards.tell()


def without(shards, name, url):
    """Tell the shards that one of them is at another URL."""
    shards.tell(shards=[
        {"shard": each, "url": url if each == name else url_of(server), "nodes": [node]}
        for node, (each, server) in enumerate(shards.items(), 1)])


def test_a_job_lives_its_life_through_the_other_shards(shards):
    queue, a, c = shards.queue_on("b"), shards.api("a"), shards.api("c")
    id = a.enqueue(queue, payload={"text": "é"})
    assert shards.jobs(queue) == {"b": 1}

    direct, passed = (shards.api(name).get(f"/v1/jobs/{id}") for name in "bc")
    assert passed.body == direct.body and passed.headers["ETag"] == direct.headers["ETag"]
    assert c.request("HEAD", f"/v1/jobs/{id}").headers["Content-Length"] == str(len(direct.body))
    (job,) = c.claim(queue)
    assert a.post(f"/v1/receipts/{job['receipt']}/extend", {"lease": 60}).ok()["id"] == id
    a.post(f"/v1/receipts/{job['receipt']}/complete").ok()
    c.post(f"/v1/receipts/{job['receipt']}/complete").refused(409, "EQ001")
    c.get(f"/v1/jobs/{id + 999}").refused(404, "P0002")
    c.get(f"/v1/jobs/{200 << 45}").refused(404, "P0002")

    a.enqueue(queue, payload="x" * 3_000_000)
    assert len(c.claim(queue)[0]["payload"]) == 3_000_000


def test_every_route_knows_its_shard(shards):
    queue, a = shards.queue_on("c"), shards.api("a")
    id = a.enqueue(queue)
    (job,) = a.claim(queue)
    names = {"queue": queue, "id": id, "receipt": job["receipt"]}
    without(shards, "c", f"http://127.0.0.1:{free_port()}")
    for pattern, methods in a.get("/openapi.json").ok()["paths"].items():
        path = re.sub(r"{(\w+)}", lambda name: str(names.get(name[1], "x")), pattern)
        for method in set(methods) - {"parameters"}:
            reply = a.request(method.upper(), path)
            if "{" in pattern:
                assert reply.status == 503 and b'shard \\"c\\"' in reply.body, (method, pattern)
            elif method == "get" and path.startswith("/v1/"):
                assert [each["shard"] for each in reply.ok()["missing_shards"]] == ["c"], path
            else:
                assert reply.status < 500, (method, pattern)


def test_a_queue_that_is_not_placed_goes_where_its_hash_says(shards):
    for number in range(8):
        queue = f"hashed-{number}"
        shards.api("a").enqueue(queue)
        home = shards["a"].db.value("""SELECT shard FROM unnest('{a,b,c}'::text[]) shard
            ORDER BY sha256(convert_to(concat(shard, '*', %s::text), 'UTF8')) LIMIT 1""", queue)
        assert shards.jobs(queue) == {home: 1}


def test_sqs_signatures_survive(shards):
    name = shards.queue_on("c")
    boto, json = shards.sqs("a"), JsonClient(shards.endpoint(shards["b"].address[1]))
    queue = Queue(boto, name, boto.create_queue(QueueName=name)["QueueUrl"])
    assert queue.url == f"{url_of(shards['a'])}/000000000000/{name}"
    queue.through(json).send("hello")
    assert shards.jobs(name) == {"c": 1}
    message = queue.receive_one()
    queue.through(json).delete(message)
    assert bodies([message]) == ["hello"] and queue.depths() == (0, 0, 0)


def test_polls_hold_no_backend_and_a_client_that_has_gone_takes_no_job(shards):
    queue, a = shards.queue_on("b"), shards.api("a")
    count = "SELECT count(*) FROM pg_stat_activity"
    before = [shards[name].db.value(count) for name in "ab"]
    polls = [a.poll(queue) for _ in range(POLLS)]
    shards["b"].wait_for_polls(queue, POLLS)
    assert all(shards[name].db.value(count) <= had + 1 for name, had in zip("ab", before))

    stays = polls.pop()
    for poll in polls:
        poll.close()
    shards["b"].wait_for_polls(queue, 1)
    id = shards.api("c").enqueue(queue)
    with stays:
        (job,) = read_reply(stays).ok()["jobs"]
    assert (job["id"], job["attempt"]) == (id, 1)


def start_poll(shards, protocol, queue, count):
    """Through the first shard. Returns its socket."""
    if protocol == "http":
        return shards.api("a").start(
            "POST", f"/v1/queues/{queue}/claim", {"wait": 60, "max_jobs": count})
    endpoint = shards.endpoint(shards["a"].address[1])
    fields = {"QueueUrl": f"{endpoint.url}/000000000000/{queue}", "WaitTimeSeconds": 20,
              "MaxNumberOfMessages": count}
    if protocol == "json":
        signed = endpoint.sign(dumps(fields).encode(), json_headers("ReceiveMessage"))
    else:
        signed = endpoint.sign(urlencode({"Action": "ReceiveMessage", **fields}).encode())
    wire = HTTPConnection("127.0.0.1", endpoint.port)
    wire.request("POST", "/", signed["body"], signed["headers"])
    return wire.sock


@pytest.mark.parametrize("protocol, count", [("http", 50), ("json", 10), ("xml", 10)])
def test_jobs_taken_as_their_client_leaves_are_given_back(shards, protocol, count):
    queue, b = shards.queue_on("b"), shards["b"].db
    b.call("configure_queue", queue, lease="1h")
    shards.api("b").enqueue(queue)
    (other,) = shards.api("b").claim(queue)
    lookalike = {"receipt": other["receipt"], "queue": queue, "ReceiptHandle": other["receipt"]}

    # The first shard is stopped, so it cannot tell the second that the client has left.
    with start_poll(shards, protocol, queue, count) as poll:
        shards["b"].wait_for_polls(queue)
        with frozen(shards["a"]):
            poll.close()
            shards.api("b").post(
                f"/v1/queues/{queue}/jobs", {"jobs": [{"payload": lookalike}] * count}).ok(201)
            wait_until(lambda: b.queue(queue).running == count + 1)
    wait_until(lambda: b.queue(queue).ready == count, 10, "the jobs to come back")
    assert b.state(other["id"]) == "running"
    assert {job["attempt"] for job in shards.api("a").claim(queue, max_jobs=100)} == {1}


def test_a_job_that_no_shard_has_is_not_awaited_while_a_queue_moves(shards):
    moving, still, a = shards.queue_on("c"), shards.queue_on("b"), shards.api("a")
    ids = [a.enqueue(still) for _ in "ab"]
    shards.tell(moves={moving: {"shard": "c", "sources": ["b"]}})
    absent = [ids[1] + 999, (3 << 45) + 999_999]
    for name in shards:
        with shards.api(name).start("GET", f"/v1/jobs/{absent[0]}") as lookup:
            wait_until(lambda: answered(lookup), 10)
            read_reply(lookup).refused(404, "P0002")
    reply = a.post("/v1/jobs/cancel", {"ids": [*absent, *ids]}).ok()
    assert (reply["ids"], sorted(reply["skipped"])) == (ids, absent)


def test_sqs_requests_that_share_a_parcel_are_each_checked_and_answered(shards):
    name, endpoint = shards.queue_on("b"), shards.endpoint(shards["a"].address[1])
    url = shards.sqs("a").create_queue(QueueName=name)["QueueUrl"]
    stranger = Endpoint(shards["a"].db, endpoint.port)  # whom the second shard does not know

    def send(wire, sender, text, as_json):
        fields = {"QueueUrl": url, "MessageBody": text}
        signed = sender.sign(dumps(fields).encode(), json_headers("SendMessage")) if as_json \
            else sender.sign(urlencode({"Action": "SendMessage", **fields}).encode())
        wire.request("POST", "/", signed["body"], signed["headers"])

    # The first shard finds them all at once.
    texts = [f"é{n}" for n in range(8)]
    wires = [HTTPConnection("127.0.0.1", endpoint.port) for _ in texts]
    for wire in wires:
        wire.connect()
    shards.api("a").get("/healthz").ok()
    with frozen(shards["a"]):
        for n, (wire, text) in enumerate(zip(wires, texts)):
            send(wire, stranger if n == 3 else endpoint, text, n % 2)
    for n, (wire, text) in enumerate(zip(wires, texts)):
        with contextlib.closing(wire):
            reply = wire.getresponse()
            assert reply.status == (403 if n == 3 else 200) and reply.getheader("x-amzn-RequestId")
            assert ("json" in reply.getheader("Content-Type")) == bool(n % 2)
            assert (md5(text.encode()).hexdigest().encode() in reply.read()) == (n != 3)
    assert shards.jobs(name) == {"b": 7}


def test_a_look_for_work_needs_the_access_of_a_claim(shards):
    queue, b = shards.queue_on("b"), shards["b"]
    b.db.run("CREATE ROLE onlooker")
    shards.api("b").enqueue(queue)
    look = {"queues": [queue], "peek": True}
    b.login("onlooker", "onlooker's").post("/v1/claim", look).refused(403, "42501")
    assert shards.api("b").post("/v1/claim", look).ok() == {"ready": True}


def test_a_client_cannot_say_that_it_came_over_tls(shards):
    """A proxy sets X-Forwarded-Proto afresh, but knows no reason to drop this header."""
    queue = shards.queue_on("b")
    for name in "ab":
        endpoint = shards.endpoint(shards[name].address[1])
        signed = endpoint.sign(f"Action=CreateQueue&QueueName={queue}".encode())
        signed["headers"]["Errand-Via"] = "0 0 1 0"
        assert "<QueueUrl>http://" in endpoint.send(**signed).text

    # Nor does a proxy look inside a parcel.
    headers = {**signed["headers"], "Host": f"127.0.0.1:{endpoint.port}",
               "X-Forwarded-Proto": "https"}
    fields = ["POST", "/", "", *itertools.chain(*headers.items()), "", str(len(signed["body"])), ""]
    parcel = "\0".join(fields).encode() + signed["body"]
    reply = endpoint.send("POST", "/_parcel", {"X-Forwarded-Proto": "http"}, parcel)
    assert "<QueueUrl>http://" in reply.text


def test_passing_a_request_on_reads_no_page_of_the_layout_or_of_any_job(shards):
    queue, a = shards.queue_on("b"), shards.api("a")
    a.enqueue(queue)
    with shards["a"].db.connect() as session, session.transaction():
        session.run("LOCK errand._shard_map, errand._active, errand._waiting, errand._finished")
        (job,) = a.claim(queue)
        a.post(f"/v1/receipts/{job['receipt']}/complete").ok()


def test_lists_of_ids_and_receipts_span_shards(shards):
    queues, a = [shards.queue_on(name) for name in "abc"], shards.api("a")
    ids = [a.enqueue(queue) for queue in queues]
    absent = ids[2] + 999
    reply = a.post("/v1/jobs/cancel", {"ids": [*ids, absent]}).ok()
    assert (reply["ids"], reply["skipped"], list(reply["reasons"])) == (
        ids, [absent], [str(absent)])

    ids = [a.enqueue(queue) for queue in queues]
    receipts = [a.claim(queue)[0]["receipt"] for queue in queues]
    a.post(f"/v1/receipts/{receipts[1]}/complete").ok()
    assert a.post("/v1/receipts/complete", {"receipts": receipts}).ok() == {
        "ids": [ids[0], ids[2]], "lost": [receipts[1]]}

    ids = [a.enqueue(queue) for queue in queues]
    without(shards, "c", f"http://127.0.0.1:{free_port()}")
    a.post("/v1/jobs/cancel", {"ids": ids}).refused(503, "08007", "have done their parts")
    assert [shards[name].db.state(id) for name, id in zip("abc", ids)] == [
        "cancelled", "cancelled", "ready"]


def test_a_claim_spans_shards(shards):
    queues, a = [shards.queue_on(name) for name in "cab"], shards.api("a")
    ids = [a.enqueue(queue) for queue in queues]
    receipts = []
    for id in ids:
        reply = a.post("/v1/claim", {"queues": queues, "max_jobs": 5, "complete": receipts}).ok()
        assert [job["id"] for job in reply["jobs"]] == [id] and reply["lost"] == []
        receipts = [reply["jobs"][0]["receipt"]]

    # A claim on one shard completes a job of another, and then finds it lost.
    for lost in ([], receipts):
        assert a.post(f"/v1/queues/{queues[0]}/claim", {"complete": receipts}).ok() == {
            "jobs": [], "lost": lost}
    assert {shards[name].db.state(id) for name, id in zip("cab", ids)} == {"completed"}

    assert a.post("/v1/claim", {"queues": queues, "wait": 0.25}).ok() == {"jobs": []}
    without(shards, "c", f"http://127.0.0.1:{free_port()}")
    with a.start("POST", "/v1/claim", {"queues": queues, "wait": 60}) as poll:
        shards["b"].wait_for_polls(queues[2])
        id = a.enqueue(queues[1])
        reply = read_reply(poll).ok()
    assert reply["jobs"][0]["id"] == id and reply["missing_shards"][0]["shard"] == "c"


def together(shards, requests):
    """Start requests on shard a so that it finds them all at once, and sends them as a parcel."""
    socks = [client.connect() for client, *_ in requests]
    shards.api("a").get("/healthz").ok()
    with frozen(shards["a"]):
        for sock, (client, path, body, headers) in zip(socks, requests):
            sock.sendall(client.encode("POST", path, body, headers=headers))
    return socks


def replies_to(socks):
    with contextlib.ExitStack() as stack:
        return [read_reply(stack.enter_context(sock)) for sock in socks]


def test_requests_that_travel_together_have_their_own_outcomes(shards):
    queue, a = shards.queue_on("b"), shards.api("a")
    path, trace = f"/v1/queues/{queue}/jobs", "00-%032x-00f067aa0ba902b7-01"
    only_here = shards["a"].login()
    good = [(a, path, {"payload": n}, {"traceparent": trace % n}) for n in range(1, 61)]
    bad, stranger, *replies = replies_to(together(
        shards, [(a, path, {"priority": "high"}, {}), (only_here, path, {}, {}), *good]))

    assert bad.body == shards.api("b").post(path, {"priority": "high"}).body and bad.status == 400
    assert stranger.status == 401 and "Bearer" in stranger.headers["WWW-Authenticate"]
    for n, reply in enumerate(replies, 1):
        job = a.get(f"/v1/jobs/{reply.ok(201)['id']}").ok()
        assert (job["payload"], job["metadata"]["traceparent"]) == (n, trace % n)
    assert shards.jobs(queue) == {"b": 60}


def test_a_request_that_meets_a_lock_holds_up_none_that_came_with_it(shards):
    queue, a = shards.queue_on("b"), shards.api("a")
    a.enqueue(queue, payload="x" * 300_000)
    path = f"/v1/queues/{queue}/jobs"
    with shards["b"].db.connect() as session, session.transaction():
        session.run("SELECT errand.enqueue(%s, unique_key => 'k')", queue)
        held, *others = together(shards, [
            (a, path, {"unique_key": "k"}, {}), (a, path, {}, {}),
            (a, f"/v1/queues/{queue}/claim", {}, {})])
        added, claimed = replies_to(others)
        assert added.status == 201 and len(claimed.ok()["jobs"][0]["payload"]) == 300_000
        assert not answered(held)
    assert replies_to([held])[0].status == 200


def test_a_claim_that_came_with_others_takes_no_job_for_a_client_that_has_gone(shards):
    queue, a = shards.queue_on("b"), shards.api("a")
    ids = {a.enqueue(queue) for _ in range(2)}
    with frozen(shards["b"]):
        leaves, stays = together(shards, [(a, f"/v1/queues/{queue}/claim", {}, {})] * 2)
        a.get("/healthz").ok()
        leaves.close()
        a.get("/healthz").ok()
    (first,) = replies_to([stays])[0].ok()["jobs"]
    (second,) = wait_until(lambda: a.claim(queue))
    assert {first["id"], second["id"]} == ids and second["attempt"] == 1


def test_a_malformed_parcel_has_no_effect(shards):
    queue = shards.queue_on("b")
    item = "\0".join([
        "POST", f"/v1/queues/{queue}/jobs", "", "Authorization", f"Bearer {shards.token}",
        "Content-Length", "2", "", "2", "{}"]).encode()
    anyone = shards["b"].client(None)
    for wrong in (item[:-1], item + b"x", item.replace(b"Bearer", b"\r\nBearer"), item * 65,
                  item.replace(b"Length\x002", b"Length\x003"), item.replace(b"/v1", b" /v1")):
        assert anyone.post("/_parcel", wrong).status == 401
    assert shards.jobs(queue) == {}
    assert anyone.post("/_parcel", item).status == 200 and shards.jobs(queue) == {"b": 1}


def test_claims_over_several_shards_wait_on_all_at_once(shards):
    queues, a = [shards.queue_on(name) for name in "abc"], shards.api("a")
    polls = [a.start("POST", "/v1/claim", {"queues": queues, "wait": 60}) for _ in range(4)]
    wait_until(lambda: all(
        shards[name].db.value("SELECT waiters FROM errand.queues WHERE queue = %s", queue) == 1
        for name, queue in zip("abc", queues)))

    polls.pop(0).close()
    ids = {shards[name].db.call("enqueue", queue) for name, queue in zip("abc", queues)}
    jobs = [job for reply in replies_to(polls) for job in reply.ok()["jobs"]]
    assert {(job["id"], job["attempt"]) for job in jobs} == {(id, 1) for id in ids}


@pytest.mark.parametrize("answer, code", [
    (b"", "08007"), (b"HTTP/1.1 503 Full\r\nContent-Length: 0\r\n\r\n", "08001")])
def test_a_parcel_that_fails_is_not_sent_again(shards, answer, code):
    queue, a = shards.queue_on("b"), shards.api("a")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        without(shards, "b", f"http://127.0.0.1:{listener.getsockname()[1]}")
        socks = together(shards, [(a, f"/v1/queues/{queue}/jobs", {}, {})] * 3)
        with listener.accept()[0] as sock:
            assert sock.recv(9999).count(queue.encode()) == 3
            sock.sendall(answer)
        for reply in replies_to(socks):
            reply.refused(503, code)
        assert not answered(listener)


def test_listings_cover_all_shards_or_say_which_they_lack(shards):
    homes = {shards.queue_on(name, "_listed"): name for name in "cba"}
    a, sqs = shards.api("a"), shards.sqs("b")
    for queue in homes:
        sqs.create_queue(QueueName=queue)

    def listed(reply):
        return [(row["queue"], row["shard"]) for row in reply["queues"] if row["queue"] in homes]

    def names(reply):
        return [name for url in reply["QueueUrls"] if (name := url.split("/")[-1]) in homes]

    reply = a.get("/v1/queues").ok()
    assert listed(reply) == sorted(homes.items()) and "missing_shards" not in reply
    pages = sqs.get_paginator("list_queues").paginate(PaginationConfig={"PageSize": 2})
    assert [name for page in pages for name in names(page)] == sorted(homes)

    audit, after = [], ""
    while after is not None:
        page = a.get(f"/v1/audit?limit=1&after={after}").ok()
        audit += [(row["queue"], row["shard"]) for row in page["audit"] if row["queue"] in homes]
        after = page["next"]
    assert audit == list(homes.items())

    without(shards, "c", None)
    reply = a.get("/v1/queues").ok()
    assert listed(reply) == sorted(homes.items())[:2]
    assert "set_shard_url" in reply["missing_shards"][0]["problem"]
    reply = sqs.list_queues()
    assert names(reply) == sorted(homes)[:2]
    assert reply["ResponseMetadata"]["HTTPHeaders"]["errand-missing-shards"] == "c"


def test_crons_and_topics(shards):
    here, there, a = shards.queue_on("b"), shards.queue_on("c"), shards.api("a")
    for name in "abc":
        shards.api(name).request("PUT", "/v1/crons/tidy", {"spec": "@yearly", "queue": here}).ok()
    assert [(row["name"], row["shard"]) for row in a.get("/v1/crons").ok()["crons"]] == [
        ("tidy", "b")]
    a.request("PUT", "/v1/crons/tidy", {"spec": "@yearly", "queue": there}).refused(409, "EQ002")
    shards.api("c").post("/v1/crons/tidy/run").ok()
    a.request("DELETE", "/v1/crons/tidy").ok()
    a.request("DELETE", "/v1/crons/tidy").refused(404, "P0002")

    for queue in (here, there):
        a.request("PUT", f"/v1/queues/{queue}/subscriptions/news").ok()
    shards.tell(moves={there: {"shard": "c", "sources": ["b"]}})
    with a.start("POST", "/v1/topics/news/jobs", {"payload": 1}) as publish:
        time.sleep(0.1)
        assert not answered(publish)
        shards.tell()
        jobs = read_reply(publish).ok(201)["jobs"]
    assert [job["queue"] for job in jobs] == [here, there]
    assert (shards.jobs(here), shards.jobs(there)) == ({"b": 2}, {"c": 1})


def test_a_plain_publish_waits_only_until_a_moves_target_is_ready(shards):
    queue, a = shards.queue_on("b"), shards.api("a")
    a.request("PUT", f"/v1/queues/{queue}/subscriptions/alerts").ok()
    shards.tell(moves={shards.queue_on("c"): {"shard": "c", "sources": ["b"], "held": True}})
    with a.start("POST", "/v1/topics/alerts/jobs", {"unique_key": "k"}) as keyed, \
            a.start("POST", "/v1/topics/alerts/jobs", {}) as plain:
        wait_until(lambda: answered(plain), 10)
        assert len(read_reply(plain).ok(201)["jobs"]) == 1 and not answered(keyed)
        shards.tell()
        read_reply(keyed).ok(201)


@pytest.mark.parametrize("late, early, told", [
    ("b", "c", "abc"), ("c", "b", "abc"), ("b", "c", "bc")])
def test_a_publish_that_a_move_overtakes_gives_each_queue_one_copy(shards, late, early, told):
    """A queue's subscription goes from b to c after one of them has done its part."""
    moved, a = shards.queue_on("b"), shards.api("a")
    settled = {name: shards.queue_on(name) for name in shards}
    queues, topic = [moved, *settled.values()], f"about_{moved}"
    for queue in queues:
        a.request("PUT", f"/v1/queues/{queue}/subscriptions/{topic}").ok()
    sessions = {name: shards[name].db.connect() for name in "bc"}
    sessions[late].run("BEGIN; LOCK errand._subscription")
    with a.start("POST", f"/v1/topics/{topic}/jobs", {"payload": {"n": 1.50}}) as publish:
        wait_until(lambda: shards.jobs(settled[early]))
        shards.placed[moved] = "c"
        shards.tell(told=told, moves={moved: {"shard": "c", "sources": ["b"]}})
        sessions["c"].call("subscribe", moved, topic)
        sessions["b"].call("unsubscribe", moved, topic)
        sessions[late].run("COMMIT")
        shards.tell(told=told, moves={moved: {"shard": "c", "sources": ["b"], "held": True}})
        jobs = read_reply(publish).ok(201)["jobs"]
    assert sorted(job["queue"] for job in jobs) == sorted(queues)
    assert [sum(shards.jobs(queue).values()) for queue in queues] == [1] * 4
    assert all(a.get(f"/v1/jobs/{job['id']}").ok()["payload"] == {"n": 1.5} for job in jobs)
    for session in sessions.values():
        session.call("drop_queue", moved, force=True)
        session.close()


def test_a_publisher_cannot_leave_out_subscribers(shards):
    queues, a = [shards.queue_on(name) for name in "ab"], shards.api("a")
    for queue in queues:
        a.request("PUT", f"/v1/queues/{queue}/subscriptions/payments").ok()
    path, version = "/v1/topics/payments/jobs", tell_layout(shards, shards.placed)
    for secret in ({}, {"Errand-Secret": ""}, {"Errand-Secret": "between the others"}):
        a.post(path, {}, {"Errand-Via": f"{version} 0 0 1", **secret}).refused(403, "42501")
    for headers in ({}, {"Errand-Via": f"{version} 0 1 0"}):
        a.post(path, {"_copied": queues[1:]}, headers).refused(400, "22023", "_copied")
    assert [shards.jobs(queue) for queue in queues] == [{}, {}]
    assert len(a.post(path, {}, {"Errand-Secret": "a guess"}).ok(201)["jobs"]) == 2


def test_retrying_a_publish_while_a_shard_is_down_makes_no_more_copies(shards):
    queue, a = shards.queue_on("b"), shards.api("a")
    a.request("PUT", f"/v1/queues/{queue}/subscriptions/orders").ok()
    without(shards, "c", f"http://127.0.0.1:{free_port()}")
    a.post("/v1/topics/orders/jobs", {}).refused(503, "08007", "have done their parts")
    for _ in range(3):
        a.post("/v1/topics/orders/jobs", {}).refused(503, "08001", "did not get the request")
    assert shards.jobs(queue) == {"b": 1}

    # A shard that has come back is not taken for down.
    shards.tell()
    with frozen(shards["c"]):
        assert a.get("/v1/queues").ok()["missing_shards"]
    wait_until(lambda: a.post("/v1/topics/orders/jobs", {}).status == 201)
    assert shards.jobs(queue) == {"b": 2}


def test_openapi_describes_what_shards_add(shards):
    a = shards.api("a")
    queues = [shards.queue_on(name) for name in "bc"]
    a.request("PATCH", f"/v1/queues/{queues[0]}", {"lease": 5}).ok()
    spec = a.get("/openapi.json").ok()
    without(shards, "c", None)
    for method, path, body in [("get", "/v1/queues", None), ("get", "/v1/audit", None),
                               ("post", "/v1/claim", {"queues": queues})]:
        reply = (a.post(path, body) if method == "post" else a.get(path)).ok()
        content = spec["paths"][path][method]["responses"]["200"]["content"]
        assert reply["missing_shards"]
        assert conforms(spec, content["application/json"]["schema"], reply), path


def test_queues_of_two_shards_cannot_be_tied(shards):
    queue, near, far, a = (*map(shards.queue_on, "bbc"), shards.api("a"))
    path = f"/v1/queues/{queue}"
    a.request("PATCH", path, {"dead_letter_queue": far}).refused(409, "EQ002", far)
    a.request("PATCH", path, {"dead_letter_queue": near}).ok()
    assert a.post(f"{path}/jobs", {"after": [a.enqueue(far)]}).status // 100 == 4
    assert shards.jobs(queue) == {}


def sockets_of(server):
    return sum(len(list(Path(f"/proc/{worker.pid}/fd").iterdir())) for worker in server.workers())


def test_a_frozen_shard_fails_only_its_own_requests(shards):
    stuck, healthy, a = shards.queue_on("b"), shards.queue_on("c"), shards.api("a")
    a.enqueue(healthy)
    with a.poll(shards.queue_on("c")) as patient:
        with frozen(shards["b"]):
            before = sockets_of(shards["a"])
            waiting = [a.start("POST", f"/v1/queues/{stuck}/jobs", {}) for _ in range(30)]
            a.enqueue(healthy)
            assert not any(map(answered, waiting))
            for sock in waiting:
                with sock:
                    read_reply(sock).refused(503, "08007", "may have taken effect")

            reply = a.post(f"/v1/queues/{stuck}/jobs", {})
            reply.refused(503, "08001", "did not get the request")
            assert reply.headers["Retry-After"] == "1"
            with refused("ServiceUnavailable", 503):
                shards.sqs("a").get_queue_url(QueueName=stuck)
            wait_until(lambda: sockets_of(shards["a"]) <= before + 5, what="sockets to close")
        wait_until(lambda: a.post(f"/v1/queues/{stuck}/claim").status == 200)

        # It has outlasted the timeout, on a shard that was merely quiet.
        assert not answered(patient)


def test_a_request_whose_connection_is_lost_is_not_sent_again(shards):
    queue, a, heard = shards.queue_on("b"), shards.api("a"), []

    def answer_only_the_first(listener):
        with listener.accept()[0] as sock:
            heard.append(sock.recv(9999))
            sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
            heard.append(sock.recv(9999))
        with listener.accept()[0] as sock:
            return sock.recv(9999)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        without(shards, "b", f"http://127.0.0.1:{listener.getsockname()[1]}")
        third = background(answer_only_the_first, listener)
        a.get(f"/v1/queues/{queue}").ok()
        a.post(f"/v1/queues/{queue}/jobs").refused(503, "08007")
        assert heard[1].startswith(b"POST") and third.result() == b""


def test_shards_that_disagree_make_no_loop_and_no_stray(shards):
    queue, a = shards.queue_on("b"), shards.api("a")
    path = f"/v1/queues/{queue}/jobs"

    # The first shard is behind, and the second puts the request right.
    tell_layout(shards, {queue: "c"}, told="bc")
    a.enqueue(queue)
    assert shards.jobs(queue) == {"c": 1}

    # Each names the other: under one version, and then under two.
    version = tell_layout(shards, {queue: "b"}, told="a")
    tell_layout(shards, {queue: "a"}, told="b", version=version)
    a.post(path, {}).refused(503, "EQ002", "disagree")
    tell_layout(shards, {queue: "a"}, told="b")
    with a.start("POST", path, {}) as held:
        time.sleep(0.2)
        assert not answered(held) and shards.jobs(queue) == {"c": 1}
        tell_layout(shards, {queue: "c"})
        read_reply(held).ok(201)
    assert shards.jobs(queue) == {"c": 2}


def test_each_shard_checks_the_credential_itself(shards):
    queue = shards.queue_on("b")
    path = f"/v1/queues/{queue}/jobs"
    for server in shards.values():
        server.db.run("CREATE ROLE sender")
    shards["a"].db.call("grant_access", "sender", "produce")
    token = shards["a"].login("sender", "sender's").token
    shards.share_credentials()
    forged = {"Errand-Via": "1 0 1 1 1 3"}
    for server in shards.values():
        server.client(token).post(path, {}, forged).refused(403, "42501")
    shards["b"].db.call("grant_access", "sender", "produce")
    shards["c"].client(token).enqueue(queue)

    shards["b"].db.call("drop_token", "sender's")
    for server in shards.values():
        server.client(token).post(path, {}).refused(401, "42501")

    # A stranger is refused before anything is sent, and so learns nothing of shards.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        without(shards, "b", f"http://127.0.0.1:{listener.getsockname()[1]}")
        for bad in (None, "x" * len(token)):
            shards["a"].client(bad).post(path, {}).refused(401, "42501")
        assert not answered(listener)


def test_tls_between_shards_is_verified(shards, make_cluster):
    cluster = make_cluster(listening(
        {"errand.http_tls_cert_file": "http.crt", "errand.http_tls_key_file": "http.key"}),
        start=False)
    context = make_certificate(cluster)
    secure = Server(cluster.start(), context).install()
    copy_credentials(shards["a"], secure, own_roles=False)
    servers, a = {"a": shards["a"], "secure": secure}, shards.api("a")
    tell_layout(servers, {"guarded": "secure"})
    a.post("/v1/queues/guarded/jobs", {}).refused(503, "08001", "certificate")

    shards["a"].cluster.reload({"errand.http_shard_ca_file": str(cluster.datadir / "http.crt")})
    wait_until(lambda: a.post("/v1/queues/guarded/jobs", {}).status == 201)

    # What counts for an SQS URL or policy is how the client came.
    assert shards.sqs("a").create_queue(QueueName="guarded")["QueueUrl"].startswith("http:")
    tell_layout(servers, {"plain": "a"})
    signed = shards.endpoint(secure.address[1]).sign(b"Action=CreateQueue&QueueName=plain")
    with contextlib.closing(HTTPSConnection("localhost", secure.address[1], context=context)) as to:
        to.request("POST", "/", signed["body"],
                   {**signed["headers"], "Host": f"127.0.0.1:{secure.address[1]}"})
        assert b"<QueueUrl>https://" in to.getresponse().read()
    tell_layout(servers, {"guarded": "secure"}, shards=[
        {"shard": "a", "nodes": [1]},
        {"shard": "secure", "nodes": [2], "url": f"https://127.0.0.1:{secure.address[1]}"}])
    a.post("/v1/queues/guarded/jobs", {}).refused(503, "08001", "name")
    shards["a"].cluster.reload({"errand.http_shard_ca_file": ""})
    secure.db.disconnect()


def test_a_queue_moves_under_load(shards, stage):
    if not (stage.sharedir / "extension/plproxy.control").exists():
        pytest.skip(f"PL/Proxy is not installed for {stage.version}")
    shards["a"].db.run("CREATE DATABASE router")
    router = Database(shards["a"].cluster, "router")
    router.run("CREATE EXTENSION errand_router CASCADE")
    for name, server in shards.items():
        router.run(f"""
            CREATE SERVER {name} FOREIGN DATA WRAPPER plproxy OPTIONS (
                p0 'host={server.cluster.directory} port={server.cluster.port} dbname=postgres');
            CREATE USER MAPPING FOR PUBLIC SERVER {name}""")
    for name, server in shards.items():
        server.db.run("DELETE FROM errand._shard_map")
    for name, server in shards.items():
        router.call("add_shard", name)
        router.call("set_shard_url", name, url_of(server))
    name = "travelling"
    router.call("place_queue", name, "b")
    url = shards.sqs("a").create_queue(QueueName=name)["QueueUrl"]
    old = shards.api("a").enqueue(name, delay=3600)
    shards.api("a").request("PUT", f"/v1/queues/{name}/subscriptions/travel").ok()
    sent, done, stop = [], [], threading.Event()

    def over_http(api):
        receipts = []
        while not stop.is_set() or receipts:
            if not stop.is_set():
                sent.append(api.enqueue(name))
            reply = api.post(f"/v1/queues/{name}/claim", {"complete": receipts, "wait": 0.05}).ok()
            assert reply["lost"] == []
            receipts = [job["receipt"] for job in reply["jobs"]]
            done.extend(job["id"] for job in reply["jobs"])

    def over_sqs(queue):
        while not stop.is_set():
            sent.append(job_id(queue.send("x")))
            for message in queue.receive():
                queue.delete(message)
                done.append(job_id(message))

    def go_on():
        count = len(done)
        wait_until(lambda: len(done) > count + 20 or any(each.done() for each in loads))

    loads = [background(over_http, shards.api(each)) for each in shards]
    loads += [background(over_sqs, Queue(shards.sqs(each), name, url)) for each in "ab"]
    try:
        go_on()
        router.run(f"CALL errand.move_queue('{name}', 'c')")

        # The router's database has no part in any request.
        router.disconnect()
        shards["a"].db.run("DROP DATABASE router (FORCE)")
        go_on()
    finally:
        stop.set()
    for each in loads:
        each.result()

    while jobs := shards.api("b").claim(name, max_jobs=100):
        shards.api("a").post("/v1/receipts/complete", {
            "receipts": [job["receipt"] for job in jobs], "lost_ok": False}).ok()
        done += [job["id"] for job in jobs]
    assert sorted(done) == sorted(sent) and list(shards.jobs(name)) == ["c"]
    assert shards["c"].db.queue(name).running == 0
    for each in shards:
        assert shards.api(each).get(f"/v1/jobs/{old}").ok()["state"] == "scheduled"
        shards.api(each).get(f"/v1/jobs/{(3 << 45) - 1}").refused(404, "P0002")


def test_a_waiting_poll_follows_its_queue(shards):
    queue, a = shards.queue_on("b"), shards.api("a")
    other = shards.queue_on("b")
    a.enqueue(other)
    receipts = [a.claim(other)[0]["receipt"]]
    with a.start("POST", f"/v1/queues/{queue}/claim", {"wait": 60, "complete": receipts}) as poll:
        shards["b"].wait_for_polls(queue)
        shards.placed[queue] = "c"
        shards.tell()
        id = a.enqueue(queue)
        reply = read_reply(poll).ok()
    assert (reply["jobs"][0]["id"], reply["lost"]) == (id, [])


def test_the_proxy_of_the_compose_file(shards, tmp_path):
    haproxy = shutil.which("haproxy", path=os.environ["PATH"] + ":/usr/sbin")
    if haproxy is None:
        pytest.skip("HAProxy is not installed")
    port, names = free_port(), [shards.queue_on(name) for name in "ab"]
    addresses = {"PROXY": port, "SHARD1": shards["a"].address[1], "SHARD2": shards["b"].address[1]}
    api = Client(("127.0.0.1", port), shards.token)
    with subprocess.Popen(
        [haproxy, "-db", "-f", ROOT / "examples/shards/haproxy.cfg"], cwd=tmp_path,
        env={name: f"127.0.0.1:{each}" for name, each in addresses.items()},
    ) as proxy:
        try:
            wait_until(lambda: api.health() == 200, what="the proxy")
            sqs = shards.endpoint(port).boto()
            for name, home in zip(names, "ab"):
                queue = Queue(sqs, name, sqs.create_queue(QueueName=name)["QueueUrl"])
                for _ in "ab":
                    with api.poll(name):
                        shards[home].wait_for_polls(name, 1)
                    shards[home].wait_for_polls(name, 0)
                queue.send("one")
                queue.send("two")
                assert [len(queue.receive(1)), len(api.claim(name))] == [1, 1]
                assert shards.jobs(name) == {home: 2}
        finally:
            proxy.terminate()


def test_the_setup_of_the_compose_file(make_cluster, stage, tmp_path):
    if not (stage.sharedir / "extension/plproxy.control").exists():
        pytest.skip(f"PL/Proxy is not installed for {stage.version}")
    servers = [Server(make_cluster(listening())).install() for _ in "12"]
    script = (ROOT / "examples/shards/setup.sql").read_text()
    first_start = (ROOT / "tools/container/errand-first-start.sh").read_text()
    for number, server in enumerate(servers, 1):
        server.db.run(re.search(r"(?s)(CREATE ROLE .*?)\nSQL", first_start)[1])
        host, port = server.cluster.directory, server.cluster.port
        script = (script.replace(f"-h shard{number}", f"-h '{host}' -p {port}")
                  .replace(f"host=shard{number}", f"host={host} port={port}")
                  .replace(f"http://shard{number}:8432", url_of(server)))
    assert not re.search(r"(-h |=|//)shard", script)
    output = subprocess.run(
        ["psql", "-XAtq", "-v", "ON_ERROR_STOP=1", servers[0].cluster.dsn()], input=script,
        env={"PATH": str(stage.bindir), "POSTGRES_PASSWORD": stage.password}, cwd=tmp_path,
        text=True, stdout=subprocess.PIPE, check=True).stdout

    first, second = (server.client(output.split()[-1]) for server in servers)
    for number in range(8):
        assert first.enqueue(f"q{number}") == second.claim(f"q{number}")[0]["id"]
    assert {row["shard"] for row in first.get("/v1/queues").ok()["queues"]} == {"shard1", "shard2"}
    for server in servers:
        server.db.disconnect()
