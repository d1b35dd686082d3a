"""graphile-worker and pg-boss: pgbench replays the statements that they send."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from bench.programs import NODE_PACKAGES, node_rival
from bench.systems import PAYLOAD, QUEUE, Connection, Steps, System, gather, json_list
from tools.stage import run

# Stands for a batch's size in the statements recorded.
ANY_SIZE = "7777"


class NodeLibrary(System):
    def __init__(self, name: str, table: str, unfinished: str, fields: tuple[str, str]) -> None:
        """`unfinished` is a condition. `fields` name a job's queue and its payload."""
        self.name = name
        self.schema = table.partition(".")[0]
        self.unfinished = f"SELECT count(*) FROM {table} WHERE {unfinished}"
        self.empty = f"TRUNCATE {table}"
        self.version = NODE_PACKAGES[name]
        self._queue_field, self._payload_field = fields
        self._recorded: dict[str, list[str]] = {}

    def install(self, conn: Connection, environment: Mapping[str, str]) -> None:
        self._recorded = json.loads(
            run(*node_rival(self.name, "install", PAYLOAD, ANY_SIZE), env=environment))

    def single(self) -> Steps:
        enqueue, claim, complete = self._recorded["single"]
        return Steps(f"{enqueue};", f"{claim} \\gset job_", f"{complete};")

    def batch(self, size: int) -> Steps:
        enqueue, claim, complete = self._recorded["batch"]
        # Both claim by WITH ... UPDATE. That last UPDATE joins the WITH list.
        parts = re.fullmatch(r"(.*\)) (update .*)", claim.replace(ANY_SIZE, str(size)), re.I)
        assert parts, claim
        update = parts[2].replace("returning *", "returning jobs.*")  # or two columns are `id`
        return Steps(
            f"{enqueue};",
            f"{parts[1]}, claimed AS ({update})"
            f" SELECT {gather('id', self._payload_field)} FROM claimed \\gset",
            f"{complete};",
        )

    def jobs(self, count: int) -> str:
        job = f'{{"{self._queue_field}":"{QUEUE}","{self._payload_field}":{PAYLOAD}}}'
        return json_list(job, count)

    def waiter(self, count: int, gap: float, lead: float) -> list[str | Path]:
        return node_rival(self.name, "wait", PAYLOAD, count, gap, lead)


GRAPHILE_WORKER = NodeLibrary(
    "graphile-worker", "graphile_worker._private_jobs", "true", ("identifier", "payload"))
PG_BOSS = NodeLibrary("pg-boss", "pgboss.job", "state < 'completed'", ("name", "data"))
