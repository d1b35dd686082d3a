"""Ids, which are reserved in blocks in shared memory."""

from helpers import raises


def test_the_first_enqueue_needs_no_spare_shared_memory(make_cluster, make_db):
    db = make_db(make_cluster())

    # The lock table grows into all the spare room, and never gives it back.
    with raises("53200"):
        db.run("SELECT count(pg_advisory_xact_lock(n)) FROM generate_series(1, 1000000) n")
    assert db.enqueue("q") == db.claim_one("q").id
