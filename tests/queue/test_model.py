"""Random operations from several connections agree with model.py.

This is the guard against a hint in shared memory hiding a job: every claim must
return all that the model says it can, in order. One thread drives all the
connections and avoids what would wait for a lock.
"""

import random
from collections import Counter
from dataclasses import asdict, replace
from fnmatch import fnmatchcase

import pytest

from helpers import raises, wait_until_empty
from model import FINAL, Job, Model, Queue
from seeds import DEFAULT_STEPS, SEEDS, STEPS

PATTERNS = ["*", "a", "a*", "a.*", "a.b"]
PRIORITIES = [-(2**63), -1, 0, 0, 0, 1, 2, 2**63 - 1]
# Every third job fails its first attempt, after it has made its row.
HANDLER = """INSERT INTO handled VALUES ($3)
    RETURNING (SELECT 1 / (id % 3 + attempt - 1) FROM errand.jobs WHERE id = $3)"""


class Client:
    """A connection, and its open transaction in the model."""

    def __init__(self, name, session):
        self.name = name
        self.session = session
        self.txn = None
        session.run("SET lock_timeout = '20s'")


class Simulation:
    def __init__(self, db, seed):
        self.db = db
        self.random = random.Random(seed)
        self.model = Model({
            "plain": Queue(max_attempts=3),
            "keyed": Queue(max_attempts=2, dead_letter_queue="plain"),
            "grouped": Queue(max_attempts=3, group_concurrency=1 + seed % 2),
            "limited": Queue(max_attempts=2, max_running=3, keep_completed="0"),
            "shared": Queue(max_attempts=3, dead_letter_queue="plain", tenant_max_running=2),
        })
        for name, queue in self.model.queues.items():
            db.call("configure_queue", name, backoff="0", **asdict(queue))
        self.clients = [Client(name, db.connect()) for name in "ABC"]
        db.run("CREATE TABLE enqueued (id bigint); CREATE TABLE handled (id bigint)")
        db.call("configure_queue", "handled", keep_completed="0", backoff="0")
        db.call("set_handler", "handled", HANDLER, concurrency=2)
        self.old_snapshot = db.connect()
        self.prepared = {}
        self.receipts = {}
        self.subscriptions = {}  # for (queue, pattern): whether it takes only even payloads
        self.history = []
        self.seen = Counter()

    def chance(self, probability):
        return self.random.random() < probability

    def call(self, client, function, *args, **named):
        self.history.append(f"{client.name}: {function} {args} {named}")
        rows = client.session.call_rows(function, *args, **named)
        self.history[-1] += f" -> {[row[0] for row in rows]}"
        return rows

    def value(self, client, function, *args, **named):
        return self.call(client, function, *args, **named)[0][0]

    def command(self, client, command):
        self.history.append(f"{client.name}: {command}")
        client.session.run(command)

    def pick_job(self, txn, wanted):
        """A job that no other transaction has locked, or None."""
        locked = {job.id for job in self.model.locked(txn)}
        jobs = [
            job for job in self.model.jobs(txn).values()
            if job.id not in locked and wanted(job)
            # Whoever frees a group's slot may have admitted it.
            and not (job.state == "blocked" and self.model.used_by_others(txn, job.queue))
        ]
        return self.random.choice(jobs[-30:]) if jobs else None

    # Producing

    def new_job(self, queue, id=None):
        return Job(id, queue, {"n": self.model.tick()}, self.random.choice(PRIORITIES),
                   tenant=self.random.choice([*"aabc", None]) if queue == "shared" else None)

    def enqueue(self, client, txn):
        job = self.new_job(self.random.choice(list(self.model.queues)))
        delay = None
        if job.queue == "grouped":
            job = replace(job, group_key=self.random.choice("xyz"))
        else:
            delay = self.random.choice([None] * 6 + ["1ms", "1h"])
        id = self.value(client, "enqueue", job.queue, job.payload, job.priority,
                        delay=delay, group_key=job.group_key, tenant=job.tenant)
        assert id not in self.model.jobs(txn)
        self.model.put(txn, self.delayed(job, delay), id=id)

    def delayed(self, job, delay):
        if delay == "1h":
            return replace(job, state="scheduled", run_at_ahead=True)
        return self.model.due(job) if delay else self.model.ready(job)

    def enqueue_many(self, client, txn):
        jobs = [self.new_job("plain") for _ in range(self.random.randint(1, 5))]
        self.history.append(f"{client.name}: enqueue_many {[job.priority for job in jobs]}")
        ids = client.session.column(
            "SELECT errand.enqueue_many('plain', %s -> 'jobs')",
            {"jobs": [{"payload": job.payload, "priority": job.priority} for job in jobs]})
        for id, job in zip(ids, jobs, strict=True):
            self.model.put(txn, self.model.ready(job), id=id)

    def enqueue_with_key(self, client, txn):
        queue, key = self.random.choice(["keyed", "limited"]), self.random.choice("klm")
        if any(job.unique_key == key for job in self.model.locked(txn)):
            return
        twins = [job for job in self.model.jobs(txn).values()
                 if (job.queue, job.unique_key) == (queue, key)]
        holder = next((job for job in twins if job.holds_key), None)
        modes = ["keep", "skip"]
        if not any(job.state in ("scheduled", "due") and not job.holds_key for job in twins):
            modes += ["replace", "update"]
        mode = self.random.choice(modes)

        job = replace(self.new_job(queue), unique_key=key, holds_key=True)
        id = self.value(client, "enqueue", queue, job.payload, job.priority,
                        unique_key=key, on_conflict=mode)
        if holder is None:
            assert id not in self.model.jobs(txn)
            self.model.put(txn, self.model.ready(job), id=id)
            return
        self.seen["held key"] += 1
        assert id == (None if mode == "skip" else holder.id)
        if mode in ("replace", "update"):
            holder = self.moved(holder, payload=job.payload, priority=job.priority)
        if mode == "replace" and holder.state != "ready":
            holder = self.model.due(holder)
        self.model.put(txn, holder)

    def change_subscription(self, client, txn):
        """It commits at once, and so must count for transactions that are open."""
        key = self.random.choice(["plain", "keyed", "limited"]), self.random.choice(PATTERNS)
        if self.chance(0.3):
            self.history.append(f"unsubscribe {key}")
            assert self.db.call("unsubscribe", *key) == (key in self.subscriptions)
            self.subscriptions.pop(key, None)
        else:
            self.subscriptions[key] = only_even = self.chance(0.5)
            self.history.append(f"subscribe {key} {only_even}")
            self.db.call("subscribe", *key, "$.n % 2 == 0" if only_even else None)

    def publish(self, client, txn):
        topic, job = self.random.choice(["a", "a.b", "c"]), self.new_job(None)
        delay = self.random.choice([None] * 6 + ["1ms", "1h"])
        copies = self.call(client, "publish", topic, job.payload, job.priority, delay=delay)
        assert [copy.queue for copy in copies] == sorted({
            queue for (queue, pattern), only_even in self.subscriptions.items()
            if fnmatchcase(topic, pattern) and not (only_even and job.payload["n"] % 2)})
        for queue, id in copies:
            assert id not in self.model.jobs(txn)
            self.model.put(txn, self.delayed(replace(job, queue=queue), delay), id=id)

    def enqueue_for_handler(self, client, txn):
        """The model has no such job: the table `enqueued` says which have committed."""
        delay = self.random.choice(["0", "0", "1ms"])
        self.command(
            client, f"INSERT INTO enqueued SELECT errand.enqueue('handled', delay => '{delay}')")

    def moved(self, job, **changes):
        """It may have kept its place, or gone to the back."""
        return replace(job, latest=max(job.latest, self.model.tick()), **changes)

    def reschedule(self, client, txn):
        job = self.pick_job(txn, lambda job: not job.group_key or job.state == "scheduled")
        if job is None:
            return
        if job.state == "scheduled":
            change, after = {"run_at": "2001-01-01"}, self.model.due(job)
        elif self.chance(0.3) and not job.receipt:
            change, after = {"run_at": "2999-01-01"}, self.delayed(job, "1h")
        else:
            change = {"priority": self.random.choice(PRIORITIES)}
            after = self.moved(job, **change)
        waiting = job.state in ("scheduled", "due", "ready")
        assert self.value(client, "reschedule", job.id, **change) == waiting
        if waiting:
            self.model.put(txn, after)

    def cancel(self, client, txn):
        if job := self.pick_job(txn, lambda job: job.state not in FINAL or self.chance(0.1)):
            unfinished = job.state not in (*FINAL, "removed")
            assert self.value(client, "cancel", job.id) == unfinished
            if unfinished:
                self.model.put(txn, self.model.finished(job, "cancelled"))

    def retry(self, client, txn):
        job = self.pick_job(txn, lambda job: job.state in ("dead", "cancelled", "running")
                            and not (job.group_key and job.run_at_ahead))
        if job is None:
            return
        assert self.value(client, "retry", job.id)
        job = replace(job, attempt=0, receipt=None, lapsed=False, holds_slot=False)
        self.model.put(txn, self.delayed(job, "1h" if job.run_at_ahead else None))

    def update_job(self, client, txn):
        if job := self.pick_job(txn, lambda job: job.state != "removed"):
            payload = {"n": self.model.tick(), "text": "x" * self.random.choice([1, 2000])}
            can_change = job.state not in ("running", "completed")
            assert self.value(client, "update_job", job.id, payload) == can_change
            if can_change:
                self.model.put(txn, job, payload=payload, receipt=None)

    def move_job(self, client, txn):
        job = self.pick_job(txn, lambda job: not job.unique_key and not job.group_key
                            and job.state in ("ready", "scheduled", "dead", "cancelled"))
        if job is None:
            return
        queue = self.random.choice(sorted({"plain", "keyed", "limited"} - {job.queue}))
        assert self.value(client, "move_job", job.id, queue)
        txn.queues.add(job.queue)
        job = replace(job, queue=queue, attempt=0, receipt=None, lapsed=False, started=False,
                      source_queue=None if queue == job.source_queue else job.queue)
        self.model.put(txn, self.delayed(job, "1h" if job.run_at_ahead else None))

    def delete_job(self, client, txn):
        if job := self.pick_job(txn, lambda job: job.state != "removed" or self.chance(0.1)):
            assert self.value(client, "delete_job", job.id) == (job.state != "removed")
            self.model.put(txn, self.model.finished(job, "cancelled"), state="removed")

    def fail_job(self, client, txn):
        if job := self.pick_job(txn, lambda job: job.state == "running"):
            assert self.value(client, "fail_job", job.id, "hung", permanent=True)
            self.model.put(txn, self.model.finished(job, "dead"))

    def purge(self, client, txn):
        queue = self.random.choice(["plain", "keyed"])
        jobs = [job for job in self.model.jobs(txn).values() if job.queue == queue]
        if self.model.used_by_others(txn, queue) or any(job.state == "due" for job in jobs):
            return
        ready = [job for job in jobs if job.state == "ready"]
        assert self.value(client, "purge_queue", queue) == len(ready)
        for job in ready:
            self.model.put(txn, job, state="removed", receipt=None, holds_key=False)

    def purge_tenant(self, client, txn):
        tenant = self.random.choice("abc")
        if self.model.used_by_others(txn, "shared"):
            return
        jobs = [job for job in self.model.jobs(txn).values()
                if (job.queue, job.tenant) == ("shared", tenant)
                and job.state in ("scheduled", "due", "ready")]
        assert self.value(client, "purge_tenant", "shared", tenant) == len(jobs)
        txn.queues.add("shared")
        for job in jobs:
            self.model.put(txn, job, state="removed", receipt=None, holds_key=False)

    def pause_or_resume_tenant(self, client=None, txn=None):
        """It commits at once, and so must count for transactions that are open."""
        paused = self.model.paused_tenants
        key = min(paused, default=("shared", self.random.choice("abc")))
        paused ^= {key}
        self.history.append(f"tenant {key} paused: {key in paused}")
        self.db.call("configure_tenant", *key, paused=key in paused)

    # Consuming

    def pick_lease(self, client, queue):
        # Whether an open claim with a zero lease counts as running is left open.
        limits = self.model.queues[queue]
        can_lapse = client.txn is None or not (limits.max_running or limits.tenant_max_running)
        return "0" if can_lapse and self.chance(0.15) else "1h"

    def claim(self, client, txn, queue=None, lease=None):
        queue = queue or self.random.choice(list(self.model.queues))
        max_jobs, lease = self.random.choice([1, 1, 2, 5]), lease or self.pick_lease(client, queue)
        rows = self.call(client, "claim", queue, max_jobs, lease)
        txn.queues.add(queue)
        self.model.check_claim(txn, queue, max_jobs, [row.id for row in rows])
        for row in rows:
            job = self.model.jobs(txn)[row.id]
            assert (row.payload, row.attempt) == (job.payload, job.attempt + 1)
            assert row.receipt not in self.receipts
            self.receipts[row.receipt] = job.id
            txn.claimed.add(job.id)
            self.seen[queue] += 1
            self.model.put(
                txn, job if job.state == "ready" else replace(job, latest=self.model.tick()),
                state="running", attempt=row.attempt, receipt=row.receipt, lapsed=lease == "0",
                started=True, holds_key=False, holds_slot=bool(job.group_key))
        return rows

    def complete(self, client, txn):
        if job := self.pick_job(txn, lambda job: job.receipt):
            assert self.value(client, "complete", job.receipt)
            self.model.put(txn, self.model.finished(job, "completed"))

    def fail(self, client, txn):
        if job := self.pick_job(txn, lambda job: job.state == "running"):
            delay, permanent = self.random.choice(["0", "1ms", "1h"]), self.chance(0.2)
            self.value(client, "fail", job.receipt, "oops", retry_in=delay, permanent=permanent)
            if permanent or self.model.out_of_attempts(job):
                self.seen["death"] += 1
                self.model.put(txn, self.model.finished(job, "dead"))
            else:
                self.model.put(txn, self.delayed(job, delay), receipt=None, lapsed=False)

    def release(self, client, txn):
        if job := self.pick_job(txn, lambda job: job.state == "running"):
            assert self.value(client, "release", job.receipt)
            self.model.put(txn, job, state="ready", attempt=job.attempt - 1,
                           receipt=None, lapsed=False)

    def extend(self, client, txn):
        if job := self.pick_job(txn, lambda job: job.state == "running" and not job.lapsed):
            lease = self.pick_lease(client, job.queue)
            assert self.value(client, "extend", job.receipt, lease)
            self.model.put(txn, job, lapsed=lease == "0")

    def use_ended_receipt(self, client, txn):
        jobs, locked = self.model.jobs(txn), {job.id for job in self.model.locked(txn)}
        ended = [
            receipt for receipt, id in self.receipts.items()
            if id not in locked and (id not in jobs or jobs[id].receipt != receipt)
            and not (id in jobs and jobs[id].state == "blocked")
        ]
        if ended:
            function = self.random.choice(["complete", "fail", "release", "extend"])
            with raises("EQ001"), client.session.transaction():
                self.call(client, function, self.random.choice(ended[-10:]))

    # Transactions, and the world around them

    def control_transaction(self, client):
        txn = client.txn
        if txn is None:
            self.command(client, "BEGIN")
            client.txn = self.model.begin()
        elif self.chance(0.25):
            self.command(client, "SAVEPOINT s")
            txn.layers.append({})
        elif len(txn.layers) > 1 and self.chance(0.7):
            layer = txn.layers.pop()
            if self.chance(0.7):
                self.command(client, "ROLLBACK TO s")
            else:
                txn.layers[-1].update(layer)
            self.command(client, "RELEASE s")
        elif self.chance(0.15):
            name = f"{self.db.name}_{self.model.tick()}"
            self.command(client, f"PREPARE TRANSACTION '{name}'")
            self.prepared[name], client.txn = txn, None
        else:
            self.end_transaction(client)

    def end_transaction(self, client):
        commit = self.chance(0.65)
        self.command(client, "COMMIT" if commit else "ROLLBACK")
        self.model.end(client.txn, commit)
        client.txn = None

    def end_prepared(self):
        if self.prepared:
            (name, txn), commit = self.prepared.popitem(), self.chance(0.5)
            self.history.append(f"{'COMMIT' if commit else 'ROLLBACK'} PREPARED '{name}'")
            self.db.run(self.history[-1])
            self.model.end(txn, commit)

    def renew_old_snapshot(self):
        self.old_snapshot.rollback()
        self.db.run("VACUUM (TRUNCATE off) " + self.db.value(
            "SELECT string_agg(oid::regclass::text, ', ') FROM pg_class"
            " WHERE relnamespace = 'errand'::regnamespace AND relkind = 'r'"))
        self.history.append("VACUUM")
        if self.chance(0.8):
            self.old_snapshot.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")

    def pause_or_resume(self):
        if self.model.paused:
            self.history.append("resume")
            self.db.call("resume_queue", self.model.paused.pop())
        elif self.chance(0.4):
            queue = self.random.choice(list(self.model.queues))
            self.history.append(f"pause {queue}")
            self.db.call("pause_queue", queue)
            self.model.paused.add(queue)

    # Running and checking

    def differences(self):
        """How errand.jobs differs from the model, which learns of admissions here."""
        model = self.model
        rows = {row.id: row for row in self.db.rows(
            "SELECT id, queue, state, payload, priority, attempt, source_queue, tenant"
            " FROM errand.jobs WHERE queue <> 'handled'")}
        for job in sorted(model.committed.values(), key=lambda job: job.earliest):
            if job.state == "blocked" and job.id in rows and rows[job.id].state == "ready":
                assert model.may_admit(job, model.committed), f"{job} is behind its group"
                model.committed[job.id] = replace(
                    job, state="ready", holds_slot=True, latest=model.tick())

        jobs = {id: job for id, job in model.committed.items() if job.state != "removed"}
        found = [f"unexpected {rows[id]}" for id in rows.keys() - jobs.keys()]
        for id, job in jobs.items():
            row = rows.get(id)
            if row is None or any(getattr(job, name) != getattr(row, name) for name in row._fields):
                found.append(f"{row} should be {job}")
            elif (job.state == "blocked" and not model.used_by_others(None, job.queue)
                  and model.may_admit(job, jobs)):
                found.append(f"{job} should be admitted")

        model.parked = set(self.db.rows("SELECT queue, tenant FROM errand._turn WHERE state = 'p'"))
        found += [f"{key} should not be parked" for key in model.parked
                  if not model.used_by_others(None, key.queue)
                  and model.free_slots(None, *key)[0] > 0]
        found += [f"job {id} should be handled exactly once" for id in self.db.column("""
            (TABLE enqueued EXCEPT ALL TABLE handled)
            UNION ALL (TABLE handled EXCEPT ALL TABLE enqueued)""")]
        return found

    def settle(self):
        """Wait until the scheduler has done its part, and all agrees."""
        committed = self.model.committed
        promoted = []
        for id, job in committed.items():
            committed[id] = self.model.after_scheduler(job)
            if committed[id].state == "ready" and committed[id].latest > self.model.tick():
                promoted.append(id)
        wait_until_empty(self.differences, timeout=20)
        for id in promoted:
            committed[id] = replace(committed[id], latest=self.model.tick())

    def operate(self, client, operation, **named):
        txn = client.txn or self.model.begin()
        result = operation(client, txn, **named)
        if client.txn is None:
            self.model.end(txn, commit=True)
        return result

    def step(self):
        client = self.random.choice(self.clients)
        weights = {
            self.enqueue: 16, self.enqueue_many: 2, self.enqueue_with_key: 8, self.reschedule: 4,
            self.cancel: 2, self.retry: 2, self.purge: 0.3, self.claim: 24, self.complete: 14,
            self.fail: 8, self.release: 4, self.extend: 2, self.use_ended_receipt: 2,
            self.pause_or_resume_tenant: 1, self.purge_tenant: 0.3,
            self.enqueue_for_handler: 2,
            self.publish: 2, self.change_subscription: 1.5,
            self.update_job: 2, self.move_job: 2, self.delete_job: 1, self.fail_job: 1,
        }
        if self.chance(0.1 if client.txn is None else 0.3):
            self.control_transaction(client)
        elif self.chance(0.05):
            self.random.choices(
                [self.end_prepared, self.pause_or_resume, self.renew_old_snapshot], [8, 4, 1])[0]()
        else:
            self.operate(client, self.random.choices(list(weights), list(weights.values()))[0])
        self.settle()

    def drain(self):
        """End every transaction, and consume whatever can still be consumed."""
        for client in self.clients:
            if client.txn:
                self.end_transaction(client)
        while self.prepared:
            self.end_prepared()
        while self.model.paused_tenants:
            self.pause_or_resume_tenant()
        while self.model.paused:
            self.pause_or_resume()

        client = self.clients[0]
        self.settle()
        while states := {job.state for job in self.model.committed.values()} & {"ready", "running"}:
            if "running" in states:
                self.operate(client, self.complete)
            else:
                for queue in self.model.queues:
                    self.operate(client, self.claim, queue=queue, lease="1h")
            self.settle()

    def run(self):
        self.old_snapshot.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        for number in range(STEPS):
            self.step()
            if number % 20 == 0:
                assert self.db.rows("SELECT * FROM errand.verify()") == []
        self.drain()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("spent_ranges", [16, 2, 1])
def test_the_queue_agrees_with_the_model(cluster, db, spent_ranges, seed):
    cluster.reload({"errand.spent_ranges": spent_ranges})
    simulation = Simulation(db, seed * 101 + spent_ranges)
    try:
        simulation.run()
    finally:
        print(*simulation.history[-150:], sep="\n")
    if STEPS >= DEFAULT_STEPS:
        assert set(simulation.seen) == {*simulation.model.queues, "held key", "death"}
