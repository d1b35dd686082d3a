"""POST .../payloads: the body is the payload, and the options are in the query."""
# flake8: noqa: F401,F811

from datetime import datetime, timedelta, timezone

import pytest

from http_helpers import api, queue, server

JSON = "application/json"


def send(api, queue, body=b"x", content_type=None, query=""):
    return api.post(f"/v1/queues/{queue}/payloads?{query}", body, {"Content-Type": content_type})


@pytest.mark.parametrize("content_type, body, payload", [
    (JSON, b'{"jobs": [1], "delay": 5}', {"jobs": [1], "delay": 5}),
    ("Application/JSON ; charset=UTF-8", b"\xef\xbb\xbf[1, 2]\r\n", [1, 2]),
    ("application/cloudevents+json", b'"text"', "text"),
    (JSON, b"null", None),
    (None, b'{"a": 1}', '{"a": 1}'),
    (None, b"", ""),
    ("application/x-www-form-urlencoded", b"Action=a+b&c=%20", "Action=a+b&c=%20"),
    ("text/plain; note=/json", '\ufeff é "\\u0000"\r\n'.encode(), ' é "\\u0000"\r\n'),
    ("application/jsonl", b"1\n2\n", "1\n2\n"),
    pytest.param("text/csv", b"a,b\n" * 5000, "a,b\n" * 5000, id="large"),
])
def test_the_content_type_says_how_the_body_is_read(server, api, queue, content_type, body,
                                                    payload):
    assert server.db.job(send(api, queue, body, content_type).ok(201)["id"]).payload == payload


@pytest.mark.parametrize("content_type, body, code, text", [
    (JSON, b"", "22P02", "empty"),
    (JSON, b"{oops", "22P02", "oops"),
    (JSON, b'"\\u0000"', "22P05", "base64"),
    ("text/plain", b"caf\xe9", "22021", "offset 3"),
    ("text/plain", "text".encode("utf-16"), "22021", "UTF-16"),
    ("application/octet-stream", b"abc\0", "22021", "0x00"),
])
def test_a_body_that_cannot_be_stored_is_refused(api, queue, content_type, body, code, text):
    send(api, queue, body, content_type).refused(400, code, text)


def test_options_come_from_the_query(server, api, queue):
    query = "priority=-3&delay=90&max_attempts=2&unique_key=007&group_key=a%26b&unique_for=1+hour"
    job = server.db.job(send(api, queue, query=query).ok(201)["id"])
    assert (job.priority, job.max_attempts, job.unique_key, job.group_key) == (-3, 2, "007", "a&b")
    assert job.run_at - job.enqueued_at == timedelta(seconds=90)
    assert send(api, queue, query="unique_key=007&priority=").ok(200) == {"id": job.id}
    send(api, queue, query="unique_key=007&on_conflict=error").refused(409, "23505")


@pytest.mark.parametrize("time", [
    "2031-05-01T07:00:00Z", "2031-05-01T09:00:00%2B02:00",
    "2031-05-01+09:00:00%2B02", "2031-05-01%2005:00:00-02:00"])
def test_a_time_in_the_query(server, api, queue, time):
    job = server.db.job(send(api, queue, query=f"run_at={time}").ok(201)["id"])
    assert job.run_at == datetime(2031, 5, 1, 7, tzinfo=timezone.utc)


@pytest.mark.parametrize("time", [
    "2031-05-01T09:00:00+02:00", "2031-05-01+09:00:00+02", "2031-05-01T09:00+0200"])
def test_a_plus_sign_that_was_not_escaped_is_named(api, queue, time):
    error = send(api, queue, query=f"run_at={time}").ok(400)["error"]
    assert "run_at" in error["message"] and "%2B" in error["hint"]


@pytest.mark.parametrize("query, text", [
    ("priority=1.5", "priority"), ("max_attempts=9999999999", "max_attempts"),
    ("delay=soon", "delay"), ("delay=1&delay=2", "twice"), ("run_at=2031-05-01+09:00:00", "run_at"),
    ("metadata=%7B%7D", "metadata"), ("payload=1", "payload"), ("on_conflict=maybe", "maybe")])
def test_a_bad_option_is_named(api, queue, query, text):
    send(api, queue, query=query).refused(400, "22023", text)


def test_a_tenant_is_an_option_too_and_a_batch_entry_s_queue_is_not(server, api, queue):
    job = server.db.job(send(api, queue, query="tenant=acme&timeout=30").ok(201)["id"])
    assert (job.tenant, job.timeout) == ("acme", timedelta(seconds=30))
    send(api, queue, query="queue=other").refused(400, "22023", "unknown")


def test_it_needs_produce_access(server, queue):
    send(server.login(server.role("consume")), queue).refused(403, "42501")
    send(server.login(server.role("produce")), queue).ok(201)
