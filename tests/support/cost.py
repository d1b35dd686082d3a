"""The cost test: what an operation touches must not grow with what surrounds it.

A file in tests/cost lists Operations, and checks them under each of CONDITIONS:

    @pytest.mark.parametrize("condition", CONDITIONS)
    def test_cost_is_flat(db, condition):
        check_flat(db, OPERATIONS, condition)

Cost is the pages fetched plus the index entries read, in errand's tables and
indexes. Unlike time, that does not depend on the machine or its load.
"""

import os
from dataclasses import dataclass
from statistics import median

# ERRAND_COST_SCALE=40 repeats the operations 60,000 times.
SCALE = int(os.environ.get("ERRAND_COST_SCALE", 1))
SAMPLES = 11

# At ten times the size each B-tree may be a level deeper.
GROWTH, SLACK = 1.4, 8
TIMES_CLEAN = 3

TOUCHED = """
    SELECT sum(pg_stat_get_xact_blocks_fetched(oid) + pg_stat_get_xact_tuples_returned(oid))
    FROM pg_class WHERE oid = ANY (%s::oid[])"""


@dataclass(frozen=True)
class Operation:
    """PL/pgSQL statements. `q` is a queue of its own, and `i` counts its runs.

    `setup` runs once. In `run`, `job` is a claimed_job variable, and `n` a bigint.
    """

    name: str
    run: str
    setup: str = ""


class Bench:
    """The operations as functions of one database, run by one session."""

    def __init__(self, db, operations):
        self.db = db
        self.operations = operations
        self.runs = dict.fromkeys(operations, 0)
        self.session = db.connect()
        self.in_transaction = False
        self.relations = db.column(
            "SELECT oid FROM pg_class WHERE relnamespace = 'errand'::regnamespace"
            " AND relkind IN ('r', 'i')")
        for operation in operations:
            declare = f"DECLARE q text := '{operation.name}'; job errand.claimed_job; n bigint;"
            db.run(f"DO $$ {declare} BEGIN {operation.setup} END $$")
            db.run(f"""CREATE FUNCTION "{operation.name}"(i integer) RETURNS void
                LANGUAGE plpgsql AS $$ {declare} BEGIN {operation.run} END $$""")

    def repeat(self, operation, count):
        first = self.runs[operation]
        self.runs[operation] += count
        commit = "" if self.in_transaction else "COMMIT;"
        self.session.run(f"""DO $$ BEGIN FOR i IN {first} .. {first + count - 1} LOOP
            PERFORM "{operation.name}"(i); {commit} END LOOP; END $$""")

    def cost_of_one(self, operation):
        if not self.in_transaction:
            self.session.run("BEGIN")
        before = self.session.value(TOUCHED, self.relations)
        self.session.run(f'SELECT "{operation.name}"({self.runs[operation]})')
        self.runs[operation] += 1
        cost = self.session.value(TOUCHED, self.relations) - before
        if not self.in_transaction:
            self.session.run("COMMIT")
        return int(cost)

    def costs(self):
        """Medians, since the first scan after a change has the dead rows to learn."""
        return {operation.name: median(self.cost_of_one(operation) for _ in range(SAMPLES))
                for operation in self.operations}

    def enqueue(self, session, queue, count, **options):
        """Options are SQL expressions, in which `n` counts the jobs."""
        members = ", ".join(f"'{name}', {value}" for name, value in options.items())
        session.run(f"""SELECT count(*) FROM errand.enqueue_many('{queue}', (
            SELECT jsonb_agg(jsonb_build_object({members})) FROM generate_series(1, {count}) n))""")


# Each condition is a generator: it yields at one size, and at ten times that size.

def a_large_backlog(bench):
    for count in (300, 2700):
        for operation in bench.operations:
            bench.enqueue(bench.db, operation.name, count * SCALE, priority=1000)
            bench.enqueue(bench.db, operation.name, count * SCALE, delay="'1 day'")
        yield


def many_queues_groups_and_keys(bench):
    for first, count in ((0, 100), (100, 900)):
        first, count = first * SCALE, count * SCALE
        bench.db.run("""SELECT errand.configure_queue('other' || n, lease => '1h'),
            errand.enqueue('other' || n) FROM generate_series(%s::int, %s) n""",
                     first, first + count - 1)
        for operation in bench.operations:
            bench.enqueue(bench.db, operation.name, count, priority=1000,
                          group_key=f"'other' || ({first} + n) / 2",
                          unique_key=f"'other' || {first} + n")
        yield


def after_many_runs(bench):
    for count in (150, 1350):
        for operation in bench.operations:
            bench.repeat(operation, count * SCALE)
        yield


def an_old_snapshot(bench):
    bench.db.connect().run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    yield from after_many_runs(bench)


def one_long_transaction(bench):
    bench.session.run("BEGIN")
    bench.in_transaction = True
    yield from after_many_runs(bench)
    bench.session.run("COMMIT")


def an_open_bulk_enqueue(bench):
    producer = bench.db.connect()
    producer.run("BEGIN")
    for count in (300, 2700):
        for operation in bench.operations:
            bench.enqueue(producer, operation.name, count * SCALE, priority=-1000)
        yield
    producer.run("ROLLBACK")


CONDITIONS = [a_large_backlog, many_queues_groups_and_keys, an_old_snapshot,
              one_long_transaction, an_open_bulk_enqueue]


def check_flat(db, operations, condition):
    bench = Bench(db, operations)
    clean = bench.costs()
    small, large = [bench.costs() for _ in condition(bench)]
    table = {name: (clean[name], small[name], large[name]) for name in clean}
    print("operation: (clean, at one size, at ten times)", *table.items(), sep="\n")
    assert all(min(costs) > 0 for costs in table.values())
    assert {name: costs for name, costs in table.items()
            if costs[2] > min(GROWTH * costs[1] + SLACK, TIMES_CLEAN * costs[0] + SLACK)} == {}
