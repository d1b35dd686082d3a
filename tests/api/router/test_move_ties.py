"""Tied queues move together, and every part of a queue moves with it."""
# flake8: noqa: F401,F811

import re
from pathlib import Path

from psycopg.types.json import Jsonb

from helpers import background, raises, wait_until
from test_move_queue import (
    Gate, contents, drain, fill, furnish, ids, leftovers, move, router, servers, shards)
from test_move_recovery import interrupt

STORE = Path(__file__).parents[3] / "src/store"


def test_tied_queues_move_together_and_stay_tied(router, shards):
    source, target = shards["b"], shards["a"]
    tied = ["q", "dead", "sibling", "before", "after", "children"]
    for queue in tied:
        router.call("place_queue", queue, "b")
    for queue in ("q", "sibling"):
        router.call("configure_queue", queue, dead_letter_queue="dead", lease="1 hour")
    doomed, parent = router.enqueue("sibling", group_key="g"), router.enqueue("q")
    receipt = router.claim_one("q").receipt
    (child,) = router.call("spawn", receipt, "s", Jsonb([{"group_key": "g"}]), "children")
    router.call("suspend", receipt, "wait", after=[child])
    first = router.enqueue("before")
    second = router.enqueue("q", after=[first])
    third = router.enqueue("after", after=[second])
    bystander = router.enqueue("other")
    move(router, "a", "dead")

    assert [router.call("shard_of", queue) for queue in tied] == ["a"] * len(tied)
    assert source.column("SELECT id FROM errand.jobs") == [bystander]
    assert router.call_rows("verify") == []
    router.call("fail", router.claim_one("sibling").receipt, "no", permanent=True)
    assert router.job(doomed).queue == "dead"
    for queue, id in [("before", first), ("q", second), ("after", third), ("children", child),
                      ("q", parent)]:
        job = router.claim_one(queue, wait="30 s")
        assert job.id == id and router.call("complete", job.receipt)


def test_a_tie_that_is_made_during_the_move_is_taken_along(router, shards):
    made = [router.enqueue("q", group_key="g") for _ in range(3)]
    interrupt(router, "a", Gate(shards["b"], "_departure", "UPDATE", "NEW.packed = 1"))
    made.append(router.enqueue("q", group_key="g"))
    other = shards["b"].enqueue("other", after=made[:1])
    move(router, "a")
    assert leftovers(shards["b"]) == [] == router.call_rows("verify")
    assert router.job(other).shard == "a"
    wait_until(lambda: router.queue("q").scheduled == 0)
    assert ids(drain(router)) == made
    assert router.claim_one("other", wait="30 s").id == other


def moving_tables():
    """The tables of the registry's parts, less those that a move drops."""
    tables = (STORE / "tables.h").read_text()
    parts = re.findall(r"\{(INDEX_\w+), +\w+, +(MOVE_\w+)", (STORE / "queue_parts.c").read_text())
    for index, fate in parts:
        table = re.search(rf'X\({index}, "\w+", (TABLE_\w+)', tables)[1]
        if fate != "MOVE_DROPS":
            yield re.search(rf'\({table}, "(\w+)"', tables)[1]


def test_every_part_in_the_registry_moves(router, shards):
    """A new part fails this until it is given a row here."""
    source, target = shards["b"], shards["a"]
    source.call("configure_queue", "q", rate_limit=1000, rate_period="1 day")
    source.enqueue("q")
    receipt = source.claim_one("q").receipt
    source.call("spawn", receipt, "s", Jsonb([{"delay": "1 day"}]))
    source.call("complete", receipt)
    furnish(source)
    source.run("""SELECT errand.pause_queue('q', now() + '1 day'),
        errand.configure_tenant('q', 'acme', paused_until => now() + '1 day'),
        errand.set_webhook('q', 'http://127.0.0.1:1/', 'acme'), errand.set_handler('q', 'SELECT 1'),
        errand.subscribe('q', 'orders.*', '$.total > 5')""")
    source.call("set_cron", "often", "1 second", "q", overlap=False)
    wait_until(lambda: source.value("SELECT skipped > 0 FROM errand.crons WHERE name = 'often'"))
    source.call("pause_cron", "often")

    def shown(shard):
        return [sorted(shard.column(f"SELECT t::text FROM ({query}) t")) for query in (
            "TABLE errand.jobs", "TABLE errand.crons", "TABLE errand.handlers",
            "TABLE errand.webhooks", "TABLE errand.subscriptions",
            "SELECT tenant, paused_until FROM errand.tenants",
            "SELECT queue, paused_until FROM errand.queues",
            "SELECT sum(enqueued), sum(completed), sum(failed), sum(died) FROM errand.history",
            "SELECT * FROM errand.audit WHERE queue = 'q' AND action <> 'move_queue'")]

    rows, views = contents(source), shown(source)
    move(router, "a")
    assert all(views) and shown(target) == views and contents(target) == rows
    tables = list(moving_tables())
    assert len(tables) >= 11
    for table in tables:
        count = f"SELECT count(*) FROM errand.{table} WHERE queue = 'q'"
        assert target.value(count) > 0 and source.value(count) == 0, table
    assert [len(target.call_rows("publish", "orders.new", {"total": n})) for n in (5, 6)] == [0, 1]


def test_a_publish_that_would_miss_a_moved_subscriber_is_refused(router, shards):
    def reached(db, topic="orders.new"):
        return [copy.queue for copy in db.call_rows("publish", topic, *[None] * 15)]

    source = shards["b"]
    router.call("place_queue", "stays", "b")
    for queue in ("q", "stays"):
        router.call("subscribe", queue, "orders.*")
    move(router, "a")
    with raises("EQ002", 'subscriber "q" has moved to shard "a"'):
        reached(source)
    assert reached(router) == ["q", "stays"] and reached(source, "other") == []

    # On its way back, the queue is this shard's before its subscription is.
    interrupt(router, "b", Gate(source, "_arrival", "INSERT"))
    with raises("EQ002", "not yet come back"):
        reached(source)
    move(router, "b")
    assert reached(source) == ["q", "stays"]

    move(router, "a")
    assert router.call("unsubscribe", "q", "orders.*")
    for shard in "ba":
        move(router, shard)
        assert reached(source) == ["stays"]

    # Its publishers may do without it, and the queue keeps its subscription.
    target = shards["a"]
    router.call("subscribe", "q", "orders.*")
    move(router, "b")
    assert target.call("unsubscribe", "q", "orders.*")
    assert reached(target) == [] and reached(router) == ["q", "stays"]


def test_a_handler_ends_its_command_where_it_is_and_then_runs_on_the_target(router, shards):
    source, target = shards["b"], shards["a"]
    source.call("set_handler", "q", """SELECT errand.node(), pg_advisory_xact_lock_shared(7)""")
    holder = source.connect()
    holder.run("SELECT pg_advisory_lock(7)")
    first, second = (router.enqueue("q", max_attempts=1) for _ in range(2))
    source.wait_for_state(first, "running")
    moving = background(move, router.connect(), "a")
    wait_until(lambda: target.job(second))
    wait_until(lambda: source.value(
        "SELECT errand._move('count_running', '{q}', '{\"ours\": true}')") == "1")
    holder.close()
    moving.result(60)
    target.wait_for_state(second, "completed")
    assert [target.job(id).result for id in (first, second)] == [2, 1]
    assert leftovers(source) == []


def test_a_role_that_would_not_do_on_the_target_stops_the_move_by_name(router, shards):
    source, target = shards["b"], shards["a"]
    for role, call, access in [("runner", "set_handler('q', 'SELECT 1')", "q"),
                               ("listener", "subscribe('other', 'news')", "news")]:
        queue = re.search(r"'(\w+)'", call)[1]
        source.run(f"CREATE ROLE {role}")
        source.call("grant_access", role, "admin")
        source.connect(options=f"-crole={role}").run(f"SELECT errand.{call}")
        with raises("42704", f'role "{role}" does not exist'):
            move(router, "c", queue)
        target.run(f"CREATE ROLE {role}")
        with raises("42501", f'role "{role}"'):
            move(router, "a", queue)
        assert router.call("shard_of", queue) == "b" and not source.queue(queue).paused
        assert target.queue(queue) is None
        target.call("grant_access", role, "consume", access)
        move(router, "a", queue)
    assert target.rows("SELECT role, last_error FROM errand.handlers") == [("runner", None)]
    assert target.rows("SELECT role, problem FROM errand.subscriptions") == [("listener", None)]


def test_a_move_gives_a_handler_no_right_that_it_lacked(router, shards):
    source, target = shards["b"], shards["a"]
    refusal = "SELECT last_error FROM errand.handlers WHERE queue = %s"

    # The role is ordinary where it set the handler.
    source.run("CREATE ROLE twofold")
    target.run("CREATE ROLE twofold SUPERUSER")
    source.call("set_handler", "q", "SELECT 1", "twofold")
    with raises("42501", "superuser's powers"):
        move(router, "a")
    source.call("drop_handler", "q")

    # A row that was written by hand stays in doubt.
    source.run("CREATE ROLE scribe IN ROLE pg_write_all_data, pg_read_all_data")
    scribe = source.connect(options="-crole=scribe")
    scribe.run("""INSERT INTO errand._handler (queue, command, role, concurrency)
        VALUES ('other', 'SELECT 1', 'postgres', 1)""")
    move(router, "a", "other")
    assert "scribe" in target.value(refusal, "other")

    # A parcel cannot carry one.
    router.enqueue("q")
    interrupt(router, "a", Gate(target, "_arrival", "UPDATE"))
    scribe.run("""UPDATE errand._parcel
        SET lines = lines || '_handler(q,"SELECT 1",postgres,1,"",,f,,)'::text""")
    with raises("22023", '"_handler" do not move'):
        move(router, "a")
    assert target.rows(refusal, "q") == []

    # The owner who calls the step itself cannot have a superuser's handler signed.
    for role in ("keeper", "root SUPERUSER"):
        target.run(f"CREATE ROLE {role}")
    target.run(f"ALTER DATABASE {target.name} OWNER TO keeper")
    handler = {"queue": "x", "command": "SELECT 1", "role": "root", "concurrency": 1,
               "signature": "", "needs_login": False, "had_powers": True}
    plan = {"departure": "0" * 32, "stretches": [], "prevails": True, "agents": {"handlers": [handler]}}
    target.connect(options="-crole=keeper").run(
        "SELECT errand._move('expect', '{x}', %s::jsonb::text)", Jsonb({"plans": [plan], "mover": 10}))
    target.run(f"ALTER DATABASE {target.name} OWNER TO postgres")
    assert '"keeper" may have written it' in target.value(refusal, "x")
