"""Every shard has the layout, and the same tokens, keys and grants."""
# flake8: noqa: F401,F811

import hashlib

from helpers import raises
from test_router import NAMES, bare, declare, router, servers, shards, warnings_of


def copies(shards):
    return [shard.value("SELECT (SELECT map - 'self' FROM errand._shard_map)")
            for shard in shards.values()]


def access_of(shard):
    return (shard.rows("SELECT name, role::text, hash, expires_at FROM errand._token ORDER BY 1"),
            shard.rows("SELECT name, role::text, access_key_id, secret FROM errand._sqs_key"),
            shard.rows("SELECT * FROM errand.grants ORDER BY 1, 2, 3"))


def everywhere(role, shards):
    for shard in shards.values():
        shard.run(f"CREATE ROLE {role} LOGIN")
    return role


def test_each_change_that_commits_reaches_every_shard(router, shards):
    before = copies(shards)
    router.run("BEGIN; SELECT errand.place_queue('qa', 'b'); ROLLBACK")
    assert copies(shards) == before

    router.call("set_shard_url", "a", " HTTP://a.example:8432/\n")
    router.call("set_shard_url", "b", "https://[::1]")
    for url in ("a:8432", "ftp://a", "http://a/v1", "http://u:p@a", "http://a:99999", ""):
        with raises("22023", "invalid url"):
            router.call("set_shard_url", "a", url)
    with raises("42704"):
        router.call("set_shard_url", "absent", "http://a")
    router.call("remove_shard", "c")
    urls = ["http://a.example:8432", "https://[::1]"]
    assert router.column("SELECT url FROM errand.shards ORDER BY shard") == urls
    for copy in copies(shards):
        assert [shard["url"] for shard in copy["shards"]] == urls
        assert copy["placed"] == {"qa": "a", "qb": "b"} and copy["version"] > before[0]["version"]


def test_any_roles_call_renews_a_copy_that_missed_a_change(router, shards, make_role):
    role = everywhere(make_role(), shards)
    router.call("grant_access", role, "produce")
    shards["c"].run("DELETE FROM errand._shard_map")  # as after an update
    assert router.connect(user=role).enqueue("qc")
    assert copies(shards)[2] == copies(shards)[0]

    router.run("ALTER SERVER c OPTIONS (SET p0 'host=/nonexistent')")
    router.call("place_queue", "qa", "c")
    assert copies(shards)[2]["placed"]["qa"] == "a"
    router.run("DROP SERVER c CASCADE")
    declare(router, "c", shards["c"])
    assert router.connect(user=role).enqueue("qa") >> 45 == 3
    assert copies(shards)[2] == copies(shards)[0]


def test_copies_that_were_sent_for_a_failed_commit_are_replaced(router, shards):
    router.run("BEGIN; SELECT errand.place_queue('qa', 'b'); SET CONSTRAINTS ALL IMMEDIATE")
    sent = copies(shards)[0]
    router.connect().run("SELECT * FROM errand.shards")
    assert copies(shards)[0] == sent and sent["placed"]["qa"] == "b"
    router.run("ROLLBACK")
    assert router.column("SELECT problem FROM errand.shards") == [None] * 3
    for copy in copies(shards):
        assert copy["placed"]["qa"] == "a" and copy["version"] > sent["version"]


def test_a_producer_is_not_refused_by_a_copy_that_was_never_committed(router, shards):
    producer = router.connect()
    for queue, call in ("one", "enqueue(%s)"), ("many", "enqueue_many(%s, '[{}]')"):
        router.call("place_queue", queue, "a")
        producer.enqueue("qa")
        router.run(f"""BEGIN; SELECT errand.place_queue('{queue}', 'b');
            SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK""")
        assert copies(shards)[0]["placed"][queue] == "b"
        ids = producer.column(f"SELECT errand.{call}", queue)
        assert shards["a"].column("SELECT id FROM errand.jobs WHERE queue = %s", queue) == ids


def test_a_lost_router_learns_the_urls_and_empty_queues(router, shards, cluster, make_db):
    router.call("set_shard_url", "b", "http://b")
    before = copies(shards)[0]
    new = make_db(cluster, extension=False)
    new.run("CREATE EXTENSION errand_router CASCADE")
    for name in NAMES:
        declare(new, name, shards[name])
        new.call("add_shard", name)
    after = copies(shards)[0]
    assert after["version"] > before["version"]
    assert all(after[part] == before[part] is not None for part in ("shards", "placed", "secret"))


def test_only_the_owner_reads_the_shards_secret(router, shards, make_role):
    role = everywhere(make_role(), shards)
    for db, query in (router, "SELECT errand._own_map()"), (shards["a"], "TABLE errand._shard_map"):
        with raises("42501"):
            db.connect(user=role).run(query)


def test_a_shard_can_withhold_publish_from_a_routers_user(router, shards, make_role):
    role = everywhere(make_role(), shards)
    router.call("grant_access", role, "produce")
    assert router.connect(user=role).call_rows("publish", "news") == []
    shards["b"].run("REVOKE EXECUTE ON FUNCTION errand.publish FROM PUBLIC")
    with raises("42501", "permission denied for function publish"):
        router.connect(user=role).call_rows("publish", "news")


def test_access_is_alike_on_every_shard_and_on_a_later_one(bare, shards, cluster, make_role):
    role = everywhere(make_role(), shards)
    for name in "ab":
        bare.call("add_shard", name)
    token = bare.call("create_token", "t", role, "1 day")
    (key,) = bare.call_rows("create_sqs_key", "k", role)
    bare.call("grant_access", role, "produce", "q*")
    tokens, keys, grants = shared = access_of(shards["a"])
    assert tokens[0].hash == hashlib.sha256(token.encode()).digest() and tokens[0].expires_at
    assert (keys, grants) == ([("k", role, *key)], [(role, "produce", "q*")])

    shards["b"].call("create_token", "local", role)
    with raises("23505"):
        bare.call("create_token", "local", role)
    bare.call("add_shard", "c")
    assert access_of(shards["a"]) == access_of(shards["c"]) == shared
    assert shards["b"].call("drop_token", "local") and access_of(shards["b"]) == shared
    dump = cluster.run("pg_dump", bare.name)
    assert token not in dump and key.secret not in dump
    with raises("42501"):
        bare.connect(user=role).call("create_token", "mine", role)

    # A shard that was away does not bring back what has been removed.
    bare.call("remove_shard", "c")
    assert bare.call("drop_token", "t") and not bare.call("drop_token", "t")
    assert bare.call("drop_sqs_key", "k")
    bare.call("revoke_access", role, "produce", "q*")
    bare.call("add_shard", "c")
    assert [access_of(shard) for shard in shards.values()] == [([], [], [])] * 3
    with raises("22023", "does not exist"):
        bare.call("revoke_access", "nobody", "produce")


def test_a_removal_that_misses_a_shard_raises_and_is_finished_later(router, shards, make_role):
    role = everywhere(make_role(), shards)
    router.call("create_token", "t", role)
    router.run("ALTER SERVER b OPTIONS (SET p0 'host=/nonexistent')")
    for call in [("drop_token", "t"), ("create_token", "new", role)]:
        with raises("XX000", 'shard "b" is out of reach'):
            router.call(*call)
    assert [len(access_of(shard)[0]) for shard in shards.values()] == [0, 1, 0]
    router.run("DROP SERVER b CASCADE")
    declare(router, "b", shards["b"])
    assert router.call("drop_token", "t")
    assert access_of(shards["b"])[0] == []


def test_a_queue_that_is_made_directly_while_a_shard_is_added_stays_in_view(bare, shards):
    for name in "ab":
        bare.call("add_shard", name)
    homes = {f"q{n}": bare.call("shard_of", f"q{n}") for n in range(20)}
    with bare.connect() as admin, admin.transaction():
        admin.call("add_shard", "c")
        assert "c" in {admin.call("shard_of", queue) for queue in homes}
        made = {queue: shards[home].enqueue(queue) for queue, home in homes.items()}
    assert bare.rows("SELECT * FROM errand.verify()") == []
    assert {queue: bare.claim_one(queue).id for queue in made} == made
    for queue, home in homes.items():
        shards[home].enqueue(queue)
