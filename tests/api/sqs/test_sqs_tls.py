"""SQS over TLS."""

import boto3
import pytest

from helpers import background
from http_helpers import Server, listening, make_certificate
from sqs_helpers import FORM, REGION, Endpoint, create_queue


@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
def test_sqs_over_tls(make_cluster):
    cluster = make_cluster(listening(
        {"errand.http_tls_cert_file": "http.crt", "errand.http_tls_key_file": "http.key"}),
        start=False)
    server = Server(cluster, make_certificate(cluster))
    cluster.start()
    server.install()
    endpoint = Endpoint(server.db, server.address[1])
    url = f"https://127.0.0.1:{endpoint.port}"
    # The certificate is for a name, and the client is given an address.
    queue = create_queue(boto3.client(
        "sqs", endpoint_url=url, verify=False, region_name=REGION,
        aws_access_key_id=endpoint.key, aws_secret_access_key=endpoint.secret),
        Policy={"Statement": [{
            "Effect": "Deny", "Principal": "*", "Action": "sqs:*", "Resource": "*",
            "Condition": {"Bool": {"aws:SecureTransport": "false"}}}]})
    assert queue.url == f"{url}/000000000000/{queue.name}"

    poll = background(queue.receive_one)
    server.wait_for_polls(queue.name)
    queue.send("x" * 500000)
    message = poll.result()
    assert message["Body"] == "x" * 500000
    queue.delete(message)
    assert queue.depths() == (0, 0, 0)

    for digest, status in [("UNSIGNED-PAYLOAD", 200), ("0" * 64, 403)]:
        headers = {**FORM, "Host": "localhost", "X-Amz-Content-SHA256": digest}
        request = endpoint.sign(b"Action=ListQueues", headers)
        assert server.client(None).post("/", request["body"], request["headers"]).status == status
