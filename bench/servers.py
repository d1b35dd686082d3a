"""The rivals outside PostgreSQL. Each trial starts its own, syncing each write to the same disk."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterator

from bench.arena import Arena
from bench.programs import NODE_PACKAGES
from tools.cluster import free_port, wait_until
from tools.stage import run

NAMES = ("Redis", "BullMQ", "beanstalkd")


def answers(probe: Callable[[], object]) -> bool:
    try:
        probe()
    except OSError:
        return False
    return True


@contextlib.contextmanager
def _running(arena: Arena, port: int, *command: str) -> Iterator[None]:
    """Runs a server in an empty directory."""
    directory = arena.scratch / command[0]
    directory.mkdir()
    arena.admin.execute("CHECKPOINT")  # so that PostgreSQL leaves the disk alone
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(
                lambda: answers(lambda: socket.create_connection(("127.0.0.1", port)).close()),
                what=command[0])
            yield
        finally:
            server.kill()
            server.wait()
            shutil.rmtree(directory)


@contextlib.contextmanager
def beanstalkd(arena: Arena) -> Iterator[int]:
    """Yields its port."""
    arena.versions["beanstalkd"] = run("beanstalkd", "-v").split()[-1]
    port = free_port()
    with _running(arena, port, "beanstalkd", "-l", "127.0.0.1", "-p", str(port), "-b", ".", "-f0"):
        yield port


def beanstalkd_ready_jobs(port: int) -> int:
    with socket.create_connection(("127.0.0.1", port)) as sock, sock.makefile("rb") as lines:
        sock.sendall(b"stats\r\n")
        return next(int(n.split()[1]) for n in lines if n.startswith(b"current-jobs-ready:"))


def redis_call(port: int, *words: object) -> list[str]:
    """The lines of a command's reply."""
    return run("redis-cli", "-e", "-h", "127.0.0.1", "-p", str(port), *map(str, words)).splitlines()


@contextlib.contextmanager
def redis(arena: Arena) -> Iterator[int]:
    """Yields its port. It takes no snapshots and never rewrites its log, which would slow it."""
    arena.versions["Redis"] = re.findall(r"v=(\S+)", run("redis-server", "--version"))[0]
    port = free_port()
    with _running(
        arena, port, "redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "",
        "--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", "0",
    ):
        redis_call(port, "PING")
        yield port


@contextlib.contextmanager
def bullmq(arena: Arena) -> Iterator[dict[str, str]]:
    """Yields an environment in which node/rivals.mjs finds a Redis."""
    arena.versions["BullMQ"] = NODE_PACKAGES["bullmq"]
    with redis(arena) as port:
        yield {**os.environ, "REDIS_PORT": str(port)}
