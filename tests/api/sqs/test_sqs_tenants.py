"""On a standard queue, MessageGroupId is the tenant."""
# flake8: noqa: F401,F811

from http_helpers import server
from sqs_helpers import create_queue, endpoint, job_id, queue, sqs


def groups(messages):
    return [message["Attributes"].get("MessageGroupId") for message in messages]


def test_a_quiet_group_is_not_kept_behind_a_noisy_one(endpoint, queue):
    for _ in range(5):
        queue.send("x", group="noisy")
    queue.send("y", group="quiet")
    messages = queue.receive(4)
    assert groups(messages) == ["noisy", "quiet", "noisy", "noisy"]
    job = endpoint.db.job(job_id(messages[1]))
    assert (job.tenant, job.group_key) == ("quiet", None)
    assert job.metadata["sqs"]["group_id"] == "quiet"
    assert queue.depths() == (2, 4, 0)


def test_a_tenant_from_sql_is_shown_as_the_group(endpoint, queue):
    endpoint.db.enqueue(queue.name, tenant="acme")
    assert groups(queue.receive()) == ["acme"]


def test_a_message_that_0_1_0_stored_keeps_its_group(endpoint, queue):
    id = job_id(queue.send("x"))
    endpoint.db.run("""UPDATE errand._active
        SET metadata = '{"sqs": {"group_id": "old"}}' WHERE id = %s""", id)
    assert groups(queue.receive()) == ["old"]


def test_a_fifo_queue_has_no_tenants(endpoint, sqs):
    queue = create_queue(sqs, fifo=True)
    job = endpoint.db.job(job_id(queue.send("x", group="g", dedup="1")))
    assert (job.tenant, job.group_key) == (None, "g")
