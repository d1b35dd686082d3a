"""The example workers that speak HTTP."""
# flake8: noqa: F401,F811

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from http_helpers import queue, server

EXAMPLES = Path(__file__).parents[3] / "examples"
GREET = '"Hello, " + (.name // error("the payload has no name"))'


@contextlib.contextmanager
def running(server, program, queue, arguments):
    environment = {
        "PATH": os.environ["PATH"],
        "ERRAND_URL": "http://%s:%d" % server.address,
        "ERRAND_TOKEN": server.login(server.role("consume", queue=queue)).token,
    }
    worker = subprocess.Popen([*program, queue, *arguments], env=environment,
                              start_new_session=True)
    try:
        server.wait_for_polls(queue)
        yield
    finally:
        os.killpg(worker.pid, signal.SIGTERM)
        worker.wait(30)


@pytest.fixture(params=["shell", "node"])
def greeter(request, tmp_path):
    """A worker whose jobs have a result: its program, and the arguments after the queue."""
    if request.param == "shell":
        return ["sh", EXAMPLES / "worker.sh"], ["jq", "-r", GREET]
    source = (EXAMPLES / "worker.mjs").read_text()
    (tmp_path / "worker.mjs").write_text(source.replace("console.log(`Hello", "return (`Hello"))
    return ["node", tmp_path / "worker.mjs"], []


def test_a_worker_completes_and_fails_jobs(server, queue, greeter):
    program, arguments = greeter
    queue += "/é x"
    with running(server, program, queue, arguments):
        bad = server.db.enqueue(queue, {}, max_attempts=1)
        good = server.db.enqueue(queue, {"name": 'wor\\nld "é" $HOME'})
        assert "has no name" in server.db.wait_for_state(bad, "dead").last_error
        assert server.db.wait_for_state(good, "completed").result == 'Hello, wor\\nld "é" $HOME'


def test_the_shell_worker_completes_a_silent_job_with_its_next_claim(server, queue, tmp_path):
    log = tmp_path / "payloads"
    with running(server, ["sh", EXAMPLES / "worker.sh"], queue, ["sh", "-c", 'cat >> "$0"', log]):
        ids = [server.db.enqueue(queue, {"n": n}) for n in range(3)]
        jobs = [server.db.wait_for_state(id, "completed") for id in ids]
    assert [(job.attempt, job.result) for job in jobs] == [(1, None)] * 3
    assert log.read_text().split() == ['{"n":0}', '{"n":1}', '{"n":2}']


def test_the_node_worker_completes_a_job_with_its_next_claim(server, queue, capfd):
    with running(server, ["node", EXAMPLES / "worker.mjs"], queue, []):
        ids = [server.db.enqueue(queue, {"name": name}) for name in "abc"]
        jobs = [server.db.wait_for_state(id, "completed") for id in ids]
    assert [(job.attempt, job.result) for job in jobs] == [(1, None)] * 3
    assert capfd.readouterr().out == "Hello, a\nHello, b\nHello, c\n"


def test_the_node_worker_completes_its_last_job_when_stopped(server, queue, tmp_path):
    source = (EXAMPLES / "worker.mjs").read_text()
    (tmp_path / "worker.mjs").write_text(source.replace(
        "console.log(`Hello", 'process.emit("SIGTERM"); console.log(`Hello'))
    with running(server, ["node", tmp_path / "worker.mjs"], queue, []):
        server.db.wait_for_state(server.db.enqueue(queue, {"name": "last"}), "completed")
