"""examples/worker.py with the handlers that test_workers.py needs. cases.mjs has the same."""

import asyncio
import json
import os
import sys
import time

from worker import Permanent, Worker


def say(text):
    os.write(1, f"{text}\n".encode())


def pass_gate():
    while not os.path.exists("gate"):
        time.sleep(0.01)


def gated(job):
    pass_gate()
    return job.payload.get("result")


async def gated_elsewhere(job):
    """Python waits for this kind of thread before it exits."""
    await asyncio.to_thread(pass_gate)


def until_stopped(job):
    job.stopped.wait()
    say(f"stopped {job.id}")
    return "too late"


def fail(job):
    kind = Permanent if job.payload.get("permanent") else ValueError
    raise kind("nul \0 half \ud800 euro € " + "x" * job.payload.get("padding", 0))


def circle(job):
    result = []
    result.append(result)
    return result


def two_steps(job):
    def act(key):
        say(key)
        return key

    first = job.step("first", act)
    return [first, job.step("second", lambda key: pass_gate() or act(key))]


def workflow(job):
    job.step("greet", say)
    job.sleep("nap", 3600)
    children = job.spawn("parts", [{"payload": {"case": "echo", "result": n}} for n in (1, 2)])
    job.wait("join", after=children)
    paid = job.wait("payment", signals=["paid"], timeout=3600)
    return [sum(child["result"] for child in job.inputs()), paid["value"]]


async def later(job):
    await asyncio.sleep(0)
    return "done"


def follow_up(job):
    job.db.execute("SELECT errand.enqueue(%s)", [job.payload["queue"]])
    return job.traceparent


def write(job):
    def insert(text):
        job.db.execute("INSERT INTO written VALUES (%s, %s)", [job.id, text])

    job.step("kept", lambda key: insert("step"))
    try:
        job.step("undone", lambda key: insert("failed step") or 1 / 0)
    except ZeroDivisionError:
        insert("end")
    say(f"wrote {job.id}")
    pass_gate()


CASES = {
    "echo": lambda job: job.payload.get("result"),
    "dirty": lambda job: {"nul \0": ["half \ud800"]},
    "long": lambda job: "x" * job.payload["length"],
    "nap": lambda job: job.wait("nap", signals=["wake"]),
    **{case.__name__: case for case in (
        gated, gated_elsewhere, until_stopped, fail, circle, two_steps, workflow, later, follow_up,
        write)},
}


def handle(job):
    say(f"started {job.id}")
    return CASES[job.payload["case"]](job)


class Telling(Worker):
    def stop(self):
        super().stop()
        say("stopping")


Telling(os.environ["ERRAND_DSN"], sys.argv[2:], handle, **json.loads(sys.argv[1])).run()
