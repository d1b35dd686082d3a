"""Rates and WAL volume of the basic work, on clean tables."""

from collections.abc import Callable
from functools import partial

from bench.arena import Arena, Database, Passes, expect, interleave, value
from bench.results import Findings, ratios
from bench.systems import HAND_TUNED, System

PRODUCERS = 16
CYCLERS = 8
BATCHERS = 4
BATCH = 100

Measure = Callable[[Database], float]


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


def on_fresh(arena: Arena, system: System, measure: Measure) -> float:
    with arena.fresh(system, arena.scale.standing) as db:
        return measure(db)


def _trials(arena: Arena, measure: Measure) -> dict[str, Callable[[], float]]:
    return {system.name: partial(on_fresh, arena, system, measure) for system in arena.systems}


def _commits_only(statements: int, clients: int, db: Database) -> float:
    """What no queue can beat: as many durable commits, with the payload logged and no table."""
    log = "SELECT pg_logical_emit_message(true, '', {}::text);"
    script = [log.format(":payload")] + [log.format("''")] * (statements - 1)
    return db.timed(script, clients).rate


def _rates(
    arena: Arena, measure: Measure, lead: dict[str, float], ceiling: Measure | None = None,
) -> Findings:
    trials = _trials(arena, measure)
    if ceiling:
        trials["commits only"] = partial(on_fresh, arena, HAND_TUNED, ceiling)
    samples = interleave(arena.scale.many_rounds, trials)
    findings = Findings()
    findings.figure("jobs/s", samples)
    if "pgmq" in samples:
        findings.figure("/ pgmq", {name: ratios(samples, name, "pgmq") for name in samples})
    for rival, factor in lead.items():
        findings.faster(samples, rival, factor)
    return findings


def enqueue(arena: Arena) -> Findings:
    """Enqueue, 16 clients"""
    lead = {"pgmq": 2, "hand-notify": 2.5, "hand-tuned": 1}
    return _rates(arena, enqueue_rate, lead, partial(_commits_only, 1, PRODUCERS))


def cycle(arena: Arena) -> Findings:
    """Enqueue, claim and complete, one job at a time, 8 clients"""
    lead = {"pgmq": 2.2, "hand-tuned": 1}
    return _rates(arena, cycle_rate, lead, partial(_commits_only, 3, CYCLERS))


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
        trials = _trials(arena, partial(_wal_per_job, size))
        samples = interleave(min(2, arena.scale.rounds), trials)
        findings.figure(f"bytes, {how}", samples)
        findings.at_most(f"errand / pgmq, {how}", ratios(samples, "errand", "pgmq"), 1)
    return findings
