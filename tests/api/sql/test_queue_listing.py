"""Which queues errand.queues lists."""

from helpers import background


def test_a_queue_shows_only_while_its_consumer_waits(db):
    waiter = db.connect()
    claim = background(waiter.claim, "misspelt", wait="30s")
    db.wait_for_waiters("misspelt")
    waiter.cancel()
    assert claim.exception(30).sqlstate == "57014"
    assert db.queue("misspelt") is None
