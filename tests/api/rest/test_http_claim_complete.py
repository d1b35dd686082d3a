"""A claim's query parameters, the receipts that it completes, and reports of finished work."""
# flake8: noqa: F401,F811

import json
import socket

import pytest

from helpers import wait_until
from http_helpers import answered, api, frozen, queue, read_reply, server

# A body of this size goes to an offload worker at once.
LARGE = 2_200_000


def running_job(api, queue, **fields):
    api.enqueue(queue, **fields)
    (job,) = api.claim(queue, lease=600)
    return job


def ended_receipt(api, queue):
    receipt = running_job(api, queue)["receipt"]
    api.post(f"/v1/receipts/{receipt}/complete").ok()
    return receipt


def start_claim(api, queue, receipts, size=0, wait=120):
    body = json.dumps({"complete": receipts}).encode().ljust(size)
    return api.start("POST", f"/v1/queues/{queue}/claim?wait={wait}&max_jobs=10000", body)


def test_scalar_fields_can_be_in_the_query(server, api, queue):
    ids = [api.enqueue(queue) for _ in range(3)]
    jobs = api.post(f"/v1/queues/{queue}/claim?max_jobs=2&lease=5+min&worker=007&wait=1").ok()
    assert [job["id"] for job in jobs.pop("jobs")] == ids[:2] and jobs == {}
    api.post("/v1/claim?lease=300&worker=007", {"queues": [queue]}).ok()
    for job in map(server.db.job, ids):
        assert (job.worker, (job.lease_until - job.started_at).total_seconds()) == ("007", 300)
    api.post(f"/v1/queues/{queue}/claim?wait=1", {"wait": 2}).refused(400, "22023", "both")
    api.post(f"/v1/queues/{queue}/claim?max_jobs=few").refused(400, "22023", "max_jobs")


@pytest.mark.parametrize("settings, fields", [
    ({}, {}), ({"max_running": 1}, {}), ({}, {"group_key": "g"})])
def test_completing_and_claiming_take_one_commit(server, api, queue, settings, fields):
    server.db.call("configure_queue", queue, **settings)
    lost = ended_receipt(api, queue)
    first = running_job(api, queue, **fields)
    second = api.enqueue(queue, **fields)
    reply = api.post("/v1/claim", {"queues": [queue], "complete": [lost, first["receipt"]]}).ok()
    assert [job["id"] for job in reply["jobs"]] == [second] and reply["lost"] == [lost]
    assert server.db.state(first["id"]) == "completed"
    assert server.db.value("""SELECT (SELECT xmin FROM errand._finished WHERE id = %s)
        = (SELECT xmin FROM errand._active WHERE id = %s)""", first["id"], second)


def test_an_empty_list_loses_nothing(api, queue):
    assert api.post(f"/v1/queues/{queue}/claim", {"complete": []}).ok() == {"jobs": [], "lost": []}


@pytest.mark.parametrize("size", [0, LARGE], ids=["in_a_batch", "offloaded"])
def test_completions_commit_before_the_wait_and_are_not_lost_after_it(server, api, queue, size):
    lost, job = ended_receipt(api, queue), running_job(api, queue)
    with start_claim(api, queue, [job["receipt"], lost], size) as poll:
        server.db.wait_for_state(job["id"], "completed")
        server.wait_for_polls(queue)
        assert not answered(poll)
        id = server.db.enqueue(queue)
        reply = read_reply(poll).ok()
    assert [job["id"] for job in reply["jobs"]] == [id] and reply["lost"] == [lost]


def test_lost_is_right_when_the_wait_runs_out(api, queue):
    lost, job = ended_receipt(api, queue), running_job(api, queue)
    with start_claim(api, queue, [job["receipt"], lost], wait=0.1) as poll:
        assert read_reply(poll).ok() == {"jobs": [], "lost": [lost]}


def test_lost_is_right_when_the_claim_turns_out_long(server, api, queue):
    """The run after the wait is rolled back, and repeated in another process."""
    lost, job = ended_receipt(api, queue), running_job(api, queue)
    with start_claim(api, queue, [job["receipt"], lost]) as poll:
        server.wait_for_polls(queue)
        server.db.run("SELECT count(errand.enqueue(%s)) FROM generate_series(1, 10000)", queue)
        reply = read_reply(poll).ok()
    assert len(reply["jobs"]) == 10000 and reply["lost"] == [lost]


def test_a_run_that_met_a_lock_leaves_no_trace(server, api, queue):
    free, held = running_job(api, queue), running_job(api, queue)
    holder = server.db.connect()
    holder.run("BEGIN")
    holder.call_rows("extend", held["receipt"])
    with start_claim(api, queue, [free["receipt"], held["receipt"]], wait=0) as poll:
        wait_until(lambda: server.db.value(
            "SELECT xmax::text <> '0' FROM errand._active WHERE id = %s", free["id"]))
        assert server.db.state(free["id"]) == "running"
        holder.close()
        assert read_reply(poll).ok() == {"jobs": [], "lost": []}
    assert server.db.state(free["id"]) == server.db.state(held["id"]) == "completed"


@pytest.mark.parametrize("size", [0, LARGE], ids=["in_a_batch", "offloaded"])
def test_a_failed_commit_is_reported_rather_than_waited_on(server, api, queue, size):
    job = running_job(api, queue)
    server.db.run("""
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE 'not today' USING ERRCODE = '22000'; END $$;
        CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON errand._finished
            DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse()""")
    try:
        with start_claim(api, queue, [job["receipt"]], size) as poll:
            reply = read_reply(poll)
    finally:
        server.db.run("DROP FUNCTION refuse CASCADE")
    reply.refused(400, "22000", "not today")
    assert reply.json["error"]["hint"] is None and server.db.state(job["id"]) == "running"


def test_a_client_that_has_left_completes_its_jobs_and_takes_none(server, api, queue):
    job = running_job(api, queue)
    waiting = api.enqueue(queue)
    with frozen(server):
        poll = start_claim(api, queue, [job["receipt"]])
        poll.shutdown(socket.SHUT_WR)
    with poll:
        server.db.wait_for_state(job["id"], "completed")
    assert server.db.state(waiting) == "ready"


def test_an_error_says_whether_the_completions_stand(server, api, queue):
    job = running_job(api, queue)
    client = server.login(server.role("consume", queue=queue), "leaving")
    body = {"complete": [job["receipt"]]}
    client.post(f"/v1/queues/{queue}x/claim", body).refused(403, "42501")
    client.post(f"/v1/queues/{queue}/claim", {"complete": [job["receipt"], "junk"]}).refused(
        400, "22023", "junk")
    client.post(f"/v1/queues/{queue}/claim", {"complete": [job["receipt"]] * 10001}).refused(
        400, "22023", "10000")
    assert server.db.state(job["id"]) == "running"

    with start_claim(client, queue, [job["receipt"]]) as poll:
        server.db.wait_for_state(job["id"], "completed")
        server.db.call("drop_token", "leaving")
        read_reply(poll).refused(401, "42501", "before it began to wait stands")


@pytest.mark.parametrize("verb, field", [("complete", "result"), ("extend", "progress")])
@pytest.mark.parametrize("sent, stored", [
    (b'"a\\u0000b\0"', "a\ufffdb\ufffd"),
    (b'{"\\ud83d": ["\\ude00", "\\ud83d\\ude00", "\\ud83dx"]}',
     {"\ufffd": ["\ufffd", "\U0001f600", "\ufffdx"]}),
    (b'"caf\xe9\n"', "caf\ufffd\n"),
    (b'[NaN, -Infinity, Infinity, -1, "NaN \\\\u0000"]',
     ["NaN", "-Infinity", "Infinity", -1, "NaN \\u0000"]),
], ids=["zero", "surrogates", "bytes", "numbers"])
def test_a_report_of_work_is_cleaned(server, api, queue, verb, field, sent, stored):
    job = running_job(api, queue)
    api.post(f"/v1/receipts/{job['receipt']}/{verb}", b'{"%s": %s}' % (field.encode(), sent)).ok()
    assert getattr(server.db.job(job["id"]), field) == stored


def test_a_checkpoint_is_cleaned(api, queue):
    path = f"/v1/receipts/{running_job(api, queue)['receipt']}/checkpoint"
    assert api.post(path, {"step": "s", "value": "a\0\ud83d"}).ok() == {"value": "a\ufffd\ufffd"}


def test_a_claim_gets_the_job_that_waited_for_the_one_it_completes(api, queue):
    first = running_job(api, queue)
    second = api.enqueue(queue, after=[first["id"]])
    assert [job["id"] for job in api.claim(queue, complete=[first["receipt"]])] == [second]
