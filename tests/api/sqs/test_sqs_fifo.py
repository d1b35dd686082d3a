"""FIFO queues, redrive and message-move tasks."""

import hashlib
import json
import time
import uuid

import pytest

from helpers import background, raises, wait_until
from http_helpers import Server, listening, server
from sqs_helpers import (
    Endpoint, JsonClient, arn, bodies, create_queue, endpoint, job_id, queue, redrive, refused, sqs)

BAD_VALUE = "InvalidParameterValue"


@pytest.fixture
def fifo(sqs):
    return create_queue(sqs, fifo=True)


@pytest.fixture
def api(endpoint):
    """Debian's boto3 predates move tasks."""
    return JsonClient(endpoint)


def receive_some(queue, count=10, **params):
    return queue.receive(count, WaitTimeSeconds=20, **params)


def test_a_receive_takes_a_batch_from_one_group(fifo):
    numbers = [fifo.send(body, "g")["SequenceNumber"] for body in "abcd"]
    assert numbers == sorted(set(numbers)) == sorted(numbers, key=int)
    batch = receive_some(fifo, 3)
    assert bodies(batch) == list("abc")
    assert [message["Attributes"]["SequenceNumber"] for message in batch] == numbers[:3]
    assert batch[0]["Attributes"]["MessageGroupId"] == "g"
    assert batch[0]["Attributes"]["MessageDeduplicationId"] == hashlib.sha256(b"a").hexdigest()

    fifo.send("other", "h")
    fifo.delete(batch[0])
    fifo.delete(batch[2])
    assert bodies(receive_some(fifo)) == ["other"]
    assert fifo.receive() == []
    fifo.delete(batch[1])
    assert bodies(receive_some(fifo)) == ["d"]


def test_redelivery_keeps_the_order_and_stops_at_a_hidden_message(fifo):
    for body in "abc":
        fifo.send(body, "g")
    for message in reversed(receive_some(fifo)):
        fifo.hide(message, 0)
    a, _, c = batch = receive_some(fifo)
    assert bodies(batch) == list("abc")
    fifo.hide(c, 0)
    fifo.hide(a, 0)
    assert bodies(receive_some(fifo)) == ["a"]


@pytest.mark.parametrize("behind", [[], ["a2"]])
@pytest.mark.parametrize("timed_out", [False, True])
def test_a_message_that_comes_back_does_not_starve_other_groups(api, timed_out, behind):
    fifo = create_queue(api, fifo=True)
    for body in ["a1", "b", *behind]:
        fifo.send(body, group=body[0])
    first = fifo.receive_one(VisibilityTimeout=1 if timed_out else 30)
    assert first["Body"] == "a1"
    if not timed_out:
        fifo.hide(first, 0)
    wait_until(lambda: fifo.depths() == (2 + len(behind), 0, 0))
    assert fifo.receive_one()["Body"] == "b"
    assert bodies(receive_some(fifo)) == ["a1", *behind]


@pytest.mark.parametrize("is_fifo", [False, True])
def test_short_polls_do_not_depend_on_the_scheduler(endpoint, sqs, is_fifo):
    queue = create_queue(sqs, is_fifo)
    endpoint.db.cluster.reload({"errand.scheduler": "off"})
    try:
        for body in "abc":
            queue.send(body, "g")
        for _ in range(2):
            assert bodies(queue.receive(VisibilityTimeout=0)) == list("abc")
        for body in "abc":
            (message,) = queue.receive(1)
            assert message["Body"] == body
            queue.delete(message)
    finally:
        endpoint.db.cluster.reload({"errand.scheduler": None})


def test_concurrent_consumers_keep_each_group_in_order(endpoint, api):
    fifo = create_queue(api, fifo=True, VisibilityTimeout=600)
    for n in range(15):
        fifo.send_message_batch(Entries=[
            {"Id": group, "MessageBody": f"{group}{n}", "MessageGroupId": group}
            for group in "abcd"])
    seen = []

    def consume():
        while len(seen) < 60:
            for message in fifo.receive(3, WaitTimeSeconds=1):
                seen.append(message["Body"])
                fifo.delete(message)

    for consumer in [background(consume) for _ in range(4)]:
        consumer.result(60)
    for group in "abcd":
        assert [body for body in seen if body[0] == group] == [f"{group}{n}" for n in range(15)]


def test_deduplication_outlives_the_message_but_not_a_purge(endpoint, fifo):
    first = fifo.send("a", "g", "id")
    fifo.delete(fifo.receive_one())
    again = fifo.send("b", "h", "id")
    assert again["MessageId"] == first["MessageId"]
    assert again["MD5OfMessageBody"] == hashlib.md5(b"b").hexdigest()
    assert fifo.depths() == (0, 0, 0)
    assert 240 < endpoint.db.value(
        "SELECT extract(epoch FROM held_until - now()) FROM errand._key WHERE queue = %s", fifo.name
    ) <= 300
    fifo.purge_queue()
    fifo.send("c", "g", "id")
    assert fifo.receive_one()["Body"] == "c"


def test_deduplication_by_content_within_a_batch(fifo):
    reply = fifo.send_message_batch(Entries=[
        {"Id": id, "MessageBody": "same", "MessageGroupId": id} for id in "ab"])
    assert len({entry["MessageId"] for entry in reply["Successful"]}) == 1
    fifo.send("same", "g", "explicit")
    assert fifo.depths() == (2, 0, 0)


def test_deduplication_by_group(sqs):
    fifo = create_queue(sqs, fifo=True, DeduplicationScope="messageGroup")
    for group in "aba":
        fifo.send("same", group)
    assert fifo.depths() == (2, 0, 0)


def test_what_a_fifo_message_must_have(sqs):
    fifo = create_queue(sqs, fifo=True, ContentBasedDeduplication="false")
    with refused("MissingParameter"):
        fifo.send("x", dedup="d")
    for params in [{}, {"dedup": "d" * 129}, {"dedup": "d", "DelaySeconds": 1}]:
        with refused(BAD_VALUE):
            fifo.send("x", "g", **params)
    entry = {"Id": "a", "MessageBody": "x", "MessageGroupId": "g"}
    for bad in [{**entry, "Id": "b"},
                {"Id": "b", "MessageBody": "x", "MessageDeduplicationId": "e"}]:
        with refused(BAD_VALUE):
            fifo.send_message_batch(Entries=[{**entry, "MessageDeduplicationId": "d"}, bad])
    assert fifo.depths() == (0, 0, 0)


def test_a_new_delay_applies_to_waiting_messages(sqs):
    fifo = create_queue(sqs, fifo=True, DelaySeconds=900)
    fifo.send("a", "g", DelaySeconds=0)
    assert fifo.depths() == (0, 0, 1)
    fifo.set_queue_attributes(Attributes={"DelaySeconds": "0"})
    fifo.send("b", "g")
    assert fifo.receive_one()["Body"] == "a"


def test_old_handles_of_a_fifo_queue_are_refused(fifo):
    fifo.send("x", "g")
    old = fifo.receive_one(VisibilityTimeout=0)
    with refused(BAD_VALUE):
        fifo.delete(old)
    with refused("AWS.SimpleQueueService.MessageNotInflight"):
        fifo.hide(old, 10)
    new = fifo.receive_one()
    with refused(BAD_VALUE):
        fifo.delete(old)
    fifo.delete(new)
    fifo.delete(new)
    assert fifo.depths() == (0, 0, 0)


def test_a_repeated_attempt_gets_the_same_messages(endpoint, fifo):
    for body in ("a", "b" * 100000):
        fifo.send(body, "g", MessageAttributes={"k": {"DataType": "String", "StringValue": "x"}})
    first = receive_some(fifo, ReceiveRequestAttemptId="try")
    until = endpoint.db.job(job_id(first[0])).lease_until
    assert fifo.receive(ReceiveRequestAttemptId="another") == []
    for _ in range(2):
        assert fifo.receive(ReceiveRequestAttemptId="try") == first
    assert endpoint.db.job(job_id(first[0])).lease_until > until
    fifo.hide(first[1], 100)
    assert fifo.receive(ReceiveRequestAttemptId="try") == []


def test_an_attempt_is_not_repeated_once_it_has_timed_out(endpoint, api):
    fifo, db = create_queue(api, fifo=True), endpoint.db
    fifo.send("a", "g")
    db.cluster.reload({"errand.scheduler": "off"})
    try:
        message = fifo.receive_one(ReceiveRequestAttemptId="try", VisibilityTimeout=1)
        db.call("pause_queue", fifo.name)
        wait_until(lambda: db.value(
            "SELECT coalesce(lease_until < now(), true) FROM errand.jobs WHERE id = %s",
            job_id(message)))
        assert fifo.receive(ReceiveRequestAttemptId="try") == []
    finally:
        db.cluster.reload({"errand.scheduler": None})


@pytest.mark.parametrize("is_fifo", [False, True])
def test_redrive_after_the_last_receive(sqs, is_fifo):
    dead = create_queue(sqs, is_fifo)
    queue = create_queue(sqs, is_fifo, RedrivePolicy=redrive(dead, "2"))
    assert json.loads(queue.attributes()["RedrivePolicy"]) == redrive(dead, 2)
    assert dead.list_dead_letter_source_queues()["queueUrls"] == [queue.url]
    queue.send("poison", "g", MessageAttributes={"k": {"DataType": "Number", "StringValue": "1"}})
    queue.hide(queue.receive_one(), 0)
    last = queue.receive_one(VisibilityTimeout=0)

    moved = dead.receive_one()
    for member in ("MessageId", "Body", "MessageAttributes"):
        assert moved[member] == last[member]
    assert moved["Attributes"]["ApproximateReceiveCount"] == "3"
    assert moved["Attributes"]["DeadLetterQueueSourceArn"] == queue.arn
    if is_fifo:
        assert moved["Attributes"]["MessageDeduplicationId"] == moved["MessageId"]
    else:
        assert moved["Attributes"]["SentTimestamp"] == last["Attributes"]["SentTimestamp"]
    queue.send("next", "g")
    assert queue.receive_one()["Body"] == "next"


def test_a_late_delete_needs_no_access_to_the_dead_letter_queue(endpoint, api):
    dead = create_queue(api)
    source = create_queue(api, RedrivePolicy=redrive(dead, 1))
    consumer = source.through(endpoint.as_new_role(("consume", source.name)).boto())
    source.send("x")
    message = consumer.receive_one(VisibilityTimeout=0)
    dead.receive_one()
    consumer.delete(message)
    assert dead.depths() == (0, 1, 0)


def test_without_a_policy_receives_are_unlimited(sqs):
    queue = create_queue(sqs, RedrivePolicy=redrive(create_queue(sqs), 1))
    queue.set_queue_attributes(Attributes={"RedrivePolicy": ""})
    assert "RedrivePolicy" not in queue.attributes()
    queue.send("x")
    for _ in range(22):
        queue.hide(queue.receive_one(), 0)
    assert queue.depths() == (1, 0, 0)


def test_a_redrive_policy_allows_ten_receives_by_default(endpoint, sqs):
    dead = create_queue(sqs)
    source = create_queue(sqs, RedrivePolicy={"deadLetterTargetArn": dead.arn})
    assert json.loads(source.attributes()["RedrivePolicy"]) == redrive(dead, 10)
    assert endpoint.db.queue(source.name).max_attempts == 10
    with refused(BAD_VALUE):
        create_queue(sqs, RedrivePolicy={"deadLetterTargetArn": dead.arn, "maxReceivecount": 3})


def test_bad_redrive_policies(sqs, queue):
    dead = create_queue(sqs)
    by_queue = create_queue(
        sqs, RedriveAllowPolicy={"redrivePermission": "byQueue", "sourceQueueArns": [dead.arn]})
    for policy in [
        {}, redrive(dead, 0), redrive(dead, 1001), redrive(dead, 1.5), redrive(queue, 1),
        redrive(create_queue(sqs, fifo=True), 1), redrive(by_queue, 1),
        redrive(create_queue(sqs, RedriveAllowPolicy={"redrivePermission": "denyAll"}), 1),
        *[{**redrive(dead, 1), "deadLetterTargetArn": bad} for bad in (arn("absent"), "x", 7)],
    ]:
        with refused(BAD_VALUE):
            queue.set_queue_attributes(Attributes={"RedrivePolicy": json.dumps(policy)})
    dead.set_queue_attributes(Attributes={"RedrivePolicy": json.dumps(redrive(by_queue, 1))})
    with refused(BAD_VALUE):
        create_queue(sqs, RedriveAllowPolicy={"redrivePermission": "byQueue"})


def dead_letter(dead, texts):
    """Makes a source queue, whose messages all end up in `dead`."""
    depth = sum(dead.depths())
    source = create_queue(dead.client, dead.name.endswith(".fifo"), RedrivePolicy=redrive(dead, 1))
    for text in texts:
        source.send(text, "g")
        source.hide(source.receive_one(), 0)
    assert sum(dead.depths()) == depth + len(texts)
    return source


def last_task(dead):
    return dead.client.list_message_move_tasks(SourceArn=dead.arn)["Results"][0]


def finished_task(dead):
    wait_until(lambda: last_task(dead)["Status"] != "RUNNING")
    return last_task(dead)


@pytest.mark.parametrize("is_fifo", [False, True])
def test_a_task_returns_each_message_to_its_source(api, is_fifo):
    dead = create_queue(api, is_fifo)
    sources = {texts: dead_letter(dead, texts) for texts in ("abc", "de")}
    api.start_message_move_task(SourceArn=dead.arn)
    task = finished_task(dead)
    assert abs(task.pop("StartedTimestamp") / 1000 - time.time()) < 600
    assert task == {"Status": "COMPLETED", "SourceArn": dead.arn,
                    "ApproximateNumberOfMessagesMoved": 5, "ApproximateNumberOfMessagesToMove": 5}
    assert dead.depths() == (0, 0, 0)
    for texts, source in sources.items():
        messages = receive_some(source)
        assert bodies(messages) == list(texts)
        assert messages[0]["Attributes"]["ApproximateReceiveCount"] == "1"
        assert "DeadLetterQueueSourceArn" not in messages[0]["Attributes"]


def test_a_task_keeps_its_rate_and_can_be_cancelled(endpoint, api):
    dead, target = create_queue(api), create_queue(api)
    dead_letter(dead, "")
    endpoint.db.run("SELECT errand.enqueue(%s) FROM generate_series(1, 250)", dead.name)
    began = time.monotonic()
    start = {"SourceArn": dead.arn, "DestinationArn": target.arn}
    handle = api.start_message_move_task(**start, MaxNumberOfMessagesPerSecond=2)
    with refused(BAD_VALUE):
        api.start_message_move_task(**start)
    wait_until(lambda: target.depths()[0] >= 2)
    assert last_task(dead)["TaskHandle"] == handle["TaskHandle"]
    moved = api.cancel_message_move_task(**handle)["ApproximateNumberOfMessagesMoved"]
    assert moved <= 1 + 2 * (time.monotonic() - began)
    assert (target.depths()[0], dead.depths()[0]) == (moved, 250 - moved)
    with refused("ResourceNotFoundException", 404):
        api.cancel_message_move_task(**handle)

    api.start_message_move_task(**start)
    assert finished_task(dead)["ApproximateNumberOfMessagesMoved"] == 250 - moved
    tasks = api.list_message_move_tasks(SourceArn=dead.arn, MaxResults=10)["Results"]
    assert [task["Status"] for task in tasks] == ["COMPLETED", "CANCELLED"]


def test_a_task_goes_on_after_a_restart(make_cluster):
    private = Server(make_cluster(listening({"errand.scheduler": "off"}))).install()
    dead = create_queue(JsonClient(Endpoint(private.db, private.address[1])))
    source = dead_letter(dead, "ab")
    dead.client.start_message_move_task(SourceArn=dead.arn)
    assert last_task(dead)["Status"] == "RUNNING"
    private.db.disconnect()
    private.cluster.stop("immediate")
    private.cluster.configure({"errand.scheduler": None})
    private.cluster.start()
    private.wait_healthy()
    assert finished_task(dead)["Status"] == "COMPLETED"
    assert bodies(source.receive()) == ["a", "b"]


def test_a_task_fails_on_a_message_with_nowhere_to_go(api):
    dead = create_queue(api)
    source = dead_letter(dead, "a")
    dead.send("stray")
    api.start_message_move_task(SourceArn=dead.arn)
    task = finished_task(dead)
    assert (task["Status"], task["FailureReason"]) == ("FAILED", "CouldNotDetermineMessageSource")
    assert (bodies(source.receive()), bodies(dead.receive())) == (["a"], ["stray"])


@pytest.mark.parametrize("lost", ["consume", "produce"])
def test_a_task_fails_once_its_starter_loses_access(endpoint, api, lost):
    dead = create_queue(api)
    source = dead_letter(dead, "ab")
    grants = {"consume": dead.name, "produce": source.name}
    starter = endpoint.as_new_role(*grants.items())
    endpoint.db.call("pause_queue", dead.name)
    JsonClient(starter).start_message_move_task(SourceArn=dead.arn)
    endpoint.db.call("revoke_access", starter.role, lost, grants[lost])
    endpoint.db.call("resume_queue", dead.name)
    task = finished_task(dead)
    assert (task["Status"], task["FailureReason"]) == ("FAILED", "AccessDenied")
    assert (source.depths(), dead.depths()) == ((0, 0, 0), (2, 0, 0))


def test_a_task_fails_on_a_job_that_cannot_be_enqueued(endpoint, api):
    dead = create_queue(api)
    dead_letter(dead, ["x" * 200000])
    endpoint.db.cluster.reload({"errand.max_payload_size": "64kB"})
    try:
        api.start_message_move_task(SourceArn=dead.arn)
        assert finished_task(dead)["Status"] == "FAILED"
    finally:
        endpoint.db.cluster.reload({"errand.max_payload_size": None})
    assert dead.depths() == (1, 0, 0)


@pytest.mark.parametrize("counts", [(-2**63, 1), (1, -2**63)])
def test_a_restored_task_cannot_have_counts_that_would_stall_the_others(endpoint, counts):
    with raises("23514"):
        endpoint.db.run("INSERT INTO errand._sqs_move (queue, allowed, to_move, moved)"
                        " VALUES ('q', '{}', %s, %s)", *counts)


def test_what_a_task_needs_to_start(endpoint, api):
    dead = create_queue(api)
    with refused(BAD_VALUE):
        api.start_message_move_task(SourceArn=dead.arn)
    source = dead_letter(dead, "a")
    for params in [{"DestinationArn": dead.arn}, {"MaxNumberOfMessagesPerSecond": 501},
                   {"DestinationArn": create_queue(api, fifo=True).arn}]:
        with refused(BAD_VALUE):
            api.start_message_move_task(SourceArn=dead.arn, **params)
    with refused("ResourceNotFoundException", 404):
        api.start_message_move_task(SourceArn=arn("absent"))
    for grant in [("admin", dead.name), ("admin", source.name)]:
        with refused("AccessDenied", 403):
            JsonClient(endpoint.as_new_role(grant)).start_message_move_task(SourceArn=dead.arn)
    assert api.list_message_move_tasks(SourceArn=dead.arn) == {}


def test_a_malformed_task_handle_differs_from_an_unknown_one(api):
    with refused(BAD_VALUE):
        api.cancel_message_move_task(TaskHandle="nonsense")
    with refused("ResourceNotFoundException", 404):
        api.cancel_message_move_task(TaskHandle=str(uuid.uuid4()))


def test_tasks_in_the_query_protocol(endpoint, api):
    dead = create_queue(api)
    dead_letter(dead, "a")
    reply = endpoint.post(f"Action=StartMessageMoveTask&SourceArn={dead.arn}")
    assert "<StartMessageMoveTaskResult><TaskHandle>" in reply.text
    finished_task(dead)
    reply = endpoint.post(f"Action=ListMessageMoveTasks&SourceArn={dead.arn}")
    assert "<ListMessageMoveTasksResultEntry><Status>COMPLETED</Status>" in reply.text
