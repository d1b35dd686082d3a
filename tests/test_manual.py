"""The README and the SQL reference run as printed, and the manual's links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_sql_of(page, db):
    script = "".join(re.findall(r"^```sql\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S))
    db.cluster.run("psql", "-X", "-v", "ON_ERROR_STOP=1", db.dsn, input=script)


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
