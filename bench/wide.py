"""The CPU time of everything public, as the database around it grows."""

import contextlib
import json
import re
import statistics
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from bench import wide_calls as calls
from bench.arena import Arena, progress, value
from bench.network import wait_for_http
from bench.results import Findings
from bench.systems import Connection
from bench.wide_data import CALLER, START, Needs
from tools.cluster import Cluster, free_port, wait_until
from tools.stage import ROOT

# A call grows if it takes this many times as long on the largest database as on the smallest.
GROWTH = 3
SLOWEST = 5


def _cpu_microseconds(pids: Iterable[int]) -> float:
    """The kernel's count is exact only for a process that sleeps, so this waits for that."""
    total = 0
    for pid in pids:
        process = Path(f"/proc/{pid}")
        wait_until(lambda: ") R " not in (process / "stat").read_text(), what="an idle server")
        total += int((process / "schedstat").read_text().split()[0])
    return total / 1000


def statement_microseconds(conn: Connection, text: str, *parameters: object) -> float:
    """The backend's CPU time for one statement that is not prepared."""
    before = _cpu_microseconds([conn.info.backend_pid])
    conn.execute(text, parameters or None, prepare=False)
    return _cpu_microseconds([conn.info.backend_pid]) - before


class Caller:
    """Makes calls of one cluster. Each returns the CPU time of the process that served it."""

    def __init__(self, port: int, owner: Connection, session: Connection) -> None:
        self.owner, self.session, self.port = owner, session, port
        self.token = value(owner, "SELECT errand.create_token('bench', %s)", CALLER)
        self.key = Credentials(*owner.execute(
            "SELECT * FROM errand.create_sqs_key('bench', %s)", [CALLER]).fetchall()[0])
        wait_for_http(port)
        self.wire = HTTPConnection("127.0.0.1", port)
        self.workers = value(owner, "SELECT array_agg(pid) FROM errand.workers WHERE kind = 'http'")
        self.reply = b""

    def _fill(self, template: str, needs: Needs) -> str:
        def make(word: re.Match[str]) -> str:
            match word[1]:
                case "handle":
                    self.action("ReceiveMessage", needs)
                    return str(json.loads(self.reply)["Messages"][0]["ReceiptHandle"])
                case "task":
                    # At one a second, these keep the task running until it is cancelled.
                    self.owner.execute(self._fill(
                        "SELECT errand.move_job(errand.enqueue('{small}'), '{letters}')"
                        " FROM generate_series(1, 60)", needs))
                    self.action("StartMessageMoveTask", needs)
                    return str(json.loads(self.reply)["TaskHandle"])
                case "label":
                    self.action("AddPermission", needs)
                    return "a"
            return str(needs[word[1]])

        return re.sub(r"{(\w+)}", make, template)

    def statement(self, conn: Connection, template: str, needs: Needs) -> float:
        return statement_microseconds(conn, self._fill(template, needs))

    def _request(self, method: str, target: str, body: str, headers: dict[str, str]) -> float:
        before = _cpu_microseconds(self.workers)
        self.wire.request(method, target, body, headers)
        response = self.wire.getresponse()
        self.reply = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{method} {target} {body}: {response.status} {self.reply!r}")
        return _cpu_microseconds(self.workers) - before

    def route(self, template: str, needs: Needs) -> float:
        method, target, body = f"{self._fill(template, needs)} ".split(" ", 2)
        return self._request(
            method, target, body.strip(), {"Authorization": f"Bearer {self.token}"})

    def action(self, name: str, needs: Needs) -> float:
        body = "{" + self._fill(calls.ACTIONS[name], needs) + "}"
        request = AWSRequest("POST", f"http://127.0.0.1:{self.port}/", {
            "Content-Type": "application/x-amz-json-1.0", "X-Amz-Target": f"AmazonSQS.{name}",
        }, body.encode())
        SigV4Auth(self.key, "sqs", "us-east-1").add_auth(request)
        return self._request("POST", "/", body, dict(request.headers))

    def trials(self) -> dict[str, Callable[[Needs], float]]:
        procedures = value(self.owner, "SELECT array_agg(proname) FROM pg_proc WHERE prokind = 'p'")
        found: dict[str, Callable[[Needs], float]] = {}
        for conn, functions, views in (
            (self.session, calls.FUNCTIONS, calls.VIEWS),
            (self.owner, calls.OWNERS_FUNCTIONS, calls.OWNERS_VIEWS),
        ):
            for name, arguments in functions.items():
                verb = "CALL" if name in procedures else "SELECT * FROM"
                found[f"{name}()"] = partial(
                    self.statement, conn, f"{verb} errand.{name}({arguments})")
            for name, queries in views.items():
                for rest in queries:
                    found[f"{name} {rest}".strip()] = partial(
                        self.statement, conn, f"SELECT * FROM errand.{name} v {rest}")
        for line in calls.ROUTES:
            found[" ".join(line.split()[:2])] = partial(self.route, line.strip())
        return found | {f"SQS {name}": partial(self.action, name) for name in calls.ACTIONS}


def _declared(source: str, pattern: str) -> list[Any]:
    """The entries of a table in the C, which the server does not publish."""
    if found := re.findall(pattern, (ROOT / source).read_text()):
        return found
    raise RuntimeError(f"nothing in {source} matches {pattern}")


def uncalled(conn: Connection, openapi: dict[str, Any]) -> list[str]:
    """The functions, views, routes and SQS actions that are declared, and have no call."""
    def public(query: str) -> set[str]:
        return {name for (name,) in conn.execute(query) if not name.startswith("_")}

    functions = public("SELECT proname FROM pg_proc WHERE pronamespace = 'errand'::regnamespace")
    views = public("SELECT viewname FROM pg_views WHERE schemaname = 'errand'")
    actions = _declared("src/api/sqs/endpoint.c", r'{"(\w+)", ON_')
    pages = _declared("src/api/dashboard/dashboard.c", r'(?:"(\w+)", )?"(/ui/data/[^"]+)"')
    requests = [" ".join(line.split()[:2]).partition("?")[0] for line in calls.ROUTES]
    routes = [
        f"{method.upper()} {path}" for path, item in openapi["paths"].items()
        for method in item if method != "parameters"]
    routes += [f"{method or 'GET'} {path}" for method, path in pages]
    return sorted([
        *functions.difference(calls.FUNCTIONS, calls.OWNERS_FUNCTIONS),
        *views.difference(calls.VIEWS, calls.OWNERS_VIEWS),
        *set(actions).difference(calls.ACTIONS),
        *(route for route in routes if not any(
            re.fullmatch(re.sub(r"{\w+}", "[^/]+", route), request) for request in requests)),
    ])


def _measure(arena: Arena, caller: Caller) -> dict[str, list[tuple[float, float]]]:
    """For each call, its median microseconds at each size."""
    scale, owner = arena.scale, caller.owner
    trials = caller.trials()
    series: dict[str, list[tuple[float, float]]] = {name: [] for name in trials}
    for grown, size in zip((0, *scale.wide_sizes), scale.wide_sizes):
        for unit in range(grown, size):
            owner.execute("CALL grow(%s, %s)", [f"u{unit}.", scale.wide_unit])
        owner.execute("VACUUM ANALYZE")
        progress(f"    {value(owner, 'SELECT count(*) FROM errand.jobs'):,} jobs")
        caller.wire.close()  # the server may have done so meanwhile
        for name, trial in trials.items():
            samples = [trial(Needs(owner)) for _ in range(scale.wide_samples)]
            series[name].append((size, statistics.median(samples)))
    return series


@contextlib.contextmanager
def new_server(arena: Arena) -> Iterator[tuple[Cluster, Caller]]:
    """A cluster with the planner's defaults, in which wide_data.START has run."""
    port = free_port()
    settings = {
        "errand.http_listen": f"127.0.0.1:{port}", "errand.webhook_networks": "127.0.0.1",
        # Waits are not timed, and the time of a parallel worker would be missed.
        "fsync": "off", "max_parallel_workers_per_gather": 0,
    }
    with Cluster(arena.cluster.stage, settings).start() as cluster, cluster.connect() as owner:
        owner.execute(START)
        with cluster.connect(user=CALLER) as session:
            caller = Caller(port, owner, session)
            with contextlib.closing(caller.wire):
                yield cluster, caller


def wide(arena: Arena) -> Findings:
    """Every function, view, route and SQS action, as the database grows"""
    with new_server(arena) as (_, caller):
        caller.route("GET /openapi.json", Needs(caller.owner))
        if missing := uncalled(caller.owner, json.loads(caller.reply)):
            raise RuntimeError(f"bench/wide_calls.py has no call of {', '.join(missing)}")
        series = _measure(arena, caller)

    ranked = sorted(series, key=lambda name: -series[name][-1][1])
    growing = [name for name in ranked if series[name][-1][1] > GROWTH * series[name][0][1]]
    shown = [name for name in ranked if name in growing or name in ranked[:SLOWEST]]
    findings = Findings(series=series)
    findings.note = (
        f"{len(series)} calls were timed. The table has the {SLOWEST} slowest, and each one that"
        f" takes over {GROWTH} times as long on the largest database as on the smallest.")
    for index, size in enumerate(arena.scale.wide_sizes):
        findings.figure(f"CPU ms at size {size}", {
            f"`{name}`": [series[name][index][1] / 1000] for name in shown})
    findings.at_most(
        "calls that grow, though what they return does not", [len(set(growing) - calls.WHOLE)], 0)
    return findings
