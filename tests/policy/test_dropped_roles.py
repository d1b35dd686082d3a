"""What a dropped role leaves in errand's tables never applies to another role."""

import pytest

from helpers import raises, wait_until
from ops_helpers import set_scheduler
from tools.stage import run

ROLES = """SELECT 'grant', role FROM errand.grants
    UNION ALL SELECT 'token', role FROM errand.tokens
    UNION ALL SELECT 'key', role FROM errand.sqs_keys
    UNION ALL SELECT 'handler', role FROM errand.handlers"""
KINDS = ("grant", "token", "key", "handler")


def give_everything(db, role):
    """Returns the role's number."""
    db.run(f'CREATE ROLE "{role}" LOGIN')
    db.call("grant_access", role, "admin")
    db.call("create_token", role, role)
    db.call_rows("create_sqs_key", role, role)
    db.call("set_handler", role, "SELECT 1", role)
    return db.value("SELECT oid FROM pg_roles WHERE rolname = %s", role)


def named(db):
    return {tuple(row) for row in db.rows(ROLES) if row.role}


def create_role_numbered(db, name, oid):
    """As happens when the server's counter has gone round, or in another cluster."""
    db.run("VACUUM FULL pg_authid")
    db.disconnect()
    db.cluster.stop()
    run(db.cluster.bindir / "pg_resetwal", "--next-oid", str(oid), db.cluster.datadir,
        **db.cluster.stage.as_owner())
    db.cluster.start()
    db.run(f"CREATE ROLE {name} LOGIN")
    assert db.value("SELECT %s::regrole::oid", name) == oid


def test_a_new_role_with_the_same_number_inherits_nothing(make_cluster, make_db):
    db = make_db(make_cluster())
    set_scheduler(db, "off")
    oid = give_everything(db, "leaver")
    give_everything(db, "stayer")
    holder = db.connect()
    holder.run("BEGIN; SELECT FROM errand._token FOR UPDATE")

    # A role can be dropped from any database.
    with db.cluster.connect() as elsewhere:
        elsewhere.execute("DROP ROLE leaver")
    wait_until(lambda: not db.rows("SELECT FROM errand._grant WHERE role = %s::oid", oid))
    holder.run("COMMIT")
    wait_until(lambda: not db.rows("SELECT FROM errand._token WHERE role = %s::oid", oid))

    create_role_numbered(db, "heir", oid)
    assert named(db) == {(kind, "stayer") for kind in KINDS}
    with raises("42501"):
        db.connect(user="heir").enqueue("q")
    assert db.call("drop_token", "leaver")


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
def test_a_subscriber_knows_roles_only_by_name(make_cluster, make_db, binary):
    publisher = make_db(make_cluster({"wal_level": "logical"}))
    subscriber = make_db(make_cluster({"wal_retrieve_retry_interval": "100ms"}))
    publisher.run("CREATE PUBLICATION everything FOR ALL TABLES")
    oid = give_everything(publisher, "leaver")
    give_everything(publisher, "second")
    give_everything(publisher, "1234")
    create_role_numbered(subscriber, "heir", oid)
    subscriber.run('CREATE ROLE "1234"')

    # While the rows are held, the publisher's scheduler must leave them as they are.
    holder = publisher.connect()
    publisher.run("SELECT pg_create_logical_replication_slot('s', 'pgoutput')")
    holder.run("BEGIN")
    for table in ("_grant", "_token", "_sqs_key", "_handler"):
        holder.run(f"LOCK errand.{table} IN SHARE MODE")
    publisher.run("DROP ROLE leaver, second")
    subscriber.run(f"CREATE SUBSCRIPTION s CONNECTION $${publisher.dsn}$$ PUBLICATION everything"
                   f" WITH (binary = {binary}, create_slot = false)")
    wait_until(lambda: subscriber.value(
        "SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel"), 60, "the copy")
    assert named(subscriber) == {(kind, "1234") for kind in KINDS}
    holder.run("COMMIT")

    # The subscriber has this grant still, and the next must arrive all the same.
    publisher.run('DROP ROLE "1234"; CREATE ROLE "1234"')
    publisher.call("grant_access", "1234", "admin")
    publisher.call("grant_access", "1234", "read")
    wait_until(lambda: subscriber.rows("SELECT FROM errand.grants WHERE access = 'read'"))
    assert "heir" not in {role for _, role in named(subscriber)}
    subscriber.run("DROP SUBSCRIPTION s")
    with raises("42501"):
        subscriber.connect(user="heir").enqueue("q")
