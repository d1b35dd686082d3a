#!/usr/bin/env python3
"""A worker whose database effects happen exactly once for each job.

    CREATE TABLE greetings (job_id bigint PRIMARY KEY, text text NOT NULL);
    SELECT errand.enqueue('greetings', '{"name": "world"}');

    python3 worker.py 'dbname=app' greetings

Run as many as you like. SIGTERM or Ctrl-C ends one after its current job.
"""

import logging
import signal
import sys
import threading
from typing import Any

import psycopg
from psycopg.rows import DictRow, dict_row

Connection = psycopg.Connection[DictRow]
Job = dict[str, Any]

RECEIPT_ENDED = "EQ001"

log = logging.getLogger("worker")
stopping = threading.Event()


def handle(conn: Connection, job: Job) -> None:
    """The work. Replace it with yours; an exception makes the job retry."""
    text = f"Hello, {job['payload']['name']}!"
    conn.execute("INSERT INTO greetings VALUES (%s, %s)", (job["id"], text))


def claim(conn: Connection, queue: str, wait: str = "0") -> Job | None:
    return conn.execute("SELECT * FROM errand.claim(%s, wait => %s)", (queue, wait)).fetchone()


def run_job(conn: Connection, job: Job) -> Job | None:
    """Returns the next job, if one was ready."""
    try:
        # The work, its completion and the next claim share one commit. That
        # claim must not wait, or the finished work would stay uncommitted.
        with conn.transaction():
            handle(conn, job)
            conn.execute("SELECT errand.complete(%s)", (job["receipt"],))
            next_job = None if stopping.is_set() else claim(conn, job["queue"])
        log.info("job %s completed", job["id"])
        return next_job
    except Exception as error:
        if isinstance(error, psycopg.Error) and error.sqlstate == RECEIPT_ENDED:
            log.warning("job %s is no longer ours, so its work was rolled back", job["id"])
            return None
        log.warning("job %s failed on attempt %s: %r", job["id"], job["attempt"], error)
        conn.execute("SELECT errand.fail(%s, %s, lost_ok => true)", (job["receipt"], repr(error)))
        return None


def work(conn: Connection, queue: str) -> None:
    while not stopping.is_set():
        # This returns as soon as there is a job: the wait only bounds a shutdown.
        job = claim(conn, queue, wait="2s")
        # Each claim is committed before its work, so the attempt counts even if we crash.
        while job:
            job = run_job(conn, job)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(f"usage: {sys.argv[0]} CONNECTION_STRING QUEUE")
    dsn, queue = sys.argv[1:]
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())

    while not stopping.is_set():
        try:
            with psycopg.connect(dsn, autocommit=True, row_factory=dict_row) as conn:
                work(conn, queue)
        except psycopg.OperationalError as error:
            # A job that we held comes back when its lease lapses.
            log.warning("reconnecting: %s", error)
            stopping.wait(1)


if __name__ == "__main__":
    main()
