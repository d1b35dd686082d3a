"""How much of everything a run does."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scale:
    rounds: int = 3  # paired samples of a figure that is far from its rival or target
    many_rounds: int = 9  # of one that is close
    seconds: float = 2  # the length of one
    warm_megabytes: int = 600
    standing: int = 1000  # ready jobs throughout a cycle, so that no claim is empty
    wal_jobs: int = 4000
    loop_jobs: int = 10_000
    snapshot_jobs: tuple[int, ...] = (50_000, 100_000, 200_000)
    timed_jobs: int = 200  # in one round of latency or lateness
    scheduled: int = 10_000_000
    ready: int = 1_000_000
    queues: int = 10_000
    burst: int = 1_000_000
    spread_seconds: float = 60  # over which as many fall due in another row
    steady_seconds: int = 120
    idle_seconds: float = 70  # long enough to span the turn of a minute
    handled_jobs: int = 10_000
    delivered_jobs: int = 50_000
    worked_jobs: tuple[int, int] = (100_000, 10_000)  # by a fast worker, and by a slow one
    held_requests: int = 5000
    cron_ticks: int = 3  # of pg_cron, a minute apart; with 0 it is left out
    fan_in_jobs: int = 100_000
    redriven_jobs: int = 100_000
    parked_polls: int = 10_000
    huge_batch: int = 1_000_000
    wide_sizes: tuple[int, ...] = (1, 10, 100)
    wide_unit: int = 11  # size 1 has about 200 jobs for each of these
    wide_samples: int = 5


FULL = Scale()

# Shows that the benchmark works. Its figures mean nothing.
QUICK = Scale(
    rounds=1, many_rounds=1, seconds=0.2, warm_megabytes=1, standing=500, wal_jobs=80,
    snapshot_jobs=(1000,), timed_jobs=10, scheduled=2000, ready=2000, queues=50, burst=2000,
    spread_seconds=0.6, steady_seconds=3, idle_seconds=0.3,
    loop_jobs=80, handled_jobs=200, cron_ticks=0, fan_in_jobs=2000, redriven_jobs=1000,
    parked_polls=50, huge_batch=2000, delivered_jobs=250, held_requests=20,
    worked_jobs=(500, 100),
    wide_sizes=(1, 2), wide_unit=2, wide_samples=1,
)
