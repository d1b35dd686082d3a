"""Through PgBouncer in transaction mode, where no session state lasts."""

import contextlib
import os
import shutil
import subprocess

import psycopg
import pytest

from helpers import Session, background, free_port, wait_until
from tools.stage import SUPERUSER

CONFIGURATION = """
[databases]
* = host={cluster.directory} port={cluster.port}

[pgbouncer]
unix_socket_dir = {directory}
listen_port = {port}
auth_type = trust
auth_file = {directory}/users
pool_mode = transaction
default_pool_size = 4
"""


@pytest.fixture
def connect(db):
    """Opens a Session through a PgBouncer that listens only on a private socket."""
    db.call("configure_queue", "q")  # so that errand.queues shows its waiters
    cluster, port = db.cluster, free_port()
    directory = cluster.stage.private_directory("pgbouncer")
    files = {"users": f'"{SUPERUSER}" ""\n', "pgbouncer.ini": CONFIGURATION.format(**locals())}
    for name, text in files.items():
        (directory / name).write_text(text)
        (directory / name).chmod(0o644)
    program = shutil.which("pgbouncer", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    assert program, "PgBouncer is not installed"

    dsn = cluster.dsn(db.name, host=str(directory), port=port)
    with contextlib.ExitStack() as stack:
        pooler = stack.enter_context(subprocess.Popen(
            [program, directory / "pgbouncer.ini"], **cluster.stage.as_owner()))
        stack.callback(pooler.kill)
        wait_until(lambda: psycopg.pq.PGconn.ping(dsn.encode()) == psycopg.pq.Ping.OK)
        yield lambda: stack.enter_context(contextlib.closing(Session.open(dsn)))


def take_server(connect, pid):
    """Keep that server connection busy, so that the next call gets another."""
    hog = connect()
    hog.run("BEGIN")
    assert hog.value("SELECT pg_backend_pid()") == pid


def test_a_receipt_works_on_any_server_connection(db, connect):
    consumer = connect()
    claim = background(
        consumer.row, "SELECT *, pg_backend_pid() AS pid FROM errand.claim('q', wait => '1h')")
    db.wait_for_waiters("q")
    id = db.enqueue("q")
    job = claim.result(30)
    assert job.id == id

    take_server(connect, job.pid)
    extended = consumer.row(
        "SELECT errand.extend(%s, '1h') AS until, pg_backend_pid() AS pid", job.receipt)
    assert db.job(id).lease_until == extended.until > job.lease_until

    take_server(connect, extended.pid)
    completed = consumer.row("SELECT errand.complete(%s), pg_backend_pid() AS pid", job.receipt)
    assert db.state(id) == "completed"
    assert len({job.pid, extended.pid, completed.pid}) == 3


def test_call_wait_is_woken_by_a_pooled_producer(db, connect):
    wait = background(connect().value, "CALL errand.wait('{q}', '1h')")
    db.wait_for_waiters("q")
    connect().enqueue("q", delay="10ms")
    assert wait.result(30) == "q"


def test_a_client_that_leaves_the_pooler_takes_no_job(db, connect):
    leaver = connect()
    leaver.pgconn.send_query(b"SELECT errand.claim('q', wait => '1h')")
    db.wait_for_waiters("q")
    leaver.close()
    db.wait_for_waiters("q", 0)
    db.enqueue("q")
    assert connect().claim_one("q").attempt == 1
