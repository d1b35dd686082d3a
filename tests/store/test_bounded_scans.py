"""A scan that stops short of its group's end learns nothing about what lies beyond."""


def leave_dead_entries(db, count=8):
    for _ in range(count):
        db.call("cancel", db.enqueue("q", group_key="g"))


def test_a_claim_hides_no_slot_of_its_group(db):
    db.call("configure_queue", "q", group_concurrency=2)
    first = db.enqueue("q", group_key="g")
    leave_dead_entries(db)

    # This looks at the slots before the job's own.
    assert db.claim_one("q").id == first

    later = [db.enqueue("q", group_key="g") for _ in range(2)]
    assert [db.state(id) for id in later] == ["ready", "blocked"]
