"""The background workers: promotion, reaping, pruning, and notifications."""

from datetime import timedelta

import pytest

from helpers import NO_UPKEEP, wait_until


def scheduler_of(db):
    return db.row("SELECT * FROM errand.workers"
                  " WHERE kind = 'scheduler' AND database = current_database()")


def let_the_scheduler_pass(db):
    """Return once it has promoted a job that fell due after this call."""
    db.wait_for_state(db.enqueue("marker", delay="20ms"), "ready")


def test_each_database_gets_a_scheduler_with_no_configuration(cluster, make_db):
    databases = [make_db(cluster) for _ in range(3)]
    ids = [db.enqueue("q", {"db": db.name}, delay="20ms") for db in databases]
    for db, id in zip(databases, ids):
        job = db.claim_one("q", max_jobs=10)
        assert (job.id, job.payload) == (id, {"db": db.name})
        backend = db.row("SELECT * FROM pg_stat_activity WHERE pid = %s", scheduler_of(db).pid)
        assert backend.datname == db.name
        assert backend.backend_type.startswith("errand")
    assert databases[0].value("SELECT count(pid) FROM errand.workers WHERE kind = 'launcher'") == 1


def test_no_job_is_delivered_before_its_time(db):
    db.run("SELECT errand.enqueue('q', delay => n * interval '7ms') FROM generate_series(1, 40) n")
    for _ in range(40):
        assert db.value("SELECT clock_timestamp() >= run_at FROM errand.claim('q', wait => '30s')")


def test_jobs_that_fall_due_together_are_ready_in_time_and_id_order(db):
    with db.transaction():  # they all fall due before the scheduler can see any
        ids = db.column(
            "SELECT errand.schedule('q', '{}', now() + '1s' + (n * 7 % 5) * interval '1ms')"
            " FROM generate_series(1, 2500) n")
        db.run("SELECT pg_sleep_until(now() + '1010ms')")
    wait_until(lambda: db.queue("q").ready == len(ids))
    jobs = db.claim("q", len(ids))
    assert [job.id for job in jobs] == [
        job.id for job in sorted(jobs, key=lambda job: (job.run_at, job.id))]


def test_a_promoted_job_joins_the_back_of_its_priority(db):
    with db.transaction():
        delayed, first = db.enqueue("q", delay="1s"), db.enqueue("q")
    db.wait_for_state(delayed, "ready")
    last = db.enqueue("q")
    assert [job.id for job in db.claim("q", 3)] == [first, delayed, last]


def test_a_job_whose_lease_lapses_keeps_its_place(db):
    ids = [db.enqueue("q") for _ in range(3)]
    db.claim_one("q", lease="20ms")
    db.wait_for_state(ids[0], "ready")
    assert [(job.id, job.attempt) for job in db.claim("q", 3)] == list(zip(ids, [2, 1, 1]))


def test_a_job_that_keeps_killing_its_worker_ends_up_dead(db):
    id = db.enqueue("q", max_attempts=3)
    assert [db.claim_one("q", lease="10ms").attempt for _ in range(3)] == [1, 2, 3]
    job = db.wait_for_state(id, "dead")
    assert "lease" in job.last_error
    assert job.finished_at is not None


def test_an_extended_lease_does_not_lapse_at_its_old_time(db):
    id = db.enqueue("q")
    with db.transaction():
        db.call("extend", db.claim_one("q", lease="1ms").receipt, "1h")
    let_the_scheduler_pass(db)
    assert db.state(id) == "running"


def test_a_locked_job_holds_up_no_other_and_is_served_later(db):
    db.enqueue("q")
    with db.transaction():
        held, due = db.claim_one("q", lease="1s"), db.enqueue("q", delay="1s")
    locker = db.connect()
    locker.run("BEGIN")
    locker.call("complete", held.receipt)
    locker.call("cancel", due)

    db.wait_for_state(db.enqueue("q", delay="1s"), "ready")
    locker.run("ROLLBACK")
    db.wait_for_state(held.id, "ready")
    db.wait_for_state(due, "ready")


def test_backoff_doubles_up_to_its_cap_less_jitter(db):
    db.call("configure_queue", "q", backoff="100s", max_backoff="500s")
    id = db.enqueue("q")
    delays = []
    for full in (100, 200, 400, 500, 500, 500):
        receipt = db.claim_one("q").receipt
        before = db.value("SELECT clock_timestamp()")
        assert db.call("fail", receipt) == "scheduled"
        after, run_at = db.row("SELECT clock_timestamp(), run_at FROM errand.jobs")
        assert before + timedelta(seconds=full * 0.75) <= run_at <= after + timedelta(seconds=full)
        delays.append((run_at - before).total_seconds() / full)
        db.call("reschedule", id, "2001-01-01")
    assert min(delays) < 0.99, "there is no jitter"


def test_backoff_does_not_overflow_after_many_attempts(db):
    db.call("configure_queue", "q", max_attempts=0)
    db.enqueue("q")
    for _ in range(70):
        db.call("fail", db.claim_one("q").receipt, retry_in="0")
    db.call("fail", db.claim_one("q").receipt)
    assert db.value("SELECT run_at - now() BETWEEN '40min' AND '1h' FROM errand.jobs")


def finish(db, queue, state):
    id = db.enqueue(queue)
    if state == "cancelled":
        db.call("cancel", id)
    elif state == "dead":
        db.call("fail", db.claim_one(queue).receipt, permanent=True)
    else:
        db.call("complete", db.claim_one(queue).receipt)
    return id


@pytest.mark.parametrize("setting, pruned", [
    ("keep_completed", {"completed", "cancelled"}), ("keep_dead", {"dead"}),
])
@pytest.mark.parametrize("set_first", [True, False])
def test_history_is_pruned_by_its_queues_setting(db, setting, pruned, set_first):
    states = ("completed", "cancelled", "dead")
    if set_first:
        db.call("configure_queue", "q", **{setting: "50ms"})
    other = {state: finish(db, "other", state) for state in states}
    ids = {state: finish(db, "q", state) for state in states}
    if not set_first:
        db.call("configure_queue", "q", **{setting: "50ms"})

    for state in pruned:
        db.wait_for_state(ids.pop(state), None)
    for state, id in [*ids.items(), *other.items()]:
        assert db.state(id) == state


def test_one_transaction_turns_off_the_schedulers_of_two_databases(cluster, db, make_db):
    both = (db, make_db(cluster))
    for each in both:
        let_the_scheduler_pass(each)
    db.run("".join(f"ALTER DATABASE {each.name} SET errand.scheduler = off;" for each in both))
    for each in both:
        wait_until(lambda: getattr(scheduler_of(each), "state", None) == "off")


def test_the_scheduler_can_be_turned_off_for_one_database(cluster, db, make_db):
    def set_scheduler(value):
        db.run(f"ALTER DATABASE {db.name} SET errand.scheduler = {value}")

    set_scheduler("off")
    wait_until(lambda: "errand.scheduler" in (getattr(scheduler_of(db), "detail", None) or ""))
    lapsed = db.enqueue("q")
    db.claim_one("q", lease="0")
    due = db.enqueue("q", delay="5ms")
    let_the_scheduler_pass(make_db(cluster))
    assert (db.state(lapsed), db.state(due)) == ("running", "scheduled")

    set_scheduler("on")
    db.wait_for_state(lapsed, "ready")
    db.wait_for_state(due, "ready")


def test_idleness_takes_no_transaction_id(make_cluster, make_db):
    db = make_db(make_cluster(NO_UPKEEP))
    db.enqueue("q", delay="1h")
    finish(db, "q", "completed")
    db.enqueue("q")
    db.claim_one("q", lease="1h")
    listener = Listener(db)
    let_the_scheduler_pass(db)
    listener.hears("marker")

    before = db.next_xid()
    db.cluster.reload()  # which wakes every worker
    assert db.claim("q", wait="1s") == db.claim("absent") == []
    assert db.value("CALL errand.wait('{q}', '500ms')") is None
    db.run("SELECT * FROM errand.queues, errand.workers")
    assert db.next_xid() == before


class Listener:
    def __init__(self, db):
        self.heard = []
        self.session = db.connect()
        self.session.add_notify_handler(self.heard.append)
        self.session.run("LISTEN errand")

    def hears(self, queue):
        """Wait for that queue's name. Returns all heard since the last call."""
        def arrived():
            self.session.run("SELECT")
            return any(note.payload == queue for note in self.heard)

        wait_until(arrived, what=f"a notification for {queue}")
        heard = self.heard[:]
        self.heard.clear()
        return heard


def test_notifications_are_merged_and_come_from_the_scheduler(db):
    listener = Listener(db)
    db.run("SELECT errand.enqueue('é q') FROM generate_series(1, 500)")
    heard = listener.hears("é q")
    assert {note.pid for note in heard} == {scheduler_of(db).pid}
    db.enqueue("marker")
    heard += listener.hears("marker")
    assert len(heard) < 10


def test_every_gain_of_claimable_work_is_announced(db):
    listener = Listener(db)
    id = db.enqueue("q", delay="10ms")
    listener.hears("q")
    db.call("release", db.claim_one("q").receipt)
    listener.hears("q")
    db.claim_one("q", lease="10ms")
    listener.hears("q")
    with db.transaction(force_rollback=True):
        db.claim_one("q")
    listener.hears("q")
    db.call("pause_queue", "q")
    db.call("resume_queue", "q")
    listener.hears("q")
    db.call("cancel", id)
    db.call("retry", id)
    listener.hears("q")
    db.run(f"BEGIN; SELECT errand.enqueue('prepared'); PREPARE TRANSACTION '{db.name}'")
    db.run(f"COMMIT PREPARED '{db.name}'")
    listener.hears("prepared")


def test_what_is_not_claimable_is_not_announced(db):
    listener = Listener(db)
    with db.transaction(force_rollback=True):
        db.enqueue("undone")
    db.enqueue("later", delay="1h")
    db.enqueue("marker")
    assert {note.payload for note in listener.hears("marker")} == {"marker"}
