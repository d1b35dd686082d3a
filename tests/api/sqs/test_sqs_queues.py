"""Queues, their attributes and tags, keys, and access over SQS."""

import json
import subprocess
import time
from datetime import timedelta

from helpers import Database, background, raises
from http_helpers import server
from sqs_helpers import (
    NO_QUEUE, Queue, create_queue, endpoint, queue, redrive, refused, sqs, unique)

BAD_VALUE = "InvalidParameterValue"


def test_a_new_queue_has_the_defaults_of_sqs(endpoint, sqs, queue):
    assert queue.url == f"{endpoint.url}/000000000000/{queue.name}"
    assert sqs.get_queue_url(QueueName=queue.name)["QueueUrl"] == queue.url
    attributes = queue.attributes()
    for name in ("CreatedTimestamp", "LastModifiedTimestamp"):
        assert abs(int(attributes.pop(name)) - time.time()) < 600
    assert attributes == {
        "QueueArn": queue.arn, "DelaySeconds": "0", "MaximumMessageSize": "1048576",
        "MessageRetentionPeriod": "345600", "ReceiveMessageWaitTimeSeconds": "0",
        "VisibilityTimeout": "30", "SqsManagedSseEnabled": "false",
        "ApproximateNumberOfMessages": "0", "ApproximateNumberOfMessagesNotVisible": "0",
        "ApproximateNumberOfMessagesDelayed": "0"}
    row = endpoint.db.queue(queue.name)
    assert (row.max_attempts, row.max_age) == (0, timedelta(days=4))

    assert "Attributes" not in queue.get_queue_attributes()
    assert queue.get_queue_attributes(AttributeNames=["QueueArn", "Policy"])["Attributes"] == {
        "QueueArn": queue.arn}
    with refused("InvalidAttributeName"):
        queue.get_queue_attributes(AttributeNames=["Colour"])


def test_attributes_are_stored_and_echoed(endpoint, sqs):
    fifo = create_queue(sqs, fifo=True)
    attributes = {
        "DelaySeconds": "900", "MaximumMessageSize": "1024", "MessageRetentionPeriod": "60",
        "ReceiveMessageWaitTimeSeconds": "20", "VisibilityTimeout": "43200", "FifoQueue": "true",
        "DeduplicationScope": "messageGroup", "FifoThroughputLimit": "perMessageGroupId",
        "Policy": '{"Statement":  []}', "KmsMasterKeyId": "alias/<é>",
        "KmsDataKeyReusePeriodSeconds": "300", "SqsManagedSseEnabled": "true"}
    fifo.set_queue_attributes(Attributes=attributes)
    assert fifo.attributes().items() >= attributes.items()
    assert endpoint.db.queue(fifo.name).lease == timedelta(hours=12)
    fifo.set_queue_attributes(Attributes={"Policy": ""})
    assert "Policy" not in fifo.attributes()


def test_turning_kms_off_hides_its_reuse_period(sqs):
    queue = create_queue(sqs, KmsMasterKeyId="alias/k", KmsDataKeyReusePeriodSeconds=600)
    assert queue.attributes()["KmsDataKeyReusePeriodSeconds"] == "600"
    queue.set_queue_attributes(Attributes={"KmsMasterKeyId": ""})
    assert not [name for name in queue.attributes() if name.startswith("Kms")]


def test_bad_attributes_change_nothing(sqs, queue):
    before = queue.attributes()
    for name, value in [("DelaySeconds", "901"), ("VisibilityTimeout", "-1"), ("Policy", "{"),
                        ("VisibilityTimeout", "1.5"), ("MaximumMessageSize", "1023"),
                        ("MessageRetentionPeriod", "59"), ("SqsManagedSseEnabled", "yes"),
                        ("RedrivePolicy", "[]"), ("KmsMasterKeyId", "\0")]:
        with refused("InvalidAttributeValue"):
            queue.set_queue_attributes(Attributes={"DelaySeconds": "5", name: value})
    for name in ["Colour", "QueueArn", "FifoQueue", "ContentBasedDeduplication"]:
        with refused("InvalidAttributeName"):
            queue.set_queue_attributes(Attributes={name: "true"})
    assert queue.attributes() == before
    with refused("InvalidAttributeValue"):
        create_queue(sqs, fifo=True, FifoThroughputLimit="perMessageGroupId")


def test_creating_again_needs_the_same_attributes(sqs):
    policy = redrive(create_queue(sqs), "3")
    queue = create_queue(sqs, VisibilityTimeout=60, RedrivePolicy=policy)
    for same in [{}, {"VisibilityTimeout": "60", "DelaySeconds": "0"},
                 {"RedrivePolicy": json.dumps(policy, indent=1)}]:
        assert sqs.create_queue(QueueName=queue.name, Attributes=same)["QueueUrl"] == queue.url
    with refused("QueueAlreadyExists"):
        sqs.create_queue(QueueName=queue.name, Attributes={"VisibilityTimeout": "30"})


def test_names(sqs):
    for name in ["a" * 81, "a.b", "a b", "é", ".fifo", "plain.fifo"]:
        with refused(BAD_VALUE):
            sqs.create_queue(QueueName=name)
    for name in ["plain", "a" * 76 + ".fifo"]:
        with refused(BAD_VALUE):
            sqs.create_queue(QueueName=name, Attributes={"FifoQueue": "true"})
    sqs.create_queue(QueueName="a" * 80)
    with refused(NO_QUEUE):
        sqs.get_queue_url(QueueName="A" * 80)


def test_a_native_queue_is_seen_once_it_has_settings(endpoint, sqs):
    name = unique("native")
    endpoint.db.enqueue(name, {})
    with refused(NO_QUEUE):
        sqs.get_queue_url(QueueName=name)
    endpoint.db.call("configure_queue", name, lease="1.5 s")
    endpoint.db.call("configure_queue", name + "/not sqs")
    (url,) = sqs.list_queues(QueueNamePrefix=name)["QueueUrls"]
    queue = Queue(sqs, name, url)
    assert queue.attributes()["VisibilityTimeout"] == "2"
    queue.set_queue_attributes(Attributes={"DelaySeconds": "1"})
    assert endpoint.db.queue(name).max_attempts == 20
    assert queue.receive_one()["Body"] == "{}"


def test_listing_pages(sqs):
    prefix = unique("page") + "_"
    urls = [sqs.create_queue(QueueName=prefix + name)["QueueUrl"] for name in "ABabc"]
    assert set(sqs.list_queues(QueueNamePrefix="")["QueueUrls"]) >= set(urls)
    assert "QueueUrls" not in sqs.list_queues(QueueNamePrefix="%")
    pages, more = [], {}
    while more is not None:
        reply = sqs.list_queues(QueueNamePrefix=prefix, MaxResults=2, **more)
        pages.append(reply["QueueUrls"])
        more = {"NextToken": reply["NextToken"]} if "NextToken" in reply else None
    assert pages == [urls[:2], urls[2:4], urls[4:]]
    for params in [{"NextToken": "?"}, {"MaxResults": 1001}]:
        with refused(BAD_VALUE):
            sqs.list_queues(**params)


def test_listing_follows_grants_and_passes_over_names_that_sqs_disallows(endpoint):
    prefix = unique("many") + "_"
    names = [prefix + name for name in ("a1", "a2", "b", "b1", "c")]
    endpoint.db.run("SELECT errand.configure_queue(name) FROM unnest(%s::text[]) name",
                    names + [f"{prefix}a1.{i}" for i in range(250)])
    role = endpoint.as_new_role(
        ("read", prefix + "a*"), ("produce", prefix + "a2"), ("consume", prefix + "b"))
    for client, expected in [(endpoint.boto(), names), (role.boto(), names[:3])]:
        first = client.list_queues(QueueNamePrefix=prefix, MaxResults=2)
        rest = client.list_queues(QueueNamePrefix=prefix, NextToken=first["NextToken"])
        assert [url.split("/")[-1] for url in first["QueueUrls"] + rest["QueueUrls"]] == expected


def test_purge_removes_every_message(queue):
    for delay in (0, 0, 900):
        queue.send("x", DelaySeconds=delay)
    message = queue.receive_one()
    assert queue.depths() == (1, 1, 1)
    queue.purge_queue()
    assert queue.depths() == (0, 0, 0)
    queue.delete(message)


def test_a_dropped_queue_leaves_nothing_behind(endpoint, sqs):
    for by_sql in (False, True):
        queue = create_queue(sqs, DelaySeconds=900)
        queue.tag_queue(Tags={"a": "b"})
        queue.send("x")
        if by_sql:
            endpoint.db.call("drop_queue", queue.name, True)
        else:
            queue.delete_queue()
        with refused(NO_QUEUE):
            queue.send("x")
        endpoint.db.call("configure_queue", queue.name)
        assert (queue.attributes()["DelaySeconds"], queue.depths()) == ("0", (0, 0, 0))
        assert "Tags" not in queue.list_queue_tags()


def test_tags(sqs):
    name = unique()
    queue = Queue(sqs, name, sqs.create_queue(QueueName=name, tags={"a": "1", "b": ""})["QueueUrl"])
    queue.tag_queue(Tags={"a": "2", "<'é\">": "&"})
    assert queue.list_queue_tags()["Tags"] == {"a": "2", "b": "", "<'é\">": "&"}
    queue.untag_queue(TagKeys=["<'é\">", "b", "absent"])
    for tags in [{"k" * 129: "v"}, {"k": "v" * 257}, {"aws:x": "v"},
                 {str(n): "v" for n in range(50)}]:
        with refused(BAD_VALUE):
            queue.tag_queue(Tags=tags)
    assert queue.list_queue_tags()["Tags"] == {"a": "2"}


def test_permissions_are_echoed_in_the_policy(queue):
    grant = {"AWSAccountIds": ["111122223333"], "Actions": ["SendMessage", "DeleteMessage"]}
    queue.add_permission(Label="one", **grant)
    queue.add_permission(Label="two", **grant)
    with refused(BAD_VALUE):
        queue.add_permission(Label="two", **grant)
    with refused("OverLimit", 403):
        queue.add_permission(Label="many", AWSAccountIds=["1"], Actions=["SendMessage"] * 8)
    queue.remove_permission(Label="one")
    assert json.loads(queue.attributes()["Policy"])["Statement"] == [{
        "Sid": "two", "Effect": "Allow", "Principal": {"AWS": "arn:aws:iam::111122223333:root"},
        "Action": ["SQS:SendMessage", "SQS:DeleteMessage"], "Resource": queue.arn}]
    queue.remove_permission(Label="two")
    assert "Policy" not in queue.attributes()
    with refused(BAD_VALUE):
        queue.remove_permission(Label="two")


def test_a_key_acts_as_its_role(endpoint):
    queue = create_queue(endpoint.boto())
    producer, consumer, stranger = [
        queue.through(endpoint.as_new_role(*grants).boto())
        for grants in ([("produce", queue.name)], [("consume", queue.name)], [])]
    producer.send("x")
    message = consumer.receive_one()
    assert producer.client.list_queues()["QueueUrls"] == [queue.url]
    assert producer.client.create_queue(QueueName=queue.name)["QueueUrl"] == queue.url
    assert "QueueUrls" not in stranger.client.list_queues()
    for denied in [
        lambda: consumer.send("x"), producer.receive, lambda: producer.delete(message),
        lambda: producer.hide(message, 0), consumer.purge_queue, consumer.delete_queue,
        lambda: consumer.tag_queue(Tags={"a": "b"}), lambda: create_queue(producer.client),
        lambda: producer.set_queue_attributes(Attributes={"DelaySeconds": "1"}),
        stranger.attributes, stranger.list_queue_tags,
        lambda: stranger.client.get_queue_url(QueueName=queue.name),
        lambda: stranger.client.get_queue_url(QueueName="absent"),
    ]:
        with refused("AccessDenied", 403):
            denied()
    consumer.delete(message)
    assert producer.depths() == (0, 0, 0)


def test_a_dropped_key_stops_working_even_in_a_long_poll(endpoint):
    queue = create_queue(endpoint.boto())
    other = endpoint.as_new_role(("consume", "*"))
    poll = background(queue.through(other.boto()).receive_one)
    endpoint.db.wait_for_waiters(queue.name)
    assert endpoint.db.call("drop_sqs_key", other.key_name) is True
    assert endpoint.db.call("drop_sqs_key", other.key_name) is False
    queue.send("x")
    with refused("InvalidClientTokenId", 403):
        poll.result(30)
    assert queue.depths() == (1, 0, 0)


def test_the_key_of_a_dropped_role_is_void(endpoint):
    other = endpoint.as_new_role()
    endpoint.db.run(f"DROP ROLE {other.role}; CREATE ROLE {other.role} SUPERUSER")
    with refused("InvalidClientTokenId", 403):
        other.boto().list_queues()


def test_a_key_can_be_chosen_and_its_secret_replaced(endpoint):
    other = endpoint.as_new_role()
    other.key = "chosen"
    for other.secret in ["first", "s/é+cond"]:
        endpoint.db.call("drop_sqs_key", other.key_name)
        assert endpoint.db.call_rows(
            "create_sqs_key", other.key_name, other.role, other.key, other.secret
        ) == [(other.key, other.secret)]
        other.boto().list_queues()
    other.secret = "first"
    with refused("SignatureDoesNotMatch", 403):
        other.boto().list_queues()


def test_who_can_make_which_keys(endpoint):
    db, role = endpoint.db, endpoint.as_new_role().role
    for arguments in [(endpoint.key_name, role), ("new", role, endpoint.key)]:
        with raises("23505"):
            db.call("create_sqs_key", *arguments)
    for arguments in [("", role), ("new", role, "a/b"), ("new", role, "id", "")]:
        with raises("22023"):
            db.call("create_sqs_key", *arguments)
    with raises("22004"):
        db.call("create_sqs_key", "new", None)
    assert db.value("SELECT access_key_id FROM errand.sqs_keys WHERE name = %s",
                    endpoint.key_name) == endpoint.key

    session = db.connect()
    session.run(f"SET ROLE {role}")
    for statement in [f"errand.create_sqs_key('new', '{role}')", "errand.drop_sqs_key('x')",
                      "* FROM errand._sqs_key", "* FROM errand.sqs_keys"]:
        with raises("42501"):
            session.run("SELECT " + statement)


def test_keys_and_attributes_are_dumped(endpoint):
    queue = create_queue(endpoint.boto(), DelaySeconds=7)
    cluster = endpoint.db.cluster
    dump = subprocess.check_output([cluster.bindir / "pg_dump", endpoint.db.dsn])
    endpoint.db.run("CREATE DATABASE restored")
    copy = Database(cluster, "restored")
    subprocess.run([cluster.bindir / "psql", "-Xq", "-vON_ERROR_STOP=1", copy.dsn],
                   input=dump, check=True)
    assert copy.value(
        "SELECT secret FROM errand._sqs_key WHERE name = %s", endpoint.key_name) == endpoint.secret
    assert copy.value(
        "SELECT attributes FROM errand._sqs_queue WHERE queue = %s", queue.name
    ) == {"DelaySeconds": "7"}
    copy.disconnect()


def test_creating_a_queue_that_has_jobs_expires_none(endpoint, sqs):
    name = unique()
    old = endpoint.db.call("schedule", name, '"old"', "2001-01-01Z")
    endpoint.db.run("""UPDATE errand._active SET first_due_at = '2001-01-01Z' WHERE id = %s""", old)
    with refused("QueueAlreadyExists"):
        sqs.create_queue(QueueName=name, Attributes={"MessageRetentionPeriod": "345600"})
    queue = Queue(sqs, name, sqs.create_queue(QueueName=name)["QueueUrl"])
    assert endpoint.db.queue(name).max_age is None
    assert queue.receive_one()["Body"] == "old"

    # Two weeks is what a queue with no retention reports, so it changes nothing.
    endpoint.db.enqueue(name := unique(), delay="1 h")
    sqs.create_queue(QueueName=name, Attributes={"MessageRetentionPeriod": "1209600"})
    assert endpoint.db.queue(name).max_age is None
