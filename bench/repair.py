"""How fast jobs go back from a dead-letter queue."""

import time
from functools import partial

from bench.arena import LARGEST_BATCH, Arena, expect, interleave, value
from bench.results import Findings, ratios
from bench.systems import ERRAND, QUEUE


def _enqueue_rate(arena: Arena) -> float:
    count = arena.scale.redriven_jobs
    with arena.fresh(ERRAND) as db:
        script = [ERRAND.batch(LARGEST_BATCH).enqueue]
        passes = db.repeat(script, 1, count // LARGEST_BATCH, LARGEST_BATCH)
        expect("jobs enqueued", db.unfinished(), count)
        return passes.rate * LARGEST_BATCH


def _redrive_rate(arena: Arena) -> float:
    count = arena.scale.redriven_jobs
    with arena.fresh(ERRAND, count) as db:
        db.conn.execute("SELECT count(errand.move_job(id, 'dead')) FROM errand.jobs")
        db.vacuum()
        started = time.monotonic()
        db.conn.execute("SELECT errand.redrive('dead')")
        seconds = time.monotonic() - started
        home = value(db.conn, "SELECT count(*) FROM errand.jobs WHERE queue = %s", QUEUE)
        expect("jobs redriven", home, count)
        return count / seconds


def redrive(arena: Arena) -> Findings:
    """Redrive beside batch enqueues, 1 client"""
    samples = interleave(arena.scale.rounds, {
        "redrive": partial(_redrive_rate, arena), "enqueue_many": partial(_enqueue_rate, arena)})
    findings = Findings()
    findings.figure("jobs/s", samples)
    findings.at_least("redrive / enqueue_many", ratios(samples, "redrive", "enqueue_many"), 0.7)
    return findings
