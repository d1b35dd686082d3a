"""The soak runs, and its history tells a fault from a commit that was free to be lost."""

import pytest

from tools.soak import SETTINGS, Soak
from tools.soak_history import History


def enqueue(history, synchronous):
    jobs = history.begin_enqueue(1)
    history.end_enqueue(jobs, jobs, history.now(), synchronous)
    return jobs[0]


def complete(history, job, synchronous):
    history.begin_complete([job])
    history.end_complete([job], [job], history.now(), synchronous)


def test_a_few_kills_lose_nothing(stage, make_cluster):
    if not (stage.bindir / "pg_repack").exists():
        pytest.skip(f"pg_repack is not installed for {stage.version}")
    totals = Soak(make_cluster(SETTINGS, allow_kills=True)).run(kills=3)
    assert totals["kills of the server"] + totals["kills of one process"] == 3
    assert totals["jobs completed"] and totals["runs of pg_repack"]


def test_a_kill_really_loses_asynchronous_commits(make_cluster, make_db):
    db = make_db(make_cluster(SETTINGS))
    # The WAL writer may happen to save a commit, so this tries several times.
    for _ in range(10):
        durable = db.enqueue("q")
        db.run("SET synchronous_commit = off")
        ids = [db.enqueue("q") for _ in range(3)]
        db.cluster.kill()
        db.cluster.start()
        db.reconnect()
        assert db.state(durable) == "ready"
        if db.state(ids[-1]) is None:
            return
    pytest.fail("every asynchronous commit survived")


def test_an_enqueue_may_be_lost_only_after_the_last_synchronous_commit():
    history = History()
    before, synchronous = enqueue(history, False), enqueue(history, True)
    enqueue(history, False)
    history.begin_enqueue(1)
    assert history.check([]) == [
        f"job {job} is lost after a durable enqueue" for job in (before, synchronous)]
    assert history.totals["asynchronous enqueues undone"] == 1


def test_a_synchronous_commit_saves_none_that_overlaps_it():
    history = History()
    jobs, sent = history.begin_enqueue(1), history.now()
    enqueue(history, False)
    history.end_enqueue(jobs, jobs, sent, True)
    assert history.check(jobs) == []


def test_a_job_that_survived_one_crash_must_survive_the_next():
    history = History()
    job = enqueue(history, False)
    assert history.check([job]) == []
    assert history.check([]) == [f"job {job} is lost after a durable enqueue"]


def test_only_a_completion_that_was_not_durable_may_be_undone():
    history = History()
    durable, undone, in_doubt = (enqueue(history, True) for _ in range(3))
    complete(history, durable, True)
    complete(history, undone, False)
    history.begin_complete([in_doubt])
    assert history.check([durable, undone]) == [f"job {durable} is back after a durable completion"]
    assert history.totals["asynchronous completions undone"] == 1
    complete(history, undone, True)
    assert history.check([durable]) == []


def test_a_second_completion_is_a_fault_before_and_after_a_crash():
    history = History()
    job = enqueue(history, True)
    complete(history, job, False)
    for _ in range(2):
        complete(history, job, False)
        assert history.check([]) == [f"job {job} was completed twice, or never enqueued"]
