"""What the queue should hold, for test_model.py. Nothing here talks to a server.

A transaction is a stack of changed jobs, one layer for each savepoint, over the
committed ones. Where the scheduler acts "a moment later", or the interface
leaves a choice, the model allows a range instead of guessing.
"""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field, replace

FINAL = ("completed", "dead", "cancelled")


@dataclass(frozen=True)
class Queue:
    max_attempts: int
    dead_letter_queue: str = None
    group_concurrency: int = None
    max_running: int = None
    tenant_max_running: int = None
    keep_completed: str = None


@dataclass(frozen=True)
class Job:
    id: int
    queue: str
    payload: dict
    priority: int
    # As in errand.jobs, or "due" while the scheduler has yet to promote it,
    # or "removed". A "blocked" job may have been admitted since we looked.
    state: str = "ready"
    attempt: int = 0
    # It took its place in line, or in its group, between these ticks.
    earliest: int = 0
    latest: float = 0
    receipt: str = None
    lapsed: bool = False
    run_at_ahead: bool = False
    source_queue: str = None
    unique_key: str = None
    holds_key: bool = False
    group_key: str = None
    tenant: str = None
    holds_slot: bool = False
    joined_group: float = math.inf  # the tick of that commit
    started: bool = False

    def shares_group(self, other):
        return bool(self.group_key) and (
            (self.queue, self.group_key) == (other.queue, other.group_key))

    def is_ahead_of(self, other):
        if self.priority != other.priority:
            return self.priority < other.priority
        return self.tenant == other.tenant and self.latest < other.earliest


@dataclass(eq=False)
class Transaction:
    layers: list = field(default_factory=lambda: [{}])
    queues: set = field(default_factory=set)  # all that it has used
    claimed: set = field(default_factory=set)  # ids, even if since undone

    def changes(self):
        return {id: job for layer in self.layers for id, job in layer.items()}


class Model:
    def __init__(self, queues):
        self.queues = queues
        self.paused = set()
        self.paused_tenants = set()  # of (queue, tenant)
        self.parked = set()  # the same, for those that may wait for the scheduler
        self.committed = {}
        self.open = []
        self.tick = itertools.count(1).__next__

    # Transactions

    def begin(self):
        self.open.append(Transaction())
        return self.open[-1]

    def end(self, txn, commit):
        self.open.remove(txn)
        for id, job in txn.changes().items() if commit else ():
            if job.state == "blocked" and job.latest == math.inf:
                now = self.tick()
                job = replace(job, latest=now, joined_group=now)
            self.committed[id] = job

    def put(self, txn, job, **changes):
        """Change a job, or merely lock it."""
        job = replace(job, **changes)
        txn.layers[-1][job.id] = job
        txn.queues.add(job.queue)
        return job

    def jobs(self, txn=None):
        """The jobs as a transaction sees them."""
        return {**self.committed, **(txn.changes() if txn else {})}

    def others(self, txn):
        return [other for other in self.open if other is not txn]

    def locked(self, txn):
        """Every version of a job that another transaction has written or locked."""
        return [job for other in self.others(txn)
                for layer in other.layers for job in layer.values()]

    def used_by_others(self, txn, queue):
        return any(queue in other.queues for other in self.others(txn))

    # State changes

    def ready(self, job, **changes):
        """At the back of the line, or of its group."""
        now = self.tick()
        job = replace(job, run_at_ahead=False, earliest=now, **changes)
        if job.group_key and not job.holds_slot:
            return replace(job, state="blocked", latest=math.inf)
        return replace(job, state="ready", latest=now)

    def due(self, job, **changes):
        return replace(job, state="due", run_at_ahead=False,
                       earliest=self.tick(), latest=math.inf, **changes)

    def finished(self, job, state):
        queue = self.queues[job.queue]
        job = replace(job, receipt=None, lapsed=False, holds_key=False, holds_slot=False)
        if state == "dead" and queue.dead_letter_queue:
            return self.due(job, queue=queue.dead_letter_queue, source_queue=job.queue, attempt=0)
        if state != "dead" and queue.keep_completed == "0":
            state = "removed"
        return replace(job, state=state)

    def out_of_attempts(self, job):
        return job.attempt >= self.queues[job.queue].max_attempts

    def after_scheduler(self, job):
        """What a committed job becomes once the scheduler has seen it."""
        if job.state == "running" and job.lapsed:
            if not self.out_of_attempts(job):
                if job.group_key:  # its group has had its turn
                    job = self.due(job)
                return replace(job, state="ready", lapsed=False)
            job = self.finished(job, "dead")
        return replace(job, state="ready") if job.state == "due" else job

    # Policies

    def may_admit(self, job, jobs):
        """Whether its group has a slot left after those that are surely ahead."""
        ahead = [
            other for other in jobs.values()
            if other.shares_group(job)
            and (other.holds_slot or other.state == "blocked" and other.latest < job.earliest)
        ]
        return len(ahead) < self.queues[job.queue].group_concurrency

    def free_slots(self, txn, queue, tenant=None):
        """The fewest and the most jobs that the queue's limits, or a tenant's, leave to claim."""
        if (queue, tenant) in self.paused_tenants if tenant else queue in self.paused:
            return 0, 0
        limit = self.queues[queue].tenant_max_running if tenant else self.queues[queue].max_running
        if not limit:
            return math.inf, math.inf
        jobs = [job for job in [*self.jobs(txn).values(), *self.locked(txn)]
                if job.queue == queue and tenant in (None, job.tenant)]
        running = {job.id for job in jobs if job.state == "running"}
        # Claimed and finished in one open transaction: either answer is safe.
        passing = {job.id for job in jobs
                   if any(job.id in other.claimed for other in self.others(txn))}
        return max(0, limit - len(running | passing)), max(0, limit - len(running))

    def check_claim(self, txn, queue, max_jobs, ids):
        """Assert that a claim may return exactly these jobs, in this order."""
        jobs = self.jobs(txn)
        locked = {job.id for job in self.locked(txn)}
        free = {id: job for id, job in jobs.items() if job.queue == queue and id not in locked}
        ready = {id: job for id, job in free.items() if job.state == "ready"}

        # How many more of each tenant's jobs the claim must be able to take, and may take.
        owed, allowed = {None: math.inf}, {None: math.inf}
        for tenant in {job.tenant for job in free.values()} - {None}:
            owed[tenant], allowed[tenant] = self.free_slots(txn, queue, tenant)
            if (queue, tenant) in self.parked:
                owed[tenant] = 0
        takable = sum(min(count, owed[tenant])
                      for tenant, count in Counter(job.tenant for job in ready.values()).items())

        fewest, most = self.free_slots(txn, queue)
        assert len(ids) <= min(max_jobs, most), "too many jobs"
        assert len(ids) >= min(max_jobs, fewest, takable), f"missed one of {list(ready)}"
        for id in ids:
            assert id in free, f"job {id} is not to be had: {jobs.get(id)}"
            job = free.pop(id)
            if job.state == "blocked":
                assert self.may_admit(job, jobs), f"{job} is behind its group"
                jobs[id] = replace(job, state="running", holds_slot=True)
            else:
                assert job.state in ("ready", "due"), job
            ready.pop(id, None)
            assert allowed[job.tenant] > 0, f"{job} is beyond its tenant's limit"

            # A group starts in order, so an urgent job pulls its elders forward.
            mates = [other for other in free.values() if other.shares_group(job)
                     and other.state in ("ready", "blocked") and not job.started]
            passed_over = [
                other for other in ready.values() if owed[other.tenant] > 0
                if all(other.is_ahead_of(rival) for rival in [job, *mates])
                or other in mates and not other.started and other.joined_group < job.earliest
            ]
            assert not passed_over, f"{job} came before {passed_over[0]}"
            owed[job.tenant] -= 1
            allowed[job.tenant] -= 1
