"""Direct access does what the executor would have done, or refuses."""

import os
import signal
import struct
import threading

import pytest

from helpers import background, raises, wait_until

AUDIT = """
    CREATE TABLE audit (n serial, what text);
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO public.audit (what) VALUES (TG_OP || TG_TABLE_NAME);
        RETURN coalesce(NEW, OLD);
    END $$"""


@pytest.mark.parametrize("trigger", [
    "TRIGGER t AFTER {} FOR EACH ROW", "TRIGGER t BEFORE {} FOR EACH ROW", "TRIGGER t AFTER {}",
    "CONSTRAINT TRIGGER t AFTER {} INITIALLY DEFERRED FOR EACH ROW"])
def test_triggers_fire_in_order(db, make_role, trigger):
    db.run(AUDIT)
    for table in ("_active", "_finished"):
        events = f"INSERT OR UPDATE OR DELETE ON errand.{table}"
        db.run(f"CREATE {trigger.format(events)} EXECUTE FUNCTION audit()")
    role = make_role()
    for access in ("produce", "consume"):
        db.run("SELECT errand.grant_access(%s, %s, 'q')", role, access)
    session = db if "DEFERRED" in trigger else db.connect(user=role)
    session.enqueue("q")
    session.call("complete", session.claim_one("q").receipt)
    db.run("SET session_replication_role = replica")
    db.enqueue("q")
    assert db.column("SELECT what FROM audit ORDER BY n") == [
        "INSERT_active", "UPDATE_active", "DELETE_active", "INSERT_finished"]


BEFORE = """CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {}; END';
    CREATE TRIGGER t BEFORE INSERT ON errand._active FOR EACH ROW EXECUTE FUNCTION f()"""


@pytest.mark.parametrize("change, sqlstate", [
    (BEFORE.format("RETURN NULL"), "09000"),
    (BEFORE.format("NEW.priority = 9; RETURN NEW"), "09000"),
    ("ALTER TABLE errand._active ADD CHECK (queue <> 'q')", "23514"),
    ("ALTER TABLE errand._active ALTER metadata SET NOT NULL", "23502"),
    ("ALTER TABLE errand._active ADD FOREIGN KEY (queue) REFERENCES errand._queue", "23503"),
    ("ALTER TABLE errand._active ADD EXCLUDE (queue WITH =)", "23P01"),
    ("ALTER TABLE errand._active ADD UNIQUE (turn) DEFERRABLE", "55000"),
    ("CREATE RULE r AS ON INSERT TO errand._active DO INSTEAD NOTHING", "55000"),
    ("CREATE TABLE child () INHERITS (errand._active)", "55000"),
    ("DROP INDEX errand._line;"
     " CREATE INDEX _line ON errand._active (queue, priority, turn) WHERE state = 'n'", "55000"),
])
def test_a_change_to_a_table_is_honoured_or_refused(db, change, sqlstate):
    db.run(f"BEGIN; {change}")
    with raises(sqlstate):
        db.run("SELECT errand.enqueue('q') FROM generate_series(1, 2)")
    db.run("ROLLBACK")


def test_the_extensions_own_triggers_and_checks_are_not_run(db):
    session, messages = db.connect(), []
    session.add_notice_handler(lambda notice: messages.append(notice.message_primary))
    session.run("SET client_min_messages = debug1; SELECT errand.verify()")
    assert not [text for text in messages if "errand will run" in text]
    session.run("ALTER TABLE errand._key ADD CHECK (id > 0); SELECT errand.verify()")
    assert [text for text in messages if "errand will run" in text]


def test_pg_repack_loses_no_job(db):
    if not db.value("SELECT true FROM pg_available_extensions WHERE name = 'pg_repack'"):
        pytest.skip("this server has no pg_repack")
    db.run("CREATE EXTENSION pg_repack")
    stop, ids = threading.Event(), []

    def work(session):
        while not stop.wait(0.002):
            ids.extend([session.enqueue("q"), session.enqueue("q")])
            session.call("complete", session.claim_one("q").receipt)

    worker = background(work, db.connect())
    try:
        wait_until(lambda: ids)
        db.cluster.run("pg_repack", "-d", db.name, "-t", "errand._active", "-t", "errand._finished")
    finally:
        stop.set()
    worker.result(30)
    assert db.column("SELECT id FROM errand.jobs ORDER BY id") == ids


def test_a_crash_after_asynchronous_commits_strands_no_job(make_cluster, make_db):
    cluster = make_cluster({"errand.scheduler": "off", "autovacuum": "off",
                            "bgwriter_lru_maxpages": 0})
    db = make_db(cluster)
    db.run("CREATE EXTENSION pageinspect")
    ids = [db.enqueue("q") for _ in range(5)]
    db.run("CHECKPOINT; SET synchronous_commit = off")
    wal_writer = db.value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
    os.kill(wal_writer, signal.SIGSTOP)
    for _ in ids:
        db.claim_one("q")
    db.claim("q")

    # The leaf may reach the disk at any time: no WAL that is unflushed has changed it.
    path = db.value("SELECT current_setting('data_directory') || '/'"
                    " || pg_relation_filepath('errand._line')")
    page, checksum = db.row(
        "SELECT page, page_checksum(page, 1) FROM get_raw_page('errand._line', 1) page")
    leaf = page[:8] + struct.pack("h", checksum) + page[10:]
    cluster.kill()
    with open(path, "r+b") as file:
        file.seek(len(leaf))
        file.write(leaf)
    cluster.start()
    db.reconnect()
    ready = "SELECT id FROM errand._active WHERE queue = 'q' AND state = 'r' ORDER BY id"
    db.run("SET enable_indexscan = off; SET enable_bitmapscan = off")
    returned = db.column(ready)
    assert returned
    db.run("SET enable_bitmapscan = on; SET enable_seqscan = off")
    assert db.column(ready) == returned


def test_verify_reports_a_row_with_no_entry_and_reindex_mends_it(db):
    ready = "UPDATE pg_index SET indisready = %s WHERE indexrelid = 'errand._line'::regclass"
    db.run(ready, False)
    db.run("INSERT INTO errand._active VALUES (7, 0, 7, now(), 'q', '{}', 'r')")
    db.run(ready, True)
    db.call("cancel", db.enqueue("q"))
    assert db.claim("q") == []
    assert ("a row has a live entry in index _line", "q", 7) in db.rows(
        "SELECT * FROM errand.verify()")
    db.run("REINDEX TABLE errand._active")
    assert db.claim_one("q").id == 7


def test_lastval_stays_the_callers(db):
    db.enqueue("q")
    with raises("55000", "lastval"):
        db.run("SELECT lastval()")
    db.run("CREATE SEQUENCE s START 500; SELECT nextval('s')")
    db.run("INSERT INTO errand._active VALUES (7, 0, 7, now(), 'q', '{}', 'r')")
    assert db.enqueue("q") > 7
    assert db.value("SELECT lastval()") == 500


def test_a_serializable_grouped_claim_takes_no_predicate_locks(db):
    db.call("configure_queue", "q", group_concurrency=2)
    for priority in (5, 0):
        db.enqueue("q", group_key="g", priority=priority)
    db.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
    assert len(db.claim("q", 2)) == 2
    assert not db.rows("SELECT FROM pg_locks WHERE mode = 'SIReadLock' AND pid = pg_backend_pid()")
    db.run("COMMIT")


def test_a_long_error_is_cut_between_characters_in_sql_ascii(cluster, make_db):
    db = make_db(cluster, "ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0", extension=False)
    session = db.connect(client_encoding="UTF8")
    session.run("CREATE EXTENSION errand")
    for prefix in ("", "x"):
        id = session.enqueue("q")
        session.call("fail", session.claim_one("q").receipt, prefix + "é" * 50000, permanent=True)
        assert session.job(id).errors[0]["error"].endswith("é")
    session.run("DROP EXTENSION errand")
