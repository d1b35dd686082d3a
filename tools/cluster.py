"""Throw-away PostgreSQL clusters with errand preloaded.

    with Stage() as stage, Cluster(stage, {"work_mem": "8MB"}).start() as cluster:
        with cluster.connect() as conn:
            conn.execute("CREATE EXTENSION errand")

Any role may connect without a password through the Unix socket, which is in a
private directory. TCP, on the loopback address only, asks for one.

ERRAND_SERVER_SETTINGS, such as "jit=off work_mem=1MB", adds to the settings of
every cluster.
"""

import atexit
import contextlib
import os
import random
import re
import shlex
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import make_conninfo

from tools.stage import SUPERUSER, Stage, clean_environment, run

T = TypeVar("T")
Settings = Mapping[str, object]

_CRASH = re.compile(r"terminated by signal|PANIC:|TRAP:|exited with exit code (?![012]\b)")
_SANITIZER = re.compile(r"(Address|UndefinedBehavior)Sanitizer|: runtime error: ")

_reservations: list[socket.socket] = []


def wait_until(condition: Callable[[], T], timeout: float = 30, what: str = "") -> T:
    """Poll until `condition()` is true and return its value, or time out."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what or condition}; last saw {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def free_port() -> int:
    """A loopback port that no other caller, in any process, gets while we live.

    It lies below the ports that the kernel gives to outgoing connections, and
    is reserved by holding an abstract Unix socket named after it.
    """
    for port in random.SystemRandom().sample(range(15000, 32000), 1000):
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0errand-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
            continue
        _reservations.append(reservation)
        return port
    raise RuntimeError("found no free port")


def _settings_from_environment() -> Settings:
    words = shlex.split(os.environ.get("ERRAND_SERVER_SETTINGS", ""))
    if not all(re.match(r"[\w.]+=", word) for word in words):
        raise RuntimeError("ERRAND_SERVER_SETTINGS must be words of the form name=value")
    return dict(word.split("=", 1) for word in words)


class Cluster:
    """One server and its data. Removed by close(), or else at exit.

    directory  private to the server's user; holds the socket, log and datadir
    port       of both the socket and TCP
    """

    def __init__(
        self,
        stage: Stage,
        settings: Settings | None = None,
        initdb: tuple[str, ...] = (),
        standby_of: "Cluster | None" = None,
    ) -> None:
        """Make the data directory, but do not start the server.

        `initdb` has extra options for that program. A standby is a base backup
        of a running cluster, with its settings, and streams from it.
        """
        self.stage = stage
        self.bindir = stage.bindir
        self.directory = stage.private_directory("pg")
        self.datadir = self.directory / "data"
        self.log_path = self.directory / "server.log"
        self.port = free_port()
        self._server: subprocess.Popen[bytes] | None = None
        atexit.register(self.close)

        self.settings: dict[str, object] = {"shared_preload_libraries": "errand"}
        if standby_of:
            standby_of.base_backup(self.datadir, "--write-recovery-conf")
            self.settings.update(standby_of.settings)
        else:
            stage.initdb(self.datadir, *initdb)
            with open(self.datadir / "postgresql.conf", "a") as conf:
                conf.write("include 'cluster.conf'\n")
        self.log_path.touch()
        self.configure({
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": self.directory,
            **_settings_from_environment(),
            **(settings or {}),
        })

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            self.stop("immediate")
        except subprocess.TimeoutExpired:
            self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)

    # Settings

    def configure(self, settings: Settings) -> None:
        """Write settings for the next start or reload. None removes one."""
        self.settings.update(settings)
        # Renamed into place, as a process may be reading it for an earlier reload.
        path = self.datadir / "cluster.conf.new"
        with open(path, "w") as conf:
            for name, value in self.settings.items():
                if value is not None:
                    text = str(value).replace("\\", "\\\\").replace("'", "''")
                    conf.write(f"{name} = '{text}'\n")
        path.chmod(0o644)
        path.replace(self.datadir / "cluster.conf")

    def reload(self, settings: Settings | None = None) -> None:
        """Change settings, and wait until the server has signalled its processes."""
        self.configure(settings or {})
        query = "SELECT pg_conf_load_time()"
        with self.connect() as conn:
            before = conn.execute(query).fetchone()
            os.kill(self.pid, signal.SIGHUP)
            wait_until(lambda: conn.execute(query).fetchone() != before, what="a reload")

        # The postmaster signals its processes one by one, and takes no connection until it is done.
        self.connect().close()

    # The server

    @property
    def running(self) -> bool:
        return self._server is not None and self._server.poll() is None

    @property
    def pid(self) -> int:
        """The postmaster's."""
        if self._server is None:
            raise RuntimeError("the server is not started")
        return self._server.pid

    def start(self) -> "Cluster":
        """Start the server and wait until it takes connections."""
        if self.running:
            raise RuntimeError("the server is already running")
        command: list[str | Path] = [self.bindir / "postgres", "-D", self.datadir]
        # The kernel stops the server if we are killed. It does so as soon as the
        # thread that started it ends, so only the main thread can ask for that.
        if threading.current_thread() is threading.main_thread():
            command = ["setpriv", "--pdeathsig", "QUIT", *command]
        with open(self.log_path, "ab") as log:
            # In a session of its own, so that Ctrl-C in psql does not reach it.
            self._server = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True,
                **self.stage.as_owner(),
            )
        self.wait_ready()
        return self

    def wait_ready(self) -> None:
        """Wait until the server takes connections, as after a backend's crash."""
        def ready() -> bool:
            if not self.running:
                raise RuntimeError(f"the server has stopped:\n{self.log()[-4000:]}")
            return psycopg.pq.PGconn.ping(self.dsn().encode()) == psycopg.pq.Ping.OK

        wait_until(ready, timeout=120, what="the server to start")

    def stop(self, mode: str = "fast", timeout: float = 60) -> None:
        """Shut down, if running: "smart", "fast" or "immediate"."""
        signals = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}
        if self._server:
            self._server.send_signal(signals[mode])
            self._server.wait(timeout)
            self._server = None

    def restart(self, settings: Settings | None = None, mode: str = "fast") -> None:
        self.stop(mode)
        self.configure(settings or {})
        self.start()

    def kill(self) -> None:
        """SIGKILL the postmaster and its children, and wait until they are gone."""
        assert self._server
        os.kill(self.pid, signal.SIGSTOP)  # so that it starts no more of them
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children")
        pids = [int(pid) for pid in children.read_text().split()]
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not any(map(_alive, pids)), what="the server's processes to end")
        self._server.kill()
        self._server.wait()
        self._server = None

    def kill_process(self, pid: int) -> None:
        """SIGKILL a child of the postmaster, and wait until that has ended the others."""
        position = self.log_position()
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: "reinitializing" in self.log(position), what="a crash restart")

    def base_backup(self, target: Path, *options: str) -> None:
        """Copy the cluster to a place that the server's user can write."""
        run(
            self.bindir / "pg_basebackup", "--no-sync", "--checkpoint=fast",
            "--dbname", self.dsn(), "--pgdata", target, *options, **self.stage.as_owner(),
        )

    def promote(self) -> None:
        run(self.bindir / "pg_ctl", "promote", "-D", self.datadir, **self.stage.as_owner())

    # Clients

    def dsn(self, dbname: str = "postgres", user: str = SUPERUSER, **options: Any) -> str:
        """A connection string for the Unix socket."""
        options = {"host": str(self.directory), "port": self.port, **options}
        return make_conninfo(dbname=dbname, user=user, **options)

    def tcp_dsn(self, dbname: str = "postgres") -> str:
        """A connection string for TCP, with the superuser's password."""
        return self.dsn(dbname, host="127.0.0.1", password=self.stage.password)

    def connect(self, dbname: str = "postgres", **options: Any) -> "psycopg.Connection[Any]":
        """A connection in autocommit mode."""
        return psycopg.connect(self.dsn(dbname, **options), autocommit=True)

    def environment(self, dbname: str = "postgres") -> dict[str, str]:
        """An environment in which libpq's programs find this cluster."""
        env = clean_environment()
        env.update(PGHOST=str(self.directory), PGPORT=str(self.port))
        env.update(PGUSER=SUPERUSER, PGDATABASE=dbname)
        return env

    def run(self, program: str, *arguments: str | Path, **options: Any) -> str:
        """Run a client, such as psql or pg_dump, and return its output."""
        return run(self.bindir / program, *arguments, env=self.environment(), **options)

    # The log

    def log_position(self) -> int:
        return self.log_path.stat().st_size

    def log(self, since: int = 0) -> str:
        """The server's log, from a log_position() on."""
        with open(self.log_path, "rb") as log:
            log.seek(since)
            return log.read().decode(errors="replace")

    def crashes(self, since: int = 0, allow_kills: bool = False) -> list[str]:
        """The log's lines that tell of a crash or of a sanitizer's report."""
        return [
            line
            for line in self.log(since).splitlines()
            if (_CRASH.search(line) or _SANITIZER.search(line))
            and not (allow_kills and "terminated by signal 9" in line)
        ]


def _alive(pid: int) -> bool:
    try:
        status = Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False
    return status.rpartition(") ")[2][0] not in "ZX"
