"""A publisher and its logical subscriber are updated as docs/install.md says."""

import itertools

import pytest

from helpers import raises, wait_until
from ops_helpers import check_timers, set_scheduler, wait_for_worker
from releases import differences, restart_with, update

_rounds = itertools.count()


@pytest.fixture
def make_pair(make_old_db):
    def make(release):
        publisher = make_old_db(release, {"wal_level": "logical"})
        subscriber = make_old_db(release, {"wal_retrieve_retry_interval": "50ms"})
        for db in (publisher, subscriber):
            db.run("CREATE ROLE app; CREATE TABLE marks (n serial PRIMARY KEY)")
        publisher.run("CREATE PUBLICATION everything FOR ALL TABLES")
        work(publisher)
        subscriber.run(f"CREATE SUBSCRIPTION s CONNECTION $${publisher.dsn}$$"
                       " PUBLICATION everything")
        catch_up(subscriber, publisher)
        return publisher, subscriber

    return make


def work(db):
    """Inserts, updates and deletes rows of many tables, as far as the version has them."""
    queue = f"q{next(_rounds)}"
    db.call("configure_queue", queue, lease="1 day", keep_completed="0")
    for key in "abc":
        db.enqueue(queue, {"text": "x" * 5000}, unique_key=key, group_key="g")
    db.call("complete", db.claim_one(queue).receipt)
    db.call("extend", db.claim_one(queue).receipt, progress={"done": 1})
    db.call("set_cron", queue, "0 9 29 2 *", queue)
    db.call("pause_cron", queue)
    db.call("grant_access", "app", "read", queue)
    db.call("create_token", queue, "app")
    if db.value("SELECT extversion <> '0.1.0' FROM pg_extension WHERE extname = 'errand'"):
        db.enqueue(f"{queue}.flow", after=[db.enqueue(f"{queue}.flow")])
        db.call("subscribe", f"{queue}.copies", queue, "($.paid - $.due).abs() > 10")
        db.call("set_handler", f"{queue}.handled", "SELECT 1")
        db.call("configure_queue", f"{queue}.shared", rate_limit=5, rate_period="1 day")
        for tenant in ("müller", "müller", "acme"):
            db.enqueue(f"{queue}.shared", tenant=tenant)
        db.call("complete", db.claim_one(f"{queue}.shared").receipt)


def catch_up(subscriber, publisher):
    mark = publisher.value("INSERT INTO marks DEFAULT VALUES RETURNING n")
    arrived = """SELECT max(n) = %s AND (SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel)
        FROM marks"""
    wait_until(lambda: subscriber.value(arrived, mark), what="the subscriber to catch up")


def contents(db):
    tables = db.column("""SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r'
        AND oid = ANY ((SELECT extconfig FROM pg_extension WHERE extname = 'errand')::oid[])""")
    return {table: sorted(db.column(f"SELECT t::text FROM {table} t")) for table in tables}


def refresh_and_take_over(publisher, subscriber, make_db):
    work(publisher)
    subscriber.run("ALTER SUBSCRIPTION s REFRESH PUBLICATION")
    work(publisher)
    set_scheduler(publisher, "off")
    catch_up(subscriber, publisher)
    assert contents(subscriber) == contents(publisher)

    subscriber.run("DROP SUBSCRIPTION s")
    assert differences(subscriber, make_db(subscriber.cluster)) == []
    assert subscriber.enqueue("q") > publisher.value("SELECT max(id) FROM errand.jobs")
    check_timers(subscriber)
    dependent, queue = subscriber.row(
        "SELECT id, queue FROM errand.jobs WHERE blocked_by = 'jobs' ORDER BY id DESC LIMIT 1")
    subscriber.call("complete", subscriber.claim_one(queue).receipt)
    assert subscriber.claim_one(queue).id == dependent


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_the_subscriber_is_updated_first(stage, make_pair, make_db, release):
    publisher, subscriber = make_pair(release)
    restart_with(stage, subscriber)
    work(publisher)
    catch_up(subscriber, publisher)
    assert subscriber.value("SELECT last_value FROM errand._id") >= publisher.value(
        "SELECT max(id) FROM errand.jobs")

    update(stage, subscriber)
    work(publisher)
    if release != "0.1.0":
        # The server prints this as text that it cannot read.
        publisher.call("subscribe", "copies", "t", '(exists($.a)).type() == "boolean"')
    catch_up(subscriber, publisher)
    update(stage, publisher)
    refresh_and_take_over(publisher, subscriber, make_db)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_the_publisher_is_updated_first_while_the_subscriber_lags(
        stage, make_pair, make_db, release):
    publisher, subscriber = make_pair(release)
    subscriber.run("ALTER SUBSCRIPTION s DISABLE")
    work(publisher)
    update(stage, publisher)
    work(publisher)
    update(stage, subscriber)
    subscriber.run("ALTER SUBSCRIPTION s ENABLE")
    refresh_and_take_over(publisher, subscriber, make_db)


def test_a_subscriber_that_stuck_on_its_way_to_0_2_0_goes_on(stage, released, make_pair, make_db):
    publisher, subscriber = make_pair("0.1.0")
    update(released("0.2.0"), subscriber)
    work(publisher)
    wait_until(lambda: "did not send replica identity column" in subscriber.cluster.log())
    update(released("0.2.0"), publisher)
    work(publisher)
    for db in (subscriber, publisher):
        update(stage, db)
    refresh_and_take_over(publisher, subscriber, make_db)


def test_a_subscriber_that_lacks_tables_says_so_and_takes_over_only_if_told(stage, make_pair):
    publisher, subscriber = make_pair("0.1.0")
    update(stage, publisher)
    restart_with(stage, subscriber)
    warnings = []
    subscriber.add_notice_handler(lambda notice: warnings.append(notice.message_detail))
    subscriber.run("ALTER EXTENSION errand UPDATE")
    assert "errand._edge" in warnings.pop()
    catch_up(subscriber, publisher)

    wait_for_worker(subscriber, "scheduler", "waiting", "needs REFRESH PUBLICATION")
    with raises("55000", r"lacks .*errand\._handler"):
        subscriber.enqueue("q")
    with raises("55000", r"(?s)lacks .*errand\._edge.*REFRESH PUBLICATION.*CASCADE"):
        subscriber.run("DROP SUBSCRIPTION s")
    catch_up(subscriber, publisher)

    publisher.cluster.stop()
    subscriber.run("ALTER SUBSCRIPTION s DISABLE")
    subscriber.run("ALTER SUBSCRIPTION s SET (slot_name = NONE)")
    subscriber.run("DROP SUBSCRIPTION s CASCADE")
    assert "errand._edge" in warnings.pop()
    check_timers(subscriber)
