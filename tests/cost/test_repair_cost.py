"""The cost of repairing a job. See support/cost.py."""

import pytest

from cost import CONDITIONS, Operation, check_flat

CLAIM = "SELECT * INTO STRICT job FROM errand.claim(q);"
CONSUME = f"{CLAIM} PERFORM errand.complete(job.receipt);"
DEAD_LETTER = f"n := errand.enqueue(q); {CLAIM} PERFORM errand.fail_job(n, permanent => true);"
LAPSE = f"{CLAIM} PERFORM errand.extend(job.receipt, '0'); PERFORM errand.fast_forward(q, '0');"
HAS_DEAD_LETTERS = "PERFORM errand.configure_queue(q, dead_letter_queue => q || ' dead');"

REPAIRS = [
    Operation("update and delete", """n := errand.enqueue(q);
        PERFORM errand.update_job(n, to_jsonb(repeat('x', 2000)));
        PERFORM errand.delete_job(n);"""),
    Operation("move", f"{DEAD_LETTER} PERFORM errand.move_job(n); {CONSUME}", HAS_DEAD_LETTERS),
    Operation("redrive", f"{DEAD_LETTER} PERFORM errand.redrive(q || ' dead'); {CONSUME}",
              HAS_DEAD_LETTERS),
    Operation("fast_forward", f"""PERFORM errand.enqueue(q, delay => '1h');
        PERFORM errand.fast_forward(q, '1h'); {CONSUME}"""),
    Operation("lapse twice",
              f"PERFORM errand.enqueue(q); {LAPSE * 2} PERFORM errand.complete(job.receipt);"),
    Operation("timeout and unique_until", f"""PERFORM errand.enqueue(
        q, timeout => '1h', unique_key => i::text, unique_until => 'finished'); {CONSUME}"""),
]


@pytest.mark.parametrize("condition", CONDITIONS)
def test_cost_is_flat(db, condition):
    check_flat(db, REPAIRS, condition)


def other_queues_follow_ups(bench):
    """A signal to a running job leaves one, and the old snapshot keeps it in the index."""
    bench.db.connect().run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    for first, last in (1, 10), (11, 100):
        bench.db.run("""SELECT errand.signal(job.id, 'go') FROM generate_series(%s::int, %s) n,
            errand.enqueue('other' || n) id, errand.claim('other' || n, (id > 0)::int) job""",
                     first, last)
        yield


def test_fast_forward_reads_no_other_queues_follow_ups(db):
    check_flat(db, [op for op in REPAIRS if op.name == "fast_forward"], other_queues_follow_ups)
