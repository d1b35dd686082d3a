"""How soon a job is in the hands of a consumer that waits for it."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from bench.arena import Arena, expect
from bench.programs import node_rival
from bench.report import number
from bench.results import Findings, Samples, percentile, ratios
from bench.servers import bullmq
from bench.systems import PAYLOAD, System
from tools.stage import run

# Seconds between jobs: odd lengths, so that jobs meet every phase of a timer.
WAKE_GAP = 0.005137
DUE_GAP = 0.010037
# Delayed jobs are all enqueued first, as an enqueue would make some rivals look early.
LEAD = 1


def parse_delays(output: str) -> list[tuple[float, float]]:
    """From a waiter's whole lines: each job's time, and its milliseconds of delay."""
    return [(float(due), float(ms)) for due, ms in map(str.split, output.split("\n")[:-1])]


def waiter_delays(command: Sequence[str | Path], count: int, env: Mapping[str, str]) -> list[float]:
    delays = parse_delays(run(*command, env=env))
    expect("jobs delivered", len(dict(delays)), count)
    return [ms for _, ms in delays]


def _delays(arena: Arena, system: System, gap: float, lead: float) -> list[float]:
    count = arena.scale.timed_jobs
    with arena.fresh(system) as db:
        return waiter_delays(system.waiter(count, gap, lead), count, db.environment)


def _bullmq_delays(arena: Arena, gap: float, lead: float) -> list[float]:
    count = arena.scale.timed_jobs
    with bullmq(arena) as env:
        return waiter_delays(node_rival("BullMQ", "wait", PAYLOAD, count, gap, lead), count, env)


def _measure(
    arena: Arena, names: Collection[str], close: Collection[str], gap: float, lead: float,
) -> tuple[Findings, dict[str, Samples]]:
    trials = {s.name: partial(_delays, arena, s, gap, lead) for s in arena.among(*names)}
    if "BullMQ" in arena.servers:
        trials["BullMQ"] = partial(_bullmq_delays, arena, gap, lead)
    delays = arena.race(trials, close, lambda found: f"{number(percentile(found, 50))} ms")
    findings = Findings()
    summary: dict[str, Samples] = {}
    for label, percent in (("median", 50), ("p99", 99), ("least", 0)):
        summary[label] = {
            name: [percentile(one, percent) for one in found] for name, found in delays.items()}
        findings.figure(f"{label}, ms", summary[label])
    summary["early"] = {
        name: [sum(ms < 0 for one in found for ms in one)] for name, found in delays.items()}
    return findings, summary


def wake(arena: Arena) -> Findings:
    """From enqueue to a waiting consumer"""
    close = ("errand", "hand-notify")
    names = (*close, "pgmq", "graphile-worker", "pg-boss")
    findings, summary = _measure(arena, names, close, WAKE_GAP, lead=0)
    findings.at_most(
        "errand / hand-notify, median", ratios(summary["median"], "errand", "hand-notify"), 0.8)
    return findings


def lateness(arena: Arena) -> Findings:
    """Lateness of delayed jobs"""
    names = ("errand", "pgmq", "graphile-worker", "pg-boss")
    findings, summary = _measure(arena, names, (), DUE_GAP, LEAD)
    for label, factor in (("median", 200), ("p99", 100)):
        findings.at_least(
            f"graphile-worker / errand, {label}",
            ratios(summary[label], "graphile-worker", "errand"), factor)
    findings.at_most("errand's early jobs", summary["early"].get("errand", []), 0)
    return findings
