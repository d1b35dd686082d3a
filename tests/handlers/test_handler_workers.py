"""Handlers' workers: when they start and leave, and what they survive.

ERRAND_HANDLER_JOBS=30000 runs the test of crashes at its full size.
"""

import os

from handler_helpers import SLEEP, errors, run, sleepers, workers
from helpers import NO_UPKEEP, Database, wait_until
from ops_helpers import catch_up, serve, set_scheduler

JOBS = int(os.environ.get("ERRAND_HANDLER_JOBS", 3000))


def enqueue(db, queue, count):
    db.run("SELECT count(errand.enqueue(%s)) FROM generate_series(1, %s)", queue, count)


def wait_for_stall(db, queue, text):
    wait_until(lambda: text in (db.queue(queue).stall_reason or ""), what=text)
    assert db.row("""SELECT state, attempt FROM errand.jobs WHERE queue = %s
        ORDER BY id DESC LIMIT 1""", queue) == ("ready", 0)


def test_each_effect_happens_once_through_crashes(make_cluster, make_db):
    cluster = make_cluster(allow_kills=True)
    db = make_db(cluster)
    db.run("CREATE TABLE t (id bigint)")
    db.call("configure_queue", "q", lease="1s", backoff="1ms", keep_completed="0")
    enqueue(db, "q", JOBS)
    db.call("set_handler", "q", "INSERT INTO t SELECT $3 FROM pg_sleep(($3 % 10 = 0)::int * 1e-3)",
            concurrency=2)
    for crash in (1, 2, 3):
        wait_until(lambda: db.value("SELECT count(*) FROM t") >= crash * JOBS // 5, timeout=120)
        cluster.kill_process(wait_until(lambda: workers(db))[0])
        cluster.wait_ready()
        db.reconnect()
    wait_until(lambda: not db.value("SELECT count(*) FROM errand.jobs"), timeout=120)
    assert db.row("SELECT count(*), count(DISTINCT id) AS ids FROM t") == (JOBS, JOBS)


def test_an_attempt_that_ends_in_a_crash_counts(make_cluster, make_db):
    cluster = make_cluster({"synchronous_commit": "off", "wal_writer_delay": "10s"},
                           allow_kills=True)
    db = make_db(cluster)
    db.call("configure_queue", "q", lease="1s")
    job = run(db, SLEEP, state="running")
    cluster.kill_process(wait_until(lambda: sleepers(db))[0])
    cluster.wait_ready()
    db.reconnect()
    assert errors(db.wait_for_state(job.id, "dead")) == ["the lease lapsed"]


def test_concurrency_and_the_limit_on_workers(db):
    db.call("set_handler", "q", SLEEP, concurrency=3)
    enqueue(db, "q", 5)
    wait_until(lambda: len(sleepers(db)) == 2)
    db.call("set_handler", "other", "SELECT 1")
    db.wait_for_state(db.enqueue("other"), "completed")
    assert len(sleepers(db)) == 2

    db.cluster.reload({"errand.max_handler_workers": 0})
    wait_until(lambda: len(workers(db)) == 2)
    id = db.enqueue("other")
    wait_for_stall(db, "other", "at errand.max_handler_workers (0)")

    db.cluster.reload({"errand.max_handler_workers": 9})
    db.wait_for_state(id, "completed")
    wait_until(lambda: len(sleepers(db)) == 3)
    assert db.value("SELECT running FROM errand.handlers WHERE queue = 'q'") == 3
    assert db.value("SELECT count(*) FROM errand.jobs WHERE state = 'ready'") == 2
    assert set(sleepers(db)) <= set(
        db.column("SELECT pid FROM errand.workers WHERE kind = 'handler'"))


def test_busy_queues_share_a_worker_across_databases(db, make_db):
    db.cluster.reload({"errand.max_handler_workers": 1})
    queues = [(db, "a"), (db, "b"), (make_db(db.cluster), "a")]
    for database, queue in queues:
        enqueue(database, queue, 1000)
        database.call(
            "set_handler", queue, "SELECT pg_backend_pid(), pg_sleep(0.05)", concurrency=2)
    pids = "SELECT count(DISTINCT result) FROM errand.jobs WHERE queue = %s"
    wait_until(lambda: all(database.value(pids, queue) >= 2 for database, queue in queues))


def test_with_no_worker_slot_jobs_stay_ready_and_with_one_queues_share_it(make_cluster):
    cluster = make_cluster({"max_worker_processes": 2, "max_logical_replication_workers": 0})
    db = Database(cluster, "postgres")
    db.run("CREATE EXTENSION errand")
    for queue in "ab":
        db.call("set_handler", queue, "SELECT pg_sleep(0.05)")
        enqueue(db, queue, 1000)
    wait_for_stall(db, "a", "raise max_worker_processes")
    cluster.restart({"max_worker_processes": 3})
    db.reconnect()
    wait_until(lambda: db.value(
        "SELECT count(DISTINCT queue) FROM errand.jobs WHERE state = 'completed'") == 2)
    db.disconnect()


def test_an_idle_handler_has_no_worker_and_takes_no_transaction_id(make_cluster, make_db):
    db = make_db(make_cluster(NO_UPKEEP))
    run(db, "SELECT 1")
    before = db.next_xid()
    wait_until(lambda: not workers(db))
    wait_until(lambda: not db.value("SELECT count(*) FROM errand.workers WHERE kind = 'handler'"))
    assert db.next_xid() == before
    db.wait_for_state(db.enqueue("q", delay="10ms"), "completed")


def test_an_outside_consumer_is_woken_though_the_handler_has_no_worker(db):
    db.cluster.reload({"errand.max_handler_workers": 0})
    db.call("set_handler", "q", "SELECT 1")
    id = db.enqueue("q", delay="50ms")
    assert db.claim_one("q").id == id


def test_a_running_command_blocks_neither_drop_database_nor_a_shutdown(make_cluster, make_db):
    cluster = make_cluster()
    dropped, kept = make_db(cluster), make_db(cluster)
    for db in (dropped, kept):
        run(db, SLEEP, state="running")
        wait_until(lambda: sleepers(db))
    dropped.disconnect()
    kept.run(f"DROP DATABASE {dropped.name}")
    cluster.stop("fast", timeout=20)


def test_handlers_stand_down_with_the_scheduler(db):
    run(db, "SELECT 1")
    db.cluster.reload({"errand.scheduler": "off"})
    wait_until(lambda: db.value("SELECT count(*) FROM errand.workers WHERE state = 'off'"))
    id = db.enqueue("q")
    wait_for_stall(db, "q", "errand.scheduler is off")
    set_scheduler(db, "on")
    db.wait_for_state(id, "completed")


def test_nothing_runs_during_a_restore(db):
    run(db, "SELECT 1")
    restorer = db.connect()
    restorer.run("""SET check_function_bodies = off; SET row_security = off;
        INSERT INTO errand._active (id, priority, turn, run_at, queue, payload, state)
        VALUES (100, 0, 100, now(), 'q', '{}', 'r')""")
    wait_until(lambda: not workers(db))
    assert "being restored" in db.queue("q").stall_reason and db.job(100).attempt == 0
    restorer.close()
    db.wait_for_state(100, "completed")


def test_a_standby_runs_nothing_until_it_is_promoted(make_cluster, make_db):
    primary = make_cluster({"errand.max_handler_workers": 0})
    db = make_db(primary)
    db.call("set_handler", "q", "SELECT 1")
    id = db.enqueue("q")
    standby = Database(make_cluster({"errand.max_handler_workers": 2}, standby_of=primary), db.name)
    catch_up(standby, db)
    assert standby.rows("SELECT running, last_error FROM errand.handlers") == [(0, None)]
    assert (standby.state(id), workers(standby)) == ("ready", [])
    standby.cluster.promote()
    standby.wait_for_state(id, "completed")
    standby.disconnect()


def running_workers(db, kind):
    return db.column("SELECT pid FROM errand.workers WHERE kind = %s AND state = 'running'", kind)


def test_short_commands_go_on_beside_long_ones(db):
    for name in "abc":
        db.call("cron_sql", name, "@yearly", SLEEP)
    for name in "ab":
        db.call("run_cron", name)
    wait_until(lambda: len(sleepers(db)) == 2)
    run(db, "SELECT 1")
    db.call("run_cron", "c")
    wait_until(lambda: len(sleepers(db)) == 3)
    run(db, "SELECT 2")


def test_schedulers_come_before_busy_handlers(make_cluster, make_db):
    cluster = make_cluster({"max_worker_processes": 8})
    dbs = [make_db(cluster) for _ in range(5)]
    for db in dbs:
        db.call("set_handler", "q", SLEEP, concurrency=2)
        enqueue(db, "q", 2)
    cluster.restart()
    for db in dbs:
        db.reconnect()
    for _ in range(3):
        wait_until(lambda: len(running_workers(dbs[0], "scheduler")) == 5)
        wait_until(lambda: any(map(sleepers, dbs)))
        dbs[0].run("SELECT pg_terminate_backend(%s, 9000)", running_workers(dbs[0], "scheduler")[0])
    for db in dbs:
        db.wait_for_state(db.enqueue("later", delay="10ms"), "ready")


def test_a_command_gives_up_its_slot_and_keeps_its_attempt(make_cluster, make_db):
    cluster = make_cluster({"max_worker_processes": 3, "max_logical_replication_workers": 0})
    db = make_db(cluster)
    id = run(db, SLEEP, state="running").id
    wait_until(lambda: sleepers(db))
    other = make_db(cluster)
    other.wait_for_state(other.enqueue("later", delay="10ms"), "ready")
    wait_for_stall(db, "q", "raise max_worker_processes")
    other.run("DROP EXTENSION errand")
    assert db.wait_for_state(id, "running").attempt == 1


def test_a_clean_restart_spends_no_attempt_unless_a_part_was_committed(make_cluster, make_db):
    db = make_db(make_cluster())
    db.run("CREATE TABLE t (name text); CREATE TABLE pause AS SELECT 600 AS seconds")
    for name, commit in (("whole", ""), ("part", "COMMIT;")):
        db.call("cron_sql", name, "@yearly", f"""DO $$ BEGIN INSERT INTO t VALUES ('{name}');
            {commit} PERFORM pg_sleep(seconds) FROM pause; END $$""")
    whole, part = db.call("run_cron", "whole"), db.call("run_cron", "part")
    wait_until(lambda: len(sleepers(db)) == 2)
    db.run("UPDATE pause SET seconds = 0")
    db.cluster.restart()
    db.reconnect()
    assert db.wait_for_state(whole, "completed").attempt == 1
    assert errors(db.wait_for_state(part, "dead")) == ["57P01: the handler's worker was terminated"]
    assert db.column("SELECT name FROM t ORDER BY name") == ["part", "whole"]


def test_a_lock_that_outlasts_a_shutdown_does_not_hold_it_up(make_cluster, make_db):
    db = make_db(make_cluster({"max_prepared_transactions": 1}))
    run(db, SLEEP, state="running")
    wait_until(lambda: sleepers(db))
    db.run("BEGIN; LOCK errand._active; PREPARE TRANSACTION 'lock'")
    db.cluster.restart()
    db.reconnect()
    db.run("ROLLBACK PREPARED 'lock'")


def test_http_comes_before_a_busy_handler(make_cluster, make_db):
    db = make_db(make_cluster({"max_worker_processes": 3, "max_logical_replication_workers": 0}))
    run(db, SLEEP, state="running")
    wait_until(lambda: sleepers(db))
    assert serve(db).login().get("/v1/handlers").ok()["handlers"][0]["running"] == 0


def test_only_a_database_that_may_have_errand_ends_a_command(make_cluster, make_db):
    cluster = make_cluster({"max_worker_processes": 3, "max_logical_replication_workers": 0})
    db, template = make_db(cluster), make_db(cluster)
    template.wait_for_state(template.enqueue("later", delay="10ms"), "ready")
    name = template.value("SELECT current_database()")
    template.close()
    db.run(f'ALTER DATABASE "{name}" IS_TEMPLATE true')
    run(db, SLEEP, state="running")
    before = wait_until(lambda: sleepers(db))
    db.run("CREATE DATABASE unrelated")
    db.run("SELECT pg_sleep(2.5)")  # a slot is reclaimed after a second
    assert sleepers(db) == before

    db.run(f'CREATE DATABASE copy TEMPLATE "{name}"')
    wait_until(lambda: len(running_workers(db, "scheduler")) == 2)
    db.run(f'ALTER DATABASE "{name}" IS_TEMPLATE false')
