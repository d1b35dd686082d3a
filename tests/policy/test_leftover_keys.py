"""A key's row that its job had to leave behind is found again, wherever it has moved to."""

import pytest

from helpers import background, wait_until
from key_helpers import take_key_from_a_starving_job
from releases import dump_of, restore, update
from workflow_helpers import complete, settle


def leave_a_key(db):
    """Returns the transaction in the way. A dead row lies before the key's, which can so move."""
    db.call("cancel", db.enqueue("earlier", unique_key="gone"))
    _, taker = take_key_from_a_starving_job(db)
    db.enqueue("q", unique_key="other", delay="1h")
    complete(db, "q")
    return taker


def rewrite_the_table(db, taker):
    vacuum = db.connect()
    rewrite = background(vacuum.run, "VACUUM FULL errand._key")
    db.wait_until_blocked(vacuum.pid)
    taker.run("ROLLBACK")
    rewrite.result(30)
    settle(db)


def faults(db):
    return db.rows("SELECT * FROM errand.verify()")


def check_only_the_leftover_has_gone(db):
    settle(db)
    assert faults(db) == []
    other = db.value("SELECT id FROM errand.jobs WHERE unique_key = 'other'")
    assert db.enqueue("q", unique_key="other") == other


def test_it_goes_after_a_rewrite_of_the_table(db):
    rewrite_the_table(db, leave_a_key(db))
    check_only_the_leftover_has_gone(db)


@pytest.mark.parametrize("release", [None, "0.2.0"])
def test_it_goes_after_a_restore(cluster, make_db, make_old_db, release):
    source = make_old_db(release) if release else make_db(cluster)
    taker = leave_a_key(source)
    dump = dump_of(source)
    taker.run("COMMIT")
    check_only_the_leftover_has_gone(restore(make_db, cluster, dump))


def test_the_update_removes_those_that_were_lost(stage, make_old_db):
    db = make_old_db("0.2.0")
    rewrite_the_table(db, leave_a_key(db))
    wait_until(lambda: faults(db))
    update(stage, db)
    check_only_the_leftover_has_gone(db)
