"""Shorthands for the tests of workflows."""

from psycopg.types.json import Jsonb

from helpers import wait_until


def graph(db, queue, entries):
    return [row[0] for row in db.call_rows("enqueue_many", queue, Jsonb(entries))]


def complete(db, queue, result=None):
    """Claim the next job, complete it, and return its id."""
    job = db.claim_one(queue)
    db.call("complete", job.receipt, result)
    return job.id


def kill(db, queue):
    db.call("fail", db.claim_one(queue).receipt, "broken", permanent=True)


def states(db, *ids):
    return [db.state(id) for id in ids]


def inputs(db, id):
    return db.call_rows("inputs", id)


def steps(db, id):
    return [(row.step, row.value) for row in db.call_rows("steps", id)]


def settle(db):
    """Wait until the scheduler has done all that transactions have left to it."""
    wait_until(lambda: not db.value("SELECT EXISTS (SELECT FROM errand._followup)"),
               what="the follow-ups to be done")
