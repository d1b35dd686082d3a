"""For tests/limits: a server whose processes have little memory, and the CPU that they use.

With ERRAND_LIMITS_FULL=1, which `make soak` sets, those tests run at full size.
"""

import contextlib
import os
from pathlib import Path

import pytest

from helpers import SANITIZED
from http_helpers import Server, listening
from tools.stage import run
from webhook_helpers import LOOPBACK

FULL = bool(os.environ.get("ERRAND_LIMITS_FULL"))
MB = 1024 * 1024

# The private memory that each process may have.
CAP = (2048 if FULL else 512) * MB


@pytest.fixture(scope="module")
def server(start_cluster):
    """The workers start after the cap is set, and so they inherit it."""
    with start_cluster({"autovacuum": "off", "log_min_error_statement": "panic"}) as cluster:
        if not SANITIZED:
            run("prlimit", f"--pid={cluster.pid}", f"--data={CAP}", **cluster.stage.as_owner())
        cluster.reload(listening(LOOPBACK))
        server = Server(cluster).install()
        yield server
        assert server.db.rows("SELECT * FROM errand.verify()") == []
        server.db.disconnect()


def cpu_seconds(cluster):
    """What the server's processes have used, with those that have ended."""
    def children():
        return Path(f"/proc/{cluster.pid}/task/{cluster.pid}/children").read_text().split()

    def ticks(pid):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15]))  # utime, stime, cutime and cstime

    # A process that ended meanwhile could be counted twice, or not at all.
    while True:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            pids = children()
            total = sum(map(ticks, [cluster.pid, *pids]))
            if children() == pids:
                return total / os.sysconf("SC_CLK_TCK")
