"""The example workers that speak HTTP."""
# flake8: noqa: F401,F811

import os
import signal
import subprocess
from pathlib import Path

import pytest

from http_helpers import queue, server

EXAMPLES = Path(__file__).parents[3] / "examples"
GREET = '"Hello, " + (.name // error("the payload has no name"))'


@pytest.mark.parametrize("program, arguments", [
    (["sh", EXAMPLES / "worker.sh"], ["jq", "-r", GREET]),
    (["node", EXAMPLES / "worker.mjs"], []),
], ids=["shell", "node"])
def test_a_worker_completes_and_fails_jobs(server, queue, program, arguments):
    queue += "/é x"
    environment = {
        "PATH": os.environ["PATH"],
        "ERRAND_URL": "http://%s:%d" % server.address,
        "ERRAND_TOKEN": server.login(server.role("consume", queue=queue)).token,
    }
    worker = subprocess.Popen([*program, queue, *arguments], env=environment,
                              start_new_session=True)
    try:
        server.wait_for_polls(queue)
        bad = server.db.enqueue(queue, {}, max_attempts=1)
        good = server.db.enqueue(queue, {"name": 'wor\\nld "é" $HOME'})
        assert "has no name" in server.db.wait_for_state(bad, "dead").last_error
        assert server.db.wait_for_state(good, "completed").result == 'Hello, wor\\nld "é" $HOME'
    finally:
        os.killpg(worker.pid, signal.SIGTERM)
        worker.wait(30)
