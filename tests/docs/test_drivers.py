"""The programs in docs/drivers.md, and the traps that it warns of."""

import os
import re
import shutil
import subprocess
import sys

import psycopg
import pytest

from helpers import Session, background, free_port, raises, wait_until
from tools.stage import ROOT, run

PAGE = (ROOT / "docs/drivers.md").read_text()
NODE_PACKAGES = ROOT / "tests/docs/drivers"
# For each language, its file and what runs it.
PROGRAMS = {
    "java": ("Example.java", ["java", "-cp", "/usr/share/java/postgresql.jar"]),
    "python": ("example.py", [sys.executable]),
    "js": ("example.mjs", ["node"]),
    "go": ("example.go", ["go", "run"]),
}


def install_node_packages():
    if shutil.which("npm") is None:
        run(ROOT / "tools/install-packages", "node")
    if not (NODE_PACKAGES / "node_modules/pg").exists():
        run("npm", "install", "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund",
            cwd=NODE_PACKAGES)


@pytest.fixture
def example(db, tmp_path):
    """Runs a language's example, in which `old` is first replaced by `new`."""
    def run_example(language, old="", new="", url_options=""):
        (source,) = re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)
        assert old in source
        name, command = PROGRAMS[language]
        (tmp_path / name).write_text(source.replace(old, new))
        if language == "js":
            install_node_packages()
            (tmp_path / "node_modules").symlink_to(NODE_PACKAGES / "node_modules")
        cluster = db.cluster
        return run(*command, name, cwd=tmp_path, timeout=600, env={
            **cluster.environment(db.name),
            "JDBC_URL": f"jdbc:postgresql://127.0.0.1:{cluster.port}/{db.name}"
                        f"?user=postgres&password={cluster.stage.password}{url_options}",
            # Debian's sources of pgx, and nothing from the network.
            "GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "CGO_ENABLED": "0",
            "GOCACHE": str(ROOT / "build/go"),
        })

    return run_example


@pytest.mark.parametrize("language", PROGRAMS)
def test_an_example_runs_a_delayed_job(db, example, language):
    db.call("set_node", 255)  # for the largest ids
    job = db.job(int(example(language)))
    assert (job.state, job.payload) == ("completed", {"to": "a@example.com"})
    assert (job.run_at - job.enqueued_at).total_seconds() == 0.1


@pytest.mark.parametrize("language", PROGRAMS)
def test_an_example_goes_on_to_the_next_job(db, example, language):
    ids = [db.enqueue("emails") for _ in range(3)]
    assert [int(line) for line in example(language).split()][:3] == ids
    assert [db.state(id) for id in ids] == ["completed"] * 3


@pytest.mark.parametrize("language, old, new, error", [
    ("java", "?::jsonb", "?", r"function errand.enqueue\(.*\) does not exist"),
    ("java", "delay => ?::interval", "delay => ?", r"function errand.enqueue\(.*\) does not exist"),
    ("python", "Jsonb", "Json", r"function errand.enqueue\(.*\) does not exist"),
    ("python", "Jsonb({", "({", "cannot adapt"),
    ("js", "JSON.stringify", "", "invalid input syntax for type json"),
])
def test_a_trap_is_real(example, language, old, new, error):
    with pytest.raises(RuntimeError, match=error):
        example(language, old, new)


def test_jdbc_needs_no_casts_with_unspecified_strings(db, example):
    id = example("java", "?::jsonb, delay => ?::interval", "?, delay => ?",
                 url_options="&stringtype=unspecified")
    assert db.state(int(id)) == "completed"


def test_a_statement_timeout_ends_a_wait(db):
    session = db.connect()
    session.run("SET statement_timeout = '100 ms'")
    with raises("57014"):
        session.claim("q", wait="60 s")
    id = db.enqueue("q")
    job = db.claim_one("q")
    assert (job.id, job.attempt) == (id, 1)


@pytest.fixture
def pooled(db, stage):
    """The connection string of a PgBouncer in transaction mode."""
    directory, port = stage.private_directory("pgbouncer"), free_port()
    config = directory / "pgbouncer.ini"
    config.write_text(
        f"[databases]\njobs = {db.dsn}\n[pgbouncer]\nunix_socket_dir = {directory}\n"
        f"listen_port = {port}\nauth_type = any\npool_mode = transaction\n")
    config.chmod(0o644)
    program = shutil.which("pgbouncer", path=os.environ["PATH"] + ":/usr/sbin")
    dsn = f"host={directory} port={port} dbname=jobs user=postgres"
    with subprocess.Popen([program, "-q", config], **stage.as_owner()) as pooler:
        try:
            wait_until(lambda: psycopg.pq.PGconn.ping(dsn.encode()) == psycopg.pq.Ping.OK)
            yield dsn
        finally:
            pooler.kill()


def test_waiting_through_a_transaction_pooler(db, pooled):
    db.call("configure_queue", "q", lease="1 min")
    with Session.open(pooled) as consumer, Session.open(pooled) as other:
        claim = background(consumer.claim_one, "q")
        db.wait_for_waiters("q")
        id = other.enqueue("q")
        assert other.call("complete", claim.result(30).receipt)
        other.enqueue("q", delay="100 ms")
        assert consumer.value("CALL errand.wait('{q}', '30 s')") == "q"
    assert db.state(id) == "completed"
