"""What a handler's worker touches for a job must not grow with what surrounds it."""

from itertools import pairwise
from statistics import median

import pytest

from cost import CONDITIONS, GROWTH, SCALE, SLACK, TIMES_CLEAN, TOUCHED, Operation, check_flat
from helpers import wait_until

# The handler has no worker here, so that only the producer's cost is measured.
OPERATIONS = [Operation("handled", "PERFORM errand.enqueue(q);",
                        setup="PERFORM errand.set_handler(q, 'SELECT 1');")]


@pytest.mark.parametrize("condition", CONDITIONS)
def test_the_cost_of_enqueuing_is_flat(db, condition):
    db.cluster.reload({"errand.max_handler_workers": 0})
    check_flat(db, OPERATIONS, condition)


def cost_of_a_job(db, count, enqueue="errand.enqueue('q')"):
    """Each job's result is its worker's running total, which a flush of statistics resets."""
    ids = db.column(f"SELECT {enqueue} FROM generate_series(1, %s)", count)
    wait_until(lambda: db.state(ids[-1]) == "completed", timeout=30 * SCALE)
    totals = db.column("SELECT result FROM errand.jobs WHERE id = ANY (%s) ORDER BY id", ids[-30:])
    return median(after - before for before, after in pairwise(totals))


def touched(db):
    return TOUCHED % db.value("""SELECT quote_literal(array_agg(oid)) FROM pg_class
        WHERE relnamespace = 'errand'::regnamespace AND relkind IN ('r', 'i')""")


def test_the_cost_of_running_a_job_is_flat(db):
    db.call("set_handler", "q", touched(db))
    clean = cost_of_a_job(db, 30)
    db.connect().run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    costs = []
    for first, count in ((0, 100 * SCALE), (100 * SCALE, 900 * SCALE)):
        db.run("""SELECT errand.set_handler('other' || n, 'SELECT 1'),
            errand.enqueue('q', delay => '1 day') FROM generate_series(%s::int, %s) n""",
               first, first + count - 1)
        costs.append(cost_of_a_job(db, count))
    print("clean, at one size, at ten times:", clean, *costs)
    assert 0 < costs[1] <= min(GROWTH * costs[0], TIMES_CLEAN * clean) + SLACK


def test_the_cost_of_failing_with_differing_errors_is_flat(db):
    """A job that fails comes before each that is measured, so the cost is that of both."""
    db.call("set_handler", "q", f"SELECT ({touched(db)}), ($1->>'n')::int")
    pair = """greatest(errand.enqueue('q', jsonb_build_object('n', gen_random_uuid()),
        max_attempts => 1), errand.enqueue('q'))"""
    db.connect().run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    costs = [cost_of_a_job(db, count, pair) for count in (100 * SCALE, 900 * SCALE)]
    print("at one size, at ten times:", *costs)
    assert 0 < costs[1] <= GROWTH * costs[0] + SLACK
    assert db.value("SELECT last_error FROM errand.handlers") == db.value("""SELECT
        errors->0->>'error' FROM errand.jobs WHERE state = 'dead' ORDER BY id DESC LIMIT 1""")
