"""The soak's load from one crash to the next: producers, consumers and maintenance."""

import contextlib
import hashlib
import random
import subprocess
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import psycopg
from psycopg import errors
from psycopg.types.json import Jsonb

from tools.cluster import Cluster
from tools.soak_history import History

Connection = psycopg.Connection[Any]

QUEUES = ["kept", "removed"]
# Producers pause at this many unfinished jobs, so that a check stays cheap.
MAX_BACKLOG = 300
MAINTENANCE = ("pg_repack", "VACUUM FULL", "REINDEX CONCURRENTLY")
# Maintenance takes strong locks, so any statement can be a deadlock's victim.
ROLLED_BACK = (errors.DeadlockDetected, errors.LockNotAvailable)


def payload_of(job: int) -> dict[str, Any]:
    """One in ten is large, and compresses so badly that it needs TOAST."""
    size = 6000 if job % 10 == 0 else 20
    return {"job": job, "text": hashlib.shake_128(str(job).encode()).hexdigest(size)}


def random_options() -> dict[str, Any]:
    options: dict[str, Any] = {"priority": random.randrange(3)}
    if random.random() < 0.2:
        options["delay"] = random.choice([0.01, 0.1, 1])
    if random.random() < 0.2:
        options["group_key"] = f"group {random.randrange(20)}"
    if random.random() < 0.2:
        options.update(unique_key=f"key {random.randrange(50)}", on_conflict="skip")
    return options


class Load:
    """Threads that work from start() until stop(), or until their connection breaks.

    asynchronous  set it to make every client's commits asynchronous
    crashing      set it before a kill, after which a broken connection is no fault
    finished      how often each of MAINTENANCE has run to its end
    faults        what went wrong in the threads
    """

    def __init__(self, cluster: Cluster, history: History, tables: list[str]) -> None:
        self.cluster = cluster
        self.history = history
        self.asynchronous = False
        self.crashing = False
        self.finished: Counter[str] = Counter()
        self.faults: list[str] = []
        self._idle_tables = list(tables)
        self._tables_lock = threading.Lock()
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self, only_consumers: bool = False) -> None:
        steps = [self._consume] * 2
        if not only_consumers:
            steps += [self._produce] * 2 + [self._vacuum_full, self._reindex]
            self._spawn(self._repack_repeatedly)
        for step in steps:
            self._spawn(self._repeat, step)

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join(60)
            if thread.is_alive():
                raise RuntimeError("a client is stuck")

    def _spawn(self, function: Callable[..., None], *arguments: object) -> None:
        def run() -> None:
            try:
                function(*arguments)
            except Exception as error:
                if not (self.crashing and isinstance(error, psycopg.OperationalError)):
                    self.faults.append(f"a client failed: {error!r}")

        self._threads.append(threading.Thread(target=run, daemon=True))
        self._threads[-1].start()

    def _repeat(self, step: Callable[[Connection], None]) -> None:
        with contextlib.closing(self.cluster.connect(application_name="soak")) as conn:
            while not self._stopping.is_set():
                with contextlib.suppress(*ROLLED_BACK):
                    step(conn)

    # Producers and consumers

    def _choose_commit(self, conn: Connection) -> bool:
        """Choose at random how the next statements commit, and say if synchronously."""
        synchronous = not self.asynchronous and random.random() < 0.5
        conn.execute(f"SET synchronous_commit = {'on' if synchronous else 'off'}")
        return synchronous

    def _produce(self, conn: Connection) -> None:
        if self.history.backlog() > MAX_BACKLOG:
            self._stopping.wait(0.005)
            return
        synchronous = self._choose_commit(conn)
        queue = random.choice(QUEUES)
        jobs = self.history.begin_enqueue(random.choice([1, 1, 8]))
        sent = self.history.now()
        try:
            if len(jobs) == 1:
                query, argument = "SELECT errand.enqueue(%s, %s)", Jsonb(payload_of(jobs[0]))
            else:
                query = "SELECT errand.enqueue_many(%s, %s)"
                argument = Jsonb([{"payload": payload_of(job), **random_options()} for job in jobs])
            ids = conn.execute(query, [queue, argument]).fetchall()
            made = [job for job, (id,) in zip(jobs, ids, strict=True) if id is not None]
        except ROLLED_BACK:
            made = []
        self.history.end_enqueue(jobs, made, sent, synchronous)

    def _consume(self, conn: Connection) -> None:
        synchronous = self._choose_commit(conn)
        claimed = conn.execute(
            "SELECT id, receipt, payload FROM errand.claim_any(%s, %s, wait => '10 ms')",
            [random.sample(QUEUES, len(QUEUES)), random.choice([1, 10])]).fetchall()
        for _, _, payload in claimed:
            if payload != payload_of(payload["job"]):
                self.faults.append(f"job {payload['job']} has a wrong payload")
        if claimed and random.random() < 0.1:
            give_back = random.choice([
                "SELECT errand.fail(%s, 'on purpose', '10 ms', lost_ok => true)",
                "SELECT errand.release(%s, lost_ok => true)"])
            conn.execute(give_back, [claimed.pop()[1]])
        if not claimed:
            return

        job_of = {id: payload["job"] for id, _, payload in claimed}
        jobs = list(job_of.values())
        self.history.begin_complete(jobs)
        sent = self.history.now()
        try:
            done = [job_of[id] for (id,) in conn.execute(
                "SELECT errand.complete_many(%s, lost_ok => true)",
                [[receipt for _, receipt, _ in claimed]])]
        except ROLLED_BACK:
            done = []
        self.history.end_complete(jobs, done, sent, synchronous)

    # Maintenance

    @contextlib.contextmanager
    def _maintaining(self, first_choice: str = "") -> Iterator[str]:
        """A table that no other maintenance has: pg_repack allows none beside it."""
        with self._tables_lock:
            idle = self._idle_tables
            table = first_choice if first_choice in idle else random.choice(idle)
            idle.remove(table)
        try:
            yield table
        finally:
            with self._tables_lock:
                self._idle_tables.append(table)

    def _finish(self, maintenance: str) -> None:
        self.finished[maintenance] += 1
        self.history.count(f"runs of {maintenance}")

    def _maintain(self, conn: Connection, maintenance: str, command: str) -> None:
        if not self._stopping.wait(random.uniform(0, 0.2)):
            with self._maintaining() as table:
                conn.execute(f"{command} {table}")
            self._finish(maintenance)

    def _vacuum_full(self, conn: Connection) -> None:
        self._maintain(conn, "VACUUM FULL", "VACUUM FULL")

    def _reindex(self, conn: Connection) -> None:
        self._maintain(conn, "REINDEX CONCURRENTLY", "REINDEX TABLE CONCURRENTLY")

    def _repack_repeatedly(self) -> None:
        # Few runs end before the kill, so half of them go to the busiest table.
        while not self.crashing and not self._stopping.is_set():
            with self._maintaining(random.choice(["errand._active", ""])) as table:
                self._repack(table)
            self._stopping.wait(random.uniform(0, 0.2))

    def _repack(self, table: str) -> None:
        with subprocess.Popen(
            [self.cluster.bindir / "pg_repack", "--no-analyze", "--no-order", f"--table={table}"],
            env=self.cluster.environment(), text=True,
            stdout=subprocess.DEVNULL, stderr=subprocess.PIPE,
        ) as repack:
            while repack.poll() is None:
                if self._stopping.wait(0.01):
                    repack.kill()
                    return
            _, output = repack.communicate()
        # It can skip a table with no more than a warning.
        if repack.returncode == 0 and "WARNING" not in output:
            self._finish("pg_repack")
        elif not self.crashing and "deadlock detected" not in output:
            self.faults.append(f"pg_repack failed on {table}: {output}")
