"""Signatures, and the two protocols as they are on the wire.

ERRAND_FUZZ_ROUNDS lengthens the fuzzing, and ERRAND_FUZZ_SEED varies it.
"""

import datetime
import hashlib
import json
import os
import random
import socket
from unittest import mock
from urllib.parse import urlencode
from xml.etree import ElementTree

import pytest
from botocore.auth import SigV4Auth, SigV4QueryAuth

from http_helpers import server
from sqs_helpers import FORM, NO_QUEUE, create_queue, endpoint, json_headers, redrive

ROUNDS = int(os.environ.get("ERRAND_FUZZ_ROUNDS", 1000))
SEED = int(os.environ.get("ERRAND_FUZZ_SEED", 1))
LIST = b"Action=ListQueues"
XMLNS = "{http://queue.amazonaws.com/doc/2012-11-05/}"
MISMATCH = (403, "SignatureDoesNotMatch")
INCOMPLETE = (400, "IncompleteSignature")
OK = (200, None)


@pytest.fixture
def queue(endpoint):
    return create_queue(endpoint.boto())


def outcome(response):
    """The status and error code of a reply, which must be well-formed."""
    if "json" in response.getheader("Content-Type"):
        json.loads(response.text)
        return response.status, response.getheader("x-amzn-query-error", "").split(";")[0] or None
    return response.status, ElementTree.fromstring(response.text).findtext(f".//{XMLNS}Code")


def signed_ago(endpoint, minutes, **options):
    with mock.patch("botocore.auth.datetime") as clock:
        clock.datetime.utcnow.return_value = (
            datetime.datetime.utcnow() - datetime.timedelta(minutes=minutes))
        return endpoint.sign(**options)


def presigned(target="/?Action=ListQueues", expires=3600):
    return {"method": "GET", "headers": {}, "target": target, "signer": SigV4QueryAuth,
            "expires": expires}


def test_every_part_of_a_request_is_signed(endpoint):
    request = endpoint.sign(LIST)
    assert outcome(endpoint.send(**request)) == OK
    for change in [
        {"body": LIST + b"&"}, {"target": "/x"}, {"target": "/?a=b"}, {"method": "GET"},
        {"headers": {**request["headers"], "Host": "localhost"}},
        {"headers": {**request["headers"], "Content-Type": "text/plain"}},
    ]:
        assert outcome(endpoint.send(**{**request, **change})) == MISMATCH
    assert outcome(endpoint.post(LIST, service="s3")) == MISMATCH


def test_unsigned_requests_are_refused_in_their_protocol(endpoint):
    for request in [("POST", "/", FORM, LIST), ("GET", "/?Action=ListQueues", {}, b""),
                    ("POST", "/", json_headers("ListQueues"), b"{}")]:
        assert outcome(endpoint.send(*request)) == (403, "MissingAuthenticationToken")


def test_the_host_must_be_signed(endpoint):
    class WithoutHost(SigV4Auth):
        def headers_to_sign(self, request):
            headers = super().headers_to_sign(request)
            del headers["host"]
            return headers

    assert outcome(endpoint.post(LIST, signer=WithoutHost)) == INCOMPLETE


def test_the_request_is_put_in_canonical_form(endpoint):
    headers = {**FORM, "X-Spaced": "a   b", "X-Amz-Security-Token": "ignored"}
    for target in ["/a/../b//c%20d/", "/?b=2&a-b=%2F~&a=%20&c="]:
        request = endpoint.sign(LIST, headers, target=target)
        request["headers"]["Authorization"] = request["headers"]["Authorization"].replace(", ", ",")
        assert outcome(endpoint.send(**request)) == OK


def test_a_declared_payload_digest_must_be_true(endpoint):
    for digest, expected in [(hashlib.sha256(LIST).hexdigest(), OK), ("0" * 64, MISMATCH),
                             ("UNSIGNED-PAYLOAD", MISMATCH)]:
        headers = {**FORM, "X-Amz-Content-SHA256": digest}
        assert outcome(endpoint.post(LIST, headers=headers)) == expected


def test_clocks_may_differ_by_fifteen_minutes(endpoint):
    for minutes, expected in [(12, OK), (-12, OK), (18, MISMATCH), (-18, MISMATCH)]:
        assert outcome(endpoint.send(**signed_ago(endpoint, minutes, body=LIST))) == expected


def test_a_presigned_url_works_until_it_expires(endpoint, queue):
    url = endpoint.boto().generate_presigned_url(
        "send_message", {"QueueUrl": queue.url, "MessageBody": "a b+é"}, HttpMethod="GET")
    target = url[len(endpoint.url):]
    assert outcome(endpoint.send("GET", target, {}, b"")) == OK
    assert outcome(endpoint.send("GET", target.replace("Body=a", "Body=b"), {}, b"")) == MISMATCH
    assert [message["Body"] for message in queue.receive()] == ["a b+é"]
    for minutes, expected in [(55, OK), (65, MISMATCH)]:
        assert outcome(endpoint.send(**signed_ago(endpoint, minutes, **presigned()))) == expected
    assert outcome(endpoint.post(b"", **presigned(expires=604801))) == INCOMPLETE


def test_a_header_cannot_change_the_action_of_a_presigned_url(endpoint, queue):
    queue.send("x")
    request = endpoint.sign(**presigned(queue.url[len(endpoint.url):] + "?Action=ListQueueTags"))
    assert outcome(endpoint.send(**request)) == OK
    request["headers"] = json_headers("PurgeQueue")
    assert outcome(endpoint.send(**request)) == INCOMPLETE
    assert queue.depths() == (1, 0, 0)


def test_a_restored_key_with_no_role_is_void(endpoint):
    other = endpoint.as_new_role()
    other.key += "2"
    endpoint.db.run("INSERT INTO errand._sqs_key VALUES (%s, %s, '-', 'no role')",
                    other.key, other.secret)
    assert outcome(other.post(LIST)) == (403, "InvalidClientTokenId")


def test_errors_have_both_names(endpoint):
    reply = endpoint.post('{"QueueName": "absent"}', headers=json_headers("GetQueueUrl"))
    assert json.loads(reply.text)["__type"] == "com.amazonaws.sqs#QueueDoesNotExist"
    assert reply.getheader("x-amzn-query-error") == NO_QUEUE + ";Sender"
    assert reply.getheader("Content-Type") == "application/x-amz-json-1.0"

    reply = endpoint.post("Action=GetQueueUrl&QueueName=%3C%01%FF")
    error = ElementTree.fromstring(reply.text)
    assert [child.text for child in error.find(f"{XMLNS}Error")][:2] == ["Sender", NO_QUEUE]
    assert error.findtext(f"{XMLNS}RequestId") == reply.getheader("x-amzn-RequestId")


def test_a_query_request_can_ask_for_json(endpoint, queue):
    def ask(action, accept="application/json", **params):
        return endpoint.post(urlencode({"Action": action, "QueueUrl": queue.url, **params}),
                             headers={**FORM, "Accept": accept})

    def result(action, **params):
        reply = ask(action, **params)
        assert reply.getheader("Content-Type") == "application/json"
        response = json.loads(reply.text)[f"{action}Response"]
        assert response["ResponseMetadata"] == {"RequestId": reply.getheader("x-amzn-RequestId")}
        return response.get(f"{action}Result")

    assert result("ReceiveMessage") == {"messages": None}
    attributes = {"k": {"DataType": "String", "StringValue": "v"}}
    queue.send('"x"', MessageAttributes=attributes)
    (message,) = result("ReceiveMessage", **{"MessageAttributeName.1": "All"})["messages"]
    assert message["Body"] == '"x"'
    assert message["MessageAttributes"] == [{"Name": "k", "Value": attributes["k"]}]
    assert result("DeleteMessage", ReceiptHandle=message["ReceiptHandle"]) is None
    assert result("GetQueueAttributes", **{"AttributeName.1": "DelaySeconds"}) == {
        "Attributes": [{"Name": "DelaySeconds", "Value": "0"}]}
    assert queue.url in result("ListQueues")["queueUrls"]
    assert json.loads(ask("GetQueueUrl", QueueName="absent").text)["Error"]["Code"] == NO_QUEUE
    assert ask("ListQueues", "application/json, */*").getheader("Content-Type") == "text/xml"


def test_malformed_requests(endpoint, queue):
    send = f"Action=SendMessage&QueueUrl={queue.url}&MessageBody="
    for code, body in [
        ("MissingAction", ""), ("InvalidAction", "Action=Dance"),
        ("MissingParameter", "Action=ReceiveMessage"), ("InvalidMessageContents", send + "%C3"),
        ("MalformedQueryString", send + "%4"), ("MalformedQueryString", send + "a&MessageBody=b"),
        ("MalformedQueryString", send + "a&" + "x." * 100), ("MalformedQueryString", "a&" * 3000),
    ]:
        assert outcome(endpoint.post(body)) == (400, code)
    send = f'{{"QueueUrl": "{queue.url}", "MessageBody": '
    for code, body in [
        ("InvalidMessageContents", send + r'"\ud83d"}'), ("InvalidParameterValue", send + "7}"),
        *[("InvalidParameterValue", text) for text in ["{", "[]", '"a"', "[" * 100000]],
    ]:
        assert outcome(endpoint.post(body, headers=json_headers("SendMessage"))) == (400, code)
    assert queue.depths() == (0, 0, 0)


def test_forms_as_kombu_writes_them(endpoint, queue):
    path = queue.url[len(endpoint.url):] + "/"
    reply = endpoint.post(
        "Action=SendMessage&MessageBody=a+b&MessageAttribute.1.Name=k"
        "&MessageAttribute.1.Value.DataType=String&MessageAttribute.1.Value.StringValue=v",
        target=path, headers={**FORM, "X-Amzn-Trace-Id": "Root=1"})
    assert outcome(reply) == OK
    reply = endpoint.post("Action=ReceiveMessage&MessageAttributeNames.1=ALL"
                          "&MessageSystemAttributeName.1=AWSTraceHeader", target=path)
    for part in ["<Body>a b</Body>", "<StringValue>v</StringValue>", "<Value>Root=1</Value>"]:
        assert part in reply.text


def test_entries_are_ordered_by_number(endpoint, queue):
    fields = {f"SendMessageBatchRequestEntry.{n}.{field}": n
              for n in (10, 2, 9) for field in ("Id", "MessageBody")}
    endpoint.post(urlencode({"Action": "SendMessageBatch", "QueueUrl": queue.url, **fields}))
    assert [message["Body"] for message in queue.receive()] == ["2", "9", "10"]


def test_urls_follow_the_host_that_the_client_used(endpoint, queue):
    headers = {**FORM, "Host": "queue.example", "X-Forwarded-Proto": "https"}
    reply = endpoint.post(f"Action=GetQueueUrl&QueueName={queue.name}", headers=headers)
    assert f">https://queue.example/000000000000/{queue.name}<" in reply.text


def test_the_most_escaped_message_fits_a_request(endpoint, queue):
    body = f'{{"QueueUrl": "{queue.url}", "MessageBody": "' + r"\u0041" * 1024 * 1024 + '"}'
    assert outcome(endpoint.post(body, headers=json_headers("SendMessage"))) == OK
    assert queue.receive_one()["Body"] == "A" * 1024 * 1024


def test_a_poller_that_has_left_takes_no_message(endpoint, queue):
    request = endpoint.sign(
        f"Action=ReceiveMessage&QueueUrl={queue.url}&WaitTimeSeconds=20".encode())
    headers = {**request["headers"], "Host": f"127.0.0.1:{endpoint.port}",
               "Content-Length": len(request["body"])}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection(("127.0.0.1", endpoint.port)) as wire:
        wire.sendall(f"POST / HTTP/1.1\r\n{head}\r\n".encode() + request["body"])
        endpoint.db.wait_for_waiters(queue.name)
    queue.send("x")
    assert queue.receive_one()["Attributes"]["ApproximateReceiveCount"] == "1"


def mutate(rng, text, pieces):
    for _ in range(rng.randint(1, 3)):
        at, source = rng.randrange(len(text) + 1), rng.randrange(len(text) + 1)
        inserted = rng.choice(["", rng.choice(pieces), text[source:source + rng.randrange(40)]])
        text = text[:at] + inserted + text[at + rng.choice([0, 0, 1, 5, 30]):]
    return text


def test_fuzz_bodies(endpoint, queue):
    """Well signed nonsense gets a well-formed reply, and never a 5xx."""
    rng = random.Random(SEED)
    message = {"MessageBody": "é", "DelaySeconds": 1, "MessageAttributes": {
        "n": {"DataType": "Number", "StringValue": "1.5"},
        "b": {"DataType": "Binary", "BinaryValue": "AAEC"}}}
    handle = {"Id": "a", "ReceiptHandle": "0" * 13 + "1" * 29, "VisibilityTimeout": 1}
    calls = [(action, {"QueueUrl": queue.name, **params}) for action, params in {
        "SendMessage": message, "SendMessageBatch": {"Entries": [{"Id": "a", **message}]},
        "ReceiveMessage": {"AttributeNames": ["All"], "MessageAttributeNames": ["n.*"]},
        "ChangeMessageVisibilityBatch": {"Entries": [handle]}, "TagQueue": {"Tags": {"a": "b"}},
        "SetQueueAttributes": {"Attributes": {
            "Policy": '{"Statement": {"Sid": 1}}',
            "RedrivePolicy": json.dumps(redrive(create_queue(queue.client), 5))}},
        "AddPermission": {"Label": "a", "AWSAccountIds": ["1"], "Actions": ["*"]},
    }.items()] + [("ListQueues", {"NextToken": "cTE=", "MaxResults": 1})]
    serializer, model = queue.client._serializer, queue.client.meta.service_model
    pieces = [*'&=.%+"\\{}[],:\0\xff<', "%00", "%ED%A0%80", ".0.", ".99999999999", "-1", "1e999999",
              "null", "true", r"\ud800", r"\u0000", "&Attribute=", "&Entries=x", "&Tag.Key=a"]
    statuses = set()
    for _ in range(ROUNDS):
        action, params = rng.choice(calls)
        form = serializer.serialize_to_request(params, model.operation_model(action))["body"]
        text, headers = rng.choice(
            [(urlencode(form), FORM), (json.dumps(params), json_headers(action))])
        body = mutate(rng, text, pieces).encode("latin-1")
        status, _ = outcome(endpoint.post(body, headers=headers))
        assert status in (200, 400, 403), body
        statuses.add(status)
    assert statuses >= {200, 400}


def test_fuzz_signatures(endpoint):
    """No change to a request signed with the wrong secret gets it accepted."""
    rng = random.Random(SEED)
    other = endpoint.as_new_role()
    other.secret = "not the secret"
    in_header, in_url = other.sign(LIST), other.sign(**presigned("/a/b?Action=ListQueues"))
    pieces = [*"/;,=&%.TZ9", "//", "/../", "%00", "%ff", "A" * 300, ";host" * 100, "/" * 50]
    codes = set()
    for _ in range(ROUNDS):
        name = rng.choice(["Authorization", "Authorization", "X-Amz-Date", None])
        if name is None:
            target = "/" + mutate(rng, in_url["target"][1:], pieces) + "&X-Amz-"
            request = {**in_url, "target": target if "?" in target else target + "?X-Amz-"}
        else:
            value = in_header["headers"][name]
            value = value[:3] + mutate(rng, value[3:], pieces + [" ", "\t", "\xff"])
            request = {**in_header, "headers": {**in_header["headers"], name: value}}
        status, code = outcome(other.send(**request))
        assert status in (400, 403), request
        codes.add(code)
    assert codes >= {"SignatureDoesNotMatch", "IncompleteSignature", "InvalidClientTokenId"}
