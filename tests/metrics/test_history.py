"""errand.history, on a server whose clock the tests set.

ERRAND_BUSY_QUEUES sets how many queues are busy at once. With -s, that test prints its figures.
"""
# flake8: noqa: F401,F811

import contextlib
import itertools
import os
import threading
from datetime import timedelta
from urllib.parse import quote

import psycopg
import pytest

from clock import clock, shared_cluster
from helpers import Session, background, wait_until
from ops_helpers import catch_up, serve, wait_for_worker

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
BUSY_QUEUES = int(os.environ.get("ERRAND_BUSY_QUEUES", 250))

# As far below the busy queues as the default is below 10,000.
MAX_QUEUES = BUSY_QUEUES * 4096 // 10000
SETTINGS = {"errand.max_queues": MAX_QUEUES, "autovacuum": "off"}


@pytest.fixture
def advance(db, clock):
    """Each test begins just after the start of an hour."""
    def step(span):
        clock.step(span.total_seconds())
        db.cluster.reload()  # which shows the scheduler that the clock was set

    step(db.value("SELECT date_trunc('hour', now()) + '1h 2s' - now()"))
    return step


pytestmark = pytest.mark.usefixtures("advance")


def history(db, queue="q"):
    return db.rows("SELECT * FROM errand.history WHERE queue = %s ORDER BY at", queue)


def sums(db, queue="q"):
    """Enqueued, completed, failed and died."""
    return tuple(sum(row[n] for row in history(db, queue)) for n in range(3, 7))


def stored(db):
    return db.value("SELECT count(*) FROM errand._history")


def fill(db, count=1, queue="q"):
    db.run("SELECT errand.enqueue(%s) FROM generate_series(1, %s)", queue, count)


def test_a_minute_under_way_and_then_saved(db, advance):
    db.call("configure_queue", "q", keep_completed="0", dead_letter_queue="letters")
    fill(db, 6)
    db.call("complete", db.claim_one("q").receipt)
    db.call("fail", db.claim_one("q").receipt, retry_in="1 h")
    db.call("fail", db.claim_one("q").receipt, permanent=True)
    db.wait_for_state(db.claim_one("q", lease="0").id, "ready")
    db.call("fail", db.claim_one("letters").receipt, permanent=True)
    wait_until(lambda: sums(db) == (6, 1, 3, 1))
    (row,) = history(db)
    assert (row.at, row.period) == (db.value("SELECT date_trunc('minute', now())"), MINUTE)
    assert (row.most_ready, sums(db, "letters"), stored(db)) == (6, (0, 0, 1, 1), 0)

    advance(MINUTE)
    wait_until(lambda: stored(db) == 2)
    assert history(db) == [row]
    db.claim_one("q")
    assert history(db)[1][1:8] == (row.at + MINUTE, MINUTE, 0, 0, 0, 0, 3)
    assert history(db)[1].run_p50 is None


def test_an_idle_server_writes_nothing(db, advance):
    fill(db)
    advance(MINUTE)
    wait_until(lambda: stored(db) == 1)
    before = db.next_xid()
    for span in MINUTE, HOUR:
        advance(span)
        assert db.claim("absent", wait="200ms") == [] and len(history(db)) == 1
    assert db.next_xid() == before


def test_only_what_commits_counts(db, advance):
    db.run("BEGIN; SELECT errand.enqueue('q'); ROLLBACK")
    assert history(db) == []
    db.run("""BEGIN; SELECT errand.enqueue('q'); SAVEPOINT a;
        SELECT errand.complete(receipt) FROM errand.claim('q'); ROLLBACK TO a; COMMIT""")
    assert sums(db) == (1, 0, 0, 0) and history(db)[0].wait_p50 is None
    for ending in "COMMIT", "ROLLBACK", "COMMIT":
        before = sums(db)
        db.run("BEGIN; SELECT errand.enqueue('q'); PREPARE TRANSACTION 'two'")
        assert sums(db) == before
        db.run(f"{ending} PREPARED 'two'")
    fill(db)
    (row,) = history(db)
    assert (row.enqueued, row.most_ready) == (4, 4)

    advance(2 * MINUTE)
    wait_until(lambda: db.value("SELECT max(enqueued) FROM errand._history") >= 2)
    assert history(db) == [row] and stored(db) <= 2


def test_a_reader_never_misses_or_repeats_a_minute_that_is_being_saved(db, advance):
    old = db.connect()
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    for count in range(1, 16):
        fill(db)
        advance(MINUTE)
        wait_until(lambda: sums(db)[0] != count or stored(db) == count)
        assert sums(db)[0] == sums(old)[0] == count


def test_percentiles_of_minutes_and_of_their_hour(db, clock, advance):
    """Each minute has a range of its own, so no blend of their percentiles would do."""
    for scale in 1, 40, 3000:
        db.run("""SELECT errand.enqueue('q') FROM generate_series(1, 100);
            UPDATE errand._active SET run_at = run_at - %s * (id %% 100) * interval '13 ms'""" % scale)
        for number, job in enumerate(db.claim("q", 100, "1h")):
            clock.step(number % 25 == 0 and scale % 7)
            db.call("complete", job.receipt)
        advance(2 * MINUTE)

    def check(row):
        true = db.row("""SELECT
                percentile_disc('{0.5, 0.99}'::float8[])
                    WITHIN GROUP (ORDER BY started_at - run_at) AS waits,
                percentile_disc('{0.5, 0.99}'::float8[])
                    WITHIN GROUP (ORDER BY finished_at - started_at) AS runs
            FROM errand.jobs WHERE started_at >= %s AND started_at < %s""",
                      row.at, row.at + row.period)
        for shown, exact in zip(row[8:], true[0] + true[1]):
            assert shown / exact == pytest.approx(1, abs=0.15)

    db.call("configure_queue", "q", keep_completed="1 year")
    assert len([check(row) for row in history(db)]) == 3
    advance(2 * DAY + HOUR)
    (hour,) = history(db)
    check(hour)
    wait_until(lambda: db.column("SELECT seconds FROM errand._history") == [3600])
    assert history(db) == [hour] and (hour.period, hour.completed) == (HOUR, 300)


@pytest.mark.parametrize("scheduler", ["on", "off"])
def test_minutes_become_hours_and_then_expire(db, advance, scheduler):
    db.cluster.reload({"errand.scheduler": scheduler})
    for span in MINUTE, HOUR, MINUTE, 2 * DAY - 2 * MINUTE:
        fill(db)
        advance(span)
    rows = history(db)
    assert [(row.period, row.enqueued, row.most_ready) for row in rows] == [
        (HOUR, 2, 2), (MINUTE, 1, 3), (MINUTE, 1, 4)]
    wait_until(lambda: db.column("SELECT seconds FROM errand._history ORDER BY at") == [
        3600, 60, 60])

    # A minute inside a stored hour joins it.
    advance(-2 * DAY - 30 * MINUTE)
    fill(db)
    assert [(row.period, row.enqueued) for row in history(db)] == [
        (HOUR, 3), (MINUTE, 1), (MINUTE, 1)]

    advance(MINUTE)
    wait_until(lambda: stored(db) == 4)
    advance(90 * DAY + HOUR)
    assert [(row.at, row.enqueued) for row in history(db)] == [(rows[0].at + HOUR, 2)]
    wait_until(lambda: stored(db) == 1)
    db.cluster.reload({"errand.keep_history": "0"})
    wait_until(lambda: stored(db) == 0)
    fill(db)
    db.cluster.reload({"errand.keep_history": "1d"})
    assert history(db) == []


def test_conditions_give_what_filtering_would(db, advance):
    for span in MINUTE, 3 * DAY, MINUTE, HOUR, MINUTE:
        fill(db), fill(db, 2, "other")
        advance(span)
    db.run("CREATE TABLE whole AS TABLE errand.history")
    times = [f"'{at + shift}'::timestamptz" for at in db.column("SELECT DISTINCT at FROM whole")
             for shift in (0 * MINUTE, MINUTE / 2)] + ["'infinity'", "'-infinity'", "NULL"]
    conditions = [form.format(time) for time in times for form in (
        "at = {}", "at > {}", "{} > at", "at <= {} AND queue = 'q'", "at >= {} OR died = 0")]
    for condition in *conditions, "queue IN ('other', NULL, '', repeat('x', 200))":
        assert db.rows(f"SELECT * FROM errand.history WHERE {condition} ORDER BY 1, 2") == db.rows(
            f"SELECT * FROM whole WHERE {condition} ORDER BY 1, 2"), condition


def test_dropping_a_queue_drops_its_history(db, advance):
    fill(db, 2)
    advance(MINUTE)
    wait_until(lambda: stored(db) == 1)
    fill(db)
    dropper = db.connect()
    dropper.run("BEGIN; SAVEPOINT a; SELECT errand.drop_queue('q', true)")
    assert history(dropper) == [] and sums(db)[0] == 3
    dropper.run("ROLLBACK TO a")
    assert sums(dropper)[0] == 3

    # The minute ends while the drop is open.
    dropper.run("SELECT errand.drop_queue('q', true); PREPARE TRANSACTION 'drop'")
    fill(db, 1, "other")
    advance(MINUTE)
    wait_until(lambda: db.value("SELECT true FROM errand._history WHERE queue = 'other'"))
    db.run("COMMIT PREPARED 'drop'")
    assert (history(db), stored(db)) == ([], 1)

    db.run("""BEGIN; SELECT errand.enqueue('q'); SELECT errand.claim('q');
        SELECT errand.drop_queue('q', true); SELECT errand.enqueue('q'); COMMIT""")
    assert sums(db) == (1, 0, 0, 0) and history(db)[0].wait_p50 is None


def test_the_chart_of_depth_goes_on_through_quiet_minutes(db, advance):
    api = serve(db).login()

    def depths(query="queue=q"):
        steps = api.get(f"/ui/data/history?{query}").ok()["steps"]
        return [step.get("most_ready") for step in steps]

    purge = "SELECT errand.purge_queue('q')"
    enqueue = "SELECT errand.enqueue('q') FROM generate_series(1, 5)"
    cancel = "SELECT errand.cancel(id) FROM (SELECT id FROM errand.jobs LIMIT 3) first"
    prepared = f"BEGIN; {enqueue}; PREPARE TRANSACTION 'more'"
    for statement in enqueue, purge, enqueue, prepared, cancel:
        db.run(statement)
        if statement is prepared:
            db.run("COMMIT PREPARED 'more'")
        advance(2 * MINUTE)
    assert depths()[-12:] == [None, 5, 5, 5, 0, 5, 5, 10, 10, 10, 7, 7]
    advance(3 * DAY)
    assert depths() == depths("") == [7] * 60
    assert depths("span=7d")[-74:] == [None, 10] + [7] * 72


def test_the_route_and_access(db, advance):
    server = serve(db)
    for _ in range(3):
        fill(db), fill(db, 1, "hidden")
        advance(MINUTE)
    role = server.role("read", queue="q")
    assert db.connect(user=role).column("SELECT DISTINCT queue FROM errand.history") == ["q"]
    assert db.connect(user=role).rows("SELECT * FROM errand._periods('{hidden}', NULL, NULL)") == []

    api, path = server.login(role), "/v1/queues/q/history"
    rows = api.get(path).ok()["history"]
    assert [[row[name] for name in ("period", "enqueued", "most_ready", "run_p50")]
            for row in rows] == [[60, 1, n, None] for n in (1, 2, 3)]
    since, until = (quote(row["at"]) for row in rows[1:])
    assert api.get(f"{path}?since={since}").ok()["history"] == rows[1:]
    assert api.get(f"{path}?since={since}&until={until}").ok()["history"] == [rows[1]]
    api.get(f"{path}?since=yesterday").refused(400, "22023")
    api.get("/v1/queues/hidden/history").refused(403, "42501")


def test_a_dump_has_the_saved_minutes(db, make_db, advance):
    fill(db, 2)
    db.call("complete", db.claim_one("q").receipt)
    advance(MINUTE)
    wait_until(lambda: stored(db) == 1)
    copy = make_db(db.cluster, extension=False)
    db.cluster.run("psql", "-Xq", copy.dsn, input=db.cluster.run("pg_dump", db.dsn))
    assert history(copy) == history(db)


def test_more_busy_queues_than_max_queues(db, advance):
    def work(count):
        db.run(f"""DO $$ BEGIN FOR n IN 1 .. {count} LOOP
            PERFORM errand.enqueue('q' || n); COMMIT;
            PERFORM errand.complete(receipt) FROM errand.claim('q' || n); COMMIT;
            END LOOP; END $$""")

    def lateness(span, saved):
        """Of timers that fall due while the scheduler sees to the history."""
        worst = timedelta(0)
        advance(span)
        while True:
            db.enqueue("timer", delay="5ms")
            job = db.job(db.claim_one("timer", lease="1 year").id)
            worst = max(worst, job.started_at - job.run_at)
            if db.value(f"SELECT {saved} FROM errand._history WHERE queue <> 'timer'"):
                return worst

    totals = """SELECT sum(enqueued) AS enqueued, sum(completed) AS completed
        FROM errand.history WHERE queue <> 'timer' """
    for minutes in 1, 2:
        work(BUSY_QUEUES), work(BUSY_QUEUES)
        assert db.row(totals) == (2 * minutes * BUSY_QUEUES,) * 2
        assert stored(db) - (minutes - 1) * BUSY_QUEUES in (0, 1)
        print("saving:", lateness(MINUTE, f"count(*) = {minutes * BUSY_QUEUES}"))
    print("bytes:", db.value("SELECT pg_total_relation_size('errand._history')") / stored(db))
    print("ageing:", lateness(3 * DAY, "min(seconds) = 3600"))

    # With no room at all, a transaction writes its own rows.
    db.run("SELECT errand.enqueue('r' || n) FROM generate_series(1, %s) n", 4 * MAX_QUEUES)
    assert db.row(totals) == (4 * BUSY_QUEUES + 4 * MAX_QUEUES, 4 * BUSY_QUEUES)


def test_restarts_and_a_standby(make_cluster, make_db):
    db = make_db(make_cluster())
    standby = make_cluster(standby_of=db.cluster)
    wait_for_worker(db, "scheduler")
    db.run("BEGIN; SELECT errand.enqueue('q'); PREPARE TRANSACTION 'survivor'")
    busy = threading.Barrier(3)

    def produce(session):
        with contextlib.suppress(psycopg.Error):
            for count in itertools.count():
                session.enqueue("q")
                if count == 20:
                    busy.wait(30)

    producers = [background(produce, db.connect()) for _ in range(2)]
    busy.wait(30)
    db.cluster.restart()
    for producer in producers:
        producer.result(30)
    db.reconnect()
    db.run("COMMIT PREPARED 'survivor'")
    jobs = db.queue("q").ready
    assert sums(db) == (jobs, 0, 0, 0)

    with Session.open(standby.dsn(db.name)) as session:
        catch_up(session, db)
        assert history(session) == history(db)

    # Nothing has counted the depths before this claim.
    db.cluster.restart()
    db.reconnect()
    wait_for_worker(db, "scheduler")
    db.claim("q", 10)
    assert history(db)[-1].most_ready == jobs
