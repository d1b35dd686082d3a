"""Nothing that a client has been told is taken back by a crash or a failover.

A killed server loses the WAL that it has not written. The WAL writer is made
to rest, so that this is all the WAL that no commit has waited for.
"""

import contextlib
import http.client
import itertools

import psycopg

from helpers import Database, background, wait_until
from http_helpers import Server, answered, frozen, listening, read_reply

SETTINGS = {"wal_writer_delay": "10s", "synchronous_commit": "off", "errand.http_workers": 2}


class Load:
    """Producers and consumers that note what they are told, until the server dies."""

    payloads = itertools.count()

    def __init__(self, server, queue):
        self.api = server.login()
        self.queue = queue
        self.enqueued, self.claimed, self.seen, self.completed = {}, {}, {}, set()
        session = server.db.connect()
        self.clients = [
            *(background(self.over_http, self.produce) for _ in range(12)),
            *(background(self.over_http, self.consume) for _ in range(4)),
            background(self.consume_in_sql, session),
        ]

    def over_http(self, client):
        def post(action, body):
            sock.sendall(self.api.encode("POST", f"/v1/queues/{self.queue}/{action}", body))
            return read_reply(sock)

        with contextlib.suppress(OSError, http.client.HTTPException), self.api.connect() as sock:
            client(post)

    def produce(self, post):
        for payload in self.payloads:
            id = post("jobs", {"payload": payload}).ok(201)["id"]
            self.enqueued[id] = payload

    def consume(self, post):
        jobs = []
        while True:
            receipts = [job["receipt"] for job in jobs]
            reply = post("claim", {"complete": receipts, "wait": 30, "lease": 600}).ok()
            assert reply["lost"] == []
            self.completed.update(job["id"] for job in jobs)
            jobs = reply["jobs"]
            self.claimed.update((job["id"], job["payload"]) for job in jobs)

    def consume_in_sql(self, session):
        """It never commits, so it has nothing flushed that it sees."""
        with contextlib.suppress(psycopg.OperationalError):
            while True:
                session.run("BEGIN")
                jobs = session.claim(self.queue, max_jobs=1000)
                self.seen.update((job.id, job.payload) for job in jobs)
                session.run("ROLLBACK")

    def crash(self, cluster):
        wait_until(lambda: len(self.completed) > 100 and self.seen, 120, "the load")
        cluster.kill()
        for client in self.clients:
            client.result()

    def check(self, db):
        jobs = db.rows("SELECT id, payload, state FROM errand.jobs WHERE queue = %s", self.queue)
        stored = {job.id: job.payload for job in jobs}
        for told in (self.enqueued, self.claimed, self.seen):
            assert told.items() <= stored.items()
        assert self.claimed.keys() <= {job.id for job in jobs if job.state != "ready"}
        assert self.completed <= {job.id for job in jobs if job.state == "completed"}
        assert db.rows("SELECT * FROM errand.verify()") == []


def start_server(make_cluster, settings):
    server = Server(make_cluster(listening(settings), allow_kills=True)).install()
    server.db.run("CHECKPOINT")
    return server


def add_synchronous_standby(make_cluster, server):
    standby = make_cluster(listening(), standby_of=server.cluster)
    server.cluster.reload({"synchronous_standby_names": "*"})
    wait_until(lambda: server.db.column("SELECT sync_state FROM pg_stat_replication") == ["sync"])
    server.db.run("CHECKPOINT")  # the checkpointer is what makes the setting count
    return standby


def test_a_crash_under_load(make_cluster):
    server = start_server(make_cluster, SETTINGS)
    for queue in ("first", "second", "third"):
        load = Load(server, queue)
        load.crash(server.cluster)
        server.cluster.start()
        server.db.reconnect()
        server.wait_healthy()
        load.check(server.db)


def test_a_failover_under_load(make_cluster):
    server = start_server(make_cluster, SETTINGS)
    standby = add_synchronous_standby(make_cluster, server)
    load = Load(server, "q")
    load.crash(server.cluster)
    standby.promote()
    load.check(Database(standby, "postgres"))


def test_nobody_learns_of_a_job_before_the_standby_has_it(make_cluster):
    server = start_server(make_cluster, {"synchronous_commit": "off"})
    api = server.login()
    standby = add_synchronous_standby(make_cluster, server)
    poll = api.poll("q")
    server.wait_for_polls("q")
    standby.stop()

    with frozen(server):
        enqueues = [api.start("POST", "/v1/queues/q/jobs") for _ in range(10)]
        listing = api.start("GET", "/v1/queues/q/jobs")
    wait_until(lambda: server.db.value(
        "SELECT wait_event = 'SyncRep' FROM pg_stat_activity WHERE pid = %s",
        server.workers()[0].pid))
    assert server.db.claim("q") == []
    assert server.db.rows("SELECT * FROM errand.jobs") == []
    assert not any(map(answered, [poll, listing, *enqueues]))

    standby.start()
    ids = sorted(read_reply(sock).ok(201)["id"] for sock in enqueues)
    assert read_reply(poll).ok()["jobs"][0]["id"] == ids[0]
    server.cluster.kill()
    standby.promote()
    assert Database(standby, "postgres").column("SELECT id FROM errand.jobs ORDER BY id") == ids
