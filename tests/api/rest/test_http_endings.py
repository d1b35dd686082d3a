"""GET /v1/jobs/{id}?wait= for a job that ends and leaves no row."""
# flake8: noqa: F401,F811

import contextlib

import pytest

from http_helpers import answered, api, frozen, queue, read_reply, server

SETTINGS = {"max_prepared_transactions": 2}


@pytest.fixture
def job(server, queue):
    """A running job, on a queue that keeps nothing."""
    server.db.call("configure_queue", queue, keep_completed="0", keep_dead="0")
    server.db.enqueue(queue)
    return server.db.claim_one(queue, lease="10 min")


@contextlib.contextmanager
def watching(api, id):
    """The second request, on a later connection, is answered after the first is parked."""
    with api.start("GET", f"/v1/jobs/{id}?wait=120") as sock:
        api.get(f"/v1/jobs/{id}?wait=0.05").ok()
        assert not answered(sock)
        yield sock


def ended(job, state):
    return {"id": job.id, "queue": job.queue, "state": state, "ended": True}


@pytest.mark.parametrize("script, state", [
    ("SELECT errand.complete('{receipt}')", "completed"),
    ("SELECT errand.fail('{receipt}', permanent => true)", "dead"),
    ("SELECT errand.cancel({id})", "cancelled"),
    ("SELECT errand.drop_queue('{queue}', force => true)", None),
    ("BEGIN | SELECT errand.complete('{receipt}') | ROLLBACK | SELECT errand.cancel({id})",
     "cancelled"),
    ("BEGIN | SELECT errand.complete('{receipt}') | ROLLBACK"
     " | SELECT errand.drop_queue('{queue}', force => true)", None),
    ("BEGIN | SAVEPOINT a | SELECT errand.complete('{receipt}') | ROLLBACK TO a"
     " | SELECT errand.drop_queue('{queue}', force => true) | COMMIT", None),
    ("BEGIN | SAVEPOINT a | SELECT errand.complete('{receipt}') | RELEASE a | COMMIT",
     "completed"),
])
def test_the_reply_says_how_the_job_ended(server, api, job, script, state):
    with watching(api, job.id) as sock:
        for statement in script.format(**job._asdict()).split("|"):
            server.db.run(statement)
        assert read_reply(sock).ok() == ended(job, state)
    api.get(f"/v1/jobs/{job.id}?wait=1").refused(404, "P0002")


@pytest.mark.parametrize("verdict, state", [("COMMIT", "completed"), ("ROLLBACK", None)])
def test_a_prepared_ending_counts_only_once_committed(server, api, queue, job, verdict, state):
    with watching(api, job.id) as sock:
        server.db.run("BEGIN")
        server.db.call_rows("complete", job.receipt)
        server.db.run("PREPARE TRANSACTION 'p'")
        assert api.get(f"/v1/jobs/{job.id}?wait=0.1").ok()["state"] == "running"
        server.db.run(f"{verdict} PREPARED 'p'")
        if state is None:
            server.db.call("delete_job", job.id)
        assert read_reply(sock).ok() == ended(job, state)


def test_a_job_that_is_completed_over_http(api, job):
    with watching(api, job.id) as sock:
        api.post(f"/v1/receipts/{job.receipt}/complete").ok()
        assert read_reply(sock).ok() == ended(job, "completed")


def test_nothing_is_recorded_while_nobody_watches(server, api, job):
    session = server.db.connect()
    session.run("BEGIN")
    session.call_rows("complete", job.receipt)
    with watching(api, job.id) as sock:
        session.run("COMMIT")
        assert read_reply(sock).ok() == ended(job, None)


def test_a_job_that_is_pruned_before_its_watcher_looks(server, api, queue, job):
    server.db.call("configure_queue", queue, keep_completed="1 ms")
    with watching(api, job.id) as sock:
        with frozen(server):
            server.db.call_rows("complete", job.receipt)
            server.db.wait_for_state(job.id, None)
        assert read_reply(sock).ok() == ended(job, "completed")


def test_the_watcher_must_still_have_read_access(server, queue, job):
    role = server.role("read", queue=queue)
    server.db.call("grant_access", role, "read", "another")
    with watching(server.login(role), job.id) as sock:
        server.db.run("BEGIN")
        server.db.call("revoke_access", role, "read", queue)
        server.db.call_rows("complete", job.receipt)
        server.db.run("COMMIT")
        read_reply(sock).refused(403, "42501")
