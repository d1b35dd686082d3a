#!/usr/bin/env python3
"""A worker for errand over SQL. It needs Python 3.10 and psycopg 3.1, or later.

Copy this file into your project, import Worker, and call it as the last line here does.
Or try it as it is: python3 worker.py 'dbname=app' greetings
"""

import asyncio
import json
import logging
import math
import os
import random
import re
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Coroutine, Sequence
from contextlib import closing
from datetime import datetime, timedelta
from functools import cached_property
from queue import SimpleQueue
from typing import Any, NamedTuple

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import DictRow, dict_row

log = logging.getLogger("errand.worker")

# SQLSTATEs, or their classes.
RECEIPT_ENDED = "EQ001"
LOCKED = "55P03"
UNSTORABLE = ("22", "54")
TEMPORARY = ("08", "25006", "40", "53", "55", "57", "58")
# A router's words for a shard that is down, which has no SQLSTATE of its own.
SHARD_DOWN = re.compile('shard ".*" is out of reach')
# A failure to connect has no SQLSTATE, so only its words tell a refusal from a server that is busy.
REFUSED = re.compile("authentication failed|no password supplied|pg_hba.conf|does not exist"
                     "|permission denied for|not permitted to log in|no such (user|database)")
BUSY = re.compile("too many|connection slots|the database system")

# With these, a server that has vanished is noticed in seconds and not in hours.
CONNECTION_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 5, "keepalives_interval": 5,
                       "tcp_user_timeout": 10_000, "fallback_application_name": "errand worker"}

# One commit reports on some jobs and claims others. The LEFT JOIN makes the reports come first.
# JSON is returned as text, so that a payload that Python cannot read fails only its own job.
# Leases are returned as the seconds that are left, so that our clock need not match the server's.
EXCHANGE = """
SELECT lost, leases::text, job.* FROM (
    SELECT array_agg(receipt) FILTER (WHERE NOT CASE verb
        WHEN 'extend' THEN true
        WHEN 'complete' THEN errand.complete(receipt, detail::jsonb, lost_ok => true)
        WHEN 'release' THEN errand.release(receipt, lost_ok => true)
        ELSE errand.fail(receipt, detail, permanent => verb = 'reject', lost_ok => true) IS NOT NULL
    END) AS lost, json_object_agg(
        receipt, extract(epoch FROM errand.extend(receipt, lost_ok => true) - clock_timestamp())
    ) FILTER (WHERE verb = 'extend') AS leases
    FROM set_config('lock_timeout', %(lock_timeout)s, true),
         json_to_recordset(%(reports)s) AS report (receipt text, verb text, detail text)
) AS reported LEFT JOIN (
    SELECT id, receipt, queue, attempt, max_attempts, priority, run_at, enqueued_at, group_key,
           payload::text, metadata::text, progress::text,
           extract(epoch FROM lease_until - clock_timestamp())::float8 AS lease_left
    FROM errand.claim_any(%(queues)s, %(room)s, %(lease)s, worker => %(name)s) WHERE %(room)s > 0
) AS job ON true"""


class Permanent(Exception):
    """Raise this to fail a job for good. After any other exception it is tried again."""


class Stopped(BaseException):
    """The job is no longer ours. This is no Exception, so that `except Exception` lets it by."""


def storable(value: Any) -> Any:
    """The value without what PostgreSQL refuses: NUL, lone surrogates, NaN and infinities."""
    if isinstance(value, dict):
        return {storable(key): storable(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [storable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if value is None or isinstance(value, (int, float)):
        return value
    return re.sub("[\0\ud800-\udfff]", "\ufffd", str(value))


def awaited(value: Any) -> Any:
    """An `async def` function has done nothing yet when its call returns."""
    return asyncio.run(value) if isinstance(value, Coroutine) else value


def note(error: Exception) -> str:
    """Stands in for a result that cannot be stored. Failing would only repeat finished work."""
    return json.dumps({"note": f"the result was not stored: {error!a}"[:500]})


class Link:
    """One thread's connection, which is opened when it is needed. It keeps no state in the
    session and prepares no statement, so it works through a transaction pooler."""

    def __init__(self, dsn: str) -> None:
        self.options: dict[str, Any] = {
            **CONNECTION_DEFAULTS, **conninfo_to_dict(dsn), "client_encoding": "utf8"}
        self.conn: psycopg.Connection[Any] | None = None

    def query(self, text: str, parameters: Any = None) -> list[DictRow]:
        if self.conn is None:
            self.conn = psycopg.connect(autocommit=True, prepare_threshold=None, **self.options)
        cursor = self.conn.cursor(row_factory=dict_row).execute(text, parameters)
        return cursor.fetchall() if cursor.description else []

    def recover(self, error: psycopg.Error) -> None:
        """Prepares for another try, or raises the error if another would not help."""
        unreachable = isinstance(error, psycopg.OperationalError) and not error.sqlstate
        refused = REFUSED.search(str(error)) and not BUSY.search(str(error))
        temporary = (error.sqlstate or "").startswith(TEMPORARY) or SHARD_DOWN.match(str(error))
        if not (unreachable and not refused or temporary):
            raise error
        log.warning("trying again: %s", error)
        self.close()
        time.sleep(random.uniform(0.2, 1))

    def close(self) -> None:
        if self.conn is not None:
            self.conn.close()
        self.conn = None


class Job:
    """One attempt at a job. Call its methods only in the thread that handles it."""

    def __init__(self, row: DictRow) -> None:
        self.id: int = row["id"]
        self.receipt: str = row["receipt"]
        self.queue: str = row["queue"]
        self.attempt: int = row["attempt"]
        self.max_attempts: int = row["max_attempts"]
        self.priority: int = row["priority"]
        self.run_at: datetime = row["run_at"]
        self.enqueued_at: datetime = row["enqueued_at"]
        self.group_key: str | None = row["group_key"]
        # Set once the job is no longer ours. Whatever the handler does then is not reported.
        self.stopped = threading.Event()
        self._row = row
        self._link: Link  # of the thread that takes the job
        self._lapses_at: float = time.monotonic() + row["lease_left"]
        self._in_transaction = False

    @cached_property
    def payload(self) -> Any:
        return json.loads(self._row["payload"])

    @cached_property
    def metadata(self) -> Any:
        return json.loads(self._row["metadata"] or "{}")

    @cached_property
    def progress(self) -> Any:
        return json.loads(self._row["progress"] or "null")

    @property
    def traceparent(self) -> str | None:
        found = self.metadata.get("traceparent")
        return found if isinstance(found, str) else None

    def check(self) -> None:
        """Raises Stopped if the job is no longer ours. Call this often in long work."""
        if self.stopped.is_set():
            raise Stopped

    @property
    def db(self) -> psycopg.Connection[Any]:
        """A transaction that commits with the next step, or else with the job's completion. So what
        it writes happens exactly once. Jobs that it enqueues join this job's trace."""
        self.check()
        if not self._in_transaction:
            self._query("BEGIN")
            self._in_transaction = True
            if self.traceparent:
                self._query("SELECT set_config('errand.traceparent', %s, true)", self.traceparent)
        assert self._link.conn
        return self._link.conn

    def step(self, name: str, action: Callable[[str], Any]) -> Any:
        """Runs the action unless an earlier run has, and returns its value as it was stored.
        It runs again if the worker dies before that is stored, so it gets an idempotency key."""
        if name not in self._steps:
            self.check()
            began_earlier = self._in_transaction
            try:
                value = json.dumps(storable(awaited(action(f"{self.id}-{name}"))))
            except Exception:
                if not began_earlier:
                    self._roll_back()
                raise
            self._steps[name] = self._commit("checkpoint(%s, %s, %s)", name, value)
        return self._steps[name]

    def spawn(self, name: str, jobs: Sequence[dict[str, Any]], queue: str | None = None) -> Any:
        """Enqueues children once, given as for enqueue_many, and returns their ids."""
        return self._commit("spawn(%s, %s, %s, %s)", name, json.dumps(jobs), queue)

    def wait(self, name: str, *, signals: list[str] | None = None, after: list[int] | None = None,
             timeout: float | timedelta | str | None = None) -> Any:
        """Returns how the wait ended. Until then it ends this run, and the job needs no worker."""
        timeout = timedelta(seconds=timeout) if isinstance(timeout, (int, float)) else timeout
        outcome = self._commit("suspend(%s, %s, %s, %s, %s)", name, after, signals, timeout)
        if outcome is None:
            self.stopped.set()
            raise Stopped
        return outcome

    def sleep(self, name: str, seconds: float | timedelta | str) -> None:
        self.wait(name, timeout=seconds)

    def inputs(self) -> list[DictRow]:
        """The id, state and result of each of the job's prerequisites and children."""
        return self._query("SELECT * FROM errand.inputs(%s)", self.id)

    @cached_property
    def _steps(self) -> dict[str, Any]:
        rows = self._query("SELECT step, value FROM errand.steps(%s)", self.id)
        return {row["step"]: row["value"] for row in rows}

    def _query(self, text: str, *parameters: Any) -> list[DictRow]:
        """Rides out a lost connection, unless a transaction was lost with it."""
        while True:
            self.check()
            try:
                return self._link.query(text, parameters)
            except psycopg.Error as error:
                if error.sqlstate == RECEIPT_ENDED:
                    self.stopped.set()
                elif self._in_transaction:
                    raise
                else:
                    self._link.recover(error)

    def _commit(self, call: str, *arguments: Any) -> Any:
        """Calls a function of errand with the receipt, and commits what `db` has written."""
        [row] = self._query(f"SELECT errand.{call} AS value", self.receipt, *arguments)
        if self._in_transaction:
            self._in_transaction = False
            self._link.query("COMMIT")
        return row["value"]

    def _roll_back(self) -> None:
        if self._in_transaction:
            self._in_transaction = False
            try:
                self._link.query("ROLLBACK")
            except psycopg.Error:
                self._link.close()


class Report(NamedTuple):
    job: Job
    verb: str  # complete, fail, reject (fail for good), release or extend
    detail: str | None = None  # the result as JSON, or the error


class Worker:
    """Runs `handle` for the jobs of some queues, in up to `concurrency` threads at once.
    What `handle` returns is the job's result. `lease` is how many seconds pass before the jobs
    of a worker that has died go to another. `grace` is how many they get to finish at a stop."""

    def __init__(self, dsn: str, queues: Sequence[str], handle: Callable[[Job], Any], *,
                 concurrency: int = 10, lease: float = 30, grace: float = 25,
                 name: str | None = None) -> None:
        if isinstance(queues, str) or concurrency < 1 or lease <= 0:
            raise ValueError("a worker needs a list of queues, and a concurrency and lease above 0")
        self.dsn, self.queues, self.handle = dsn, list(queues), handle
        self.concurrency, self.lease, self.grace = concurrency, lease, grace
        self.name = name or f"{socket.gethostname()}:{os.getpid()}"
        self._deadline = math.inf  # the end of the grace, once we are stopping
        self._fatal: Exception | None = None
        self._inbox: SimpleQueue[Job | None] = SimpleQueue()
        self._idle = threading.Event()  # the last claim left no job ready
        self._claim_size: float = concurrency
        self._changed = threading.Condition()  # guards the three below
        self._running: set[Job] = set()
        self._reports: list[Report] = []
        self._closed = False

    def run(self) -> None:
        """Works until SIGTERM, SIGINT or stop(). Call it in the main thread, and then exit."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self.stop())
        threads = [threading.Thread(target=self._guard, args=[loop], daemon=True)
                   for loop in (self._exchange, self._watch, *[self._work] * self.concurrency)]
        for thread in threads:
            thread.start()

        next_beat = time.monotonic() + self.lease / 3
        while time.monotonic() < self._deadline and (self._running or not self._stopping):
            time.sleep(min(0.1, self.lease / 30))
            self._stop_lapsed_jobs()
            if time.monotonic() >= next_beat:
                next_beat = time.monotonic() + self.lease / 3
                self._beat()

        self._give_back()
        threads[0].join(max(0, self._deadline - time.monotonic()) + 3)
        for _ in range(self.concurrency):
            self._inbox.put(None)
        if self._running:
            # Python would wait for work in an executor, beside the job's next attempt.
            timer = threading.Timer(0.5, os._exit, [1 if self._fatal else 0])
            timer.daemon = True
            timer.start()
        if self._fatal:
            raise self._fatal

    def stop(self) -> None:
        """Claims no more jobs. Those that outlast the grace go back, and keep their attempt."""
        self._deadline = min(self._deadline, time.monotonic() + self.grace)

    def describe(self, error: BaseException) -> str:
        """What is stored for a failure. errand keeps 8 kB, so the cause comes first."""
        cause = traceback.format_exception_only(type(error), error)
        return "".join(cause + traceback.format_exception(error))

    @property
    def _stopping(self) -> bool:
        return self._deadline != math.inf

    def _guard(self, loop: Callable[[Link], None]) -> None:
        """An error that trying again cannot mend, such as missing access, ends the worker."""
        try:
            with closing(Link(self.dsn)) as link:
                loop(link)
        except Exception as error:
            self._fatal, self._deadline = self._fatal or error, 0

    def _beat(self) -> None:
        with self._changed:
            self._reports += [
                Report(job, "extend") for job in self._running if not job.stopped.is_set()]
            self._changed.notify_all()

    def _stop_lapsed_jobs(self) -> None:
        """No lease reaches beyond its job's timeout, so this also stops a job at that time."""
        with self._changed:
            for job in self._running:
                if job._lapses_at <= time.monotonic():
                    self._lose(job, "it timed out, or its lease could not be renewed")

    def _lose(self, job: Job, why: str) -> None:
        if not job.stopped.is_set():
            log.warning("job %s is no longer ours: %s", job.id, why)
            job.stopped.set()

    def _give_back(self) -> None:
        with self._changed:
            unfinished = [job for job in self._running if not job.stopped.is_set()]
            for job in unfinished:
                self._lose(job, "the worker is stopping")
            self._changed.wait_for(lambda: not self._running, 1)  # for them to clean up
            self._reports += [Report(job, "release") for job in unfinished]
            self._closed = True
            self._changed.notify_all()

    def _work(self, link: Link) -> None:
        while job := self._inbox.get():
            job._link = link
            report = self._attempt(job)
            with self._changed:
                self._running.remove(job)
                if report and not job.stopped.is_set():
                    self._reports.append(report)
                self._changed.notify_all()

    def _attempt(self, job: Job) -> Report | None:
        try:
            result = awaited(self.handle(job))
            try:
                text = None if result is None else json.dumps(storable(result))
            except Exception as error:
                text = note(error)
            if not job._in_transaction:
                return Report(job, "complete", text)
            job._commit("complete(%s, %s)", text)
        except BaseException as error:
            if not job.stopped.is_set():
                log.warning("job %s failed on attempt %s", job.id, job.attempt, exc_info=True)
                verb = "reject" if isinstance(error, Permanent) else "fail"
                return Report(job, verb, storable(self.describe(error)[:8192]))
        finally:
            job._roll_back()
        return None

    def _watch(self, link: Link) -> None:
        """Sleeps in the server while the queues are empty. It claims nothing, so it loses no job
        when the process exits. The wait is short, to stay under any statement_timeout."""
        while self._idle.wait() and not self._stopping:
            try:
                if link.query("CALL errand.wait(%s, '2s')", [self.queues])[0]["queue"]:
                    with self._changed:
                        self._idle.clear()
                        self._changed.notify_all()
            except psycopg.Error as error:
                link.recover(error)

    def _room(self) -> int:
        free = self.concurrency - len(self._running)
        return 0 if self._stopping else min(free, int(self._claim_size))

    def _exchange(self, link: Link) -> None:
        """Sends whatever reports have gathered, and claims a job for each free thread."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: (
                    self._reports or self._closed or (self._room() and not self._idle.is_set())))
                if self._closed and not self._reports:
                    return
                reports, self._reports, room = self._reports, [], self._room()
            try:
                self._send(link, reports, room)
            except psycopg.Error as error:
                link.recover(error)
                with self._changed:
                    self._reports += reports  # a report that did arrive does nothing twice

    def _send(self, link: Link, reports: list[Report], room: int) -> None:
        try:
            rows = link.query(EXCHANGE, {
                "reports": json.dumps([{"receipt": job.receipt, "verb": verb, "detail": detail}
                                       for job, verb, detail in reports]),
                "queues": self.queues, "room": room, "lease": timedelta(seconds=self.lease),
                "name": self.name, "lock_timeout": f"{min(0.5, self.lease / 10):.3f}s"})
        except psycopg.Error as error:
            if not reports or not (error.sqlstate or "").startswith((LOCKED, *UNSTORABLE)):
                raise
            job, verb, detail = reports[0]
            if room or len(reports) > 1:  # one job's trouble must not hold up the others
                for report in reports:
                    self._send(link, [report], 0)
                self._send(link, [], room)
            elif verb != "extend":  # it is sent again later, in a form that can be stored
                if error.sqlstate != LOCKED:
                    detail = note(error) if verb == "complete" else ascii(detail)
                with self._changed:
                    self._reports.append(Report(job, verb, detail))
            return

        lost, leases = set(rows[0]["lost"] or []), json.loads(rows[0]["leases"] or "{}")
        with self._changed:
            for job, verb, _ in reports:
                if verb == "extend" and leases[job.receipt] is not None:
                    job._lapses_at = time.monotonic() + leases[job.receipt]
                elif job.receipt in lost or (verb == "extend" and job in self._running):
                    self._lose(job, "it was cancelled, timed out or claimed again")
            self._start([Job(row) for row in rows if row["id"] is not None], room)

    def _start(self, jobs: list[Job], room: int) -> None:
        """Starts the first job of each group and gives the rest back, because the server knows when
        each may run, and a wait here would use up its timeout. Claims shrink to keep that rare."""
        if len(jobs) < room:
            self._idle.set()
        groups = set()
        for job in jobs:
            group = (job.queue, job.id if job.group_key is None else job.group_key)
            if self._stopping or group in groups:
                self._reports.append(Report(job, "release"))
            else:
                groups.add(group)
                self._running.add(job)
                self._inbox.put(job)
        change = len(groups) / 10 - (len(jobs) - len(groups))
        self._claim_size = min(self.concurrency, self._claim_size + change)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(f"usage: {sys.argv[0]} CONNECTION_STRING QUEUE...")
    Worker(sys.argv[1], sys.argv[2:], lambda job: f"Hello, {job.payload['name']}").run()
