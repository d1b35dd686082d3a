"""Sample traffic: a shop's queues, each in a different kind of health."""

import itertools
import math
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.types.json import Jsonb

from tools.cluster import Cluster

Connection = psycopg.Connection[Any]

SETUP = """
SELECT errand.configure_queue('emails', keep_completed => '10 min', max_attempts => 5);
SELECT errand.configure_queue('thumbnails', keep_completed => '10 min', lease => '5 s',
                              max_attempts => 1);
SELECT errand.configure_queue('webhooks', keep_completed => '10 min', max_attempts => 3,
                              tenant_max_running => 1, dead_letter_queue => 'webhooks-dead');
SELECT errand.configure_tenant('webhooks', 'shop-4', rate_limit => 1);
SELECT errand.configure_queue('payments', keep_completed => '10 min');
SELECT errand.configure_queue('search-index', keep_completed => '10 min', rate_limit => 8);
SELECT errand.configure_queue('reports', max_running => 2, timeout => '1 min');
SELECT errand.enqueue('exports', jsonb_build_object('account', n)) FROM generate_series(1, 42) n;
SELECT errand.pause_queue('exports');
SELECT errand.enqueue('shipping', jsonb_build_object('parcel', n)) FROM generate_series(1, 17) n;
SELECT errand.enqueue('reminders', jsonb_build_object('cart', n), delay => n * interval '1 h')
FROM generate_series(1, 120) n;
SELECT errand.set_cron('sales-report', '@every 15s', 'reports', '{"report": "sales"}');
SELECT errand.set_cron('digest', '0 9 * * mon-fri', 'emails', '{"template": "digest"}',
                       timezone => 'Europe/Paris');
SELECT errand.set_cron('reindex', '*/5 * * * *', 'search-index', '{"full": true}');
SELECT errand.set_cron('invoices', '0 3 L * *', 'exports', '{"kind": "invoices"}');
SELECT errand.cron_sql('analyze', '*/10 * * * *', 'ANALYZE ledger');
SELECT errand.subscribe('ledger', 'orders.*');
SELECT errand.subscribe('emails', 'orders.paid', '$.cents > 15000');
"""

# The database keeps the ledger itself.
HANDLER = """
CREATE TABLE ledger (entry jsonb);
SELECT errand.configure_queue('ledger', keep_completed => '10 min');
SELECT errand.set_handler('ledger', 'INSERT INTO ledger VALUES ($1)');
"""

# One workflow waits for a paused queue, and the other for a signal.
WORKFLOWS = """
SELECT errand.enqueue_many('reports', '[
    {"name": "north", "payload": {"report": "stock", "region": "north"}},
    {"name": "south", "payload": {"report": "stock", "region": "south"}},
    {"name": "accounts", "queue": "exports", "payload": {"account": "all"}},
    {"name": "year", "payload": {"report": "year"}, "after": ["north", "south", "accounts"]},
    {"queue": "emails", "payload": {"template": "year"}, "after": ["year"]},
    {"queue": "search-index", "payload": {"full": true}, "after": ["year"]}]');
SELECT errand.enqueue('refunds', '{"order": 7, "amount": 19.90}');
SELECT errand.checkpoint(receipt, 'check stock', '{"returned": true}'),
       errand.suspend(receipt, 'approval', signals => '{approved}', timeout => '2 days')
FROM errand.claim('refunds');
"""

TICK = 0.2


@dataclass
class Flow:
    queue: str
    per_second: float
    job: Callable[[int], dict[str, Any]]  # the arguments of the nth enqueue
    consumers: int
    seconds: float  # of work, on average
    failures: float = 0
    errors: tuple[str, ...] = ()
    crashes: float = 0
    topic: str | None = None  # where the payload of each completed job is published


FLOWS = [
    Flow("emails", 30, lambda n: {"payload": {"to": f"user{n}@example.com", "template": "receipt"}},
         consumers=3, seconds=0.06, failures=0.03, errors=("SMTP 451: try again later",)),
    Flow("thumbnails", 14, lambda n: {"payload": {"image": f"uploads/{n}.jpg", "width": 320},
                                      "priority": n % 3},
         consumers=3, seconds=0.2, crashes=0.01,
         failures=0.02, errors=("unsupported image format",)),
    Flow("webhooks", 6, lambda n: {"payload": {"url": "https://example.com/hook", "order": n},
                                   "tenant": f"shop-{random.choice((1, 1, 1, 1, 2, 2, 3, 4))}"},
         consumers=2, seconds=0.1, failures=0.35,
         errors=("HTTP 503 Service Unavailable", "connection timed out after 10 s")),
    Flow("payments", 5, lambda n: {"payload": {"order": n, "cents": random.randint(500, 20000)},
                                   "group_key": f"account-{random.randrange(3)}"},
         consumers=3, seconds=0.35, topic="orders.paid"),
    Flow("search-index", 7.5, lambda n: {"payload": {"product": n}}, consumers=1, seconds=0.02),
    Flow("reports", 0.05, lambda n: {"payload": {"report": "stock", "warehouse": n}},
         consumers=3, seconds=12),
]


class Traffic:
    """Producers and consumers, which run in threads inside a `with` block."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(sum(1 + flow.consumers for flow in FLOWS))

    def __enter__(self) -> "Traffic":
        with self._cluster.connect() as conn:
            conn.execute(HANDLER + SETUP + WORKFLOWS)
        self._tasks = [self._pool.submit(self._produce, flow) for flow in FLOWS]
        self._tasks += [self._pool.submit(self._consume, flow, f"{flow.queue}-{n + 1}")
                        for flow in FLOWS for n in range(flow.consumers)]
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._pool.shutdown()

    def wait(self) -> None:
        """Block until a thread fails, and raise its error."""
        for task in wait(self._tasks, return_when=FIRST_EXCEPTION).done:
            task.result()

    def _arrivals(self, flow: Flow) -> Iterator[int]:
        """How many jobs come in each tick. They come in waves."""
        period, phase = random.uniform(6, 12), random.uniform(0, math.tau)
        while not self._stop.wait(TICK):
            wave = 1 + 0.7 * math.sin(time.monotonic() / period + phase)
            yield int(flow.per_second * TICK * wave + random.random())

    def _produce(self, flow: Flow) -> None:
        numbers = itertools.count(1)
        with self._cluster.connect() as conn:
            for count in self._arrivals(flow):
                jobs = [flow.job(next(numbers)) for _ in range(count)]
                conn.execute("SELECT errand.enqueue_many(%s, %s)", [flow.queue, Jsonb(jobs)])

    def _consume(self, flow: Flow, name: str) -> None:
        with self._cluster.connect(application_name=name) as conn:
            while not self._stop.is_set():
                claim = "SELECT receipt, payload FROM errand.claim(%s, wait => '1 s')"
                for receipt, payload in conn.execute(claim, [flow.queue]).fetchall():
                    self._work(conn, flow, receipt, payload)

    def _work(self, conn: Connection, flow: Flow, receipt: str, payload: Any) -> None:
        # The job may be cancelled or purged from the dashboard meanwhile: hence lost_ok.
        seconds = flow.seconds * random.uniform(0.5, 1.5)
        steps = int(seconds)
        for done in range(steps):
            conn.execute("SELECT errand.extend(%s, progress => %s, lost_ok => true)",
                         [receipt, Jsonb({"done": done, "total": steps})])
            self._stop.wait(1)
        self._stop.wait(seconds - steps)

        if random.random() < flow.failures:
            conn.execute("SELECT errand.fail(%s, %s, lost_ok => true)",
                         [receipt, random.choice(flow.errors)])
        elif random.random() >= flow.crashes:
            conn.execute("SELECT errand.complete(%s, %s, lost_ok => true)",
                         [receipt, Jsonb({"took_ms": round(seconds * 1000)})])
            if flow.topic:
                conn.execute("SELECT errand.publish(%s, %s)", [flow.topic, Jsonb(payload)])
