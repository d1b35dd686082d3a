"""Each route, and the tokens that guard them."""
# flake8: noqa: F401,F811

import datetime
from urllib.parse import quote

import pytest

from helpers import raises, wait_until
from http_helpers import api, queue, read_reply, server


def test_a_job_goes_round(server, api, queue):
    id = api.enqueue(queue, payload={"to": "é😀"}, priority=-3, metadata={"trace": "t"})
    (job,) = api.claim(queue, lease="2 minutes", worker="w1")
    assert (job["id"], job["payload"], job["attempt"]) == (id, {"to": "é😀"}, 1)
    assert (job["queue"], job["priority"], job["metadata"]) == (queue, -3, {"trace": "t"})
    row = server.db.job(id)
    assert (row.worker, row.lease_until - row.started_at) == ("w1", datetime.timedelta(minutes=2))
    assert datetime.datetime.fromisoformat(job["lease_until"]) == row.lease_until

    receipt = f"/v1/receipts/{job['receipt']}"
    extended = api.post(f"{receipt}/extend", {"lease": 600.5, "progress": 0.5}).ok()
    assert extended["state"] == "running" and extended["lease_until"] > job["lease_until"]
    assert api.post(f"{receipt}/complete", {"result": [1]}).ok()["state"] == "completed"
    shown = api.get(f"/v1/jobs/{id}").ok()
    assert (shown["state"], shown["result"], shown["progress"]) == ("completed", [1], 0.5)
    assert tuple(shown) == row._fields

    api.post(f"{receipt}/complete").refused(409, "EQ001", "completed")
    assert api.post(f"{receipt}/complete", {"lost_ok": True}).ok()["state"] is None
    api.post("/v1/receipts/nonsense/complete").refused(400, "22023", "receipt")


def test_fail_and_release(server, api, queue):
    id = api.enqueue(queue)

    def use(verb, **fields):
        (job,) = api.claim(queue, wait=30)
        return api.post(f"/v1/receipts/{job['receipt']}/{verb}", fields).ok()["state"]

    assert use("release") == "ready"
    assert use("release", delay=0.01) == "scheduled"
    assert use("fail", error="first", retry_in="10 ms") == "scheduled"
    assert use("fail", error="second", permanent=True) == "dead"
    job = server.db.job(id)
    assert (job.attempt, job.last_error) == (2, "second")


def test_batches(server, api, queue):
    path = f"/v1/queues/{queue}/jobs"
    ids = api.post(path, {"jobs": [{"payload": n} for n in range(3)]}).ok(201)["ids"]
    api.post(path, {"jobs": [{}, {"max_attempts": -1}]}).refused(
        400, "22023", "jobs[1]: max_attempts")
    api.post(path, {"jobs": [{}, {"x": 1}]}).refused(400, "22023", "jobs[1]: unknown field")
    api.post(path, {"jobs": [{}], "delay": 1}).refused(400, "22023", "delay")
    api.post(path, {"jobs": {}}).refused(400, "22023", "array")
    assert api.post(path, {"jobs": []}).ok(201) == {"ids": []}

    jobs = api.claim(queue, max_jobs=10)
    assert [(job["id"], job["payload"]) for job in jobs] == list(zip(ids, range(3)))
    receipts = [job["receipt"] for job in jobs]
    server.db.call("cancel", ids[1])
    reply = api.post("/v1/receipts/complete", {"receipts": receipts, "lost_ok": False})
    reply.refused(409, "EQ001")
    assert api.post("/v1/receipts/complete", {"receipts": receipts}).ok() == {
        "ids": [ids[0], ids[2]], "lost": [receipts[1]]}
    api.post("/v1/receipts/complete", {"receipts": [None]}).refused(400, "22004")


def test_unique_keys(api, queue):
    path = f"/v1/queues/{queue}/jobs"
    id = api.enqueue(queue, unique_key="a/b c")
    assert api.post(path, {"unique_key": "a/b c"}).ok() == {"id": id}
    assert api.post(path, {"unique_key": "a/b c", "on_conflict": "skip"}).ok() == {"id": None}
    api.post(path, {"unique_key": "a/b c", "on_conflict": "error"}).refused(409, "23505")
    assert [job["id"] for job in api.get(f"{path}?unique_key=a%2Fb+c").ok()["jobs"]] == [id]
    assert api.request("DELETE", f"/v1/queues/{queue}/keys/a%2Fb%20c").ok() == {"cancelled": 1}


def test_an_earlier_queue_is_served_first(api, queue):
    second, first = api.enqueue(queue + "b"), api.enqueue(queue + "a")
    reply = api.post("/v1/claim", {"queues": [queue + "a", queue + "b"], "max_jobs": 5})
    assert [job["id"] for job in reply.ok()["jobs"]] == [first, second]
    api.post("/v1/claim").refused(400, "22004", "queues")
    api.post("/v1/claim", {"queues": []}).refused(400, "22023", "queues")


def test_changing_a_job(server, api, queue):
    path = f"/v1/jobs/{api.enqueue(queue, delay='1 day')}"
    moved = api.request("PATCH", path, {"run_at": "2099-05-01T09:00:00+02:00", "priority": 4}).ok()
    assert (moved["state"], moved["run_at"]) == ("scheduled", "2099-05-01T07:00:00+00:00")
    assert api.get(path).ok()["priority"] == 4
    api.request("PATCH", path, {"run_at": "2099-05-01T09:00:00"}).refused(400, "22023", "run_at")
    api.post(f"{path}/retry").refused(409, "55006", "scheduled")
    assert api.request("DELETE", path).ok()["state"] == "cancelled"
    api.request("DELETE", path).refused(409, "55006", "cancelled")
    api.request("PATCH", path, {"priority": 1}).refused(409, "55006")
    assert api.post(f"{path}/retry").ok()["state"] == "scheduled"

    server.db.call("configure_queue", queue, keep_completed="0")
    assert api.request("DELETE", path).ok()["state"] == "cancelled"
    for method, suffix in ("GET", ""), ("PATCH", ""), ("DELETE", ""), ("POST", "/retry"):
        api.request(method, path + suffix).refused(404, "P0002")
    api.get("/v1/jobs/99999999999999999999").refused(400, "22023", "id")


def test_waiting_for_a_job_to_finish(server, api, queue):
    id, other = api.enqueue(queue), api.enqueue(queue)
    assert api.get(f"/v1/jobs/{id}?wait=0.05").ok()["state"] == "ready"
    with api.start("GET", f"/v1/jobs/{id}?wait=5min") as waiting:
        api.request("DELETE", f"/v1/jobs/{other}").ok()
        server.db.call("complete", server.db.claim_one(queue).receipt, {"sum": 3})
        assert read_reply(waiting).ok()["result"] == {"sum": 3}
    api.get(f"/v1/jobs/{id}?wait=301").refused(400, "22023", "300")


def test_waiting_follows_a_job_to_its_dead_letter_queue(server, api, queue):
    server.db.call("configure_queue", queue, dead_letter_queue=queue + "dead")
    id = api.enqueue(queue)
    with api.start("GET", f"/v1/jobs/{id}?wait=300") as waiting:
        (job,) = api.claim(queue)
        api.post(f"/v1/receipts/{job['receipt']}/fail", {"permanent": True}).ok()
        server.db.call("complete", server.db.claim_one(queue + "dead").receipt)
        assert read_reply(waiting).ok()["state"] == "completed"


def pages(api, queue, query):
    after = ""
    while after is not None:
        page = api.get(f"/v1/queues/{queue}/jobs?{query}&after={after}").ok()
        yield [job["id"] for job in page["jobs"]]
        after = page["next"]


def test_listing_pages_through_every_state(server, api, queue):
    ids = [api.enqueue(queue, delay=3600 * (n % 3 == 2)) for n in range(9)]
    api.enqueue(queue + "other")
    api.claim(queue)
    server.db.call("cancel", ids[3])
    assert list(pages(api, queue, "limit=4")) == [ids[:4], ids[4:8], ids[8:]]
    assert list(pages(api, queue, "limit=9&order=desc")) == [ids[::-1]]
    assert list(pages(api, queue, "state=scheduled&limit=2")) == [[ids[2], ids[5]], [ids[8]]]
    assert list(pages(api, queue, "state=cancelled")) == [[ids[3]]]
    assert list(pages(api, queue, "state=completed")) == [[]]
    for query in "state=nope", "limit=0", "limit=1001", "after=x", "order=up", "stat=ready":
        api.get(f"/v1/queues/{queue}/jobs?{query}").refused(400, "22023", query.split("=")[0])


def test_listing_a_long_queue_that_lies_behind_another(server, api, queue):
    fill = "SELECT min(id), max(id) FROM errand.enqueue_many(%s, to_jsonb(array_fill(" \
        "'{}'::jsonb, ARRAY[101000]))) id"
    server.db.row(fill, queue + "first")
    low, high = server.db.row(fill, queue)
    listing = pages(api, queue, "limit=3")
    assert next(listing) == []
    assert next(listing) == [low, low + 1, low + 2]
    assert next(pages(api, queue, "limit=2&order=desc")) == [high, high - 1]
    for name in queue, queue + "first":
        server.db.call("drop_queue", name, True)


def test_a_page_of_large_jobs_is_short(server, api, queue):
    query = "SELECT errand.enqueue(%s, to_jsonb(repeat('x', 6000000))) FROM generate_series(1, 4)"
    ids = server.db.column(query, queue)
    assert list(pages(api, queue, "limit=100")) == [ids[:3], ids[3:]]


def test_managing_a_queue(server, api, queue):
    path = f"/v1/queues/{queue}"
    api.get(path).refused(404, "P0002")
    settings = {"lease": 1.5, "max_attempts": 1, "group_batch": True, "max_age": 86400}
    row = api.request("PATCH", path, {**settings, "backoff": "2 min"}).ok()
    assert row.items() >= {**settings, "backoff": 120, "paused": False}.items()
    assert tuple(row) == server.db.queue(queue)._fields
    assert api.request("PATCH", path, {"reset": ["lease"]}).ok()["lease"] == 30

    api.enqueue(queue)
    assert api.post(f"{path}/pause").ok() == {"paused": True}
    assert api.claim(queue) == []
    assert api.post(f"{path}/resume").ok() == {"paused": False}
    api.post(f"/v1/receipts/{api.claim(queue)[0]['receipt']}/fail").ok()
    assert [row["dead"] for row in api.get("/v1/queues").ok()["queues"]
            if row["queue"] == queue] == [1]
    assert api.post(f"{path}/retry-dead").ok() == {"retried": 1}
    assert api.post(f"{path}/purge", {"states": ["dead"]}).ok() == {"purged": 0}
    assert api.post(f"{path}/purge").ok() == {"purged": 1}

    api.enqueue(queue)
    api.request("DELETE", path).refused(409, "55006")
    api.request("DELETE", f"{path}?force=false", {"force": True}).refused(400, "22023", "both")
    assert api.request("DELETE", f"{path}?force=true").ok() == {"dropped": True}
    api.request("DELETE", path, {"force": True}).refused(404, "P0002")


def test_managing_a_cron(api, queue):
    path = f"/v1/crons/{queue}"
    cron = {"spec": "0 9 1 1 *", "queue": queue, "timezone": "Asia/Tokyo", "payload": [1],
            "priority": 2, "missed": "skip", "overlap": False, "max_attempts": 3}
    assert api.request("PUT", path, cron).ok()["next_run_at"].endswith("-01-01T00:00:00+00:00")
    api.request("PUT", path, {"queue": queue}).refused(400, "22004", "spec")
    assert api.post(f"{path}/pause").ok() == {"paused": True}
    (row,) = api.get("/v1/crons").ok()["crons"]
    assert row.items() >= {**cron, "paused": True}.items()
    assert api.post(f"{path}/resume").ok() == {"paused": False}
    assert api.request("DELETE", path).ok() == {"dropped": True}
    api.post(f"{path}/pause").refused(404, "P0002")


def test_workers_are_listed(api):
    def running():
        rows = api.get("/v1/workers").ok()["workers"]
        return {row["kind"] for row in rows if row["state"] == "running"}

    wait_until(lambda: running() >= {"http", "scheduler"})


@pytest.mark.parametrize("name", ["a/b", "a+b c", "100%", "é?#", "%2F", "'; --", '"\\', "jobs"])
def test_names_are_percent_encoded(server, api, name):
    assert server.db.job(api.enqueue(name)).queue == name
    assert api.get(f"/v1/queues/{quote(name, safe='')}").ok()["queue"] == name


def test_bad_paths_and_methods(api):
    for name in "%", "%4", "%zz", "a%FF", "a%00b", "a%0Ab", "%2A", "x" * 129:
        api.post(f"/v1/queues/{name}/jobs").refused(400, "22023")
    api.get("http://localhost/v1/crons").ok()
    for path in "/v1", "/v1/queues//jobs", "/v1/queues/a/b/jobs", "/v1/\xff":
        api.post(path).refused(404, "P0002")
    reply = api.get("/v1/claim")
    assert (reply.status, reply.headers["Allow"]) == (405, "POST")
    head = api.request("HEAD", "/healthz")
    assert (head.status, head.body) == (200, b"")
    api.post("/v1/queues/a/jobs?delay=20").refused(400, "22023", "delay")


def test_a_token_acts_as_its_role(server, api, queue):
    producer = server.login(server.role("produce", queue=queue))
    consumer = server.login(server.role("consume", queue=queue), name="fleet 7")
    reader = server.login(server.role("read", queue=queue))
    id = producer.enqueue(queue)
    api.enqueue(queue + "hidden")

    producer.post(f"/v1/queues/{queue}x/jobs").refused(403, "42501")
    producer.post(f"/v1/queues/{queue}/claim").refused(403, "42501")
    for path in f"/v1/jobs/{id}", f"/v1/queues/{queue}", f"/v1/queues/{queue}/jobs":
        consumer.get(path).refused(403, "42501")
        reader.get(path).ok()
    reader.request("PATCH", f"/v1/queues/{queue}").refused(403, "42501")
    assert [row["queue"] for row in reader.get("/v1/queues").ok()["queues"]] == [queue]
    assert consumer.claim(queue)[0]["id"] == id
    assert server.db.job(id).worker == "fleet 7"


def test_tokens_are_stored_hashed_and_end_when_dropped(server):
    client = server.login(name="short-lived")
    assert client.token[7:] not in str(server.db.rows("SELECT t::text FROM errand._token t"))
    client.get("/v1/crons", headers={"Authorization": f"bearer  {client.token} "}).ok()
    with raises("23505"):
        server.login(name="short-lived")
    assert "short-lived" in server.db.column("SELECT name FROM errand.tokens")
    assert [server.db.call("drop_token", "short-lived") for _ in range(2)] == [True, False]
    client.get("/v1/crons").refused(401, "42501")


def test_bad_tokens(server, api):
    for token in None, "x", api.token[:-1], api.token + "0", api.token.upper():
        for path in "/v1/queues", "/v1/nothing":
            reply = server.client(token).get(path)
            reply.refused(401, "42501")
            assert reply.headers["WWW-Authenticate"].startswith("Bearer")


def test_a_new_role_of_the_same_name_inherits_no_token(server):
    role = server.role()
    client = server.login(role)
    server.db.run(f"DROP ROLE {role}; CREATE ROLE {role} SUPERUSER")
    client.get("/v1/queues").refused(401, "42501", "dropped")


def test_only_owners_make_tokens_and_only_for_their_roles(server):
    owner, other = server.role("admin"), server.role()
    session = server.db.connect(user=owner)
    for call in ("create_token", "t", owner), ("drop_token", "t"):
        with raises("42501"):
            session.call(*call)
    assert session.rows("SELECT * FROM errand.tokens") == []

    server.db.run(f"ALTER DATABASE postgres OWNER TO {owner}")
    with raises("42501"):
        session.call("create_token", "t", other)
    server.client(session.call("create_token", "t", owner)).get("/v1/crons").ok()
    server.db.run("ALTER DATABASE postgres OWNER TO CURRENT_USER")
