"""Without shared_preload_libraries the extension installs, and says what to set."""

from helpers import raises

CALLS = [
    "SELECT errand.enqueue('q')",
    "SELECT errand.schedule('q', '{}', now())",
    "SELECT errand.enqueue_many('q', '[{}]')",
    "SELECT errand.claim('q')",
    "SELECT errand.claim_any('{q}', wait => '1s')",
    "CALL errand.wait('{q}', '1s')",
    "SELECT errand.cancel(1)",
    "SELECT errand.retry(1)",
    "SELECT errand.configure_queue('q', lease => '1s')",
    "SELECT errand.pause_queue('q')",
    "SELECT errand.purge_queue('q')",
    "SELECT errand.drop_queue('q')",
    "SELECT * FROM errand.workers",
]


def test_calls_say_what_to_set_and_work_once_it_is(make_cluster, make_db):
    cluster = make_cluster({"shared_preload_libraries": ""})
    db = make_db(cluster)
    for call in CALLS:
        with raises("55000", "shared_preload_libraries"):
            db.run(call)
    db.run("DROP EXTENSION errand; CREATE EXTENSION errand")

    cluster.restart({"shared_preload_libraries": "errand"})
    db.reconnect()
    id = db.enqueue("q", delay="10ms")
    assert db.claim_one("q").id == id
