"""Unmodified clients: the AWS CLI, the JavaScript SDK, sqs-consumer and Celery."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from helpers import wait_until
from http_helpers import server
from sqs_helpers import NO_QUEUE, REGION, endpoint
from tools.stage import ROOT

FIXTURES = ROOT / "tests/api/sqs/clients"


def test_the_aws_cli(endpoint):
    def aws(*arguments):
        # Debian's package, and not whichever comes first in PATH.
        return subprocess.run(
            ["/usr/bin/aws", "--endpoint-url", endpoint.url, "--region", REGION, "sqs", *arguments],
            env={**os.environ, "AWS_ACCESS_KEY_ID": endpoint.key,
                 "AWS_SECRET_ACCESS_KEY": endpoint.secret},
            capture_output=True, text=True, timeout=120)

    queue = ["--queue-url", json.loads(aws("create-queue", "--queue-name=cli").stdout)["QueueUrl"]]
    assert aws("send-message", *queue, "--message-body", "a & b").returncode == 0
    (message,) = json.loads(aws("receive-message", *queue).stdout)["Messages"]
    assert message["Body"] == "a & b"
    aws("delete-message", *queue, "--receipt-handle", message["ReceiptHandle"])
    assert endpoint.db.column("SELECT state FROM errand.jobs WHERE queue = 'cli'") == ["completed"]
    assert NO_QUEUE in aws("get-queue-url", "--queue-name=absent").stderr


@pytest.fixture(scope="module")
def node_modules():
    if shutil.which("npm") is None:
        subprocess.run([ROOT / "tools/install-packages", "node"], check=True)
    if subprocess.run(["npm", "ls"], cwd=FIXTURES, capture_output=True).returncode != 0:
        subprocess.run(
            ["npm", "install", "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"],
            cwd=FIXTURES, check=True, timeout=600)


@pytest.mark.parametrize("script", ["sdk.js", "consumer.js"])
def test_node(endpoint, node_modules, script):
    subprocess.run(
        ["node", script], cwd=FIXTURES, check=True, timeout=120,
        env={**os.environ, "SQS_ENDPOINT": endpoint.url, "SQS_KEY": endpoint.key,
             "SQS_SECRET": endpoint.secret})


def test_a_celery_worker_runs_retries_and_delays_tasks(endpoint):
    db = endpoint.db
    db.run("CREATE TABLE celery_reports (what text, at timestamptz DEFAULT clock_timestamp())")
    key = endpoint.as_new_role(("admin", "celery-*"))
    options = {"cwd": FIXTURES, "env": {
        **os.environ, "REPORT_DSN": db.dsn, "C_FORCE_ROOT": "1",
        "SQS_BROKER": f"sqs://{key.key}:{key.secret}@127.0.0.1:{endpoint.port}"}}
    publish = ("from celery_app import add, flaky;"
               "add.delay(1, 2); flaky.delay(); add.apply_async((3, 4), countdown=3)")

    def reports():
        assert worker.poll() is None
        return dict(db.rows("SELECT what, at FROM celery_reports"))

    with subprocess.Popen(
            [sys.executable, "-m", "celery", "-A", "celery_app", "worker", "--concurrency=1"],
            **options) as worker:
        try:
            wait_until(lambda: getattr(db.queue("celery-tasks"), "waiters", reports()), 120)
            began = db.value("SELECT clock_timestamp()")
            subprocess.run([sys.executable, "-c", publish], check=True, timeout=120, **options)
            wait_until(lambda: len(reports()) == 5, 120)
            states = "SELECT state FROM errand.jobs WHERE queue = 'celery-tasks'"
            wait_until(lambda: db.column(states) == ["completed"] * 5)
            times = reports()
        finally:
            worker.terminate()
    assert sorted(times) == ["sum 3", "sum 7", "try 0", "try 1", "try 2"]
    assert (times["sum 7"] - began).total_seconds() >= 3
