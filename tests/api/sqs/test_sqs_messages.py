"""Sending, receiving and deleting messages over SQS, in both protocols."""

import hashlib
import http.client
import json
import time
import uuid

import pytest
from psycopg.types.json import Jsonb

from helpers import background, wait_until
from http_helpers import frozen, server
from sqs_helpers import MIB, NO_QUEUE, bodies, create_queue, endpoint, job_id, queue, refused, sqs

BAD_VALUE = "InvalidParameterValue"
PREFIX = "AWS.SimpleQueueService."


def md5(text):
    return hashlib.md5(text.encode()).hexdigest()


def string(value, type="String"):
    return {"DataType": type, "StringValue": value}


def entries(*texts, **params):
    return [{"Id": f"e{i}", "MessageBody": text, **params} for i, text in enumerate(texts)]


def outcomes(reply):
    done = {entry["Id"]: "ok" for entry in reply.get("Successful", [])}
    return {**done, **{entry["Id"]: entry["Code"] for entry in reply.get("Failed", [])}}


@pytest.mark.parametrize("body", [
    "x", " a+b=c&d%20 ", '{"b": 1.0,  "a": [1e3]}', "<![CDATA[&amp;]]>", "\r\n\r\t\\u0000\\",
    "é\u2028\ufffd\U0001F600\U0010FFFF", pytest.param("é" * (MIB // 2), id="largest"),
])
def test_a_body_comes_back_byte_for_byte(endpoint, queue, body):
    sent = queue.send(body)
    assert sent["MD5OfMessageBody"] == md5(body)
    assert "MD5OfMessageAttributes" not in sent and "SequenceNumber" not in sent
    assert endpoint.db.job(job_id(sent)).payload == body

    message = queue.receive_one()
    assert (message["Body"], message["MD5OfBody"]) == (body, md5(body))
    assert uuid.UUID(message["MessageId"]) == uuid.UUID(sent["MessageId"])
    assert queue.depths() == (0, 1, 0)
    queue.delete(message)
    assert endpoint.db.state(job_id(sent)) == "completed"


@pytest.mark.parametrize("attributes, digest", [
    ({"k": string("x")}, "a45daa70926828a2f0a1db3418e6feb4"),
    ({"timestamp": string("1493147359900", "Number")}, "235c5c510d26fb653d073faed50ae77c"),
    ({"Hello": string("There"), "General": string("Kenobi")}, "fca026605781cb4126a1e9044df24232"),
])
def test_attribute_digests_match_those_of_aws(queue, attributes, digest):
    assert queue.send("x", MessageAttributes=attributes)["MD5OfMessageAttributes"] == digest
    message = queue.receive_one()
    assert message["MessageAttributes"] == attributes
    assert message["MD5OfMessageAttributes"] == digest


def test_metadata_arrives_as_attributes(endpoint, queue):
    """The digests are two of AWS's, from above."""
    left_out = {"flag": True, "none": None, "list": [1], "map": {"a": "b"}, "empty": "",
                "a b": "x", "AWS.x": "x", "a..b": "x", "x" * 257: "x", "bell": "\a", "big": 10**127}
    metadata = {"Hello": "There", "General": "Kenobi", **left_out}
    endpoint.db.call("subscribe", queue.name, queue.name)
    endpoint.db.call_rows("publish", queue.name, metadata=metadata)
    endpoint.db.enqueue(queue.name, metadata={"timestamp": 1493147359900})
    assert [(message["MessageAttributes"], message["MD5OfMessageAttributes"])
            for message in queue.receive()] == [
        ({"Hello": string("There"), "General": string("Kenobi")},
         "fca026605781cb4126a1e9044df24232"),
        ({"timestamp": string("1493147359900", "Number")}, "235c5c510d26fb653d073faed50ae77c")]


def test_ten_attributes_of_the_metadata_are_chosen_from_those_asked_for(endpoint, queue):
    def receive(*names):
        (message,) = queue.receive_message(
            MessageAttributeNames=list(names), VisibilityTimeout=0)["Messages"]
        return message.get("MessageAttributes", {}), message.get("MD5OfMessageAttributes")

    id = job_id(queue.send("x", MessageAttributes={"z": string("sent")}))
    endpoint.db.call("update_job", id, metadata={
        "z": "later", "k": "x", "traceparent": "00-1", "tracestate": "a=b",
        **{f"app.{n:02}": n + 0.5 for n in range(20)}})
    assert receive("All")[0] == {
        "z": string("sent"), "traceparent": string("00-1"), "tracestate": string("a=b"),
        **{f"app.{n:02}": string(f"{n}.5", "Number") for n in range(7)}}
    assert sorted(receive("app.*")[0]) == [f"app.{n:02}" for n in range(10)]
    assert receive("k") == ({"k": string("x")}, "a45daa70926828a2f0a1db3418e6feb4")
    assert receive("z")[0] == {"z": string("sent")}
    assert receive() == receive("absent") == ({}, None)


def test_binary_attributes_are_digested_as_bytes_in_byte_order(queue):
    attributes = {"a": {"DataType": "Binary.gz", "BinaryValue": b"\0\xff"}, "Z": string("é")}
    encoded = (b"\0\0\0\1Z\0\0\0\6String\1\0\0\0\2\xc3\xa9"
               b"\0\0\0\1a\0\0\0\x09Binary.gz\2\0\0\0\2\0\xff")
    sent = queue.send("x", MessageAttributes=attributes)
    assert sent["MD5OfMessageAttributes"] == hashlib.md5(encoded).hexdigest()
    assert queue.receive_one()["MessageAttributes"] == attributes


def test_only_the_attributes_asked_for_are_returned_and_digested(queue):
    queue.send("x", MessageAttributes={name: string("x") for name in ("k", "a.1", "a.2")})
    for names, expected in [([], []), (["k", "no"], ["k"]), (["a.*"], ["a.1", "a.2"]),
                            (["a", "a.1", "a.1", "kk", "kk.*", ""], ["a.1"]),
                            (["a.0", "a", "a.1", "a.*", "a.1.*", "z.*"], ["a.1", "a.2"]),
                            *[([all], ["a.1", "a.2", "k"]) for all in ("ALL", "*", ".*")]]:
        message = queue.receive_one(
            MessageAttributeNames=names, AttributeNames=[], VisibilityTimeout=0)
        assert sorted(message.get("MessageAttributes", {})) == expected
        assert "Attributes" not in message
        assert ("MD5OfMessageAttributes" in message) == bool(expected)
        if expected == ["k"]:
            assert message["MD5OfMessageAttributes"] == "a45daa70926828a2f0a1db3418e6feb4"


def test_system_attributes(queue):
    before = int(time.time() * 1000)
    trace = {"AWSTraceHeader": string("Root=1-abc")}
    assert "MD5OfMessageSystemAttributes" in queue.send("x", MessageSystemAttributes=trace)
    first = queue.receive_one(VisibilityTimeout=0)["Attributes"]
    assert queue.receive_one()["Attributes"] == {**first, "ApproximateReceiveCount": "2"}
    sent = int(first.pop("SentTimestamp"))
    assert before <= sent <= int(first.pop("ApproximateFirstReceiveTimestamp")) <= time.time() * 1e3
    assert first == {
        "SenderId": "000000000000", "ApproximateReceiveCount": "1", "AWSTraceHeader": "Root=1-abc"}


def test_an_attribute_name_may_have_letters_beyond_ascii(queue):
    attributes = {"größe": string("x"), "é" * 256: string("y")}
    digest = queue.send("x", MessageAttributes=attributes)["MD5OfMessageAttributes"]
    message = queue.receive_one()
    assert message["MessageAttributes"] == attributes
    assert message["MD5OfMessageAttributes"] == digest


def test_bad_messages_are_refused(queue):
    for body in ["\0", "a\x1b", "\ufffe", "\uffff"]:
        with refused("InvalidMessageContents"):
            queue.send(body)
    with refused("MissingParameter"):
        queue.send("")
    with refused(BAD_VALUE):
        queue.send("x" * (MIB + 1))
    for params in [
        {"DelaySeconds": 901}, {"DelaySeconds": -1}, {"MessageDeduplicationId": "d"},
        {"MessageGroupId": "a b"}, {"MessageSystemAttributes": {"Other": string("x")}},
        {"MessageAttributes": {f"a{i}": string("x") for i in range(11)}},
        *[{"MessageAttributes": {name: string("x")}}
          for name in ["AWS.x", "amazon.x", ".a", "a.", "a..b", "a b", "§", "\uffff", "é" * 257,
                       "a" * 257]],
        *[{"MessageAttributes": {"a": value}} for value in [
            string(""), string("\1"), string("x", "Text"), string("x", "String."),
            string("x", "Binary"), {"StringValue": "x"},
            *[string(bad, "Number") for bad in ["one", "0x1", "1e127", "1" * 39, "-", "1e"]]]],
    ]:
        with refused(BAD_VALUE):
            queue.send("x", **params)
    assert queue.depths() == (0, 0, 0)


def test_bad_receives_are_refused(queue):
    for params in [{"count": 0}, {"count": 11}, {"WaitTimeSeconds": 21},
                   {"VisibilityTimeout": 43201}]:
        with refused(BAD_VALUE):
            queue.receive(**params)
    with refused(NO_QUEUE):
        queue.client.receive_message(QueueUrl=queue.url + "-absent")


def test_attributes_count_towards_the_size(sqs):
    queue = create_queue(sqs, MaximumMessageSize=1024)
    queue.send("x" * 1016, MessageAttributes={"k": string("v")})
    with refused(BAD_VALUE):
        queue.send("x" * 1017, MessageAttributes={"k": string("v")})


def test_a_batch_fails_entry_by_entry(sqs):
    queue = create_queue(sqs, MaximumMessageSize=1024)
    reply = queue.send_message_batch(Entries=entries("\0", "b", "x" * 1025, *"defghij"))
    assert outcomes(reply) == {
        **{f"e{i}": "ok" for i in range(10)}, "e0": "InvalidMessageContents", "e2": BAD_VALUE}
    assert all(entry["SenderFault"] is True for entry in reply["Failed"])
    messages = queue.receive()
    assert bodies(messages) == list("bdefghij")
    assert [(entry["MessageId"], entry["MD5OfMessageBody"]) for entry in reply["Successful"]] == [
        (message["MessageId"], message["MD5OfBody"]) for message in messages]

    handles = [{"Id": m["Body"], "ReceiptHandle": m["ReceiptHandle"]} for m in messages[:2]]
    handles.append({"Id": "bad", "ReceiptHandle": "nonsense"})
    expected = {"b": "ok", "d": "ok", "bad": "ReceiptHandleIsInvalid"}
    assert outcomes(queue.change_message_visibility_batch(
        Entries=[{**entry, "VisibilityTimeout": 0} for entry in handles])) == expected
    assert queue.depths() == (2, 6, 0)
    assert outcomes(queue.delete_message_batch(Entries=handles)) == expected
    assert queue.depths() == (0, 6, 0)


def test_a_bad_batch_is_refused_whole(queue):
    for code, batch in [
        ("EmptyBatchRequest", []), ("TooManyEntriesInBatchRequest", entries(*"x" * 11)),
        ("BatchEntryIdsNotDistinct", entries("a", "b", Id="same")),
        ("InvalidBatchEntryId", entries("a", Id="a.b")),
        ("InvalidBatchEntryId", entries("a", Id="a" * 81)),
        ("BatchRequestTooLong", entries("x" * MIB, "x")),
    ]:
        with refused(PREFIX + code):
            queue.send_message_batch(Entries=batch)
    assert queue.depths() == (0, 0, 0)


def test_delays(sqs):
    queue = create_queue(sqs, DelaySeconds=900)
    queue.send("queue's delay")
    queue.send("none", DelaySeconds=0)
    queue.send("own", DelaySeconds=1)
    assert queue.receive_one()["Body"] == "none"
    message = queue.receive_one()
    times = message["Attributes"]
    assert message["Body"] == "own"
    assert int(times["ApproximateFirstReceiveTimestamp"]) - int(times["SentTimestamp"]) >= 1000
    assert queue.depths() == (0, 2, 1)


def test_a_long_poll_is_woken_by_a_commit(endpoint, sqs):
    queue = create_queue(sqs, ReceiveMessageWaitTimeSeconds=20)
    assert queue.receive(WaitTimeSeconds=0) == []
    poll = background(queue.receive)
    endpoint.db.wait_for_waiters(queue.name)
    session = endpoint.db.connect()
    with session.transaction(force_rollback=True):
        session.enqueue(queue.name, {"n": 1})
    with session.transaction():
        session.enqueue(queue.name, {"n": 2})
    assert bodies(poll.result(30)) == ['{"n": 2}']


def test_a_consumer_that_has_left_takes_nothing_and_is_not_logged(server, endpoint, queue):
    queue.send("x")
    request = endpoint.sign(f"Action=ReceiveMessage&QueueUrl={queue.url}".encode())
    position = server.cluster.log_position()
    with frozen(server):
        wire = http.client.HTTPConnection("127.0.0.1", endpoint.port, 60)
        wire.request(request["method"], request["target"], request["body"], request["headers"])
        wire.close()
    assert queue.receive_one()["Attributes"]["ApproximateReceiveCount"] == "1"
    assert "could not serve" not in server.cluster.log(position)


def test_a_long_poll_times_out_empty(queue):
    began = time.monotonic()
    assert queue.receive(WaitTimeSeconds=1) == []
    assert time.monotonic() - began >= 1


def test_visibility_can_be_changed_and_refunds_no_attempt(endpoint, queue):
    queue.send("x")
    message = queue.receive_one()
    queue.hide(message, 40000)
    job = endpoint.db.job(job_id(message))
    assert 40000 <= (job.lease_until - job.started_at).total_seconds() < 40100
    assert queue.receive() == []
    with refused(BAD_VALUE):
        queue.hide(message, 43200)
    queue.hide(message, 0)
    message = queue.receive_one()
    queue.hide(message, 1)
    assert queue.receive_one()["Attributes"]["ApproximateReceiveCount"] == "3"


def test_a_handle_that_timed_out_still_works(endpoint, queue):
    queue.send("x")
    message = queue.receive_one(VisibilityTimeout=0)
    endpoint.db.wait_for_state(job_id(message), "ready")
    queue.hide(message, 100)
    assert queue.depths() == (0, 1, 0)
    queue.hide(message, 0)
    queue.hide(message, 0)
    queue.delete(message)
    queue.delete(message)
    assert queue.depths() == (0, 0, 0)
    with refused(BAD_VALUE):
        queue.hide(message, 10)


def test_a_superseded_handle_leaves_the_new_holder_alone(queue):
    queue.send("x")
    old = queue.receive_one(VisibilityTimeout=0)
    new = queue.receive_one()
    assert old["ReceiptHandle"] != new["ReceiptHandle"]
    queue.delete(old)
    queue.hide(old, 0)
    assert queue.depths() == (0, 1, 0)
    queue.delete(new)
    with refused(BAD_VALUE):
        queue.hide(old, 0)


def test_a_handle_is_good_only_for_its_queue(sqs, queue):
    queue.send("x")
    message = queue.receive_one()
    other = create_queue(sqs)
    for bad, on in [(message, other), ({"ReceiptHandle": "x" * 42}, queue)]:
        with refused("ReceiptHandleIsInvalid", 404):
            on.delete(bad)
        with refused("ReceiptHandleIsInvalid", 404):
            on.hide(bad, 0)
    assert queue.depths() == (0, 1, 0)


def test_a_group_orders_nothing_on_a_standard_queue(queue):
    queue.send("a", group="tenant")
    queue.send("b", group="tenant")
    assert [queue.receive_one()["Attributes"]["MessageGroupId"] for _ in "ab"] == ["tenant"] * 2


def test_sql_consumes_what_sqs_sent(endpoint, queue):
    queue.send("hello", MessageAttributes={"k": string("x")})
    job = endpoint.db.claim_one(queue.name)
    assert (job.payload, job.max_attempts) == ("hello", 0)
    assert job.metadata == {"sqs": {"attributes": {"k": string("x")}}}
    endpoint.db.call("release", job.receipt)
    assert endpoint.db.call("complete", queue.receive_one()["ReceiptHandle"])


def test_a_job_scheduled_past_retention_is_delivered(endpoint, queue):
    id = endpoint.db.enqueue(queue.name, {"trip": 7}, delay="1 year")
    assert (queue.receive(), queue.depths()) == ([], (0, 0, 1))
    endpoint.db.call("reschedule", id, "2001-01-01")
    assert job_id(queue.receive_one()) == id


def test_retention_ends_in_flight_too_and_skips_the_dead_letter_queue(endpoint, sqs):
    dead = create_queue(sqs)
    queue = create_queue(sqs, RedrivePolicy={"deadLetterTargetArn": dead.arn, "maxReceiveCount": 5})
    ids = [job_id(queue.send(body)) for body in "ab"]
    queue.receive_one(VisibilityTimeout=1000)
    # SQS's shortest retention is a minute.
    endpoint.db.call("configure_queue", queue.name, max_age="1 ms")
    wait_until(lambda: [endpoint.db.state(id) for id in ids] == ["dead", "dead"])
    assert queue.depths() == dead.depths() == (0, 0, 0)


@pytest.mark.parametrize("payload", ["", "bell\a", "\uffff\ufffe", {"a": "\uffff\1"}, None, 1.5])
def test_a_payload_that_is_no_legal_body_comes_as_json(endpoint, queue, payload):
    endpoint.db.enqueue(queue.name, Jsonb(payload), group_key="odd\1<")
    message = queue.receive_one()
    assert json.loads(message["Body"]) == payload
    assert message["MD5OfBody"] == md5(message["Body"])
    queue.send(message["Body"])


@pytest.mark.parametrize("payload, body", [
    ("to_jsonb(repeat('x', 1048577))", "x" * 1048577),
    ("to_jsonb(repeat(chr(1), 200000))", json.dumps("\1" * 200000)),
    ("('[' || repeat('1e100000,', 20) || '1]')::jsonb", f"[{('1' + '0' * 100000 + ', ') * 20}1]"),
], ids=["text", "escapes", "digits"])
def test_a_job_larger_than_sqs_allows_is_delivered_whole(endpoint, queue, payload, body):
    id = endpoint.db.value(f"SELECT errand.enqueue(%s, {payload})", queue.name)
    message = queue.receive_one()
    assert message["MD5OfBody"] == md5(message["Body"]) == md5(body)
    queue.delete(message)
    assert endpoint.db.state(id) == "completed"
