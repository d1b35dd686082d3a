"""Recurring jobs: saving them, and what the scheduler makes of their ticks."""

from datetime import datetime, timedelta, timezone

import pytest

from helpers import NO_UPKEEP, background, raises, wait_until

EVERY_SECOND = "* * * * * *"
SECOND = timedelta(seconds=1)
DAY = timedelta(days=1)


def daily():
    """A spec whose ticks are about twelve hours either side of now."""
    return f"0 {(datetime.now(timezone.utc).hour + 12) % 24} * * *"


def cron(db, name="c"):
    return db.row("SELECT * FROM errand.crons WHERE name = %s", name)


def ticks(db, queue="q"):
    return db.column("SELECT run_at FROM errand.jobs WHERE queue = %s ORDER BY id", queue)


def wait_for_ticks(db, count, queue="q"):
    wait_until(lambda: len(ticks(db, queue)) >= count, what=f"{count} ticks on {queue}")
    return ticks(db, queue)


def steps(times):
    return {later - earlier for earlier, later in zip(times, times[1:])}


def fall_behind(db, by, name="c"):
    """Put a cron back, as restoring an old dump would. Returns the present."""
    return db.value(
        "UPDATE errand._cron SET next_run_at = next_run_at - %s WHERE name = %s RETURNING now()",
        by, name)


def catch_up(db, by):
    now = fall_behind(db, by)
    wait_until(lambda: cron(db).next_run_at > now, what="the cron to catch up")
    return now


def test_each_tick_makes_one_job(db):
    first = db.call("set_cron", "c", EVERY_SECOND, "q", {"n": 1}, priority=-7, max_attempts=3)
    job = db.claim_one("q")
    assert (job.run_at, job.payload, job.priority, job.max_attempts) == (first, {"n": 1}, -7, 3)
    assert job.enqueued_at >= first

    wait_for_ticks(db, 3)
    db.call("pause_cron", "c")
    assert steps(ticks(db)) == {SECOND}
    assert cron(db).last_run_at == ticks(db)[-1]


def test_the_view_shows_what_was_saved(db):
    next_run = db.call("set_cron", "it's <c>", "0 0 29 2 *", "q", {"a": 1}, "Asia/Tokyo")
    assert next_run == db.call("cron_times", "0 0 29 2 *", "Asia/Tokyo", count=1)
    assert cron(db, "it's <c>")[:8] == (
        "it's <c>", "0 0 29 2 *", "Asia/Tokyo", "q", {"a": 1}, False, next_run, None)


def test_null_means_the_default(db):
    db.call("set_cron", "a", daily(), "q")
    db.call("set_cron", "b", cron(db, "a").spec, "q", *[None] * 6)
    assert cron(db, "a")[1:] == cron(db, "b")[1:]
    assert (cron(db, "b").payload, cron(db, "b").timezone) == ({}, "UTC")


def test_repeating_a_call_changes_nothing(db):
    arguments = "c", "@every 1000 days", "q", {"a": 1}, "europe/paris"
    first = db.call("set_cron", *arguments)
    with db.transaction():
        assert db.call("set_cron", *arguments) == first
        assert db.value("SELECT pg_current_xact_id_if_assigned()") is None


def test_a_new_payload_keeps_a_tick_that_is_due(db):
    spec = daily()
    due = db.call("set_cron", "c", spec, "q") - DAY
    with db.transaction():
        fall_behind(db, DAY)
        assert db.call("set_cron", "c", spec, "other", {"v": 2}) == due
    job = db.claim_one("other")
    assert (job.run_at, job.payload) == (due, {"v": 2})


def test_a_new_spec_or_zone_moves_the_next_run(db):
    in_utc = db.call("set_cron", "c", "0 0 29 2 *", "q")
    in_tokyo = db.call("set_cron", "c", "0 0 29 2 *", "q", timezone="Asia/Tokyo")
    assert in_utc - in_tokyo == timedelta(hours=9)
    soon = db.call("set_cron", "c", EVERY_SECOND, "q")
    assert db.claim_one("q").run_at == soon


def test_crons_obey_the_transaction(db):
    with db.transaction(force_rollback=True):
        db.call("set_cron", "c", EVERY_SECOND, "q")
    assert cron(db) is None

    db.run("BEGIN")
    first = db.call("set_cron", "c", EVERY_SECOND, "q")
    db.run("PREPARE TRANSACTION 'cron'")
    db.run("COMMIT PREPARED 'cron'")
    assert db.claim_one("q").run_at == first


def test_two_sessions_create_one_cron(db):
    other = db.connect()
    with db.transaction():
        db.call("set_cron", "c", daily(), "q", {"from": 1})
        second = background(other.call, "set_cron", "c", daily(), "q", {"from": 2})
        db.wait_until_blocked(other.pid)
    second.result(30)
    assert cron(db).payload == {"from": 2}


def test_ticks_during_a_pause_are_dropped(db):
    db.call("set_cron", "c", EVERY_SECOND, "q", missed="all")
    assert db.call("pause_cron", "c") and db.call("pause_cron", "c")
    before = ticks(db)
    db.call("set_cron", "c", "@every 1s", "q", missed="all")
    assert (cron(db).paused, cron(db).next_run_at) == (True, None)

    db.call("set_cron", "clock", EVERY_SECOND, "clock")
    paused_until = wait_for_ticks(db, 2, "clock")[-1]
    assert ticks(db) == before
    assert db.call("resume_cron", "c")
    assert wait_for_ticks(db, len(before) + 1)[len(before)] > paused_until


def test_resuming_a_running_cron_keeps_its_tick(db):
    due = db.call("set_cron", "c", daily(), "q") - DAY
    with db.transaction():
        fall_behind(db, DAY)
        assert db.call("resume_cron", "c")
    assert db.claim_one("q").run_at == due


def test_dropping(db):
    db.call("set_cron", "c", daily(), "q")
    catch_up(db, DAY)
    assert db.call("drop_cron", "c") is True
    assert cron(db) is None and len(ticks(db)) == 1
    for function in "drop_cron", "pause_cron", "resume_cron":
        assert db.call(function, "c") is False


def test_drop_queue_takes_its_crons_only_by_force(db):
    db.call("set_cron", "c", daily(), "q")
    db.call("set_cron", "kept", daily(), "other")
    with raises("55006"):
        db.call("drop_queue", "q")
    assert db.call("drop_queue", "q", force=True)
    assert db.column("SELECT name FROM errand.crons") == ["kept"]


@pytest.mark.parametrize("missed, behind, runs", [
    ("once", 5, 1), ("all", 5, 5), ("all", 1000, 1000), ("all", 1001, 1000), ("all", 9000, 1000),
    ("skip", 5, 0),
])
def test_missed_ticks(db, missed, behind, runs):
    next_run = db.call("set_cron", "c", daily(), "q", missed=missed)
    catch_up(db, behind * DAY)
    assert ticks(db) == [next_run - days * DAY for days in range(runs, 0, -1)]
    assert cron(db).next_run_at == next_run
    assert cron(db).last_run_at == (next_run - DAY if runs else None)


@pytest.mark.parametrize("spec", [EVERY_SECOND, "@every 1s"])
@pytest.mark.parametrize("missed, runs", [("once", 1), ("all", 1000), ("skip", 0)])
def test_decades_behind(db, spec, missed, runs):
    with db.transaction():
        db.call("set_cron", "c", spec, "q", timezone="Europe/Dublin", missed=missed)
        before = fall_behind(db, 10000 * DAY)
    made = wait_for_ticks(db, 1)
    after = db.value("SELECT now()")

    # The last minute's ticks are late, not missed, so they all run.
    assert steps(made) == {SECOND} and len(made) >= runs + 60
    assert before - 60 * SECOND <= made[runs] <= after - 59 * SECOND


def test_the_latest_ticks_of_a_burst_long_ago(db):
    month = (datetime.now(timezone.utc).month + 5) % 12 + 1
    next_run = db.call("set_cron", "c", f"* * * 1 {month} *", "q", missed="all")
    catch_up(db, 3000 * DAY)
    end = next_run.replace(year=next_run.year - 1) + DAY
    assert ticks(db) == [end - seconds * SECOND for seconds in range(1000, 0, -1)]


@pytest.mark.parametrize("zone, hours", [("Etc/GMT-1", -1), ("Etc/GMT+1", 1)])
def test_a_tick_that_new_zone_rules_move_still_runs_once(db, zone, hours):
    saved = db.call("set_cron", "c", daily(), "q") - DAY
    db.run("UPDATE errand._cron SET timezone = %s", zone)
    catch_up(db, DAY)
    assert ticks(db) == [saved + timedelta(hours=hours)]


@pytest.mark.parametrize("keep", ["1 day", "0"])
def test_without_overlap_a_tick_waits_for_the_last_job(db, keep):
    db.call("configure_queue", "q", keep_completed=keep)
    db.call("set_cron", "c", daily(), "q", overlap=False, missed="all")

    def makes_a_job():
        last = cron(db).last_job_id
        catch_up(db, 3 * DAY)
        return cron(db).last_job_id != last

    assert makes_a_job() and len(ticks(db)) == 1
    assert not makes_a_job()
    job = db.claim_one("q")
    assert not makes_a_job()
    db.call("fail", job.receipt, retry_in="1h")
    assert not makes_a_job()
    db.call("cancel", job.id)
    assert makes_a_job()
    db.call("complete", db.claim_one("q").receipt)
    assert makes_a_job()


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_a_restart_neither_drops_nor_doubles_a_tick(make_cluster, make_db, mode):
    cluster = make_cluster()
    db = make_db(cluster)
    first = db.call("set_cron", "c", EVERY_SECOND, "q", missed="all")
    for _ in range(2):
        wait_for_ticks(db, len(ticks(db)) + 1)
        cluster.restart(mode=mode)
        db.reconnect()
    made = wait_for_ticks(db, len(ticks(db)) + 1)
    assert made[0] == first and steps(made) == {SECOND}


def test_no_cron_fires_while_the_scheduler_is_off(cluster, db):
    cluster.reload({"errand.scheduler": "off"})
    due = db.call("set_cron", "c", daily(), "q") - DAY
    fall_behind(db, DAY)
    assert db.claim("q", wait="300ms") == []
    cluster.reload({"errand.scheduler": "on"})
    assert db.claim_one("q").run_at == due


def test_a_cron_being_edited_holds_up_no_other(db):
    editor = db.connect()
    first = db.call("set_cron", "c", EVERY_SECOND, "q", missed="all")
    with editor.transaction(force_rollback=True):
        editor.call("pause_cron", "c")
        before = ticks(db)
        db.call("set_cron", "clock", EVERY_SECOND, "clock")
        wait_for_ticks(db, 2, "clock")
        assert ticks(db) == before
        db.call("drop_cron", "clock")
    made = wait_for_ticks(db, len(before) + 2)
    assert made[0] == first and steps(made) == {SECOND}


def test_a_broken_cron_holds_up_no_other(db):
    spec = daily()
    with db.transaction():
        for name in "abc":
            db.call("set_cron", name, spec, name)
            fall_behind(db, DAY, name)
        db.run("UPDATE errand._cron SET timezone = 'Mars/Olympus' WHERE name = 'b'")
    assert db.claim_one("a") and db.claim_one("c")
    assert "Mars/Olympus" in wait_until(lambda: cron(db, "b").last_error)
    assert ticks(db, "b") == []

    db.call("set_cron", "b", EVERY_SECOND, "b")
    assert db.claim_one("b") and cron(db, "b").last_error is None


def test_many_crons_due_together(db):
    db.run("SELECT errand.set_cron('c' || n, %s, 'q', to_jsonb(n)) FROM generate_series(1, 500) n",
           daily())
    db.run("UPDATE errand._cron SET next_run_at = next_run_at - interval '1 day'")
    wait_for_ticks(db, 500)
    assert sorted(job.payload for job in db.claim("q", 1000)) == list(range(1, 501))


def test_passes_with_no_cron_to_fire_take_no_transaction_id(make_cluster, make_db):
    db = make_db(make_cluster(NO_UPKEEP))
    db.call("set_cron", "later", daily(), "q")
    db.call("set_cron", "locked", EVERY_SECOND, "q")
    editor = db.connect()
    with editor.transaction():
        editor.call("pause_cron", "locked")
        db.run("SELECT pg_sleep(0.2)")
        before = db.value("SELECT pg_current_xact_id()::text::bigint")
        assert db.claim("none", wait="2.2s") == []
        assert db.value("SELECT pg_current_xact_id()::text::bigint") == before + 1


def test_crons_survive_a_dump(cluster, db, make_db):
    db.call("set_cron", "c", EVERY_SECOND, "q", {"a": 1}, "Asia/Tokyo", missed="all")
    db.call("set_cron", "paused", daily(), "q", overlap=False)
    db.call("pause_cron", "paused")
    wait_for_ticks(db, 1)
    copy = make_db(cluster, extension=False)
    dump = cluster.directory / f"{db.name}.dump"
    cluster.run("pg_dump", "-Fc", "-f", dump, db.name)
    cluster.run("pg_restore", "--exit-on-error", "-d", copy.name, dump)

    assert cron(copy, "paused") == cron(db, "paused")
    assert steps(wait_for_ticks(copy, len(ticks(copy)) + 1)) == {SECOND}


def test_bad_arguments(cluster, db):
    good = {"name": "c", "spec": "@daily", "queue": "q"}
    for argument, value, sqlstate in [
        ("name", None, "22004"), ("spec", None, "22004"), ("queue", None, "22004"),
        ("name", "", "22023"), ("name", "n" * 129, "22023"), ("name", "a\nb", "22023"),
        ("spec", "daily", "22023"), ("queue", "a*", "22023"), ("missed", "never", "22023"),
        ("max_attempts", -1, "22023"), ("payload", {"big": "x" * 9_000_000}, "54000"),
    ]:
        with raises(sqlstate, argument):
            db.call("set_cron", **{**good, argument: value})
    for function in "drop_cron", "pause_cron", "resume_cron":
        with raises("22004", "name"):
            db.call(function, None)
    with raises("25006"), db.transaction():
        db.run("SET TRANSACTION READ ONLY")
        db.call("set_cron", **good)
    assert cron(db) is None
