"""A Deny in a queue's Policy is enforced, or refused."""
# flake8: noqa: F401,F811

import json

import pytest

from http_helpers import server
from sqs_helpers import (
    FORM, JsonClient, bodies, create_queue, endpoint, queue, redrive, refused, sqs)

NO_TLS = {"Bool": {"aws:SecureTransport": "false"}}
OTHER_NETWORK = {"NotIpAddress": {"aws:SourceIp": "10.0.0.0/8"}}


def deny(**elements):
    statement = {"Effect": "Deny", "Principal": "*", "Action": "sqs:*", "Resource": "*", **elements}
    return {"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Principal": {"Service": "sns.amazonaws.com"}, "Action": "sqs:*"},
        {name: value for name, value in statement.items() if value is not None}]}


def denied():
    return refused("AccessDenied", 403)


@pytest.mark.parametrize("elements", [
    {"Condition": NO_TLS},
    {"Condition": {"Bool": {"aws:SecureTransport": False}}, "Principal": {"AWS": "*"}},
    {"Condition": {"BoolIfExists": {"aws:securetransport": ["False"],
                                    "aws:PrincipalIsAWSService": "false"}}, "Sid": "tls"}])
def test_the_rule_that_demands_tls(endpoint, sqs, elements):
    queue = create_queue(sqs, Policy=deny(**elements))
    for call in (lambda: queue.send("x"), queue.receive, queue.attributes, queue.purge_queue,
                 queue.delete_queue, lambda: sqs.get_queue_url(QueueName=queue.name)):
        with denied():
            call()
    form = f"Action=SendMessage&QueueUrl={queue.name}&MessageBody=x"
    assert endpoint.post(form, headers={**FORM, "X-Forwarded-Proto": "https"}).status == 200


@pytest.mark.parametrize("elements", [
    {"Action": "SQS:sendmessage"}, {"Action": ["sqs:Purge*", "sqs:Send*"]},
    {"Action": None, "NotAction": "sqs:ReceiveMessage"}])
def test_only_the_named_actions_are_denied(endpoint, sqs, elements):
    queue = create_queue(sqs, Policy=deny(**elements))
    with denied():
        queue.send("x")
    with denied():
        queue.send_message_batch(Entries=[{"Id": "a", "MessageBody": "x"}])
    endpoint.db.enqueue(queue.name, '"from sql"')
    assert bodies(queue.receive()) == ["from sql"]


def test_a_resource_is_judged_by_the_queues_name(queue):
    def set_resource(name):
        queue.set_queue_attributes(Attributes={
            "Policy": json.dumps(deny(Resource=f"arn:aws:sqs:us-east-1:123456789012:{name}"))})

    set_resource("another")
    queue.send("x")
    set_resource(queue.name)
    with denied():
        queue.send("x")


@pytest.mark.parametrize("elements", [
    {"Principal": {"AWS": "arn:aws:iam::123456789012:user/ann"}},
    {"Principal": None, "NotPrincipal": {"AWS": "123456789012"}},
    {"Resource": None, "NotResource": "x"}, {"Condition": OTHER_NETWORK},
    {"Condition": {**NO_TLS, **OTHER_NETWORK}}, {"Condition": OTHER_NETWORK, "Effect": "deny"},
    {"Condition": {"Bool": {"aws:SecureTransport": "true"}}}, {"Condition": "always"}])
def test_a_deny_that_cannot_be_enforced_is_refused(sqs, queue, elements):
    with refused("InvalidAttributeValue"):
        create_queue(sqs, Policy=deny(**elements))
    with refused("InvalidAttributeValue"):
        queue.set_queue_attributes(Attributes={"Policy": json.dumps(deny(**elements))})


def test_only_the_owner_can_undo_a_lock_out(endpoint, sqs):
    queue = create_queue(sqs, Policy=deny())
    admin = queue.through(JsonClient(endpoint.as_new_role(("admin", queue.name))))
    with denied():
        admin.set_queue_attributes(Attributes={"Policy": ""})
    queue.set_queue_attributes(Attributes={"Policy": ""})
    admin.send("x")


def test_a_move_task_obeys_both_queues(endpoint):
    sqs = JsonClient(endpoint)
    dead = create_queue(sqs)
    source = create_queue(sqs, RedrivePolicy=redrive(dead, 1),
                          Policy=deny(Action="sqs:SendMessage"))
    for destination in {}, {"DestinationArn": source.arn}:
        with denied():
            sqs.start_message_move_task(SourceArn=dead.arn, **destination)
    dead.set_queue_attributes(Attributes={"Policy": json.dumps(deny(Action="sqs:Receive*"))})
    with denied():
        sqs.start_message_move_task(SourceArn=dead.arn, DestinationArn=create_queue(sqs).arn)


def test_a_restored_deny_that_cannot_be_judged_applies(endpoint, queue):
    def restore(policy):
        endpoint.db.run("""UPDATE errand._sqs_queue
            SET attributes = jsonb_build_object('Policy', %s::text) WHERE queue = %s""",
                        json.dumps(policy), queue.name)

    restore(deny(Principal={"AWS": "123456789012"}))
    queue.send("x")
    restore(deny(Action="sqs:SendMessage", Condition=OTHER_NETWORK))
    with denied() as caught:
        queue.send("y")
    assert "cannot judge" in str(caught.value)
    assert bodies(queue.receive()) == ["x"]
