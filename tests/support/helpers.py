"""What tests import: `from helpers import background, raises, wait_until`.

The fixtures are in conftest.py.
"""

import contextlib
import os
import threading
from concurrent.futures import Future

import psycopg
import pytest
from psycopg import sql
from psycopg.rows import namedtuple_row
from psycopg.types.json import Jsonb, JsonbDumper

from tools.cluster import free_port, wait_until

__all__ = [
    "NO_UPKEEP", "SANITIZED", "Database", "Session", "background", "free_port", "raises",
    "wait_until", "wait_until_empty",
]

# AddressSanitizer maps terabytes and holds on to freed memory, so no bound on memory applies there.
SANITIZED = os.environ.get("ERRAND_FLAVOUR") == "sanitize"

# Settings for a test that expects nothing to be written. Autovacuum takes transaction ids, and
# so does the scheduler when it stores the history, which it does as each minute ends.
NO_UPKEEP = {"autovacuum": "off", "errand.keep_history": 0}


@contextlib.contextmanager
def raises(sqlstate, match=None):
    """Expect a database error with this SQLSTATE, whose text matches `match`.

    The text includes the detail and hint. Yields pytest's ExceptionInfo.
    """
    with pytest.raises(psycopg.Error, match=match) as caught:
        yield caught
    assert caught.value.sqlstate == sqlstate, f"{caught.value.sqlstate}: {caught.value}"


def background(function, *args, **kwargs):
    """Call a function in a thread. Returns a Future: use .result(timeout)."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def wait_until_empty(find, timeout=30):
    """Wait until find() returns nothing. A failure shows what it still returns."""
    try:
        wait_until(lambda: not find(), timeout)
    except TimeoutError:
        left = find()
        assert not left, left


class _DictDumper(JsonbDumper):
    def dump(self, obj):
        return super().dump(Jsonb(obj))


class Session(psycopg.Connection):
    """A psycopg connection in autocommit mode, with shorthands.

    Rows are named tuples. Parameters are written %s, and a dict is sent as
    jsonb. For a transaction, run("BEGIN") or use `with session.transaction()`.
    """

    @classmethod
    def open(cls, dsn):
        session = cls.connect(dsn, autocommit=True, row_factory=namedtuple_row)
        session.adapters.register_dumper(dict, _DictDumper)
        session.prepare_threshold = None
        return session

    @property
    def pid(self):
        return self.info.backend_pid

    def run(self, query, *params):
        """Run a statement, or several if there are no parameters."""
        return self.execute(query, params or None)

    def rows(self, query, *params):
        return self.run(query, *params).fetchall()

    def row(self, query, *params):
        """The only row, or None."""
        rows = self.rows(query, *params)
        assert len(rows) <= 1, rows
        return rows[0] if rows else None

    def column(self, query, *params):
        return [row[0] for row in self.rows(query, *params)]

    def value(self, query, *params):
        """The first column of the only row, or None."""
        row = self.row(query, *params)
        return row[0] if row else None

    def call_rows(self, function, /, *args, **named):
        """The rows of errand.FUNCTION(args, name => value, ...)."""
        arguments = [sql.SQL("%s")] * len(args)
        arguments += [sql.SQL("{} => %s").format(sql.Identifier(name)) for name in named]
        query = sql.SQL("SELECT * FROM errand.{}({})").format(
            sql.Identifier(function), sql.SQL(", ").join(arguments))
        return self.rows(query, *args, *named.values())

    def call(self, function, /, *args, **named):
        """The value of errand.FUNCTION: call("cancel", 7)."""
        (row,) = self.call_rows(function, *args, **named)
        return row[0]

    def enqueue(self, *args, **named):
        return self.call("enqueue", *args, **named)

    def claim(self, *args, **named):
        """The list of jobs claimed."""
        return self.call_rows("claim", *args, **named)

    def claim_one(self, queue, wait="30s", **named):
        """Wait for a job, which must come, and return it."""
        (job,) = self.claim(queue, wait=wait, **named)
        return job

    def job(self, id):
        """Its row in errand.jobs, or None."""
        return self.row("SELECT * FROM errand.jobs WHERE id = %s", id)

    def state(self, id):
        return self.value("SELECT state FROM errand.jobs WHERE id = %s", id)

    def queue(self, name):
        """Its row in errand.queues, or None."""
        return self.row("SELECT * FROM errand.queues WHERE queue = %s", name)

    def next_xid(self):
        """It changes whenever a transaction that has an id ends, in any database."""
        return self.value("SELECT pg_snapshot_xmax(pg_current_snapshot())::text")

    def wait_for_state(self, id, state):
        """Wait until a job is in that state (None: gone), and return its row."""
        wait_until(lambda: self.state(id) == state, what=f"job {id} to be {state}")
        return self.job(id)

    def wait_for_waiters(self, queue, count=1):
        """Wait until exactly `count` consumers sleep on a queue."""
        query = "SELECT coalesce(sum(waiters), 0) FROM errand.queues WHERE queue = %s"
        wait_until(lambda: self.value(query, queue) == count, what=f"{count} waiters on {queue}")

    def wait_until_blocked(self, pid):
        """Wait until the backend with that pid waits for a lock."""
        wait_until(lambda: self.value("SELECT pg_blocking_pids(%s)", pid), what="a lock wait")

    def check_indexes(self, thoroughly=False):
        """Have amcheck hold each of errand's B-trees against its table."""
        check = "bt_index_parent_check(oid, true, true)" if thoroughly else (
            "bt_index_check(oid, true)")
        self.run("CREATE EXTENSION IF NOT EXISTS amcheck SCHEMA pg_catalog")
        for index in self.column("""
                SELECT c.oid FROM pg_class c JOIN pg_am a ON a.oid = relam AND amname = 'btree'
                JOIN pg_index ON indexrelid = c.oid AND indisvalid
                WHERE relnamespace = 'errand'::regnamespace AND pg_relation_size(indrelid) > 0"""):
            self.run(f"SELECT {check} FROM pg_class WHERE oid = %s", index)


class Database:
    """A database of a cluster. It has all the methods of a superuser's Session.

    That session is opened on first use, and again after reconnect().
    """

    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name
        self.dsn = cluster.dsn(name)
        self._sessions = []
        self._session = None

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        if self._session is None or self._session.closed:
            self._session = self.connect()
        return getattr(self._session, name)

    def connect(self, **options):
        """Another Session, closed after the test. Options are libpq's: user="ann"."""
        session = Session.open(self.cluster.dsn(self.name, **options))
        self._sessions.append(session)
        return session

    def reconnect(self):
        """Drop the default session, as is needed after a restart."""
        if self._session is not None:
            self._session.close()

    def disconnect(self):
        """Close every session, first ending any call that a thread is still in."""
        for session in self._sessions:
            while not session.lock.acquire(timeout=0.05):
                with contextlib.suppress(psycopg.Error):
                    session.cancel()
            session.close()
            session.lock.release()
        self._sessions.clear()
