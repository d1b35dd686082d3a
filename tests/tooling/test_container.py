"""The container's scripts, run as the image runs them. No container engine is needed."""

import os
import re
from pathlib import Path

import pytest

from tools.cluster import free_port
from tools.stage import ROOT, run

SCRIPTS = ROOT / "tools/container"


def password_passed_on(tmp_path, **variables):
    """What the official entry script would get: the password, and whether to print it."""
    official = tmp_path / "docker-entrypoint.sh"
    official.write_text('#!/bin/sh\necho "$1,$POSTGRES_PASSWORD,$ERRAND_PRINT_PASSWORD"\n')
    official.chmod(0o755)
    command, password, printed = run(SCRIPTS / "errand-entrypoint", "postgres", env={
        "PATH": f"{tmp_path}:{os.defpath}", "PGDATA": str(tmp_path), **variables}).split(",")
    assert command == "postgres"
    return password, printed.strip() == "yes"


def test_a_password_is_made_only_for_a_new_database_that_has_none(tmp_path):
    first, is_printed = password_passed_on(tmp_path)
    assert is_printed and len(first) == 24 and first != password_passed_on(tmp_path)[0]
    assert password_passed_on(tmp_path, POSTGRES_PASSWORD="mine") == ("mine", False)
    assert password_passed_on(tmp_path, POSTGRES_PASSWORD_FILE="secret") == ("", False)
    (tmp_path / "PG_VERSION").write_text("18\n")
    assert password_passed_on(tmp_path) == ("", False)


def test_the_first_start_prints_a_token_that_works(make_cluster, make_db, tmp_path):
    cluster = make_cluster()
    db = make_db(cluster, extension=False)

    # The image has a network of its own. Here the script may open only a port on loopback.
    address = f"127.0.0.1:{free_port()}"
    script = (SCRIPTS / "first-start.sh").read_text()
    assert script.count("*:8432") == 1
    environment = cluster.environment()
    printed = run("sh", "-c", script.replace("*:8432", address), env={
        **environment, "PATH": f"{cluster.bindir}:{os.defpath}", "POSTGRES_USER": "postgres",
        "POSTGRES_DB": cluster.dsn(db.name), "POSTGRES_PASSWORD": "mine"})
    assert "mine" not in printed

    db.disconnect()
    cluster.restart()
    token = re.findall(r"Token: +(\S+)", printed)[0]
    run("curl", "--silent", "--fail", "--retry", "30", "--retry-all-errors", "--retry-delay", "1",
        "--noproxy", "*", "--header", f"Authorization: Bearer {token}", "--data", '{"payload": 7}',
        f"http://{address}/v1/queues/q/jobs")
    assert db.claim_one("q").payload == 7


def test_a_server_runs_errand_from_the_mounted_extension(stage, make_cluster, make_db):
    image = stage.root / "image"
    run(SCRIPTS / "lay-out-extension", stage.root / "install", image,
        env={**os.environ, "PG_CONFIG": stage.pg_config}, umask=0o022)
    bundled = {path.name.partition(".")[0] for path in (image / "system").iterdir()}
    assert "libmicrohttpd" in bundled and "libc" not in bundled
    if stage.major < 18:
        pytest.skip("extension_control_path is new in PostgreSQL 18")

    db = make_db(make_cluster({
        "extension_control_path": f"{image}/share:$system",
        "dynamic_library_path": f"{image}/lib:$libdir"}))
    db.enqueue("q", {"n": 7}, delay="1 ms")
    assert db.claim_one("q", wait="30s").payload == {"n": 7}
    mapped = Path(f"/proc/{db.value('SELECT pg_backend_pid()')}/maps").read_text()
    assert set(re.findall(r"\S+/errand\.so", mapped)) == {f"{image}/lib/errand.so"}


def test_the_dockerfile_copies_what_exists_and_compose_stays_on_loopback():
    copied = re.findall(r"^COPY (?!--from)(\S+)", (ROOT / "Dockerfile").read_text(), re.M)
    assert len(copied) == 3 and all((ROOT / source).exists() for source in copied)
    ports = re.findall(r'^ +- "(.*):\d+:\d+"$', (ROOT / "compose.yaml").read_text(), re.M)
    assert ports == ["127.0.0.1", "127.0.0.1"]
