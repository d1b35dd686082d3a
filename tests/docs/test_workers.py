"""examples/worker.py and examples/worker.mjs, each put through the same cases."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from helpers import free_port, wait_until
from http_helpers import queue, server
from poolers import haproxy, pgbouncer
from test_manual import code_of
from tools.stage import ROOT

SETTINGS = {"errand.http_lock_timeout": "500ms"}
CASES = Path(__file__).parent / "workers"
PROGRAMS = {"python": (sys.executable, "py"), "node": ("node", "mjs")}
TRACE = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"

# A stall of the machine can make this lapse, so the tests that use it allow any attempt.
SHORT_LEASE = 0.6

only_python = pytest.mark.parametrize("language", ["python"])


class Rig:
    """A queue, and a worker for it whose role has no more access than it needs."""

    def __init__(self, language, server, queue, directory, stack):
        self.language, self.server, self.db = language, server, server.db
        self.queue, self.directory, self.stack = queue, directory, stack
        self.role = server.role("consume", "produce", queue=f"{queue}*")
        self.db.call("configure_queue", queue, backoff="0", max_attempts=0)
        self.environment = {
            "PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT / "examples"),
            "PYTHONDONTWRITEBYTECODE": "1",
            "ERRAND_DSN": server.cluster.dsn(self.db.name, self.role),
            "ERRAND_URL": "http://%s:%d" % server.address,
            "ERRAND_TOKEN": server.login(self.role).token,
        }
        self.interpreter, self.suffix = PROGRAMS[language]
        self.pooler_port = free_port()

    def run(self, *arguments):
        with open(self.directory / "said", "a") as said:
            process = self.stack.enter_context(subprocess.Popen(
                [self.interpreter, *arguments], cwd=self.directory, env=self.environment,
                stdout=said))
        self.stack.callback(process.kill)
        return process

    def start(self, **options):
        options = json.dumps({"lease": 600, "grace": 600, **options})
        return self.run(CASES / f"cases.{self.suffix}", options, f"{self.queue} é/2", self.queue)

    def add(self, case, options=None, **payload):
        return self.db.enqueue(self.queue, {"case": case, **payload}, **options or {})

    def said(self):
        return (self.directory / "said").read_text().splitlines()

    def hear(self, *lines):
        wait_until(lambda: set(lines) <= set(self.said()), what=f"the worker to say {lines}")

    def open_gate(self):
        (self.directory / "gate").touch()

    def completed(self, id):
        return self.db.wait_for_state(id, "completed")

    @contextlib.contextmanager
    def pooler(self):
        """Workers that start from now on go through it."""
        if self.language == "python":
            with pgbouncer(self.db, self.pooler_port, self.role, round_robin=True) as dsn:
                self.environment["ERRAND_DSN"] = dsn
                yield
        else:
            with haproxy(self.pooler_port, self.server, self.server):
                self.environment["ERRAND_URL"] = f"http://127.0.0.1:{self.pooler_port}/"
                yield

    @contextlib.contextmanager
    def outage(self):
        self.server.cluster.stop("immediate")
        try:
            yield
        finally:
            self.server.cluster.start()
            self.db.reconnect()
            self.server.wait_healthy()


@pytest.fixture(params=PROGRAMS)
def language(request):
    return request.param


@pytest.fixture
def rig(language, server, queue, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Rig(language, server, f"{queue}.", tmp_path, stack)


def test_it_runs_so_many_jobs_at_once_and_claims_no_more(rig):
    ids = [rig.add("gated", result=n or None) for n in range(50)]
    worker = rig.start(concurrency=20)
    rig.hear(*(f"started {id}" for id in ids[:20]))
    assert (rig.db.queue(rig.queue).running, len(rig.said())) == (20, 20)
    rig.open_gate()
    jobs = [rig.completed(id) for id in ids]
    assert [(job.attempt, job.result) for job in jobs] == [(1, n or None) for n in range(50)]
    assert sorted(rig.said()) == sorted(f"started {id}" for id in ids)
    assert jobs[0].worker.endswith(f":{worker.pid}")


def test_a_concurrency_of_hundreds_is_kept_too(rig):
    cases = ["until_stopped"] * 550 + ["echo"] * 1000 + ["until_stopped"] * 100
    rig.db.call_rows(
        "enqueue_many", rig.queue, json.dumps([{"payload": {"case": case}} for case in cases]))
    rig.start(concurrency=600)
    counts = "SELECT state, attempt, count(*) FROM errand.jobs WHERE queue = %s GROUP BY 1, 2"
    wait_until(lambda: len(rig.said()) >= 1600 and sorted(rig.db.rows(counts, rig.queue)) == [
        ("completed", 1, 1000), ("ready", 0, 50), ("running", 1, 600)])
    assert len(set(rig.said())) == len(rig.said()) == 1600


def test_a_completion_and_the_next_claim_share_a_commit(rig):
    first, second = rig.add("echo"), rig.add("gated")
    rig.start(concurrency=1)
    rig.hear(f"started {second}")
    assert rig.db.value("""SELECT done.xmin = next.xmin FROM errand._finished done,
        errand._active next WHERE done.id = %s AND next.id = %s""", first, second)


def test_a_group_keeps_its_order_though_a_claim_takes_several_of_its_jobs(rig):
    rig.db.call("configure_queue", rig.queue, group_batch=True)
    first, failing, napping, cancelled, last = (
        rig.add(case, {"group_key": "a", "max_attempts": 2})
        for case in ("gated", "fail", "nap", "echo", "echo"))
    beside = rig.add("echo", {"group_key": "b"})
    rig.start(concurrency=5)
    rig.completed(beside)
    rig.hear(f"started {first}")
    assert sorted(rig.said()) == sorted(f"started {id}" for id in (first, beside))

    rig.db.call("cancel", cancelled)
    rig.open_gate()
    wait_until(lambda: rig.db.job(napping).waits_for)
    rig.db.call("signal", napping, "wake")
    assert rig.completed(last).attempt == 1
    assert rig.said()[2:] == [f"started {id}" for id in (failing, failing, napping, napping, last)]


def test_few_of_a_groups_jobs_are_claimed_in_vain(rig):
    # A job that is given back counts towards the limit. Claims that never shrank would use 255.
    rig.db.call("configure_queue", rig.queue, group_batch=True, rate_limit=60, rate_period="1 day")
    ids = [rig.add("echo", {"group_key": "a"}) for _ in range(30)]
    rig.start(concurrency=10)
    rig.completed(ids[-1])
    assert rig.said() == [f"started {id}" for id in ids]


def test_a_group_with_several_slots_runs_side_by_side(rig):
    rig.db.call("configure_queue", rig.queue, group_concurrency=3)
    ids = [rig.add("gated", {"group_key": "a"}) for _ in range(3)]
    rig.start()
    rig.hear(*(f"started {id}" for id in ids))
    assert [rig.db.job(id).attempt for id in ids] == [1] * 3


def test_an_idle_worker_waits_in_the_server(rig):
    rig.start()
    for _ in "ab":
        rig.db.wait_for_waiters(rig.queue)
        rig.completed(rig.add("echo"))


def test_heartbeats_keep_a_job_for_longer_than_its_lease(rig):
    id = rig.add("until_stopped")
    rig.start(lease=SHORT_LEASE)
    held_for = "SELECT lease_until - started_at > %s FROM errand.jobs WHERE id = %s"
    wait_until(lambda: rig.db.value(held_for, timedelta(seconds=3 * SHORT_LEASE), id))


def test_work_stops_when_its_job_is_cancelled(rig):
    id = rig.add("until_stopped")
    rig.start(lease=SHORT_LEASE, concurrency=1)
    rig.hear(f"started {id}")
    rig.db.call("cancel", id)
    rig.hear(f"stopped {id}")
    rig.completed(rig.add("echo"))
    assert rig.db.state(id) == "cancelled"


@pytest.mark.parametrize("lease", [SHORT_LEASE, 600], ids=["with heartbeats", "before the first"])
def test_work_stops_at_its_timeout(rig, lease):
    """If it went on until the next heartbeat, it would run beside its own retry."""
    id = rig.add("until_stopped", {"timeout": "300ms", "max_attempts": 1})
    rig.start(lease=lease, concurrency=1)
    rig.hear(f"stopped {id}")
    rig.completed(rig.add("echo"))
    job = rig.db.wait_for_state(id, "dead")
    assert (job.result, job.last_error) == (None, "timed out")


def test_work_stops_when_its_lease_has_gone_to_another(rig):
    id = rig.add("until_stopped")
    worker = rig.start(lease=SHORT_LEASE, concurrency=1)
    rig.hear(f"started {id}")
    worker.send_signal(signal.SIGSTOP)
    ours = rig.db.claim_one(rig.queue, lease="1h")
    worker.send_signal(signal.SIGCONT)
    rig.hear(f"stopped {id}")
    rig.completed(rig.add("echo"))
    assert rig.db.call("complete", ours.receipt)


def test_work_stops_when_its_lease_cannot_be_renewed(rig):
    id = rig.add("until_stopped")
    with rig.pooler():
        rig.start(lease=SHORT_LEASE)
        rig.hear(f"started {id}")
    rig.hear(f"stopped {id}")
    assert rig.db.state(id) != "completed"


def test_work_stops_at_its_timeout_though_the_server_is_out_of_reach(rig):
    id = rig.add("until_stopped", {"timeout": "1s"})
    with rig.pooler():
        rig.start()
        rig.hear(f"started {id}")
    rig.hear(f"stopped {id}")
    assert rig.db.state(id) != "completed"


@pytest.mark.parametrize("language", ["node"])
@pytest.mark.parametrize("hours", [-1, 1])
def test_a_wrong_clock_neither_stops_a_job_nor_hurries_its_heartbeats(rig, hours):
    held, slow = rig.add("gated"), rig.add("slow")
    rig.environment["CLOCK_AHEAD_HOURS"] = str(hours)
    rig.start()
    rig.completed(slow)
    job = rig.db.job(held)
    assert job.lease_until - job.started_at == timedelta(seconds=600)
    rig.open_gate()
    assert rig.completed(held).attempt == 1


def test_a_stop_lets_running_jobs_finish_and_starts_no_other(rig):
    *running, waiting = rig.add("gated"), rig.add("gated", result=7), rig.add("echo")
    worker = rig.start(concurrency=2)
    rig.hear(*(f"started {id}" for id in running))
    worker.terminate()
    rig.hear("stopping")
    rig.open_gate()
    assert worker.wait(30) == 0
    assert [rig.db.state(id) for id in running] == ["completed"] * 2
    assert (rig.db.state(waiting), rig.db.job(waiting).attempt) == ("ready", 0)


def test_a_job_that_comes_during_a_stop_is_not_left_running(rig):
    worker = rig.start()
    rig.db.wait_for_waiters(rig.queue)
    worker.send_signal(signal.SIGINT)
    rig.hear("stopping")
    id = rig.add("echo")
    assert worker.wait(30) == 0
    assert (rig.db.state(id), rig.db.job(id).attempt) == ("ready", 0)


def test_jobs_that_outlast_the_grace_go_back(rig):
    heeding, deaf = rig.add("until_stopped"), rig.add("gated_elsewhere")
    worker = rig.start(concurrency=2, grace=0.1)
    rig.hear(f"started {heeding}", f"started {deaf}")
    worker.terminate()
    assert worker.wait(30) == 0 and f"stopped {heeding}" in rig.said()
    assert [(job.state, job.attempt) for job in map(rig.db.job, (heeding, deaf))] == [
        ("ready", 0)] * 2


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pooled"])
def test_it_rides_out_a_crash_of_the_server(rig, pooled):
    if pooled:
        rig.stack.enter_context(rig.pooler())
    ids = [rig.add("gated"), rig.add("gated", result=7), rig.add("two_steps")]
    rig.start(concurrency=3)
    rig.hear(*(f"started {id}" for id in ids))
    wait_until(lambda: rig.db.call_rows("steps", ids[2]))
    with rig.outage():
        rig.open_gate()
        rig.hear(f"{ids[2]}-second")
    assert [(job.attempt, job.result) for job in map(rig.completed, ids)] == [
        (1, None), (1, 7), (1, [f"{ids[2]}-first", f"{ids[2]}-second"])]

    # These are enough for a driver to start preparing statements, which a pooler would mix up.
    later = [rig.add("two_steps") for _ in range(30)]
    assert [rig.completed(id).attempt for id in later] == [1] * 30
    assert len(rig.said()) == len(set(rig.said()))


def test_a_locked_job_holds_up_no_other(rig):
    locked, beside = rig.add("gated"), rig.add("gated")
    rig.start(concurrency=2)
    rig.hear(f"started {locked}", f"started {beside}")
    with rig.db.connect() as operator:
        operator.run("BEGIN")
        operator.call("cancel", locked)
        rig.open_gate()
        rig.completed(beside)
        rig.completed(rig.add("echo"))
        operator.run("ROLLBACK")
    assert rig.completed(locked).attempt == 1


@pytest.mark.parametrize("language", ["node"])
def test_more_completions_than_a_request_may_hold_do_not_end_it(rig):
    rig.stack.callback(rig.server.cluster.reload, {"errand.http_max_body_size": None})
    rig.server.cluster.reload({"errand.http_max_body_size": "1kB"})
    ids = [rig.add("echo") for _ in range(100)]
    rig.start(concurrency=50)
    assert [rig.completed(id).attempt for id in ids] == [1] * 100


def test_errors_are_cleaned_and_stored(rig):
    retried = rig.add("fail", {"max_attempts": 2})
    permanent = rig.add("fail", permanent=True, padding=20_000_000)
    rig.start()
    for id, attempts in ((retried, 2), (permanent, 1)):
        job = rig.db.wait_for_state(id, "dead")
        assert job.attempt == attempts and "nul \ufffd half \ufffd euro €" in job.last_error
    assert "cases." in rig.db.job(retried).last_error, "the stack"


def test_no_result_makes_a_job_run_again(rig):
    # One is past the limit on a result, and the next also past the limit on a request.
    refused = [rig.add("long", length=9_000_000), rig.add("long", length=17_000_000),
               rig.add("circle")]
    dirty, plain = rig.add("dirty"), rig.add("echo", result=0)
    rig.start()
    for job in map(rig.completed, refused):
        assert job.attempt == 1 and job.result["note"].startswith("the result was not stored: ")
    assert rig.completed(dirty).result == {"nul \ufffd": ["half \ufffd"]}
    assert rig.completed(plain).result == 0


def test_a_killed_workers_steps_are_not_repeated(rig):
    id = rig.add("two_steps")
    worker = rig.start()
    wait_until(lambda: rig.db.call_rows("steps", id))
    worker.kill()
    worker.wait()
    rig.db.call("fast_forward", rig.queue, "1h")
    rig.open_gate()
    rig.start()
    assert rig.completed(id).result == [f"{id}-first", f"{id}-second"]
    assert rig.said() == [f"started {id}", f"{id}-first", f"started {id}", f"{id}-second"]


def test_a_workflow_sleeps_spawns_and_waits_in_one_trace(rig):
    id = rig.add("workflow", {"metadata": {"traceparent": TRACE}})
    rig.start(concurrency=1)
    assert rig.db.wait_for_state(id, "blocked").waits_for["step"] == "nap"
    rig.db.call("fast_forward", rig.queue, "1h")
    wait_until(lambda: (rig.db.job(id).waits_for or {}).get("step") == "payment")
    rig.db.call("signal", id, "paid", "995")
    job = rig.completed(id)
    assert (job.result, job.attempt, job.last_error) == ([3, 995], 1, None)
    assert rig.said().count(f"{id}-greet") == 1
    assert rig.db.column("SELECT metadata FROM errand.jobs WHERE parent = %s", id) == [
        {"traceparent": TRACE}] * 2


def test_what_a_job_enqueues_joins_its_trace_and_no_other(rig):
    rig.start(concurrency=1)
    for given, passed in ((TRACE, TRACE), (None, None), ("bad\r\n€", None), (7, None)):
        metadata = given and {"traceparent": given}
        job = rig.completed(rig.add("follow_up", {"metadata": metadata}, queue=f"{rig.queue}next"))
        assert passed is None or job.result == passed
        assert rig.db.claim_one(f"{rig.queue}next").metadata == (passed and metadata)


def test_it_exits_if_it_has_no_access(rig, capfd):
    rig.db.call("revoke_access", rig.role, "consume", f"{rig.queue}*")
    assert rig.start().wait(30) == 1
    assert "permission denied" in capfd.readouterr().err


def test_it_exits_if_its_password_or_token_is_wrong(rig, capfd):
    rig.environment["ERRAND_TOKEN"] += "x"
    rig.environment["ERRAND_DSN"] = rig.server.cluster.dsn(
        rig.db.name, rig.role, host="127.0.0.1", password="wrong")
    assert rig.start().wait(30) == 1
    assert {"python": "password", "node": "401"}[rig.language] in capfd.readouterr().err


@only_python
def test_it_waits_for_a_free_connection(rig, capfd):
    rig.db.run(f"ALTER ROLE {rig.role} CONNECTION LIMIT 0")
    id = rig.add("echo")
    rig.start()
    wait_until(lambda: "trying again" in capfd.readouterr().err)
    rig.db.run(f"ALTER ROLE {rig.role} CONNECTION LIMIT -1")
    rig.completed(id)


def test_a_large_whole_number_keeps_its_digits(rig):
    large = [2**53 + 1, -2**63, 10**30]
    others = [2**53 - 1, 0.1234567890123456, f'\\": {2**60}, \\', f"[{2**60}]"]
    id = rig.add("echo", result=others + large)
    rig.start()
    assert rig.completed(id).result == others + (
        large if rig.language == "python" else [str(number) for number in large])


@only_python
def test_an_async_function_is_run(rig):
    id = rig.add("later")
    rig.start()
    assert rig.completed(id).result == "done"


def test_the_file_runs_as_it_is(rig):
    bad = rig.db.enqueue(rig.queue, {}, max_attempts=1)
    good = rig.db.enqueue(rig.queue, {"name": "world"})
    dsn = [rig.environment["ERRAND_DSN"]] if rig.language == "python" else []
    rig.run(ROOT / f"examples/worker.{rig.suffix}", *dsn, rig.queue)
    assert rig.completed(good).result == "Hello, world"
    assert "name" in rig.db.wait_for_state(bad, "dead").last_error


@only_python
def test_writes_commit_with_their_step_or_completion_or_not_at_all(rig):
    rig.db.run(f"CREATE TABLE written (id bigint, text text); GRANT ALL ON written TO {rig.role}")
    cancelled, completed = rig.add("write"), rig.add("write")
    worker = rig.start()
    rig.hear(f"wrote {cancelled}", f"wrote {completed}")
    rig.db.call("cancel", cancelled)
    rig.open_gate()
    worker.terminate()
    assert worker.wait(30) == 0 and rig.db.state(completed) == "completed"
    assert sorted(rig.db.rows("SELECT * FROM written")) == [
        (cancelled, "step"), (completed, "end"), (completed, "step")]


@only_python
def test_a_payload_that_python_cannot_read_fails_only_its_own_job(rig):
    deep = rig.db.enqueue(rig.queue, "[" * 3000 + "]" * 3000, max_attempts=1)
    beside = rig.add("echo")
    rig.start()
    assert rig.completed(beside).attempt == 1
    wait_until(lambda: rig.db.state(deep) == "dead")


@only_python
def test_an_error_that_the_databases_encoding_lacks_is_escaped(rig, make_db):
    db = make_db(rig.server.cluster, "ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    id = db.enqueue(rig.queue, {"case": "fail"}, max_attempts=1)
    rig.environment["ERRAND_DSN"] = db.dsn
    rig.start()
    assert r"euro \u20ac" in db.wait_for_state(id, "dead").last_error


def test_the_pages_worker_runs_an_order(rig):
    code = code_of("docs/workers.md", {"python": "python", "node": "js"}[rig.language])
    code = code.replace("dbname=app", rig.environment["ERRAND_DSN"])
    (rig.directory / f"app.{rig.suffix}").write_text(code.replace('"orders"', f'"{rig.queue}"'))
    shutil.copy(ROOT / f"examples/worker.{rig.suffix}", rig.directory)
    rig.environment.update(PYTHONPATH="", PYTHONUNBUFFERED="1")
    id = rig.db.enqueue(rig.queue, {"number": "A7"})
    rig.run(f"app.{rig.suffix}")
    rig.db.wait_for_state(id, "blocked")
    rig.db.call("signal", id, "paid")
    assert rig.completed(id).result == {"paid": True}
    assert rig.said() == ["Please pay for order A7"]
