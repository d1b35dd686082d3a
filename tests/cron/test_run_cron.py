"""run_cron, and what a cron passes on to its jobs."""

from datetime import timedelta

from helpers import raises, wait_until

MINUTE = timedelta(minutes=1)


def cron(db):
    return db.row("SELECT * FROM errand.crons")


def test_run_cron_makes_a_job_now_and_leaves_the_schedule(db):
    db.call("set_cron", "c", "@yearly", "q", {"n": 1}, priority=3, max_attempts=2, timeout="1 min")
    for _ in "running", "paused":
        before = cron(db)
        id = db.call("run_cron", "c")
        assert cron(db) == before._replace(last_job_id=id)
        job = db.job(id)
        assert (job.state, job.payload, job.priority, job.max_attempts, job.timeout, job.cron) == (
            "ready", {"n": 1}, 3, 2, MINUTE, "c")
        db.call("pause_cron", "c")
    assert db.call("run_cron", "other") is None and db.job(db.enqueue("q")).cron is None


def test_a_ticks_job_has_the_crons_name_and_timeout(db):
    db.call("set_cron", "c", "@every 1s", "q", timeout="1 min")
    job = db.job(db.claim_one("q", lease="1h").id)
    assert (job.cron, job.lease_until - job.started_at) == ("c", MINUTE)


def test_no_tick_overlaps_a_run_by_hand(db):
    with db.transaction():
        first_tick = db.call("set_cron", "c", "@every 1s", "q", overlap=False)
        id = db.call("run_cron", "c")
    wait_until(lambda: cron(db).next_run_at > first_tick, what="a tick")
    assert db.column("SELECT id FROM errand.jobs") == [id]


def test_set_cron_replaces_and_checks_the_timeout(db):
    for timeout in None, MINUTE, 2 * MINUTE, None:
        db.call("set_cron", "c", "@yearly", "q", timeout=timeout)
        assert cron(db).timeout == timeout
    for timeout in "0", "-1s":
        with raises("22023", "timeout"):
            db.call("set_cron", "c", "@yearly", "q", timeout=timeout)


def test_run_cron_needs_admin(db, make_role):
    db.call("set_cron", "c", "@yearly", "q")
    role = make_role()
    db.call("grant_access", role, "produce", "q")
    with raises("42501"):
        db.connect(user=role).call("run_cron", "c")
    db.call("grant_access", role, "admin", "q")
    assert db.connect(user=role).call("run_cron", "c")
