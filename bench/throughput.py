"""Rates and WAL volume of the basic work, on clean tables."""

from collections.abc import Callable
from functools import partial

from bench.arena import Arena, Database, Passes, expect, interleave, value
from bench.results import Findings, Samples, ratios
from bench.systems import System

PRODUCERS = 16
CYCLERS = 8
BATCHERS = 4
BATCH = 100


def enqueue_rate(db: Database) -> float:
    before = db.unfinished()
    passes = db.timed([db.system.single().enqueue], PRODUCERS)
    expect(f"jobs enqueued in {db.system.name}", db.unfinished() - before, passes.count)
    return passes.rate


def balanced(db: Database, cycles: Callable[[], Passes]) -> Passes:
    """Run cycles, and check that they completed as many jobs as they enqueued."""
    before = db.unfinished()
    passes = cycles()
    expect(f"jobs left in {db.system.name}", db.unfinished(), before)
    return passes


def cycle_passes(db: Database, seconds: float | None = None) -> Passes:
    return balanced(db, lambda: db.timed(db.system.single().cycle, CYCLERS, seconds=seconds))


def cycle_rate(db: Database) -> float:
    return cycle_passes(db).rate


def batch_rate(db: Database) -> float:
    script = db.system.batch(BATCH).cycle
    return BATCH * balanced(db, lambda: db.timed(script, BATCHERS, BATCH)).rate


def on_fresh(arena: Arena, system: System, measure: Callable[[Database], float]) -> float:
    with arena.fresh(system, arena.scale.standing) as db:
        return measure(db)


def compare(arena: Arena, measure: Callable[[Database], float], rounds: int = 0) -> Samples:
    trials = {system.name: partial(on_fresh, arena, system, measure) for system in arena.systems}
    return interleave(rounds or arena.scale.rounds, trials)


def _rates(arena: Arena, measure: Callable[[Database], float], lead: dict[str, float]) -> Findings:
    samples = compare(arena, measure)
    findings = Findings()
    findings.figure("jobs/s", samples)
    for rival, factor in lead.items():
        findings.faster(samples, rival, factor)
    return findings


def enqueue(arena: Arena) -> Findings:
    """Enqueue, 16 clients"""
    return _rates(arena, enqueue_rate, {"pgmq": 2, "hand-notify": 2.5, "hand-tuned": 1})


def cycle(arena: Arena) -> Findings:
    """Enqueue, claim and complete, one job at a time, 8 clients"""
    return _rates(arena, cycle_rate, {"pgmq": 2.2, "hand-tuned": 1})


def batch(arena: Arena) -> Findings:
    """The same in batches of 100, 4 clients"""
    return _rates(arena, batch_rate, {"pgmq": 1.6, "hand-tuned": 1.25})


def _wal_per_job(size: int, db: Database) -> float:
    """Over a whole cycle, and the vacuum that cleans up after it."""
    clients, steps = (CYCLERS, db.system.single()) if size == 1 else (
        BATCHERS, db.system.batch(size))
    each = max(1, db.arena.scale.wal_jobs // (clients * size))
    start = value(db.conn, "SELECT pg_current_wal_insert_lsn()::text")
    passes = balanced(db, lambda: db.repeat(steps.cycle, clients, each, size))
    db.vacuum(analyze=False)
    written = value(db.conn, "SELECT pg_current_wal_insert_lsn() - %s::pg_lsn", start)
    return float(written) / (passes.count * size)


def wal(arena: Arena) -> Findings:
    """WAL bytes per job"""
    findings = Findings()
    for size, how in ((1, "one at a time"), (BATCH, "in batches")):
        # Bytes hardly vary from run to run.
        samples = compare(arena, partial(_wal_per_job, size), min(2, arena.scale.rounds))
        findings.figure(f"bytes, {how}", samples)
        findings.at_most(f"errand / pgmq, {how}", ratios(samples, "errand", "pgmq"), 1)
    return findings
