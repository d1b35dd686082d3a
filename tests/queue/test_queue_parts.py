"""Whatever asks what belongs to a queue gets the same answer."""

import pytest

from helpers import background, raises, wait_until_empty
from tools.stage import ROOT

# For each part, how to give it to queue q, and how an unforced drop_queue names it.
PARTS = {
    "configure_queue('q', max_running => 1)": None,
    "configure_tenant('q', 'ann', paused => true)": None,
    "set_cron('leap', '0 0 29 2 *', 'q')": 'has cron "leap"',
    "subscribe('q', 'news')": 'has a subscription to topic "news"',
    "set_handler('q', 'SELECT 1')": "has a handler",
}


def listed(db):
    """The queues in the view, whole and by name, and in the metrics."""
    return [db.column(query) for query in (
        "SELECT queue FROM errand.queues", "SELECT queue FROM errand.queues WHERE queue = 'q'",
        "SELECT DISTINCT queue FROM errand.metrics WHERE queue IS NOT NULL")]


@pytest.mark.parametrize("part, refusal", PARTS.items())
def test_a_part_makes_a_queue_exist_until_it_is_dropped(db, part, refusal):
    db.run(f"SELECT errand.{part}")
    assert listed(db) == [["q"]] * 3
    if refusal:
        with raises("55006", refusal):
            db.call("drop_queue", "q")
    assert db.call("drop_queue", "q", force=bool(refusal)) is True
    assert listed(db) == [[]] * 3
    assert db.call("drop_queue", "q") is False


def test_a_waiting_consumer_makes_a_queue_exist(db):
    claim = background(db.connect().claim_one, "q")
    db.wait_for_waiters("q")
    assert listed(db) == [["q"]] * 3
    id = db.enqueue("q")
    assert claim.result(30).id == id


def test_dropping_a_queue_leaves_no_row_that_names_it(db):
    """The fixtures of the update's test have a row in every table, so none is forgotten."""
    db.run((ROOT / "tests/upgrade/errand.sql").read_text())
    tables = db.column("""SELECT table_name FROM information_schema.columns
        JOIN pg_tables ON (schemaname, tablename) = (table_schema, table_name)
        WHERE table_schema = 'errand' AND column_name = 'queue'""")
    # Grants and the audit outlast a queue, and a move keeps its own records.
    tables = sorted(set(tables) - {"_grant", "_audit", "_departure", "_arrival",
                                   "_moved_subscription"})
    names = " UNION ".join(
        f"SELECT '{table}' AS part, queue FROM errand.{table}" for table in tables)
    db.run(f"SELECT errand.drop_queue(queue, true) FROM (SELECT DISTINCT queue FROM ({names}) n) q")
    wait_until_empty(lambda: db.rows(names))
