"""errand over time: under steady load, and with none."""

import contextlib
import re
import statistics
import subprocess
import time

from bench.arena import Arena, Database, Passes, expect, progress, value
from bench.results import Findings
from bench.systems import ERRAND, QUEUE, Errand
from bench.throughput import BATCH, BATCHERS, CYCLERS
from tools.cluster import wait_until

Series = list[tuple[float, float]]


def _sustain(db: Database, size: int, seconds: int) -> tuple[Series, Series]:
    """Jobs a second, and megabytes of the hot table with its indexes, as time passes."""
    rates: Series = []
    sizes: Series = []
    report = ""
    clients, steps = (CYCLERS, ERRAND.single()) if size == 1 else (BATCHERS, ERRAND.batch(size))
    before = db.unfinished()
    command = [
        *db.command(steps.cycle, clients, size),
        f"--time={seconds}", f"--progress={max(1, seconds // 60)}",
    ]
    with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as pgbench:
        assert pgbench.stdout
        try:
            for line in pgbench.stdout:
                report += line
                if found := re.match(r"progress: ([\d.]+) s, ([\d.]+) tps", line):
                    at, rate = float(found[1]), float(found[2]) * size
                    hot = value(db.conn, "SELECT pg_total_relation_size('errand._active')") / 2**20
                    rates.append((at, rate))
                    sizes.append((at, hot))
                    progress(f"    {at:.0f}/{seconds} s: {rate:,.0f} jobs/s, {hot:.1f} MB")
            pgbench.wait()
        finally:
            pgbench.terminate()
    Passes.parse(report)
    expect("jobs left", db.unfinished(), before)
    return rates, sizes


def _thirds(series: Series) -> dict[str, list[float]]:
    values = [figure for _, figure in series]
    size = max(1, len(values) // 3)
    middle = (len(values) - size) // 2
    return {
        "first third": values[:size],
        "middle third": values[middle:middle + size],
        "last third": values[-size:],
    }


def steady(arena: Arena) -> Findings:
    """Steady load, before and after pruning begins"""
    seconds = arena.scale.steady_seconds
    pruned = Errand(f"errand, keeping {seconds / 3} s", keep_completed=f"{seconds / 3} s")
    findings = Findings(
        note=f"`cycle` and `batch` for {seconds} seconds each. Pruning begins after a third of it.")
    for size, how in (1, "one at a time"), (BATCH, "in batches"):
        with arena.fresh(pruned, arena.scale.standing) as db:
            rates, sizes = _sustain(db, size, seconds)
        findings.series |= {f"jobs/s, {how}": rates, f"MB, {how}": sizes}
        rate = _thirds(rates)
        findings.figure(f"jobs/s, {how}", rate)
        findings.figure(f"hot table, MB, {how}", _thirds(sizes))
        first = statistics.mean(rate["first third"])
        later = statistics.mean(rate["middle third"] + rate["last third"])
        findings.at_least(f"with pruning / before, {how}", [later / first] if first else [], 0.9)
    return findings


def _cpu_seconds(pid: int) -> float:
    """By the clock that clock_getcpuclockid() would name, which counts nanoseconds."""
    return time.clock_gettime(~pid << 3 | 2)


def _idle_use(db: Database, seconds: float) -> tuple[int, dict[str, float]]:
    """The transaction ids taken, and the CPU used by each kind of process."""
    kinds = dict(db.conn.execute(
        "SELECT pid, CASE WHEN backend_type LIKE 'errand%' THEN backend_type ELSE 'waiting claim'"
        " END FROM pg_stat_activity WHERE application_name = 'waiting'"
        " OR (backend_type LIKE 'errand%' AND (datname IS NULL OR datname IN"
        " ('postgres', current_database())))"))
    # Taking an id is the one way to see those of transactions still open.
    take_id = "SELECT txid_current()"
    first_id = value(db.conn, take_id)
    before = {pid: _cpu_seconds(pid) for pid in kinds}
    time.sleep(seconds)
    used = dict.fromkeys(sorted(kinds.values()), 0.0)
    for pid, kind in kinds.items():
        used[kind] += _cpu_seconds(pid) - before[pid]
    return value(db.conn, take_id) - first_id - 1, used


def idle(arena: Arena) -> Findings:
    """Idle"""
    seconds = arena.scale.idle_seconds
    # Autovacuum's ANALYZE takes transaction ids, for tables that earlier rows wrote.
    arena.cluster.reload({"autovacuum": "off"})
    with arena.fresh(ERRAND) as db, contextlib.closing(
            arena.cluster.connect(db.name, application_name="waiting")) as consumer:
        db.conn.execute("SELECT errand.enqueue(%s, delay => '3 years')", [QUEUE])
        db.conn.execute("SELECT errand.set_cron('leap day', '0 0 29 2 *', %s)", [QUEUE])
        consumer.pgconn.send_query(f"SELECT errand.claim('{QUEUE}', wait => '1h')".encode())
        wait_until(lambda: bool(value(db.conn, "SELECT sum(waiters) FROM errand.queues")))
        db.scheduler_pid()
        time.sleep(seconds)  # the enqueue's history is written once its minute has ended
        ids, used = _idle_use(db, seconds)
        db.conn.execute("SELECT errand.drop_cron('leap day')")
    arena.cluster.reload({"autovacuum": None})

    findings = Findings()
    findings.figure("CPU, % of a core", {kind: [100 * s / seconds] for kind, s in used.items()})
    findings.at_most("transaction ids taken", [ids], 0)
    findings.at_most("CPU, % of a core", [100 * sum(used.values()) / seconds], 0.1)
    return findings
