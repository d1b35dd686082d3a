"""What waiting for other jobs costs, beside plain jobs and beside the flows of pg-boss."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from bench.arena import Arena, Database, expect, interleave, value
from bench.delivery import WAKE_GAP, parse_delays
from bench.node_systems import PG_BOSS
from bench.programs import compiled, node_rival
from bench.results import Findings, percentile, ratios
from bench.systems import ERRAND, PAYLOAD, QUEUE
from bench.throughput import BATCH, BATCHERS
from tools.stage import run

# pg-boss releases dependents every 5 seconds, so its jobs are spread over that long.
FLOW_GAP = 0.025137


@contextlib.contextmanager
def _fresh(arena: Arena, standing: int = 0) -> Iterator[Database]:
    with arena.fresh(ERRAND, standing) as db:
        yield db
        db.conn.execute("TRUNCATE errand._edge, errand._outcome, errand._followup")


@contextlib.contextmanager
def _fresh_pg_boss(arena: Arena, standing: int = 0) -> Iterator[Database]:
    with arena.fresh(PG_BOSS, standing) as db:
        yield db
        db.conn.execute("TRUNCATE pgboss.job_dependency")


def _median_delay(db: Database, command: Sequence[str | Path]) -> float:
    delays = parse_delays(run(*command, env=db.environment))
    expect("jobs delivered", len(delays), db.arena.scale.timed_jobs)
    return percentile([ms for _, ms in delays], 50)


def _plain_delay(arena: Arena) -> float:
    with _fresh(arena) as db:
        return _median_delay(db, ERRAND.waiter(arena.scale.timed_jobs, WAKE_GAP, 0))


def _dependent_delay(arena: Arena) -> float:
    """The producer completes a prerequisite, whose result has the time that it was sent."""
    count = arena.scale.timed_jobs
    with _fresh(arena) as db:
        db.conn.execute(f"""
            SELECT errand.enqueue('{QUEUE}', to_jsonb(id), after => ARRAY[id])
            FROM (SELECT errand.enqueue('first') id FROM generate_series(1, {count})) first;
            CREATE TABLE held (n serial PRIMARY KEY, receipt text);
            INSERT INTO held (receipt) SELECT receipt FROM errand.claim('first', {count}, '1h');
            ALTER SEQUENCE held_n_seq RESTART;
            -- Unlike a subquery, this sees what has committed while the claim waited.
            CREATE FUNCTION result_of(job bigint) RETURNS jsonb LANGUAGE plpgsql
            AS 'BEGIN RETURN (SELECT result FROM errand._finished WHERE id = job); END'""")
        delay = _median_delay(db, [
            str(compiled("waiter", "libpq")), PAYLOAD, str(count), str(WAKE_GAP), "0",
            "SELECT errand.complete(receipt, $1) FROM held"
            " WHERE n = (SELECT nextval('held_n_seq'))",
            "SELECT receipt, result_of(payload::bigint)"
            f" FROM errand.claim('{QUEUE}', wait => '1 min')",
            "SELECT errand.complete($1)"])
        db.conn.execute("DROP TABLE held; DROP FUNCTION result_of")
        return delay


def _flow_delay(arena: Arena) -> float:
    count = arena.scale.timed_jobs
    with _fresh_pg_boss(arena) as db:
        return _median_delay(db, node_rival("pg-boss", "follow", PAYLOAD, count, FLOW_GAP))


def dependent(arena: Arena) -> Findings:
    """From a prerequisite's completion to its dependent at a waiting consumer"""
    trials = {"dependent": partial(_dependent_delay, arena), "plain": partial(_plain_delay, arena)}
    if PG_BOSS in arena.systems:
        trials["pg-boss, dependent"] = partial(_flow_delay, arena)
    # One round of pg-boss already meets every phase of its timer.
    samples = interleave(arena.scale.many_rounds, trials, fewer={"pg-boss, dependent": 1})
    findings = Findings()
    findings.figure("median, ms", samples)
    findings.at_most("dependent / plain, median", ratios(samples, "dependent", "plain"), 3)
    return findings


def _cycle_rate(arena: Arena, joined: bool) -> float:
    """The row "batch", where one job of another queue may wait for each batch."""
    names = [str(n) for n in range(BATCH)]
    jobs = [{"payload": json.loads(PAYLOAD)} | ({"name": name} if joined else {}) for name in names]
    if joined:
        jobs.append({"queue": "joins", "after": names})
    with _fresh(arena, arena.scale.standing) as db:
        script = ERRAND.batch(BATCH).cycle
        db.conn.execute(f"""CREATE FUNCTION jobs() RETURNS jsonb IMMUTABLE
            RETURN '{json.dumps(jobs)}'::jsonb""")
        script[0] = script[0].replace(":jobs", "jobs()")
        rate = BATCH * db.timed(script, BATCHERS, BATCH).rate
        db.conn.execute("DROP FUNCTION jobs")
        return rate


def _drain_rate(arena: Arena, joined: bool) -> float:
    """Claims and completes a backlog, until the job that waits for all of it is claimed."""
    count = arena.scale.fan_in_jobs
    steps = ERRAND.batch(BATCH)
    with _fresh(arena, count) as db:
        if joined:
            db.conn.execute(
                "SELECT errand.enqueue('joins', after => array_agg(id)) FROM errand._active")
            db.vacuum()
        passes = db.repeat([steps.claim, steps.complete], BATCHERS, count // BATCH // BATCHERS)
        started = time.monotonic()
        if joined:
            expect("dependents released", value(
                db.conn, "SELECT count(*) FROM errand.claim('joins', wait => '1 min')"), 1)
        return count / (passes.count / passes.rate + time.monotonic() - started)


def _flow_rate(arena: Arena, joined: bool) -> float:
    """As _cycle_rate, through the library, since a flow is several statements."""
    with _fresh_pg_boss(arena, arena.scale.standing) as db:
        before = db.unfinished()
        jobs, seconds, _ = map(float, run(*node_rival(
            "pg-boss", "batches", PAYLOAD, BATCHERS, arena.scale.seconds, BATCH, int(joined),
        ), env=db.environment).split())
        expect("jobs left in pg-boss", db.unfinished() - before, joined * jobs / BATCH)
        return jobs / seconds


def fan_in(arena: Arena) -> Findings:
    """Batches of 100 whose jobs are prerequisites, 4 clients"""
    findings = Findings()
    shapes = {"one large fan-in": _drain_rate, "a fan-in for each batch": _cycle_rate}
    for label, measure in shapes.items():
        trials: dict[str, Callable[[], float]] = {
            "fan-in": partial(measure, arena, True), "plain": partial(measure, arena, False)}
        if measure is _cycle_rate and PG_BOSS in arena.systems:
            trials["pg-boss, fan-in"] = partial(_flow_rate, arena, True)
            trials["pg-boss, plain"] = partial(_flow_rate, arena, False)
        samples = interleave(arena.scale.rounds, trials)
        findings.figure(f"jobs/s, {label}", samples)
        findings.at_least(f"{label} / plain", ratios(samples, "fan-in", "plain"), 0.6)
    return findings
