"""`make dist`, `make deb` and `make freeze`."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from email.utils import formatdate
from pathlib import Path

from tools.stage import ROOT, clean_environment, run

PACKAGE = ROOT / "tools/package"
RELEASES = ROOT / "sql/releases"
EXTENSIONS = ("errand", "errand_router")
VERSION = re.findall(r"^default_version = '(.*)'", (ROOT / "errand.control").read_text(), re.M)[0]
# The versions that are frozen, oldest first, and the last one before this.
RELEASED = sorted((path.stem.split("--")[1] for path in RELEASES.glob("errand--*.rows")),
                  key=lambda version: [int(number) for number in version.split(".")])
PREVIOUS = [version for version in RELEASED if version != VERSION][-1]
IS_CHECKOUT = (ROOT / ".git").exists()


def git(*arguments: str | Path) -> str:
    return run("git", *arguments, cwd=ROOT)


def source_files() -> list[str]:
    """What git tracks or, in an unpacked archive, all that it would not ignore."""
    if IS_CHECKOUT:
        listing = git("ls-files", "-z")
    else:
        with tempfile.TemporaryDirectory() as empty:
            git("init", "-q", "--bare", empty)
            listing = git(f"--git-dir={empty}", "--work-tree=.",
                          "ls-files", "-z", "--others", "--exclude-standard")
    return [name for name in listing.split("\0") if (ROOT / name).is_file()]


def maintainer() -> str:
    """Whom Debian's variables name, or else the last commit's author."""
    if os.environ.get("DEBFULLNAME") and os.environ.get("DEBEMAIL"):
        return f"{os.environ['DEBFULLNAME']} <{os.environ['DEBEMAIL']}>"
    if IS_CHECKOUT:
        return git("log", "-1", "--format=%an <%ae>").strip()
    if (ROOT / "META.json").exists():
        return str(json.loads((ROOT / "META.json").read_text())["maintainer"])
    raise RuntimeError("found no maintainer: set DEBFULLNAME and DEBEMAIL")


def source_time() -> int:
    """A time that is the same for every build of these sources."""
    if os.environ.get("SOURCE_DATE_EPOCH"):
        return int(os.environ["SOURCE_DATE_EPOCH"])
    if IS_CHECKOUT:
        return int(git("log", "-1", "--format=%ct"))
    return int(min(time.time(), (ROOT / "errand.control").stat().st_mtime))


def export(parent: Path) -> Path:
    """Copy the sources to parent/errand-VERSION, with PGXN's META.json."""
    tree = parent / f"errand-{VERSION}"
    for name in source_files():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tree / name)
    meta = json.loads((PACKAGE / "META.json.in").read_text().replace("@VERSION@", VERSION))
    meta["maintainer"] = maintainer()
    (tree / "META.json").write_text(json.dumps(meta, indent=2) + "\n")
    return tree


def dist(output: Path) -> list[Path]:
    archive = output / f"errand-{VERSION}.tar.gz"
    with tempfile.TemporaryDirectory() as work:
        run("tar", "--create", "--file", archive, "--use-compress-program=gzip -9n",
            "--sort=name", f"--mtime=@{source_time()}", "--owner=0", "--group=0",
            "--numeric-owner", "--mode=u+rw,go=rX", "-C", work, export(Path(work)).name)
    return [archive]


def deb(output: Path) -> list[Path]:
    bindir = run(os.environ.get("PG_CONFIG") or "pg_config", "--bindir").strip()
    debian_server = re.fullmatch(r"/usr/lib/postgresql/(\d+)/bin", bindir)
    if not debian_server:
        raise RuntimeError(f"a Debian package needs Debian's PostgreSQL, not the one in {bindir}")
    env = {"PG_SUPPORTED_VERSIONS": debian_server[1], **clean_environment()}
    env.pop("PG_CONFIG", None)

    with tempfile.TemporaryDirectory() as work:
        tree = export(Path(work))
        debian = Path(shutil.copytree(PACKAGE / "debian", tree / "debian"))
        control = debian / "control.in"
        control.write_text(control.read_text().replace("@MAINTAINER@", maintainer()))
        shutil.copy(ROOT / "LICENSE", debian / "copyright")
        (debian / "changelog").write_text(
            f"errand ({VERSION}-1) unstable; urgency=medium\n\n  * errand {VERSION}.\n\n"
            f" -- {maintainer()}  {formatdate(source_time())}\n")
        run("pg_buildext", "updatecontrol", cwd=tree, env=env)
        subprocess.run(["dpkg-buildpackage", "--build=binary", "--no-sign", "--no-pre-clean"],
                       cwd=tree, env=env, check=True)
        return [Path(shutil.copy(package, output)) for package in sorted(Path(work).glob("*.deb"))]


def snapshot() -> dict[str, str]:
    """What freezing this version keeps: each script, and rows that fit its tables."""
    files = {}
    script = ROOT / "tools/sql-script"
    for extension in EXTENSIONS:
        stem = f"{extension}--{VERSION}"
        files[f"{stem}.sql"] = run("sh", script, extension, "install")
        files[f"{extension}--{PREVIOUS}--{VERSION}.sql"] = run("sh", script, extension, "update")
        files[f"{stem}.rows"] = (ROOT / f"tests/upgrade/{extension}.sql").read_text()
    return files


def freeze() -> list[Path]:
    files = {RELEASES / name: text for name, text in snapshot().items()}
    for path, text in files.items():
        if path.exists() and path.read_text() != text:
            raise RuntimeError(
                f"{path.relative_to(ROOT)} is frozen, and the sources differ. Raise "
                "default_version in errand.control, or delete the file if it was never released.")
    RELEASES.mkdir(exist_ok=True)
    for path, text in files.items():
        path.write_text(text)
    return list(files)


def main(command: str, directory: str = ".") -> None:
    output = Path(directory).resolve()
    output.mkdir(parents=True, exist_ok=True)
    for path in freeze() if command == "freeze" else {"dist": dist, "deb": deb}[command](output):
        print(path)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (RuntimeError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
