#!/usr/bin/env python3
"""Relays an outbox table to errand, for a database that cannot have the extension.

    psql 'host=managed dbname=app' -f outbox.sql
    python3 relay.py 'host=managed dbname=app' 'host=queue dbname=errand'

Kill it at any moment, and run as many as you like. A row is deleted only after
its job has committed, so no job is lost. A row that is relayed again finds its
key held, so none is doubled.
"""

import sys
import time
from typing import Any

import psycopg

Connection = psycopg.Connection[Any]

# A row that was sent but not deleted must be sent again within this time, or its job is doubled.
REMEMBER_FOR = "7 days"
# Each row has a savepoint, and PostgreSQL tracks 64 of them cheaply.
BATCH_SIZE = 60
IDLE_SECONDS = 0.2

TAKE = """
    DELETE FROM outbox WHERE id IN (
        SELECT id FROM outbox WHERE error IS NULL ORDER BY id LIMIT %s FOR UPDATE SKIP LOCKED)
    RETURNING id, key::text, queue, payload::text, priority, run_at"""
ENQUEUE = """
    SELECT errand.enqueue(%s, %s::jsonb, %s, run_at => %s,
                          unique_key => %s, unique_for => %s::interval)"""
SET_ASIDE = """
    INSERT INTO outbox (key, queue, payload, priority, run_at, error)
    VALUES (%s, %s, %s, %s, %s, %s)"""

# What errand raises for a job that it will never take, such as one with a bad queue name.
REFUSALS = (psycopg.DataError, psycopg.errors.ProgramLimitExceeded,
            psycopg.errors.InsufficientPrivilege)


def relay_batch(app: Connection, errand: Connection) -> int:
    """Returns how many rows it took. The inner transaction, errand's, commits first."""
    with app.transaction(), errand.transaction():
        rows = sorted(app.execute(TAKE, (BATCH_SIZE,)))
        for _, key, queue, payload, priority, run_at in rows:
            try:
                with errand.transaction():
                    errand.execute(ENQUEUE, (queue, payload, priority, run_at, key, REMEMBER_FOR))
            except REFUSALS as error:
                app.execute(SET_ASIDE, (key, queue, payload, priority, run_at, str(error)))
    return len(rows)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(f"usage: {sys.argv[0]} APPLICATION_DATABASE ERRAND_DATABASE")
    with psycopg.connect(sys.argv[1], autocommit=True) as app, \
            psycopg.connect(sys.argv[2], autocommit=True) as errand:
        errand.execute("SET synchronous_commit = on")
        while True:
            if relay_batch(app, errand) == 0:
                time.sleep(IDLE_SECONDS)


if __name__ == "__main__":
    main()
