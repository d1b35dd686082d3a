#!/usr/bin/env python3
"""A report that is split into parts, which run side by side, and then joined.

    CREATE TABLE sales (region text, amount integer);

    python3 report.py 'dbname=app' work     # as many of these as you like
    python3 report.py 'dbname=app' request  # prints the report when it is done
"""

import json
import sys
from typing import Any

import psycopg
from psycopg.types.json import Jsonb

Connection = psycopg.Connection[Any]


def request(conn: Connection) -> Any:
    """Enqueues the whole graph in one call, and waits for its last job."""
    regions = [region for (region,) in conn.execute("SELECT DISTINCT region FROM sales")]
    parts = [{"name": region, "queue": "report-parts", "payload": region} for region in regions]
    *_, (join,) = conn.execute(
        "SELECT errand.enqueue_many('reports', %s)", (Jsonb([*parts, {"after": regions}]),))

    [(state, report)] = conn.execute("CALL errand.wait_for(%s, '10 min')", (join,))
    if state != "completed":
        sys.exit(f"the report is {state}")
    return report


def make_part(conn: Connection, region: str) -> dict[str, int]:
    [(total,)] = conn.execute("SELECT sum(amount) FROM sales WHERE region = %s", (region,))
    return {region: total}


def join_parts(conn: Connection, job_id: int) -> dict[str, int]:
    """This runs only once every part has completed. If one dies, so does the report."""
    parts = conn.execute("SELECT result FROM errand.inputs(%s)", (job_id,))
    return {region: total for (part,) in parts for region, total in part.items()}


def work(conn: Connection) -> None:
    claim = """SELECT id, receipt, queue, payload
        FROM errand.claim_any('{reports, report-parts}', wait => '20s')"""
    while True:
        for job_id, receipt, queue, payload in conn.execute(claim):
            result = join_parts(conn, job_id) if queue == "reports" else make_part(conn, payload)
            conn.execute("SELECT errand.complete(%s, %s)", (receipt, Jsonb(result)))


def main() -> None:
    if len(sys.argv) != 3 or sys.argv[2] not in ("request", "work"):
        sys.exit(f"usage: {sys.argv[0]} CONNECTION_STRING request|work")
    with psycopg.connect(sys.argv[1], autocommit=True) as conn:
        if sys.argv[2] == "work":
            work(conn)
        else:
            print(json.dumps(request(conn), sort_keys=True))


if __name__ == "__main__":
    main()
