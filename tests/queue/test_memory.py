"""Long transactions and long-lived workers do not grow, and no receipt does harm.

ERRAND_MEMORY_CALLS=1000000 runs the first two at full size. ERRAND_FUZZ_SEED and
ERRAND_FUZZ_CASES vary the last.
"""

import json
import os
import random
import re
from pathlib import Path

import psycopg
import pytest

from helpers import SANITIZED, wait_until
from ops_helpers import serve, wait_for_worker

CALLS = int(os.environ.get("ERRAND_MEMORY_CALLS", 10_000))
SEED = int(os.environ.get("ERRAND_FUZZ_SEED", 1))
CASES = int(os.environ.get("ERRAND_FUZZ_CASES", 10_000))

# The smallest allocation is 16 bytes, so a leak in each call passes this.
SLACK = 64 * 1024

GROWTH = """
CREATE OR REPLACE FUNCTION growth(calls int) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    used bigint[] := '{{}}';
BEGIN
    FOR i IN 1..calls LOOP
        {call};
        IF i IN (1, calls / 10, calls) THEN
            used := used || (SELECT sum(used_bytes)::bigint FROM pg_backend_memory_contexts);
        END IF;
    END LOOP;
    RETURN used[3] - used[2];
END $$
"""


def check_transaction(db, call):
    """One transaction runs `call` for each i."""
    db.run(GROWTH.format(call=call))
    assert db.value("SELECT growth(%s)", CALLS) < SLACK, call


@pytest.mark.parametrize("options", ["", ", unique_key => i::text, group_key => i::text"],
                         ids=["plain", "keys and groups"])
def test_a_transaction_of_many_calls_does_not_grow(db, options):
    """Each step has a transaction of its own, as PostgreSQL itself keeps a combo
    command id for each row that one transaction both inserts and changes."""
    db.run("CREATE TABLE held (n int PRIMARY KEY, receipt text)")
    db.call("configure_queue", "q", lease="1 day")
    receipt = "(SELECT receipt FROM held WHERE n = i)"

    check_transaction(db, f"PERFORM errand.enqueue('q', to_jsonb(i){options})")
    check_transaction(db, "INSERT INTO held SELECT i, receipt FROM errand.claim('q')")
    check_transaction(db, "PERFORM errand.claim('empty')")
    check_transaction(db, f"PERFORM errand.extend({receipt}, progress => to_jsonb(i))")
    check_transaction(db, f"""
        IF i % 3 = 0 THEN PERFORM errand.complete({receipt});
        ELSIF i % 3 = 1 THEN PERFORM errand.fail({receipt}, 'no', retry_in => '1 day');
        ELSE PERFORM errand.release({receipt}); END IF""")
    assert db.value("SELECT count(*) FROM errand.jobs WHERE state = 'completed'") == CALLS // 3


@pytest.mark.parametrize("members, call", [
    ("", "errand.enqueue_many('q', jobs)"),
    ("'unique_key', md5(n::text), 'name', 'n' || n,", "errand.enqueue_many('q', jobs)"),
    ("'unique_key', md5(n::text),", "unnest(errand.spawn(receipt, 'all', jobs))"),
], ids=["plain", "keys and names", "spawn"])
def test_a_large_batch_needs_less_than_twice_its_argument(db, members, call):
    """A trigger on the last entry's row measures the memory while the call is under way."""
    count = 2 * CALLS
    db.enqueue("q")
    db.run(f"""CREATE TABLE batch AS SELECT (errand.claim('q', 1, '1h')).receipt, jsonb_agg(
                jsonb_build_object({members} 'payload', repeat('x', 130), 'delay', n / {count} * 60)
            ) AS jobs FROM generate_series(1, {count}) n;
        CREATE TABLE used (bytes bigint);
        CREATE FUNCTION measure() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO public.used SELECT sum(total_bytes) FROM pg_backend_memory_contexts;
            RETURN NULL; END $$;
        CREATE TRIGGER last AFTER INSERT ON errand._waiting FOR EACH ROW EXECUTE FUNCTION measure()
        """)
    session = db.connect()
    session.enqueue("q", delay="1 day")
    ids = session.column(f"SELECT {call} FROM batch")
    assert ids == list(range(3, count + 3))
    before, during = db.column("SELECT bytes FROM used ORDER BY 1")
    assert during - before < 2 * db.value("SELECT pg_column_size(jobs || '[]') FROM batch")


def test_a_large_batch_is_still_one_call(db):
    """Its keys and names reach across the parts in which it is read."""
    jobs = [{}] * 2500 + [{"name": "a", "unique_key": "k"}] + [{}] * 2500
    call = "SELECT errand.enqueue_many('q', %s::jsonb)"
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=r"jobs\[5001\]"):
        db.run(call, json.dumps([*jobs, {"priority": "high"}]))
    assert db.rows("SELECT id FROM errand.jobs") == []

    ids = db.column(call, json.dumps([*jobs, {"after": ["a"]}, {"unique_key": "k"}]))
    assert ids[:-1] == sorted(set(ids)) and ids[-1] == ids[2500]
    assert db.rows("SELECT id, after_id FROM errand.dependencies") == [(ids[-2], ids[2500])]


def test_keys_that_are_sorted_on_disk_keep_their_meaning(db):
    db.run("SET work_mem = '64kB'")
    jobs = [{"unique_key": f"k{n % 1500}", "payload": n, "queue": "ab"[n % 2],
             "on_conflict": "replace", "unique_for": 60} for n in range(4500)]
    ids = db.column("SELECT errand.enqueue_many('q', %s::jsonb)", json.dumps(jobs))
    assert ids == ids[:1500] * 3
    assert db.rows("SELECT id, queue, payload FROM errand.jobs ORDER BY id") == [
        (ids[n], "ab"[n % 2], n + 3000) for n in range(1500)]


def memory(db, pid):
    """The bytes in use in a process's memory contexts, and its private pages."""
    position = db.cluster.log_position()
    db.run("SELECT pg_log_backend_memory_contexts(%s)", pid)
    total = wait_until(lambda: re.search(
        rf"\[{pid}\].* Grand total: .* (\d+) used", db.cluster.log(position)))
    private = re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(total[1]), int(private[1]) * 1024


def test_workers_do_not_grow(db):
    """Each job passes through HTTP, and the scheduler promotes and prunes it."""
    api = serve(db).login()
    db.call("configure_queue", "q", keep_completed="1ms", lease="1h")
    pids = [wait_for_worker(db, kind).pid for kind in ("scheduler", "http")]
    batch = 10

    def work(count):
        for _ in range(count // batch):
            api.post("/v1/queues/q/jobs", {"jobs": [{"delay": 0.001}] * batch}).ok(201)
            left = batch
            while left:
                receipts = [job["receipt"] for job in api.claim("q", max_jobs=batch, wait=30)]
                reply = api.post("/v1/receipts/complete", {"receipts": receipts})
                left -= len(reply.ok()["ids"])
        wait_until(lambda: not db.rows("SELECT FROM errand.jobs LIMIT 1"), what="pruning")

        # The least of a few, since a worker may be caught in the middle of a step.
        return [list(map(min, zip(*(memory(db, pid) for _ in range(5))))) for pid in pids]

    before = work(CALLS // 5)
    after = work(CALLS)
    print(f"scheduler and HTTP worker: {before} before, {after} after")
    for (used, private), (used_after, private_after) in zip(before, after):
        assert used_after - used < SLACK
        assert private_after - private < 32 * SLACK or SANITIZED


def mutate(rng, receipts):
    text = rng.choice(receipts)
    for _ in range(rng.choice((1, 1, 1, 2, 5))):
        start = rng.randrange(len(text) + 1)
        end = start + rng.choice((0, 1, 1, 2, 4, 8, 64))
        width = len(text[start:end])
        text = text[:start] + rng.choice((
            "".join(rng.choices("0123456789abcdef", k=width)),
            "0" * width,
            "f" * width,
            rng.choice(receipts)[start:end],
            "".join(rng.choices("09afAFgz_-% '\\\x01\x7fé€😀", k=rng.choice((0, width, 300)))),
        )) + text[end:]
    return text


def test_fuzzed_receipts(db):
    """A damaged receipt is malformed or has ended, unless only its hint changed."""
    db.run("""
        CREATE FUNCTION outcome(call text, receipt text) RETURNS text LANGUAGE plpgsql AS $$
        BEGIN
            EXECUTE 'SELECT errand.' || call USING receipt;
            RAISE 'undo it';
        EXCEPTION WHEN OTHERS THEN
            RETURN CASE SQLSTATE WHEN 'P0001' THEN 'accepted' ELSE SQLSTATE END;
        END $$""")
    db.run("SELECT errand.enqueue('q') FROM generate_series(1, 300)")
    receipts = [job.receipt for job in db.claim("q", 300, lease="1h")]
    db.call_rows("complete_many", receipts[:100])
    db.run("VACUUM errand._active")
    before = db.rows("SELECT * FROM errand.jobs ORDER BY id")

    # The id and the token come before the hint of where the row is.
    hint = 12
    live = {receipt[:-hint] for receipt in receipts[100:]}

    def expected(text):
        if not re.fullmatch(f"[0-9a-f]{{{len(receipts[0])}}}", text):
            return "22023"
        return "accepted" if text[:-hint] in live else "EQ001"

    rng = random.Random(SEED)
    edges = [receipts[-1][:-hint] + block + offset
             for block in ("00000000", "7fffffff", "fffffffe", "ffffffff")
             for offset in ("0000", "0001", "0123", "0800", "ffff")]
    texts = edges + [mutate(rng, receipts) for _ in range(CASES)]
    calls = rng.choices(
        ("complete($1)", "complete_many(ARRAY[$1])", "fail($1)", "release($1)", "extend($1)"),
        k=len(texts))
    outcomes = db.column(
        "SELECT outcome(c, r) FROM unnest(%s::text[], %s::text[]) t (c, r)", calls, texts)

    assert [case for case in zip(calls, texts, outcomes) if case[2] != expected(case[1])] == []
    assert set(outcomes) == {"22023", "EQ001", "accepted"}
    assert db.rows("SELECT * FROM errand.jobs ORDER BY id") == before
