"""Real earlier releases, built from the repository's history.

    def test_the_update_repairs_it(stage, make_old_db):
        db = make_old_db("0.2.0")
        db.enqueue("q")          # 0.2.0's own library stores this
        update(stage, db)        # a restart with this checkout, and ALTER EXTENSION

The fixtures are in conftest.py. Each release is built once, under build/.
"""

import fcntl
import os
import re
import subprocess

import pytest

from tools.release import IS_CHECKOUT
from tools.stage import ROOT, Stage, clean_environment, run

COMMITS = {
    "0.1.0": "16dd0d52cf6cc7fe9e33f2869706b42ce1240316",
    "0.2.0": "e99aa85c765cb6967f3029ec6a365247f7928fce",
}


class ReleasedStage(Stage):
    """A private server with an earlier release in it."""

    def __init__(self, release):
        self.release = release
        if not IS_CHECKOUT or subprocess.run(
                ["git", "cat-file", "-e", COMMITS[release]], cwd=ROOT).returncode != 0:
            pytest.skip(f"these sources have no git history to build {release} from")
        super().__init__()

    def _install(self):
        tree = ROOT / "build" / f"errand-{self.release}-for-{self.version.split()[1]}"
        tree.mkdir(parents=True, exist_ok=True)
        env = clean_environment()
        env["PATH"] = self.config("bindir") + os.pathsep + env["PATH"]
        with open(tree / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (tree / "Makefile").exists():
                run("git", "archive", "--output", tree / "sources.tar", COMMITS[self.release],
                    cwd=ROOT)
                run("tar", "-xf", "sources.tar", cwd=tree)
            lto = "" if self.release == "0.1.0" else "-fno-lto "  # 0.1.0 does not link without
            run("make", "-s", f"-j{os.cpu_count()}", "install", f"PG_CONFIG={self.pg_config}",
                f"COPT=-O0 -g0 {lto}-U_FORTIFY_SOURCE", f"DESTDIR={self.root / 'install'}",
                cwd=tree, env=env)


def skip_without(stage, extension):
    if extension == "errand_router" and not (stage.sharedir / "extension/plproxy.control").exists():
        pytest.skip(f"PL/Proxy is not installed for {stage.version}")


def restart_with(stage, db):
    """Run the database's server with that stage's library from now on."""
    if db.cluster.stage is not stage:
        db.cluster.stop()
        db.cluster.stage, db.cluster.bindir = stage, stage.bindir
        db.cluster.start()
    db.reconnect()


def update(stage, db, extension="errand"):
    """Bring the database to that stage's version."""
    restart_with(stage, db)
    db.run(f"ALTER EXTENSION {extension} UPDATE")


def dump_of(db):
    return db.cluster.run("pg_dump", db.name)


def converted(dump):
    """The dump after the changelog's command for a dump of an earlier version."""
    (script,) = re.findall(r"sed -E '(.*?)'", (ROOT / "CHANGELOG.md").read_text(), re.S)
    return run("sed", "-E", script, input=dump)


def restore(make_db, cluster, dump, options=""):
    """A new database, into which a plain dump has restored without an error."""
    db = make_db(cluster, options, extension=False)
    cluster.run("psql", "-qX", "-v", "ON_ERROR_STOP=1", "-d", db.name, input=dump)
    return db


def differences(db, fresh):
    """The definitions of errand's objects that only one of two databases has."""
    catalog = (ROOT / "tests/upgrade/catalog.sql").read_text()
    return sorted(set(db.column(catalog)) ^ set(fresh.column(catalog)))
