"""The HTTP server: against beanstalkd, and speaking SQS against speaking its own API."""

import contextlib
import re
import resource
import shutil
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial

from bench.arena import Arena, Database, expect, interleave, value
from bench.programs import SOURCES, compiled
from bench.report import number
from bench.results import Findings, Samples, ratios
from bench.systems import ERRAND, PAYLOAD, QUEUE
from tools.cluster import free_port, wait_until
from tools.stage import SUPERUSER, run

CONNECTIONS = 64

# Jobs a second, and the share of one core that the load generator used.
Trial = tuple[float, float]


def _answers(probe: Callable[[], object]) -> bool:
    try:
        probe()
    except OSError:
        return False
    return True


def _load(arena: Arena, protocol: str, port: int, *arguments: str) -> tuple[int, Trial]:
    passes, seconds, cpu = map(float, run(
        compiled("load", "libcrypto"), protocol, str(port), str(CONNECTIONS),
        str(arena.scale.seconds), PAYLOAD, *arguments).split())
    return int(passes), (passes / seconds, cpu / seconds)


@contextlib.contextmanager
def _served(arena: Arena, standing: int) -> Iterator[tuple[Database, str]]:
    """The database that HTTP serves, emptied, and a token for it."""
    db = Database(arena, ERRAND, "postgres", arena.admin)
    db.conn.execute("SELECT errand.configure_queue(%s, keep_completed => '0')", [QUEUE])
    token = value(db.conn, "SELECT errand.create_token('bench', %s)", SUPERUSER)
    db.conn.execute("CHECKPOINT")
    db.fill(standing)
    db.vacuum()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    health = f"http://127.0.0.1:{arena.http_port}/healthz"
    wait_until(lambda: _answers(lambda: direct.open(health).close()), what="the HTTP server")
    yield db, token
    db.conn.execute("SELECT errand.drop_token('bench')")
    db.conn.execute(ERRAND.empty)


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _wrk(arena: Arena) -> Trial:
    with _served(arena, standing=0) as (db, token):
        cpu, started = _children_cpu(), time.monotonic()
        report = run(
            "wrk", "--threads=1", f"--connections={CONNECTIONS}",
            f"--duration={max(1, arena.scale.seconds):.0f}", "--timeout=60",
            f"--header=Authorization: Bearer {token}", f"--script={SOURCES}/clients/enqueue.lua",
            f"http://127.0.0.1:{arena.http_port}/v1/queues/{QUEUE}/jobs",
            "--", f'{{"payload":{PAYLOAD}}}',
        )
        share = (_children_cpu() - cpu) / (time.monotonic() - started)
        summary = re.search(r"replies (\d+) microseconds (\d+) errors 0$", report, re.M)
        if not summary:
            raise RuntimeError(f"wrk met errors:\n{report}")
        replies, microseconds = map(int, summary.groups())
        # wrk hangs up on its last requests, so there may be more jobs than replies.
        expect("replies with no job", max(0, replies - db.unfinished()), 0)
        return replies / microseconds * 1e6, share


def _beanstalk_ready(port: int) -> int:
    with socket.create_connection(("127.0.0.1", port)) as sock, sock.makefile("rb") as lines:
        sock.sendall(b"stats\r\n")
        return next(int(n.split()[1]) for n in lines if n.startswith(b"current-jobs-ready:"))


def _beanstalkd(arena: Arena) -> Trial:
    port = free_port()
    log = arena.scratch / "beanstalkd"
    log.mkdir()
    command = ["beanstalkd", "-l", "127.0.0.1", "-p", str(port), "-b", str(log), "-f0"]
    arena.admin.execute("CHECKPOINT")
    with subprocess.Popen(command) as server:
        try:
            wait_until(lambda: _answers(lambda: _beanstalk_ready(port)), what="beanstalkd")
            puts, trial = _load(arena, "beanstalk", port)
            expect("jobs in beanstalkd", _beanstalk_ready(port), puts)
        finally:
            server.kill()
    shutil.rmtree(log)
    return trial


def _cycles(arena: Arena, protocol: str) -> Trial:
    with _served(arena, arena.scale.standing) as (db, token):
        credentials = [token] if protocol == "native" else db.conn.execute(
            "SELECT * FROM errand.create_sqs_key('bench', %s)", [SUPERUSER]).fetchall()[0]
        before = db.unfinished()
        _, trial = _load(arena, protocol, arena.http_port, QUEUE, *credentials)
        expect(f"jobs left after {protocol} cycles", db.unfinished(), before)
        db.conn.execute("SELECT errand.drop_sqs_key('bench')")
        return trial


def _compare(arena: Arena, trials: dict[str, Callable[[], Trial]]) -> tuple[Findings, Samples]:
    results = interleave(arena.scale.rounds, trials, lambda trial: number(trial[0]))
    rates = {name: [rate for rate, _ in found] for name, found in results.items()}
    findings = Findings()
    findings.figure("jobs/s", rates)
    findings.figure(
        "load generator, % of a core",
        {name: [100 * share for _, share in found] for name, found in results.items()})
    return findings, rates


def http(arena: Arena) -> Findings:
    """Enqueue over HTTP, 64 connections"""
    arena.versions["beanstalkd"] = run("beanstalkd", "-v").split()[-1]
    findings, rates = _compare(
        arena, {"errand": partial(_wrk, arena), "beanstalkd": partial(_beanstalkd, arena)})
    findings.faster(rates, "beanstalkd", 3)
    return findings


def sqs(arena: Arena) -> Findings:
    """Send, receive and delete over SQS, 64 connections"""
    findings, rates = _compare(arena, {
        "SQS": partial(_cycles, arena, "sqs"), "native HTTP": partial(_cycles, arena, "native"),
    })
    findings.at_least("SQS / native HTTP", ratios(rates, "SQS", "native HTTP"), 0.6)
    return findings
