"""Random calls on the same few jobs raise only the manual's errors.

The model tests keep features apart, so that they can predict each result. This one
mixes them, and checks only that nothing breaks and that every job can still end.
ERRAND_MODEL_SEEDS and ERRAND_MODEL_STEPS apply here too.
"""

import contextlib
import os
import random
from collections import Counter

import psycopg
import pytest
from psycopg.types.json import Jsonb

from helpers import background, wait_until_empty
from ops_helpers import contents
from workflow_helpers import settle

SEEDS = int(os.environ.get("ERRAND_MODEL_SEEDS", 2))
STEPS = int(os.environ.get("ERRAND_MODEL_STEPS", 700))
QUEUES, TENANTS, KEYS = ["a", "b", "c"], ["t", "u"], ["k", "l"]
STATES = ["scheduled", "blocked", "ready", "completed", "dead", "cancelled"]
SETTINGS = {
    "max_attempts": [1, 2, 0], "max_running": [1, 3], "rate_limit": [2, 50],
    "keep_completed": ["0"], "keep_dead": ["0"], "group_concurrency": [2], "group_batch": [True],
    "dead_letter_queue": QUEUES, "max_age": ["30ms", "1h"], "timeout": ["20ms"],
    "tenant_max_running": [1, 2], "tenant_rate_limit": [1, 20],
}
TENANT_SETTINGS = {"max_running": [1, 2], "rate_limit": [1], "paused": [True]}

# A bad value, a held key, a queue in use, an ended receipt, and conflicts with another client.
REFUSALS = {"22023", "23505", "55006", "EQ001", "55P03", "40P01", "40001"}


@contextlib.contextmanager
def refusals_ignored():
    try:
        yield
    except psycopg.Error as error:
        if error.sqlstate not in REFUSALS:
            raise


class Client:
    def __init__(self, db, seed):
        self.session = db.connect(options="-clock_timeout=20ms")
        self.random = random.Random(seed)
        self.pick = self.random.choice
        isolation = self.pick(["read committed", "read committed", "repeatable read"])
        self.session.run(f"SET default_transaction_isolation = '{isolation}'")
        self.receipts = []
        self.succeeded = Counter()

    def call(self, function, *args, **named):
        try:
            rows = self.session.call_rows(function, *args, **named)
        except psycopg.Error as error:
            error.add_note(f"in {function} {args} {named}")
            raise
        self.succeeded[function] += 1
        return rows

    def some(self, choices, chance=0.25):
        return {name: self.pick(values) for name, values in choices.items()
                if self.random.random() < chance}

    def jobs(self, count):
        ids = self.session.column("""SELECT id FROM errand.jobs
            WHERE state <> 'completed' OR id % 4 = 0 ORDER BY -id LIMIT 15""")
        return [self.pick(ids or [1]) for _ in range(count)]

    def job(self):
        return self.jobs(1)[0]

    def options(self):
        options = self.some({
            "priority": [-1, 1], "delay": ["2ms", "1h"], "max_attempts": [1], "timeout": ["20ms"],
            "after": [self.jobs(1), self.jobs(3)], "on_failure": ["run"]})
        options |= self.pick([{}, {"tenant": self.pick(TENANTS)}, {"group_key": self.pick(KEYS)}])
        if self.random.random() < 0.3:
            options |= self.pick([{}, {"unique_for": "50ms"}, {"unique_until": "finished"}])
            options |= {"unique_key": self.pick(KEYS),
                        "on_conflict": self.pick(["keep", "skip", "replace", "update", "error"])}
        return options

    def produce(self):
        queue, payload = self.pick(QUEUES), {"text": "x" * self.pick([1, 1, 3000])}
        if self.random.random() < 0.7:
            function = self.pick(["enqueue", "enqueue", "publish"])
            options = self.options()
            if "after" in options:
                options["after"] = "{%s}" % ",".join(map(str, options["after"]))
            self.call(function, queue, payload, **options)
            return
        entries = [{**self.options(), **self.some({"queue": QUEUES}), "name": str(n)}
                   for n in range(self.random.randint(1, 6))]
        for n, entry in enumerate(entries[1:]):
            entry |= self.some({"after": [[str(n)], ["0", self.job()]]})
        self.call("enqueue_many", queue, Jsonb(entries))

    def claim(self):
        function, queue = self.pick([("claim", self.pick(QUEUES)), ("claim_any", QUEUES)])
        jobs = self.call(function, queue, self.pick([1, 1, 4]), self.pick(["0", "20ms", "1h"]))
        self.receipts = self.receipts[-8:] + [job.receipt for job in jobs]

    def use_receipt(self):
        if not self.receipts:
            return
        receipt, step = self.pick(self.receipts[-3:]), self.pick("xyz")
        function, *args = self.pick([
            ("complete",), ("complete", {"a": 1}), ("fail", "oops", "0"), ("fail", "oops", "1h"),
            ("fail", "oops", None, True), ("release",), ("release", "2ms"), ("extend", "1h"),
            ("checkpoint", step), ("suspend", step, "{%d}" % self.job()),
            ("suspend", step, None, KEYS), ("suspend", step, None, None, "5ms"),
            ("complete_many", True)])
        if function == "complete_many":
            receipt = self.random.choices(self.receipts, k=4)
        self.call(function, receipt, *args)

    def repair_job(self):
        function, *args = self.pick([
            ("cancel",), ("retry",), ("retry",), ("delete_job",), ("move_job",),
            ("move_job", self.pick(QUEUES)), ("update_job", {"a": 2}), ("inputs",), ("steps",),
            ("fail_job", "hung", self.pick([False, True])), ("signal", self.pick(KEYS)),
            ("reschedule", self.pick(["2001-01-01", "2999-01-01"])), ("reschedule", None, 1)])
        self.call(function, self.job(), *args)

    def repair_queue(self):
        key = self.pick(KEYS)
        function, *args = self.pick([
            ("retry_dead",), ("redrive",), ("redrive", 2), ("fast_forward", "2h"),
            ("purge_queue", self.random.sample(STATES, self.random.randint(1, 6))),
            ("purge_tenant", self.pick(TENANTS)), ("purge_tenant", self.pick(TENANTS)),
            ("cancel_by_key", key), ("signal_by_key", key, key),
            ("drop_queue", self.random.random() < 0.3)])
        self.call(function, self.pick(QUEUES), *args)

    def configure(self):
        queue, kind = self.pick(QUEUES), self.random.random()
        if kind < 0.4:
            settings = self.some(SETTINGS, 0.2)
            self.call("configure_queue", queue, **settings,
                      reset=[name for name in SETTINGS if name not in settings])
        elif kind < 0.7:
            settings = self.some(TENANT_SETTINGS, 0.4)
            self.call("configure_tenant", queue, self.pick(TENANTS), **settings,
                      reset=[name for name in TENANT_SETTINGS if name not in settings])
        else:
            function, *args = self.pick([
                ("pause_queue",), ("resume_queue",), ("resume_queue",), ("resume_queue",),
                ("subscribe", "*"), ("subscribe", "a"), ("unsubscribe", "*")])
            self.call(function, queue, *args)

    def look(self):
        view = self.pick(["queues", "tenants", "dependencies", "metrics"])
        self.session.run(f"TABLE errand.{view}")

    def step(self):
        weights = {self.produce: 22, self.claim: 20, self.use_receipt: 25, self.repair_job: 15,
                   self.repair_queue: 6, self.configure: 6, self.look: 1}
        if self.random.random() < 0.9:
            self.random.choices(list(weights), list(weights.values()))[0]()
            return
        with self.session.transaction(force_rollback=self.random.random() < 0.3):
            for _ in range(self.random.randint(1, 8)):
                with refusals_ignored(), self.session.transaction():
                    self.step()

    def run(self):
        for _ in range(STEPS):
            with refusals_ignored():
                self.step()
        return self.succeeded


def finish_all(db):
    """Complete what can be claimed, and wake the rest. Returns the jobs that are left."""
    for queue in QUEUES:
        db.call("fast_forward", queue, "1000 years")
        db.call_rows("complete_many", [job.receipt for job in db.claim(queue, 100)], True)
    db.run("SELECT errand.signal(id, 'k') FROM errand.jobs WHERE blocked_by = 'signal'")
    return db.rows("SELECT * FROM errand.jobs WHERE finished_at IS NULL")


def leftovers(db):
    return {table: rows for table, rows in contents(db).items() if rows}


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("clients", [1, 3])
def test_random_calls_break_nothing(db, seed, clients):
    position = db.cluster.log_position()
    runs = [background(Client(db, f"{seed} {n}").run) for n in range(clients)]
    succeeded = sum((run.result() for run in runs), Counter())
    assert succeeded["enqueue"] and succeeded["claim"]
    settle(db)
    assert db.rows("SELECT * FROM errand.verify()") == []

    for queue in QUEUES:
        db.call("configure_queue", queue, reset=list(SETTINGS))
        db.call("resume_queue", queue)
        for tenant in TENANTS:
            db.call("configure_tenant", queue, tenant, reset=list(TENANT_SETTINGS))
    wait_until_empty(lambda: finish_all(db))

    for queue in QUEUES:
        db.call("drop_queue", queue, True)
    wait_until_empty(lambda: leftovers(db))
    assert "errand scheduler could not" not in db.cluster.log(position)
