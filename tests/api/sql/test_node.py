"""Node numbers, which keep the ids of shards apart."""

import pytest

from helpers import background, raises, wait_until

RANGE = 2**45


def exhaust(db, node):
    db.run("SELECT setval('errand._id', %s)", (node + 1) * RANGE - 2)


@pytest.mark.parametrize("node", [0, 1, 255])
def test_ids_and_receipts_carry_the_node(db, node):
    assert db.call("node") is None
    db.call("set_node", node)
    id = db.enqueue("q", delay="1 ms")
    db.call("set_node", node)
    assert (db.call("node"), id // RANGE) == (node, node)
    assert 0 < id < db.enqueue("other") < 2**53
    assert int(db.claim_one("q").receipt[:14], 16) == id


def test_bad_numbers_are_refused(db):
    db.call("set_node", 5)
    for node, state in [(-1, "22023"), (256, "22023"), (2**30, "22023"), (None, "22004")]:
        with raises(state, "node must"):
            db.call("set_node", node)
    with raises("22023", "at least 5, not 4"):
        db.call("set_node", 4, force=True)
    assert db.call("node") == db.enqueue("q") // RANGE == 5


def test_only_the_owner_sets_it(cluster, make_db, make_role):
    owner, other = make_role(), make_role()
    db = make_db(cluster, f"OWNER {owner}")
    for function in ("set_node", "_confine_ids"):
        with raises("42501"):
            db.connect(user=other).call(function, 1)
    db.connect(user=owner).call("set_node", 2)
    assert db.connect(user=other).call("node") == 2


def test_jobs_are_not_stranded(db):
    producer = db.connect()
    producer.run("BEGIN")
    id = producer.enqueue("q")
    changer = db.connect()
    change = background(changer.call, "set_node", 1)
    db.wait_until_blocked(changer.pid)
    producer.run("COMMIT")
    with raises("55006", f"job {id}"):
        change.result(30)
    with raises("25000"), db.transaction():
        db.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        db.call("set_node", 1)
    assert db.call("node") is None and db.enqueue("q") < RANGE
    db.call("set_node", 0)
    assert db.claim_one("q").id == id


def test_a_node_stops_at_the_end_of_its_range_until_renumbered(db):
    db.call("set_node", 1)
    exhaust(db, 1)
    last = db.enqueue("q")
    assert last == 2 * RANGE - 1
    with raises("2200H"):
        db.enqueue("q")
    db.call("set_node", 9, force=True)
    new = db.enqueue("q")
    assert new // RANGE == 9
    assert [job.id for job in db.claim("q", 2)] == [last, new]


@pytest.mark.parametrize("jobs", [0, 2])
@pytest.mark.parametrize("options", [["--jobs=3"], ["--data-only", "--disable-triggers"]])
def test_the_number_and_its_limit_survive_a_dump(db, cluster, make_db, tmp_path, jobs, options):
    db.call("set_node", 3)
    ids = [db.enqueue("q") for _ in range(jobs)]
    cluster.run("pg_dump", "-Fc", "-f", tmp_path / "dump", db.name)
    copy = make_db(cluster, extension="--data-only" in options)
    cluster.run("pg_restore", "--exit-on-error", *options, "-d", copy.name, tmp_path / "dump")
    assert copy.call("node") == 3
    next_id = copy.value("SELECT nextval('errand._id')")
    assert max(ids, default=0) < next_id and next_id // RANGE == 3
    exhaust(copy, 3)
    with raises("2200H"):
        copy.run("SELECT nextval('errand._id') FROM generate_series(1, 2)")
    assert copy.column("SELECT id FROM errand.jobs ORDER BY id") == ids


def test_a_subscriber_takes_over_the_number(make_cluster, make_db):
    source, copy = (make_db(make_cluster({"wal_level": "logical"})) for _ in range(2))
    source.call("set_node", 3)
    source.run("CREATE PUBLICATION everything FOR ALL TABLES")
    copy.run(f"CREATE SUBSCRIPTION s CONNECTION '{source.dsn}' PUBLICATION everything")
    wait_until(lambda: copy.value("SELECT every(srsubstate = 'r') FROM pg_subscription_rel"), 120)
    assert copy.call("node") == 3
    source.call("set_node", 4)
    wait_until(lambda: copy.call("node") == 4)
    copy.run("DROP SUBSCRIPTION s")
    assert copy.enqueue("q") // RANGE == 4
