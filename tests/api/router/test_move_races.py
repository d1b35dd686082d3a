"""Producers that are at work as a move begins."""
# flake8: noqa: F401,F811

import pytest
from psycopg.types.json import Jsonb

from helpers import background, raises, wait_until
from test_move_queue import Gate, leftovers, move, router, servers, shards, waiting_call


def test_a_move_waits_for_a_routed_publish(router, shards):
    router.call("subscribe", "q", "news")
    gate = Gate(shards["b"], "_active", "INSERT")
    publish = background(router.connect().call_rows, "publish", "news")
    gate.wait()
    mover = router.connect()
    mover.run("SET lock_timeout = '1 min'")
    moving = background(move, mover, "c")
    wait_until(lambda: router.value("SELECT pg_blocking_pids(%s)", mover.pid))
    gate.open()
    moving.result(60)
    (copy,) = publish.result(30)
    assert router.rows("SELECT id, shard FROM errand.jobs") == [(copy.id, "c")]


def test_a_spawn_follows_its_parent_through_a_move(router, shards):
    """The router has listed the move, but the source does not yet say that the parent is moving."""
    router.enqueue("q")
    parent = router.claim_one("q", lease="1h")
    earlier = router.enqueue("q")
    gate = Gate(shards["b"], "_departure", "INSERT")
    moving = background(move, router.connect(), "a")
    gate.wait()
    spawn = waiting_call(router, "spawn", parent.receipt, "s", Jsonb([{"after": [earlier]}]), "q")
    gate.open()
    moving.result(60)
    spawn.result(30)
    assert router.rows("SELECT shard, state FROM errand.jobs WHERE parent = %s", parent.id) == [
        ("a", "blocked")]


@pytest.mark.parametrize("is_new", [False, True])
def test_a_move_waits_for_what_an_open_transaction_has_added(router, shards, is_new):
    source = shards["b"]
    earlier = [] if is_new else [router.enqueue("q")]
    producer, subscriber = source.connect(), source.connect()
    producer.run("BEGIN")
    late = producer.enqueue("q")
    subscriber.run("BEGIN; SELECT errand.subscribe('q', 'news')")
    moving = background(move, router.connect(), "a")
    holders = {session.pid: session for session in (producer, subscriber)}
    while holders:
        pid = wait_until(lambda: moving.done() or source.value("""SELECT min(pid)
            FROM (SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity) b (pid)
            WHERE pid = ANY (%s)""", list(holders)))
        assert not moving.done(), moving.result()
        holders.pop(pid).run("COMMIT")
    moving.result(60)
    assert leftovers(source) == [] == router.call_rows("verify")
    (copy,) = router.call_rows("publish", "news")
    assert [job.id for job in router.claim("q", 10)] == [*earlier, late, copy.id]


def test_an_open_transaction_adds_nothing_to_a_queue_that_has_left(router, shards):
    source = shards["b"]
    router.enqueue("q")
    holder, waiter = source.connect(), source.connect()
    holder.run("BEGIN; SELECT errand.enqueue('other'), errand.enqueue('other', unique_key => 'k')")
    batch = background(waiter.call_rows, "enqueue_many", "other",
                       Jsonb([{"unique_key": "k"}, {"queue": "q"}]))
    source.wait_until_blocked(waiter.pid)
    move(router, "a")
    with raises("EQ002"):
        holder.enqueue("q")
    holder.run("ROLLBACK")
    with raises("EQ002"):
        batch.result(30)
    assert router.call_rows("verify") == []


def test_a_redrive_sends_nothing_to_a_queue_that_has_left(router, shards):
    source = shards["b"]
    source.call("configure_queue", "q", dead_letter_queue="other")
    letters = [source.enqueue("q") for _ in range(2)]
    for job in source.claim("q", 2):
        source.call("fail", job.receipt, "no", permanent=True)
    source.call("configure_queue", "q", reset=["dead_letter_queue"])
    holder, redriver = source.connect(), source.connect()
    holder.run("BEGIN; SELECT errand.cancel(%s)" % letters[1])
    redrive = background(redriver.call, "redrive", "other")
    source.wait_until_blocked(redriver.pid)
    move(router, "a")
    holder.run("ROLLBACK")
    with raises("EQ002"):
        redrive.result(30)
    assert router.call_rows("verify") == []
