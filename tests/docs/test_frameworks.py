"""The code of docs/frameworks.md, run by the real frameworks."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from datetime import timedelta

import pytest
from psycopg.conninfo import conninfo_to_dict

from helpers import free_port, wait_until
from http_helpers import server
from poolers import pgbouncer
from sqs_helpers import endpoint
from tools.stage import ROOT

FIXTURES = ROOT / "tests/docs/frameworks"
PAGE = (ROOT / "docs/frameworks.md").read_text()


def code_with(words):
    (code,) = [code for code in re.findall(r"^```\w+\n(.*?)^```", PAGE, re.M | re.S)
               if words in code]
    return code


def jobs(db, columns):
    return db.rows(f"SELECT {columns} FROM errand.jobs ORDER BY id")


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Project:
    """An application, set up as the page says, whose role has only the access that it names."""

    def __init__(self, db, path, role):
        self.db, self.path, self.role = db, path, role
        self.env = {**db.cluster.environment(db.name), "PGUSER": role, "LC_ALL": "C.UTF-8",
                    "EXAMPLES": str(ROOT / "examples")}
        db.run("CREATE TABLE orders (id bigserial PRIMARY KEY)")
        db.run(f"ALTER TABLE orders OWNER TO {role}")
        for access in self.ACCESS:
            db.call("grant_access", role, access)
        self.prepare()
        install, self.worker_command = code_with(self.WORKER).splitlines()
        self.output("sh", "-ec", install)

    def output(self, *command):
        return subprocess.run(command, cwd=self.path, env=self.env, check=True, text=True,
                              stdout=subprocess.PIPE).stdout

    def worker(self, *arguments):
        return running(["sh", "-c", f'exec {self.worker_command} "$@"', "sh", *arguments],
                       cwd=self.path, env=self.env)

    @contextlib.contextmanager
    def pooled_worker(self, *arguments):
        with pgbouncer(self.db, port := free_port(), self.role, round_robin=True) as dsn:
            direct = self.env
            self.env = {**direct, "PGHOST": conninfo_to_dict(dsn)["host"], "PGPORT": str(port)}
            with self.worker(*arguments):
                yield
            self.env = direct

    @contextlib.contextmanager
    def worker_that_then_loses_its_password(self):
        self.db.run(f"ALTER ROLE {self.role} PASSWORD 'old'")
        direct, self.env = self.env, {**self.env, "PGHOST": "127.0.0.1", "PGPASSWORD": "old"}
        with self.worker() as worker:
            yield
            self.db.run(f"ALTER ROLE {self.role} PASSWORD 'new'")
            self.disconnect()
            assert worker.wait(60) == 1
        self.env = direct

    def disconnect(self):
        assert self.db.column("""SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity
            WHERE usename = %s""", self.role)

    def enqueue_gated(self, gate, **options):
        return self.db.enqueue("default", self.payload(gate), **options)

    def wait_for(self, file):
        wait_until((self.path / file).exists, what=file)


class Django(Project):
    ACCESS = ("produce", "consume", "read")
    WORKER = "manage.py errand_worker"

    def prepare(self):
        if shutil.which("micromamba") is None:
            pytest.skip("Django 6 comes from conda-forge, by micromamba")
        python = subprocess.check_output([ROOT / "tools/django-python"], text=True).strip()
        self.env.update(PATH=f"{os.path.dirname(python)}:{self.env['PATH']}",
                        DJANGO_SETTINGS_MODULE="settings")
        shutil.copy(FIXTURES / "shop.py", self.path)
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": self.db.name}
        (self.path / "settings.py").write_text(
            f"INSTALLED_APPS = []\nDATABASES = {{'default': {database}}}\n{code_with('TASKS')}")
        (self.path / "manage.py").write_text(
            "from django.core import management\nmanagement.execute_from_command_line()\n")

    def run(self, code):
        return self.output("python", "-c", f"""if True:
            import django; django.setup()
            from datetime import timedelta
            from django.db import transaction
            from django.tasks import default_task_backend
            from django.utils import timezone
            from shop import *
            tomorrow = timezone.now() + timedelta(days=1)\n{code}""")

    def payload(self, gate):
        return {"task": "shop.gated", "args": [gate]}

    def results(self, *ids):
        return json.loads(self.run(f"""
import json
print(json.dumps([{{
    "status": r.status, "value": r.return_value if r.status == "SUCCESSFUL" else None,
    "attempts": r.attempts, "priority": r.task.priority, "queue": r.task.queue_name,
    "errors": [error.exception_class.__name__ for error in r.errors],
}} for r in map(default_task_backend.get_result, map(str, {ids}))]))"""))


class Rails(Project):
    ACCESS = ("produce", "consume")
    WORKER = "bin/errand_worker"

    def prepare(self):
        self.env.update(PATH="/usr/bin:/bin", DATABASE_URL=f"postgresql:///{self.db.name}")
        for folder in "bin", "config":
            (self.path / folder).mkdir()
        shutil.copy(FIXTURES / "environment.rb", self.path / "config")
        (self.path / "config/application.rb").write_text(code_with("queue_adapter"))

    def run(self, code):
        """Runs as a request does, in Rails' executor, which turns the query cache on."""
        return self.output("ruby", "-r./config/environment", "-e",
                           f"Rails.application.executor.wrap do\n{code}\nend")

    def payload(self, gate):
        return {"job_class": "GatedJob", "arguments": [gate]}


@pytest.fixture
def django(db, tmp_path, make_role):
    return Django(db, tmp_path, make_role())


@pytest.fixture
def rails(db, tmp_path, make_role):
    return Rails(db, tmp_path, make_role())


def test_django_enqueues_in_its_transaction_with_priorities_and_results(db, django):
    django.run(code_with("transaction.atomic") + """
assert (result.status, result.args) == ("READY", [order.id])
result = send_receipt.get_result(result.id)
assert (result.task.run_after, result.attempts) == (tomorrow, 0)
with transaction.atomic():
    echo.enqueue("rolled back")
    transaction.set_rollback(True)
for priority in 0, -100, 100:
    echo.using(priority=priority).enqueue(value=("é", priority))
for id in "", "x", "-1", "9" * 19, "9" * 30, "999":
    try:
        echo.get_result(id)
    except django.tasks.exceptions.TaskResultDoesNotExist:
        continue
    raise AssertionError(id)""")
    receipt, normal, low, high = [job.id for job in jobs(db, "id")]
    with django.pooled_worker("--concurrency=1"):
        db.wait_for_state(low, "completed")
        assert db.job(high).finished_at <= db.job(normal).finished_at <= db.job(low).finished_at
        assert (db.state(receipt), db.job(receipt).priority) == ("scheduled", -10)
        db.call("fast_forward", "emails", "1 day")
        db.wait_for_state(receipt, "completed")
    done = {"status": "SUCCESSFUL", "attempts": 1, "errors": []}
    assert django.results(receipt, low) == [
        {**done, "value": {"order": 1}, "priority": 10, "queue": "emails"},
        {**done, "value": ["é", -100], "priority": -100, "queue": "default"}]
    assert (django.path / f"signals.{low}").read_text().split() == [
        "READY", "RUNNING", "SUCCESSFUL"]


def test_django_reports_failures(db, django):
    db.call("configure_queue", "default", max_attempts=2, backoff="0")
    db.call("configure_queue", "emails", max_attempts=1, dead_letter_queue="letters")
    mended, dead, moved = [
        db.enqueue(queue, {"task": "shop.flaky", "args": [failures]})
        for queue, failures in [("default", 1), ("default", 2), ("emails", 1)]]
    no_task = db.enqueue("default", {"task": "os.getpid"})
    no_json = db.enqueue("default", {"task": "shop.opaque"})
    napping = db.enqueue("default", {"task": "shop.napping"})
    cancelled = db.enqueue("default", {"task": "shop.echo"})
    db.call("cancel", cancelled)
    mute = db.enqueue("default", {"task": "shop.mute"})
    with django.worker_that_then_loses_its_password():
        assert "shop.Unprintable" in db.wait_for_state(mute, "dead").last_error
        assert db.wait_for_state(mended, "completed").result == str(mended)
        assert "shop.py" in db.wait_for_state(dead, "dead").last_error
        assert "os.getpid is not a task" in db.wait_for_state(no_task, "dead").last_error
        wait_until(lambda: db.job(moved).queue == "letters")
        assert "not JSON" in db.wait_for_state(no_json, "dead").last_error
        db.wait_for_state(napping, "blocked")
        db.call("fast_forward", "default", "1 hour")
        assert db.wait_for_state(napping, "completed").result == "awake"
    assert [(result["status"], result["errors"])
            for result in django.results(mended, dead, moved, cancelled)] == [
        ("SUCCESSFUL", ["KeyError"]), ("FAILED", ["KeyError"] * 2), ("FAILED", ["KeyError"]),
        ("FAILED", [])]
    assert db.job(no_json).attempt == 1
    assert (django.path / f"signals.{dead}").read_text().split() == ["RUNNING", "RUNNING", "FAILED"]


def test_rails_enqueues_in_its_transaction_with_priorities_and_results(db, rails):
    rails.run(code_with("Order.transaction") + """
        Order.transaction do
          ResultJob.perform_later('rolled back')
          raise ActiveRecord::Rollback
        end
        %w[record nul nan bytes].each { |kind| ResultJob.perform_later(kind) }
        ResultJob.set(priority: 1).perform_later('last')
        ResultJob.set(priority: -1).perform_later('é')""")
    receipt, *unstorable, last, first = [job.id for job in jobs(db, "id")]
    rails.env["DATABASE_URL"] += "?pool=2&prepared_statements=false"
    with rails.pooled_worker():
        db.wait_for_state(last, "completed")
        assert db.rows("""SELECT id, result, attempt FROM errand.jobs WHERE state = 'completed'
            ORDER BY finished_at""") == [
            (first, "é", 1), *[(id, None, 1) for id in unstorable], (last, "last", 1)]
        job = db.job(receipt)
        assert (job.state, job.priority) == ("scheduled", -10)
        assert timedelta(hours=23) < job.run_at - job.enqueued_at <= timedelta(days=1)
        db.call("fast_forward", "emails", "1 day")
        assert db.wait_for_state(receipt, "completed").result == {"order": 1, "job": receipt}


def test_three_equal_enqueues_under_rails_query_cache_make_three_jobs(db, rails):
    printed = rails.run("""
        job = ResultJob.new('same')
        3.times { puts job.dup.enqueue.provider_job_id }
        %w[exec_query select_all].each do |call|
          3.times { Order.connection.send(call, "SELECT errand.enqueue('#{call}')") }
        end""")
    assert [job.queue for job in jobs(db, "queue")] == [
        *["default"] * 3, *["exec_query"] * 3, "select_all"]
    assert printed.split() == [str(job.id) for job in jobs(db, "id")[:3]]


def test_rails_reports_failures(db, rails):
    db.call("configure_queue", "default", max_attempts=2, backoff="0")
    rails.run("FailingJob.perform_later; RetriedJob.perform_later")
    with rails.worker_that_then_loses_its_password():
        wait_until(lambda: [job.state for job in jobs(db, "state")] == [
            "dead", "completed", "completed"])
    failing, _, retry = jobs(db, "last_error, result")
    assert "run 2: é" in failing.last_error and "NotImplementedError" in failing.last_error
    assert retry.result == "second run"
    with rails.worker("no*such") as worker:
        assert worker.wait(60) == 1


@pytest.mark.parametrize("kind", [Django, Rails])
def test_a_worker_renews_leases_stops_lost_work_and_reconnects(
        kind, make_cluster, make_db, tmp_path):
    db = make_db(make_cluster())
    db.run("CREATE ROLE app LOGIN")
    db.call("configure_queue", "default", lease="2s", backoff="0", max_attempts=0)
    project = kind(db, tmp_path, "app")
    cancelled, outage = map(project.enqueue_gated, ["cancelled", "outage"])
    first_leases = {}

    def renewed():
        """On a busy machine a lease may lapse, and the next attempt's is no heartbeat."""
        job = db.job(cancelled)
        return job.lease_until and job.lease_until > first_leases.setdefault(
            job.attempt, job.lease_until)

    with project.worker(*["--lease=2"] * (kind is Django)):
        project.wait_for("cancelled.started")
        project.wait_for("outage.started")
        wait_until(renewed)
        db.call("cancel", cancelled)
        project.wait_for("cancelled.ended")

        db.cluster.stop()
        project.wait_for("outage.ended")
        (tmp_path / "outage.open").touch()
        db.cluster.start()
        db.reconnect()
        assert db.wait_for_state(outage, "completed").attempt > 1


@pytest.mark.parametrize("kind", ["django", "rails"])
def test_a_worker_keeps_order_and_finishes_after_lost_connections_and_sigterm(db, kind, request):
    project = request.getfixturevalue(kind)
    db.call("configure_queue", "default", group_batch=True)
    _, follower = [project.enqueue_gated(gate, group_key="a") for gate in ("first", "follower")]
    project.enqueue_gated("second")
    with project.worker() as worker:
        project.wait_for("first.started")
        project.wait_for("second.started")
        db.call("cancel", follower)
        project.disconnect()
        worker.terminate()
        db.wait_for_waiters("default", 0)
        for gate in "first", "second":
            (project.path / f"{gate}.open").touch()
        assert worker.wait(60) == 0
    assert jobs(db, "state, attempt")[::2] == [("completed", 1)] * 2
    assert not (project.path / "follower.started").exists()


@pytest.fixture
def localize(endpoint):
    """Makes the page's queue, and gives a function that aims the page's code at the server."""
    endpoint.db.run(code_with("configure_queue"))
    key = endpoint.as_new_role(("produce", "emails"), ("consume", "emails"))

    def localize(words):
        assert "127.0.0.1:8432" in code_with(words)
        return code_with(words).replace("8432", str(key.port)).replace(
            "KEY:SECRET", f"{key.key}:{key.secret}")

    localize.env = {**os.environ, "ERRAND_KEY": key.key, "ERRAND_SECRET": key.secret}
    yield localize
    endpoint.db.call("drop_queue", "emails", force=True)


def php(script, **options):
    return sorted(subprocess.run(
        ["php", "-d", "error_reporting=E_ALL&~E_DEPRECATED", FIXTURES / script], check=True,
        stdout=subprocess.PIPE, encoding="utf-8", **options).stdout.splitlines())


GREETINGS = ["Zoë & <co>, run 1", "broken failed", "broken, run 1", "broken, run 2",
             "flaky, run 1", "flaky, run 2", "size 3"]


def test_laravel_runs_retries_and_delays_jobs(endpoint, localize):
    assert php("laravel.php", input=localize("config/queue.php"), env=localize.env) == GREETINGS
    assert jobs(endpoint.db, "state, attempt") == [
        ("completed", 1), ("completed", 2), ("completed", 2), ("scheduled", 0)]


def test_symfony_runs_retries_and_delays_messages(endpoint, localize):
    name, _, dsn = localize("MESSENGER").strip().partition("=")
    assert php("symfony.php", env={**localize.env, name: dsn}) == GREETINGS
    assert [job.state for job in jobs(endpoint.db, "state")] == [
        *["completed"] * 3, "scheduled", *["completed"] * 2]


@pytest.mark.parametrize("changed, outcome", [(False, ("completed", 1)), (True, ("dead", 5))])
def test_a_celery_task_that_raises(endpoint, localize, tmp_path, changed, outcome):
    db = endpoint.db
    settings = localize("celeryconfig").splitlines(keepends=True)
    (tmp_path / "celeryconfig.py").write_text("".join(settings if changed else settings[:-2]))
    (tmp_path / "tasks.py").write_text("""if True:
        from celery import Celery, signals
        app = Celery(config_source="celeryconfig")

        @app.task
        def broken():
            with open("runs", "a") as runs:
                runs.write("x")
            raise KeyError

        signals.worker_ready.connect(lambda **_: broken.delay(), weak=False)""")
    runs = tmp_path / "runs"
    runs.touch()
    with running([sys.executable, "-m", "celery", "-A", "tasks", "worker", "--pool=solo"],
                 cwd=tmp_path, env={**localize.env, "C_FORCE_ROOT": "1"}):
        for count in range(1, outcome[1] + 1):
            wait_until(lambda: len(runs.read_text()) == count, 120, f"run {count}")
            if changed:
                db.call("fast_forward", "emails", "5 minutes")
        wait_until(lambda: jobs(db, "state, attempt") == [outcome])
