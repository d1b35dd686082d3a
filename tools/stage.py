"""A private PostgreSQL installation with this checkout's errand in it.

PostgreSQL finds its libraries and shared files relative to its programs. So a
stage is the server's directories mirrored under a temporary one, followed by
`make install DESTDIR=` there. The real installation is only read.
"""

import atexit
import fcntl
import hashlib
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SUPERUSER = "postgres"

# The compiler options of each kind of build.
FLAVOURS = {
    "plain": "",
    "strict": "-Werror",
    "quick": "-Werror -O0 -fno-lto",
    "sanitize": "-O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined"
    " -fno-sanitize-recover=all",
    "fuzz": "-O0",  # fuzz.mk has the rest
}

# PostgreSQL frees nothing at exit, and measures its stack by locals' addresses.
SANITIZED_SERVER = """#!/bin/sh
export ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0:abort_on_error=1
export UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1
LD_PRELOAD='{runtime} '$LD_PRELOAD exec '{server}' "$@"
"""


def run(*command: str | Path, **options: Any) -> str:
    """Return a command's output, or raise an error that shows it."""
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    if done.returncode != 0:
        words = " ".join(map(str, command))
        raise RuntimeError(f"{words} failed:\n{done.stdout}{done.stderr}")
    return str(done.stdout)


def clean_environment() -> dict[str, str]:
    """The environment, less what could steer a client or a nested make."""
    return {
        name: value
        for name, value in os.environ.items()
        if name == "PG_CONFIG" or not name.startswith(("PG", "MAKE", "MFLAGS"))
    }


def _link_entries(source: Path, target: Path, but: str = "") -> None:
    target.mkdir(parents=True, exist_ok=True)
    for entry in source.iterdir():
        # Installing over a link would write to the real installation.
        if entry.name != but and not entry.name.startswith("errand"):
            (target / entry.name).symlink_to(entry)


class Stage:
    """Builds errand and stages it. Removed by close(), or else at exit.

    bindir     the staged programs: psql, pg_dump, pgbench, pg_upgrade, ...
    pkglibdir  where errand.so is; sharedir/extension has the scripts
    major      the server's major version
    password   the superuser's, for connections over TCP
    """

    def __init__(self, pg_config: str | None = None, flavour: str | None = None) -> None:
        self.pg_config = pg_config or os.environ.get("PG_CONFIG") or "pg_config"
        if os.sep in self.pg_config:
            self.pg_config = os.path.abspath(self.pg_config)
        self.flavour = flavour or os.environ.get("ERRAND_FLAVOUR") or "plain"
        self.version = self.config("version")
        self.major = int("".join(c if c.isdigit() else " " for c in self.version).split()[0])
        self.password = secrets.token_hex(16)
        # PostgreSQL refuses to run as root.
        self._owner = pwd.getpwnam("nobody") if os.geteuid() == 0 else None

        unwind_on_signals()
        self.root = Path(tempfile.mkdtemp(prefix="errand-"))
        atexit.register(self.close)
        self.root.chmod(0o755)
        self.bindir = self._staged("bindir")
        self.pkglibdir = self._staged("pkglibdir")
        self.sharedir = self._staged("sharedir")
        self._template: Path | None = None

        umask = os.umask(0o022)
        try:
            self._mirror_server()
            self._install()
        finally:
            os.umask(umask)

    def __enter__(self) -> "Stage":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)

    def config(self, name: str) -> str:
        """What the real installation's pg_config says."""
        return run(self.pg_config, f"--{name}").strip()

    def as_owner(self) -> dict[str, Any]:
        """Options that make subprocess run a program as the servers' user."""
        options: dict[str, Any] = {"cwd": self.root, "env": clean_environment()}
        if self._owner:
            options.update(user=self._owner.pw_uid, group=self._owner.pw_gid, extra_groups=[])
        return options

    def private_directory(self, prefix: str = "dir") -> Path:
        """A new directory of the servers' user, removed with the stage."""
        path = Path(tempfile.mkdtemp(prefix=prefix, dir=self.root))
        if self._owner:
            os.chown(path, self._owner.pw_uid, self._owner.pw_gid)
        return path

    def initdb(self, datadir: Path, *options: str) -> None:
        """Make a data directory: a copy of the first, unless options differ."""
        if options:
            self._run_initdb(datadir, *options)
            return
        if self._template is None:
            template = self.private_directory("template") / "data"
            self._run_initdb(template)
            self._template = template
        run("cp", "-a", self._template, datadir, **self.as_owner())

    def _run_initdb(self, datadir: Path, *options: str) -> None:
        password_file = datadir.parent / "password"
        password_file.write_text(self.password)
        password_file.chmod(0o644)  # its directory is private
        run(
            self.bindir / "initdb", "--no-sync", "--encoding=UTF8", "--locale=C",
            "--auth-local=trust", "--auth-host=scram-sha-256", f"--pwfile={password_file}",
            f"--username={SUPERUSER}", *options, datadir, **self.as_owner(),
        )

    def _staged(self, name: str) -> Path:
        return self.root / "install" / self.config(name).lstrip("/")

    def _mirror_server(self) -> None:
        sharedir = Path(self.config("sharedir"))
        _link_entries(sharedir, self.sharedir, but="extension")
        _link_entries(sharedir / "extension", self.sharedir / "extension")
        _link_entries(Path(self.config("pkglibdir")), self.pkglibdir)
        _link_entries(Path(self.config("bindir")), self.bindir)

        # These follow links to find their installation, so they must be files.
        for name in ("postgres", "initdb", "pg_ctl", "pg_config", "pg_upgrade"):
            program = (self.bindir / name).resolve(strict=True)
            (self.bindir / name).unlink()
            shutil.copy(program, self.bindir / name)
        if run(self.bindir / "pg_config", "--sharedir").strip() != str(self.sharedir):
            self._rewrite_paths()

    def _rewrite_paths(self) -> None:
        """Point copies of conda's programs at the stage.

        conda installs by writing the real paths over long placeholders, which
        breaks relative lookup but leaves padding in which to do it again.
        """
        for program in (self.bindir / "postgres", self.bindir / "pg_config"):
            image = program.read_bytes()
            for name in ("sharedir", "pkglibdir"):
                staged = bytes(self._staged(name)) + b"\0"
                real = os.fsencode(self.config(name)).ljust(len(staged), b"\0")
                if real not in image:
                    raise RuntimeError(f"{self.version} cannot run from {self.root}")
                image = image.replace(real, staged)
            program.write_bytes(image)

    def _install(self) -> None:
        real_bindir = self.config("bindir")
        identity = f"{ROOT} {real_bindir} {self.version} {FLAVOURS[self.flavour]}"
        digest = hashlib.sha256(identity.encode()).hexdigest()[:8]
        build = ROOT / "build" / f"{self.major}-{self.flavour}-{digest}"
        build.mkdir(parents=True, exist_ok=True)

        # A conda server has its compiler and pkg-config beside it.
        env = clean_environment()
        env["PATH"] = real_bindir + os.pathsep + env["PATH"]
        with open(build / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            run(
                "make", "-s", f"-j{os.cpu_count() or 1}", "-f", "../../Makefile",
                "install", f"PG_CONFIG={self.pg_config}", f"COPT={FLAVOURS[self.flavour]}",
                f"FLAVOUR={self.flavour}", f"DESTDIR={self.root / 'install'}", cwd=build, env=env,
            )
        if self.flavour == "sanitize":
            self._preload_sanitizer(self.config("cc").split(), "libasan.so", env)
        elif self.flavour == "fuzz":
            self._preload_sanitizer(["clang"], f"libclang_rt.asan-{os.uname().machine}.so", env)

    def _preload_sanitizer(self, compiler: list[str], library: str, env: dict[str, str]) -> None:
        """Wrap the server, so that whoever starts it gets the runtime."""
        starter = self.root / "asan_first.so"
        source = ROOT / "tools/asan_first.c"
        run(*compiler, "-shared", "-fPIC", "-Wl,-z,initfirst", "-o", starter, source, env=env)
        runtime = run(*compiler, f"-print-file-name={library}", env=env).strip() + f" {starter}"
        wrapper = self.bindir / "postgres"
        server = wrapper.rename(self.bindir / "postgres.real")
        wrapper.write_text(SANITIZED_SERVER.format(runtime=runtime, server=server))
        wrapper.chmod(0o755)


def unwind_on_signals() -> None:
    """Treat termination like Ctrl-C, so that servers and files are cleaned up."""
    if threading.current_thread() is threading.main_thread():
        # A script starts its background commands with SIGINT ignored. Our
        # children would inherit that, and SIGINT is how some are told to stop.
        if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
