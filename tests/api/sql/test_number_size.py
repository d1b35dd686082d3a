"""A payload must fit once it is written out, or no consumer could receive it."""

from helpers import raises


def test_numbers_that_swell_as_text_are_refused(db):
    with raises("54000", "digits"):
        db.run("SELECT errand.enqueue('q', jsonb_agg(1e131071)) FROM generate_series(1, 10000)")
    db.run("SELECT errand.enqueue('q', jsonb_agg(n)) FROM generate_series(1, 10000) n")
    assert db.claim_one("q").payload == list(range(1, 10001))
