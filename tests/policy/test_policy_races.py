"""Keys, groups and limits all at once, from sessions that really do run in parallel.

ERRAND_FUZZ_SCALE makes it longer.
"""

import contextlib
import os
import random

import psycopg
import pytest
from psycopg.types.json import Jsonb

from helpers import background, wait_until

STEPS = 400 * int(os.environ.get("ERRAND_FUZZ_SCALE", "1"))


def any_job(rng):
    key = rng.choice([None, "a", "b", "c"])
    return {
        "priority": rng.randrange(3), "delay": rng.choice([None, None, "3ms"]),
        "group_key": rng.choice([None, "g", "h"]), "unique_key": key,
        "on_conflict": rng.choice(["keep", "replace", "update"]),
        "unique_for": rng.choice([None, None, "5ms"]) if key else None,
    }


def work(session, rng, queue):
    for job in session.claim(queue, rng.randint(1, 3), rng.choice(["0", "5ms", "100ms"])):
        function, options = rng.choice([
            ("complete", {}), ("complete", {}), ("fail", {"retry_in": "2ms"}), ("release", {}),
            ("fail", {"permanent": True}), ("release", {"delay": "2ms"}), ("extend", {}),
        ])
        session.call(function, job.receipt, lost_ok=True, **options)


def meddle(session, seed):
    rng = random.Random(seed)
    ids = [1]

    def keep(jobs, new_ids):
        """Only a change that would starve a job with unique_for may get no id."""
        for job, id in zip(jobs, new_ids):
            if id is not None or not job["unique_key"] or job["on_conflict"] == "keep":
                ids.append(id)

    def enqueue():
        job = any_job(rng)
        keep([job], [session.enqueue("q", **job)])

    def enqueue_many():
        jobs = [any_job(rng) for _ in range(3)]
        keep(jobs, session.column("SELECT errand.enqueue_many('q', %s)", Jsonb(jobs)))

    actions = {
        enqueue: 8,
        enqueue_many: 2,
        lambda: work(session, rng, "q"): 12,
        lambda: work(session, rng, "dead"): 2,
        lambda: session.call(rng.choice(["cancel", "retry"]), rng.choice(ids[-5:])): 3,
        lambda: session.call("reschedule", ids[-1], rng.choice([None, "2000-01-01"]), 1): 1,
        lambda: session.call("cancel_by_key", "q", "a"): 1,
        lambda: session.call("purge_queue", "q", [rng.choice(["ready", "running", "blocked"])]): 1,
        lambda: session.queue("q"): 1,
    }
    for _ in range(STEPS):
        # Calls that lock several jobs can deadlock, as any two transactions can.
        with contextlib.suppress(psycopg.errors.DeadlockDetected):
            with session.transaction(force_rollback=rng.random() < 0.15):
                rng.choices(list(actions), list(actions.values()))[0]()
    assert None not in ids


@pytest.mark.parametrize("settings", [
    {},
    {"group_batch": True, "max_running": 3},
    {"group_concurrency": 2, "max_age": "40ms", "keep_completed": "0"},
], ids=["plain", "batch", "age"])
def test_nothing_raises_or_strands(cluster, db, settings):
    db.call("configure_queue", "q", max_attempts=2, dead_letter_queue="dead", **settings)
    position = cluster.log_position()
    sessions = [db.connect(options="-c deadlock_timeout=20ms") for _ in range(5)]
    for meddler in [background(meddle, session, seed) for seed, session in enumerate(sessions)]:
        meddler.result(STEPS)

    def drained():
        db.run("""SELECT errand.complete(receipt, lost_ok => true)
                  FROM errand.claim_any('{q, dead}', 100, '1h')""")
        return db.value("SELECT count(*) = 0 FROM errand.jobs WHERE finished_at IS NULL")

    wait_until(drained, what="every job to finish")
    assert [line for line in cluster.log(position).splitlines()
            if "errand scheduler" in line and db.name in line and "ERROR" in line] == []
