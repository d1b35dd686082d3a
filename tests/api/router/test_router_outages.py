"""A shard that is frozen, or refuses, is told from one that is down, and stalls no other."""
# flake8: noqa: F401,F811

import contextlib
import os
import signal
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from helpers import background, raises, wait_until
from test_router import bare, declare, ids, router, servers, shards, warnings_of
from tools.stage import ROOT

# A limit that no test lives to see. A call that has it returns only if it does not wait.
NEVER = "1h"


@contextlib.contextmanager
def frozen(shard):
    """Stops the server's processes. Their sockets stay open, as on a stalled machine."""
    postmaster = shard.cluster.pid
    os.kill(postmaster, signal.SIGSTOP)
    children = Path(f"/proc/{postmaster}/task/{postmaster}/children").read_text().split()

    def tell(number):
        for pid in children:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), number)

    tell(signal.SIGSTOP)
    try:
        yield
    finally:
        tell(signal.SIGCONT)
        os.kill(postmaster, signal.SIGCONT)


def connected(router, **settings):
    """A session that has a connection to every shard, and then these errand_router settings."""
    session = router.connect()
    session.rows("SELECT * FROM errand.queues")
    for name, value in settings.items():
        session.run(f"SET errand_router.{name} = '{value}'")
    return session


def test_the_limits_have_their_stated_defaults(router):
    assert [router.value(f"SHOW errand_router.{name}")
            for name in ("timeout", "short_timeout", "skip_time")] == ["10s", "2s", "15s"]


def test_leased_jobs_do_not_wait_for_a_frozen_shard(router, shards):
    session = connected(router, timeout=NEVER)
    made = [router.enqueue("qa") for _ in range(3)]
    with frozen(shards["b"]):
        assert ids(session.call_rows("claim_any", ["qa", "qb"], 10)) == made


@pytest.mark.parametrize("limit, code", [
    ("errand_router.timeout", "XX000"), ("statement_timeout", "57014")])
def test_every_call_to_a_frozen_shard_ends(router, shards, limit, code):
    id = router.enqueue("qb")
    receipt = router.claim_one("qb").receipt
    calls = [
        "SELECT errand.enqueue('qb')", "SELECT errand.claim('qb', wait => '50 ms')",
        "SELECT errand.enqueue('qb', to_jsonb(repeat('x', 4000000)))",
        f"SELECT errand.extend('{receipt}')", f"SELECT errand.job({id})",
        f"CALL errand.wait_for({id}, '50 ms')"]
    sessions = [connected(router, timeout=NEVER) for _ in calls]
    with frozen(shards["b"]):
        for session, call in zip(sessions, calls):
            session.run(f"SET {limit} = '200ms'")
            for _ in ("on the old connection", "on a new one"):
                with raises(code):
                    session.run(call)
            session.run(f"RESET {limit}")
            assert session.enqueue("qa")
    assert sessions[0].call("complete", receipt)


def test_the_python_worker_rides_out_a_frozen_shard(router, shards, capfd):
    def is_greeted():
        return shards["b"].wait_for_state(router.enqueue("qb", {"name": "b"}), "completed").result

    limits = "-c errand_router.timeout=200ms -c errand_router.short_timeout=200ms"
    command = [sys.executable, ROOT / "examples/worker.py", f"{router.dsn} options='{limits}'", "qb"]
    with contextlib.ExitStack() as stack:
        stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        assert is_greeted()
        with frozen(shards["b"]):
            wait_until(lambda: 'trying again: shard "b" is out of reach' in capfd.readouterr().err)
        assert is_greeted()


def test_a_cancel_ends_a_call_to_a_frozen_shard(router, shards):
    session = connected(router, timeout=0)
    with frozen(shards["b"]):
        call = background(session.enqueue, "qb")
        wait_until(lambda: session.cancel() or call.done())
        with raises("57014"):
            call.result()


def test_a_cancel_that_comes_twice_stops_the_call_on_its_shard(router, shards):
    """The server signals both a backend and its group, so one request can arrive as two."""
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    with shards["b"].transaction():
        shards["b"].enqueue("qb", unique_key="k")
        for _ in range(5):
            session = connected(router, timeout=NEVER)
            call = background(session.enqueue, "qb", unique_key="k")
            wait_until(lambda: shards["b"].value(waiting))
            while not call.done():
                os.kill(session.pid, signal.SIGINT)
            with raises("57014"):
                call.result()
            wait_until(lambda: not shards["b"].value(waiting), what="the shard's call to end")


def test_a_calls_own_wait_is_added_to_its_limit(router):
    session = connected(router, timeout="2s")
    id = router.enqueue("qb", delay="2.5 s")
    assert session.claim_one("qb", wait="1 min").id == id


def test_a_call_that_was_given_up_takes_no_job_and_stops_waiting(router, shards):
    id = router.enqueue("qb", max_attempts=1)
    session = connected(router, timeout="200ms", short_timeout="200ms")
    backends = """SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'client backend'"""
    others = shards["b"].value(backends) - 1
    with frozen(shards["b"]), raises("XX000", 'shard "b" is out of reach: no answer within 200 ms'):
        session.claim("qb")
    wait_until(lambda: shards["b"].value(backends) == others)
    assert (shards["b"].job(id).state, shards["b"].job(id).attempt) == ("ready", 0)

    with shards["b"].transaction():
        shards["b"].enqueue("qb", unique_key="k")
        session = connected(router, timeout="200ms")
        with raises("XX000", "errand_router.timeout"):
            session.enqueue("qb", unique_key="k")
        wait_until(lambda: shards["b"].value(
            "SELECT NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted)"))


def test_calls_that_span_shards_skip_a_silent_one_for_a_while(router, shards):
    stuck = router.enqueue("qb")
    held = router.claim_one("qb")
    made = [router.enqueue("qa") for _ in range(2)]
    session = connected(router, timeout="200ms", skip_time=NEVER)
    brief = connected(router, timeout="200ms", skip_time="10ms", short_timeout="30s")
    heard = warnings_of(session)
    with frozen(shards["b"]):
        for each in (session, brief):
            with raises("XX000"):
                each.call("job", stuck)
            each.run(f"SET errand_router.timeout = '{NEVER}'")
        session.run(f"SET errand_router.short_timeout = '{NEVER}'")

        jobs = session.call_rows("claim_any", ["qb", "qa"], 10)
        assert ids(jobs) == made and heard == ['left out shard "b"']
        assert session.value("CALL errand.wait('{qb,qa}', '0')") is None
        with raises("XX000", "Other shards completed 2"):
            session.call_rows("complete_many", [job.receipt for job in [held, *jobs]])
        for view in ("jobs", "queues", "tenants", "workers", "crons", "metrics"):
            assert "b" not in session.column(f"SELECT shard FROM errand.{view}")
        assert session.column("SELECT shard FROM errand.shards WHERE problem IS NOT NULL") == ["b"]
        (fault,) = session.call_rows("verify")
        assert fault.shard == "b" and "out of reach" in fault.invariant

    wait_until(lambda: "b" in brief.column("SELECT shard FROM errand.queues"))
    # A call to that shard alone is always tried, and its answer ends the skipping.
    assert session.call("complete", held.receipt)
    assert session.call_rows("verify") == []


def test_a_short_statement_timeout_leads_to_skipping_too(router, shards):
    id = router.enqueue("qa")
    session = connected(router, timeout=NEVER, short_timeout=NEVER, skip_time=NEVER)
    session.run("SET statement_timeout = '1s'")
    with frozen(shards["b"]):
        for _ in ("the call", "one more try"):
            with raises("57014"):
                session.call_rows("claim_any", ["qb", "qa"])
        session.run("RESET statement_timeout")
        assert ids(session.call_rows("claim_any", ["qb", "qa"])) == [id]


def test_a_change_of_layout_gives_up_and_lets_producers_through(router, shards):
    stuck, admin = connected(router, timeout=NEVER), connected(router, timeout=NEVER)
    admin.run("SET errand_router.short_timeout = '1s'")
    with frozen(shards["b"]):
        hung = background(stuck.enqueue, "qb")
        wait_until(lambda: router.value("""SELECT true FROM pg_locks
            WHERE pid = %s AND relation = 'errand._layout'::regclass""", stuck.pid))
        placing = background(admin.call, "place_queue", "new", "a")
        router.wait_until_blocked(admin.pid)
        assert router.enqueue("qa") and not placing.done()
        admin.cancel()
        with raises("57014"):
            placing.result(30)

        admin.run("SET errand_router.timeout = '200ms'")
        with raises("55P03", "could not change the layout"):
            admin.call("place_queue", "new", "a")
    assert hung.result(30)

    with frozen(shards["b"]):
        with raises("XX000", "out of reach"):
            admin.call("place_queue", "qb", "a")
        admin.call("place_queue", "qb", "a", force=True)
        admin.call("remove_shard", "b", force=True)
    assert router.enqueue("qb") >> 45 == 1


def test_a_dropped_mapping_or_privilege_is_refused_from_then_on(router, shards, make_role):
    role = make_role()
    router.run(f"""DROP USER MAPPING FOR PUBLIC SERVER a;
        CREATE USER MAPPING FOR CURRENT_USER SERVER a""")
    mapping = f"CREATE USER MAPPING FOR {role} SERVER a OPTIONS (user '{router.info.user}')"
    router.run(mapping)
    session = router.connect(user=role)
    for change, code, cure in [
        (f"DROP USER MAPPING FOR {role} SERVER a", "42704", mapping),
        ("REVOKE USAGE ON FOREIGN SERVER a FROM PUBLIC", "42501",
         "GRANT USAGE ON FOREIGN SERVER a TO PUBLIC"),
    ]:
        id = session.enqueue("qa")
        router.run(change)
        for _ in range(3):
            with raises(code):
                session.claim("qa")
        router.run(cure)
        assert ids(session.claim("qa")) == [id]
    router.run(f"DROP USER MAPPING FOR {role} SERVER a")


SPANNING = ["SELECT * FROM errand.queues", "SELECT * FROM errand.jobs", "SELECT errand.verify()",
            "SELECT errand.claim_any('{qa,qb}')"]


def test_a_failed_login_is_no_outage(router, shards):
    server = shards["b"].cluster
    shards["b"].run("CREATE ROLE guarded LOGIN SUPERUSER PASSWORD 'right'")
    rules = server.datadir / "pg_hba.conf"
    rules.write_text("local all guarded scram-sha-256\n" + rules.read_text())
    server.reload()
    for options, code, cause in [
        ("user 'guarded', password 'wrong'", "28P01", "password authentication failed"),
        ("user 'guarded'", "28P01", "no password supplied"),
        ("user 'nobody'", "28000", 'role "nobody" does not exist'),
    ]:
        router.run(f"""DROP USER MAPPING FOR PUBLIC SERVER b;
            CREATE USER MAPPING FOR PUBLIC SERVER b OPTIONS ({options})""")
        for query in SPANNING:
            with raises(code, f'could not log in to shard "b".*{cause}'):
                router.run(query)
        assert cause in router.value("SELECT problem FROM errand.shards WHERE shard = 'b'")
    router.run("ALTER USER MAPPING FOR PUBLIC SERVER b OPTIONS (SET user 'guarded', password 'right')")
    assert router.enqueue("qb")


def test_an_outage_is_judged_by_the_connection_and_not_by_its_words(router, shards):
    """Each name is a phrase of another kind of failure."""
    server = shards["b"].cluster
    point = "ALTER SERVER b OPTIONS (SET p0 '{}')".format
    router.run(point(f"host={server.directory} port={server.port} dbname=''too many''"))
    with raises("28000", 'could not log in to shard "b"'):
        router.run("SELECT * FROM errand.queues")
    router.run(point("no_such_option=1"))
    with raises("28000", "no_such_option"):
        router.run("SELECT * FROM errand.queues")

    session = router.connect()
    heard = warnings_of(session)
    router.run(point(f"host={server.directory}/authentication port={server.port}"))
    session.run("SELECT * FROM errand.queues")
    shards["b"].run("CREATE ROLE crowded LOGIN CONNECTION LIMIT 0")
    router.run(point(f"host={server.directory} port={server.port} dbname=postgres user=crowded"))
    session.run("SELECT * FROM errand.queues")
    assert heard == ['left out shard "b"'] * 2


class StartingInGerman(socketserver.StreamRequestHandler):
    """Answers a login as a restarting server does whose lc_messages is German."""

    def handle(self):
        self.rfile.read(int.from_bytes(self.rfile.read(4), "big") - 4)
        fields = b"SFATAL\0VFATAL\0C57P03\0Mdas Datenbanksystem startet\0\0"
        self.wfile.write(b"E" + (len(fields) + 4).to_bytes(4, "big") + fields)


def test_a_shard_that_restarts_in_german_is_out_of_reach(router):
    id = router.enqueue("qc")
    with socketserver.TCPServer(("127.0.0.1", 0), StartingInGerman) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        router.run(f"""ALTER SERVER b OPTIONS (SET p0
            'host=127.0.0.1 port={server.server_address[1]} sslmode=disable gssencmode=disable')""")
        with raises("XX000", "out of reach.*Datenbanksystem startet"):
            router.enqueue("qb")
        assert ids(router.call_rows("claim_any", ["qb", "qc"])) == [id]
        server.shutdown()


def test_a_shards_internal_error_is_no_outage(router, shards):
    router.enqueue("qb")
    shards["b"].run("""
        CREATE FUNCTION broken() RETURNS trigger LANGUAGE plpgsql AS
            $$BEGIN RAISE internal_error USING MESSAGE = 'a page is torn'; END$$;
        CREATE TRIGGER broken BEFORE UPDATE ON errand._active FOR EACH ROW EXECUTE FUNCTION broken();
        CREATE OR REPLACE FUNCTION errand._waiters(queue text) RETURNS integer LANGUAGE plpgsql AS
            $$BEGIN RAISE internal_error USING MESSAGE = 'a page is torn'; END$$""")
    for query in ("SELECT * FROM errand.queues", "SELECT errand.claim_any('{qa,qb}')"):
        with raises("XX000", "a page is torn"):
            router.run(query)


def test_a_read_only_transaction_writes_to_no_shard(router, shards):
    id = router.enqueue("qa")
    receipt = router.claim_one("qa").receipt
    values = {"text": "'qa'", "text[]": "'{qa,qb}'", "bigint": id, "jsonb": "'[]'",
              "timestamp with time zone": "now()", "name": "current_user"}
    functions = router.rows("""
        SELECT proname, proargnames[1:pronargs - pronargdefaults] AS names,
            proargtypes::regtype[]::text[] AS types
        FROM pg_proc WHERE pronamespace = 'errand'::regnamespace AND prokind = 'f'
            AND proname ~ '^[a-z]'""")
    reads = {"shard_of", "job", "jobs_in", "inputs", "steps", "verify"}
    assert {"enqueue", "claim_any", "complete_many", "add_shard"} < {f.proname for f in functions}

    router.run("SET default_transaction_read_only = on")
    for name, arguments, types in functions:
        special = {"receipt": f"'{receipt}'", "receipts": f"'{{{receipt}}}'", "shard": "'a'",
                   "url": "'http://localhost'"}
        given = [str(special.get(a, values[t])) for a, t in zip(arguments or (), types)]
        with contextlib.nullcontext() if name in reads else raises("25006"):
            router.run(f"SELECT errand.{name}({', '.join(given)})")
    assert router.value("CALL errand.wait('{qa,qb}', '0')") is None
    assert router.row("CALL errand.wait_for(%s, '0')", id) == ("running", None)
    router.run("RESET default_transaction_read_only")

    with raises("25006"), router.transaction():
        router.run("SET TRANSACTION READ ONLY; SELECT errand.enqueue('qa')")
    assert router.rows("SELECT id, state FROM errand.jobs") == [(id, "running")]


def test_a_shard_that_is_merely_slow_is_not_left_out_of_a_view(router, shards):
    router.enqueue("qb")
    for query in ("SELECT count(*) FROM errand.jobs WHERE shard = 'b'", "SELECT errand.verify()"):
        session = connected(router, timeout="1s")
        with shards["b"].transaction(), raises("XX000", "raise errand_router.timeout"):
            shards["b"].run("LOCK errand._finished")
            session.run(query)
