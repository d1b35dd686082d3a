"""The routes that repair jobs: PATCH, lists of ids, redrive, and running a cron."""
# flake8: noqa: F401,F811

import json

import pytest

from helpers import wait_until
from http_helpers import api, queue, read_reply, server

ABSENT = 2**50


def running_job(server, queue, **fields):
    server.db.enqueue(queue, **fields)
    return server.db.claim_one(queue, lease="10 min")


def failed_job(server, queue, **fields):
    job = running_job(server, queue, **fields)
    server.db.call_rows("fail", job.receipt, "broken", permanent=True)
    return job.id


def change(api, verb, ids, **fields):
    return api.post(f"/v1/jobs/{verb}", {"ids": ids, **fields})


def patch(api, id, **fields):
    return api.request("PATCH", f"/v1/jobs/{id}", fields)


def test_patch_updates_and_reschedules(server, api, queue):
    id = api.enqueue(queue, payload=1, metadata={"a": 1})
    reply = patch(api, id, payload="x" * 5000, max_attempts=3, run_at="2031-05-01T09:00:00Z").ok()
    job = server.db.job(id)
    assert reply["state"] == job.state == "scheduled"
    assert (job.payload, job.metadata, job.max_attempts) == ("x" * 5000, {"a": 1}, 3)
    patch(api, id, payload=None, metadata={"b": 2}, max_attempts=None).ok()
    job = server.db.job(id)
    assert (job.payload, job.metadata, job.max_attempts) == (None, {"b": 2}, 3)


def test_patch_is_all_or_nothing(server, api, queue):
    dead = failed_job(server, queue)
    assert patch(api, dead, payload=2).ok()["state"] == "dead"
    patch(api, dead, payload=3, priority=1).refused(409, "55006", "reschedule")
    assert server.db.job(dead).payload == 2
    patch(api, running_job(server, queue).id, payload=2).refused(409, "55006", "running")
    patch(api, ABSENT, payload=2).refused(404, "P0002")


def test_only_the_fields_of_update_job_need_admin_access(server, api, queue):
    id = api.enqueue(queue)
    producer = server.login(server.role("produce"))
    patch(producer, id, priority=1).ok()
    patch(producer, id, priority=2, payload=2).refused(403, "42501")
    assert server.db.job(id).priority == 1


@pytest.mark.parametrize("verb, after", [
    ("retry", {"dead": "ready", "running": "ready"}),
    ("cancel", {"running": "cancelled", "ready": "cancelled"}),
    ("delete", {"dead": None, "running": None, "ready": None}),
    ("fail", {"running": "scheduled"})])
def test_a_list_skips_what_is_absent_or_in_the_wrong_state(server, api, queue, verb, after):
    server.db.call("configure_queue", queue, backoff="1 hour", max_backoff="1 hour")
    ids = {"dead": failed_job(server, queue), "running": running_job(server, queue).id,
           "ready": api.enqueue(queue)}
    assert change(api, verb, [ABSENT, *reversed(ids.values()), *ids.values()]).ok() == {
        "ids": [ids[state] for state in after],
        "skipped": [ids[state] for state in ids if state not in after] + [ABSENT]}
    for state, id in ids.items():
        assert server.db.state(id) == after.get(state, state)


def test_fail_takes_an_error_and_permanent(server, api, queue):
    id = running_job(server, queue).id
    change(api, "fail", [id], error="hung\0", permanent=True).ok()
    job = server.db.job(id)
    assert (job.state, job.last_error) == ("dead", "hung\ufffd")


def test_move_and_redrive_send_dead_letters_home(server, api, queue):
    letters = queue + ".dead"
    server.db.call("configure_queue", queue, dead_letter_queue=letters)
    ids = [failed_job(server, queue) for _ in range(5)]
    assert change(api, "move", ids[:1], queue=queue + "x").ok() == {"ids": ids[:1], "skipped": []}
    assert change(api, "move", ids[1:2]).ok()["ids"] == ids[1:2]
    assert api.post(f"/v1/queues/{letters}/redrive", {"max_jobs": 1}).ok() == {"moved": 1}
    assert [server.db.job(id).queue for id in ids] == [queue + "x", queue, queue, letters, letters]
    assert api.post(f"/v1/queues/{letters}/redrive").ok() == {"moved": 2}


def test_a_held_key_or_a_missing_right_undoes_the_whole_list(server, api, queue):
    target = queue + "x"
    free, keyed = api.enqueue(queue), api.enqueue(queue, unique_key="k")
    holder = api.enqueue(target, unique_key="k")
    change(api, "move", [free, keyed], queue=target).refused(409, "23505", f"job {keyed}: ")
    admin = server.login(server.role("admin", queue=queue))
    change(admin, "delete", [free, holder]).refused(403, "42501")
    change(admin, "move", [free], queue=target).refused(403, "42501")
    change(server.login(server.role("read")), "cancel", []).refused(403, "42501")
    assert server.db.job(free).queue == queue


@pytest.mark.parametrize("ids, code, text", [
    (None, "22004", "required"), (7, "22023", "array"), ({}, "22023", "array"),
    ([1, None], "22023", "null"), (["1"], "22023", "integer"), ([1.5], "22023", "1.5"),
    pytest.param([1] * 10001, "22023", "10000", id="too_many")])
def test_a_bad_list_is_refused(api, ids, code, text):
    change(api, "delete", ids).refused(400, code, text)


def test_the_longest_list(server, api, queue):
    ids = server.db.column("SELECT errand.enqueue(%s) FROM generate_series(1, 10000)", queue)
    assert change(api, "cancel", ids).ok() == {"ids": ids, "skipped": []}
    assert change(api, "cancel", []).ok() == {"ids": [], "skipped": []}


def test_overlapping_lists_do_not_deadlock(server, api, queue):
    """Cancelling "head" takes "behind" too, which would be out of order.

    Each list is padded so that it runs in a worker of its own, which waits for locks.
    """
    head = api.enqueue(queue, group_key="g")
    held, shared = api.enqueue(queue), api.enqueue(queue)
    behind = api.enqueue(queue, group_key="g")
    holder = server.db.connect()
    holder.run("BEGIN")
    holder.call("reschedule", held, priority=1)
    blocked = """SELECT count(*) FROM pg_stat_activity
        WHERE backend_type = 'errand http offload' AND wait_event_type = 'Lock'"""

    def start(ids):
        body = json.dumps({"ids": ids}).encode().ljust(2_200_000)
        return server.login().start("POST", "/v1/jobs/cancel", body)

    with start([shared, held, head]) as first:
        wait_until(lambda: server.db.value(blocked) == 1)
        with start([behind, shared]) as second:
            assert read_reply(second).ok() == {"ids": [shared, behind], "skipped": []}
        holder.close()
        assert read_reply(first).ok() == {"ids": [head, held], "skipped": [shared]}


def test_running_a_cron(server, api, queue):
    due = api.request("PUT", "/v1/crons/yearly", {"spec": "@yearly", "queue": queue, "payload": 5})
    job = server.db.job(api.post("/v1/crons/yearly/run").ok()["id"])
    assert (job.queue, job.state, job.payload) == (queue, "ready", 5)
    assert api.get("/v1/crons").ok()["crons"][0]["next_run_at"] == due.ok()["next_run_at"]
    api.post("/v1/crons/absent/run").refused(404, "P0002", "absent")
