"""The clients that the benchmark builds or installs when it first needs them."""

import functools
import json
import shutil
from pathlib import Path

from tools.stage import ROOT, run

SOURCES = ROOT / "bench"
BUILD = ROOT / "build/bench"
NODE_PACKAGES: dict[str, str] = json.loads(
    (SOURCES / "node/package.json").read_text())["dependencies"]


@functools.cache
def compiled(name: str, library: str) -> Path:
    """The program made from clients/NAME.c."""
    BUILD.mkdir(parents=True, exist_ok=True)
    flags = run("pkg-config", "--cflags", "--libs", library).split()
    run("cc", "-O2", "-Wall", "-Wextra", "-o", BUILD / name, SOURCES / f"clients/{name}.c", *flags)
    return BUILD / name


@functools.cache
def node_rivals() -> list[str | Path]:
    """The command that runs node/rivals.js."""
    home = BUILD / "node"
    shutil.copytree(SOURCES / "node", home, dirs_exist_ok=True)
    if shutil.which("npm") is None:
        run(ROOT / "tools/install-packages", "node")
    try:
        run("npm", "ls", cwd=home)
    except RuntimeError:
        run("npm", "install", "--no-package-lock", "--ignore-scripts", "--no-audit", cwd=home)
    return ["node", home / "rivals.js"]
