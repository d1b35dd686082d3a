"""Subscribing to topics, and publishing to them."""

import json
import random
import re
from datetime import timedelta

import pytest

from helpers import background, raises


def publish(session, topic="t", *args, **named):
    """The queues that got a copy."""
    return [row.queue for row in session.call_rows("publish", topic, *args, **named)]


def subscribe(session, *queues, topic="t", filter=None):
    for queue in queues:
        session.call("subscribe", queue, topic, filter)


def subscriptions(session):
    return session.rows("SELECT queue, topic, filter::text FROM errand.subscriptions ORDER BY 1, 2")


def count_jobs(db):
    return db.value("SELECT count(*) FROM errand.jobs")


# Publishing

def test_each_queue_gets_a_copy_of_its_own(db):
    subscribe(db, "b", "a", "B")
    copies = db.call_rows("publish", "t", {"n": 1})
    assert [copy.queue for copy in copies] == ["B", "a", "b"]
    assert db.rows("SELECT queue, id FROM errand.jobs WHERE topic = 't' ORDER BY id") == copies

    db.call("complete", db.claim_one("a").receipt)
    assert db.claim_one("b").payload == {"n": 1}
    assert [db.state(copy.id) for copy in copies] == ["ready", "completed", "running"]
    assert db.job(db.enqueue("a")).topic is None


def test_no_match_is_no_error_and_nothing_is_replayed(db):
    with db.transaction():
        assert publish(db) == []
        assert db.value("SELECT pg_current_xact_id_if_assigned()") is None
    subscribe(db, "q")
    assert count_jobs(db) == 0


def test_only_publish_makes_copies(db):
    subscribe(db, "t", "middle")
    subscribe(db, "last", topic="middle")
    db.enqueue("t")
    assert publish(db) == ["middle", "t"]
    assert count_jobs(db) == 3


def test_publish_has_the_arguments_of_enqueue(db):
    """A router calls _publish_part on each shard, in the place of publish."""
    enqueue, publish, part = (
        db.value("SELECT pg_get_function_arguments(%s::regproc)", f"errand.{name}")
        for name in ("enqueue", "publish", "_publish_part"))
    assert publish == part == enqueue.replace("queue text", "topic text", 1)


def test_options_apply_to_each_copy(db):
    subscribe(db, "a", "b")
    publish(db, priority=-3, delay="1 day", max_attempts=2, unique_key="k", group_key="g",
            metadata={"trace": "x"})
    assert db.rows("""SELECT state, payload, priority, run_at - enqueued_at, max_attempts,
        unique_key, group_key, metadata FROM errand.jobs""") == [
        ("scheduled", {}, -3, timedelta(days=1), 2, "k", "g", {"trace": "x"})] * 2


def test_each_copy_takes_its_tenants_turn_in_its_own_queue(db):
    subscribe(db, "a", "b")
    db.call("configure_tenant", "a", "acme", paused=True)
    _, copy = db.call_rows("publish", "t", tenant="acme", timeout="1h")
    assert db.claim("a") == [] and db.claim_one("b").id == copy.id
    assert db.rows("SELECT tenant, timeout FROM errand.jobs") == [("acme", timedelta(hours=1))] * 2


@pytest.mark.parametrize("ending, on_failure, state", [
    ("complete(%s)", "die", "ready"), ("fail(%s, permanent => true)", "die", "dead"),
    ("fail(%s, permanent => true)", "run", "ready")])
def test_each_copy_waits_for_the_jobs_in_after(db, ending, on_failure, state):
    subscribe(db, "a", "b")
    copies = db.call_rows("publish", "t", after=f"{{{db.enqueue('first')}}}", on_failure=on_failure)
    assert db.column("SELECT blocked_by FROM errand.jobs WHERE topic = 't'") == ["jobs"] * 2
    db.run(f"SELECT errand.{ending}", db.claim_one("first").receipt)
    for copy in copies:
        db.wait_for_state(copy.id, state)


def test_a_large_payload_is_stored_for_each_copy(db):
    subscribe(db, "a", "b", filter="exists($.text)")
    payload = {"text": random.Random(1).randbytes(50_000).hex()}
    publish(db, "t", payload)
    db.call("purge_queue", "a")
    assert db.claim_one("b").payload == payload


def test_a_job_keeps_its_topic_as_it_moves(db):
    db.call("configure_queue", "q", dead_letter_queue="dead")
    subscribe(db, "q", topic="orders.*")
    ((_, id),) = db.call_rows("publish", "orders.placed", delay="1ms")
    db.call("fail", db.claim_one("q").receipt, permanent=True)
    db.call("complete", db.claim_one("dead").receipt)
    assert (db.job(id).state, db.job(id).topic) == ("completed", "orders.placed")


def test_a_publish_wakes_each_queues_consumer(db):
    subscribe(db, "a", "b")
    waiting = [background(db.connect().claim_one, queue) for queue in "ab"]
    for queue in "ab":
        db.wait_for_waiters(queue)
    copies = db.call_rows("publish", "t")
    assert [claim.result().id for claim in waiting] == [copy.id for copy in copies]


@pytest.mark.parametrize("topic, named, sqlstate", [
    (None, {}, "22004"), ("", {}, "22023"), ("orders.*", {}, "22023"), ("x" * 129, {}, "22023"),
    ("t", {"delay": "-1s"}, "22023"), ("t", {"on_conflict": "no"}, "22023"),
    ("t", {"after": "{999}"}, "22023"), ("t", {"tenant": "a", "group_key": "g"}, "22023"),
    ("t", {"unique_for": "1s"}, "22023"), ("t", {"metadata": {"sqs": 1}}, "22023")])
def test_a_bad_publish_is_refused_even_with_no_subscriber(db, topic, named, sqlstate):
    with raises(sqlstate):
        publish(db, topic, **named)


# Transactions and unique keys

@pytest.mark.parametrize("ending, jobs", [
    ("COMMIT", 2), ("ROLLBACK", 0), ("ROLLBACK TO s; COMMIT", 0),
    ("PREPARE TRANSACTION 'topic'|COMMIT PREPARED 'topic'", 2),
    ("PREPARE TRANSACTION 'topic'|ROLLBACK PREPARED 'topic'", 0)])
def test_a_publish_is_part_of_its_transaction(db, ending, jobs):
    subscribe(db, "a", "b", filter="$ != null")
    publisher = db.connect()
    publisher.run("BEGIN; SAVEPOINT s")
    assert publish(publisher, "t", "1") == ["a", "b"]
    assert count_jobs(db) == 0
    for statement in ending.split("|"):
        publisher.run(statement)
    assert count_jobs(db) == jobs


def test_a_key_is_held_in_each_queue_separately(db):
    subscribe(db, "a", "b")
    holder = db.enqueue("b", {"old": 1}, unique_key="k")
    with raises("23505"):
        publish(db, unique_key="k", on_conflict="error")
    assert count_jobs(db) == 1

    first, second = db.call_rows("publish", "t", unique_key="k", on_conflict="skip")
    assert first.id is not None and second == ("b", None)
    assert db.call_rows("publish", "t", unique_key="k") == [first, ("b", holder)]
    assert db.job(holder).topic is None
    publish(db, "t", {"new": 1}, unique_key="k", on_conflict="replace")
    assert (db.job(holder).payload, db.job(holder).topic) == ({"new": 1}, "t")


def test_publishers_with_a_key_do_not_deadlock(db):
    # The subscriptions of these two topics are found in opposite orders of queue.
    for queue, topic in ("a", "one"), ("m", "on*"), ("z", "o*"), ("z", "two"), ("a", "t*"):
        subscribe(db, queue, topic=topic)
    blocker, first, second = db.connect(), db.connect(), db.connect()
    with blocker.transaction():
        blocker.enqueue("m", unique_key="k")
        results = []
        for session, topic in (first, "one"), (second, "two"):
            results.append(background(publish, session, topic, unique_key="k"))
            db.wait_until_blocked(session.pid)
    assert [result.result() for result in results] == [["a", "m", "z"], ["a", "z"]]
    assert count_jobs(db) == 3


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_a_publish_sees_committed_subscriptions_and_its_own(db, level):
    publisher, undecided = db.connect(), db.connect()
    subscribe(db, "leaving", "left")
    publisher.run(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
    subscribe(db, "committed")
    db.call("unsubscribe", "left", "t")
    with undecided.transaction():
        subscribe(undecided, "arriving")
        undecided.call("unsubscribe", "leaving", "t")
        subscribe(publisher, "own")
        assert publish(publisher) == ["committed", "leaving", "own"]
    publisher.run("COMMIT")


def test_nothing_is_written_in_a_read_only_transaction(db):
    db.run("SET default_transaction_read_only = on")
    for call in "publish('t')", "subscribe('q', 't')", "unsubscribe('q', 't')":
        with raises("25006"):
            db.run(f"SELECT errand.{call}")
    db.run("RESET default_transaction_read_only")


# Subscriptions

def test_patterns(db):
    patterns = ["*", "orders", "orders*", "orders.*", "orders.placed", "orders.c#", "é*", "a *",
                "x" * 127 + "*", "x" * 128, "5%", "_*"]
    for pattern in patterns:
        subscribe(db, str(patterns.index(pattern)), topic=pattern)
    for topic in ("orders", "orders.", "orders.placed", "orders.placed.eu", "order", "Orders",
                  "orders.c#", "été", "è", "a b", "x" * 128, "x" * 126, "5%"):
        assert {patterns[int(queue)] for queue in publish(db, topic)} == {
            pattern for pattern in patterns
            if pattern == topic or pattern[-1] == "*" and topic.startswith(pattern[:-1])}, topic


def test_a_queue_gets_one_copy_if_any_of_its_subscriptions_wants_it(db):
    subscribe(db, "q", topic="*", filter="$.a == 1")
    subscribe(db, "q", topic="t", filter="$.b == 1")
    assert [publish(db, "t", payload) for payload in ({"a": 1}, {"b": 1}, {"a": 1, "b": 1}, {})
            ] == [["q"], ["q"], ["q"], []]


@pytest.mark.parametrize("queue, topic, sqlstate, text", [
    (None, "t", "22004", "queue"), ("q", None, "22004", "topic"), ("q*", "t", "22023", "queue"),
    ("q", "", "22023", "topic"), ("q", " a*", "22023", "topic"), ("q", "a* ", "22023", "topic"),
    ("q", "x" * 128 + "*", "22023", "topic")])
def test_bad_names_are_refused(db, queue, topic, sqlstate, text):
    for function in "subscribe", "unsubscribe":
        with raises(sqlstate, text):
            db.call(function, queue, topic)


TOPICS = ["logs", "logs.error", "logs.db.error", "logs.db.eu.error", "logs.db.info",
          "logsXdb.error", "error", "a/b/temp", "a/b.c/temp", "a/b/c/temp", "c++.(x).y"]


@pytest.mark.parametrize("pattern, prefix, meant", [
    ("#", "*", TOPICS), (">", "*", TOPICS), ("logs.#", "logs.*", TOPICS[:5]),
    ("logs.>", "logs.*", TOPICS[1:5]), ("logs.**", "logs.*", TOPICS[1:5]),
    ("logs.%", "logs.*", TOPICS[1:5]), ("a/#", "a/*", TOPICS[7:10]),
    ("logs.*.error", "logs.*", ["logs.db.error"]), ("logs.#.error", "logs.*", TOPICS[1:4]),
    ("#.error", "*", TOPICS[1:4] + TOPICS[5:7]), ("*.error.#", "*", [TOPICS[1], TOPICS[5]]),
    ("logs.*.*", "logs.*", [TOPICS[2], TOPICS[4]]), ("*.db.>", "*", TOPICS[2:5]),
    ("a/+/temp", "a/*", TOPICS[7:9]), ("a/b/+", "a/b/*", ["a/b/temp"]),
    ("logs*error", "logs*", TOPICS[1:4] + [TOPICS[5]]), ("c++.(x).*y", "c++.(x).*", TOPICS[10:]),
])
def test_another_brokers_wildcard_is_refused_with_what_to_write(module_db, pattern, prefix, meant):
    with raises("22023", "wildcard") as caught:
        subscribe(module_db, "q", topic=pattern)
    patterns, _, filter = caught.value.diag.message_hint.partition(" with the filter ")
    assert re.findall('"(.*?)"', patterns)[0] == prefix
    with module_db.transaction(force_rollback=True):
        for topic in re.findall('"(.*?)"', patterns):
            subscribe(module_db, "q", topic=topic, filter=filter or None)
        assert [topic for topic in TOPICS if publish(module_db, topic)] == meant


def test_subscribing_again_replaces_the_filter_or_writes_nothing(db):
    for filter in None, '$?(@."a" > 1)', '$?(@."b" > 1)', None:
        subscribe(db, "q", filter=filter)
        with db.transaction():
            subscribe(db, "q", filter=filter)
            assert db.value("SELECT pg_current_xact_id_if_assigned()") is None
        assert subscriptions(db) == [("q", "t", filter)]


def test_unsubscribing_takes_the_exact_pattern_and_leaves_the_jobs(db):
    subscribe(db, "q", topic="t*")
    publish(db)
    assert [db.call("unsubscribe", "q", topic) for topic in ("t", "*", "t*", "t*")] == [
        False, False, True, False]
    assert publish(db) == [] and count_jobs(db) == 1


@pytest.mark.parametrize("first", ["subscribe('q', 't', '$.a > 1')", "unsubscribe('q', 't')"])
@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("second, left", [
    ("subscribe('q', 't', '$.b > 1')", [("q", "t", '($."b" > 1)')]),
    ("unsubscribe('q', 't')", [])])
def test_of_two_concurrent_changes_the_later_wins(db, exists, first, second, left):
    if exists:
        subscribe(db, "q")
    other = db.connect()
    with db.transaction():
        db.run(f"SELECT errand.{first}")
        later = background(other.run, f"SELECT errand.{second}")
        if exists or first.startswith("subscribe"):
            db.wait_until_blocked(other.pid)
    later.result()
    assert subscriptions(db) == left


def test_dropping_a_queue_removes_its_subscriptions(db):
    subscribe(db, "q", "kept")
    subscribe(db, "q", topic="u*")
    subscribe(db, "kept", topic="q")
    assert db.call("drop_queue", "q", force=True) is True
    assert subscriptions(db) == [("kept", "q", None), ("kept", "t", None)]


# Filters

FILTERS = [
    ("$.total > 100", [{"total": 101}], [{"total": 100}, {"total": "101"}, {}, 5, None]),
    ("$ ? (@.total > 100)", [{"total": 101}], [{"total": 100}, [], "text"]),
    ("exists($.gift)", [{"gift": False}, {"gift": None}], [{}]),
    ("$.gift == true", [{"gift": True}], [{"gift": False}, {}]),
    ("!($.a == 1) && $.b >= 2 || $.c < 0", [{"a": 2, "b": 2}, {"c": -1}], [{"a": 1, "b": 2}]),
    ("exists($.a)", [{"a": 1}], [{}]),
    ("($.a > 1) is unknown", [{"a": "x"}], [{"a": 2}]),
    ('$.a starts with "x"', [{"a": "xy"}], [{"a": "y"}, {"a": 1}]),
    ('$.a like_regex "^x" flag "i"', [{"a": "Xy"}], [{"a": "y"}]),
    ('($.a == 1).type() == "boolean"', [{"a": 2}], []),
    ("false", [], [{}]),
    ("strict exists($.a.b[3])", [{"a": {"b": [0, 1, 2, 3]}}], [{"a": {"b": []}}, {"a": 1}, {}]),
    ("1 / $.a > 0", [{"a": 1}], [{"a": 0}, {"a": "x"}, {"a": [1, 2]}]),
    ("exists($.a.double())", [{"a": "1"}], [{"a": "1e999"}, {"a": "x"}]),
    ('$.at.datetime() > "2020-01-01".datetime()', [{"at": "2021-01-01 00:00:00+01"}],
     [{"at": "2019-01-01"}, {"at": "soon"}, {"at": "12:00:00"}]),
    (r'$."$" == "\"$" && $.b == "$"', [{"$": '"$', "b": "$"}], [{}]),
]


def test_filters(db):
    for number, (filter, taken, passed_over) in enumerate(FILTERS):
        subscribe(db, "q", topic=str(number), filter=filter)
        for payload in taken + passed_over:
            assert publish(db, str(number), json.dumps(payload)) == ["q"] * (payload in taken), (
                filter, payload)


@pytest.mark.parametrize("filter, if_true, if_there", [
    ("$.gift", "$.gift == true", "exists($.gift)"),
    ("strict $.gift", "strict $.gift == true", "strict exists($.gift)"),
    ('$."a b"[*].last', '$."a b"[*].last == true', 'exists($."a b"[*].last)'),
    ("$ ? (@.n > 1).gift", "$?(@.n > 1).gift == true", "exists($?(@.n > 1).gift)")])
def test_a_bare_path_is_refused_with_both_readings(module_db, filter, if_true, if_there):
    def payload(value):
        return {"gift": value, "n": 2, "a b": [{"last": value}]}

    with raises("22023", "ambiguous") as caught:
        subscribe(module_db, "q", filter=filter)
    assert re.match(f"Write {re.escape(if_true)} .*, or {re.escape(if_there)} ",
                    caught.value.diag.message_hint)
    with module_db.transaction(force_rollback=True):
        subscribe(module_db, "true", filter=if_true)
        subscribe(module_db, "there", filter=if_there)
        assert [publish(module_db, "t", value) for value in (payload(True), payload(False), {})
                ] == [["there", "true"], ["there"], []]


def test_a_filter_can_test_the_topic(db):
    subscribe(db, "eu", topic="*", filter='$topic like_regex "[.]eu$" && $.total > 1')
    subscribe(db, "own", topic="*", filter="$.for[*] ? ($topic starts with \"é\" && @ == $topic)")
    payload = {"total": 2, "for": ["é.eu", "a.us"], "topic": "x.eu"}
    assert [publish(db, topic, payload) for topic in ("a.eu", "a.us", "é.eu")] == [
        ["eu"], [], ["eu", "own"]]


def test_a_null_payload_is_the_declared_one(db):
    declaration = db.value("SELECT pg_get_functiondef('errand.publish'::regproc)")
    db.run(declaration.replace("'{}'::jsonb", "'[1]'::jsonb"))
    subscribe(db, "q", filter="$[0] == 1")
    assert publish(db, "t", None) == ["q"] and db.claim_one("q").payload == [1]


def test_a_filter_that_raises_fails_neither_the_publish_nor_other_filters(cluster, db):
    subscribe(db, "a", "c", "e", filter="exists($.at)")
    subscribe(db, "b", "d", filter='exists($.at.datetime("YYYY MM YYYY?"))')
    position = cluster.log_position()
    with db.transaction():
        assert publish(db, "t", {"at": "2020"}) == ["a", "c", "e"]
    assert count_jobs(db) == 3
    assert 'could not apply the filter of queue "d" on topic "t"' in cluster.log(position)


def test_a_slow_filter_can_be_cancelled(db):
    subscribe(db, *map(str, range(100)), filter=" || ".join(["exists($[*] ? (@ < 0))"] * 20))
    db.run("SET statement_timeout = '100ms'")
    with raises("57014"):
        publish(db, "t", json.dumps(list(range(5000))))
    db.run("RESET statement_timeout")


@pytest.mark.parametrize("filter, sqlstate", [
    ("$total > 1", "22023"), ('$.a ? (@ == "x" || @ == $"my var")', "22023"),
    (f'$.a == "{"x" * 8192}"', "54000")], ids=["a variable", "a nested variable", "too long"])
def test_a_filter_that_could_not_be_run_is_refused(db, filter, sqlstate):
    with raises(sqlstate, "filter"):
        subscribe(db, "q", filter=filter)


# Access

@pytest.fixture
def login(db, make_role):
    def make(*grants):
        role = make_role()
        for grant in grants:
            db.call("grant_access", role, *grant.split())
        return db.connect(user=role)
    return make


def test_a_pattern_may_be_no_wider_than_the_grant(db, login):
    session = login("admin mine", "consume orders.*", "consume news", "read *", "produce *")
    allowed = ["news", "orders.*", "orders.eu.*", "orders.placed"]
    for topic in allowed:
        subscribe(session, "mine", topic=topic)
    for topic in "*", "orders*", "orders", "o*", "news*", "newsletter", "mine*":
        with raises("42501", "topic"):
            subscribe(session, "mine", topic=topic)
    with raises("42501", "queue"):
        subscribe(session, "theirs", topic="news")
    assert [row.topic for row in subscriptions(db)] == allowed


def test_a_queues_admin_can_end_but_not_widen_anothers_subscription(db, login):
    subscribe(db, "q", topic="secret", filter="$.public == true")
    session = login("admin q")
    with raises("42501"):
        subscribe(session, "q", topic="secret")
    assert session.call("unsubscribe", "q", "secret")


def test_a_publisher_needs_the_topic_only(db, login):
    subscribe(db, "q", topic="*")
    session = login("produce t")
    assert publish(session) == ["q"]
    assert subscriptions(session) == [] and subscriptions(login("read q")) == [("q", "*", None)]
    for function, name in ("publish", "u"), ("enqueue", "q"):
        with raises("42501"):
            session.call_rows(function, name)
    with raises("42501", "topic"):
        publish(login("admin q"))
    with raises("42501", "wait for job"):
        publish(session, after=f"{{{db.enqueue('q')}}}")


def role_of(session):
    return session.value("SELECT current_user")


def problems(db):
    return db.rows("SELECT queue, role, problem FROM errand.subscriptions ORDER BY 1")


def revoke(db, *arguments):
    """The warnings."""
    session, warnings = db.connect(), []
    session.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    session.call("revoke_access", *arguments)
    return warnings


def test_a_subscription_stops_while_its_role_lacks_access(db, login):
    session = login("admin mine*", "consume orders.*", "consume news")
    role = role_of(session)
    subscribe(session, "mine", topic="orders.*")
    subscribe(session, "mine too", topic="news")
    subscribe(db, "other", topic="orders.*")
    why = f'role "{role}" lacks consume access to the topic'

    assert revoke(db, role, "consume", "orders.*") == [
        f'the subscription of queue "mine" to topic "orders.*" has stopped: {why}']
    assert publish(db, "orders.placed") == ["other"] and publish(db, "news") == ["mine too"]
    assert problems(session) == [
        ("mine", role, f"it gets no copies: {why}"), ("mine too", role, None)]
    assert revoke(db, role, "consume", "orders.*") == []

    db.call("grant_access", role, "consume", "*")
    assert publish(db, "orders.placed") == ["mine", "other"]
    assert revoke(db, role, "consume", "news") == []


def test_a_subscription_stops_however_the_access_was_lost(db, login, make_role):
    group, session = make_role(), login("admin q")
    role = role_of(session)
    db.call("grant_access", group, "admin", "t")
    db.run(f"GRANT {group} TO {role}")
    subscribe(session, "q")
    assert len(revoke(db, group, "admin", "t")) == 1 and publish(db) == []
    db.call("grant_access", group, "consume", "t")
    assert publish(db) == ["q"]
    db.run(f"REVOKE {group} FROM {role}")
    assert publish(db) == []

    subscribe(db, "q")
    assert publish(db) == ["q"] and problems(db) == [("q", role_of(db), None)]


def test_a_dropped_roles_subscription_stops_and_stays(db):
    db.run("CREATE ROLE passing_subscriber SUPERUSER; SET ROLE passing_subscriber")
    subscribe(db, "q")
    db.run("RESET ROLE; DROP ROLE passing_subscriber")
    assert publish(db) == []
    assert problems(db) == [
        ("q", None, "it gets no copies: the role that subscribed has been dropped")]


def test_a_subscription_with_no_role_stops_with_the_last_that_could_have_made_it(db, login):
    first, second = (role_of(login("admin q", "consume t")) for _ in range(2))
    reader = role_of(login("consume t"))
    db.run("INSERT INTO errand._subscription (topic, queue) VALUES ('t', 'q'), ('t', 'owners')")
    assert revoke(db, reader, "consume", "t") == revoke(db, first, "consume", "t") == []
    assert problems(db) == [("owners", None, None), ("q", None, None)]
    assert revoke(db, second, "admin", "q") == [] and publish(db) == ["owners", "q"]
    assert len(revoke(db, second, "consume", "t")) == 1 and publish(db) == ["owners"]


@pytest.mark.parametrize("on_conflict", ["replace", "update", "keep", "skip", "error"])
@pytest.mark.parametrize("holder", ["enqueued", "of another topic", "gone"])
def test_a_publisher_neither_touches_nor_sees_a_queues_other_jobs(db, login, on_conflict, holder):
    db.call("configure_queue", "q", keep_completed="0s")
    subscribe(db, "q", topic="*")
    if holder == "of another topic":
        ((_, id),) = db.call_rows("publish", "u", {"own": 1}, unique_key="k")
    else:
        id = db.enqueue("q", {"own": 1}, unique_key="k", unique_for="1h")
    if holder == "gone":
        db.call("complete", db.claim_one("q").receipt)
    before = db.rows("SELECT * FROM errand.jobs")

    session = login("produce t")
    with session.transaction():
        (copy,) = session.call_rows("publish", "t", {"new": 1}, unique_key="k",
                                    on_conflict=on_conflict, unique_until="finished")
        assert db.rows("SELECT * FROM errand.jobs") == before
        assert [job.id for job in db.claim("q")] == [id] * len(before)
    assert copy.id != id and db.claim_one("q").payload == {"new": 1}


def test_a_publishers_key_works_among_the_topics_own_jobs(db, login):
    db.call("configure_queue", "q", keep_completed="0s")
    subscribe(db, "q")
    session = login("produce t")
    copies = session.call_rows("publish", "t", {"n": 1}, unique_key="k")
    assert session.call_rows("publish", "t", {"n": 2}, unique_key="k", unique_for="1h",
                             on_conflict="replace") == copies
    job = db.claim_one("q")
    assert job.payload == {"n": 2}
    db.call("complete", job.receipt)
    assert session.call_rows("publish", "t", unique_key="k") == copies and count_jobs(db) == 0


def test_a_publishers_replace_cancels_only_the_topics_own_retries(db, login):
    subscribe(db, "q")
    session = login("produce t")
    for make in lambda: db.enqueue("q", unique_key="k"), lambda: publish(db, unique_key="k"):
        make()
        db.call("fail", db.claim_one("q").receipt, retry_in="1h")
    publish(session, unique_key="k", on_conflict="replace")
    assert db.column("SELECT state FROM errand.jobs ORDER BY id") == [
        "scheduled", "cancelled", "ready"]


# Dumps

def test_topics_survive_a_dump_by_the_databases_owner(cluster, db, make_db, make_role):
    owner = make_role()
    db.run(f"ALTER DATABASE {db.name} OWNER TO {owner}")
    for number, (filter, _, _) in enumerate(FILTERS):
        subscribe(db, f"q{number}", topic="t*", filter=filter)
    payload = {"total": 101, "a": "xy"}
    queues = publish(db, "topic", payload)
    copy = make_db(cluster, extension=False)
    cluster.run("psql", "-qX", "-v", "ON_ERROR_STOP=1", "-d", copy.name,
                input=cluster.run("pg_dump", "--role", owner, db.name))

    assert subscriptions(copy) == subscriptions(db)
    assert copy.column("SELECT topic FROM errand.jobs") == ["topic"] * len(queues)
    assert publish(copy, "topic", payload) == queues != []
