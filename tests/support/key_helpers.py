"""Shorthands for the tests of unique keys."""


def take_key_from_a_starving_job(db):
    """Returns the job, which is free to run, and the open transaction that took its key."""
    first = db.enqueue("q", unique_key="k")
    keeper, taker = db.connect(), db.connect()
    with keeper.transaction():
        keeper.enqueue("q", unique_key="k")
        assert db.claim("q") == []
        taker.run("BEGIN")
        assert taker.enqueue("q", unique_key="k") != first
    return first, taker
