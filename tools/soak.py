"""`make soak`: kills a loaded server again and again, and checks it after each kill.

docs/testing.md says what runs and what is checked.
"""

import argparse
import contextlib
import random
import sys
import time
from collections import Counter
from collections.abc import Callable

from tools.cluster import Cluster, wait_until
from tools.soak_history import History
from tools.soak_load import MAINTENANCE, Connection, Load
from tools.stage import Stage

SETTINGS = {
    # Only processes are killed, so what the kernel has is as good as on disk.
    "fsync": "off",
    # Asynchronous commits stay in the WAL buffers, which a kill loses.
    "wal_writer_delay": "10s",
    "wal_buffers": "4MB",
    # Pages are written soon, and so can be ahead of such commits.
    "shared_buffers": "4MB",
    "bgwriter_delay": "10ms",
    "deadlock_timeout": "50ms",
    "max_connections": 30,
    "jit": "off",
}

SETUP = """
    CREATE EXTENSION errand;
    CREATE EXTENSION amcheck;
    CREATE EXTENSION pg_repack;
    SELECT errand.configure_queue('kept', '300 ms', max_attempts => 0, keep_completed => '500 ms');
    SELECT errand.configure_queue('removed', '300 ms', max_attempts => 0, keep_completed => '0');
"""

# The tables that the load writes.
TABLES = [
    f"errand.{name}" for name in ("_active", "_waiting", "_finished", "_payload", "_key", "_slot")]

ACTIVITY = """
    SELECT pid, backend_type, application_name, state, (now() - xact_start)::text, backend_xmin,
        wait_event, pg_blocking_pids(pid), left(query, 100)
    FROM pg_stat_activity WHERE xact_start IS NOT NULL OR application_name = 'pg_repack'"""

# Each of these tools waits for older transactions, on whatever table, and so they can wait for each
# other. The server cannot see that, since pg_repack waits by polling. The kill ends it.
TOOLS_ARE_DEADLOCKED = """
    SELECT FROM pg_stat_activity reindex, pg_stat_activity repack
    WHERE reindex.query LIKE 'REINDEX%' AND reindex.wait_event = 'virtualxid'
        AND reindex.xact_start < now() - interval '3 s'
        AND repack.pid = ANY (pg_blocking_pids(reindex.pid))
        AND repack.application_name = 'pg_repack' AND repack.state = 'idle in transaction'"""

UNFINISHED = "SELECT (payload->>'job')::bigint FROM errand.jobs WHERE state <> 'completed'"

AMCHECK = """
    SELECT bt_index_check(indexrelid, heapallindexed => true) FROM pg_index
    WHERE indrelid = ANY (%s::regclass[]) AND indisvalid"""

HEAPCHECK = """
    SELECT name, msg FROM unnest(%s::regclass[]) name, verify_heapam(name, check_toast => true)"""

# Most rounds are too short for pg_repack. One in this many waits for all maintenance to end once.
LONG_ROUND_EVERY = 10


class Failure(Exception):
    """The server broke a promise."""


class Soak:
    """Runs on a started cluster that has SETTINGS and pg_repack."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.history = History()
        self._log_checked = cluster.log_position()
        self._conn: Connection = cluster.connect()
        self._conn.execute(SETUP)

    def run(self, kills: int, report: Callable[[str], None] = print) -> Counter[str]:
        """Return the totals, or raise Failure at the first round with a fault."""
        try:
            for number in range(kills):
                self._run_round(long=number % LONG_ROUND_EVERY == 0)
                if number % 50 == 49:
                    # A crash resets the statistics, so autovacuum never sees the catalogs grow.
                    self._conn.execute("VACUUM")
                    report(f"{number + 1} kills, {self.history.totals['jobs completed']} jobs")
            self._drain()
        finally:
            self._conn.close()
        return self.history.totals

    def _run_round(self, long: bool) -> None:
        load = Load(self.cluster, self.history, TABLES)
        load.start()
        try:
            self._wait_for_progress(load)
            if long:
                self._wait_for_maintenance(load)
            time.sleep(random.uniform(0, 0.2))
            victim = self._choose_process() if random.random() < 0.5 else None
            # Any synchronous commit saves all before it, so half of the rounds end without one.
            if random.random() < 0.5:
                load.asynchronous = True
                time.sleep(random.uniform(0.01, 0.05))
            load.crashing = True
            if victim:
                self.cluster.kill_process(victim)
            else:
                self.cluster.kill()
        finally:
            load.stop()
        self.history.count("kills of one process" if victim else "kills of the server")

        if victim:
            self.cluster.wait_ready()
        else:
            self.cluster.start()
        self._conn.close()
        self._conn = self.cluster.connect()
        self._check(load)
        self._remove_leftovers()

    def _wait(self, load: Load, what: str, condition: Callable[[], object]) -> None:
        try:
            wait_until(lambda: load.faults or condition(), 60, what)
        except TimeoutError as error:
            load.faults.append("\n".join([str(error), *map(str, self._conn.execute(ACTIVITY))]))

    def _wait_for_progress(self, load: Load) -> None:
        totals = self.history.totals
        before = totals["jobs completed"]
        self._wait(load, "a job to be completed", lambda: totals["jobs completed"] > before)

    def _wait_for_maintenance(self, load: Load) -> None:
        def is_over() -> bool:
            if self._conn.execute(TOOLS_ARE_DEADLOCKED).fetchall():
                self.history.count("deadlocks of pg_repack with REINDEX CONCURRENTLY")
                return True
            return set(load.finished) == set(MAINTENANCE)

        self._wait(load, "maintenance", is_over)

    def _choose_process(self) -> int:
        """A client's backend or a worker of errand's, neither of which ends by itself."""
        ((pid,),) = self._conn.execute("""
            SELECT pid FROM pg_stat_activity
            WHERE application_name = 'soak' OR backend_type = 'errand scheduler'
            ORDER BY random() LIMIT 1""")
        return int(pid)

    def _check(self, load: Load) -> None:
        conn = self._conn
        faults = load.faults + self.history.check([job for (job,) in conn.execute(UNFINISHED)])
        faults += [f"verify(): {row}" for row in conn.execute("SELECT * FROM errand.verify()")]
        faults += [f"amcheck: {row}" for row in conn.execute(HEAPCHECK, [TABLES])]
        position, self._log_checked = self._log_checked, self.cluster.log_position()
        faults += self.cluster.crashes(position, allow_kills=True)
        if faults:
            raise Failure("\n".join([f"{len(faults)} faults, among them:", *faults[:20]]))
        conn.execute(AMCHECK, [TABLES])  # raises an error for a bad index

    def _remove_leftovers(self) -> None:
        """Clean up after interrupted maintenance, as the manuals of its tools say."""
        conn = self._conn
        if conn.execute("SELECT FROM pg_class WHERE relnamespace = 'repack'::regnamespace"
                        " AND relkind = 'r'").rowcount:
            conn.execute("DROP EXTENSION pg_repack CASCADE; CREATE EXTENSION pg_repack")
        invalid = "SELECT indexrelid::regclass::text FROM pg_index WHERE NOT indisvalid"
        for (index,) in conn.execute(invalid).fetchall():
            conn.execute(f"DROP INDEX {index}")

    def _drain(self) -> None:
        """Every job that is left must still be delivered."""
        load = Load(self.cluster, self.history, TABLES)
        load.start(only_consumers=True)
        try:
            self._wait(load, "the last jobs", lambda: not self._conn.execute(UNFINISHED).rowcount)
        finally:
            load.stop()
        self._check(load)


def main() -> int:
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="how many (default: 1000)")
    kills = parser.parse_args().kills
    if kills < 1:
        parser.error("--kills must be at least 1")

    with Stage() as stage, Cluster(stage, SETTINGS) as cluster:
        if not (stage.bindir / "pg_repack").exists():
            sys.exit(f"The soak needs pg_repack, which is not installed for {stage.version}")
        started = time.monotonic()
        soak = Soak(cluster.start())
        try:
            soak.run(kills, lambda line: print(line, flush=True))
        except Exception:
            print(f"The end of the server's log:\n{cluster.log()[-4000:]}")
            raise
        finally:
            print(f"{stage.version}, {time.monotonic() - started:.0f} s")
            for event, count in sorted(soak.history.totals.items()):
                print(f"{count:12,}  {event}", flush=True)
    print("No fault was found.")
    return 0


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        sys.exit(main())
    sys.exit(130)
