"""Rate limits outlive the server's memory, and count only jobs that were handed out."""

from collections import Counter

import pytest

from helpers import Database, background, raises, wait_until
from ops_helpers import catch_up
from tenant_helpers import add, tenants_of

WRITES = "SELECT pg_stat_get_xact_tuples_inserted('errand._rate'::regclass)"


def limit(db, queue="q", **settings):
    db.call("configure_queue", queue, **{"lease": "1h", "rate_period": "1 day", **settings})


def rows(db):
    return db.value("SELECT count(*) FROM errand._rate")


@pytest.mark.parametrize("way", ["restart", "crash", "failover", "dump"])
def test_no_span_exceeds_the_limit_across(make_cluster, make_db, way):
    db = make_db(make_cluster())
    limit(db, "plain", rate_limit=100)
    limit(db, tenant_rate_limit=100)
    add(db, [None], 200, queue="plain")
    add(db, ["a", "b"], 200)
    for size in (1, 1, 28, 30):
        assert len(db.claim("plain", size)) == size
        assert len(db.claim("q", 2 * size)) == 2 * size

    if way == "failover":
        copy = Database(make_cluster(standby_of=db.cluster), db.name)
        catch_up(copy, db)
        copy.cluster.promote()
    elif way == "dump":
        copy = make_db(db.cluster, extension=False)
        db.cluster.run("psql", "--set=ON_ERROR_STOP=1", copy.name,
                       input=db.cluster.run("pg_dump", db.name))
        wait_until(lambda: not copy.rows(
            "SELECT FROM pg_stat_activity WHERE application_name = 'psql'"))
    else:
        db.cluster.restart(mode="fast" if way == "restart" else "immediate")
        db.reconnect()
        copy = db

    assert len(copy.claim("plain", 1000)) == 40
    assert Counter(tenants_of(copy.claim("q", 1000))) == {"a": 40, "b": 40}
    assert copy.queue("plain").stall_reason == "rate limited (100 in 1 day)"
    copy.disconnect()


def test_a_limit_lifts_on_time_after_a_restart(make_cluster, make_db):
    db = make_db(make_cluster())
    limit(db, rate_limit=1, rate_period="2s")
    add(db, [None], 2)
    first = db.claim_one("q")
    db.cluster.restart()
    db.reconnect()
    second = db.claim_one("q")
    assert (second.lease_until - first.lease_until).total_seconds() >= 2


def test_a_crash_costs_a_fast_limit_a_thousandth_at_most(make_cluster, make_db):
    db = make_db(make_cluster())
    limit(db, rate_limit=5000)
    add(db, [None], 5000)

    # The first claim's row is lost, so the others must not have relied on it.
    stuck = db.connect()
    stuck.run("BEGIN")
    for _ in range(10):
        stuck.claim_one("q")
    for _ in range(3):
        db.claim_one("q")
    db.cluster.restart(mode="immediate")
    db.reconnect()
    assert 5000 - 13 - 5 <= sum(len(db.claim("q", 1000)) for _ in range(5)) <= 5000 - 13


@pytest.mark.parametrize("setting", ["rate_limit", "tenant_rate_limit"])
def test_a_fast_limit_seldom_writes(db, setting):
    limit(db, rate_period="1 hour", **{setting: 100_000_000})
    add(db, "a", 500)
    writes = 0
    for _ in range(500):
        with db.transaction():
            before = db.value(WRITES)
            db.claim_one("q")
            writes += db.value(WRITES) - before
    assert 0 < writes < 50
    assert rows(db) == 1


def test_no_claim_waits_for_a_row(db):
    limit(db, rate_limit=4)
    add(db, [None], 5)
    db.claim_one("q")
    holder, stuck = db.connect(), db.connect()
    holder.run("BEGIN; SELECT FROM errand._rate FOR UPDATE")
    stuck.run("BEGIN")
    stuck.claim_one("q")
    assert len(background(db.claim, "q", 5).result(30)) == 2


def test_rows_go_when_their_claims_no_longer_count(db):
    limit(db, rate_limit=100, tenant_rate_limit=1, rate_period="10ms")
    add(db, [str(number) for number in range(50)])
    with db.transaction():
        db.claim("q", 50)
        assert rows(db) == 51
    wait_until(lambda: rows(db) == 0)


def test_a_dropped_queue_starts_afresh(db):
    for _ in range(2):
        limit(db, rate_limit=3, tenant_rate_limit=2)
        add(db, ["a", "b"], 5)
        assert tenants_of(db.claim("q", 10)) == [*"aba"]
        db.call("drop_queue", "q", force=True)
        assert rows(db) == 0


@pytest.mark.parametrize("setting", ["rate_limit", "tenant_rate_limit"])
@pytest.mark.parametrize("obstacle, sqlstate, removal", [
    ("ALTER TABLE errand._active ADD CONSTRAINT obstacle CHECK (state <> 'n' OR queue <> 'last')",
     "23514", "ALTER TABLE errand._active DROP CONSTRAINT obstacle"),
    ("CREATE UNIQUE INDEX obstacle ON errand._active (queue) WHERE state = 'n' AND queue = 'last'",
     "23505", "DROP INDEX errand.obstacle"),
], ids=["at its end", "midway"])
def test_a_claim_that_fails_uses_no_rate(db, setting, obstacle, sqlstate, removal):
    for queue in ("first", "last"):
        limit(db, queue, **{setting: 3})
        add(db, "a", 5, queue=queue)
    db.claim_one("first")
    db.run(obstacle)
    for _ in range(2):
        with raises(sqlstate):
            db.run("SELECT errand.claim_any('{first,last}', 10)")
    db.run(removal)
    assert [len(db.claim(queue, 10)) for queue in ("first", "last")] == [2, 3]
