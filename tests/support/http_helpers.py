"""For tests of the HTTP server: `from http_helpers import api, server`.

`server` is one cluster for the module, and `api` a superuser's client of it.
Tests share its database, so each uses the queue that the fixture `queue` names.

With ERRAND_FORWARD=1, or FORWARD = True in the module, its clients are aimed at
another shard, which has none of the queues and passes every request on.
"""

import contextlib
import http.client
import itertools
import json
import os
import select
import shutil
import signal
import socket
import ssl
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest

from helpers import Database, free_port, wait_until
from shard_helpers import copy_credentials, share_credentials, tell_layout, url_of
from tools.stage import SUPERUSER

_numbers = itertools.count(1)

direct_only = pytest.mark.skipif(
    bool(os.environ.get("ERRAND_FORWARD")), reason="it is about one server's own process")


class Reply:
    ignores_shards = False

    def __init__(self, response):
        self.status = response.status
        self.headers = response.headers
        self.body = response.read()

    def __repr__(self):
        return f"<{self.status} {self.body[:500]!r}>"

    @property
    def json(self):
        body = json.loads(self.body.decode())
        if self.ignores_shards and isinstance(body, dict) and "shards" in body:
            (rest,) = body.pop("shards")
            for rows in filter(lambda value: isinstance(value, list), body.values()):
                for row in rows:
                    assert row.pop("shard") == rest["shard"]
            body = {**{name: rest[name] for name in rest if name != "shard"}, **body}
        return body

    def ok(self, status=200):
        """The body, of a reply that must have this status."""
        assert self.status == status, self
        return self.json

    def refused(self, status, code, text=""):
        """Check an error, whose message, detail or hint must hold `text`."""
        error = self.ok(status)["error"]
        assert error["code"] == code, self
        assert text in " ".join(filter(None, error.values())), self


def read_reply(sock, method="POST"):
    response = http.client.HTTPResponse(sock, method=method)
    response.begin()
    return Reply(response)


def is_closed(sock):
    """Wait for the next thing on a socket, and say whether it is the end."""
    try:
        return sock.recv(1) == b""
    except ConnectionResetError:
        return True


def answered(sock):
    """Whether a reply, or the end of the connection, is there to be read now."""
    poller = select.poll()
    poller.register(sock, select.POLLIN)
    return bool(poller.poll(0))


class Client:
    """Sends each request on a connection of its own. A body is bytes or JSON."""

    def __init__(self, address, token=None, tls=None):
        self.address = address
        self.token = token
        self.tls = tls

    def connect(self):
        sock = socket.create_connection(self.address, timeout=60)
        return self.tls.wrap_socket(sock, server_hostname="localhost") if self.tls else sock

    def encode(self, method, path, body=b"", headers=None):
        """The bytes of a request. A header whose value is None is left out."""
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
        headers = {
            "Host": "localhost",
            "Authorization": self.token and f"Bearer {self.token}",
            "Content-Length": len(body),
            **(headers or {}),
        }
        lines = [f"{method} {path} HTTP/1.1"]
        lines += [f"{name}: {value}" for name, value in headers.items() if value is not None]
        return "\r\n".join(lines + ["", ""]).encode("latin-1") + body

    def start(self, *args, **named):
        """Send a request, and return its socket for read_reply()."""
        sock = self.connect()
        sock.sendall(self.encode(*args, **named))
        return sock

    def request(self, method, *args, **named):
        with self.start(method, *args, **named) as sock:
            return read_reply(sock, method)

    def get(self, *args, **named):
        return self.request("GET", *args, **named)

    def post(self, *args, **named):
        return self.request("POST", *args, **named)

    def enqueue(self, queue, **fields):
        return self.post(f"/v1/queues/{quote(queue, safe='')}/jobs", fields).ok(201)["id"]

    def claim(self, queue, **fields):
        return self.post(f"/v1/queues/{quote(queue, safe='')}/claim", fields).ok()["jobs"]

    def poll(self, queue, wait=120):
        return self.start("POST", f"/v1/queues/{queue}/claim", {"wait": wait, "lease": 600})

    def health(self):
        """The status of /healthz, or None if nothing answers."""
        try:
            return self.get("/healthz").status
        except (OSError, http.client.HTTPException):
            return None


class Server:
    """A running cluster that serves its database "postgres" over HTTP."""

    def __init__(self, cluster, tls=None):
        host, _, port = cluster.settings["errand.http_listen"].rpartition(":")
        self.cluster = cluster
        self.address = (host.strip("[]"), int(port))
        self.tls = tls
        self.db = Database(cluster, cluster.settings.get("errand.http_database", "postgres"))

    def install(self):
        self.db.run("CREATE EXTENSION errand")
        self.wait_healthy()
        return self

    def wait_healthy(self):
        wait_until(lambda: self.client(None).health() == 200, what="the HTTP server")

    def client(self, token):
        share_credentials(self.db)
        return Client(self.address, token, self.tls)

    def login(self, role=SUPERUSER, name=None):
        return self.client(self.db.call("create_token", name or f"token {next(_numbers)}", role))

    def role(self, *accesses, queue="*"):
        """A new role with those accesses."""
        name = f"role_{next(_numbers)}"
        self.db.run(f"CREATE ROLE {name} LOGIN")
        for access in accesses:
            self.db.call("grant_access", name, access, queue)
        return name

    def workers(self, kind="http"):
        return self.db.rows("SELECT * FROM errand.workers WHERE kind = %s", kind)

    def wait_for_detail(self, text):
        """Wait until errand.workers says this of the HTTP worker."""
        return wait_until(
            lambda: [row for row in self.workers() if text in (row.detail or "")], what=text)[0]

    def wait_for_polls(self, queue, count=1):
        query = "SELECT coalesce(sum(waiters), 0) FROM errand.queues WHERE queue = %s"
        wait_until(lambda: self.db.value(query, queue) == count, 120, f"{count} polls")


def listening(settings=None, host="127.0.0.1"):
    """Settings for a cluster that serves HTTP on a port of its own."""
    return {"errand.http_listen": f"{host}:{free_port()}", **(settings or {})}


@contextlib.contextmanager
def frozen(server, kind="http"):
    """Stop a worker between transactions, so that it finds all that happens at once."""
    (worker,) = server.workers(kind)
    query = "SELECT xact_start IS NULL AND wait_event IS NOT NULL " \
        "FROM pg_stat_activity WHERE pid = %s"

    def stop():
        os.kill(worker.pid, signal.SIGSTOP)
        wait_until(lambda: ") T " in Path(f"/proc/{worker.pid}/stat").read_text())
        return server.db.value(query, worker.pid) or os.kill(worker.pid, signal.SIGCONT)

    wait_until(stop)
    try:
        yield
    finally:
        os.kill(worker.pid, signal.SIGCONT)


@contextlib.contextmanager
def behind_another_shard(server, cluster):
    """Gives the server the address of a shard that has been emptied and removed."""
    front = Server(cluster).install()
    tell_layout({"home": server, "front": front}, {},
                shards=[{"shard": "home", "url": url_of(server), "nodes": [0]}])
    server.address = front.address
    server.db.share_credentials = lambda: copy_credentials(server, front, own_roles=False)
    Reply.ignores_shards = True
    try:
        yield
        assert front.db.rows("SELECT * FROM errand.queues") == []
        assert "could not serve an HTTP request" not in cluster.log()
    finally:
        Reply.ignores_shards = False
        front.db.disconnect()


@pytest.fixture(scope="module")
def server(start_cluster, request):
    """Started with the module's SETTINGS, if it has any."""
    settings = getattr(request.module, "SETTINGS", None)
    with start_cluster(listening(settings)) as cluster, contextlib.ExitStack() as stack:
        server = Server(cluster).install()
        if os.environ.get("ERRAND_FORWARD") or getattr(request.module, "FORWARD", False):
            front = stack.enter_context(start_cluster(listening(settings)))
            stack.enter_context(behind_another_shard(server, front))
        yield server
        assert server.db.rows("SELECT * FROM errand.verify()") == []
        assert "could not serve an HTTP request" not in cluster.log()
        server.db.disconnect()


@pytest.fixture(scope="module")
def api(server):
    return server.login()


@pytest.fixture
def queue():
    return f"queue{next(_numbers)}"


def make_certificate(cluster):
    """Write a new certificate and key, and return a client context that trusts it."""
    cert, key = cluster.datadir / "http.crt", cluster.datadir / "http.key"
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
         "-nodes", "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost",
         "-out", cert, "-keyout", key], check=True, capture_output=True)
    shutil.chown(key, os.stat(cluster.datadir).st_uid)
    return ssl.create_default_context(cafile=cert)
