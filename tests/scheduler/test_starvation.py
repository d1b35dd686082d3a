"""Nothing that one transaction or queue does can keep the scheduler from the rest.

ERRAND_STARVATION_SIZE=100000 gives the scenes their full size.
"""

import os

import pytest

from helpers import wait_until
from ops_helpers import set_scheduler
from workflow_helpers import complete, settle

SIZE = int(os.environ.get("ERRAND_STARVATION_SIZE", 1500))
PATIENCE = 30 + SIZE // 500


def enqueue(session, queue, count=SIZE, **options):
    """Options are SQL expressions, in which `n` counts the jobs."""
    members = ", ".join(f"'{name}', {value}" for name, value in options.items())
    return session.column(f"""SELECT errand.enqueue_many('{queue}', jsonb_agg(
        jsonb_build_object({members}))) FROM generate_series(1, {count}) n""")


def claim_all(session, queue, then="receipt"):
    """Returns the value of `then` for each job."""
    results = []
    while batch := session.column(f"SELECT {then} FROM errand.claim(%s, 10000, '1h')", queue):
        results += batch
    return results


def complete_all(session, receipts):
    for first in range(0, len(receipts), 100):
        session.call_rows("complete_many", receipts[first:first + 100])


def begin(db):
    session = db.connect()
    session.run("BEGIN")
    return session


def searches(db, index="%"):
    """Of errand's indexes, by anyone. The scheduler reports its own once a second."""
    db.run("SELECT pg_stat_force_next_flush()")
    return db.value("""SELECT sum(idx_scan) FROM pg_stat_all_indexes
        WHERE schemaname = 'errand' AND indexrelname LIKE %s""", index)


def wait_until_idle(db, meanwhile=lambda: None, most=400):
    def is_idle():
        before = searches(db)
        meanwhile()
        db.run("SELECT pg_sleep(1.3)")
        return searches(db) - before < most

    wait_until(is_idle, PATIENCE, "the scheduler to idle")


def wait_for_ready(db, queue, count):
    wait_until(lambda: db.queue(queue).ready == count, PATIENCE, f"{count} ready jobs")


# Each scene leaves SIZE pieces of work that an idle transaction is in the way of. It returns
# that transaction, whose commit makes SIZE more jobs of "q" ready.

def uncommitted_dependents(db):
    parent = db.enqueue("p")
    job = db.claim_one("p")
    holder = begin(db)
    enqueue(holder, "q", after=f"'[{parent}]'::jsonb")
    db.call("complete", job.receipt)
    return holder


def dependents_of_claimed_jobs(db):
    first, *_ = enqueue(db, "p")
    holder = begin(db)
    complete_all(holder, claim_all(holder, "p"))
    enqueue(db, "q", after=f"jsonb_build_array({first} + n - 1)")
    return holder


def signals_under_an_open_claim(db):
    ids = enqueue(db, "q")
    holder = begin(db)
    claim_all(holder, "q", "errand.suspend(receipt, 'a', signals => '{go}')")
    db.run("SELECT errand.signal(id, 'go') FROM unnest(%s::bigint[]) id", ids)
    return holder


def uncommitted_jobs_of_groups(db):
    enqueue(db, "q", group_key="n::text")
    receipts = claim_all(db, "q")
    holder = begin(db)
    enqueue(holder, "q", group_key="n::text")
    complete_all(db, receipts)
    return holder


def open_completions_of_tenants(db):
    db.call("configure_queue", "q", tenant_max_running=1)
    enqueue(db, "q", tenant="n::text")
    receipts = claim_all(db, "q")
    enqueue(db, "q", tenant="n::text")
    assert db.claim("q") == []
    holder = begin(db)
    complete_all(holder, receipts)
    db.call("configure_queue", "q", tenant_max_running=1)
    return holder


@pytest.mark.parametrize("scene", [
    uncommitted_dependents, dependents_of_claimed_jobs, signals_under_an_open_claim,
    uncommitted_jobs_of_groups, open_completions_of_tenants])
def test_an_idle_transaction_keeps_the_scheduler_neither_busy_nor_from_others(db, scene):
    holder = scene(db)

    def fan_out():
        parent = db.enqueue("other")
        ids = enqueue(db, "q", 34, after=f"'[{parent}]'::jsonb", priority=-1)
        complete(db, "other")
        db.wait_for_state(ids[-1], "ready")
        db.run("SELECT errand.cancel(id) FROM unnest(%s::bigint[]) id", ids)

    wait_until_idle(db)
    wait_until_idle(db, fan_out, most=1500)
    holder.run("COMMIT")
    wait_for_ready(db, "q", SIZE)
    assert len(claim_all(db, "q")) == SIZE
    settle(db)


def test_work_that_a_savepoint_frees_is_done_while_the_rest_is_held(db):
    parent = db.enqueue("p")
    ids = enqueue(db, "q", 60, after=f"'[{parent}]'::jsonb")
    holder = begin(db)
    holder.run("SELECT errand.cancel(id) FROM unnest(%s::bigint[]) id", ids[:-1])
    holder.run("SAVEPOINT last")
    holder.call("cancel", ids[-1])
    complete(db, "p")
    wait_until_idle(db)
    holder.run("ROLLBACK TO last")
    db.wait_for_state(ids[-1], "ready")
    holder.run("ROLLBACK")
    wait_for_ready(db, "q", len(ids))


def test_due_jobs_behind_more_locked_ones_than_a_step_visits_are_promoted(db):
    set_scheduler(db, "off")
    enqueue(db, "q", 6000, delay="'1ms'", unique_key="n::text")
    holder = begin(db)
    enqueue(holder, "q", 6000, unique_key="n::text")
    set_scheduler(db, "on")
    db.wait_for_state(db.enqueue("q", delay="1ms"), "ready")
    wait_until_idle(db, most=30)
    holder.run("ROLLBACK")
    wait_for_ready(db, "q", 6001)


LARGE = """(SELECT jsonb_build_object('text', string_agg(md5(i::text), ''))
    FROM generate_series(1, 20000) i)"""


def fall_due(db, count):
    enqueue(db, "q", count, metadata=LARGE, run_at="now()::timestamptz + '1s'")


def wake(db, count):
    enqueue(db, "q", count, metadata=LARGE)
    claim_all(db, "q", "errand.suspend(receipt, 'a', timeout => '1ms')")


def get_slots(db, count):
    enqueue(db, "q", count + 1, metadata=LARGE, group_key="'g'")
    db.claim_one("q", lease="1h")
    db.call("configure_queue", "q", group_concurrency=100)


def lose_their_prerequisite(db, count):
    db.call("configure_queue", "p", max_age="1h")
    enqueue(db, "q", count, metadata=LARGE, on_failure="'run'",
            after=f"'[{db.enqueue('p')}]'::jsonb")
    db.call("configure_queue", "p", max_age="1ms")


@pytest.mark.parametrize("scene", [fall_due, wake, get_slots, lose_their_prerequisite])
def test_a_step_moves_few_large_jobs(db, scene):
    scene(db, 8)
    wait_for_ready(db, "q", 8)
    per_step = db.column("SELECT count(*) FROM errand._active WHERE lease_until IS NULL"
                         " GROUP BY xmin::text")
    assert sum(per_step) == 8 and max(per_step) <= 2


@pytest.mark.parametrize("touched", [200, 1200])
def test_an_enqueue_has_the_scheduler_visit_only_its_own_groups(db, touched):
    enqueue(db, "q", 2 * max(SIZE, 8000), group_key="(n / 2)::text")
    settle(db)
    wait_until_idle(db, most=1)
    before = searches(db, "_slot_groups")
    enqueue(db, "q", 3 * touched, group_key=f"(1 + mod(n, {touched}))::text")
    wait_until_idle(db, most=1)
    assert touched <= searches(db, "_slot_groups") - before < 2 * touched


@pytest.mark.parametrize("end", ["COMMIT", "PREPARE TRANSACTION 'many'"])
def test_many_groups_whose_slots_are_freed_during_an_enqueue_all_go_on(db, end):
    enqueue(db, "q", 600, group_key="n::text")
    consumer, producer = begin(db), begin(db)
    complete_all(consumer, claim_all(consumer, "q"))
    producer.run("SAVEPOINT undone")
    enqueue(producer, "q", 600, group_key="n::text")
    producer.run("ROLLBACK TO undone")
    enqueue(producer, "q", 600, group_key="n::text")
    consumer.run("COMMIT")
    producer.run(end)
    if end != "COMMIT":
        db.run("COMMIT PREPARED 'many'")
    wait_for_ready(db, "q", 600)


def test_dependents_do_not_wait_for_the_clean_up_after_a_purge(db):
    enqueue(db, "q", 2 * SIZE)
    claim_all(db, "q", "(errand.checkpoint(receipt, 'a'), errand.complete(receipt))")
    parent = db.enqueue("q")
    *_, last = enqueue(db, "q", 40, after=f"'[{parent}]'::jsonb")
    db.run(f"""CREATE TABLE cleaned (was_late boolean);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO public.cleaned SELECT state = 'ready' FROM errand.jobs WHERE id = {last};
            RETURN NULL; END $$;
        CREATE TRIGGER note AFTER DELETE ON errand._step FOR EACH ROW
            WHEN (mod(OLD.id, 100) = 0) EXECUTE FUNCTION note()""")
    with db.transaction():
        db.call("purge_queue", "q", ["completed"])
        complete(db, "q")
    settle(db)
    assert db.value("SELECT avg(was_late::int) FROM cleaned") > 0.5


def test_work_that_a_pass_met_uncommitted_does_not_wait_for_a_large_fan_out(db):
    large, small = enqueue(db, "p", 2)

    # A step may move only a megabyte, so on however fast a machine this takes over two passes.
    enqueue(db, "q", 15000, after=f"'[{large}]'::jsonb", payload="repeat('x', 1500)")
    *_, last = enqueue(db, "other", 40, after=f"'[{small}]'::jsonb")
    db.run("""CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pg_sleep(0.05); RETURN NULL; END $$;
        CREATE TRIGGER linger AFTER INSERT ON errand._followup FOR EACH ROW
            EXECUTE FUNCTION linger()""")
    first, second = db.claim("p", 2, "1h")
    holder = begin(db)
    holder.call("complete", second.receipt)
    db.call("complete", first.receipt)
    wait_until(lambda: db.queue("q").ready > 40)
    holder.run("COMMIT")
    db.wait_for_state(last, "ready")
    assert db.queue("q").ready < 15000
    db.run("DROP TRIGGER linger ON errand._followup")
    settle(db)
