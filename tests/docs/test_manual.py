"""The manual's examples run as printed, and its links lead somewhere."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from http_helpers import Server, listening
from tools import reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
END_OF_EXAMPLE = "END_OF_EXAMPLE"


def code_of(page, language):
    text = (ROOT / page).read_text()
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S))


def trimmed(output):
    """What psql printed, as the manual shows it: with no trailing spaces, nor counts of rows."""
    lines = (line.rstrip() for line in output.splitlines())
    return [line for line in lines if line and not re.fullmatch(r"\(\d+ rows?\)", line)]


def run_sql_of(page, db):
    """Runs a page's SQL in one session. A text block right after a SQL block is its output."""
    examples = re.findall(r"^```sql\n(.*?)^```\n(?:\n```text\n(.*?)^```)?",
                          (ROOT / page).read_text(), re.M | re.S)
    assert examples
    script = f"\\echo {END_OF_EXAMPLE}\n".join(sql for sql, _ in examples)
    printed = db.cluster.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", db.dsn, input=script)
    for (sql, shown), output in zip(examples, printed.split(END_OF_EXAMPLE), strict=True):
        if shown:
            assert trimmed(output) == trimmed(shown), sql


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


def test_the_tutorial_shows_what_the_user_sees(cluster, make_db):
    db = make_db(cluster, extension=False)
    run_sql_of("docs/tutorial.md", db)
    assert db.rows("""SELECT queue, attempt, cron, result FROM errand.jobs
        WHERE state = 'completed' ORDER BY finished_at""") == [
        ("emails", 1, None, None), ("emails", 2, None, None), ("chores", 1, "tidy", None),
        ("counts", 1, None, {"sales": 30}), ("counts", 1, None, {"sales": 12}),
        ("reports", 1, None, {"total": 42})]
    assert db.rows("SELECT * FROM errand.crons") == []


def test_the_guide_to_producing_runs(db):
    run_sql_of("docs/producing.md", db)

    def column(name, queue):
        return db.column(f"SELECT {name} FROM errand.jobs WHERE queue = %s ORDER BY id", queue)

    assert db.claim_one("emails").payload == {"to": "urgent@example.com"}
    assert column("state", "reminders") == ["scheduled", "scheduled", "cancelled"]
    assert column("payload", "reindex") == [{"version": 3}]
    db.call("configure_queue", "billing", group_concurrency=2)
    assert sorted(job.payload["step"] for job in map(db.claim_one, ["billing"] * 3)) == [
        "charge", "open", "open"]


def test_the_guide_to_the_audit_shows_what_the_user_sees(db):
    run_sql_of("docs/audit.md", db)


def test_the_guide_to_consuming_runs(db):
    run_sql_of("docs/consuming.md", db)
    assert db.column("""SELECT last_error FROM errand.jobs
        WHERE last_error IS NOT NULL ORDER BY last_error""") == [
        "bad address", "connection refused", "template not found", "too many requests"]
    assert db.rows("""SELECT state, count(*) FROM errand.jobs
        WHERE state IN ('completed', 'dead') GROUP BY 1 ORDER BY 1""") == [
        ("completed", 6), ("dead", 1)]


def test_the_guide_to_queues_runs(db):
    run_sql_of("docs/queues.md", db)
    assert db.rows("""SELECT queue, paused, ready, lease::text, max_attempts, dead_letter_queue
        FROM errand.queues""") == [("emails", False, 0, "00:02:00", 5, "emails-dead")]
    assert db.rows("SELECT * FROM errand.grants") == []


def test_the_reference_is_current(fresh_server):
    current = reference.render(fresh_server.cluster)
    assert reference.PAGE.read_text() == current, "run make reference"


def test_the_reference_has_every_function(db):
    functions = dict(db.rows("""SELECT proname, proargnames FROM pg_proc
        WHERE pronamespace = 'errand'::regnamespace AND proname !~ '^_'"""))
    listed = re.findall(r"^\| `(?:CALL )?(\w+)\(", reference.PAGE.read_text(), re.M)
    assert sorted(listed) == sorted(functions)
    assert functions["enqueue"][5:] == functions["schedule"][4:]


def test_the_cron_page_runs(db):
    run_sql_of("docs/cron.md", db)
    assert db.column("SELECT name FROM errand.crons ORDER BY 1") == ["report", "rollup"]
    local = db.value("""SELECT next_run_at AT TIME ZONE 'Europe/Paris' FROM errand.crons
        WHERE name = 'report' AND next_run_at < now() + interval '4 days'""")
    assert local.hour == 9 and local.weekday() < 5
    assert db.claim_one("reports").payload == {"kind": "daily"}


def test_the_incident_ends_with_every_job_back_at_home(db):
    run_sql_of("docs/incidents.md", db)
    assert db.rows("""SELECT queue, payload ->> 'to', last_error FROM errand.jobs
        WHERE source_queue IS NULL ORDER BY id""") == [
        *[("emails", f"{name}@example.com", "template not found") for name in "abc"],
        ("emails", "d@example.com", "bad address"),
        ("emails", "f@example.com", "the worker hung")]
    assert db.queue("emails-dead") is None and not db.queue("emails").paused


def test_the_topics_page_makes_two_copies(db):
    run_sql_of("docs/topics.md", db)
    assert db.rows("SELECT queue, topic FROM errand.jobs ORDER BY id") == [
        ("audit", "orders.placed"), ("billing", "orders.placed")]


def test_a_subscription_stops_with_its_grant(db, make_role):
    role = make_role()
    db.call("grant_access", role, "admin", "audit")
    db.call("grant_access", role, "consume", "orders.*")
    subscriber = db.connect(user=role)
    subscriber.call("subscribe", "audit", "orders.*")
    assert [copy.queue for copy in db.call_rows("publish", "orders.placed")] == ["audit"]
    db.call("revoke_access", role, "consume", "orders.*")
    assert db.call_rows("publish", "orders.placed") == []
    assert subscriber.call("unsubscribe", "audit", "orders.*")


def test_the_workflows_page_ends_with_the_order_asleep(db):
    run_sql_of("docs/workflows.md", db)
    assert db.rows("""SELECT queue, state, blocked_by FROM errand.jobs
        WHERE queue IN ('reports', 'callbacks', 'orders') ORDER BY id""") == [
        ("reports", "ready", None), ("callbacks", "blocked", "jobs"),
        ("orders", "blocked", "signal")]
    assert db.call("fast_forward", "orders", "7 days") == 1
    assert [step.step for step in db.call_rows("steps", db.claim_one("orders").id)] == [
        "invoice", "payment", "parcels", "shipped", "ask for a review"]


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
    assert db.queue("emails").max_attempts == db.queue("emails-bulk").max_attempts == 0
    assert db.rows("SELECT state, payload FROM errand.jobs ORDER BY id") == [
        ("ready", "hello"), ("scheduled", "the serialized job")]


def test_the_install_and_operations_pages_run(cluster, make_db):
    db = make_db(cluster, extension=False)
    run_sql_of("docs/install.md", db)
    run_sql_of("docs/operations.md", db)
    assert db.rows("SELECT * FROM errand.verify()") == []


def test_the_tenants_page_ends_as_it_says(db):
    run_sql_of("docs/tenants.md", db)
    assert db.column("SELECT payload FROM errand.jobs ORDER BY started_at, id") == [
        1, 2, "password reset"]
    assert db.rows("SELECT tenant, running, max_running FROM errand.tenants ORDER BY 1") == [
        ("acme", 2, 20), ("bakery", 1, 5)]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors_of(page):
    """The anchors that GitHub gives a page's headings."""
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose_of(page), re.M)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def is_broken(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return not target.exists() or (anchor and anchor not in anchors_of(target))

    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page))
    assert list(filter(is_broken, links)) == []
