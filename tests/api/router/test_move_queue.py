"""CALL errand.move_queue().

ERRAND_MOVE_JOBS sets the backlog of the test under load. With -s it prints the
pauses, and the memory that the move took.
"""

import contextlib
import itertools
import os
import re
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path

import psycopg
import pytest
from psycopg.types.json import Jsonb

from helpers import SANITIZED, Session, background, raises, wait_until
from test_router import declare

NODES = {"a": 1, "b": 2, "c": 3}
BACKLOG = int(os.environ.get("ERRAND_MOVE_JOBS", 7000))
BATCH = 2000  # of errand._pack_next()
TABLES = ("_active", "_waiting", "_finished", "_payload", "_key", "_slot", "_queue", "_tenant",
          "_cron", "_edge", "_outcome", "_step", "_sqs_queue", "_rate",
          "_handler", "_subscription", "_webhook", "_departure", "_arrival", "_parcel")


@pytest.fixture(scope="module")
def servers(stage, start_cluster):
    """One for each shard, and one for the router."""
    if not (stage.sharedir / "extension/plproxy.control").exists():
        pytest.skip(f"PL/Proxy is not installed for {stage.version}")
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(start_cluster()) for name in (*NODES, "router")}


@pytest.fixture
def shards(servers, make_db):
    shards = {name: make_db(servers[name]) for name in NODES}
    for name, shard in shards.items():
        shard.call("set_node", NODES[name])
    return shards


@pytest.fixture
def router(servers, make_db, shards):
    """Queues q and other are on shard b."""
    router = make_db(servers["router"], extension=False)
    router.run("CREATE EXTENSION errand_router CASCADE")
    for name, shard in shards.items():
        declare(router, name, shard)
        router.call("add_shard", name)
    for queue in ("q", "other"):
        router.call("place_queue", queue, "b")
    yield router
    for server in servers.values():
        if not server.running:
            server.start()


def move(router, shard, queue="q"):
    router.run("CALL errand.move_queue(%s, %s)", queue, shard)


def fill(db, count, entry="'{}'::jsonb"):
    """Enqueue on q. The entry is SQL, in which n counts from 1."""
    return [id for first in range(1, count + 1, 50_000) for id in db.column(
        f"SELECT errand.enqueue_many('q', jsonb_agg({entry} ORDER BY n))"
        " FROM generate_series(%s::int, %s) n", first, min(first + 49_999, count))]


def enqueue_stray(shard, **options):
    """As a shard does that has missed a change of layout."""
    with shard.transaction():
        shard.call("forget_layout")
        return shard.enqueue("q", **options)


def drain(db, at_once=1000):
    """Claim and complete until q has nothing due. Returns the jobs."""
    jobs = []
    due = "SELECT sum(ready + blocked) FROM errand.queues WHERE queue = 'q'"
    while (batch := db.claim("q", at_once)) or db.value(due):
        db.call_rows("complete_many", [job.receipt for job in batch] or "{}")
        jobs += batch
    return jobs


def ids(jobs):
    return [job.id for job in jobs]


def leftovers(shard):
    return [table for table in TABLES if shard.value(f"SELECT count(*) FROM errand.{table}")]


def contents(shard):
    """Every stored row of a shard, less the turns."""
    return {
        table: sorted(shard.column(
            "SELECT jsonb_strip_nulls(to_jsonb(t) - '{turn, signature, home}'::text[])::text"
            f" FROM errand.{table} t"))
        for table in TABLES}


class Gate:
    """Stops a move on a shard, at the end of the transaction of one step."""

    def __init__(self, shard, table, event, condition="true"):
        self.shard, self.table = shard, table
        self.holder = shard.connect()
        self.holder.run("SELECT pg_advisory_lock(1)")
        shard.run(f"""
            CREATE FUNCTION public.gate() RETURNS trigger LANGUAGE plpgsql AS
                'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
            CREATE TRIGGER gate AFTER {event} ON errand.{table}
                FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION public.gate()""")

    def wait(self):
        query = """SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database
            WHERE locktype = 'advisory' AND NOT granted AND datname = current_database()"""
        wait_until(lambda: self.holder.value(query), what="the move to reach the gate")

    def open(self):
        self.holder.close()


def second_batch(target):
    return Gate(target, "_arrival", "UPDATE", "NEW.unpacked = 2")


def waiting_call(router, function, *args, **named):
    """Start a call, and return its Future once it waits for a move."""
    session = router.connect()
    call = background(session.call, function, *args, **named)
    wait_until(lambda: call.done() or router.value(
        "SELECT wait_event = 'PgSleep' FROM pg_stat_activity WHERE pid = %s", session.pid))
    assert not call.done(), call.result()
    return call


def furnish(shard):
    """Give q jobs in every state, with every feature. Returns a dead one's id."""
    shard.call("configure_queue", "q", lease="1 hour", backoff="1 day", max_backoff="2 days",
               max_running=50, timeout="3 hours", tenant_max_running=7)
    shard.call("configure_tenant", "q", "acme", max_running=2)
    shard.call("set_cron", "yearly", "@yearly", "q", {"cron": True}, tenant="acme", timeout="1 min")
    shard.run("INSERT INTO errand._sqs_queue (queue, tags) VALUES ('q', '{\"team\": \"mail\"}')")

    shard.enqueue("q", unique_key="held", unique_for="1 day")
    shard.call("complete", shard.claim_one("q").receipt, {"text": 'a "(quoted), \\ é'})
    dead = shard.enqueue("q")
    shard.call("fail", shard.claim_one("q", worker="w").receipt, "no", permanent=True)
    shard.enqueue("q", group_key="retrying")
    shard.call("fail", shard.claim_one("q").receipt, "later")
    shard.enqueue("q")
    receipt = shard.claim_one("q").receipt
    shard.call("checkpoint", receipt, "one", {"n": 1})
    shard.call("suspend", receipt, "two", signals=["go"])
    shard.call("cancel", shard.enqueue("q"))

    shard.call("run_cron", "yearly")
    shard.call("subscribe", "q", "news")
    shard.call_rows("publish", "news")
    shard.run("SELECT errand.enqueue('q', 'null')")
    shard.enqueue("q", {"large": os.urandom(20_000).hex()}, metadata={"trace": 1}, priority=-3)
    shard.enqueue("q", delay="5 years", unique_key="k", unique_until="finished", max_attempts=2,
                  timeout="1 day -1 hour")
    for _ in range(2):
        shard.enqueue("q", group_key="g")
    return dead


def test_the_audit_moves_with_its_queue_and_records_the_move(router, shards):
    router.enqueue("q")
    router.call("purge_queue", "q")
    router.call("pause_queue", "q")
    move(router, "c")
    assert router.rows("""SELECT action, jobs, details ->> 'target' AS target, shard
        FROM errand.audit WHERE queue = 'q' AND shard IS NOT NULL ORDER BY at""") == [
        ("purge_queue", 1, None, "c"), ("pause_queue", 0, None, "c"), ("move_queue", 0, "c", "c")]


def test_the_target_prunes_the_audit_that_arrives(router, shards):
    source = shards["b"].cluster
    router.call("pause_queue", "q")
    source.reload({"errand.keep_audit": "999d"})
    shards["b"].run("UPDATE errand._audit SET at = now() - interval '401 days' WHERE queue = 'q'")
    move(router, "c")
    source.reload({"errand.keep_audit": "400d"})
    query = "SELECT action FROM errand.audit WHERE queue = 'q'"
    wait_until(lambda: shards["c"].column(query) == ["move_queue"], 10)


@pytest.mark.parametrize("target", ["a", "c"])
def test_every_row_and_column_arrives(router, shards, target):
    dead = furnish(shards["b"])
    before = contents(shards["b"])
    router.run("SET DateStyle = 'SQL, DMY'; SET IntervalStyle = sql_standard")
    move(router, target)
    router.run("RESET ALL")

    assert contents(shards[target]) == before
    assert leftovers(shards["b"]) == [] and shards["b"].queue("q") is None
    assert router.call("shard_of", "q") == target and router.call_rows("verify") == []
    assert not router.queue("q").paused

    for key in ("held", "k"):
        with raises("23505"):
            router.enqueue("q", unique_key=key, on_conflict="error")
    assert router.call_rows("job", dead)[0].shard == target and router.call("retry", dead)
    assert router.enqueue("q") >> 45 == NODES[target]
    suspended = router.value("SELECT id FROM errand.jobs WHERE blocked_by = 'signal'")
    assert router.call("signal", suspended, "go")
    assert [step.step for step in router.call_rows("steps", suspended)] == ["one", "two"]
    assert len(drain(router)) == 9


def test_the_line_groups_and_tenants_keep_their_order(router, shards):
    source = shards["b"]
    for n in range(60):
        options = [{}, {"group_key": f"g{n % 4}"}, {"priority": n % 2}][n % 3]
        source.enqueue("q", **options)
        source.run("SELECT setval('errand._id', last_value + %s) FROM errand._id",
                   n % 2 * 5_000_000)
    source.call("release", source.claim_one("q").receipt, "1 ms")
    wait_until(lambda: source.queue("q").scheduled == 0)
    rehearsal = source.connect()
    with rehearsal.transaction(force_rollback=True):
        expected = ids(drain(rehearsal, 1))

    for target in "acb":
        move(router, target)
    assert ids(drain(router, 1)) == expected and len(expected) == 60

    made = fill(router, 30, "jsonb_build_object('tenant', 't' || (n > 20)::text)")
    move(router, "a")
    served = ids(drain(router, 1))
    assert [id for id in served if id in made[:20]] == made[:20]
    assert set(made[20:]) <= set(served[:20])


def test_a_running_job_finishes_where_it_is_or_keeps_its_receipt(router, shards):
    router.call("configure_queue", "q", lease="1 hour", max_running=2)
    made = [router.enqueue("q", group_key=key) for key in "xyxy"]
    quick, slow = router.claim("q", 2)
    moving = background(move, router.connect(), "a")
    wait_until(lambda: shards["a"].job(made[3]))
    assert router.claim("q") == [] and shards["b"].claim("q") == []
    assert router.call("complete", quick.receipt)
    moving.result(60)

    assert shards["a"].state(quick.id) == "completed" and shards["a"].state(slow.id) == "running"
    assert router.claim_one("q").id == made[2] and router.claim("q") == []
    assert router.call("extend", slow.receipt, "2 hours")
    assert router.call_rows("complete_many", [slow.receipt]) == [(slow.id,)]
    assert router.claim_one("q").id == made[3]


def test_a_lease_that_runs_out_in_a_move_is_not_lost(router, shards):
    id = router.enqueue("q", max_attempts=1)
    job = router.claim_one("q", lease="1 hour")
    gate = Gate(shards["a"], "_arrival", "INSERT")
    moving = background(move, router.connect(), "a")
    gate.wait()
    ends = router.call("extend", job.receipt, "1 ms")
    wait_until(lambda: shards["b"].value("SELECT now() > %s + interval '0.3 s'", ends))
    gate.open()
    moving.result(60)
    assert shards["a"].job(id).errors == [] and router.call("extend", job.receipt)


def test_a_job_that_changes_during_the_last_step_is_taken_once(db):
    """The step is called by itself, because the lock that pauses it would stop earlier ones."""
    id = db.enqueue("q")
    db.call("_hold_queues", ["q"])
    other, mover = db.connect(), db.connect()
    with mover.transaction(force_rollback=True):
        with other.transaction():
            other.run("LOCK errand._finished")
            other.call("cancel", id)
            taken = background(mover.call_rows, "_take_jobs", "q", BATCH, True)
            db.wait_until_blocked(mover.pid)
        assert [row.id for row in taken.result(30)] == [id]


def test_a_graph_larger_than_a_batch_moves_whole(router, shards):
    router.call("configure_queue", "q", keep_completed="0")
    gone = router.enqueue("q")
    parts = fill(router, BATCH + 10)
    last = router.enqueue("q", after=[gone, *parts])
    doomed = router.enqueue("q", delay="1 day")
    heir = router.enqueue("q", after=[doomed])
    router.call("complete", router.claim_one("q").receipt, {"n": 1})
    move(router, "a")

    assert leftovers(shards["b"]) == [] and shards["a"].job(last).blocked_by == "jobs"
    assert router.call_rows("inputs", last)[0][:4] == (gone, "q", "completed", {"n": 1})
    later = router.enqueue("q", after=[last])
    with raises("0A000"):
        router.enqueue("other", after=[last])
    assert router.call("cancel", doomed)
    shards["a"].wait_for_state(heir, "dead")
    assert ids(drain(router)) == [*parts, last, later]


def test_children_move_with_their_parent_and_with_a_cancel_that_is_due(router, shards):
    router.call("configure_queue", "q", keep_completed="0")
    parent, cancelled = fill(router, 2)
    (done, later), (held,) = [
        router.call("spawn", job.receipt, "s", Jsonb(entries)) for job, entries in zip(
            router.claim("q", 2, lease="1h"), ([{}, {"delay": "1h"}], [{"delay": "1h"}]))]
    router.call("complete", router.claim_one("q").receipt, {"n": 1})
    router.call("retry", parent)
    holder = shards["b"].connect()
    with holder.transaction():
        holder.call("reschedule", held, priority=1)
        router.call("cancel", cancelled)
        moved = background(move, router.connect(), "a")
        wait_until(lambda: shards["b"].rows(
            "SELECT 1 FROM pg_locks WHERE NOT granted AND locktype = 'transactionid'"))
    moved.result(60)

    shards["a"].wait_for_state(held, None)
    assert router.call_rows("inputs", parent)[0][:4] == (done, "q", "completed", {"n": 1})
    assert router.job(later).parent == parent
    assert router.call("cancel", parent) and router.job(later) is None


def test_a_cancel_that_the_scheduler_has_not_begun_moves_with_the_children(shards):
    """The steps are called by themselves, in a transaction that the scheduler cannot see."""
    source, target = shards["a"], shards["b"]
    holder = source.enqueue("q", unique_key="k")
    source.enqueue("p")
    jobs = source.call(
        "spawn", source.claim_one("p").receipt, "s", Jsonb([{"unique_key": "k"}, {}]), "q")
    with source.transaction(force_rollback=True):
        source.call("purge_queue", "p", ["running"])
        lines = [row.line for row in source.call_rows("_take_jobs", "q", BATCH, True)]
        lines += source.column("SELECT errand._take_edges(%s)", jobs)
    target.call("_adopt", "q", lines, "{}", "{}", False)
    target.wait_for_state(jobs[1], "cancelled")
    assert target.state(holder) == "ready"


def test_plain_enqueues_go_on_and_other_calls_wait(router, shards):
    bystander = router.enqueue("other")
    made = fill(router, 3 * BATCH, "jsonb_build_object('unique_key', n::text)")
    head = router.enqueue("q", group_key="g")
    watcher = router.connect()
    watch = background(watcher.row, "CALL errand.wait_for(%s, '5 min')", made[-2])
    gate = second_batch(shards["a"])
    moving = background(move, router.connect(), "a")
    gate.wait()

    tail = [router.enqueue("q"), router.enqueue("q", group_key="g")]
    assert router.claim("q") == [] and router.call("cancel", bystander)
    assert not router.call("cancel", made[-1] + 1000)
    repeat = waiting_call(router, "enqueue", "q", unique_key=str(3 * BATCH))
    cancels = [waiting_call(router, "cancel", made[n * BATCH]) for n in range(3)]
    with raises("55006", "middle of a move"):
        router.call("place_queue", "q", "c", force=True)
    claim = background(router.connect().claim_one, "q", wait="5 min")
    gate.open()
    moving.result(60)

    assert repeat.result(30) == made[-1] and all(call.result(30) for call in cancels)
    first = claim.result(30)
    served = [first.id, *ids(drain(router))]
    assert first.id in made[:2]
    assert [id for id in served if id != made[0]] == [
        *(id for n, id in enumerate(made) if n % BATCH), head, *tail]
    assert watch.result(30).state == "completed"


def test_a_job_can_suspend_as_its_queue_starts_to_move(router, shards):
    """The source begins to hold the queue just after it has told the router that it does not."""
    source, target = shards["b"], shards["a"]
    router.call("configure_queue", "q", lease="1 hour")
    router.enqueue("q")
    job, other = router.claim_one("q"), router.enqueue("q", delay="1 day")
    before_hold, before_answer, after_hold = source.connect(), source.connect(), target.connect()
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"

    before_hold.run("BEGIN; SELECT errand.configure_queue('q', lease => '2 hours')")
    after_hold.run("BEGIN; LOCK errand._arrival IN SHARE MODE")
    moving = background(move, router.connect(), "a")
    wait_until(lambda: source.value(waiting) == 1)
    before_answer.run("BEGIN; LOCK errand._parcel")
    worker = router.connect()
    suspending = background(worker.call, "suspend", job.receipt, "s", after=[other])
    wait_until(lambda: source.value(waiting) == 2)
    before_hold.run("COMMIT")
    wait_until(lambda: target.value(waiting))
    before_answer.run("COMMIT")
    wait_until(lambda: suspending.done() or router.value(
        "SELECT wait_event = 'PgSleep' FROM pg_stat_activity WHERE pid = %s", worker.pid))
    after_hold.run("COMMIT")

    assert suspending.result(60) is None
    moving.result(60)
    assert target.state(job.id) == "blocked"


def test_a_moved_job_finds_the_outcome_of_a_prerequisite_that_is_gone(router, shards):
    router.call("configure_queue", "q", keep_completed="0")
    router.enqueue("q")
    parent, child = router.claim_one("q"), router.enqueue("q")
    assert router.call("suspend", parent.receipt, "s", after=[child]) is None
    router.call("complete", router.claim_one("q").receipt)
    router.wait_for_state(parent.id, "ready")
    move(router, "a")
    assert router.call("suspend", router.claim_one("q").receipt, "s", after=[child])["by"] == "jobs"
    with raises("22023"):
        router.enqueue("q", after=[child + 1000])


def test_a_split_queue_is_joined_and_strays_are_collected(router, shards):
    router.call("configure_queue", "q", max_attempts=3, lease="1 min")
    old = [router.enqueue("q", group_key="g") for _ in range(2)]
    old_key = router.enqueue("q", unique_key="k", delay="1 day")
    router.call("place_queue", "q", "a", force=True)
    router.call("configure_queue", "q", max_attempts=5)
    new = [router.enqueue("q", group_key="g") for _ in range(2)]
    new_key = router.enqueue("q", unique_key="k", delay="1 day")
    stray = enqueue_stray(shards["c"], group_key="g")
    assert router.call_rows("verify")
    move(router, "a")

    assert leftovers(shards["b"]) == leftovers(shards["c"]) == [] == router.call_rows("verify")
    assert (router.queue("q").max_attempts, router.queue("q").lease.seconds) == (5, 60)
    for id in [*old, *new, stray]:
        job = router.claim_one("q")
        assert job.id == id and router.claim("q") == []
        router.call("complete", job.receipt)
    assert router.enqueue("q", unique_key="k") == new_key and router.call("cancel", old_key)


def test_what_is_refused(router, shards, servers):
    router.enqueue("q")
    for queue, shard, code in [
            (None, "a", "22004"), ("q", None, "22004"), ("b*d", "a", "22023"), ("q", "z", "42704")]:
        with raises(code):
            move(router, shard, queue)
    with raises("2D000"), router.transaction():
        move(router, "a")
    with raises("25006"):
        move(router.connect(options="-cdefault_transaction_read_only=on"), "a")
    for db, call in [(router, "CALL errand.move_queue('q', 'a')"),
                     (shards["b"], "SELECT errand._move('depart', '{q}', '{}')")]:
        with raises("42501"):
            db.connect(options="-crole=pg_monitor").run(call)

    shards["b"].call("set_cron", "nightly", "@yearly", "q")
    shards["a"].call("set_cron", "nightly", "@yearly", "unrelated")
    with raises("42710", "nightly"):
        move(router, "a")
    shards["a"].call("drop_cron", "nightly")
    servers["c"].stop()
    with pytest.raises(psycopg.Error, match="out of reach"):
        move(router, "a")
    assert router.call("shard_of", "q") == "b" and router.claim("q")
    servers["c"].start()
    shards["c"].reconnect()


def test_a_paused_queue_stays_paused_and_an_absent_one_is_placed(router, shards):
    router.enqueue("q")
    router.call("pause_queue", "q")
    for _ in range(2):
        move(router, "a")
    assert router.claim("q") == []
    router.call("resume_queue", "q")
    assert router.claim("q")
    move(router, "c", "unused")
    assert router.call("shard_of", "unused") == "c" and leftovers(shards["c"]) == []


def test_pauses_end_at_the_target(router, shards):
    id = router.enqueue("q", tenant="a")
    soon, late = router.row("SELECT now() + '1 s' AS soon, now() + '1h' AS late")
    router.call("pause_queue", "q", late)
    router.call("configure_tenant", "q", "b", paused_until=late)
    for tenant in "ac":
        router.call("configure_tenant", "q", tenant, paused_until=soon)
    move(router, "a")
    assert router.queue("q").paused_until == late and router.claim("q") == []
    assert router.value("SELECT paused_until FROM errand.tenants WHERE tenant = 'b'") == late
    router.call("resume_queue", "q")
    assert shards["a"].claim_one("q").id == id and router.job(id).started_at >= soon
    wait_until(lambda: shards["a"].column("SELECT tenant FROM errand._tenant") == ["b"])


def test_timed_work_goes_on_at_the_target(router, shards):
    shards["b"].call("set_cron", "often", "1 second", "q", {"cron": True})
    id = router.enqueue("q", delay="1 s")
    move(router, "a")
    shards["a"].wait_for_state(id, "ready")
    wait_until(lambda: shards["a"].value(
        "SELECT count(*) FROM errand.jobs WHERE cron = 'often' AND id >> 45 = 1"))
    assert leftovers(shards["b"]) == []
    assert shards["a"].value("SELECT count(*) = count(DISTINCT run_at) FROM errand.jobs")
    shards["a"].call("drop_cron", "often")


def test_ids_outlive_their_shard_and_a_dump(router, shards, servers, make_db):
    furnish(shards["b"])
    id = router.enqueue("q", delay="1 day")
    move(router, "a")
    router.call("remove_shard", "b")
    assert router.call("reschedule", id, priority=2)

    newcomer = make_db(servers["b"])
    newcomer.call("set_node", 2)
    declare(router, "d", newcomer)
    with raises("23505", "ids have moved"):
        router.call("add_shard", "d")

    copy = make_db(servers["a"], extension=False)
    servers["a"].run("psql", "-Xq", "-vON_ERROR_STOP=1", copy.name,
                     input=servers["a"].run("pg_dump", shards["a"].name))
    wait_until(lambda: copy.value(
        "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'psql'"))
    assert contents(copy) == contents(shards["a"]) and copy.call_rows("verify") == []
    assert copy.enqueue("q") >> 45 == 1


def test_a_shard_that_is_down_hides_only_its_own_jobs(router, shards, servers):
    moved, stayed, _ = (router.enqueue(queue) for queue in ("q", "other", "q"))
    move(router, "a")
    for down, there, elsewhere in [("a", moved, stayed), ("b", stayed, moved)]:
        servers[down].stop()
        session = router.connect()
        assert session.call("reschedule", elsewhere, priority=1)
        with pytest.raises(psycopg.Error, match="out of reach"):
            session.call("cancel", there)
        servers[down].start()
        shards[down].reconnect()


def test_a_router_from_before_the_move_learns_where_the_ids_went(router, servers, make_db):
    id = router.enqueue("q")
    dump = servers["router"].run("pg_dump", router.name)
    move(router, "a")
    restored = make_db(servers["router"], extension=False)
    servers["router"].run("psql", "-Xq", "-vON_ERROR_STOP=1", restored.name, input=dump)
    with raises("55000", "stale"):
        restored.call("cancel", id)
    restored.call("add_shard", "a")
    assert restored.call("cancel", id)


def test_owners_move_and_a_consumer_follows(router, shards):
    """Neither is a superuser on any server."""
    for db in (router, *shards.values()):
        db.run(f"""CREATE ROLE mover LOGIN; CREATE ROLE consumer LOGIN;
            ALTER DATABASE {db.name} OWNER TO mover""")
    for shard in shards.values():
        shard.call("grant_access", "consumer", "consume", "q")
    id = router.enqueue("q")
    move(router.connect(user="mover"), "a")
    consumer = router.connect(user="consumer")
    job = consumer.claim_one("q")
    assert job.id == id and consumer.call("complete", job.receipt)


# Each step that writes: its shard, and a write that only it makes.
STEPS = {
    "depart": ("b", "_departure", "INSERT", "true"),
    "expect": ("a", "_arrival", "INSERT", "true"),
    "send": ("b", "_departure", "UPDATE", "NEW.packed = 2"),
    "receive": ("a", "_arrival", "UPDATE", "NEW.unpacked = 2"),
    "close": ("b", "_departure", "UPDATE", "NEW.stage = 'closed'"),
    "send the rest": ("b", "_departure", "UPDATE", "NEW.stage = 'packed'"),
    "receive a part": ("a", "_parcel", "INSERT", "true"),
    "leave": ("b", "_departure", "DELETE", "true"),
    "open": ("a", "_arrival", "DELETE", "true"),
}


@pytest.mark.parametrize("victim", ["router", "b", "a"])
def test_a_move_survives_a_kill_at_each_step(router, shards, servers, victim, request):
    """One move, interrupted again and again. The step itself commits unless its shard died."""
    databases = {"router": router, **shards}
    router.call("configure_queue", "q", max_attempts=7)
    router.call("configure_tenant", "q", "acme", max_running=1)
    made = fill(router, BATCH + 200,
                "jsonb_build_object('unique_key', n::text, 'group_key', 'g' || n / 3)")

    stop, produced = threading.Event(), []

    def produce():
        while not stop.is_set():
            with contextlib.suppress(psycopg.Error), Session.open(router.dsn) as session:
                while not stop.wait(0.05):
                    produced.append(session.enqueue("q", group_key="live"))
            stop.wait(0.2)

    request.addfinalizer(stop.set)
    producer = background(produce)
    for step, (name, *trigger) in STEPS.items():
        if step == "receive a part":
            # A direct producer's late job makes the last packing more than one parcel.
            made.append(enqueue_stray(shards["b"], unique_key="late", unique_for="1 day"))
        gate = Gate(shards[name], *trigger)
        moving = background(move, router.connect(), "a")
        gate.wait()
        servers[victim].kill()
        gate.open()
        assert moving.exception(60) or (step, victim) == ("open", "b"), step
        servers[victim].start()
        databases[victim].reconnect()
        router.reconnect()
        shards[name].run("DROP FUNCTION public.gate CASCADE")

        # The target is read first, since a step may still be committing.
        stored = [id for shard in shards.values()
                  for id in shard.column("SELECT id FROM errand.jobs")]
        assert len(stored) == len(set(stored)), step
        if step not in ("depart", "open"):
            assert shards["a"].claim("q") == shards["b"].claim("q") == [], step
        if step == "receive":
            made.append(router.enqueue("q"))
            with raises("55006", "move_queue"):
                router.enqueue("q", unique_key="1")
            with raises("55006", "on its way"):
                move(router, "c")

    move(router, "a")
    stop.set()
    producer.result(60)
    assert leftovers(shards["b"]) == [] == router.call_rows("verify")
    assert not {"_arrival", "_parcel"} & set(leftovers(shards["a"]))
    assert router.queue("q").max_attempts == 7 and router.enqueue("q", unique_key="9") == made[8]
    served = drain(router)
    # An enqueue whose reply was lost may have made a job too.
    assert sorted(job.id for job in served if job.group_key != "live") == sorted(made)
    assert len(set(ids(served))) == len(served) and set(produced) <= set(ids(served)) and produced
    groups = defaultdict(list)
    for job in served:
        groups[job.group_key].append(job.id)
    assert [id for id in groups.pop("live") if id in produced] == produced
    assert all(group == sorted(group) for key, group in groups.items() if key)


def private_memory(pid):
    with contextlib.suppress(OSError):
        if found := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) // 1024
    return 0


@pytest.mark.timeout(120 + BACKLOG // 500)
def test_a_move_under_producers_and_consumers(router, shards):
    router.call("configure_queue", "q", lease="1 hour")
    backlog = fill(shards["b"], BACKLOG, """jsonb_strip_nulls(jsonb_build_object(
        'payload', jsonb_build_object('n', n, 'text', repeat('x', 100)),
        'group_key', CASE WHEN mod(n, 10) = 0 THEN 'g' || mod(n, 97) END,
        'unique_key', CASE WHEN mod(n, 10) = 1 THEN n::text END))""")
    stop = threading.Event()
    made, served, longest, memory = [], [], Counter(), Counter()

    def repeat(name, action):
        session, last = router.connect(), time.monotonic()
        for n in itertools.count():
            if stop.wait(0.01):
                return
            if action(session, n):
                longest[name] = max(longest[name], time.monotonic() - last)
                last = time.monotonic()

    def produce(**options):
        return lambda session, n: not made.append(session.enqueue("q", **options))

    def consume(session, n):
        jobs = session.claim("q", 5, wait="100 ms")
        served.extend(jobs)
        for job in jobs:
            assert session.call("complete", job.receipt)
        return jobs

    keyed = set()
    mover = router.connect()

    def watch(session, n):
        memory["router"] = max(memory["router"], private_memory(mover.pid))
        for name, observer in observers.items():
            for pid in observer.column(
                    "SELECT pid FROM pg_stat_activity WHERE query ~ '^ *SELECT errand._move[(]'"):
                memory[name] = max(memory[name], private_memory(pid))
        stop.wait(0.2)

    observers = {"source": shards["b"].connect(), "target": shards["a"].connect()}
    clients = [background(repeat, name, action) for name, action in [
        ("plain enqueue", produce()), ("grouped enqueue", produce(group_key="g1")),
        ("keyed enqueue", lambda session, n: not keyed.add(
            (n % 5, session.enqueue("q", unique_key=f"k{n % 5}", unique_for="1 day")))),
        ("claim", consume), ("claim", consume), ("watch", watch)]]
    try:
        wait_until(lambda: len(served) > 20 and len(keyed) == 5)
        began = time.monotonic()
        move(mover, "a")
        took, count = time.monotonic() - began, len(served)
        wait_until(lambda: len(served) > count + 20 or any(client.done() for client in clients))
    finally:
        stop.set()
    for client in clients:
        client.result(60)
    print(f"\n{BACKLOG} jobs moved in {took:.1f} s; longest gaps in seconds:",
          {name: round(gap, 2) for name, gap in longest.items()}, "private MB:", dict(memory),
          flush=True)

    assert len(keyed) == 5 and leftovers(shards["b"]) == []
    assert max(memory.values()) < 200 or SANITIZED
    order = defaultdict(list)
    for job in served:
        order[job.group_key].append(job.id)
    seen = ids(served)
    while jobs := shards["a"].rows("""
            SELECT id, group_key, errand.complete(receipt) FROM errand.claim('q', 1000)"""):
        seen += ids(jobs)
        for job in jobs:
            order[job.group_key].append(job.id)
    expected = [*backlog, *made, *(id for _, id in keyed)]
    assert sorted(seen) == sorted(expected)
    place = {id: n for n, id in enumerate(expected)}
    assert all(group == sorted(group, key=place.get) for key, group in order.items() if key)


def test_rates_and_hashed_names_move_between_encodings(router, servers, make_db):
    latin1 = make_db(servers["a"], "ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    latin1.call("set_node", 4)
    declare(router, "latin1", latin1)
    router.call("add_shard", "latin1")
    router.call("configure_queue", "q", rate_limit=5, tenant_rate_limit=2, rate_period="1 day")
    router.call("configure_tenant", "q", "müller", paused=True)
    paused = router.enqueue("q", tenant="müller")
    rated = [router.enqueue("q", tenant="rené") for _ in range(3)]
    assert ids(router.claim("q")) == rated[:1]

    move(router, "latin1")
    assert ids(router.claim("q", 10)) == rated[1:2]
    grouped = [router.enqueue("q", group_key="größe") for _ in range(2)]
    (leader,) = router.claim("q", 10)
    latin1.call("set_cron", "täglich", "@daily", "q")

    move(router, "b")
    router.call("configure_tenant", "q", "müller", paused=False)
    router.call("complete", leader.receipt)
    router.enqueue("q", priority=1)
    assert sorted(ids(router.claim("q", 10))) == [paused, grouped[1]]
    assert router.call("purge_tenant", "q", "rené") == 1
    assert leftovers(latin1) == []
    assert router.rows("SELECT name FROM errand.crons") == [("täglich",)]


def test_a_cron_that_an_earlier_version_packed_is_respelled(router, shards):
    shards["b"].call("set_cron", "c", "@yearly", "q")
    shards["b"].run("""ALTER TABLE errand._cron DISABLE TRIGGER ALL;
        UPDATE errand._cron SET spec = '0 0 ? 1 2-6'""")
    move(router, "a")
    assert shards["a"].value("SELECT spec FROM errand.crons") == "0 0 ? 1 tue-sat"
