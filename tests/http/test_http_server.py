"""Starting, stopping and setting up the HTTP server."""

import socket

import pytest

from helpers import Database, free_port, wait_until
from http_helpers import Client, Server, listening, make_certificate, read_reply


@pytest.fixture
def make_server(make_cluster):
    """A private Server, without the extension."""
    def make(settings=None, host="127.0.0.1", **options):
        return Server(make_cluster(listening(settings, host), **options))

    return make


def test_service_begins_once_each_obstacle_is_gone(make_cluster):
    cluster = make_cluster(listening({"errand.http_database": "app"}), start=False)
    server = Server(cluster)
    watcher = Server(cluster)
    watcher.db = Database(cluster, "postgres")
    with socket.create_server(server.address):
        cluster.start()
        watcher.db.run("CREATE EXTENSION errand")
        assert watcher.wait_for_detail('"app"').state == "waiting"
        watcher.db.run("CREATE DATABASE app")
        assert watcher.wait_for_detail("already in use").state == "waiting"

    assert watcher.wait_for_detail("not installed").state == "waiting"
    server.client(None).get("/healthz").refused(503, "55000", "not installed")
    server.client("errand_" + "0" * 48).get("/v1/queues").refused(503, "55000")
    server.client(None).get("/openapi.json").ok()

    server.install().login().enqueue("q")
    wait_until(lambda: watcher.workers()[0].state == "running")
    assert cluster.log().count("already in use") == cluster.log().count("not installed") == 1

    api = server.login()
    with api.poll("empty") as poll:
        server.wait_for_polls("empty")
        server.db.run("DROP EXTENSION errand; CREATE EXTENSION errand")
        server.db.enqueue("empty")
        read_reply(poll).refused(401, "42501")


def test_a_standby_serves_once_promoted(make_server, make_cluster):
    primary = make_server().install()
    token = primary.login().token
    standby = Server(make_cluster(listening(), standby_of=primary.cluster))
    standby.wait_for_detail("standby")
    standby.cluster.promote()
    standby.wait_healthy()
    standby.client(token).enqueue("q")


def test_another_cluster_cannot_share_the_port(make_server):
    first = make_server().install()
    second = make_server({"errand.http_listen": first.cluster.settings["errand.http_listen"]})
    second.db.run("CREATE EXTENSION errand")
    second.wait_for_detail("already in use")
    first.cluster.stop()
    second.wait_healthy()


def test_a_database_that_is_not_utf8(make_server):
    server = make_server({"errand.http_database": "latin"})
    with server.cluster.connect() as admin:
        admin.execute("CREATE DATABASE latin ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    server.db.run("CREATE EXTENSION errand")
    server.wait_for_detail("UTF8")
    server.login().post("/v1/queues/q/jobs").refused(503, "55000", "UTF8")


def test_a_reload_moves_the_server(make_server):
    server = make_server().install()
    api = server.login()
    with api.poll("q") as poll:
        server.wait_for_polls("q")
        server.cluster.reload({"work_mem": "5MB"})
        assert api.enqueue("q") == read_reply(poll).ok()["jobs"][0]["id"]

    server.cluster.reload({"errand.http_listen": "8432"})
    server.wait_for_detail("errand.http_listen must be")
    assert api.health() is None
    server.cluster.reload(listening(host="localhost"))
    moved = Server(server.cluster)
    moved.wait_healthy()
    server.cluster.reload({"errand.http_listen": None})
    wait_until(lambda: moved.client(None).health() is None)


def test_ipv6(make_server):
    try:
        socket.create_server(("::1", free_port()), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    api = make_server(host="[::1]").install().login()
    assert api.enqueue("q") == api.claim("q")[0]["id"]


def test_tls(make_server):
    server = make_server({"errand.http_tls_cert_file": "http.crt"})
    cluster = server.cluster
    server.db.run("CREATE EXTENSION errand")
    server.wait_for_detail("needs both")
    cluster.reload({"errand.http_tls_key_file": "http.key"})
    server.wait_for_detail("No such file")
    cluster.reload({"errand.http_tls_key_file": "http.crt"})
    server.tls = make_certificate(cluster)
    server.wait_for_detail("could not start TLS")
    cluster.reload({"errand.http_tls_key_file": "http.key", "errand.http_max_body_size": "1MB"})
    server.wait_healthy()

    api = server.login()
    assert Client(server.address).health() is None
    with api.poll("q"), api.poll("q"):
        server.wait_for_polls("q", 2)
    server.wait_for_polls("q", 0)
    with api.poll("q") as poll:
        server.wait_for_polls("q")
        api.enqueue("q", payload="x" * 500000)
        assert read_reply(poll).ok()["jobs"][0]["payload"] == "x" * 500000
    api.post("/v1/claim", b"", {"Content-Length": 10**9}).refused(413, "54000")
    chunks = b"10000\r\n%s\r\n" % (b" " * 65536) * 20 + b"0\r\n\r\n"
    headers = {"Content-Length": None, "Transfer-Encoding": "chunked"}
    api.post("/v1/claim", chunks, headers).refused(413, "54000")

    (cluster.datadir / "http.crt").unlink()
    cluster.reload()
    wait_until(lambda: "keeps its TLS certificate" in cluster.log())
    assert api.health() == 200
    server.tls = make_certificate(cluster)
    cluster.reload()
    server.wait_healthy()


def test_several_workers_share_the_port(make_server):
    server = make_server({"errand.http_workers": 3}).install()
    wait_until(lambda: [worker.state for worker in server.workers()] == ["running"] * 3)
    api = server.login()
    polls = [api.poll("q") for _ in range(90)]
    server.wait_for_polls("q", 90)
    ids = server.db.column("SELECT errand.enqueue('q') FROM generate_series(1, 90)")
    assert sorted(read_reply(sock).ok()["jobs"][0]["id"] for sock in polls) == ids

    polls = [api.poll("q") for _ in range(90)]
    server.wait_for_polls("q", 90)
    victim = server.workers()[0].pid
    server.db.run("SELECT pg_terminate_backend(%s)", victim)
    wait_until(
        lambda: 0 < server.db.value("SELECT coalesce(sum(waiters), 0) FROM errand.queues") < 90)
    wait_until(lambda: [worker.state for worker in server.workers() if worker.pid != victim]
               == ["running"] * 3)


def test_a_fast_shutdown_dismisses_parked_polls(make_server):
    server = make_server().install()
    api = server.login()
    polls = [api.poll("q", wait=300) for _ in range(200)]
    server.wait_for_polls("q", 200)
    server.cluster.stop("fast", timeout=30)
    for sock in polls:
        read_reply(sock).refused(503, "57P01")


def test_a_2xx_survives_a_crash_whatever_the_owner_has_set(make_server):
    server = make_server({"wal_writer_delay": "10s"}).install()
    api = server.login()
    for setting in ("synchronous_commit = off", "default_transaction_read_only = on",
                    "default_transaction_isolation = serializable", "search_path = public",
                    "statement_timeout = 1", "timezone = 'Asia/Tokyo'"):
        server.db.run(f"ALTER DATABASE postgres SET {setting}")
    server.cluster.restart()
    server.wait_healthy()
    ids = [api.enqueue("q") for _ in range(20)]
    server.cluster.restart(mode="immediate")
    server.wait_healthy()
    assert [job["id"] for job in api.get("/v1/queues/q/jobs").ok()["jobs"]] == ids


def test_no_2xx_without_the_synchronous_standby(make_server):
    server = make_server().install()
    api = server.login()
    api.enqueue("q")
    server.cluster.restart({"synchronous_standby_names": "absent"})
    server.db.reconnect()
    server.wait_healthy()
    server.db.run("SET synchronous_commit = local")
    (worker,) = server.workers()
    query = "SELECT wait_event = 'SyncRep' FROM pg_stat_activity WHERE pid = %s"
    with api.start("POST", "/v1/queues/q/jobs") as sock:
        wait_until(lambda: server.db.value(query, worker.pid))
        server.db.run("SELECT pg_cancel_backend(%s)", worker.pid)
        sock.settimeout(0.3)
        with pytest.raises(TimeoutError):
            sock.recv(1)
        sock.settimeout(60)
        server.cluster.stop("fast", timeout=30)
        read_reply(sock).refused(503, "08007")


def test_tokens_are_dumped_and_a_restore_shows_in_healthz(make_server):
    source, target = make_server().install(), make_server().install()
    token = source.login().token
    role = source.role()
    source.login(role)
    source.db.run(f"DROP ROLE {role}")
    dump = source.cluster.run("pg_dump", "--data-only", "--inserts")

    restore = target.db.connect()
    restore.run("\n".join(line for line in dump.splitlines() if not line.startswith("\\")))
    target.client(None).get("/healthz").refused(503, "55000", "restored")
    restore.close()
    target.wait_healthy()
    target.client(token).enqueue("q")
    assert target.db.value("SELECT count(*) FROM errand.tokens") == 1


def test_synchronous_commit_is_raised_only_while_it_is_off(make_server):
    server = make_server({"synchronous_commit": "off"}).install()
    cluster = server.cluster
    api = server.login()
    api.enqueue("q")
    cluster.reload({"synchronous_commit": "local", "synchronous_standby_names": "absent"})
    for _ in range(20):
        api.enqueue("q")

    def waits_for_the_standby():
        api.start("POST", "/v1/queues/q/jobs", {}).close()
        return server.db.value(
            "SELECT wait_event = 'SyncRep' FROM pg_stat_activity WHERE pid = %s",
            server.workers()[0].pid)

    cluster.reload({"synchronous_commit": "off"})
    wait_until(waits_for_the_standby)
    cluster.reload({"synchronous_standby_names": None})
    api.enqueue("q")
