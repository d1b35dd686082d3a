"""What runs the tests: its time limits, its servers, and its choice of files."""

import subprocess
import sys

import psycopg
import pytest

from helpers import wait_until
from tools.run_tests import pytest_arguments, run_script
from tools.stage import ROOT

HANGS = """
import time
import pytest

@pytest.fixture
def hangs_in_teardown():
    yield
    time.sleep(1000)

def test_hangs(hangs_in_teardown):
    try:
        time.sleep(1000)
    finally:
        time.sleep(1000)
"""

STARTS_A_SERVER = """
import sys
from tools.cluster import Cluster
from tools.stage import Stage

print(Cluster(Stage()).start().dsn(), flush=True)
sys.stdin.read()
"""


def test_a_test_that_hangs_at_every_step_ends(tmp_path):
    (tmp_path / "test_hangs.py").write_text(HANGS)
    (tmp_path / "conftest.py").symlink_to(ROOT / "tests/conftest.py")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-c", ROOT / "tests/pytest.ini", "--timeout=0.5",
         "test_hangs.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert "ERROR at teardown of test_hangs" in done.stdout
    assert done.stdout.count("Failed: Timeout") >= 2


def test_a_script_that_hangs_fails_and_leaves_a_working_server(make_cluster, tmp_path, capsys):
    cluster = make_cluster(allow_kills=True)
    script = tmp_path / "sql/hangs.sql"
    script.parent.mkdir()
    script.write_text("SELECT pg_sleep(1000);\n")
    assert not run_script(cluster, script, tmp_path, timeout=1)
    assert "did not end in 1 s" in capsys.readouterr().out
    with cluster.connect() as conn:
        assert not conn.execute(
            "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'").fetchall()


def test_a_server_ends_with_the_process_that_started_it(stage, monkeypatch):
    # A killed process removes nothing, so its files go where our stage removes them.
    monkeypatch.setenv("TMPDIR", str(stage.root))
    with subprocess.Popen([sys.executable, "-c", STARTS_A_SERVER], cwd=ROOT,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as starter:
        dsn = starter.stdout.readline().strip()
        assert psycopg.pq.PGconn.ping(dsn) == psycopg.pq.Ping.OK
        starter.kill()
    wait_until(lambda: psycopg.pq.PGconn.ping(dsn) == psycopg.pq.Ping.NO_RESPONSE)


def test_the_environment_adds_settings(make_cluster, monkeypatch):
    monkeypatch.setenv("ERRAND_SERVER_SETTINGS", "work_mem=77kB cluster_name='a b'")
    with make_cluster().connect() as conn:
        assert conn.execute("SHOW work_mem").fetchone() == ("77kB",)
        assert conn.execute("SHOW cluster_name").fetchone() == ("a b",)
    monkeypatch.setenv("ERRAND_SERVER_SETTINGS", "work_mem = 77kB")
    with pytest.raises(RuntimeError, match="name=value"):
        make_cluster()


@pytest.mark.parametrize("given, whole_suite, parallel", [
    ([], True, True),
    (["-k", "sql"], True, True),
    (["--ignore=tests/tooling/test_bench.py"], True, True),
    (["tests/api"], False, True),
    (["tests/metrics", "-x"], False, False),
    (["tests/queue/test_model.py::test_one", "tests/cron/test_cron.py"], False, False),
])
def test_only_many_files_run_in_parallel(given, whole_suite, parallel):
    arguments = pytest_arguments(given)
    assert ("tests" in arguments, "--dist=loadfile" in arguments) == (whole_suite, parallel)
