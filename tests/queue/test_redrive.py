"""redrive. ERRAND_REDRIVE_JOBS=1000000 runs the large one at full size."""

import os
import re
import time
from pathlib import Path

from helpers import SANITIZED, background, raises

JOBS = int(os.environ.get("ERRAND_REDRIVE_JOBS", 30_000))


def dead_letters(db, queue, *jobs):
    """Enqueues a job for each dict of options, and fails it for good."""
    db.call("configure_queue", queue, dead_letter_queue="dlq")
    ids = []
    for options in jobs:
        ids.append(db.enqueue(queue, **options))
        db.call("fail", db.claim_one(queue).receipt, "broken", permanent=True)
    return ids


def drain(db, queue):
    ids = []
    while jobs := db.claim(queue):
        ids.append(jobs[0].id)
        db.call("complete", jobs[0].receipt)
    return ids


def warnings_of(db):
    heard = []
    db.add_notice_handler(lambda notice: heard.append(notice.message_primary))
    return heard


def test_each_job_goes_to_its_own_source_oldest_first(db):
    large = {"text": "x" * 100_000}
    first, second = dead_letters(db, "a", {"priority": 5, "payload": large}, {"priority": -5})
    third, fourth = dead_letters(db, "b", {}, {})
    native = db.enqueue("dlq")
    assert db.call("redrive", "dlq", 0) == 0
    assert db.call("redrive", "dlq", 1) == 1
    job = db.job(first)
    assert (job.queue, job.source_queue, job.attempt, job.last_error, job.payload) == (
        "a", None, 0, "broken", large)
    assert db.call("redrive", "dlq") == 3 and db.call("redrive", "dlq") == 0
    assert [drain(db, queue) for queue in ("a", "b", "dlq")] == [
        [second, first], [third, fourth], [native]]


def test_waiting_and_dead_jobs_go_and_the_rest_stay(db):
    running, completed, dead, scheduled, cancelled, ready = dead_letters(db, "q", *[{}] * 6)
    receipts = [job.receipt for job in db.claim("dlq", 4)]
    db.call("complete", receipts[1])
    db.call("fail", receipts[2], permanent=True)
    db.call("fail", receipts[3], retry_in="1h")
    db.call("cancel", cancelled)
    run_at = db.job(scheduled).run_at
    assert db.call("redrive", "dlq") == 3
    assert db.column("SELECT id FROM errand.jobs WHERE queue = 'dlq' ORDER BY id") == [
        running, completed, cancelled]
    assert drain(db, "q") == [dead, ready] and db.job(scheduled).run_at == run_at


def test_a_group_keeps_its_order_whatever_befell_it(db):
    ids = dead_letters(db, "q", *[{"group_key": "g"}] * 5)
    db.call("fail", db.claim_one("dlq").receipt, retry_in="0")
    db.call("fail", db.claim_one("dlq").receipt, permanent=True)
    db.call("fail", db.claim_one("dlq").receipt, retry_in="1h")
    assert [db.state(id) for id in ids] == ["dead", "scheduled"] + ["blocked"] * 3
    assert db.call("redrive", "dlq", 3) == 3 and db.state(ids[3]) == "ready"
    assert db.call("redrive", "dlq") == 2
    assert drain(db, "q") == ids


def test_a_job_whose_key_is_held_is_passed_over_with_a_warning(db):
    held, first, twin, plain = dead_letters(
        db, "q", {"unique_key": "held"}, {"unique_key": "k"}, {"unique_key": "k"}, {})
    holder = db.enqueue("q", unique_key="held")
    heard = warnings_of(db)
    assert db.call("redrive", "dlq", 2) == 2
    assert [int(re.search(r"job (\d+)", text)[1]) for text in heard] == [held, twin]
    assert drain(db, "q") == [holder, first, plain]
    assert db.call("redrive", "dlq") == 2


def test_the_warnings_are_few(db):
    dead_letters(db, "q", *[{"unique_key": "k"}] * 16)
    heard = warnings_of(db)
    assert db.call("redrive", "dlq") == 1
    assert len(heard) == 11 and "15 jobs in all" in heard[-1]


def test_two_redrives_move_each_job_once(db):
    ids = dead_letters(db, "q", {}, {"group_key": "g"}, {"group_key": "g"}, {"unique_key": "k"})
    first, second = db.connect(), db.connect()
    first.run("BEGIN")
    assert first.call("redrive", "dlq", 2) == 2
    rest = background(second.call, "redrive", "dlq")
    db.wait_until_blocked(second.pid)
    first.run("COMMIT")
    assert rest.result(30) == 2 and sorted(drain(db, "q")) == ids


def test_a_redrive_that_raises_moves_nothing(db, make_role):
    dead_letters(db, "a", {})
    dead_letters(db, "b", {})
    role = make_role()
    db.call("grant_access", role, "admin", "dlq")
    db.call("grant_access", role, "produce", "a")
    with raises("42501", '"b"'):
        db.connect(user=role).call("redrive", "dlq")
    assert db.queue("dlq").ready == 2


def test_a_large_redrive_runs_in_bounded_memory(db):
    def private_kb():
        status = Path(f"/proc/{operator.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s*(\d+)", status)[1])

    batch = {"jobs": [{"payload": {"text": "x" * 120}}] * 1000}
    db.call("configure_queue", "q", dead_letter_queue="dlq")
    started = time.monotonic()
    db.run("""SELECT count(*) FROM (SELECT errand.enqueue_many('q', %s -> 'jobs')
        FROM generate_series(1, %s)) ids""", batch, JOBS // 1000)
    enqueued = time.monotonic()
    while db.value("SELECT count(errand.fail(receipt, 'no', permanent => true))"
                   " FROM errand.claim('q', 10000, '1h')"):
        pass

    operator = db.connect(options="-cwork_mem=256kB")
    assert operator.call("redrive", "dlq", 1000) == 1000
    before = most = private_kb()
    redriving = time.monotonic()
    redrive = background(operator.call, "redrive", "dlq")
    while not redrive.done():
        most = max(most, private_kb())
        time.sleep(0.01)
    print(f"a second: {JOBS / (enqueued - started):.0f} enqueued,"
          f" {JOBS / (time.monotonic() - redriving):.0f} redriven; {most - before} kB more")
    assert redrive.result() == JOBS - 1000 and db.queue("q").ready == JOBS
    assert most - before < 2048 or SANITIZED
    ids = [job.id for job in db.claim("q", 10000)]
    assert ids == list(range(ids[0], ids[0] + 10000))
