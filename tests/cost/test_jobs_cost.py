"""The cost of producing and consuming, with keys, groups and limits. See support/cost.py."""

import pytest

from cost import CONDITIONS, SCALE, Bench, Operation, check_flat

CLAIM = "SELECT * INTO STRICT job FROM errand.claim(q);"
CONSUME = f"{CLAIM} PERFORM errand.complete(job.receipt);"


def enqueue(*options):
    return f"n := errand.enqueue({', '.join(['q', *options])});"


def configure(settings):
    return f"PERFORM errand.configure_queue(q, {settings});"


PLAIN = [
    Operation("plain", enqueue() + CONSUME),
    Operation("priorities", enqueue("priority => i % 10") + CONSUME),
    Operation("batch", """PERFORM errand.enqueue_many(q, '[{}, {}, {}]');
        PERFORM errand.complete_many(array_agg(receipt)) FROM errand.claim(q, 3);"""),
    Operation("large payload", enqueue("to_jsonb(repeat('x', 2000))") + CONSUME),
    Operation("reschedule and cancel", enqueue("delay => '1h'")
              + "PERFORM errand.reschedule(n, now() + '2h'); PERFORM errand.cancel(n);"),
    Operation("fail, release and extend", enqueue() + CLAIM
              + "PERFORM errand.fail(job.receipt, 'no', retry_in => '0');" + CLAIM
              + "PERFORM errand.release(job.receipt);" + CLAIM
              + "PERFORM errand.extend(job.receipt); PERFORM errand.complete(job.receipt);"),
    Operation("one job released again and again", CLAIM + "PERFORM errand.release(job.receipt);",
              setup=enqueue() * 3),
    Operation("die and retry", enqueue() + CLAIM
              + "PERFORM errand.fail(job.receipt, permanent => true); PERFORM errand.retry(n);"
              + CONSUME),
    Operation("dead letter", enqueue() + CLAIM
              + "PERFORM errand.fail(job.receipt, permanent => true); PERFORM errand.cancel(n);",
              setup=configure("dead_letter_queue => 'dead letters'")),
    Operation("heartbeats of one job",
              "PERFORM errand.extend(receipt, '1h', to_jsonb(i)) FROM held;",
              setup=enqueue() + "CREATE TABLE held AS SELECT * FROM errand.claim(q, 1, '1h');"),
    Operation("max_running", enqueue() + CONSUME, setup=configure("max_running => 5")),
    Operation("rate_limit", enqueue() + CONSUME, setup=configure("rate_limit => 1000000")),
    Operation("max_age", enqueue() + CONSUME, setup=configure("max_age => '1h'")),
]

KEYS = [
    Operation("a new key each time", enqueue("unique_key => i::text") + CONSUME),
    Operation("one key again and again", enqueue("unique_key => 'k'") * 2 + CONSUME),
    Operation("a key that is kept", enqueue("unique_key => i::text", "unique_for => '1h'") * 2
              + CONSUME),
    Operation("debouncing one job",
              enqueue("delay => '1h'", "unique_key => 'k'", "on_conflict => 'replace'")),
    Operation("replace and cancel by key",
              enqueue("delay => '1h'", "unique_key => 'k'", "on_conflict => 'replace'") * 2
              + "PERFORM errand.cancel_by_key(q, 'k');"),
]

IN_40_GROUPS = enqueue("group_key => (i % 40)::text")
FILL_40_GROUPS = f"FOR i IN 0 .. 119 LOOP {IN_40_GROUPS} END LOOP;"

GROUPS = [
    Operation("idle groups", IN_40_GROUPS + CONSUME),
    Operation("busy groups", IN_40_GROUPS + CONSUME, setup=FILL_40_GROUPS),
    Operation("a new group each time", enqueue("group_key => i::text") + CONSUME),
    Operation("group_batch", IN_40_GROUPS * 2
              + "PERFORM errand.complete(receipt) FROM errand.claim(q, 2);",
              setup=configure("group_batch => true")),
    Operation("filling a wide group", enqueue("group_key => 'g'"),
              setup=configure("group_concurrency => 10000000")),
    Operation("through a wide group", enqueue("group_key => 'g'") * 2 + CONSUME,
              setup=configure("group_concurrency => 10000000")),
    Operation("filling a full group", enqueue("group_key => 'g'")),
]


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("operations", [PLAIN, KEYS, GROUPS], ids=["plain", "keys", "groups"])
def test_cost_is_flat(db, operations, condition):
    check_flat(db, operations, condition)


def test_claims_do_not_walk_jobs_that_are_past_max_age(cluster, db):
    def expired_jobs(bench):
        for count in (500, 4500):
            db.call("configure_queue", "q", reset=["max_age"])
            bench.enqueue(db, "q", count * SCALE, priority="-(n % 3)")
            db.run("UPDATE errand._active SET first_due_at = now() - interval '2h'")
            db.call("configure_queue", "q", max_age="1h")
            yield

    cluster.reload({"errand.scheduler": "off"})
    check_flat(db, [Operation("q", enqueue() + CONSUME, configure("max_age => '1h'"))],
               expired_jobs)
    assert db.claim("q") == []
    db.call("configure_queue", "q", max_age="3h")
    assert len(db.claim("q", 100)) == 100


def test_an_open_bulk_enqueue_does_not_slow_its_group(db):
    def open_enqueue(bench):
        producer = db.connect()
        producer.run("BEGIN")
        for count in (500, 4500):
            bench.enqueue(producer, "q", count * SCALE, group_key="'g'")
            yield
        producer.run("ROLLBACK")

    in_group = enqueue("group_key => 'g'")
    check_flat(db, [Operation("q", in_group + CONSUME, setup=in_group)], open_enqueue)


def batch_of(members):
    return f"""PERFORM errand.enqueue_many(q, jsonb_agg(jsonb_build_object({members})))
        FROM generate_series(1, i) j;"""


WIDE = configure("group_concurrency => 10000000")


@pytest.mark.parametrize("operation", [
    Operation("one key", batch_of("'unique_key', 'k', 'on_conflict', 'replace', 'delay', j")),
    Operation("many keys", batch_of("'unique_key', i || ' ' || j")),
    Operation("one group", batch_of("'group_key', i::text")),
    Operation("a wide group", batch_of("'group_key', i::text")
              + "PERFORM errand.complete_many(array_agg(receipt)) FROM errand.claim(q, i);",
              setup=WIDE),
], ids=lambda operation: operation.name)
def test_a_batch_costs_in_proportion_to_its_size(db, operation):
    bench = Bench(db, [operation])
    costs = []
    for size in (200, 2000):
        bench.runs[operation] = size
        costs.append(bench.cost_of_one(operation) / size)
    assert costs[1] <= 1.6 * costs[0]
