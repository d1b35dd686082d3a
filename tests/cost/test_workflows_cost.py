"""The cost of workflows. See support/cost.py.

ERRAND_WORKFLOW_SIZE=100000 gives the large graphs their full size.
"""

import os
import re
import time
from pathlib import Path

import pytest

from cost import CONDITIONS, TOUCHED, Operation, check_flat
from helpers import SANITIZED, background, wait_until
from workflow_helpers import complete, kill, settle

SIZE = int(os.environ.get("ERRAND_WORKFLOW_SIZE", 3000))
BATCH = 100

CLAIM = "SELECT * INTO STRICT job FROM errand.claim(q);"
COMPLETE = "PERFORM errand.complete(job.receipt);"
CONSUME = CLAIM + COMPLETE
ENQUEUE = "n := errand.enqueue(q);"
DEPENDENT = "PERFORM errand.enqueue(q, after => ARRAY[n]);"

OPERATIONS = [
    Operation("a dependent", ENQUEUE + DEPENDENT + CONSUME * 2),
    Operation("a fan-in", """PERFORM errand.enqueue_many(q,
        '[{"name": "a"}, {"name": "b"}, {"after": ["a", "b"]}]');""" + CONSUME * 3),
    Operation("a failure and a retry", ENQUEUE + DEPENDENT
              + "PERFORM errand.cancel(n); PERFORM errand.retry(n);" + CONSUME * 2),
    Operation("a step and a signal", ENQUEUE + CLAIM + """
        PERFORM errand.checkpoint(job.receipt, 'a');
        PERFORM errand.suspend(job.receipt, 'b', signals => '{go}', timeout => '1h');
        PERFORM errand.signal(n, 'go');""" + CONSUME),
    Operation("a suspension on a child", "PERFORM errand.enqueue(q, group_key => 'g');"
              + CLAIM + """
        PERFORM errand.suspend(job.receipt, 'a', ARRAY[errand.enqueue(q)]);""" + CONSUME * 2),
    Operation("a spawn and a wait", ENQUEUE + CLAIM + """
        PERFORM errand.suspend(job.receipt, 'b', errand.spawn(job.receipt, 'a', '[{}, {}]'));"""
              + CONSUME * 3),
    Operation("a cancel of children", ENQUEUE + CLAIM + """
        PERFORM errand.spawn(job.receipt, 'a', '[{}, {"delay": "1h"}]');
        PERFORM errand.cancel(n);"""),
    Operation("a replace with after", """PERFORM errand.enqueue(q, unique_key => 'k',
        on_conflict => 'replace', after => ARRAY[errand.enqueue(q, delay => '1h')]);"""),
    Operation("a replace with the same after", """PERFORM errand.enqueue(q, unique_key => 'k',
        on_conflict => 'replace', after => ARRAY[errand.enqueue(q, unique_key => 'first')]);"""),
]


@pytest.mark.parametrize("condition", CONDITIONS)
def test_cost_is_flat(db, condition):
    check_flat(db, OPERATIONS, condition)


def cost_of(db, query, tables="."):
    relations = db.column("""SELECT oid FROM pg_class WHERE relkind IN ('r', 'i')
        AND relnamespace = 'errand'::regnamespace AND relname ~ %s""", tables)
    with db.transaction():
        before = db.value(TOUCHED, relations)
        db.run(query)
        return db.value(TOUCHED, relations) - before


def consume(queue):
    return f"SELECT errand.complete_many(array_agg(receipt)) FROM errand.claim('{queue}', {BATCH})"


def enqueue_graph(db, entry, count=SIZE):
    """`entry` is the arguments of jsonb_build_object, in which `n` counts the jobs."""
    return db.column(f"""SELECT errand.enqueue_many('q', jsonb_agg(jsonb_build_object({entry})))
        FROM generate_series(1, {count}) n""")


@pytest.fixture
def old_snapshot(db):
    db.connect().run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    started = time.monotonic()
    yield
    print(f"{SIZE} jobs took {time.monotonic() - started:.1f} s")


def wait_for_count(db, state, count):
    """Meanwhile another queue's delayed jobs must keep coming."""
    def is_reached():
        db.enqueue("bystander", delay="1ms")
        complete(db, "bystander")
        return not db.value("SELECT EXISTS (SELECT FROM errand._followup)")

    wait_until(is_reached, timeout=300)
    assert getattr(db.queue("q"), state) == count


def test_a_plain_job_touches_no_table_of_workflows(db):
    db.enqueue("q", after=[db.enqueue("p")])
    costs = []
    for _ in range(2):
        db.enqueue("p")
        db.enqueue("plain")
        costs.append(cost_of(db, consume("plain"), "^_(edge|outcome|step|followup|awaiting)"))
    assert costs[1] == 0


@pytest.mark.parametrize("order", ["n", "-n"])
def test_a_fan_in_costs_the_same_for_each_prerequisite(db, old_snapshot, order):
    ids = enqueue_graph(db, f"'priority', {order}")
    id = db.enqueue("join", after=ids)
    costs = [cost_of(db, consume("q")) for _ in range(SIZE // BATCH)]
    assert complete(db, "join") == id
    assert sum(costs) < 80 * SIZE
    assert db.value("SELECT count(*) FROM errand.inputs(%s) WHERE state = 'completed'", id) == SIZE


@pytest.mark.parametrize("order", ["n", "-n"])
def test_a_fan_out_is_released_and_forgotten_in_steps(db, old_snapshot, order):
    for queue in "p", "q":
        db.call("configure_queue", queue, keep_completed="0")
    enqueue_graph(db, f"'after', '[{db.enqueue('p')}]'::jsonb, 'priority', {order}")
    assert cost_of(db, consume("p")) < 2000
    wait_for_count(db, "ready", SIZE)
    for _ in range(SIZE // BATCH):
        db.run(consume("q"))
    wait_for_count(db, "ready", 0)
    assert db.value("SELECT count(*) FROM errand._outcome") == 0


def test_a_chain_dies_and_comes_back_in_steps(db, old_snapshot):
    head, *_ = enqueue_graph(db, """'name', n::text,
        'after', CASE WHEN n > 1 THEN jsonb_build_array((n - 1)::text) END""")
    kill(db, "q")
    wait_for_count(db, "dead", SIZE)
    assert cost_of(db, f"SELECT errand.retry({head})") < 4000
    wait_for_count(db, "blocked", SIZE - 1)


@pytest.mark.parametrize("place", [1, 0.5])
def test_a_replace_in_a_chain_costs_the_same_however_long_that_is(db, place):
    costs = []
    for length in SIZE // 10, SIZE:
        ids = enqueue_graph(db, f"""'name', n::text, 'unique_key', '{length} ' || n,
            'after', CASE WHEN n > 1 THEN jsonb_build_array((n - 1)::text) END""", length)
        n = int(length * place)
        costs.append(cost_of(db, f"""SELECT errand.enqueue('q', unique_key => '{length} {n}',
            on_conflict => 'replace', after => '{{{ids[n - 2]}}}')"""))
    assert costs[1] < 2 * costs[0]


def test_no_graph_is_searched_for_deadlocks_until_a_job_waits_in_a_new_way(db):
    def edge_searches():
        db.run("SELECT pg_stat_force_next_flush()")
        return db.value("SELECT pg_stat_get_numscans('errand._edge_ranks'::regclass)")

    head, *_, last_but_one, last = enqueue_graph(db, """'name', n::text,
        'after', CASE WHEN n > 1 THEN jsonb_build_array((n - 1)::text) END""")
    before = edge_searches()
    db.call("move_job", last_but_one, "other")
    db.run("SELECT pg_sleep(2)")  # a search waits half a second, and its counts another
    assert edge_searches() - before < SIZE // 10

    assert db.call("suspend", db.claim_one("q").receipt, "wait", after=[last]) is None
    wait_until(lambda: edge_searches() - before >= SIZE)
    assert db.wait_for_state(head, "dead").last_error.endswith(f"a cycle of {SIZE} jobs")
    settle(db)


def test_a_large_fan_in_stays_dead_while_any_prerequisite_is(db, old_snapshot):
    ids = enqueue_graph(db, "'priority', 0")
    id = db.enqueue("join", after=ids)
    db.run("SELECT errand.cancel(id) FROM unnest(%s::bigint[]) id", ids)
    db.run("SELECT errand.retry(id) FROM unnest(%s::bigint[]) id", ids[1:])
    settle(db)
    assert db.state(id) == "dead"
    db.call("retry", ids[0])
    settle(db)
    assert db.state(id) == "blocked"


def grow_wide(db, receipt):
    db.run(f"""SELECT cardinality(errand.spawn(%s, 's', jsonb_agg('{{}}'::jsonb), 'q'))
        FROM generate_series(1, {SIZE})""", receipt)


def grow_deep(db, receipt):
    db.run(f"""DO $$ DECLARE r text := '{receipt}'; BEGIN FOR i IN 1..{SIZE} LOOP
        PERFORM errand.spawn(r, 's', '[{{}}]', 'q');
        SELECT receipt INTO STRICT r FROM errand.claim('q', lease => '1h');
        END LOOP; END $$""")


def private_memory(session):
    """Of a backend, in kB."""
    status = Path(f"/proc/{session.pid}/status")
    return int(re.search(r"VmData:\s*(\d+)", status.read_text())[1])


def test_a_spawn_and_its_wait_cost_the_same_for_each_child(db, old_snapshot):
    db.call("configure_queue", "q", keep_completed="0")
    id = db.enqueue("p")
    receipt = db.claim_one("p", lease="1h").receipt
    spawn = f"""errand.spawn('{receipt}', 's',
        (SELECT jsonb_agg('{{}}'::jsonb) FROM generate_series(1, {SIZE})), 'q')"""
    assert cost_of(db, f"SELECT cardinality({spawn})") < 20 * SIZE
    assert cost_of(db, f"SELECT errand.suspend('{receipt}', 'w', {spawn})") < 20 * SIZE
    assert sum(cost_of(db, consume("q")) for _ in range(SIZE // BATCH)) < 90 * SIZE
    assert complete(db, "p") == id


@pytest.mark.parametrize("grow", [grow_wide, grow_deep])
@pytest.mark.parametrize("canceller", ["the caller", "the scheduler"])
def test_a_tree_is_cancelled_at_the_same_cost_for_each_job(db, old_snapshot, grow, canceller):
    id = db.enqueue("p")
    grow(db, db.claim_one("p", lease="1h").receipt)
    if canceller == "the caller":
        session = db.connect()
        cost_of(session, f"SELECT errand.cancel({db.enqueue('warm')})")
        least = peak = private_memory(session)
        cost = background(cost_of, session, f"SELECT errand.cancel({id})")
        while not cost.done():
            peak = max(peak, private_memory(session))
            time.sleep(0.01)
        assert cost.result() < 50 * SIZE
        assert peak - least < 1000 + SIZE // 30 or SANITIZED
    else:
        assert cost_of(db, "SELECT errand.drop_queue('p', force => true)") < 500
    wait_for_count(db, "ready", 0)
    assert db.column("SELECT DISTINCT state FROM errand.jobs WHERE queue = 'q'") == ["cancelled"]
