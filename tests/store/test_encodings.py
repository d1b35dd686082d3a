"""Names keep their meaning when the data moves to a database of another encoding."""

import pytest

import releases
from helpers import wait_until
from ops_helpers import set_scheduler, wait_for_worker
from tenant_helpers import add, drain, tenants_of, wait_until_nothing_is_left


def make_latin1_db(make_db, cluster):
    db = make_db(cluster, "ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    db.run("SET client_encoding = 'UTF8'")
    return db


def fill(db):
    """A paused tenant, one at its limit, one to purge, and others with hashed names."""
    db.call("configure_queue", "q", lease="1h", tenant_max_running=1, rate_period="1h")
    db.call("configure_tenant", "q", "müller", paused=True)
    db.call("configure_tenant", "q", "søren", paused=True)
    db.call("configure_tenant", "q", "rené", rate_limit=1)
    add(db, ["müller", "søren", "rené", "josé"], 2, priority=3)
    first, running = db.claim("q", 10)
    db.call("complete", first.receipt)
    assert db.claim("q") == []

    grouped = [db.enqueue("groups", group_key="größe", unique_key=key) for key in "äö"]
    db.call("set_cron", "täglich", "@daily", "crons")
    return running, grouped


def check(db, running, grouped):
    assert db.call("purge_tenant", "q", "søren") == 2
    assert db.claim("q") == []
    db.call("configure_tenant", "q", "müller", paused=False)
    assert tenants_of(db.claim("q", 10)) == ["müller"]
    db.call("complete", running.receipt)
    assert tenants_of(db.claim("q", 10)) == ["josé"]

    assert db.enqueue("groups", unique_key="ö") == grouped[1]
    for id in grouped:
        (job,) = db.claim("groups", 10)
        assert job.id == id
        db.call("complete", job.receipt)
    assert db.call("drop_cron", "täglich")


def wait_for_restore(db):
    wait_until(lambda: not db.rows(
        "SELECT FROM pg_stat_activity WHERE application_name = 'psql' AND datname = %s", db.name))


def wait_for_hashes(db):
    wait_until(lambda: db.value(
        "SELECT bool_and(line = hashtextextended(tenant, priority)) FROM errand._turn"))


@pytest.mark.parametrize("options", ["", "--inserts", "--disable-triggers"])
def test_a_dump_restores_into_another_encoding(cluster, make_db, tmp_path, options):
    source, copy = make_latin1_db(make_db, cluster), make_db(cluster)
    filled = fill(source)
    cluster.run("pg_dump", "--data-only", *options.split(), "--file", tmp_path / "dump",
                source.name)
    set_scheduler(copy, "off")
    cluster.run("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file", tmp_path / "dump",
                copy.name)
    wait_for_worker(copy, "scheduler", "off")
    wait_for_restore(copy)
    if options == "--disable-triggers":
        wait_for_hashes(copy)
    check(copy, *filled)


def test_a_subscriber_of_another_encoding_takes_over(make_cluster, make_db):
    publisher = make_latin1_db(make_db, make_cluster({"wal_level": "logical"}))
    subscriber = make_db(make_cluster({"wal_retrieve_retry_interval": "100ms"}))
    publisher.run("CREATE PUBLICATION everything FOR ALL TABLES")
    subscriber.run(f"CREATE SUBSCRIPTION s CONNECTION $${publisher.dsn}$$ PUBLICATION everything")
    wait_until(lambda: subscriber.value(
        "SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel"), 60, "the copy")

    # Rows that the publisher deletes are deleted here too.
    add(publisher, ["ä", "ö"], 5)
    drain(publisher)
    wait_until_nothing_is_left(publisher)
    filled = fill(publisher)
    wait_until(lambda: subscriber.rows("SELECT FROM errand.crons"))
    assert subscriber.rows("SELECT FROM errand._turn WHERE tenant IN ('ä', 'ö')") == []

    subscriber.run("DROP SUBSCRIPTION s")
    wait_for_hashes(subscriber)
    check(subscriber, *filled)


@pytest.mark.parametrize("restored_by", ["this version", "0.2.0"])
def test_a_dump_of_0_2_0_restores_into_another_encoding(
        stage, cluster, make_db, make_old_db, restored_by):
    source = make_old_db("0.2.0", options="ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    source.run("SET client_encoding = 'UTF8'")
    filled = fill(source)
    source.call("purge_tenant", "q", "rené")  # 0.2.0 dumps no rates
    dump = source.cluster.run("pg_dump", "--encoding=UTF8", source.name)
    if restored_by == "0.2.0":
        copy = releases.restore(make_db, source.cluster, dump)
        source.run("DROP EXTENSION errand")
        releases.update(stage, copy)
        wait_for_hashes(copy)
    else:
        copy = releases.restore(make_db, cluster, dump)
        wait_for_restore(copy)
    check(copy, *filled)
