"""What each reply does to the job and to its webhook."""

import asyncio
import time
from datetime import timedelta
from email.utils import formatdate

import pytest

from helpers import SANITIZED, wait_until
from webhook_helpers import (
    count_jobs, enqueue_many, hang, peak_memory, reply, wait_for_jobs,
    wait_for_webhook, webhook)


def attempts(db):
    return db.value("SELECT sum(attempt) FROM errand.jobs")


def test_the_body_becomes_the_result(db, receiver):
    cases = [
        (reply(204), ""),
        (reply(200, b"done"), "done"),
        (reply(200, b"7"), "7"),
        (reply(200, b"7", content_type="application/JSON; charset=utf-8"), 7),
        (reply(200, b' [1, {"a": null}]'), [1, {"a": None}]),
        (reply(200, b'["\\u0000"]'), '["\\u0000"]'),
        (reply(200, b"{broken"), "{broken"),
        (reply(200, b"[1e99999]"), "[1e99999]"),
        (reply(200, b"[" * 5000 + b"]" * 5000), "[" * 5000 + "]" * 5000),
        (reply(200, b"a\0b\xff\xc3"), "a\ufffdb\ufffd\ufffd"),
        (reply(200, b"x" + "é".encode() * 9000), "x" + "é" * 8191 + "\ufffd"),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + reply(202, b"later"), "later"),
    ]
    receiver.answer = lambda request: cases[request.json["n"]][0]
    enqueue_many(db, len(cases))
    wait_for_jobs(db, len(cases))
    assert db.column("SELECT result->'body' FROM errand.jobs ORDER BY id") == [
        body for _, body in cases]


def test_other_statuses_fail_and_hold_nothing(db, receiver):
    db.call("configure_queue", "q", max_attempts=3, backoff="0")
    cases = [
        (reply(500, b"oops\0\xff" + b"x" * 9000), 3, "HTTP 500: oops\ufffd\ufffdxxx"),
        (reply(404), 3, "HTTP 404"),
        (reply(429), 3, "HTTP 429"),
        (reply(307, location=receiver.url + "/elsewhere"), 3, "HTTP 307"),
        (reply(202, errand_lease="soon"), 3, "HTTP 202, but Errand-Lease"),
        (reply(422, b"no such user", errand_retry="No"), 1, "HTTP 422: no such user"),
        (reply(410, errand_retry="no"), 1, "HTTP 410"),
        (reply(503, errand_retry="no", retry_after=60), 1, "HTTP 503"),
    ]
    receiver.answer = lambda request: cases[request.json["n"]][0]
    ids = enqueue_many(db, len(cases))
    wait_for_jobs(db, len(cases), "dead")
    for id, (_, attempt, error) in zip(ids, cases):
        job = db.job(id)
        assert job.attempt == attempt and job.last_error.startswith(error)
        assert len(job.last_error) < 600
        sent = [request.headers for request in receiver.requests if request.id == id]
        assert [int(each["errand-attempt"]) for each in sent] == [1, 2, 3][:attempt]
        assert len({each["webhook-id"] for each in sent}) == 1
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == len(cases)
    assert {request.path for request in receiver.requests} == {"/hook"}
    assert webhook(db).state == "active"


def test_a_folded_first_header_harms_no_other_job(db, receiver):
    """Some versions of libcurl refuse it, and some read it as a header."""
    db.call("configure_queue", "q", max_attempts=1)
    db.call("set_webhook", "q", receiver.url, concurrency=1)
    folded = b"HTTP/1.1 200 OK\r\n X-Folded: 1\r\nContent-Length: 0\r\n\r\n"
    receiver.answer = lambda request: folded if request.json["n"] % 2 else reply(200)
    ids = enqueue_many(db, 21)
    assert [db.wait_for_state(id, "completed").attempt for id in ids[::2]] == [1] * 11


def test_a_lease_leaves_the_job_to_its_receipt(db, receiver):
    db.call("set_webhook", "q", receiver.url, concurrency=1)
    db.call("set_webhook", "q", receiver.url, tenant="t")
    receiver.answer = reply(202, errand_lease=3600)
    enqueue_many(db, 2)
    wait_until(lambda: db.value("""SELECT count(*) = 2 FROM errand.jobs
        WHERE lease_until BETWEEN now() + '59 min' AND now() + '61 min'"""))
    for request in receiver.requests:
        db.call("complete", request.headers["errand-receipt"], {"by": "receipt"})

    # A tenant's webhook has no receipt, so it cannot hold a job.
    assert db.wait_for_state(db.enqueue("q", tenant="t"), "completed").result["status"] == 202


@pytest.mark.parametrize("status", [200, 500])
def test_a_job_stays_as_the_receiver_left_it(db, receiver, status):
    session = db.connect()

    def answer(request):
        session.call("suspend", request.headers["errand-receipt"], "wait", signals=["go"])
        return reply(status)

    receiver.answer = answer
    id = db.enqueue("q")
    wait_for_webhook(db, last_status=status)
    assert (db.state(id), db.job(id).last_error) == ("blocked", None)
    receiver.answer = reply()
    db.call("signal", id, "go")
    db.wait_for_state(id, "completed")


def test_a_job_that_the_receiver_still_holds_keeps_no_other_waiting(db, receiver):
    session = db.connect()

    def answer(request):
        receiver.answer = reply()
        session.run("BEGIN")
        session.call("extend", request.headers["errand-receipt"])
        return reply()

    receiver.answer = answer
    held = db.enqueue("q")
    wait_for_webhook(db, last_status=200)
    db.wait_for_state(db.enqueue("q"), "completed")
    assert db.state(held) == "running"
    session.run("COMMIT")
    assert db.wait_for_state(held, "completed").attempt == 1


@pytest.mark.parametrize("tenant, status", [(None, 429), ("t", 503)])
def test_nothing_is_sent_before_retry_after(db, receiver, tenant, status):
    db.call("set_webhook", "q", receiver.url, tenant=tenant, concurrency=4)
    receiver.answer = receiver.later(reply(status, retry_after=1))
    enqueue_many(db, 50, tenant=lambda n: tenant)
    receiver.wait_for(4)
    receiver.answer = reply()
    refused_at = time.time()
    receiver.go()
    wait_for_jobs(db, 50)
    assert len(receiver.requests) == 54 and attempts(db) == 50
    assert receiver.requests[4].at >= refused_at + 1
    assert webhook(db, "q", tenant).state == "active"


def test_a_hold_outlasts_a_transaction_that_has_the_webhooks_row(db, receiver):
    receiver.answer = reply(429, retry_after=3600)
    holder = db.connect()
    holder.run("BEGIN; SELECT errand.rotate_webhook_secret('q')")
    db.enqueue("q")
    receiver.wait_for(1)
    time.sleep(5.5)  # longer than an idle worker stays
    holder.run("COMMIT")
    wait_for_webhook(db, state="held")
    assert len(receiver.requests) == 1


def test_retry_after_as_a_date_and_for_at_most_a_day(db, receiver):
    waits = {"date": formatdate(time.time() + 3600, usegmt=True), "long": 10 ** 12}
    receiver.answer = lambda request: reply(429, retry_after=waits[request.path[1:]])
    for name, hours in ("date", 1), ("long", 24):
        db.call("set_webhook", name, f"{receiver.url}/{name}")
        db.enqueue(name, tenant="t")
        row = wait_for_webhook(db, name, state="held")
        left = row.state_until - db.value("SELECT now()")
        assert abs(left - timedelta(hours=hours)) < timedelta(minutes=1)
        assert (row.last_status, row.last_error) == (429, "HTTP 429")
        assert db.queue(name).stall_reason.startswith("webhook is held until 2")
    receiver.answer = reply()
    assert db.call("resume_webhooks") == 2
    wait_until(lambda: attempts(db) == 2 and count_jobs(db, "completed", "long") == 1)


@pytest.mark.parametrize("tenant", [None, "t"])
def test_a_webhook_is_gone_until_it_is_set_again(db, receiver, tenant):
    db.call("set_webhook", "q", receiver.url, tenant=tenant)
    receiver.answer = reply(410)
    db.enqueue("q", tenant=tenant)
    wait_for_webhook(db, "q", tenant, state="gone", state_until=None)
    enqueue_many(db, 5, tenant=lambda n: tenant)
    assert "is gone" in db.queue("q").stall_reason
    receiver.answer = reply()

    db.call("set_webhook", "q", receiver.url, tenant="other")
    db.wait_for_state(db.enqueue("q", tenant="other"), "completed")
    assert (count_jobs(db, "ready"), attempts(db), len(receiver.requests)) == (6, 1, 2)
    db.call("set_webhook", "q", receiver.url, tenant=tenant)
    wait_for_jobs(db, 7)


def test_a_reply_from_the_old_url_says_nothing_of_the_new(db, receiver):
    receiver.answer = receiver.later(reply(410))
    db.enqueue("q")
    receiver.wait_for(1)
    receiver.answer = reply()
    db.call("set_webhook", "q", receiver.url + "/new")
    receiver.go()
    wait_for_jobs(db, 1)
    assert webhook(db).state == "active"


def next_probe(db, receiver, tenant=None):
    """Skips the wait for a probe that fails. Returns it, and the wait that follows."""
    sent = len(receiver.requests)
    db.call("fast_forward", "q", "1 hour")
    probe = receiver.wait_for(sent + 1)[sent]
    row = wait_until(lambda: (row := webhook(db, "q", tenant)).state_until
                     and row.state_until.timestamp() > probe.at and row)
    return probe, row.state_until.timestamp() - probe.at


@pytest.mark.parametrize("tenant, outage", [(None, reply(502)), ("t", None)])
def test_a_receiver_is_down_for_a_weekend(db, receiver, tenant, outage):
    db.call("set_webhook", "q", receiver.url, tenant=tenant, concurrency=8)
    db.call("configure_queue", "q", backoff="0", max_attempts=10)
    receiver.answer = outage
    enqueue_many(db, 60, tenant=lambda n: tenant)
    wait_for_webhook(db, "q", tenant, state="held", running=0)
    assert "is held until" in db.queue("q").stall_reason

    waits = [next_probe(db, receiver, tenant)[1] for _ in range(11)]
    assert waits[0] < waits[3] < waits[5] and 300 <= waits[-1] < 330
    wait_for_jobs(db, 60, "ready")
    assert attempts(db) == 5

    # Each reply lets one more request go.
    at_once = []

    async def answer(request):
        at_once.append(receiver.open)
        await asyncio.sleep(0.02)
        return reply()

    receiver.answer = answer
    db.call("fast_forward", "q", "1 hour")
    wait_for_jobs(db, 60)
    assert at_once[:2] == [1, 1] and max(at_once[:3]) <= 2 and max(at_once[:7]) <= 4
    assert max(at_once) <= 8 and attempts(db) == 65
    assert webhook(db, "q", tenant).state == "active"


@pytest.mark.parametrize("tenant", [None, "t"])
def test_jobs_that_always_fail_do_not_keep_a_webhook_held(db, receiver, tenant):
    db.call("set_webhook", "q", receiver.url, tenant=tenant)
    db.call("configure_queue", "q", backoff="0", max_attempts=0)
    receiver.answer = lambda request: reply(200 if request.json == "good" else 504)
    enqueue_many(db, 6, tenant=lambda n: tenant, priority=lambda n: [-9, -9, -9, -5, 0, 7][n])
    wait_for_webhook(db, "q", tenant, state="held", running=0)
    good = db.enqueue("q", '"good"', tenant=tenant)
    sent = len(receiver.requests)

    def is_done():
        db.call("fast_forward", "q", "10 min")
        return db.state(good) == "completed"

    wait_until(is_done)
    assert [request.id for request in receiver.requests].index(good) - sent < 10


def test_a_timeout_drops_the_request_and_a_probe_keeps_its_attempt(db, receiver):
    db.call("configure_queue", "q", backoff="0", max_attempts=0, timeout="1 hour")
    receiver.answer = hang
    ids = enqueue_many(db, 5, timeout=lambda n: "1 s")
    row = wait_for_webhook(db, state="held", running=0)
    assert row.last_status is None and "timed out" in row.last_error
    wait_until(lambda: all(request.dropped for request in receiver.requests[:5]))
    assert "timed out" in db.job(ids[0]).last_error
    used = attempts(db)
    next_probe(db, receiver)
    wait_for_jobs(db, 5, "ready")
    assert attempts(db) == used


def test_memory_is_bounded_with_huge_replies_and_payloads(db, receiver):
    async def endless(request):
        request.writer.write(b"HTTP/1.1 %d X\r\nContent-Length: 1000000000\r\n\r\n"
                             % [200, 500][request.json["n"] % 2])
        for _ in range(1000):
            request.writer.write(b"\0x" * 500_000)
            await request.writer.drain()

    receiver.answer = endless
    enqueue_many(db, 8, max_attempts=lambda n: 1)
    wait_for_jobs(db, 4)
    wait_for_jobs(db, 4, "dead")
    assert db.column("SELECT DISTINCT length(result->>'body') FROM errand.jobs"
                     " WHERE state = 'completed'") == [16384]
    before = peak_memory(db)

    # Were they all in flight, as their concurrency allows, they would take 128 MB.
    receiver.answer = receiver.later()
    db.run("SELECT errand.enqueue('q', to_jsonb(repeat('x', 8000000)))"
           " FROM generate_series(1, 16)")
    receiver.wait_for(8 + 9)
    db.call("set_webhook", "other", receiver.url)
    receiver.answer = reply()
    db.wait_for_state(db.enqueue("other"), "completed")
    assert count_jobs(db, "running") == 9
    receiver.go()
    wait_for_jobs(db, 4 + 16)
    assert sum(len(request.body) == 8_000_002 for request in receiver.requests) == 16
    assert peak_memory(db) - before < 150e6 or SANITIZED


def test_large_bodies_that_hang_leave_room_for_small_ones(db, receiver):
    # Each payload is small as it is stored, and 7.8 MB as text.
    receiver.answer = receiver.later()
    for tenant in "abcdef":
        db.call("set_webhook", "q", receiver.url, tenant=tenant)
    db.run("""SELECT errand.enqueue('q', to_jsonb(array_fill(1e130000, '{60}')), tenant => t)
        FROM unnest('{a,b,c,d,e,f}'::text[]) t, generate_series(1, 4)""")
    receiver.wait_for(16)
    receiver.answer = reply()
    db.call("set_webhook", "other", receiver.url)
    db.enqueue("other")
    wait_for_jobs(db, 1, queue="other", timeout=10)
    assert count_jobs(db, "completed") == 0
    wait_for_jobs(db, 16, "running")
    receiver.go()
    wait_for_jobs(db, 24)
    assert attempts(db) == 25
