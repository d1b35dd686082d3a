"""The manual's examples run as printed, and its links lead somewhere."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from http_helpers import Server, listening

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page, language):
    text = (ROOT / page).read_text()
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S))


def run_sql_of(page, db):
    db.cluster.run("psql", "-X", "-v", "ON_ERROR_STOP=1", db.dsn, input=code_of(page, "sql"))


def run_shell(script, server, **variables):
    """Runs against the test's port, with Debian's programs and none of the user's settings."""
    assert "http://127.0.0.1:8432" in script
    script = script.replace("127.0.0.1:8432", "%s:%d" % server.address)
    subprocess.run(["sh", "-eu", "-c", script], check=True, timeout=120, env={
        "PATH": "/usr/bin:/bin", "AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull, **variables})


@pytest.fixture
def fresh_server(make_cluster):
    """A cluster for one page, since the pages' role names overlap."""
    server = Server(make_cluster(listening())).install()
    yield server
    server.db.disconnect()


def test_the_readme_runs_a_job(db):
    run_sql_of("README.md", db)
    assert db.rows("SELECT state, payload FROM errand.jobs ORDER BY id") == [
        ("completed", {"to": "a@example.com"}), ("scheduled", {"trip": 7})]
    assert db.column("SELECT name FROM errand.crons") == ["digest"]


def test_the_sql_reference_runs(db):
    run_sql_of("docs/sql.md", db)
    assert db.column("SELECT state FROM errand.jobs ORDER BY id") == [
        "completed", "scheduled", "scheduled", "ready", "scheduled"]
    assert db.queue("emails").lease.total_seconds() == 120


def test_the_incident_ends_with_every_job_back_at_home(db):
    run_sql_of("docs/incidents.md", db)
    assert db.rows("""SELECT queue, payload ->> 'to', last_error, cron FROM errand.jobs
        WHERE source_queue IS NULL ORDER BY id""") == [
        *[("emails", f"{name}@example.com", "template not found", None) for name in "abc"],
        ("emails", "d@example.com", "bad address", None),
        ("emails", "f@example.com", "the worker hung", None), ("digests", None, None, "digest")]
    assert db.queue("emails-dead") is None and not db.queue("emails").paused


def test_the_topics_page_makes_two_copies(db):
    run_sql_of("docs/topics.md", db)
    assert db.rows("SELECT queue, topic FROM errand.jobs ORDER BY id") == [
        ("audit", "orders.placed"), ("billing", "orders.placed")]


def test_the_http_page_runs_a_job(fresh_server):
    db = fresh_server.db
    run_sql_of("docs/http.md", db)
    run_shell(code_of("docs/http.md", "sh"), fresh_server, TOKEN=fresh_server.login("mailer").token)
    assert db.rows("SELECT state, payload FROM errand.jobs ORDER BY id") == [
        ("completed", payload)
        for payload in ({"to": "a@example.com"}, "b@example.com", "c@example.com")]


def test_the_sqs_page_makes_a_queue(fresh_server):
    db = fresh_server.db
    run_sql_of("docs/sqs.md", db)
    db.call_rows("create_sqs_key", "manual", "app", "dummy", "dummy")
    run_shell(code_of("docs/sqs.md", "sh").replace("=...", "=dummy"), fresh_server)
    assert db.queue("emails").max_attempts == 0
    assert db.rows("SELECT state, payload FROM errand.jobs") == [
        ("scheduled", "the serialized job")]


def test_the_install_and_operations_pages_run(cluster, make_db):
    db = make_db(cluster, extension=False)
    run_sql_of("docs/install.md", db)
    run_sql_of("docs/operations.md", db)
    assert db.rows("SELECT * FROM errand.verify()") == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_tenants_page_ends_as_it_says(db):
    run_sql_of("docs/tenants.md", db)
    assert db.column("SELECT payload FROM errand.jobs ORDER BY started_at, id") == [
        1, 2, "password reset"]
    assert db.rows("SELECT tenant, running, max_running FROM errand.tenants ORDER BY 1") == [
        ("acme", 2, 20), ("bakery", 1, 5)]
