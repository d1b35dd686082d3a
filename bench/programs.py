"""The clients that the benchmark builds or installs when it first needs them."""

import functools
import json
import os
import shutil
from pathlib import Path

from tools.stage import ROOT, run

SOURCES = ROOT / "bench"
BUILD = ROOT / "build/bench"
OLDEST_NODE = (22, 18)
NODE_PACKAGES: dict[str, str] = json.loads(
    (SOURCES / "node/package.json").read_text())["dependencies"]


@functools.cache
def compiled(name: str, library: str) -> Path:
    """The program made from clients/NAME.c."""
    BUILD.mkdir(parents=True, exist_ok=True)
    flags = run("pkg-config", "--cflags", "--libs", library).split()
    run("cc", "-O2", "-Wall", "-Wextra", "-o", BUILD / name, SOURCES / f"clients/{name}.c", *flags)
    return BUILD / name


def _new_enough(node: str) -> bool:
    return tuple(map(int, run(node, "--version").strip("v\n").split(".")[:2])) >= OLDEST_NODE


def _node() -> Path:
    """The Node in PATH if the rivals run on it, or else conda-forge's."""
    if (found := shutil.which("node")) and shutil.which("npm") and _new_enough(found):
        return Path(found)
    prefix = BUILD / "conda"
    if not (prefix / "bin/npm").exists():
        version = ".".join(map(str, OLDEST_NODE))
        if shutil.which("micromamba") is None:
            raise SystemExit(
                f"graphile-worker, pg-boss and BullMQ need Node {version} or later. Install it or"
                " micromamba, or leave them out with --systems.")
        run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", f"nodejs>={version}")
    return prefix / "bin/node"


@functools.cache
def install_node_rivals() -> tuple[Path, Path]:
    """Returns Node, and the program that drives the rivals."""
    node, home = _node(), BUILD / "node"
    shutil.copytree(SOURCES / "node", home, dirs_exist_ok=True)
    env = {**os.environ, "PATH": f"{node.parent}{os.pathsep}{os.environ['PATH']}"}
    try:
        run("npm", "ls", cwd=home, env=env)
    except RuntimeError:
        run("npm", "install", "--no-package-lock", "--ignore-scripts", "--no-audit",
            cwd=home, env=env)
    return node, home / "rivals.mjs"


def node_rival(*arguments: object) -> list[str | Path]:
    """A command that runs node/rivals.mjs."""
    return [*install_node_rivals(), *map(str, arguments)]
